"""`moorage uninstall`. It does the manager's part of a deletion itself, so it needs no manager.

Every step can be repeated, so an interrupted run is finished by the next.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Literal, TypeAlias

import anyio

from controller import Client, Connection, Json, Key, Kind
from controller.errors import Conflict, Error, Forbidden, NotFound, UnknownKind
from mappers.labels import OUTCOME_FINALIZER, RUN, TASK
from moorage import manifests, wiring
from moorage._install import is_kueue_appwrapper_crd, title
from moorage._jobs.kinds import KINDS, view_of
from moorage._ungate import ADVICE, open_all_gates
from moorage._unqueue import unqueue_all
from moorage.settings import Settings
from reconcilers.api.appwrapper import DISPATCHER_FINALIZER, LEGACY_FINALIZER, RUNNER_FINALIZER
from reconcilers.api.codes import WrapperState
from reconcilers.pods import POD, is_terminating
from reconcilers.task import remote
from reconcilers.task.array import finalizer
from reconcilers.task.array.config import FINALIZER
from reconcilers.task.data import code

UnfinishedJobs: TypeAlias = Literal["delete", "keep"] | None
"""What to do with the objects of unfinished jobs. With None, there must be no such job."""

_OUR_FINALIZERS = (
    DISPATCHER_FINALIZER,
    RUNNER_FINALIZER,
    LEGACY_FINALIZER,
    remote.FINALIZER,
    code.FINALIZER,
    OUTCOME_FINALIZER,
)
_STALL_TIMEOUT_S = 180  # The garbage collector takes 30 s to learn of a new CRD.
_POLL_S = 0.25
_WRITES_AT_ONCE = 16
_MOST_NAMED = 5


async def uninstall(
    connection: Connection, unfinished_jobs: UnfinishedJobs, say: Callable[[str], None]
) -> None:
    async with Client(connection, name="moorage") as client:
        try:
            await _Removal(client, unfinished_jobs, say).run()
        except Forbidden as error:
            raise Error(
                f"cannot uninstall: {error}\nUse an administrator's --kubeconfig."
            ) from None


class _Removal:
    def __init__(
        self, client: Client, unfinished_jobs: UnfinishedJobs, say: Callable[[str], None]
    ) -> None:
        self._client, self._unfinished_jobs, self._say = client, unfinished_jobs, say
        self._kinds: list[Kind] = []

    async def run(self) -> None:
        crds = [each for each in await self._present(manifests.crds()) if self._is_ours(each)]
        served = {(each["spec"]["group"], each["spec"]["names"]["kind"]) for each in crds}
        self._kinds = [kind for kind in KINDS if (kind.group, kind.name) in served]
        configuration = manifests.webhook(Settings())[-1]
        access_rules = await self._present(
            [*manifests.tenant_roles(), configuration, *manifests.policy(Settings())]
        )

        # Jobs go before their CRDs: the collector cannot follow an owner whose kind is unknown.
        await _until_none(self._remove_jobs)
        await _write_each(crds, self._delete)

        async def remaining_crds() -> list[Json]:
            # A job may have been submitted at the last moment.
            await _write_each(await self._jobs(), self._remove_finalizers)
            return await self._present(crds)

        await _until_none(remaining_crds)
        await self._release_objects()
        for rule in access_rules:  # These go after the CRDs, so that no job ever skips the policy.
            await self._delete(rule)
        for each in (*crds, *access_rules):
            self._say(f"{title(each)} is removed")
        if not crds and not access_rules:
            self._say("Moorage is not installed")
        async for line in unqueue_all(self._client):
            self._say(line)
        still_gated = await open_all_gates(self._client, wiring.optional_kinds(Settings()))
        for each in still_gated:
            self._say(f"{each['kind']} {Key.of(each)} keeps the placement gate in its template")
        if still_gated:
            self._say(ADVICE)

    def _is_ours(self, crd: Json) -> bool:
        labels = crd["metadata"].get("labels") or {}
        if manifests.LABELS.items() <= labels.items() and not is_kueue_appwrapper_crd(crd):
            return True
        self._say(f"{title(crd)} stays, with its objects: Moorage did not install it")
        return False

    async def _remove_jobs(self) -> list[Json]:
        jobs = await self._jobs()
        untouched = [job for job in jobs if not is_terminating(job)]
        if self._unfinished_jobs is None and (
            unfinished := [j for j in untouched if view_of(j).is_active]
        ):
            raise Error(
                f"jobs are still queued or running: {_list_some(unfinished)}.\n"
                "Wait for them, or pass --jobs delete to stop them, or --jobs keep to leave "
                "their pods running."
            )
        # Waiting jobs go first. Otherwise a manager would start them as the others free nodes.
        untouched.sort(key=lambda job: view_of(job).summary.state == WrapperState.RUNNING)
        await _write_each(untouched, self._delete_job)
        # Finalizers go only after the deletion, since a manager would otherwise put them back.
        await _write_each(list(filter(is_terminating, jobs)), self._remove_finalizers)
        if jobs:
            await self._release_objects()
        return jobs

    async def _delete_job(self, job: Json) -> None:
        """Either way the job stays until the collector has dealt with what it owns."""
        keep = self._unfinished_jobs == "keep"
        await self._client.delete(job, propagation="Orphan" if keep else "Foreground")

    async def _remove_finalizers(self, job: Json) -> None:
        await self._client.remove_finalizer(job, *_OUR_FINALIZERS)

    async def _release_objects(self) -> None:
        """Flyte's own pods have a finalizer of the same name, but not our label."""
        pods = await self._client.list(POD, labels=TASK)
        held = [pod for pod in pods if FINALIZER in pod["metadata"].get("finalizers", ())]
        await _write_each(held, lambda pod: finalizer.remove(pod, self._client))
        for kind in dict.fromkeys(wiring.optional_kinds(Settings())):
            with suppress(UnknownKind):
                await _until_none(partial(self._release_outcomes, kind))

    async def _release_outcomes(self, kind: Kind) -> list[Json]:
        objects = await self._client.list(kind, labels=RUN)
        held = [o for o in objects if OUTCOME_FINALIZER in o["metadata"].get("finalizers", ())]
        await _write_each(held, self._remove_finalizers)
        return held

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


async def _write_each(objects: list[Json], write: Callable[[Json], Awaitable[None]]) -> None:
    async def attempt(obj: Json) -> None:
        with suppress(Conflict, NotFound, UnknownKind):  # The next round reads the object again.
            await write(obj)

    for start in range(0, len(objects), _WRITES_AT_ONCE):
        await asyncio.gather(*map(attempt, objects[start : start + _WRITES_AT_ONCE]))


async def _until_none(one_round: Callable[[], Awaitable[list[Json]]]) -> None:
    fewest, deadline = None, 0.0
    while left := await one_round():
        if fewest is None or len(left) < fewest:
            fewest, deadline = len(left), anyio.current_time() + _STALL_TIMEOUT_S
        elif anyio.current_time() > deadline:
            holders = sorted({f for each in left for f in each["metadata"].get("finalizers", ())})
            raise Error(
                f"still there after {_STALL_TIMEOUT_S} s: {_list_some(left)}, "
                f"held by {', '.join(holders)}.\n"
                "Look for pods that cannot stop and for other controllers' finalizers, then run "
                "this again."
            )
        await anyio.sleep(_POLL_S)


def _list_some(objects: list[Json]) -> str:
    named = ", ".join(f"{each['kind']} {Key.of(each)}" for each in objects[:_MOST_NAMED])
    more = len(objects) - _MOST_NAMED
    return f"{named} and {more} more" if more > 0 else named
