"""Events of pods, jobs and other wrapped objects, to the key of their AppWrapper."""

from controller import Json, Key
from mappers.labels import APPWRAPPER, APPWRAPPER_NAMESPACE, labels_of

_GROUP, _KIND = "workload.codeflare.dev", "AppWrapper"


def by_labels(obj: Json) -> list[Key]:
    """For pods, whose owner is often a Job or an operator's object, and not the AppWrapper.

    Anyone can write a label, so it never leads out of the object's own namespace.
    """
    labels, namespace = labels_of(obj), obj["metadata"].get("namespace", "")
    if labels.get(APPWRAPPER) and labels.get(APPWRAPPER_NAMESPACE, namespace) == namespace:
        return [Key(namespace, labels[APPWRAPPER])]
    return []


def to_appwrapper(obj: Json) -> list[Key]:
    """For anything that may be wrapped. The owner reference still works if labels are edited."""
    keys, metadata = by_labels(obj), obj["metadata"]
    for ref in metadata.get("ownerReferences") or ():
        if ref.get("controller") and ref["kind"] == _KIND:
            key = Key(metadata.get("namespace", ""), ref["name"])
            if ref["apiVersion"].partition("/")[0] == _GROUP and key not in keys:
                keys.append(key)
    return keys
