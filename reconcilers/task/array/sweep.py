"""One array in memory: what each pod event, decision and deadline means for it. No I/O.

Its cost follows events, and not the array's size. The status holds only the tally. Which members
run is read from the pods, so a sweep can be thrown away and rebuilt at any time. That is safe
because a pod is deleted only once its verdict is saved.
"""

import heapq
from collections import deque
from datetime import datetime
from itertools import chain

from controller import Json
from controller.meta import is_controlled_by
from mappers.labels import ATTEMPT, INDEX, labels_of
from reconcilers.admission import Admit, Evict, Wait
from reconcilers.api.job import BadSpec
from reconcilers.api.task import LogLink
from reconcilers.jobs.metrics import Requeue
from reconcilers.pods import container_statuses, has_ended, is_terminating
from reconcilers.pods import phase as phase_of
from reconcilers.task import attempts
from reconcilers.task.array.config import FINALIZER, ArrayConfig, member_of, plugin
from reconcilers.task.array.members import Is, Member, Members
from reconcilers.task.array.pool import Pool
from reconcilers.task.array.tally import MOST_SYSTEM_RETRIES, End, Tally
from reconcilers.task.metrics import requeue_after
from reconcilers.task.phases import ErrorKind, LogSource, Phase, State
from reconcilers.task.plugin import Attempt, Observation
from reconcilers.task.pod.links import links

_QUEUED_AT_ONCE = 256  # members; enough for a pass to fill the room that one round of pods left
_LINKS_KEPT = 20
_LULL_S, _MOST_SPENT = 1.0, 1000


