"""The command that runs a program in a job's pod."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from moorage.cli._options import ContextOption, JobName, KubeconfigOption, NamespaceOption


def exec_command(
    name: JobName,
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND...]", help="A program and its arguments. Default: sh."),
    ] = None,
    index: Annotated[
        int | None, Option(min=0, metavar="N", help="A member of an array, or a node's rank.")
    ] = None,
    role: Annotated[
        str | None, Option(metavar="NAME", help="Such as worker or head, or a container's name.")
    ] = None,
    stdin: Annotated[
        bool, Option("--stdin", "-i", help="Pass standard input on, even if it is no terminal.")
    ] = False,
    tty: Annotated[
        bool, Option("--tty", "-t", help="Give it a terminal, even if the output goes to a pipe.")
    ] = False,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Run a command in a job's pod, and exit with its code."""
    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if not (command or stdin or is_interactive):
        raise typer.BadParameter("with no terminal, give a command after --, or pass -i.")

    from moorage._jobs.exec import running_container
    from moorage._jobs.pods import LogSelection
    from moorage._jobs.screen import note
    from moorage.cli._connect import run
    from moorage.cli._terminal import attach
    from moorage.client._client import AsyncClient, cluster_of
    from moorage.client._job import last_view

    stdin, tty = stdin or is_interactive, tty or is_interactive

    async def execute(client: AsyncClient) -> int:
        cluster, job = cluster_of(client), last_view(await client.get(name))
        selection = LogSelection(index=index, role=role)
        pod, container, count = running_container(job, await cluster.pods(job), selection)
        if count > 1:
            note(f"this is {pod.name}, the first of {count} pods. --index or --role picks another")
        async with cluster.client.open_exec(
            pod.obj, command or ["sh"], container=container, stdin=stdin, tty=tty
        ) as process:
            return await attach(process, stdin=stdin, tty=tty)

    raise typer.Exit(run(kubeconfig, context, namespace, execute))
