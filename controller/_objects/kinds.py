"""How kinds and objects are named."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

Json: TypeAlias = dict[str, Any]
"""An untyped object, or a part of one, exactly as it is on the wire."""

ANY_VERSION = "*"


class Key(NamedTuple):
    """Names one object of a kind. The namespace is empty for a cluster-scoped object."""

    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Json) -> "Key":
        """The key of an untyped object. A `Resource` has its `key`."""
        metadata = obj["metadata"]
        return cls(metadata.get("namespace", ""), metadata["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind with no model. Reading it gives plain dicts: `Kind("apps/v1", "Deployment")`.

    `Kind("ray.io/*", "RayCluster")` means the version that the server prefers.
    """

    api_version: str
    name: str
    plural: str | None = field(default=None, compare=False)
    """It is used only to generate RBAC, with no server at hand. Requests always use discovery."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def is_custom(self) -> bool:
        """Whether a CRD defines it. Groups with no dot, and those under k8s.io, are built in."""
        return "." in self.group and not self.group.endswith(".k8s.io")

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    def __str__(self) -> str:
        return f"{self.name} ({self.api_version.removesuffix('/' + ANY_VERSION)})"
