"""Feeds the ledger from the cluster, runs a pass when something has changed, and tells owners."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeAlias

import anyio

from controller import Cluster, Event, Informer, Key, Kind, Manager
from controller.manifests import READ, allow
from reconcilers.admission.admit import Decisions, admit
from reconcilers.admission.claims import Claim, Decision, Stage, Wait
from reconcilers.admission.gangs import usage_of
from reconcilers.admission.ledger import Ledger, line_of
from reconcilers.admission.nodes import Node, trim_node, usable_node
from reconcilers.admission.quotas import OBJECT_COUNT, quota_of, trim_quota
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.shapes import PODS
from reconcilers.admission.steps import Allowance, Steps, in_slices
from reconcilers.pods import POD, watch_pods
from reconcilers.resources import ONE, Amounts

NODE, QUOTA = Kind("v1", "Node", "nodes"), Kind("v1", "ResourceQuota", "resourcequotas")
PERMISSIONS = (allow(NODE, READ), allow(POD, READ), allow(QUOTA, READ))

_ANY_NUMBER = 2**31 * ONE

Notify: TypeAlias = Callable[[Decision], None]
_Setter: TypeAlias = Callable[[Any, Any], bool]


def watch_nodes(source: Manager | Cluster) -> Informer:
    return source.watch(NODE, transform=trim_node)


class Queue:
    """The first pass must see every claim, so put those of the stored jobs before `start`.

    Changes collect in an inbox, and enter the ledger between passes. A pass can therefore yield to
    the event loop as often as it likes, and still works on one state.
    """

    def __init__(self, manager: Manager, settings: AdmissionSettings) -> None:
        self.settings = settings
        self._clock = manager.clock
        self._ledger = Ledger(settings)
        self._inbox: dict[tuple[_Setter, object], object] = {}
        self._changed = asyncio.Event()
        self._owners: dict[Key, tuple[Claim, Notify]] = {}
        self._unseen: set[Key] = set()  # claims in the inbox
        self._undecided: set[Key] = set()  # claims that the pass under way is new to
        self._decisions = Decisions()
        self._leading = False
        self._after_pass: list[Callable[[], None]] = []
        manager.add(self._run, leader_only=False)

    def _follow(self, source: Manager | Cluster) -> None:
        ledger = self._ledger

        def on_node(event: Event) -> None:
            self._post(ledger.set_node, event.key.name, usable_node(event.new))

        def on_pod(event: Event) -> None:
            self._post(ledger.set_pod, event.key, event.new and usage_of(event.new))

        def on_quota(event: Event) -> None:
            self._post(ledger.set_quota, event.key, event.new and quota_of(event.new))

        watch_nodes(source).subscribe(on_node)
        watch_pods(source).subscribe(on_pod)
        source.watch(QUOTA, transform=trim_quota).subscribe(on_quota)

    def start(self) -> None:
        """Begin to decide. Until then it only follows the cluster, as on a standby."""
        self._leading = True
        self._changed.set()

    def set_total(self, free: Amounts) -> None:
        """For a cluster of which only the summed capacity is known."""
        self._post(self._ledger.set_node, "all", Node("all", {}, (), {PODS: _ANY_NUMBER} | free))

    def after_next_pass(self, call: Callable[[], None]) -> None:
        """Once, when every change so far has been judged and the owners have been told."""
        self._after_pass.append(call)
        self._changed.set()

    def put(self, claim: Claim, notify: Notify) -> None:
        """Add or update a claim. `notify` is called when there is news, and must be quick."""
        if claim.id not in self._owners or self._owners[claim.id][0] != claim:
            self._owners[claim.id] = claim, notify
            self._post(self._ledger.set_claim, claim.id, claim)
            self._unseen.add(claim.id)

    def drop(self, id: Key) -> None:
        if self._owners.pop(id, None):
            self._post(self._ledger.set_claim, id, None)

    def decision(self, id: Key) -> Decision | None:
        """None if there is nothing to say, or no pass has yet judged the claim as it is now."""
        gang = self._ledger.gangs.get(id)
        if gang is None or id not in self._owners:
            return None
        if self._owners[id][0].stage is not Stage.WAITING:
            return gang.eviction
        if id in self._unseen or id in self._undecided or id in self._ledger.paused:
            return None
        waits, lines = self._decisions.waits, self._decisions.lines
        return gang.admission or waits.get(id) or lines.get(line_of(gang))

    def has_started(self, id: Key) -> bool:
        """Whether all pods of an admitted gang have had a node at once."""
        gang = self._ledger.gangs.get(id)
        return gang is not None and gang.started

    def charges_ended_pods(self, namespace: str) -> bool:
        """Whether a pod there takes quota until it is deleted."""
        quotas = self._ledger.quotas.get(namespace, {})
        return any(OBJECT_COUNT in quota.hard for quota in quotas.values())

    def _post(self, setter: _Setter, key: object, value: object) -> None:
        self._inbox[setter, key] = value
        self._changed.set()

    async def _run(self) -> None:
        while not self._leading:  # a standby keeps the books, and decides nothing
            self._changed.clear()
            self._unseen.clear()
            await in_slices(self._take_inbox())
            await self._changed.wait()
        self._unseen.update(self._owners)
        self._decisions = Decisions(deadline=0.0)  # a pass is due
        allowance = Allowance()
        while True:
            self._changed.clear()
            await in_slices(self._round(), allowance)
            await asyncio.sleep(allowance.rest())
            deadline = self._decisions.deadline
            with anyio.move_on_after(deadline and deadline - self._clock().timestamp()):
                await self._changed.wait()

    def _take_inbox(self) -> Steps[bool]:
        inbox, self._inbox, changed = self._inbox, {}, False
        for (setter, key), value in inbox.items():
            changed |= setter(key, value)
            yield
        return changed

    def _round(self) -> Steps[None]:
        ledger, before = self._ledger, self._decisions
        self._undecided, self._unseen = self._unseen | ledger.paused.keys(), set()
        calls, self._after_pass = self._after_pass, []
        changed = yield from self._take_inbox()
        now = self._clock().timestamp()
        if changed or (before.deadline is not None and before.deadline <= now):
            decisions = yield from admit(ledger, now)
            self._undecided.update(decisions.admitted)
            self._decisions = decisions
            for id, decision in decisions.binding():
                ledger.decide(id, decision, now)
                self._undecided.discard(id)
                self._notify(id)
                yield
        news, self._undecided = self._undecided, set()
        if self._decisions is not before:
            yield from self._add_changed_causes(before, news)
        for id in news:
            self._notify(id)
            yield
        for call in calls:
            call()

    def _add_changed_causes(self, before: Decisions, news: set[Key]) -> Steps[None]:
        after = self._decisions
        for line, wait in after.lines.items():
            if not _same_cause(wait, before.lines.get(line)):
                news.update(gang.rank[-1] for gang in self._ledger.lines.get(line, ()))
            yield
        for id in (before.waits.keys() | after.waits.keys()) - after.admitted.keys():
            if not _same_cause(after.waits.get(id), before.waits.get(id)):
                news.add(id)

    def _notify(self, id: Key) -> None:
        if decision := self.decision(id):
            self._owners[id][1](decision)


def add_queue(
    manager: Manager, settings: AdmissionSettings, source: Manager | Cluster | None
) -> Queue:
    """A queue for the nodes, pods and quotas of `source`. With none, call `set_total`."""
    queue = Queue(manager, settings)
    if source:
        queue._follow(source)
    return queue


def _same_cause(first: Wait | None, second: Wait | None) -> bool:
    if first is None or second is None:
        return False
    return (first.cause, first.expects_room) == (second.cause, second.expects_room)
