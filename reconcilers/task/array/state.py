"""One array in memory: what each pod event, decision and deadline means for it. No I/O.

Its cost follows events, and not the array's size. The status holds only the tally. Which members
run is read from the pods, so this state can be thrown away and rebuilt at any time. That is safe
because a pod is deleted only once its result is saved.
"""

import heapq
from collections import deque
from itertools import chain

from controller import Json
from controller.meta import is_controlled_by
from mappers.labels import ATTEMPT, INDEX, labels_of
from reconcilers.admission import Admit
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import BadSpec
from reconcilers.api.task import LogLink
from reconcilers.disruptions import disruption_of
from reconcilers.jobs.backoff import note_end
from reconcilers.jobs.kubelet_errors import KubeletErrors
from reconcilers.jobs.owned import before_it_was_stopped, is_stopped_by_deletion, uid_of
from reconcilers.jobs.queueing import set_time_limit
from reconcilers.pods import has_ended, is_terminating
from reconcilers.pods import phase as phase_of
from reconcilers.task import attempts
from reconcilers.task.array.cleanup import PodCleanup
from reconcilers.task.array.config import ArrayConfig, member_of, plugin
from reconcilers.task.array.members import Member, Members, MemberState
from reconcilers.task.array.tally import MOST_SYSTEM_RETRIES, End, Tally
from reconcilers.task.phases import ErrorKind, Failure, LogSource, Phase, State
from reconcilers.task.plugin import Attempt, Observation
from reconcilers.task.pod.links import links
from reconcilers.times import created_at, earliest

_QUEUED_AT_ONCE = 256  # members; enough for one cycle to fill what one round of pods has freed
_LINKS_KEPT = 20


