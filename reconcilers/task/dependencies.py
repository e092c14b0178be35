"""`spec.after`: keeps a Task out of the queue until the Tasks before it have succeeded."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from controller import Event, Json, Key, Manager
from reconcilers.api.codes import DEPENDENCIES_MET, TaskPhase, WaitReason
from reconcilers.api.summary import TASK, summarize, unmet_dependencies
from reconcilers.api.task import Task
from reconcilers.task.cache import watch_tasks
from reconcilers.task.draft import TaskDraft
from reconcilers.task.phases import Phase

_FAILED, _CYCLE = "DependencyFailed", "DependencyCycle"
_MOST_NAMED = 5


class _Outcome(NamedTuple):
    failure: str | None
    """None for a success."""


class Dependencies:
    """Knows, from events, which Tasks wait for which."""

    def __init__(self, manager: Manager, wake: Callable[[Key], None]) -> None:
        self._client, self._wake = manager.client, wake
        self._awaited: dict[Key, list[Key]] = {}
        self._dependents: dict[Key, set[Key]] = {}
        # A Task may end and be deleted before its dependents are reconciled.
        self._outcomes: dict[Key, dict[Key, _Outcome]] = {}
        watch_tasks(manager).subscribe(self._on_task)

    async def follow(self, draft: TaskDraft) -> Phase | None:
        """Records what has been met, and shows what has not. Returns a failure, if there is one."""
        task, status, missing = draft.obj, draft.status, []
        for name in task.unmet_dependencies:
            key = Key(task.metadata.namespace, name)
            found = await self._client.find(TASK, key)
            outcome = self._outcomes.get(task.key, {}).get(key) or _outcome_of(found)
            if outcome and outcome.failure:
                return Phase.permanent(_FAILED, outcome.failure)
            if outcome:
                status.met_dependencies = [*(status.met_dependencies or ()), name]
            elif found is None:
                missing.append(name)
        if not (unmet := task.unmet_dependencies):
            draft.set_condition(DEPENDENCIES_MET, True, "Succeeded", "")
            return None
        # Only a new Task can close a cycle.
        if status.phase is None and (cycle := self._cycle_through(task.key)):
            path = " after ".join(key.name for key in cycle)
            return Phase.permanent(_CYCLE, f"spec.after forms a cycle ({path}): remove one name")
        message = _why_it_waits(unmet, missing)
        draft.set_condition(DEPENDENCIES_MET, False, "NotFound" if missing else "Waiting", message)
        if task.spec.suspend:
            draft.suspend(task.metadata.name)
        else:
            draft.show(TaskPhase.QUEUED, message, WaitReason.DEPENDENCY)
        return None

    def delays_expiry(self, task: Task) -> bool:
        """A finished Task must outlast its time to live until its dependents have its outcome."""
        return task.key in self._dependents

    def _cycle_through(self, start: Key) -> list[Key]:
        """The shortest, from `start` back to it. It is empty if there is none."""
        # Without this, each Task of a chain that is submitted from its end would walk all of it.
        if not any(each in self._awaited for each in self._awaited.get(start, ())):
            return []
        awaits, frontier = dict[Key, Key](), deque([start])
        while frontier and start not in awaits:
            awaited = frontier.popleft()
            for dependent in self._dependents.get(awaited, set()).difference(awaits):
                awaits[dependent] = awaited
                frontier.append(dependent)
        if start not in awaits:
            return []
        cycle = [start, awaits[start]]
        while cycle[-1] != start:
            cycle.append(awaits[cycle[-1]])
        return cycle

    def _on_task(self, event: Event) -> None:
        key, task = event.key, event.new
        if event.old and task and event.old["metadata"]["uid"] != task["metadata"]["uid"]:
            self._index(key, None)
        self._index(key, task)
        if key not in self._dependents:
            return
        outcome = _outcome_of(task or event.old)
        if outcome or not (task and event.old):
            for dependent in self._dependents[key]:
                if outcome:
                    self._outcomes.setdefault(dependent, {}).setdefault(key, outcome)
                self._wake(dependent)

    def _index(self, key: Key, task: Json | None) -> None:
        before = self._awaited.pop(key, [])
        if task and (names := unmet_dependencies(task)) and not summarize(task).finished:
            self._awaited[key] = [Key(key.namespace, name) for name in names]
        else:
            self._outcomes.pop(key, None)
        for awaited in before:
            self._dependents[awaited].discard(key)
        for awaited in self._awaited.get(key, ()):
            self._dependents.setdefault(awaited, set()).add(key)
        for awaited in before:
            if not self._dependents[awaited]:
                del self._dependents[awaited]
                self._wake(awaited)


def _outcome_of(task: Json | None) -> _Outcome | None:
    if task is None or not (summary := summarize(task)).finished:
        return None
    if summary.succeeded:
        return _Outcome(None)
    error, name = task["status"].get("error") or {}, task["metadata"]["name"]
    if summary.state == TaskPhase.ABORTED:
        return _Outcome(f"the Task {name} was aborted")
    if error.get("code") == _FAILED:  # Every Task down a chain names the first cause.
        return _Outcome(error["message"])
    return _Outcome(f"the Task {name} failed: {task['status'].get('message', '')}")


def _why_it_waits(unmet: list[str], missing: list[str]) -> str:
    if missing:
        verb = "does" if len(missing) == 1 else "do"
        return (
            f"waits for {_in_words(missing)}, which {verb} not exist in this namespace: "
            "submit that, or delete this Task and correct spec.after"
        )
    return f"waits for {_in_words(unmet)} to succeed"


def _in_words(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"the Task{'s' * (len(names) > 1)} {', '.join(names[:_MOST_NAMED])}{more}"
