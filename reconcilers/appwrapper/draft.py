"""An AppWrapper with changes to its status that are not saved yet."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeAlias

from reconcilers.api.appwrapper import AppWrapper, AppWrapperStatus, Role, Transition
from reconcilers.api.codes import FAILED, PENDING, WrapperState, WrapperStep
from reconcilers.jobs import Draft

_TRANSITIONS_KEPT = 20  # MCAD's
LONGEST_REASON = 1024  # characters; twenty of them stay far below the limit on an object's size


class WrapperDraft(Draft[AppWrapper]):
    @property
    def status(self) -> AppWrapperStatus:
        return self.obj.status

    def move(self, by: Role, state: str, step: str = WrapperStep.IDLE, reason: str = "") -> None:
        status, why = self.status, reason[:LONGEST_REASON] or None
        status.state, status.step = state, step or None
        self.set_v1_fields()
        status.restarts = status.restarts  # MCAD's schema requires it, so 0 is written too
        now = self.ctx.now()
        move = Transition(time=now, controller=by, state=state, step=status.step, reason=why)
        status.transitions = [*status.transitions, move][-_TRANSITIONS_KEPT:]
        status.transition_count = (status.transition_count or 0) + 1

    def fail_as_dispatcher(self, reason: str, message: str) -> None:
        """The runner then deletes what the attempt has created, if one is under way."""
        step = WrapperStep.DELETING if self.status.step else WrapperStep.IDLE
        if step:
            self.status.requeue_timestamp = self.ctx.now()
        else:
            self.remove_conditions(PENDING)
        self.move(Role.DISPATCHER, WrapperState.FAILED, step, message)
        self.set_condition(FAILED, True, reason, message)

    def set_v1_fields(self) -> None:
        status = self.status
        status.canrun, status.queuejobstate = status.state == WrapperState.RUNNING, status.state

    def copy_status(self, status: AppWrapperStatus, *, but: Collection[str] = ()) -> None:
        """Take the status that it has on another cluster."""
        for field in AppWrapperStatus.model_fields.keys() - but:
            if (value := getattr(status, field)) != getattr(self.status, field):
                setattr(self.status, field, value)

    async def set_annotation(self, key: str, value: str | None) -> None:
        if value != self.obj.metadata.annotations.get(key):
            await self.patch_metadata({"annotations": {key: value}})


StepTable: TypeAlias = dict[tuple[str, str], Callable[[WrapperDraft], Awaitable[float | None]]]
"""What a role does in each state and step: it moves on, or returns when to be woken, if ever."""
