"""What the API server accepts as an AppWrapper, and what it refuses."""

import pytest
import yaml

from controller.errors import BadRequest, Invalid
from controller.manifests import crd
from reconcilers.api.appwrapper import AppWrapper
from tests.batch.builders import config_map, item, wrapper
from tests.batch.harness import reference


def declaring(replicas, cpu):
    resources = [{"replicas": replicas, "requests": {"cpu": cpu}}]
    return wrapper("w", item(config_map("c"), custompodresources=resources))


def with_legacy_items(items):
    return wrapper("w") | {"spec": {"resources": {"Items": items}}}


async def test_bad_objects_are_refused_with_the_field_and_the_fix(cluster):
    for bad, words in [
        (wrapper("n" * 64), "shorten it to 63 characters"),
        (declaring(-1, 1), r"replicas in body should be greater than or equal to 0"),
        (declaring(1, -1), r"requests.cpu in body should be greater than or equal to 0"),
        (declaring(1, "-500m"), r"requests.cpu in body should match"),
        (with_legacy_items([{"type": "Pod"}]), "use GenericItems"),
        (wrapper("w", timeInSecond=1), "unknown field.*timeInSecond"),
    ]:
        with pytest.raises((Invalid, BadRequest), match=words):
            await cluster.create(bad)


async def test_the_longest_name_and_an_empty_legacy_list_are_accepted(cluster):
    await cluster.create(wrapper("n" * 63))
    assert (await cluster.create(with_legacy_items([])))["spec"]["resources"] == {"Items": []}


async def test_fields_that_mcad_ignores_are_accepted_and_kept(h, manager):
    written = wrapper("w", item(config_map("c"), replicas=2, allocated=0, priorityslope="0.5"))
    written["spec"] |= {
        "priorityslope": 0,
        "selector": {"matchLabels": {"a": "b"}},
        "service": {"spec": {"ports": [{"port": 80}]}},
        "schedulingSpec": {"nodeSelector": {"a": "b"}, "dispatchDuration": {"limit": 5}},
    }
    stored = await h.create(written)
    assert (await h.reaches("w", "Running/created"))["spec"] == stored["spec"]
    assert stored["spec"]["service"] == written["spec"]["service"]


def test_mcads_defaults_hold_with_no_scheduling_spec():
    requeuing = AppWrapper().requeuing
    assert (requeuing.time_in_seconds, requeuing.force_deletion_time_in_seconds) == (270, 570)
    assert (requeuing.pause_time_in_seconds, requeuing.max_num_requeuings) == (90, 0)


def test_every_field_of_mcads_schema_is_in_ours_with_its_type_and_default():
    def schema(definition):
        return definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]

    def compare(theirs, ours, path):
        assert ours.get("type") == theirs.get("type"), path
        if path != ".status.restarts":  # MCAD requires it, and we default it
            assert ours.get("default") == theirs.get("default"), path
        assert set(ours.get("required", ())) <= set(theirs.get("required", ())), path
        if ours.get("x-kubernetes-preserve-unknown-fields"):
            return
        for name, child in theirs.get("properties", {}).items():
            compare(child, ours["properties"][name], f"{path}.{name}")
        for part in ("items", "additionalProperties"):
            if part in theirs:
                compare(theirs[part], ours[part], f"{path}[]")

    path = reference("samples/mcad-crds/workload.codeflare.dev_appwrappers.yaml")
    compare(schema(yaml.safe_load(path.read_text())), schema(crd(AppWrapper)), "")
