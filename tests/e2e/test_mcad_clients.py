"""codeflare-sdk and TorchX as PyPI has them, run by a tenant with the admission policy on."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from controller import Client, Kind
from controller.manifests import to_yaml
from controller.testing import Sandbox, eventually
from moorage import manifests
from moorage.settings import Settings
from reconcilers.workloads import pod_sets
from tests.batch.builders import FOREVER, runs, stand_in_crd
from tests.batch.harness import POD, WRAPPER, Harness, reference
from tests.cli.command import PATIENCE_S, PROGRAM
from tests.e2e.environments import conda_environment, environment
from tests.runtime.programs import NO_PORTS

HELPERS = Path(__file__).with_name("clients")
RAY_CLUSTER = Kind("ray.io/v1", "RayCluster")
INGRESS, SERVICE = Kind("networking.k8s.io/v1", "Ingress"), Kind("v1", "Service")
TENANT = "tenant"


def ray_cluster_crd():
    try:
        return reference("crds/ray.io_rayclusters.yaml").read_text()
    except pytest.skip.Exception:
        crd = stand_in_crd("ray.io", "RayCluster", "rayclusters")
        crd["spec"]["versions"][0]["subresources"] = {"status": {}}
        return to_yaml([crd])


@pytest.fixture(scope="module")
def sandbox():
    """With no nodes, so that every job waits until its test adds one."""
    with Sandbox() as running:
        for text in (ray_cluster_crd(), to_yaml(manifests.rbac(Settings()))):
            running.kubectl("apply", "--server-side", "-f-", input=text)
        subprocess.run([PROGRAM, "install", f"--kubeconfig={running.kubeconfig}"], check=True)
        account = running.service_account(manifests.NAMESPACE, manifests.ACCOUNT)
        command = [PROGRAM, "run", f"--kubeconfig={account.kubeconfig}", *NO_PORTS]
        with subprocess.Popen(command) as manager:
            try:
                yield running
            finally:
                manager.terminate()


@pytest.fixture
async def h(sandbox, namespace):
    async with Client(sandbox.connection) as admin:
        harness = Harness(sandbox, None, admin, namespace)
        yield harness
        await harness.clear()


def grant(sandbox, namespace, kind, role):
    binding = (f"--{kind}={role}", f"--serviceaccount={namespace}:{TENANT}")
    sandbox.kubectl("create", "rolebinding", role, *binding, "-n", namespace)


@pytest.fixture
def tenant(sandbox, namespace, tmp_path):
    """The whole process environment of someone with the role `edit`."""
    sandbox.kubectl("create", "serviceaccount", TENANT, "-n", namespace)
    grant(sandbox, namespace, "clusterrole", "edit")
    kubeconfig = tmp_path / ".kube" / "config"  # the SDK insists on this place
    kubeconfig.parent.mkdir()
    shutil.copy(sandbox.service_account(namespace, TENANT).kubeconfig, kubeconfig)
    server = yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    yield {
        "HOME": str(tmp_path),
        "KUBECONFIG": str(kubeconfig),
        "PATH": os.defpath,
        "PYTHONPATH": str(HELPERS),
        "PYTHONUTF8": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "SANDBOX_ADDRESS": urlsplit(server).netloc,
    }
    strangers = tmp_path / "strangers"
    assert not strangers.exists(), strangers.read_text()


@pytest.fixture
def sdk(tenant):
    """Runs a line in one session of the SDK, and returns what it printed."""
    # It cannot be imported on Python 3.11, and its Ray needs `pkg_resources`.
    python = conda_environment("python", "python=3.10") / "python"
    folder = environment("codeflare", "codeflare-sdk==0.14.1", "setuptools<80", python=python)
    with subprocess.Popen(
        [folder / "python", HELPERS / "notebook.py"],
        env=tenant,
        cwd=tenant["HOME"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def run(line):
            print(line, file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            if answer["error"]:
                raise RuntimeError(answer["error"])
            return answer["printed"]

        try:
            yield run
        finally:
            process.kill()


@pytest.fixture
async def ray_user(sandbox, namespace, sdk):
    """The SDK, with the rights that docs/mcad.md asks for."""
    rights = ("--verb=create,list", "--resource=rayclusters.ray.io")
    sandbox.kubectl("create", "role", "ray", *rights, "-n", namespace)
    grant(sandbox, namespace, "role", "ray")
    who = (f"--as=system:serviceaccount:{namespace}:{TENANT}", "-n", namespace)
    ask = ("auth", "can-i", "create", "rayclusters.ray.io", *who)
    await eventually(lambda: sandbox.kubectl(*ask, check=False).returncode == 0)
    return sdk


@pytest.fixture
def torchx(tenant):
    program = environment("torchx", "torchx[kubernetes]==0.7.0") / "torchx"

    def run(*args):
        result = subprocess.run(
            [program, *args],
            env=tenant,
            cwd=tenant["HOME"],
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        if result.returncode:
            raise RuntimeError(result.stderr)
        return result.stdout

    return run


def configure(sdk, **options):
    usual = {"name": "ray", "image": "example/ray", "ingress_domain": "example.test"}
    sdk(f"cluster = Cluster(ClusterConfiguration(num_workers=2, **{usual | options}))")


def status(sdk):
    """The call also prints a table, which reads more of the objects."""
    return sdk("print(cluster.status()[0].name)").split()[-1]


async def set_kuberay_status(h, **status):
    await h.admin.patch(await h.get("ray", RAY_CLUSTER), {"status": status}, subresource="status")


async def start_ray_pods(h):
    for number, each in enumerate(pod_sets(await h.get("ray", RAY_CLUSTER))):
        for replica in range(each.count):
            own = {"name": f"ray-{number}-{replica}", "annotations": FOREVER}
            metadata, spec = each.template["metadata"] | own, each.template["spec"]
            await h.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


async def test_the_sdk_follows_a_cluster_from_up_to_down(h, ray_user):
    sdk = ray_user
    configure(sdk)
    assert status(sdk) == "UNKNOWN"
    assert sdk("cluster.up()") == ""
    await h.waits("ray")
    assert status(sdk) == "QUEUED"

    await h.add_node()
    await h.reaches("ray", "Running/created")
    await start_ray_pods(h)
    with pytest.raises(RuntimeError, match="KeyError: 'status'"):  # the RayCluster's
        status(sdk)
    await set_kuberay_status(h, observedGeneration=1)
    assert status(sdk) == "STARTING"
    await h.until("ray", lambda w: w["status"].get("running") == 3)
    await set_kuberay_status(h, state="ready")
    assert status(sdk) == "READY"
    assert "up and running" in sdk("cluster.wait_ready(timeout=5, dashboard_check=False)")
    dashboard = f"http://ray-dashboard-ray-{h.namespace}.example.test\n"
    assert sdk("print(cluster.cluster_dashboard_uri())") == dashboard

    assert sdk("cluster.down()") == ""
    await h.gone("ray", RAY_CLUSTER)
    for each in await h.list(POD):  # KubeRay's would go with their owner
        await h.admin.delete(each, missing_ok=True)
    await h.gone("ray")
    assert status(sdk) == "UNKNOWN"
    assert await h.names(INGRESS) == []


async def test_the_sdk_reports_a_cluster_that_could_not_be_created_as_failed(h, ray_user):
    await h.add_node()
    configure(ray_user, ingress_domain="not_a_host")
    ray_user("cluster.up()")
    await h.reaches("ray", "Failed")
    assert status(ray_user) == "FAILED"


async def test_the_sdk_s_cluster_is_refused_to_someone_who_may_not_create_one(h, sdk):
    configure(sdk)
    assert "Action not permitted" in sdk("cluster.up()")
    assert await h.names(WRAPPER) == []


async def test_the_secret_of_an_interactive_cluster_is_refused_by_name(h, ray_user):
    configure(ray_user, local_interactive=True)
    with pytest.raises(RuntimeError, match="the kind Secret may not be wrapped"):
        ray_user("cluster.up()")
    assert await h.names(WRAPPER) == []


async def submit(h, torchx, *options):
    """Two pods that run until they are told to end. Returns the handle, and the name."""
    where = ("-s", "kubernetes_mcad", "-cfg", f"namespace={h.namespace}", "--workspace=")
    what = ("utils.sh", "--image=example/job", "--num_replicas=2", *options, "sleep", "infinity")
    handle = torchx("run", *where, *what).strip()
    name = handle.rpartition(":")[2]
    await h.waits(name)
    return handle, name


def states(torchx, handle):
    """Of the job, then of each replica."""
    words = torchx("status", handle).replace(":", " ").split()
    return [word for word in words if word in ("PENDING", "RUNNING", "SUCCEEDED", "FAILED")]


async def end(h, pod, exit_code):
    await h.admin.patch(await h.get(pod, POD), {"metadata": {"annotations": runs(0, exit_code)}})


async def test_torchx_follows_a_job_from_the_queue_until_it_cancels_it(h, torchx):
    handle, name = await submit(h, torchx)
    assert states(torchx, handle) == ["PENDING"] * 3
    await h.add_node()
    await h.until(name, lambda w: w["status"].get("running") == 2)
    assert states(torchx, handle) == ["RUNNING"] * 3
    assert await h.names(SERVICE) == [name]
    await end(h, f"{name}-1", 0)
    await h.until(name, lambda w: w["status"].get("Succeeded") == 1)
    assert states(torchx, handle) == ["RUNNING", "RUNNING", "SUCCEEDED"]

    torchx("cancel", handle)
    await h.gone(name)
    assert (await h.names(POD), await h.names(SERVICE)) == ([], [])
    with pytest.raises(RuntimeError, match="Kubernetes client not found"):  # its word for a 404
        torchx("status", handle)


async def test_torchx_reports_a_job_as_failed_once_its_retries_are_spent(h, torchx):
    handle, name = await submit(h, torchx, "--max_retries=1")
    no_pause = {"schedulingSpec": {"requeuing": {"pauseTimeInSeconds": 0}}}
    await h.admin.patch(await h.get(name), {"spec": no_pause})
    await h.add_node()
    for restarts in (0, 1):
        await h.reaches(name, "Running/created", restarts=restarts)
        await end(h, f"{name}-0", 1)
    await h.reaches(name, "Failed")
    assert states(torchx, handle)[0] == "FAILED"


async def test_a_torchx_job_completes_although_torchx_has_no_word_for_that(h, torchx):
    handle, name = await submit(h, torchx)
    await h.add_node()
    await h.reaches(name, "Running/created")
    for replica in (0, 1):
        await end(h, f"{name}-{replica}", 0)
    assert (await h.reaches(name, "Completed"))["status"]["Succeeded"] == 2
    for command in (("status", handle), ("cancel", handle), ("list", "-s", "kubernetes_mcad")):
        with pytest.raises(RuntimeError, match="KeyError: 'Completed'"):
            torchx(*command)
