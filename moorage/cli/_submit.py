"""The commands that take jobs from the user's files."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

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

_WORDS = "moorage.words"
_UNDONE = "Nothing was submitted"
_NOT_UNDONE = "A part may have been submitted: see `moorage status`. To finish, submit it again"
_GOES_ON = "What was submitted goes on: `moorage abort` stops it"


class WordsAfterDashes(TyperCommand):
    """Keeps what follows `--` for the program, so that its first word is never taken for FILE."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_WORDS] = args[end + 1 :]
        try:
            return super().parse_args(ctx, args[:end])
        except typer.TyperException as error:
            # A near miss of one of our own flags, such as --gpu, gets that flag's name instead.
            is_near_miss = set(getattr(error, "possibilities", None) or ()) - {"--help"}
            if "--image" in args and end == len(args) and not is_near_miss:
                error.message += ". The program's own arguments go after --"
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- WORDS...]"]


def submit_command(
    ctx: typer.Context,
    file: Annotated[
        str | None,
        Argument(
            metavar="FILE",
            help="A script or a folder to send, with --image. "
            "Otherwise YAML, JSON or a flytekit package; - is standard input.",
        ),
    ] = None,
    # The names are spelt out, or typer would take a metavar such as NAME for the flag --NAME.
    image: Annotated[
        str | None, Option("--image", metavar="IMAGE", help="Run a script or a command in it.")
    ] = None,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="Default: the program's, with a random ending."),
    ] = None,
    gpus: Annotated[int | None, Option(metavar="N", min=0, help="For each node.")] = None,
    cpus: Annotated[str | None, Option(metavar="N", help="For each node, as in 4 or 0.5.")] = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="For each node, as in 16Gi.")] = None,
    nodes: Annotated[
        int | None, Option(metavar="N", min=1, help="Run it on so many, with torchrun.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="LIMIT", help="For each attempt, as in 90m, 2d or 1:30:00.")
    ] = None,
    retries: Annotated[
        int | None, Option(metavar="N", min=0, help="Further attempts after it fails.")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="NAME[=VALUE]", help="A variable, by default as it is here; repeatable."),
    ] = None,
    after: Annotated[
        list[str] | None, Option(metavar="NAME", help="A Task that must succeed first; repeatable.")
    ] = None,
    sweep: Annotated[
        Path | None,
        Option(metavar="FILE", help="Run it for each set of parameters in CSV, JSON or YAML."),
    ] = None,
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
    """Queue a script, a command, or all of the jobs in a file.

    \b
    moorage submit train.py --image IMAGE --gpus 8 -- --lr 0.1
    moorage submit --image IMAGE -- nvidia-smi -L
    moorage submit train.yaml
    """
    words = ctx.meta[_WORDS]
    if not (file or words):
        ctx.fail("Name a script or a file of jobs, or write a command after --")
    if wait and dry_run:
        raise typer.BadParameter("--dry-run leaves nothing to wait for.", param_hint="--wait")
    if priority is not None and not -(2**31) <= priority < 2**31:
        raise typer.BadParameter("it must fit in 32 bits.", param_hint="--priority")

    from moorage._flags import TaskFlags, is_program, task_of, with_sweep
    from moorage._flyte import load
    from moorage._jobs.screen import note
    from moorage._jobs.submit import submit
    from moorage.cli._connect import run
    from moorage.cli._interrupts import cancel_on_signal
    from moorage.cli._submit_output import show_submitted
    from moorage.client._client import AsyncClient, cluster_of

    flags = TaskFlags(image, name, gpus, cpus, memory, nodes, time, retries, env, after)
    if nodes and sweep:
        raise typer.BadParameter("each member of a sweep is one pod.", param_hint="--nodes")
    if is_written := is_program(file, words, flags) or Path(str(file)).is_dir():
        if task or inputs or inputs_file or code:
            ctx.fail("--task, --input, --inputs and --code are only for a flytekit package")
        document, notes = task_of(file, words, flags, priority)
        jobs = [document]
    else:
        jobs = load(str(file), task=task, inputs=inputs or (), inputs_file=inputs_file, code=code)
        notes = []
    if sweep:
        jobs, more = with_sweep(jobs, sweep)
        notes += more
    written = [each.obj for each in jobs] if dry_run and (is_written or sweep) else []
    for text in notes:
        note(text)

    async def command(client: AsyncClient) -> None:
        cluster = cluster_of(client)
        with cancel_on_signal(stopped=_UNDONE, abandoned=_NOT_UNDONE):
            submitted = await submit(cluster, jobs, priority=priority, dry_run=dry_run)
        with cancel_on_signal(stopped=_GOES_ON, abandoned=_GOES_ON):
            await show_submitted(
                cluster, submitted, dry_run=dry_run, wait=wait, output=output, written=written
            )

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
