import base64
import gzip
import json

import pytest
import yaml
from flyteidl.admin.launch_plan_pb2 import LaunchPlan
from flyteidl.core.tasks_pb2 import TaskTemplate

from controller.errors import ConfigError
from moorage import _flyte
from moorage._flyte import archive
from moorage._samples import sample
from tests.cli import flyte
from tests.cli.flyte import INT, imported, list_of, node, packed, saved, task, workflow

ONE_CPU = {"limits": [{"name": "CPU", "value": "1"}]}
MAP = f"demo.map_square_{'0' * 32}"
LISTS = {"x": list_of(INT), "y": list_of(INT)}


@pytest.fixture
def spec(tmp_path, quick):
    """Of the Task, which must also render, and come out the same from JSON and from an archive."""

    def spec(entity, *inputs):
        found = imported(saved(tmp_path, entity), *inputs)
        assert found == imported(packed(tmp_path, entity), *inputs)
        quick.succeeds("render", "package.tgz", *(f"--input={each}" for each in inputs))
        return found["spec"]

    return spec


def legacy_map(bound="", **custom):
    args = [*flyte.ARGS, "--", "vars", bound]
    return task(MAP, LISTS, args, type="container_array", taskTypeVersion=1, custom=custom)


def test_a_container_task_keeps_its_policies_and_resources(spec):
    limits = [{"name": n, "value": "1"} for n in ("GPU", "EPHEMERAL_STORAGE", "STORAGE")]
    container = {"image": "i", "env": [{"key": "A"}], "resources": {"limits": limits}}
    metadata = {"retries": {"retries": 2}, "timeout": "1.500s", "interruptible": True}
    extended = {"gpuAccelerator": {"device": "a100"}, "sharedMemory": {"sizeLimit": "1Gi"}}
    account = {"runAs": {"k8sServiceAccount": "me"}}
    entity = task(
        container=container, metadata=metadata, extendedResources=extended, securityContext=account
    )
    assert spec(entity) == {
        "container": {
            "image": "i",
            "env": [{"name": "A", "value": ""}],
            "resources": {"limits": {"gpu": "1", "ephemeral-storage": "1"}},
            "volumeMounts": [{"name": "flyte-shared-memory", "mountPath": "/dev/shm"}],
        },
        "volumes": [
            {"name": "flyte-shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}}
        ],
        "identity": {"name": "demo.square"},
        "retries": 2,
        "timeout": "1.500s",
        "interruptible": True,
        "serviceAccountName": "me",
        "accelerator": {"device": "a100"},
        "data": {"inputs": "", "outputs": ["o0"]},
    }


def test_a_pod_keeps_its_whole_numbers_and_its_primary_container(spec):
    pod = {"containers": [{"name": n, "image": "i"} for n in "ab"], "activeDeadlineSeconds": 5}
    config = {"primary_container_name": "b"}
    found = spec(task(container=None, k8sPod={"podSpec": pod}, config=config))
    assert found["primaryContainer"] == "b"
    assert json.dumps(found["podTemplate"]["spec"]["activeDeadlineSeconds"]) == "5"


def test_the_template_goes_along_only_if_a_word_asks_for_it(spec):
    data = base64.b64decode(spec(task(args=["{{ $TaskTemplatePath }}"]))["data"]["taskTemplate"])
    assert TaskTemplate.FromString(data).id.name == "demo.square"
    assert "taskTemplate" not in spec(task())["data"]


def test_dask_roles_inherit_what_they_leave_empty(spec):
    workers = {"numberOfWorkers": 3, "image": "w", "resources": ONE_CPU, "new": 1}
    custom = {"scheduler": {"resources": {}}, "workers": workers}
    assert spec(task(type="dask", custom=custom))["dask"] == {
        "workers": {"replicas": 3, "image": "w", "resources": {"limits": {"cpu": "1"}}}
    }
    assert spec(task(type="dask"))["dask"] == {}


@pytest.mark.parametrize(
    "env", [{"runtimeEnvYaml": "pip: [a]"}, {"runtimeEnv": "eyJwaXAiOiBbImEiXX0="}]
)
def test_ray_groups_may_shrink_to_nothing_unless_they_set_a_minimum(spec, env):
    overlay = {"containers": [{"name": "ray-worker", "image": "w"}]}
    group = {"groupName": "g", "replicas": 2, "k8sPod": {"podSpec": overlay}}
    options = {"upscalingMode": "UPSCALING_MODE_CONSERVATIVE"}
    cluster = {"workerGroupSpec": [group], "enableAutoscaling": True, "autoscalerOptions": options}
    counts = {"replicas": 2, "minReplicas": 0, "maxReplicas": 2}
    assert spec(task(type="ray", custom={"rayCluster": cluster, **env}))["ray"] == {
        "workerGroups": [{"name": "g", **counts, "podTemplate": {"spec": overlay}}],
        "runtimeEnv": {"pip": ["a"]},
        "enableAutoscaling": True,
        "autoscalerOptions": {"upscalingMode": "Conservative"},
    }


def test_both_shapes_of_mpi_are_read(spec):
    old = {"numWorkers": 3, "numLauncherReplicas": 1, "slots": 2}
    config = {"worker_spec_command": "sshd -De"}
    both = {"workers": {"replicas": 3, "command": ["sshd", "-De"]}, "slots": 2}
    assert spec(task(type="mpi", custom=old, config=config))["mpi"] == both | {
        "launcher": {"replicas": 1}
    }
    new = {
        "workerReplicas": {"replicas": 1, "common": {"replicas": 3}, "command": ["sshd", "-De"]},
        "launcherReplicas": {"restartPolicy": "RESTART_POLICY_ON_FAILURE", "command": ["go"]},
        "runPolicy": {"cleanPodPolicy": "CLEANPOD_POLICY_ALL", "backoffLimit": 1},
        "slots": 2,
    }
    found = spec(task(type="mpi", taskTypeVersion=1, custom=new))
    assert found["container"]["args"] == ["go"]
    assert found["mpi"] == both | {
        "launcher": {"restartPolicy": "OnFailure"},
        "runPolicy": {"cleanPodPolicy": "All", "backoffLimit": 1},
    }


def test_a_map_is_as_long_as_the_lists_that_are_not_bound(spec):
    found = spec(legacy_map("y", parallelism="2", minSuccesses="1"), "x=[1,2,3]", "y=[1]")
    assert found["array"] == {"size": 3, "parallelism": 2, "minSuccesses": 1}
    assert "{{.outputPrefix}}" in found["container"]["args"]
    assert spec(legacy_map(), "x=[]", "y=[]")["array"] == {"size": 0}


@pytest.mark.parametrize(("written", "ratio"), [(0.6, 0.6), (0.1, 0.1), (2 / 3, 0.666666), (0, 0)])
def test_an_array_node_takes_its_options_from_a_workflow(tmp_path, written, ratio):
    mapped = task(f"{MAP}-arraynode", {"x": list_of(INT)}, [*flyte.ARGS, flyte.NODE_RESOLVER])
    options = {"node": node(f"{MAP}-arraynode"), "parallelism": 2, "minSuccessRatio": written}
    found = imported(packed(tmp_path, workflow("w", {"arrayNode": options}), mapped), "x=[1,2]")
    assert found["metadata"] == {"generateName": "map-square-"}
    assert found["spec"]["array"] == {"size": 2, "parallelism": 2, "minSuccessRatio": ratio}
    assert "{{.outputPrefix}}/{{.index}}" in found["spec"]["container"]["args"]
    assert imported(packed(tmp_path, mapped), "x=[1]")["spec"]["array"] == {"size": 1}


def test_lists_that_cannot_be_mapped_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="differ in length: x has 2, y has 1"):
        imported(saved(tmp_path, legacy_map()), "x=[1,2]", "y=[1]")
    with pytest.raises(ConfigError, match="no list to map over"):
        imported(saved(tmp_path, legacy_map("x,y")), "x=[1]", "y=[1]")
    with pytest.raises(ConfigError, match="x has 100001 items, and the limit is 100000"):
        imported(saved(tmp_path, legacy_map("y")), f"x={[0] * 100_001}", "y=[]")


