"""The hub's steps: send a copy to a spoke, mirror its status, and remove it.

An attempt is over only once its spoke has said that the copy is gone, or has left the settings.
Until then no other can begin, however long the spoke is out of reach.
"""

from controller import Cluster
from controller.errors import AlreadyExists, ApiError, Invalid
from mappers.labels import HUB
from reconcilers.api.appwrapper import AppWrapper, Role
from reconcilers.api.codes import CLUSTER_DOWN, WrapperState, WrapperStep
from reconcilers.api.job import QueueStatus
from reconcilers.appwrapper.draft import StepTable, WrapperDraft
from reconcilers.appwrapper.hub.spokes import Spokes, client_of, delete_volume_claims, is_copy
from reconcilers.appwrapper.items import wrapped_items
from reconcilers.appwrapper.mcad import handoff
from reconcilers.appwrapper.runner.steps import requeue_or_fail
from reconcilers.jobs import Remaining
from reconcilers.jobs.owned import is_transient
from reconcilers.jobs.teardown import delete_all

_HUB = Role.DISPATCHER
_ACTIVE = (WrapperState.RUNNING, WrapperState.FAILED)
# The fields that are not mirrored from a spoke, whose runner may be MCAD's and drop them.
_OURS = {"attempt", "cluster", "origin_uid", "resources_digest", "restarts"}
_OURS |= QueueStatus.model_fields.keys() - {"started", "remaining_pods", "requeue_reason"}


class Hub:
    def __init__(self, spokes: Spokes, dispatcher: StepTable) -> None:
        self._spokes = spokes
        self._dispatcher = dispatcher
        self._handoff = handoff.hub_steps(dispatcher)
        self.steps: StepTable = {
            **{(state, step): self._follow for state in _ACTIVE for step in WrapperStep if step},
            **{(state, WrapperStep.DELETED): self._withdraw for state in _ACTIVE},
            (WrapperState.RUNNING, WrapperStep.DISPATCHING): self._send,
            (WrapperState.COMPLETED, WrapperStep.IDLE): self._follow,
        }

    async def clean_up(self, draft: WrapperDraft) -> Remaining | None:
        state, step = draft.obj.position
        if (step or state == WrapperState.COMPLETED) and (left := await self._remove(draft)):
            return left
        items = wrapped_items(draft.obj, skip_unusable=True)
        names = [item.name for item in items if item.outlives_attempts]
        if names and (spoke := self._spoke(draft)):
            if self._is_down(draft, spoke):
                return Remaining()
            await delete_volume_claims(spoke, draft.obj, names)
        return None

    async def _send(self, draft: WrapperDraft) -> float | None:
        if (spoke := self._reachable_spoke(draft)) is None:
            return None
        await handoff.publish(draft)
        wrapper = draft.obj
        copy = await self._spokes.copy_of(wrapper)
        async with client_of(spoke) as client:
            try:
                await client.create(copy)
            except ApiError as error:
                if is_transient(error):
                    raise
                there = await self._find(wrapper, spoke, live=True)
                if not (there and is_copy(there, wrapper)):
                    if there and there.metadata.labels.get(HUB) == copy["metadata"]["labels"][HUB]:
                        return None  # it is an orphaned copy, whose removal will wake us
                    if isinstance(error, AlreadyExists) and not there:
                        raise
                    reason = f"the cluster {spoke.name} refused it: {error}"
                    requeue_or_fail(draft, reason, fatal=isinstance(error, Invalid))
                    return None
        return await self._dispatcher[wrapper.position](draft)

    async def _follow(self, draft: WrapperDraft) -> float | None:
        wrapper = draft.obj
        state, step = wrapper.position
        if (spoke := self._reachable_spoke(draft)) is None:
            return None
        async with client_of(spoke) as client:
            copy = await self._copy(wrapper, spoke, confirm=state != WrapperState.COMPLETED)
            recalled = (
                step == WrapperStep.DELETING and wrapper.status.transitions[-1].controller == _HUB
            )
            if copy and recalled and copy.position[0] != WrapperState.COMPLETED:
                await draft.save()
                if await delete_all(client, [copy.to_json()]):
                    return None
                copy = None
        if copy and _has_begun(copy) and not (recalled and copy.metadata.deletion_timestamp):
            own = () if copy.status.requeue_reason else ("requeue_reason",)
            draft.copy_status(copy.status, but={*_OURS, *own})
        elif copy is None and step == WrapperStep.DELETING:
            draft.move(Role.RUNNER, state, WrapperStep.DELETED)
        elif copy is None and state == WrapperState.RUNNING:
            requeue_or_fail(draft, f"its copy on {spoke.name} was deleted by someone else")
        return None

    async def _withdraw(self, draft: WrapperDraft) -> float | None:
        if left := await self._remove(draft):
            return left.wake
        return await self._handoff[draft.obj.position](draft)

    async def _remove(self, draft: WrapperDraft) -> Remaining | None:
        if (spoke := self._spoke(draft)) is None:
            draft.remove_conditions(CLUSTER_DOWN)
            return None
        if self._is_down(draft, spoke):
            return Remaining()
        await draft.save()  # the outcome must be on record before the copy goes
        async with client_of(spoke) as client:
            copy = await self._copy(draft.obj, spoke)
            left = copy and await delete_all(client, [copy.to_json()], if_unchanged=False)
        return Remaining() if left else None

    def _reachable_spoke(self, draft: WrapperDraft) -> Cluster | None:
        """If the spoke has left the settings, the administrator says that it is gone."""
        if spoke := self._spoke(draft):
            return None if self._is_down(draft, spoke) else spoke
        (state, step), name = draft.obj.position, draft.status.cluster
        draft.remove_conditions(CLUSTER_DOWN)
        # With no name it was dispatched before this was a hub, and is not ours to move.
        if name and step == WrapperStep.DELETING:
            draft.move(Role.RUNNER, state, WrapperStep.DELETED)
        elif name and state == WrapperState.RUNNING:
            draft.move(_HUB, state, WrapperStep.DELETING, f"the cluster {name} was removed")
        return None

    def _is_down(self, draft: WrapperDraft, spoke: Cluster) -> bool:
        """Each of its AppWrappers is woken when that changes."""
        if spoke.problem is None:
            draft.remove_conditions(CLUSTER_DOWN)
            return False
        matters = draft.status.step or draft.obj.metadata.deletion_timestamp
        if matters and spoke.name in self._spokes.known:
            message = f"the cluster {spoke.name} is down, so this status may be out of date"
            draft.set_condition(CLUSTER_DOWN, True, CLUSTER_DOWN, message)
        return True

    def _spoke(self, draft: WrapperDraft) -> Cluster | None:
        return self._spokes.clusters.get(draft.status.cluster or "")

    async def _copy(
        self, wrapper: AppWrapper, spoke: Cluster, *, confirm: bool = True
    ) -> AppWrapper | None:
        for live in (False, True) if confirm else (False,):
            copy = await self._find(wrapper, spoke, live=live)
            if copy and is_copy(copy, wrapper):
                return copy
        return None

    async def _find(self, wrapper: AppWrapper, spoke: Cluster, *, live: bool) -> AppWrapper | None:
        namespace, name = wrapper.key
        return await spoke.client.find(AppWrapper, name, namespace=namespace, live=live)


def _has_begun(copy: AppWrapper) -> bool:
    """A spoke with a dispatcher of its own queues the copy. To mirror that would send it again."""
    state, step = copy.position
    return state not in (WrapperState.NEW, WrapperState.PENDING) and step != WrapperStep.DISPATCHING
