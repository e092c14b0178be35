"""The description of a simulated node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from controller._objects.kinds import Json


@dataclass(frozen=True)
class Node:
    """A node with no machine behind it. All of its capacity is allocatable."""

    name: str
    cpus: float = 8
    memory: str = "32Gi"
    gpus: int = 0
    """Offered as `nvidia.com/gpu`."""
    pods: int = 110
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Mapping[str, str]] = ()
    """As on the wire: `{"key": "gpu", "effect": "NoSchedule"}`."""

    def manifest(self) -> Json:
        """A Node object, status included. Create it at any time, and the sandbox serves it."""
        capacity = {
            "cpu": f"{round(self.cpus * 1000)}m",
            "memory": self.memory,
            "ephemeral-storage": "1Ti",
            "pods": str(self.pods),
        }
        if self.gpus:
            capacity["nvidia.com/gpu"] = str(self.gpus)
        labels = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux", **self.labels}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"taints": [dict(taint) for taint in self.taints]},
            "status": {
                "capacity": capacity,
                "allocatable": dict(capacity),
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "nodeInfo": {"kubeletVersion": "sandbox", "operatingSystem": "linux"},
            },
        }
