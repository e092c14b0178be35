"""Arrays: the same container for each of up to 100,000 indexes, as plain pods.

config    the block in the spec
ranges    sets of indexes as text
tally     what is stored of each index
sweep     the members that are under way, and what each event means for them. No I/O
files     what it reads from and writes to the data store
loop      reads, creates, saves and deletes for a sweep
"""

from reconcilers.task.array.config import plugin

__all__ = ["plugin"]
