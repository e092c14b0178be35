"""`moorage status`."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import anyio

from controller import Json, Kind
from controller.errors import Error
from moorage._jobs import gpus
from moorage._jobs.cluster import (
    POD,
    Cluster,
    Snapshot,
    Source,
    jobs_in,
    latest,
    own_source,
    pod_source,
)
from moorage._jobs.detail import LOG_LINES, detail, saved_log
from moorage._jobs.job import Job
from moorage._jobs.lines import Line
from moorage._jobs.pods import Pod, pods_of
from moorage._jobs.screen import Format, Screen, dump, note
from moorage._jobs.table import in_order, reason, summary, table

TICK_S = 1.0  # for the ages on a live screen

_NODE, _QUOTA = Kind("v1", "Node"), Kind("v1", "ResourceQuota")
_HOLDING_ROOM = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
_LOG_TIMEOUT_S = 5  # a node that is down must not hold up the rest
_LONGEST_LOG = 4096  # bytes


class Changes:
    """For a pipe, where nothing can be redrawn: a job's line again whenever it has news."""

    def __init__(self, screen: Screen, *, namespaces: bool, positions: bool) -> None:
        self._screen = screen
        self._options = {"namespaces": namespaces, "positions": positions}
        self._told: dict[str, tuple[str, str, int]] = {}
        self._present: dict[str, Job] = {}
        self._begun = False

    def tell(self, jobs: Sequence[Job]) -> None:
        """One that was given last time and is missing now was deleted."""
        now = time.time()
        before, self._present = self._present, {job.uid: job for job in jobs}
        jobs = [*(job.deleted() for uid, job in before.items() if uid not in self._present), *jobs]
        head, *rows = table(jobs, now, **self._options)
        news = {job.uid: (job.state, reason(job, now), job.priority) for job in jobs}
        fresh = [
            row
            for job, row in zip(jobs, rows, strict=True)
            if self._told.get(job.uid) != news[job.uid]
        ]
        if fresh:
            self._screen.print(fresh if self._begun else [head, *fresh])
        self._told, self._begun = news, self._begun or bool(fresh)


async def show_all(
    cluster: Cluster, *, everywhere: bool, output: Format | None, watch: bool
) -> None:
    namespace = "" if everywhere else cluster.namespace
    if not output:  # a script may act on the objects
        cluster = cluster.at_a_glance()
    snapshot, forbidden = await cluster.jobs(namespace)
    for kind in forbidden:
        note(f"{kind.name}s are left out, since you may not list them")
    sources = [Source(kind, namespace) for kind in snapshot]
    if output:
        if watch:
            await _dump_changes(cluster, sources, output)
        dump([job.obj for job in in_order(jobs_in(snapshot))], output, as_list=True)
        return
    with Screen(sys.stdout) as screen:
        if watch and not screen.is_live:
            changes = Changes(screen, namespaces=everywhere, positions=True)
            async with cluster.watch(sources) as feed:
                while True:
                    changes.tell(in_order(jobs_in(await feed.next())))
        if not (watch or any(snapshot.values())):
            note("there are no jobs" + (f" in the namespace {namespace}" if namespace else ""))
        for source, objects in (await _gpu_sources(cluster, namespace)).items():
            sources.append(source)
            snapshot[source.kind] = objects
        if not watch:
            rows, totals = _overview(snapshot, namespace)
            screen.print([*rows, [], *totals] if rows else totals)
            return
        async with cluster.watch(sources) as feed:
            while True:
                rows, totals = _overview(await feed.next(TICK_S), namespace, ended_last=True)
                screen.frame([*totals, [], *(rows or [[("No jobs yet", "dim")]])])


