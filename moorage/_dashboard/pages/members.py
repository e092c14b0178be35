"""The state of each member of an array, and the parameters and the error of one."""

from collections.abc import Sequence
from contextlib import suppress

from controller import Json
from moorage._jobs.job import JobView
from moorage._jobs.lines import without_colours
from moorage._jobs.parameters import sweep_of
from moorage._jobs.pods import PodView
from reconcilers.api import ranges
from reconcilers.api.sweep import MOST_MEMBERS, size_of
from reconcilers.api.task import ArrayStatus
from reconcilers.pods import has_ended
from reconcilers.task.array.tally import End, Tally

# A state is one letter, since an array has up to 100,000 members.
_NOT_SELECTED, _WAITING, _RUNNING = b"-", b"w", b"r"
_ENDED = {End.SUCCEEDED: b"s", End.FAILED: b"f", End.ABORTED: b"a"}


def member_map(job: JobView, pods: Sequence[PodView], index: int | None) -> Json:
    block, sweep = job.spec["array"], sweep_of(job)
    size = min(size_of(block), MOST_MEMBERS)  # The manager fails an array that is larger.
    states = bytearray(_WAITING * size)

    def mark(span: range, state: bytes) -> None:
        start, stop = min(span.start, size), min(span.stop, size)
        states[start:stop] = state * (stop - start)

    with suppress(ValueError):  # The manager fails such an array too, and says why.
        if block.get("indexes"):
            mark(range(size), _NOT_SELECTED)
            for span in ranges.parse(block["indexes"]):
                mark(span, _WAITING)
        for pod in pods:
            if pod.index is not None and not has_ended(pod.obj):
                mark(range(pod.index, pod.index + 1), _RUNNING)
        tally = Tally(size, ArrayStatus.model_validate(job.array) if job.array else None)
        for end, state in _ENDED.items():
            for span in tally.spans(end):
                mark(span, state)
    chosen = None
    if index is not None and index < size:
        params = list(sweep.params(index).items()) if sweep else []
        chosen = {"index": index, "params": params, "error": _error_of(job, index)}
    return {"states": states.decode(), "chosen": chosen}


def _error_of(job: JobView, index: int) -> str:
    for error in job.array["errors"] if job.array else ():
        if any(index in span for span in ranges.parse_shown(error["indexes"])):
            return without_colours(error["message"])
    return ""
