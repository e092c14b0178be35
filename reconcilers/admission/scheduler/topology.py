"""The parts of a cluster that a gang with a topology is tried in, best first."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.shapes import PodInfo

NodesByPod: TypeAlias = Mapping[PodInfo, Sequence[str]]
"""For each kind of pod in a gang, the nodes that it may use. The largest kind comes first."""


class Domain(NamedTuple):
    fitting: int
    """How many of the gang's largest pods it has the capacity for."""
    value: str
    nodes: NodesByPod


def domains_of(nodes: NodesByPod, values: Mapping[str, str], free: Capacity) -> list[Domain]:
    """Split the nodes by their `values` of a label, with the tightest domain first."""
    parts: dict[str, dict[PodInfo, list[str]]] = {}
    for pod, names in nodes.items():
        for name in names:
            if (value := values.get(name)) is not None:
                if value not in parts:
                    parts[value] = {each: [] for each in nodes}
                parts[value][pod].append(name)
    largest = next(iter(nodes))
    domains = (
        Domain(free.count_fitting(part[largest], largest.requests), value, part)
        for value, part in parts.items()
    )
    return sorted(domains, key=lambda domain: domain[:2])


def fewest_domains(domains: Sequence[Domain], needed: int) -> Iterator[NodesByPod]:
    """Ever larger unions that have capacity for `needed` of the largest pods.

    Each takes the largest domains, and ends with the tightest one that makes up the rest.
    """
    yield from (domain.nodes for domain in domains if domain.fitting >= needed)
    largest = domains[::-1]
    sums = list(accumulate(domain.fitting for domain in largest))
    count = max(next((n for n, total in enumerate(sums) if total >= needed), len(sums)), 1)
    while count < len(domains):
        rest = needed - sums[count - 1]
        last = next(domain for domain in domains if domain.fitting >= rest)
        chosen = [*largest[:count], last if rest > 0 else largest[count]]
        yield {pod: [node for each in chosen for node in each.nodes[pod]] for pod in last.nodes}
        count += 1 + count // 8  # which bounds the tries for a gang that other rules hold up
