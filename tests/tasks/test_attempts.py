"""Names, labels and interruptibility of an attempt."""

import re
from dataclasses import replace

import pytest

from reconcilers.task import BadSpec
from reconcilers.task.attempts import build, object_name
from reconcilers.task.registry import installed
from tests.tasks.paper import attempt

PLUGINS = installed()


@pytest.mark.parametrize("name", ["train", "0.a-b", "x" * 38 + "-" * 24 + "x"])
@pytest.mark.parametrize("plugin", PLUGINS.values(), ids=list(PLUGINS))
def test_a_name_is_a_dns_1035_label_within_the_kinds_limit(plugin, name):
    found = attempt({}, plugin, attempt=1000).task
    found.metadata.name = name
    first = object_name(found, plugin)
    assert re.fullmatch(r"[a-z][-a-z0-9]*[a-z0-9]-[0-9a-f]{5}-1000", first)
    assert len(first) <= plugin.longest_name
    found.metadata.uid = "a namesake"
    assert object_name(found, plugin) != first


def test_a_pod_says_whose_it_is():
    labels = build(PLUGINS["pod"], attempt({}, PLUGINS["pod"], attempt=2))["metadata"]["labels"]
    owner = [labels[f"moorage.dev/{name}"] for name in ("task", "task-uid", "attempt")]
    assert owner == ["train", "uid", "2"]


@pytest.mark.parametrize(("threshold", "interruptible"), [(-1, 3), (-2, 2), (1, 1), (0, 4)])
def test_system_failures_end_interruptibility(threshold, interruptible):
    settings = {"interruptibleFailureThreshold": threshold}
    attempts = [
        attempt({"interruptible": True}, PLUGINS["pod"], settings=settings, systemFailures=count)
        for count in range(4)
    ]
    assert [each.interruptible for each in attempts] == [n < interruptible for n in range(4)]


def test_a_plugin_that_crashes_while_building_is_named():
    plugin = replace(PLUGINS["pod"], build=lambda config, attempt: {}["spec"])
    with pytest.raises(BadSpec, match="the plugin pod cannot build this Task: KeyError"):
        build(plugin, attempt({}, plugin))


def with_helper(**spec):
    containers = [{"name": name, "image": "example/job"} for name in ("helper", "main")]
    written = {
        "podTemplate": {"spec": {"containers": containers, **spec}},
        "primaryContainer": "main",
    }
    return build(PLUGINS["pod"], attempt(written, PLUGINS["pod"]))


@pytest.mark.parametrize("policy", ["Always", "OnFailure"])
def test_a_pod_that_might_never_end_is_refused(policy):
    with pytest.raises(BadSpec, match=f"restartPolicy: with {policy}"):
        with_helper(restartPolicy=policy)


def test_kubectl_logs_is_pointed_at_the_primary():
    annotations = with_helper()["metadata"]["annotations"]
    assert annotations["kubectl.kubernetes.io/default-container"] == "main"
