"""The plan is what happens, with the real scheduler and the real Job controller."""

import base64
import json
import ssl
from collections import Counter

import pytest
import trustme
import yaml
from aiohttp import web

from controller.testing import eventually
from tests.batch.builders import FOREVER, MANUAL, job, pod, pod_spec, runs, wrapper
from tests.batch.harness import EVENT, JOB, POD, TASK, reasons, reference
from tests.batch.pins import HELD, bound, held_pod, nodes_of, pin_of, planned_node, release
from tests.tasks.paper import in_phase, task
from tests.tasks.test_array import array

RACK = "example.com/rack"
QUICK = {"admission": {"strandedAfter": "1s"}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def gpus(count):
    return {"image": "example/job", "resources": {"limits": {"gpu": count, "cpu": "100m"}}}


def workers(name, count, gpus, behaviour=FOREVER, **options):
    return job(name, behaviour, gpus=gpus, parallelism=count, completions=count, **options)


def small_jobs(kind, count):
    if kind == "array":
        return [array("small", FOREVER, count, gpus(1))]
    names = [f"small-{number}" for number in range(count)]
    if kind == "job":
        return [wrapper(name, job(name, gpus=1)) for name in names]
    return [task(name, FOREVER, container=gpus(1)) for name in names]


async def add_nodes(h, racks):
    for number, rack in enumerate(racks):
        await h.add_node(f"{rack}{number}", gpus=8, labels={RACK: rack})


@pytest.mark.parametrize("kind", ["task", "job", "array"])
async def test_small_jobs_share_a_node_so_that_large_ones_start_at_once(cluster, kind):
    await add_nodes(cluster, "aaaa")
    async with cluster.manager():
        for each in small_jobs(kind, 4):
            await cluster.create(each)
        small = await bound(cluster, 4)
        await cluster.create(wrapper("large", workers("large", 3, 8)))
        pods = await bound(cluster, 7)
    assert len(set(nodes_of(small))) == 1
    assert all(pin_of(each) == planned_node(each) == each["spec"]["nodeName"] for each in pods)
    writes = Counter(each.verb for each in cluster.writes() if each.resource == "pods")
    assert writes == ({"patch": 7} if kind == "job" else {"create": 4, "patch": 3})


async def test_the_pin_is_added_to_each_of_a_pods_own_terms(cluster):
    await add_nodes(cluster, "abc")
    terms = [{"matchExpressions": [{"key": RACK, "operator": "In", "values": [v]}]} for v in "bc"]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [*terms, {}]}}}
    items = pod("p", gpus=1, affinity=affinity), job("j", gpus=1, pod={"affinity": affinity})
    async with cluster.manager():
        await cluster.create(wrapper("w", *items))
        pods = await bound(cluster, 2)
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b1"]}]}
    for each in pods:
        found = each["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        assert found == [*(term | pin for term in terms), {}]


@pytest.mark.parametrize("settings", [{"placement": "scheduler"}, {"fit": "total"}, {"fit": "off"}])
async def test_with_pins_off_pods_are_left_alone_and_a_topology_still_holds(cluster, settings):
    await add_nodes(cluster, "aabb")
    metadata = {"annotations": {"moorage.dev/topology-required": RACK}}
    async with cluster.manager({"admission": settings}):
        await cluster.create(wrapper("w", workers("j", 4, 4), metadata=metadata))
        pods = await bound(cluster, 4)
    assert len({node[0] for node in nodes_of(pods)}) == 1
    assert not any(map(planned_node, pods))
    assert "schedulingGates" not in (await cluster.get("j", JOB))["spec"]["template"]["spec"]


async def test_a_pod_of_another_scheduler_is_neither_gated_nor_pinned(h, manager):
    other = {"schedulerName": "other"}
    await h.create(wrapper("w", pod("p", **other), job("j", pod=other)))
    await h.until("j", lambda found: found["status"].get("active"), JOB)
    for each in await h.list(POD):
        assert not {"affinity", "schedulingGates"} & each["spec"].keys()


async def test_ranks_are_neighbours_within_the_required_rack(cluster):
    await add_nodes(cluster, "abab")
    await cluster.create(pod("stranger", gpus=1, nodeName="a0"))
    indexed = workers("j", 4, 4, completionMode="Indexed")
    indexed["metadata"]["annotations"] = {"moorage.dev/topology-required": f" {RACK}\n"}
    async with cluster.manager():
        await cluster.create(wrapper("w", indexed))
        pods = await bound(cluster, 4, **{"job-name": "j"})
        await cluster.create(task("t", container=gpus(8), topology={"required": "rack"}))
        message = (await in_phase(cluster, "t", "Queued"))["message"]
    assert [each["spec"]["nodeName"] for each in pods] == ["b1", "b1", "b3", "b3"]
    assert f"no node has that label (nodes have {RACK}" in message


async def test_a_job_that_starts_with_no_pods_grows_within_one_rack(cluster):
    await add_nodes(cluster, "abab")
    metadata = {"annotations": {"moorage.dev/topology-required": RACK}}
    async with cluster.manager():
        await cluster.create(wrapper("w", job("j", gpus=8, parallelism=0), metadata=metadata))
        await cluster.reaches("w", "Running/created")
        await cluster.admin.patch(await cluster.get("j", JOB), {"spec": {"parallelism": 2}})
        assert nodes_of(await bound(cluster, 2)) == ["a0", "a2"]


async def test_a_task_hears_of_its_accelerator_in_its_own_words(cluster):
    for device in ("a100", "h100"):
        await cluster.add_node(device, gpus=8, labels={"k8s.amazonaws.com/accelerator": device})
    await cluster.create(pod("stranger", gpus=1, nodeName="h100"))
    async with cluster.manager():
        await cluster.create(task("t", container=gpus(8), accelerator={"device": "h100"}))
        message = (await in_phase(cluster, "t", "Queued"))["message"]
    assert "the accelerator 'h100' (nodes have a100, h100) rules out some nodes" in message


async def test_an_array_with_a_topology_is_told_why_it_cannot_have_one(h, manager):
    await h.create(array("a", FOREVER, 2, spec={"topology": {"required": RACK}}))
    assert "an array cannot have a topology" in (await in_phase(h, "a", "Failed"))["message"]


async def test_a_refused_pod_of_a_job_is_replaced_and_counts_as_no_failure(cluster):
    await add_nodes(cluster, "ab")
    async with cluster.manager(QUICK):
        await cluster.create(wrapper("w", job("j", runs(0), gpus=8, pod=HELD)))
        first = await held_pod(cluster)
        await cluster.create(pod("stranger", gpus=1, nodeName=pin_of(first)))
        await release(cluster, first)
        await cluster.gone(first["metadata"]["name"], POD)
        second = await held_pod(cluster)
        await release(cluster, second)
        found = await cluster.reaches("w", "Completed", restarts=0)
        events = await eventually(
            lambda: cluster.admin.list(EVENT, namespace=cluster.namespace, fields="reason=Replaced")
        )
    assert (pin_of(first), pin_of(second), found["status"]["attempt"]) == ("a0", "b1", 1)
    assert "failed" not in (await cluster.get("j", JOB))["status"]
    assert "Insufficient nvidia.com/gpu" in events[0]["note"]


@pytest.mark.parametrize("kind", ["task", "array", "wrapper"])
async def test_a_refused_pod_of_our_own_is_made_again_and_spends_no_retry(cluster, kind):
    await add_nodes(cluster, "ab")
    template = {"podTemplate": {"spec": pod_spec(8, **HELD)}, "primaryContainer": "main"}
    jobs = {
        "task": task("x", runs(0), **template),
        "array": task("x", runs(0), array={"size": 1}, **template),
        "wrapper": wrapper("x", pod("p", runs(0), gpus=8, **HELD)),
    }
    async with cluster.manager(QUICK | {"task": {"systemRetries": 0}}):
        await cluster.create(jobs[kind])
        first = await held_pod(cluster)
        await cluster.create(pod("stranger", gpus=1, nodeName=pin_of(first)))
        await release(cluster, first)
        await release(cluster, second := await held_pod(cluster))
        if kind == "wrapper":
            found = await cluster.reaches("x", "Completed", restarts=0)
            assert reasons(found)[0].startswith("stranded: the scheduler refused the pod p on")
        else:
            await in_phase(cluster, "x", "Succeeded")
    assert (pin_of(first), pin_of(second)) == ("a0", "b1")


async def test_a_raised_parallelism_waits_at_the_gate_and_says_why(h, manager):
    await h.create(pod("stranger", MANUAL, gpus=4, nodeName="node"))
    await h.create(wrapper("w", job("j", gpus=4, parallelism=1, completions=2)))
    await bound(h, 2)
    await h.admin.patch(await h.get("j", JOB), {"spec": {"parallelism": 2}})
    why = "reason=InsufficientResources"
    (event,) = await eventually(lambda: h.admin.list(EVENT, namespace=h.namespace, fields=why))
    assert event["note"].startswith("waits at its gate: needs 1 node with 4 free nvidia.com/gpu")
    await h.delete("stranger", POD, grace_period=0)
    await bound(h, 2, **{"job-name": "j"})


async def test_the_pods_of_a_job_that_outlives_its_appwrapper_are_let_through(h, manager):
    gated = {"schedulingGates": [{"name": "moorage.dev/placement"}]}
    orphan = job("j", runs(0), pod=gated)
    orphan["spec"]["template"]["metadata"]["labels"] = {"moorage.dev/run": "gone-1"}
    h.sandbox.create_namespace(elsewhere := f"{h.namespace}-unserved")
    anothers = await h.create(pod("p", metadata={"namespace": elsewhere}, **gated))
    await h.create(orphan)
    await h.until("j", lambda found: found["status"].get("succeeded"), JOB)
    assert (await h.admin.get(POD, "p", namespace=elsewhere))["spec"]["schedulingGates"]
    await h.admin.delete(anothers)


async def test_half_a_gang_does_not_start_for_lack_of_a_limit_ranges_defaults(h, manager):
    for each in yaml.safe_load_all(reference("cases/limitrange-half-gang.yaml").read_text()):
        await h.create(each)
    message = await h.waits("defaulted", "InsufficientQuota")
    assert message.startswith("needs 4 requests.cpu from the ResourceQuota team")


async def test_a_resize_that_the_node_has_refused_takes_nothing(cluster, sandbox):
    if "pods/resize" not in sandbox.kubectl("get", "--raw=/api/v1").stdout:
        pytest.skip("pods can be resized from Kubernetes 1.33")
    *pods, small = yaml.safe_load_all(reference("cases/in-place-resize.yaml").read_text())
    held = {"cpu": "1"}
    container = {
        "name": "main",
        "image": "busybox",
        "imageID": "",
        "ready": True,
        "restartCount": 0,
    }
    status = {
        "phase": "Running",
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
        "containerStatuses": [
            container
            | {
                "state": {"running": {}},
                "allocatedResources": held,
                "resources": {"requests": held},
            }
        ],
    }
    larger = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "20"}}}]}}
    for each in pods:
        await cluster.add_node(each["spec"]["nodeName"])
        created = await cluster.create(each)
        await cluster.admin.patch(created, {"status": status}, subresource="status")
        await cluster.admin.patch(created, larger, type="strategic", subresource="resize")
    async with cluster.manager():
        await cluster.create(small)
        await bound(cluster, 3)


