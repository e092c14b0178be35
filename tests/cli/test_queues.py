"""What a tenant and an administrator learn of the queue, on the real control plane."""

import csv
import json
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from controller.testing import eventually
from tests.batch.builders import GPU
from tests.batch.conftest import account, cluster, h, other
from tests.batch.harness import REPORT, TASK
from tests.batch.test_teams import PROMPT, queue
from tests.cli.test_verbs import Tenant, task, tenant, words

__all__ = ["account", "cluster", "h", "other", "tenant"]

GIB = 2**30


@pytest.fixture
def admin(h, quick, tenant):
    return Tenant(quick, f"--kubeconfig={h.sandbox.kubeconfig}")


@pytest.fixture(autouse=True)
async def no_earlier_reports(h):
    for report in await h.admin.list(REPORT):
        await h.admin.delete(report)


async def prints(user, *args, text):
    async def matches():
        lines = words(await user.succeeds(*args))
        assert text in "\n".join(lines)
        return lines

    return await eventually(matches)


async def write_report(h, name="team", **fields):
    header = {"apiVersion": REPORT.api_version, "kind": REPORT.name}
    await h.create(header | {"metadata": {"name": "moorage"}, "queue": {"name": name}} | fields)


def day(ago):
    return str(datetime.now(UTC).date() - timedelta(ago))


async def test_a_tenant_sees_its_true_place_behind_jobs_that_it_cannot_see(h, other, tenant, admin):
    settings = {"admission": PROMPT["admission"] | {"maxPriority": {"*": 10}}}
    await h.create(queue("first", weight=1000, namespaces=[other.namespace]))
    async with h.manager(settings, [h.namespace, other.namespace]):
        theirs = {"gpus": 8, "run_for": "forever", "timeout": "1h"}
        await admin.succeeds("submit", "-", "-n", other.namespace, file=task("secret", **theirs))
        await other.until("secret", lambda t: t.get("status", {}).get("phase") == "Running", TASK)
        await tenant.succeeds("submit", "-", file=task("a", gpus=8, priority=2_000_000_000))
        await prints(tenant, "status", text="a Task Queued 1 10 8 ~")
        assert "Start in about " in "\n".join(words(await tenant.succeeds("status", "a")))

        await tenant.succeeds("submit", "-", file=task("b", gpus=8))
        await admin.succeeds("submit", "-", "-n", other.namespace, file=task("hidden", **theirs))
        lines = await prints(admin, "status", "-A", text="b Task Queued 3 0 8 ? ")
        assert [line.split()[4] for line in lines[1:5]] == ["-", "1", "2", "3"]
        lines = await prints(tenant, "status", text="b Task Queued 3 0 8 ? ")
        assert lines[2].endswith("(behind Task/a)")
        assert "No estimated start for 1 job: a job ahead has no time limit" in lines
        assert not any("secret" in line or "hidden" in line for line in lines)
        assert {
            f"Queue {h.namespace}",
            "Position 3 in the cluster",
            "Behind 1 job of this queue and 1 job of other queues; "
            "in this namespace it follows Task/a",
            "Start no estimate: a job ahead has no time limit",
            "GPUs 8",
        } <= set(words(await tenant.succeeds("status", "b")))
        capped = words(await tenant.succeeds("status", "a"))
        assert "Priority 10 counts, though it asks for 2000000000" in capped
        printed = await tenant.succeeds("status", "b", "-o", "json")
        assert json.loads(printed)["status"]["queue"]["position"] == 3
        again = printed.replace('"name": "b"', '"name": "c"')
        assert "is valid" in await tenant.succeeds("submit", "-", "--dry-run", file=again)


async def test_a_position_that_is_not_reported_is_not_made_up(h, tenant):
    await tenant.succeeds("submit", "-", file=task("a") + task("b"))
    lines = await prints(tenant, "status", text="a Task New ? 0 0 ? ")
    assert "No position for 2 jobs: the manager has written no QueueReport yet" in lines
    entries = [{"kind": "Task", "name": f"t{n}", "position": n, "priority": 0} for n in range(99)]
    entries.append({"kind": "Task", "name": "b", "position": 424, "priority": 0})
    await write_report(h, waiting=entries, waitingJobs=101)
    lines = words(await tenant.succeeds("status"))
    assert [line.split()[:4:3] for line in lines[1:3]] == [["b", "424"], ["a", "?"]]
    assert "No position for 1 job: the manager reports only a namespace's first 100" in lines


@pytest.mark.parametrize(("flags", "text"), [((), " 424 "), (("a", "-ojson"), '"position": 424')])
async def test_a_watch_shows_a_new_position_of_an_unchanged_job(h, tenant, moorage, flags, text):
    await tenant.succeeds("submit", "-", file=task("a"))
    with moorage.running("status", "-w", *flags, *tenant._flags) as (_, printed):
        await eventually(lambda: "Task" in printed())
        entry = {"kind": "Task", "name": "a", "position": 424, "priority": 0}
        await write_report(h, waiting=[entry])
        await eventually(lambda: text in printed())


