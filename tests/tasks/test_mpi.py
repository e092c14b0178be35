import os
import subprocess
from datetime import UTC, datetime
from itertools import combinations

import pytest

from controller import Kind
from controller.errors import Invalid
from controller.testing import eventually
from reconcilers.task import BadSpec, ErrorKind, Observation, State
from reconcilers.task.attempts import build, object_name
from reconcilers.task.plugins.mpi import plugin
from tests.batch.builders import MANUAL, stand_in_crd
from tests.batch.harness import POD
from tests.tasks import operators
from tests.tasks.kuberay import AWKWARD, through_kubelet
from tests.tasks.operators import CREATED, RUNNING, T0, WITH_HELPER, exited, linked, pod, waiting
from tests.tasks.paper import TASK, attempt, in_phase, task

VERSIONS = ("v1", "v2beta1")
OUT_OF_RANGE = [
    ({"workers": {"replicas": 0}}, "workers.replicas"),
    ({"workers": {"replicas": -1}}, "workers.replicas"),
    ({"launcher": {"replicas": 0}}, "launcher.replicas"),
    ({"launcher": {"replicas": 2}}, "launcher.replicas"),
    ({"launcher": {"restartPolicy": "Always"}}, "launcher.restartPolicy"),
    ({"slots": 0}, "slots"),
]
BY_PRECEDENCE = {
    "Failed": State.RETRYABLE_FAILURE,
    "Succeeded": State.SUCCESS,
    "Suspended": State.QUEUED,
    "Restarting": State.RUNNING,
    "Running": State.RUNNING,
    "Created": State.QUEUED,
}
RETRIES = {"runPolicy": {"backoffLimit": 2}}


def kind(version):
    return Kind(f"kubeflow.org/{version}", "MPIJob")


def built(version="v2beta1", **spec):
    return build(plugin, attempt({"mpi": {}, **spec}, plugin, kind=kind(version)))["spec"]


def containers(spec, role):
    return spec["mpiReplicaSpecs"][role]["template"]["spec"]["containers"]


def says(*types, reason="Why"):
    each = {"status": "True", "reason": reason, "message": "so it says"}
    return {"startTime": CREATED, "conditions": [{"type": type, **each} for type in types]}


def judge(status, *pods, **options):
    return operators.judge(plugin, status, *pods, **options)


@pytest.mark.parametrize("version", VERSIONS)
def test_workers_and_slots_are_honoured(version):
    workers = {"replicas": 3, "image": "example/worker", "resources": {"limits": {"gpu": 2}}}
    spec = built(version, mpi={"workers": workers, "slots": 2})
    assert (spec["slotsPerWorker"], spec["mpiReplicaSpecs"]["Worker"]["replicas"]) == (2, 3)
    (launcher,), (worker,) = containers(spec, "Launcher"), containers(spec, "Worker")
    assert (launcher["image"], worker["image"]) == ("example/job", "example/worker")
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert "nvidia.com/gpu" not in launcher["resources"]["limits"]


@pytest.mark.parametrize(("block", "field"), OUT_OF_RANGE)
def test_a_value_out_of_range_is_a_bad_spec(block, field):
    with pytest.raises(BadSpec, match=f"spec.mpi.{field}"):
        built(mpi=block)


async def test_the_server_refuses_a_value_out_of_range(cluster):
    for block, field in OUT_OF_RANGE:
        with pytest.raises(Invalid, match=f"spec.mpi.{field}"):
            await cluster.create(task("bad", mpi=block))


def test_the_default_is_one_of_each_and_no_restarts():
    spec = built()
    assert spec["slotsPerWorker"] == 1
    roles = spec["mpiReplicaSpecs"].values()
    assert [(role["replicas"], role["restartPolicy"]) for role in roles] == [(1, "Never")] * 2


