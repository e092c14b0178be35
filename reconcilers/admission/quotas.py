"""ResourceQuotas, and what a pod is charged against them. Follows the quota admission plugin."""

from collections.abc import Iterable
from typing import NamedTuple

from controller import Json
from reconcilers.admission.requirements import text
from reconcilers.resources import ONE, Amounts, amounts, clamp_quantities, pod_limits

OBJECT_COUNT = "count/pods"
"""Unlike `pods`, it also counts those that have ended."""
_LIMITED = ("cpu", "memory", "ephemeral-storage")  # other limits cannot be under a quota


class QuotaTraits(NamedTuple):
    """What the scopes of a quota ask about a pod."""

    terminating: bool = False
    best_effort: bool = False
    priority_class: str = ""
    cross_namespace_affinity: bool = False


def _crosses_namespaces(affinity: Json) -> bool:
    terms = (
        entry.get("podAffinityTerm", entry)
        for kind in ("podAffinity", "podAntiAffinity")
        for entries in (affinity.get(kind) or {}).values()
        for entry in entries or ()
    )
    return any(t.get("namespaces") or t.get("namespaceSelector") is not None for t in terms)


def charge(requests: Amounts, limits: Amounts) -> Amounts:
    """The amounts, under the names that a quota uses."""
    return {f"requests.{name}": amount for name, amount in requests.items()} | {
        f"limits.{name}": limits[name] for name in _LIMITED if name in limits
    }


def pod_charge(spec: Json, requests: Amounts) -> tuple[QuotaTraits, Amounts]:
    limits = pod_limits(spec)
    traits = QuotaTraits(
        spec.get("activeDeadlineSeconds") is not None,
        not any(name in asked for name in ("cpu", "memory") for asked in (requests, limits)),
        text(spec.get("priorityClassName")),
        _crosses_namespaces(spec.get("affinity") or {}),
    )
    return traits, charge(requests, limits) | {"pods": ONE, OBJECT_COUNT: ONE}


class QuotaScope(NamedTuple):
    name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def covers(self, pod: QuotaTraits) -> bool:
        match self.name, self.operator:
            case "Terminating" | "NotTerminating", _:
                return pod.terminating == (self.name == "Terminating")
            case "BestEffort" | "NotBestEffort", _:
                return pod.best_effort == (self.name == "BestEffort")
            case "PriorityClass", "Exists" | "DoesNotExist":
                return bool(pod.priority_class) == (self.operator == "Exists")
            case "PriorityClass", _:
                return (pod.priority_class in self.values) == (self.operator == "In")
            case "CrossNamespacePodAffinity", _:
                return pod.cross_namespace_affinity
        return False


class Quota(NamedTuple):
    name: str
    hard: Amounts
    """Unlike other amounts, these keep a zero."""
    reported: Amounts
    """The use that the server will check a new pod against. It trails the pods that end."""
    scopes: tuple[QuotaScope, ...] = ()

    def covers(self, pod: QuotaTraits) -> bool:
        return all(scope.covers(pod) for scope in self.scopes)

    def counted(self, pod: QuotaTraits, charge: Iterable[tuple[str, int]]) -> Amounts:
        """The part of a pod's charge that this quota limits."""
        return {name: n for name, n in charge if name in self.hard} if self.covers(pod) else {}


def trim_quota(quota: Json) -> Json:
    for part in (quota.get("spec", {}), quota.get("status", {})):
        clamp_quantities(part.get("hard"), part.get("used"))
    return {"spec": quota.get("spec", {}), "status": quota.get("status", {})}


def quota_of(quota: Json) -> Quota:
    spec, status = quota.get("spec", {}), quota.get("status", {})
    hard, reported = _pod_entries(spec.get("hard")), _pod_entries(status.get("used"))
    in_force = _pod_entries(status.get("hard"))
    for name in hard:
        if name in in_force:
            hard[name] = min(hard[name], in_force[name])
        else:  # until its controller has counted, the server refuses every pod
            reported[name] = hard[name]
    scopes = [QuotaScope(name) for name in spec.get("scopes", ())] + [
        QuotaScope(each["scopeName"], each["operator"], tuple(each.get("values", ())))
        for each in spec.get("scopeSelector", {}).get("matchExpressions", ())
    ]
    return Quota(quota["metadata"]["name"], hard, reported, tuple(scopes))


def _pod_entries(quantities: Json | None) -> Amounts:
    """The entries that concern pods, with `cpu` spelt `requests.cpu`."""
    entries: Amounts = {}
    parsed = amounts(quantities)
    for name in quantities or ():
        entry = f"requests.{name}" if name in _LIMITED or name.startswith("hugepages-") else name
        if entry.startswith(("requests.", "limits.")) or entry in ("pods", OBJECT_COUNT):
            amount = parsed.get(name, 0)
            entries[entry] = min(amount, entries.get(entry, amount))
    return entries
