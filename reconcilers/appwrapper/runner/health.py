"""How a running attempt is doing: a pure function of its objects, its pods and the time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from controller import Json
from controller.meta import find_condition
from mappers.labels import APPWRAPPER_NAMESPACE, PLACED_AT, POD_SET, RUN, annotations_of, labels_of
from reconcilers.api.appwrapper import AppWrapper, EndedItem, Ending
from reconcilers.api.codes import HEALING, WARMING_UP, WrapperStep
from reconcilers.appwrapper.items import Wrapped, has_pod_template
from reconcilers.appwrapper.runner.policy import Policy
from reconcilers.disruptions import latest_disruption
from reconcilers.jobs.kubelet_errors import KubeletErrors
from reconcilers.jobs.owned import owner_uids
from reconcilers.pods import (
    POD,
    containers_in,
    describe_failure,
    disruption,
    failed_containers,
    is_gated,
    is_terminating,
    is_warming_up,
    name_of,
    phase,
    why_not_running,
)
from reconcilers.times import created_at, seconds
from reconcilers.workloads import JOB_TRACKING, Progress, workload_of

_LAG_S = 60.0  # for a workload's controller to notice that it has lost a pod
_JOB_PAUSE_S, _LONGEST_JOB_PAUSE_S = 10.0, 600.0
_UNREAD = Progress(0, 0)


class PodCounts(NamedTuple):
    pending: int = 0
    running: int = 0
    failed: int = 0
    succeeded: int = 0
    terminating: int = 0


@dataclass(frozen=True)
class Observed:
    item: Wrapped
    ended: EndedItem | None = None
    progress: list[Progress] | None = None
    """Of its live object, if that is of a known kind."""

    def pod_sets(self) -> list[tuple[int, Progress]]:
        """The size that each was admitted with, and how far it has come."""
        sizes = [each.count for each in self.item.readable_pod_sets()]
        if self.progress is not None and len(self.progress) == len(sizes):
            return list(zip(sizes, self.progress, strict=True))
        return [(size, Progress(remaining=size, expected=0)) for size in sizes]

    @property
    def succeeded(self) -> bool:
        return self.ended is not None and self.ended.outcome == Ending.SUCCEEDED


@dataclass(slots=True)
class AttemptPast:
    """What this process knows of an attempt beyond its status."""

    had_all_pods: bool
    """Whether it has ever had the pods that are expected."""
    first_seen: float = 0.0
    healed_at: float = 0.0
    """When it last became whole again."""
    rolled: int = 0
    lost_pods: Sequence[Json] = ()
    """Those that the cluster has taken away."""
    kubelet_errors: KubeletErrors = field(default_factory=KubeletErrors)


@dataclass(frozen=True)
class Completed:
    pass


@dataclass(frozen=True)
class Broken:
    reason: str
    fatal: bool = False
    is_disrupted: bool = False


@dataclass(frozen=True)
class Healthy:
    pass


@dataclass(frozen=True)
class Short:
    """It has too few pods, and until when that is tolerated."""

    until: float
    healing: bool = False
    warming_up: bool = False


Health: TypeAlias = Completed | Broken | Healthy | Short


def pods_of_attempt(wrapper: AppWrapper, labelled: Iterable[Json]) -> list[Json]:
    """Of the pods in its namespace with its name label, those of no earlier attempt."""

    def counts(pod: Json) -> bool:
        labels = labels_of(pod)
        if RUN in labels:
            return labels[RUN] == wrapper.run
        return created_at(pod) >= seconds(wrapper.status.dispatch_timestamp) and (
            APPWRAPPER_NAMESPACE in labels or phase(pod) in ("Running", "Succeeded")
        )

    return list(filter(counts, labelled))


def count(pods: Iterable[Json]) -> PodCounts:
    totals = dict.fromkeys(PodCounts._fields, 0)
    for pod in pods:
        state = "terminating" if is_terminating(pod) else phase(pod).lower()
        totals[state if state in totals else "pending"] += 1
    return PodCounts(**totals)


def judge(
    wrapper: AppWrapper,
    observed: Sequence[Observed],
    pods: Sequence[Json],
    past: AttemptPast,
    policy: Policy,
    now: float,
) -> Health:
    counts = count(pods)
    found, expected = _census(wrapper, observed, pods)
    can_do_without = 0 < wrapper.min_available <= found + counts.pending
    losses = [
        each.ended
        for each in observed
        if each.ended and each.ended.outcome != Ending.SUCCEEDED
        if not (can_do_without and _is_dispensable(each.item, each.ended))
    ]
    if not losses and _is_complete(wrapper, observed, counts):
        return Completed()
    if wrapper.min_available < 0:
        return Healthy()
    failed = [pod for pod in pods if _failed_by_itself(pod)]
    for pod in failed:
        if any(policy.is_terminal(ended["exitCode"]) for _, ended in failed_containers(pod)):
            return Broken(f"{describe_failure(pod)}, which is not to be retried", fatal=True)
    if losses:
        loss = losses[0]
        explained = loss.kind == "Pod" or loss.outcome == Ending.DELETED or not failed
        cause = f"{loss.reason}" if explained else f"{loss.reason}; {describe_failure(failed[0])}"
    elif found >= expected or (_needs_all(wrapper) and rolled(observed) > past.rolled):
        return Healthy()
    elif tolerated := _grace_period(wrapper, pods, policy, past, now):
        return tolerated
    else:
        why = _why_short(observed, pods, past.kubelet_errors)
        cause = f"expected pods {expected} but found pods {found}: {why}"
    # A disruption explains what follows within the grace, and always the end of that very pod.
    lost, since = [*pods, *past.lost_pods], now - policy.failure_grace - policy.warmup - _LAG_S
    since = max(since, past.healed_at // 1)
    ended_item = (losses[0].kind, losses[0].name) if losses else None
    own = [pod for pod in lost if ("Pod", name_of(pod)) == ended_item]
    if taken := latest_disruption(own, 0) or latest_disruption(lost, since):
        return Broken(taken.message if own else f"{taken.message}; {cause}", is_disrupted=True)
    return Broken(cause)


def rolled(observed: Sequence[Observed]) -> int:
    """The successes of Jobs that work through many pods, which may never be seen to run."""
    return sum(p.succeeded for each in observed for p in each.progress or () if p.is_rolling)


def shows_all_pods(wrapper: AppWrapper) -> bool:
    """By the saved status, which is all that a new process knows of the attempt's past."""
    status = wrapper.status
    credited = sum(ended.pods or 0 for ended in status.ended_items or ())
    # Status does not say whose pods it counts, so some may count twice. At worst it gets more time.
    found = (status.running or 0) + (status.succeeded or 0) + credited
    if _needs_all(wrapper):
        return bool(found and status.started)
    return found >= max(1, wrapper.min_available)


