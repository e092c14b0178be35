"""Formats each queue: its standing, a bar for each resource, and its problems."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from controller import Json, Quantity
from moorage._jobs.lines import INDENT, StyledLine, columns
from moorage._jobs.reports import UNKNOWN, count_of_jobs
from reconcilers.resources import is_gpu

_BAR_WIDTH = 20  # characters
_MOST_NAMESPACES = 5
_LEGEND = "# used within the guarantee, + borrowed, . guaranteed and not used"
_UNSEEN = "no manager has seen it: is `moorage run` running?"


@dataclass
class Team:
    name: str
    standing: Json
    """A Queue's status, a report's `queue`, or the spec of a Queue that has no status yet."""
    namespaces: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def teams_in(queues: Sequence[Json], reports: Sequence[Json]) -> list[Team]:
    """A namespace that no Queue names is known only from its report."""
    teams = {queue["metadata"]["name"]: _of_queue(queue) for queue in queues}
    for report in reports:
        name, namespace = report["queue"]["name"], report["metadata"]["namespace"]
        if (team := teams.get(name)) is None:
            teams[name] = Team(name, report["queue"], [namespace])
        elif namespace not in team.namespaces:
            team.namespaces.append(namespace)
    return [teams[name] for name in sorted(teams)]


def _of_queue(queue: Json) -> Team:
    name, status = queue["metadata"]["name"], queue.get("status")
    if not status:
        return Team(name, queue["spec"], list(queue["spec"].get("namespaces", ())), [_UNSEEN])
    problems = [
        f"{each['reason']}: {each.get('message', '')}"
        for each in status.get("conditions", ())
        if (each["type"], each["status"]) in (("Ready", "False"), ("Overcommitted", "True"))
    ]
    return Team(name, status, list(status.get("namespaces", ())), problems)


def queue_table(teams: Sequence[Team]) -> list[StyledLine]:
    """All bars of one resource have the same scale, so that teams can be compared."""
    quotas = [quotas_of(team.standing) for team in teams]
    flat = [quota for own in quotas for quota in own]
    scale: dict[str, int] = defaultdict(int)
    for quota in flat:
        name = quota["resource"]
        scale[name] = max(scale[name], milli(quota, "used"), milli(quota, "guarantee"))
    labels = columns([(label_of(quota), "") for quota in flat], INDENT)
    rows = (
        [*label, *_bar(quota, scale[quota["resource"]]), (amounts_in_words(quota), "")]
        for label, quota in zip(labels, flat, strict=True)
    )
    lines: list[StyledLine] = []
    for team, own in zip(teams, quotas, strict=True):
        lines.append([(team.name, "bold"), (": ", ""), (", ".join(_summary(team)), "")])
        if team.namespaces and team.namespaces != [team.name]:
            lines.append([(INDENT, ""), (_namespaces(team.namespaces), "dim")])
        lines += islice(rows, len(own))
        lines += ([(INDENT, ""), (problem, "red")] for problem in team.problems)
        lines.append([])
    return [*lines, [(_LEGEND, "dim")]] if flat else lines[:-1]


def quotas_of(standing: Json) -> list[Json]:
    """Adds the GPUs that are used with no quota, or the CPUs if there is nothing else to show."""
    quotas, used = standing.get("quotas", []), standing.get("used", {})
    covered = {each["resource"] for each in quotas if not each.get("nodeSelector")}
    others = [name for name in used if is_gpu(name) and name not in covered]
    if not (quotas or others) and "cpu" in used:
        others = ["cpu"]
    return [*quotas, *({"resource": name, "used": used[name]} for name in others)]


def _summary(team: Team) -> Iterator[str]:
    yield f"weight {team.standing.get('weight', 1):g}"
    if "share" in team.standing:
        yield f"share {team.standing['share']:.0%}"
        yield f"{count_of_jobs(team.standing.get('waitingJobs', 0))} waiting"
    if team.standing.get("paused"):
        yield "paused"


def _namespaces(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMESPACES
    return f"namespaces: {', '.join(names[:_MOST_NAMESPACES])}" + f" and {more} more" * (more > 0)


def label_of(quota: Json) -> str:
    selector = ",".join(map("=".join, quota.get("nodeSelector", {}).items()))
    return f"{quota['resource']} {selector}".rstrip()


def amounts_in_words(quota: Json) -> str:
    guarantee = f"{quota['guarantee']} guaranteed" if "guarantee" in quota else "no guarantee"
    limit = f"limit {quota['limit']}" if "limit" in quota else "no limit"
    return f"{quota.get('used', UNKNOWN)} used, {guarantee}, {limit}"


def milli(quota: Json, key: str) -> int:
    try:
        return Quantity(quota.get(key, 0)).milli
    except ValueError:  # The CRD accepts 15 digits of Ti, which no cluster has.
        return 0


def _bar(quota: Json, scale: int) -> StyledLine:
    """Each part has its own character, and shows however small it is."""
    used, guarantee = milli(quota, "used"), milli(quota, "guarantee")
    amounts = min(used, guarantee), max(used - guarantee, 0), max(guarantee - used, 0)
    widths = [amount and max(round(amount * _BAR_WIDTH / scale), 1) for amount in amounts]
    widths[widths.index(max(widths))] -= max(sum(widths) - _BAR_WIDTH, 0)
    marks = ("#", "green"), ("+", "yellow"), (".", "dim")
    parts = [(mark * width, style) for (mark, style), width in zip(marks, widths, strict=True)]
    return [("[", ""), *parts, (" " * (_BAR_WIDTH - sum(widths)) + "] ", "")]
