"""`moorage logs`."""

import re
import sys
from collections.abc import AsyncIterator

import anyio

from controller.errors import BadRequest, Error, Forbidden, NotFound
from controller.logs import printable
from mappers.labels import PLUGIN, labels_of
from moorage._jobs.cluster import POD, Cluster, latest, own_source, pod_source
from moorage._jobs.job import Job
from moorage._jobs.pods import Choice, Pod, choose, pods_of
from moorage._jobs.screen import note

_LONGEST_LINE = 64 * 2**10  # bytes that are held while a line has no end
_MOST_STREAMS = 100  # each is a connection through the API server to a node
_STYLE = r"\x1b\[[0-9;]*m"


async def logs(cluster: Cluster, name: str, choice: Choice, *, follow: bool) -> None:
    job = await cluster.find(name)
    _check(job, choice)
    pods = pods_of(job, await cluster.read(pod_source(job)))
    reader = _Reader(cluster)
    if follow and not job.finished:
        job, pods = await _follow(cluster, reader, job, choice)
    else:
        chosen = choose(pods, choice)
        for pod, container in chosen:
            if pod.life(container) is not None:
                await reader.copy(pod, container, prefix=len(chosen) > 1, follow=False)
    if reader.failures:
        raise Error("\n".join(reader.failures))
    if not reader.opened:
        _fall_back(job, pods, choice)


def _check(job: Job, choice: Choice) -> None:
    if choice.index is None or not job.is_task:
        return
    if "array" not in job.spec:
        raise Error(f"the {job} is not an array. Leave out --index")
    if choice.index >= (size := job.spec["array"].get("size", choice.index + 1)):
        raise Error(f"the {job} has the indexes 0 to {size - 1}, and --index is {choice.index}")


class _Reader:
    def __init__(self, cluster: Cluster) -> None:
        self._client = cluster.client
        self._streams = anyio.Semaphore(_MOST_STREAMS)
        self.opened = False
        self.failures: list[str] = []
        """One pod's must not hide the logs of the others."""

    async def copy(self, pod: Pod, container: str, *, prefix: bool, follow: bool) -> None:
        head = f"[{pod.name}] " if prefix else ""
        try:
            async with (
                self._streams,
                self._client.read_log(pod.obj, container=container, follow=follow) as log,
            ):
                self.opened = True
                async for lines in _whole_lines(log):
                    _write(head, lines.decode(errors="backslashreplace"))
        except (NotFound, BadRequest) as error:  # it went, or has not started after all
            note(f"{pod.name} has no log: {error}")
        except Forbidden:
            raise
        except Error as error:
            self.failures.append(f"cannot read the log of {pod.name}: {error}")


async def _whole_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if newline:
            yield lines
        if len(rest) > _LONGEST_LINE:
            yield rest
            rest = b""
    if rest:
        yield rest


def _write(head: str, text: str) -> None:
    """A file or a pipe gets the log as it is. A terminal gets nothing that could drive it."""
    lines = text.split("\n")
    if sys.stdout.isatty():
        # Of a progress bar's many states, the last.
        ends = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
        lines = [printable(re.sub(_STYLE, "", line).expandtabs()) for line in ends]
    sys.stdout.write("".join(f"{head}{line}\n" for line in lines))
    sys.stdout.flush()


async def _follow(
    cluster: Cluster, reader: _Reader, job: Job, choice: Choice
) -> tuple[Job, list[Pod]]:
    """Through every attempt and restart, until nothing that was chosen can start any more."""
    begun: set[tuple[str, str, int]] = set()
    told = ""
    async with (
        cluster.watch([own_source(job), pod_source(job)]) as feed,
        anyio.create_task_group() as copies,
    ):
        while True:
            snapshot = await feed.next()
            job = (current := latest(job, snapshot)) or job
            pods = pods_of(job, snapshot[POD])
            for pod, container in choose(pods, choice):
                life = pod.life(container)
                key = pod.obj["metadata"]["uid"], container, life or 0
                if life is not None and key not in begun:
                    begun.add(key)
                    copies.start_soon(_copy, reader, pod, container, choice)
            passed = choice.attempt is not None and choice.attempt < job.attempt
            if current is None or job.finished or passed or job.spoke:
                break
            if not begun and job.waiting and job.why not in ("", told):
                note(f"the {job} is waiting: {(told := job.why)}")
    return job, pods


async def _copy(reader: _Reader, pod: Pod, container: str, choice: Choice) -> None:
    alone = labels_of(pod.obj).get(PLUGIN) == "pod" or choice.index is not None
    await reader.copy(pod, container, prefix=not alone, follow=True)


def _fall_back(job: Job, pods: list[Pod], choice: Choice) -> None:
    """Prints what the Task has saved of the log, or says why there is none."""
    if job.spoke:
        raise Error(
            f"the {job} was sent to the cluster {job.spoke}, and its logs stay there. "
            "Run this with that cluster's --context or --kubeconfig"
        )
    if chosen := choose(pods, choice):
        pod = chosen[0][0]
        raise Error(f"the pod {pod.name} has no log: it is {pod.state}. Use -f to wait for it")
    if choice.role and choose(pods, Choice(choice.attempt, choice.index)):
        roles = sorted({role for pod in pods for role in (pod.role, *pod.containers) if role})
        raise Error(f"the {job} has no role {choice.role}. Choose from {', '.join(roles)}")
    records = [] if job.array else job.status.get("attempts") or []
    for record in reversed(records):
        if choice.attempt in (None, record["number"]) and record.get("log"):
            note(f"the pods of attempt {record['number']} are gone. This is the end of its log")
            _write("", record["log"].removesuffix("\n"))
            return
    if job.waiting and not (job.attempt or job.array):
        raise Error(f"the {job} has not started: {job.why or 'it is new'}. Use -f to wait for it")
    if not job.array and (choice.attempt or 0) > job.attempt:
        raise Error(f"the {job} has had no attempt {choice.attempt}. Its latest is {job.attempt}")
    which = f" for {choice}" if str(choice) else ""
    raise Error(
        f"the {job} has no pods{which}, and a log goes with its pod. "
        f"`moorage status {job.name}` shows what was kept"
    )