def test_only_the_workers_primary_loses_its_command_and_it_comes_first():
    spec = built(**WITH_HELPER)
    (launcher, _), (worker, helper) = containers(spec, "Launcher"), containers(spec, "Worker")
    assert (launcher["command"], launcher["args"]) == (["work"], ["hard"])
    assert (worker["name"], worker["image"]) == ("mpi", "example/job")
    assert "sshd" in worker["command"][-1]
    assert not worker.keys() & {"args", "readinessProbe"}
    assert "command" not in containers(built("v1", **WITH_HELPER), "Worker")[0]
    assert (helper["command"], helper["args"]) == (["proxy"], ["-v"])


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_session_on_a_worker_has_the_variables_of_its_container(shell, tmp_path):
    def run(script, **env):
        env |= {"PATH": os.defpath, "TMPDIR": str(tmp_path)}
        return subprocess.check_output([shell, "-c", script], env=env, text=True)

    def start_sshd(word):
        """Returns what it would run for each session."""
        script = through_kubelet(containers(built(), "Worker")[0]["command"][-1], {})
        *_, option = run(script.replace("/usr/sbin/sshd", "printf '\\0%s'"), WORD=word).split("\0")
        return option.removeprefix("ForceCommand=")

    awkward = " ".join(AWKWARD)
    sessions = [start_sshd(awkward), start_sshd("of another pod that shares the folder")]
    assert run(sessions[0], SSH_ORIGINAL_COMMAND="printenv WORD") == f"{awkward}\n"
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize("version", VERSIONS)
def test_the_launcher_inherits_no_gpu_but_may_ask_for_one(version):
    def limits(role, **mpi):
        container = {"image": "i", "command": ["work"], "resources": {"limits": inherited}}
        (found,) = containers(built(version, container=container, mpi=mpi), role)
        return found["resources"]["limits"]

    inherited = {"cpu": "4", "nvidia.com/gpu": "8"}
    assert limits("Worker").items() >= inherited.items()
    assert limits("Launcher")["cpu"] == "4"
    assert "nvidia.com/gpu" not in limits("Launcher")
    assert (
        limits("Launcher", launcher={"resources": {"limits": {"gpu": 1}}})["nvidia.com/gpu"] == "1"
    )


def test_a_workers_own_command_is_kept_from_the_kubelets_expansion():
    spec = built(mpi={"workers": {"command": ["sh", "-c", "echo $(HOME); sshd"]}})
    assert containers(spec, "Worker")[0]["command"] == ["sh", "-c", "echo $$(HOME); sshd"]


def test_both_templates_carry_labels_and_annotations():
    for role in built(**WITH_HELPER)["mpiReplicaSpecs"].values():
        metadata = role["template"]["metadata"]
        assert metadata["labels"].items() >= {("team", "a"), ("moorage.dev/task", "train")}
        assert metadata["annotations"]["note"] == "b"


@pytest.mark.parametrize(("type", "state"), BY_PRECEDENCE.items())
def test_each_condition_has_its_phase(type, state):
    assert judge(says(type)).state is state


def test_precedence_decides_between_conditions_whatever_their_order():
    for higher, lower in combinations(BY_PRECEDENCE, 2):
        assert judge(says(higher, lower)) == judge(says(lower, higher)) == judge(says(higher))


@pytest.mark.parametrize("status", [None, {"conditions": [{"type": "Failed", "status": "False"}]}])
def test_no_true_condition_is_queued(status):
    assert judge(status).state is State.QUEUED


@pytest.mark.parametrize(("reason", "whose"), [("Broke", "User"), ("MPIJobEvicted", "System")])
def test_a_failure_quotes_the_operator_and_an_eviction_is_the_systems(reason, whose):
    failure = judge(says("Failed", reason=reason)).failure
    assert (failure.code, failure.kind) == ("DownstreamSystemError", whose)
    assert f"{reason}: so it says" in failure.message


@pytest.mark.parametrize("ahead", [0, 86400])
def test_a_job_that_the_operator_ignores_ends_after_a_minute(ahead):
    assert judge(None, after=59, ahead=ahead).recheck_at == T0 + ahead + 60
    failure = judge(None, after=60, ahead=ahead).failure
    assert (failure.code, failure.kind) == ("OperatorTimeout", ErrorKind.SYSTEM)


