"""What a pod can mount."""

from pydantic import Field

from controller._objects.models import Resource
from controller._objects.quantity import Quantity
from controller.k8s._parts import Part
from controller.k8s.meta.v1 import LabelSelector


class ConfigMap(Resource, api_version="v1"):
    data: dict[str, str] = Field(default_factory=dict)
    binary_data: dict[str, str] = Field(default_factory=dict)
    """Values are base64."""
    immutable: bool | None = None


class Secret(Resource, api_version="v1"):
    """Its `repr` leaves the values out, so that they stay out of logs."""

    type: str | None = None
    data: dict[str, str] = Field(default_factory=dict, repr=False)
    """Values are base64."""
    string_data: dict[str, str] = Field(default_factory=dict, repr=False)
    """Plain text, for writing only: the server moves it to `data`."""
    immutable: bool | None = None


class VolumeResourceRequirements(Part):
    requests: dict[str, Quantity] = Field(default_factory=dict)
    limits: dict[str, Quantity] = Field(default_factory=dict)


class PersistentVolumeClaimSpec(Part):
    access_modes: list[str] = Field(default_factory=list)
    resources: VolumeResourceRequirements = Field(default_factory=VolumeResourceRequirements)
    storage_class_name: str | None = None
    volume_mode: str | None = None
    volume_name: str | None = None
    selector: LabelSelector | None = None


class PersistentVolumeClaimStatus(Part):
    phase: str = ""
    access_modes: list[str] = Field(default_factory=list)
    capacity: dict[str, Quantity] = Field(default_factory=dict)


class PersistentVolumeClaim(Resource, api_version="v1"):
    spec: PersistentVolumeClaimSpec = Field(default_factory=PersistentVolumeClaimSpec)
    status: PersistentVolumeClaimStatus = Field(default_factory=PersistentVolumeClaimStatus)


class KeyToPath(Part):
    key: str
    path: str
    mode: int | None = None


class ConfigMapVolumeSource(Part):
    name: str | None = None
    items: list[KeyToPath] = Field(default_factory=list)
    default_mode: int | None = None
    optional: bool | None = None


class SecretVolumeSource(Part):
    secret_name: str | None = None
    items: list[KeyToPath] = Field(default_factory=list)
    default_mode: int | None = None
    optional: bool | None = None


class EmptyDirVolumeSource(Part):
    medium: str | None = None
    size_limit: Quantity | None = None


class HostPathVolumeSource(Part):
    path: str
    type: str | None = None


class PersistentVolumeClaimVolumeSource(Part):
    claim_name: str
    read_only: bool | None = None


class Volume(Part):
    name: str
    config_map: ConfigMapVolumeSource | None = None
    secret: SecretVolumeSource | None = None
    empty_dir: EmptyDirVolumeSource | None = None
    host_path: HostPathVolumeSource | None = None
    persistent_volume_claim: PersistentVolumeClaimVolumeSource | None = None
