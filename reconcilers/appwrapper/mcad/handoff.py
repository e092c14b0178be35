"""MCAD's hand-off between clusters: the hub's status travels to the spoke in an annotation.

The annotation is there from a dispatch until that attempt is over. Whatever copies the AppWrapper,
our hub or an outside tool, also brings the status back.
"""

import orjson

from controller import TerminalError
from controller.logs import printable
from reconcilers.api.appwrapper import SERIALIZED_STATUS, AppWrapperStatus, Role
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.appwrapper.draft import StepTable, WrapperDraft


def hub_steps(dispatcher: StepTable) -> StepTable:
    """The hub's half: each of the dispatcher's steps first sets or removes the annotation."""

    async def step(draft: WrapperDraft) -> float | None:
        if draft.status.step == WrapperStep.DISPATCHING:
            await publish(draft)
        else:
            await draft.set_annotation(SERIALIZED_STATUS, None)
        return await dispatcher[draft.obj.position](draft)

    return dict.fromkeys(dispatcher, step)


async def publish(draft: WrapperDraft) -> None:
    draft.status.origin_uid = draft.obj.metadata.uid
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


async def receive(draft: WrapperDraft) -> None:
    """The spoke's half. As in MCAD, an AppWrapper that no hub has sent starts at once."""
    if (text := draft.obj.metadata.annotations.get(SERIALIZED_STATUS)) is not None:
        try:
            sent = parse(text)
        except ValueError as error:
            problem = (
                f"the annotation {SERIALIZED_STATUS} {printable(str(error))}, and a hand-off must "
                "be Running/dispatching: delete this copy, and let the hub send it again"
            )
            draft.ctx.events.warning(draft.obj, "BadHandOff", problem)
            raise TerminalError(problem) from None
        draft.copy_status(sent)
    draft.move(Role.RUNNER, WrapperState.RUNNING, WrapperStep.ACCEPTING)
