"""Formats one job: its history, pods, last error, outputs and links."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import chain

from controller import Json
from moorage._jobs.job import JobView
from moorage._jobs.lines import (
    INDENT,
    StyledLine,
    StyledText,
    columns,
    heading,
    short_duration,
    styled_state,
    without_colours,
)
from moorage._jobs.parameters import members, params_in_words, sweep_of
from moorage._jobs.pods import PodView
from moorage._jobs.reports import Reports
from moorage._jobs.table import counts, reason
from reconcilers.api import ranges
from reconcilers.api.codes import TaskPhase
from reconcilers.api.sweep import Sweep
from reconcilers.times import created_at

LOG_LINES = 15
_MOST_PODS, _MOST_LINKS = 20, 5
_BAR_WIDTH = 30  # characters
_LONGEST_INDEXES = 200  # characters


def detail(
    job: JobView, pods: Sequence[PodView], now: float, log: str = "", reports: Reports | None = None
) -> list[StyledLine]:
    """`log` is the end of a failed pod's log. It is shown if the job has saved no log itself."""
    error, outputs = job.last_error, job.status.get("outputs")
    log, sweep = job.error_log or log, sweep_of(job)
    sections = {
        job.history_title: columns(job.history(now), INDENT),
        "Failed members" if sweep else "Errors by index": _array_errors(job.array, sweep),
        "Pods": _pods(pods, sweep),
        "Last error": [] if job.array else _quoted(error),
        "End of the log": _end_of(log) if error or job.array else [],
        "Outputs": _outputs(outputs) if outputs else [],
        "Links": _links(job.status.get("logs") or []),
    }
    header = _header_rows(job, now, error, reports or Reports())
    lines = columns([((key, "bold"), value) for key, value in header])
    if job.array:
        lines += [[], progress(job.array)]
    for title, body in sections.items():
        if body:
            lines += [[], [(title, "bold")], *body]
    if pods or log:
        command = shlex.join(["moorage", "logs", f"{job.kind.name.lower()}/{job.name}"])
        lines += [[], [("Logs: ", "bold"), (f"{command} -n {job.namespace}", "")]]
    return lines


