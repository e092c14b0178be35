"""Keeps `moorage run` from acting beside another manager, when it was not told to elect a leader.

It takes the Lease that a deployed manager would, so that the election decides any race, and one
that comes later stands by. Unlike a replica it does not wait for its turn: it exits, and says why.

The times in a Lease are another machine's, so only a renewal that we see proves its holder alive.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import anyio
import structlog

from controller import Client, Connection, Json, Key, Kind, LeaderElection, Manager
from controller.errors import (
    AlreadyExists,
    ApiError,
    Error,
    Forbidden,
    TransportError,
)
from moorage import wiring
from moorage.manifests import NAMESPACE
from moorage.settings import Settings

_LEASE = Kind("coordination.k8s.io/v1", "Lease")
_POLL_S = 1.0  # half the time between two renewals. The shipped role may get Leases, but not watch
_ONE_RENEWAL_S = 3.0
_WAITING = "waiting to see whether the lease is renewed or expires"


class _Hold(NamedTuple):
    holder: str
    renewed: str
    duration_s: int

    @property
    def seconds_left(self) -> float:
        """By our clock. At most its duration, however far the holder's clock is ahead."""
        if not self.renewed:
            return 0
        expiry = datetime.fromisoformat(self.renewed) + timedelta(seconds=self.duration_s)
        return min((expiry - datetime.now(UTC)).total_seconds(), self.duration_s)


def _namespace(settings: Settings) -> str:
    """Not the kubeconfig's or the pod's, which differ from one person to the next."""
    return settings.leader_election_namespace or NAMESPACE


def election(settings: Settings) -> LeaderElection | None:
    """The one that `moorage run` takes part in."""
    if settings.leader_elect is None:
        return LeaderElection(wiring.lease(settings), _namespace(settings))
    return wiring.leader_election(settings)


async def require_no_other_manager(settings: Settings, connection: Connection) -> None:
    """Raises `Error` if one is alive. Waits out a Lease whose holder has just died."""
    log, own = structlog.get_logger(), _own(settings)
    async with Client(connection, name="moorage") as client:
        leases = _Leases(client, settings)
        held = await leases.look()
        if leases.is_forbidden:
            problem = "cannot tell whether another manager is acting: this user may not get Leases"
            log.warning(problem, namespace=_namespace(settings))
        deadlines: dict[_Hold, float] = {}
        while True:
            for key, hold in held.items():
                if hold not in deadlines and (left := hold.seconds_left) > 0:
                    log.info(_WAITING, lease=str(key), holder=hold.holder, seconds=round(left))
                    # The election waits out its own Lease, and that need not be done twice.
                    wait = min(left, _ONE_RENEWAL_S) if key == own else left
                    deadlines[hold] = anyio.current_time() + wait
            if all(deadlines.get(hold, 0) <= anyio.current_time() for hold in held.values()):
                break
            await anyio.sleep(_POLL_S)
            before, held = held, await leases.look()
            _refuse_renewed(before, held)
        if own:
            await _create_namespace(client, own.namespace)


async def stop_for_another_manager(settings: Settings, manager: Manager) -> None:
    """Runs beside the controllers, and raises `Error` once another manager is seen."""
    leases, own, has_led = _Leases(manager.client, settings), _own(settings), False
    held: dict[Key, _Hold] = {}
    while True:
        with suppress(ApiError, TransportError):  # the caches report a server that is away
            before, held = held, await leases.look()
            has_led |= manager.is_leader
            if own and has_led:  # from here on the election notices its loss
                held.pop(own, None)
            _refuse_renewed(before, held)
        await anyio.sleep(_POLL_S)


def _own(settings: Settings) -> Key | None:
    """The Lease that this manager takes."""
    taken = election(settings)
    return Key(_namespace(settings), taken.name) if taken else None


def _refuse_renewed(before: dict[Key, _Hold], now: dict[Key, _Hold]) -> None:
    for key, hold in now.items():
        earlier = before.get(key, hold)
        if earlier.holder == hold.holder and earlier.renewed != hold.renewed:
            raise Error(
                f"another manager is acting on this cluster: {hold.holder} holds the Lease {key}. "
                "Both would run the same jobs, so this one stands back.\n"
                "Use that one, or stop it first: if it is deployed, scale its Deployment to 0.\n"
                "To wait as its standby, add "
                f"--leader-elect --leader-election-namespace {key.namespace}"
            )


async def _create_namespace(client: Client, name: str) -> None:
    """`moorage install` makes none, and a Lease needs one."""
    with suppress(AlreadyExists, Forbidden):  # if it is missing then, the election says so
        if not await client.find(Kind("v1", "Namespace"), name):
            await client.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            )


class _Leases:
    """Those of the managers that would do some of this one's work."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._names = wiring.rival_leases(settings)
        self._namespace = _namespace(settings)
        # MCAD, or a manager that was deployed in another way, has its Lease somewhere else.
        self._everywhere = settings.leader_election_namespace is None
        self.is_forbidden = False

    async def look(self) -> dict[Key, _Hold]:
        """Those that name a holder."""
        return {
            Key.of(lease): _Hold(
                spec["holderIdentity"],
                spec.get("renewTime") or "",
                spec.get("leaseDurationSeconds") or 0,
            )
            for name in self._names
            for lease in await self._named(name)
            if (spec := lease.get("spec") or {}).get("holderIdentity")
        }

    async def _named(self, name: str) -> list[Json]:
        if self._everywhere:
            try:  # a stale answer costs one more look, and spares etcd a scan of every Lease
                return await self._client.list(
                    _LEASE, fields=f"metadata.name={name}", allow_stale=True, live=True
                )
            except Forbidden:
                self._everywhere = False
        try:
            found = await self._client.find(_LEASE, name, namespace=self._namespace, live=True)
        except Forbidden:
            found, self.is_forbidden = None, True
        return [found] if found else []
