"""What other pods notice of a pod besides its size, and the rules that it has about them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import orjson

from controller import Json
from reconcilers.admission.nodes import REQUIRED
from reconcilers.admission.requirements import (
    Requirement,
    Requirements,
    label_selector,
    matches,
    quoted,
    text,
)
from reconcilers.resources import compact

ANYWHERE = ""
"""Stands for every namespace."""
_ANY_ADDRESS = "0.0.0.0"
_LABEL_SETS_KEPT = 1024


class HostPort(NamedTuple):
    number: int
    protocol: str
    address: str

    def collides(self, other: "HostPort") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


class PodTerm(NamedTuple):
    """Some pods, and the node label whose values are the domains that they are counted in."""

    selector: Requirements | None
    topology_key: str
    namespaces: tuple[str, ...] = ()
    namespace_selector: Requirements | None = None

    def scope(self, own_namespace: str) -> tuple[str, ...]:
        if self.namespace_selector is not None:
            return (ANYWHERE,)
        return self.namespaces or (own_namespace,)

    def selects(
        self, pod: "Footprint", own_namespace: str, namespaces: Mapping[str, Mapping[str, str]]
    ) -> bool:
        """`namespaces` has the labels of each."""
        if self.namespace_selector is None:
            in_scope = pod.namespace in self.scope(own_namespace)
        else:
            labels = namespaces.get(pod.namespace, {})
            in_scope = pod.namespace in self.namespaces or matches(self.namespace_selector, labels)
        selector = self.selector
        return in_scope and selector is not None and matches(selector, decoded(pod.labels))

    def __str__(self) -> str:
        pods = ", ".join(map(str, (self.selector or ())[:3])) or "any pod"
        return f"({pods}) by {quoted(self.topology_key)}"


class SpreadConstraint(NamedTuple):
    """One with `whenUnsatisfiable: DoNotSchedule`."""

    term: PodTerm
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


class Footprint(NamedTuple):
    namespace: str = ""
    labels: bytes = b"{}"
    """As JSON, which is compact and can be hashed."""
    ports: tuple[HostPort, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    is_terminating: bool = False


def footprint_of(spec: Json, labels: Mapping[str, str], is_terminating: bool = False) -> Footprint:
    anti_affinity = affinity_terms(spec, "podAntiAffinity", labels)
    return Footprint("", encoded(labels), tuple(_host_ports(spec)), anti_affinity, is_terminating)


def affinity_terms(spec: Json, field: str, labels: Mapping[str, str]) -> tuple[PodTerm, ...]:
    if not (affinity := spec.get("affinity")):
        return ()
    terms = (affinity.get(field) or {}).get(REQUIRED) or ()
    return tuple(_term(each, labels) for each in terms)


def spread_constraints(spec: Json, labels: Mapping[str, str]) -> tuple[SpreadConstraint, ...]:
    return tuple(
        SpreadConstraint(
            _term(each, labels),
            _number(each.get("maxSkew", 1)),
            _number(each.get("minDomains") or 1),
            honors_affinity=each.get("nodeAffinityPolicy") != "Ignore",
            honors_taints=each.get("nodeTaintsPolicy") == "Honor",
        )
        for each in spec.get("topologySpreadConstraints") or ()
        if each.get("whenUnsatisfiable") == "DoNotSchedule"
    )


def _term(term: Json, labels: Mapping[str, str]) -> PodTerm:
    selector = label_selector(term.get("labelSelector"))
    if selector is not None:
        selector += tuple(
            Requirement(key, operator, frozenset([labels[key]]))
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
            for key in term.get(field) or ()
            if key in labels
        )
    namespaces = tuple(map(text, term.get("namespaces") or ()))
    by_label = label_selector(term.get("namespaceSelector"))
    return PodTerm(selector, text(term.get("topologyKey")), namespaces, by_label)


def _host_ports(spec: Json) -> Iterator[HostPort]:
    sidecars = (c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always")
    for container in (*sidecars, *(spec.get("containers") or ())):
        for port in container.get("ports") or ():
            default = port.get("containerPort") if spec.get("hostNetwork") else None
            if number := port.get("hostPort") or default:
                protocol, address = text(port.get("protocol")), text(port.get("hostIP"))
                yield HostPort(_number(number), protocol or "TCP", address or _ANY_ADDRESS)


def _number(value: object) -> int:
    if type(value) is not int:
        raise ValueError(f"{value!r} stands where the pod needs a whole number")
    return value


def encoded(labels: Mapping[str, str]) -> bytes:
    return compact(orjson.dumps(labels, option=orjson.OPT_SORT_KEYS))


@lru_cache(_LABEL_SETS_KEPT)
def decoded(labels: bytes) -> Mapping[str, str]:
    return dict(orjson.loads(labels))


class LabelKeys:
    """The pod labels that some rule asks about, by namespace.

    All others are dropped from a footprint. Pods that no rule tells apart then count as alike, and
    where there are no such rules they cost nothing.
    """

    def __init__(self) -> None:
        self._wanted: dict[str, Counter[str]] = {}
        self._in_force: dict[str, frozenset[str]] = {}
        self._touched: set[str] = set()

    def count(self, terms: Iterable[PodTerm], namespace: str, sign: int) -> None:
        for term in terms:
            # The empty key stands for the term itself, whose selector may name no label.
            keys = {"", *(each.key for each in term.selector or ())}
            for scope in term.scope(namespace):
                wanted = self._wanted.pop(scope, Counter())
                wanted.update(dict.fromkeys(keys, sign))
                if wanted := +wanted:
                    self._wanted[scope] = wanted
                self._touched.add(scope)

    def changed(self) -> set[str]:
        """The namespaces in which `narrow` will answer differently after `apply`."""
        return {
            scope
            for scope in self._touched
            if self._wanted.get(scope, {}).keys() != self._in_force.get(scope, set())
        }

    def apply(self) -> None:
        while self._touched:
            self._in_force.pop(scope := self._touched.pop(), None)
            if scope in self._wanted:
                self._in_force[scope] = frozenset(self._wanted[scope])

    def narrow(self, footprint: Footprint, namespace: str) -> Footprint | None:
        """None if no other pod can notice it."""
        here, anywhere = self._in_force.get(namespace, ()), self._in_force.get(ANYWHERE, ())
        if not (here or anywhere or footprint.ports or footprint.anti_affinity):
            return None
        labels = decoded(footprint.labels)
        asked = {key: value for key, value in labels.items() if key in here or key in anywhere}
        return footprint._replace(namespace=namespace, labels=encoded(asked))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LabelKeys) and vars(self) == vars(other)
