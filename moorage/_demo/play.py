"""Submits the samples as a user would, and follows them to their end."""

import time
from collections.abc import Sequence

import anyio
import yaml
from rich.console import Console

from controller import Connection, Kind, Manager, logs
from controller.errors import Error
from moorage._demo.scenes import CPUS, NODES, SCENES, Scene, Take, TaskTake
from moorage._demo.view import View, plain
from moorage._samples import sample
from moorage._sandbox import cluster, uniform_nodes
from moorage.settings import Settings

_POD = Kind("v1", "Pod")
_NAMESPACE = "default"
_DEADLINE_S = 180  # about ten times what the scenes need
_FRAME_S = 0.1  # a frame reads only the cache


def play(scenes: Sequence[Scene] = SCENES, deadline: float = _DEADLINE_S) -> None:
    """Raises `Error` unless every scene went as it should, within `deadline` seconds."""
    console = Console()
    takes = [TaskTake(scene) if scene.is_task else Take(scene) for scene in scenes]

    def say(line: str, style: str = "dim") -> None:
        console.print(plain(line, style), soft_wrap=True)

    # Default settings, whatever the environment says: the scenes are written for them.
    nodes = uniform_nodes(NODES, cpus=CPUS)
    with cluster(Settings(), nodes, execute=True, progress=say) as (sandbox, manager):
        say(f"\n{len(takes)} jobs, on {NODES} nodes with {CPUS} CPUs each:", "bold")
        with View(console, takes) as view:
            logs.configure("error", "console")  # here, so that a line lands above the live table
            anyio.run(_perform, manager, sandbox.connection, takes, view, deadline)
    if flaws := [f"{take.scene.name} {flaw}" for take in takes if (flaw := take.flaw())]:
        raise Error("\n".join(["the demo did not go as it should:", *flaws]))
    say("\nEach ended as it should. `moorage sandbox` starts a cluster for your own jobs.", "green")


async def _perform(
    manager: Manager, user: Connection, takes: list[Take], view: View, deadline: float
) -> None:
    audience = Manager("moorage-demo", connection=user, namespaces=[_NAMESPACE])
    for kind in {_POD, *(take.kind for take in takes)}:
        audience.watch(kind)
    client = audience.client
    async with manager.running(), audience.running():
        with anyio.move_on_after(deadline):
            for take in takes:
                job = yaml.safe_load(sample(take.scene.name).read_bytes())
                job["metadata"]["namespace"] = _NAMESPACE
                await client.create(job, strict=True)
            began = time.monotonic()
            while not all(take.ended for take in takes):
                await anyio.sleep(_FRAME_S)
                for take in takes:
                    name = take.scene.name
                    take.observe(
                        await client.get(take.kind, name, namespace=_NAMESPACE),
                        await client.list(_POD, namespace=_NAMESPACE, labels={take.label: name}),
                    )
                view.show(time.monotonic() - began)
