"""The queue of one cluster. It takes changes, runs a cycle on request, and does no I/O."""

from collections.abc import Callable
from typing import Any, TypeAlias

from controller import Json, Key
from mappers.labels import labels_of
from reconcilers.admission import resolver
from reconcilers.admission.claims import Claim, Decision, Place, PodDecision, Replace, Stage, Wait
from reconcilers.admission.nodes import NodeInfo, node_info
from reconcilers.admission.queue_use import use_by_queue
from reconcilers.admission.quotas import OBJECT_COUNT, quota_of
from reconcilers.admission.scheduler.cycle import Decisions, Policies, policies_for, schedule
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.shapes import PODS
from reconcilers.admission.state import ClusterState, Pausable
from reconcilers.admission.teams import Teams
from reconcilers.admission.usage import usage_of
from reconcilers.resources import ONE, Amounts

_ANY_NUMBER = 2**31 * ONE

Notify: TypeAlias = Callable[[Decision], None]
_Setter: TypeAlias = Callable[[Any, Any], bool]


class AdmissionQueue:
    """The first cycle must see every claim, so put those of the stored jobs before `start`.

    Changes collect in an inbox, and enter the state between cycles. A cycle can therefore pause as
    often as it likes, and still works on one state. The setters take None for what is gone.
    """

    def __init__(
        self,
        settings: AdmissionSettings,
        policies: Policies | None = None,
        teams: Teams | None = None,
    ) -> None:
        self.settings, self.teams = settings, teams or Teams(settings.usage_half_life)
        self.state = ClusterState(settings, self.teams)
        self.teams.clusters.append(self)
        self._teams_version = -1
        self._told: dict[str, Amounts] = {}  # the use that other clusters last heard of
        self.is_started = False
        self.on_change: Callable[[], None] = lambda: None
        """Called whenever there is work for `cycle`."""
        self.on_pod_decision: Callable[[Key], None] = lambda pod: None
        """Called when `pod_decision` has news."""
        self.policies = policies or policies_for(settings)
        self._inbox: dict[tuple[_Setter, object], object] = {}
        self._owners: dict[Key, tuple[Claim, Notify]] = {}
        self._unseen: set[Key] = set()  # claims in the inbox
        self._undecided: set[Key] = set()  # claims that are new to the cycle under way
        self.decisions = Decisions()
        self._after_cycle: list[Callable[[], None]] = []

    def start(self) -> None:
        """Begin to decide. Until then a cycle only follows the cluster, as on a standby."""
        self.is_started, self.decisions.deadline = True, 0.0
        self.on_change()

    def set_node(self, key: Key, node: Json | None) -> None:
        self._post(self.state.set_node, key.name, node and node_info(node))

    def set_pod(self, key: Key, pod: Json | None) -> None:
        self._post(self.state.set_pod, key, pod and usage_of(pod))

    def set_quota(self, key: Key, quota: Json | None) -> None:
        self._post(self.state.set_quota, key, quota and quota_of(quota))

    def set_namespace(self, key: Key, namespace: Json | None) -> None:
        self._post(self.state.set_namespace, key.name, namespace and labels_of(namespace))

    def set_limit_range(self, key: Key, limits: Json | None) -> None:
        self._post(self.state.set_limit_range, key, limits and resolver.container_defaults(limits))

    def set_runtime_class(self, key: Key, obj: Json | None) -> None:
        self._post(self.state.set_runtime_class, key.name, obj and resolver.runtime_class_info(obj))

    def set_volume_claim(self, key: Key, claim: Json | None) -> None:
        self._post(self.state.set_volume_claim, key, claim and resolver.volume_claim_info(claim))

    def set_volume(self, key: Key, volume: Json | None) -> None:
        self._post(self.state.set_volume, key.name, volume and resolver.volume_affinity(volume))

    def set_total(self, free: Amounts) -> None:
        """For a cluster of which only the summed capacity is known."""
        self._post(self.state.set_node, "all", NodeInfo("all", {}, (), {PODS: _ANY_NUMBER} | free))

    def put(self, claim: Claim, notify: Notify) -> None:
        """Add or update a claim. `notify` is called when there is news, and must be quick."""
        if claim.id not in self._owners or self._owners[claim.id][0] != claim:
            self._owners[claim.id] = claim, notify
            self._post(self.state.set_claim, claim.id, claim)
            self._unseen.add(claim.id)

    def drop(self, id: Key) -> None:
        if self._owners.pop(id, None):
            self._post(self.state.set_claim, id, None)

    def has_claim(self, id: Key) -> bool:
        return id in self._owners

    def decision(self, id: Key) -> Decision | None:
        """None if there is nothing to say, or no cycle has yet judged the claim as it is now."""
        gang = self.state.gangs.get(id)
        if gang is None or id not in self._owners:
            return None
        if (claim := self._owners[id][0]).stage is not Stage.WAITING:
            # The owner may have changed its limit again, which the next cycle will answer.
            is_current = gang.extension and gang.extension.time_limit == claim.time_limit
            return gang.eviction or (gang.extension if is_current else None)
        if id in self._unseen or id in self._undecided or id in self.state.paused:
            return None
        decisions = self.decisions
        return gang.admission or decisions.waits.get(id) or decisions.group_waits.get(gang.group)

    def pod_decision(self, key: Key, uid: str) -> PodDecision | None:
        """For a pod at its gate, or a pinned one that the scheduler has refused."""
        if key not in self.state.pods or self.state.pods[key].uid != uid:
            return None
        return self.state.assumed.get(key) or self.decisions.pods.get(key)

    def is_in_line(self, id: Key) -> bool:
        """Whether it waits, and the end of other jobs can help it."""
        gang = self.state.gangs.get(id)
        if gang is None or gang.stage is not Stage.WAITING:
            return False
        wait = self.decisions.group_waits.get(gang.group)
        return not (wait and wait.is_hopeless)

    def has_started(self, id: Key) -> bool:
        """Whether all pods of an admitted gang have had a node at once."""
        return id in self.state.gangs and self.state.gangs[id].started

    def uncreated_pod_sets(self, id: Key) -> set[int]:
        """Those of an admitted gang that lack a pod which is due."""
        return self.state.gangs[id].uncreated_sets() if id in self.state.gangs else set()

    def charges_ended_pods(self, namespace: str) -> bool:
        """Whether a pod there takes quota until it is deleted."""
        quotas = self.state.quotas.get(namespace, {})
        return any(OBJECT_COUNT in quota.hard for quota in quotas.values())

    def after_next_cycle(self, call: Callable[[], None]) -> None:
        """Call once, when every change so far has been judged and the owners have been told."""
        self._after_cycle.append(call)
        self.on_change()

    def cycle(self, now: float) -> Pausable[float | None]:
        """Take in the changes, decide and tell the owners. Returns when time calls for another."""
        if not self.is_started:
            self._unseen.clear()
            yield from self._take_inbox()
            return None
        before = self.decisions
        self._undecided, self._unseen = self._unseen | self.state.paused.keys(), set()
        calls, self._after_cycle = self._after_cycle, []
        changed = yield from self._take_inbox()
        changed |= self._follow_teams(now)
        if changed or (before.deadline is not None and before.deadline <= now):
            self.decisions = yield from schedule(self.state, self.policies, now)
            self._undecided.update(self.decisions.actions)
            for id, action in self.decisions.actions.items():
                self.state.assume(id, action, now)
                self._undecided.discard(id)
                self._notify(id)
                yield
            for id in self.decisions.preemptors:
                self.state.note_preemptor(id)
            self.teams.reclaims += self.decisions.reclaims
            yield from self._announce_pods(before)
            yield from self._tell_other_clusters(now)
            self.teams.on_cycle()
        news, self._undecided = self._undecided, set()
        if self.decisions is not before:
            yield from self._add_changed_causes(before, news)
        for id in news:
            self._notify(id)
            yield
        for call in calls:
            call()
        return self.decisions.deadline

    def _follow_teams(self, now: float) -> bool:
        """Returns whether the Queues have changed, or their use on another cluster."""
        state, teams, seen = self.state, self.teams, self._teams_version
        teams.count_held(state.held_changed, now)
        state.held_changed, state.queues, self._teams_version = set(), teams.index, teams.version
        return seen != teams.version

    def _tell_other_clusters(self, now: float) -> Pausable[None]:
        if len(self.teams.clusters) > 1:
            yield from self.state.refresh(now)
            self.state.queue_use = yield from use_by_queue(self.state, now)
            if self.state.queue_use != self._told:
                is_current, self._told = (
                    self._teams_version == self.teams.version,
                    self.state.queue_use,
                )
                self.teams.announce()
                self._teams_version += is_current

    def _post(self, setter: _Setter, key: object, value: object) -> None:
        self._inbox[setter, key] = value
        self.on_change()

    def _take_inbox(self) -> Pausable[bool]:
        inbox, self._inbox, changed = self._inbox, {}, False
        for (setter, key), value in inbox.items():
            changed |= setter(key, value)
            yield
        return changed

    def _announce_pods(self, before: Decisions) -> Pausable[None]:
        for key, decision in list(self.decisions.pods.items()):
            earlier = before.pods.get(key)
            if isinstance(decision, Place | Replace):
                self.state.assume_for_pod(key, decision)
                del self.decisions.pods[key]
                self.on_pod_decision(key)
            elif type(earlier) is not type(decision) or _cause(earlier) != _cause(decision):
                self.on_pod_decision(key)
            yield

    def _add_changed_causes(self, before: Decisions, news: set[Key]) -> Pausable[None]:
        after = self.decisions
        for group, wait in after.group_waits.items():
            if _cause(wait) != _cause(before.group_waits.get(group)):
                news.update(gang.claim.id for gang in self.state.waiting.get(group, ()))
            yield
        for id in (before.waits.keys() | after.waits.keys()) - after.actions.keys():
            if _cause(after.waits.get(id)) != _cause(before.waits.get(id)):
                news.add(id)

    def _notify(self, id: Key) -> None:
        if decision := self.decision(id):
            self._owners[id][1](decision)


def _cause(wait: PodDecision | None) -> tuple[str, bool, bool] | None:
    return (wait.cause, wait.has_reservation, wait.awaits_check) if isinstance(wait, Wait) else None