def test_a_suspended_or_started_job_may_wait_and_so_may_any_with_no_timeout():
    suspended = {"conditions": says("Suspended")["conditions"]}
    assert judge(suspended, after=999).state is State.QUEUED
    assert judge(says("Created"), after=999).state is State.QUEUED
    assert judge(None, after=999, settings={"mpi": {"startTimeout": "0s"}}).state is State.QUEUED


@pytest.mark.parametrize("version", VERSIONS)
def test_idle_workers_are_cleaned_up_unless_the_task_says_otherwise(version):
    assert built(version)["runPolicy"]["cleanPodPolicy"] == "Running"
    policy = {"cleanPodPolicy": "None", "backoffLimit": 3, "activeDeadlineSeconds": 9}
    assert built(version, mpi={"runPolicy": policy})["runPolicy"] == policy


@pytest.mark.parametrize("launcher", ["launcher", "launcher-x7k2p"])
def test_the_launcher_is_linked_first_and_then_a_few_workers_in_order(launcher):
    names = sorted([*(f"worker-{rank}" for rank in range(12)), launcher], reverse=True)
    phase = judge(says("Running"), *(pod(name, "Running") for name in names))
    assert linked(phase) == [launcher, *(f"worker-{rank}" for rank in range(8))]


def test_v2beta1_waits_for_its_workers_and_does_not_retry_unasked():
    spec = built("v2beta1")
    assert spec["launcherCreationPolicy"] == "WaitForWorkersReady"
    assert spec["runPolicy"]["backoffLimit"] == 0


def test_only_v1_restarts_workers_always():
    block = {"workers": {"restartPolicy": "Always"}}
    assert built("v1", mpi=block)["mpiReplicaSpecs"]["Worker"]["restartPolicy"] == "Always"
    with pytest.raises(BadSpec, match=r"spec\.mpi\.workers\.restartPolicy.*use OnFailure"):
        built("v2beta1", mpi=block)


def test_the_longest_name_leaves_capacity_for_the_pods_names():
    longest = attempt({"mpi": {}}, plugin).task
    longest.metadata.name = "x" * 63
    assert len(f"{object_name(longest, plugin)}-launcher-x7k2p") == 63


@pytest.mark.parametrize("type", ["Running", "Failed"])
def test_the_launcher_gives_its_exit_code_and_the_end_of_its_log(type):
    phase = judge(says(type), pod("launcher", "Failed", exited(3, log="rank 1 diverged")))
    assert (phase.failed, phase.exit.code, phase.exit.log) == (True, 3, "rank 1 diverged")


def test_the_operators_words_about_its_backoff_limit_are_left_out():
    status = says("Failed", reason="BackoffLimitExceeded/")
    launcher = pod("launcher", "Failed", exited(3))
    assert judge(status, launcher).failure.message == "container main exited with code 3 (Error)"


def test_a_dead_worker_is_a_better_cause_than_the_launcher_that_it_brought_down():
    worker = pod("worker-0", "Failed", exited(137, "OOMKilled"))
    phase = judge(says("Failed"), pod("launcher", "Failed", exited(1)), worker)
    assert (phase.failure.code, phase.exit.pod) == ("OOMKilled", "job-worker-0")


def test_pods_that_the_operator_stopped_are_not_the_cause():
    tidied = pod("worker-0", "Failed", exited(137), metadata={"deletionTimestamp": CREATED})
    assert judge(says("Failed"), pod("launcher", "Failed", exited(3)), tidied).exit.code == 3
    late = judge(says("Failed", reason="DeadlineExceeded"), pod("launcher", "Failed", exited(137)))
    assert (late.failure.code, late.failure.kind) == ("DownstreamSystemError", ErrorKind.USER)


