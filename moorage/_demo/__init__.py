"""`moorage demo`: plays the scenes on a sandbox, and checks that each ends as it should."""

from moorage._demo.play import play

__all__ = ["play"]
