import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.testing._kubelet.environment import expand
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Resources
from reconcilers.task.plugins.pod import plugin
from reconcilers.task.pod.base import base_pod, run_metadata
from reconcilers.workloads import walk
from tests.tasks.paper import attempt

GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SPOT = {"key": "spot", "operator": "Exists"}


def tried(spec=None, *, base=None, **settings):
    return attempt(spec or {}, plugin, settings={"pod": settings}, base_template=base)


def built(spec=None, **more):
    return base_pod(tried(spec, **more))


def container(**fields):
    return {"container": {"image": "job", **fields}}


def with_helper(main=(), helper=(), **pod):
    containers = [
        {"name": "helper", "image": "proxy", **dict(helper)},
        {"name": "main", "image": "job", **dict(main)},
    ]
    return {"podTemplate": {"spec": {"containers": containers, **pod}}, "primaryContainer": "main"}


def env_of(holder):
    return [(each["name"], each["value"]) for each in holder["env"]]


def zones(*names):
    terms = [{"matchExpressions": [{"key": name, "operator": "Exists"}]} for name in names]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def required_keys(pod):
    terms = pod.spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return [[each["key"] for each in term["matchExpressions"]] for term in terms]


def test_a_container_becomes_a_pod_that_runs_once_and_reports_the_end_of_its_log():
    one = tried({"volumes": [{"name": "scratch", "emptyDir": {}}]})
    pod = base_pod(one)
    assert pod.spec == {
        "containers": [pod.primary],
        "restartPolicy": "Never",
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    assert pod.primary["name"] == one.name
    assert pod.primary["terminationMessagePolicy"] == "FallbackToLogsOnError"


@given(st.lists(st.text("$()AB \n;'\"", max_size=8), min_size=1, max_size=3))
def test_every_word_reaches_the_program_as_written(words):
    pod = built(container(command=words, args=words) | {"env": {"WORD": words[0]}})
    sent = pod.primary["command"] + pod.primary["args"]
    assert [expand(word, {"A": "expanded"}) for word in sent] == pod.argv == words * 2
    assert expand(dict(env_of(pod.primary))["WORD"], {"A": "expanded"}) == words[0]


def test_only_dollars_that_a_kubelet_would_read_are_doubled():
    pod = built(with_helper({"args": ["$HOME", "$(A)", "5$"]}, {"args": ["$(A)"]}))
    assert pod.primary["args"] == ["$HOME", "$$(A)", "5$"]
    assert pod.spec["containers"][0]["args"] == ["$(A)"]


def test_placeholders_are_filled_in_the_commands_of_regular_containers_only():
    words = {"args": ["{{ $NameSpace }}/{{.perRetryUniqueKey}}", "{{.other}}"]}
    one = tried(with_helper(words, words, initContainers=[{"name": "i", "image": "i", **words}]))
    pod, filled = base_pod(one), [f"team/{one.name.replace('-', '_')}", "{{.other}}"]
    assert [each["args"] for each in pod.spec["containers"]] == [filled, filled]
    assert pod.spec["initContainers"][0]["args"] == words["args"]


def test_variables_come_in_order_and_the_last_of_a_name_wins(monkeypatch):
    monkeypatch.setenv("MANAGERS", "copied")
    own = [{"name": "B", "value": "own"}, {"name": "C", "value": "$(B)"}]
    spec = container(env=own) | {"env": {"Z": "z", "B": "run", "A": "a"}}
    pod = built(
        spec | {"identity": {"project": "p"}},
        defaultEnvVars={"D": "default"},
        defaultEnvVarsFromEnv={"E": "MANAGERS", "F": "NOT_SET_ANYWHERE"},
    )
    assert env_of(pod.primary) == [
        ("B", "run"),
        ("C", "$(B)"),
        ("FLYTE_INTERNAL_EXECUTION_ID", "train"),
        ("FLYTE_INTERNAL_EXECUTION_PROJECT", "p"),
        ("FLYTE_ATTEMPT_NUMBER", "0"),
        ("FLYTE_INTERNAL_TASK_PROJECT", "p"),
        ("FLYTE_INTERNAL_TASK_NAME", "train"),
        ("FLYTE_INTERNAL_PROJECT", "p"),
        ("FLYTE_INTERNAL_NAME", "train"),
        ("FLYTE_FAIL_ON_ERROR", "true"),
        ("A", "a"),
        ("Z", "z"),
        ("D", "default"),
        ("E", "copied"),
    ]


def test_a_variable_that_extends_itself_keeps_its_earlier_value():
    pod = built(container(env=[{"name": "P", "value": "a"}]), defaultEnvVars={"P": "$(P):b"})
    assert [value for name, value in env_of(pod.primary) if name == "P"] == ["a", "$(P):b"]


@pytest.mark.parametrize(
    ("written", "requests", "limits"),
    [
        ({}, {}, {}),
        ({"limits": {"cpu": 0.5, "gpu": 2}}, {"cpu": "500m", GPU: "2"}, {"cpu": "500m", GPU: "2"}),
        ({"requests": {"memory": "2Gi"}}, {"memory": "2Gi"}, {"memory": "2Gi"}),
        ({"requests": {"cpu": 2}, "limits": {"cpu": 3}}, {"cpu": "2"}, {"cpu": "3"}),
        ({"requests": {"cpu": 3}, "limits": {"cpu": 2}}, {"cpu": "2"}, {"cpu": "2"}),
        ({"requests": {"CPU": 64}}, {"cpu": "8"}, {"cpu": "8"}),
        ({"limits": {"cpu": 0, "gpu": "0", "storage": "1Gi"}}, {}, {}),
    ],
)
def test_the_primary_has_a_request_and_a_limit_within_the_caps(written, requests, limits):
    pod = built(container(resources=written), maxResources={"cpu": 8})
    defaults = {"cpu": "1", "memory": "1Gi"}
    assert pod.primary["resources"] == {
        "requests": defaults | requests,
        "limits": defaults | limits,
    }


def test_helpers_are_capped_and_gain_no_resources():
    assert "resources" not in built(with_helper()).spec["containers"][0]
    greedy = with_helper(helper={"resources": {"requests": {"cpu": 64}}})
    helper = built(greedy, maxResources={"cpu": 8}).spec["containers"][0]
    assert helper["resources"] == {"requests": {"cpu": "8"}}


def test_a_role_gets_defaults_caps_and_tolerations_from_its_own_resources():
    one = tried(
        container(resources={"limits": {"memory": "9Gi"}}),
        maxResources={"gpu": 4},
        resourceTolerations={GPU: [{"key": "gpu"}]},
    )
    worker = base_pod(one, image="worker", resources=Resources(limits={"gpu": 8}))
    assert worker.primary["image"] == "worker"
    assert worker.primary["resources"]["limits"] == {"cpu": "1", "memory": "1Gi", GPU: "4"}
    assert worker.spec["tolerations"] == [{"key": "gpu"}]
    assert base_pod(one, image="", resources=Resources(limits={})) == base_pod(one)
    assert "tolerations" not in base_pod(one).spec


def test_an_interruptible_pod_is_placed_on_interruptible_nodes_by_every_term():
    own = {"tolerations": [{"key": "own"}], "nodeSelector": {"a": "own", "b": "own"}}
    one = tried(
        with_helper(affinity=zones("x", "y"), **own) | {"interruptible": True},
        base={"spec": {"affinity": zones("base")}},
        interruptibleTolerations=[{"key": "spot"}],
        defaultTolerations=[{"key": "default"}],
        defaultNodeSelector={"a": "default", "c": "default"},
        interruptibleNodeSelector={"b": "spot"},
        interruptibleNodeSelectorRequirement=SPOT,
        nonInterruptibleNodeSelectorRequirement={"key": "steady", "operator": "Exists"},
    )
    pod, steady = base_pod(one), base_pod(one, interruptible=False)
    assert [each["key"] for each in pod.spec["tolerations"]] == ["spot", "default", "own"]
    assert pod.spec["nodeSelector"] == {"a": "own", "b": "spot", "c": "default"}
    assert required_keys(pod) == [["base", "spot"], ["x", "spot"], ["y", "spot"]]
    assert [each["key"] for each in steady.spec["tolerations"]] == ["default", "own"]
    assert steady.spec["nodeSelector"]["b"] == "own"
    assert required_keys(steady)[1] == ["x", "steady"]


def test_a_requirement_does_not_displace_the_default_affinity():
    pod = built(defaultAffinity=zones("x"), nonInterruptibleNodeSelectorRequirement=SPOT)
    assert required_keys(pod) == [["x", "spot"]]


def test_an_accelerator_places_only_pods_with_a_gpu():
    wish = {"accelerator": {"device": "a100", "partitionSize": "1g.5gb"}}
    assert "affinity" not in built(wish).spec
    pod = built(wish | container(resources={"requests": {"gpu": 1}}))
    keys = ["k8s.amazonaws.com/accelerator", "k8s.amazonaws.com/gpu-partition-size"]
    assert required_keys(pod) == [keys]
    assert pod.spec["tolerations"] == [
        {"key": key, "operator": "Equal", "value": value, "effect": "NoSchedule"}
        for key, value in zip(keys, ("a100", "1g.5gb"), strict=True)
    ]


def test_defaults_fill_only_what_is_unset_but_host_networking_overrides():
    pod = built(
        with_helper(schedulerName="own", hostNetwork=True, securityContext={"runAsUser": 1}),
        schedulerName="default",
        defaultPodSecurityContext={"fsGroup": 2},
        defaultPodDnsConfig={"searches": ["a"]},
        defaultSecurityContext={"runAsUser": 3},
        enableHostNetworkingPod=False,
    )
    assert (pod.spec["schedulerName"], pod.spec["hostNetwork"]) == ("own", False)
    assert pod.spec["securityContext"] == {"runAsUser": 1}
    assert pod.spec["dnsConfig"] == {"searches": ["a"]}
    contexts = [each.get("securityContext") for each in pod.spec["containers"]]
    assert contexts == [None, {"runAsUser": 3}]


@pytest.mark.parametrize(
    ("of_pod", "of_task", "chosen"),
    [("pod", "task", "pod"), ("pod", "", "pod"), ("", "task", "task"), (None, None, "default")],
)
def test_the_pod_templates_service_account_wins(of_pod, of_task, chosen):
    spec = with_helper(serviceAccountName=of_pod) | {"serviceAccountName": of_task}
    assert built(spec, defaultServiceAccount="default").spec["serviceAccountName"] == chosen


def test_the_base_template_gives_the_pod_its_defaults():
    containers = [
        {"name": "default", "image": "x", "workingDir": "/all", "envFrom": [{"prefix": "all"}]},
        {"name": "primary", "workingDir": "/one", "command": ["x"], "envFrom": [{"prefix": "one"}]},
        {"name": "discarded"},
    ]
    volumes = [{"name": "base", "emptyDir": {}}, {"name": "both", "emptyDir": {}}]
    base = {
        "containers": containers,
        "volumes": volumes,
        "restartPolicy": "Always",
        "hostPID": True,
    }
    own = {"name": "both", "secret": {"secretName": "s"}}
    spec = with_helper({"command": ["work"]}, volumes=[own], hostPID=False)
    pod = built(spec, base={"spec": base | {"priorityClassName": "low"}})
    helper, main = pod.spec["containers"]
    assert main is pod.primary
    assert (helper["image"], helper["workingDir"]) == ("proxy", "/all")
    assert (main["image"], main["workingDir"], main["command"]) == ("job", "/one", ["work"])
    assert main["envFrom"] == [{"prefix": "all"}, {"prefix": "one"}]
    assert pod.spec["volumes"] == [volumes[0], own]
    assert (pod.spec["restartPolicy"], pod.spec["hostPID"]) == ("Never", False)
    assert pod.spec["priorityClassName"] == "low"


def test_metadata_is_layered_and_cannot_claim_another_owner():
    def labels(value, keys):
        stolen = {"moorage.dev/run": "x", "appwrapper.mcad.ibm.com": "x"}
        return dict.fromkeys(keys, value) | stolen

    spec = with_helper()
    spec["podTemplate"]["metadata"] = {"labels": labels("pod", "cd")}
    base = {"metadata": {"labels": labels("base", "abcd")}}
    one = tried(spec, base=base, defaultLabels=dict.fromkeys("bcd", "default"))
    one.task.metadata.labels = labels("task", "d")
    one.task.metadata.annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    assert base_pod(one).metadata == {
        "labels": {"a": "base", "b": "default", "c": "pod", "d": "task"},
        "annotations": annotations,
    }
    assert run_metadata(one) == {
        "labels": {"b": "default", "c": "default", "d": "task"},
        "annotations": annotations,
    }


def test_a_role_takes_the_primary_and_leaves_the_helpers_alone():
    cpus = {"name": "N", "valueFrom": {"resourceFieldRef": {"containerName": "main"}}}
    spec = with_helper({"command": ["a"], "args": ["b"]}, {"command": ["h"], "env": [cpus]})
    first, second = built(spec).as_role("worker").spec["containers"]
    assert (first["name"], first.get("command"), first.get("args")) == ("worker", None, None)
    assert second["command"] == ["h"]
    assert second["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"] == "worker"
    assert built(spec).as_role("main", keep_command=True).primary["command"] == ["a"]
    with pytest.raises(BadSpec, match=r"'helper'.*rename"):
        built(spec).as_role("helper")


def test_changing_a_pod_changes_neither_the_attempt_nor_the_next_pod():
    one = tried(
        with_helper({"args": ["$$"]}, affinity=zones("x")),
        base={"spec": {"containers": [{"name": "default", "envFrom": [{"prefix": "a"}]}]}},
        defaultTolerations=[{"key": "a"}],
        defaultSecurityContext={"runAsUser": 1},
        nonInterruptibleNodeSelectorRequirement=SPOT,
    )
    before = copy.deepcopy(base_pod(one))
    for node in list(walk(base_pod(one).template())):
        node.clear()
    assert base_pod(one) == before


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (container(resources={"limits": {"memory": "4GB"}}), r"limits\.memory: .*4G or 4Gi"),
        (container(resources={"requests": {"cpu": -1}}), r"requests\.cpu: -1 is negative"),
        (container(resources={"limits": {"gpu": 1, GPU: 2}}), "given twice"),
        (container(args=["a", "{{.outputPrefix}}"]), r"spec\.container\.args\[1\].*data store"),
        (container(command=["{{ .Inputs.x }}"]), "has no inputs"),
        (with_helper() | {"primaryContainer": "mian"}, r"primaryContainer.*\(helper, main\)"),
        (with_helper() | container(), "either container or podTemplate"),
        (with_helper({"image": ""}), r"containers\[1\]\.image is missing"),
        (with_helper({"args": [1]}), r"containers\[1\]\.args\[0\]: 1 is not a string: .*quotes"),
        (with_helper(helper={"name": "main"}), "also called 'main'"),
        (with_helper(tolerations={}), r"spec\.podTemplate\.spec\.tolerations: .* not a list"),
        ({"volumes": [{}]}, r"spec\.volumes\[0\]\.name is missing"),
    ],
)
def test_a_bad_spec_names_the_field(spec, message):
    with pytest.raises(BadSpec, match=message):
        built(spec)


