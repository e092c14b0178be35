"""Finds out, by a dry run, which containers the API server's webhooks add to a pod."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import anyio

from controller import Client, Json, Manager
from controller.errors import Error
from reconcilers.admission import Shape
from reconcilers.pods import POD, trim
from reconcilers.workloads import PodSet

Injected: TypeAlias = tuple[dict[str, list[Json]], ...]
"""For each pod set, its further `containers` and `initContainers`. Empty if no set has any."""

_ANSWERS_KEPT = 1024
_ANSWER_VALID_S, _REFUSAL_VALID_S = 300.0, 10.0
_TIMEOUT_S = 15.0
_GROUPS = ("initContainers", "containers")


@dataclass(slots=True)
class _Answer:
    containers: dict[str, list[Json]] = field(default_factory=dict)
    expires: float = 0.0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Injections:
    """Templates with equal labels, annotations and service account share one request."""

    def __init__(self, manager: Manager) -> None:
        self.clients: dict[str, Client] = {"": manager.client}
        """By cluster. Of one that is absent, nothing is asked."""
        self._answers: OrderedDict[tuple[str, str, int], _Answer] = OrderedDict()

    async def find(
        self,
        cluster: str,
        namespace: str,
        shape: Shape,
        pod_sets: Callable[[], Awaitable[Sequence[PodSet]]],
    ) -> Injected:
        found, templates = [], None
        for number, each in enumerate(shape.sets if cluster in self.clients else ()):
            assert each.source
            answer = self._answer_for((cluster, namespace, each.source.metadata_hash))
            async with answer.lock:
                if answer.expires <= time.monotonic():
                    templates = await pod_sets() if templates is None else templates
                    if number < len(templates):
                        await _ask(self.clients[cluster], namespace, templates[number], answer)
            found.append(answer.containers)
        return tuple(found) if any(found) else ()

    def _answer_for(self, key: tuple[str, str, int]) -> _Answer:
        answer = self._answers.setdefault(key, _Answer())
        self._answers.move_to_end(key)
        if len(self._answers) > _ANSWERS_KEPT:
            self._answers.popitem(last=False)
        return answer


def with_injected(shape: Shape, injected: Injected) -> Shape:
    if not injected or len(injected) != len(shape.sets):
        return shape
    sets = zip(shape.sets, injected, strict=True)
    return shape._replace(sets=tuple(each.with_containers(more) for each, more in sets))


async def _ask(client: Client, namespace: str, pod_set: PodSet, answer: _Answer) -> None:
    """After a refusal the last answer stands. If the pod is at fault, its creation will say so."""
    answer.expires = time.monotonic() + _REFUSAL_VALID_S
    with anyio.move_on_after(_TIMEOUT_S):
        try:
            pod = await client.create(sample_pod(pod_set, namespace), dry_run=True)
        except Error:
            return
        own, spec = pod_set.template["spec"], trim(pod)["spec"]
        names = {c.get("name") for g in _GROUPS for c in own.get(g) or ()}
        added = {g: [c for c in spec.get(g, ()) if c["name"] not in names] for g in _GROUPS}
        answer.containers = added if any(added.values()) else {}
        answer.expires = time.monotonic() + _ANSWER_VALID_S


def sample_pod(pod_set: PodSet, namespace: str) -> Json:
    """One pod of the set, for a dry run."""
    metadata = {
        "generateName": "dry-run-",
        "namespace": namespace,
        "labels": pod_set.metadata("labels"),
        "annotations": pod_set.metadata("annotations"),
    }
    spec = pod_set.template["spec"]
    return {"apiVersion": POD.api_version, "kind": POD.name, "metadata": metadata, "spec": spec}
