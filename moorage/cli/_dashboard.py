"""The command that shows the cluster in a browser."""

from functools import partial
from typing import Annotated

from typer import Option

from moorage.cli._options import ContextOption, KubeconfigOption


def dashboard_command(
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="On loopback. Default: any free one.")
    ] = 0,
    no_open: Annotated[
        bool, Option("--no-open", help="Print the address, and start no browser.")
    ] = False,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Show only its jobs. Default: all that you may list, or else the context's.",
        ),
    ] = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the GPUs, the queue and the jobs in a browser, until Ctrl-C."""
    import signal

    from moorage._dashboard import serve
    from moorage.cli._connect import run

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up, as on Ctrl-C.
    run(kubeconfig, context, namespace, partial(serve, port=port, open_browser=not no_open))
