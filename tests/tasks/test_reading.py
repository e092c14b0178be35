import pytest

from reconcilers.pods import trim
from reconcilers.task.phases import ErrorKind, Exit, State
from reconcilers.task.plugin import Observation
from reconcilers.task.plugins.pod import plugin
from reconcilers.task.pod.status import read_pod
from tests.tasks.paper import attempt

START, START_S = "2026-01-01T00:00:00Z", 1767225600
USER, SYSTEM = ErrorKind.USER, ErrorKind.SYSTEM
RETRYABLE, PERMANENT = State.RETRYABLE_FAILURE, State.PERMANENT_FAILURE
RUNNING = {"running": {}}
UNREADY = {"type": "Ready", "reason": "Unready", "message": "not yet", "lastTransitionTime": START}
DISRUPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "Drained"}]}


def waiting(reason, message="why"):
    return {"waiting": {"reason": reason, "message": message}}


def exited(code, reason=None, **more):
    reason = reason or ("Error" if code else "Completed")
    return {"terminated": {"exitCode": code, "reason": reason, **more}}


def pod(phase, main=None, helper=None, init=None, **status):
    """As the cache keeps it. The primary is not the first container."""

    def statuses(**states):
        return [{"name": name, "state": state} for name, state in states.items() if state]

    status |= {
        "phase": phase,
        "containerStatuses": statuses(helper=helper, main=main),
        "initContainerStatuses": statuses(init=init),
    }
    kept = trim(
        {
            "metadata": {"labels": {"moorage.dev/run": "r"}, "creationTimestamp": START},
            "spec": {"nodeName": "node", "containers": [{"name": "helper"}, {"name": "main"}]},
            "status": status,
        }
    )
    kept["metadata"]["name"] = "p"
    return kept


def read(pod, after=0, primary="main", **settings):
    seen = Observation(attempt({}, plugin, settings={"pod": settings}), pod, [pod], START_S + after)
    return read_pod(pod, seen, primary=primary)


def verdict(phase):
    return phase.state, phase.failure.kind, phase.failure.code


def test_a_pod_with_no_status_yet_is_queued_and_has_no_logs():
    phase = read({"metadata": {"name": "p"}}, primary=None)
    assert (phase.state, phase.reason, phase.logs) == (State.QUEUED, "Scheduling", ())


def test_an_unschedulable_pod_is_queued_until_the_optional_timeout():
    no_room = {"type": "PodScheduled", "status": "False", "reason": "Full", "message": "no gpu"}
    stuck = pod("Pending", conditions=[no_room])
    phase = read(stuck, 10**6)
    assert (phase.state, phase.reason, phase.recheck_at) == (State.QUEUED, "Full:no gpu", None)
    assert read(stuck, 59, pendingTimeout="1m").recheck_at == START_S + 60
    assert verdict(read(stuck, 60, pendingTimeout="1m")) == (RETRYABLE, USER, "PodPendingTimeout")


@pytest.mark.parametrize(
    ("gate", "reason"),
    [("moorage.dev/placement", "Scheduling"), ("example.com/other", "SchedulingGated:blocked")],
)
def test_only_anothers_gate_is_given_as_the_reason(gate, reason):
    blocked = {"status": "False", "reason": "SchedulingGated", "message": "blocked"}
    gated = pod("Pending", conditions=[{"type": "PodScheduled", **blocked}])
    gated["spec"]["schedulingGates"] = [{"name": gate}]
    assert read(gated).reason == reason


@pytest.mark.parametrize("reason", ["ContainerCreating", "PodInitializing", "ErrImagePull"])
def test_a_starting_container_is_initializing_however_long_it_takes(reason):
    phase = read(pod("Pending", waiting(reason), conditions=[UNREADY]), 10**6)
    assert (phase.state, phase.recheck_at, phase.logs) == (State.INITIALIZING, None, ())


