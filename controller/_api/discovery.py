"""API discovery: asks the server for each kind's URL, plural and scope, and never guesses them."""

import asyncio
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import anyio
import orjson

from controller._http import Transport
from controller._objects.kinds import ANY_VERSION, Json, Key, Kind
from controller.errors import Error, NotFound, TransportError, UnknownKind

_TIMEOUT_S = 32  # This is client-go's timeout for discovery.
_POLL_S = 10.0  # This is how often controller-runtime looks for a kind that is missing.


def _segment(text: str) -> str:
    """Quote one segment of a path. Users choose names, so a name must not reach another path."""
    if text in ("", ".", "..") or "/" in text:
        raise ValueError(f"{text!r} is not a valid name: it may not be empty, . or .., or hold a /")
    return quote(text, safe="")


def _prefix(group: str, version: str) -> str:
    return f"/apis/{_segment(group)}/{_segment(version)}" if group else f"/api/{_segment(version)}"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One served version of a kind."""

    kind: Kind
    prefix: str
    plural: str
    namespaced: bool

    def path(self, namespace: str = "", name: str | None = None, subresource: str = "") -> str:
        path = self.prefix
        if self.namespaced and namespace:
            path += "/namespaces/" + _segment(namespace)
        path += "/" + self.plural
        if name is not None:
            path += "/" + _segment(name)
        return f"{path}/{_segment(subresource)}" if subresource else path

    def scoped(self, key: Key) -> Key:
        """The key as the server knows it. A guessed namespace could name someone else's object."""
        if not self.namespaced:
            return Key("", key.name) if key.namespace else key
        if not key.namespace:
            raise ValueError(f"{self.kind.name} {key.name!r} needs a namespace")
        return key


class Discovery:
    """Loads one group at a time, so that a broken aggregated API harms only its own kinds."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._known: dict[Kind, Endpoint] = {}
        self._loading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._new_kind_events: dict[str, asyncio.Event] = {}
        self._listing_groups = asyncio.Lock()
        self._groups: set[str] | None = None
        """The groups that were served at `_groups_as_of`, or None if the server did not say."""
        self._groups_as_of = -math.inf

    async def resolve(self, kind: Kind) -> Endpoint:
        if endpoint := self._known.get(kind):
            return endpoint
        async with self._loading[kind.group]:
            if kind not in self._known:
                await self._load(kind)
        if endpoint := self._known.get(kind):
            return endpoint
        raise UnknownKind(
            f"the server does not serve {kind}: install its CRD, or correct apiVersion and kind"
        )

    def forget(self, kind: Kind) -> None:
        self._known = {k: e for k, e in self._known.items() if k.group != kind.group}

    async def wait_for_new_kinds(self, group: str) -> None:
        """Wait until a kind that this group has lacked is worth looking up again.

        All callers poll at the same moments, so that one request covers every absent group.
        """
        found = self._new_kind_events.setdefault(group, asyncio.Event())
        while True:
            due = (anyio.current_time() // _POLL_S + 1) * _POLL_S
            with anyio.CancelScope(deadline=due):
                await found.wait()
            if found.is_set() or not await self._lacks_group(group, due):
                return

    async def _lacks_group(self, group: str, as_of: float) -> bool:
        async with self._listing_groups:
            if self._groups_as_of < as_of:
                self._groups, self._groups_as_of = None, as_of
                with suppress(Error):  # The look-up of the kind then reports the cause.
                    if listed := (await self._get("/apis")).get("groups"):
                        self._groups = {"", *(each.get("name") for each in listed)}
            return self._groups is not None and group not in self._groups

    async def _load(self, kind: Kind) -> None:
        try:
            for version in await self._versions(kind):
                await self._load_version(kind.group, version)
                if endpoint := self._known.get(Kind(_api_version(kind.group, version), kind.name)):
                    self._known[kind] = endpoint
                    return
        except ValueError:  # The apiVersion is malformed, so no server serves it.
            return

    async def _versions(self, kind: Kind) -> list[str]:
        if kind.version != ANY_VERSION:
            return [kind.version]
        group = await self._get(f"/apis/{_segment(kind.group)}")
        # The server lists its preferred version first.
        return [entry["version"] for entry in group.get("versions") or ()]

    async def _load_version(self, group: str, version: str) -> None:
        prefix = _prefix(group, version)
        for resource in (await self._get(prefix)).get("resources") or ():
            if "/" in resource["name"]:
                continue
            kind = Kind(_api_version(group, version), resource["kind"])
            if kind not in self._known and (event := self._new_kind_events.pop(group, None)):
                event.set()
            self._known[kind] = Endpoint(kind, prefix, resource["name"], resource["namespaced"])

    async def _get(self, path: str) -> Json:
        try:
            body = await self._transport.request("GET", path, timeout=_TIMEOUT_S)
        except NotFound:
            return {}
        with suppress(orjson.JSONDecodeError):
            if isinstance(document := orjson.loads(body), dict):
                return document
        raise TransportError(  # The caller must not mistake this for an unknown kind.
            f"{self._transport.server} did not answer {path} with JSON: is it an API server?"
        )


def _api_version(group: str, version: str) -> str:
    return f"{group}/{version}" if group else version
