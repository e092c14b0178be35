"""The command that prints logs."""

from typing import Annotated

from typer import Exit, Option

from moorage.cli._options import ContextOption, JobName, KubeconfigOption, NamespaceOption


def logs_command(
    name: JobName,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Wait for more, until the job ends.")
    ] = False,
    tail: Annotated[
        int | None, Option(min=0, metavar="N", help="Only the last N lines of each pod.")
    ] = None,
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
    from moorage._jobs.cluster import ClusterAccess, run
    from moorage._jobs.log_output import print_logs
    from moorage._jobs.logs import read_logs
    from moorage._jobs.pods import LogSelection

    async def command(cluster: ClusterAccess) -> bool:
        job, selection = await cluster.find(name), LogSelection(attempt, index, role)
        entries = read_logs(cluster, job, selection, follow=follow, tail=tail)
        return await print_logs(entries, flush=follow)

    if not run(kubeconfig, context, namespace, command):
        raise Exit(1)
