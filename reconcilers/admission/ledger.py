"""Running totals of the cluster's room, and the pass that hands it out. Nothing here does I/O."""

from collections.abc import Iterable

from controller import Json, Key
from mappers.labels import RUN, labels_of
from reconcilers.admission.claims import Admit, Claim, Decision, Wait
from reconcilers.pods import has_ended
from reconcilers.resources import Amounts, add, amounts, pod_requests, show
from reconcilers.workloads import true_conditions


class Ledger:
    def __init__(self) -> None:
        self._allocatable: dict[str, Amounts] = {}
        self._pods: dict[Key, tuple[str, str, Amounts]] = {}
        self._by_node: dict[str, Amounts] = {}
        self._by_run: dict[str, Amounts] = {}

    def set_node(self, name: str, node: Json | None) -> bool:
        """Like `set_pod`, returns whether anything changed."""
        before = self._allocatable.pop(name, None)
        if node and "Ready" in true_conditions(node) and not node["spec"].get("unschedulable"):
            self._allocatable[name] = amounts(node["status"].get("allocatable"))
        return before != self._allocatable.get(name)

    def set_pod(self, key: Key, pod: Json | None) -> bool:
        before = self._pods.pop(key, None)
        if pod and pod["spec"].get("nodeName") and not has_ended(pod):
            run = labels_of(pod).get(RUN, "")
            self._pods[key] = pod["spec"]["nodeName"], run, pod_requests(pod["spec"])
        after = self._pods.get(key)
        for usage, sign in ((before, -1), (after, 1)):
            if usage:
                for totals, name in ((self._by_node, usage[0]), (self._by_run, usage[1])):
                    if not add(totals.setdefault(name, {}), usage[2], sign):
                        del totals[name]
        return before != after

    def decide(self, admitted: Iterable[Claim], waiting: Iterable[Claim]) -> dict[str, Decision]:
        """In order of rank. What does not fit is skipped."""
        free: Amounts = {}
        for name, allocatable in self._allocatable.items():
            add(add(free, allocatable), self._by_node.get(name, {}), -1)
        for claim in admitted:
            used = self._by_run.get(claim.run, {})
            add(free, {r: max(n - used.get(r, 0), 0) for r, n in claim.declared.items()}, -1)
        decisions: dict[str, Decision] = {}
        for claim in sorted(waiting, key=lambda claim: claim.rank):
            short = [show(r, n) for r, n in sorted(claim.declared.items()) if n > free.get(r, 0)]
            if short:
                message = f"needs {' and '.join(short)}; the cluster has less free"
                decisions[claim.run] = Wait("InsufficientResources", message)
            else:
                add(free, claim.declared, -1)
                decisions[claim.run] = Admit()
        return decisions
