"""Maps an event of a pod or of an operator's job to the key of its Task."""

from controller import Json, Key
from mappers.labels import TASK, labels_of


def to_task(obj: Json) -> list[Key]:
    """Maps by label, since a pod's owner is often an operator's object, and not the Task."""
    name = labels_of(obj).get(TASK)
    return [Key(obj["metadata"].get("namespace", ""), name)] if name else []
