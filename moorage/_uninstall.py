"""`moorage uninstall`. It does the manager's part of a deletion itself, so none need be running.

Every step can be repeated, so an interrupted run is finished by the next.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal, TypeAlias

import anyio

from controller import Client, Connection, Json, Key, Kind
from controller.errors import Conflict, Error, Forbidden, NotFound, UnknownKind
from mappers.labels import TASK
from moorage import manifests
from moorage._install import is_successors, title
from moorage._jobs.kinds import KINDS, view_of
from moorage.settings import Settings
from reconcilers.api.appwrapper import DISPATCHER_FINALIZER, LEGACY_FINALIZER, RUNNER_FINALIZER
from reconcilers.api.codes import WrapperState
from reconcilers.pods import POD, is_terminating
from reconcilers.task import remote
from reconcilers.task.array import finalizer
from reconcilers.task.array.config import FINALIZER

Fate: TypeAlias = Literal["delete", "keep"] | None
"""Of what unfinished jobs have created. None means that there must be no such job."""

_OURS = (DISPATCHER_FINALIZER, RUNNER_FINALIZER, LEGACY_FINALIZER, remote.FINALIZER)
_PATIENCE_S = 180  # with no progress. The garbage collector takes 30 s to learn of a new CRD
_POLL_S = 0.25
_WRITES_AT_ONCE = 16
_MOST_NAMED = 5


async def uninstall(connection: Connection, fate: Fate, say: Callable[[str], None]) -> None:
    async with Client(connection, name="moorage") as client:
        try:
            await _Removal(client, fate, say).run()
        except Forbidden as error:
            raise Error(
                f"cannot uninstall: {error}\nUse an administrator's --kubeconfig."
            ) from None


class _Removal:
    def __init__(self, client: Client, fate: Fate, say: Callable[[str], None]) -> None:
        self._client, self._fate, self._say = client, fate, say
        self._kinds: list[Kind] = []

    async def run(self) -> None:
        crds = [each for each in await self._present(manifests.crds()) if self._is_ours(each)]
        served = {(each["spec"]["group"], each["spec"]["names"]["kind"]) for each in crds}
        self._kinds = [kind for kind in KINDS if (kind.group, kind.name) in served]
        guards = await self._present([*manifests.tenant_roles(), *manifests.policy(Settings())])

        # Jobs go before their CRDs: the collector cannot follow an owner whose kind is unknown.
        await _until_none(self._remove_jobs)
        await _each(crds, self._delete)

        async def remaining_crds() -> list[Json]:
            await _each(await self._jobs(), self._release)  # submitted at the last moment
            return await self._present(crds)

        await _until_none(remaining_crds)
        await self._release_pods()
        for guard in guards:  # last, so that no job ever gets in unchecked
            await self._delete(guard)
        for each in (*crds, *guards):
            self._say(f"{title(each)} is removed")
        if not crds and not guards:
            self._say("Moorage is not installed")

    def _is_ours(self, crd: Json) -> bool:
        labels = crd["metadata"].get("labels") or {}
        if manifests.LABELS.items() <= labels.items() and not is_successors(crd):
            return True
        self._say(f"{title(crd)} stays, with its objects: Moorage did not install it")
        return False

    async def _remove_jobs(self) -> list[Json]:
        jobs = await self._jobs()
        untouched = [job for job in jobs if not is_terminating(job)]
        if self._fate is None and (unfinished := [j for j in untouched if view_of(j).is_active]):
            raise Error(
                f"jobs are still queued or running: {_some(unfinished)}.\n"
                "Wait for them, or pass --jobs delete to stop them, or --jobs keep to leave "
                "their pods running."
            )
        # Those that wait go first, or a manager would start them in the room that others leave.
        untouched.sort(key=lambda job: view_of(job).summary.state == WrapperState.RUNNING)
        await _each(untouched, self._delete_job)
        # Only now: a manager puts its finalizers back on a job that is not being deleted.
        await _each(list(filter(is_terminating, jobs)), self._release)
        if jobs:
            await self._release_pods()
        return jobs

    async def _delete_job(self, job: Json) -> None:
        """Either way the job stays until the collector has dealt with what it owns."""
        keep = self._fate == "keep"
        await self._client.delete(job, propagation="Orphan" if keep else "Foreground")

    async def _release(self, job: Json) -> None:
        await self._client.remove_finalizer(job, *_OURS)

    async def _release_pods(self) -> None:
        """Flyte's own pods have a finalizer of the same name, but not our label."""
        pods = await self._client.list(POD, labels=TASK)
        held = [pod for pod in pods if FINALIZER in pod["metadata"].get("finalizers", ())]
        await _each(held, lambda pod: finalizer.remove(pod, self._client))

    async def _jobs(self) -> list[Json]:
        jobs: list[Json] = []
        for kind in self._kinds:
            with suppress(UnknownKind, NotFound):
                jobs += await self._client.list(kind)
        return jobs

    async def _present(self, objects: list[Json]) -> list[Json]:
        present = []
        for each in objects:
            kind = Kind(each["apiVersion"], each["kind"])
            with suppress(UnknownKind):
                if found := await self._client.find(kind, each["metadata"]["name"]):
                    present.append(found)
        return present

    async def _delete(self, obj: Json) -> None:
        await self._client.delete(obj, missing_ok=True)


async def _each(objects: list[Json], write: Callable[[Json], Awaitable[None]]) -> None:
    async def attempt(obj: Json) -> None:
        with suppress(Conflict, NotFound, UnknownKind):  # the next round sees what became of it
            await write(obj)

    for start in range(0, len(objects), _WRITES_AT_ONCE):
        await asyncio.gather(*map(attempt, objects[start : start + _WRITES_AT_ONCE]))


async def _until_none(one_round: Callable[[], Awaitable[list[Json]]]) -> None:
    fewest, deadline = None, 0.0
    while left := await one_round():
        if fewest is None or len(left) < fewest:
            fewest, deadline = len(left), anyio.current_time() + _PATIENCE_S
        elif anyio.current_time() > deadline:
            holders = sorted({f for each in left for f in each["metadata"].get("finalizers", ())})
            raise Error(
                f"still there after {_PATIENCE_S} s: {_some(left)}, held by {', '.join(holders)}.\n"
                "Look for pods that cannot stop and for other controllers' finalizers, then run "
                "this again."
            )
        await anyio.sleep(_POLL_S)


def _some(objects: list[Json]) -> str:
    named = ", ".join(f"{each['kind']} {Key.of(each)}" for each in objects[:_MOST_NAMED])
    more = len(objects) - _MOST_NAMED
    return f"{named} and {more} more" if more > 0 else named
