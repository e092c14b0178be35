"""The dashboard, the alerts and the manual name the metrics that a manager exports."""

import re

from controller.testing import eventually
from reconcilers.api.codes import RequeueReason, WaitReason
from reconcilers.api.summary import reason_in_queue
from tests.batch.builders import FOREVER, GPU
from tests.batch.harness import ROOT
from tests.batch.test_teams import PROMPT, gpus, queue
from tests.metrics.queries import alerts, metric_names, panels, queries
from tests.tasks.paper import in_phase, task

MANUAL = (ROOT / "docs/metrics.md").read_text()
ONLY_WITH_JOBS = {
    "moorage_oldest_waiting_job_age_seconds",
    "moorage_queue_resource_seconds_total",
    "moorage_scattered_devices",
}


async def test_queries_and_the_manual_agree_with_an_idle_manager(h):
    h.account = h.sandbox.connection  # which may keep a Lease in this namespace
    await h.create(queue("team", {"guarantee": 1, "limit": 2}, namespaces=[h.namespace]))
    async with h.manager({"leaderElect": True, "leaderElectionNamespace": h.namespace}) as manager:
        await eventually(
            lambda: manager.registry.get_sample_value("moorage_queue_weight", {"queue": "team"})
        )
        families = list(manager.registry.collect())
    exported = {each.name + ("_total" if each.type == "counter" else "") for each in families}
    rows = re.findall(r"^\| (`[^|]*) \|", MANUAL, re.MULTILINE)
    documented = {name for row in rows for name in re.findall(r"`(\w+_\w+)`", row)}
    assert documented == {name for name in exported if not name.startswith("process_")}

    asked = {name for query in queries() for name in metric_names(query)}
    present = {sample.name for family in families for sample in family.samples}
    elsewhere = {name for name in asked if name == "up" or name.startswith("process_")}
    assert asked - present - elsewhere == ONLY_WITH_JOBS
    assert exported >= ONLY_WITH_JOBS


async def test_the_gpu_panel_counts_tasks(h):
    [panel] = [each for each in panels() if each["title"] == "GPUs"]
    query = panel["targets"][0]["expr"]
    [name] = metric_names(query)
    labels = dict(re.findall(r'(\w+)="([^"$]*)"', query)) | {"queue": h.namespace}
    assert labels["resource"] == GPU
    async with h.manager(PROMPT) as manager:
        await h.create(task("t", FOREVER, container=gpus(8)))
        await in_phase(h, "t", "Running")
        await eventually(lambda: manager.registry.get_sample_value(name, labels) == 8)


def test_the_manual_lists_each_alert_with_its_severity():
    listed = dict(re.findall(r"^\| (Moorage\w+) \| (\w+) \|", MANUAL, re.MULTILINE))
    assert listed == {name: rule["labels"]["severity"] for name, rule in alerts().items()}


def test_the_manual_lists_each_value_of_the_label_reason():
    def listed(event):
        [row] = re.findall(rf"^\| `reason` of a {event} \|(.*)", MANUAL, re.MULTILINE)
        return set(re.findall(r"`(\w+)`", row))

    assert listed("wait") == {*map(reason_in_queue, WaitReason), "WaitingForResources"}
    assert listed("requeue") == set(RequeueReason)
