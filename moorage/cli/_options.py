"""The options and arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="Settings, as YAML or JSON.")]
KubeconfigOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config, then the pod's account."),
]
ContextOption = Annotated[str | None, Option(metavar="NAME", help="Default: the current context.")]
TaskOption = Annotated[
    str | None,
    Option("--task", metavar="NAME", help="Which task of a flytekit package, if it has several."),
]
InputOption = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=VALUE", help="An input of a flytekit task; repeatable."),
]
InputsOption = Annotated[
    str | None,
    Option("--inputs", metavar="FILE", help="Its inputs, as YAML, JSON or an inputs.pb."),
]
CodeOption = Annotated[
    str | None,
    Option("--code", metavar="URI", help="Where pods find the code of a --fast package."),
]
NamespaceOption = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="Default: the context's.")
]
OutputOption = Annotated[
    Literal["json", "yaml"] | None,
    Option("--output", "-o", metavar="json|yaml", help="Print the objects instead."),
]
SelectorOption = Annotated[
    str | None,
    Option("--selector", "-l", metavar="LABELS", help="The jobs with these labels, such as a=b."),
]
StateOption = Annotated[
    list[str] | None,
    Option("--state", metavar="STATE", help="The jobs in these states, such as queued,running."),
]
NAME_HELP = "A job, or KIND/NAME such as task/train or job/train."


def job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    from controller.errors import Error
    from moorage._jobs.cluster import names
    from moorage.cli._connect import run
    from moorage.client._client import cluster_of

    kubeconfig, context, namespace = map(ctx.params.get, ("kubeconfig", "context", "namespace"))
    try:
        found = run(
            Path(kubeconfig) if kubeconfig else None,
            context,
            namespace,
            lambda client: names(cluster_of(client)),
        )
    except Error:  # A message would land in the middle of the line that is being typed.
        return []
    return [name for name in found if name.startswith(incomplete)]


JobName = Annotated[str, Argument(metavar="NAME", help=NAME_HELP, autocompletion=job_names)]
JobNames = Annotated[
    list[str] | None, Argument(metavar="[NAME]...", help=NAME_HELP, autocompletion=job_names)
]
