"""The manager: starts the parts of a program in order, and stops them in reverse."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup
from prometheus_client import CollectorRegistry

from controller import _main
from controller._cache import Cache
from controller._cache.reflector import IDLE_TIMEOUT_S
from controller._certificates import SecureMetrics
from controller._client import Client
from controller._cluster import Cluster, Watchable, distinct
from controller._controller import Controller, Runtime, Workers
from controller._election import Elector, LeaderElection
from controller._events import Recorder
from controller._http import Connection, in_cluster
from controller._metrics import Metrics
from controller._models import Resource
from controller._servers import Check, probe_app, serve, serve_metrics
from controller._watches import really_cancelled
from controller.errors import ConfigError, Error, LeadershipLost, ServerError, StartupError
from controller.manifests import Permission

Runnable = Callable[[], Awaitable[None]]
_FLUSH_S = 2.0  # for the last Events, on top of the grace period


@dataclass
class _Options:
    """What `main` may override from the command line."""

    connection: Connection
    namespaces: Sequence[str]
    metrics_address: str | None
    probe_address: str | None
    leader_election: LeaderElection | None
    secure_metrics: SecureMetrics | None


class Manager(Watchable):
    """Runs controllers over one shared cache and client. It starts once.

    :param name: the user agent, the reporter of Events, and the start of each field manager
    :param connection: the default is `$KUBECONFIG`, then the pod's own, then `~/.kube/config`
    :param namespaces: cache only these; the default is all
    :param metrics_address: `host:port` for `/metrics`; off by default, and `:8080` under `main`
    :param secure_metrics: HTTPS, and only for those whom the cluster allows
    :param probe_address: for `/healthz` and `/readyz`; off by default, and `:8081` under `main`
    :param leader_election: for several replicas. The others keep their caches full, and wait
    :param sync_timeout: seconds for the cache to fill before the start fails
    :param grace_period: seconds for running reconciles to finish at shutdown, or None for no limit.
        The default leaves room within a pod's 30
    :param watch_idle_timeout: seconds of silence after which a watch is opened anew
    """

    def __init__(
        self,
        name: str,
        *,
        connection: Connection | None = None,
        namespaces: Sequence[str] = (),
        metrics_address: str | None = None,
        secure_metrics: SecureMetrics | None = None,
        probe_address: str | None = None,
        leader_election: LeaderElection | None = None,
        sync_timeout: float = 120.0,
        grace_period: float | None = 25.0,
        watch_idle_timeout: float = IDLE_TIMEOUT_S,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        registry: CollectorRegistry | None = None,
    ) -> None:
        if grace_period is not None and grace_period < 0:
            raise ValueError(f"grace_period is 0 or more, or None for no limit, not {grace_period}")
        self.name = name
        self.clock = clock
        self.registry = registry or CollectorRegistry()
        """Register your own metrics here."""
        self.client = Client(name=name)
        self.client._applies_as = f"{name}/manager"
        self.events = Recorder(self.client, name, clock)
        self._options = _Options(
            connection or Connection(),
            distinct(namespaces),
            metrics_address,
            probe_address,
            leader_election,
            secure_metrics,
        )
        self._sync_timeout = sync_timeout
        self._grace_period = grace_period
        self._watch_idle_timeout = watch_idle_timeout
        self._cache = self.client._cache = Cache(self.client._api)
        metrics = Metrics(self.registry, self._cache)
        self.client._on_decode_error = metrics.decode_failed
        self._runtime = Runtime(
            self.client,
            self._cache,
            self.events,
            metrics,
            clock,
            self._on_standby,
            self._check_lease,
        )
        self._controllers: dict[Controller, Workers] = {}
        self._clusters: dict[str, Cluster] = {}
        self._for_all: list[Runnable] = []
        self._for_leader: list[Controller | Runnable] = []
        self._elector: Elector | None = None
        self._elected = asyncio.Event()
        self._health: dict[str, Check] = {"ping": lambda: True}
        self._ready: dict[str, Check] = {"cache": lambda: self._cache.synced}
        self._spent = False
        self._connecting: anyio.CancelScope | None = None
        self._all_work: anyio.CancelScope | None = None
        self._groups: tuple[TaskGroup, TaskGroup] | None = None
        self._started, self._stopping = asyncio.Event(), asyncio.Event()
        self._failure: Exception | None = None

    @property
    def is_leader(self) -> bool:
        """Whether this replica may act right now. With no leader election, it always may."""
        if self._elector:
            return self._elector.is_leader
        return self._options.leader_election is None

    def add(self, work: Controller | Runnable, *, leader_only: bool = True) -> None:
        """Add a controller, or an async function to run beside them, before or after the start.

        Either begins once the cache is full and this replica leads; a function can do without the
        latter. It is cancelled at shutdown, and if it raises, the manager stops and `run` raises
        that. What is added after `stop` never begins.
        """
        if isinstance(work, Controller):
            if not leader_only:
                raise ValueError(f"the controller {work.name} can run only on the leader")
            if any(other.name == work.name for other in self._controllers):
                raise ValueError(f"there is already a controller named {work.name}: pass name=...")
            workers = work._attach(self._runtime)
            if self._spent:
                workers.wire()
            self._controllers[work] = workers
            if self._stopping.is_set():
                workers.drain()
        elif not callable(work):
            raise TypeError(f"add takes a Controller or an async function, not {work!r}")
        if self._groups:
            late = partial(self._start_late, work, leader_only)
            self._groups[1].start_soon(self._supervise, late)
        elif leader_only or isinstance(work, Controller):
            self._for_leader.append(work)
        else:
            self._for_all.append(work)

    def add_cluster(self, name: str, connection: Connection) -> Cluster:
        """Another cluster to watch and write to. Leadership covers its writes too."""
        if name in self._clusters:
            raise ValueError(f"there is already a cluster named {name}")
        if self._spent:
            raise RuntimeError(f"add the cluster {name} before the manager starts")
        cluster = self._clusters[name] = Cluster(name, connection, self.name)
        self._runtime.metrics.cluster_up.labels(name).set_function(lambda: not cluster.problem)
        return cluster

    def add_health_check(self, name: str, check: Check) -> None:
        """Failing it restarts the pod, so it should not depend on the API server."""
        self._health[name] = check

    def add_ready_check(self, name: str, check: Check) -> None:
        """Failing it fails `/readyz`, which holds up a rollout and restarts nothing."""
        self._ready[name] = check

    def stop(self) -> None:
        """Begin a graceful shutdown. Cancelling `run` is the abrupt one."""
        self._stopping.set()
        if self._connecting:
            self._connecting.cancel()

    async def run(self) -> None:
        """Run until `stop` is called or a part fails."""
        if self._spent:
            raise RuntimeError(f"the manager {self.name} has already run: make a new one")
        self._spent = True
        try:
            self._wire()
            async with AsyncExitStack() as stack:
                await self._open(stack)
                if not self._stopping.is_set():
                    await self._run_connected()
        finally:
            requested = self._stopping.is_set()
            self._drain()
        if self._failure:
            raise self._failure
        if not requested:  # a task group ends without an error when one of its tasks is cancelled
            raise RuntimeError(f"a task of the manager {self.name} was cancelled from outside")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run for the length of a block, which begins once the cache is full."""

        async def run() -> None:
            await self.run()
            if not self._started.is_set():
                raise StartupError(f"the manager {self.name} was stopped before it had started")

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run)
                await self._started.wait()
                yield
                self.stop()
        except BaseExceptionGroup as group:
            raise _unwrap(group) from _unwrap(group).__cause__

    def serve(self) -> None:
        """Run as the whole process: until SIGTERM or Ctrl-C. A second signal exits with 1."""
        _main.serve(self)

    def main(
        self,
        args: Sequence[str] | None = None,
        *,
        crds: Sequence[type[Resource]] = (),
        external: Sequence[type[Resource]] = (),
        permissions: Sequence[Permission] = (),
    ) -> None:
        """`serve`, with the standard flags and logging. `manifests` prints what deploys it.

        `manifests` needs each watched model of a custom kind to be in `crds` or in `external`.

        :param crds: the models whose CRDs are this program's own, and which `manifests` prints
        :param external: the models whose CRDs something else installs
        :param permissions: for its role, beyond those that follow from the wiring
        """
        _main.main(self, args, crds, external, permissions)

    def _wire(self) -> None:
        for workers in self._controllers.values():
            workers.wire()

    async def _open(self, stack: AsyncExitStack) -> None:
        """Serve and connect. A login or a silent server can take a minute, so `stop` cuts in."""
        options, api = self._options, self.client._api
        probes, metrics = probe_app(self._health, self._ready), options.metrics_address or ""
        enter = stack.enter_async_context
        for cluster in self._clusters.values():
            cluster._check()
        await enter(serve(probes, options.probe_address or "", "--health-probe-bind-address"))
        await enter(serve_metrics(self.registry, metrics, options.secure_metrics, api))
        with anyio.CancelScope() as self._connecting:
            if not self._stopping.is_set():
                await enter(
                    api.connect(options.connection, self.name, self.registry, self._check_lease)
                )
                with suppress(ServerError):  # it is there, and the caches will try again
                    await api.transport.request("GET", "/version")  # one clear error, not many
                if election := options.leader_election:
                    self._elector = self._elector_for(election)

    def _elector_for(self, election: LeaderElection) -> Elector:
        if not (election.namespace or in_cluster()):
            raise ConfigError(
                "outside a cluster, leader election needs the namespace of its Lease: "
                "give --leader-election-namespace"
            )
        namespace = election.namespace or self.client.namespace
        return Elector(election, namespace, self.client._api, self.registry, self.clock)

    def _on_standby(self) -> bool:
        return self._options.leader_election is not None and not self._elected.is_set()

    def _check_lease(self) -> None:
        if self._elector:
            self._elector.check()

    async def _run_connected(self) -> None:
        async with anyio.create_task_group() as services:

            async def keep(service: Runnable) -> None:
                await service()
                raise RuntimeError(f"an internal task of the manager {self.name} has ended")

            def spawn(service: Runnable) -> None:
                if not self._stopping.is_set():
                    services.start_soon(self._supervise, partial(keep, service))

            spawn(self.events._run)
            self._cache.start(spawn, self._options.namespaces, self._watch_idle_timeout)
            for cluster in self._clusters.values():
                shared = self._options.namespaces, self._watch_idle_timeout, self.registry
                spawn(partial(cluster._run, spawn, *shared, self._check_lease))
            async with anyio.create_task_group() as renewal:
                if self._elector:
                    renewal.start_soon(self._supervise, partial(self._renew, self._elector))
                all_stopped = await self._work()
                renewal.cancel_scope.cancel()
            if self._elector and all_stopped:
                await self._elector.release()
            if not isinstance(self._failure, LeadershipLost):
                with anyio.move_on_after(_FLUSH_S):
                    await self.events._flush()
            services.cancel_scope.cancel()

    async def _renew(self, elector: Elector) -> None:
        await self._elected.wait()
        await elector.keep()

    async def _work(self) -> bool:
        """Returns whether everything ended by itself, so that no request is still on its way."""
        async with anyio.create_task_group() as controllers, anyio.create_task_group() as others:
            self._all_work = controllers.cancel_scope
            others.start_soon(self._supervise, partial(self._start, controllers, others))
            try:
                await self._stopping.wait()
            except asyncio.CancelledError:
                controllers.cancel_scope.cancel()  # in case it is only `others` that was cancelled
                raise
            self._drain()
            if self._grace_period is not None:
                controllers.cancel_scope.deadline = anyio.current_time() + self._grace_period
            others.cancel_scope.cancel()
        cut_off = self._stopping.is_set() and controllers.cancel_scope.cancelled_caught
        if cut_off and self._grace_period and not isinstance(self._failure, LeadershipLost):
            self._fail(Error(f"work was cut off {self._grace_period:g} s into the shutdown"))
        return not cut_off

    async def _start(self, controllers: TaskGroup, others: TaskGroup) -> None:
        await self._fill_cache()
        if self._stopping.is_set():
            return
        self._groups = controllers, others
        for runnable in self._for_all:
            self._begin(runnable)
        structlog.get_logger().info("started", manager=self.name, server=self.client.server)
        self._started.set()
        if self._elector:
            await self._elector.campaign(lambda: self._cache.is_current)
        self._elected.set()
        for work in self._for_leader:
            self._begin(work)

    async def _start_late(self, work: Controller | Runnable, leader_only: bool) -> None:
        await self._fill_cache()
        if leader_only:
            await self._elected.wait()
        self._begin(work)

    async def _fill_cache(self) -> None:
        while not self._cache.synced:  # a kind may be added while we wait
            await self._cache.wait_synced(self._sync_timeout)

    def _begin(self, work: Controller | Runnable) -> None:
        if self._groups is None or self._stopping.is_set():
            return
        controllers, others = self._groups
        if isinstance(work, Controller):
            controllers.start_soon(self._supervise, self._controllers[work].run)
        else:
            others.start_soon(self._supervise, work)

    def _drain(self) -> None:
        """From here on nothing new begins."""
        self._stopping.set()
        self._groups = None
        for workers in self._controllers.values():
            workers.drain()

    async def _supervise(self, task: Runnable) -> None:
        """Turn the death of any task into an orderly stop, with its error."""
        try:
            await task()
        except Exception as error:
            self._fail(error)
        except asyncio.CancelledError:
            if really_cancelled():
                raise
            self._fail(RuntimeError(f"{task!r} awaited something that was cancelled"))

    def _fail(self, error: Exception) -> None:
        cause = _unwrap(error)
        while isinstance(cause, ExceptionGroup) and cause.split(LeadershipLost)[1] is None:
            cause = cause.exceptions[0]  # each worker has found it out
        if isinstance(cause, LeadershipLost):
            if self._all_work:
                self._all_work.cancel()  # with no grace period
            if isinstance(self._failure, LeadershipLost):
                return
        if self._failure is None and isinstance(cause, Exception):
            self._failure = cause
        else:  # `run` can raise only the first
            structlog.get_logger().error("failed while stopping", error=repr(cause))
        self.stop()


def _unwrap(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
