"""A cluster in memory: objects as the API server would send them, fed to the real framework."""

from copy import deepcopy
from datetime import UTC, datetime
from typing import NamedTuple

from controller import Key
from controller.testing import Node
from controller.testing._fake.patches import merge_patch
from mappers.labels import GATE, run_of
from reconcilers.admission import (
    AdmissionSettings,
    Admit,
    Evict,
    Place,
    Stage,
    declared_shape,
    opening_patch,
    shape_of,
)
from reconcilers.resources import amounts
from reconcilers.workloads import PodSet
from tests.admission.process import Process, finish

GPU = "nvidia.com/gpu"
START = 1_900_000_000.0


def spec(gpus=0, cpus=0, **fields):
    return {"containers": [{"resources": {"limits": {GPU: gpus, "cpu": cpus}}}], **fields}


def pods(count, gpus=0, cpus=0, completions=None, labels=None, **fields):
    template = {"metadata": {"labels": labels}, "spec": spec(gpus, cpus, **fields)}
    return PodSet(template, count, completions)


class StoredJob(NamedTuple):
    id: Key
    stage: Stage
    priority: int


class World:
    def __init__(self, policies=None, **settings):
        self.settings = AdmissionSettings.model_validate(settings)
        self.policies = policies
        self.now = START
        self.history = []
        self.sets, self.shapes, self._stored = {}, {}, {}
        self.process = self.replayed([])

    @property
    def queue(self):
        return self.process.queue

    @property
    def jobs(self):
        return {
            name: StoredJob(Key.of(job), Stage[job["status"]["stage"]], job["spec"]["priority"])
            for name, job in self._stored.items()
        }

    def send(self, kind, key, value):
        self.history.append((kind, key, value))
        self.process.deliver(kind, key, value)

    def node(self, name, gpus=8, cpus=64, **options):
        self.send("node", Key("", name), Node(name, cpus, gpus=gpus, **options).manifest())

    def remove_node(self, name):
        self.send("node", Key("", name), None)

    def quota(self, hard, namespace="a", used=None, name="q", **fields):
        status = {"hard": hard, "used": used or {}}
        quota = {"metadata": {"name": name}, "spec": {"hard": hard, **fields}, "status": status}
        self.send("quota", Key(namespace, name), quota)

    def team(self, name, *quotas, **spec):
        """A Queue, by default for the namespace of its name. Its quotas are of GPUs."""
        metadata = {"name": name, "creationTimestamp": self.timestamp}
        spec = {"namespaces": [name], "quotas": [{"resource": GPU} | q for q in quotas], **spec}
        self.send("queue", Key("", name), {"metadata": metadata, "spec": spec})

    def pod(
        self,
        name,
        node,
        pod_spec,
        *,
        of=None,
        number=0,
        phase="Running",
        is_refused=True,
        **metadata,
    ):
        """With no node, the scheduler has just refused it, or else has not looked at it."""
        conditions = [self._refusal()] if is_refused and not node else []
        metadata = {"namespace": "a", "uid": name, "creationTimestamp": self.timestamp, **metadata}
        ours = {"moorage.dev/run": of, "moorage.dev/pod-set": str(number)} if of else {}
        metadata["labels"] = metadata.get("labels", {}) | ours
        pod = {
            "metadata": metadata,
            "spec": pod_spec | {"nodeName": node},
            "status": {"phase": phase, "conditions": conditions},
        }
        self.send("pod", Key(metadata["namespace"], name), pod)

    def gated(self, name, pod_spec, **options):
        self.pod(name, "", pod_spec | {"schedulingGates": [{"name": GATE}]}, **options)

    def open_gates(self, *, refuse=False):
        """Patch pods as the last cycle has decided, and bind them, or refuse. Returns the nodes."""
        opened = {}
        for key, place in self.pod_decisions.items():
            if isinstance(place, Place):
                pod = deepcopy(self.latest()["pod", key])
                pod = merge_patch(pod, opening_patch(pod, place, self._datetime))
                if not refuse:
                    pod["spec"]["nodeName"] = place.node
                self.send("pod", key, pod)
                opened[key.name] = place.node
        return opened

    def told(self, pod, namespace="a"):
        return self.pod_decisions.get(Key(namespace, pod))

    @property
    def timestamp(self):
        return self._datetime.isoformat()

    @property
    def _datetime(self):
        return datetime.fromtimestamp(self.now, UTC)

    def _refusal(self):
        said = {"reason": "Unschedulable", "message": "0/2 nodes are available"}
        return {"type": "PodScheduled", "lastTransitionTime": self.timestamp, **said}

    def remove_pod(self, name, namespace="a"):
        self.send("pod", Key(namespace, name), None)

    def submit(self, name, *sets, priority=0, namespace="a", declared=None, limit=0, **fields):
        """Each is newer than the last."""
        requests = amounts(declared)
        if self.settings.demand == "declared":
            shape = declared_shape(requests, requests)
        else:
            shape = shape_of(sets, requests)
        created = datetime.fromtimestamp(START - 100 + len(self.sets) / 1000, UTC).isoformat()
        self.sets[name], self.shapes[name] = sets, shape
        metadata = {"namespace": namespace, "name": name, "uid": name, "creationTimestamp": created}
        self._stored[name] = {
            "apiVersion": "test.example.com/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {"priority": priority, "timeLimit": limit, "claim": {}},
            "status": {"stage": Stage.WAITING.name, "since": self.now},
        }
        self.update(name, **fields)

    def running(self, name, *places, gpus, **options):
        """An admitted gang with a pod on each of these nodes."""
        self.submit(name, pods(len(places), gpus), stage=Stage.ADMITTED, **options)
        namespace = options.get("namespace", "a")
        for index, node in enumerate(places):
            self.pod(f"{name}-{index}", node, spec(gpus), of=name, namespace=namespace)

    def update(self, name, stage=None, **claim):
        patch = {"spec": {"claim": self._stored[name]["spec"]["claim"] | claim}}
        job = self.patch(name, patch | {"status": {"stage": stage.name} if stage else {}})
        self.process.file_claim(Key.of(job))

    def patch(self, name, patch):
        """A merge patch, two levels deep."""
        job, version = dict(self._stored[name]), {"resourceVersion": str(len(self.history))}
        for part, changes in (patch | {"metadata": version}).items():
            job[part] = {k: v for k, v in (job[part] | changes).items() if v is not None}
        self._stored[name] = job
        self.send("job", Key.of(job), job)
        return job

    def requeue(self, name):
        """Of an evicted job whose pods have gone. Each attempt is a claim of its own."""
        self.queue.state.set_claim(Key.of(self._stored[name]), None)
        self.update(name, stage=Stage.WAITING)

    def end(self, name, has_pods=True):
        id = Key.of(self._stored.pop(name))
        for (kind, key), pod in self.latest().items() if has_pods else ():
            if kind == "pod" and pod and Key(key.namespace, run_of(pod)) == id:
                self.send("pod", key, None)
        self.send("job", id, None)

    def decide(self):
        """Run a cycle, and reconcile the jobs that it wakes. Returns who was admitted, in order."""
        woken = self.process.adapter.woken
        woken.clear()
        self.deadline = finish(self.queue.cycle(self.now))
        self.decisions = {name: self.queue.decision(job.id) for name, job in self.jobs.items()}
        states = self.queue.state.pods.items()
        told = {key: self.queue.pod_decision(key, pod.uid) for key, pod in states}
        self.pod_decisions = {key: decision for key, decision in told.items() if decision}
        self.evicted = [key.name for key, each in woken.items() if isinstance(each, Evict)]
        for key in woken:
            self.process.reconcile(key)
        return [key.name for key, each in woken.items() if isinstance(each, Admit)]

    def nodes_of(self, name, number=0):
        """The stored plan for one pod set."""
        return self.status(name)["placement"]["podSets"][number].get("nodes")

    def status(self, name):
        return self._stored[name]["status"]

    def why(self, name):
        return self.decisions[name].message

    def latest(self):
        return {(kind, key): value for kind, key, value in self.history}

    def replayed(self, history):
        """A new process, whose queue takes in each event by itself before it decides."""
        process = Process(self)
        for kind, key, value in history:
            process.deliver(kind, key, value)
            if kind == "job":
                process.file_claim(key)
            finish(process.queue.cycle(self.now))
        process.lead()
        return process

    def rebuilt(self):
        """From the latest state alone, as after a restart."""
        process = Process(self)
        for (kind, key), value in self.latest().items():
            process.deliver(kind, key, value)
        process.lead()
        return process

    def is_empty(self):
        """Whether the queue remembers nothing of the cluster."""
        shared = dict.fromkeys(("teams", "queues", "queue_use"))
        return vars(self.queue.state) | shared == vars(self.replayed([]).queue.state) | shared

    def restart(self):
        self.process = self.rebuilt()


def two_nodes(policies=None, **settings):
    world = World(policies, **settings)
    world.node("n1")
    world.node("n2")
    return world
