"""Several clusters as one queue: a job waits in the queue of each, and starts where one admits it.

A claim that gets capacity in one leaves the others at once. Otherwise it would block capacity there
too, and a later claim would preempt needlessly. Preemption is the last resort, in one cluster only:
a claim may preempt nowhere at first, and in one more cluster each time that all have refused it.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from controller import Cluster, Key, Manager
from reconcilers.admission.claims import Admit, Claim, Decision, Stage, Wait
from reconcilers.admission.driver import add_queue
from reconcilers.admission.queue import AdmissionQueue, Notify
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.teams import Teams
from reconcilers.api.codes import WaitReason

_LONGEST_NAME = 63  # characters, of a label's value
_REFUSED = Wait(WaitReason.INSUFFICIENT_RESOURCES, "would refuse its objects", "see its Events")


@dataclass
class _ClusterClaim:
    claim: Claim
    notify: Notify
    may_preempt_in: set[str] = field(default_factory=set)
    chosen: str = ""
    """The cluster that has admitted it, or reserves capacity for it. It is in no other queue."""


class MultiClusterQueue:
    """To its owners it is a `AdmissionQueue`. A claim names its `cluster` once it has one."""

    def __init__(
        self, settings: AdmissionSettings, teams: Teams | None = None, *, must_name: str = ""
    ) -> None:
        """With `must_name`, a claim that names no cluster waits, and is told that."""
        self.settings, self.teams = settings, teams
        self._must_name = must_name
        self._queues: dict[str, AdmissionQueue] = {}
        self._up: dict[str, bool] = {}  # absent while that is not known yet
        self._entries: dict[Key, _ClusterClaim] = {}
        self._refused: set[Key] = set()  # they may preempt in one more, once no cycle is awaited
        self._cycles_awaited = 0
        self._is_started = False

    def follow(self, manager: Manager, cluster: Cluster) -> AdmissionQueue:
        """Returns the queue of that cluster."""
        self.add(cluster.name, add_queue(manager, self.settings, cluster, self.teams))
        cluster.subscribe(lambda: self.set_up(cluster.name, not cluster.problem))
        return self._queues[cluster.name]

    def add(self, name: str, queue: AdmissionQueue) -> None:
        self._queues[name] = queue
        if self._is_started:
            queue.start()

    def start(self) -> None:
        self._is_started = True
        for queue in self._queues.values():
            queue.start()

    def charges_ended_pods(self, namespace: str) -> bool:
        return any(queue.charges_ended_pods(namespace) for queue in self._queues.values())

    def uncreated_pod_sets(self, id: Key) -> set[int]:
        return {
            number for queue in self._queues.values() for number in queue.uncreated_pod_sets(id)
        }

    def has_started(self, id: Key) -> bool:
        return any(queue.has_started(id) for queue in self._queues.values())

    def set_up(self, name: str, up: bool) -> None:
        if self._up.get(name) != up:
            self._up[name] = up
            for id, entry in list(self._entries.items()):
                self._file_claim(entry)
                self._on_answer(id)

    def put(self, claim: Claim, notify: Notify) -> None:
        entry = self._entries.setdefault(claim.id, _ClusterClaim(claim, notify))
        entry.claim = claim
        self._file_claim(entry)

    def drop(self, id: Key) -> None:
        if self._entries.pop(id, None):
            self._refused.discard(id)
            for queue in self._queues.values():
                queue.drop(id)

    def decision(self, id: Key) -> Decision | None:
        if (entry := self._entries.get(id)) is None:
            return None
        claim = entry.claim
        if claim.stage is not Stage.WAITING:
            reachable = self._up.get(claim.cluster)
            return self._queues[claim.cluster].decision(id) if reachable else None
        if (answers := self._answers(entry)) is None:
            return None
        offers = {name: each for name, each in answers.items() if isinstance(each, Admit)}
        if offers:
            name = min(offers, key=lambda name: name == claim.last_cluster)
            return replace(offers[name], cluster=name)
        return self._wait(entry, {n: each for n, each in answers.items() if isinstance(each, Wait)})

    def _candidates(self, entry: _ClusterClaim) -> list[str]:
        claim, chosen = entry.claim, entry.chosen
        if chosen and claim.stage is Stage.WAITING:
            return [chosen]
        if claim.cluster or self._must_name or claim.stage is not Stage.WAITING:
            return [claim.cluster] if claim.cluster in self._queues else []
        if claim.has_volumes and claim.last_cluster in self._queues:
            return [claim.last_cluster]
        return list(self._queues)

    def _file_claim(self, entry: _ClusterClaim) -> None:
        claim = entry.claim
        is_unfit = claim.cluster not in ("", entry.chosen) or entry.chosen in claim.refused_by
        if is_unfit or not self._up.get(entry.chosen):
            entry.chosen = ""
        candidates, on_answer = self._candidates(entry), partial(self._on_answer, claim.id)
        for name, queue in self._queues.items():
            is_open = self._up.get(name) and name not in claim.refused_by
            if name in candidates and (is_open or claim.stage is not Stage.WAITING):
                may_preempt = claim.may_preempt and name in entry.may_preempt_in
                queue.put(replace(claim, may_preempt=may_preempt), on_answer)
            else:
                if _gives_capacity(queue.decision(claim.id)):
                    self._await_cycle(queue)
                queue.drop(claim.id)

    def _answers(self, entry: _ClusterClaim) -> dict[str, Decision] | None:
        """The answers of the clusters that are up, or None until every candidate has answered."""
        answers: dict[str, Decision] = {}
        for name in self._candidates(entry):
            if name in entry.claim.refused_by:
                answers[name] = _REFUSED
            elif self._up.get(name) is not False:
                if (answer := self._queues[name].decision(entry.claim.id)) is None:
                    return None
                answers[name] = answer
        return answers

    def _on_answer(self, id: Key, _: Decision | None = None) -> None:
        entry = self._entries[id]
        if entry.claim.stage is Stage.WAITING and (answers := self._answers(entry)):
            self._choose(entry, answers)
        if decision := self.decision(id):
            entry.notify(decision)

    def _choose(self, entry: _ClusterClaim, answers: dict[str, Decision]) -> None:
        claim = entry.claim
        chosen = min(
            (name for name, answer in answers.items() if _gives_capacity(answer)),
            key=lambda name: (isinstance(answers[name], Wait), name == claim.last_cluster),
            default="",
        )
        if chosen != entry.chosen:
            entry.chosen = chosen
            entry.may_preempt_in &= {chosen}
            self._file_claim(entry)
        may_preempt = claim.may_preempt and self.settings.preemption != "never"
        if may_preempt and not chosen and answers.keys() - entry.may_preempt_in:
            self._refused.add(claim.id)
            if not self._cycles_awaited:  # an earlier claim may be about to give capacity back
                for queue in self._queues.values():
                    self._await_cycle(queue)

    def _await_cycle(self, queue: AdmissionQueue) -> None:
        self._cycles_awaited += 1
        queue.after_next_cycle(self._on_cycle)

    def _on_cycle(self) -> None:
        self._cycles_awaited -= 1
        while self._refused and not self._cycles_awaited:
            entry = self._entries[self._refused.pop()]
            answers = self._answers(entry) or {}
            untried = [name for name in answers if name not in entry.may_preempt_in]
            if untried and not any(
                _gives_capacity(a) or _awaits_check(a) for a in answers.values()
            ):
                entry.may_preempt_in.add(untried[0])
                self._file_claim(entry)

    def _wait(self, entry: _ClusterClaim, waits: dict[str, Wait]) -> Wait:
        claim = entry.claim
        if not (candidates := self._candidates(entry)):
            unknown = f"there is no cluster {claim.cluster[:_LONGEST_NAME]!r}"
            known = ", ".join(self._queues) or "none"
            cause = unknown if claim.cluster else self._must_name
            return Wait(WaitReason.INSUFFICIENT_RESOURCES, cause, f"the clusters are: {known}")
        causes = (f"{n}: {waits[n].cause if n in waits else 'is down'}" for n in candidates)
        details = " | ".join(f"{name}: {wait.detail}" for name, wait in waits.items())
        reasons = {wait.reason for wait in waits.values()}
        holds = [wait.holding_since for wait in waits.values() if wait.holding_since]
        return Wait(
            reasons.pop() if len(reasons) == 1 else WaitReason.INSUFFICIENT_RESOURCES,
            " | ".join(causes),
            details or "see the manager's log",
            min(holds, default=None),
            min(filter(None, (wait.reserved_start for wait in waits.values())), default=None),
            has_preempted=any(wait.has_preempted for wait in waits.values()),
            awaits_check=any(map(_awaits_check, waits.values())),
        )


AnyQueue: TypeAlias = AdmissionQueue | MultiClusterQueue


def _gives_capacity(answer: Decision | None) -> bool:
    return isinstance(answer, Admit) or (isinstance(answer, Wait) and answer.has_reservation)


def _awaits_check(answer: Decision) -> bool:
    return isinstance(answer, Wait) and answer.awaits_check