@pytest.fixture
async def sidecars(h):
    """A webhook that adds a container of 3 CPUs to each pod of the namespace."""
    sidecar = {"name": "proxy", "image": "proxy", "resources": {"requests": {"cpu": "3"}}}
    patch = json.dumps([{"op": "add", "path": "/spec/containers/-", "value": sidecar}])

    async def inject(request):
        review = await request.json()
        answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = base64.b64encode(patch.encode()).decode()
        return web.json_response(review | {"response": answer})

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    runner = web.ServerRunner(web.Server(inject), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    webhook = {
        "name": "sidecars.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": h.namespace}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": ["CREATE"],
            }
        ],
        "clientConfig": {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}",
            "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
        },
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    await h.create(kind | {"metadata": {"name": h.namespace}, "webhooks": [webhook]})

    async def is_in_force():
        probe = pod("probe", metadata={"namespace": h.namespace})
        return len((await h.admin.create(probe, dry_run=True))["spec"]["containers"]) == 2

    await eventually(is_in_force)
    yield
    await runner.cleanup()


async def test_containers_that_a_webhook_injects_are_counted_before_any_pod_exists(h, sidecars):
    async with h.manager():
        await h.create(wrapper("w", workers("j", 3, 1)))
        assert (await h.waits("w")).startswith("needs capacity for 3 pods with 3 cpu each")
        assert await h.names(POD) == []
        await h.create(array("a", FOREVER, 3, gpus(1)))
        await bound(h, 2)
        await h.until("a", lambda found: found["status"]["array"].get("active") == 2, TASK)
    assert len(await h.names(POD)) == 2


async def test_a_burst_of_like_jobs_shares_one_dry_run(h, manager):
    for number in range(5):
        await h.create(wrapper(f"w{number}", pod(f"p{number}")))
    await bound(h, 5)
    requests = h.sandbox.requests()
    assert sum(each.is_dry_run and each.namespace == h.namespace for each in requests) == 1
