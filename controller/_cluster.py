"""What a manager can watch: its own cluster, and others that may come and go."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack

import anyio
import structlog
from prometheus_client import CollectorRegistry

from controller._cache import Cache, Informer, Scope
from controller._cache.cache import Spawn
from controller._client import Client
from controller._http import Connection
from controller._http.kubeconfig import find_profile
from controller._kinds import Json
from controller._models import AnyKind
from controller._selectors import Selector
from controller.errors import ConfigError, Error, TransportError
from controller.logs import _traceback

# A watch cannot tell a silent network from a quiet cluster for over a minute.
_HEARTBEAT_S, _HEARTBEAT_TIMEOUT_S = 2.0, 5.0


class Watchable:
    _cache: Cache

    def watch(
        self,
        kind: AnyKind,
        *,
        namespaces: Sequence[str] | None = None,
        labels: Selector | str | Mapping[str, str] | None = None,
        fields: str = "",
        transform: Callable[[Json], Json] | None = None,
        metadata_only: bool = False,
        keep_managed_fields: bool = False,
        optional: bool = False,
    ) -> Informer:
        """The informer for exactly this kind and these options. Equal calls share one.

        A controller or a read that names only the kind uses the kind's one informer. If the kind
        has several, it uses the one with no options, so pass the informer to use another.

        An object outside the selectors is absent from the informer. `namespaces=()` means all,
        whatever the manager's. `transform` trims an object before it is stored.
        """
        selector = Selector.of(labels or "")
        scope = Scope(
            None if namespaces is None else tuple(sorted(distinct(namespaces))),
            None if selector == Selector() else selector,
            ",".join(sorted(fields.split(","))),
            metadata_only,
            transform,
            keep_managed_fields,
        )
        return self._cache.informer(kind, scope, optional=optional)


class Cluster(Watchable):
    """Get one from `Manager.add_cluster`. The manager starts and works while it is down.

    Its cache covers the manager's namespaces, and keeps its last contents through an outage.
    """

    def __init__(self, name: str, connection: Connection, manager: str) -> None:
        self.name = name
        self.client = Client(name=manager)
        self._connection = connection
        self._cache = self.client._cache = Cache(self.client._api, self._tell)
        self._handlers: list[Callable[[], None]] = []
        self._starting = TransportError(f"the cluster {name} has not been read yet")
        self._silence: Error | None = self._starting
        self._was_up: bool | None = None
        self._log = structlog.get_logger(cluster=name)
        self.client._api.unconnected = self._starting

    @property
    def problem(self) -> Error | None:
        """None while it answers, and the cache of every kind that is not optional is current."""
        if self._silence:
            return self._silence
        problems = (informer.problem for informer in self._cache if not informer._optional)
        return next(filter(None, problems), None if self._cache.synced else self._starting)

    def subscribe(self, handler: Callable[[], None]) -> None:
        """Call `handler` once it is known whether there is a `problem`, and when that changes."""
        self._handlers.append(handler)
        if self._was_up is not None:
            handler()

    def _check(self) -> None:
        """A mistake in the kubeconfig is no outage, and should stop the start."""
        try:
            find_profile(self._connection)
        except ConfigError as error:
            raise ConfigError(f"the cluster {self.name}: {error}") from None

    async def _run(
        self,
        spawn: Spawn,
        namespaces: Sequence[str],
        idle_timeout: float,
        registry: CollectorRegistry,
        before_write: Callable[[], None],
    ) -> None:
        api, connected = self.client._api, False
        async with AsyncExitStack() as stack:
            while True:
                try:
                    if not connected:  # a login may need the network too
                        await stack.enter_async_context(
                            api.connect(self._connection, self.client._name, registry, before_write)
                        )
                        connected = True
                        self._cache.start(spawn, namespaces, idle_timeout)
                    await api.transport.request(
                        "GET", "/version", timeout=_HEARTBEAT_TIMEOUT_S, retry=False
                    )
                except Error as error:
                    self._silence = api.unconnected = error
                else:
                    if self._silence:
                        api.announce_return()
                    self._silence = None
                self._tell()
                await anyio.sleep(_HEARTBEAT_S)

    def _tell(self) -> None:
        problem = self.problem
        if (problem is self._starting and self._was_up is None) or self._was_up == (not problem):
            return
        self._was_up = not problem
        if problem:
            self._log.warning("the cluster is down", error=str(problem))
        else:
            self._log.info("the cluster is up")
        for handler in self._handlers:
            try:
                handler()
            except Exception as error:
                self._log.error("handler failed", exception=_traceback(error))


def distinct(namespaces: Sequence[str]) -> tuple[str, ...]:
    return (namespaces,) if isinstance(namespaces, str) else tuple(dict.fromkeys(namespaces))
