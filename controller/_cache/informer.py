"""The part of an informer that programs use. `shared_informer` implements it."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias

from controller._cache.event import Event
from controller._cache.store import IndexTerm
from controller._objects.kinds import Json, Kind
from controller._objects.models import AnyKind
from controller.errors import Error


class Informer:  # It is not an ABC, because that would slow the `isinstance` in every read.
    """The cached objects of one kind and scope. Get one from `Manager.watch`.

    Pass it in place of a kind to a read, a `Controller`, `Owns` or `Watch`. It gives dicts.
    """

    kind: Kind

    @abstractmethod
    def add_index(self, name: str, values: Callable[[Json], Iterable[str]]) -> None:
        """Let `client.list(kind, index=(name, value))` find objects without a scan."""

    @abstractmethod
    def subscribe(self, handler: Callable[[Event], None]) -> None:
        """Call `handler` after each change, starting with a create for each stored object.

        The handler runs on the event loop, so it must be quick. If it raises, the exception is
        logged and the other handlers still run.
        """

    @abstractmethod
    def peek(self, *, namespace: str | None = None, index: IndexTerm | None = None) -> list[Json]:
        """Copies of what is stored right now, for handlers and map functions, which cannot wait.

        Unlike the client's reads, this may not show our latest writes. An object that is nested
        too deeply to be read appears here, as in events, with only its upper levels.
        """

    @property
    @abstractmethod
    def problem(self) -> Error | None:
        """Why the contents may be out of date, or None while the watch is healthy."""


KindOrInformer: TypeAlias = AnyKind | Informer


def form_of(source: KindOrInformer) -> AnyKind:
    """The model that a source's objects are decoded to, or its `Kind` if they are dicts."""
    return source.kind if isinstance(source, Informer) else source
