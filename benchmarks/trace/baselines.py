"""Two simple schedulers. Both take the oldest job first, and skip one that does not fit."""

from collections import defaultdict, deque
from collections.abc import Iterator

from benchmarks.trace.jobs import NODE_GPUS, Job
from benchmarks.trace.simulation import Step


class EmptiestNode:
    """As the Kubernetes scheduler chooses by default."""

    def __init__(self, nodes: int) -> None:
        self._free = [NODE_GPUS] * nodes
        self._waiting: dict[tuple[int, int], deque[int]] = defaultdict(deque)  # by their pods
        self._running: dict[int, tuple[list[int], int]] = {}

    def submit(self, number: int, job: Job) -> None:
        self._waiting[self._pods(job)].append(number)

    def end(self, number: int) -> None:
        nodes, gpus = self._running.pop(number)
        for node in nodes:
            self._free[node] += gpus

    def decide(self, now: float) -> Step:
        return Step(list(self._start_jobs()))

    def _start_jobs(self) -> Iterator[int]:
        sizes = {size: queue for size, queue in self._waiting.items() if queue}
        while sizes:
            count, gpus = size = min(sizes, key=lambda size: sizes[size][0])
            nodes = sorted(range(len(self._free)), key=self._free.__getitem__)[-count:]
            if fits := self._free[nodes[0]] >= gpus:
                for node in nodes:
                    self._free[node] -= gpus
                self._running[number := sizes[size].popleft()] = nodes, gpus
                yield number
            if not (fits and sizes[size]):
                del sizes[size]

    def _pods(self, job: Job) -> tuple[int, int]:
        return job.pods


class OnePool(EmptiestNode):
    """All GPUs are on one node, so none is lost to fragmentation."""

    def __init__(self, nodes: int) -> None:
        super().__init__(0)
        self._free = [NODE_GPUS * nodes]

    def _pods(self, job: Job) -> tuple[int, int]:
        count, gpus = job.pods
        return 1, count * gpus