def at(second):
    return datetime.fromtimestamp(T0 + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def timed(name, *, exit=None, died=None, deleted=None):
    """A pod whose container ended, and whose deletion began, at those seconds of the job's life."""
    metadata = {"uid": name}
    if deleted is not None:
        metadata |= {"deletionTimestamp": at(deleted + 30), "deletionGracePeriodSeconds": 30}
    state = RUNNING
    if exit:
        state = {"terminated": exit["terminated"] | {"finishedAt": at(died)}}
    made = pod(name, "Failed" if exit else "Running", state, metadata=metadata)
    made["spec"]["containers"][0]["name"] = made["status"]["containerStatuses"][0]["name"] = "mpi"
    return made


def judge_with_lost(type, pods, lost, after=200):
    job = {"metadata": {"name": "job", "creationTimestamp": CREATED}, "status": says(type)}
    return plugin.phase(Observation(attempt({"mpi": {}}, plugin), job, pods, T0 + after, lost))


@pytest.mark.parametrize("type", ["Running", "Failed"])
def test_a_launchers_failure_waits_a_moment_for_news_of_its_workers(type):
    pods = [timed("launcher", exit=exited(1), died=100), timed("worker-0")]
    early = judge(says(type), *pods, after=101)
    assert (early.state, early.recheck_at) == (State.RUNNING, T0 + 105)
    assert judge(says(type), *pods, after=105).exit.code == 1
    assert judge(says(type), *pods, after=10).failed  # by a node whose clock is far ahead


@pytest.mark.parametrize("type", ["Running", "Failed"])
@pytest.mark.parametrize(("deleted", "code"), [(99, "ResourceDeletedExternally"), (100, "Error")])
def test_a_deleted_worker_is_the_cause_only_if_it_went_before_the_launcher(type, deleted, code):
    launcher = timed("launcher", exit=exited(1), died=100)
    worker = timed("worker-0", deleted=deleted)
    assert judge_with_lost(type, [launcher], [worker]).failure.code == code


def test_a_worker_that_was_replaced_before_the_launcher_began_is_no_cause():
    pods = [timed("launcher"), timed("worker-0")]
    assert not judge_with_lost("Running", pods, [timed("worker-0", deleted=-5)]).failed
    assert judge_with_lost("Running", pods, [timed("worker-0", deleted=5)]).failed


@pytest.mark.parametrize(("died", "code"), [(99, "OOMKilled"), (102, "Error")])
def test_a_death_that_is_reported_during_the_cleanup_counts_if_it_came_first(died, code):
    launcher = timed("launcher", exit=exited(1), died=100)
    worker = timed("worker-0", exit=exited(137, "OOMKilled"), died=died, deleted=101)
    phase = judge_with_lost("Failed", [launcher, worker], [timed("worker-0", deleted=101)])
    assert phase.failure.code == code


def test_a_helper_does_not_keep_the_task_running():
    launcher = pod("launcher", "Running", exited(0, "Completed"), helper=True)
    assert judge(says("Running"), launcher).state is State.SUCCESS


@pytest.mark.parametrize(
    ("block", "failing"),
    [
        (RETRIES, pod("launcher-x7k2p", "Failed", exited(1))),
        ({"launcher": {"restartPolicy": "OnFailure"}}, pod("launcher", "Running", exited(1))),
        ({"workers": {"restartPolicy": "OnFailure"}}, pod("worker-0", "Running", exited(1))),
    ],
)
def test_a_retry_that_was_asked_of_the_operator_is_left_to_it(block, failing):
    assert judge(says("Running"), failing).failed
    assert judge(says("Running"), failing, block=block).state is State.RUNNING
    assert judge(says("Failed"), failing, block=block).exit.code == 1


@pytest.mark.parametrize(
    "stuck",
    [
        pod("launcher", "Pending", waiting("ImagePullBackOff")),
        pod("worker-0", "Pending", waiting("ImagePullBackOff")),
        pod("worker-0", "Failed", exited(128, "StartError", "no sshd")),
    ],
)
def test_what_the_operator_would_wait_on_for_ever_fails_in_spite_of_retries(stuck):
    assert judge(says("Created"), stuck, block=RETRIES, after=180).failed


def test_an_image_gets_its_grace_and_the_wait_is_explained():
    phase = judge(says("Created"), pod("worker-0", "Pending", waiting("ImagePullBackOff")))
    assert (phase.state, phase.recheck_at) == (State.QUEUED, T0 + 180)
    assert "job-worker-0" in phase.reason


@pytest.mark.parametrize("version", VERSIONS)
async def test_every_form_passes_strict_validation_by_the_real_crd(cluster, version):
    await cluster.install(operators.real_crd(f"kubeflow.org_mpijobs.{version}"))
    role = {"image": "example/x", "resources": {"limits": {"gpu": 1}}, "restartPolicy": "OnFailure"}
    full = {
        "launcher": role,
        "workers": role | {"replicas": 4, "command": ["sshd"]},
        "slots": 8,
        "runPolicy": {"backoffLimit": 1, "activeDeadlineSeconds": 9, "ttlSecondsAfterFinished": 9},
        "implementation": "Intel",
        "sshAuthMountPath": "/home/mpi/.ssh",
    }
    for spec in ({"mpi": {}}, {"mpi": full}, {"mpi": {}, **WITH_HELPER}):
        await operators.dry_run(cluster, plugin, spec, kind=kind(version))


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_task_follows_whichever_operator_is_installed_through_every_condition(h, version):
    async def play(number, *types, **why):
        labels = {"moorage.dev/attempt": str(number)}
        (job,) = await eventually(
            lambda: h.admin.list(kind(version), namespace=h.namespace, labels=labels)
        )
        assert ("launcherCreationPolicy" in job["spec"]) == (version == "v2beta1")
        await h.admin.patch(job, {"status": says(*types, **why)})

    await h.install(stand_in_crd("kubeflow.org", "MPIJob", "mpijobs", version))
    async with h.manager():
        await h.create(task("ring", mpi={"workers": {"replicas": 2}}, retries=1))
        await in_phase(h, "ring", "Queued", message="waits for the MPI operator")
        for types, phase, message in [
            (["Created"], "Queued", "job created"),
            (["Created", "Running"], "Running", None),
            (["Running", "Restarting"], "Running", "the MPI operator is restarting it"),
            (["Running", "Suspended"], "Queued", "the MPIJob is suspended"),
        ]:
            await play(0, *types)
            await in_phase(h, "ring", phase, message=message)
        await play(0, "Running", "Failed", reason="MPIJobEvicted")
        await play(1, "Running", "Failed", reason="BackoffLimitExceeded")
        await play(2, "Running", "Succeeded")
        status = await in_phase(h, "ring", "Succeeded", systemFailures=1, userFailures=1)
    assert [a.get("error", {}).get("kind") for a in status["attempts"]] == ["System", "User", None]


async def test_a_drained_worker_spends_no_retry_even_if_the_launcher_exits_first(h):
    await h.install(stand_in_crd("kubeflow.org", "MPIJob", "mpijobs", "v2beta1"))
    async with h.manager():
        await h.create(task("ring", MANUAL, mpi={}))
        (job,) = await eventually(lambda: h.list(kind("v2beta1")))
        worker, launcher = (f"{job['metadata']['name']}-{end}" for end in ("worker-0", "launcher"))
        for name, role in ((worker, "Worker"), (launcher, "Launcher")):
            template = job["spec"]["mpiReplicaSpecs"][role]["template"]
            metadata = template["metadata"] | {"name": name}
            await h.create(template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
            await h.play(name, "Running")
        await h.admin.patch(job, {"status": says("Running")})
        await in_phase(h, "ring", "Running")

    # No manager runs, so the next one learns of the drain and of the launcher's exit together.
    await h.admin.patch(
        await h.get(worker, POD), {"metadata": {"finalizers": ["example.com/slow"]}}
    )
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": worker}}
    await h.admin.create_subresource(await h.get(worker, POD), "eviction", eviction)
    await h.play(launcher, "Failed", exit_code=1)
    await h.admin.patch(job, {"status": says("Failed", reason="BackoffLimitExceeded")})
    async with h.manager():
        status = (await h.until("ring", lambda t: t["status"].get("attempts"), TASK))["status"]
    assert status["attempts"][0]["error"]["code"] == "NodeDrained"
    assert not status.keys() & {"userFailures", "systemFailures"}
