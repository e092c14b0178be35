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
    NODE,
    POD,
    ClusterAccess,
    ListQuery,
    ObjectsByKind,
    job_query,
    jobs_in,
    latest,
    pod_queries,
    report_query,
)
from moorage._jobs.detail import LOG_LINES, detail
from moorage._jobs.filters import EVERY_JOB, JobFilter
from moorage._jobs.folding import fold_alike
from moorage._jobs.job import JobView
from moorage._jobs.lines import StyledLine
from moorage._jobs.pods import PodView, pods_of
from moorage._jobs.reports import REPORT, Reports
from moorage._jobs.screen import OutputFormat, Screen, dump, note
from moorage._jobs.table import grouped_table, in_order, reason, state_totals, table

TICK_S = 1.0  # A live screen is redrawn this often, to update the ages.

_QUOTA = Kind("v1", "ResourceQuota")
_USING_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
_LOG_TIMEOUT_S = 5  # A node that is down must not delay the rest of the output.
_LONGEST_LOG = 4096  # bytes


class ChangePrinter:
    """Prints a job's line again whenever it changes. It is for a pipe, which cannot be redrawn."""

    def __init__(self, screen: Screen, *, namespaces: bool) -> None:
        self._screen = screen
        self._namespaces = namespaces
        self._printed: dict[str, tuple[object, ...]] = {}
        self._shown: dict[str, JobView] = {}
        self._has_heading = False

    def update(
        self, jobs: Sequence[JobView], reports: Reports | None = None, wanted: JobFilter = EVERY_JOB
    ) -> None:
        """A job that was shown gets a last line when it is deleted, or is no longer wanted."""
        now, present = time.time(), {job.uid: job for job in jobs}
        before, self._shown = self._shown, {job.uid: job for job in wanted.apply(jobs)}
        left = [job for uid, job in before.items() if uid not in self._shown]
        jobs = [*(present.get(job.uid) or job.as_deleted() for job in left), *self._shown.values()]
        head, *rows = table(jobs, now, namespaces=self._namespaces, reports=reports)
        current: dict[str, tuple[object, ...]] = {
            job.uid: (
                job.summary.state,
                reason(job, now),
                job.priority,
                reports and reports.entry(job),
            )
            for job in jobs
        }
        changed = [
            row
            for job, row in zip(jobs, rows, strict=True)
            if self._printed.get(job.uid) != current[job.uid]
        ]
        if changed:
            self._screen.print(changed if self._has_heading else [head, *changed])
        self._printed, self._has_heading = current, self._has_heading or bool(changed)


async def show_all(
    cluster: ClusterAccess,
    wanted: JobFilter,
    *,
    everywhere: bool,
    output: OutputFormat | None,
    watch: bool,
    fold: bool,
) -> None:
    namespace = "" if everywhere else cluster.namespace
    if not output:  # With --output a script may act on the objects, so they must be current.
        cluster = cluster.with_stale_reads()
    listing = await cluster.jobs(namespace, labels=wanted.labels)
    for text in listing.left_out:
        note(text)
    queries = list(listing.found)
    snapshot = {query.key: objects for query, objects in listing.found.items()}
    if (found := await cluster.reports_if_any(namespace)) is not None:
        queries.append(report_query(namespace))
        snapshot[REPORT] = found
    if output:
        if watch:
            await _dump_changes(cluster, queries, output, wanted)
        jobs, reports = _listing(snapshot, wanted)
        dump([reports.with_entry(job) for job in jobs], output, as_list=True)
        return
    with Screen(sys.stdout) as screen:
        if watch and not screen.is_live:
            changes = ChangePrinter(screen, namespaces=everywhere)
            async with cluster.watch(queries) as feed:
                while True:
                    changes.update(*_listing(await feed.next(), EVERY_JOB), wanted)
        for query, objects in (await _read_gpu_usage(cluster, namespace)).items():
            queries.append(query)
            snapshot[query.key] = objects
        if not watch:
            rows, totals = _overview(snapshot, namespace, wanted, fold=fold)
            if not rows:
                note(wanted.none_in(namespace))
            screen.print([*rows, [], *totals] if rows else totals)
            return
        async with cluster.watch(queries) as feed:
            while True:
                snapshot = await feed.next(TICK_S)
                rows, totals = _overview(snapshot, namespace, wanted, fold=fold, ended_last=True)
                screen.frame([*totals, [], *(rows or [[("No jobs yet", "dim")]])])


def _listing(snapshot: ObjectsByKind, wanted: JobFilter) -> tuple[list[JobView], Reports]:
    reports = Reports(snapshot.get(REPORT))
    return in_order(wanted.apply(jobs_in(snapshot)), reports), reports


