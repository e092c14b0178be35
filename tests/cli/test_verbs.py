"""The researcher's verbs on the real control plane, with only a tenant's rights."""

import json
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import anyio
import pytest
import structlog
import yaml

from controller import Client, Kind, logs
from controller.errors import Forbidden
from controller.testing import eventually
from moorage._samples import sample
from reconcilers.api.summary import summarize
from tests.batch.builders import job, pod, wrapper
from tests.batch.conftest import account, cluster, h, manager
from tests.batch.harness import POD, TASK, WRAPPER

__all__ = ["account", "cluster", "h", "manager"]

RBAC = "rbac.authorization.k8s.io"
SIMULATED = "The sandbox simulates container main: nothing runs\n"
FAILING = sample("failing").read_text()


def task(name, *, run_for="0", exit_code=0, gpus=0, **spec):
    annotations = {
        "sandbox.moorage.dev/run-for": run_for,
        "sandbox.moorage.dev/exit-code": str(exit_code),
    }
    resources = {"limits": {"cpu": "10m", "gpu": gpus}}
    job = {
        "apiVersion": TASK.api_version,
        "kind": TASK.name,
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"container": {"name": "main", "image": "job", "resources": resources}, **spec},
    }
    return f"---\n{yaml.safe_dump(job)}"


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


class Tenant:
    """Runs each command in a thread, so that the test's manager goes on meanwhile."""

    def __init__(self, quick, *flags):
        self._quick, self._flags = quick, flags

    async def _call(self, method, *args, file=""):
        call = partial(method, args[0], *self._flags, *args[1:], stdin=file.encode())
        return await anyio.to_thread.run_sync(call)

    async def __call__(self, *args, **options):
        return await self._call(self._quick, *args, **options)

    async def succeeds(self, *args, **options):
        return await self._call(self._quick.succeeds, *args, **options)

    async def refuses(self, *args, **options):
        return await self._call(self._quick.refuses, *args, **options)


@pytest.fixture
async def tenant(h, quick, monkeypatch):
    rule = {"apiGroups": [TASK.group, WRAPPER.group], "resources": ["tasks", "appwrappers"]}
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "jobs"}}
    reports = {"apiGroups": [TASK.group], "resources": ["queuereports"], "verbs": ["list", "watch"]}
    await h.create(common | {"kind": "Role", "rules": [rule | {"verbs": ["*"]}, reports]})
    for kind, name in (("ClusterRole", "edit"), ("Role", "jobs")):
        binding = {
            "kind": "RoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": h.namespace}],
        }
        await h.create(common | binding)
    connection = h.sandbox.service_account(h.namespace, "default")

    async def allowed():
        try:
            return [await client.list(kind, namespace=h.namespace) for kind in (TASK, POD)]
        except Forbidden:
            return None

    async with Client(connection) as client:
        await eventually(allowed)
    # The manager shares this process, and its log must not land in the command's output.
    monkeypatch.setattr(logs, "configure", lambda *_: None)
    with structlog.testing.capture_logs():
        yield Tenant(quick, f"--kubeconfig={connection.kubeconfig}", "-n", h.namespace)


async def test_nothing_is_submitted_unless_the_whole_file_is_valid(h, tenant):
    for mistake, message in {
        "imagee: busybox": "containers[0].imagee is not a field",
        "image: on": "containers[0].image is read as true, but should be text. Put it in quotes",
    }.items():
        file = FAILING.replace("image: busybox:1.37", mistake)
        refusal = await tenant.refuses("submit", "-", file=f"{task('a')}---\n{file}")
        line = 1 + f"{task('a')}---\n{file}".splitlines().index(f"            {mistake}")
        assert refusal.startswith(f"moorage: <stdin>:{line}: ")
        assert message in refusal
    dry = await tenant.succeeds("submit", "-", "--dry-run", file=task("a"))
    assert dry == "task.moorage.dev/a is valid (dry run)\n"
    assert await h.names(TASK) + await h.names(WRAPPER) + await h.names(POD) == []

    await tenant.succeeds("submit", "-", file=task("b"))
    assert "Task b already exists" in await tenant.refuses(
        "submit", "-", file=task("a") + task("b")
    )
    assert await h.names(TASK) == ["b"]


