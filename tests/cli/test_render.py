import copy
import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.errors import ConfigError
from moorage import manifests
from moorage._render import render
from moorage._render.documents import Document
from moorage._render.kinds import NOT_JOBS
from moorage._render.schema import mistakes
from moorage._samples import sample
from moorage.settings import Settings
from reconcilers.workloads import walk

TASK = """\
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata: {name: train}
spec:
  container: {image: busybox, command: [echo, café 🚀]}
"""
TEMPLATE = """\
apiVersion: v1
kind: PodTemplate
metadata: {name: base}
template:
  spec: {priorityClassName: batch, containers: [{name: default, image: x}]}
"""
GANG = sample("gang").read_text(encoding="utf-8")
CREATES = {
    "failing": "Pod",
    "flaky": "Pod",
    "sweep": "Pod",
    "gang": "Job",
    "job": "Job",
    "pipeline": "Pod",
    "rack": "Job",
    "task-dask": "DaskJob",
    "task-mpi": "MPIJob",
    "task-pod": "Pod",
    "task-pytorch": "Job",
    "task-ray": "RayJob",
    "waiting": "Job",
}


@pytest.fixture
def rendered(quick):
    def rendered(content, *flags):
        data = content.encode() if isinstance(content, str) else content
        return list(yaml.safe_load_all(quick.succeeds("render", "-", *flags, stdin=data)))

    return rendered


def test_every_sample_renders(quick):
    names = {path.stem for path in sample("gang").parent.glob("*.yaml")} - {"kustomization"}
    objects = {name: yaml.safe_load_all(quick.succeeds("render", sample(name))) for name in names}
    assert {name: next(each)["kind"] for name, each in objects.items()} == CREATES


def test_the_documented_tasks_render(rendered, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "tasks.md").read_text(encoding="utf-8")
    whole, *blocks = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    kinds = [rendered(whole + block.removeprefix("spec:\n"))[0]["kind"] for block in ("", *blocks)]
    assert kinds == ["Pod", "Pod", "DaskJob", "RayJob", "MPIJob"]


def test_the_documented_plugin_is_the_tested_one(pytestconfig):
    page, tested = (
        (pytestconfig.rootpath / path).read_text(encoding="utf-8")
        for path in ("docs/plugins.md", "tests/tasks/echo_plugin.py")
    )
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert tested.endswith(example)


def test_documents_render_in_order_and_others_are_noted(quick):
    other = "apiVersion: v1\nkind: Secret\n"
    result = quick("render", "-", stdin="---\n".join([other, TASK, GANG]).encode())
    pod, job = yaml.safe_load_all(result.stdout)
    assert pod["metadata"]["labels"]["moorage.dev/attempt"] == "0"
    assert job["spec"]["template"]["metadata"]["labels"]["appwrapper.mcad.ibm.com"] == "gang"
    assert result.stderr == "moorage: <stdin>:1: skipped a Secret (v1)\n"


def test_settings_and_a_pod_template_in_the_file_shape_the_pod(rendered, tmp_path):
    (tmp_path / "s.yaml").write_text("task: {pod: {schedulerName: ours}}")
    [pod] = rendered(f"{TASK}  podTemplateName: base\n---\n{TEMPLATE}", "--config=s.yaml")
    assert (pod["spec"]["schedulerName"], pod["spec"]["priorityClassName"]) == ("ours", "batch")


def test_a_stand_in_takes_the_place_of_a_missing_store_and_is_noted(quick):
    task = TASK.replace("café 🚀", "'{{.outputPrefix}}'").encode()
    result = quick("render", "-", stdin=task)
    assert "- s3://your-bucket/moorage/default/" in result.stdout
    assert "stands in for the setting task.data.root" in result.stderr
    (quick.folder / "s.yaml").write_text("task: {data: {root: 'gs://ours/jobs'}}")
    result = quick("render", "-", "--config=s.yaml", stdin=task)
    assert "- gs://ours/jobs/default/" in result.stdout
    assert result.stderr == ""


def test_an_operators_version_can_be_chosen(rendered, quick):
    mpi = sample("task-mpi").read_bytes()
    assert rendered(mpi)[0]["apiVersion"] == "kubeflow.org/v2beta1"
    assert rendered(mpi, "--api-version=kubeflow.org/v1")[0]["apiVersion"] == "kubeflow.org/v1"
    assert "kubeflow.org/v2beta1" in quick.refuses("render", "-", "--api-version=v1", stdin=mpi)


