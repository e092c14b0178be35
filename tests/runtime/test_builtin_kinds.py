"""The models of built-in kinds, against what the real server says and stores."""

import importlib
import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from pydantic import AwareDatetime, ValidationError

from controller import Client, Condition, Kind, Model, ObjectMeta, Quantity, Resource, manifests
from controller._codegen.__main__ import PACKAGE, documents
from controller._codegen.built_in_modules import generate
from controller.k8s.apiextensions.v1 import CustomResourceDefinition
from controller.k8s.apps.v1 import DaemonSet, Deployment, StatefulSet
from controller.k8s.authentication.v1 import SelfSubjectReview, TokenRequest, TokenReview
from controller.k8s.authorization.v1 import SubjectAccessReview
from controller.k8s.batch.v1 import CronJob, Job
from controller.k8s.coordination.v1 import Lease, LeaseSpec
from controller.k8s.core import v1 as core
from controller.k8s.discovery.v1 import EndpointSlice
from controller.k8s.events.v1 import Event
from controller.k8s.networking.v1 import Ingress, NetworkPolicy
from controller.k8s.rbac.v1 import PolicyRule, Role
from controller.testing import eventually
from controller.testing._programs import KUBERNETES
from tests.runtime import manual
from tests.runtime.programs import ROOT
from tests.runtime.widgets import definition

MODULES = [
    importlib.import_module(f"controller.k8s.{path.parent.name}.{path.stem}")
    for path in PACKAGE.glob("*/v*.py")
]
EXPORTED = (getattr(module, name) for module in MODULES for name in module.__all__)
MODELS = {each for each in EXPORTED if getattr(each, "__built_in__", False)}
KINDS = {model.__definition__.kind: model for model in MODELS if issubclass(model, Resource)}
SCALARS = {str: "string", int: "integer", bool: "boolean"}

