"""Has the API server try what a job would create, since only it has those objects' rules."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress

from controller import Client, Json, Kind
from controller._yaml import KeyPath
from controller.errors import AlreadyExists, ApiError, Error, Forbidden, UnknownKind
from moorage._jobs.refusals import explain
from moorage._jobs.submission import Submission
from reconcilers.admission import VOLUME_CLAIM
from reconcilers.api.codes import WaitReason
from reconcilers.jobs.checks import AttemptObjects, obstacle_of_pod, sample_pod
from reconcilers.jobs.obstacles import Obstacle, obstacle_of
from reconcilers.jobs.owned import describe
from reconcilers.pods import POD
from reconcilers.workloads import pod_sets

# Only the manager may create what has no place in the queue of its own.
_OUR_POLICY = "ValidatingAdmissionPolicy 'moorage-queued"
_SAMPLE = re.compile(r'Pod "dry-run-\w*"')
_LACKING = "FieldValueNotFound", "FieldValueRequired"
_NAME_THE_TEMPLATE = (
    "Add it to spec.volumes, or name the PodTemplate that has it in spec.podTemplateName"
)


class IncompletePod(Error):
    """A Task's pod lacks a part, which only the manager's default PodTemplate could supply."""


async def obstacles(client: Client, job: Submission, *, may_lack_parts: bool) -> list[Obstacle]:
    """Returns what the job would wait for. Raises `Error` for what would fail it.

    `may_lack_parts` is for a Task whose PodTemplate the user may not read.
    """
    if not job.is_job:
        return []
    found = []
    for path, obj in (job.children or {(): job.obj}).items():
        attempt = AttemptObjects(job.namespace, [obj], pod_sets(obj), is_built_by_us=job.is_task)
        async for obstacle, error in _refusals(client, attempt, is_job=obj is job.obj):
            if not obstacle.is_permanent:
                found.append(obstacle)
            elif isinstance(error, ApiError) and not (may_lack_parts and _only_lacks(error)):
                raise _mistake(job, path, error)
    return list(dict.fromkeys(found + await _missing_claims(client, job)))


async def _refusals(
    client: Client, attempt: AttemptObjects, *, is_job: bool
) -> AsyncIterator[tuple[Obstacle, Error | None]]:
    """Asks what the manager's own check will ask."""
    (obj,) = attempt.objects
    if attempt.is_built_by_us:
        # The object's form depends on its operator's version, so only its pods are tried.
        kind = Kind(obj["apiVersion"], obj["kind"])
        try:
            await client.resolve(Kind(f"{kind.group}/*", kind.name) if kind.group else kind)
        except UnknownKind as unknown:
            yield Obstacle(WaitReason.MISSING_CRD, f"{unknown}"), unknown
    elif not is_job:
        error = await _refusal(client, obj)
        if isinstance(error, AlreadyExists) and obj["kind"] != VOLUME_CLAIM.name:
            yield Obstacle(WaitReason.REFUSED, f"{describe(obj)} already exists"), error
        elif obstacle := obstacle_of(error, describe(obj)):
            yield obstacle, error
    if attempt.is_built_by_us or obj["kind"] != POD.name:
        for pod_set in attempt.pod_sets:
            error = await _refusal(client, sample_pod(pod_set, attempt))
            if obstacle := obstacle_of_pod(error, pod_set, attempt):
                yield obstacle, error


async def _refusal(client: Client, obj: Json) -> Error | None:
    try:
        await client.create(obj, dry_run=True, strict=True)
    except (ApiError, UnknownKind) as error:
        return None if _OUR_POLICY in str(error) else error
    return None


def _only_lacks(error: ApiError) -> bool:
    causes = error.details.get("causes") or [{}]
    return all(each.get("reason") in _LACKING for each in causes)


def _mistake(job: Submission, path: KeyPath, error: ApiError) -> Error:
    message = _SAMPLE.sub("its pod", explain(job.document, path, error))
    if not (job.is_task and _only_lacks(error)):
        return Error(message)
    return IncompletePod(message + f"\n{_NAME_THE_TEMPLATE}" * ("volumeMounts" in message))


async def _missing_claims(client: Client, job: Submission) -> list[Obstacle]:
    objects, missing = list(job.children.values()) or [job.obj], []
    sets = (each for obj in objects for each in pod_sets(obj) if not each.is_guessed)
    own = {obj["metadata"].get("name") for obj in objects if obj["kind"] == VOLUME_CLAIM.name}
    for name in sorted({name for each in sets for name in each.claims} - own):
        with suppress(Forbidden, ValueError):
            if not await client.find(VOLUME_CLAIM, name, namespace=job.namespace):
                cause = f"there is no PersistentVolumeClaim {name} in its namespace"
                missing.append(Obstacle(WaitReason.MISSING_VOLUME_CLAIM, cause))
    return missing
