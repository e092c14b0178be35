"""An array's files in the data store. While the store is down, the array is out of the queue."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from reconcilers.task.array.members import Member, MemberState
from reconcilers.task.array.state import ArrayState
from reconcilers.task.data.files import STORE_RETRY_S, AttemptResult, TaskFiles, was_stopped
from reconcilers.task.data.locations import Locations
from reconcilers.task.data.store import StoreDown
from reconcilers.task.phases import Phase
from reconcilers.task.plugin import Attempt

if TYPE_CHECKING:
    from reconcilers.task.data.array_outputs import OutputCollector


def needs_no_files(member: Member) -> bool:
    """Whether no file could change its result. Its pod may still run, so it must not wait."""
    return member.unread is not None and was_stopped(member.unread)


class ArrayFiles:
    """No method raises `StoreDown`. It sets `outage`, and `stage` finds out when that is over."""

    def __init__(self, task_files: TaskFiles, state: ArrayState) -> None:
        self._task_files, self._state = task_files, state
        self._selection = state.config.selection()
        self._staged: Attempt | None = None
        self._collector: OutputCollector | None = None
        self.outage = ""
        self.retry_at = 0.0

    @property
    def ready(self) -> bool:
        return self._staged is not None

    async def stage(self, now: float) -> None:
        if not self.ready and now >= self.retry_at:
            try:
                self._staged = await self._task_files.write_inputs(self._state.array)
                self.outage = ""
            except StoreDown as error:
                self._down(error, now)

    async def prepare(self, member: Member, now: float) -> bool:
        """Once only: after a create whose answer was lost, the files may be its pod's."""
        if self._staged and not member.has_files_prepared:
            try:
                attempt = replace(member.attempt, inputs=self._staged.inputs)
                member.attempt, member.has_files_prepared = (
                    await self._task_files.prepare(attempt),
                    True,
                )
            except StoreDown as error:
                self._down(error, now)
        return member.has_files_prepared

    async def read(self, member: Member, now: float) -> None:
        assert member.unread
        phase = member.unread if needs_no_files(member) else None
        try:
            if self.ready:
                phase = await self._task_files.member_result(member.attempt, member.unread)
        except StoreDown as error:
            self._down(error, now)
        if phase and member.state is MemberState.READING:
            self._state.record_result(member, phase, now)

    async def conclude(self, phase: Phase, now: float) -> AttemptResult | None:
        """Write the array's own outputs.pb or error.pb. None if that is not done yet."""
        if not self._task_files.has_results or not (
            phase.failed or self._task_files.declared_outputs
        ):
            return AttemptResult(phase)
        if not self.ready:
            return None
        from reconcilers.task.data.array_outputs import OutputCollector

        array, size = self._state.array, self._state.config.size
        try:
            if phase.failed:
                await self._task_files.write_error(Locations(array).prefix, phase)
                return AttemptResult(phase)
            if self._collector is None:
                self._collector = OutputCollector(self._task_files, array, size, self._sources)
            return await self._collector.step()
        except StoreDown as error:
            self._down(error, now)
            return None

    def _sources(self, index: int) -> Sequence[str]:
        task, spans = self._state.array.task, self._selection
        if index in spans[bisect_right(spans, index, key=lambda span: span.start) - 1]:
            return [task.metadata.uid] if self._state.tally.has_succeeded(index) else []
        return (task.spec.data and task.spec.data.earlier_tasks) or []

    def _down(self, error: StoreDown, now: float) -> None:
        self.outage = self.outage or str(error)  # its text varies, and each change is a write
        self._staged, self.retry_at = None, now + STORE_RETRY_S
