"""The judgement of a running attempt, as a pure function."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from controller.meta import set_condition
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.appwrapper.items import wrapped_items
from reconcilers.appwrapper.runner import health
from reconcilers.appwrapper.runner.endings import ending_of
from reconcilers.appwrapper.runner.health import (
    Broken,
    Completed,
    Healthy,
    Observed,
    PodCounts,
    Short,
)
from reconcilers.appwrapper.runner.policy import Policy
from reconcilers.workloads import progress_of
from tests.batch.builders import config_map, item, job, pod, pod_spec, wrapper

DISPATCHED = datetime(2030, 1, 1, tzinfo=UTC)
T0 = DISPATCHED.timestamp()
POLICY = Policy(failure_grace=60, warmup=300)
NAME, NAMESPACE, RUN = (
    "appwrapper.mcad.ibm.com",
    "appwrapper.mcad.ibm.com/namespace",
    "moorage.dev/run",
)


def running(*items, **options):
    written = wrapper("w", *items, **options)
    written["metadata"] |= {"namespace": "team", "uid": "uid"}
    status = {"attempt": 2, "dispatchTimestamp": DISPATCHED}
    return AppWrapper.model_validate(written | {"status": status})


def judge(
    owner,
    *statuses,
    after=0,
    had_all_pods=False,
    first_seen=0,
    policy=POLICY,
    pods=(),
    past=None,
    **counts,
):
    """One status for each item. A pair is the last status of an object that is now gone."""
    observed = []
    for each, status in zip(wrapped_items(owner), statuses, strict=True):
        gone = isinstance(status, tuple)
        state = each.template | {"status": status[0] if gone else status}
        ended = ending_of(each, None, state) if gone else ending_of(each, state, None)
        observed.append(Observed(each, ended, progress_of(state) if past and not ended else None))
    pods = [*pods, *(in_state(state) for state, number in counts.items() for _ in range(number))]
    return health.judge(
        owner,
        observed,
        pods,
        past or health.AttemptPast(had_all_pods, first_seen),
        policy,
        T0 + after,
    )


def in_state(state):
    if state == "terminating":
        return in_state("running") | {"metadata": {"name": "p", "deletionTimestamp": "now"}}
    return {"metadata": {"name": "p"}, "spec": {}, "status": {"phase": state.capitalize()}}


def true(*types):
    return {"conditions": [{"type": type, "status": "True"} for type in types]}


def custom(api_version="example.com/v1", kind="Trainer"):
    spec = {"template": {"spec": pod_spec()}}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


SUCCEEDED, FAILED, RUNNING = ({"phase": phase} for phase in ("Succeeded", "Failed", "Running"))


@pytest.mark.parametrize(("min_available", "expected"), [(None, 1), (0, 1), (3, 3)])
def test_pods_are_expected_from_the_exact_deadline(min_available, expected):
    owner = running(custom(), min_available=min_available)
    found = {"running": expected - 1, "terminating": 1, "pending": 1}
    assert judge(owner, {}, after=269, **found) == Short(until=T0 + 270)
    reason = f"expected pods {expected} but found pods {expected - 1}: pod p is being deleted"
    assert judge(owner, {}, after=270, **found).reason == reason
    assert judge(owner, {}, after=270, running=expected) == Healthy()


def test_the_time_at_the_gate_while_no_manager_ran_does_not_count():
    owner, back = running(custom()), T0 + 1000
    gated = in_state("pending")
    gated["spec"] = {"schedulingGates": [{"name": "moorage.dev/placement"}]}
    assert judge(owner, {}, after=1000, first_seen=back, pods=[gated]) == Short(until=back + 270)
    opened, at = in_state("pending"), datetime.fromtimestamp(back, UTC).isoformat()
    opened["metadata"]["annotations"] = {"moorage.dev/placed-at": at}
    assert judge(owner, {}, after=1000, pods=[opened]) == Short(until=back + 270)
    assert judge(owner, {}, after=1270, pods=[opened]).reason.startswith("expected pods")


def test_a_negative_minimum_turns_off_monitoring_and_completion_by_count():
    assert judge(running(custom(), min_available=-1), {}, after=999) == Healthy()
    assert judge(running(custom(), min_available=-1), {}, succeeded=5) == Healthy()
    assert judge(running(pod("p"), min_available=-1), FAILED, failed=1) == Healthy()
    keyed = running(item(custom(), completionstatus="done"), min_available=-1)
    assert judge(keyed, true("Done"), succeeded=1) == Completed()


@pytest.mark.parametrize(
    ("counts", "complete"),
    [
        ({"succeeded": 2}, True),
        ({"succeeded": 1}, False),
        ({"succeeded": 2, "running": 1}, False),
        ({"succeeded": 2, "failed": 1}, False),
        ({"succeeded": 2, "terminating": 1}, False),
    ],
)
def test_an_unknown_kind_completes_when_enough_pods_succeeded_and_no_others_remain(
    counts, complete
):
    assert (judge(running(custom(), min_available=2), {}, **counts) == Completed()) is complete


@pytest.mark.parametrize(
    ("status", "succeeded", "complete"),
    [
        (true("JobFINISHED"), 1, True),
        (true("Finished"), 0, False),
        (true("Started"), 9, False),
        ({"conditions": [{"type": "Finished", "status": "False"}]}, 1, False),
        ({"conditions": "odd"}, 1, False),
    ],
)
def test_completion_keys_match_part_of_a_true_condition_in_any_case(status, succeeded, complete):
    owner = running(item(custom(), completionstatus="done, finished,"), min_available=5)
    assert (judge(owner, status, succeeded=succeeded) == Completed()) is complete


@pytest.mark.parametrize("keys", [None, "Complete", "Succeeded", " succeeded ,"])
def test_a_job_is_judged_by_its_own_status_whatever_its_pods_do(keys):
    def owner():
        return running(item(job("j"), completionstatus=keys), config_map("c"))

    assert judge(owner(), true("Complete"), {}, failed=1, running=1) == Completed()
    assert judge(owner(), {}, {}, succeeded=1) == Healthy()


def test_a_key_that_does_not_hold_blocks_a_succeeded_job():
    owner = running(item(job("j"), completionstatus="Archived"))
    assert judge(owner, true("Complete"), succeeded=1) == Healthy()


def test_an_item_that_runs_for_ever_blocks_completion():
    owner = running(job("j"), custom("apps/v1", "Deployment"))
    assert judge(owner, true("Complete"), {}, succeeded=1) == Healthy()


def test_an_unknown_kind_with_pods_is_not_cut_short_by_a_finished_job():
    assert (
        judge(running(job("j"), custom()), true("Complete"), {}, succeeded=1, running=1)
        == Healthy()
    )


def test_a_failed_bare_pod_is_tolerated_only_while_an_explicit_minimum_can_be_met():
    def three(min_available):
        return running(pod("a"), pod("b"), pod("c"), min_available=min_available)

    statuses, counts = (FAILED, RUNNING, RUNNING), {"failed": 1, "running": 2}
    assert judge(three(2), *statuses, **counts) == Healthy()
    for strict in (None, 3):
        verdict = judge(three(strict), *statuses, **counts)
        assert (type(verdict), verdict.reason) == (Broken, "pod a failed")
    assert judge(three(2), FAILED, SUCCEEDED, SUCCEEDED, failed=1, succeeded=2) == Completed()


def test_a_failed_pod_with_completion_keys_is_never_tolerated():
    owner = running(item(pod("a"), completionstatus="Succeeded"), pod("b"), min_available=1)
    assert judge(owner, FAILED, SUCCEEDED, failed=1, succeeded=1).reason == "pod a failed"


def test_the_pods_of_a_removed_success_still_count_towards_the_minimum():
    owner = running(job("j", completions=2), pod("p"), min_available=3)
    removed = (true("Complete"), "gone")
    assert judge(owner, removed, RUNNING, after=999, running=1) == Healthy()


def test_a_pod_that_was_stopped_has_not_succeeded_whatever_its_exit_code():
    owner = running(pod("p"))
    assert judge(owner, (RUNNING, "gone")).reason == "Pod p was deleted by someone else"
    assert "Pod p failed" in judge(owner, SUCCEEDED | true("DisruptionTarget"), succeeded=1).reason


def test_only_pods_of_this_attempt_count():
    owner = running()
    earlier = owner.model_copy(deep=True)
    earlier.status.attempt = 1
    namesake = owner.model_copy(deep=True)
    namesake.metadata.uid = "other"

    def labelled(name, labels, phase="Running", created="2030-01-01T00:00:00Z"):
        metadata = {"name": name, "labels": {NAME: "w", **labels}, "creationTimestamp": created}
        return {"metadata": metadata, "status": {"phase": phase}}

    pods = [
        labelled("ours, on a slow clock", {RUN: owner.run}, created="2029-01-01T00:00:00Z"),
        labelled("both labels", {NAMESPACE: "team"}, "Pending"),
        labelled("name label, running", {}),
        labelled("name label, pending", {}, "Pending"),
        labelled("earlier attempt", {RUN: earlier.run}),
        labelled("namesake", {RUN: namesake.run}),
        labelled("before dispatch", {NAMESPACE: "team"}, created="2029-12-31T23:59:59Z"),
    ]
    assert health.pods_of_attempt(owner, pods) == pods[:3]


def test_a_terminating_pod_is_not_running():
    dying = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": RUNNING}
    assert health.count([dying]) == PodCounts(terminating=1)


def since(owner, type, after):
    at = DISPATCHED + timedelta(seconds=after)
    set_condition(owner.status.conditions, type, True, type, "", now=at)
    return owner


def starting(reason, group="containerStatuses", node="node"):
    state = {"waiting": {"reason": reason}} if reason else {"running": {}}
    status = {"phase": "Pending", group: [{"name": "main", "state": state}]}
    return in_state("pending") | {"spec": {"nodeName": node}, "status": status}


def exited(code, **status):
    ended = [{"name": "main", "state": {"terminated": {"exitCode": code}}}]
    return in_state("failed") | {"status": FAILED | {"containerStatuses": ended, **status}}


def of_set(number, state):
    labels = {"moorage.dev/pod-set": str(number)}
    return in_state(state) | {"metadata": {"name": "p", "labels": labels}}


@pytest.mark.parametrize("lingering", [0, 1, 2])
def test_a_succeeded_item_counts_in_full_and_once_however_many_of_its_pods_remain(lingering):
    pods = [of_set(0, "running"), *[of_set(1, "succeeded")] * lingering]

    def verdict(min_available):
        owner = running(pod("p"), job("j", completions=2), min_available=min_available)
        return judge(owner, RUNNING, true("Complete"), after=999, pods=pods)

    assert verdict(3) == Healthy()
    assert verdict(4) == Broken(
        "expected pods 4 but found pods 3: none of its items makes any more pods"
    )


@pytest.mark.parametrize("dip", [10, 1000])
def test_grace_runs_from_the_dip_that_status_records(dip):
    owner = running(custom(), min_available=2)
    grace = Short(T0 + dip + 60, healing=True)
    assert judge(owner, {}, after=dip, had_all_pods=True, running=1) == grace
    since(owner, "Healing", dip)
    assert judge(owner, {}, after=dip + 59, running=1) == grace
    reason = judge(owner, {}, after=dip + 60, running=1).reason
    assert reason.startswith("expected pods 2 but found pods 1: Trainer x has not made them")
    assert judge(owner, {}, after=dip + 60, running=2) == Healthy()


def test_a_new_process_learns_from_the_counts_that_the_gang_had_all_pods():
    owner = running(custom(), min_available=3)
    owner.status.running, owner.status.pending = 2, 1
    assert not health.shows_all_pods(owner)
    owner.status.succeeded = 1
    assert health.shows_all_pods(owner)


def test_what_cannot_heal_gets_no_grace():
    verdict = judge(running(job("j")), true("Failed"), had_all_pods=True, pods=[exited(3)])
    assert verdict == Broken("Job j failed; pod p failed: container main exited with code 3")


@pytest.mark.parametrize(
    "slow", [starting("ContainerCreating"), starting(None, "initContainerStatuses")]
)
def test_pods_that_are_warming_up_at_the_deadline_get_one_extension(slow):
    owner, extended = running(custom()), Short(T0 + 570, warming_up=True)
    assert judge(owner, {}, after=269, pods=[slow]) == Short(T0 + 270)
    assert judge(owner, {}, after=270, pods=[slow]) == extended
    since(owner, "WarmingUp", 270)
    assert judge(owner, {}, after=569, pending=1) == extended
    reason = judge(owner, {}, after=570, pods=[slow]).reason
    assert reason.startswith("expected pods 1 but found pods 0: pod p")


def test_a_replacement_that_is_warming_up_extends_the_grace():
    owner = since(running(custom()), "Healing", 1000)
    verdict = judge(owner, {}, after=1060, pods=[starting("ContainerCreating")])
    assert verdict == Short(T0 + 1360, healing=True, warming_up=True)


@pytest.mark.parametrize(
    "stuck",
    [
        starting("ImagePullBackOff"),
        starting("ErrImagePull"),
        starting("CreateContainerConfigError"),
        starting("CrashLoopBackOff", "initContainerStatuses"),
        starting("ContainerCreating", node=None),
    ],
)
def test_a_pod_that_is_stuck_gets_no_extension(stuck):
    assert isinstance(judge(running(custom()), {}, after=270, pods=[stuck]), Broken)


def test_a_warm_up_of_zero_is_none():
    options = {"pods": [starting("ContainerCreating")], "policy": replace(POLICY, warmup=0)}
    assert isinstance(judge(running(custom()), {}, after=270, **options), Broken)


@pytest.mark.parametrize(
    ("codes", "fatal"),
    [
        ({}, False),
        ({"terminal_codes": {3}}, True),
        ({"terminal_codes": {4}}, False),
        ({"retryable_codes": {3}}, False),
        ({"retryable_codes": {4}}, True),
        ({"terminal_codes": {3}, "retryable_codes": {3}}, True),
    ],
)
def test_exit_codes_decide_between_a_requeue_and_the_end(codes, fatal):
    failed = exited(3)
    options = {"pods": [failed], "policy": replace(POLICY, **codes)}
    verdict = judge(running(pod("p")), failed["status"], **options)
    assert verdict.fatal is fatal
    assert verdict.reason.startswith("pod p failed: container main exited with code 3")


def test_a_terminal_code_ends_a_job_that_would_have_tried_again():
    policy = replace(POLICY, terminal_codes={3})
    assert judge(running(job("j")), {}, pods=[exited(3)], running=1, policy=policy).fatal


@pytest.mark.parametrize(
    "stopped",
    [
        exited(137, reason="Evicted"),
        exited(137, **true("DisruptionTarget")),
        exited(137) | {"metadata": {"name": "p", "deletionTimestamp": "now"}},
        exited(137) | {"spec": {"initContainers": [{"name": "main", "restartPolicy": "Always"}]}},
    ],
    ids=["evicted", "disrupted", "deleted", "sidecar"],
)
def test_the_exit_code_of_a_container_that_was_stopped_is_never_terminal(stopped):
    policy = replace(POLICY, retryable_codes={1})
    assert judge(running(job("j")), {}, pods=[stopped], running=1, policy=policy) == Healthy()


def whole_gang(template):
    """It needs all of its pods, and has been short of some since T0."""
    owner = running(template)
    owner.status.needs_all_pods = True
    since(owner, "Healing", 0)
    return owner


def test_earlier_successes_fill_no_place_in_a_job_that_has_more_pods_to_run():
    owner, done = whole_gang(job("j", completions=10, parallelism=2)), {"succeeded": 2}
    succeeded, past = [of_set(0, "succeeded")] * 2, health.AttemptPast(True, rolled=2)
    assert isinstance(judge(owner, done, after=60, pods=succeeded, past=past), Broken)
    one_runs = [*succeeded, of_set(0, "running")]
    assert judge(owner, done, after=60, pods=one_runs, past=past) == Healthy()
    assert judge(owner, {"succeeded": 3}, after=60, pods=succeeded, past=past) == Healthy()


def test_a_job_gets_the_time_of_its_own_back_off():
    failed, ended = of_set(0, "failed"), {"exitCode": 1, "finishedAt": DISPATCHED.isoformat()}
    failed["metadata"]["ownerReferences"] = [{"kind": "Job", "controller": True, "uid": "j"}]
    failed["status"]["containerStatuses"] = [{"name": "main", "state": {"terminated": ended}}]
    owner, past = whole_gang(job("j", backoffLimit=6)), health.AttemptPast(True)
    assert judge(owner, {}, after=60, pods=[failed] * 4, past=past) == Short(T0 + 140, True)


def test_a_deployment_whose_pods_keep_crashing_is_not_whole():
    crashing = of_set(0, "running") | {"spec": {"restartPolicy": "Always"}}
    waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
    crashing["status"]["containerStatuses"] = [{"name": "main", "state": waiting}]
    owner = whole_gang(custom("apps/v1", "Deployment"))
    verdict = judge(owner, {}, after=60, pods=[crashing], past=health.AttemptPast(True))
    assert verdict.reason == "expected pods 1 but found pods 0: pod p: CrashLoopBackOff"


def test_a_pull_is_progress_for_an_hour():
    owner, policy = running(custom()), replace(POLICY, pull_timeout=3600)
    pulling, broken = [starting("ContainerCreating")], [starting("ImagePullBackOff")]
    assert isinstance(judge(owner, {}, after=3800, pods=pulling, policy=policy), Short)
    assert isinstance(judge(owner, {}, after=3870, pods=pulling, policy=policy), Broken)
    assert isinstance(judge(owner, {}, after=570, pods=broken, policy=policy), Broken)


@pytest.mark.parametrize(("healed_at", "is_disrupted"), [(0, True), (T0 + 5, False)])
def test_a_disruption_excuses_no_failure_once_the_gang_has_healed(healed_at, is_disrupted):
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    drained = in_state("terminating")
    drained["status"]["conditions"] = [mark | {"lastTransitionTime": DISPATCHED.isoformat()}]
    past = health.AttemptPast(True, healed_at=healed_at, lost_pods=[drained])
    verdict = judge(running(job("j")), true("Failed"), after=90, past=past)
    assert verdict.is_disrupted == is_disrupted
