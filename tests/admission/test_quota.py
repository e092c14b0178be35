"""ResourceQuotas."""

import pytest

from tests.admission.world import GPU, pods, spec, two_nodes

GPUS = f"requests.{GPU}"


@pytest.mark.parametrize(
    "hard",
    [{GPUS: 3}, {"cpu": 3}, {"requests.cpu": 3}, {"limits.cpu": 3}, {"pods": 3}, {"count/pods": 3}],
)
def test_admitted_pods_count_before_they_exist_and_once_when_they_do(hard):
    world = two_nodes()
    world.quota(hard)
    for name in ("first", "second"):
        world.submit(name, pods(2, 1, 1))
    world.submit("elsewhere", pods(2, 1, 1), namespace="b")
    assert world.decide() == ["first", "elsewhere"]
    assert world.decisions["second"].reason == "InsufficientQuota"
    world.pod("first-0", "n1", spec(1, 1), of="first")
    world.submit("single", pods(1, 1, 1))
    assert world.decide() == ["single"]


def test_the_explanation_names_the_quota():
    world = two_nodes()
    world.quota({GPUS: 4}, name="team")
    world.pod("x", "n1", spec(3))
    world.submit("waits", pods(2, 1))
    world.submit("never", pods(5, 1))
    world.decide()
    assert world.why("waits") == (
        "needs 2 requests.nvidia.com/gpu from the ResourceQuota team; 1 of 4 left"
    )
    assert "which allows only 4 in total" in world.why("never")


def priority_class(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


ACROSS = {
    "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaces": ["b"]}]}
}


@pytest.mark.parametrize(
    ("scope", "covered", "exempt"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 5}, {}),
        ({"scopes": ["NotTerminating"]}, {}, {"activeDeadlineSeconds": 5}),
        ({"scopes": ["BestEffort"]}, {"gpus": 1}, {"cpus": 1}),
        ({"scopes": ["NotBestEffort"]}, {"cpus": 1}, {}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, {"affinity": ACROSS}, {}),
        (priority_class("In", "high"), {"priorityClassName": "high"}, {"priorityClassName": "low"}),
        (priority_class("NotIn", "high"), {}, {"priorityClassName": "high"}),
        (priority_class("Exists"), {"priorityClassName": "low"}, {}),
    ],
)
def test_scopes(scope, covered, exempt):
    world = two_nodes()
    world.quota({"pods": 0}, **scope)
    world.submit("covered", pods(1, **covered))
    world.submit("exempt", pods(1, **exempt))
    assert world.decide() == ["exempt"]


def test_we_wait_for_the_servers_count_and_preempt_no_one_meanwhile():
    world = two_nodes()
    world.running("low", "n1", gpus=4)
    world.quota({GPUS: 8}, used={GPUS: 8})
    world.submit("high", pods(1, 4), priority=1)
    assert (world.decide(), world.evicted) == ([], [])
    world.quota({GPUS: 8}, used={GPUS: 4})
    assert world.decide() == ["high"]


def test_quotas_apply_to_declared_demand_and_with_fit_off():
    for settings in ({"demand": "declared"}, {"fit": "off"}):
        world = two_nodes(**settings)
        world.quota({GPUS: 3})
        for name in ("first", "second"):
            world.submit(name, pods(2, 1), declared={GPU: 2})
        assert world.decide() == ["first"]
