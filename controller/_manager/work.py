"""Starts and stops the controllers and functions that a program has added to its manager."""

import asyncio
from functools import partial

import anyio
from anyio.abc import TaskGroup

from controller._manager.leadership import Leadership
from controller._manager.options import ManagerOptions
from controller._manager.shutdown import Runnable, Shutdown
from controller._reconcile.controller import Controller
from controller._reconcile.workers import ControllerServices, ControllerWorkers
from controller.errors import Error
from controller.logs import _logger


class WorkRunner:
    def __init__(
        self,
        options: ManagerOptions,
        services: ControllerServices,
        leadership: Leadership,
        shutdown: Shutdown,
    ) -> None:
        self.controllers: list[ControllerWorkers] = []
        self.started = asyncio.Event()
        """It is set once the cache has synced, whether or not this replica leads."""
        self._options, self._services = options, services
        self._leadership, self._shutdown = leadership, shutdown
        self._for_every_replica: list[Runnable] = []
        self._for_leader: list[ControllerWorkers | Runnable] = []
        self._is_subscribed = False
        self._groups: tuple[TaskGroup, TaskGroup] | None = None
        """The task groups of controllers and of functions, while new work may begin."""

    def add_controller(self, controller: Controller) -> None:
        if any(other.spec.name == controller.name for other in self.controllers):
            raise ValueError(
                f"there is already a controller named {controller.name}: pass name=..."
            )
        workers = controller.attach(self._services)
        if self._is_subscribed:
            workers.subscribe()
        if self._shutdown.requested.is_set():
            workers.drain()
        self.controllers.append(workers)
        self.add(workers, leader_only=True)

    def add(self, work: ControllerWorkers | Runnable, *, leader_only: bool) -> None:
        if self._groups:
            late = partial(self._start_late, work, leader_only)
            self._groups[1].start_soon(self._shutdown.supervise, late)
        elif leader_only or isinstance(work, ControllerWorkers):
            self._for_leader.append(work)
        else:
            self._for_every_replica.append(work)

    def subscribe(self) -> None:
        """Subscribe every controller to its informers. One that is added later does so at once."""
        self._is_subscribed = True
        for workers in self.controllers:
            workers.subscribe()

    async def run(self) -> bool:
        """Run until the shutdown. Return False if work was cancelled with requests in flight."""
        shutdown, grace_period = self._shutdown, self._options.grace_period
        async with anyio.create_task_group() as controllers, anyio.create_task_group() as functions:
            shutdown.on_leadership_lost = controllers.cancel_scope.cancel
            functions.start_soon(shutdown.supervise, partial(self._start, controllers, functions))
            try:
                await shutdown.requested.wait()
            except asyncio.CancelledError:
                controllers.cancel_scope.cancel()  # The cancellation may cover only `functions`.
                raise
            self.drain()
            if grace_period is not None:
                controllers.cancel_scope.deadline = anyio.current_time() + grace_period
            functions.cancel_scope.cancel()
        cut_off = shutdown.requested.is_set() and controllers.cancel_scope.cancelled_caught
        if cut_off and grace_period and not shutdown.has_lost_leadership:
            shutdown.fail(Error(f"work was cut off {grace_period:g} s into the shutdown"))
        return not cut_off

    def drain(self) -> None:
        """Let running reconciles finish, and begin nothing new."""
        self._shutdown.requested.set()
        self._groups = None
        for workers in self.controllers:
            workers.drain()

    async def _start(self, controllers: TaskGroup, functions: TaskGroup) -> None:
        await self._wait_for_cache()
        if self._shutdown.requested.is_set():
            return
        self._groups = controllers, functions
        for runnable in self._for_every_replica:
            self._begin(runnable)
        server = self._services.client.server
        _logger().info("started", manager=self._options.name, server=server)
        self.started.set()
        await self._leadership.acquire(self._services.cache)
        for work in self._for_leader:
            self._begin(work)

    async def _start_late(self, work: ControllerWorkers | Runnable, leader_only: bool) -> None:
        await self._wait_for_cache()
        if leader_only:
            await self._leadership.elected.wait()
        self._begin(work)

    async def _wait_for_cache(self) -> None:
        cache = self._services.cache
        while not cache.synced:  # An informer may be added during the wait.
            await cache.wait_synced(self._options.sync_timeout)

    def _begin(self, work: ControllerWorkers | Runnable) -> None:
        if self._groups is None or self._shutdown.requested.is_set():
            return
        controllers, functions = self._groups
        if isinstance(work, ControllerWorkers):
            controllers.start_soon(self._shutdown.supervise, work.run)
        else:
            functions.start_soon(self._shutdown.supervise, work)
