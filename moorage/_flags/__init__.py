"""Turns the flags of `moorage submit` into a Task, as its user could have written it."""

from moorage._flags.sweep import with_sweep
from moorage._flags.task import TaskFlags, is_program, task_of

__all__ = ["TaskFlags", "is_program", "task_of", "with_sweep"]
