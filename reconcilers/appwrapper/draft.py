"""An AppWrapper with changes to its status that are not saved yet."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from controller import Context, Json
from controller.meta import set_condition
from reconcilers.appwrapper.api import AppWrapper, Role, State, Step, Transition

_TRANSITIONS_KEPT = 20  # MCAD's
LONGEST_REASON = 1024  # characters; twenty of them stay far below the limit on an object's size


class Draft:
    """Steps change `status` freely, and `save` before any side effect that relies on the change.

    So transitions with nothing between them share one write, and a crash still never leaves the
    cluster ahead of the record.
    """

    def __init__(self, wrapper: AppWrapper, ctx: Context) -> None:
        self.ctx = ctx
        self._warnings: list[tuple[str, str]] = []
        self._adopt(wrapper)

    def _adopt(self, wrapper: AppWrapper) -> None:
        self.wrapper, self.status = wrapper, wrapper.status
        self._saved = self.status.to_json(nulls=False)

    @property
    def now(self) -> float:
        return self.ctx.now().timestamp()

    def move(self, by: Role, state: str, step: str = Step.IDLE, reason: str = "") -> None:
        status, reason = self.status, reason[:LONGEST_REASON]
        status.state, status.step = state, step or None
        status.canrun = state == State.RUNNING
        status.restarts = status.restarts  # MCAD's schema requires it, so 0 is written too
        transition = Transition(
            time=self.ctx.now(),
            controller=by,
            state=state,
            step=step or None,
            reason=reason or None,
        )
        status.transitions = [*status.transitions, transition][-_TRANSITIONS_KEPT:]
        status.transition_count = (status.transition_count or 0) + 1

    def explain(self, type: str, holds: bool, reason: str, message: str) -> None:
        set_condition(self.status.conditions, type, holds, reason, message, now=self.ctx.now())

    def retract(self, *types: str) -> None:
        if any(condition.type in types for condition in self.status.conditions):
            self.status.conditions = [c for c in self.status.conditions if c.type not in types]

    def warn(self, reason: str, note: str) -> None:
        """Record an Event, once the change that it tells of is saved."""
        self._warnings.append((reason, note))

    def changes(self) -> Json:
        """As a merge patch of the status."""
        current = self.status.to_json(nulls=False)
        return {
            field: current.get(field)
            for field in {**self._saved, **current}
            if current.get(field) != self._saved.get(field)
        }

    async def save(self) -> None:
        """Raises `Conflict` if the AppWrapper has changed since we decided all this."""
        if changes := self.changes():
            patch = self.ctx.client.patch
            self._adopt(
                await patch(
                    self.wrapper, {"status": changes}, subresource="status", if_unchanged=True
                )
            )
        while self._warnings:
            self.ctx.events.warning(self.wrapper, *self._warnings.pop(0))

    async def set_finalizers(self, finalizers: list[str]) -> None:
        if finalizers != self.wrapper.metadata.finalizers:
            patch = {"metadata": {"finalizers": finalizers}}
            answer = await self.ctx.client.patch(self.wrapper, patch, if_unchanged=True)
            self.wrapper.metadata = answer.metadata


Steps: TypeAlias = dict[tuple[str, str], Callable[[Draft], Awaitable[float | None]]]
"""What a role does in each state and step: it moves on, or returns when to be woken, if ever."""
