"""Kubernetes objects as data: kinds, keys, pydantic models, and their JSON. It does no I/O."""
