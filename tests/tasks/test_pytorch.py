import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from itertools import permutations

import pytest

from controller import Kind
from controller.testing import eventually
from reconcilers.task import BadSpec, ErrorKind, Observation, State
from reconcilers.task.attempts import build, object_name, services
from reconcilers.task.plugins.pytorch import plugin
from tests.batch import builders
from tests.batch.builders import MANUAL
from tests.batch.harness import JOB, POD, TASK, container_status
from tests.batch.pins import HELD, bound, held_pod, nodes_of, pin_of, release
from tests.tasks.operators import RUNNING, T0, WITH_HELPER, exited, linked, pod, waiting
from tests.tasks.paper import attempt, in_phase, task

SERVICE, QUOTA = Kind("v1", "Service"), Kind("v1", "ResourceQuota")
POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy")
INDEX = "batch.kubernetes.io/job-completion-index"
CONTAINER = {"image": "example/job", "command": ["torchrun", "train.py"]}
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9\n'
SUMMARY = """torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
Failures:
[1]:
  rank      : 2 (local_rank: 0)
  exitcode  : -15 (pid: 8)  (SIGTERM)
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  rank      : 3 (local_rank: 1)
  exitcode  : {} (pid: 9)
============================================================
"""


def template(block=None, settings=None, **spec):
    spec = {"pytorch": block or {"nodes": 2}, **spec}
    return build(plugin, attempt(spec, plugin, settings=settings))["spec"]["template"]


