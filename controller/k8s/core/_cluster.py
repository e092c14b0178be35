"""The kinds that are in no namespace."""

from typing import Annotated

from pydantic import Field

from controller._objects.models import Resource, Time
from controller._objects.quantity import Quantity
from controller.k8s._parts import BuiltinCondition, Part


class NamespaceStatus(Part):
    phase: str = ""


class Namespace(Resource, api_version="v1", namespaced=False):
    status: NamespaceStatus = Field(default_factory=NamespaceStatus)


class Taint(Part):
    key: str
    effect: str
    value: str | None = None
    time_added: Time | None = None


class NodeSpec(Part):
    unschedulable: bool | None = None
    taints: list[Taint] = Field(default_factory=list)
    pod_cidr: Annotated[str | None, Field(alias="podCIDR")] = None
    provider_id: Annotated[str | None, Field(alias="providerID")] = None


class NodeAddress(Part):
    type: str
    address: str


class NodeCondition(BuiltinCondition):
    last_heartbeat_time: Time | None = None


class NodeSystemInfo(Part):
    architecture: str = ""
    operating_system: str = ""
    kubelet_version: str = ""


class NodeStatus(Part):
    capacity: dict[str, Quantity] = Field(default_factory=dict)
    allocatable: dict[str, Quantity] = Field(default_factory=dict)
    conditions: list[NodeCondition] = Field(default_factory=list)
    addresses: list[NodeAddress] = Field(default_factory=list)
    node_info: NodeSystemInfo = Field(default_factory=NodeSystemInfo)


class Node(Resource, api_version="v1", namespaced=False):
    spec: NodeSpec = Field(default_factory=NodeSpec)
    status: NodeStatus = Field(default_factory=NodeStatus)