@pytest.mark.parametrize(
    "content",
    [
        TASK.replace("\n", "\r\n").encode("utf-16"),
        TASK.encode("utf-8-sig"),
        json.dumps(yaml.safe_load(TASK), indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(TASK)]}),
        TASK + "  dask:\n  priority: 0.0\n",
        TASK.replace("train}", "train, uid: u, generation: 3}") + "status: {attempt: 4}\n",
    ],
    ids=["utf16", "bom", "json", "list", "nulls", "kubectl-get"],
)
def test_a_task_renders_the_same_however_it_was_saved(rendered, content):
    [pod] = rendered(content)
    assert [pod] == rendered(TASK)
    assert pod["spec"]["containers"][0]["command"] == ["echo", "café 🚀"]


def test_scalars_mean_what_they_mean_to_kubectl(rendered):
    volume = "{name: 2024-01-02, secret: {secretName: 1:30, defaultMode: 0644, optional: yes}}"
    [pod] = rendered(f"{TASK}  volumes:\n  - {volume}\n")
    secret = {"secretName": "1:30", "defaultMode": 0o644, "optional": True}
    assert pod["spec"]["volumes"] == [{"name": "2024-01-02", "secret": secret}]


def test_a_mapping_that_overrides_what_it_merges_can_be_used_again(rendered):
    labels = "labels: &plain {team: a, tier: low}, annotations: &urgent {<<: *plain, tier: high}"
    [pod] = rendered(TASK.replace("train", f"train, {labels}") + "  env: *urgent\n")
    env = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
    assert (env["team"], env["tier"]) == ("a", "high")


MISTAKES = [
    (TASK + "  retrys: 1", ":6: spec.retrys is not a field. Did you mean spec.retries?"),
    (TASK + "retries: 1", ":6: retries is not a field. Did you mean spec.retries?"),
    (TASK + "  ttl_after_finished: 1h", "Did you mean spec.ttlAfterFinished?"),
    (TASK + "  dask: {wokers: {}}", "Did you mean spec.dask.workers?"),
    (TASK + "  retries: -1", ":6: spec.retries is -1, but should be at least 0"),
    (TASK + "  retries: '1'", ':6: spec.retries is "1", but should be a whole number. Remove'),
    (TASK + "  priority: 2147483648", "should be at most 2147483647"),
    (TASK + "  timeout: 2 days", "should be a duration, such as 90s"),
    (TASK + "  env: {DEBUG: no}", "spec.env.DEBUG is false, but should be text. Put it in quotes"),
    (TASK + "  dask: {}\n  ray: {}", ":7: spec.ray cannot go with spec.dask. Keep one"),
    (TASK + "  ray: {workerGroups: [{name: a}, {name: a}]}", "[1].name is that of an earlier"),
    (TASK + "  ray: {workerGroups: [{name: a, minReplicas: 2, maxReplicas: 1}]}", "is above max"),
    (TASK + "  podTemplate: {spec: {}}", ":6: spec.podTemplate cannot go with spec.container"),
    (TASK + "  data: {inputs: '', inputsUri: /a}", "inputsUri cannot go with spec.data.inputs"),
    (TASK + "  primaryContainer: a", ":6: spec.primaryContainer is only for spec.podTemplate"),
    (TASK.partition("  container")[0] + "  retries: 1", ":4: spec.container is missing"),
    (TASK.replace("image: busybox, ", ""), ":5: spec.container.image is missing"),
    (TASK.replace("train", "a" * 64), ":3: metadata.name is too long"),
    (TASK.replace("train", "My_Job"), ":3: metadata.name cannot be 'My_Job'"),
    (TASK.replace("train", "a, labels: {by: a b}"), ":3: metadata.labels.by is not a valid label"),
    (TASK.replace("v1alpha1", "v1"), ":1: apiVersion is moorage.dev/v1, but should be"),
    (TASK + "  podTemplateName: base", ":6: this Task would fail: spec.podTemplateName: the file"),
    (TASK + "  timeout: 9999999h", ":6: this Task would fail: spec.timeout: "),
    (GANG.replace("replicas: 3", "replicas: -3"), "custompodresources[0].replicas is -3"),
    (GANG.replace("    GenericItems", "    Items: [{}]\n    GenericItems"), "Use GenericItems"),
    (GANG.replace("kind: Job", "kind: CronJob"), "appWrapper.allowedKinds"),
    (TASK.replace("Task", "task"), ":2: kind is 'task', but should be Task"),
    (TASK.replace("kind: ", "kind:\xa0"), ":2: there is a no-break space"),
    (f"```yaml\n{TASK}```", ":1: this is a Markdown fence"),
    (TEMPLATE, "The file has no job"),
    ('[{"kind": "Task"}]', ":1: this is a bare list. Put --- between"),
    ("# nothing", " is empty"),
]