class Sweep:
    def __init__(
        self,
        array: Attempt,
        config: ArrayConfig,
        members: Members,
        pool: Pool,
        *,
        has_files: bool = False,
    ) -> None:
        """Raises `BadSpec`."""
        task, selection = array.task, config.check(array)
        self.array, self.config, self.members, self._pool = array, config, members, pool
        try:
            self.tally = Tally(config.size, task.status.array)
        except ValueError as error:
            raise BadSpec(f"{error}: submit the Task again") from None
        self.total = sum(map(len, selection))
        self.required = config.required(self.total)
        self._has_files = has_files
        self._timeout = attempts.duration(task.spec.timeout, "timeout")
        self._due = (index for index in chain(*selection) if not self.tally.has_ended(index))
        self._deadlines: list[tuple[float, int]] = []
        self._deadline_of: dict[int, float] = {}
        self._settled: set[str] = set()
        self._unsaved: list[tuple[int, Json]] = []
        self._kept: dict[bool, deque[Json]] = {True: deque(), False: deque()}
        self._links = {link.name + link.uri: link for link in task.status.logs or ()}
        self.inbox: deque[tuple[Json, bool]] = deque()
        """The state of a pod, and whether it is gone."""
        self._busy_at = float("-inf")
        self.spent: dict[str, Json] = {}
        """Pods that have ended, and for whose deletion no one waits."""
        self.to_delete: dict[str, Json] = {}
        self.to_force: dict[str, Json] = {}
        self.to_unpin: dict[str, Json] = {}
        """Pods that no longer need our finalizer. All four are by UID."""
        self.requeues: list[Requeue] = []
        """To be counted after the next save."""
        self.wait: Wait | None = None
        self.stopped = task.finished

    @property
    def links(self) -> list[LogLink]:
        return list(self._links.values())

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    @property
    def has_chores(self) -> bool:
        return bool(self.to_delete or self.to_force or self.to_unpin or self.spent)

    def chores_at(self, now: float) -> float:
        return now if self.to_delete or self.to_force or self.to_unpin else self.clear_at(now)

    def clear_at(self, now: float) -> float:
        """Deletions compete with the members' starts for the server, so they wait for a lull."""
        lull = self._busy_at + _LULL_S
        can_wait = len(self.spent) <= _MOST_SPENT and self._busy_at <= now < lull
        is_charged = self.members.charges_ended_pods(self.array.task.metadata.namespace)
        return lull if can_wait and not is_charged else now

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

    def catch_up(self, now: float) -> None:
        while self.inbox:
            self._see(*self.inbox.popleft(), now)
        while self._deadlines and self._deadlines[0][0] <= now:
            due, index = heapq.heappop(self._deadlines)
            if self._deadline_of.get(index) == due:
                del self._deadline_of[index]
                self._at_deadline(self.members.by_index.get(index), now)
        while self.members.news:
            if member := self.members.by_index.get(self.members.news.pop()):
                self._hear(member, now)

    def top_up(self, now: float) -> None:
        """Put claims for as many members as may start. Each unfinished one takes a slot."""
        members = self.members
        queued, idle = members.that_are[Is.QUEUED], members.that_are[Is.IDLE]
        while not self.stopped and (idle or len(queued) < _QUEUED_AT_ONCE):  # retries go first
            if not idle:
                full = 0 < (self.config.parallelism or 0) <= len(members.by_index)
                fresh = (index for index in self._due if index not in members.by_index)
                if full or (index := next(fresh, None)) is None:
                    return
                members.move(self._member(index), Is.IDLE, now)
            if len(queued) >= self._pool.free:
                self._pool.wait(self.array.task.key)
                return
            members.move(next(iter(idle.values())), Is.QUEUED, now)

    def started(self, member: Member, pod: Json, now: float) -> None:
        member.pod, self._busy_at = pod, now
        self.members.move(member, Is.STARTED, now)
        self._read(member, now)

    def judge(self, member: Member, phase: Phase, now: float) -> None:
        """One attempt of a member has ended."""
        index, failure, self._busy_at = member.index, phase.failure, now
        if member.state is Is.ADMITTED:
            member.pause = attempts.pause_after_refusals(member.attempt.number + 1)
        if failure is None:
            self.tally.end(index, End.SUCCEEDED)
        elif phase.state is State.RETRYABLE_FAILURE and self._has_budget(index, failure.kind):
            self.tally.count_failure(index, system=failure.kind == ErrorKind.SYSTEM)
            self.requeues.append(requeue_after(failure))
        else:
            # Without its own name, so that members that fail alike share a line.
            gist = failure.message.partition("\n\nTraceback")[0]
            cause = f"{failure.code}: {gist}".replace(member.attempt.name, "<member>")
            self.tally.end(index, End.FAILED, " ".join(cause.split()))
        if member.pod:
            self._settle(index, member.pod)
        done = self.tally.has_ended(index) and (member.pod is None or has_ended(member.pod))
        self.members.move(member, None if done else Is.JUDGED, now)

    def stop(self, now: float) -> None:
        """Start nothing more, and record the members that were under way as aborted."""
        self.stopped = True
        for member in list(self.members.by_index.values()):
            unjudged = member.state in (Is.STARTED, Is.READING)
            if (unjudged or member.state is Is.JUDGED) and not self.tally.has_ended(member.index):
                self.tally.end(member.index, End.ABORTED)
            if unjudged:
                if member.pod:
                    self._settle(member.index, member.pod)
                self.members.move(member, Is.JUDGED, now)
            elif member.state in (Is.IDLE, Is.QUEUED, Is.ADMITTED):
                self.members.move(member, None, now)

    def close(self) -> None:
        self.stopped = True
        self.members.close()

    def saved(self, now: float) -> None:
        """The tally is stored as it is now, so the pods that it accounts for may go."""
        settings = self.array.settings.array
        unsaved, self._unsaved = self._unsaved, []
        for index, pod in unsaved:
            self._unpin(pod)
            if has_ended(pod) and self.tally.has_ended(index):
                succeeded = self.tally.has_succeeded(index)
                (kept := self._kept[succeeded]).append(pod)
                if len(kept) > (settings.kept_succeeded if succeeded else settings.kept_failed):
                    oldest = kept.popleft()
                    self.spent[_uid(oldest)] = oldest
            else:
                self.to_delete[_uid(pod)] = pod
        for member in list(self.members.that_are[Is.JUDGED].values()):
            if member.pod is None or has_ended(member.pod):
                self._next_attempt(member, now)
            else:
                self._leave(member, now)

    def _member(self, index: int) -> Member:
        user, system = self.tally.failures(index)
        spec, settings = self.array.task.spec, self.array.settings
        interruptible = attempts.is_interruptible(spec, system, settings)
        return Member(
            index, member_of(self.array, index, user + system, interruptible=interruptible)
        )

    def _has_budget(self, index: int, kind: ErrorKind) -> bool:
        user, system = self.tally.failures(index)
        if kind == ErrorKind.SYSTEM:
            return system < min(self.array.settings.system_retries, MOST_SYSTEM_RETRIES)
        return user < (self.array.task.spec.retries or 0)

    def _see(self, pod: Json, gone: bool, now: float) -> None:
        label = labels_of(pod).get(INDEX, "")
        if not (label.isdecimal() and int(label) < self.config.size):
            return
        if not is_controlled_by(pod, self.array.task):
            return
        index, uid = int(label), _uid(pod)
        member = self.members.by_index.get(index)
        if member and member.pod and _uid(member.pod) == uid:
            self._update(member, pod, gone, now)
        elif not gone and uid not in self._settled:
            self._adopt(index, pod, now)
        if gone:
            self._settled.discard(uid)

    def _adopt(self, index: int, pod: Json, now: float) -> None:
        """A pod of an earlier manager, or of a create whose answer was lost."""
        member = self.members.by_index.get(index)
        if member is None and not self.tally.has_ended(index):
            member = self._member(index)
        if (
            self.stopped
            or not member
            or member.pod
            or member.state is Is.READING
            or member.attempt.name != pod["metadata"]["name"]
        ):
            self._settle(index, pod)
            if not has_ended(pod) and not (member and member.pod):  # wait for it to stop
                if member:
                    self.members.move(member, None, now)
                retry = labels_of(pod).get(ATTEMPT, "")
                earlier = member_of(
                    self.array, index, int(retry) if retry.isdecimal() else 0, interruptible=False
                )
                self.members.move(Member(index, earlier, pod=pod), Is.JUDGED, now)
        elif _is_being_stopped(pod):  # perhaps by us, for a preemption, so no one is blamed
            member.pod = pod
            self._leave(member, now)
        else:
            self.started(member, pod, now)

    def _update(self, member: Member, pod: Json, gone: bool, now: float) -> None:
        member.pod = pod
        finished = phase_of(pod) == "Succeeded" and not (gone or is_terminating(pod))
        if member.state is Is.STARTED and (gone or _is_being_stopped(pod)):
            code = "ResourceDeletedExternally" if gone else "UnexpectedObjectDeletion"
            message = "its pod was deleted by someone else"
            self._ended(member, Phase.retryable(code, message, ErrorKind.SYSTEM), now)
        elif member.state is Is.STARTED:
            self._read(member, now)
        elif member.state is Is.LEAVING and _uid(pod) not in self._settled and finished:
            self.to_delete.pop(_uid(pod), None)  # it was just ahead of its preemption
            self._read(member, now)
        if gone:
            member.pod = None
            if member.state is Is.LEAVING:
                self._next_attempt(member, now)

    def _read(self, member: Member, now: float) -> None:
        assert member.pod
        phase = plugin.phase(Observation(member.attempt, member.pod, [member.pod], now))
        deadline = phase.recheck_at
        if self._timeout:
            created = datetime.fromisoformat(member.pod["metadata"]["creationTimestamp"])
            limit = created.timestamp() + 1 + self._timeout  # stored times are rounded down
            deadline = min(deadline or limit, limit)
            if now >= limit and not phase.ended:
                phase = Phase.retryable(
                    "Timeout", f"it took longer than {self.array.task.spec.timeout}"
                )
        self._link(member, phase, now)
        if phase.ended:
            self._ended(member, phase, now)
        elif deadline:
            self._wake_at(member, deadline)

    def _ended(self, member: Member, phase: Phase, now: float) -> None:
        if self._has_files and not self.stopped:
            member.unread = phase
            self.members.move(member, Is.READING, now)
        else:
            self.judge(member, phase, now)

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

    def _hear(self, member: Member, now: float) -> None:
        match self.members.decision(member), member.state:
            case Admit(), Is.QUEUED:
                self.wait = self.members.holding_since = None
                self.members.move(
                    member, Is.ADMITTED if self._pool.take(member.id) else Is.IDLE, now
                )
            case Wait() as wait, Is.QUEUED:
                self.wait = wait
                if wait.holding_since:
                    self.members.holding_since = wait.holding_since
                    self.members.claim(member)
            case Evict() as eviction, Is.ADMITTED:
                self.requeues.append(Requeue(eviction.reason))
                self._next_attempt(member, now)
            case Evict() as eviction, Is.STARTED if member.pod:
                self.requeues.append(Requeue(eviction.reason))
                member.pause = attempts.LONGEST_PAUSE_S if eviction.reason == "Stranded" else 0.0
                self.to_delete[_uid(member.pod)] = member.pod
                self._leave(member, now)

    def _settle(self, index: int, pod: Json) -> None:
        self._settled.add(_uid(pod))
        self._unsaved.append((index, pod))

    def _unpin(self, pod: Json) -> None:
        if FINALIZER in pod["metadata"].get("finalizers", ()):
            self.to_unpin[_uid(pod)] = pod

    def _leave(self, member: Member, now: float) -> None:
        assert member.pod
        self._unpin(member.pod)
        self.members.move(member, Is.LEAVING, now)
        self._wake_at(member, now + self.array.settings.force_deletion_after)

    def _next_attempt(self, member: Member, now: float) -> None:
        self.members.move(member, None, now)
        if not self.stopped and not self.tally.has_ended(member.index):
            successor = self._member(member.index)
            successor.not_before = now + member.pause if member.pause else 0.0
            self.members.move(successor, Is.IDLE, now)

    def _wake_at(self, member: Member, time: float) -> None:
        if self._deadline_of.get(member.index) != time:
            self._deadline_of[member.index] = time
            heapq.heappush(self._deadlines, (time, member.index))

    def _at_deadline(self, member: Member | None, now: float) -> None:
        if member and member.pod and member.state is Is.LEAVING:
            self.to_force[_uid(member.pod)] = member.pod
        elif member and member.state is Is.STARTED:
            self._read(member, now)


def _uid(pod: Json) -> str:
    return str(pod["metadata"]["uid"])


def _is_being_stopped(pod: Json) -> bool:
    """A pod that had already ended is given no grace period, and its exit still counts."""
    graceful = pod["metadata"].get("deletionGracePeriodSeconds")
    if not is_terminating(pod):
        return False
    # Its node takes the grace period away once it has stopped it, but the times still tell.
    ends = (
        s.get("state", {}).get("terminated", {}).get("finishedAt") for s in container_statuses(pod)
    )
    stopped = any(end and end > pod["metadata"]["deletionTimestamp"] for end in ends)
    return bool(graceful or stopped or not has_ended(pod))
