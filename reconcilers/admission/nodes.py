"""Nodes, and which of them a pod may run on. Follows the scheduler's filters."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from controller import Json
from reconcilers.admission.requirements import (
    Requirement,
    Requirements,
    compares,
    equalities,
    expressions,
    text,
)
from reconcilers.resources import Amounts, amounts
from reconcilers.workloads import true_conditions

HOSTNAME = "kubernetes.io/hostname"
NODE_NAME = "metadata.name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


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
    is_usable: bool = True
    """Whether it is ready and schedulable."""


def trim_node(node: Json) -> Json:
    """Drop the heartbeats and the list of images."""
    spec = node.get("spec", {})
    ready = [{"type": "Ready", "status": "True"}] if "Ready" in true_conditions(node) else []
    return {
        "metadata": {"labels": node["metadata"].get("labels", {})},
        "spec": {"unschedulable": spec.get("unschedulable"), "taints": spec.get("taints", [])},
        "status": {"allocatable": node.get("status", {}).get("allocatable"), "conditions": ready},
    }


def node_info(node: Json) -> NodeInfo:
    taints = tuple(
        TaintInfo(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in node["spec"].get("taints", ())
        if taint["effect"] != "PreferNoSchedule"
    )
    metadata, allocatable = node["metadata"], amounts(node["status"].get("allocatable"))
    is_usable = not node["spec"].get("unschedulable") and "Ready" in true_conditions(node)
    return NodeInfo(metadata["name"], metadata.get("labels", {}), taints, allocatable, is_usable)


class TolerationInfo(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: TaintInfo) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        return self.operator == "Exists" or compares(taint.value, self.operator, self.value)


class Objection(NamedTuple):
    """What keeps a pod off a node."""

    words: str
    label: str = ""
    """The node label that it is about."""


class NodeTerm(NamedTuple):
    labels: Requirements
    fields: Requirements = ()

    def unmet(self, node: NodeInfo) -> Requirement | None:
        for requirement in self.labels:
            if not requirement.accepts(node.labels.get(requirement.key)):
                return requirement
        return next((each for each in self.fields if not each.accepts(node.name)), None)


class NodeSelector(NamedTuple):
    origin: str
    """Where it was written, as a message names that."""
    terms: tuple[NodeTerm, ...]
    """A node must meet one of them."""

    def objection(self, node: NodeInfo, aliases: Mapping[str, str]) -> Objection | None:
        unmet = []
        for term in self.terms:
            if (requirement := term.unmet(node)) is None:
                return None
            unmet.append(requirement)
        if not unmet:
            return Objection(f"{self.origin}, which is empty,")
        key = unmet[0].key
        if key in aliases:
            return Objection(aliases[key], key)
        alternatives = " or ".join(dict.fromkeys(map(str, unmet[:3])))
        return Objection(f"{self.origin} {alternatives}", key)


class NodeConstraints(NamedTuple):
    """A pod's demands on a node, other than capacity."""

    selectors: tuple[NodeSelector, ...] = ()
    tolerations: tuple[TolerationInfo, ...] = ()
    volumes: tuple[NodeSelector, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
    """By node label, the author's words for a requirement that was made from something else."""

    @property
    def size(self) -> int:
        """How many tests it may take to judge one node."""
        terms = (term for selector in self.selectors for term in selector.terms)
        return sum(len(term.labels + term.fields) for term in terms) + len(self.tolerations)

    def objection(self, node: NodeInfo) -> Objection | None:
        """Why the pod cannot run there, or None if it can."""
        return self._unselected(self.selectors + self.volumes, node) or self.untolerated(node)

    def required_labels(self) -> dict[str, str]:
        """Those that every node which it accepts has."""
        terms = (selector.terms[0] for selector in self.selectors if len(selector.terms) == 1)
        tests = (each for term in terms for each in term.labels if each.operator == "In")
        return {each.key: min(each.values) for each in tests if len(each.values) == 1}

    def selects(self, node: NodeInfo) -> bool:
        return self._unselected(self.selectors, node) is None

    def untolerated(self, node: NodeInfo) -> Objection | None:
        for taint in node.taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return Objection(f"the untolerated taint {taint}")
        return None

    def _unselected(self, selectors: Iterable[NodeSelector], node: NodeInfo) -> Objection | None:
        for selector in selectors:
            if objection := selector.objection(node, dict(self.aliases)):
                return objection
        return None


def constraints_of(spec: Json, origin: str = "the") -> NodeConstraints:
    """Reads a pod's spec, or the `scheduling` of a RuntimeClass, which has the same fields."""
    selectors = []
    if name := text(spec.get("nodeName")):
        by_name = Requirement("nodeName", "In", frozenset([name]))
        selectors.append(NodeSelector("the", (NodeTerm((), (by_name,)),)))
    if labels := equalities(spec.get("nodeSelector")):
        selectors.append(NodeSelector(f"{origin} nodeSelector", (NodeTerm(labels),)))
    if required := ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED):
        selectors.append(node_selector("the required node affinity", required))
    tolerations = (
        TolerationInfo(*(text(toleration.get(name)) for name in TolerationInfo._fields))
        for toleration in spec.get("tolerations") or ()
    )
    return NodeConstraints(tuple(selectors), tuple(sorted(tolerations)))


def node_selector(origin: str, selector: Json) -> NodeSelector:
    """An empty term matches no node, so it is left out."""
    terms = (
        NodeTerm(expressions(term.get("matchExpressions")), expressions(term.get("matchFields")))
        for term in selector.get("nodeSelectorTerms") or ()
    )
    return NodeSelector(origin, tuple(filter(any, terms)))