async def test_queues_shows_an_administrator_every_team_and_a_tenant_its_own(
    h, other, tenant, admin
):
    assert "has no QueueReport until" in (await tenant("queues")).stderr
    quota = {"guarantee": 4, "limit": 6}
    await h.create(queue("vision", quota, namespaces=[h.namespace], weight=2))
    await h.create(queue("typo", {"guarantee": 6}, namespaces=["nowhere"], paused=True))
    await prints(admin, "queues", text="? used, 4 guaranteed, limit 6\nno manager has seen it")
    async with h.manager(PROMPT, [h.namespace, other.namespace]):
        await tenant.succeeds("submit", "-", file=task("a", gpus=6, run_for="forever"))
        await h.until("a", lambda t: t.get("status", {}).get("phase") == "Running", TASK)
        await tenant.succeeds("submit", "-", file=task("b", gpus=1))
        theirs = task("c", gpus=2, run_for="forever")
        await admin.succeeds("submit", "-", "-n", other.namespace, file=theirs)
        await prints(admin, "queues", text=f"{GPU} [+++++++ ] 2 used, no guarantee, no limit")
        own = await prints(tenant, "queues", text="1 job waiting")
        everything = await prints(admin, "queues", text="1 job waiting")
    assert own[0].startswith("vision: weight 2, share ")
    assert own[2] == f"{GPU} [#############+++++++] 6 used, 4 guaranteed, limit 6"
    assert len(own) == 5
    assert {
        own[2],
        "typo: weight 1, share 0%, 0 jobs waiting, paused",
        "NoNamespace: there is no namespace nowhere: create it, or correct the name",
        f"Overcommitted: Queues are guaranteed 10 {GPU}, and the nodes have 8",
    } <= set(everything)
    assert any(line.startswith(f"{other.namespace}: weight 1") for line in everything)
    assert "typo" not in await admin.succeeds("queues", "-n", h.namespace)
    assert "Name your namespace with -n" in await tenant.refuses("queues", "-n", other.namespace)


async def test_queues_works_in_an_ascii_terminal(h, moorage):
    await h.create(queue("odd", {"limit": 1, "nodeSelector": {"type": "\u00e9\x1b[2J"}}))
    flags = "queues", f"--kubeconfig={h.sandbox.kubeconfig}"
    variables = {"PYTHONIOENCODING": "ascii", "TTY_COMPATIBLE": "1", "TERM": "dumb"}
    printed = await anyio.to_thread.run_sync(lambda: moorage.succeeds(*flags, **variables))
    assert r"type=\xe9\x1b[2J" in printed


async def test_usage_counts_the_days_asked_for_and_what_is_still_held(h, other, tenant, admin):
    assert "no usage is recorded" in (await tenant("usage")).stderr
    hours = {day(3): {GPU: 10, "cpu": 20, "memory": 30 * GIB}, day(40): {"amd.com/gpu": 100}}
    as_of = (datetime.now(UTC) - timedelta(hours=2)).strftime("%FT%TZ")
    await write_report(h, usage={"asOf": as_of, "held": {GPU: 2}, "hours": hours})
    await write_report(other, "=1+1\x1b", usage={"asOf": as_of, "hours": {day(0): {GPU: 50}}})

    assert words(await tenant.succeeds("usage"))[:2] == [
        "NAMESPACE QUEUE GPU-HOURS CPU-HOURS GIB-HOURS",
        f"{h.namespace} team 14.0 20.0 30.0",
    ]
    for since, gpus in {"36h": 4, day(3): 14, day(2): 4, "6w": 114, "999999999w": 114}.items():
        record = json.loads(await tenant.succeeds("usage", "--since", since, "-o", "json"))
        assert record["namespaces"][0]["gpuHours"] == pytest.approx(gpus, abs=0.1)
    assert record["since"] == f"{day(89)}T00:00:00Z"
    assert "kept for 90 days" in (await tenant("usage", "--since", "1999-01-01")).stderr

    assert words(await admin.succeeds("usage", "-A"))[1:4] == [
        rf"{other.namespace} =1+1\x1b 50.0 0.0 0.0",
        f"{h.namespace} team 14.0 20.0 30.0",
        "TOTAL 64.0 20.0 30.0",
    ]
    first, _ = csv.DictReader((await admin.succeeds("usage", "-A", "-o", "csv")).splitlines())
    assert (first["queue"], first["gpuHours"]) == (r"'=1+1\x1b", "50.0")
    assert "Name your namespace with -n" in await tenant.refuses("usage", "-A")


async def test_usage_shows_what_the_manager_has_recorded(h, tenant):
    async def is_counted():
        found = json.loads(await tenant.succeeds("usage", "-o", "json"))["namespaces"]
        return found and found[0]["gpuHours"] > 0

    async with h.manager(PROMPT):
        await tenant.succeeds("submit", "-", file=task("a", gpus=8, run_for="forever"))
        await eventually(is_counted)