def test_a_fast_package_needs_its_code_and_no_other_takes_any(tmp_path):
    fast = saved(tmp_path, task(args=["{{ .remote_package_path }}", "{{ .dest_dir }}"]))
    assert imported(fast, code=r"s3://b/\1")["spec"]["container"]["args"] == [r"s3://b/\1", "."]
    with pytest.raises(ConfigError, match="give that location as --code"):
        imported(fast)
    with pytest.raises(ConfigError, match="should be a URI or an absolute path in the pod"):
        imported(fast, code="fast0.tar.gz")
    with pytest.raises(ConfigError, match="needs no --code"):
        imported(saved(tmp_path, task()), code="s3://b/c")


def raw(*command, outputs=None, **config):
    container = {"image": "i", "command": command, "dataConfig": {"enabled": True, **config}}
    entity = task(takes={"n": INT}, type="raw-container", container=container)
    entity["template"]["interface"]["outputs"] = {"variables": outputs or {}}
    return entity


def test_a_container_task_that_leaves_copilot_nothing_to_do_runs_without_it(quick):
    file = saved(quick.folder, raw("echo", "{{.inputs.n}}"))
    pod = yaml.safe_load(quick.succeeds("render", file, "--input", "n=7"))
    assert [each["command"] for each in pod["spec"]["containers"]] == [["echo", "7"]]


