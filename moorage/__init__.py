"""The `moorage` command: settings, wiring and manifests."""
