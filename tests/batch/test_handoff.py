"""What a spoke makes of the annotation that carries the hub's status."""

import json

import pytest

from reconcilers.appwrapper.mcad.handoff import parse

SENT = {"state": "Running", "step": "dispatching", "attempt": 2}


def test_a_dispatch_is_read_as_it_was_sent():
    assert parse(json.dumps(SENT)).to_json() == SENT


@pytest.mark.parametrize(
    "field",
    [
        {"attempt": 10**30},
        {"unknown": 10**30},
        {"dispatchTimestamp": "9999-12-31T23:59:59-23:00"},
        {"dispatchTimestamp": "0001-01-01T00:00:00+23:00"},
    ],
)
def test_a_status_that_could_not_be_written_is_refused(field):
    with pytest.raises(ValueError, match="is not a status"):
        parse(json.dumps(SENT | field))
