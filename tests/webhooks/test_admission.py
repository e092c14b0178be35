"""Admission webhooks, as a real API server calls them."""

import asyncio
import json
import threading
from typing import Annotated, Literal

import anyio
import pytest
from anyio import to_thread
from pydantic import Field, field_validator

from controller import Controller, Kind, Manager, Model, ObjectMeta, Resource
from controller.errors import Forbidden, Invalid, ServerError
from controller.k8s.core.v1 import ConfigMap
from controller.testing import fake_context, fake_request
from controller.webhooks import Denied, MutatingWebhook, User, ValidatingWebhook
from tests.runtime.widgets import make
from tests.webhooks.serving import accept, manager_of, serving


class VolumeSpec(Model):
    size: int
    zones: list[str] = Field(default_factory=list)
    tier: str | None = None

    @field_validator("zones")
    @classmethod
    def _are_lower_case(cls, zones):
        if any(zone != zone.lower() for zone in zones):
            raise ValueError("write zones in lower case")
        return zones


class Volume(Resource, api_version="admission.test.dev/v1"):
    spec: VolumeSpec


VOLUME = Kind("admission.test.dev/v1", "Volume", "volumes")


def volume(namespace, name="a", **spec):
    return make(VOLUME, namespace, name, spec={"size": 1} | spec)


def config_map(namespace, name="a", **labels):
    return ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels=labels))


async def refuse(obj, request):
    raise Denied("no")


async def test_a_function_knows_the_user_the_old_object_and_a_dry_run(sandbox, admin, namespace):
    seen = []

    async def note(obj, request):
        sizes = request.old and request.old.spec.size, obj.spec.size
        seen.append((request.operation, *sizes, request.dry_run))
        assert (request.user.name, request.key) == ("kubernetes-admin", (namespace, "a"))
        assert "system:masters" in request.user.groups

    webhook = ValidatingWebhook(Volume, note, operations=["CREATE", "UPDATE", "DELETE"])
    async with serving(sandbox, webhook, crds=[Volume]):
        await admin.create(volume(namespace), dry_run=True)
        stored = await admin.create(volume(namespace))
        await admin.delete(await admin.patch(stored, {"spec": {"size": 2}}))
    assert seen == [
        ("CREATE", None, 1, True),
        ("CREATE", None, 1, False),
        ("UPDATE", 1, 2, False),
        ("DELETE", 2, 2, False),
    ]


async def test_only_what_a_function_changes_is_patched(sandbox, admin, namespace):
    async def default(obj, request):
        obj.spec.tier = obj.spec.tier or "cold"
        obj.spec.zones = sorted(obj.spec.zones)
        obj.metadata.labels["test.dev/a-b"] = "seen"
        obj.metadata.annotations.pop("test.dev/drop", None)

    async with serving(sandbox, MutatingWebhook(Volume, default), crds=[Volume]):
        given = volume(namespace, zones=["c", "a", "b"])
        given["metadata"]["annotations"] = {"test.dev/drop": "1", "keep": "2"}
        stored = await admin.create(given)
        assert stored["spec"] == {"size": 1, "tier": "cold", "zones": ["a", "b", "c"]}
        assert stored["metadata"]["labels"] == {"test.dev/a-b": "seen"}
        assert stored["metadata"]["annotations"] == {"keep": "2"}
        hot = await admin.create(volume(namespace, "b", tier="hot"))
        assert hot["spec"]["tier"] == "hot"


async def test_a_denial_names_its_fields_and_warnings_reach_kubectl(sandbox, admin, namespace):
    async def validate(obj, request):
        if obj.spec.size == 0:
            faults = [Denied("is empty", field="spec.size"), Denied("is odd", field="spec.tier")]
            raise ExceptionGroup("faults", faults)
        if obj.spec.size > 9:
            raise Denied("ask for a quota first")
        return ["small volumes are slow\x1b[2J"]

    def create(size):
        text = json.dumps(volume(namespace, size=size))
        return to_thread.run_sync(lambda: sandbox.kubectl("create", "-f-", input=text, check=False))

    async with serving(sandbox, ValidatingWebhook(Volume, validate), crds=[Volume]):
        with pytest.raises(Invalid, match=r"spec\.size: is empty; spec\.tier: is odd"):
            await admin.create(volume(namespace, size=0))
        assert "* spec.size: is empty\n* spec.tier: is odd" in (await create(0)).stderr
        with pytest.raises(Forbidden, match=r'"validate\.volume\.hooks" denied.*a quota first'):
            await admin.create(volume(namespace, size=10))
        assert (await create(1)).stderr == "Warning: small volumes are slow\\x1b[2J\n"