def _overview(
    snapshot: ObjectsByKind,
    namespace: str,
    wanted: JobFilter,
    *,
    fold: bool,
    ended_last: bool = False,
) -> tuple[list[StyledLine], list[StyledLine]]:
    """Returns the table and the totals. A live screen is cut short, so it uses `ended_last`."""
    jobs, reports = _listing(snapshot, wanted)
    if ended_last:
        jobs = [job for job in jobs if not job.summary.finished] + [
            j for j in jobs[::-1] if j.summary.finished
        ]
    totals = [*reports.footnotes(jobs), state_totals(jobs)] if jobs else []
    if NODE in snapshot:
        totals.append(gpus.in_cluster(snapshot[NODE], snapshot[POD]))
    elif POD in snapshot:
        where = namespace or "all namespaces"
        totals.append(gpus.in_namespace(where, snapshot[POD], snapshot.get(_QUOTA, ())))
    now = time.time()
    groups = fold_alike(jobs, now) if fold else [[job] for job in jobs]
    if len(groups) < len(jobs):
        totals.append("A name with * stands for many alike jobs. --no-fold lists each")
    rows = grouped_table(groups, now, namespaces=not namespace, reports=reports) if jobs else []
    return rows, [[(text, "")] for text in totals if text]


async def _read_gpu_usage(cluster: ClusterAccess, namespace: str) -> dict[ListQuery, list[Json]]:
    """Reads the cluster's nodes and pods, or for a tenant the namespace's pods and quotas."""
    query, all_pods = ListQuery(NODE), ListQuery(POD, fields=_USING_A_NODE)
    if (nodes := await cluster.read_if_allowed(query)) is not None:
        if not gpus.offered(nodes):
            return {}
        if (pods := await cluster.read_if_allowed(all_pods)) is not None:
            return {query: nodes, all_pods: pods}
    own = [all_pods._replace(namespace=namespace)]
    if namespace:
        own.append(ListQuery(_QUOTA, namespace))
    return {
        each: found for each in own if (found := await cluster.read_if_allowed(each)) is not None
    }


async def _dump_changes(
    cluster: ClusterAccess,
    queries: Sequence[ListQuery],
    output: OutputFormat,
    wanted: JobFilter,
    only: JobView | None = None,
) -> None:
    """Prints each changed object, until the job `only` has finished or else for ever."""
    printed: dict[str, tuple[str, Json | None]] = {}
    async with cluster.watch(queries) as feed:
        while True:
            snapshot = await feed.next()
            jobs, reports = _listing(snapshot, wanted)
            now = {job.uid: (job.metadata["resourceVersion"], reports.entry(job)) for job in jobs}
            changed = [job for job in jobs if printed.get(job.uid) != now[job.uid]]
            dump([reports.with_entry(job) for job in changed], output, as_list=False)
            printed = now
            if only and _latest_or_raise(only, snapshot).summary.finished:
                return


async def show_one(
    cluster: ClusterAccess, job: JobView, *, output: OutputFormat | None, watch: bool
) -> None:
    if output and watch:
        await _dump_changes(cluster, await _queries_for(cluster, job), output, EVERY_JOB, job)
    elif output:
        dump([(await cluster.reports_on(job)).with_entry(job)], output, as_list=False)
    else:
        if watch and not job.summary.finished:
            job = await _follow(cluster, job)
        Screen(sys.stdout).print(await describe(cluster, job))


async def _queries_for(cluster: ClusterAccess, job: JobView) -> list[ListQuery]:
    if await cluster.reports_if_any(job.namespace) is None:
        return [job_query(job)]
    return [job_query(job), report_query(job.namespace)]


async def _follow(cluster: ClusterAccess, job: JobView) -> JobView:
    with Screen(sys.stdout) as screen:
        changes = ChangePrinter(screen, namespaces=False)
        queries = await _queries_for(cluster, job)
        if screen.is_live and await cluster.pods_if_allowed(job) is not None:
            queries += pod_queries(job)
        async with cluster.watch(queries) as feed:
            while not job.summary.finished:
                snapshot = await feed.next(TICK_S)
                job, reports = _latest_or_raise(job, snapshot), Reports(snapshot.get(REPORT))
                if screen.is_live:
                    pods = pods_of(job, snapshot.get(POD, ()))
                    screen.frame(detail(job, pods, time.time(), reports=reports))
                else:
                    changes.update([job], reports)
        if not screen.is_live:
            screen.print([[]])
    return job


def _latest_or_raise(job: JobView, snapshot: ObjectsByKind) -> JobView:
    if (found := latest(job, snapshot)) is None:
        raise Error(f"the {job} was deleted")
    return found


async def describe(cluster: ClusterAccess, job: JobView) -> list[StyledLine]:
    pods = pods_of(job, await cluster.pods_if_allowed(job) or ())
    failed = None if job.error_log else next((pod for pod in pods if pod.failed), None)
    log = await _end_of_log(cluster, failed) if failed else ""
    if job.last_error and not (log or job.error_log):
        log = await _end_of_saved_log(cluster, job)
    return detail(job, pods, time.time(), log, await cluster.reports_on(job))


async def _end_of_saved_log(cluster: ClusterAccess, job: JobView) -> str:
    from moorage._jobs.saved_logs import end_of_saved_log  # Its models are slow to import.

    with suppress(Error):
        return (await end_of_saved_log(cluster.client, job)).decode(errors="replace")
    return ""


async def _end_of_log(cluster: ClusterAccess, pod: PodView) -> str:
    """Ignores errors. A user who wants to know why a log is missing runs `moorage logs`."""
    end = b""
    with anyio.move_on_after(_LOG_TIMEOUT_S), suppress(Error):
        async with cluster.client.read_log(pod.obj, container=pod.container, tail=LOG_LINES) as log:
            async for chunk in log:
                end = (end + chunk)[-_LONGEST_LOG:]
    return end.decode(errors="replace")
