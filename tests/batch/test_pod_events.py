"""Which pod events are not worth a reconcile."""

import orjson
import pytest

from controller import Event, Key
from reconcilers.pods import is_binding_only

WAITING = {"metadata": {"resourceVersion": "1"}, "spec": {}, "status": {"phase": "Pending"}}
BOUND = WAITING | {"metadata": {"resourceVersion": "2"}, "spec": {"nodeName": "a"}}


@pytest.mark.parametrize(
    ("old", "new", "skipped"),
    [
        (WAITING, BOUND, True),
        (None, BOUND, False),
        (WAITING, None, False),
        (WAITING, WAITING, False),
        (BOUND, BOUND, False),
        # After a relist, one event stands for several changes.
        (WAITING, BOUND | {"status": {"phase": "Failed"}}, False),
        (WAITING, BOUND | {"status": {"containerStatuses": [{"name": "main"}]}}, False),
        (WAITING, BOUND | {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, False),
    ],
)
def test_only_the_binding_alone_is_skipped(old, new, skipped):
    event = Event(Key("ns", "pod"), *(pod and orjson.dumps(pod) for pod in (old, new)))
    assert is_binding_only(event) == skipped
