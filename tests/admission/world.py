"""A cluster on paper: objects as the API server would send them, fed to the pure core."""

from dataclasses import replace
from datetime import UTC, datetime

from controller import Key
from controller.testing import Node
from reconcilers.admission import AdmissionSettings, Claim, Stage, declared_shape, shape_of
from reconcilers.admission.admit import admit
from reconcilers.admission.gangs import usage_of
from reconcilers.admission.ledger import Ledger, line_of
from reconcilers.admission.nodes import usable_node
from reconcilers.admission.quotas import quota_of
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
    def __init__(self, **settings):
        self.settings = AdmissionSettings.model_validate(settings)
        self.ledger = Ledger(self.settings)
        self.now = START
        self.history = []
        self.claims = {}
        self.sets = {}

    def send(self, kind, key, value):
        self.history.append((kind, key, value))
        return getattr(self.ledger, f"set_{kind}")(key, value)

    def node(self, name, gpus=8, cpus=64, **options):
        self.send("node", name, usable_node(Node(name, cpus, gpus=gpus, **options).manifest()))

    def quota(self, hard, namespace="a", used=None, name="q", **fields):
        status = {"hard": hard, "used": used or {}}
        quota = {"metadata": {"name": name}, "spec": {"hard": hard, **fields}, "status": status}
        self.send("quota", Key(namespace, name), quota_of(quota))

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
        self.send("pod", Key(namespace, name), usage_of(pod))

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
        for key in list(self.ledger.gangs[id].pods):
            self.send("pod", key, None)
        self.send("claim", id, None)

    def decide(self):
        """Run a pass, and record its decisions as owners do. Returns who was admitted, in order."""
        self.decisions = decisions = finish(admit(self.ledger, self.now))
        self.evicted = [id.name for id in decisions.evicted]
        for id, decision in decisions.binding():
            self.ledger.decide(id, decision, self.now)
        for id in decisions.admitted:
            self.update(id.name, stage=Stage.ADMITTED, since=self.now)
        for name in self.evicted:
            self.update(name, stage=Stage.RELEASING, since=self.now)
        for id, wait in decisions.waits.items():
            if wait.holding_since:
                self.update(id.name, holding_since=wait.holding_since)
        return [id.name for id in decisions.admitted]

    def wait(self, name):
        id = self.claims[name].id
        return self.decisions.waits.get(id) or self.decisions.lines[line_of(self.ledger.gangs[id])]

    def why(self, name):
        return self.wait(name).message

    def replayed(self, history):
        ledger = Ledger(self.settings)
        for kind, key, value in history:
            getattr(ledger, f"set_{kind}")(key, value)
        return ledger

    def rebuilt(self):
        """From the latest state alone, as after a restart."""
        latest = {(kind, key): value for kind, key, value in self.history}
        return self.replayed((*which, value) for which, value in latest.items() if value)

    def restart(self):
        self.ledger = self.rebuilt()


def two_nodes(**settings):
    world = World(**settings)
    world.node("n1")
    world.node("n2")
    return world
