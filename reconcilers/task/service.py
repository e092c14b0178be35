"""Creates and deletes the Service of an attempt, for a plugin that declares one."""

from controller import Json
from controller.errors import ApiError
from reconcilers.api.task import Task
from reconcilers.task import attempts
from reconcilers.task.executor import Executor
from reconcilers.task.phases import Phase
from reconcilers.task.plugin import Attempt
from reconcilers.task.refusals import refusal


async def create(executor: Executor, attempt: Attempt) -> Phase | None:
    """Returns what a refusal means. It comes before the object, so no pod runs without it."""
    for service in attempts.services(executor.plugin, attempt):
        try:
            await executor.client.create(service, owner=attempt.task if executor.is_local else None)
        except ApiError as error:
            if await _find(executor, attempt.task) is None:  # else it was created before a restart
                return refusal(error, service)
    return None


async def delete(executor: Executor, task: Task) -> None:
    """Otherwise it would count against a quota of Services for as long as the Task is kept."""
    if executor.plugin.service and (service := await _find(executor, task)):
        await executor.client.delete(service, missing_ok=True)


async def _find(executor: Executor, task: Task) -> Json | None:
    name, namespace = attempts.object_name(task, executor.plugin), task.metadata.namespace
    found = await executor.client.find(attempts.SERVICE, name, namespace=namespace, live=True)
    return found if found and executor.owns(found, task) else None
