"""The token pool: a bound on the member pods of all arrays together."""

from collections.abc import Callable

from controller import Key


class TokenPool:
    """Nothing is stored. After a restart, each live pod takes its token again."""

    def __init__(self, limit: int | None, wake: Callable[[Key], None]) -> None:
        self._limit = limit
        self._wake = wake
        self._holders: set[Key] = set()
        self._waiting: dict[Key, None] = {}

    @property
    def free(self) -> float:
        return float("inf") if self._limit is None else self._limit - len(self._holders)

    def take(self, member: Key, *, beyond_limit: bool = False) -> bool:
        if beyond_limit or self.free > 0:
            self._holders.add(member)
        return member in self._holders

    def wait(self, task: Key) -> None:
        """Wake the array when a token comes back."""
        self._waiting[task] = None

    def release(self, member: Key) -> None:
        if member in self._holders:
            self._holders.remove(member)
            waiting, self._waiting = self._waiting, {}
            for task in waiting:
                self._wake(task)
