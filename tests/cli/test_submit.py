"""What `submit` would send for a file, with no cluster."""

import json

import pytest
import yaml

from controller.errors import ConfigError
from moorage._jobs.steps import refuse_cycles
from moorage._jobs.submission import prepare, with_namespaces
from moorage._render import read
from moorage._samples import sample
from reconcilers.pods import POD
from reconcilers.task import BadSpec, Task, attempts
from reconcilers.task.plugins.pod import plugin
from reconcilers.task.settings import TaskSettings

TASK = """\
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata: {name: a}
spec:
  container: {image: busybox}
"""
WRAPPER = sample("failing").read_text()
BOTH = f"{TASK}---\n{WRAPPER}"


def limited(limits):
    return TASK.replace("busybox", f"b, resources: {{limits: {{{limits}}}}}")


@pytest.fixture
def sent(tmp_path):
    def sent(content, namespace=None, priority=None):
        file = tmp_path / "job.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        documents = with_namespaces(read(str(file)), namespace, namespace or "team")
        refuse_cycles(submissions := prepare(documents, [], priority))
        return [each.obj for each in submissions]

    return sent


@pytest.mark.parametrize(("kind", "fix"), [("Queue", "kubectl apply"), ("QueueReport", "manager")])
def test_our_other_kinds_are_refused_with_what_to_do(sent, kind, fix):
    with pytest.raises(ConfigError, match=f"a {kind} is not a job.*{fix}"):
        sent(f"{TASK}---\n{TASK.replace('Task', kind)}")


def as_kubectl_prints(text):
    items = list(yaml.safe_load_all(text))
    for item in items:
        item["metadata"] |= {"uid": "u", "resourceVersion": "7", "finalizers": ["a.b/c"]}
        item["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
        item["status"] = {"attempt": 3}
    return {"apiVersion": "v1", "kind": "List", "items": items}


@pytest.mark.parametrize(
    "saved",
    [
        f"---\n# nothing\n---\n{BOTH}---\n".replace("\n", "\r\n").encode("utf-8-sig"),
        BOTH.encode("utf-16"),
        json.dumps(as_kubectl_prints(BOTH), indent="\t"),
    ],
    ids=["notepad", "powershell", "kubectl"],
)
def test_a_file_is_the_same_however_it_was_saved(sent, saved):
    expected = list(yaml.safe_load_all(BOTH))
    for job in expected:
        job["metadata"]["namespace"] = "team"
    assert sent(saved) == expected


def test_a_bare_fraction_is_sent_as_the_quantity_that_the_crd_takes(sent):
    (job,) = sent(WRAPPER.replace("250m", "0.25"))
    (item,) = job["spec"]["resources"]["GenericItems"]
    assert item["custompodresources"][0]["requests"]["cpu"] == "0.25"


def test_sizes_in_bytes_and_resources_of_any_vendor_pass(sent):
    assert sent(limited("memory: 17179869184, GPU: 2, example.com/fpga: 1, hugepages-2Mi: 4Mi"))


def test_a_cycle_of_steps_is_refused_with_its_tasks(sent):
    def steps(**after):
        tasks = (TASK.replace("a}", f"{name}}}") + f"  after: [{after[name]}]\n" for name in after)
        return "---\n".join(tasks)

    assert len(sent(steps(a="b, c", b="c", c="elsewhere"))) == 3
    with pytest.raises(ConfigError, match=r"yaml:6: spec.after .*: a after b after c after a"):
        sent(steps(a="b", b="c", c="a"))
    with pytest.raises(ConfigError, match="a after a"):
        sent(steps(a="a"))


def test_the_manager_refuses_a_size_with_no_unit_only_before_the_first_attempt():
    def build(status):
        obj = yaml.safe_load(limited("memory: 16")) | {"status": status}
        task = Task.model_validate(obj)
        return attempts.build(plugin, attempts.attempt_of(task, plugin, POD, TaskSettings()))

    with pytest.raises(BadSpec, match=r"limits.memory is 16, which means 16 bytes"):
        build({})
    assert build({"step": "created"})
    assert build({"attempt": 1})


def test_the_priority_flag_reaches_every_job(sent):
    assert [job["spec"]["priority"] for job in sent(BOTH, priority=-3)] == [-3, -3]


def test_which_kinds_may_be_wrapped_is_left_to_the_manager(sent):
    (job,) = sent(WRAPPER.replace("apiVersion: v1", "apiVersion: example.com/v1"))
    assert job["metadata"]["name"] == "failing"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{TASK}---\n{TASK}", r"yaml:9: metadata.name is a, as at .*yaml:1. Rename"),
        (
            f"{TASK}---\napiVersion: v1\nkind: PodView",
            "yaml:7: the PodView cannot .*kubectl apply",
        ),
        (TASK.replace("moorage.dev/", ""), "yaml:1: apiVersion .* should be moorage.dev/v1alpha1"),
        (TASK.replace("name: a", "name: a, namespace: b"), "yaml:3: .* but --namespace is team"),
        (TASK + "  env: {DEBUG: on}", "yaml:6: spec.env.DEBUG .* quotes, or YAML reads on"),
        (TASK + "  retrys: 1", "yaml:6: .* Did you mean spec.retries"),
        (TASK.replace("busybox", "b, resources: {limits: {memory: 4GB}}"), "yaml:5: .* 4G or 4Gi"),
        (WRAPPER.replace("64Mi", "4GB"), "yaml:16: .*memory .* use 4G or 4Gi"),
        (TASK + "  timeout: 3600", "yaml:6: .* Add its unit, as in 3600s, 3600m or 3600h"),
        (TASK + "  timeout: '3600'", "yaml:6: .* Add its unit, as in 3600s,"),
        (TASK.replace("a}", "a, annotations: {moorage.dev/time-limit: 90}}"), "unit, as in 90s"),
        (limited("memory: 16"), "yaml:5: .* means 16 bytes. Write 16Gi or 16Mi"),
        (limited("memory: 512m"), "yaml:5: .* 512 thousandths of a byte. Write 512Mi"),
        (WRAPPER.replace("64Mi", "64"), "yaml:16: .* means 64 bytes"),
        (limited("gpus: 1"), r"yaml:5: .* Did you mean spec.container.resources.limits.gpu\?"),
        (limited("gpu: 0.5"), "yaml:5: .* only whole GPUs. Ask for 1"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_gets_its_line_and_its_fix(sent, content, message):
    with pytest.raises(ConfigError, match=message):
        sent(content, "team")
