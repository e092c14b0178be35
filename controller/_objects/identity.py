"""What requests, owner references and Events need to say about an object, typed or not."""

from typing import NamedTuple

from controller._objects.kinds import Key
from controller._objects.models import AnyObject


class ObjectIdentity(NamedTuple):
    """The kind, name and UID of one object. A field that the object lacks is empty."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind or 'object'} {Key(self.namespace, self.name or '(unnamed)')}"


def identify(obj: AnyObject) -> ObjectIdentity:
    if not isinstance(obj, dict):
        meta = obj.metadata
        return ObjectIdentity(obj.api_version, obj.kind, meta.namespace, meta.name, meta.uid)
    metadata = obj.get("metadata") or {}
    return ObjectIdentity(
        obj.get("apiVersion") or "",
        obj.get("kind") or "",
        metadata.get("namespace") or "",
        metadata.get("name") or "",
        metadata.get("uid") or "",
    )


def version_of(obj: AnyObject) -> str:
    """The resource version, which is no part of the identity. Empty if the object has none."""
    if not isinstance(obj, dict):
        return obj.metadata.resource_version
    return (obj.get("metadata") or {}).get("resourceVersion") or ""


def truncate_utf8(text: str, max_bytes: int) -> str:
    """The longest start of the text that fits, as valid UTF-8. The server counts in bytes."""
    return text[:max_bytes].encode(errors="replace")[:max_bytes].decode(errors="ignore")
