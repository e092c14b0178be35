"""Asks the API server who a bearer token belongs to, and whether they may make a request."""

import asyncio
from hashlib import sha256

import anyio
import orjson
import structlog
from aiohttp import web

from controller._api.server import Api
from controller._objects.kinds import Json
from controller.errors import Error

# These times are in seconds, and are controller-runtime's.
_IDENTITY_TTL, _ALLOWED_TTL, _DENIED_TTL, _TIMEOUT = 60.0, 300.0, 30.0, 10.0
_ANSWERS_KEPT = 1024
_AT_ONCE = 4  # Anyone can send tokens, so reviews must not use up the reconcilers' connections.
_TOKEN = "authentication.k8s.io/v1", "TokenReview"
_ACCESS = "authorization.k8s.io/v1", "SubjectAccessReview"


class Reviews:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._slots = asyncio.Semaphore(_AT_ONCE)
        # The key is a digest, so that no token is kept in memory.
        self._answers: dict[bytes, tuple[float, Json]] = {}

    async def check(self, request: web.Request) -> None:
        """Raise an HTTP error unless the request is authenticated and authorized."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        anonymous = web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        if scheme.lower() != "bearer" or not (token := token.strip()) or not token.isascii():
            raise anonymous
        identity = await self._review(_TOKEN, {"token": token})
        if not identity.get("authenticated"):
            raise anonymous
        user, verb = identity["user"], request.method.lower()
        question = {
            "user": user.get("username"),
            **{field: user.get(field) for field in ("uid", "groups", "extra")},
            "nonResourceAttributes": {"path": request.path, "verb": verb},
        }
        if not (await self._review(_ACCESS, question)).get("allowed"):
            raise web.HTTPForbidden(text=f"{question['user']} may not {verb} {request.path}\n")

    async def _review(self, kind: tuple[str, str], spec: Json) -> Json:
        api, (version, name) = self._api, kind
        body = orjson.dumps({"apiVersion": version, "kind": name, "spec": spec})
        key = sha256(body).digest()
        if (known := self._answers.get(key)) and anyio.current_time() < known[0]:
            return known[1]
        try:
            with anyio.fail_after(_TIMEOUT):
                async with self._slots:
                    path = f"/apis/{version}/{name.lower()}s"
                    answer = api.parse(await api.transport.request("POST", path, body=body))
        # A RuntimeError means that the manager has not connected yet.
        except (Error, TimeoutError, RuntimeError) as error:
            # The caller is not authenticated, so the reason goes only to the log.
            structlog.get_logger().warning("cannot review a scrape", review=name, error=repr(error))
            raise web.HTTPInternalServerError from None
        status: Json = answer.get("status") or {}
        verdict_ttl = _ALLOWED_TTL if status.get("allowed") else _DENIED_TTL
        ttl = _IDENTITY_TTL if kind == _TOKEN else verdict_ttl
        self._answers.pop(key, None)
        self._answers[key] = anyio.current_time() + ttl, status
        if len(self._answers) > _ANSWERS_KEPT:
            del self._answers[next(iter(self._answers))]
        return status
