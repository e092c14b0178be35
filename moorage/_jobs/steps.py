"""Checks the `spec.after` of a file's Tasks."""

from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from controller import Client, Key
from controller.errors import ConfigError, Forbidden
from moorage._jobs.submission import Submission
from reconcilers.api.summary import TASK

_AFTER = "spec", "after"


def refuse_cycles(submissions: Sequence[Submission]) -> None:
    tasks = _by_key(submissions)
    try:
        TopologicalSorter({key: _earlier(each) for key, each in tasks.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        problem = f"makes a cycle: {' after '.join(key.name for key in cycle)}. Remove one of these"
        raise ConfigError(tasks[cycle[0]].document.mistake(_AFTER, problem)) from None


async def unknown_names(client: Client, submissions: Sequence[Submission]) -> list[str]:
    """Returns a note for each name that neither the file nor the cluster has."""
    known, notes = _by_key(submissions), []
    named = {key: each for each in submissions for key in _earlier(each) if key not in known}
    for key, each in named.items():
        with suppress(Forbidden, ValueError):
            if not await client.find(TASK, key.name, namespace=key.namespace):
                problem = f"names {key.name}, but there is no such Task in {key.namespace}"
                fix = f"{each.document.title} waits until there is one, and it has succeeded"
                notes.append(each.document.mistake(_AFTER, f"{problem}: {fix}"))
    return notes


def _by_key(submissions: Sequence[Submission]) -> dict[Key, Submission]:
    return {Key.of(each.obj): each for each in submissions if each.is_task and each.name}


def _earlier(submission: Submission) -> list[Key]:
    names = submission.obj["spec"].get("after", ()) if submission.is_task else ()
    return [Key(submission.namespace, name) for name in names]