def test_a_wrong_type_anywhere_in_a_template_is_a_bad_spec_or_left_to_the_server():
    fields = {
        "command": ["a"],
        "env": [{"name": "A", "value": "a"}, {"name": "B", "valueFrom": {"resourceFieldRef": {}}}],
        "resources": {"limits": {"gpu": 1}},
        "ports": [{"containerPort": 1}],
    }
    pod = {"affinity": zones("x"), "nodeSelector": {"a": "b"}, "volumes": [{"name": "v"}]}
    init = [{"name": "init", "image": "i", **fields}]
    spec = with_helper(fields, initContainers=init, tolerations=[{"key": "a"}], **pod)
    spec = copy.deepcopy(spec) | {"accelerator": {"device": "a100"}}
    base = copy.deepcopy({"spec": pod | {"containers": [{"name": "default", **fields}]}})
    refused = 0
    for node in list(walk(spec["podTemplate"]["spec"])):
        for key, right in list(node.items()):
            for wrong in (None, True, 7, "x", [], [None], [[]], [{}], {}, {"a": []}):
                node[key] = wrong
                try:
                    built(spec, base=base).as_role("worker")
                except BadSpec:
                    refused += 1
            node[key] = right
    assert refused > 100


def test_a_default_size_fills_in_only_what_no_source_has_set():
    def size(spec=None, **limits):
        primary = {"name": "primary", "image": "base", "resources": {"limits": limits}}
        resources = built(spec, base={"spec": {"containers": [primary]}}).primary["resources"]
        assert resources["requests"] == resources["limits"]
        return resources["limits"]

    assert size(cpu="3", memory="6Gi") == {"cpu": "3", "memory": "6Gi"}
    assert size(cpu="3") == {"cpu": "3", "memory": "1Gi"}
    own = container(resources={"limits": {"cpu": "2"}})
    assert size(own, cpu="3", memory="6Gi") == {"cpu": "2", "memory": "6Gi"}
    as_a_whole = with_helper(resources={"limits": {"memory": "8Gi"}})
    assert size(as_a_whole) == {"cpu": "1"}
