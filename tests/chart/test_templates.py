"""What `helm template` prints, beside what `moorage manifests` prints."""

import json
import re
import shutil
from dataclasses import replace
from typing import Literal, get_args, get_origin

import pytest
import yaml

from controller.errors import ConfigError
from moorage import manifests
from moorage._config.layer import SettingsLayer
from moorage._config.schema import leaves
from moorage.manifests._settings import _as_written
from moorage.manifests._tree import write
from moorage.settings import Settings, load
from tests.chart.helm import CHART, RELEASE, Helm
from tests.tasks.test_third_party import install_package

IMAGE = "registry.example/moorage:1"
KEEP = "helm.sh/resource-policy"
KINDS = [
    {"kind": "Secret", "plural": "secrets"},
    {"group": "rabbitmq.com", "kind": "Queue", "plural": "queues"},
    {"group": "no", "kind": "True", "plural": "1e3"},
]
SPOKES = [{"name": "east", "kubeconfig": "/etc/moorage-clusters/east"}]
REMOTE_RAY = {"enabled": True, "endpoint": "ray.example", "auth": {"tokenPath": "/etc/token"}}
ROLES = {
    "unified": {},
    "dispatcher": {"mode": "dispatcher"},
    "runner": {"mode": "runner"},
    "hub": {"mode": "dispatcher", "multicluster": True},
    "hub with spokes": {
        "mode": "dispatcher",
        "multicluster": True,
        "appWrapper": {"spokes": SPOKES},
    },
    "spoke": {"mode": "runner", "multicluster": True},
}
NARROWED = {
    "namespaces": ["no", "1e3", "a", "a"],
    "leaderElectionNamespace": "123",
    "logs": {"save": False},
    "metricsSecure": False,
    "appWrapper": {"allowedKinds": KINDS},
}
SHAPING = {
    **{name: role for name, role in ROLES.items() if role},
    **{f"{name} in namespaces": role | {"namespaces": ["a", "b"]} for name, role in ROLES.items()},
    **{
        f"narrowed {name}": role
        | NARROWED
        | {"appWrapper": role.get("appWrapper", {}) | NARROWED["appWrapper"]}
        for name, role in ROLES.items()
    },
    "one namespace": {"namespaces": ["moorage-system"]},
    "no kinds": {"appWrapper": {"allowedKinds": []}},
    "moved ports": {
        "metricsBindAddress": "[::]:09090",
        "healthProbeBindAddress": "0.0.0.0:9091",
        "webhookBindAddress": ":8080",
    },
    "no ports": {"metricsBindAddress": 0, "healthProbeBindAddress": "0", "webhookBindAddress": ""},
    "remote Ray": {"task": {"ray": {"remoteClusterConfig": REMOTE_RAY}}},
    "nulls": {"logs": None, "task": None, "metricsSecure": None, "webhookBindAddress": None},
    "explicit": {"metricsSecure": True, "logs": {"save": True}, "multicluster": False},
    "mcad": yaml.safe_load((CHART.parent / "mcad/settings.yaml").read_text()),
}
HARD_TEXT = 'a: "b" {{ fail "x" }} $(HOME) #\n---\nkind: Pod\n\té 🚢 \u2028x: y\n'


@pytest.fixture
def helm(sandbox, tmp_path):
    return Helm(sandbox.kubeconfig, tmp_path)


@pytest.fixture
def read(tmp_path):
    """Settings, as a manager would read them from this text."""

    def settings_in(text):
        (file := tmp_path / "settings.yaml").write_text(text, "utf-8")
        return load(file, environ={})

    return settings_in


def rights(role):
    return {
        (group, resource, name, verb)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
    }


