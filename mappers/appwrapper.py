"""Maps an event of a pod, a job or another wrapped object to the key of its AppWrapper."""

from controller import Json, Key
from mappers.labels import APPWRAPPER, APPWRAPPER_NAMESPACE, labels_of

_GROUP, _KIND = "workload.codeflare.dev", "AppWrapper"


def by_labels(obj: Json) -> list[Key]:
    """Maps a pod by its labels, since its owner is often a Job and not the AppWrapper.

    Anyone can write a label, so the key is always in the object's own namespace.
    """
    labels, namespace = labels_of(obj), obj["metadata"].get("namespace", "")
    if labels.get(APPWRAPPER) and labels.get(APPWRAPPER_NAMESPACE, namespace) == namespace:
        return [Key(namespace, labels[APPWRAPPER])]
    return []


def to_appwrapper(obj: Json) -> list[Key]:
    """Maps any wrapped object. Its owner reference still works if its labels are edited."""
    keys, metadata = by_labels(obj), obj["metadata"]
    for ref in metadata.get("ownerReferences") or ():
        if ref.get("controller") and ref["kind"] == _KIND:
            key = Key(metadata.get("namespace", ""), ref["name"])
            if ref["apiVersion"].partition("/")[0] == _GROUP and key not in keys:
                keys.append(key)
    return keys
