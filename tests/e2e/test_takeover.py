"""From MCAD's own CRDs, with an AppWrapper in every state and step, to `install` and `run`."""

import subprocess
import sys
from pathlib import Path

import yaml

from controller import Client
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox, eventually
from moorage import manifests
from moorage.settings import Settings
from tests.batch.builders import FOREVER, config_map, item, job, pod, wrapper
from tests.batch.harness import JOB, POD, WRAPPER, Harness, reference
from tests.batch.mcad import left_by_mcad
from tests.runtime.programs import NO_PORTS

MOORAGE = Path(sys.executable).with_name("moorage")
# Its position, how many of its items exist, and where it must get to, after how many restarts.
CASES = {
    "new": ("", 0, "Running/created", 0),
    "pending": ("Pending", 0, "Running/created", 0),
    "dispatching": ("Running/dispatching", 0, "Running/created", 0),
    "accepting": ("Running/accepting", 0, "Running/created", 0),
    "creating": ("Running/creating", 1, "Running/created", 0),
    "created": ("Running/created", 3, "Running/created", 0),
    "legacy": ("Running/created", 3, "Running/created", 0),
    "deleting": ("Running/deleting", 3, "Running/created", 1),
    "deleted": ("Running/deleted", 0, "Running/created", 1),
    "failing": ("Failed/deleting", 3, "Failed", 0),
    "cleaned": ("Failed/deleted", 0, "Failed", 0),
    "unwatched": ("Failed/created", 3, "Failed/created", 0),
    "failed": ("Failed", 0, "Failed", 0),
    "completed": ("Completed", 3, "Completed", 0),
}
GO_ON = ("creating", "created", "legacy", "unwatched", "completed")


def written(name):
    first = item(job(name, FOREVER), replicas=1, priorityslope="0")
    whole = wrapper(name, first, pod(f"{name}-bare"), config_map(name), pauseTimeInSeconds=0)
    whole["spec"]["schedulingSpec"] |= {
        "nodeSelector": {"a": "b"},
        "dispatchDuration": {"limit": 9},
    }
    return whole


def moorage(sandbox, *args):
    command = [MOORAGE, *args, f"--kubeconfig={sandbox.kubeconfig}"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


async def pods_by_job(h):
    found = {}
    for each in await h.list(POD):
        owner = each["metadata"]["labels"]["appwrapper.mcad.ibm.com"]
        found.setdefault(owner, set()).add(each["metadata"]["uid"])
    return found


async def test_every_appwrapper_goes_on_with_no_pod_restarted_and_no_field_lost():
    with Sandbox([Node("node")]) as sandbox:
        sandbox.create_namespace("team")
        async with Client(sandbox.connection) as admin:
            h = Harness(sandbox, None, admin, "team")
            for file in reference("samples/mcad-crds").glob("*.yaml"):
                await h.install(yaml.safe_load(file.read_text()))
            for name, (position, created, _, _) in CASES.items():
                legacy = {}
                if name == "legacy":
                    legacy = {"finalizers": ["workload.codeflare.dev/finalizer"]}
                await left_by_mcad(h, written(name), position, created=created, **legacy)
            await left_by_mcad(h, written("going"), "Running/created")
            await h.delete("going")

            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
            await left_by_mcad(h, wrapper("odd", secret), "Running/created", finalizers=[])
            refused = moorage(sandbox, "install")
            assert refused.returncode == 1
            assert "team/odd wraps Secret key" in refused.stderr
            await h.delete("odd")

            async def all_pods():
                found = await pods_by_job(h)
                return sum(map(len, found.values())) == 15 and found

            pods_before = await eventually(all_pods)
            before = {name: await h.get(name) for name in CASES}
            assert moorage(sandbox, "install").returncode == 0
            sandbox.kubectl("apply", "-f-", input=to_yaml(manifests.rbac(Settings())))
            assert {name: await h.get(name) for name in CASES} == before

            account = sandbox.service_account(manifests.NAMESPACE, manifests.ACCOUNT)
            command = [MOORAGE, "run", f"--kubeconfig={account.kubeconfig}", *NO_PORTS]
            with subprocess.Popen(command) as manager:  # noqa: ASYNC220
                try:
                    await assert_jobs_continue(h, before, pods_before)
                finally:
                    manager.terminate()


async def assert_jobs_continue(h, before, pods_before):
    await h.gone("going")
    for name, (_, _, wanted, restarts) in CASES.items():
        after = await h.reaches(name, wanted, restarts=restarts)
        assert after["spec"] == before[name]["spec"]
        told = before[name].get("status", {}).get("transitions", [])
        assert after["status"]["transitions"][: len(told)] == told
    for name in ("created", "legacy"):
        adopted = await h.until(name, lambda found: found["status"].get("running") == 2)
        assert before[name]["status"].items() <= adopted["status"].items()
        assert len(adopted["metadata"]["finalizers"]) == 2
    pods_after = await pods_by_job(h)
    assert all(pods_before[name] <= pods_after[name] for name in GO_ON)
    assert pods_before["deleting"].isdisjoint(pods_after["deleting"])
    assert pods_after.keys().isdisjoint({"going", "failing"})

    for name in await h.names(WRAPPER):
        await h.delete(name)
    for name in CASES:
        await h.gone(name)
    assert (await h.names(JOB), await h.names(POD)) == ([], [])
