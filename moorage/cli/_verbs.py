"""The commands that show jobs and act on them."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from moorage.cli._options import (
    NAME_HELP,
    ContextOption,
    JobName,
    KubeconfigOption,
    NamespaceOption,
    OutputOption,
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
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the queue, or how one job is doing and why."""
    if name is not None and everywhere:
        raise typer.BadParameter("a name needs one namespace. Use -n.", param_hint="-A")

    with nullcontext() if watch else _gc_paused():
        from moorage._jobs.cluster import run
        from moorage._jobs.status import show_all, show_one

        if name is None:
            command = partial(show_all, everywhere=everywhere, output=output, watch=watch)
        else:
            command = partial(show_one, name=name, output=output, watch=watch)
        run(kubeconfig, context, namespace, command)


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


def abort_command(
    names: Annotated[list[str], Argument(metavar="NAME", help=NAME_HELP, autocompletion=job_names)],
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Stop jobs. A Task keeps its record, an AppWrapper is deleted, and others are suspended."""
    from moorage._jobs.abort import abort
    from moorage._jobs.cluster import run

    run(kubeconfig, context, namespace, partial(abort, names=names))


def retry_command(
    name: JobName,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Submit a finished job again. An array reruns only the indexes that did not succeed."""
    from moorage._jobs.cluster import run
    from moorage._jobs.retry import retry

    run(kubeconfig, context, namespace, partial(retry, name=name))
