"""These tests use the fixture that users get, which deletes its namespace."""

from controller.testing.plugin import namespace

__all__ = ["namespace"]
