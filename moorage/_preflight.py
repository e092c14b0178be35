"""Finds at once what would otherwise show only as a cache that never fills or a job that fails."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from controller import Client, Connection, Json, Kind
from controller.errors import ApiError, StartupError, UnknownKind
from controller.manifests import READ, allow
from moorage import manifests, wiring
from moorage.settings import Settings

# Admission must see every node and every pod on it, whichever namespaces are served.
_READ_EVERYWHERE = {("", "nodes"), ("", "pods")}
_EVERYWHERE = ""
_REVIEWS_AT_ONCE = 16  # a namespace takes about a hundred, each answered from memory
_MOST_LINES = 12  # of missing permissions, so that the fix stays on the screen


class _Access(NamedTuple):
    namespace: str
    group: str
    resource: str
    verb: str


async def preflight(settings: Settings, connection: Connection) -> None:
    """Raises `StartupError` if a CRD or a permission is missing."""
    async with Client(connection, name="moorage") as client:
        for resource in wiring.RESOURCES:
            try:
                await client.resolve(resource)
            except UnknownKind:
                group, plural, _ = allow(resource, ())
                raise StartupError(
                    f"the cluster at {client.server} does not serve {plural}.{group} in the "
                    "version that Moorage needs. Run `moorage install` first."
                ) from None
        denied = await _denied(client, _needed(settings))
        if denied := await _only_served(client, denied, wiring.optional_kinds(settings)):
            raise StartupError(_explain(await _user(client), denied))


def _needed(settings: Settings) -> list[_Access]:
    needed = set()
    for group, resource, verbs in wiring.permissions(settings):
        for verb in verbs:
            everywhere = verb in READ and (group, resource) in _READ_EVERYWHERE
            namespaces = () if everywhere else settings.namespaces
            needed |= {_Access(each, group, resource, verb) for each in namespaces or [_EVERYWHERE]}
    return sorted(needed)


async def _denied(client: Client, needed: list[_Access]) -> list[_Access]:
    denied: list[_Access] = []
    for start in range(0, len(needed), _REVIEWS_AT_ONCE):
        batch = needed[start : start + _REVIEWS_AT_ONCE]
        answers = await asyncio.gather(*(_allowed(client, access) for access in batch))
        denied += [access for access, allowed in zip(batch, answers, strict=True) if not allowed]
    return denied


async def _allowed(client: Client, access: _Access) -> bool:
    """An access review, since a rules review does not know what a webhook authorizer allows."""
    resource, _, subresource = access.resource.partition("/")
    attributes = {**access._asdict(), "resource": resource, "subresource": subresource}
    review: Json = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {},
        "spec": {"resourceAttributes": attributes},
    }
    return bool((await client.create(review))["status"]["allowed"])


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
    except (ApiError, UnknownKind):  # it is new in Kubernetes 1.28
        return "this user"


def _explain(user: str, denied: list[_Access]) -> str:
    verbs: dict[str, list[str]] = {}
    for namespace, group, resource, verb in denied:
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
        f"{manifests.ACCOUNT}, or bind the ClusterRole {manifests.ACCOUNT} to this user."
    )
    return "\n".join([f"{user} lacks permissions that the manager needs:", *lines, fix])
