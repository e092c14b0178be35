"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import sys
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from moorage.cli import _logs, _manager, _setup, _submit, _teams, _verbs

__all__ = ["main"]


def main() -> None:
    app = typer.Typer(
        cls=_Root,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # They would print local variables, even credentials.
        rich_markup_mode=None,
    )
    app.callback()(_moorage)
    app.command("submit")(_submit.submit_command)
    app.command("status")(_verbs.status_command)
    app.command("logs")(_logs.logs_command)
    app.command("abort")(_verbs.abort_command)
    app.command("retry")(_verbs.retry_command)
    app.command("queues")(_teams.queues_command)
    app.command("usage")(_teams.usage_command)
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
    """typer imports pydantic to convert an absent switch, unless its default is already a bool.

    These switches are read before any command's `--help`, and that import would double its time.
    """

    def get_params(self, ctx: Any) -> list[Any]:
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
