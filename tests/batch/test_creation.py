"""What is created, what is refused, and what is tried again."""

import socket

import anyio
import pytest

from controller.errors import Forbidden, ServerError, TooManyRequests, TransportError
from controller.testing import eventually
from reconcilers.api.queue import QueueReport
from tests.batch.builders import config_map, item, job, pod, wrapper
from tests.batch.harness import CONFIG_MAP, JOB, POD, position, reasons
from tests.tasks.test_loop import refuse_pods

NAME, NAMESPACE = "appwrapper.mcad.ibm.com", "appwrapper.mcad.ibm.com/namespace"


async def test_each_object_is_labelled_and_owned_and_so_are_its_pods(h, manager):
    created = await h.create(wrapper("w", job("j"), config_map("c")))
    await h.reaches("w", "Running/created")
    (member,) = await eventually(lambda: h.list(POD))

    for obj in (await h.get("j", JOB), await h.get("c", CONFIG_MAP), member):
        labels = obj["metadata"]["labels"]
        assert (labels[NAME], labels[NAMESPACE]) == ("w", h.namespace)
    for obj in (await h.get("j", JOB), await h.get("c", CONFIG_MAP)):
        (owner,) = obj["metadata"]["ownerReferences"]
        assert (owner["uid"], owner["controller"]) == (created["metadata"]["uid"], True)


def other(api_version, kind):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}}


UNUSABLE = {
    "elsewhere": (config_map("x", namespace="kube-system"), "in the namespace kube-system"),
    "unknown": (other("example.com/v1", "Gizmo"), "Gizmo (example.com/v1) may not be wrapped"),
    "invalid": (pod("x", containers=[]), "spec.containers: Required value"),
    "twins": (pod("twins"), "items 0 and 1 are both Pod twins"),
    "secret": (other("v1", "Secret"), "appWrapper.allowedKinds"),
    "global": (other("v1", "Namespace"), "a namespaced kind"),
    "nameless": ({**config_map(""), "metadata": {}}, "needs a valid metadata.name"),
    "empty": ({"replicas": 1}, "item 1 needs a generictemplate"),
    "absurd": (item(config_map("x"), declared_gpus="1e9999"), "custompodresources of item 1"),
}


async def test_what_can_never_run_fails_with_its_cause_and_disturbs_no_one(h, manager):
    for name, (bad, _) in UNUSABLE.items():
        await h.create(wrapper(name, pod(name), bad))
    await h.create(wrapper("good", pod("good")))

    for name, (_, cause) in UNUSABLE.items():
        (reason,) = reasons(await h.reaches(name, "Failed", restarts=0))
        assert cause in reason
    await h.reaches("good", "Running/created")
    assert await h.names(POD) == ["good"]


async def test_a_stored_object_that_our_model_rejects_holds_no_capacity(h):
    broken = await h.create(wrapper("a", item(config_map("a"), declared_gpus=8)))
    status = {"requeueTimestamp": "0000-01-01T00:00:00Z"}  # a year that Go has and Python lacks
    await h.admin.patch(broken, {"status": status}, subresource="status")
    await h.create(wrapper("b", item(config_map("b"), declared_gpus=8), priority=-1))
    async with h.manager():
        await h.reaches("b", "Running/created")
    assert position(await h.get("a")) == ""


async def test_a_foreign_object_in_the_way_is_named_and_left_alone(h, manager):
    foreign = await h.create(config_map("c", labels={NAME: "w", NAMESPACE: h.namespace}))
    await h.create(wrapper("w", pod("p"), config_map("c")))
    (reason,) = reasons(await h.reaches("w", "Failed"))
    assert "ConfigMap c already exists and does not belong" in reason
    await h.delete("w")
    await h.gone("w")
    assert await h.get("c", CONFIG_MAP) == foreign
    assert await h.names(POD) == []


async def test_a_403_after_the_check_requeues_in_the_servers_words(h, manager):
    refuse_pods(manager, ["pods is forbidden: not today"])
    await h.create(wrapper("w", pod("p")))
    assert "not today" in await h.waits("w", "Requeued")
    assert (await h.get("w"))["status"]["restarts"] == 0


async def test_with_monitoring_off_a_failure_leaves_the_resources(h, manager):
    await h.create(config_map("taken"))
    await h.create(wrapper("w", pod("p"), config_map("taken"), min_available=-1))
    await h.reaches("w", "Failed/creating")
    await h.settle(manager)
    assert await h.names(POD) == ["p"]


async def test_a_webhook_that_is_down_holds_a_job_back_and_spends_no_restart(h, manager):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hook = await h.create(unreachable_webhook(h.namespace, closed.getsockname()[1]))

        async def in_force():
            try:
                await h.admin.create(config_map("probe", namespace=h.namespace), dry_run=True)
            except ServerError:
                return True

        await eventually(in_force)
        await h.create(wrapper("w", config_map("c", labels={"hooked": "yes"})))
        assert "failed calling webhook" in await h.waits("w", "Refused")
        await h.admin.delete(hook)
    assert reasons(await h.reaches("w", "Running/created", restarts=0)) == []


def unreachable_webhook(namespace, port):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    hook = {
        "name": "down.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/"},
        "rules": [rule | {"operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": namespace},
        "webhooks": [hook],
    }


def generated_pod():
    return pod("", metadata={"name": None, "generateName": "worker-"})


@pytest.mark.parametrize(
    "fault",
    [
        TooManyRequests("slow down", code=429),
        TransportError("timed out"),
        Forbidden("cannot set blockOwnerDeletion because cannot find RESTMapping", code=403),
        Forbidden("exceeded quota: team", code=403),
    ],
    ids=["429", "timeout", "new CRD", "trailing quota"],
)
async def test_a_create_that_fails_before_or_after_it_lands_is_retried_in_place(h, manager, fault):
    create, plan = manager.client.create, ["before", "after"]

    async def unreliable(obj, **options):
        when = plan.pop(0) if plan and obj["kind"] == "Pod" and not options.get("dry_run") else None
        created = None if when == "before" else await create(obj, **options)
        if when:
            raise fault
        return created

    manager.client.create = unreliable
    await h.create(wrapper("w", generated_pod()))
    assert reasons(await h.reaches("w", "Running/created", restarts=0)) == []
    assert plan == []
    assert len(await h.names(POD)) == 1


async def test_generate_name_gives_one_object_however_often_the_manager_dies(h):
    await h.create(wrapper("w", generated_pod(), generated_pod()))
    for _ in range(2):
        doomed = h.build()
        with anyio.CancelScope() as life:

            async def create_and_die(obj, create=doomed.client.create, life=life, **options):
                created = await create(obj, **options)
                if options.get("dry_run") or isinstance(obj, QueueReport):
                    return created
                life.cancel()
                return await anyio.sleep_forever()

            doomed.client.create = create_and_die
            await doomed.run()
        assert position(await h.get("w")) == "Running/creating"

    async with h.manager():
        await h.reaches("w", "Running/created", restarts=0)
    names = await h.names(POD)
    assert len(names) == 2
    assert all(name.startswith("worker-") for name in names)


async def test_a_quota_that_stays_exceeded_requeues_in_the_servers_words(h):
    async def over_quota(obj, **options):
        raise Forbidden("exceeded quota: team", code=403)

    created = await h.create(wrapper("w", config_map("c")))
    status = {"state": "Running", "step": "creating", "dispatchTimestamp": "2020-01-01T00:00:00Z"}
    await h.admin.patch(created, {"status": status}, subresource="status")
    manager = h.build()
    manager.client.create = over_quota
    async with manager.running():
        assert "exceeded quota: team" in await h.waits("w", "Requeued")
