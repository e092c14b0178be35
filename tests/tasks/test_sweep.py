"""The parameters of an array: which index gets which, and how they reach the program."""

import itertools
import random

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.errors import Invalid
from controller.testing._kubelet.environment import command_line, variables
from reconcilers.api.sweep import LARGEST_SPEC, MOST_MEMBERS, MOST_ROWS, Sweep, stored_size
from reconcilers.task import BadSpec
from reconcilers.task.array.config import MOST_RETRIES, ArrayConfig, member_of, plugin
from reconcilers.task.array.tally import MOST_SYSTEM_RETRIES, End, Tally
from reconcilers.task.attempts import build
from reconcilers.task.plugins.pod import plugin as pod_plugin
from tests.batch.builders import MANUAL
from tests.tasks.paper import TASK, attempt, in_phase, task
from tests.tasks.test_array import SMALL, end, has_members

LR = {"grid": {"lr": ["0.1"]}}
PIECES = ["$", "$$", "(", ")", "$(HOME)", "{{ .index }}", "{{ .params.v }}", "'", '"', "\n", "0.10"]


def member(block, index=0, **spec):
    array = attempt({"array": block, **spec}, plugin)
    return build(plugin, member_of(array, index, 0, interruptible=False))


def running(*command, **fields):
    return {"container": {"image": "job", "command": list(command), **fields}}


def test_a_grid_has_one_order_however_its_names_were_written():
    grid = {"seed": ["2", "1"], "Z": ["z"], "lr": ["0.1", "0.01", "1"]}
    expected = [
        [("Z", "z"), ("lr", lr), ("seed", seed)]
        for lr, seed in itertools.product(grid["lr"], grid["seed"])
    ]
    for names in itertools.permutations(grid):
        sweep = Sweep.of({"grid": {name: grid[name] for name in names}})
        assert [list(sweep.params(index).items()) for index in range(sweep.size)] == expected


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["", "$", "--v="]))
def test_a_value_reaches_every_container_as_it_was_written(value, before):
    word = before + "{{ .params.v }}"
    env = [{"name": "HOME", "value": "/home"}, {"name": "OWN", "value": word}]
    containers = [{"name": name, "image": "job", "args": [word], "env": env} for name in "abc"]
    template = {"spec": {"containers": containers[:2], "initContainers": containers[2:]}}
    pod = member({"rows": [{"v": value}]}, podTemplate=template, primaryContainer="a")
    for container in (*pod["spec"]["containers"], *pod["spec"]["initContainers"]):
        found = variables(pod, container)
        assert (found["PARAM_V"], found["OWN"]) == (value, before + value)
        assert command_line(container, found) == [before + value]


def test_a_parameter_replaces_no_variable_of_the_program():
    own = [{"name": "PATH", "value": "/bin"}, {"name": "OUT", "value": "/out/$(PARAM_A_B_C)"}]
    spec = running("{{.params.Path}}", env=own) | {"env": {"RUN": "{{ .params.a.b-c }}"}}
    pod = member({"rows": [{"PATH": "", "a.b-c": "1"}, {"PATH": "/data", "a.b-c": "2"}]}, 1, **spec)
    (container,) = pod["spec"]["containers"]
    wanted = {"PATH": "/bin", "PARAM_PATH": "/data", "OUT": "/out/2", "RUN": "2"}
    assert wanted.items() <= variables(pod, container).items()
    assert container["command"] == ["/data"]


