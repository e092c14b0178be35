"""Sends a folder with a Task: chooses its files, packs them, and delivers the archive."""

from moorage._code.archive import Archive, pack
from moorage._code.delivery import check, inherit, is_pending, send

__all__ = ["Archive", "check", "inherit", "is_pending", "pack", "send"]
