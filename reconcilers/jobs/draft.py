"""A job with changes to its status that are not saved yet."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from controller import Condition, Context, Json, ObjectMeta, Resource
from controller.errors import Conflict, NotFound
from controller.meta import set_condition
from reconcilers.api.job import QueueStatus
from reconcilers.jobs.logs import SaveLogs

R = TypeVar("R", bound=Resource)
P = ParamSpec("P")


class Draft(Generic[R]):
    """Steps change the status freely, and `save` before any side effect that relies on the change.

    So transitions with nothing between them share one write, and a crash still never leaves the
    cluster ahead of the record. The job must have a `status`, with `conditions`.
    """

    save_logs: SaveLogs
    """Ask it before you delete pods or their owners. The framework sets it."""

    def __init__(self, obj: R, ctx: Context) -> None:
        self.ctx = ctx
        self._once_saved: list[Callable[[], None]] = []
        self._adopt(obj)

    def _adopt(self, obj: Any) -> None:
        self.obj: R = obj
        self._status = obj.status
        self._saved: Json = self._status.to_json(nulls=False)

    @property
    def now(self) -> float:
        return self.ctx.now().timestamp()

    def set_condition(self, type: str, status: bool, reason: str, message: str) -> None:
        set_condition(self._status.conditions, type, status, reason, message, now=self.ctx.now())

    def remove_conditions(self, *types: str) -> None:
        conditions: list[Condition] = self._status.conditions
        if any(condition.type in types for condition in conditions):
            self._status.conditions = [c for c in conditions if c.type not in types]

    def warn(self, reason: str, note: str) -> None:
        """Record an Event, once the change that it tells of is saved."""
        self.once_saved(self.ctx.events.warning, self.obj, reason, note)

    def once_saved(self, call: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        self._once_saved.append(partial(call, *args, **kwargs))

    def changes(self) -> Json:
        """As a merge patch of the status."""
        return _patch_between(self._saved, self._status.to_json(nulls=False))

    async def save(self) -> None:
        """Raises `Conflict` if the job has changed since it was read."""
        await self._write(self._status.to_json(nulls=False))
        while self._once_saved:
            self._once_saved.pop(0)()

    async def _write(self, wanted: Json) -> None:
        if changes := _patch_between(self._saved, wanted):
            answer = await self._patch({"status": changes}, "status")
            if answer.get("status") == wanted:
                self.obj.metadata.resource_version = answer["metadata"]["resourceVersion"]
                self._saved = wanted
            else:  # a schema or a webhook has changed what was sent
                self._adopt(self.obj.model_validate(answer, by_name=False))

    async def set_finalizers(self, finalizers: list[str]) -> None:
        if finalizers != self.obj.metadata.finalizers:
            await self.patch_metadata({"finalizers": finalizers})

    async def remove_finalizers(self, *names: str) -> None:
        await self.set_finalizers([f for f in self.obj.metadata.finalizers if f not in names])

    async def patch_metadata(self, patch: Json) -> None:
        answer = await self._patch({"metadata": patch})
        self.obj.metadata = ObjectMeta.model_validate(answer["metadata"])

    def _target(self) -> Json:
        """It is a dict, so that a write's answer is one too: to decode it is most of the cost."""
        obj, meta = self.obj, self.obj.metadata
        at = {
            "namespace": meta.namespace,
            "name": meta.name,
            "resourceVersion": meta.resource_version,
        }
        return {"apiVersion": obj.api_version, "kind": obj.kind, "metadata": at}

    async def _patch(self, patch: Json, subresource: str = "") -> Json:
        try:
            return await self.ctx.client.patch(
                self._target(), patch, subresource=subresource, if_unchanged=True
            )
        except NotFound as error:  # a deletion is as routine as any other change
            raise Conflict(str(error), code=409) from None


def status_of(job: Any) -> QueueStatus:
    status: QueueStatus = job.status
    return status


def _patch_between(old: Json, new: Json) -> Json:
    if old == new:
        return {}
    return {field: new.get(field) for field in old | new if new.get(field) != old.get(field)}
