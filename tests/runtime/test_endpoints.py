"""`/healthz`, `/readyz` and `/metrics`."""

import anyio
import pytest
from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.parser import text_string_to_metric_families

from controller import Controller
from controller._serving.servers import parse_address
from controller.errors import ConfigError, StartupError
from controller.testing import eventually
from tests.runtime import stage as staging
from tests.runtime.programs import fetch, free_port
from tests.runtime.stage import ABSENT, WIDGET, Calls, managing

stage = staging.stage


async def test_a_manager_is_alive_at_once_and_ready_only_with_a_full_cache(stage):
    port = free_port()
    manager = managing(Controller(ABSENT, Calls()), probe_address=f"127.0.0.1:{port}")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(manager.run)
        assert await eventually(lambda: fetch(port, "/healthz")) == (200, "ok")
        expected = "[-]cache failed: reason withheld\nreadyz check failed\n"
        assert await fetch(port, "/readyz") == (500, expected)
        manager.stop()
    assert await fetch(port, "/healthz") is None


async def test_probes_answer_as_controller_runtime_does(stage):
    async def broken():
        raise OSError("a secret")

    port = free_port()
    manager = managing(Controller(WIDGET, Calls()), probe_address=f"127.0.0.1:{port}")
    async with manager.running():
        assert await fetch(port, "/readyz") == (200, "ok")
        assert await fetch(port, "/readyz?verbose") == (200, "[+]cache ok\nreadyz check passed\n")
        manager.add_health_check("disk", broken)
        manager.add_ready_check("warm", lambda: False)
        expected = "[-]disk failed: reason withheld\n[+]ping ok\nhealthz check failed\n"
        assert await fetch(port, "/healthz") == (500, expected)
        for path, status in {
            "/healthz?exclude=disk": 200,
            "/healthz/ping": 200,
            "/healthz/disk": 500,
            "/healthz/warm": 404,
            "/readyz/": 500,
        }.items():
            assert (await fetch(port, path))[0] == status, path


async def test_metrics_have_controller_runtimes_names_and_start_at_zero(stage):
    port, registry = free_port(), CollectorRegistry()
    ProcessCollector(registry=registry)
    manager = managing(
        Controller(WIDGET, Calls(), workers=3),
        metrics_address=f"127.0.0.1:{port}",
        registry=registry,
    )
    Counter("mine", "A user's own", registry=manager.registry).inc()
    async with manager.running():
        _, text = await fetch(port, "/metrics")
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    values = {s.name: s.value for s in samples}
    for name in (
        "controller_runtime_reconcile_total",
        "controller_runtime_reconcile_errors_total",
        "controller_runtime_terminal_reconcile_errors_total",
        "controller_runtime_reconcile_panics_total",
        "controller_runtime_reconcile_timeouts_total",
        "controller_runtime_reconcile_time_seconds_count",
        "controller_runtime_active_workers",
        "workqueue_depth",
        "workqueue_adds_total",
        "workqueue_retries_total",
        "workqueue_queue_duration_seconds_count",
        "workqueue_work_duration_seconds_count",
        "workqueue_unfinished_work_seconds",
        "workqueue_longest_running_processor_seconds",
    ):
        assert values[name] == 0, name
    assert values["controller_runtime_max_concurrent_reconciles"] == 3
    assert values["moorage_informer_up"] == values["mine_total"] == 1
    results = {s.labels["result"] for s in samples if "result" in s.labels}
    assert results == {"success", "error", "requeue", "requeue_after"}
    assert not {"job", "namespace", "pod", "instance"} & {n for s in samples for n in s.labels}


@pytest.mark.parametrize(
    ("address", "outside", "in_pod"),
    [
        ("0", None, None),
        ("", None, None),
        (":8081", ("127.0.0.1", 8081), (None, 8081)),
        ("[::1]:80", ("::1", 80), ("::1", 80)),
    ],
)
def test_an_address_with_no_host_is_open_only_in_a_pod(monkeypatch, address, outside, in_pod):
    for pod, expected in ((False, outside), (True, in_pod)):
        monkeypatch.setattr("controller._serving.servers.in_cluster", lambda pod=pod: pod)
        assert parse_address(address, "--flag") == expected


@pytest.mark.parametrize("address", ["8080", "host", ":http", ":65536", ":-1", "a..b:80"])
async def test_a_malformed_address_names_its_flag(stage, address):
    with pytest.raises((ConfigError, StartupError), match="--metrics-bind-address"):
        await managing(metrics_address=address).run()
