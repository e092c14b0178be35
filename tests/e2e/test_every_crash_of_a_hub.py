"""A hub or a spoke dies before and after each of its writes, while a job moves between spokes."""

import secrets
from contextlib import AsyncExitStack

import pytest
import yaml

from controller import Client
from tests.batch.builders import MANUAL, pod, wrapper
from tests.batch.harness import TASK, WRAPPER, Harness
from tests.e2e.test_multicluster import HUB, SPOKE, sandboxes
from tests.faults.scenarios import AT_ONCE, KINDS, at_every_write, crash_and_restart, manager_of
from tests.faults.witness import assert_clean_teardown, witnessing

__all__ = ["sandboxes"]
pytestmark = pytest.mark.timeout(3600)
RUNNER = SPOKE | {"appWrapper": {"allowedKinds": KINDS}}


@pytest.fixture
async def clusters(sandboxes):
    namespace, harnesses = f"test-{secrets.token_hex(4)}", []
    async with AsyncExitStack() as stack:
        for name, sandbox in sandboxes.items():
            sandbox.create_namespace(namespace)
            admin = await stack.enter_async_context(Client(sandbox.connection))
            own, visitor = ("moorage",) * 2 if name == "hub" else ("moorage-runner", "moorage-hub")
            h = Harness(sandbox, sandbox.service_account("moorage-system", own), admin, namespace)
            h.name, h.visitor = name, sandbox.service_account("moorage-system", visitor)
            for kind in (WRAPPER, TASK):
                await h.established(kind)
            harnesses.append(h)
        yield harnesses


def as_kubeconfig(connection, file):
    if connection.server:
        cluster = {"name": "relay", "cluster": {"server": connection.server}}
        context = {"name": "relay", "context": {"cluster": "relay"}}
        config = {"clusters": [cluster], "contexts": [context], "current-context": "relay"}
        file.write_text(yaml.safe_dump(config))
    return str(connection.kubeconfig or file)


@pytest.mark.parametrize("writes", ["hub at home", "hub on a spoke", "spoke"])
async def test_a_job_moves_once_and_ends_wherever_either_dies(clusters, tmp_path, writes):
    hub, east, west = clusters

    def the_hub(home=hub.account, to_east=east.visitor):
        spokes = [
            {"name": "east", "kubeconfig": as_kubeconfig(to_east, tmp_path / "east")},
            {"name": "west", "kubeconfig": str(west.visitor.kubeconfig)},
        ]
        return manager_of(hub, HUB | {"appWrapper": {"spokes": spokes}}, home)

    start, upstream, other = {
        "hub at home": (the_hub, hub.account, lambda: east.build(RUNNER)),
        "hub on a spoke": (lambda c: the_hub(to_east=c), east.visitor, lambda: east.build(RUNNER)),
        "spoke": (lambda c: manager_of(east, RUNNER, c), east.account, the_hub),
    }[writes]

    async def attempt(write, after):
        async with (
            witnessing(hub, east, west) as witness,
            crash_and_restart(start, upstream, write, after) as relay,
        ):
            pinned = {"labels": {"appwrapper.mcad.ibm.com/assignedCluster": "east"}}
            await hub.create(wrapper("a", pod("a", MANUAL, gpus=8), metadata=pinned, **AT_ONCE))
            running = await hub.reaches("a", "Running/created")
            await hub.admin.patch(running, {"metadata": {"labels": None}})
            await east.play("a", "Failed", 1)
            await west.play("a", "Succeeded")
            await hub.reaches("a", "Completed", restarts=1)
            assert witness.runs_of("a") == 2
            await hub.delete("a")
            await hub.gone("a")
            reached = relay.writes >= write
            await assert_clean_teardown(witness, hub, east, west)
        return reached

    async with west.manager(RUNNER), other().running():
        print(f"{writes}: {await at_every_write(attempt)} crash points")