async def test_an_object_that_fails_its_model_is_refused_but_can_go(sandbox, admin, namespace):
    async with serving(sandbox, crds=[Volume]):
        stored = await admin.add_finalizer(
            await admin.create(volume(namespace, zones=["A"])), "test.dev/hold"
        )
    hooks = MutatingWebhook(Volume, accept), ValidatingWebhook(Volume, accept)
    async with serving(sandbox, *hooks):
        with pytest.raises(Invalid, match=r"spec\.zones: .*write zones in lower case"):
            await admin.create(volume(namespace, "b", zones=["B"]))
        with pytest.raises(Invalid, match=r"spec\.zones\[1\]: Input should be a valid string"):
            await admin.create(volume(namespace, "b", zones=["b", {}]))
        await admin.delete(stored)
        await admin.remove_finalizer(
            await admin.get(VOLUME, "a", namespace=namespace), "test.dev/hold"
        )
        assert await admin.list(VOLUME, namespace=namespace) == []


async def test_a_function_that_fails_gets_a_clear_answer(sandbox, admin, namespace, logged):
    async def faulty(obj, request):
        if obj.metadata.name == "slow":
            await anyio.sleep_forever()
        if obj.metadata.name == "false":
            return False
        raise KeyError("hunter2")

    hooks = [
        ValidatingWebhook(
            ConfigMap, faulty, name=p.lower(), labels=p, failure_policy=p, timeout=0.1
        )
        for p in ("Fail", "Ignore")
    ]
    async with serving(sandbox, *hooks) as manager:
        for name, cause in (
            ("raises", "failed with KeyError"),
            ("false", "failed with TypeError"),
            ("slow", "did not finish within 0.1 s"),
        ):
            with pytest.raises(ServerError, match=f"{cause}; the log of hooks") as refusal:
                await admin.create(config_map(namespace, name, Fail=""))
            assert "hunter2" not in str(refusal.value)
            await admin.create(config_map(namespace, name, Ignore=""))
        panics = "controller_runtime_webhook_panics_total", {"webhook": "/admit/ignore.configmap"}
        assert manager.registry.get_sample_value(*panics) == 3
    assert any("hunter2" in entry.get("exception", "") for entry in logged)


async def test_a_built_in_kind_is_narrowed_by_selectors_and_conditions(sandbox, admin, namespace):
    webhook = ValidatingWebhook(
        Kind("v1", "ConfigMap", "configmaps"),
        refuse,
        labels={"checked": "yes"},
        namespace_selector="!exempt",
        conditions={"named": "object.metadata.name != 'spared'"},
    )
    async with serving(sandbox, webhook):
        with pytest.raises(Forbidden):
            await admin.create(config_map(namespace, checked="yes"))
        await admin.create(config_map(namespace, checked="no"))
        await admin.create(config_map(namespace, "spared", checked="yes"))
        await admin.create(config_map("kube-system", checked="yes"), dry_run=True)
    await admin.create(config_map(namespace, "later", checked="yes"))  # The sandbox removed it.


async def test_a_manager_is_asked_only_about_its_own_namespaces(sandbox, admin, namespace):
    async with serving(sandbox, ValidatingWebhook(ConfigMap, refuse), namespaces=[namespace]):
        await admin.create(config_map("default"), dry_run=True)
        with pytest.raises(Forbidden):
            await admin.create(config_map(namespace))


async def test_webhooks_answer_and_can_read_before_the_cache_fills(sandbox, admin, namespace):
    async def copy(obj, request):
        obj.data = (await request.client.get(ConfigMap, "source", namespace=namespace)).data

    await admin.create(config_map(namespace, "source").model_copy(update={"data": {"a": "b"}}))
    never = Controller(Kind("absent.test.dev/v1", "Absent"), accept)
    webhook = MutatingWebhook(ConfigMap, copy, labels="copy")
    manager = manager_of(never, webhook, connection=sandbox.connection)
    manager.watch(ConfigMap)
    with sandbox.webhooks(manager):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(manager.run)
            while True:
                try:
                    stored = await admin.create(config_map(namespace, copy=""))
                    break
                except ServerError as error:  # It is not listening yet.
                    assert "connection refused" in str(error)  # noqa: PT017
            manager.stop()
    assert stored.data == {"a": "b"}