REFUSED = [
    (task(type="spark"), "the type 'spark' are not supported"),
    (task(type="container_array"), "map tasks of version 0"),
    (task(type="ray", args=[flyte.NODE_RESOLVER]), "a map over ray tasks"),
    (task(metadata={"isEager": True}), "eager workflows"),
    (task(container={"image": "i", "env": [{"key": "_F_SS_C"}]}), "dynamic workflows"),
    (task(securityContext={"secrets": [{"key": "k"}]}), "secret_requests"),
    (raw("cat"), "copilot"),
    (raw("{{.inputs.n}}", inputPath="/in"), "copilot"),
    (raw("{{.inputs.n}}", outputs={"o": {}}), "copilot"),
    (workflow("demo.flow", node("demo.square")), "demo.flow is a workflow"),
    ({"id": {"resourceType": "LAUNCH_PLAN", "name": "p"}, "spec": {}}, "p is a launch plan"),
    (task(container=None), "neither a container nor a pod"),
    (task(container=None, k8sPod={"podSpec": {"containers": 1}}), "no container ''"),
    (task(type="ray"), "no Ray cluster"),
    (task(type="ray", custom={"rayCluster": {}, "runtimeEnvYaml": "&a [*a]"}), "runtime_env"),
    (task(type="ray", custom={"rayCluster": {}, "runtimeEnvYaml": "!!bool x"}), "runtime_env"),
    (task(type="dask", custom={"workers": {"numberOfWorkers": "a"}}), "task_config is damaged"),
    (task(type="mpi", taskTypeVersion=1), "spec.mpi.workers.replicas is 0"),
    ({"template": {"id": 1}}, "is not a flytekit task"),
]


@pytest.mark.parametrize(("entity", "message"), REFUSED, ids=[each for _, each in REFUSED])
def test_what_cannot_run_is_refused_by_name(quick, entity, message):
    said = quick.refuses("render", saved(quick.folder, entity).name)
    assert said.startswith("moorage: task.json")
    assert message in said


def test_a_task_is_chosen_by_the_end_of_its_name(tmp_path):
    names = ["a.train", "b.train", "b.pretrain", MAP]
    file = packed(tmp_path, *map(task, names), workflow("a.flow", node("a.train")))
    for wanted, name in {"a.train": "a.train", "pretrain": "b.pretrain", "map_square": MAP}.items():
        assert imported(file, task=wanted)["spec"]["identity"]["name"] == name
    for wanted, message in {
        None: "several tasks. Give --task one of:\na.train\nb.pretrain\nb.train\n",
        "train": "several tasks called train. Give --task one of:\na.train\nb.train$",
        "pretrian": "Did you mean b.pretrain",
        "flow": "a.flow is a workflow.*\na.train$",
    }.items():
        with pytest.raises(ConfigError, match=message):
            imported(file, task=wanted)


PB = flyte.binary(task())
TGZ = gzip.compress(flyte.tar({"0_t_1.pb": PB}))
PLAN = LaunchPlan(id={"resource_type": "LAUNCH_PLAN", "name": "p"}).SerializeToString()
DAMAGED = [
    ("t.pb", PB[:-3], "t.pb is damaged"),
    ("t.pb", b"", "is not a flytekit task"),
    ("t.pb", PLAN, "p is a launch plan"),
    ("t.tgz", TGZ[:-9], "t.tgz is damaged"),
    ("t.tgz", b"text", "is no tar archive"),
    ("t.tar", flyte.tar({"0_t_1.pb": PB[:-3]}), "0_t_1.pb in t.tar is damaged"),
    ("t.tar", flyte.tar({"README": b""}), "has no task"),
]


@pytest.mark.parametrize(("name", "data", "message"), DAMAGED, ids=[m for *_, m in DAMAGED])
def test_a_damaged_file_is_named(quick, name, data, message):
    (quick.folder / name).write_bytes(data)
    assert message in quick.refuses("render", name)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("LARGEST_ARCHIVE", 10, "is larger than the limit"),
        ("LARGEST_ARCHIVE", len(TGZ), "holds more than 0 MiB. "),
        ("LARGEST_MESSAGE", 10, "MiB in 0_t_1.pb"),
        ("MOST_MEMBERS", 0, "more than 0 files"),
    ],
)
def test_an_oversized_archive_is_refused(quick, monkeypatch, limit, value, message):
    monkeypatch.setattr(archive, limit, value)
    (quick.folder / "t.tgz").write_bytes(TGZ)
    assert message in quick.refuses("render", "t.tgz")


def test_an_archive_is_never_extracted(tmp_path):
    members = {f"{tmp_path}/out.pb": PB, "._out.pb": b"junk", "fast0.tar.gz": b"code"}
    (file := tmp_path / "t.tar").write_bytes(flyte.tar(members))
    assert imported(file)["kind"] == "Task"
    assert list(tmp_path.iterdir()) == [file]


def test_flytekits_flags_do_not_go_with_a_job_file(quick):
    assert "--input is for flytekit's" in quick.refuses("render", sample("gang"), "--input=a=1")


def test_without_the_extra_the_message_says_how_to_install_it(quick, monkeypatch):
    monkeypatch.setattr(_flyte, "find_spec", lambda name: None)
    assert "with its extra flyte" in quick.refuses("render", packed(quick.folder, task()))
    assert "kind: Pod" in quick.succeeds("render", sample("task-pod"))


def test_an_infinite_number_where_a_name_belongs_is_refused(tmp_path):
    (file := tmp_path / "task.yaml").write_text("template: {id: {resourceType: !!float inf}}")
    with pytest.raises(ConfigError, match="is not a flytekit task"):
        imported(file)
