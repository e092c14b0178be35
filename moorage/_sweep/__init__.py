"""The parameters of a sweep as people write them: in a file of their own, or inside a Task."""

from moorage._sweep.file import read_sweep

__all__ = ["read_sweep"]
