"""Placement: which nodes a pod may use, and which of them it should get."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Protocol

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.nodes import NodeConstraints, NodeInfo, Objection
from reconcilers.admission.shapes import PODS, PodInfo
from reconcilers.admission.state import ClusterState

# Other devices, such as network interfaces, are no reason to keep a pod off a node.
_ACCELERATOR = re.compile(r"/.*(gpu|tpu|npu|mig-|neuron|gaudi|fpga)", re.IGNORECASE)
_SUPPORTING = ("cpu", "memory")
_LEAST_SUPPORT = 0.25
"""A free GPU is stranded once its node has less than this part of its share of CPU or memory."""


class PlacementPolicy(Protocol):
    """A node filter and a node score, as in the Kubernetes scheduler."""

    def objection(self, pod: NodeConstraints, node: NodeInfo) -> Objection | None:
        """What keeps the pod off the node, if anything. It is cached until a node changes."""

    def rank(self, pod: PodInfo, nodes: Sequence[str], free: Capacity) -> Iterable[tuple[str, int]]:
        """Offer all the capacity of these nodes, best first, as nodes with numbers of pods."""


class BestFit:
    """Fills the node with the least of the scarcest device first, which keeps whole nodes free."""

    def __init__(self, state: ClusterState) -> None:
        self._allocatable = state.allocatable.nodes

    def objection(self, pod: NodeConstraints, node: NodeInfo) -> Objection | None:
        return pod.objection(node)

    def rank(self, pod: PodInfo, nodes: Sequence[str], free: Capacity) -> Iterator[tuple[str, int]]:
        last_resort = []
        for node in self._fullest_first(pod, nodes, free):
            fitting = free.count_fitting([node], pod.requests)
            harmless = fitting
            while harmless and self._strands(pod, harmless, node, free):
                harmless -= 1
            if harmless:
                yield node, harmless
            if fitting > harmless:
                last_resort.append((node, fitting - harmless))
        yield from last_resort

    def _fullest_first(self, pod: PodInfo, nodes: Sequence[str], free: Capacity) -> list[str]:
        """Sorting is stable, so the last criterion counts most."""
        ranked = sorted(nodes, key=free.nodes.get(self._scarcest(pod), {}).__getitem__)
        if not any(name in self._accelerators for name, _ in pod.requests):
            for name in self._accelerators:
                offered, left = self._allocatable[name], free.nodes.get(name, {})
                ranked.sort(key=lambda node: left.get(node, 0) if node in offered else -1)
        return ranked

    def _scarcest(self, pod: PodInfo) -> str:
        """The device of which it takes the largest part, or else CPU."""
        wanted = dict(pod.requests)
        devices = [name for name in wanted if "/" in name and name in self._allocatable]
        if len(devices) > 1:
            return max(devices, key=lambda d: wanted[d] / sum(self._allocatable[d].values()))
        return next(name for name in (*devices, *_SUPPORTING, PODS) if name in wanted)

    def _strands(self, pod: PodInfo, count: int, node: str, free: Capacity) -> bool:
        """Whether so many pods would leave GPUs free on the node, and too little to use them."""
        wanted = dict(pod.requests)

        def part_left(name: str) -> float:
            left = free.nodes.get(name, {}).get(node, 0) - count * wanted.get(name, 0)
            return left / self._allocatable.get(name, {}).get(node, 1)

        idle = [part_left(name) for name in self._accelerators if node in self._allocatable[name]]
        support = (part_left(name) for name in _SUPPORTING if name in wanted)
        return bool(idle) and min(support, default=1) < _LEAST_SUPPORT * max(idle)

    @cached_property
    def _accelerators(self) -> list[str]:
        return sorted(filter(_ACCELERATOR.search, self._allocatable))
