"""What `manifests --image` prints."""

import pytest
import yaml

from controller import Controller, LeaderElection, Manager, manifests
from controller.k8s.core.v1 import ConfigMap, Secret
from tests.runtime.stage import Calls

IMAGE = "--image=registry.example/copier:1"


@pytest.fixture
def printed(capsys):
    def run(*flags, name="copier", permissions=(), **options):
        manager = Manager(name, **options)
        manager.add(Controller(ConfigMap, Calls()))
        manager.main(["manifests", *flags], permissions=permissions)
        return {obj["kind"]: obj for obj in yaml.safe_load_all(capsys.readouterr().out)}

    return run


def container(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]


def verbs(role):
    return {name: rule["verbs"] for rule in role["rules"] for name in rule["resources"]}


def test_the_pods_meet_the_restricted_standard(printed, sandbox, namespace):
    sandbox.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    text = manifests.to_yaml(printed(IMAGE, f"--install-namespace={namespace}").values())
    sandbox.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f-", input=text)


def test_only_a_namespace_of_its_own_is_printed(printed):
    assert printed(IMAGE)["Namespace"]["metadata"]["name"] == "copier-system"
    shared = printed(IMAGE, "--install-namespace=tools")
    assert "Namespace" not in shared
    assert shared["ClusterRoleBinding"]["subjects"][0]["namespace"] == "tools"


def test_leases_are_allowed_only_where_the_election_is(printed):
    objects = printed(IMAGE, leader_election=LeaderElection("lock", "locks"))
    assert "leases" not in verbs(objects["ClusterRole"])
    assert list(verbs(objects["Role"])) == ["leases"]
    assert {objects[kind]["metadata"]["namespace"] for kind in ("Role", "RoleBinding")} == {"locks"}
    assert objects["RoleBinding"]["subjects"][0]["namespace"] == "copier-system"


def test_with_no_election_a_rollout_never_has_two_pods(printed):
    objects = printed(IMAGE, "--leader-elect=false")
    spec = objects["Deployment"]["spec"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    assert "Role" not in objects
    assert "--leader-elect=false" in container(objects)["args"]


def test_the_pods_get_the_flags_but_not_the_kubeconfig(printed):
    flags = ["--namespace=a", "--namespace=b", "--metrics-secure=true", "--zap-log-level=debug"]
    ports = ["--metrics-bind-address=:8443", "--health-probe-bind-address=0"]
    manager = container(printed(IMAGE, "--kubeconfig=mine", *flags, *ports))
    assert manager["args"] == [*flags, "--leader-elect=true", *ports]
    assert manager["ports"] == [{"name": "metrics", "containerPort": 8443}]
    assert "livenessProbe" not in manager


def test_a_pod_outlasts_the_grace_period(printed):
    pod = printed(IMAGE, grace_period=100)["Deployment"]["spec"]["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > 100


def test_declared_permissions_join_the_role(printed):
    role = printed(permissions=[manifests.allow(Secret, ["get"])])["ClusterRole"]
    assert verbs(role)["secrets"] == ["get"]


def test_a_bare_verb_is_not_taken_letter_by_letter():
    with pytest.raises(TypeError, match=r"write \['get'\]"):
        manifests.allow(Secret, "get")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--image="], "'' is not an image"),
        (["--image=a b"], "'a b' is not an image"),
        (["--install-namespace=a"], "add --image"),
        ([IMAGE, "--health-probe-bind-address=127.0.0.1:1"], "nothing outside the pod could reach"),
        ([IMAGE, "--metrics-bind-address=:8081"], "both have the port 8081"),
        ([IMAGE, "--metrics-secure", "--metrics-cert-path=/a"], "the pods will not have"),
    ],
)
def test_what_cannot_work_in_a_pod_is_refused(printed, flags, complaint):
    with pytest.raises(SystemExit, match=complaint):
        printed(*flags)


def test_a_name_that_no_deployment_can_have_is_refused(printed):
    with pytest.raises(SystemExit, match="cannot be named after 'My Operator'"):
        printed(IMAGE, name="My Operator")


def test_an_image_does_not_start_the_manager_by_mistake():
    with pytest.raises(SystemExit, match="add the command `manifests`"):
        Manager("copier").main([IMAGE])
