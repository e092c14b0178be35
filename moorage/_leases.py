"""Keeps `moorage run` from acting beside another manager, when it was not told to elect a leader.

It takes the Lease that a deployed manager would, so that the election decides any race, and a
later manager stands by. Unlike a replica it does not wait for its turn: it exits, and says why.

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
_POLL_S = 1.0  # This is half the renewal period. The shipped role may not watch Leases.
_IDLE_POLL_S = 4.0  # This applies while no other manager holds a Lease.
_ONE_RENEWAL_S = 3.0
_WAITING = "waiting to see whether the lease is renewed or expires"


class _LeaseState(NamedTuple):
    holder: str
    renewed: str
    duration_s: int

    @property
    def seconds_left(self) -> float:
        """This uses our clock, and is capped at the duration in case the holder's is ahead."""
        if not self.renewed:
            return 0
        expiry = datetime.fromisoformat(self.renewed) + timedelta(seconds=self.duration_s)
        return min((expiry - datetime.now(UTC)).total_seconds(), self.duration_s)


def _namespace(settings: Settings) -> str:
    """The default is fixed, since the kubeconfig's or the pod's namespace differs by user."""
    return settings.leader_election_namespace or NAMESPACE


def election(settings: Settings) -> LeaderElection | None:
    """Returns the election that `moorage run` takes part in."""
    if settings.leader_elect is None:
        return LeaderElection(wiring.lease(settings), _namespace(settings))
    return wiring.leader_election(settings)


async def require_no_other_manager(settings: Settings, connection: Connection) -> None:
    """Raises `Error` if another is alive. If a holder has just died, waits for its Lease."""
    log, own = structlog.get_logger(), _own_lease(settings)
    async with Client(connection, name="moorage") as client:
        leases = _Leases(client, settings)
        held = await leases.read()
        if leases.is_forbidden:
            problem = "cannot tell whether another manager is acting: this user may not get Leases"
            log.warning(problem, namespace=_namespace(settings))
        deadlines: dict[_LeaseState, float] = {}
        while True:
            for key, state in held.items():
                if state not in deadlines and (left := state.seconds_left) > 0:
                    log.info(_WAITING, lease=str(key), holder=state.holder, seconds=round(left))
                    # The election waits out its own Lease, and that need not be done twice.
                    wait = min(left, _ONE_RENEWAL_S) if key == own else left
                    deadlines[state] = anyio.current_time() + wait
            if all(deadlines.get(state, 0) <= anyio.current_time() for state in held.values()):
                break
            await anyio.sleep(_POLL_S)
            before, held = held, await leases.read()
            _refuse_renewed(before, held)
        if own:
            await _create_namespace(client, own.namespace)


async def stop_for_another_manager(settings: Settings, manager: Manager) -> None:
    """Runs beside the controllers, and raises `Error` once another manager is seen."""
    leases, own, has_led = _Leases(manager.client, settings), _own_lease(settings), False
    held: dict[Key, _LeaseState] = {}
    while True:
        with suppress(ApiError, TransportError):  # The caches report an unreachable server.
            before, held = held, await leases.read()
            has_led |= manager.is_leader
            if own and has_led:  # From now on, the election notices a lost Lease.
                held.pop(own, None)
            _refuse_renewed(before, held)
        await anyio.sleep(_POLL_S if held else _IDLE_POLL_S)


def _own_lease(settings: Settings) -> Key | None:
    """The Lease that this manager takes."""
    taken = election(settings)
    return Key(_namespace(settings), taken.name) if taken else None


def _refuse_renewed(before: dict[Key, _LeaseState], now: dict[Key, _LeaseState]) -> None:
    for key, state in now.items():
        earlier = before.get(key, state)
        if earlier.holder == state.holder and earlier.renewed != state.renewed:
            raise Error(
                f"another manager is acting on this cluster: {state.holder} holds the Lease {key}. "
                "Both would run the same jobs, so this one exits.\n"
                "Use that one, or stop it first: if it is deployed, scale its Deployment to 0.\n"
                "To wait as its standby, add "
                f"--leader-elect --leader-election-namespace {key.namespace}"
            )


async def _create_namespace(client: Client, name: str) -> None:
    """A Lease needs a namespace, and `moorage install` creates none."""
    with suppress(AlreadyExists, Forbidden):  # The election reports a namespace that is missing.
        if not await client.find(Kind("v1", "Namespace"), name):
            await client.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            )


class _Leases:
    """Reads the Leases of the managers that would do some of this manager's work."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._names = wiring.rival_leases(settings)
        self._namespace = _namespace(settings)
        # MCAD, or a manager that was deployed in another way, has its Lease somewhere else.
        self._everywhere = settings.leader_election_namespace is None
        self.is_forbidden = False

    async def read(self) -> dict[Key, _LeaseState]:
        """Returns the Leases that have a holder."""
        return {
            Key.of(lease): _LeaseState(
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
            try:  # A stale answer costs one more poll, and spares etcd a scan of every Lease.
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
