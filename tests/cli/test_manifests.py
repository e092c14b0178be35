"""The deployment, as `moorage manifests` prints it and as kustomize builds it."""

import json
import re

import pytest
import yaml

from controller.manifests import to_yaml
from moorage import manifests
from moorage._staleness import difference
from moorage.manifests._settings import _as_written
from moorage.settings import Settings, load

IMAGE = "moorage:latest"


@pytest.fixture
def printed(quick, tmp_path):
    def run(settings, verb=quick.succeeds):
        (tmp_path / "given.yaml").write_text(json.dumps(settings))
        return verb("manifests", "--image", IMAGE, "--config", "given.yaml")

    return run


def by_kind(text):
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


def crd_of(kind):
    return next(each for each in manifests.crds() if each["spec"]["names"]["kind"] == kind)


def pod_of(text):
    return by_kind(text)["Deployment"]["spec"]["template"]["spec"]


def comparable(text):
    """Each tool has a hash of its own, and kustomize keeps the comments of the settings."""
    objects = list(yaml.safe_load_all(re.sub(r"(moorage-settings)-\w+", r"\1-hash", text)))
    for each in objects:
        if each["kind"] == "ConfigMap":
            each["data"] = {name: yaml.safe_load(file) for name, file in each["data"].items()}
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


@pytest.mark.parametrize(("overlay", "source"), [("default", "manager"), ("mcad", "mcad")])
def test_kustomize_builds_what_the_command_prints(quick, sandbox, pytestconfig, overlay, source):
    config = pytestconfig.rootpath / "config"
    built = sandbox.kubectl("kustomize", str(config / overlay)).stdout
    flags = ("--image", IMAGE, "--config", config / source / "settings.yaml")
    assert comparable(built) == comparable(quick.succeeds("manifests", *flags))


def test_the_pod_meets_the_level_that_its_namespace_enforces(sandbox, namespace, printed):
    text = printed({})
    labels = by_kind(text)["Namespace"]["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    sandbox.kubectl("label", "namespace", namespace, *(f"{k}={v}" for k, v in labels.items()))

    def submit(**changes):
        spec = pod_of(text) | {"serviceAccountName": "default"} | changes
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "manager"}, "spec": spec}
        create = ("create", "--dry-run=server", "-n", namespace, "-f-")
        return sandbox.kubectl(*create, input=to_yaml([pod]), check=False).stderr

    assert submit() == ""
    assert "violates PodSecurity" in submit(securityContext={})


def test_a_changed_setting_changes_the_pods_and_nothing_else_does(printed):
    one, same, other = (printed({"task": {"workers": count}}) for count in (2, 2, 3))
    assert pod_of(one) == pod_of(same) != pod_of(other)
    mounted = pod_of(other)["volumes"][0]["configMap"]["name"]
    assert mounted == by_kind(other)["ConfigMap"]["metadata"]["name"]


def test_the_pods_read_back_the_settings_that_were_given(printed, tmp_path):
    given = {
        "namespaces": ["no", "1e3"],
        "admission": {"holdAfter": "1h30m", "holdFor": "0", "strandedAfter": "1500us"},
        "appWrapper": {"allowedKinds": [{"kind": "Pod", "plural": "pods"}]},
        "task": {
            "ttlAfterFinished": "100h",
            "pod": {"defaultCpus": 0.5, "defaultAnnotations": {}, "defaultEnvVars": {"A": "y"}},
            "logs": {
                "templates": [{"displayName": "é", "templateUris": ["http://x/{{.podName}}"]}]
            },
            "plugins": {"echo": {"ratio": 0.5}},
        },
    }
    file = tmp_path / "mounted.yaml"
    file.write_text(by_kind(printed(given))["ConfigMap"]["data"]["settings.yaml"], "utf-8")
    assert load(file, environ={}) == load(tmp_path / "given.yaml", environ={})


def test_every_setting_can_be_written_back():
    def all_set(section):
        values = {k: all_set(v) if hasattr(v, "model_fields_set") else v for k, v in section}
        return section.model_copy(update=values)

    written = _as_written(all_set(Settings()))
    assert written["admission"]["holdAfter"] == "600s"
    assert Settings.model_validate(written).model_dump() == Settings().model_dump()


def test_ports_follow_the_settings(printed):
    def service_ports(text):
        services = (each for each in yaml.safe_load_all(text) if each["kind"] == "Service")
        return {port["port"] for each in services for port in each["spec"]["ports"]}

    moved = printed({"metricsBindAddress": ":9090", "healthProbeBindAddress": "0.0.0.0:9091"})
    ports = pod_of(moved)["containers"][0]["ports"]
    expected = {"metrics": 9090, "health": 9091, "webhook": 9443}
    assert {p["name"]: p["containerPort"] for p in ports} == expected
    assert service_ports(moved) == {9090, 443}

    off = printed({"metricsBindAddress": 0, "healthProbeBindAddress": 0})
    assert service_ports(off) == {443}  # Only the webhook's Service is left.
    assert service_ports(printed({"webhookBindAddress": ""})) == {8080}
    assert not [key for key in pod_of(off)["containers"][0] if key.endswith("Probe")]