def variables(template):
    return {each["name"]: each.get("value") for each in template["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("limits", "block", "processes"),
    [
        ({"cpu": 16}, {}, "1"),
        ({"gpu": 8}, {}, "8"),
        ({"amd.com/gpu": 4}, {}, "4"),
        ({"gpu": 8}, {"processesPerNode": 2}, "2"),
    ],
)
def test_there_is_a_process_for_each_gpu_unless_the_block_says_otherwise(limits, block, processes):
    built = template({"nodes": 2, **block}, container=CONTAINER | {"resources": {"limits": limits}})
    assert variables(built)["PET_NPROC_PER_NODE"] == processes


def test_the_clusters_own_gpu_resource_counts_and_the_tasks_own_variables_win():
    built = template(
        settings={"pod": {"gpuResourceName": "example.com/npu"}},
        container=CONTAINER | {"resources": {"limits": {"gpu": 4}}},
        env={"PET_MASTER_PORT": "1234"},
    )
    assert variables(built)["PET_NPROC_PER_NODE"] == "4"
    assert variables(built)["PET_MASTER_PORT"] == "1234"


def test_one_node_needs_no_service():
    assert services(plugin, attempt({"pytorch": {}}, plugin)) == []
    assert variables(template({"nodes": 1}))["PET_MASTER_ADDR"] == "localhost"


def test_the_longest_name_leaves_space_for_the_last_host_name():
    current = attempt({"pytorch": {}}, plugin)
    current.task.metadata.name = "7.x" * 21
    assert len(f"{object_name(current.task, plugin)}-9999") == 63


def test_shared_memory_is_added_unless_the_task_mounts_its_own():
    assert template()["spec"]["volumes"][-1]["emptyDir"] == {"medium": "Memory"}
    own = CONTAINER | {"volumeMounts": [{"name": "own", "mountPath": "/dev/shm"}]}
    built = template(container=own, volumes=[{"name": "own", "emptyDir": {}}])
    assert [each["name"] for each in built["spec"]["volumes"]] == ["own", "moorage-pytorch"]


def test_on_the_hosts_network_it_keeps_the_clusters_dns_and_claims_its_port():
    spec = template(settings={"pod": {"enableHostNetworkingPod": True}})["spec"]
    assert spec["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert spec["containers"][0]["ports"] == [{"containerPort": 29500, "hostPort": 29500}]


def test_a_task_that_keeps_its_log_out_of_its_status_gets_no_hook():
    built = template(container=CONTAINER | {"terminationMessagePolicy": "File"})
    assert "PYTHON_EXEC" not in variables(built)


def test_standalone_is_refused_as_a_flag_of_torchrun_but_not_of_the_script():
    template(container=CONTAINER | {"args": ["--standalone"]})
    with pytest.raises(BadSpec, match="remove that flag"):
        template(container=CONTAINER | {"command": ["torchrun", "--standalone", "train.py"]})


def test_the_primary_comes_first_and_only_it_is_a_rank():
    primary, helper = template(**WITH_HELPER)["spec"]["containers"]
    assert (primary["command"], primary["args"]) == (["work"], ["hard"])
    assert "volumeMounts" not in helper


@pytest.fixture
def run_rank(tmp_path):
    """Runs a script as torchrun would in a pod, and gives the process and the message."""
    (hook := tmp_path / "hook").mkdir()
    for name in ("python", "sitecustomize.py"):
        (hook / name).write_text(template()["metadata"]["annotations"]["moorage.dev/rank-hook"])
    (hook / "python").chmod(0o555)
    (message := tmp_path / "message").touch()
    torchrun = [sys.executable, "-c", "import subprocess, sys; exit(subprocess.call(sys.argv[1:]))"]

    def run_rank(script, rank=1, **env):
        (tmp_path / "train.py").write_text(script, encoding="utf-8")
        env |= {"PATH": os.environ["PATH"], "RANK": str(rank), "MOORAGE_TERMINATION_LOG": message}
        command = [*torchrun, hook / "python", "-u", "train.py", "a b"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done, message.read_bytes()

    return run_rank


def test_a_rank_has_the_python_the_path_and_the_sitecustomize_of_its_image(run_rank, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("import sys; sys.own = 7")
    shown = "sys.executable, sys.argv, sys.path[:2], os.getenv('PYTHONPATH'), sys.own"
    done, message = run_rank(f"import os, sys; print([{shown}])", PYTHONPATH=str(own))
    expected = [sys.executable, ["train.py", "a b"], [str(tmp_path), str(own)], str(own), 7]
    assert done.stdout == f"{expected}\n"
    assert (done.returncode, message) == (0, b"")


def test_a_long_error_keeps_its_start_and_its_end_within_the_kubelets_limit(run_rank):
    done, message = run_rank("raise ValueError('start ' + 'é\\x01\\udc80' * 9000 + ' end')")
    assert done.returncode == 1
    assert done.stderr.startswith("Traceback")
    assert len(message) <= 4096
    phase = judge(node(0, "Failed", exited(1, log=message.decode(errors="replace"))))
    assert phase.failure.message.startswith("rank 1 raised ValueError: start é")
    assert phase.exit.log.startswith("Traceback")
    assert phase.exit.log.endswith(" end\n")
    assert len(phase.exit.log) <= 2048


@pytest.mark.slow
def test_of_a_pods_ranks_the_first_with_an_error_of_its_own_is_reported(run_rank):
    def cause(script, rank):
        message = run_rank(script, rank)[1].decode()
        return judge(node(0, "Failed", exited(1, log=message))).failure.message

    reset = "raise RuntimeError('[gloo/transport/tcp/pair.cc:534] Connection closed by peer')"
    assert cause(reset, 0).startswith("rank 0 lost a peer: RuntimeError")
    own = "raise ConnectionResetError('s3: Connection reset by peer')"
    assert cause(own, 1).startswith("rank 1 raised ConnectionResetError")
    assert cause("1 / 0", 2).startswith("rank 1 raised")


def raised(rank, error, at, *, lost_peer=False):
    head = {"rank": str(rank), "time": T0 + at, "lostPeer": lost_peer, "error": error}
    return f"{json.dumps(head)}\n{TRACEBACK}{error}\n"


def node(index, phase, state=RUNNING, *, at=0, **options):
    found = pod(index, phase, state, metadata={"labels": {INDEX: str(index)}}, **options)
    for each in found["spec"]["containers"][0], found["status"]["containerStatuses"][0]:
        each["name"] = "pytorch"
    if "terminated" in state:
        state["terminated"]["finishedAt"] = datetime.fromtimestamp(T0 + at, UTC).isoformat()
    return found


def victim(index, at):
    log = raised(index, "RuntimeError: Connection closed by peer", at, lost_peer=True)
    return node(index, "Failed", exited(1, log=log), at=at)


def judge(*pods, after=200, lost=(), nodes=None, **status):
    count = nodes or len(pods) + len(lost)
    job = {"metadata": {"name": "job"}, "spec": {"completions": count}, "status": status}
    return plugin.phase(Observation(attempt({"pytorch": {}}, plugin), job, pods, T0 + after, lost))


def test_the_rank_that_raised_is_the_cause_although_its_peers_failed_and_exited_earlier():
    for a, b, c in permutations(range(3)):
        cause = node(a, "Failed", exited(1, log=raised(a, "ValueError: boom", 10.2)), at=40)
        later = node(b, "Failed", exited(1, log=raised(b, "OSError: an unknown echo", 10.3)), at=11)
        phase = judge(cause, later, victim(c, at=10))
        assert phase.failure.message == f"rank {a} raised ValueError: boom (pod job-{a})"
        assert (phase.exit.pod, phase.exit.log) == (f"job-{a}", f"{TRACEBACK}ValueError: boom\n")
        assert (phase.state, phase.failure.kind) == (State.RETRYABLE_FAILURE, ErrorKind.USER)
        assert sorted(linked(phase)) == ["0", "1", "2"]


def test_a_lost_peer_is_awaited_for_a_minute_and_an_own_error_for_a_moment():
    own = node(0, "Failed", exited(1, log=raised(0, "ValueError", 10)), at=10)
    for failed, due in ((victim(0, at=10), 70), (own, 15)):
        early, late = (judge(failed, node(1, "Running"), after=due + n) for n in (-1, 0))
        assert (early.state, early.recheck_at) == (State.RUNNING, T0 + due)
        assert late.failed


@pytest.mark.parametrize(
    ("state", "code", "words"),
    [
        (exited(137, "OOMKilled"), "OOMKilled", "exited with code 137 (OOMKilled)"),
        (exited(1, "OOMKilled", raised(1, "reset", 11, lost_peer=True)), "OOMKilled", "OOMKilled"),
        (exited(1, log=SUMMARY.format(-11)), "Error", "rank 3 was killed by signal 11"),
        (exited(1, log=SUMMARY.format(2)), "Error", "rank 3 exited with code 2"),
        (
            exited(127, log='{"rank": []}\nsh: not found'),
            "Error",
            "code 127 (Error): sh: not found",
        ),
    ],
)
def test_a_pod_that_fails_with_no_exception_is_the_cause_too(state, code, words):
    rendezvous = exited(1, log="torch.distributed.DistNetworkError: Connection reset by peer")
    others = victim(0, at=10), node(2, "Failed", rendezvous, at=10)
    phase = judge(*others, node(1, "Failed", state, at=12))
    assert (phase.failure.code, phase.exit.pod) == (code, "job-1")
    assert words in phase.failure.message


def test_a_deleted_pod_is_the_systems_failure_whether_or_not_we_saw_it_go():
    seen = judge(victim(0, at=10), lost=[node(1, "Running")])
    unseen = judge(victim(0, at=10), nodes=2, failedIndexes="0-1")
    for phase in seen, unseen:
        assert phase.failure.kind == ErrorKind.SYSTEM
        assert phase.failure.message == "the pod of node 1 was deleted by someone else"


def test_it_runs_once_every_pod_does_and_fails_with_one_that_cannot_start():
    assert judge(node(0, "Running"), nodes=2).state is State.QUEUED
    pulling = judge(node(0, "Running"), node(1, "Pending", waiting("ErrImagePull")))
    assert (pulling.state, pulling.reason[:11]) == (State.INITIALIZING, "pod job-1: ")
    assert judge(node(0, "Running"), node(1, "Running")).state is State.RUNNING
    assert judge(node(0, "Running"), node(1, "Pending", waiting("ImagePullBackOff"))).failed


def test_it_succeeds_once_every_program_has_even_if_a_sidecar_runs_on_or_a_pod_is_gone():
    done = node(0, "Running", exited(0, "Completed"), helper=True)
    assert judge(done, node(1, "Running")).state is State.RUNNING
    assert judge(done, nodes=2, completedIndexes="1").state is State.SUCCESS
    killed = node(1, "Succeeded", exited(0, "OOMKilled"))
    assert judge(done, killed, completedIndexes="1").failure.code == "OOMKilled"


async def running_pods(h, attempt):
    async def both():
        labels = {"moorage.dev/attempt": str(attempt)}
        pods = await h.admin.list(POD, namespace=h.namespace, labels=labels)
        assert len(pods) == 2
        return sorted(each["metadata"]["name"] for each in pods)

    names = await eventually(both)
    for name in names:
        await h.play(name, "Running", containerStatuses=[container_status(RUNNING, "pytorch")])
    await in_phase(h, "train", "Running", attempt=attempt)
    return names


async def fail(h, name, message):
    state = exited(1, log=message)
    state["terminated"]["finishedAt"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    await h.play(name, "Failed", containerStatuses=[container_status(state, "pytorch")])


async def test_a_drain_spends_no_retry_and_then_the_raising_rank_fails_the_task(h):
    async with h.manager({"task": {"systemRetries": 0}}):
        await h.create(task("train", MANUAL, pytorch={"nodes": 2}))
        _, second = await running_pods(h, 0)
        (job,), (service,), (policy,) = [await h.list(kind) for kind in (JOB, SERVICE, POLICY)]
        name, pod = job["metadata"]["name"], await h.get(second, POD)
        assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == (f"{name}-1", name)
        assert variables(pod)["PET_MASTER_ADDR"] == f"{name}-0.{service['metadata']['name']}"
        for selector in service["spec"]["selector"], policy["spec"]["podSelector"]["matchLabels"]:
            assert selector.items() <= pod["metadata"]["labels"].items()

        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": second}}
        await h.admin.create_subresource(pod, "eviction", eviction)
        first, second = await running_pods(h, 1)

        reset = raised(0, "RuntimeError: Connection closed by peer", 1, lost_peer=True)
        await fail(h, first, reset)
        await h.until("train", lambda t: "lost a peer" in t["status"].get("message", ""), TASK)
        await fail(h, second, raised(1, "ValueError: boom", 2))
        status = await in_phase(h, "train", "Failed", step=None)
    drained, failed = status["attempts"]
    assert drained["error"]["code"] == "NodeDrained"
    assert failed["error"]["message"] == f"rank 1 raised ValueError: boom (pod {second})"
    assert (await h.names(POD), await h.names(SERVICE)) == ([first, second], [])


@pytest.mark.slow
async def test_the_pod_that_is_kept_after_a_timeout_can_be_deleted(h, manager):
    await h.create(task("train", builders.FOREVER, pytorch={"nodes": 2}, timeout="3s"))
    await in_phase(h, "train", "Failed", step=None)
    (kept,) = await h.list(POD)
    assert "finalizers" not in kept["metadata"]
    await h.admin.delete(kept)
    await h.gone(kept["metadata"]["name"], POD)


@pytest.mark.slow
async def test_it_waits_unadmitted_for_a_quota_of_services_and_gives_its_own_back(h, manager):
    head = {"apiVersion": "v1", "kind": QUOTA.name, "metadata": {"name": "few"}}
    await h.create(head | {"spec": {"hard": {"services": "0"}}})
    quota = await h.until("few", lambda quota: quota["status"].get("used"), QUOTA)
    await h.create(task("first", pytorch={"nodes": 2}))
    status = await in_phase(h, "first", "WaitingForResources")
    assert "exceeded quota: few" in status["message"]
    assert await h.names(JOB) == []
    await h.admin.patch(quota, {"spec": {"hard": {"services": "1"}}})
    await in_phase(h, "first", "Succeeded")
    await h.create(task("second", pytorch={"nodes": 2}))
    await in_phase(h, "second", "Succeeded", attempt=0)


@pytest.mark.slow
async def test_its_pods_start_together_in_one_rack_and_one_that_is_replaced_is_no_failure(cluster):
    h, rack = cluster, "example.com/rack"
    await h.add_node("a", gpus=8, labels={rack: "a"})
    await h.add_node("b1", gpus=8, labels={rack: "b"})
    main = {"name": "main", "image": "example/job", "resources": {"limits": {"gpu": 8}}}
    held = {"podTemplate": {"spec": {"containers": [main], **HELD}}, "primaryContainer": "main"}

    async def both_pinned():
        pods = [each for each in await h.list(POD) if pin_of(each)]
        return len(pods) == 2 and pods

    async with h.manager({"admission": {"strandedAfter": "1s"}}):
        await h.create(task("train", topology={"required": rack}, pytorch={"nodes": 2}, **held))
        await h.until("train", lambda t: rack in t.get("status", {}).get("message", ""), TASK)
        assert await h.names(JOB) == await h.names(SERVICE) == []
        for name in "b2", "b3":
            await h.add_node(name, gpus=8, labels={rack: "b"})
        refused, other = await eventually(both_pinned)
        await h.create(builders.pod("stranger", gpus=1, nodeName=pin_of(refused)))
        await h.until("stranger", lambda found: found["status"]["phase"] == "Running", POD)
        for each in refused, other:
            await release(h, each)
        await h.gone(refused["metadata"]["name"], POD)
        await release(h, await held_pod(h))
        await in_phase(h, "train", "Succeeded", attempt=0)
    ranks = await bound(h, 2, **{"moorage.dev/task": "train"})
    assert set(nodes_of(ranks)) <= {"b1", "b2", "b3"} - {pin_of(refused)}
