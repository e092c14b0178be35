"""A namespace on the real control plane, and a manager under the role that we ship."""

import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import pytest

from controller import Kind
from controller.errors import Error, UnknownKind
from controller.testing import Node, eventually
from moorage import wiring
from moorage.settings import Settings

ROOT = Path(__file__).parents[2]
WRAPPER = Kind("workload.codeflare.dev/v1beta1", "AppWrapper")
POD, NODE, CONFIG_MAP = Kind("v1", "Pod"), Kind("v1", "Node"), Kind("v1", "ConfigMap")
CLUSTER_INFO = Kind("workload.codeflare.dev/v1beta1", "ClusterInfo")
TASK = Kind("moorage.dev/v1alpha1", "Task")
QUEUE, REPORT = Kind(TASK.api_version, "Queue"), Kind(TASK.api_version, "QueueReport")
JOB, EVENT = Kind("batch/v1", "Job"), Kind("events.k8s.io/v1", "Event")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
MANAGER = "system:serviceaccount:moorage-system:moorage"


def reference(path):
    """A file or folder of the reference material. Skips the test where that is absent."""
    found = Path(os.environ.get("MOORAGE_REFERENCE", ROOT.parent / "shared")) / path
    if not found.exists():
        pytest.skip(f"needs the reference material {path}: set MOORAGE_REFERENCE")
    return found


def position(wrapper):
    status = wrapper.get("status", {})
    return "/".join(filter(None, (status.get("state"), status.get("step"))))


def story(wrapper):
    """The transitions, as in `Dispatcher Running/accepting`."""
    return [
        f"{t['controller']} {position({'status': t})}" for t in wrapper["status"]["transitions"]
    ]


def reasons(wrapper):
    return [t["reason"] for t in wrapper.get("status", {}).get("transitions", ()) if "reason" in t]


def condition(wrapper, type):
    found = [c for c in wrapper.get("status", {}).get("conditions", ()) if c["type"] == type]
    return found[0] if found else None


class Harness:
    def __init__(self, sandbox, account, admin, namespace):
        self.sandbox = sandbox
        self.account = account
        self.admin = admin
        self.namespace = namespace
        self._cluster_scoped = []

    def build(self, settings=None, namespaces=None):
        return wiring.build(
            Settings.model_validate(settings or {}),
            connection=self.account,
            namespaces=namespaces or [self.namespace],
        )

    @asynccontextmanager
    async def manager(self, settings=None, namespaces=None):
        manager = self.build(settings, namespaces)
        async with manager.running():
            yield manager

    async def create(self, obj):
        """In our namespace. A cluster-scoped object is removed after the test."""
        _, namespaced = await self.admin.resolve(Kind(obj["apiVersion"], obj["kind"]))
        if namespaced:
            obj = {**obj, "metadata": {"namespace": self.namespace, **obj["metadata"]}}
        created = await self.admin.create(obj, strict=True)
        if not namespaced:
            self._cluster_scoped.append(created)
        return created

    async def add_node(self, name="node", **options):
        return await self.create(Node(name, **options).manifest())

    async def install(self, crd):
        created = await self.create(crd)
        spec = crd["spec"]
        kind = Kind(f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"])
        await self.established(kind)
        return created

    async def established(self, kind):
        async def served():
            with suppress(UnknownKind):
                return await self.admin.list(kind) is not None

        await eventually(served)

    async def get(self, name, kind=WRAPPER):
        return await self.admin.get(kind, name, namespace=self.namespace)

    async def list(self, kind):
        return await self.admin.list(kind, namespace=self.namespace)

    async def names(self, kind):
        return [obj["metadata"]["name"] for obj in await self.list(kind)]

    async def until(self, name, check, kind=WRAPPER):
        async def matches():
            obj = await self.get(name, kind)
            assert check(obj), obj.get("status")
            return obj

        return await eventually(matches)

    async def reaches(self, name, wanted, *, restarts=None):
        return await self.until(
            name, lambda w: position(w) == wanted and restarts in (None, w["status"]["restarts"])
        )

    async def waits(self, name, reason="InsufficientResources"):
        """Returns the explanation."""
        found = await self.until(
            name, lambda w: (condition(w, "Pending") or {}).get("reason") == reason
        )
        assert position(found) == "Pending"
        assert condition(found, "Pending")["status"] == "True"
        return condition(found, "Pending")["message"]

    async def gone(self, name, kind=WRAPPER):
        async def absent():
            return await self.admin.find(kind, name, namespace=self.namespace) is None

        await eventually(absent)

    async def delete(self, name, kind=WRAPPER, **options):
        await self.admin.delete(await self.get(name, kind), **options)

    async def play(self, name, phase, exit_code=None, **status):
        """Be the kubelet of a pod that is annotated as manual."""
        pod = await self.until(name, lambda pod: pod["spec"].get("nodeName"), POD)
        if exit_code is not None:
            state = {"terminated": {"exitCode": exit_code}}
            status["containerStatuses"] = [container_status(state)]
        await self.admin.patch(pod, {"status": {"phase": phase, **status}}, subresource="status")

    async def settle(self, manager):
        """Wait until the manager has seen all that has happened so far, and has acted on it."""

        def activity():
            samples = [s for family in manager.registry.collect() for s in family.samples]
            busy = ("workqueue_depth", "controller_runtime_active_workers")
            assert not any(s.value for s in samples if s.name in busy)
            return [s.value for s in samples if s.name == "controller_runtime_reconcile_total"]

        async def still():
            for kind in (WRAPPER, TASK, POD):
                for obj in await self.list(kind):
                    name, version = obj["metadata"]["name"], obj["metadata"]["resourceVersion"]
                    cached = await manager.client.get(kind, name, namespace=self.namespace)
                    assert cached["metadata"]["resourceVersion"] == version
            before = activity()
            await anyio.sleep(0.1)
            return activity() == before

        await eventually(still)

    def writes(self, *, of_reports=False):
        """A report is written by the clock, and not for each job, so it is counted apart."""
        requests = self.sandbox.requests(MANAGER)
        ours = (r for r in requests if r.is_write and r.namespace == self.namespace)
        return [r for r in ours if (r.resource == "queuereports") == of_reports]

    async def clear(self):
        """No manager is left to finalize anything, and the next test wants an empty cluster."""
        crds = [obj["spec"] for obj in self._cluster_scoped if obj["kind"] == CRD.name]
        custom = [Kind(f"{crd['group']}/*", crd["names"]["kind"]) for crd in crds]
        for kind in (WRAPPER, TASK, *custom, JOB, POD, CONFIG_MAP, REPORT):
            objects = []
            with suppress(Error):  # the test may have removed its CRD
                objects = await self.list(kind)
            for obj in objects:
                with suppress(Error):
                    if obj["metadata"].get("finalizers"):
                        await self.admin.patch(obj, {"metadata": {"finalizers": None}})
                    await self.admin.delete(obj, grace_period=0)
        for obj in self._cluster_scoped:
            await self.admin.delete(obj, missing_ok=True)
        for obj in self._cluster_scoped:
            await self.gone(obj["metadata"]["name"], Kind(obj["apiVersion"], obj["kind"]))


def container_status(state, name="main"):
    fixed = {"image": "example/job", "imageID": "", "ready": False, "restartCount": 0}
    return {"name": name, "state": state, **fixed}
