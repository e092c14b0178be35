"""The kinds that the fake serves, and how the real server treats each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from controller._manifests.crd import crd
from controller._objects.kinds import Json, Kind
from controller._objects.models import Resource, _default_plural

# The letters after a name mean: c, cluster-scoped; s, has a status subresource; g, counts
# generations.
_BUILT_IN = {
    "v1": """ConfigMap Endpoints Event LimitRange Namespace:cs Node:cs PersistentVolume:cs
        PersistentVolumeClaim:s Pod:sg PodTemplate:g ResourceQuota:s Secret Service:s
        ServiceAccount""",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition:csg",
    "apps/v1": "ControllerRevision DaemonSet:sg Deployment:sg ReplicaSet:sg StatefulSet:sg",
    "autoscaling/v2": "HorizontalPodAutoscaler:s",
    "batch/v1": "CronJob:sg Job:sg",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice:g",
    "events.k8s.io/v1": "Event",
    "networking.k8s.io/v1": "Ingress:sg IngressClass:cg NetworkPolicy:g",
    "policy/v1": "PodDisruptionBudget:sg",
    "rbac.authorization.k8s.io/v1": "ClusterRole:c ClusterRoleBinding:c Role RoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass:cg",
    "storage.k8s.io/v1": "StorageClass:c",
}


@dataclass
class ServedKind:
    kind: Kind
    namespaced: bool
    has_status: bool
    has_generation: bool = True
    built_in: bool = False
    model: type[Resource] | None = None

    @property
    def plural(self) -> str:
        return self.kind.plural or _default_plural(self.kind.name)

    def list_keys(self, path: tuple[str, ...]) -> tuple[str, ...] | None:
        """The fields that identify a list's items. A set has none. None means an atomic list."""
        if path == ("metadata", "finalizers"):
            return ()
        if path == ("metadata", "ownerReferences"):
            return ("uid",)
        if self.built_in:
            return ("type",) if path == ("status", "conditions") else None
        schema = self._schema
        for name in path:
            schema = _member(schema, name) or {}
        if schema.get("x-kubernetes-list-type") in ("map", "set"):
            return tuple(schema.get("x-kubernetes-list-map-keys", ()))
        return None

    def without_nulls(self, obj: Json) -> Json:
        kept: Json = _without_nulls(obj, self._schema)
        return kept

    @cached_property
    def _schema(self) -> Json:
        if self.model is None:
            return {}
        try:
            schema: Json = crd(self.model)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        except TypeError:  # A model of another project's kind may not be convertible to a CRD.
            return {}
        return schema


def _member(schema: Json, name: str) -> Json | None:
    member: Json | None = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
    return member


def _without_nulls(value: Any, schema: Json) -> Any:
    """A null stays where the schema allows it, and where nothing is checked."""
    if isinstance(value, list):
        return [_without_nulls(item, schema.get("items", schema)) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, child in value.items():
        member = _member(schema, name)
        if member is None and schema.get("x-kubernetes-preserve-unknown-fields"):
            kept[name] = child
        elif child is not None or (member or {}).get("nullable"):
            kept[name] = _without_nulls(child, member or {})
    return kept


class Catalog:
    """Built-in kinds, those of the test's objects, and those of every model declared so far."""

    def __init__(self) -> None:
        self._served = {each.kind: each for each in _built_in()}

    def learn(self, obj: Resource | Json, kind: Kind, namespace: str) -> ServedKind:
        """Register the kind of a test's object. Its model takes precedence over others of that
        kind.
        """
        if isinstance(obj, Resource) and hasattr(obj, "__definition__"):
            self._add(type(obj))
        self.all()
        return self._served.setdefault(kind, ServedKind(kind, bool(namespace), has_status=True))

    def all(self) -> list[ServedKind]:
        for model in _models(Resource):
            self._add(model)
        return list(self._served.values())

    def _add(self, model: type[Resource]) -> None:
        kind, namespaced = model.__definition__.kind, model.__definition__.namespaced
        if kind not in self._served:
            has_status = "status" in model.model_fields
            self._served[kind] = ServedKind(kind, namespaced, has_status, model=model)


def _built_in() -> Iterator[ServedKind]:
    for api_version, entries in _BUILT_IN.items():
        for entry in entries.split():
            name, _, flags = entry.partition(":")
            kind = Kind(api_version, name, "endpoints" if name == "Endpoints" else None)
            yield ServedKind(kind, "c" not in flags, "s" in flags, "g" in flags, built_in=True)


def _models(base: type[Resource]) -> Iterator[type[Resource]]:
    # If a class was declared twice, the later one takes precedence.
    for model in reversed(base.__subclasses__()):
        if "__definition__" in vars(model):
            yield model
        yield from _models(model)
