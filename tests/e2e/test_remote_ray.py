"""Ray Tasks whose RayJobs are on a second control plane. The test acts as KubeRay there."""

import base64

import anyio
import pytest
import yaml

from controller import Client, _cluster
from controller.manifests import READ, allow, cluster_role, to_yaml
from controller.testing import Sandbox, eventually
from reconcilers.pods import POD
from reconcilers.task.plugins.ray import plugin
from reconcilers.task.remote import FINALIZER, RemoteExecutor
from tests.batch.builders import runs, stand_in_crd
from tests.batch.harness import Harness
from tests.relay import relay_to
from tests.tasks.kuberay import CURRENT, job_status
from tests.tasks.paper import TASK, in_phase, task

DOCUMENTED = [allow(plugin.kind, [*READ, "create", "delete"]), allow(POD, [*READ, "delete"])]


@pytest.fixture
async def remote(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(_cluster, "_HEARTBEAT_S", 0.1)
    with Sandbox() as sandbox:
        sandbox.create_namespace(cluster.namespace)
        sandbox.kubectl("apply", "-f-", input=to_yaml([cluster_role("ray", DOCUMENTED)]))
        bind = "clusterrolebinding ray --clusterrole=ray --serviceaccount=default:default"
        sandbox.kubectl("create", *bind.split())
        account = sandbox.service_account("default", "default")
        async with (
            Client(sandbox.connection) as admin,
            relay_to(account, tmp_path / "kubeconfig") as relay,
        ):
            config = yaml.safe_load((tmp_path / "kubeconfig").read_text())
            authority = config["clusters"][0]["cluster"]["certificate-authority-data"]
            (tmp_path / "ca").write_bytes(base64.b64decode(authority))
            (tmp_path / "token").write_text(config["users"][0]["user"]["token"])
            auth = {"tokenPath": str(tmp_path / "token"), "caCertPath": str(tmp_path / "ca")}
            there = {"enabled": True, "endpoint": relay.server, "auth": auth}
            h = Harness(sandbox, account, admin, cluster.namespace)
            h.relay, h.settings = relay, {"task": {"ray": {"remoteClusterConfig": there}}}
            await h.install(stand_in_crd("ray.io", "RayJob", "rayjobs"))
            yield h


async def test_a_remote_ray_job_drives_its_task_and_goes_with_it(cluster, remote):
    async def job_of(name, attempt=0):
        labels = {"moorage.dev/task": name, "moorage.dev/attempt": str(attempt)}
        return (await eventually(lambda: remote.admin.list(CURRENT, labels=labels)))[0]

    async def report(job, *status):
        await remote.admin.patch(job, {"status": job_status(*status)})

    h = cluster  # which has no node, so that nothing could pass its queue
    await h.install(stand_in_crd("ray.io", "RayJob", "rayjobs"))
    async with h.manager(remote.settings):
        await h.create(task("t", ray={}, retries=1))
        await h.create(task("deleted", ray={}))
        first = await job_of("t")
        await job_of("deleted")
        assert "ownerReferences" not in first["metadata"]
        await report(first, "Failed", "FAILED")
        second = await job_of("t", 1)
        await report(second, "Running")
        await in_phase(h, "t", "Running", attempt=1)

        remote.relay.cut()
        await in_phase(h, "t", "Running", message="waits for the cluster ray, which is down")
        await h.delete("deleted", TASK)
        await h.create(task("aborted", ray={}))
        await in_phase(h, "aborted", "WaitingForResources")
        await report(second, "Complete", "SUCCEEDED")
        assert "deleted" in await h.names(TASK)

        remote.relay.mend()
        await in_phase(h, "t", "Succeeded", attempt=1)
        await h.gone("deleted", TASK)
        await job_of("aborted")
        await h.admin.patch(await h.get("aborted", TASK), {"spec": {"abort": True}})
        await in_phase(h, "aborted", "Aborted", step=None)
        assert await remote.names(CURRENT) == [second["metadata"]["name"]]
        assert await h.names(CURRENT) == []
        await h.delete("t", TASK)
        await h.gone("t", TASK)
        assert await remote.names(CURRENT) == []
    async with h.manager():
        await h.delete("aborted", TASK)
        await h.gone("aborted", TASK)


async def test_a_task_starts_after_an_outage_that_began_between_two_attempts(cluster, remote):
    h = cluster
    async with h.manager(remote.settings):
        remote.relay.cut()
        waiting = task("t", ray={})
        waiting["metadata"]["finalizers"] = [FINALIZER]  # as an earlier attempt leaves it
        await h.create(waiting)
        await in_phase(h, "t", "WaitingForResources")
        remote.relay.mend()
        await eventually(lambda: remote.list(CURRENT))


async def test_a_restart_asks_nothing_of_a_remote_cluster_that_is_down(
    cluster, remote, monkeypatch
):
    h = cluster
    await h.add_node()
    async with h.manager(remote.settings):
        await h.create(task("t", ray={}))
        await in_phase(h, "t", "Queued", step="created")
    remote.relay.cut()
    monkeypatch.setattr(RemoteExecutor, "served", lambda *_: anyio.sleep_forever())
    async with h.manager(remote.settings):
        await h.create(task("local", runs(0)))
        await in_phase(h, "local", "Succeeded")
        await in_phase(h, "t", "Queued", message="waits for the cluster ray, which is down")