def _needs_all(wrapper: AppWrapper) -> bool:
    is_unset = wrapper.spec.scheduling_spec.min_available is None
    return is_unset and bool(wrapper.status.needs_all_pods)


def _census(
    wrapper: AppWrapper, observed: Sequence[Observed], pods: Sequence[Json]
) -> tuple[int, int]:
    """How many pods are running or have succeeded, and how many should."""
    by_set: dict[str | None, list[Json]] = defaultdict(list)
    for pod in pods:
        by_set[labels_of(pod).get(POD_SET)].append(pod)
    found = sum(each.ended.pods or 0 for each in observed if each.ended)
    whole = wanted = 0
    sets = ((each, *pod_set) for each in observed for pod_set in each.pod_sets())
    for number, (each, size, progress) in enumerate(sets):
        own, due = by_set.pop(str(number), []), min(progress.expected, size)
        found += 0 if each.succeeded else _present(own, progress)
        own = [pod for pod in own if not _is_crash_looping(pod)]
        whole += min(count(own).running if progress.is_rolling else _present(own, progress), due)
        wanted += due
    found += _present([pod for others in by_set.values() for pod in others], _UNREAD)
    if wrapper.min_available > 0:
        return found, wrapper.min_available
    if wanted and _needs_all(wrapper):
        return whole, wanted
    return found, 1 if wanted or not _is_all_known(observed) else 0


def _present(pods: Sequence[Json], progress: Progress) -> int:
    """Successes count by the workload's own status too, since their pods may have been removed."""
    counts = count(pods)
    uncounted = count(p for p in pods if JOB_TRACKING in p["metadata"].get("finalizers", ()))
    succeeded = max(counts.succeeded, progress.succeeded + uncounted.succeeded)
    return max(counts.running + succeeded, progress.present)


def _is_crash_looping(pod: Json) -> bool:
    """With another restart policy, its workload has a limit of its own on that."""
    reasons = (each.get("reason") for each in containers_in(pod, "waiting").values())
    return pod["spec"].get("restartPolicy") == "Always" and "CrashLoopBackOff" in reasons


def _is_all_known(observed: Sequence[Observed]) -> bool:
    """Whether there are workloads, and each has said how many pods it needs."""
    workloads = [e for e in observed if e.progress is not None or has_pod_template(e.item.template)]
    return bool(workloads) and all(each.ended or each.progress is not None for each in workloads)


