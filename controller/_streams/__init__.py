"""Exec and port forwarding over WebSockets, and the adapter for kubernetes-asyncio."""
