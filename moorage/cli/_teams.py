"""The commands that show what teams have and use."""

from functools import partial
from typing import Annotated, Literal

from typer import Option

from moorage.cli._options import ContextOption, KubeconfigOption, NamespaceOption


def queues_command(
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", metavar="NAME", help="Show only this namespace's queue."),
    ] = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show each team's use against its guarantee."""
    from moorage._jobs.queues import show_queues
    from moorage.cli._connect import run
    from moorage.client._client import cluster_of

    run(kubeconfig, context, namespace, lambda client: show_queues(cluster_of(client)))


def usage_command(
    since: Annotated[
        str,
        Option(metavar="WHEN", help="Such as 7d, 36h or 2026-01-31. Whole UTC days count."),
    ] = "30d",
    output: Annotated[
        Literal["json", "csv"] | None,
        Option("--output", "-o", metavar="json|csv", help="For a script or a spreadsheet."),
    ] = None,
    everywhere: Annotated[
        bool, Option("--all-namespaces", "-A", help="List every namespace.")
    ] = False,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the GPU-hours, CPU-hours and GiB-hours that were used."""
    import time

    from moorage._jobs.usage import first_day, show_usage
    from moorage.cli._connect import run
    from moorage.client._client import cluster_of

    day = first_day(since, time.time())
    command = partial(show_usage, since=day, everywhere=everywhere, output=output)
    run(kubeconfig, context, namespace, lambda client: command(cluster_of(client)))
