"""Submits the samples as a user would, and follows them to their end."""

import time
from collections.abc import Sequence

import anyio
import yaml
from rich.console import Console

from controller import Connection, Kind, Manager, logs
from controller.errors import Error
from moorage._demo.jobs import CPUS, DEMO_JOBS, NODES, PROGRESS, DemoJob, JobProgress
from moorage._demo.screen import DemoScreen, plain
from moorage._samples import sample
from moorage._sandbox import cluster, uniform_nodes
from moorage.settings import Settings

_POD = Kind("v1", "Pod")
_NAMESPACE = "default"
_DEADLINE_S = 180  # This is about ten times what the jobs need.
_FRAME_S = 0.1  # A frame reads only the cache, so frames can be frequent.


def run_demo(demo_jobs: Sequence[DemoJob] = DEMO_JOBS, deadline: float = _DEADLINE_S) -> None:
    """Raises `Error` unless every job went as it should, within `deadline` seconds."""
    console = Console()
    tracked = [PROGRESS[expected.kind](expected) for expected in demo_jobs]

    def say(line: str, style: str = "dim") -> None:
        console.print(plain(line, style), soft_wrap=True)

    # The samples are written for the default settings, so the environment is ignored.
    nodes = uniform_nodes(NODES, cpus=CPUS)
    with cluster(Settings(), nodes, execute=True, progress=say) as (sandbox, manager):
        say(f"\n{len(tracked)} jobs, on {NODES} nodes with {CPUS} CPUs each:", "bold")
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
    observer = Manager("moorage-demo", connection=user, namespaces=[_NAMESPACE])
    for kind in {_POD, *(progress.kind for progress in tracked)}:
        observer.watch(kind)
    client = observer.client
    async with manager.running(), observer.running():
        with anyio.move_on_after(deadline):
            for progress in tracked:
                job = yaml.safe_load(sample(progress.expected.name).read_bytes())
                job["metadata"]["namespace"] = _NAMESPACE
                await client.create(job, strict=True)
            began = time.monotonic()
            while not all(progress.ended for progress in tracked):
                await anyio.sleep(_FRAME_S)
                for progress in tracked:
                    name = progress.expected.name
                    progress.observe(
                        await client.get(progress.kind, name, namespace=_NAMESPACE),
                        await client.list(
                            _POD, namespace=_NAMESPACE, labels={progress.label: name}
                        ),
                    )
                screen.show(time.monotonic() - began)
