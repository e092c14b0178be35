"""Keeps the queue's claims equal to what one plugin's Tasks ask for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pydantic import ValidationError

from controller import Event, Json, Key
from reconcilers.admission import Admit, Claim, Decision, Queue, Shape, Stage
from reconcilers.api.codes import TaskStep
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Task
from reconcilers.task import attempts
from reconcilers.task.plugin import Attempt
from reconcilers.task.site import Site
from reconcilers.times import seconds


class _Held(NamedTuple):
    claim: Claim
    base_template: Json | None
    """The one input of the shape that can change within an attempt."""


class Claims:
    def __init__(self, queue: Queue, site: Site, wake: Callable[[Key, Decision], None]) -> None:
        self._queue = queue
        self._site = site
        self._wake = wake
        self._held: dict[Key, _Held] = {}
        self._uids: dict[Key, str] = {}

    def on_event(self, event: Event) -> None:
        """Of a Task. A reconcile that is under way when it goes must not revive its claim."""
        held = self._held.get(event.key)
        waits = held is not None and held.claim.stage is Stage.WAITING
        if event.new is None or (waits and not is_readable(event.new)):
            self._uids.pop(event.key, None)
            self.drop(event.key)
        else:
            self._uids[event.key] = event.new["metadata"]["uid"]

    def decision(self, task: Task) -> Decision | None:
        return self._queue.decision(_id(task))

    def wait(self, attempt: Attempt) -> None:
        """Raises `BadSpec`."""
        task, held = attempt.task, self._held.get(attempt.task.key)
        if held and (held.claim.id, held.base_template) == (_id(task), attempt.base_template):
            shape = held.claim.shape
        else:
            shape = self._shape(attempt)
        created = seconds(task.metadata.creation_timestamp)
        last = task.status.attempts[-1] if task.status.attempts else None
        claim = replace(
            _claim(task, shape, Stage.WAITING), since=seconds(last.end_time) if last else created
        )
        if last and last.error and (pause := _pause(task, last.error.code)):
            claim = replace(claim, not_before=claim.since + pause)
        self._put(task, _Held(claim, attempt.base_template))

    async def update(self, task: Task) -> None:
        """For a Task that holds room, or has just stopped waiting for it."""
        held = self._held.get(task.key)
        if task.status.step == TaskStep.READING:  # its pods count for as long as they run
            self.drop(task.key)
            return
        if not task.status.step:
            if task.finished or (held and held.claim.id != _id(task)):
                self.drop(task.key)
            return
        shape = (
            held.claim.shape if held and held.claim.id == _id(task) else await self._recover(task)
        )
        stage = Stage.RELEASING if task.status.step == TaskStep.STOPPING else Stage.ADMITTED
        self._put(task, _Held(_claim(task, shape, stage), None))

    def drop(self, key: Key) -> None:
        if held := self._held.pop(key, None):
            self._queue.drop(held.claim.id)

    async def _recover(self, task: Task) -> Shape:
        """After a restart. If it can no longer be built, its pods still count by themselves."""
        try:
            kind = await self._site.served(task)
            return self._shape(await self._site.attempt(task, kind)) if kind else Shape()
        except BadSpec:
            return Shape()

    def _shape(self, attempt: Attempt) -> Shape:
        plugin = self._site.plugin
        return attempts.shape(plugin, attempts.build(plugin, attempt), self._queue.settings)

    def _put(self, task: Task, held: _Held) -> None:
        if self._uids.get(task.key) != task.metadata.uid:
            return
        if task.key in self._held and self._held[task.key].claim.id != held.claim.id:
            self.drop(task.key)
        self._held[task.key] = held
        self._queue.put(held.claim, partial(self._wake, task.key))


class Unqueued:
    """In place of `Claims`, for Tasks that take no room here."""

    def decision(self, task: Task) -> Decision | None:
        return None if task.status.step else Admit()

    def on_event(self, event: Event) -> None: ...
    def wait(self, attempt: Attempt) -> None: ...
    async def update(self, task: Task) -> None: ...
    def drop(self, key: Key) -> None: ...


def is_readable(task: Json) -> bool:
    """If not, it could not use an admission, and would keep that room from others."""
    try:
        Task.model_validate(task)
    except ValidationError:  # its reconcile reports this
        return False
    return True


def _pause(task: Task, code: str) -> float:
    """After an attempt that ended with this error, and would end so again at once."""
    if code == "RuntimeFailure":
        return attempts.pause_after_refusals(task.status.user_failures or 0)
    stranded = code == "Stranded" and (task.status.strandings or 0) > 1
    return attempts.LONGEST_PAUSE_S if stranded else 0.0


def _id(task: Task) -> Key:
    return Key(task.metadata.namespace, task.run)


def _claim(task: Task, shape: Shape, stage: Stage) -> Claim:
    status = task.status
    return Claim(
        id=_id(task),
        title=f"Task {task.key}",
        shape=shape,
        stage=stage,
        priority=task.spec.priority or 0,
        created=seconds(task.metadata.creation_timestamp),
        uid=task.metadata.uid,
        since=seconds(
            status.attempts[-1].end_time if stage is Stage.RELEASING else status.start_time
        ),
        holding_since=seconds(status.hold_timestamp) or None,
    )