@pytest.mark.parametrize(("content", "message"), MISTAKES, ids=[each for _, each in MISTAKES])
def test_a_mistake_has_a_place_and_a_fix(quick, tmp_path, content, message):
    (tmp_path / "t.yaml").write_text(content, encoding="utf-8")
    said = quick.refuses("render", "t.yaml")
    assert said.startswith("moorage: t.yaml")
    assert message in said


def test_mistakes_come_in_the_order_of_the_file_and_one_for_each_field(quick):
    content = TASK + "  timeout: 5\n  colour: red\n  env: {B: 1, A: 2}\n  retries: -0.5\n"
    said = quick.refuses("render", "-", stdin=content.encode())
    assert re.findall(r"<stdin>:\d+: (\S+)", said) == [
        *("spec.timeout", "spec.colour", "spec.env.B", "spec.env.A", "spec.retries")
    ]


@pytest.mark.parametrize(
    ("schema", "value", "problems"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, None, []),
        ({"type": "string", "pattern": "^a$"}, "a\n", ['is "a\\n", but should match ^a$']),
        ({"type": "integer", "multipleOf": 2}, 3, ["is 3, but should be a multiple of 2"]),
        ({"type": "number", "multipleOf": 0.1}, 0.3, []),
        ({"minimum": 0, "exclusiveMinimum": True}, 0, ["is 0, but should be more than 0"]),
        ({"not": {"enum": [1]}}, 1, ["""is 1, but should meet the schema's not: {"enum": [1]}"""]),
    ],
)
def test_what_a_plugins_schema_may_say_is_checked_as_the_server_does(schema, value, problems):
    assert [problem for _, problem in mistakes(value, schema)] == problems


def test_a_missing_file_is_named(quick):
    assert "cannot read absent.yaml" in quick.refuses("render", "absent.yaml")


def test_no_rule_of_the_server_is_unknown_to_render():
    """CEL is not evaluated here, so a new rule needs its twin in `moorage._render.checks`."""

    def rules(value):
        if isinstance(value, dict):
            yield from value.get("x-kubernetes-validations", ())
        if isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from rules(inner)

    of_jobs = [crd for crd in manifests.crds() if crd["spec"]["names"]["kind"] not in NOT_JOBS]
    on_create = {
        rule["message"]
        for rule in rules(of_jobs)
        if "oldSelf" not in rule["rule"] or rule.get("optionalOldSelf")
    }
    assert on_create == {
        "Items is no longer supported: use GenericItems instead",
        "each group needs a name of its own",
        "must not be above maxReplicas",
        "give at most one of array, dask, mpi, pytorch, ray",
        "give one of size, grid and rows",
        "give minSuccesses or minSuccessRatio, not both",
        "give inputs or inputsUri, not both",
        "give either container or podTemplate",
        "is needed with podTemplate, and only there",
        "the name becomes a label value: shorten it to 63 characters",
    }


SAMPLES = [next(yaml.safe_load_all(sample(name).read_bytes())) for name in CREATES]
JUNK = [None, True, -1, 0.5, "", "a b", [], [None], {}, {"a": []}]


@settings(max_examples=30)  # each generates the CRD anew
@given(st.sampled_from(SAMPLES), st.data())
def test_any_value_in_any_field_gives_objects_or_a_message(original, data):
    obj = copy.deepcopy(original)
    holder = data.draw(st.sampled_from([node for node in walk(obj) if node]))
    holder[data.draw(st.sampled_from(list(holder)))] = data.draw(st.sampled_from(JUNK))
    try:
        objects, _ = render([Document(obj, {(): "t.yaml:1"})], Settings())
    except ConfigError as error:
        said = str(error)
    else:
        said = f"t.yaml:1: {len(objects)} objects"
    assert said.startswith("t.yaml:1: ")


def test_inputs_by_location_are_checked_only_against_a_real_root():
    container = {"image": "i", "args": ["{{.inputs.n}}"]}
    spec = {"container": container, "data": {"inputsUri": "s3://real/default/in.pb"}}
    task = {"apiVersion": "moorage.dev/v1alpha1", "kind": "Task", "metadata": {"name": "t"}}
    documents = [Document(task | {"spec": spec}, {(): "file"})]
    [pod], _ = render(documents, Settings())
    assert pod["spec"]["containers"][0]["args"] == container["args"]
    with pytest.raises(ConfigError, match="not a plain path inside s3://other/"):
        render(documents, Settings.model_validate({"task": {"data": {"root": "s3://other"}}}))
