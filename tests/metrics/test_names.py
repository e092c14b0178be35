"""The dashboard, the alerts and the manual name the metrics that a manager exports."""

import re

from controller.testing import eventually
from tests.batch.harness import ROOT
from tests.metrics.queries import alerts, metric_names, queries

MANUAL = (ROOT / "docs/metrics.md").read_text()
ONLY_WHILE_A_JOB_WAITS = "moorage_oldest_waiting_job_age_seconds"


async def test_queries_and_the_manual_agree_with_an_idle_manager(h):
    h.account = h.sandbox.connection  # which may keep a Lease in this namespace
    async with h.manager({"leaderElect": True, "leaderElectionNamespace": h.namespace}) as manager:
        await eventually(lambda: manager.is_leader)
        families = list(manager.registry.collect())
    exported = {each.name + ("_total" if each.type == "counter" else "") for each in families}
    rows = re.findall(r"^\| (`[^|]*) \|", MANUAL, re.MULTILINE)
    documented = {name for row in rows for name in re.findall(r"`(\w+_\w+)`", row)}
    assert documented == {name for name in exported if not name.startswith("process_")}

    asked = {name for query in queries() for name in metric_names(query)}
    present = {sample.name for family in families for sample in family.samples}
    elsewhere = {name for name in asked if name == "up" or name.startswith("process_")}
    assert asked - present - elsewhere == {ONLY_WHILE_A_JOB_WAITS}
    assert ONLY_WHILE_A_JOB_WAITS in exported


def test_the_manual_lists_each_alert_with_its_severity():
    listed = dict(re.findall(r"^\| (Moorage\w+) \| (\w+) \|", MANUAL, re.MULTILINE))
    assert listed == {name: rule["labels"]["severity"] for name, rule in alerts().items()}
