"""The spec of a new Task that does what a finished one left undone. Pure."""

from controller import Json
from reconcilers.api import ranges
from reconcilers.api.task import MOST_EARLIER_TASKS, Task
from reconcilers.task import attempts
from reconcilers.task.array.config import ArrayConfig, plugin
from reconcilers.task.array.tally import End, Tally


def spec_of_retry(task: Task) -> Json:
    """Raises ValueError if there is nothing left to do, and `BadSpec`."""
    spec = task.spec.to_json()
    for field in ("abort", "suspend", "after"):
        spec.pop(field, None)
    if task.unmet_dependencies:  # A dependency that was met stays met, even if that Task is gone.
        spec["after"] = task.unmet_dependencies
    if plugin.name not in spec or task.status.array is None:
        return spec
    config: ArrayConfig = attempts.config_of(plugin, task)
    tally = Tally(config.size, task.status.array)
    if not (left := tally.without_successes(config.selection())):
        raise ValueError("every index has succeeded")
    spec[plugin.name]["indexes"] = ranges.show(left)
    if task.spec.data and task.spec.data.outputs:
        earlier = [task.metadata.uid, *(task.spec.data.earlier_tasks or ())]
        if len(earlier) > MOST_EARLIER_TASKS:
            raise ValueError(f"it has been retried {MOST_EARLIER_TASKS} times, which is the limit")
        spec["data"]["earlierTasks"] = earlier
    if config.min_successes is not None:
        owed = config.min_successes - tally.counts[End.SUCCEEDED]
        spec[plugin.name]["minSuccesses"] = max(owed, 1)
    return spec