def comparable(objects, read):
    """The tools differ in their hash, in how they write settings, and in how they group rules."""
    objects = json.loads(re.sub(r"(moorage-settings)-\w+", r"\1-hash", json.dumps(objects)))
    found = {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in objects}
    assert len(found) == len(objects)
    for (kind, _, name), each in sorted(found.items(), key=lambda pair: pair[0][0], reverse=True):
        if kind == "ConfigMap":
            each["data"] = {file: read(text) for file, text in each["data"].items()}
        elif kind == "Role":  # What the ClusterRole grants, the Role need not.
            wide = found.get(("ClusterRole", None, name), {"rules": []})
            each["rules"] = rights(each) - rights(wide)
        elif kind == "ClusterRole":
            each["rules"] = rights(each)
        for webhook in each.get("webhooks", ()):  # A selector's terms have no order.
            webhook.get("namespaceSelector", {}).get("matchExpressions", []).sort(key=repr)
        annotations = each["metadata"].get("annotations", {})
        if annotations.pop(KEEP, None) and not annotations:
            del each["metadata"]["annotations"]
    return found


def assert_equal(helm, read, settings):
    printed = manifests.everything(read(json.dumps(settings)), IMAGE)
    wanted = comparable([each for each in printed if each["kind"] != "Namespace"], read)
    found = comparable(helm.template(image=IMAGE, settings=settings), read)
    assert found.keys() == wanted.keys()
    for key, each in wanted.items():
        assert found[key] == each


def one(kind, objects):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def pod_template(objects):
    return one("Deployment", objects)["spec"]["template"]


def test_the_chart_is_what_the_command_prints(helm, read):
    assert_equal(helm, read, {})


@pytest.mark.slow
@pytest.mark.parametrize("major", [3, 4])
@pytest.mark.parametrize("case", SHAPING)
def test_roles_ports_and_the_policy_follow_the_settings(helm, read, major, case):
    assert_equal(replace(helm, major=major), read, SHAPING[case])


@pytest.mark.slow
def test_a_chart_that_is_written_with_a_plugin_has_its_fields_and_rights(
    helm, read, tmp_path, monkeypatch
):
    install_package(tmp_path, monkeypatch, "tests.tasks.echo_plugin:plugin")
    write(config := shutil.copytree(CHART.parent, tmp_path / "config"))
    assert "echo.example.com" in (config / "chart/templates/_namespaced_rules.tpl").read_text()
    assert_equal(replace(helm, chart=config / "chart"), read, {"task": {"plugins": {"echo": {}}}})


@pytest.mark.slow
def test_no_other_switch_shapes_what_is_deployed():
    """A new setting that does so must be taught to the chart, and be added to SHAPING."""

    def shaped(settings):
        _, *pods = manifests.deployment(settings, IMAGE)
        objects = manifests.policy(settings), manifests.rbac(settings), manifests.webhook(settings)
        return re.sub(r"moorage-settings-\w+", "", json.dumps([pods, objects]))

    default, shaping = shaped(Settings()), set()
    for keys, field in leaves(Settings):
        is_choice = get_origin(field.annotation) is Literal
        is_switch = field.annotation in (bool, bool | None) and "remoteClusterConfig" not in keys
        for value in get_args(field.annotation) if is_choice else (True, False) * is_switch:
            (layer := SettingsLayer()).set(keys, value, "")
            if shaped(Settings.model_validate(layer.values)) != default:
                shaping.add(".".join(keys))
    assert shaping == {"mode", "metricsSecure", "logs.save"}


