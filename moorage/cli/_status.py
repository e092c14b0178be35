"""The command that shows jobs."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer
from typer import Argument, Option

from moorage.cli._options import (
    NAME_HELP,
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
    OutputOption,
    SelectorOption,
    StateOption,
    job_names,
)


def status_command(
    name: Annotated[
        str | None, Argument(metavar="NAME", help=NAME_HELP, autocompletion=job_names)
    ] = None,
    watch: Annotated[
        bool, Option("--watch", "-w", help="Go on until Ctrl-C, or until the named job ends.")
    ] = False,
    output: OutputOption = None,
    everywhere: Annotated[
        bool, Option("--all-namespaces", "-A", help="List the jobs of every namespace.")
    ] = False,
    selector: SelectorOption = None,
    states: StateOption = None,
    no_fold: Annotated[
        bool, Option("--no-fold", help="Give each job a line, however many are alike.")
    ] = False,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the queue, or how one job is doing and why."""
    if name is not None and everywhere:
        raise typer.BadParameter("a name needs one namespace. Use -n.", param_hint="-A")
    if name is not None and (selector is not None or states):
        raise typer.BadParameter("give a name, or -l and --state, and not both.")

    with nullcontext() if watch else _gc_paused():
        from moorage._jobs.filters import JobFilter
        from moorage._jobs.status import show_all, show_one
        from moorage.cli._connect import run
        from moorage.client._client import AsyncClient, cluster_of
        from moorage.client._job import last_view

        wanted = JobFilter.of(selector, states)

        async def show(client: AsyncClient) -> None:
            cluster = cluster_of(client)
            if name is None:
                await show_all(
                    cluster,
                    wanted,
                    everywhere=everywhere,
                    output=output,
                    watch=watch,
                    fold=not no_fold,
                )
            else:
                await show_one(
                    cluster, last_view(await client.get(name)), output=output, watch=watch
                )

        run(kubeconfig, context, namespace, show)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would scan thousands of jobs often and free nothing."""
    gc.disable()
    atexit.register(gc.freeze)  # Without this, the collector would scan them again at exit.
    try:
        yield
    finally:
        # This moves all objects to the oldest generation, so the next allocation scans none.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
