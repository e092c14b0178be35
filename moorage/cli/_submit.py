"""The commands that take jobs from the user's files."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from moorage.cli._options import (
    CodeOption,
    ConfigOption,
    ContextOption,
    InputOption,
    InputsOption,
    KubeconfigOption,
    NamespaceOption,
    OutputOption,
    TaskOption,
)


def submit_command(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="YAML, JSON or a flytekit package; - is standard input."),
    ],
    priority: Annotated[
        int | None,
        Option(metavar="N", help="Higher goes first. It replaces the file's."),
    ] = None,
    wait: Annotated[
        bool, Option("--wait", help="Show progress, and exit with 0 only if all succeed.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Have the cluster check them, and create nothing.")
    ] = False,
    task: TaskOption = None,
    inputs: InputOption = None,
    inputs_file: InputsOption = None,
    code: CodeOption = None,
    output: OutputOption = None,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Queue the jobs in a file: all of them, or none."""
    if wait and dry_run:
        raise typer.BadParameter("--dry-run leaves nothing to wait for.", param_hint="--wait")
    if priority is not None and not -(2**31) <= priority < 2**31:
        raise typer.BadParameter("it must fit in 32 bits.", param_hint="--priority")

    from moorage._flyte import load
    from moorage._jobs.cluster import ClusterAccess, run
    from moorage._jobs.submit import submit
    from moorage._jobs.submit_output import show_submitted

    jobs = load(file, task=task, inputs=inputs or (), inputs_file=inputs_file, code=code)

    async def command(cluster: ClusterAccess) -> None:
        submitted = await submit(cluster, jobs, priority=priority, dry_run=dry_run)
        await show_submitted(cluster, submitted, dry_run=dry_run, wait=wait, output=output)

    run(kubeconfig, context, namespace, command)


def render_command(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="YAML, JSON or a flytekit package; - is standard input."),
    ],
    task: TaskOption = None,
    inputs: InputOption = None,
    inputs_file: InputsOption = None,
    code: CodeOption = None,
    config: ConfigOption = None,
    api_version: Annotated[
        list[str] | None,
        Option(
            metavar="GROUP/VERSION",
            help="The version that an operator serves, such as kubeflow.org/v1; repeatable.",
        ),
    ] = None,
) -> None:
    """Print what the jobs in a file would create. Needs no cluster."""
    from controller.manifests import to_yaml
    from moorage._flyte import load as load_jobs
    from moorage._jobs.screen import note
    from moorage._render import render
    from moorage.settings import load

    settings = load(config)
    documents = load_jobs(file, task=task, inputs=inputs or (), inputs_file=inputs_file, code=code)
    objects, notes = render(documents, settings, api_version or ())
    for text in notes:
        note(text)
    sys.stdout.write(to_yaml(objects))
