"""Requests to one API server in terms of kinds and keys. The cache and the client use it."""
