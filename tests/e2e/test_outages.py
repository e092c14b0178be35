"""An AppWrapper, a Task and an array are under way, another job waits, and something goes wrong."""

from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
import pytest
import yaml

from controller import Client, Connection, Kind, Manager
from controller._api import server as _api
from controller.errors import Expired, NotFound, Unauthorized
from controller.testing import Sandbox, eventually
from moorage import wiring
from tests.batch.builders import FOREVER, config_map, pod, runs, wrapper
from tests.batch.harness import (
    CONFIG_MAP,
    CRD,
    EVENT,
    NODE,
    POD,
    ROOT,
    TASK,
    WRAPPER,
    Harness,
    position,
)
from tests.faults.scenarios import AT_ONCE, KINDS, gpus
from tests.faults.witness import assert_clean_teardown, witnessing
from tests.tasks.paper import in_phase, task
from tests.tasks.test_array import array

SETTINGS = {"appWrapper": {"allowedKinds": KINDS}, "task": {"array": {"injectFinalizer": True}}}
NAMESPACE = Kind("v1", "Namespace")
RUNS = [("a", None), ("t", None), ("s", "0"), ("s", "1"), ("s", "2"), ("w", None)]
YEAR_ZERO = "0000-01-01T00:00:00Z"  # Go has it and Python does not
SLOW_S = 150  # for the cluster's own controllers, which look only every 20 or 30 s


@pytest.fixture(scope="module")
def sandbox():
    """Not the session's, since these tests leave it the worse for wear."""
    with Sandbox() as own:
        yield own


@pytest.fixture(scope="module")
def account(sandbox):
    install(sandbox, "crd", "rbac")
    return sandbox.service_account("moorage-system", "moorage")


@pytest.fixture
async def h(cluster):
    await cluster.add_node(gpus=8)
    return cluster


def install(sandbox, *folders):
    for folder in folders:
        sandbox.kubectl("apply", "--server-side", "-k", f"{ROOT}/config/{folder}")


async def running(h):
    return [each for each in await h.list(POD) if each["status"]["phase"] == "Running"]


async def begin(h):
    """Fills the node, and returns the four pods."""

    async def all_run():
        return len(found := await running(h)) == 4 and found

    await h.create(wrapper("a", config_map("a"), pod("a", gpus=2), **AT_ONCE))
    await h.create(task("t", FOREVER, container=gpus(2)))
    await h.create(array("s", FOREVER, 3, gpus(2), parallelism=2))
    pods = await eventually(all_run)
    await h.create(wrapper("w", pod("w", runs(0), gpus=8), priority=-1))
    await h.waits("w")
    return pods


async def let_pods_end(h):
    for each in await running(h):
        with suppress(NotFound):
            await h.admin.patch(each, {"metadata": {"annotations": runs(0)}})


async def finish(h):
    async def all_succeed():
        await let_pods_end(h)
        ends = [position(each) for each in await h.list(WRAPPER)]
        ends += [each.get("status", {}).get("phase") for each in await h.list(TASK)]
        assert ends == ["Completed", "Completed", "Succeeded", "Succeeded"]
        return True

    await eventually(all_succeed)


async def finish_without_restarts(h, witness):
    await finish(h)
    assert [witness.runs_of(*each) for each in RUNS] == [1] * len(RUNS)
    await assert_clean_teardown(witness, h, timeout=SLOW_S)


async def is_empty(h):
    for kind in (WRAPPER, TASK, POD, CONFIG_MAP):
        assert set(await h.names(kind)) <= {"kube-root-ca.crt"}, kind
    return True


@asynccontextmanager
async def watched(h):
    async with witnessing(h) as witness, h.manager(SETTINGS):
        yield witness


async def test_a_rotated_token_is_taken_up_when_the_old_one_is_revoked(h, tmp_path):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "first-token"}}
    secret["metadata"]["namespace"] = "moorage-system"
    secret = await h.admin.create(secret)
    issue = partial(h.sandbox.kubectl, "create", "token", "moorage", "-n", "moorage-system")
    first = issue("--bound-object-kind=Secret", "--bound-object-name=first-token").stdout

    def connect(name, user):
        config = yaml.safe_load(h.sandbox.kubeconfig.read_text())
        config["users"][0]["user"] = user
        (tmp_path / name).write_text(yaml.safe_dump(config))
        return Connection(tmp_path / name)

    async def is_revoked():
        try:
            await stale.list(POD, namespace=h.namespace)
        except Unauthorized:
            return True

    (token := tmp_path / "token").write_text(first)
    h.account = connect("rotating", {"tokenFile": str(token)})
    async with watched(h) as witness, Client(connect("stale", {"token": first.strip()})) as stale:
        await begin(h)
        token.write_text(issue().stdout)
        await h.admin.delete(secret)
        await eventually(is_revoked)
        await finish_without_restarts(h, witness)