@pytest.mark.parametrize("conditions", [[UNREADY], []])
@pytest.mark.parametrize(
    ("reason", "said", "grace", "state", "kind"),
    [
        ("ImagePullBackOff", "why", 180, RETRYABLE, USER),
        ("CreateContainerError", "no command specified", 180, PERMANENT, USER),
        ("CreateContainerError", "failed to reserve container name", 180, RETRYABLE, SYSTEM),
        ("CreateContainerConfigError", 'secret "x" not found', 30, PERMANENT, USER),
        ("CreateContainerConfigError", "failed to sync secret cache", 180, RETRYABLE, SYSTEM),
        ("RunContainerError", "why", 180, RETRYABLE, SYSTEM),
    ],
)
def test_trouble_that_may_pass_has_a_grace_period(reason, said, grace, state, kind, conditions):
    stuck = pod("Pending", waiting(reason, said), conditions=conditions)
    patient = read(stuck, grace - 1)
    assert (patient.state, patient.recheck_at) == (State.INITIALIZING, START_S + grace)
    code = f"Unready|{reason}" if conditions else reason
    assert verdict(read(stuck, grace)) == (state, kind, code)


def test_a_bad_image_name_fails_at_once_even_if_the_nodes_clock_is_ahead():
    phase = read(pod("Pending", waiting("InvalidImageName"), conditions=[UNREADY]), -5)
    assert verdict(phase) == (PERMANENT, USER, "Unready|InvalidImageName")
    assert (phase.failure.message, phase.exit) == ("not yet|why", Exit("p", "node"))


def test_a_pod_that_is_never_set_up_has_an_hour():
    sandbox = {"type": "PodReadyToStartContainers", "status": "False", "lastTransitionTime": START}
    stuck = pod("Pending", waiting("ContainerCreating"), conditions=[sandbox])
    assert read(stuck, 3599).state is State.INITIALIZING
    assert verdict(read(stuck, 3600)) == (RETRYABLE, SYSTEM, "PodNotReadyToStart")


def test_a_bad_init_image_fails_the_attempt():
    stuck = pod("Pending", waiting("PodInitializing"), init=waiting("ImagePullBackOff"))
    assert read(stuck).recheck_at == START_S + 180
    assert verdict(read(stuck, 180)) == (RETRYABLE, USER, "ImagePullBackOff")


@pytest.mark.parametrize("milder", ["ContainerCreating", "ImagePullBackOff", "RunContainerError"])
def test_the_worst_waiting_container_decides(milder):
    states = waiting(milder), waiting("InvalidImageName")
    for order in (states, states[::-1]):
        assert verdict(read(pod("Pending", *order), 999)) == (PERMANENT, USER, "InvalidImageName")


@pytest.mark.parametrize(
    ("stage", "helper"), [("Running", RUNNING), ("Pending", waiting("ErrImagePull"))]
)
def test_the_primary_ends_the_attempt_while_a_helper_lives_on(stage, helper):
    done = read(pod(stage, exited(0, message="bye"), helper))
    assert (done.state, done.exit) == (State.SUCCESS, Exit("p", "node", 0))
    assert verdict(read(pod(stage, exited(3), helper))) == (RETRYABLE, USER, "Error")


@pytest.mark.parametrize("main", [RUNNING, waiting("CrashLoopBackOff")])
def test_a_helpers_exit_does_not_end_the_attempt(main):
    phase = read(pod("Running", main, exited(1)))
    assert (phase.state, phase.exit) == (State.RUNNING, None)


def test_the_logs_are_the_primarys():
    running = pod("Running", RUNNING, RUNNING)
    assert [source.container for source in read(running).logs] == ["main"]
    assert [source.container for source in read(running, primary=None).logs] == ["helper"]


def test_an_incomplete_status_is_no_verdict():
    assert read(pod("Running")).state is State.RUNNING
    assert read(pod("Running", helper=RUNNING)).state is State.RUNNING
    missing = read(pod("Running", RUNNING, RUNNING), primary="other")
    assert verdict(missing) == (PERMANENT, USER, "PrimaryContainerMissing")


def test_an_unknown_pod_changes_nothing():
    assert read(pod("Unknown", exited(1))).state is State.UNCHANGED


def test_a_succeeded_pod_is_a_success():
    assert read(pod("Succeeded", exited(0), exited(0))).state is State.SUCCESS
    assert read(pod("Succeeded")).exit == Exit("p", "node")


