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
    """Print the logs of a job's pods, also of deleted ones. Exits with 1 if some are gone."""
    from moorage.cli._connect import run
    from moorage.cli._log_output import print_logs
    from moorage.client import AsyncClient

    async def command(client: AsyncClient) -> bool:
        job = await client.get(name)
        entries = job.stream_logs(follow=follow, attempt=attempt, index=index, role=role, tail=tail)
        return await print_logs(entries, flush=follow)

    if not run(kubeconfig, context, namespace, command):
        raise Exit(1)
