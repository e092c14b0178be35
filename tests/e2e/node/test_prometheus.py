"""A real Prometheus scrapes both replicas, and evaluates all the PromQL that we ship."""

import base64
from contextlib import AsyncExitStack

import aiohttp
import anyio
import pytest
import yaml

from controller.testing import eventually
from controller.testing._control_plane import free_port
from tests.batch.test_teams import queue
from tests.e2e.environments import conda_environment
from tests.e2e.node.cluster import PATIENCE_S, SYSTEM
from tests.e2e.node.harness import UNTIL_RELEASED, name_of
from tests.metrics.queries import CONFIG, JOB, alerts, metric_names, queries
from tests.tasks.paper import task


@pytest.fixture
async def as_monitored(h):
    """The scrape's settings that the Prometheus Operator would make of the ServiceMonitor."""
    monitor = yaml.safe_load((CONFIG / "prometheus/monitor.yaml").read_text())
    (endpoint,) = monitor["spec"]["endpoints"]
    secret = endpoint["authorization"]["credentials"]
    h.cluster.kubectl("apply", "--filename", CONFIG / "prometheus/reader.yaml")

    def token():
        return (
            h.cluster.read("secret", "-n", SYSTEM, secret["name"])
            .get("data", {})
            .get(secret["key"])
        )

    yield {
        "scheme": endpoint["scheme"],
        "metrics_path": endpoint["path"],
        "authorization": {"credentials": base64.b64decode(await eventually(token)).decode()},
        "tls_config": {"insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"]},
    }
    h.cluster.kubectl(
        "delete", "--ignore-not-found", "--filename", CONFIG / "prometheus/reader.yaml"
    )


@pytest.fixture
async def prometheus(h, as_monitored, tmp_path):
    """Gives the answer to a query. Targets have the labels that the ServiceMonitor would give."""
    program = conda_environment("prometheus", "prometheus") / "prometheus"
    address = f"127.0.0.1:{free_port()}"

    async def ask(query):
        try:
            async with session.get("/api/v1/query", params={"query": query}) as response:
                assert response.status == 200, f"{query}: {await response.text()}"
                return (await response.json())["data"]["result"]
        except aiohttp.ClientConnectionError as error:
            raise AssertionError(f"Prometheus does not answer: {error}") from error

    # A manager reports a kind as down if its CRD was removed, as earlier tests do with operators'.
    h.cluster.kubectl("rollout", "restart", "-n", SYSTEM, "deployment/moorage")
    h.cluster.wait_for_rollout()
    async with AsyncExitStack() as stack:
        targets = [
            {
                "targets": [stack.enter_context(h.cluster.forward(pod, 8080))],
                "labels": {"namespace": SYSTEM, "pod": pod},
            }
            for pod in map(name_of, await h.replicas())
        ]
        scrape = {"job_name": JOB, "scrape_interval": "2s", "static_configs": targets}
        scrape |= as_monitored
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [scrape]}))
        command = [program, f"--web.listen-address={address}"]
        process = await anyio.open_process(command, cwd=tmp_path, stdout=None, stderr=None)
        stack.callback((await stack.enter_async_context(process)).kill)
        async with aiohttp.ClientSession(f"http://{address}") as session:
            yield ask


async def test_a_deployed_manager_refuses_a_scrape_that_the_cluster_does_not_allow(h):
    leader, _ = await h.replicas()
    tenant = h.kubectl("create", "token", "default").stdout.strip()
    with h.cluster.forward(name_of(leader), 8080) as address:
        async with aiohttp.ClientSession(f"https://{address}") as session:
            for headers, status in ({}, 401), ({"Authorization": f"Bearer {tenant}"}, 403):
                async with session.get("/metrics", headers=headers, ssl=False) as response:
                    assert response.status == status
                    assert "moorage_" not in await response.text()


async def test_every_shipped_query_is_valid_and_finds_its_metrics(h, four_gpus, prometheus):
    async def values(query, label):
        return {each["metric"][label]: each["value"][1] for each in await prometheus(query)}

    leader, standby = map(name_of, await h.replicas())
    team = await h.create(queue("team", {"guarantee": 2, "limit": 8}, namespaces=[h.namespace]))
    half, whole = (h.container(UNTIL_RELEASED, resources={"limits": {"gpu": n}}) for n in (2, 4))
    await h.create(task("busy", container=half))
    await h.create(h.gang("gang", UNTIL_RELEASED, 1))
    await h.pods(2, "Running")
    await h.create(task("waiting", container=whole))

    async def shows_the_cluster():
        assert await values("up", "pod") == {leader: "1", standby: "1"}
        assert await values("leader_election_master_status", "pod") == {leader: "1", standby: "0"}
        tasks = await values("sum by (phase) (moorage_tasks) > 0", "phase")
        assert tasks == {"Running": "1", "Queued": "1"}
        return h.namespace in await values("moorage_oldest_waiting_job_age_seconds", "tenant")

    await eventually(shows_the_cluster, timeout=PATIENCE_S)

    async def every_panel_has_data_and_no_alert_is_due():
        conditions = {rule["expr"] for rule in alerts().values()}
        # This line of a panel is drawn only while its alert is due.
        conditions |= {query for query in queries() if "guarantee_unmet" in query}
        for query in queries():
            assert metric_names(query), query
            for name in metric_names(query):
                assert await prometheus(name), f"no series is named {name}"
            assert bool(await prometheus(query)) == (query not in conditions), query
        return True

    await eventually(every_panel_has_data_and_no_alert_is_due)
    await h.admin.delete(team)
