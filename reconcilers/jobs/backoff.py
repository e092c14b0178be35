"""What the end of one attempt means for the next: its pause, and whether it may preempt. Pure."""

from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import QueueStatus

LASTING_S = 600.0
"""An attempt that has run for this long has shown that its job can work."""
_LONGEST_PAUSE_S = 3600.0
_NOT_STARTED_PAUSE_S = 30.0  # as long as such an attempt has kept its capacity for nothing
_EVICTED = (RequeueReason.PREEMPTED, RequeueReason.RECLAIMED)
_BLAMELESS = (RequeueReason.STRANDED, RequeueReason.DISRUPTED, RequeueReason.SUSPENDED)


def note_end(status: QueueStatus, reason: RequeueReason, ran_for: float) -> None:
    """Call this once for each attempt after which the job returns to the queue."""
    if reason is RequeueReason.SUSPENDED:  # Its owner will have seen to whatever made it fail.
        status.early_failures = status.hold_timestamp = status.reserved_start = None
    elif ran_for >= LASTING_S:
        status.early_failures = status.may_preempt = None
    elif reason not in _EVICTED:
        status.early_failures = (status.early_failures or 0) + 1
        is_suspect = reason is RequeueReason.STRANDED and status.early_failures > 1
        if status.has_preempted and (is_suspect or reason not in _BLAMELESS):
            status.may_preempt = False
    if reason is RequeueReason.DISRUPTED:
        status.disruptions = (status.disruptions or 0) + 1
    if reason is not RequeueReason.STRANDED:  # after which the same start goes on elsewhere
        status.has_preempted = None
    status.requeue_reason = reason


def pause_before_next(status: QueueStatus, asked: float = 0.0) -> float:
    """In seconds. `asked` is the job's own pause, from which the doubling starts."""
    reason, failures = status.requeue_reason, status.early_failures or 0
    if reason in _BLAMELESS:
        asked = 0.0
    elif reason == RequeueReason.NOT_STARTED:
        asked = _NOT_STARTED_PAUSE_S
    if reason in _EVICTED or failures < 2:
        return asked
    doubled = max(asked, 0.5) * 2.0 ** min(failures - 1, 32)
    return max(asked, min(doubled, _LONGEST_PAUSE_S))


def pause_in_words(status: QueueStatus, asked: float = 0.0) -> str:
    """To end a message with. It is empty unless the pause has grown long enough to puzzle."""
    pause, failures = pause_before_next(status, asked), status.early_failures or 0
    if failures < 2 or pause <= max(asked, _NOT_STARTED_PAUSE_S):
        return ""
    return f"; {failures} attempts in a row have ended early, so the next waits {pause:.0f}s"