@pytest.mark.parametrize(
    ("block", "spec", "message"),
    [
        (LR, running("{{ .params.rate }}"), "no such parameter: use one of lr"),
        (LR, running("{{ .params.l r }}"), "no such parameter"),
        (LR, {"env": {"A": "{{ .params.rate }}"}}, "no such parameter"),
        (LR, running("{{ .param.lr }}"), "write {{ .params.lr }}"),
        (LR, running("{{ params.lr }}"), "write {{ .params.lr }}"),
        (LR, running("{{ .lr }}"), "write {{ .params.lr }}"),
        (LR, running("a", workingDir="/{{ .params.lr }}"), "is in workingDir"),
        (LR, {"env": {"PARAM_LR": "1"}}, "a parameter sets PARAM_LR"),
        ({"size": 1}, running("{{ .params.lr }}"), "has no parameters"),
        ({"grid": {"a": ["x" * 32_000]}}, running("{{.params.a}}" * 5), "the word too long"),
        ({"grid": {"a b": ["1"]}}, {}, "grid cannot have a parameter called 'a b'"),
        ({"grid": {"a-b": ["1"], "A_B": ["1"]}}, {}, "would both be the variable PARAM_A_B"),
        ({"grid": {name: ["1"] * 47 for name in "abc"}}, {}, "103,823 combinations"),
        ({"grid": {f"a{n}": ["1"] * 9 for n in range(100)}}, {}, "the limit is 100,000"),
        ({"rows": [{"a": "1"}, {"b": "1"}]}, {}, r"rows\[1\] lacks 'a', which the first row has"),
        ({"rows": [{"a": "\0"}]}, {}, r"rows\[0\].a has a NUL"),
        ({"rows": [{"a": "<" * 200}] * 1000}, {}, "the limit for a sweep is 1,024 KiB"),
        (LR, {"env": {"A": "x" * LARGEST_SPEC}}, "the limit for a sweep is 1,024 KiB"),
        (LR | {"indexes": "1"}, {}, "1 is not below the size, 1"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_with_its_cause(block, spec, message):
    with pytest.raises(BadSpec, match=message):
        build(plugin, attempt({"array": block, **spec}, plugin))


def test_a_parameter_in_a_task_that_is_no_array_is_refused():
    with pytest.raises(BadSpec, match=r"command\[0\]: .* has no parameters"):
        build(pod_plugin, attempt(running("{{ .params.lr }}"), pod_plugin))
    spec = {"env": {"LR": "{{ .params.lr }}"}}
    with pytest.raises(BadSpec, match=r"the variable LR: .* has no parameters"):
        build(pod_plugin, attempt(spec, pod_plugin))
    pod = build(pod_plugin, attempt(spec, pod_plugin, step="creating"))
    assert {"name": "LR", "value": "{{ .params.lr }}"} in pod["spec"]["containers"][0]["env"]


@pytest.mark.parametrize("block", [{}, {"array": {"size": 1}}])
def test_a_task_that_started_before_there_were_parameters_keeps_such_text(block):
    chosen, container = plugin if block else pod_plugin, {"image": "x", "args": ["{{ .params.a }}"]}
    pod = build(chosen, attempt({"container": container, **block}, chosen, step="creating"))
    assert pod["spec"]["containers"][0]["args"] == ["{{ .params.a }}"]


def test_only_a_long_sweep_saves_its_progress_less_often():
    assert ArrayConfig(size=MOST_MEMBERS).save_interval == ArrayConfig(**LR).save_interval == 1
    assert 19 < ArrayConfig(rows=[{"a": "x" * 90}] * MOST_ROWS).save_interval < 21


async def test_a_member_keeps_its_parameters_when_the_manager_is_replaced(h):
    def params(pod):
        found = variables(pod, pod["spec"]["containers"][0])
        return found["PARAM_LR"], found["PARAM_SEED"]

    block = {"grid": {"seed": ["007", "no"], "lr": ["0.10", "1e-3"]}, "indexes": "1-2"}
    async with h.manager() as manager:
        await h.create(task("a", MANUAL, container=SMALL, array=block | {"parallelism": 1}))
        assert params((await has_members(h, (1, 0)))[1, 0]) == ("0.10", "no")
        cached = await manager.client.get(TASK, "a", namespace=h.namespace)
        assert "grid" not in cached["spec"]["array"]  # or each reconcile would decode it
    await end(h, 1)
    async with h.manager():
        assert params((await has_members(h, (1, 0), (2, 0)))[2, 0]) == ("1e-3", "007")
        await end(h, 2)
        assert (await in_phase(h, "a", "Succeeded"))["array"]["succeededIndexes"] == "1-2"
    with pytest.raises(Invalid, match="cannot be changed"):
        await h.admin.patch(cached, {"spec": {"array": {"grid": {"lr": ["1", "2"]}}}})
    for bad in ({}, LR | {"size": 1}, LR | {"rows": [{"lr": "1"}]}):
        with pytest.raises(Invalid, match="give one of size, grid and rows"):
            await h.create(task("b", array=bad))


@pytest.mark.slow
async def test_the_largest_sweeps_are_stored_with_the_largest_status_and_longer_ones_refused(h):
    rng, tally = random.Random(1), Tally(MOST_MEMBERS)
    for index in range(MOST_MEMBERS):
        if index % 3:
            tally._bytes[index] = rng.randint(0, MOST_RETRIES)
            tally._bytes[MOST_MEMBERS + index] = rng.randint(0, MOST_SYSTEM_RETRIES)
        else:
            tally.end(index, rng.choice(list(End)), f"{index % 20} " + "<" * 300)
    status = {"array": tally.status(MOST_MEMBERS, 0).to_json()}
    status["message"] = "x" * (256 * 1024 - stored_size(status))
    rows = [{"a": "x" * 95}] * MOST_ROWS
    largest = task("a", array={"rows": rows})
    assert LARGEST_SPEC * 0.99 < len(orjson.dumps(largest)) < LARGEST_SPEC
    build(plugin, attempt(largest["spec"], plugin))
    stored = await h.admin.patch(await h.create(largest), {"status": status}, subresource="status")
    await h.admin.patch(stored, {"spec": {"priority": 1}})  # CEL has the budget for all rows
    await h.delete("a", TASK)

    with pytest.raises(Invalid, match="at most 10000 items"):
        await h.create(task("b", array={"rows": [{"a": "1"}] * (MOST_ROWS + 1)}))
    async with h.manager():
        await h.create(task("c", array={"rows": [{"a": "x" * 130}] * MOST_ROWS}))
        failed = await in_phase(h, "c", "Failed")
    assert "the limit for a sweep is 1,024 KiB" in failed["error"]["message"]
