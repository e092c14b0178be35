"""Feeds the ledger from the cluster, runs a pass when something has changed, and tells owners."""

import asyncio
from collections.abc import Callable

import anyio

from controller import Event, Json, Kind, Manager
from controller.manifests import READ, allow
from reconcilers.admission.claims import Admit, Claim, Decision, Stage
from reconcilers.admission.ledger import Ledger
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.pods import POD, watch_pods
from reconcilers.workloads import true_conditions

NODE = Kind("v1", "Node", "nodes")
PERMISSIONS = (allow(NODE, READ), allow(POD, READ))


class Queue:
    """Owners put their claims from informer handlers, so the first pass already sees them all.

    An admission is a promise, kept in memory until the owner has recorded it in the cluster and
    the claim comes back as admitted. One that a crash loses had no effect.
    """

    def __init__(self, manager: Manager, settings: AdmissionSettings) -> None:
        self.settings = settings
        self._clock = manager.clock
        self._ledger = Ledger()
        self._claims: dict[str, tuple[Claim, Callable[[], None]]] = {}
        self._decisions: dict[str, Decision] = {}
        self._changed = asyncio.Event()
        manager.watch(NODE, transform=_trim_node).subscribe(self._on_node)
        watch_pods(manager).subscribe(self._on_pod)
        manager.add(self._run)

    def put(self, claim: Claim, notify: Callable[[], None]) -> None:
        """Add or update a claim. `notify` is called whenever the decision on it changes."""
        if claim.run not in self._claims or self._claims[claim.run][0] != claim:
            self._claims[claim.run] = claim, notify
            self._decisions.pop(claim.run, None)
            self._changed.set()

    def drop(self, run: str) -> None:
        if self._claims.pop(run, None):
            self._decisions.pop(run, None)
            self._changed.set()

    def decision(self, run: str) -> Decision | None:
        """None until a pass has looked at the claim as it is now."""
        return self._decisions.get(run)

    def _on_node(self, event: Event) -> None:
        if self._ledger.set_node(event.key.name, event.new):
            self._changed.set()

    def _on_pod(self, event: Event) -> None:
        if self._ledger.set_pod(event.key, event.new):
            self._changed.set()

    async def _run(self) -> None:
        while True:
            self._changed.clear()
            with anyio.move_on_after(self._pass(self._clock().timestamp())):
                await self._changed.wait()

    def _pass(self, now: float) -> float | None:
        """Returns the seconds until the next pause ends."""
        admitted, waiting, pauses = [], [], []
        for run, (claim, _) in self._claims.items():
            if claim.stage is Stage.ADMITTED or self._decisions.get(run) == Admit():
                admitted.append(claim)
            elif claim.not_before > now:
                pauses.append(claim.not_before - now)
            else:
                waiting.append(claim)
        for run, decision in self._ledger.decide(admitted, waiting).items():
            if self._decisions.get(run) != decision:
                self._decisions[run] = decision
                self._claims[run][1]()
        return min(pauses, default=None)


def _trim_node(node: Json) -> Json:
    status = node.get("status", {})
    ready = [{"type": "Ready", "status": "True"}] if "Ready" in true_conditions(node) else []
    return {
        "spec": {"unschedulable": node.get("spec", {}).get("unschedulable", False)},
        "status": {"allocatable": status.get("allocatable", {}), "conditions": ready},
    }