async def test_jobs_are_taken_back_if_a_quota_has_room_for_only_some(h, tenant):
    hard = {"count/tasks.moorage.dev": "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}}
    created = await h.create(quota | {"spec": {"hard": hard}})
    # The quota controller takes up to 30 s to learn of a new kind.
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    await h.admin.patch(created, {"status": status}, subresource="status")

    async def enforced():
        probe = yaml.safe_load(task("probe"))
        probe["metadata"]["namespace"] = h.namespace
        with suppress(Forbidden):  # until the server has seen the status
            return await h.admin.create(probe, dry_run=True)

    await eventually(enforced)
    assert "exceeded quota" in await tenant.refuses("submit", "-", file=task("a") + task("b"))
    assert await h.names(TASK) == []


async def test_wait_exits_with_the_result_and_a_failure_can_be_read_and_retried(h, tenant, manager):
    good = await tenant.succeeds("submit", "-", "--wait", "-o", "json", file=task("good"))
    assert json.loads(good)["status"]["phase"] == "Succeeded"

    bad = await tenant("submit", "-", "--wait", file=task("bad", exit_code=3, retries=1))
    assert bad.returncode == 1
    assert bad.stderr.endswith("moorage: the Task bad ended as Failed\n")
    assert sum(line.endswith("node 3 Error") for line in words(bad.stdout)) == 2
    assert await tenant.succeeds("logs", "bad") == SIMULATED
    gone = await tenant("logs", "bad", "--attempt", "0")
    assert (gone.stdout, "pods of attempt 0 are gone" in gone.stderr) == (SIMULATED, True)
    assert "Its latest is 1" in await tenant.refuses("logs", "bad", "--attempt", "2")
    assert "Choose from main" in await tenant.refuses("logs", "bad", "--role", "head")
    assert await tenant.succeeds("retry", "task/bad") == "task.moorage.dev/bad-retry-1 created\n"


async def test_status_says_who_waits_and_why_and_abort_lets_the_next_one_run(h, tenant, manager):
    await tenant.succeeds("submit", "-", file=task("first", run_for="forever", gpus=6))
    await h.until("first", lambda t: t.get("status", {}).get("phase") == "Running", TASK)
    await tenant.succeeds("submit", "-", "--priority", "-1", file=task("second", gpus=6))
    await h.until("second", lambda t: t.get("status", {}).get("message"), TASK)

    _, first, second, *_, gpus = words(await tenant.succeeds("status"))
    assert first.startswith("first Task Running - 0 6 - ")
    assert second.startswith(("second Task Queued 1 -1 6 ", "second Task Queued ? -1 6 "))
    assert second.endswith("needs 1 node with 6 free nvidia.com/gpu; no node has that many")
    assert gpus.startswith(f"GPUs: 6 used in {h.namespace}; ")
    as_admin = await tenant.succeeds("status", "-A", f"--kubeconfig={h.sandbox.kubeconfig}")
    assert f"{h.namespace} second Task Queued" in "\n".join(words(as_admin))
    assert as_admin.endswith(" used, 2 free\n")
    assert "Name your namespace with -n" in await tenant.refuses("status", "-A")
    assert "has not started: needs 1 node" in await tenant.refuses("logs", "second")

    assert "Did you mean second?" in await tenant.refuses("abort", "first", "secnod")
    assert "abort" not in (await h.get("first", TASK))["spec"]
    assert await tenant.succeeds("abort", "first") == "task.moorage.dev/first aborted\n"
    assert "State Succeeded" in words(await tenant.succeeds("status", "second", "--watch"))
    listed = yaml.safe_load(await tenant.succeeds("status", "-o", "yaml"))["items"]
    assert sorted(each["status"]["phase"] for each in listed) == ["Aborted", "Succeeded"]


async def test_following_an_array_gives_each_members_log_once_with_its_name(h, tenant, manager):
    array = {"size": 3, "parallelism": 2, "failFast": False}
    await tenant.succeeds("submit", "-", file=task("a", exit_code=1, array=array))
    followed = await tenant.succeeds("logs", "a", "-f")
    assert sorted(followed.splitlines(True)) == [f"[{p}] {SIMULATED}" for p in await h.names(POD)]
    assert followed.count("\n") == 3
    assert await tenant.succeeds("logs", "a", "--index", "2") == SIMULATED
    assert "indexes 0 to 2" in await tenant.refuses("logs", "a", "--index", "3")
    assert "Failed indexes 0-2" in words(await tenant.succeeds("status", "a"))


async def test_an_appwrapper_takes_the_same_verbs_and_a_shared_name_needs_its_kind(h, tenant):
    await tenant.succeeds("submit", "-", file=FAILING + task("failing"))
    assert "task/failing or appwrapper/failing" in await tenant.refuses("abort", "failing")
    assert "is not a job's name" in await tenant.refuses("status", "a,metadata.name=b")
    assert "it is New" in await tenant.refuses("retry", "appwrapper/failing")

    async def ends(state):
        status = {"status": {"state": state, "restarts": 0}}
        await h.admin.patch(await h.get("failing"), status, subresource="status")

    await ends("Completed")
    assert "still exist" in await tenant.refuses("retry", "appwrapper/failing")
    await ends("Failed")
    assert "had already ended" in await tenant.succeeds("abort", "appwrapper/failing")
    created, _ = (await tenant.succeeds("retry", "appwrapper/failing")).split()
    assert (await h.get("failing-retry-1"))["spec"] == (await h.get("failing"))["spec"]
    assert await tenant.succeeds("abort", created) == f"{created} aborted\n"
    aborted = await h.get("failing-retry-1")
    assert aborted["metadata"]["annotations"]["moorage.dev/abort"] == "true"
    assert await tenant.succeeds("delete", created) == f"{created} deleted\n"
    assert await h.names(WRAPPER) == ["failing"]


async def test_waiting_for_a_job_that_is_deleted_fails(h, tenant):
    async def delete():
        await eventually(lambda: h.get("a", TASK))
        await h.delete("a", TASK)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(delete)
        result = await tenant("submit", "-", "--wait", file=task("a"))
    assert result.returncode == 1
    assert result.stderr.endswith("moorage: the Task a was deleted before it ended\n")


async def test_logs_on_a_hub_name_the_spoke_and_do_not_wait_for_pods(h, tenant):
    await tenant.succeeds("submit", "-", file=FAILING)
    sent = {"status": {"state": "Running", "step": "created", "restarts": 0, "cluster": "east"}}
    await h.admin.patch(await h.get("failing"), sent, subresource="status")
    assert "was sent to the cluster east" in await tenant.refuses("logs", "failing", "-f")


async def test_status_summarises_each_job_once(tenant):
    await tenant.succeeds("submit", "-", file=f"{task('a')}{task('b')}---\n{FAILING}")
    with patch("moorage._jobs.job.summarize", wraps=summarize) as counted:
        assert "Jobs: 3 New" in await tenant.succeeds("status")
    assert counted.call_count == 3


@pytest.mark.slow
async def test_verbs_choose_jobs_of_every_kind_by_label_and_by_state(h, tenant, manager):
    ours = {"labels": {"study": "a"}}
    running = yaml.safe_load(task("task", run_for="forever"))
    running["metadata"] |= ours
    labelled = job("job")
    labelled["metadata"] |= ours
    objects = running, wrapper("wrapper", pod("p"), metadata=ours), labelled
    file = yaml.safe_dump_all(objects) + task("other", exit_code=1)
    await tenant.succeeds("submit", "-", file=file)

    async def listed(*flags):
        items = json.loads(await tenant.succeeds("status", "-o", "json", *flags))["items"]
        return sorted(each["metadata"]["name"] for each in items)

    async def all_become(state, names=("job", "task", "wrapper")):
        async def have_it():
            return await listed("--state", state, "-l", "study=a") == list(names)

        await eventually(have_it)

    await all_become("running")
    assert (await tenant.succeeds("suspend", "-l", "study=a")).count(" suspended\n") == 3
    await all_become("Suspended")
    assert (await tenant.succeeds("suspend", "task")).endswith("/task is already suspended\n")
    assert (await tenant.succeeds("resume", "--all")).count(" resumed\n") == 3
    await all_become("running")
    for name in "task", "wrapper":
        assert "Last error" not in await tenant.succeeds("status", name)
    assert (await tenant.succeeds("resume", "job")).endswith("/job is not suspended\n")

    await h.until("other", lambda t: t["status"]["phase"] == "Failed", TASK)
    for number in 1, 2:  # The second time, only the retry is retried.
        name = f"other-retry-{number}"
        assert await tenant.succeeds("retry", "--all") == f"task.moorage.dev/{name} created\n"
        await h.until(name, lambda t: t.get("status", {}).get("phase") == "Failed", TASK)
    assert "has no running pod: it is Failed" in await tenant.refuses("exec", "other", "--", "ls")
    assert "Choose from main" in await tenant.refuses("exec", "task", "--role=head", "--", "ls")
    assert (await tenant.succeeds("delete", "--state", "failed")).count(" deleted\n") == 3
    assert await h.names(TASK) == ["task"]

    await tenant.succeeds("abort", "--all")
    await all_become("aborted", ["task", "wrapper"])
    assert "there are no jobs in" in (await tenant("abort", "--all")).stderr
    await tenant.succeeds("delete", "-l", "study=a")
    assert await listed() == []


@pytest.mark.slow
async def test_a_pipeline_is_retried_in_the_order_of_its_steps(h, tenant, manager):
    file = task("a", after=["b"]) + task("b", after=["c"]) + task("c", run_for="forever")
    await tenant.succeeds("submit", "-", file=file)
    chosen = {"": ["a", "b", "c"], "-retry-1": ["--all"]}
    for number, (suffix, targets) in enumerate(chosen.items(), 1):
        await tenant.succeeds("abort", f"c{suffix}")
        await h.until(f"a{suffix}", lambda t: t.get("status", {}).get("phase") == "Failed", TASK)
        created = [f"task.moorage.dev/{name}-retry-{number} created" for name in "cba"]
        assert words(await tenant.succeeds("retry", *targets)) == created


async def test_a_namespace_that_does_not_exist_is_an_error(h, tenant):
    admin, misspelt = f"--kubeconfig={h.sandbox.kubeconfig}", f"{h.namespace}x"
    for command in ["status"], ["status", "a"], ["delete", "--all"], ["usage"], ["queues"]:
        refusal = await tenant.refuses(*command, admin, "-n", misspelt)
        assert f"has no namespace {misspelt}. Did you mean {h.namespace}?" in refusal
    assert "Name your namespace with -n" in await tenant.refuses("status", "-n", misspelt)

    # Without `edit`, the tenant may list jobs and may not read even its own namespace.
    await h.delete("edit", Kind(f"{RBAC}/v1", "RoleBinding"))
    account = f"--as=system:serviceaccount:{h.namespace}:default"
    can_read = partial(h.sandbox.kubectl, "get", "namespace", h.namespace, account, check=False)
    await eventually(lambda: can_read().returncode)
    result = await tenant("status")
    assert (result.returncode, "there are no jobs" in result.stderr) == (0, True)
    assert f"it is not known whether {h.namespace} exists" in result.stderr


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["delete"], 2, "Name the jobs, or choose them"),
        (["delete", "-l", ""], 2, "-l is empty"),
        (["delete", "--state", ""], 1, "'' is not a job's state"),
        (["abort", "a", "--all"], 2, "and not both"),
        (["abort", "-l", "a=b c"], 1, "invalid label selector"),
        (["status", "--state", "done"], 1, "Choose from New, Queued"),
        (["status", "a", "-l", "a=b"], 2, "and not both"),
        (["exec", "a"], 2, "give a command after --"),
        (["cancel", "a"], 2, "Did you mean 'abort'?"),
        (["kill"], 2, "Did you mean 'abort'?"),
        (["ls"], 2, "Did you mean 'status'?"),
        (["squeue", "-u", "me"], 2, "Did you mean 'status'?"),
        (["queue"], 2, "Did you mean 'status' or 'queues'?"),
        (["stauts"], 2, "Did you mean 'status'"),
    ],
)
def test_a_mistake_on_the_command_line_is_explained_with_no_cluster(quick, args, status, message):
    result = quick(*args)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr
