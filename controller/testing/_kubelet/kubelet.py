"""The two reconcilers: one for the pods that are bound to a node, and one for the nodes."""

import math
import shutil
import time
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path

from controller import Client, Context, Controller, Json, Key, Kind, Manager, Result, Watch
from controller.errors import NotFound
from controller.testing._kubelet.execution import ProcessRun
from controller.testing._kubelet.lifecycle import Lifecycle
from controller.testing._kubelet.runtime import Start
from controller.testing._kubelet.simulation import SimulatedRun, annotation
from controller.testing._kubelet.status import HOST_IP, pod_status

POD = Kind("v1", "Pod")
NODE = Kind("v1", "Node")

_WORKERS = 16  # each spends its time waiting for the API server
_FIRST_POD_IP = IPv4Address("10.244.0.2")  # kind's pod network
_LONGEST_TIMER_SECONDS = 86400.0  # `run-for` may be longer than the event loop can wait


@dataclass
class _Tenant:
    """A pod that has been started here."""

    pod: Json
    life: Lifecycle
    address: str
    reported: Json = field(default_factory=dict)


class Kubelet:
    def __init__(
        self, manager: Manager, *, port: int, scratch: Path, register: int, execute: bool
    ) -> None:
        self._port = port
        self._scratch = scratch
        self._register = register
        self._execute = execute
        self._tenants: dict[Key, _Tenant] = {}
        self._addresses = (str(_FIRST_POD_IP + offset) for offset in count())
        self._pods = manager.watch(POD, fields="spec.nodeName!=")
        self._pods.add_index("node", lambda pod: [pod["spec"]["nodeName"]])
        # By key, because a pod that was deleted by force still has processes to stop.
        self._controller = Controller.for_keys(
            "pod",
            self._reconcile_pod,
            watches=[Watch(POD, lambda pod: [Key.of(pod)]), Watch(NODE, self._pods_on)],
            workers=_WORKERS,
        )
        manager.add(self._controller)
        manager.add(Controller(NODE, self._reconcile_node, workers=_WORKERS))

    def lifecycle(self, key: Key) -> Lifecycle | None:
        return tenant.life if (tenant := self._tenants.get(key)) else None

    def _pods_on(self, node: Json) -> list[Key]:
        return [Key.of(pod) for pod in self._pods.peek(index=("node", node["metadata"]["name"]))]

    async def _reconcile_node(self, node: Json, ctx: Context) -> None:
        """Tell the API server where the logs are. A manifest cannot know that."""
        endpoints = {"kubeletEndpoint": {"Port": self._port}}
        if node.get("status", {}).get("daemonEndpoints") != endpoints:
            change = {"status": {"daemonEndpoints": endpoints}}
            await ctx.client.patch(node, change, subresource="status")

    async def _reconcile_pod(self, key: Key, ctx: Context) -> Result | None:
        pod = await ctx.client.find(POD, key.name, namespace=key.namespace)
        tenant = self._tenants.get(key)
        if tenant and (pod is None or _uid(pod) != _uid(tenant.pod)):
            if not self._evict(key, tenant):
                return None  # the exit of its processes brings us back
            tenant = None
        if pod is None:
            return None
        if "deletionTimestamp" in pod["metadata"] and annotation(pod, "stuck") == "true":
            return None
        unstarted = tenant is None and _is_ours_to_write(pod)
        if unstarted and (node := await ctx.client.find(NODE, pod["spec"]["nodeName"])):
            await self._reconcile_node(node, ctx)  # or a Running pod might have no logs yet
            tenant = self._tenants[key] = self._admit(key, pod)
        due = math.inf
        if tenant:
            due = _advance(tenant, pod)
            if _is_ours_to_write(pod):
                await _report(tenant, ctx.client)
        # With a grace period of 0 it is already confirmed, and waits only for finalizers.
        if pod["metadata"].get("deletionGracePeriodSeconds") and (
            not tenant or tenant.life.finished
        ):
            await ctx.client.delete(pod, grace_period=0, missing_ok=True)
        if due == math.inf:
            return None
        return Result(requeue_after=min(max(due - time.time(), 0), _LONGEST_TIMER_SECONDS))

    def _admit(self, key: Key, pod: Json) -> _Tenant:
        if not self._execute:
            return _Tenant(pod, Lifecycle(pod, SimulatedRun, time.time()), next(self._addresses))
        start: Start = partial(
            ProcessRun,
            scratch=self._scratch / _uid(pod),
            register=self._register,
            on_exit=partial(self._controller.enqueue, key),
        )
        return _Tenant(pod, Lifecycle(pod, start, time.time()), HOST_IP)

    def _evict(self, key: Key, tenant: _Tenant) -> bool:
        """Kill what is left of a pod whose object is gone. Returns whether that is done."""
        now = time.time()
        tenant.life.stop(now, grace=0)
        tenant.life.advance(tenant.pod, now)
        if tenant.life.finished:
            del self._tenants[key]
            shutil.rmtree(self._scratch / _uid(tenant.pod), ignore_errors=True)
        return tenant.life.finished


def _advance(tenant: _Tenant, pod: Json) -> float:
    tenant.pod, now = pod, time.time()
    if "deletionTimestamp" in pod["metadata"]:
        tenant.life.stop(now, grace=pod["metadata"].get("deletionGracePeriodSeconds", 0))
    elif _has_ended(pod):  # someone else may have said so
        tenant.life.stop(now, grace=0)
    return tenant.life.advance(pod, now)


async def _report(tenant: _Tenant, client: Client) -> None:
    status = pod_status(tenant.life, tenant.address, tenant.reported, time.time())
    if status == tenant.reported:
        return
    # Strategic, to keep others' conditions. The UID keeps it from a later pod of the same name.
    change = {"metadata": {"uid": _uid(tenant.pod)}, "status": status}
    try:
        await client.patch(tenant.pod, change, type="strategic", subresource="status")
    except NotFound:
        return  # the event of its deletion is on its way
    tenant.reported = status


def _uid(pod: Json) -> str:
    return str(pod["metadata"]["uid"])


def _has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _is_ours_to_write(pod: Json) -> bool:
    return annotation(pod, "manual") != "true" and not _has_ended(pod)
