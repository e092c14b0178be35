"""Keeps an object that is being deleted until its job has saved how it ended.

The object has our finalizer from its creation, so this holds while no manager runs too.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Generic

from pydantic import ValidationError

from controller import Context, Controller, Event, Informer, Json, Key, Manager, Watch
from controller.errors import NotWatched, UnknownKind
from controller.meta import controller_of, is_controlled_by
from mappers.labels import OUTCOME_FINALIZER, labels_of
from reconcilers.jobs.adapter import R
from reconcilers.pods import is_terminating


def hold(obj: Json) -> None:
    """Call this on an object that is about to be created."""
    own = obj["metadata"].get("finalizers") or []
    if isinstance(own, list) and OUTCOME_FINALIZER not in own:
        obj["metadata"]["finalizers"] = [*own, OUTCOME_FINALIZER]


def is_held(obj: Json) -> bool:
    return is_terminating(obj) and OUTCOME_FINALIZER in obj["metadata"].get("finalizers", ())


class OutcomeFinalizer(Generic[R]):
    def __init__(
        self,
        manager: Manager,
        owner: type[R],
        owner_label: str,
        informers: Iterable[Informer],
        awaits: Callable[[R, Json], bool],
        jobs: Informer | None = None,
    ) -> None:
        """`awaits` says whether a job, as it is stored, has yet to learn an object's outcome.

        `jobs` is the informer of the owners, if that is not the one of the whole kind.
        """
        self._owner, self._owner_label, self._awaits = owner, owner_label, awaits
        self._informers = list(dict.fromkeys(informers))
        self._awaited: dict[Key, set[Key]] = {}  # by job
        watches = [
            Watch(informer, partial(_key_in, number), when=[self._is_ours_to_release])
            for number, informer in enumerate(self._informers)
        ]
        name = f"{owner.__name__.lower()}-outcomes"
        self._controller = Controller.for_keys(name, self._release, watches=watches, workers=8)
        manager.add(self._controller)
        self._jobs = jobs or manager.watch(owner)
        self._jobs.subscribe(self._on_job)

    def _is_ours_to_release(self, event: Event) -> bool:
        return bool(event.new and is_held(event.new) and self._job_name(event.new))

    def _job_name(self, obj: Json) -> str | None:
        """By its label, in case it was orphaned, or by its owner, in case it lost the label."""
        reference = controller_of(obj)
        is_ours = reference and reference.kind == self._owner.__name__
        return reference.name if reference and is_ours else labels_of(obj).get(self._owner_label)

    def _on_job(self, event: Event) -> None:
        for key in self._awaited.pop(event.key, ()):
            self._controller.enqueue(key)

    async def _release(self, key: Key, ctx: Context) -> None:
        number, _, name = key.name.partition("/")
        client, namespace = ctx.client, key.namespace
        with suppress(NotWatched, UnknownKind):  # another manager's, or gone with its CRD
            obj = await client.find(self._informers[int(number)], name, namespace=namespace)
            if obj is None or not is_held(obj) or not (job_name := self._job_name(obj)):
                return
            if await self._is_awaited(obj, Key(namespace, job_name), key, ctx):
                return
            await client.remove_finalizer(obj, OUTCOME_FINALIZER)

    async def _is_awaited(self, obj: Json, job_key: Key, key: Key, ctx: Context) -> bool:
        self._awaited.setdefault(job_key, set()).add(key)  # first, so that no event is missed
        is_awaited = False
        try:
            with suppress(UnknownKind):
                # The cache has this process's own writes, and those are what create an object.
                job = await ctx.client.find(self._jobs, job_key)
                if job and is_controlled_by(obj, job) and not is_terminating(job):
                    is_awaited = True  # also if our model rejects the job, until that is mended
                    with suppress(ValidationError):
                        is_awaited = self._awaits(self._owner.model_validate(job), obj)
        finally:
            if not is_awaited and (keys := self._awaited.get(job_key)) is not None:
                keys.discard(key)
                if not keys:
                    del self._awaited[job_key]
        return is_awaited


def _key_in(informer: int, obj: Json) -> list[Key]:
    key = Key.of(obj)
    return [Key(key.namespace, f"{informer}/{key.name}")]
