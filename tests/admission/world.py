"""A cluster on paper: objects as the API server would send them, fed to the real queue."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from controller import Key
from controller.testing import Node
from mappers.labels import run_of
from reconcilers.admission import (
    AdmissionSettings,
    Admit,
    Claim,
    Evict,
    Queue,
    Stage,
    Wait,
    declared_shape,
    shape_of,
)
from reconcilers.resources import amounts
from reconcilers.workloads import PodSet

GPU = "nvidia.com/gpu"
START = 1_900_000_000.0


def spec(gpus=0, cpus=0, **fields):
    return {"containers": [{"resources": {"limits": {GPU: gpus, "cpu": cpus}}}], **fields}


def pods(count, gpus=0, cpus=0, completions=None, **fields):
    return PodSet({"spec": spec(gpus, cpus, **fields)}, count, completions)


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


class World:
    def __init__(self, policies=None, **settings):
        self.settings = AdmissionSettings.model_validate(settings)
        self.policies = policies
        self.now = START
        self.history = []
        self.claims = {}
        self.sets = {}
        self.told = {}
        self.queue = self.replayed([])

    def send(self, kind, key, value):
        self.history.append((kind, key, value))
        self.deliver(self.queue, kind, key, value)

    def node(self, name, gpus=8, cpus=64, **options):
        self.send("node", Key("", name), Node(name, cpus, gpus=gpus, **options).manifest())

    def remove_node(self, name):
        self.send("node", Key("", name), None)

    def quota(self, hard, namespace="a", used=None, name="q", **fields):
        status = {"hard": hard, "used": used or {}}
        quota = {"metadata": {"name": name}, "spec": {"hard": hard, **fields}, "status": status}
        self.send("quota", Key(namespace, name), quota)

    def pod(self, name, node, pod_spec, *, of=None, number=0, phase="Running", namespace="a"):
        """With no node, the scheduler has just refused it."""
        labels = {"moorage.dev/run": of, "moorage.dev/pod-set": str(number)} if of else {}
        since = datetime.fromtimestamp(self.now, UTC).isoformat()
        conditions = [] if node else [{"reason": "Unschedulable", "lastTransitionTime": since}]
        pod = {
            "metadata": {"labels": labels},
            "spec": pod_spec | {"nodeName": node},
            "status": {"phase": phase, "conditions": conditions},
        }
        self.send("pod", Key(namespace, name), pod)

    def remove_pod(self, name, namespace="a"):
        self.send("pod", Key(namespace, name), None)

    def submit(self, name, *sets, priority=0, namespace="a", declared=None, **fields):
        """Each is newer than the last."""
        requests = amounts(declared)
        if self.settings.demand == "declared":
            shape = declared_shape(requests, requests)
        else:
            shape = shape_of(sets, requests, self.settings)
        created = START - 100 + len(self.sets) / 1000
        self.sets[name] = sets
        id = Key(namespace, name)
        claim = Claim(id, name, shape, Stage.WAITING, priority, created, name, self.now)
        self.claims[name] = claim
        self.update(name, **fields)

    def running(self, name, *places, gpus, **options):
        """An admitted gang with a pod on each of these nodes."""
        self.submit(name, pods(len(places), gpus), stage=Stage.ADMITTED, **options)
        namespace = options.get("namespace", "a")
        for index, node in enumerate(places):
            self.pod(f"{name}-{index}", node, spec(gpus), of=name, namespace=namespace)

    def update(self, name, **changes):
        claim = self.claims[name] = replace(self.claims[name], **changes)
        self.send("claim", claim.id, claim)

    def end(self, name):
        id = self.claims.pop(name).id
        for (kind, key), pod in self.latest().items():
            if kind == "pod" and pod and Key(key.namespace, run_of(pod)) == id:
                self.send("pod", key, None)
        self.send("claim", id, None)

    def decide(self):
        """Run a cycle, and record its decisions. Returns who was admitted, in order."""
        self.told.clear()
        self.deadline = finish(self.queue.cycle(self.now))
        self.decisions = {name: self.queue.decision(c.id) for name, c in self.claims.items()}
        self.evicted = [name for name, each in self.told.items() if isinstance(each, Evict)]
        for name, decision in self.decisions.items():
            self.record(name, decision)
        return [name for name, each in self.told.items() if isinstance(each, Admit)]

    def record(self, name, decision):
        """Do what a job's owner does."""
        match decision:
            case Admit():
                self.update(name, stage=Stage.ADMITTED, since=self.now)
            case Evict():
                self.update(name, stage=Stage.RELEASING, since=self.now)
            case Wait(holding_since=since) if since:
                self.update(name, holding_since=since)

    def why(self, name):
        return self.decisions[name].message

    def latest(self):
        return {(kind, key): value for kind, key, value in self.history}

    def deliver(self, queue, kind, key, value):
        if kind != "claim":
            getattr(queue, f"set_{kind}")(key, value)
        elif value:
            queue.put(value, partial(self.told.__setitem__, key.name))
        else:
            queue.drop(key)

    def replayed(self, history):
        """A new queue, which took in each event by itself while it was a standby."""
        queue = Queue(self.settings, self.policies)
        for event in history:
            self.deliver(queue, *event)
            finish(queue.cycle(self.now))
        queue.start()
        return queue

    def rebuilt(self):
        """From the latest state alone, as after a restart."""
        return self.replayed((*which, value) for which, value in self.latest().items() if value)

    def restart(self):
        self.queue = self.rebuilt()


def two_nodes(policies=None, **settings):
    world = World(policies, **settings)
    world.node("n1")
    world.node("n2")
    return world
