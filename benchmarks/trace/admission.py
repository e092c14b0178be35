"""The real queue as the scheduler of a replay. Pods appear on their planned nodes at once."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial

from benchmarks.objects import GPU
from benchmarks.trace.jobs import NODE_GPUS, Job
from controller import Json, Key
from controller.testing import Node
from mappers.labels import POD_SET, RUN
from reconcilers.admission import (
    AdmissionSettings,
    Admit,
    Claim,
    Decision,
    Queue,
    Shape,
    Stage,
    shape_of,
)
from reconcilers.workloads import PodSet


class Moorage:
    def __init__(self, nodes: int) -> None:
        self._queue = Queue(AdmissionSettings.model_validate({"holdFor": "0s"}))
        self._claims: dict[int, tuple[Claim, Job]] = {}
        self._admitted: dict[int, Admit] = {}
        for number in range(nodes):
            node = Node(f"node-{number}", gpus=NODE_GPUS).manifest()
            self._queue.set_node(Key.of(node), node)
        self._queue.start()

    def submit(self, number: int, job: Job) -> None:
        id, uid, at = Key(job.team, f"job-{number}"), f"{number:09}", job.submitted
        self._put(number, Claim(id, id.name, _shape(*job.pods), Stage.WAITING, 0, at, uid, at), job)

    def end(self, number: int) -> None:
        claim, job = self._claims.pop(number)
        self._queue.drop(claim.id)
        for index in range(job.pods[0]):
            self._queue.set_pod(_pod_key(claim, index), None)

    def start_jobs(self, now: float) -> list[int]:
        for _step in self._queue.cycle(now):
            pass
        admitted, self._admitted = self._admitted, {}
        for number, admit in admitted.items():
            claim, job = self._claims[number]
            assert admit.placement
            running = replace(claim, stage=Stage.ADMITTED, since=now, placement=admit.placement)
            self._put(number, running, job)
            metadata = {
                "labels": {RUN: claim.id.name, POD_SET: "0"},
                "creationTimestamp": datetime.fromtimestamp(now, UTC).isoformat(),
            }
            for index, node in enumerate(Counter(admit.placement.pod_sets[0].nodes).elements()):
                pod = {"metadata": metadata, "spec": _spec(job.pods[1]) | {"nodeName": node}}
                self._queue.set_pod(_pod_key(claim, index), pod)
        return list(admitted)

    def _put(self, number: int, claim: Claim, job: Job) -> None:
        self._claims[number] = claim, job
        self._queue.put(claim, partial(self._on_decision, number))

    def _on_decision(self, number: int, decision: Decision) -> None:
        if isinstance(decision, Admit):
            self._admitted[number] = decision


@cache
def _shape(count: int, gpus: int) -> Shape:
    return shape_of([PodSet({"spec": _spec(gpus)}, count)])


def _spec(gpus: int) -> Json:
    return {"containers": [{"resources": {"limits": {GPU: gpus}}}]}


def _pod_key(claim: Claim, index: int) -> Key:
    return Key(claim.id.namespace, f"{claim.id.name}-{index}")