async def test_a_function_can_be_called_with_no_server():
    async def only_admins_resize(obj, request):
        limits = await request.client.get(ConfigMap, "a", namespace=request.key.namespace)
        if (
            obj.spec.size != request.old.spec.size
            and limits.data["group"] not in request.user.groups
        ):
            raise Denied("only an administrator may change it", field="spec.size")

    limits = config_map("default").model_copy(update={"data": {"group": "admins"}})
    old, new = (Volume.model_validate(volume("default", size=size)) for size in (1, 2))
    client = fake_context(limits).client
    await only_admins_resize(new, fake_request(old=old, user=User("a", ["admins"]), client=client))
    with pytest.raises(Denied, match=r"spec\.size: only"):
        await only_admins_resize(new, fake_request(old=old, client=client))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"name": "No Good"}, "only lower-case letters"),
        ({"operations": "CREATE"}, "a list of CREATE, UPDATE"),
        ({"operations": []}, "a list of CREATE, UPDATE"),
        ({"failure_policy": "ignore"}, "Fail or Ignore"),
        ({"timeout": 30}, "at most 29"),
        ({"subresource": "scale"}, r"is no Volume, so pass Kind\('admission.test.dev/v1', "),
        ({"labels": "a b"}, "invalid label selector"),
        ({}, "already a webhook named validate.volume: pass name="),
    ],
)
def test_a_webhook_that_cannot_be_registered_is_refused(options, complaint):
    manager = Manager("hooks")
    manager.add(ValidatingWebhook(Volume, accept))
    with pytest.raises(ValueError, match=complaint):
        manager.add(ValidatingWebhook(Volume, accept, **options))


def test_a_webhook_for_exec_that_would_never_be_called_is_refused():
    pods = Kind("v1", "Pod", "pods")
    ValidatingWebhook(pods, accept, subresource="exec", operations=["CONNECT"])
    with pytest.raises(ValueError, match="CONNECT"):
        ValidatingWebhook(pods, accept, subresource="exec")


async def test_a_stuck_thread_or_a_stray_cancellation_gets_a_clear_answer(
    sandbox, admin, namespace
):
    released = threading.Event()

    async def faulty(obj, request):
        if obj.metadata.name == "thread":
            await to_thread.run_sync(released.wait, 60)
        else:
            (future := asyncio.get_running_loop().create_future()).cancel()
            await future

    async with serving(sandbox, ValidatingWebhook(ConfigMap, faulty, labels="a", timeout=0.1)):
        try:
            for name, cause in ("thread", "did not finish"), ("stray", "with CancelledError"):
                with pytest.raises(ServerError, match=f"denied the request: .*{cause}"):
                    await admin.create(config_map(namespace, name, a=""))
        finally:
            released.set()


async def test_the_log_says_so_if_a_function_is_not_async(sandbox, admin, namespace, logged):
    async with serving(sandbox, ValidatingWebhook(ConfigMap, lambda *_: None, labels="a")):
        with pytest.raises(ServerError, match="failed with TypeError"):
            await admin.create(config_map(namespace, a=""))
    assert any("declare it with `async def`" in entry.get("exception", "") for entry in logged)


async def test_a_field_inside_a_union_is_named_by_its_path_in_the_object(sandbox, admin, namespace):
    class New(Model):
        type: Literal["volume"]
        volume: VolumeSpec

    class Empty(Model):
        type: Literal["empty"]

    class Mount(Resource, api_version="admission.test.dev/v1"):
        spec: Annotated[New | Empty, Field(discriminator="type")]

    spec = {"type": "volume", "volume": {"zones": ["A"]}}
    mounts = Kind("admission.test.dev/v1", "Mount")
    async with serving(sandbox, MutatingWebhook(Mount, accept), crds=[Mount]):
        with pytest.raises(Invalid) as refusal:
            await admin.create(make(mounts, namespace, spec=spec))
    fields = [cause["field"] for cause in refusal.value.details["causes"]]
    assert fields == ["spec.volume.size", "spec.volume.zones"]
