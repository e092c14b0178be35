"""The chart, from its installation to its removal, with a job that runs throughout."""

import pytest

from tests.batch.harness import JOB, TASK
from tests.chart.helm import RELEASE, Helm
from tests.e2e.node.cluster import PATIENCE_S, SYSTEM
from tests.e2e.node.harness import UNTIL_RELEASED, name_of

WAIT = "--wait", f"--timeout={PATIENCE_S}s"
CONFIGURATION = "mutatingwebhookconfiguration/moorage"


@pytest.fixture
def helm(h, tmp_path):
    """For a cluster with no Moorage. The other tests get theirs back."""
    helm = Helm(h.cluster.kubeconfig, tmp_path)
    h.cluster.remove()
    yield helm
    helm.install(*WAIT, image=h.cluster.image)  # A job's finalizer needs a manager.
    h.kubectl("delete", "tasks.moorage.dev,appwrappers,jobs", "--all")
    helm("uninstall", RELEASE)
    h.cluster.remove()
    h.cluster.deploy()


def certificates(cluster):
    secret = cluster.read("secret/moorage-webhook-certificates", "-n", SYSTEM)["data"]
    return secret, {w["clientConfig"]["caBundle"] for w in cluster.read(CONFIGURATION)["webhooks"]}


def identities(pods):
    return {
        (p["metadata"]["uid"], p["status"]["containerStatuses"][0]["containerID"]) for p in pods
    }


async def test_a_release_runs_jobs_and_neither_an_upgrade_nor_its_removal_restarts_one(h, helm):
    assert helm.install(*WAIT, image=h.cluster.image).stderr == ""
    await h.create(h.task("hello", "true"))
    await h.ends("hello", "Succeeded")

    await h.create(h.task("long", UNTIL_RELEASED))
    await h.create(h.gang("gang", UNTIL_RELEASED, 2))
    running, created = await h.pods(3, "Running"), h.pod_history()
    managers, issued = await h.replicas(), certificates(h.cluster)

    settings = {"task": {"pod": {"defaultEnvVars": {"GREETING": "upgraded"}}}}
    helm.install(*WAIT, image=h.cluster.image, settings=settings)
    assert not set(map(name_of, managers)) & set(map(name_of, await h.replicas()))
    assert certificates(h.cluster) == issued
    # Only the webhook lets in a labelled Job that is not suspended.
    job = h.gang("labelled", "true", 1)["spec"]["resources"]["GenericItems"][0]["generictemplate"]
    job["metadata"]["labels"] = {"moorage.dev/queued": "true"}
    assert (await h.create(job))["spec"]["suspend"]
    await h.until("labelled", lambda found: found["status"].get("succeeded"), JOB)
    await h.create(h.task("greeted", '[ "$GREETING" = upgraded ]'))
    await h.ends("greeted", "Succeeded")

    helm("uninstall", RELEASE, *WAIT)
    h.cluster.kubectl("wait", "--for=delete", "-n", SYSTEM, "pods", "--all", "--timeout=60s")
    await h.create(h.task("meanwhile", "true"))
    assert "status" not in await h.get("meanwhile", TASK)
    helm.install(*WAIT, image=h.cluster.image)
    await h.ends("meanwhile", "Succeeded")

    assert identities(await h.pods(3, "Running")) == identities(running)
    assert {name_of(pod).partition("-")[0] for pod in created()} == {
        "labelled",
        "greeted",
        "meanwhile",
    }
    for pod in running:
        h.release(pod)
    assert (await h.ends("long", "Succeeded")).get("attempt", 0) == 0
    await h.reaches("gang", "Completed")
