"""Each alert fires when it should and only then, as judged by Prometheus's own promtool."""

import shutil
import subprocess

import pytest
import yaml

from tests.e2e.environments import cached
from tests.metrics.queries import JOB, alerts, queries, rule_groups

# Series have one sample a minute, and are judged after an hour.
ON, OFF, BRIEFLY_OFF = "1x60", "0x60", "1x57 0x2"
ERRORS, RECONCILES = (
    f'controller_runtime_reconcile_{name}{{controller="task-pod"}}'
    for name in ("errors_total", "total")
)
LEADS, ALSO_LEADS = (f'leader_election_master_status{{pod="{pod}"}}' for pod in "ab")
WATCH = 'moorage_informer_up{group="batch",kind="Job"}'
LONGEST = 'workqueue_longest_running_processor_seconds{controller="task-pod"}'
LOST, FAILED = (f'moorage_requeues_total{{reason="{r}"}}' for r in ("SystemFailure", "Failure"))
AGE = 'moorage_oldest_waiting_job_age_seconds{tenant="team",reason="InsufficientQuota"}'
UNMET, ALSO_UNMET = (f'moorage_queue_guarantee_unmet{{queue="{queue}"}}' for queue in "ab")

FIRING = {
    "MoorageDown": [{'up{pod="a"}': OFF}, {}],
    "MoorageHasNoLeader": [{LEADS: OFF, ALSO_LEADS: OFF}],
    "MoorageCacheIsStale": [{WATCH: OFF}],
    "MoorageReconcilesFail": [{ERRORS: "0+60x60", RECONCILES: "0+70x60"}],
    "MoorageReconcileIsStuck": [{LONGEST: "0+60x60"}],
    "MoorageJobsKeepLosingPods": [{LOST: "0+2x60"}],
    "MoorageGuaranteeIsNotMet": [{UNMET: ON, ALSO_UNMET: OFF}, {UNMET: "0x25 1x34"}],
    "MoorageJobWaitsLong": [{AGE: "21000+60x60"}],
}
QUIET = {
    "MoorageDown": [{'up{pod="a"}': OFF, 'up{pod="b"}': ON}, {'up{pod="a"}': BRIEFLY_OFF}],
    "MoorageHasNoLeader": [{LEADS: OFF, ALSO_LEADS: ON}, {LEADS: BRIEFLY_OFF}, {}],
    "MoorageCacheIsStale": [{WATCH: ON}, {WATCH: BRIEFLY_OFF}],
    "MoorageReconcilesFail": [
        {ERRORS: "0+60x60", RECONCILES: "0+600x60"},
        {ERRORS: "0+1x60", RECONCILES: "0+1x60"},
        {ERRORS: OFF, RECONCILES: OFF},
    ],
    "MoorageReconcileIsStuck": [{LONGEST: "30x60"}],
    "MoorageJobsKeepLosingPods": [{FAILED: "0+9x60", LOST: OFF}, {LOST: "0x20 500x40"}],
    "MoorageGuaranteeIsNotMet": [
        {UNMET: OFF},
        {UNMET: "0x45 1x14"},
        {UNMET: BRIEFLY_OFF},
        {UNMET: "1x40 0x19", ALSO_UNMET: "0x40 1x19"},
        {},
    ],
    "MoorageJobWaitsLong": [{AGE: "0+60x60"}],
}


def from_debian(root):
    """conda-forge's Prometheus has no promtool. Unpacked, since to install it starts a server."""
    if not shutil.which("apt-get"):
        pytest.skip("needs promtool on PATH, or Debian")
    root.mkdir()
    fetch = {"cwd": root, "capture_output": True, "check": False}
    # Later releases give it a package of its own.
    for package in ("promtool", "prometheus"):
        if subprocess.run(["apt-get", "download", package], **fetch).returncode == 0:
            subprocess.run(["dpkg", "--extract", next(root.glob("*.deb")), root], check=True)
            return
    pytest.fail("cannot download promtool: run apt-get update, or put it on PATH")


@pytest.fixture(scope="module")
def promtool():
    def run(*args):
        done = subprocess.run([program, *args], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    program = shutil.which("promtool") or cached("promtool", (), from_debian) / "usr/bin/promtool"
    return run


def scenario(alert, series, *, fires):
    target = f'{{job="{JOB}",namespace="moorage-system",'
    return {
        "name": f"{alert} with {series}",
        "interval": "1m",
        "input_series": [
            {"series": name.replace("{", target), "values": values}
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})',
                "eval_time": "60m",
                "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
            }
        ],
    }


@pytest.mark.parametrize("alert", alerts())
def test_an_alert_fires_in_trouble_and_is_quiet_otherwise(alert, promtool, tmp_path):
    tests = [scenario(alert, each, fires=True) for each in FIRING[alert]]
    tests += [scenario(alert, each, fires=False) for each in QUIET[alert]]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule_groups()))
    (tmp_path / "t.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    promtool("test", "rules", tmp_path / "t.yaml")


def test_every_query_is_valid(promtool, tmp_path):
    rules = [{"record": f"query:{n}", "expr": query} for n, query in enumerate(queries())]
    (file := tmp_path / "r.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "q", "rules": rules}]})
    )
    promtool("check", "rules", file)
