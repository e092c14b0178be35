"""The code of the tutorial and the comparison runs. tests/e2e has their commands and types."""

import sys
from contextlib import nullcontext
from types import ModuleType

import pytest

from controller import Controller, Manager, ObjectMeta, TerminalError, meta
from controller.k8s.core.v1 import ConfigMap
from controller.testing import fake_context
from examples.greeter import Greeting, GreetingSpec
from tests.runtime import manual


@pytest.fixture
def tutorial(monkeypatch):
    for language, text, name in manual.blocks("tutorial.md"):
        if language == "python" and name != "conftest.py":
            module = ModuleType(name.removesuffix(".py"))
            monkeypatch.setitem(sys.modules, module.__name__, module)
            exec(text, vars(module))
    return sys.modules["test_website"]


@pytest.fixture(scope="module")
def comparison():
    exec(manual.comparison(), names := {})
    return names


def hello():
    return Greeting(metadata=ObjectMeta(name="hello"), spec=GreetingSpec(message="hi"))


async def test_the_tutorials_tests_pass(tutorial, sandbox, namespace):
    await tutorial.test_a_website_gets_a_deployment()
    await tutorial.test_a_deleted_deployment_comes_back(sandbox, namespace)
    sandbox.kubectl("delete", "crd/websites.example.com", "--wait=false")


@pytest.mark.parametrize("cell", manual.cells())
async def test_a_row_of_the_comparison_runs(comparison, cell):
    obj, child = hello(), ConfigMap(metadata=ObjectMeta(name="text"))
    obj.metadata.namespace, obj.metadata.uid, child.metadata.namespace = "default", "1", "default"
    meta.set_owner(child, obj)
    ctx, manager = fake_context(obj, child), Manager("greeter")
    controller = Controller(Greeting, comparison["reconcile"], name="other")
    manager.add(controller)
    manager.stop()  # so that `run` returns before it looks for a cluster
    row = comparison[f"row_{manual.cells().index(cell)}"]
    with pytest.raises(TerminalError) if cell.startswith("raise") else nullcontext():
        await row(obj, child, ctx, ctx.client, manager, controller, [])


async def test_the_comparisons_finalizer_cleans_up_and_lets_go(comparison):
    async def reconciled():
        current = await ctx.client.get(Greeting, "hello", namespace="default")
        await comparison["reconcile"](current, ctx)
        return [copy.data for copy in await ctx.client.list(ConfigMap, namespace="archive")]

    ctx = fake_context(obj := hello())
    assert await reconciled() == [{"text": "hi"}]
    assert not await ctx.client.delete(obj)
    assert await reconciled() == []
    assert await ctx.client.list(Greeting) == []
