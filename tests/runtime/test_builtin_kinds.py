"""The models of built-in kinds, against what the real server says and stores."""

import importlib
import json
from datetime import UTC, datetime
from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin

import pytest
from pydantic import AwareDatetime

from controller import Client, Kind, Model, ObjectMeta, Quantity, Resource, manifests
from controller.k8s.apps.v1 import DaemonSet, Deployment, StatefulSet
from controller.k8s.batch.v1 import CronJob, Job
from controller.k8s.coordination.v1 import Lease, LeaseSpec
from controller.k8s.core import v1 as core
from controller.k8s.networking.v1 import Ingress

GROUPS = ("core", "apps", "batch", "networking", "coordination", "meta")
MODULES = [importlib.import_module(f"controller.k8s.{group}.v1") for group in GROUPS]
MODELS = {getattr(module, name) for module in MODULES for name in module.__all__}
KINDS = {model for model in MODELS if issubclass(model, Resource)}
SCALARS = {str: "string", int: "integer", bool: "boolean"}

POD = {
    "containers": [
        {
            "name": "main",
            "image": "example/main:1",
            "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}},
            "readinessProbe": {"httpGet": {"port": "http"}},
            "livenessProbe": {"tcpSocket": {"port": 80}},
            "lifecycle": {"preStop": {"exec": {"command": ["true"]}}},  # not declared
        }
    ],
    "volumes": [{"name": "scratch", "emptyDir": {}}],
}
WORKLOAD = {
    "selector": {"matchLabels": {"app": "a"}},
    "template": {"metadata": {"labels": {"app": "a"}}, "spec": POD},
}
JOB = {"template": {"spec": POD | {"restartPolicy": "Never"}}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
PATH = {
    "pathType": "Prefix",
    "path": "/",
    "backend": {"service": {"name": "a", "port": {"number": 80}}},
}
SAMPLES = {
    core.ConfigMap: {"data": {"snake_case": "a"}},
    core.Secret: {"stringData": {"password": "a"}},
    core.Namespace: {},
    core.Node: {"spec": {"podCIDR": "10.0.0.0/24"}, "status": {"capacity": {"cpu": "2"}}},
    core.ServiceAccount: {"secrets": [{"name": "a"}]},
    core.PersistentVolumeClaim: {"spec": CLAIM},
    core.Pod: {"spec": POD},
    core.Service: {"spec": {"clusterIP": "None", "ports": [{"port": 80, "targetPort": "http"}]}},
    Deployment: {"spec": WORKLOAD},
    StatefulSet: {
        "spec": WORKLOAD | {"volumeClaimTemplates": [{"metadata": {"name": "a"}, "spec": CLAIM}]}
    },
    DaemonSet: {"spec": WORKLOAD},
    Job: {"spec": JOB},
    CronJob: {"spec": {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": JOB}}},
    Ingress: {"spec": {"rules": [{"http": {"paths": [PATH]}}]}},
    Lease: {"spec": {"renewTime": "2030-01-02T03:04:05.000060Z"}},
}


def choices(annotation):
    """The types that a field may have, None aside."""
    if get_origin(annotation) is Annotated:
        return choices(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [each for member in get_args(annotation) for each in choices(member)]
    return [] if annotation is NoneType else [annotation]


def compare(annotation, schema, schemas, path):
    """Asserts that they agree, and yields each model on the way."""
    reference = schema.get("allOf", [schema])[0].get("$ref", "")
    schema = schemas[reference.rpartition("/")[2]] if reference else schema
    name, (first, *others) = reference.rpartition(".")[2], choices(annotation)
    if others:
        assert ({first, *others}, name) == ({int, str}, "IntOrString"), path
    elif first is Quantity:
        assert name == "Quantity", path
    elif first is AwareDatetime:
        assert name == ("MicroTime" if path.startswith("Lease.spec") else "Time"), path
    elif get_origin(first) is list:
        yield from compare(get_args(first)[0], schema["items"], schemas, path)
    elif get_origin(first) is dict:
        yield from compare(get_args(first)[1], schema["additionalProperties"], schemas, path)
    elif first in SCALARS:
        assert schema.get("type") == SCALARS[first], path
        assert schema.get("format") != "date-time", path
    else:
        assert first.__name__ == name, path
        first.model_rebuild()
        for field in first.model_fields.values():
            here = f"{path}.{field.alias}"
            assert field.alias in schema["properties"], here
            assert not field.is_required() or field.alias in schema["required"], here
            yield from compare(field.annotation, schema["properties"][field.alias], schemas, here)
        yield first


def test_every_model_has_the_name_fields_and_types_of_the_servers_openapi(sandbox):
    seen = set()
    for version in {model().api_version for model in KINDS}:
        prefix = "api/v1" if version == "v1" else f"apis/{version}"
        document = json.loads(sandbox.kubectl("get", f"--raw=/openapi/v3/{prefix}").stdout)
        for model in (model for model in KINDS if model().api_version == version):
            scope = "/namespaces/{namespace}" if model.__definition__.namespaced else ""
            path = f"/{prefix}{scope}/{model.__definition__.kind.plural}"
            [body] = document["paths"][path]["post"]["requestBody"]["content"].values()
            schemas = document["components"]["schemas"]
            seen.update(compare(model, body["schema"], schemas, model.__name__))
    assert {model for model in seen if model.__module__.startswith("controller.k8s")} == MODELS


async def test_every_kind_makes_a_round_trip_with_nothing_lost_or_added(sandbox, namespace):
    assert set(SAMPLES) == KINDS
    async with Client(sandbox.connection) as client:
        for model, fields in SAMPLES.items():
            where = {"namespace": namespace} if model.__definition__.namespaced else {}
            sent = model().to_json() | {"metadata": {"name": "round-trip", **where}} | fields
            stored = await client.create(sent, dry_run=True, strict=True)
            assert model.model_validate(stored).to_json() == stored
            typed = await client.create(model.model_validate(sent), dry_run=True, strict=True)
            assert type(typed) is model


async def test_an_update_keeps_the_fields_that_a_model_does_not_declare(sandbox, namespace):
    def change(deployment):
        deployment.spec.template.spec.containers[0].env.append(core.EnvVar(name="A", value="b"))

    metadata = {"name": "a", "namespace": namespace}
    sent = Deployment.model_validate({"metadata": metadata, "spec": WORKLOAD | {"replicas": 0}})
    async with Client(sandbox.connection) as client:
        await client.modify(await client.create(sent), change)
        stored = await client.get(Kind("apps/v1", "Deployment"), "a", namespace=namespace)
    [container] = stored["spec"]["template"]["spec"]["containers"]
    assert container["env"] == [{"name": "A", "value": "b"}]
    assert container["lifecycle"] == POD["containers"][0]["lifecycle"]


async def test_a_secret_with_an_empty_value_can_be_read(sandbox, namespace):
    metadata = {"name": "a", "namespace": namespace}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
    async with Client(sandbox.connection) as client:
        await client.create(secret | {"data": {"empty": "", "null": None}})
        stored = await client.get(core.Secret, "a", namespace=namespace)
    assert stored.data == {"empty": "", "null": ""}


def test_only_what_was_set_is_sent():
    service = core.Service(metadata=ObjectMeta(name="a"))
    assert service.status.load_balancer.ingress == []
    assert service.to_json() == {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}}
    service.spec.cluster_ip = "None"
    assert service.to_json()["spec"] == {"clusterIP": "None"}


def test_a_lease_has_six_digits_even_on_a_whole_second():
    spec = LeaseSpec(renew_time=datetime(2030, 1, 2, tzinfo=UTC))
    assert spec.to_json() == {"renewTime": "2030-01-02T00:00:00.000000Z"}


@pytest.mark.parametrize("field", ["data", "stringData"])
def test_a_secret_does_not_print_its_values(field):
    secret = core.Secret.model_validate({field: {"password": "aHVudGVy"}})
    assert "aHVudGVy" not in f"{secret} {secret!r}"


def test_a_crd_that_embeds_a_part_neither_prunes_it_nor_adds_defaults(sandbox):
    class RunnerSpec(Model):
        template: core.PodTemplateSpec

    class Runner(Resource, api_version="embedding.example.com/v1"):
        spec: RunnerSpec

    crd = manifests.crd(Runner)
    sandbox.kubectl("create", "--dry-run=server", "--filename=-", input=manifests.to_yaml([crd]))
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for name in ("spec", "template", "spec"):
        schema = schema["properties"][name]
    assert schema["x-kubernetes-preserve-unknown-fields"]
    assert '"default"' not in json.dumps(crd)
