"""Reads an attempt from its pods, and tells the rank that failed from those it brought down."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from controller import Json
from reconcilers import pods
from reconcilers.task import ErrorKind, Observation, Phase, State, read_pod
from reconcilers.task.plugins._common import LINKED_PODS, REPORT_LAG_S, job_of, wait_until
from reconcilers.task.plugins.pytorch._build import CONTAINER
from reconcilers.task.plugins.pytorch._message import RankFailure, rank_failure
from reconcilers.times import earliest, seconds
from reconcilers.workloads import Outcome, index_ranges, rank_of, verdict_of

_SLOW_EXIT_S = 60.0  # a rank may close its connections long before it exits, as when it saves first


class _Node:
    """One pod, which torchrun calls a node."""

    def __init__(self, pod: Json, seen: Observation) -> None:
        self.name, self.index = pods.name_of(pod), (rank_of(pod) or (0,))[0]
        self.phase = read_pod(pod, seen, primary=CONTAINER, suffix=f" (node {self.index})")
        self._exit = pods.containers_in(pod, "terminated").get(CONTAINER, {})

    @property
    def exited_at(self) -> float:
        return seconds(self._exit.get("finishedAt"))

    @cached_property
    def rank(self) -> RankFailure:
        return rank_failure((self.phase.exit and self.phase.exit.log) or "")

    @property
    def is_victim(self) -> bool:
        return self.rank.lost_peer and self.phase.cause.code != "OOMKilled"


def phase(seen: Observation) -> Phase:
    # The exit of a pod that is being deleted is the deletion's doing, so it is read as it was.
    present = [_Node(pod, seen) for pod in seen.pods if not pods.is_terminating(pod)]
    lost = [_Node(pod, seen) for pod in seen.lost_pods]
    nodes = sorted((*present, *lost), key=lambda node: node.index)
    current = _deleted(seen, nodes, lost) or _failed(seen, nodes) or _unfailed(seen, nodes)
    linked = (log for node in nodes[:LINKED_PODS] for log in node.phase.logs)
    others = (log for log in linked if log not in current.logs)
    return replace(current, logs=(*others, *current.logs))


def _deleted(seen: Observation, nodes: Sequence[_Node], lost: Sequence[_Node]) -> Phase | None:
    """The Job's status also tells of a pod that had not started, or went while no manager ran."""
    gone = set(chain(*index_ranges(seen.obj, "failedIndexes"))) - {node.index for node in nodes}
    if not (gone := gone | {node.index for node in lost if not node.phase.ended}):
        return None
    message = f"the pod of node {min(gone)} was deleted by someone else"
    return Phase.retryable("ResourceDeletedExternally", message, ErrorKind.SYSTEM)


def _failed(seen: Observation, nodes: Sequence[_Node]) -> Phase | None:
    if not (failed := [node for node in nodes if node.phase.failed]):
        return None
    first = min(failed, key=lambda node: (node.is_victim, node.rank.time or node.exited_at))
    failure = first.phase.cause
    if first.rank.cause and failure.code == "Error":  # any other code says more than the rank can
        failure = replace(failure, message=first.rank.cause)
    message = f"{failure.message} (pod {first.name})"
    if any(node.phase.state is State.RUNNING for node in nodes):
        patience = _SLOW_EXIT_S if first.is_victim else REPORT_LAG_S
        if until := wait_until(first.exited_at, patience, seen.now):
            return Phase(State.RUNNING, f"waits for its other pods: {message}", recheck_at=until)
    exit = first.phase.exit and replace(first.phase.exit, log=first.rank.log or None)
    return replace(first.phase, failure=replace(failure, message=message), exit=exit)


def _unfailed(seen: Observation, nodes: Sequence[_Node]) -> Phase:
    verdict, count = verdict_of(job_of(seen)), seen.obj["spec"]["completions"]
    # While a sidecar outlives the program, the Job does not count its pod as complete.
    done = {node.index for node in nodes if node.phase.state is State.SUCCESS}
    done.update(*index_ranges(seen.obj, "completedIndexes"))
    unfinished = [node for node in nodes if not node.phase.ended]
    # A pod may exit with 0 and still have failed, so the Job's count alone is no success.
    if len(done) == count and not unfinished:
        return Phase(State.SUCCESS, exit=nodes[0].phase.exit if nodes else None)
    if verdict.outcome is Outcome.FAILED and not unfinished:
        return Phase.retryable("DownstreamSystemError", verdict.cause, ErrorKind.SYSTEM)
    recheck_at = earliest(*(node.phase.recheck_at for node in unfinished))
    if behind := [node for node in unfinished if node.phase.state is not State.RUNNING]:
        last = min(behind, key=lambda node: node.phase.state.value)
        reason = f"pod {last.name}: {last.phase.reason}"
        return Phase(last.phase.state, reason, recheck_at=recheck_at)
    if missing := count - len(done | {node.index for node in nodes}):
        return Phase(State.QUEUED, f"waits for the Job to create {missing} of {count} pods")
    return Phase(State.RUNNING)
