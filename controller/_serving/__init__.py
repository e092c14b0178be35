"""The manager's HTTP endpoints: health probes, and metrics with optional TLS and RBAC."""
