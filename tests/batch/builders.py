"""Objects as users write them, small enough to read inside a test."""

GPU = "nvidia.com/gpu"
SIM = "sandbox.moorage.dev/"
MANUAL = {SIM + "manual": "true"}


def runs(seconds, exit_code=0):
    """Annotations that tell a simulated node how the pod goes."""
    return {SIM + "run-for": str(seconds), SIM + "exit-code": str(exit_code)}


FOREVER = runs("forever")


def pod_spec(gpus=0, **spec):
    container = {"name": "main", "image": "example/job"}
    if gpus:
        container["resources"] = {"limits": {GPU: gpus}}
    return {"restartPolicy": "Never", "containers": [container], **spec}


def pod(name, behaviour=FOREVER, *, gpus=0, metadata=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": dict(behaviour), **(metadata or {})},
        "spec": pod_spec(gpus, **spec),
    }


def job(name, behaviour=FOREVER, *, gpus=0, pod=None, **spec):
    template = {"metadata": {"annotations": dict(behaviour)}, "spec": pod_spec(gpus, **pod or {})}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": template, **spec},
    }


def config_map(name, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def item(template, *, declared_gpus=0, **fields):
    if declared_gpus:
        fields["custompodresources"] = [{"replicas": 1, "requests": {GPU: declared_gpus}}]
    return {"generictemplate": template, **fields}


def wrapper(name, *items, priority=None, min_available=None, metadata=None, **requeuing):
    """`items` are templates or items. `requeuing` takes the wire names of its fields."""
    spec = {"resources": {"GenericItems": [item(i) if "kind" in i else i for i in items]}}
    if priority is not None:
        spec["priority"] = priority
    if min_available is not None:
        spec.setdefault("schedulingSpec", {})["minAvailable"] = min_available
    if requeuing:
        spec.setdefault("schedulingSpec", {})["requeuing"] = requeuing
    return {
        "apiVersion": "workload.codeflare.dev/v1beta1",
        "kind": "AppWrapper",
        "metadata": {"name": name, **(metadata or {})},
        "spec": spec,
    }


def stand_in_crd(group, kind, plural, version="v1"):
    """Accepts anything, status included, and has no controller."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, only for tests"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }
