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
from controller.testing._kubelet.lifecycle import PodLifecycle
from controller.testing._kubelet.runtime import StartContainer
from controller.testing._kubelet.simulation import SimulatedRun, annotation
from controller.testing._kubelet.status import HOST_IP, pod_status
from controller.testing._kubelet.volumes import read_volumes

POD = Kind("v1", "Pod")
NODE = Kind("v1", "Node")

_WORKERS = 16  # Each worker spends its time waiting for the API server.
_FIRST_POD_IP = IPv4Address("10.244.0.2")  # This is in kind's pod network.
_LONGEST_TIMER_SECONDS = 86400.0  # `run-for` may be longer than the event loop can wait


@dataclass
class _StartedPod:
    """A pod that has been started here."""

    pod: Json
    life: PodLifecycle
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
        self._started_pods: dict[Key, _StartedPod] = {}
        self._addresses = (str(_FIRST_POD_IP + offset) for offset in count())
        self._pods = manager.watch(POD, fields="spec.nodeName!=")
        self._pods.add_index("node", lambda pod: [pod["spec"]["nodeName"]])
        # This controller takes keys, because a pod that was deleted by force still has processes to
        # stop.
        self._controller = Controller.for_keys(
            "pod",
            self._reconcile_pod,
            watches=[Watch(POD, lambda pod: [Key.of(pod)]), Watch(NODE, self._pods_on)],
            workers=_WORKERS,
        )
        manager.add(self._controller)
        manager.add(Controller(NODE, self._reconcile_node, workers=_WORKERS))

    def lifecycle(self, key: Key) -> PodLifecycle | None:
        return started_pod.life if (started_pod := self._started_pods.get(key)) else None

    def _pods_on(self, node: Json) -> list[Key]:
        return [Key.of(pod) for pod in self._pods.peek(index=("node", node["metadata"]["name"]))]

    async def _reconcile_node(self, node: Json, ctx: Context) -> None:
        """Publish the port that serves logs, which a Node's manifest cannot know in advance."""
        endpoints = {"kubeletEndpoint": {"Port": self._port}}
        if node.get("status", {}).get("daemonEndpoints") != endpoints:
            change = {"status": {"daemonEndpoints": endpoints}}
            await ctx.client.patch(node, change, subresource="status")

    async def _reconcile_pod(self, key: Key, ctx: Context) -> Result | None:
        pod = await ctx.client.find(POD, key.name, namespace=key.namespace)
        started_pod = self._started_pods.get(key)
        if started_pod and (pod is None or _uid(pod) != _uid(started_pod.pod)):
            if not self._evict(key, started_pod):
                return None  # The exit of its processes triggers another reconcile.
            started_pod = None
        if pod is None:
            return None
        if "deletionTimestamp" in pod["metadata"] and annotation(pod, "stuck") == "true":
            return None
        unstarted = started_pod is None and _is_ours_to_write(pod)
        if unstarted and (node := await ctx.client.find(NODE, pod["spec"]["nodeName"])):
            # The port is published first, so that the logs of a Running pod are always reachable.
            await self._reconcile_node(node, ctx)
            started_pod = self._started_pods[key] = await self._admit(key, pod, ctx.client)
        due = math.inf
        if started_pod:
            due = _advance(started_pod, pod)
            if _is_ours_to_write(pod):
                await _report(started_pod, ctx.client)
        # With a grace period of 0, the deletion is already confirmed and waits only for finalizers.
        if pod["metadata"].get("deletionGracePeriodSeconds") and (
            not started_pod or started_pod.life.finished
        ):
            await ctx.client.delete(pod, grace_period=0, missing_ok=True)
        if due == math.inf:
            return None
        return Result(requeue_after=min(max(due - time.time(), 0), _LONGEST_TIMER_SECONDS))

    async def _admit(self, key: Key, pod: Json, client: Client) -> _StartedPod:
        if not self._execute:
            return _StartedPod(
                pod, PodLifecycle(pod, SimulatedRun, time.time()), next(self._addresses)
            )
        start: StartContainer = partial(
            ProcessRun,
            scratch=self._scratch / _uid(pod),
            volumes=await read_volumes(pod, client),
            register=self._register,
            on_exit=partial(self._controller.enqueue, key),
        )
        return _StartedPod(pod, PodLifecycle(pod, start, time.time()), HOST_IP)

    def _evict(self, key: Key, started_pod: _StartedPod) -> bool:
        """Kill what is left of a pod whose object is gone. Returns whether that is done."""
        now = time.time()
        started_pod.life.stop(now, grace=0)
        started_pod.life.advance(started_pod.pod, now)
        if started_pod.life.finished:
            del self._started_pods[key]
            shutil.rmtree(self._scratch / _uid(started_pod.pod), ignore_errors=True)
        return started_pod.life.finished


def _advance(started_pod: _StartedPod, pod: Json) -> float:
    started_pod.pod, now = pod, time.time()
    if "deletionTimestamp" in pod["metadata"]:
        started_pod.life.stop(now, grace=pod["metadata"].get("deletionGracePeriodSeconds", 0))
    elif _has_ended(pod):  # Someone else may have marked the pod as ended.
        started_pod.life.stop(now, grace=0)
    return started_pod.life.advance(pod, now)


async def _report(started_pod: _StartedPod, client: Client) -> None:
    status = pod_status(started_pod.life, started_pod.address, started_pod.reported, time.time())
    if status == started_pod.reported:
        return
    # A strategic patch keeps others' conditions. The UID protects a later pod of the same name.
    change = {"metadata": {"uid": _uid(started_pod.pod)}, "status": status}
    try:
        await client.patch(started_pod.pod, change, type="strategic", subresource="status")
    except NotFound:
        return  # The pod is gone, and the event of its deletion will follow.
    started_pod.reported = status


def _uid(pod: Json) -> str:
    return str(pod["metadata"]["uid"])


def _has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _is_ours_to_write(pod: Json) -> bool:
    return annotation(pod, "manual") != "true" and not _has_ended(pod)
