"""Leader election, on real Leases."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

from controller import Client, Controller, Kind, LeaderElection, Manager, _election
from controller.errors import ConfigError, LeadershipLost, StartupError, TransportError
from controller.testing import Fault, Relay, _relay, eventually
from tests.runtime.stage import Calls
from tests.runtime.widgets import CONFIG_MAP

LEASE = Kind("coordination.k8s.io/v1", "Lease")
PATIENT = {"lease_duration": 600, "renew_deadline": 400, "retry_period": 0.05}


@pytest.fixture
async def admin(sandbox):
    async with Client(sandbox.connection) as client:
        yield client


@pytest.fixture
def replica(sandbox, namespace):
    def replica(*work, connection=sandbox.connection):
        election = LeaderElection("lock", namespace, **PATIENT)
        manager = Manager(
            "test", connection=connection, namespaces=[namespace], leader_election=election
        )
        for each in work:
            manager.add(each)
        return manager

    return replica


@pytest.fixture
def skip_time(monkeypatch):
    """As if the process had been frozen for so many seconds."""

    def skip(seconds):
        before = _election._now
        monkeypatch.setattr(_election, "_now", lambda: before() + seconds)

    return skip


@pytest.fixture
def record(admin, namespace):
    async def record():
        return (await admin.get(LEASE, "lock", namespace=namespace))["spec"]

    return record


def config_map(name, namespace):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


async def polls(manager, more=3):
    """Wait until it has looked at the Lease again."""

    def count():
        samples = (s for family in manager.registry.collect() for s in family.samples)
        return sum(s.value for s in samples if s.name == "rest_client_requests_total")

    before = count()
    await eventually(lambda: count() >= before + more)


@asynccontextmanager
async def losing(manager, cause):
    run = asyncio.create_task(manager.run())
    try:
        await eventually(lambda: manager.is_leader)
        yield
        with pytest.raises(LeadershipLost, match=cause):
            await run
    finally:
        run.cancel()


@pytest.mark.parametrize("times", [(10, 10, 2), (15, 2.4, 2), (15, 10, 0)])
def test_times_that_could_give_two_leaders_are_refused(times):
    with pytest.raises(ValueError, match="lease_duration > renew_deadline"):
        LeaderElection("lock", **dict(zip(PATIENT, times, strict=True)))


async def test_a_warm_standby_takes_over_only_once_the_leaders_work_has_stopped(
    replica, admin, namespace, record
):
    finish, everywhere = anyio.Event(), anyio.Event()
    first_calls, second_calls = Calls(finish.wait), Calls()
    first = replica(Controller(CONFIG_MAP, first_calls))
    second = replica(Controller(CONFIG_MAP, second_calls))

    async def on_any_replica():
        everywhere.set()

    second.add(on_any_replica, leader_only=False)
    async with first.running():
        await admin.create(config_map("kept", namespace))
        await eventually(lambda: first_calls.keys)
        held = await record()
        async with second.running():
            await admin.delete(await admin.create(config_map("brief", namespace)))
            await everywhere.wait()
            assert await second.client.get(CONFIG_MAP, "kept", namespace=namespace)
            first.stop()
            await polls(first)
            await polls(second)
            assert (first.is_leader, second.is_leader, second_calls.keys) == (True, False, [])
            assert (await record())["acquireTime"] == held["acquireTime"]
            adds = {"name": "configmap", "controller": "configmap"}
            assert second.registry.get_sample_value("workqueue_adds_total", adds) == 0

            finish.set()
            await eventually(lambda: "kept" in [key.name for key in second_calls.keys])
            status = "leader_election_master_status", {"name": "lock"}
            assert [each.registry.get_sample_value(*status) for each in (first, second)] == [0, 1]
            assert (held["leaseTransitions"], (await record())["leaseTransitions"]) == (0, 1)
    last = await record()
    assert (last["holderIdentity"], last["leaseDurationSeconds"]) == ("", 1)


@pytest.mark.parametrize("deleted", [False, True])
async def test_a_candidate_waits_a_whole_duration_by_its_own_clock(
    replica, admin, namespace, skip_time, deleted
):
    ancient = {"holderIdentity": "other", "renewTime": "2001-01-01T00:00:00.000000Z"}
    lease = config_map("lock", namespace) | {"apiVersion": LEASE.api_version, "kind": "Lease"}
    lease = await admin.create(lease | {"spec": ancient | {"leaseDurationSeconds": 300}})
    candidate = replica()
    async with candidate.running():
        await polls(candidate)
        if deleted:
            await admin.delete(lease)
        skip_time(200)
        await polls(candidate)
        assert not candidate.is_leader
        skip_time(100)
        await eventually(lambda: candidate.is_leader)


async def test_a_standby_that_stops_begins_nothing_and_leaves_the_lease(replica, record):
    leader, work = replica(), Calls()
    async with leader.running():
        await eventually(lambda: leader.is_leader)
        async with replica(Controller(CONFIG_MAP, work)).running():
            pass
        assert (await record())["holderIdentity"]
    assert not work.keys


async def test_a_leader_that_sees_another_holder_cancels_its_work(replica, admin, namespace):
    work = Calls(anyio.sleep_forever)
    async with losing(replica(Controller(CONFIG_MAP, work)), "is held by other"):
        await admin.create(config_map("any", namespace))
        await eventually(lambda: work.keys)
        lease = await admin.get(LEASE, "lock", namespace=namespace)
        await admin.patch(lease, {"spec": {"holderIdentity": "other"}})


@pytest.mark.parametrize("kind", [CONFIG_MAP, LEASE], ids=lambda kind: kind.name)
async def test_a_leader_that_wakes_past_its_deadline_sends_no_write(
    replica, admin, namespace, skip_time, record, kind
):
    late = config_map("late", namespace) | {"apiVersion": kind.api_version, "kind": kind.name}

    async def freeze_then_write():
        skip_time(400)
        with anyio.CancelScope(shield=True):
            await manager.client.create(late)

    manager = replica(Controller(CONFIG_MAP, Calls(freeze_then_write)))
    run = asyncio.create_task(manager.run())
    await admin.create(config_map("any", namespace))
    with pytest.raises(LeadershipLost, match="was not renewed for 400 s"):
        await run
    assert await admin.find(kind, "late", namespace=namespace) is None
    assert (await record())["holderIdentity"]  # it may be someone else's by now


async def test_a_leader_whose_lease_is_deleted_makes_it_again(replica, admin, namespace, record):
    leader = replica()
    async with leader.running():
        await eventually(lambda: leader.is_leader)
        await admin.delete(await admin.get(LEASE, "lock", namespace=namespace))
        await eventually(lambda: admin.find(LEASE, "lock", namespace=namespace))
        assert leader.is_leader


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [(None, ConfigError, "--leader-election-namespace"), ("absent", StartupError, "must exist")],
)
async def test_a_lease_with_no_place_is_named(sandbox, monkeypatch, where, error, message):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    election = LeaderElection("lock", where)
    with pytest.raises(error, match=message):
        await Manager("test", connection=sandbox.connection, leader_election=election).run()


async def test_a_standby_whose_watch_is_broken_does_not_take_over(replica):
    leader, standby = replica(), replica()
    informer = standby.watch(CONFIG_MAP)
    async with leader.running():
        await eventually(lambda: leader.is_leader)
        async with standby.running():
            [partition] = informer._partitions
            await polls(standby)  # by when its watch is open
            partition.report(TransportError("cut"))
            leader.stop()
            await eventually(lambda: not leader.is_leader)
            await polls(standby, 10)
            assert not standby.is_leader
            partition.report(None)
            await eventually(lambda: standby.is_leader)


@pytest.mark.parametrize("optional", [False, True])
async def test_a_standby_whose_watch_has_stalled_unnoticed_catches_up_before_it_leads(
    replica, sandbox, admin, namespace, monkeypatch, optional
):
    async def first_look():
        seen.append([each["metadata"]["name"] for each in informer.peek()])

    monkeypatch.setattr(_relay, "_LONGEST_DELAY_S", 1e9)
    leader, seen = replica(), []
    async with leader.running(), Relay(sandbox.connection, faults=[Fault.DELAY_WATCH]) as relay:
        await eventually(lambda: leader.is_leader)
        standby = replica(first_look, connection=relay.connection)
        informer = standby.watch(CONFIG_MAP, optional=optional)
        async with standby.running():
            await polls(standby)
            relay.rate = 1
            await admin.create(config_map("last-write", namespace))
            await eventually(lambda: relay.caused)
            relay.rate = 0
            leader.stop()
            assert "last-write" in (await eventually(lambda: seen))[0]
