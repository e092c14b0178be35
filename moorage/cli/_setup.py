"""The commands that set up a cluster, real or local."""

import sys
from typing import Annotated, Literal

import typer
from typer import Option

from moorage.cli._options import ConfigOption, ContextOption, KubeconfigOption


def install_command(
    kubeconfig: KubeconfigOption = None, context: ContextOption = None, config: ConfigOption = None
) -> None:
    """Apply the CRDs, the admission policy and tenants' roles."""
    import anyio

    from controller import Connection
    from moorage._install import install
    from moorage._jobs.screen import note
    from moorage.settings import load

    settings = load(config)
    connection = Connection(kubeconfig, context, prefer_service_account=False)
    for name in anyio.run(install, connection, settings, note):
        print(f"{name} is installed")


def uninstall_command(
    jobs: Annotated[
        Literal["delete", "keep"] | None,
        Option(metavar="delete|keep", help="Stop unfinished jobs, or leave their pods running."),
    ] = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Remove what install applied, and with it every job, Queue and record of usage."""
    import anyio

    from controller import Connection
    from moorage._uninstall import uninstall

    connection = Connection(kubeconfig, context, prefer_service_account=False)
    anyio.run(uninstall, connection, jobs, print)


def manifests_command(
    config: ConfigOption = None,
    image: Annotated[
        str | None, Option(metavar="REF", help="Also print a Deployment of this image.")
    ] = None,
) -> None:
    """Print the CRDs, the admission policy and RBAC. Needs no cluster."""
    from controller.manifests import to_yaml
    from moorage.manifests import everything
    from moorage.settings import load

    sys.stdout.write(to_yaml(everything(load(config), image)))


def sandbox_command(
    nodes: Annotated[int, Option(min=0, metavar="N", help="How many nodes.")] = 2,
    cpus: Annotated[int, Option(min=1, metavar="N", help="CPUs on each node.")] = 8,
    gpus: Annotated[int, Option(min=0, metavar="N", help="GPUs on each node.")] = 0,
    racks: Annotated[
        int, Option(min=0, metavar="N", help="Divide the nodes by the label example.com/rack.")
    ] = 0,
    execute: Annotated[
        bool,
        Option("--exec", help="Run pods' commands here, with your rights and no isolation."),
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Run a local cluster with the manager, until Ctrl-C."""
    from moorage._sandbox import serve, uniform_nodes
    from moorage.settings import load

    if racks > nodes:
        fix = f"{racks} racks need as many nodes: add --nodes {racks}"
        raise typer.BadParameter(fix, param_hint="--racks")
    serve(load(config), uniform_nodes(nodes, cpus=cpus, gpus=gpus, racks=racks), execute=execute)


def demo_command() -> None:
    """Watch sample jobs queue, run and fail on a local cluster."""
    from moorage._demo import run_demo

    run_demo()