@pytest.mark.parametrize("hours", [24, -24])
async def test_a_clock_that_jumps_neither_stalls_nor_requeues_what_runs(h, monkeypatch, hours):
    offset = timedelta()
    jumping = partial(Manager, clock=lambda: datetime.now(UTC) + offset)
    monkeypatch.setattr(wiring, "Manager", jumping)
    async with watched(h) as witness:
        await begin(h)
        offset = timedelta(hours=hours)
        await finish_without_restarts(h, witness)


@pytest.mark.parametrize("unseen", [False, True], ids=["seen", "with no manager"])
async def test_pods_that_lose_our_labels_and_finalizers_still_count_and_run_once(h, unseen):
    async def strip():
        for each in (*pods, await h.get("a", CONFIG_MAP), await h.get("a")):
            await h.admin.patch(each, {"metadata": {"labels": None, "finalizers": None}})

    async with h.manager(SETTINGS):
        pods = await begin(h)
        if not unseen:
            await strip()
            await finish(h)
    if unseen:
        await strip()
    async with h.manager(SETTINGS):
        await finish(h)
        after = {each["metadata"]["uid"] for each in await h.list(POD)}
        assert after > {each["metadata"]["uid"] for each in pods}
        assert len(after) == len(RUNS)
        assert (await h.get("a"))["metadata"]["finalizers"]
        async with witnessing(h) as witness:  # only now, since it knows pods by their labels
            await assert_clean_teardown(witness, h, timeout=SLOW_S)


async def test_a_job_that_is_made_again_under_its_name_inherits_nothing(h):
    async with h.manager(SETTINGS):
        old = {each["metadata"]["uid"] for each in await begin(h)}
        held = {"metadata": {"finalizers": ["example.com/slow"]}}
        await h.admin.patch(await h.get("a", CONFIG_MAP), held)
    for kind in (WRAPPER, TASK):  # by force, so the successors meet what is left
        for each in await h.list(kind):
            await h.admin.patch(each, {"metadata": {"finalizers": None}})
            await h.admin.delete(each)
    await h.create(wrapper("a", config_map("a"), pod("a", gpus=2), **AT_ONCE))
    async with h.manager(SETTINGS):
        await h.create(task("t", FOREVER, container=gpus(2)))
        await h.create(array("s", FOREVER, 3, gpus(2), parallelism=2))
        await h.create(wrapper("w", pod("w", runs(0), gpus=8), priority=-1))
        await in_phase(h, "t", "Running")

        async def waits_for_the_leftover():
            told = [each["reason"] for each in await h.list(EVENT)]
            assert "CreateDelayed" in told, (await h.get("a")).get("status")
            return True

        await eventually(waits_for_the_leftover)
        await h.admin.patch(await h.get("a", CONFIG_MAP), {"metadata": {"finalizers": None}})
        await finish(h)
        await h.reaches("a", "Completed", restarts=0)
        await in_phase(h, "t", "Succeeded", attempt=0)
        new = {each["metadata"]["uid"] for each in await h.list(POD)}
        assert (len(new), new & old) == (len(RUNS), set())
        await h.delete("t", TASK)  # and once under the manager's eyes
        await h.create(task("t", runs(0, 1), container=gpus(8)))
        await in_phase(h, "t", "Failed", attempt=0)


async def make_invalid(h, name, kind):
    fields = ["holdTimestamp", *["requeueTimestamp", "dispatchTimestamp"] * (kind == WRAPPER)]
    patch = {"status": dict.fromkeys(fields, YEAR_ZERO)}
    await h.admin.patch(await h.get(name, kind), patch, subresource="status")


async def test_a_job_that_our_model_rejects_goes_with_what_it_owns_when_it_is_deleted(h):
    async with watched(h) as witness:
        await begin(h)
        for name, kind in (("a", WRAPPER), ("t", TASK), ("s", TASK)):
            await make_invalid(h, name, kind)
            await h.delete(name, kind)
            await h.gone(name, kind)
        await h.reaches("w", "Completed", restarts=0)
        await assert_clean_teardown(witness, h, timeout=SLOW_S)


