"""From templates to objects, and from events back to their owner."""

import pytest

from controller import Key
from mappers.appwrapper import to_appwrapper
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.appwrapper.items import build_all, wrapped_items
from tests.batch.builders import config_map, item, pod_spec, wrapper

NAME, NAMESPACE = "appwrapper.mcad.ibm.com", "appwrapper.mcad.ibm.com/namespace"


def stored(*items, uid="uid", attempt=1):
    written = wrapper("w", *items, metadata={"namespace": "team", "uid": uid})
    return AppWrapper.model_validate(written | {"status": {"attempt": attempt}})


def test_labels_reach_every_pod_template_and_every_map_that_has_the_name_label():
    spec = {
        "groups": [
            {"deep": {"template": {"spec": pod_spec()}}},
            {"metadata": None, "spec": pod_spec()},
        ],
        "service": {"labels": {NAME: "stale", "app": "x"}},
        "other": {"labels": {"app": "x"}},
    }
    owner = stored(config_map("c") | {"spec": spec})
    before = owner.to_json()
    (built,) = build_all(owner, wrapped_items(owner))

    ours = {NAME: "w", NAMESPACE: "team", "moorage.dev/run": owner.run}
    assert built["metadata"] == {"name": "c", "namespace": "team", "labels": ours}
    groups = built["spec"]["groups"]
    labels = [each["metadata"]["labels"] for each in (groups[0]["deep"]["template"], groups[1])]
    assert {each.pop("moorage.dev/pod-set") for each in labels} == {"0", "1"}
    assert labels == [ours, ours]
    assert built["spec"]["service"]["labels"] == ours | {"app": "x"}
    assert built["spec"]["other"] == spec["other"]
    assert owner.to_json() == before


def test_a_generated_name_is_fixed_for_one_item_of_one_attempt_of_one_owner():
    template = {**config_map(""), "metadata": {"generateName": "x" * 70}}

    def names(**identity):
        return [each.name for each in wrapped_items(stored(template, template, **identity))]

    assert names() == names()
    every = names() + names(attempt=2) + names(uid="other")
    assert len(set(every)) == 6
    assert {len(name) for name in every} == {63}


def test_completion_keys_are_trimmed_and_empty_ones_ignored():
    (only,) = wrapped_items(stored(item(config_map("c"), completionstatus=" Done, ,READY,")))
    assert only.completion_keys == ("done", "ready")


def owner(name, api_version="workload.codeflare.dev/v1beta1", controller=True):
    ref = {"apiVersion": api_version, "kind": "AppWrapper", "name": name, "controller": controller}
    return {"ownerReferences": [ref]}


@pytest.mark.parametrize(
    ("metadata", "names"),
    [
        ({}, []),
        ({"labels": {NAME: "w", NAMESPACE: "team"}}, ["w"]),
        ({"labels": {NAME: "w"}}, ["w"]),
        ({"labels": {NAME: "w", NAMESPACE: "victim"}}, []),
        (owner("w"), ["w"]),
        (owner("w") | {"labels": {NAME: "w"}}, ["w"]),
        (owner("w", controller=False), []),
        (owner("w", api_version="example.com/v1"), []),
    ],
)
def test_an_event_maps_to_its_owner_in_its_own_namespace(metadata, names):
    obj = {"metadata": {"name": "x", "namespace": "team", **metadata}}
    assert to_appwrapper(obj) == [Key("team", name) for name in names]