@pytest.mark.slow
@pytest.mark.parametrize("major", [3, 4])
class TestValues:
    @pytest.fixture
    def helm(self, helm, major):
        return replace(helm, major=major)

    def test_lint_has_no_complaint(self, helm):
        helm("lint", "--strict", CHART)

    def test_every_setting_is_accepted_and_read_back(self, helm, read):
        def all_set(section):
            values = {k: all_set(v) if hasattr(v, "model_fields_set") else v for k, v in section}
            return section.model_copy(update=values)

        settings = _as_written(all_set(Settings()))
        settings["zapLogLevel"], settings["admission"]["holdFor"] = 2, 0
        settings["admission"]["maxPriority"] = {"*": 2_000_000_000}
        text = {"A": HARD_TEXT + "<no value>", "y": "no"}
        settings["task"]["pod"] |= {"defaultCpus": 0.5, "defaultEnvVars": text}
        assert_equal(helm, read, settings)

    def test_the_namespace_is_the_releases(self, helm):
        on = {"enabled": True}
        monitoring = {"serviceMonitor": on, "rules": on, "dashboard": on}
        usual = helm.template(monitoring=monitoring)
        moved = replace(helm, namespace="123").template(monitoring=monitoring)
        assert json.dumps(moved) == json.dumps(usual).replace('"moorage-system"', '"123"')
        assert "moorage-system" not in json.dumps(moved)

    def test_only_a_changed_setting_changes_the_pods(self, helm):
        first, same, other = (helm.template(settings={"task": {"workers": n}}) for n in (2, 2, 3))
        assert pod_template(first) == pod_template(same) != pod_template(other)
        mounted = pod_template(other)["spec"]["volumes"][0]["configMap"]["name"]
        assert mounted == one("ConfigMap", other)["metadata"]["name"]

    def test_values_reach_the_pod_as_they_were_written(self, helm, sandbox):
        term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        of_pod = {
            "imagePullSecrets": [{"name": "registry"}],
            "nodeSelector": {"pool": "true"},
            "tolerations": [{"key": "system", "operator": "Exists"}],
            "affinity": {"nodeAffinity": required},
            "priorityClassName": "123",
        }
        zones = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
        variable = {"name": "NOTE", "value": HARD_TEXT}
        volume, mount = {"name": "data", "emptyDir": {}}, {"name": "data", "mountPath": "/data"}
        objects = helm.template(
            **of_pod,
            replicas=0,
            imagePullPolicy="Always",
            resources={"limits": {"memory": "4Gi"}},
            topologySpreadConstraints=[zones],
            podLabels={"team": "no"},
            podAnnotations={"note": HARD_TEXT},
            serviceAccountAnnotations={"note": HARD_TEXT},
            podSecurityContext={"runAsUser": None, "runAsGroup": None},
            env=[variable],
            volumes=[volume],
            volumeMounts=[mount],
        )
        deployment = one("Deployment", objects)
        metadata, pod = pod_template(objects)["metadata"], pod_template(objects)["spec"]
        (container,), selector = pod["containers"], deployment["spec"]["selector"]
        assert {key: pod[key] for key in of_pod} == of_pod
        assert (deployment["spec"]["replicas"], container["imagePullPolicy"]) == (0, "Always")
        assert pod["topologySpreadConstraints"] == [zones | {"labelSelector": selector}]
        assert set(pod["securityContext"]) == {"runAsNonRoot", "seccompProfile"}
        assert metadata["labels"] == selector["matchLabels"] | {"team": "no"}
        assert metadata["annotations"] == {"note": HARD_TEXT}
        assert one("ServiceAccount", objects)["metadata"]["annotations"] == {"note": HARD_TEXT}
        assert container["resources"]["limits"] == {"memory": "4Gi"}
        assert container["resources"]["requests"]
        added = container["env"][-1], pod["volumes"][-1], container["volumeMounts"][-1]
        assert added == (variable, volume, mount)
        deployment["metadata"]["namespace"] = "default"
        sandbox.kubectl("create", "--dry-run=server", "-f-", input=json.dumps(deployment))

    @pytest.mark.parametrize(
        ("secure", "folder"), [(None, "prometheus"), (False, "prometheus-plain")]
    )
    def test_monitoring_is_what_kustomize_builds(self, helm, sandbox, secure, folder):
        def keyed(objects):
            return {(each["kind"], each["metadata"]["name"]): each for each in objects}

        on, settings = {"enabled": True}, {"metricsSecure": secure}
        monitoring = {"serviceMonitor": on, "rules": on, "dashboard": on}
        without = helm.template(settings=settings)
        whole = helm.template(settings=settings, monitoring=monitoring)
        built = [sandbox.kubectl("kustomize", str(CHART.parent / f)) for f in (folder, "grafana")]
        wanted = [each for done in built for each in yaml.safe_load_all(done.stdout)]
        assert keyed(each for each in whole if each not in without) == keyed(wanted)

    def test_the_monitor_can_verify_the_certificate(self, helm):
        tls = {"serverName": "metrics", "ca": {"secret": {"name": "metrics", "key": "ca.crt"}}}
        given = {"enabled": True, "tlsConfig": tls, "interval": "1m", "labels": {"release": "1"}}
        monitor = one("ServiceMonitor", helm.template(monitoring={"serviceMonitor": given}))
        (endpoint,) = monitor["spec"]["endpoints"]
        assert (endpoint["tlsConfig"], endpoint["interval"]) == (tls, "1m")
        assert monitor["metadata"]["labels"]["release"] == "1"

    def test_a_runner_beside_its_dispatcher_shares_no_object_with_it(self, helm):
        def names(**values):
            return {(o["kind"], o["metadata"]["name"]) for o in helm.template(**values)}

        dispatcher, alone = names(settings=ROLES["dispatcher"]), names(settings=ROLES["runner"])
        assert names(settings=ROLES["runner"], besideDispatcher=True) == alone - dispatcher

    def test_set_gives_the_same_as_a_file(self, helm):
        flag = "--set=replicas=3,settings.metricsBindAddress=0,settings.namespaces={a,b}"
        values = {"replicas": 3, "settings": {"metricsBindAddress": 0, "namespaces": ["a", "b"]}}
        command = "template", RELEASE, CHART
        assert helm(*command, flag).stdout == helm(*command, values=values).stdout

    @pytest.mark.parametrize(
        ("values", "says"),
        [
            ({"replica": 1}, "replica"),
            ({"image": "two words"}, "image"),
            ({"image": {"tag": "1"}}, "image"),
            ({"image": None}, "image"),
            ({"resources": {"limit": {}}}, "limit"),
            ({"tolerations": [{"efect": "NoSchedule"}]}, "efect"),
            ({"monitoring": {"rules": {"enable": True}}}, "enable"),
            ({"env": [{"name": "MOORAGE_MODE", "value": "runner"}]}, "write it under settings"),
            ({"podLabels": {"app.kubernetes.io/name": "x"}}, "selects its pods"),
            ({"volumes": [{"name": "tmp"}]}, "rename it"),
            ({"besideDispatcher": True}, "is for a runner"),
            (
                {"settings": {"metricsBindAddress": 0}, "monitoring": {"rules": {"enabled": True}}},
                "monitoring.rules needs the metrics",
            ),
            (
                {"settings": {"task": {"plugins": {"echo": {}}}}},
                "python -m moorage.manifests config",
            ),
        ],
    )
    def test_a_value_that_cannot_be_followed_is_refused(self, helm, values, says):
        assert says in helm.refuses(**values)

    @pytest.mark.parametrize(
        ("settings", "says"),
        [
            ({"admission": {"demnad": "declared"}}, "demnad"),
            ({"admission": {"holdFor": 30}}, "holdFor': got number, want string"),
            ({"admission": {"holdFor": "1d"}}, "holdFor"),
            ({"namespaces": ["A"]}, "namespaces"),
            ({"multicluster": True}, "needs a mode"),
            ({"appWrapper": {"spokes": SPOKES}}, "is for a hub"),
            ({"appWrapper": {"allowedKinds": [{"kind": "a'b", "plural": "c"}]}}, "allowedKinds"),
            (
                {"appWrapper": {"allowedKinds": [KINDS[1] | {"group": "moorage.dev"}]}},
                "cannot be wrapped",
            ),
            ({"metricsSecure": False, "metricsCertPath": "/certs"}, "has no effect"),
            ({"healthProbeBindAddress": ":8080"}, "both have the port 8080"),
            *(
                ({"healthProbeBindAddress": address}, "write only a port")
                for address in ("127.0.0.1:8081", ":0", ":65536", 8081)
            ),
            *(
                ({"task": {"data": data}}, "Secret moorage-system/moorage-environment")
                for data in (
                    {"options": {"AWS_SESSION_TOKEN": "hunter2"}},
                    {"options": {"key": "hunter2"}},
                    {"options": {"proxy_url": "http://me:hunter2@proxy"}},
                    {"root": "https://me:hunter2@store/folder"},
                )
            ),
        ],
    )
    def test_a_setting_that_the_command_refuses_is_refused(self, helm, read, settings, says):
        with pytest.raises(ConfigError):
            manifests.deployment(read(json.dumps(settings)), IMAGE)
        message = helm.refuses(settings=settings)
        assert says in message
        assert "hunter2" not in message
