"""Checks CRDs and permissions at start. A missing one would otherwise show only much later."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

import structlog
import tenacity

from controller import Client, Connection, Json, Kind
from controller._http import in_cluster
from controller.errors import (
    ApiError,
    Forbidden,
    NotFound,
    ServerError,
    StartupError,
    TransportError,
    Unauthorized,
    UnknownKind,
)
from controller.manifests import ELECT, REVIEW, Permission, allow
from moorage import _leases, manifests, wiring
from moorage._install import CRD
from moorage._staleness import difference
from moorage.settings import Settings
from reconcilers.api.saved_logs import SavedLogs

_UPGRADE = "Run `moorage install` with this version and its plugins, or apply its manifests."
_ADD_PLUGIN = "Give it that plugin's package or that version. Tasks that need either will wait."
_NO_LEASE = (
    "The Lease keeps two managers from acting at once. If you are sure that this is the only one, "
    "--leader-elect=false runs without it."
)
_PLAIN_METRICS = (
    "The reviews check who reads /metrics. With --metrics-secure=false they are not needed, and "
    "anyone who can reach the port reads it."
)
_REVIEWS_AT_ONCE = 16  # A namespace needs about a hundred, which the server answers from memory.
_TRIES, _RETRY_S = 5, 0.2
_MOST_LINES = 12  # A longer list of missing permissions would push the fix off the screen.


class _Access(NamedTuple):
    namespace: str
    group: str
    resource: str
    verb: str
    name: str


async def preflight(settings: Settings, connection: Connection) -> None:
    """Raises `StartupError` if a CRD is missing or too old, or a permission is missing."""
    async with Client(connection, name="moorage") as client:
        for resource in wiring.RESOURCES:
            try:
                await _retrying(ServerError)(client.resolve, resource)
            except UnknownKind:
                group, plural, _ = allow(resource, ())
                raise StartupError(
                    f"the cluster at {client.server} does not serve {plural}.{group} in the "
                    "version that Moorage needs. Run `moorage install` first."
                ) from None
        denied = await _denied(client, _needed(settings, client.namespace))
        if denied := await _only_served(client, denied, wiring.optional_kinds(settings)):
            message = _explain(await _user(client), denied, manifests.name_for(settings))
            if settings.leader_elect is None and any(a.resource == ELECT.resource for a in denied):
                message += f"\n{_NO_LEASE}"
            if any(a.resource == each.resource for a in denied for each in REVIEW):
                message += f"\n{_PLAIN_METRICS}"
            raise StartupError(message)
        await _check_schemas(client)
        await _check_log_saving(client, settings)


async def _check_log_saving(client: Client, settings: Settings) -> None:
    """Jobs matter more than their logs, so a manager with an older role or CRDs still runs."""
    problem = None
    if denied := await _denied(client, _accesses(manifests.scopes(settings, optional=True))):
        problem = _explain(await _user(client), denied, manifests.name_for(settings))
    elif settings.logs.save:
        try:
            await _retrying(ServerError)(client.resolve, SavedLogs)
        except UnknownKind:
            problem = f"the cluster does not serve SavedLogs. {_UPGRADE}"
    if problem:
        structlog.get_logger().warning("logs cannot be saved", cause=problem)


async def _check_schemas(client: Client) -> None:
    log, fatal = structlog.get_logger(), []
    for ours in manifests.crds():
        try:
            installed: Json = await _retrying(ServerError)(
                client.get, CRD, ours["metadata"]["name"]
            )
        except NotFound:  # The kinds that the manager cannot do without are served.
            continue
        except Forbidden:
            log.info("cannot tell whether the CRDs are stale: this user may not read them")
            break
        if found := difference(ours, installed):
            if found.fatal:
                fatal.append(f"{found.text}.")
            else:
                fix = _ADD_PLUGIN if found.is_wider else _UPGRADE
                log.warning(found.text, fix=f"Unless this manager is being replaced: {fix}")
    if fatal:
        raise StartupError("\n".join([*fatal, _UPGRADE]))


def _needed(settings: Settings, home: str) -> list[_Access]:
    scopes = manifests.scopes(settings)
    in_pod = in_cluster()
    if settings.secures_metrics(in_pod=in_pod):
        scopes[""] += REVIEW
    # Outside a pod the Lease has no default namespace, and the manager itself reports that.
    if (election := _leases.election(settings)) and (election.namespace or in_pod):
        scopes.setdefault(election.namespace or home, []).append(ELECT)
    return _accesses(scopes, wiring.lease(settings))


def _accesses(scopes: dict[str, list[Permission]], lease: str = "") -> list[_Access]:
    needed = set()
    for namespace, permissions in scopes.items():
        for group, resource, verbs in permissions:
            for verb in verbs:
                is_lease = resource == ELECT.resource and verb != "create"  # A role may name it.
                name = lease if is_lease else ""
                needed.add(_Access(namespace, group, resource, verb, name))
    return sorted(needed)


async def _denied(client: Client, needed: list[_Access]) -> list[_Access]:
    denied: list[_Access] = []
    for start in range(0, len(needed), _REVIEWS_AT_ONCE):
        batch = needed[start : start + _REVIEWS_AT_ONCE]
        answers = await asyncio.gather(*(_allowed(client, access) for access in batch))
        denied += [access for access, allowed in zip(batch, answers, strict=True) if not allowed]
    return denied


async def _allowed(client: Client, access: _Access) -> bool:
    """Uses an access review, since a rules review omits what a webhook authorizer allows."""
    resource, _, subresource = access.resource.partition("/")
    attributes = {**access._asdict(), "resource": resource, "subresource": subresource}
    review: Json = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {},
        "spec": {"resourceAttributes": attributes},
    }
    answer: Json = await _retrying(ServerError, TransportError, Unauthorized)(client.create, review)
    return bool(answer["status"]["allowed"])


def _retrying(*errors: type[Exception]) -> tenacity.AsyncRetrying:
    """Without retries, a server that fails one request in twenty would fail every start."""
    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(errors),
        stop=tenacity.stop_after_attempt(_TRIES),
        wait=tenacity.wait_fixed(_RETRY_S),
        reraise=True,
    )


async def _only_served(
    client: Client, denied: list[_Access], optional: Iterable[Kind]
) -> list[_Access]:
    """Nobody needs rights on a kind whose operator is not installed."""
    for kind in optional:
        about = {a for a in denied if (a.group, a.resource) == (kind.group, kind.plural)}
        try:
            if about:
                await client.resolve(kind)
        except UnknownKind:
            denied = [access for access in denied if access not in about]
    return denied


async def _user(client: Client) -> str:
    review: Json = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "SelfSubjectReview",
        "metadata": {},
    }
    try:
        return str((await client.create(review))["status"]["userInfo"]["username"])
    except (ApiError, UnknownKind):  # SelfSubjectReview is new in Kubernetes 1.28.
        return "this user"


def _explain(user: str, denied: list[_Access], account: str) -> str:
    verbs: dict[str, list[str]] = {}
    for namespace, group, resource, verb, _ in denied:
        plural, slash, subresource = resource.partition("/")
        name = f"{plural}.{group}".rstrip(".") + slash + subresource
        where = f"in namespace {namespace}" if namespace else "cluster-wide"
        verbs.setdefault(f"{name} {where}", []).append(verb)
    lines = [f"- {', '.join(names)} {what}" for what, names in verbs.items()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"- and {len(lines) - _MOST_LINES + 1} more"]
    fix = (
        "Have an administrator run `moorage manifests | kubectl apply --server-side -f -`, with "
        f"your --config if any. Then run as the service account {manifests.NAMESPACE}/"
        f"{account}, or bind that account's roles to this user. With Helm, upgrade the release."
    )
    return "\n".join([f"{user} lacks permissions that the manager needs:", *lines, fix])
