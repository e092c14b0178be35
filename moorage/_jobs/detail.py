"""One job: its story, pods, last error, outputs and links. Pure."""

import re
import shlex
from collections.abc import Iterator, Sequence

from controller import Json
from moorage._jobs.job import Job, seconds
from moorage._jobs.lines import Line, Piece, columns, heading, span, state
from moorage._jobs.pods import Pod
from moorage._jobs.table import counts, reason

LOG_LINES = 15
_MOST_PODS, _MOST_LINKS = 20, 5
_BAR = 30  # characters
_LONGEST_INDEXES = 200  # characters
_INDENT = "  "
_STYLE = r"\x1b\[[0-9;]*m"  # a program's colours, which are noise once they are spelt out


def detail(job: Job, pods: Sequence[Pod], now: float, log: str = "") -> list[Line]:
    """`log` is the end of a failed pod's, for a job that has saved none."""
    error, outputs = _last_error(job), job.status.get("outputs")
    log = saved_log(job) or log
    sections = {
        "Attempts" if job.is_task else "Story": _attempts(job, now) or _transitions(job, now),
        "Errors by index": _array_errors(job.array) if job.array else [],
        "Pods": _pods(pods),
        "Last error": [] if job.array else _quoted(error),
        "End of the log": _quoted(log, "dim")[-LOG_LINES:] if error or job.array else [],
        "Outputs": _outputs(outputs) if outputs else [],
        "Links": _links(job.status.get("logs") or []),
    }
    lines = columns([((key, "bold"), value) for key, value in _facts(job, now, error)])
    if job.array:
        lines += [[], progress(job.array)]
    for title, body in sections.items():
        if body:
            lines += [[], [(title, "bold")], *body]
    if pods or log:
        command = shlex.join(["moorage", "logs", f"{job.kind.name.lower()}/{job.name}"])
        lines += [[], [("Logs: ", "bold"), (f"{command} -n {job.namespace}", "")]]
    return lines


def saved_log(job: Job) -> str:
    """Of the attempt that the Task's error is about."""
    last = (job.status.get("attempts") or [{}])[-1]
    return str(last.get("log") or "") if job.status.get("error") else ""


def progress(array: Json) -> Line:
    """Each part has a character of its own, so that it reads without colour."""
    parts = (("succeeded", "#", "green"), ("failed", "x", "red"), ("active", ">", "cyan"))
    # A single failure among thousands still shows, and the bar is full only at the end.
    widths = [array[key] and max(array[key] * _BAR // array["total"], 1) for key, _, _ in parts]
    ended = array["succeeded"] + array["failed"] == array["total"]
    spare = _BAR - sum(widths)
    if spare < 0 or ended:
        widths[widths.index(max(widths))] += spare
    bar = [(mark * width, style) for (_, mark, style), width in zip(parts, widths, strict=True)]
    return [("[", ""), *bar, ("." * (_BAR - sum(widths)), "dim"), ("] ", ""), (counts(array), "")]


def _facts(job: Job, now: float, error: str) -> Iterator[tuple[str, Piece | str]]:
    yield job.kind.name, f"{job.namespace}/{job.name}"
    yield "State", state(job.state)
    why = reason(job, now)
    if why and why != error and not (job.array and (job.finished or job.state == "Running")):
        yield "Reason", why.partition("\n")[0]
    elif job.array and job.finished and error:
        yield "Reason", error.partition("\n")[0]
    if job.spoke:
        yield "Cluster", job.spoke
    yield "Age", span(now - job.created)
    if job.priority:
        yield "Priority", str(job.priority)
    if restarts := job.status.get("restarts"):
        yield "Restarts", str(restarts)
    if job.attempt and not job.is_task:
        yield "Attempt", str(job.attempt)
    if job.array and job.array["failedIndexes"]:
        yield "Failed indexes", _indexes(job.array["failedIndexes"])


def _last_error(job: Job) -> str:
    if error := job.status.get("error"):
        return f"{error['code']}: {error['message']}"
    if job.succeeded:
        return ""
    reasons = (each.get("reason") for each in reversed(job.status.get("transitions") or ()))
    return job.conditions.get("Failed") or next(filter(None, reasons), "")


def _attempts(job: Job, now: float) -> list[Line]:
    if not job.is_task or job.array:  # an array has one, and its members have their own
        return []
    records = list(job.status.get("attempts") or ())
    ended = {each["number"] for each in records}
    if job.status.get("step") and job.attempt not in ended:
        records.append({"number": job.attempt, "startTime": job.status.get("startTime")})
    rows = [heading("ATTEMPT", "STARTED", "TOOK", "NODE", "EXIT", "RESULT")]
    for each in records:
        end = seconds(each["endTime"]) if "endTime" in each else now
        start = seconds(each["startTime"]) if each.get("startTime") else None
        result = state("Succeeded" if "endTime" in each else job.state)
        rows.append(
            [
                str(each["number"]),
                "-" if start is None else f"{span(now - start)} ago",
                "-" if start is None else span(end - start),
                each.get("node", "-"),
                str(each.get("exitCode", "-")),
                (each["error"]["code"], "red") if "error" in each else result,
            ]
        )
    return columns(rows, _INDENT) if records else []


def _transitions(job: Job, now: float) -> list[Line]:
    """Without the steps by which the dispatcher and the runner hand over."""
    rows: list[list[Piece | str]] = []
    previous = None
    for each in job.status.get("transitions") or ():
        if each["state"] != previous or each.get("reason"):
            requeued = (each["state"], each.get("step")) == ("Running", "deleting")
            label = ("Requeued", "yellow") if requeued else state(each["state"])
            why = each.get("reason", "").partition("\n")[0]
            rows.append([f"{span(now - seconds(each['time']))} ago", label, why])
        previous = each["state"]
    return columns(rows, _INDENT)


def _array_errors(array: Json) -> list[Line]:
    lines: list[Line] = []
    for error in array["errors"]:
        lines.append([(_INDENT, ""), (_indexes(error["indexes"]), "red")])
        lines += ([(_INDENT, ""), *line] for line in _quoted(error["message"]))
    return lines


def _indexes(text: str) -> str:
    if len(text) <= _LONGEST_INDEXES:
        return text
    return text[:_LONGEST_INDEXES].rpartition(",")[0] + ",..."


def _pods(pods: Sequence[Pod]) -> list[Line]:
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
    rows = [heading(*fields, "STATE")]
    for pod, *values in zip(shown, *fields.values(), strict=True):
        rows.append([*(value or "-" for value in values), state(pod.state)])
    lines = columns(rows, _INDENT)
    if more := len(pods) - len(shown):
        lines.append([(f"{_INDENT}and {more} more", "dim")])
    return lines


def _links(links: Sequence[Json]) -> list[Line]:
    """An array's last are those of its latest failures."""
    lines = columns([(each["name"], each["uri"]) for each in links[-_MOST_LINKS:]], _INDENT)
    if more := len(links) - len(lines):
        lines.append([(f"{_INDENT}and {more} more, which -o yaml shows", "dim")])
    return lines


def _outputs(outputs: Json) -> list[Line]:
    values = columns(list(outputs.get("values", {}).items()), _INDENT)
    return [*values, [(f"{_INDENT}Stored in ", "dim"), (outputs["uri"], "dim")]]


def _quoted(text: str, style: str = "") -> list[Line]:
    """Indented, so that no line of it can pass for ours."""
    lines = re.sub(_STYLE, "", text).rstrip().expandtabs().splitlines()
    return [[(_INDENT, ""), (line, style)] for line in lines]
