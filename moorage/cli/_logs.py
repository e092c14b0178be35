"""The command that prints logs."""

from functools import partial
from typing import Annotated

from typer import Option

from moorage.cli._options import ContextOption, JobName, KubeconfigOption, NamespaceOption


def logs_command(
    name: JobName,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Wait for more, until the job ends.")
    ] = False,
    attempt: Annotated[
        int | None, Option(min=0, metavar="N", help="As status numbers them. Default: the latest.")
    ] = None,
    index: Annotated[
        int | None, Option(min=0, metavar="N", help="One member of an array or an Indexed Job.")
    ] = None,
    role: Annotated[
        str | None, Option(metavar="NAME", help="Such as worker or head, or a container's name.")
    ] = None,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Print the logs of a job's pods."""
    from moorage._jobs.cluster import run
    from moorage._jobs.logs import logs
    from moorage._jobs.pods import LogSelection

    command = partial(logs, name=name, selection=LogSelection(attempt, index, role), follow=follow)
    run(kubeconfig, context, namespace, command)
