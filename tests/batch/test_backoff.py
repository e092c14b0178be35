"""The pause between attempts, and the right to preempt."""

import pytest

from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import QueueStatus
from reconcilers.jobs.backoff import note_end, pause_before_next, pause_in_words

FAILURE, EARLY_S, LASTING_S = RequeueReason.FAILURE, 5, 600
SUSPENDED = RequeueReason.SUSPENDED
EVICTIONS = RequeueReason.PREEMPTED, RequeueReason.RECLAIMED


def pauses(count, reason=FAILURE, asked=0):
    status, found = QueueStatus(), []
    for _ in range(count):
        note_end(status, reason, EARLY_S)
        found.append(pause_before_next(status, asked))
    return status, found


def test_a_suspension_ends_the_pause():
    status, _ = pauses(5)
    note_end(status, SUSPENDED, EARLY_S)
    assert (pause_before_next(status, 90), status.early_failures) == (0, None)


def test_the_pause_doubles_up_to_an_hour_and_a_lasting_attempt_resets_it():
    assert pauses(5)[1] == [0, 1, 2, 4, 8]
    status, found = pauses(8, asked=90)
    assert found == [90, 180, 360, 720, 1440, 2880, 3600, 3600]
    assert pause_in_words(status, 90).endswith("ended early, so the next waits 3600s")
    note_end(status, FAILURE, LASTING_S)
    assert (pause_before_next(status, 90), pause_in_words(status, 90)) == (90, "")


@pytest.mark.parametrize("reason", sorted(set(RequeueReason) - {*EVICTIONS, SUSPENDED}))
def test_every_loop_slows_down(reason):
    assert pauses(5000, reason)[1][-1] == 3600


@pytest.mark.parametrize("reason", EVICTIONS)
def test_being_evicted_for_another_job_adds_no_pause(reason):
    assert set(pauses(9, reason, asked=90)[1]) == {90}


@pytest.mark.parametrize(
    ("reason", "may_preempt"),
    [(FAILURE, False), (RequeueReason.NOT_STARTED, False), (RequeueReason.DISRUPTED, None)],
)
def test_a_preemptor_that_fails_early_may_not_preempt_until_it_has_lasted(reason, may_preempt):
    status = QueueStatus(has_preempted=True)
    note_end(status, reason, EARLY_S)
    assert status.may_preempt is may_preempt
    note_end(status, FAILURE, LASTING_S)
    assert status.may_preempt is None