@pytest.mark.parametrize(
    ("ended", "kind", "code"),
    [
        (pod("Succeeded", exited(0), exited(0, "OOMKilled")), USER, "OOMKilled"),
        (pod("Succeeded", exited(0), **DISRUPTED), SYSTEM, "Interrupted"),
        (pod("Running", exited(0), RUNNING, **DISRUPTED), SYSTEM, "Interrupted"),
        *[
            (pod("Failed", exited(137, "OOMKilled"), reason=reason), SYSTEM, "NodeLost")
            for reason in ("Shutdown", "Terminated", "NodeShutdown")
        ],
        (pod("Failed", exited(137, "OOMKilled"), reason="NodeAffinity"), SYSTEM, "Interrupted"),
        (pod("Failed", exited(137, "OOMKilled"), reason="Evicted"), USER, "OOMKilled"),
        (pod("Failed", exited(1), reason="Evicted"), SYSTEM, "Interrupted"),
        (pod("Failed", exited(1), reason="Preempting"), SYSTEM, "PreemptedByScheduler"),
        (pod("Failed", exited(1), **DISRUPTED), SYSTEM, "Interrupted"),
        (pod("Failed", exited(137)), SYSTEM, "Interrupted"),
        (pod("Failed", exited(247)), SYSTEM, "Interrupted"),
        (pod("Failed", exited(1), exited(137)), USER, "Error"),
        (pod("Failed", exited(0), exited(1)), USER, "Error"),
        (pod("Failed", exited(128, "StartError")), USER, "StartError"),
        (pod("Failed", exited(143), reason="DeadlineExceeded"), USER, "DeadlineExceeded"),
        (pod("Failed", reason="DeadlineExceeded"), USER, "DeadlineExceeded"),
        (pod("Failed", reason="OutOfcpu"), SYSTEM, "OutOfcpu"),
        (pod("Failed"), SYSTEM, "UnknownError"),
    ],
)
def test_a_failure_is_charged_to_whoever_caused_it(ended, kind, code):
    phase = read(ended)
    assert verdict(phase) == (RETRYABLE, kind, code)
    assert phase.failure.message
    assert (phase.exit.pod, phase.exit.node) == ("p", "node")


def test_a_failure_quotes_the_last_line_and_hands_on_the_whole_log():
    log = "noise\n" * 500 + "ValueError: bad\n"
    phase = read(
        pod("Failed", waiting("PodInitializing"), init=exited(2, message=log), message="m")
    )
    assert phase.failure.message == "m; container init exited with code 2 (Error): ValueError: bad"
    assert phase.exit == Exit("p", "node", 2, log)


def test_a_pods_own_deadline_is_the_users_failure_though_it_took_a_kill():
    failure = read(pod("Failed", exited(137), reason="DeadlineExceeded")).failure
    assert (failure.code, failure.kind) == ("DeadlineExceeded", USER)


@pytest.mark.parametrize("code", [0, 1])
def test_a_pod_whose_containers_have_all_exited_is_judged_once_the_kubelet_ends_it(code):
    ending, lingering = (
        pod("Running", exited(code), exited(0)),
        pod("Running", exited(code), RUNNING),
    )
    for each in (ending, lingering):
        each["spec"]["restartPolicy"] = "Never"
    assert read(ending).state is State.RUNNING
    assert read(lingering).ended


def test_a_pod_that_its_node_never_takes_up_has_a_deadline():
    assert read(pod("Pending"), 299).recheck_at == START_S + 300
    assert verdict(read(pod("Pending"), 300)) == (RETRYABLE, SYSTEM, "PodNotReadyToStart")


@pytest.mark.parametrize(
    ("container", "unmet", "grace", "error"),
    [
        (None, "PodScheduled", 60, (USER, "PodPendingTimeout")),
        (None, "PodReadyToStartContainers", 300, (SYSTEM, "PodNotReadyToStart")),
        ("ContainerCreating", "PodReadyToStartContainers", 3600, (SYSTEM, "PodNotReadyToStart")),
        ("ImagePullBackOff", "Ready", 180, (USER, "ImagePullBackOff")),
    ],
)
def test_a_new_pod_has_its_time_although_our_clock_is_a_day_ahead(container, unmet, grace, error):
    condition = {"type": unmet, "status": "False", "lastTransitionTime": START}
    new = pod("Pending", container and waiting(container), conditions=[condition])
    current = attempt({}, plugin, settings={"pod": {"pendingTimeout": "1m"}})
    started = START_S + 86400

    def read_after(seconds):
        seen = Observation(current, new, [new], started + seconds, started_at=started)
        return read_pod(new, seen, primary="main")

    assert not read_after(grace - 1).ended
    assert verdict(read_after(grace)) == (RETRYABLE, *error)


def test_an_init_container_that_succeeded_is_left_out_of_a_failure():
    phase = read(pod("Failed", exited(1), init=exited(0)))
    assert phase.failure.message == "container main exited with code 1 (Error)"
