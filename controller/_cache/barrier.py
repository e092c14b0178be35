"""Read-your-writes: remembers what this process wrote until the informer has caught up with it.

A write's answer is never put into the store, where a late event could overwrite it. It becomes an
expectation instead, and a read of that key waits until the expectation is met.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import anyio

from controller._cache.store import Entry
from controller._kinds import Key

PATIENCE_S = 1.0  # a healthy watch trails a write by milliseconds; after this we ask the server


def reached(seen: str, wanted: str) -> bool:
    """Whether a watch at version `seen` has passed `wanted`. Odd versions only compare equal."""
    if seen == wanted:
        return True
    if seen.isdecimal() and wanted.isdecimal() and seen[0] != "0" != wanted[0]:
        return (len(seen), seen) > (len(wanted), wanted)
    return False


@dataclass(slots=True)
class _Expectation:
    deadline: float = 0.0
    version: str = ""
    """The informer must have seen this resource version."""
    gone: str = ""
    """The store must no longer hold this UID."""
    unsure: bool = False
    """A write's outcome is unknown, so only the server can say what to expect."""
    writes: int = 0


class Barrier:
    def __init__(self, observe: Callable[[Key], tuple[str, Entry | None]]) -> None:
        """`observe` gives the version that a key's watch has reached, and its stored entry."""
        self._observe = observe
        self._pending: dict[Key, _Expectation] = {}
        self._waiting: dict[Key, asyncio.Event] = {}

    def expect(self, key: Key, *, version: str = "", gone: str = "", unsure: bool = False) -> None:
        expectation = self._pending.setdefault(key, _Expectation())
        expectation.deadline = anyio.current_time() + PATIENCE_S
        # A delete keeps an earlier write's version: the object's arrival may be still to come.
        if version and not reached(expectation.version, version):
            expectation.version = version
        expectation.gone, expectation.unsure = gone, unsure
        expectation.writes += 1
        self._settle(key)

    def mark(self, key: Key) -> tuple[object, int]:
        """Changes with every write to the key, so that a slow read can tell it was overtaken."""
        expectation = self._pending.get(key)
        return id(expectation), expectation.writes if expectation else 0

    def learn(self, key: Key, *, version: str = "", gone: str = "") -> None:
        """Take in a live read. Later reads may not be older than it, but wait no longer for it."""
        if expectation := self._pending.get(key):
            deadline = expectation.deadline
            self.expect(key, version=version, gone=gone)
            expectation.deadline = deadline

    def advance(self, key: Key | None) -> None:
        """The watch has moved: by an event for `key`, or by a bookmark or a list."""
        if self._pending:
            for candidate in tuple(self._pending) if key is None else (key, *self._waiting):
                self._settle(candidate)

    def pending(self, namespace: str | None) -> list[Key]:
        return [key for key in self._pending if not namespace or key.namespace == namespace]

    async def overdue(self, keys: Iterable[Key]) -> list[Key]:
        """Wait for the writes to these keys. Return those that the store cannot answer for."""
        late = []
        for key in keys:
            if self._settle(key):
                continue
            if not (expectation := self._pending[key]).unsure:
                with anyio.CancelScope(deadline=expectation.deadline):
                    await self._waiting.setdefault(key, asyncio.Event()).wait()
            if not self._settle(key):
                late.append(key)
        return late

    def _settle(self, key: Key) -> bool:
        if (expectation := self._pending.get(key)) is None:
            return True
        seen, entry = self._observe(key)
        if expectation.unsure or (entry is not None and entry.uid == expectation.gone != ""):
            return False
        wanted = expectation.version
        if wanted and not reached(seen, wanted) and (entry is None or entry.version != wanted):
            return False
        del self._pending[key]
        if waiting := self._waiting.pop(key, None):
            waiting.set()
        return True
