"""The manager: starts the parts of a program in order, and stops them in reverse."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import anyio
from prometheus_client import CollectorRegistry

from controller._api.server import Api
from controller._cache import Cache
from controller._cache.namespaces import Namespaces, namespace_selector_of
from controller._cache.reflector import IDLE_TIMEOUT_S
from controller._client.client import Client
from controller._client.managed import ManagedClient
from controller._cluster import AddedCluster, Cluster, Watchable, unique_namespaces
from controller._collector import short_pauses
from controller._election import LeaderElection
from controller._http import Connection
from controller._manager.leadership import Leadership
from controller._manager.main import read_settings, run_command_line
from controller._manager.options import ManagerOptions
from controller._manager.printed import ManifestInputs
from controller._manager.process import run_as_process
from controller._manager.settings import ProgramSettings, S
from controller._manager.shutdown import Runnable, Shutdown, unwrap_group
from controller._manager.work import WorkRunner
from controller._manifests.roles import Permission
from controller._objects.models import Resource
from controller._objects.selectors import Selector
from controller._reconcile.controller import Controller
from controller._reconcile.events import EventSender, Recorder
from controller._reconcile.metrics import ManagerMetrics
from controller._reconcile.workers import ControllerServices
from controller._serving.certificates import SecureMetrics
from controller._serving.servers import Check, probe_app, serve, serve_metrics
from controller._webhooks.admission import AdmissionWebhook
from controller._webhooks.conversion import Conversion
from controller._webhooks.registry import Webhooks, WebhookServer
from controller._webhooks.server import WebhookRunner
from controller.errors import ServerError, StartupError

_FLUSH_S = 2.0  # The last Events get this long to be sent, after the grace period.


class Manager(Watchable):
    """Runs controllers over one shared cache and client. It starts once.

    :param name: the user agent, the reporter of Events, and the prefix of each field manager
    :param connection: the default is `$KUBECONFIG`, then the pod's own, then `~/.kube/config`
    :param namespaces: cache only these; the default is all
    :param namespace_selector: cache only the namespaces with these labels, as they come and go
    :param metrics_address: `host:port` for `/metrics`; off by default, and `:8080` under `main`
    :param secure_metrics: serve metrics over HTTPS, and only to callers that RBAC allows
    :param probe_address: for `/healthz` and `/readyz`; off by default, and `:8081` under `main`
    :param webhook_server: where webhooks are served, and with which certificate
    :param leader_election: lets one replica work, while the others keep their caches synced
    :param sync_timeout: seconds for the cache to fill before the start fails
    :param grace_period: seconds for running reconciles to finish at shutdown, or None for no limit.
        The default fits within a pod's default termination grace period of 30
    :param watch_idle_timeout: seconds of silence after which a watch is opened anew
    """

    def __init__(
        self,
        name: str,
        *,
        connection: Connection | None = None,
        namespaces: Sequence[str] = (),
        namespace_selector: Selector | str | Mapping[str, str] | None = None,
        metrics_address: str | None = None,
        secure_metrics: SecureMetrics | None = None,
        probe_address: str | None = None,
        webhook_server: WebhookServer | None = None,
        leader_election: LeaderElection | None = None,
        sync_timeout: float = 120.0,
        grace_period: float | None = 25.0,
        watch_idle_timeout: float = IDLE_TIMEOUT_S,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        registry: CollectorRegistry | None = None,
    ) -> None:
        if grace_period is not None and grace_period < 0:
            raise ValueError(f"grace_period is 0 or more, or None for no limit, not {grace_period}")
        if namespaces and namespace_selector is not None:
            raise ValueError(f"the manager {name} takes namespaces or namespace_selector, not both")
        selector = None if namespace_selector is None else namespace_selector_of(namespace_selector)
        self.name = name
        self.clock = clock
        self.registry = registry or CollectorRegistry()
        """Register your own metrics here."""
        self._options = ManagerOptions(
            name=name,
            connection=connection or Connection(),
            namespaces=unique_namespaces(namespaces),
            namespace_selector=selector,
            metrics_address=metrics_address,
            probe_address=probe_address,
            leader_election=leader_election,
            secure_metrics=secure_metrics,
            sync_timeout=sync_timeout,
            grace_period=grace_period,
            watch_idle_timeout=watch_idle_timeout,
            webhooks=Webhooks(name, webhook_server or WebhookServer()),
        )
        self._api = Api()
        self._cache = Cache(self._api)
        self._metrics = ManagerMetrics(self.registry, self._cache)
        managed = ManagedClient(
            name,
            self._api,
            self._cache,
            field_manager=f"{name}/manager",
            on_decode_error=self._metrics.decode_failed,
        )
        self._event_sender = EventSender(managed, name, clock)
        self.client: Client = managed
        self.events: Recorder = self._event_sender
        self._leadership = Leadership(self._options)
        self._shutdown = Shutdown()
        services = ControllerServices(
            manager_name=name,
            client=managed,
            cache=self._cache,
            events=self.events,
            metrics=self._metrics,
            clock=clock,
            on_standby=self._leadership.on_standby,
            check_lease=self._leadership.check_lease,
        )
        self._work = WorkRunner(self._options, services, self._leadership, self._shutdown)
        self._webhooks = WebhookRunner(
            self._options.webhooks,
            self._api,
            managed,
            self.registry,
            clock,
            self._shutdown.requested,
        )
        self._settings: ProgramSettings[Any] | None = None
        self._clusters: dict[str, AddedCluster] = {}
        self._health: dict[str, Check] = {"ping": lambda: True}
        self._ready: dict[str, Check] = {}
        self._has_run = False

    @property
    def is_leader(self) -> bool:
        """Whether this replica may act right now. With no leader election, it always may."""
        return self._leadership.is_leader

    def add(
        self,
        work: Controller | AdmissionWebhook | Conversion | Runnable,
        *,
        leader_only: bool = True,
    ) -> None:
        """Add a controller, or an async function to run beside them, before or after the start.

        It begins once the cache has synced and this replica leads. With `leader_only=False`, a
        function runs on every replica. A function is cancelled at shutdown. If it raises, the
        manager stops and `run` raises that error. Work that is added after `stop` never begins.

        A webhook or a conversion is added before the start, and every replica serves it.
        """
        if isinstance(work, AdmissionWebhook | Conversion):
            options_before_start(self).webhooks.add(work)
        elif isinstance(work, Controller):
            if not leader_only:
                raise ValueError(f"the controller {work.name} can run only on the leader")
            self._work.add_controller(work)
        elif callable(work):
            self._work.add(work, leader_only=leader_only)
        else:
            raise TypeError(f"add takes a Controller, a webhook or an async function, not {work!r}")

    def add_cluster(self, name: str, connection: Connection) -> Cluster:
        """Add a cluster to watch and write to. Writes to it also stop when the Lease is lost."""
        if name in self._clusters:
            raise ValueError(f"there is already a cluster named {name}")
        if self._has_run:
            raise RuntimeError(f"add the cluster {name} before the manager starts")
        cluster = self._clusters[name] = AddedCluster(name, connection, self.name)
        self._metrics.cluster_up.labels(name).set_function(lambda: not cluster.problem)
        return cluster

    def add_health_check(self, name: str, check: Check) -> None:
        """Add a check to `/healthz`. A failure restarts the pod, so do not check the API server."""
        self._health[name] = check

    def add_ready_check(self, name: str, check: Check) -> None:
        """Add a check to `/readyz`. A failure holds up a rollout, and restarts nothing."""
        self._ready[name] = check

    def stop(self) -> None:
        """Begin a graceful shutdown. To stop at once, cancel `run`."""
        self._shutdown.request()

    async def run(self) -> None:
        """Run until `stop` is called or a part fails."""
        if self._has_run:
            raise RuntimeError(f"the manager {self.name} has already run: make a new one")
        self._has_run = True
        try:
            self._work.subscribe()
            async with AsyncExitStack() as stack:
                await self._open(stack)
                if not self._shutdown.requested.is_set():
                    await self._run_connected()
        finally:
            requested = self._shutdown.requested.is_set()
            self._work.drain()
        if self._shutdown.failure:
            raise self._shutdown.failure
        if not requested:  # A task group ends without an error if one of its tasks is cancelled.
            raise RuntimeError(f"a task of the manager {self.name} was cancelled from outside")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run for the length of a block, which begins once the cache is full."""

        async def run() -> None:
            await self.run()
            if not self._work.started.is_set():
                raise StartupError(f"the manager {self.name} was stopped before it had started")

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run)
                await self._work.started.wait()
                yield
                self.stop()
        except BaseExceptionGroup as group:
            raise unwrap_group(group) from unwrap_group(group).__cause__

    def serve(self) -> None:
        """Run as the whole process: until SIGTERM or Ctrl-C. A second signal exits with 1."""
        with short_pauses() as tuner:
            for cache in self._cache, *(cluster.cache for cluster in self._clusters.values()):
                cache.hooks.on_object = tuner.count_change
            run_as_process(self.run, self.stop)

    def read_settings(self, model: type[S], args: Sequence[str] | None = None) -> S:
        """The program's own settings, from the command line of `main`. It exits if they are bad.

        The field `max_copies` of the manager `copier` has the flag `--max-copies` and the variable
        `COPIER_MAX_COPIES`. A `SecretStr` has only the variable.
        """
        self._settings = settings = ProgramSettings(model, self.name)
        return read_settings(args, self._options, settings)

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
        inputs = ManifestInputs(self._cache, self._work, crds, external, permissions)
        run_command_line(args, self._options, self._settings, inputs, self.serve)

    async def _open(self, stack: AsyncExitStack) -> None:
        """Start the HTTP endpoints, and connect to the API server."""
        options, api, check_lease = self._options, self._api, self._leadership.check_lease
        self._webhooks.warn_if_unreachable()
        if self._webhooks.is_enabled():
            self._ready.setdefault("webhooks", self._webhooks.is_ready)
        # A Service sends requests only to ready pods, and the cache may need a conversion to fill.
        if not (self._webhooks.is_enabled() and options.webhooks.versions):
            self._ready.setdefault("cache", lambda: self._cache.synced)
        probes, metrics = probe_app(self._health, self._ready), options.metrics_address or ""
        enter = stack.enter_async_context
        for cluster in self._clusters.values():
            cluster.check_kubeconfig()
        await enter(serve(probes, options.probe_address or "", "--health-probe-bind-address"))
        await enter(serve_metrics(self.registry, metrics, options.secure_metrics, api))
        with self._shutdown.interruptible():  # A login or a silent server can take a minute.
            if not self._shutdown.requested.is_set():
                await enter(api.connect(options.connection, self.name, self.registry, check_lease))
                # An unreachable server fails here with one error, and not once in each informer.
                with suppress(ServerError):  # After a 5xx, the informers keep trying.
                    await api.transport.request("GET", "/version")
                self._leadership.prepare(api, self.registry, self.clock)

    async def _run_connected(self) -> None:
        """Run the work. The caches and the Lease must outlast it, so they stop after it."""
        options, shutdown = self._options, self._shutdown
        async with anyio.create_task_group() as services:

            async def run_forever(service: Runnable) -> None:
                await service()
                raise RuntimeError(f"an internal task of the manager {self.name} has ended")

            def spawn(service: Runnable) -> None:
                if not shutdown.requested.is_set():
                    services.start_soon(shutdown.supervise, partial(run_forever, service))

            spawn(self._event_sender.run)
            if self._webhooks.is_enabled():
                with shutdown.interruptible():
                    spawn(partial(self._webhooks.run, spawn, options.sync_timeout))
                    await self._webhooks.listening.wait()
            namespaces: Namespaces = options.namespaces
            if options.namespace_selector:
                namespaces = self._cache.select_namespaces(options.namespace_selector)
            self._cache.start(spawn, namespaces, options.watch_idle_timeout)
            for cluster in self._clusters.values():
                shared = namespaces, options.watch_idle_timeout, self.registry
                spawn(partial(cluster.run, spawn, *shared, self._leadership.check_lease))
            async with anyio.create_task_group() as renewal:
                renewal.start_soon(shutdown.supervise, self._leadership.renew)
                has_finished = await self._work.run()
                renewal.cancel_scope.cancel()
            if has_finished:
                await self._leadership.release()
            if not shutdown.has_lost_leadership:
                with anyio.move_on_after(_FLUSH_S):
                    await self._event_sender.flush()
            await self._webhooks.wait_until_drained()
            services.cancel_scope.cancel()


def options_before_start(manager: Manager) -> ManagerOptions:
    """The options of a manager, for the sandbox to point its webhooks at loopback."""
    if manager._has_run:  # noqa: SLF001
        raise RuntimeError(f"set up the webhooks of {manager.name} before the manager starts")
    return manager._options  # noqa: SLF001
