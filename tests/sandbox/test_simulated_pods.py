import pytest

from controller import Client
from controller.testing import Node
from tests.sandbox.pods import container, find, gone, in_phase, pod, status_when, terminated

FOREVER = {"run-for": "forever"}


@pytest.fixture
async def client(sandbox):
    async with Client(sandbox.connection) as client:
        yield client


@pytest.fixture
async def node(client, namespace):
    """Its taint keeps away the pods of other tests."""
    taint = {"key": namespace, "effect": "NoSchedule"}
    manifest = Node(namespace, gpus=1, labels={"test": namespace}, taints=[taint]).manifest()
    await client.create(manifest)
    yield namespace
    await client.delete(manifest, missing_ok=True)


async def test_a_pod_waits_for_its_node_to_exist(client, namespace):
    early = await client.create(pod(namespace, nodeName=namespace, notes=FOREVER))
    node = await client.create(Node(namespace).manifest())
    await in_phase(client, early, "Running")
    await client.delete(node)


async def test_a_test_ends_a_running_pod_by_annotating_it(sandbox, client, namespace, node):
    created = await client.create(pod(namespace, nodeName=node, notes=FOREVER))
    running = await in_phase(client, created, "Running")
    assert running["podIP"].startswith("10.244.")
    assert "nothing runs" in sandbox.kubectl("logs", "p", "-n", namespace).stdout

    ending = pod(namespace, notes={"run-for": "0", "exit-code": "3"})
    await client.patch(created, {"metadata": ending["metadata"]})

    assert terminated(await in_phase(client, created, "Failed"))["exitCode"] == 3


async def test_the_scheduler_places_a_pod_by_labels_taints_and_gpus(client, namespace, node):
    def wanting_a_gpu(name):
        return pod(
            namespace,
            container(resources={"limits": {"nvidia.com/gpu": 1}}),
            name=name,
            notes=FOREVER,
            **placed_on(node),
        )

    status = await in_phase(client, await client.create(wanting_a_gpu("first")), "Running")
    assert {each["type"]: each["status"] for each in status["conditions"]}["PodScheduled"] == "True"
    second = await client.create(wanting_a_gpu("second"))
    await status_when(client, second, lambda status: "Insufficient nvidia.com/gpu" in str(status))


@pytest.mark.parametrize(
    ("kind", "spec", "pod_options", "expected"),
    [
        (
            "Job",
            {"completions": 2, "parallelism": 2},
            {"notes": {"run-for": "0"}},
            ("succeeded", 2),
        ),
        ("Job", {"backoffLimit": 0}, {"notes": {"run-for": "0", "exit-code": "1"}}, ("failed", 1)),
        ("Deployment", {"replicas": 2}, {"restartPolicy": "Always"}, ("availableReplicas", 2)),
        ("StatefulSet", {"replicas": 2}, {"restartPolicy": "Always"}, ("readyReplicas", 2)),
    ],
)
async def test_the_built_in_controllers_work(
    client, namespace, node, kind, spec, pod_options, expected
):
    model = pod(namespace, **pod_options, **placed_on(node))
    metadata = {"labels": {"app": "a"}, "annotations": model["metadata"]["annotations"]}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": "a"}}}
    workload = await client.create(
        {
            "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
            "kind": kind,
            "metadata": {"name": "w", "namespace": namespace},
            "spec": {**spec, **selector, "template": {"metadata": metadata, "spec": model["spec"]}},
        }
    )
    await status_when(client, workload, lambda status: expected in status.items())


async def test_a_deleted_pod_reports_its_end_before_it_goes(client, namespace, node):
    created = await client.create(pod(namespace, nodeName=node, notes=FOREVER))
    await in_phase(client, created, "Running")
    await client.patch(created, {"metadata": {"finalizers": ["example.com/hold"]}})
    await client.delete(created)
    assert terminated(await in_phase(client, created, "Failed"))["exitCode"] == 143
    await client.patch(created, {"metadata": {"finalizers": None}})
    await gone(client, created)


async def test_a_manual_pod_is_left_alone_but_can_be_deleted(client, namespace, node):
    manual = await client.create(pod(namespace, nodeName=node, notes={"manual": "true"}))
    await let_the_node_catch_up(client, namespace, node)
    assert (await find(client, manual))["status"] == manual["status"]
    await client.delete(manual)
    await gone(client, manual)


async def test_a_stuck_pod_stays_until_the_annotation_goes(client, namespace, node):
    stuck = await client.create(pod(namespace, nodeName=node, notes={"stuck": "true", **FOREVER}))
    await in_phase(client, stuck, "Running")
    await client.delete(stuck)
    await let_the_node_catch_up(client, namespace, node)
    assert (await find(client, stuck))["status"]["phase"] == "Running"
    await client.patch(stuck, {"metadata": {"annotations": None}})
    await gone(client, stuck)


async def test_a_pod_that_takes_anothers_name_starts_afresh(client, namespace, node):
    first = await client.create(pod(namespace, nodeName=node, notes=FOREVER))
    before = await in_phase(client, first, "Running")
    await client.delete(first, grace_period=0)
    second = await client.create(pod(namespace, nodeName=node, notes=FOREVER))
    assert (await in_phase(client, second, "Running"))["podIP"] != before["podIP"]


async def test_a_pod_whose_node_is_gone_can_be_deleted(client, namespace, node):
    orphan = await client.create(pod(namespace, nodeName=node, notes=FOREVER))
    await in_phase(client, orphan, "Running")
    await client.delete(Node(node).manifest())
    await client.delete(orphan)
    await gone(client, orphan)


def placed_on(node):
    return {"nodeSelector": {"test": node}, "tolerations": [{"key": node, "operator": "Exists"}]}


async def let_the_node_catch_up(client, namespace, node):
    """It hears of pods in order, so by the end of a later one it has seen the earlier ones."""
    later = pod(namespace, name="later", nodeName=node, notes={"run-for": "0.1"})
    await in_phase(client, await client.create(later), "Succeeded")
