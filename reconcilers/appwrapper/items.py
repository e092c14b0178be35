"""From an AppWrapper's templates to the objects that one attempt creates. Pure."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from controller import Json, Kind
from mappers.labels import APPWRAPPER, APPWRAPPER_NAMESPACE, RETRY_OF_UID, RUN
from reconcilers.admission import VOLUME_CLAIM, apply_placement
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.job import BadSpec, Topology
from reconcilers.copies import json_copy
from reconcilers.jobs.outcomes import hold
from reconcilers.workloads import PodSet, is_pod_template, pod_sets, resume, walk, workload_of

# As the API server does it: five characters that spell no words, in a name that fits a label.
_SUFFIX_ALPHABET, _SUFFIX_LENGTH, _LONGEST_PREFIX = "bcdfghjklmnpqrstvwxz2456789", 5, 58
# A template may be the output of `kubectl get`. These would be refused, or would mislead.
_SERVER_SET = ("uid", "resourceVersion", "managedFields", "deletionTimestamp")


@dataclass(frozen=True)
class Wrapped:
    """One item, and the name that it has in the current attempt."""

    index: int
    template: Json
    name: str
    completion_keys: tuple[str, ...]

    @property
    def kind(self) -> Kind:
        return Kind(self.template["apiVersion"], self.template["kind"])

    @property
    def identity(self) -> tuple[str, str]:
        return self.template["kind"], self.name

    @property
    def outlives_attempts(self) -> bool:
        """No pod could mount a claim by a generated name, so that one holds no data."""
        return self.kind.name == VOLUME_CLAIM.name and bool(self.template["metadata"].get("name"))

    def pod_sets(self) -> list[PodSet]:
        """Raises `BadSpec`."""
        try:
            return pod_sets(self.template)
        except ValueError as error:
            raise BadSpec(f"cannot read {self}: {error}") from None

    def readable_pod_sets(self) -> list[PodSet]:
        """Empty if an edit since the dispatch has made the template unreadable."""
        with suppress(BadSpec):
            return self.pod_sets()
        return []

    def __str__(self) -> str:
        return f"{self.template['kind']} {self.name}"


def wrapped_items(wrapper: AppWrapper, *, skip_unusable: bool = False) -> list[Wrapped]:
    """Raises `BadSpec`, unless told to leave out the items that could never have been created."""
    items: dict[tuple[str, str, str], Wrapped] = {}
    for index in range(len(wrapper.items)):
        try:
            item = _read(wrapper, index)
            first = items.setdefault((item.kind.group, item.kind.name, item.name), item)
            if first is not item:
                raise BadSpec(f"items {first.index} and {index} are both {item}: rename one")
        except BadSpec:
            if not skip_unusable:
                raise
    return list(items.values())


def _read(wrapper: AppWrapper, index: int) -> Wrapped:
    item, namespace = wrapper.items[index], wrapper.metadata.namespace
    template = item.generictemplate
    if not template or not all(_text(template, field) for field in ("apiVersion", "kind")):
        raise BadSpec(f"item {index} needs a generictemplate with an apiVersion and a kind")
    metadata, subject = template.get("metadata"), f"item {index} ({template['kind']})"
    name = _text(metadata, "name")
    if not name and (prefix := _text(metadata, "generateName")):
        ours = prefix[:_LONGEST_PREFIX] + _suffix(f"{wrapper.run}/{index}")
        name = _adopted_name(wrapper, index) or ours
    if not name or name in (".", "..") or "/" in name:
        raise BadSpec(f"{subject} needs a valid metadata.name or metadata.generateName")
    if (other := _text(metadata, "namespace")) not in ("", namespace):
        raise BadSpec(
            f"{subject} is in the namespace {other}, and the AppWrapper in {namespace}: "
            "remove the item's namespace, or submit the AppWrapper there"
        )
    keys = (key.strip().lower() for key in (item.completionstatus or "").split(","))
    return Wrapped(index, template, name, tuple(filter(None, keys)))


def _adopted_name(wrapper: AppWrapper, index: int) -> str | None:
    names = wrapper.status.adopted or ()
    return names[index] if index < len(names) else None


def was_not_adopted(wrapper: AppWrapper, item: Wrapped) -> bool:
    """Whether MCAD began the attempt, and the item had no object to adopt. MCAD ignores that."""
    return _adopted_name(wrapper, item.index) == ""


def _text(holder: object, field: str) -> str:
    value = holder.get(field) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else ""


def _suffix(seed: str) -> str:
    """Chosen by us and not by the server, so that creating again after a crash finds the first."""
    digest = sha256(seed.encode()).digest()[:_SUFFIX_LENGTH]
    return "".join(_SUFFIX_ALPHABET[byte % len(_SUFFIX_ALPHABET)] for byte in digest)


def build_all(
    wrapper: AppWrapper, items: Sequence[Wrapped], topology: Topology | None = None
) -> list[Json]:
    """The objects to create, placed as the status says. The client adds their owner."""
    objects = labelled_objects(wrapper, items)
    apply_placement([each for obj in objects for each in pod_sets(obj)], wrapper.status, topology)
    for item, obj in zip(items, objects, strict=True):
        workload = workload_of(obj)
        if item.completion_keys or (workload and workload.verdict):
            hold(obj)
        if item.outlives_attempts:
            own = wrapper.metadata.labels.get(RETRY_OF_UID, wrapper.metadata.uid)
            obj["metadata"]["labels"][RETRY_OF_UID] = own
    return objects


def labelled_objects(wrapper: AppWrapper, items: Sequence[Wrapped]) -> list[Json]:
    """Copies of the templates, labelled wherever labels reach pods, and not suspended."""
    objects = [json_copy(item.template) for item in items]
    for item, obj in zip(items, objects, strict=True):
        _label(obj, wrapper)
        resume(obj)
        metadata = obj["metadata"]
        metadata.update(name=item.name, namespace=wrapper.metadata.namespace)
        for field in _SERVER_SET:
            metadata.pop(field, None)
    return objects


def not_allowed(item: Wrapped) -> str:
    return (
        f"cannot create {item}: {item.kind} may not be wrapped here; "
        "an administrator can add a namespaced kind to appWrapper.allowedKinds"
    )


def topology_of(wrapper: AppWrapper) -> Topology | None:
    """From its own annotations, or else from those of the first item that has any."""
    items = (_section(dict(each.generictemplate or {}), "metadata") for each in wrapper.items)
    annotations = (wrapper.metadata.annotations, *(each.get("annotations") for each in items))
    found = (Topology.from_annotations(each) for each in annotations if isinstance(each, dict))
    return next(filter(None, found), None)


def pod_set_numbers(items: Sequence[Wrapped], chosen: Collection[object]) -> frozenset[int]:
    """What `build_all` put in the pod set labels of the items with these identities."""
    owners = (item.identity for item in items for _ in item.readable_pod_sets()) if chosen else ()
    return frozenset(number for number, identity in enumerate(owners) if identity in chosen)


def owner_labels(wrapper: AppWrapper) -> dict[str, str]:
    return {
        APPWRAPPER: wrapper.metadata.name,
        APPWRAPPER_NAMESPACE: wrapper.metadata.namespace,
        RUN: wrapper.run,
    }


def _label(obj: Json, wrapper: AppWrapper) -> None:
    ours = owner_labels(wrapper)
    for node in walk(obj):
        if node is obj or is_pod_template(node):
            _section(_section(node, "metadata"), "labels").update(ours)
        if isinstance(labels := node.get("labels"), dict) and APPWRAPPER in labels:
            labels.update(ours)


def has_pod_template(template: Json) -> bool:
    return any(map(is_pod_template, walk(template)))


def _section(holder: Json, field: str) -> Json:
    if holder.get(field) is None:
        holder[field] = {}
    section = holder[field]
    return section if isinstance(section, dict) else {}  # the server will say what is wrong with it
