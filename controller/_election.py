"""Leader election on a Lease, compatible with client-go's.

The times in a Lease are another machine's, so they decide nothing. A candidate counts from when
it saw the record change, and a leader from when it sent its last renewal. The leader's count starts
earlier and is shorter, so it has stopped before anyone else may begin.
"""

import asyncio
import math
import random
import socket
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime

import anyio
import orjson
import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge

from controller._api.server import Api, is_absent
from controller._objects.kinds import Json
from controller.errors import (
    AlreadyExists,
    Conflict,
    Error,
    Forbidden,
    Invalid,
    LeadershipLost,
    NotFound,
    StartupError,
)


@dataclass(frozen=True)
class LeaderElection:
    """Lets one replica at a time do the work. Times are in seconds."""

    name: str
    """The name of the Lease."""
    namespace: str | None = None
    """The namespace of the Lease. It defaults to the pod's own, and is required outside a pod."""
    _: KW_ONLY
    lease_duration: float = 15.0
    """How long the other replicas wait for a leader that has stopped renewing."""
    renew_deadline: float = 10.0
    """How long the leader keeps working without a successful renewal."""
    retry_period: float = 2.0
    """The interval between renewals, and between attempts to become the leader."""

    def __post_init__(self) -> None:
        if not self.name:
            raise ValueError("leader election needs the name of a Lease")
        if not self.lease_duration > self.renew_deadline > 1.2 * self.retry_period > 0:
            raise ValueError(
                "leader election needs lease_duration > renew_deadline > 1.2 * retry_period > 0"
            )


