"""Generates CRDs, RBAC roles and Deployments. `controller.manifests` is the public part."""
