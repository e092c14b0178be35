"""The routes that the page calls."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from controller import Json, Key
from controller.errors import ApiError, Error, Forbidden, TransportError
from moorage._dashboard.cache import DashboardCache
from moorage._dashboard.pages.cluster import cluster_page
from moorage._dashboard.pages.job import job_page
from moorage._dashboard.pages.jobs import jobs_page
from moorage._dashboard.pages.overview import Overview, link_to
from moorage._dashboard.pages.queue import queue_page
from moorage._jobs.cluster import jobs_among, not_found
from moorage._jobs.job import JobView
from moorage._jobs.kinds import VIEWS
from moorage._jobs.lines import without_colours
from moorage.client import AsyncClient, AsyncJob, LogLine, LogNotice
from moorage.client._client import cluster_of, job_of
from moorage.client._job import last_view

_NAME = "[a-z0-9][-a-z0-9.]*"
_JOB = f"/jobs/{{namespace:{_NAME}}}/{{kind:{'|'.join(VIEWS)}}}/{{name:{_NAME}}}"
_LOG_LINES = 1000  # for each pod, before those that follow
_LONGEST_LINE = 10_000  # characters
_ACTIONS: dict[str, Callable[[AsyncJob], Awaitable[object]]] = {
    "abort": AsyncJob.abort,
    "suspend": AsyncJob.suspend,
    "resume": AsyncJob.resume,
    "retry": AsyncJob.retry,
}


class DashboardApi:
    def __init__(self, client: AsyncClient, cache: DashboardCache) -> None:
        self._client, self._cache = client, cache

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_errors_as_json])
        app.router.add_get("/cluster", self._cluster)
        app.router.add_get("/queue", self._queue)
        app.router.add_get("/jobs", self._jobs)
        app.router.add_get(_JOB, self._job)
        app.router.add_get(f"{_JOB}/log", self._log)
        app.router.add_post(f"{_JOB}/{{action:{'|'.join(_ACTIONS)}}}", self._act)
        return app

    async def _cluster(self, request: web.Request) -> web.Response:
        query = request.query
        return self._page(lambda seen: cluster_page(seen, query.get("by"), query.get("node", "")))

    async def _queue(self, request: web.Request) -> web.Response:
        page, held = _number(request, "page") or 1, _number(request, "held") or 1
        return self._page(lambda seen: queue_page(seen, page, held))

    async def _jobs(self, request: web.Request) -> web.Response:
        search, state = request.query.get("search", ""), request.query.get("state", "")
        page = _number(request, "page") or 1
        return self._page(lambda seen: jobs_page(seen, search, state, page))

    async def _job(self, request: web.Request) -> web.Response:
        job, index = await self._find(request), _number(request, "index")
        return self._page(lambda seen: job_page(seen, job, index, _number(request, "page") or 1))

    async def _act(self, request: web.Request) -> web.Response:
        job = await self._find(request)
        if job.uid != request.query.get("uid"):
            raise Error(f"the {job} was deleted, and another has its name. Nothing was changed")
        # A tab that is closed must not leave a retry half made.
        acting = _ACTIONS[request.match_info["action"]](job_of(self._client, job))
        if isinstance(result := await asyncio.shield(acting), AsyncJob):
            return _json({"created": link_to(last_view(result))})
        return _json({"changed": result})

    async def _log(self, request: web.Request) -> web.StreamResponse:
        """Sends a line of JSON for each line of the log, until the job ends."""
        entries = job_of(self._client, await self._find(request)).stream_logs(
            follow=True,
            attempt=_number(request, "attempt"),
            index=_number(request, "index"),
            role=request.query.get("role") or None,
            tail=_LOG_LINES,
        )
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)

        async def send(entry: LogLine | LogNotice) -> None:
            await response.write(orjson.dumps(_entry(entry), option=orjson.OPT_APPEND_NEWLINE))

        async with aclosing(entries):
            try:
                async for entry in entries:
                    await send(entry)
            except Error as error:
                await send(LogNotice(str(error), is_missing=True))
        return response

    async def _find(self, request: web.Request) -> JobView:
        namespace, kind, name = (request.match_info[key] for key in ("namespace", "kind", "name"))
        if job := self._cache.job(kind, Key(namespace, name)):
            return job
        # It may be newer than the cache, or of a namespace that is not watched.
        listing = await cluster_of(self._client).jobs(namespace, [VIEWS[kind].kind], name)
        if found := jobs_among(listing.objects):
            return found[0]
        raise not_found(f"there is no {kind} {name} in the namespace {namespace}")

    def _page(self, build: Callable[[Overview], Json]) -> web.Response:
        overview, access = Overview(self._cache, time.time()), self._cache.access
        about = {
            "server": cluster_of(self._client).client.server,
            "namespace": access.namespace,
            "problem": self._cache.problem,
            "notes": access.notes,
            "teams": [team.name for team in overview.teams],
        }
        return _json({"about": about, "page": build(overview)})


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Forbidden as error:
        return _json({"error": _refusal(request, error)}, error.code)
    except ApiError as error:
        return _json({"error": str(error)}, error.code)
    except TransportError as error:
        return _json({"error": str(error)}, web.HTTPBadGateway.status_code)
    except Error as error:
        return _json({"error": str(error)}, web.HTTPBadRequest.status_code)


def _refusal(request: web.Request, error: Forbidden) -> str:
    """Only the first line is the server's. The rest is advice on the flags of a command."""
    cause, namespace = str(error).partition("\n")[0], request.match_info["namespace"]
    role = "edit" if "action" in request.match_info else "view"
    return (
        f"{cause}.\nIf you lack a right, ask an administrator for the role {role} in {namespace}."
    )


def _json(value: Json, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


def _number(request: web.Request, name: str) -> int | None:
    if not (text := request.query.get(name, "")):
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise Error(f"{name} in the address is not a number. Remove it from the address")
    return int(text)


def _entry(entry: LogLine | LogNotice) -> Json:
    if isinstance(entry, LogNotice):
        return {"notice": entry.text}
    # A progress bar redraws its line after a carriage return, and a terminal shows the last.
    text = without_colours(entry.text).rstrip("\r").rpartition("\r")[2]
    if len(text) > _LONGEST_LINE:
        text = f"{text[:_LONGEST_LINE]}..."
    return {"text": entry.prefix + text}
