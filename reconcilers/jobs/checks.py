"""Asks a cluster, before a job gets capacity there, whether it would take the job's objects."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import anyio
import orjson

from controller import Client, Cluster, Json, Manager
from controller.errors import Error
from mappers.labels import TASK, labels_of, without_ours
from reconcilers.admission import VOLUME_CLAIM, Shape, Wait, watch_volume_claims
from reconcilers.api.codes import WaitReason
from reconcilers.copies import json_copy
from reconcilers.jobs.obstacles import Obstacle, obstacle_of
from reconcilers.jobs.owned import describe
from reconcilers.pods import POD, is_terminating, trim
from reconcilers.workloads import PodSet, walk

Injected: TypeAlias = tuple[dict[str, list[Json]], ...]
"""For each pod set, its further `containers` and `initContainers`. Empty if no set has any."""

_ANSWERS_KEPT = 4096
_ACCEPTANCE_VALID_S, _REFUSAL_VALID_S = 300.0, 2.0
_TIMEOUT_S, _LONGEST_RECHECK_S = 15.0, 60.0
_GROUPS = ("initContainers", "containers")


class AttemptObjects(NamedTuple):
    """What an attempt would create."""

    namespace: str
    objects: Sequence[Json] = ()
    pod_sets: Sequence[PodSet] = ()
    is_built_by_us: bool = False
    """If so, no field may be unknown, and each template is a whole pod."""
    remote: Client | None = None
    """For an attempt on a cluster that the queue does not know."""


class CheckResult(NamedTuple):
    obstacle: Wait | None = None
    injected: Injected = ()


@dataclass(slots=True)
class _Answer:
    error: Error | None = None
    containers: dict[str, list[Json]] = field(default_factory=dict)
    asked_at: float = float("-inf")
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Checks:
    """Dry runs, of which objects that differ only in names and commands share one."""

    def __init__(self, manager: Manager, spokes: Sequence[Cluster] | None) -> None:
        self._manager = manager
        self._clusters: dict[str, Manager | Cluster] = (
            {"": manager} if spokes is None else {each.name: each for each in spokes}
        )
        self._answers: OrderedDict[tuple[Client, int], _Answer] = OrderedDict()

    @property
    def clusters(self) -> list[str]:
        """Those that can be asked now."""
        clusters = self._clusters.items()
        return [name for name, each in clusters if not (isinstance(each, Cluster) and each.problem)]

    async def everywhere(
        self, attempt: AttemptObjects, not_before: float
    ) -> dict[str, CheckResult]:
        """By cluster. No answer from `not_before` or earlier is used. Raises `BadSpec`."""
        return {name: await self._check(name, attempt, not_before) for name in self.clusters}

    async def _check(self, cluster: str, attempt: AttemptObjects, not_before: float) -> CheckResult:
        source, injected = self._clusters[cluster], []
        client = attempt.remote or source.client
        claims = {} if attempt.remote else await _volume_claims(source, attempt)
        for obj in attempt.objects:
            # A quota would count an object twice that an earlier attempt has left for this one.
            if obj["kind"] != POD.name and not claims.get(_claim_name(obj)):
                answer = await self._ask(client, obj, attempt, not_before)
                if found := obstacle_of(answer.error, describe(obj)):
                    return CheckResult(found.or_raise())
        for pod_set in (each for each in attempt.pod_sets if not each.exists):
            answer = await self._ask(client, sample_pod(pod_set, attempt), attempt, not_before)
            found = obstacle_of_pod(answer.error, pod_set, attempt)
            if found and not found.is_quota:  # the queue counts the quota of pods itself
                return CheckResult(found.or_raise())
            injected.append(answer.containers)
        own = set(map(_claim_name, attempt.objects))
        if missing := {name for name, exists in claims.items() if not exists} - own:
            cause = f"there is no PersistentVolumeClaim {min(missing)[:253]!a} in its namespace"
            wait = Wait(WaitReason.MISSING_VOLUME_CLAIM, cause, "create it, or correct the name")
            return CheckResult(wait)
        return CheckResult(injected=tuple(injected) if any(injected) else ())

    async def why_not_created(
        self, cluster: str, attempt: AttemptObjects, pod_sets: Collection[int], now: float
    ) -> str | None:
        """What the server now says against its objects, or against a pod of these sets."""
        client, fresh = attempt.remote or self._clusters[cluster].client, now - _REFUSAL_VALID_S
        for obj in attempt.objects:
            if obj["kind"] not in (POD.name, VOLUME_CLAIM.name):
                answer = await self._ask(client, obj, attempt, fresh)
                if found := obstacle_of(answer.error, describe(obj)):
                    return found.cause
        for pod_set in (
            each for n, each in enumerate(attempt.pod_sets) if n in pod_sets and not each.exists
        ):
            answer = await self._ask(client, sample_pod(pod_set, attempt), attempt, fresh)
            if found := obstacle_of_pod(answer.error, pod_set, attempt):
                return found.cause
        return None

    async def _ask(
        self, client: Client, obj: Json, attempt: AttemptObjects, not_before: float
    ) -> _Answer:
        key = client, _fingerprint(obj)
        answer = self._answers.setdefault(key, _Answer())
        self._answers.move_to_end(key)
        if len(self._answers) > _ANSWERS_KEPT:
            self._answers.popitem(last=False)
        async with answer.lock:
            now = self._manager.clock().timestamp()
            valid_for = _REFUSAL_VALID_S if answer.error else _ACCEPTANCE_VALID_S
            is_valid = not_before < answer.asked_at <= now < answer.asked_at + valid_for
            found = obstacle_of(answer.error, "")
            if not is_valid or (found and found.is_permanent):  # which may be for its name alone
                answer.asked_at, answer.error = now, None
                with anyio.move_on_after(_TIMEOUT_S):
                    await _dry_run(client, obj, answer, strict=attempt.is_built_by_us)
        return answer


def recheck_at(now: float, since: float) -> float:
    """For a job that has met an obstacle, of whose removal no event would tell us."""
    return now + min(max((now - since) / 10, _REFUSAL_VALID_S), _LONGEST_RECHECK_S)


def with_injected(shape: Shape, injected: Injected) -> Shape:
    if not injected or len(injected) != len(shape.sets):
        return shape
    sets = zip(shape.sets, injected, strict=True)
    return shape._replace(sets=tuple(each.with_containers(more) for each, more in sets))


async def _dry_run(client: Client, obj: Json, answer: _Answer, *, strict: bool) -> None:
    try:
        stored = await client.create(obj, dry_run=True, strict=strict)
    except Error as error:
        answer.error = error.with_traceback(None)
        return
    if obj["kind"] == POD.name:
        own = {each.get("name") for group in _GROUPS for each in obj["spec"].get(group) or ()}
        spec = trim(stored)["spec"]
        added = {
            group: [c for c in spec.get(group, ()) if c["name"] not in own] for group in _GROUPS
        }
        answer.containers = added if any(added.values()) else {}


def obstacle_of_pod(
    error: Error | None, pod_set: PodSet, attempt: AttemptObjects
) -> Obstacle | None:
    """An operator may complete a template, and an unknown one may change anything in it."""
    found = obstacle_of(error, "its pods")
    if attempt.is_built_by_us or pod_set.is_pod:
        return found
    if found and pod_set.is_complete:  # its workload is valid, so a LimitRange or a webhook is why
        return found._replace(permanent_code="")
    return None if pod_set.is_guessed or (found and found.is_permanent) else found


def sample_pod(pod_set: PodSet, attempt: AttemptObjects) -> Json:
    metadata = {
        "generateName": "dry-run-",
        "namespace": attempt.namespace,
        "labels": pod_set.metadata("labels"),
        "annotations": pod_set.metadata("annotations"),
    }
    spec = pod_set.template["spec"]
    return {"apiVersion": POD.api_version, "kind": POD.name, "metadata": metadata, "spec": spec}


def _fingerprint(obj: Json) -> int:
    copy = json_copy(obj)
    copy["metadata"].pop("name", None)
    is_task = TASK in labels_of(copy)
    for node in walk(copy):
        for field_name in ("labels", "annotations"):
            if isinstance(node.get(field_name), dict):
                node[field_name] = without_ours(node[field_name])
        for field_name in ("command", "args"):
            if isinstance(words := node.get(field_name), list):
                node[field_name] = sorted({type(word).__name__ for word in words})
        for variable in _mappings(node.get("env")):
            if isinstance(variable.get("value"), str):
                variable["value"] = ""
        if is_task and len(containers := list(_mappings(node.get("containers")))) == 1:
            containers[0].pop("name", None)  # by default it is the attempt's
    return hash(orjson.dumps(copy))


def _mappings(value: object) -> Iterator[Json]:
    return (each for each in (value if isinstance(value, list) else ()) if isinstance(each, dict))


def _claim_name(obj: Json) -> str:
    return obj["metadata"]["name"] if obj["kind"] == VOLUME_CLAIM.name else ""


async def _volume_claims(source: Manager | Cluster, attempt: AttemptObjects) -> dict[str, bool]:
    """Whether each exists that it mounts or would create."""
    names = {name for each in attempt.pod_sets if not each.is_guessed for name in each.claims}
    exists = {}
    for name in filter(None, names | set(map(_claim_name, attempt.objects))):
        try:
            claims = watch_volume_claims(source)
            claim = await source.client.find(claims, name, namespace=attempt.namespace)
        except ValueError:  # not a name that any object could have
            claim = None
        exists[name] = claim is not None and not is_terminating(claim)
    return exists
