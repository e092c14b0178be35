"""`moorage sandbox`, and the cluster that the demo runs on."""

import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import anyio
import tenacity

from controller import Client, Connection, LeaderElection, Manager, logs
from controller.errors import StartupError
from controller.testing import Node, Sandbox
from moorage import manifests, wiring
from moorage._install import install
from moorage._preflight import preflight
from moorage._samples import sample
from moorage.settings import Settings
from reconcilers.task.data.store import has_extra
from reconcilers.task.settings import DataSettings

RACK = "example.com/rack"
_RBAC_TIMEOUT_S, _RBAC_POLL_S = 30, 0.1  # The authorizer learns of a new role by a watch.
_YEAR_S = 365 * 24 * 3600


def uniform_nodes(count: int, *, cpus: int, gpus: int = 0, racks: int = 0) -> list[Node]:
    """With `racks`, neighbouring nodes share one, and the racks differ by one node at most."""
    return [
        Node(
            f"node-{number + 1}",
            cpus=cpus,
            gpus=gpus,
            labels={RACK: f"rack-{number * racks // count + 1}"} if racks else {},
        )
        for number in range(count)
    ]


@contextmanager
def cluster(
    settings: Settings, nodes: Sequence[Node], *, execute: bool, progress: Callable[[str], None]
) -> Iterator[tuple[Sandbox, Manager]]:
    """Yields a sandbox with Moorage installed, and a manager for it that has not started yet."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up, as on Ctrl-C.
    with Sandbox(nodes, execute=execute, progress=progress) as sandbox:
        progress("Installing Moorage")
        settings = _with_store(settings, sandbox.kubeconfig.with_name("data"))
        anyio.run(_deploy, settings, sandbox.connection)
        account = sandbox.service_account(manifests.NAMESPACE, manifests.name_for(settings))
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StartupError),
            stop=tenacity.stop_after_delay(_RBAC_TIMEOUT_S),
            wait=tenacity.wait_fixed(_RBAC_POLL_S),
            reraise=True,
        )(anyio.run, preflight, settings, account)
        # No port is opened unless one is set, so that several sandboxes can run side by side.
        asked = settings.model_dump(exclude_unset=True, by_alias=False)
        manager = wiring.build(
            settings,
            connection=account,
            namespaces=settings.namespaces,
            metrics_address=asked.get("metrics_bind_address"),
            probe_address=asked.get("health_probe_bind_address"),
            election=_lasting_election(settings),
        )
        with sandbox.webhooks(manager):
            yield sandbox, manager


def _lasting_election(settings: Settings) -> LeaderElection:
    """Holds the Lease, so that a `moorage run` against the sandbox exits.

    The Lease is long because a manager that lost it while a laptop slept would stop the sandbox.
    """
    namespace = settings.leader_election_namespace or manifests.NAMESPACE
    return LeaderElection(
        wiring.lease(settings), namespace, lease_duration=2 * _YEAR_S, renew_deadline=_YEAR_S
    )


def serve(settings: Settings, nodes: Sequence[Node], *, execute: bool) -> None:
    logs.configure(settings.zap_log_level, settings.zap_encoder, devel=settings.zap_devel)
    with cluster(settings, nodes, execute=execute, progress=_say) as (sandbox, manager):

        async def welcome() -> None:
            print(_instructions(sandbox, execute), flush=True)

        manager.add(welcome)
        manager.serve()


def _with_store(settings: Settings, directory: Path) -> Settings:
    if settings.task.data.root or not has_extra():
        return settings
    directory.mkdir()
    task = settings.task.model_copy(update={"data": DataSettings(root=str(directory))})
    return settings.model_copy(update={"task": task})


async def _deploy(settings: Settings, connection: Connection) -> None:
    await install(connection, settings)
    async with Client(connection, name="moorage") as client:
        for name in filter(None, (*settings.namespaces, settings.leader_election_namespace)):
            await client.apply(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            )
        for each in manifests.rbac(settings):
            await client.apply(each)


def _instructions(sandbox: Sandbox, execute: bool) -> str:
    pods = (
        "Pods' commands run on this machine, with your rights and no isolation."
        if execute
        else "Pods are simulated; --exec runs their commands."
    )
    return f"""
The sandbox is ready. In another terminal:

  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}
  alias kubectl={shlex.quote(shlex.quote(str(sandbox.kubectl_path)))}
  kubectl apply -f {shlex.quote(str(sample("gang")))}
  kubectl get appwrappers
  moorage dashboard

{pods}
Ctrl-C stops the cluster and deletes everything in it.
"""


def _say(line: str) -> None:
    print(logs.printable(line), file=sys.stderr, flush=True)
