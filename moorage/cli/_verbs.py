"""The commands that act on jobs, which are chosen by name, by label or by state."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from moorage.cli._options import (
    ContextOption,
    JobNames,
    KubeconfigOption,
    NamespaceOption,
    SelectorOption,
    StateOption,
)

if TYPE_CHECKING:
    from moorage.cli._actions import Targets

SUMMARIES = {
    "abort": "Stop jobs for good, and keep their records.",
    "suspend": "Stop jobs' pods, and keep the jobs out of the queue until they are resumed.",
    "resume": "Put suspended jobs back in the queue.",
    "retry": "Submit finished jobs again. An array reruns only the indexes that did not succeed.",
}
_AllOption = Annotated[bool, Option("--all", help="Every job of the namespace.")]


def verb_command(
    ctx: typer.Context,
    names: JobNames = None,
    selector: SelectorOption = None,
    states: StateOption = None,
    everything: _AllOption = False,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """It serves each verb of `SUMMARIES`, since they take the same arguments."""
    targets = _targets(ctx, names, selector, states, everything)

    from moorage.cli._actions import ACTIONS
    from moorage.cli._connect import run

    run(kubeconfig, context, namespace, partial(ACTIONS[str(ctx.info_name)], targets=targets))


def delete_command(
    ctx: typer.Context,
    names: JobNames = None,
    selector: SelectorOption = None,
    states: StateOption = None,
    everything: _AllOption = False,
    no_wait: Annotated[
        bool, Option("--no-wait", help="Do not wait until the jobs are gone.")
    ] = False,
    namespace: NamespaceOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Remove jobs, with their pods and their records."""
    targets = _targets(ctx, names, selector, states, everything)

    from moorage.cli._actions import delete
    from moorage.cli._connect import run

    run(kubeconfig, context, namespace, partial(delete, targets=targets, wait=not no_wait))


def _targets(
    ctx: typer.Context,
    names: list[str] | None,
    selector: str | None,
    states: list[str] | None,
    everything: bool,
) -> "Targets":
    if selector is not None and not selector.strip():  # A shell's variable may have been unset.
        ctx.fail("-l is empty. For every job of the namespace, use --all.")
    if not (names or selector or states or everything):
        ctx.fail("Name the jobs, or choose them with -l, --state or --all.")
    if names and (selector or states or everything):
        ctx.fail("Name the jobs, or choose them with -l, --state or --all, and not both.")

    from moorage._jobs.filters import JobFilter
    from moorage.cli._actions import Targets

    return Targets(names or [], JobFilter.of(selector, states))
