"""Whether this replica may act, with or without leader election."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from prometheus_client import CollectorRegistry

from controller._api.server import Api
from controller._cache.cache import Cache
from controller._election import Elector
from controller._http import in_cluster
from controller._manager.options import ManagerOptions
from controller.errors import ConfigError


class Leadership:
    def __init__(self, options: ManagerOptions) -> None:
        self.elected = asyncio.Event()
        self._options = options
        self._elector: Elector | None = None

    @property
    def is_leader(self) -> bool:
        if self._elector:
            return self._elector.is_leader
        return self._options.leader_election is None

    def on_standby(self) -> bool:
        return self._options.leader_election is not None and not self.elected.is_set()

    def check_lease(self) -> None:
        """Raise `LeadershipLost` if this replica was the leader and no longer is."""
        if self._elector:
            self._elector.check()

    def prepare(self, api: Api, registry: CollectorRegistry, clock: Callable[[], datetime]) -> None:
        """Create the elector. The default namespace of its Lease comes from the open connection."""
        if not (election := self._options.leader_election):
            return
        if not (election.namespace or in_cluster()):
            raise ConfigError(
                "outside a cluster, leader election needs the namespace of its Lease: "
                "give --leader-election-namespace"
            )
        namespace = election.namespace or api.transport.namespace
        self._elector = Elector(election, namespace, api, registry, clock)

    async def acquire(self, cache: Cache) -> None:
        """Return once this replica leads. It takes the Lease only with a cache that is current."""
        if self._elector:
            await self._elector.campaign(lambda: cache.is_current, cache.catch_up)
        self.elected.set()

    async def renew(self) -> None:
        """Once elected, renew the Lease until cancelled."""
        if self._elector:
            await self.elected.wait()
            await self._elector.keep_renewing()

    async def release(self) -> None:
        if self._elector:
            await self._elector.release()
