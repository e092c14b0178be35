"""The variables that every container of a Task is given."""

import os

from controller import Json
from reconcilers.api.task import TaskIdentity
from reconcilers.task.data.placeholders import escape
from reconcilers.task.plugin import Attempt


def environment(attempt: Attempt) -> list[Json]:
    """Later entries win. Only the administrator's defaults can refer to a variable as `$(NAME)`."""
    settings = attempt.settings.pod
    copied = {
        name: os.environ[source]
        for name, source in settings.default_env_vars_from_env.items()
        if source in os.environ
    }
    literal = [*_flyte_variables(attempt).items(), *sorted((attempt.task.spec.env or {}).items())]
    pairs = [
        *((name, escape(value)) for name, value in literal),
        *sorted(settings.default_env_vars.items()),
        *((name, escape(value)) for name, value in sorted(copied.items())),
    ]
    return [{"name": name, "value": value} for name, value in pairs]


def without_overridden(env: list[Json]) -> list[Json]:
    """Keep the last entry of each name: a CRD that keys the list by name refuses a repeated one."""
    kept: list[Json | None] = []
    places: dict[str, int] = {}
    for entry in env:
        name, value = entry["name"], entry.get("value", "")
        if name in places and "$(" not in value:
            kept[places[name]] = entry  # it keeps the earlier place, ahead of any reference to it
            continue
        if name in places and f"$({name})" not in value:  # PATH=$(PATH):/more needs both
            kept[places[name]] = None
        places[name] = len(kept)
        kept.append(entry)
    return [entry for entry in kept if entry]


def _flyte_variables(attempt: Attempt) -> dict[str, str]:
    name, identity = attempt.task.metadata.name, attempt.task.spec.identity or TaskIdentity()
    task = {
        "PROJECT": identity.project,
        "DOMAIN": identity.domain,
        "NAME": identity.name or name,
        "VERSION": identity.version,
    }
    variables = {
        "FLYTE_INTERNAL_EXECUTION_WORKFLOW": identity.workflow,
        "FLYTE_INTERNAL_EXECUTION_ID": name,
        "FLYTE_INTERNAL_EXECUTION_PROJECT": identity.project,
        "FLYTE_INTERNAL_EXECUTION_DOMAIN": identity.domain,
        "FLYTE_ATTEMPT_NUMBER": str(attempt.number),
        **{f"FLYTE_INTERNAL_TASK_{part}": value for part, value in task.items()},
        **{f"FLYTE_INTERNAL_{part}": value for part, value in task.items()},
        "FLYTE_FAIL_ON_ERROR": "true",  # without this, a flytekit task that raises exits with 0
    }
    return {name: value for name, value in variables.items() if value}
