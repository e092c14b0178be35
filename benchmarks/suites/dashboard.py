"""The dashboard with 5,000 jobs and 1,000 nodes, against a tenth of each"""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator

from playwright.async_api import Page, async_playwright

import moorage
from benchmarks.figures import Figure
from benchmarks.suites.status import WAITING, WRITERS
from controller import Client, Json
from controller.testing import Node, Sandbox
from moorage._dashboard import listening
from moorage._install import install

NODES, TEAMS = 1_000, 10
JOBS_PER_NODE, PODS_PER_NODE, NODES_PER_RACK = 5, 2, 20
PAGES = "Cluster", "Queue", "Jobs"
_UNTOUCHED = {"annotations": {"sandbox.moorage.dev/manual": "true"}}  # Such a pod never ends.

Samples = dict[str, list[float]]


async def run(repeats: int) -> list[Figure]:
    """No manager runs, and the jobs are stored as one would leave them while they wait."""
    with Sandbox() as sandbox:
        await install(sandbox.connection)
        for team in range(TEAMS):
            sandbox.create_namespace(f"team-{team}")
        await fill(sandbox, range(NODES // 10))
        tenth = await _measure(sandbox, repeats)
        await fill(sandbox, range(NODES // 10, NODES))
        whole = await _measure(sandbox, repeats)
    return [Figure(name, "ms", whole[name], "a tenth", tenth[name]) for name in whole]


def _objects(numbers: range) -> Iterator[Json]:
    for number in numbers:
        labels = {"example.com/rack": f"rack-{number // NODES_PER_RACK}"}
        manifest = Node(node := f"node-{number}", gpus=8, labels=labels).manifest()
        yield manifest
        for part in range(JOBS_PER_NODE):
            team, gpus = f"team-{(number * 7 + part) % TEAMS}", 1 + (number + part) % 4
            metadata = {"name": f"job-{number}-{part}", "namespace": team}
            container = {"image": "example/job", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
            task = {"apiVersion": "moorage.dev/v1alpha1", "kind": "Task", "metadata": metadata}
            yield task | {"spec": {"container": container}, "status": WAITING["flaky"]}
            if part < PODS_PER_NODE:
                spec = {"nodeName": node, "containers": [container | {"name": "main"}]}
                yield {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "metadata": metadata | _UNTOUCHED,
                    "spec": spec,
                }


async def fill(sandbox: Sandbox, numbers: range) -> None:
    objects = _objects(numbers)

    async def write(client: Client) -> None:
        for obj in objects:
            created = await client.create(obj)
            if obj["kind"] == "Task":
                await client.patch(created, {"status": obj["status"]}, subresource="status")

    async with Client(sandbox.connection) as client:
        await asyncio.gather(*(write(client) for _ in range(WRITERS)))


async def _measure(sandbox: Sandbox, repeats: int) -> Samples:
    samples: Samples = defaultdict(list)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(repeats):
            started = time.perf_counter()
            async with (
                moorage.AsyncClient(kubeconfig=sandbox.kubeconfig) as client,
                listening(client) as address,
            ):
                samples["To fill its cache"].append((time.perf_counter() - started) * 1e3)
                page = await browser.new_page()
                await page.goto(f"{address}#/none")
                for name in PAGES:
                    samples[f"To show {name}"].append(await _show(page, name))
                await page.close()
    return samples


async def _show(page: Page, name: str) -> float:
    """Returns the milliseconds from a click until the browser has drawn the page."""
    script = """async (name) => {
        const started = performance.now(), frame = () => new Promise(requestAnimationFrame);
        location.hash = `/${name.toLowerCase()}`;
        while (document.querySelector("h1")?.textContent !== name) await frame();
        await frame();
        return performance.now() - started;
    }"""
    return float(await page.evaluate(script, name))