def _why_short(observed: Sequence[Observed], pods: Sequence[Json], errors: KubeletErrors) -> str:
    for pod in pods:
        if phase(pod) == "Pending" and (error := errors.setup_error(pod)):
            return f"pod {name_of(pod)}: {error.reason}: {error.message}"
    if said := next(filter(None, map(why_not_running, pods)), None):
        return said
    if stopping := next(filter(is_terminating, pods), None):
        return f"pod {name_of(stopping)} is being deleted"
    for item in (each.item for each in observed if not each.ended):
        if item.kind.name != POD.name and has_pod_template(item.template):
            return f"{item} has not made them: see its Events, and check that its controller runs"
    return "none of its items makes any more pods"


def _grace_period(
    wrapper: AppWrapper, pods: Sequence[Json], policy: Policy, past: AttemptPast, now: float
) -> Short | None:
    """None once it is over. It counts from a stored condition, so a restart does not renew it."""
    status = wrapper.status
    shortage = find_condition(status.conditions, HEALING)
    healing = past.had_all_pods or shortage is not None
    if healing:
        deadline = (
            seconds(shortage.last_transition_time) if shortage else now
        ) + policy.failure_grace
    else:
        deadline = _free_to_start_at(wrapper, pods, past) + wrapper.requeuing.time_in_seconds
    if _needs_all(wrapper) and (retry_at := _next_retry_of_a_job(pods)):
        deadline = max(deadline, retry_at + policy.failure_grace)
    if now < deadline:
        return Short(deadline, healing)
    extended = find_condition(status.conditions, WARMING_UP) or any(map(is_warming_up, pods))
    if extended and now < deadline + policy.warmup:
        return Short(deadline + policy.warmup, healing, warming_up=True)
    starting = [pod for pod in pods if phase(pod) == "Pending"]
    is_pulling = all(_is_pulling(pod, past.kubelet_errors) for pod in starting)
    if starting and is_pulling and now < deadline + policy.pull_timeout:
        return Short(min(now + _LAG_S, deadline + policy.pull_timeout), healing, warming_up=True)
    return None


def _is_pulling(pod: Json, errors: KubeletErrors) -> bool:
    is_reported = bool(containers_in(pod, "waiting"))
    return is_reported and is_warming_up(pod) and not errors.setup_error(pod)


def _next_retry_of_a_job(pods: Sequence[Json]) -> float | None:
    """The Job controller replaces a failed pod after a pause that doubles with each failure."""
    failed = [pod for pod in pods if _failed_by_itself(pod) and owner_uids(pod, "Job")]
    exits = (each for pod in failed for each in containers_in(pod, "terminated").values())
    last = max((seconds(each.get("finishedAt")) for each in exits), default=0.0)
    pause = _JOB_PAUSE_S * 2.0 ** min(len(failed) - 1, 32)
    return last + min(pause, _LONGEST_JOB_PAUSE_S) if last else None


def _free_to_start_at(wrapper: AppWrapper, pods: Sequence[Json], past: AttemptPast) -> float:
    """The time until its objects exist and its gates open is ours: we may have been down."""
    status = wrapper.status
    times = [each.time for each in status.transitions[-1:] if each.step == WrapperStep.CREATED]
    opened = sorted(filter(None, (seconds(annotations_of(pod).get(PLACED_AT)) for pod in pods)))
    return max(
        *map(seconds, [status.dispatch_timestamp, *times]),
        *opened[: max(1, wrapper.min_available)],
        past.first_seen if any(map(is_gated, pods)) else 0.0,
    )


def _failed_by_itself(pod: Json) -> bool:
    """The exit code of a pod that was evicted or deleted says nothing about the program."""
    stopped = is_terminating(pod) or bool(disruption(pod))
    return phase(pod) == "Failed" and not stopped and not pod["status"].get("reason")


def _is_dispensable(item: Wrapped, ended: EndedItem) -> bool:
    return item.kind.name == "Pod" and ended.outcome == Ending.FAILED and not item.completion_keys


def _is_complete(wrapper: AppWrapper, observed: Sequence[Observed], counts: PodCounts) -> bool:
    open_items = [each.item for each in observed if each.ended is None]
    if any(workload_of(item.template) or item.completion_keys for item in open_items):
        return False
    # What is still open has no verdict. If it runs no pods either, the known workloads decide.
    if any(workload_of(each.item.template) for each in observed) and not any(
        has_pod_template(item.template) for item in open_items
    ):
        return True
    if counts.succeeded == 0 or counts.succeeded < sum(counts):
        return False
    keyed = any(each.item.completion_keys for each in observed)
    return keyed or 0 <= wrapper.min_available <= counts.succeeded
