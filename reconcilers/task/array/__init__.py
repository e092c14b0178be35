"""Arrays: the same container for each of up to 100,000 indexes, as one elastic set of pods."""

from reconcilers.task.array.config import plugin

__all__ = ["plugin"]