POD = {
    "containers": [
        {
            "name": "main",
            "image": "example/main:1",
            "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}},
            "readinessProbe": {"httpGet": {"port": "http"}},
            "livenessProbe": {"tcpSocket": {"port": 80}},
            "lifecycle": {"preStop": {"exec": {"command": ["true"]}}},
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
    # The server writes the absent lists of these three as null.
    Role: {},
    EndpointSlice: {"addressType": "IPv4"},
    CustomResourceDefinition: definition("round-trip.example.com"),
    NetworkPolicy: {
        "spec": {"ingress": [{"from": [{"ipBlock": {"cidr": "::/0", "except": ["::/1"]}}]}]}
    },
    Event: {
        "eventTime": "2030-01-02T03:04:05.000000Z",
        "type": "Normal",
        "reportingController": "example.com/a",
    }
    | dict.fromkeys(("action", "reason", "reportingInstance"), "A"),
}


def choices(annotation):
    """The types that a field may have, None aside."""
    if get_origin(annotation) is Annotated:
        return choices(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [each for member in get_args(annotation) for each in choices(member)]
    return [] if annotation is NoneType else [annotation]


def compare(annotation, schema, schemas, path, seen):
    """Asserts that they agree, and adds each model on the way to `seen`."""
    reference = schema.get("allOf", [schema])[0].get("$ref", "")
    schema = schemas[reference.rpartition("/")[2]] if reference else schema
    name, (first, *others) = reference.rpartition(".")[2], choices(annotation)
    if others:
        assert ({first, *others}, name or schema["type"]) in (
            ({int, str}, "IntOrString"),
            ({int, float}, "number"),
        ), path
    elif first is Quantity:
        assert name == "Quantity", path
    elif first is AwareDatetime:
        assert name == ("MicroTime" if "microseconds" in repr(annotation) else "Time"), path
    elif first is Any:
        assert "type" not in schema, path
    elif first == dict[str, Any]:
        assert schema["type"] == "object", path
        assert "properties" not in schema or name == "ManagedFieldsEntry", path
    elif get_origin(first) is list:
        compare(get_args(first)[0], schema["items"], schemas, path, seen)
    elif get_origin(first) is dict:
        compare(get_args(first)[1], schema["additionalProperties"], schemas, path, seen)
    elif get_origin(first) is Literal:
        assert schema["type"] == "string", path
    elif first in SCALARS:
        assert schema.get("type") == SCALARS[first], path
        assert schema.get("format") != "date-time", path
    else:
        assert first.__name__ == name, path
        if first not in seen:
            seen.add(first)
            first.model_rebuild()
            fields = {field.alias: field for field in first.model_fields.values()}
            assert fields.keys() == schema["properties"].keys(), path
            for alias, field in fields.items():
                here = f"{path}.{alias}"
                assert not field.is_required() or alias in schema["required"], here
                compare(field.annotation, schema["properties"][alias], schemas, here, seen)


@pytest.fixture(scope="module")
def is_models_version(sandbox):
    return "{major}.{minor}".format(**sandbox._request("GET", "/version")) == KUBERNETES


@pytest.fixture(scope="module")
def openapi(sandbox, is_models_version):
    if not is_models_version:
        pytest.skip(f"the models are generated from the OpenAPI of Kubernetes {KUBERNETES}")
    return list(documents(sandbox))


@pytest.fixture(scope="module")
def served(sandbox, is_models_version):
    """What discovery says of each built-in resource and subresource, and where its group is."""
    found, ours = [], {kind.api_version for kind in KINDS}
    theirs = {"v1", *built_in_versions(sandbox)}
    for version in ours | theirs if is_models_version else ours & theirs:
        prefix = "/api/v1" if version == "v1" else f"/apis/{version}"
        found += [(version, prefix, each) for each in sandbox._request("GET", prefix)["resources"]]
    return found


def built_in_versions(sandbox):
    groups = sandbox._request("GET", "/apis")["groups"]
    versions = (each["groupVersion"] for group in groups for each in group["versions"])
    return {version for version in versions if not Kind(version, "").is_custom}


def test_the_generated_modules_are_up_to_date(openapi):
    committed = {
        PurePosixPath(path.relative_to(PACKAGE)): path.read_text(encoding="utf-8")
        for path in PACKAGE.glob("[a-z]*/*.py")
    }
    assert committed == generate(openapi), "run `make manifests`"
    assert all("Generated by `make manifests`" in text for text in committed.values())


def test_every_model_has_the_name_fields_and_types_of_the_servers_openapi(openapi):
    schemas = {k: v for each in openapi for k, v in each["components"]["schemas"].items()}
    seen = set()
    for name, schema in schemas.items():
        for gvk in schema.get("x-kubernetes-group-version-kind", ()):
            if model := KINDS.get(
                Kind(f"{gvk['group']}/{gvk['version']}".lstrip("/"), gvk["kind"])
            ):
                compare(model, {"$ref": name}, schemas, model.__name__, seen)
    assert seen >= MODELS


def test_every_kind_that_the_server_serves_has_a_model_with_its_plural_and_scope(served):
    for version, _, resource in served:
        if "/" not in resource["name"]:
            declared = KINDS[Kind(version, resource["kind"])].__definition__
            assert declared.kind.plural == resource["name"]
            assert declared.namespaced == resource["namespaced"]
        elif "group" in resource:
            assert Kind(f"{resource['group']}/{resource['version']}", resource["kind"]) in KINDS


def test_every_object_of_the_control_plane_makes_a_round_trip_unchanged(
    sandbox, served, is_models_version
):
    kinds = set()
    for version, prefix, resource in served:
        if "list" in resource["verbs"]:
            model = KINDS[Kind(version, resource["kind"])]
            for item in sandbox._request("GET", f"{prefix}/{resource['name']}")["items"]:
                stored = item | {"apiVersion": version, "kind": resource["kind"]}
                assert model.model_validate_json(json.dumps(stored)).to_json() == stored
                kinds.add(resource["kind"])
    assert {"APIService", "ClusterRole", "FlowSchema", "Lease"} <= kinds
    assert "ServiceCIDR" in kinds or not is_models_version  # It is served from 1.33.


async def test_a_sample_makes_a_round_trip_with_nothing_lost_or_added(sandbox, namespace):
    async with Client(sandbox.connection) as client:
        for model, fields in SAMPLES.items():
            where = {"namespace": namespace} if model.__definition__.namespaced else {}
            sent = model().to_json() | {"metadata": {"name": "round-trip", **where}} | fields
            if model is Event:
                sent["regarding"] = where
            stored = await client.create(sent, dry_run=True, strict=True)
            assert model.model_validate(stored).to_json() == stored
            typed = await client.create(model.model_validate(sent), dry_run=True, strict=True)
            assert type(typed) is model


async def test_a_list_that_is_stored_as_null_reads_as_empty_and_can_grow(sandbox, namespace):
    rule = PolicyRule(api_groups=[""], resources=["pods"], verbs=["get"])
    async with Client(sandbox.connection) as client:
        role = await client.create(Role(metadata=ObjectMeta(name="a", namespace=namespace)))
        assert (role.rules, role.to_json()["rules"]) == ([], None)
        assert "rules" not in role.to_json(nulls=False)
        assert (await client.modify(role, lambda it: it.rules.append(rule))).rules == [rule]


async def test_a_kind_that_is_only_created_gives_a_typed_answer(sandbox):
    async with Client(sandbox.connection) as client:
        review = await client.create(SelfSubjectReview())
        asked = {"user": "nobody", "resourceAttributes": {"verb": "get", "resource": "secrets"}}
        access = await client.create(SubjectAccessReview(spec=asked))
    assert access.status.allowed is False
    assert review.status.user_info.username == "kubernetes-admin"


async def test_a_model_can_be_the_body_of_a_subresource(sandbox, namespace):
    async with Client(sandbox.connection) as client:
        account = await eventually(
            lambda: client.get(core.ServiceAccount, "default", namespace=namespace)
        )
        answer = await client.create_subresource(account, "token", TokenRequest())
    request = TokenRequest.model_validate(answer)
    assert request.status.token
    assert request.status.token not in repr(request)
    assert "hunter2" not in repr(TokenReview(spec={"token": "hunter2"}))


def test_each_released_field_has_its_name_and_default():
    released = json.loads(Path(__file__).with_name("released_models.json").read_text())
    for label, fields in released.items():
        group, name = label.split(".")
        model = getattr(importlib.import_module(f"controller.k8s.{group}.v1"), name)
        for attribute, field in model.model_fields.items():
            default = field.get_default(call_default_factory=True)
            default = type(default).__name__ if isinstance(default, Model) else default
            now = [field.alias, "required" if field.is_required() else default]
            assert now == fields.pop(attribute, now), f"{label}.{attribute}"
        assert not fields


def test_only_the_released_models_require_anything():
    released = json.loads(Path(__file__).with_name("released_models.json").read_text())
    for model in MODELS:
        fields = released.get(f"{model.__module__.split('.')[2]}.{model.__name__}", {})
        for attribute, field in model.model_fields.items():
            assert not field.is_required() or fields[attribute][1] == "required"


@pytest.mark.filterwarnings("error")
def test_a_part_can_be_given_in_its_wire_form():
    given = {"nameservers": ["10.0.0.1"], "fromALaterRelease": 1}
    assigned = core.PodSpec()
    assigned.dns_config = given
    for spec in (core.PodSpec(dns_config=given), core.PodSpec(dnsConfig=given), assigned):
        assert spec.to_json(nulls=False, defaults=True) == {"dnsConfig": given}


def test_an_error_within_a_rare_part_has_its_whole_path():
    with pytest.raises(ValidationError, match=r"volumes\.0\.nfs\.readOnly"):
        core.PodSpec(volumes=[{"name": "a", "nfs": {"readOnly": "perhaps"}}])


def test_two_objects_never_share_a_default():
    core.PodSpec().containers.append(core.Container(name="a"))
    core.ConfigMap.model_validate({}).data["a"] = "b"
    assert (core.PodSpec().containers, core.ConfigMap().data) == ([], {})


def test_a_service_can_be_read_whatever_its_conditions_hold():
    stored = {
        "type": "A",
        "status": "True",
        "reason": "",
        "message": "",
        "lastTransitionTime": None,
    }
    status = core.ServiceStatus.model_validate({"conditions": [stored]})
    assert type(status.conditions[0]) is Condition
    assert status.to_json() == {"conditions": [stored]}


def test_an_import_loads_only_the_models_that_it_needs():
    script = """if True:
        import sys
        from controller.k8s.core.v1 import ConfigMap
        from controller.k8s.rbac.v1 import Role
        print(*(name for name in sys.modules if name.startswith("controller.k8s.")))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    loaded = {name.removeprefix("controller.k8s.") for name in printed.split()}
    generated = {name for name in loaded if "." in name}
    assert generated == {"core.v1", "core._config_map", "meta.v1", "rbac.v1"}


def test_a_name_that_a_group_lacks_is_an_import_error():
    assert "Pod" in dir(core)
    with pytest.raises(ImportError, match="Deployment"):
        from controller.k8s.core.v1 import Deployment  # noqa: F401


def test_the_examples_in_the_manual_run():
    for language, text, _ in manual.blocks("models.md"):
        if language == "python":
            exec(text, {})


async def test_an_update_keeps_the_fields_that_it_does_not_change(sandbox, namespace):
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
    assert "nodeAffinity" in schema["properties"]["affinity"]["properties"]
    assert '"default"' not in json.dumps(crd)
