"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import sys
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from moorage.cli import _dashboard, _exec, _logs, _manager, _setup, _status, _submit, _teams, _verbs

__all__ = ["main"]

# What the users of Slurm, PBS, LSF, SkyPilot, Docker and kubectl type for each of our commands.
_OTHER_NAMES = {
    "submit": "sbatch srun qsub bsub launch apply create",
    "status": "ls list ps get describe show info jobs queue squeue sacct scontrol qstat bjobs wait",
    "logs": "log tail output bpeek",
    "exec": "ssh shell attach sattach",
    "abort": "cancel kill stop terminate scancel qdel bkill",
    "suspend": "pause hold stop qhold bstop",
    "resume": "unpause unsuspend release continue qrls bresume",
    "retry": "rerun restart requeue resubmit",
    "delete": "rm remove del down",
    "queues": "queue quota sinfo sshare bqueues",
    "usage": "sacct sreport top",
    "dashboard": "ui web sview",
}


def main() -> None:
    app = typer.Typer(
        cls=_Root,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # They would print local variables, even credentials.
        rich_markup_mode=None,
    )
    app.callback()(_moorage)
    app.command("submit", cls=_submit.WordsAfterDashes)(_submit.submit_command)
    app.command("status")(_status.status_command)
    app.command("logs")(_logs.logs_command)
    app.command("exec")(_exec.exec_command)
    for verb, summary in _verbs.SUMMARIES.items():
        app.command(verb, help=summary)(_verbs.verb_command)
    app.command("delete")(_verbs.delete_command)
    app.command("queues")(_teams.queues_command)
    app.command("usage")(_teams.usage_command)
    app.command("dashboard")(_dashboard.dashboard_command)
    app.command("run", cls=_manager.GoFlags)(_manager.run_command)
    app.command("install")(_setup.install_command)
    app.command("uninstall")(_setup.uninstall_command)
    app.command("manifests")(_setup.manifests_command)
    app.command("render")(_submit.render_command)
    app.command("sandbox")(_setup.sandbox_command)
    app.command("demo")(_setup.demo_command)
    try:
        app(prog_name="moorage")
    except Exception as error:
        from controller.errors import Error
        from controller.logs import printable

        if not isinstance(error, Error):
            raise  # This is a defect of ours, and the traceback is the best report.
        sys.exit("moorage: " + "\n  ".join(map(printable, str(error).split("\n"))))


class _Root(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        meant = [command for command, names in _OTHER_NAMES.items() if args[0] in names.split()]
        if meant and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {' or '.join(map(repr, meant))}?")
        return super().resolve_command(ctx, args)

    def get_params(self, ctx: Any) -> list[Any]:
        """typer imports pydantic to convert an absent switch, unless its default is a bool.

        These switches are read before any command's `--help`, whose time that import would double.
        """
        switches = super().get_params(ctx)
        for switch in switches:
            switch.default = False
        return switches


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("moorage", version("moorage"))
        raise typer.Exit


def _moorage(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Runs batch jobs on Kubernetes: queued, admitted as a gang, and requeued when they fail."""