async def test_a_waiting_job_that_our_model_comes_to_reject_holds_up_no_other(h):
    async with watched(h) as witness:
        await begin(h)
        await h.create(task("u", FOREVER, container=gpus(8)))
        await h.create(array("v", FOREVER, 1, gpus(8)))
        for name in "uv":
            await h.until(name, lambda each: each.get("status", {}).get("message"), TASK)
            await make_invalid(h, name, TASK)

        async def the_last_has_run():
            await let_pods_end(h)
            return position(await h.get("w")) == "Completed"

        await eventually(the_last_has_run)
        await assert_clean_teardown(witness, h, timeout=SLOW_S)


async def test_a_namespace_goes_with_its_jobs_and_their_room_comes_back(h):
    doomed = Harness(h.sandbox, h.account, h.admin, f"{h.namespace}-doomed")
    h.sandbox.create_namespace(doomed.namespace)

    async def is_gone():
        return await h.admin.find(NAMESPACE, doomed.namespace) is None

    async with witnessing(h) as witness, h.manager(SETTINGS, [h.namespace, doomed.namespace]):
        await begin(doomed)
        await h.admin.delete(await h.admin.get(NAMESPACE, doomed.namespace))
        await eventually(is_gone, timeout=SLOW_S)
        await assert_clean_teardown(witness, h)


async def test_the_jobs_of_a_node_that_vanishes_run_elsewhere_and_no_retry_is_spent(h):
    async def have_moved():
        return [each["spec"]["nodeName"] for each in await running(h)] == ["spare"] * 4

    async with h.manager(SETTINGS):
        await begin(h)
        await h.admin.delete(await h.admin.get(NODE, "node"))
        await h.admin.delete(await h.get("w"))  # or it would be done before the others notice
        await h.gone("w")
        await h.add_node("spare", gpus=8)
        await eventually(have_moved, timeout=SLOW_S)
        await h.create(wrapper("w", pod("w", runs(0), gpus=8)))
        await finish(h)
        await h.reaches("a", "Completed", restarts=0)
        await in_phase(h, "t", "Succeeded", systemFailures=None, userFailures=None, disruptions=1)


async def test_our_crds_can_be_removed_and_reinstalled_under_a_running_manager(h):
    async with h.manager(SETTINGS):
        await begin(h)
        names = ["appwrappers.workload.codeflare.dev", "tasks.moorage.dev"]
        for name in names:
            await h.admin.delete(await h.admin.get(CRD, name))
        for name in names:
            await h.gone(name, CRD)
        await anyio.to_thread.run_sync(install, h.sandbox, "crd")
        for kind in (WRAPPER, TASK):
            await h.established(kind)
        await eventually(partial(is_empty, h), timeout=SLOW_S)
        async with witnessing(h) as witness:
            await begin(h)
            await finish_without_restarts(h, witness)


async def restart_api_server(h, *flags):
    await anyio.to_thread.run_sync(h.sandbox._running.control_plane.restart_api_server, *flags)


async def test_an_api_server_that_is_killed_and_restarted_costs_no_job_anything(h):
    async with watched(h) as witness:
        await begin(h)
        await let_pods_end(h)  # so that writes are on their way
        await restart_api_server(h)
        await finish_without_restarts(h, witness)


async def test_a_compaction_in_the_middle_of_the_first_lists_loses_no_job_and_no_pod(
    h, monkeypatch
):
    await restart_api_server(h, "--etcd-compaction-interval=1s", "--watch-cache=false")
    call, expired = _api.Api.call, set()

    async def call_too_late(api, method, endpoint, *args, **options):
        ask = partial(call, api, method, endpoint, *args, **options)

        async def is_compacted():
            # Only what is older than the latest write can be compacted.
            await h.admin.patch(ticker, {"data": {"time": str(anyio.current_time())}})
            try:
                await ask()
            except Expired:
                return True

        if api is manager.client._api and "continue" in (options.get("params") or ()):
            await eventually(is_compacted)
            expired.add(endpoint.kind.name)
        return await ask()

    async with witnessing(h) as witness:
        async with h.manager(SETTINGS):
            await begin(h)
        ticker = await h.create(config_map("ticker"))
        manager = h.build(SETTINGS)
        monkeypatch.setattr(_api, "PAGE_SIZE", 1)
        monkeypatch.setattr(_api.Api, "call", call_too_late)
        async with manager.running():
            monkeypatch.undo()
            assert expired >= {"AppWrapper", "Task", "Pod"}
            await h.admin.delete(ticker)
            await finish_without_restarts(h, witness)
