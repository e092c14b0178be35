"""A reconciler's apply is spared only if it could change nothing, on a real API server."""

from collections import Counter
from contextlib import asynccontextmanager

import pytest

from controller import Client, Controller, Key, Manager, Owns
from controller._cache.store import CacheEntry, IndexedStore
from controller.testing import eventually
from tests.runtime.widgets import CONFIG_MAP, install, make


@pytest.fixture
async def other(sandbox):
    async with Client(sandbox.connection, name="other") as client:
        yield client


@pytest.fixture
async def widget(other, namespace):
    kind = await install(other, "repeats.example.com")
    return kind, await other.create(make(kind, namespace, spec={"text": "first"}))


def child(namespace, text):
    return make(CONFIG_MAP, namespace, "child", data={"text": text})


class Operator:
    """Applies a child and a status, and counts the requests that this takes."""

    def __init__(self, sandbox, namespace, kind, *, owned=True, **wiring):
        self._key, self._owned, self._runs, self.sent = Key(namespace, "a"), owned, 0, Counter()
        self.manager = Manager("repeats", connection=sandbox.connection, namespaces=[namespace])
        self._controller = Controller(kind, self._reconcile, **{"owns": [CONFIG_MAP], **wiring})
        self.manager.add(self._controller)

    async def _reconcile(self, obj, ctx):
        before = self.sent.copy()
        text, owner = obj["spec"]["text"], obj if self._owned else None
        self.answer = await ctx.client.apply(child(ctx.key.namespace, text), owner=owner)
        await ctx.client.apply_status(obj, {"text": text})
        self._last_run = set(self.sent - before)
        self._runs += 1

    @asynccontextmanager
    async def running(self):
        async with self.manager.running():
            api = self.manager.client._api
            call = api.call

            async def counting(method, endpoint, *args, **options):
                self.sent[endpoint.kind.name] += method == "PATCH"
                return await call(method, endpoint, *args, **options)

            api.call = counting
            yield self

    async def applies_of_a_further_run(self):
        for _ in range(3):  # the first two take in the events of its own writes
            runs = self._runs
            self._controller.enqueue(self._key)
            await eventually(lambda runs=runs: self._runs > runs)
        return self._last_run


async def test_the_same_again_is_answered_by_the_cache_and_any_change_is_repaired(
    sandbox, namespace, other, widget
):
    kind, obj = widget

    async def shows(text):
        found = await other.find(CONFIG_MAP, "child", namespace=namespace)
        status = (await other.get(kind, "a", namespace=namespace)).get("status")
        return found and found["data"] == status == {"text": text}

    async with Operator(sandbox, namespace, kind).running() as operator:
        assert await operator.applies_of_a_further_run() == set()
        assert operator.answer["data"] == {"text": "first"}
        for change in (
            other.patch(child(namespace, ""), {"data": {"text": "edited"}}),
            other.patch(obj, {"status": {"text": "edited"}}, subresource="status"),
            other.delete(child(namespace, "")),
        ):
            await change
            await eventually(lambda: shows("first"))
        for text in "second", "first":
            await other.patch(obj, {"spec": {"text": text}})
            await eventually(lambda text=text: shows(text))
        assert await operator.applies_of_a_further_run() == set()

        before = operator.sent["ConfigMap"]
        for _ in range(2):  # outside a reconciler, nothing would repair a wrong answer
            await operator.manager.client.apply(make(CONFIG_MAP, namespace, "unowned"))
        assert operator.sent["ConfigMap"] == before + 2


@pytest.mark.parametrize(
    ("wiring", "sent"),
    [
        ({"owned": False}, "ConfigMap"),
        ({"owns": []}, "ConfigMap"),
        ({"owns": [Owns(CONFIG_MAP, when=[lambda event: False])]}, "ConfigMap"),
        ({"when": [lambda event: event.type == "create"]}, "Widget"),
    ],
)
async def test_it_is_sent_if_a_change_that_the_cache_lacks_would_not_run_the_key_again(
    sandbox, namespace, widget, wiring, sent
):
    async with Operator(sandbox, namespace, widget[0], **wiring).running() as operator:
        assert await operator.applies_of_a_further_run() == {sent}


def test_applies_to_objects_that_never_enter_the_cache_are_not_remembered_for_good():
    store, cached = IndexedStore(), Key("ns", "cached")
    store.put(cached, CacheEntry(b"{}", "uid", "1", ()))
    for key in cached, *(Key("ns", str(number)) for number in range(5000)):
        store.note_apply(key, "", b"intent", "1")
    assert cached in store.applied
    assert len(store.applied) < 1100