class ArrayState:
    def __init__(
        self,
        array: Attempt,
        config: ArrayConfig,
        members: Members,
        *,
        has_files: bool = False,
        kubelet_errors: KubeletErrors | None = None,
    ) -> None:
        """Raises `BadSpec`."""
        task, selection = array.task, config.check(array)
        attempts.duration(task.spec.timeout, "timeout")
        self.array, self.config, self.members = array, config, members
        try:
            self.tally = Tally(config.size, task.status.array)
        except ValueError as error:
            raise BadSpec(f"{error}: submit the Task again") from None
        self.total = sum(map(len, selection))
        self.required = config.required(self.total)
        self.cleanup = PodCleanup(array.settings, members.pods)
        self.stopped = task.finished
        self.inbox: deque[tuple[Json, bool]] = deque()
        """The state of a pod, and whether it is gone."""
        self.disruptions: list[Failure] = []
        """Those that have not been reported yet."""
        self.unsaved: list[tuple[int, Json]] = []
        """The index and the pod of each result that is not saved yet."""
        self._has_files, self._kubelet_errors = has_files, kubelet_errors or KubeletErrors()
        self._due = (index for index in chain(*selection) if not self.tally.has_ended(index))
        self._deadlines: list[tuple[float, int]] = []
        self._deadline_of: dict[int, float] = {}
        self._counted: set[str] = set()  # the UIDs of pods whose result is in the tally
        self._links = {link.name + link.uri: link for link in task.status.logs or ()}

    @property
    def links(self) -> list[LogLink]:
        return list(self._links.values())

    @property
    def deadline(self) -> float | None:
        return self._deadlines[0][0] if self._deadlines else None

    @property
    def verdict(self) -> bool | None:
        """Whether the array has succeeded, or None if it is too early to say."""
        succeeded, failed = self.tally.counts[End.SUCCEEDED], self.tally.counts[End.FAILED]
        if succeeded + failed == self.total:
            return succeeded >= self.required
        return False if self.config.fail_fast and self.total - failed < self.required else None

    def process_events(self, now: float) -> None:
        while self.inbox:
            self._on_pod(*self.inbox.popleft(), now)
        while self._deadlines and self._deadlines[0][0] <= now:
            due, index = heapq.heappop(self._deadlines)
            if self._deadline_of.get(index) == due:
                del self._deadline_of[index]
                if member := self.members.by_state[MemberState.STARTED].get(index):
                    self._read(member, now)
        members = self.members
        for index, decision in members.pods.take_decisions(now):
            member = members.by_index[index]
            if isinstance(decision, Admit):
                state = MemberState.ADMITTED if members.tokens.take(member.id) else MemberState.DUE
                members.move(member, state, now)
            elif member.state in (MemberState.ADMITTED, MemberState.STARTED):  # else it has ended
                self._requeue(member, decision.reason, now)

    def queue_members(self, now: float) -> None:
        """Queue as many as may start. Each that is unfinished counts towards the parallelism."""
        members = self.members
        queued, due = members.by_state[MemberState.QUEUED], members.by_state[MemberState.DUE]
        while not self.stopped and (due or len(queued) < _QUEUED_AT_ONCE):  # retries go first
            if not due:
                full = 0 < (self.config.parallelism or 0) <= len(members.by_index)
                fresh = (index for index in self._due if index not in members.by_index)
                if full or (index := next(fresh, None)) is None:
                    return
                members.move(self._member(index), MemberState.DUE, now)
            if len(queued) >= members.tokens.free:
                members.tokens.wait(self.array.task.key)
                return
            members.move(next(iter(due.values())), MemberState.QUEUED, now)

    def started(self, member: Member, pod: Json, now: float) -> None:
        member.pod, self.cleanup.busy_at = pod, now
        if member.state is MemberState.ADMITTED:  # our clock may be ahead of the cluster's
            member.started_at = max(created_at(pod), member.since)
        else:  # an earlier manager has admitted it
            member.started_at = created_at(pod)
            set_time_limit(member.queue_status, self.members.pods.time_limit or 0, created_at(pod))
        self.members.move(member, MemberState.STARTED, now)
        self._read(member, now)

    def record_result(self, member: Member, phase: Phase, now: float) -> None:
        """One attempt of a member has ended."""
        index, failure, self.cleanup.busy_at = member.index, phase.failure, now
        ran_for = now - created_at(member.pod) if member.pod else 0.0
        reason = failure.requeue_reason if failure else None
        self.members.pods.note_end(member.queue_status, reason, ran_for)
        if failure is None:
            self.tally.end(index, End.SUCCEEDED)
        elif phase.state is State.RETRYABLE_FAILURE and self._has_budget(index, failure.kind):
            self.tally.count_failure(index, system=failure.kind == ErrorKind.SYSTEM)
            self.members.pods.requeues.append(failure.requeue_reason)
        else:
            # Without its own name, so that members that fail alike share a line.
            summary = failure.message.partition("\n\nTraceback")[0]
            cause = f"{failure.code}: {summary}".replace(member.attempt.name, "<member>")
            self.tally.end(index, End.FAILED, " ".join(cause.split()))
        if member.pod:
            self._count(index, member.pod)
        done = self.tally.has_ended(index) and (member.pod is None or has_ended(member.pod))
        self.members.move(member, None if done else MemberState.RESULT_UNSAVED, now)

    def stop(self, now: float) -> None:
        """Start nothing more, and record the members that were under way as aborted."""
        self.stopped = True
        for member in list(self.members.by_index.values()):
            is_running = member.state in (MemberState.STARTED, MemberState.READING)
            has_run = is_running or member.state is MemberState.RESULT_UNSAVED
            if has_run and not self.tally.has_ended(member.index):
                self.tally.end(member.index, End.ABORTED)
            if is_running:
                if member.pod:
                    self._count(member.index, member.pod)
                self.members.move(member, MemberState.RESULT_UNSAVED, now)
            elif member.state in (MemberState.DUE, MemberState.QUEUED, MemberState.ADMITTED):
                self.members.move(member, None, now)

    def suspend(self, now: float) -> None:
        """The members that run are stopped, and will run again."""
        self.members.pods.note_suspension()
        for member in list(self.members.by_state[MemberState.STARTED].values()):
            note_end(member.queue_status, RequeueReason.SUSPENDED, 0.0)
            self._requeue(member, RequeueReason.SUSPENDED, now)

    def set_timeout(self, timeout: str | None, now: float) -> None:
        """It holds for the members that run too."""
        if timeout != self.array.task.spec.timeout:
            self.array.task.spec.timeout = timeout
            for member in list(self.members.by_state[MemberState.STARTED].values()):
                self._read(member, now)

    def saved(self, now: float) -> None:
        """The tally is stored as it is now, so the pods that it accounts for may go."""
        unsaved, self.unsaved = self.unsaved, []
        for index, pod in unsaved:
            self.cleanup.release(pod)
            if has_ended(pod) and self.tally.has_ended(index):
                self.cleanup.keep(pod, succeeded=self.tally.has_succeeded(index))
            else:
                self.cleanup.deletions.delete(pod)
        for member in list(self.members.by_state[MemberState.RESULT_UNSAVED].values()):
            if member.pod is None or has_ended(member.pod):
                self._next_attempt(member, now)
            else:
                self._await_deletion(member, now)

    def give_back(self, cause: str, now: float) -> None:
        """The API server refuses members, so those that are admitted could use no capacity."""
        self.members.pods.pause(cause, now)
        for member in list(self.members.by_state[MemberState.ADMITTED].values()):
            self.members.move(member, MemberState.DUE, now)

    def _requeue(self, member: Member, reason: RequeueReason, now: float) -> None:
        """It runs again under the same number, and spends no retry."""
        self.members.pods.requeues.append(reason)
        if member.pod:
            self.cleanup.deletions.delete(member.pod)
        (self._await_deletion if member.pod else self._next_attempt)(member, now)

    def _member(self, index: int, disruptions: int = 0) -> Member:
        user, system = self.tally.failures(index)
        spec, settings = self.array.task.spec, self.array.settings
        interruptible = attempts.is_interruptible(spec, system + disruptions, settings)
        return Member(
            index, member_of(self.array, index, user + system, interruptible=interruptible)
        )

    def _has_budget(self, index: int, kind: ErrorKind) -> bool:
        user, system = self.tally.failures(index)
        if kind == ErrorKind.SYSTEM:
            return system < min(self.array.settings.system_retries, MOST_SYSTEM_RETRIES)
        return user < (self.array.task.spec.retries or 0)

    def _on_pod(self, pod: Json, gone: bool, now: float) -> None:
        label = labels_of(pod).get(INDEX, "")
        if not (label.isdecimal() and int(label) < self.config.size):
            return
        if not is_controlled_by(pod, self.array.task):
            return
        index, uid = int(label), uid_of(pod)
        member = self.members.by_index.get(index)
        if member and member.pod and uid_of(member.pod) == uid:
            self._update(member, pod, gone, now)
        elif not gone and uid not in self._counted:
            self._adopt(index, pod, now)
        if gone:
            self._counted.discard(uid)
            self.cleanup.deletions.cancel(pod)

    def _adopt(self, index: int, pod: Json, now: float) -> None:
        """A pod of an earlier manager, or of a create whose answer was lost."""
        member = self.members.by_index.get(index)
        if member is None and not self.tally.has_ended(index):
            member = self._member(index)
        if (
            self.stopped
            or not member
            or member.pod
            or member.state is MemberState.READING
            or member.attempt.name != pod["metadata"]["name"]
        ):
            self._count(index, pod)
            if not has_ended(pod) and not (member and member.pod):  # wait for it to stop
                if member:
                    self.members.move(member, None, now)
                retry = labels_of(pod).get(ATTEMPT, "")
                earlier = member_of(
                    self.array, index, int(retry) if retry.isdecimal() else 0, interruptible=False
                )
                self.members.move(Member(index, earlier, pod=pod), MemberState.RESULT_UNSAVED, now)
        elif _is_being_stopped(pod) and (earlier_state := self._had_succeeded(member, pod, now)):
            self.started(member, earlier_state, now)
        elif _is_being_stopped(pod):  # we may have evicted it, so it spends no retry
            member.pod = pod
            self._await_deletion(member, now)
        else:
            self.started(member, pod, now)

    def _had_succeeded(self, member: Member, pod: Json, now: float) -> Json | None:
        """The pod before its deletion, if by then only helpers were still running."""
        state = before_it_was_stopped(pod)
        phase = state and plugin.phase(Observation(member.attempt, state, [state], now))
        return state if phase and phase.state is State.SUCCESS else None

    def _update(self, member: Member, pod: Json, gone: bool, now: float) -> None:
        member.pod = pod
        finished = phase_of(pod) == "Succeeded" and not (gone or is_terminating(pod))
        if member.state is MemberState.STARTED and (gone or _is_being_stopped(pod)):
            found, deleted = disruption_of(pod), attempts.deleted_by_others("its pod", is_gone=gone)
            self._ended(member, Phase.disrupted(found) if found else deleted, now)
        elif member.state is MemberState.STARTED:
            self._read(member, now)
        elif member.state is MemberState.STOPPING and uid_of(pod) not in self._counted and finished:
            self.cleanup.deletions.cancel(pod)  # it has succeeded just before its eviction
            self._read(member, now)
        if gone:
            member.pod = None
            if member.state is MemberState.STOPPING:
                self._next_attempt(member, now)

    def _read(self, member: Member, now: float) -> None:
        assert member.pod
        seen = Observation(
            member.attempt, member.pod, [member.pod], now, (), self._kubelet_errors, member.since
        )
        phase = member.shown = plugin.phase(seen)
        if phase.state in (State.RUNNING, State.SUCCESS):
            self.members.pods.note_start()
        limit = attempts.deadline(self.array.task, member.queue_status, member.started_at)
        timeout_at, timeout = limit or (None, "")
        if timeout_at and now >= timeout_at and not phase.ended:
            phase = Phase.retryable("Timeout", f"it took longer than {timeout}")
        deadline = earliest(phase.recheck_at, timeout_at)
        self._link(member, phase, now)
        if phase.ended:
            self._ended(member, phase, now)
        elif deadline and deadline != self._deadline_of.get(member.index):
            self._deadline_of[member.index] = deadline
            heapq.heappush(self._deadlines, (deadline, member.index))

    def _ended(self, member: Member, phase: Phase, now: float) -> None:
        if phase.failed and phase.cause.requeue_reason is RequeueReason.DISRUPTED:
            ran_for = now - member.since
            self.members.pods.note_end(member.queue_status, RequeueReason.DISRUPTED, ran_for)
            self.disruptions.append(phase.cause)
            self._requeue(member, RequeueReason.DISRUPTED, now)
        elif self._has_files and not self.stopped:
            member.unread = phase
            self.members.move(member, MemberState.READING, now)
        else:
            self.record_result(member, phase, now)

    def _link(self, member: Member, phase: Phase, now: float) -> None:
        """The first members to run are linked, and those that fail take their places."""
        if phase.failed or len(self._links) < _LINKS_KEPT:
            retry = f"-{member.attempt.number}" if member.attempt.number else ""
            suffix = f" #{self.array.number}-{member.index}{retry}"
            sources = [LogSource(each.pod, each.container, suffix) for each in phase.logs]
            for link in links(sources, member.attempt, member.since // 1):
                if phase.failed:  # to the end, which is the last to be dropped
                    self._links.pop(link.name + link.uri, None)
                self._links[link.name + link.uri] = link
            for key in list(self._links)[:-_LINKS_KEPT]:
                del self._links[key]

    def _count(self, index: int, pod: Json) -> None:
        self._counted.add(uid_of(pod))
        self.unsaved.append((index, pod))

    def _await_deletion(self, member: Member, now: float) -> None:
        assert member.pod
        self.cleanup.release(member.pod)
        self.cleanup.deletions.force_later(member.pod, now)
        self.members.move(member, MemberState.STOPPING, now)

    def _next_attempt(self, member: Member, now: float) -> None:
        self.members.move(member, None, now)
        if not self.stopped and not self.tally.has_ended(member.index):
            successor = self._member(member.index, member.queue_status.disruptions or 0)
            successor.queue_status = member.queue_status
            self.members.move(successor, MemberState.DUE, now)


def _is_being_stopped(pod: Json) -> bool:
    return is_stopped_by_deletion(pod) or (is_terminating(pod) and not has_ended(pod))
