"""The runner: it creates the wrapped resources, judges their health, and deletes them."""