def _overview(
    snapshot: Snapshot, namespace: str, *, ended_last: bool = False
) -> tuple[list[Line], list[Line]]:
    """The table, and the totals. A live screen is cut at the bottom, so it wants `ended_last`."""
    jobs = in_order(jobs_in(snapshot))
    if ended_last:
        jobs = [job for job in jobs if not job.finished] + [j for j in jobs[::-1] if j.finished]
    totals = [summary(jobs)] if jobs else []
    if _NODE in snapshot:
        totals.append(gpus.in_cluster(snapshot[_NODE], snapshot[POD]))
    elif POD in snapshot:
        where = namespace or "all namespaces"
        totals.append(gpus.in_namespace(where, snapshot[POD], snapshot.get(_QUOTA, ())))
    rows = table(jobs, time.time(), namespaces=not namespace, positions=True) if jobs else []
    return rows, [[(text, "")] for text in totals if text]


async def _gpu_sources(cluster: Cluster, namespace: str) -> dict[Source, list[Json]]:
    """The cluster's nodes and pods, or else what a tenant may read."""
    source, everyones = Source(_NODE), Source(POD, fields=_HOLDING_ROOM)
    if (nodes := await cluster.peek(source)) is not None:
        if not gpus.offered(nodes):
            return {}
        if (pods := await cluster.peek(everyones)) is not None:
            return {source: nodes, everyones: pods}
    own = [everyones._replace(namespace=namespace)]
    if namespace:
        own.append(Source(_QUOTA, namespace))
    return {each: found for each in own if (found := await cluster.peek(each)) is not None}


async def _dump_changes(
    cluster: Cluster, sources: Sequence[Source], output: Format, only: Job | None = None
) -> None:
    """For ever, or until `only` has ended."""
    told: set[tuple[str, str]] = set()
    async with cluster.watch(sources) as feed:
        while True:
            snapshot = await feed.next()
            now = {(job.uid, job.metadata["resourceVersion"]): job for job in jobs_in(snapshot)}
            dump([job.obj for key, job in now.items() if key not in told], output, as_list=False)
            told = set(now)
            if only and _still_there(only, snapshot).finished:
                return


async def show_one(cluster: Cluster, name: str, *, output: Format | None, watch: bool) -> None:
    job = await cluster.find(name)
    if output and watch:
        await _dump_changes(cluster, [own_source(job)], output, job)
    elif output:
        dump([job.obj], output, as_list=False)
    else:
        if watch and not job.finished:
            job = await _follow(cluster, job)
        Screen(sys.stdout).print(await describe(cluster, job))


async def _follow(cluster: Cluster, job: Job) -> Job:
    with Screen(sys.stdout) as screen:
        changes, sources = Changes(screen, namespaces=False, positions=False), [own_source(job)]
        if screen.is_live and await cluster.peek(pod_source(job)) is not None:
            sources.append(pod_source(job))
        async with cluster.watch(sources) as feed:
            while not job.finished:
                snapshot = await feed.next(TICK_S)
                job = _still_there(job, snapshot)
                if screen.is_live:
                    screen.frame(detail(job, pods_of(job, snapshot.get(POD, ())), time.time()))
                else:
                    changes.tell([job])
        if not screen.is_live:
            screen.print([[]])
    return job


def _still_there(job: Job, snapshot: Snapshot) -> Job:
    if (found := latest(job, snapshot)) is None:
        raise Error(f"the {job} was deleted")
    return found


async def describe(cluster: Cluster, job: Job) -> list[Line]:
    pods = pods_of(job, await cluster.peek(pod_source(job)) or ())
    failed = None if saved_log(job) else next((pod for pod in pods if pod.failed), None)
    return detail(job, pods, time.time(), await _end_of_log(cluster, failed) if failed else "")


async def _end_of_log(cluster: Cluster, pod: Pod) -> str:
    """Whatever can be had: `moorage logs` is the one to say why it cannot."""
    end = b""
    with anyio.move_on_after(_LOG_TIMEOUT_S), suppress(Error):
        async with cluster.client.read_log(pod.obj, container=pod.container, tail=LOG_LINES) as log:
            async for chunk in log:
                end = (end + chunk)[-_LONGEST_LOG:]
    return end.decode(errors="replace")
