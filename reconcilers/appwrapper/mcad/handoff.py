"""MCAD's hand-off between clusters: the hub's status travels to the spoke in an annotation.

The annotation is there from a dispatch until that attempt is over. Whatever copies the AppWrapper,
our hub or an outside tool, also brings the status back.
"""

import orjson

from controller import TerminalError
from controller.logs import printable
from reconcilers.api.appwrapper import SERIALIZED_STATUS, AppWrapperStatus, Role
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.appwrapper.draft import Draft, Steps


class HandOff:
    """The hub's half. It wraps the dispatcher's steps."""

    def __init__(self, dispatcher: Steps) -> None:
        self._dispatcher = dispatcher
        self.steps: Steps = {
            (WrapperState.RUNNING, WrapperStep.DISPATCHING): self._send,
            (WrapperState.RUNNING, WrapperStep.DELETED): self._withdraw,
            (WrapperState.FAILED, WrapperStep.DELETED): self._withdraw,
        }

    async def _send(self, draft: Draft) -> float | None:
        await publish(draft)
        return await self._dispatcher[draft.wrapper.position](draft)

    async def _withdraw(self, draft: Draft) -> float | None:
        await draft.set_annotation(SERIALIZED_STATUS, None)
        return await self._dispatcher[draft.wrapper.position](draft)


async def publish(draft: Draft) -> None:
    draft.status.origin_uid = draft.wrapper.metadata.uid
    await draft.save()
    status = orjson.dumps(draft.status.to_json(nulls=False)).decode()
    await draft.set_annotation(SERIALIZED_STATUS, status)


def parse(text: str) -> AppWrapperStatus:
    """Raises ValueError, with what the annotation is instead."""
    try:
        sent = AppWrapperStatus.model_validate_json(text)
        orjson.dumps(sent.to_json())  # the model takes numbers and times that cannot be written
    except (ValueError, orjson.JSONEncodeError):
        raise ValueError("is not a status") from None
    if (sent.state, sent.step) != (WrapperState.RUNNING, WrapperStep.DISPATCHING):
        raise ValueError(f"is {sent.state or ''}/{sent.step or ''}"[:100])
    return sent


async def receive(draft: Draft) -> None:
    """The spoke's half. As in MCAD, an AppWrapper that no hub has sent starts at once."""
    if (text := draft.wrapper.metadata.annotations.get(SERIALIZED_STATUS)) is not None:
        try:
            sent = parse(text)
        except ValueError as error:
            problem = (
                f"the annotation {SERIALIZED_STATUS} {printable(str(error))}, and a hand-off must "
                "be Running/dispatching: delete this copy, and let the hub send it again"
            )
            draft.ctx.events.warning(draft.wrapper, "BadHandOff", problem)
            raise TerminalError(problem) from None
        draft.assume(sent)
    draft.move(Role.RUNNER, WrapperState.RUNNING, WrapperStep.ACCEPTING)