def progress(array: Json) -> StyledLine:
    """Each part of the bar has its own character, so that it can be read without colour."""
    parts = (("succeeded", "#", "green"), ("failed", "x", "red"), ("active", ">", "cyan"))
    # A single failure among thousands still shows, and the bar is full only at the end.
    widths = [
        array[key] and max(array[key] * _BAR_WIDTH // array["total"], 1) for key, _, _ in parts
    ]
    ended = array["succeeded"] + array["failed"] == array["total"]
    spare = _BAR_WIDTH - sum(widths)
    if spare < 0 or ended:
        widths[widths.index(max(widths))] += spare
    bar = [(mark * width, style) for (_, mark, style), width in zip(parts, widths, strict=True)]
    return [
        ("[", ""),
        *bar,
        ("." * (_BAR_WIDTH - sum(widths)), "dim"),
        ("] ", ""),
        (counts(array), ""),
    ]


def _header_rows(
    job: JobView, now: float, error: str, reports: Reports
) -> Iterator[tuple[str, StyledText | str]]:
    yield job.kind.name, f"{job.namespace}/{job.name}"
    yield "State", styled_state(job.summary.state)
    why = reason(job, now)
    if (
        why
        and why != error
        and not (job.array and (job.summary.finished or job.summary.state == TaskPhase.RUNNING))
    ):
        yield "Reason", why.partition("\n")[0]
    elif job.array and job.summary.finished and error:
        yield "Reason", error.partition("\n")[0]
    if job.spoke:
        yield "Cluster", job.spoke
    yield "Age", short_duration(now - created_at(job.obj))
    if job.gpus != "0":
        yield "GPUs", job.gpus
    yield from reports.details(job, now)
    yield from job.details().items()
    if sweep := sweep_of(job):
        yield "Parameters", ", ".join(sweep.names)
    if job.array and job.array["failedIndexes"]:
        yield "Failed indexes", _indexes(job.array["failedIndexes"])


def _end_of(log: str) -> list[StyledLine]:
    """A log that is one traceback is shown whole, since the script's own frames come first."""
    return _quoted(log, "dim")[0 if log.startswith("Traceback ") else -LOG_LINES :]


def _array_errors(array: Json | None, sweep: Sweep | None) -> list[StyledLine]:
    lines: list[StyledLine] = []
    for error in array["errors"] if array else ():
        if sweep:
            lines += members(sweep, error["indexes"], "red")
        else:
            lines.append([(INDENT, ""), (_indexes(error["indexes"]), "red")])
        lines += ([(INDENT, ""), *line] for line in _quoted(error["message"]))
    if array and sweep and (others := _without_error(array)):
        lines += members(sweep, others, "red")
        lines.append([(f"{INDENT * 2}The status has no space for their errors", "dim")])
    return lines


def _without_error(array: Json) -> str:
    """The failed indexes whose error is not among those that are kept, as far as that is known."""
    lists = [error["indexes"] for error in array["errors"]]
    if any(each.endswith(ranges.MORE) for each in lists):
        return ""
    explained = {index for each in lists for index in chain(*ranges.parse_shown(each))}
    failed = chain(*ranges.parse_shown(array["failedIndexes"]))
    others = ranges.show(ranges.merged(range(i, i + 1) for i in failed if i not in explained))
    return (
        others + ranges.MORE if others and array["failedIndexes"].endswith(ranges.MORE) else others
    )


def _indexes(text: str) -> str:
    if len(text) <= _LONGEST_INDEXES:
        return text
    return text[:_LONGEST_INDEXES].rpartition(",")[0] + ",..."


def _pods(pods: Sequence[PodView], sweep: Sweep | None) -> list[StyledLine]:
    if not pods:
        return []
    shown = sorted(pods, key=lambda pod: not pod.failed)[:_MOST_PODS]
    fields = {
        "NAME": [pod.name for pod in shown],
        "INDEX": ["" if pod.index is None else str(pod.index) for pod in shown],
        "ROLE": [pod.role for pod in shown],
        "NODE": [pod.node for pod in shown],
    }
    fields = {name: values for name, values in fields.items() if any(values)}
    rows = [heading(*fields, "STATE", *(["PARAMETERS"] if sweep else []))]
    for pod, *values in zip(shown, *fields.values(), strict=True):
        rows.append([*(value or "-" for value in values), styled_state(pod.state)])
        if sweep:  # The index is a label, which anyone may have changed.
            is_known = pod.index is not None and pod.index < sweep.size
            rows[-1].append(params_in_words(sweep.params(pod.index or 0)) if is_known else "-")
    lines = columns(rows, INDENT)
    if more := len(pods) - len(shown):
        lines.append([(f"{INDENT}and {more} more", "dim")])
    return lines


def _links(links: Sequence[Json]) -> list[StyledLine]:
    """Shows the last links, which for an array belong to its latest failures."""
    lines = columns([(each["name"], each["uri"]) for each in links[-_MOST_LINKS:]], INDENT)
    if more := len(links) - len(lines):
        lines.append([(f"{INDENT}and {more} more, which -o yaml shows", "dim")])
    return lines


def _outputs(outputs: Json) -> list[StyledLine]:
    values = columns(list(outputs.get("values", {}).items()), INDENT)
    return [*values, [(f"{INDENT}Stored in ", "dim"), (outputs["uri"], "dim")]]


def _quoted(text: str, style: str = "") -> list[StyledLine]:
    """Indents a job's own text, so that none of its lines can be mistaken for our output."""
    lines = without_colours(text).rstrip().expandtabs().splitlines()
    return [[(INDENT, ""), (line, style)] for line in lines]
