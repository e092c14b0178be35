"""A namespace on a real cluster, and jobs to run in it. They use our image, which has a shell."""

import json

from controller import Kind
from controller.testing import eventually
from tests.batch.harness import POD, TASK, WRAPPER, Harness
from tests.e2e.node.cluster import PATIENCE_S, SELECTOR, SYSTEM
from tests.tasks.paper import task

LEASE = Kind("coordination.k8s.io/v1", "Lease")
RESOURCES = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}}
UNTIL_RELEASED = "trap exit TERM; until [ -e /tmp/released ]; do sleep 0.5; done"


def name_of(obj):
    return obj["metadata"]["name"]


def wrapper(name, *items, **spec):
    resources = {"GenericItems": [{"generictemplate": item} for item in items]}
    head = {"apiVersion": WRAPPER.api_version, "kind": WRAPPER.name, "metadata": {"name": name}}
    return head | {"spec": {"resources": resources, **spec}}


class RealHarness(Harness):
    def __init__(self, cluster, admin, namespace):
        super().__init__(sandbox=None, account=None, admin=admin, namespace=namespace)
        self.cluster = cluster

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("--namespace", self.namespace, *args, **options)

    def container(self, script, **fields):
        return {
            "name": "main",
            "image": self.cluster.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", script],
            "resources": RESOURCES,
            **fields,
        }

    def task(self, name, script, **spec):
        return task(name, container=self.container(script), **spec)

    def gang(self, name, script, size):
        pod = {"restartPolicy": "Never", "containers": [self.container(script)]}
        spec = {"parallelism": size, "completions": size, "template": {"spec": pod}}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
        gang = wrapper(name, job, schedulingSpec={"minAvailable": size})
        gang["spec"]["resources"]["GenericItems"][0]["completionstatus"] = "Complete"
        return gang

    async def until(self, name, check, kind=WRAPPER):
        async def matches():
            obj = await self.get(name, kind)
            assert check(obj), obj.get("status")
            return obj

        return await eventually(matches, timeout=PATIENCE_S)

    async def ends(self, name, phase):
        """The status of a Task. Any other end fails at once."""
        ends = ("Succeeded", "Failed", "Aborted")
        found = await self.until(name, lambda t: t.get("status", {}).get("phase") in ends, TASK)
        assert found["status"]["phase"] == phase, found["status"]
        return found["status"]

    async def pods(self, count, phase=None, labels=None):
        async def all_there():
            pods = await self.admin.list(POD, namespace=self.namespace, labels=labels)
            pods = [pod for pod in pods if phase in (None, pod["status"]["phase"])]
            assert len(pods) == count
            return pods

        return await eventually(all_there, timeout=PATIENCE_S)

    def log(self, pod):
        return self.kubectl("logs", name_of(pod)).stdout.strip()

    def release(self, pod):
        # The container may end before the command does, which then counts as killed.
        self.kubectl("exec", name_of(pod), "--", "touch", "/tmp/released", check=False)

    def pod_history(self):
        """Returns a function that gives every pod created since now, even one that is gone."""
        path = f"/api/v1/namespaces/{self.namespace}/pods"
        now = json.loads(self.kubectl("get", "--raw", path).stdout)["metadata"]["resourceVersion"]

        def created():
            replay = f"{path}?watch=true&resourceVersion={now}&timeoutSeconds=2"
            events = map(json.loads, self.kubectl("get", "--raw", replay).stdout.splitlines())
            return [event["object"] for event in events if event["type"] == "ADDED"]

        return created

    async def holder(self):
        """The name of the pod that has the Lease."""
        lease = await self.admin.get(LEASE, "f933c2fb.codeflare.dev", namespace=SYSTEM)
        return lease["spec"].get("holderIdentity", "").partition("_")[0]

    async def replicas(self):
        """The leader and the standby, once both are ready and no other pod is left."""

        async def steady():
            pods = await self.admin.list(POD, namespace=SYSTEM, labels=SELECTOR)
            ready = [s["ready"] for pod in pods for s in pod["status"].get("containerStatuses", ())]
            assert len(pods) == 2
            assert ready == [True, True]
            holder = await self.holder()
            assert holder in map(name_of, pods)
            return sorted(pods, key=lambda pod: name_of(pod) != holder)

        return await eventually(steady, timeout=PATIENCE_S)
