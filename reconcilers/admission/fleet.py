"""Several clusters as one queue: a job waits in the queue of each, and starts where one admits it.

To preempt is the last resort, and in one cluster only. So a claim may do it nowhere at first, and
is allowed one more cluster each time that all have said no.
"""

from dataclasses import dataclass, field, replace
from functools import partial

from controller import Cluster, Key, Manager
from reconcilers.admission.claims import Admit, Claim, Decision, Stage, Wait
from reconcilers.admission.explain import RESOURCES
from reconcilers.admission.queue import Notify, Queue
from reconcilers.admission.settings import AdmissionSettings

_LONGEST_NAME = 63  # characters, of a label's value


@dataclass
class _Entry:
    claim: Claim
    notify: Notify
    may_preempt_in: set[str] = field(default_factory=set)


class Fleet:
    """To its owners it is a `Queue`. A claim names its `cluster` once it has one."""

    def __init__(self, settings: AdmissionSettings, *, must_name: str = "") -> None:
        """With `must_name`, a claim that names no cluster waits, and is told that."""
        self.settings = settings
        self._must_name = must_name
        self._queues: dict[str, Queue] = {}
        self._up: dict[str, bool] = {}  # absent while that is not known yet
        self._entries: dict[Key, _Entry] = {}

    def follow(self, manager: Manager, cluster: Cluster) -> None:
        self.add(cluster.name, Queue(manager, self.settings, cluster))
        cluster.subscribe(lambda: self.set_up(cluster.name, not cluster.problem))

    def add(self, name: str, queue: Queue) -> None:
        self._queues[name] = queue

    def set_up(self, name: str, up: bool) -> None:
        if self._up.get(name) != up:
            self._up[name] = up
            for id, entry in list(self._entries.items()):
                self._spread(entry)
                self._heard(id)

    def put(self, claim: Claim, notify: Notify) -> None:
        entry = self._entries.setdefault(claim.id, _Entry(claim, notify))
        entry.claim = claim
        self._spread(entry)

    def drop(self, id: Key) -> None:
        if self._entries.pop(id, None):
            for queue in self._queues.values():
                queue.drop(id)

    def decision(self, id: Key) -> Decision | None:
        if (entry := self._entries.get(id)) is None:
            return None
        claim = entry.claim
        if claim.stage is not Stage.WAITING:
            reachable = self._up.get(claim.cluster)
            return self._queues[claim.cluster].decision(id) if reachable else None
        if (answers := self._answers(claim)) is None:
            return None
        offers = {name: each for name, each in answers.items() if isinstance(each, Admit)}
        if offers:
            name = min(offers, key=lambda name: name == claim.last_cluster)
            return replace(offers[name], cluster=name)
        return self._wait(claim, {n: each for n, each in answers.items() if isinstance(each, Wait)})

    def _candidates(self, claim: Claim) -> list[str]:
        if claim.cluster or self._must_name or claim.stage is not Stage.WAITING:
            return [claim.cluster] if claim.cluster in self._queues else []
        return list(self._queues)

    def _spread(self, entry: _Entry) -> None:
        claim, candidates = entry.claim, self._candidates(entry.claim)
        for name, queue in self._queues.items():
            if name in candidates and (self._up.get(name) or claim.stage is not Stage.WAITING):
                may_preempt = claim.may_preempt and name in entry.may_preempt_in
                queue.put(replace(claim, may_preempt=may_preempt), partial(self._heard, claim.id))
            else:
                queue.drop(claim.id)

    def _answers(self, claim: Claim) -> dict[str, Decision] | None:
        """Of the clusters that are up. None until every candidate has been heard."""
        answers = {}
        for name in self._candidates(claim):
            if self._up.get(name) is not False:
                if (answer := self._queues[name].decision(claim.id)) is None:
                    return None
                answers[name] = answer
        return answers

    def _heard(self, id: Key, _: Decision | None = None) -> None:
        entry = self._entries[id]
        if isinstance(self.decision(id), Wait) and self._move_preemption(entry):
            self._spread(entry)
        if decision := self.decision(id):
            entry.notify(decision)

    def _move_preemption(self, entry: _Entry) -> bool:
        if not entry.claim.may_preempt or self.settings.preemption == "never":
            return False
        waits, before = self._answers(entry.claim) or {}, entry.may_preempt_in
        if soon := {name for name, w in waits.items() if isinstance(w, Wait) and w.expects_room}:
            entry.may_preempt_in = before & soon
        else:
            entry.may_preempt_in = before | set([name for name in waits if name not in before][:1])
        return entry.may_preempt_in != before

    def _wait(self, claim: Claim, waits: dict[str, Wait]) -> Wait:
        if not (candidates := self._candidates(claim)):
            unknown = f"there is no cluster {claim.cluster[:_LONGEST_NAME]!r}"
            known = ", ".join(self._queues) or "none"
            cause = unknown if claim.cluster else self._must_name
            return Wait(RESOURCES, cause, f"the clusters are: {known}")
        causes = (f"{n}: {waits[n].cause if n in waits else 'is down'}" for n in candidates)
        details = " | ".join(f"{name}: {wait.detail}" for name, wait in waits.items())
        reasons = {wait.reason for wait in waits.values()}
        holds = [wait.holding_since for wait in waits.values() if wait.holding_since]
        return Wait(
            reasons.pop() if len(reasons) == 1 else RESOURCES,
            " | ".join(causes),
            details or "see the manager's log",
            min(holds, default=None),
        )