@pytest.mark.parametrize("address", ["127.0.0.1:8081", ":0", ":65536", "8081", ":8080"])
def test_a_probe_that_the_kubelet_could_not_reach_is_refused(quick, printed, address):
    message = printed({"healthProbeBindAddress": address}, quick.refuses)
    assert "healthProbeBindAddress" in message


@pytest.mark.parametrize("image", ["", "two words", "-x", "a\nb"])
def test_what_is_no_image_is_refused(quick, image):
    assert "is not an image" in quick.refuses("manifests", f"--image={image}")


@pytest.mark.parametrize(
    "data",
    [
        {"options": {"secret_access_key": "hunter2"}},
        {"options": {"AWS_SESSION_TOKEN": "hunter2"}},
        {"options": {"google_service_account_key": "hunter2"}},
        {"options": {"proxy_url": "http://me:hunter2@proxy"}},
        {"root": "https://me:hunter2@store/folder"},
    ],
)
def test_a_credential_never_lands_in_the_config_map(quick, printed, data):
    message = printed({"task": {"data": data}}, quick.refuses)
    assert "hunter2" not in message
    secret = pod_of(printed({}))["containers"][0]["envFrom"][0]["secretRef"]["name"]
    assert f"Secret moorage-system/{secret}" in message


def test_other_options_of_the_store_do(printed):
    options = {"endpoint": "http://store:9000", "aws_sse_kms_key_id": "alias/jobs"}
    assert "alias/jobs" in printed({"task": {"data": {"root": "s3://jobs", "options": options}}})


def test_with_namespaces_only_the_status_of_queues_is_writable_cluster_wide():
    objects = manifests.rbac(Settings(namespaces=("a", "b")))
    roles = {o["metadata"]["name"]: o["rules"] for o in objects if o["kind"] == "ClusterRole"}
    reviews = [name for rule in roles.pop("moorage-metrics-auth") for name in rule["resources"]]
    assert reviews == ["tokenreviews", "subjectaccessreviews"]  # These store nothing.
    (wide,) = roles.values()
    written = [rule for rule in wide if set(rule["verbs"]) - {"get", "list", "watch"}]
    assert [(rule["resources"], rule["verbs"]) for rule in written] == [
        (["queues"], ["admit", "get", "list", "watch"]),  # Only the admission policy asks for this.
        (["queues/status"], ["update"]),
    ]
    readable = {resource for rule in wide if rule not in written for resource in rule["resources"]}
    assert readable == {
        "nodes",
        "pods",
        "namespaces",
        "runtimeclasses",
        "persistentvolumes",
        "customresourcedefinitions",
    }
    bound = {each["metadata"]["namespace"] for each in objects if each["kind"] == "RoleBinding"}
    assert bound == {"a", "b", manifests.NAMESPACE}


def test_no_sync_prunes_a_crd():
    for crd in manifests.crds():
        annotations = crd["metadata"]["annotations"]
        assert "Prune=false" in annotations["argocd.argoproj.io/sync-options"]
        assert annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"


@pytest.mark.parametrize(
    ("removed", "added", "fatal", "says"),
    [
        ("status.attempts", None, True, "lacks status.attempts"),
        ("status.attempts", "spec.echo", True, "lacks status.attempts"),
        ("spec.dask", None, False, "lacks spec.dask"),
        (None, "status.later", False, "has status.later, which this manager does not know"),
        ("status.attempts", "status.later", False, "lacks status.attempts"),
    ],
)
def test_only_a_crd_that_is_older_and_would_lose_state_is_fatal(removed, added, fatal, says):
    ours, installed = crd_of("Task"), crd_of("Task")
    assert difference(ours, installed) is None
    top = installed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    if removed:
        del top[removed.split(".")[0]]["properties"][removed.split(".")[1]]
    if added:
        top[added.split(".")[0]]["properties"][added.split(".")[1]] = {"type": "string"}
    found = difference(ours, installed)
    assert found.fatal is fatal
    assert says in found.text


def test_a_report_s_crd_that_would_lose_usage_is_fatal():
    installed = crd_of("QueueReport")
    del installed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["usage"]
    assert difference(crd_of("QueueReport"), installed).fatal


def test_another_group_s_queues_are_not_granted_cluster_wide():
    kinds = [{"group": "rabbitmq.com", "kind": "Queue", "plural": "queues"}]
    settings = Settings.model_validate({"namespaces": ["a"], "appWrapper": {"allowedKinds": kinds}})
    assert "rabbitmq.com" not in {each.group for each in manifests.scopes(settings)[""]}
