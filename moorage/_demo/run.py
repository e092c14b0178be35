"""Submits the samples as a user would, and follows them to their end."""

import time
from collections.abc import Sequence

import anyio
import yaml
from rich.console import Console

from controller import Client, Connection, Kind, Manager, logs
from controller.errors import Error
from moorage._demo.jobs import (
    CPUS,
    DEMO_JOBS,
    GPUS,
    NODES,
    PROGRESS,
    QUEUE_SAMPLE,
    DemoJob,
    JobProgress,
)
from moorage._demo.screen import DemoScreen, plain
from moorage._samples import sample
from moorage._sandbox import cluster, uniform_nodes
from moorage.settings import Settings

_POD = Kind("v1", "Pod")
_DEADLINE_S = 180  # This is about ten times what the jobs need.
_FRAME_S = 0.1  # A frame reads only the cache, so frames can be frequent.


def run_demo(demo_jobs: Sequence[DemoJob] = DEMO_JOBS, deadline: float = _DEADLINE_S) -> None:
    """Raises `Error` unless every job went as it should, within `deadline` seconds."""
    console = Console()
    tracked = [PROGRESS[expected.kind](expected) for expected in demo_jobs]

    def say(line: str, style: str = "dim") -> None:
        console.print(plain(line, style), soft_wrap=True)

    # The samples are written for the default settings, so the environment is ignored.
    nodes = uniform_nodes(NODES, cpus=CPUS, gpus=GPUS)
    with cluster(Settings(), nodes, execute=True, progress=say) as (sandbox, manager):
        say(
            f"\n{len(tracked)} jobs, on {NODES} nodes with {CPUS} CPUs and {GPUS} GPUs each:",
            "bold",
        )
        with DemoScreen(console, tracked) as screen:
            # Logging is configured inside the block, so that its lines land above the live table.
            logs.configure("error", "console")
            anyio.run(_run_jobs, manager, sandbox.connection, tracked, screen, deadline)
    if mismatches := [
        f"{progress.expected.name} {mismatch}"
        for progress in tracked
        if (mismatch := progress.mismatch())
    ]:
        raise Error("\n".join(["the demo did not go as it should:", *mismatches]))
    say("\nEach ended as it should. `moorage sandbox` starts a cluster for your own jobs.", "green")


async def _run_jobs(
    manager: Manager,
    user: Connection,
    tracked: list[JobProgress],
    screen: DemoScreen,
    deadline: float,
) -> None:
    namespaces = sorted({progress.expected.namespace for progress in tracked})
    await _set_up_teams(user, namespaces)
    observer = Manager("moorage-demo", connection=user, namespaces=namespaces)
    for kind in {_POD, *(progress.kind for progress in tracked)}:
        observer.watch(kind)
    client = observer.client
    async with manager.running(), observer.running():
        with anyio.move_on_after(deadline):
            began, submitted = time.monotonic(), dict[str, JobProgress]()
            while not all(progress.ended for progress in tracked):
                for progress in tracked:
                    job = progress.expected
                    if job.name in submitted:
                        await _observe(client, progress)
                    elif not job.after or submitted[job.after].has_run:
                        await _submit(client, job)
                        submitted[job.name] = progress
                screen.show(time.monotonic() - began)
                await anyio.sleep(_FRAME_S)


async def _set_up_teams(user: Connection, namespaces: Sequence[str]) -> None:
    async with Client(user, name="moorage-demo") as client:
        for name in namespaces:
            await client.apply(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            )
            # Without this, a job could be checked before Kubernetes has made the account.
            account = {"name": "default", "namespace": name}
            await client.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
        await client.create(yaml.safe_load(sample(QUEUE_SAMPLE).read_bytes()), strict=True)


async def _submit(client: Client, expected: DemoJob) -> None:
    job = yaml.safe_load(sample(expected.folder + expected.name).read_bytes())
    job["metadata"]["namespace"] = expected.namespace
    await client.create(job, strict=True)


async def _observe(client: Client, progress: JobProgress) -> None:
    name, namespace = progress.expected.name, progress.expected.namespace
    progress.observe(
        await client.get(progress.kind, name, namespace=namespace),
        await client.list(_POD, namespace=namespace, labels={progress.label: name}),
    )
