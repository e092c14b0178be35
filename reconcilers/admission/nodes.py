"""Nodes, and which of them a pod may run on. Follows the scheduler's filters."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from controller import Json
from reconcilers.resources import Amounts, amounts
from reconcilers.workloads import true_conditions

HOSTNAME = "kubernetes.io/hostname"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class TaintInfo(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class NodeInfo(NamedTuple):
    name: str
    labels: Mapping[str, str]
    taints: tuple[TaintInfo, ...]
    allocatable: Amounts


def trim_node(node: Json) -> Json:
    """Drop the heartbeats and the list of images."""
    spec = node.get("spec", {})
    ready = [{"type": "Ready", "status": "True"}] if "Ready" in true_conditions(node) else []
    return {
        "metadata": {"labels": node["metadata"].get("labels", {})},
        "spec": {"unschedulable": spec.get("unschedulable"), "taints": spec.get("taints", [])},
        "status": {"allocatable": node.get("status", {}).get("allocatable"), "conditions": ready},
    }


def usable_node(node: Json | None) -> NodeInfo | None:
    """None unless it is ready and schedulable."""
    if node is None or node["spec"].get("unschedulable") or "Ready" not in true_conditions(node):
        return None
    taints = tuple(
        TaintInfo(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in node["spec"].get("taints", ())
        if taint["effect"] != "PreferNoSchedule"
    )
    metadata, allocatable = node["metadata"], amounts(node["status"].get("allocatable"))
    return NodeInfo(metadata["name"], metadata.get("labels", {}), taints, allocatable)


class TolerationInfo(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: TaintInfo) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or self.value == taint.value


class NodeRequirement(NamedTuple):
    key: str | None
    """None for the node's name."""
    operator: str
    values: frozenset[str]

    def holds(self, node: NodeInfo) -> bool:
        value = node.name if self.key is None else node.labels.get(self.key)
        match self.operator, list(self.values) if len(self.values) == 1 else None:
            case "In", _:
                return value in self.values
            case "NotIn", _:
                return value not in self.values
            case "Exists", _:
                return value is not None
            case "DoesNotExist", _:
                return value is None
            case "Gt" | "Lt", [bound] if value and all(map(_INTEGER.fullmatch, (value, bound))):
                return int(value) > int(bound) if self.operator == "Gt" else int(value) < int(bound)
        return False


class NodeConstraints(NamedTuple):
    """A pod's demands on a node, other than capacity."""

    node_name: str = ""
    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[tuple[NodeRequirement, ...], ...] | None = None
    tolerations: tuple[TolerationInfo, ...] = ()

    @property
    def size(self) -> int:
        """How many tests it may take to judge one node."""
        terms = sum(len(term) or 1 for term in self.terms or ())
        return len(self.selector) + terms + len(self.tolerations)

    def objection(self, node: NodeInfo) -> str | None:
        """Why the pod cannot run there, or None if it can."""
        if self.node_name not in ("", node.name):
            return f"the nodeName {self.node_name}"
        for key, value in self.selector:
            if node.labels.get(key) != value:
                return f"the nodeSelector {key}={value}"
        if self.terms is not None and not any(
            term and all(requirement.holds(node) for requirement in term) for term in self.terms
        ):
            return "the required node affinity"
        for taint in node.taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return f"the untolerated taint {taint}"
        return None


def constraints_of(spec: Json, also_tolerated: Iterable[str] = ()) -> NodeConstraints:
    """Everything becomes text here, so that no template can make a later cycle fail."""
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    tolerations = [
        TolerationInfo(*(text(toleration.get(name)) for name in TolerationInfo._fields))
        for toleration in spec.get("tolerations") or ()
    ]
    tolerations += (TolerationInfo(key, "Exists", "", "NoSchedule") for key in also_tolerated)
    name, labels = text(spec.get("nodeName")), spec.get("nodeSelector") or {}
    selector = tuple(sorted((key, text(value)) for key, value in labels.items()))
    terms = tuple(map(_term, required.get("nodeSelectorTerms") or ())) if required else None
    return NodeConstraints(name, selector, terms, tuple(sorted(tolerations)))


def _term(term: Json) -> tuple[NodeRequirement, ...]:
    return tuple(
        NodeRequirement(
            text(each.get("key")) if part == "matchExpressions" else None,
            text(each.get("operator")),
            frozenset(map(text, each.get("values") or ())),
        )
        for part in ("matchExpressions", "matchFields")
        for each in term.get(part) or ()
    )


def text(value: object) -> str:
    if not isinstance(value, str | None):
        raise ValueError(f"{value!r} stands where the pod needs text: put it in quotes")
    return value or ""
