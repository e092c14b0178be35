"""Fills a sandbox with three teams' jobs, and takes the picture of the dashboard for the README."""

import random
import shutil
from pathlib import Path

import anyio
from playwright.async_api import async_playwright

import moorage
from controller import Client, Json, Manager, logs
from controller.testing import Sandbox, eventually
from moorage._dashboard import listening
from moorage._sandbox import cluster, uniform_nodes
from moorage.settings import Settings

PICTURE = Path(__file__).parents[1] / "docs/dashboard.png"
NODES = uniform_nodes(20, cpus=64, gpus=8, racks=4)
SETTINGS = Settings.model_validate({"admission": {"holdAfter": "1s", "reportInterval": "1s"}})
GUARANTEES = {"language": 64, "vision": 48, "speech": 24}
KINDS_OF_WORK = "pretrain", "finetune", "distil", "eval", "ablation"


def task(name: str, gpus: int, hours: int, **spec: object) -> Json:
    container = {"image": "example/train", "resources": {"limits": {"gpu": gpus}}}
    return {
        "metadata": {"name": name, "annotations": {"sandbox.moorage.dev/run-for": "forever"}},
        "spec": {"container": container | {"command": ["train"]}, "timeout": f"{hours}h", **spec},
    }


async def fill(sandbox: Sandbox) -> None:
    """Fills the cluster, and then ends some of the jobs, which leaves gaps as a real day does."""
    rng, jobs = random.Random(3), []

    async def submit(team: str, job: Json) -> None:
        async with moorage.AsyncClient(team, kubeconfig=sandbox.kubeconfig) as client:
            submitted = await client.submit(job)

            async def is_decided() -> bool:
                status = await submitted.status()
                return status.state == "Running" or "reserved" in status.reason

            await eventually(is_decided)
            jobs.append((await submitted.status()).object)

    async with Client(sandbox.connection) as admin:
        for team, guarantee in GUARANTEES.items():
            sandbox.create_namespace(team)
            quotas = [{"resource": "nvidia.com/gpu", "guarantee": guarantee}]
            header = {"apiVersion": "moorage.dev/v1alpha1", "kind": "Queue"}
            spec = {"namespaces": [team], "quotas": quotas}
            await admin.create(header | {"metadata": {"name": team}, "spec": spec})
        await submit("language", task("llm-7b", 8, 9, pytorch={"nodes": 5}))
        await submit("vision", task("vit-large", 8, 6, pytorch={"nodes": 3}))
        for number in range(32):
            name, gpus = f"{rng.choice(KINDS_OF_WORK)}-{number}", (4, 2, 1, 4)[number % 4]
            await submit(rng.choice(list(GUARANTEES)), task(name, gpus, rng.randint(1, 8)))
        for job in rng.sample(jobs[2:], 7):
            await admin.delete(job)
        await submit("speech", task("asr-large", 8, 12, pytorch={"nodes": 3}))


async def record(sandbox: Sandbox, manager: Manager) -> None:
    async with (
        manager.running(),
        moorage.AsyncClient(kubeconfig=sandbox.kubeconfig) as client,
        listening(client) as address,
        async_playwright() as playwright,
    ):
        await fill(sandbox)
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1280, "height": 696})
        await page.goto(address)
        await page.get_by_role("region", name="Reservations").wait_for()
        await page.screenshot(path=PICTURE)


if __name__ == "__main__":
    logs.configure("warn", "console")
    with cluster(SETTINGS, NODES, execute=False, progress=print) as running:
        anyio.run(record, *running)
