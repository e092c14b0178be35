"""An object with changes to its status that are not saved yet."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from controller import Condition, Context, Json, Resource
from controller.errors import Conflict, NotFound
from controller.meta import set_condition

R = TypeVar("R", bound=Resource)
P = ParamSpec("P")


class Draft(Generic[R]):
    """Steps change the status freely, and `save` before any side effect that relies on the change.

    So transitions with nothing between them share one write, and a crash still never leaves the
    cluster ahead of the record. The object must have a `status`, with `conditions`.
    """

    def __init__(self, obj: R, ctx: Context) -> None:
        self.ctx = ctx
        self._warnings: list[tuple[str, str]] = []
        self._once_saved: list[Callable[[], None]] = []
        self._adopt(obj)

    def _adopt(self, obj: Any) -> None:
        self.obj: R = obj
        self._status = obj.status
        self._saved: Json = self._status.to_json(nulls=False)

    @property
    def now(self) -> float:
        return self.ctx.now().timestamp()

    def explain(self, type: str, holds: bool, reason: str, message: str) -> None:
        set_condition(self._status.conditions, type, holds, reason, message, now=self.ctx.now())

    def retract(self, *types: str) -> None:
        conditions: list[Condition] = self._status.conditions
        if any(condition.type in types for condition in conditions):
            self._status.conditions = [c for c in conditions if c.type not in types]

    def warn(self, reason: str, note: str) -> None:
        """Record an Event, once the change that it tells of is saved."""
        self._warnings.append((reason, note))

    def once_saved(self, count: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        self._once_saved.append(partial(count, *args, **kwargs))

    def changes(self) -> Json:
        """As a merge patch of the status."""
        return _patch_between(self._saved, self._status.to_json(nulls=False))

    async def save(self) -> None:
        """Raises `Conflict` if the object has changed since we decided all this."""
        wanted = self._status.to_json(nulls=False)
        if changes := _patch_between(self._saved, wanted):
            try:
                answer = await self._patch({"status": changes}, "status")
            except NotFound as error:  # as routine as any other change
                raise Conflict(str(error), code=409) from None
            if answer.get("status") == wanted:
                self.obj.metadata.resource_version = answer["metadata"]["resourceVersion"]
                self._saved = wanted
            else:  # a schema or a webhook has had its say
                self._adopt(self.obj.model_validate(answer, by_name=False))
        while self._warnings:
            self.ctx.events.warning(self.obj, *self._warnings.pop(0))
        while self._once_saved:
            self._once_saved.pop(0)()

    async def _patch(self, patch: Json, subresource: str = "") -> Json:
        """The target is a dict, so that the answer is one too: to decode it is most of the cost."""
        obj, meta = self.obj, self.obj.metadata
        at = {
            "namespace": meta.namespace,
            "name": meta.name,
            "resourceVersion": meta.resource_version,
        }
        target = {"apiVersion": obj.api_version, "kind": obj.kind, "metadata": at}
        return await self.ctx.client.patch(
            target, patch, subresource=subresource, if_unchanged=True
        )


def _patch_between(old: Json, new: Json) -> Json:
    if old == new:
        return {}
    return {field: new.get(field) for field in old | new if new.get(field) != old.get(field)}
