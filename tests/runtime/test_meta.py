import copy
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from controller._objects.models import Condition, Model, Resource, Time
from controller.errors import OwnershipError
from controller.meta import (
    controller_of,
    find_condition,
    is_controlled_by,
    owner_reference,
    set_condition,
    set_owner,
)

NOW = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)
LATER = NOW + timedelta(hours=1)


class Widget(Resource, api_version="example.com/v1"):
    pass


@pytest.fixture(params=[dict, Widget.model_validate], ids=["dict", "typed"])
def make(request):
    def make(name, *, api_version="example.com/v1", **metadata):
        metadata = {"name": name, "namespace": "team", "uid": f"uid-{name}"} | metadata
        return request.param({"apiVersion": api_version, "kind": "Widget", "metadata": metadata})

    return make


def references(obj):
    return (obj if isinstance(obj, dict) else obj.to_json())["metadata"]["ownerReferences"]


def test_only_a_controller_reference_carries_the_flags(make):
    plain = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "a", "uid": "uid-a"}
    assert owner_reference(make("a"), controller=False) == plain
    assert owner_reference(make("a")) == plain | {"controller": True, "blockOwnerDeletion": True}


def test_an_owner_is_replaced_in_place_whatever_its_version_and_uid(make):
    child, other = make("child"), make("a", api_version="other.com/v1")
    successor = make("a", api_version="example.com/v2", uid="new")
    set_owner(child, make("a"))
    set_owner(child, other, controller=False)
    set_owner(child, successor)
    expected = [owner_reference(successor), owner_reference(other, controller=False)]
    assert references(child) == expected


def test_a_second_controller_is_refused_and_nothing_changes(make):
    child = make("child")
    set_owner(child, make("first"))
    before = copy.deepcopy(child)
    with pytest.raises(OwnershipError, match=r"team/second .* team/child: Widget first already"):
        set_owner(child, make("second"))
    assert child == before


@pytest.mark.parametrize("namespace", ["elsewhere", ""])
def test_only_a_cluster_scoped_owner_reaches_beyond_a_namespace(make, namespace):
    child = make("child", namespace=namespace)
    with pytest.raises(OwnershipError, match="its own namespace"):
        set_owner(child, make("owner"))
    set_owner(child, make("global", namespace=""))
    assert controller_of(child).name == "global"


def test_an_owner_that_was_never_stored_is_refused(make):
    with pytest.raises(OwnershipError, match="has no uid"):
        set_owner(make("child"), make("owner", uid=""))


def test_control_needs_the_flag_and_the_uid(make):
    child, owner = make("child"), make("owner")
    assert not is_controlled_by(child, make("unsaved", uid=""))
    set_owner(child, owner, controller=False)
    assert controller_of(child) is None
    assert not is_controlled_by(child, owner)
    set_owner(child, owner)
    assert is_controlled_by(child, owner)
    assert not is_controlled_by(child, make("owner", uid="namesake"))


def test_an_owner_reaches_the_wire_from_default_metadata(make):
    child, owner = Widget(), make("owner", namespace="")
    set_owner(child, owner)
    assert references(child) == [owner_reference(owner)]


def test_the_transition_time_moves_only_with_the_status():
    conditions = []
    assert set_condition(conditions, "Ready", None, "Starting", now=NOW)
    assert set_condition(conditions, "Failed", False, "Fine", now=NOW)
    assert not set_condition(conditions, "Ready", None, "Starting", now=LATER)
    assert set_condition(conditions, "Ready", None, "Pulling", now=LATER)
    assert set_condition(conditions, "Ready", None, "Pulling", "busybox", now=LATER)
    assert set_condition(
        conditions, "Ready", None, "Pulling", "busybox", now=LATER, observed_generation=2
    )
    assert conditions[0].to_json() == {
        "type": "Ready",
        "status": "Unknown",
        "reason": "Pulling",
        "message": "busybox",
        "lastTransitionTime": "2030-01-02T03:04:05Z",
        "observedGeneration": 2,
    }
    assert set_condition(conditions, "Ready", True, "Running", now=LATER)
    assert [(c.type, c.status) for c in conditions] == [("Ready", "True"), ("Failed", "False")]
    assert find_condition(conditions, "Ready").last_transition_time == LATER
    assert find_condition(conditions, "Other") is None


def test_a_condition_with_a_long_message_is_stable_across_a_round_trip():
    conditions, message = [], "€" * 40_000
    set_condition(conditions, "Ready", False, "Crashed", message, now=NOW.replace(microsecond=7))
    assert conditions[0].message == "€" * (32768 // 3)
    stored = [Condition.model_validate(conditions[0].to_json())]
    assert stored == conditions
    assert not set_condition(stored, "Ready", False, "Crashed", message, now=LATER)


def test_a_reason_that_the_server_would_refuse_changes_nothing():
    conditions = []
    set_condition(conditions, "Ready", True, "Running", now=NOW)
    with pytest.raises(ValueError, match="reason"):
        set_condition(conditions, "Ready", False, "not camel case", now=LATER)
    assert conditions[0].status == "True"


def test_the_hour_that_comes_twice_is_written_as_two_times():
    class Stamped(Model):
        at: Time

    first = datetime(2025, 11, 2, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    written = [Stamped(at=first.replace(fold=fold)).to_json()["at"] for fold in (0, 1)]
    assert written == ["2025-11-02T05:30:00Z", "2025-11-02T06:30:00Z"]