def _now() -> float:
    """A monotonic time. The loop's own clock stops within a callback and while a laptop sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Elector:
    def __init__(
        self,
        options: LeaderElection,
        namespace: str,
        api: Api,
        registry: CollectorRegistry,
        clock: Callable[[], datetime],
    ) -> None:
        self._options, self._api, self._clock = options, api, clock
        self._title = f"{namespace}/{options.name}"
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._log = structlog.get_logger(lease=self._title)
        self._lease: Json | None = None
        self._record: Json = {}
        self._expires = 0.0  # The term of the holder in `_record` ends at this time.
        self._deadline: float | None = None  # Our own term ends at this time, once we have one.
        self._has_written = False
        self._loss = ""
        leading = Gauge("leader_election_master_status", "1 if leader", ["name"], registry=registry)
        leading.labels(options.name).set_function(lambda: self.is_leader)
        self._slow_path = Counter(
            "leader_election_slowpath_total",
            "Renewals that had to read the Lease first",
            ["name"],
            registry=registry,
        ).labels(options.name)

    @property
    def is_leader(self) -> bool:
        return self._deadline is not None and not self._has_lost()

    def check(self) -> None:
        """Raise `LeadershipLost` if this replica has lost the Lease. The loss is permanent."""
        if self._has_lost():
            raise LeadershipLost(f"leader election lost: the Lease {self._title} {self._loss}")

    def _has_lost(self) -> bool:
        if not self._loss and self._deadline is not None and _now() >= self._deadline:
            self._loss = f"was not renewed for {self._options.renew_deadline:g} s"
        return bool(self._loss)

    async def campaign(
        self, is_ready: Callable[[], bool], catch_up: Callable[[float], Awaitable[bool]]
    ) -> None:
        """Return once this replica leads. Raise `StartupError` for an error that a retry cannot
        fix.

        A replica that has had to wait takes the Lease only after `catch_up`, which gets a timeout.
        Without that, it might act on a cache that lacks the last leader's last writes.
        """
        self._log.info("waiting for the lease", identity=self._identity)
        last_error, is_first = "", True
        while not self.is_leader:
            self.check()
            try:
                await self._read()
                if (
                    last_error
                ):  # The server is back, so the watches need not wait out their backoff.
                    self._api.announce_reachable()
                    last_error = ""
                may_lead = self._is_free() and is_ready()
                if may_lead and (is_first or await catch_up(self._options.renew_deadline)):
                    await self._take()
                    continue
            except (Conflict, AlreadyExists):
                pass  # Another replica took the Lease first.
            except Error as error:
                if is_first and isinstance(error, Forbidden | NotFound | Invalid):
                    raise StartupError(
                        f"cannot use the Lease {self._title}: {error}. Its namespace must exist, "
                        "and allow us to get, create and update leases"
                    ) from None
                if last_error != (last_error := str(error)):
                    self._log.warning("cannot reach the lease", error=last_error)
            is_first = False
            # This polls more often than client-go, and also at the expiry, to shorten a failover.
            pause = self._options.retry_period * random.uniform(0.5, 1)
            await anyio.sleep(min(pause, left) if (left := self._expires - _now()) > 0 else pause)
        self._log.info("became the leader", identity=self._identity)

    async def keep_renewing(self) -> None:
        """Renews until cancelled, or raises `LeadershipLost`."""
        while True:
            self.check()
            assert self._deadline is not None
            with anyio.move_on_after(self._deadline - _now()):
                await anyio.sleep(self._options.retry_period)
                try:
                    await self._renew()
                except Error as error:
                    self.check()
                    self._log.warning("cannot renew the lease", error=str(error))

    async def release(self) -> None:
        """Release the Lease, after all the leader's work has stopped. If that fails, it expires."""
        if not self._has_written or self._has_lost():
            return
        self._deadline = None
        try:
            async with asyncio.timeout(self._options.renew_deadline):
                while await self._read() == self._identity:
                    with suppress(Conflict):  # A renewal may still have been in flight.
                        await self._write("", 1)
                        self._log.info("released the lease")
                        return
        except (Error, TimeoutError) as error:
            self._log.warning("cannot release the lease", error=str(error))

    async def _renew(self) -> None:
        self.check()
        with suppress(AlreadyExists, Conflict, NotFound):
            await self._take()
            return
        self._slow_path.inc()
        if (holder := await self._read()) not in ("", self._identity):
            self._loss = f"is held by {holder}"
        self.check()
        await self._take()

    async def _take(self) -> None:
        sent, self._has_written = _now(), True
        await self._write(self._identity, math.ceil(self._options.lease_duration))
        if not self._has_lost() and _now() < sent + self._options.renew_deadline:
            self._deadline = sent + self._options.renew_deadline

    def _is_free(self) -> bool:
        return self._holder in ("", self._identity) or _now() >= self._expires

    @property
    def _holder(self) -> str:
        return self._record.get("holderIdentity") or ""

    async def _read(self) -> str:
        """Return the holder. If the Lease was deleted, its last holder may still run, and so
        counts.
        """
        try:
            self._observe(await self._request("GET", f"{self._leases}/{self._options.name}"))
        except NotFound as error:
            if not is_absent(error, self._options.name):
                raise
            self._lease = None
        return self._holder

    async def _write(self, holder: str, duration: int) -> None:
        now = self._clock().astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        record: Json = self._record | {
            "holderIdentity": holder,
            "leaseDurationSeconds": duration,
            "renewTime": now,
        }
        if holder and holder != self._holder:
            transitions = self._record.get("leaseTransitions", 0) + 1 if self._record else 0
            record |= {"acquireTime": now, "leaseTransitions": transitions}
        name = self._options.name
        method, path = ("PUT", f"{self._leases}/{name}") if self._lease else ("POST", self._leases)
        lease = self._lease or {"metadata": {"name": name}}
        self._observe(await self._request(method, path, lease | {"spec": record}))

    def _observe(self, lease: Json) -> None:
        self._lease = lease
        if (record := lease.get("spec") or {}) != self._record:
            self._record = record
            self._expires = _now() + record.get("leaseDurationSeconds", 0)

    async def _request(self, method: str, path: str, body: Json | None = None) -> Json:
        timeout = max(self._options.renew_deadline / 2, 1.0)
        data = None if body is None else orjson.dumps(body)
        answer = await self._api.transport.request(
            method, path, body=data, timeout=timeout, retry=False, for_election=True
        )
        return self._api.parse(answer)
