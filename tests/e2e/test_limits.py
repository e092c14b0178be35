"""The limits of docs/limits.md, each passed in a process with little memory and CPU time."""

import gzip
import json
import subprocess
import sys

import pytest
import yaml

from controller import Client
from controller.errors import Invalid
from controller.manifests import crd
from controller.testing import Sandbox, eventually
from moorage import manifests
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.task import registry
from tests.batch.builders import config_map, item, job, pod, stand_in_crd, wrapper
from tests.batch.harness import CRD, TASK, WRAPPER, Harness
from tests.batch.mcad import left_by_mcad
from tests.cli import flyte
from tests.cli.command import PATIENCE_S, PROGRAM
from tests.cli.conftest import moorage
from tests.runtime.programs import NO_PORTS
from tests.tasks.paper import task

__all__ = ["moorage"]

MEMORY_KIB, CPU_S = 2**20, 20  # a byte or a step for each of two billion would pass either
CAPPED = ("sh", "-c", f'ulimit -v {MEMORY_KIB} && ulimit -t {CPU_S} && exec "$@"', "sh")
MANY = 2_000_000_000


@pytest.fixture
def capped(moorage):
    moorage.env["MALLOC_ARENA_MAX"] = "1"  # or glibc reserves 64 MiB of addresses for each thread

    def capped(*args, file=None, **options):
        if file is not None:
            text = file if isinstance(file, str) else json.dumps(file)
            (moorage.folder / "f").write_text(text)
        return subprocess.run(
            [*CAPPED, PROGRAM, *args],
            env=moorage.env,
            cwd=moorage.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            **options,
        )

    return capped


def refusal(result):
    assert (result.returncode, result.stdout) == (1, ""), result.stderr[-2000:]
    assert result.stderr.startswith("moorage: "), result.stderr[-2000:]
    assert len(result.stderr) < 1000
    return result.stderr


def test_the_cap_on_memory_holds():
    command = [*CAPPED, sys.executable, "-c", f"bytearray({MANY})"]
    assert "MemoryError" in subprocess.run(command, capture_output=True, text=True).stderr


def doubling(first, line):
    return "\n".join([f"a0: &a0 {first}", *(line.format(n + 1, n) for n in range(40))])


def asking(cpu):
    return task("t", container={"image": "i", "resources": {"limits": {"cpu": cpu}}})


def of_items(count):
    return wrapper("w", *(config_map(f"c{n}") for n in range(count)))


LISTS = doubling("[x]", "a{0}: &a{0} [*a{1}, *a{1}]")
MERGES = doubling("{k: v}", "a{0}: &a{0} {{<<: [*a{1}, *a{1}]}}")
TEXTS = f"a: &a {'x' * 100_000}\nb: [{'*a,' * 20_000}]"
DEEP = "a: " + "[" * 100_000
PAST = {
    "aliases": (LISTS, "over 1000000 values"),
    "merges": (MERGES, "over 1000000 values"),
    "aliased text": (TEXTS, "over 16777216 characters"),
    "values": (f"a: [{'0,' * 2_000_000}]", "over 1000000 values"),
    "depth": (DEEP, "nested over 100 levels"),
    "items": (of_items(2001), "should have at most 2000 items"),
    "digits": (asking("9" * 1_000_000), "at most 100 characters"),
    "exponent": (asking(f"1e{MANY}"), "an exponent from -100 to 100"),
    "duration": (task("t", timeout="1s" * 500_000), "spec.timeout"),
    "array": (task("t", array={"size": MANY}), "should be at most 100000"),
    "indexes": (task("t", array={"size": 9, "indexes": f"0-{MANY}"}), "spec.array.indexes"),
    "retries": (task("t", retries=MANY), "should be at most 10000"),
    "replicas": (
        task("t", ray={"workerGroups": [{"name": "a", "replicas": 2**31}]}),
        "should be at most 2147483647",
    ),
    "groups": (
        task("t", ray={"workerGroups": [{"name": f"g{n}"} for n in range(65)]}),
        "at most 64 items",
    ),
    "kinds of pod": (wrapper("w", *(pod(f"p{n}", gpus=n) for n in range(65))), "64: make more"),
    "inputs": (task("t", data={"inputs": "A" * 2**20}), "at most 524288 characters"),
}


@pytest.mark.parametrize("name", PAST)
def test_a_job_past_a_limit_is_refused_with_the_limit(capped, name):
    file, message = PAST[name]
    assert message in refusal(capped("render", "f", file=file))


def test_a_job_at_the_limits_is_rendered(capped):
    most = of_items(2000)
    deep = json.loads("[" * 94 + "]" * 94)
    most["spec"]["resources"]["GenericItems"][0]["generictemplate"]["deep"] = deep
    result = capped("render", "f", file=most)
    assert result.stdout.count("kind: ConfigMap") == 2000, result.stderr


@pytest.mark.parametrize(
    "args",
    [
        ("render", "/dev/zero"),
        ("render", "-"),
        ("render", "f", "--config=/dev/zero"),
        ("status", "--kubeconfig=/dev/zero"),
    ],
    ids=" ".join,
)
def test_a_file_with_no_end_is_refused(capped, args):
    with open("/dev/zero", "rb") as endless:  # noqa: PTH123
        assert "the limit, 16 MiB" in refusal(capped(*args, file=task("t"), stdin=endless))


@pytest.mark.parametrize(
    ("file", "message"),
    [(MERGES, "alias"), (TEXTS, "alias"), (DEEP, "nested")],
    ids=["merges", "text", "depth"],
)
def test_a_kubeconfig_past_a_limit_is_refused(capped, file, message):
    assert message in refusal(capped("status", "--kubeconfig=f", file=file))


def test_flytekits_files_are_refused_past_their_limits(capped, tmp_path):
    (tmp_path / "big.tgz").write_bytes(gzip.compress(bytes(2**20)) * 4096)
    assert "more than 128 MiB" in refusal(capped("render", "big.tgz"))
    ray = flyte.task(type="ray", custom={"rayCluster": {}, "runtimeEnvYaml": MERGES})
    assert "over 1000000 values" in refusal(capped("render", "f", file=ray))
    takes = flyte.saved(tmp_path, flyte.task(takes={"x": flyte.FLOAT}))
    digits = f"x: {'1' * 500_000}x"
    assert "should be a number" in refusal(capped("render", takes, "--inputs=f", file=digits))


DECLARED = [{"replicas": MANY, "requests": {"cpu": 1}}]
WAITING = [
    wrapper("counted", job("counted", gpus=1, parallelism=MANY, completions=MANY), priority=9),
    wrapper("declared", item(config_map("declared"), custompodresources=DECLARED)),
    task("ray", ray={"workerGroups": [{"name": "a", "replicas": MANY}]}),
]
REFUSED = [
    task("array", array={"size": MANY}),
    task("dask", dask={"workers": {"replicas": MANY}}),
    task("mpi", mpi={"workers": {"replicas": MANY}}),
    task("pytorch", pytorch={"nodes": MANY}),
]


def name_of(obj):
    return obj["metadata"]["name"]


def test_every_plugin_with_a_count_is_tried():
    assert set(registry.installed()) - set(map(name_of, WAITING + REFUSED)) == {"pod"}


def test_two_billion_replicas_are_rendered_as_a_number(capped):
    result = capped("render", "f", file=yaml.safe_dump_all(WAITING))
    counted, _, ray = yaml.safe_load_all(result.stdout)
    assert counted["spec"]["parallelism"] == MANY
    assert ray["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"] == MANY


@pytest.mark.parametrize("written", REFUSED, ids=name_of)
async def test_two_billion_are_refused_wherever_a_plugin_has_a_limit(cluster, capped, written):
    for command in ["render"], ["submit", f"--kubeconfig={cluster.sandbox.kubeconfig}"]:
        assert "should be at most 10000" in refusal(capped(*command, "f", file=written))
    with pytest.raises(Invalid, match="less than or equal to 10000"):
        await cluster.create(written)


async def test_two_billion_replicas_are_submitted_and_wait_while_others_run(
    cluster, capped, moorage
):
    h, flags = cluster, (f"--kubeconfig={cluster.sandbox.kubeconfig}", "-n", cluster.namespace)
    await h.add_node(gpus=8)
    await h.install(stand_in_crd("ray.io", "RayJob", "rayjobs"))
    submitted = capped("submit", "f", *flags, file=yaml.safe_dump_all(WAITING))
    assert submitted.returncode == 0, submitted.stderr
    command = [*CAPPED, PROGRAM, "run", f"--kubeconfig={h.account.kubeconfig}", *NO_PORTS]
    with subprocess.Popen(command, env=moorage.env) as manager:  # noqa: ASYNC220
        try:
            for name in "counted", "declared":
                await h.until(name, lambda found: has_explanation(found, "status", "conditions"))
            await h.until("ray", lambda found: has_explanation(found, "status"), TASK)
            await h.create(wrapper("small", pod("small", gpus=1)))
            await h.reaches("small", "Running/created")
            assert "counted" in capped("status", *flags).stdout
            assert manager.poll() is None
        finally:
            manager.terminate()


def has_explanation(obj, *path):
    """Whether its reason for waiting counts the pods or their CPUs."""
    for key in path:
        obj = obj.get(key, {})
    return str(MANY)[:-1] in json.dumps(obj)


async def test_too_many_items_are_refused_if_new_and_finalized_if_stored():
    ours, lax = crd(AppWrapper), crd(AppWrapper)
    schema = lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    resources = schema["properties"]["spec"]["properties"]["resources"]
    del resources["properties"]["GenericItems"]["maxItems"]
    others = [each for each in manifests.crds() if name_of(each) != name_of(ours)]
    with Sandbox([]) as sandbox:
        sandbox.create_namespace("team")
        async with Client(sandbox.connection) as admin:
            h = Harness(sandbox, sandbox.connection, admin, "team")
            for each in lax, *others:
                await h.install(each)
            await left_by_mcad(h, of_items(2001), "Pending", created=0)
            installed = await admin.get(CRD, name_of(ours))
            await admin.patch(installed, {"spec": ours["spec"]})

            async def refused():
                new = of_items(2001) | {"metadata": {"name": "new", "namespace": "team"}}
                try:
                    await admin.create(new, dry_run=True)
                except Invalid as error:
                    return "at most 2000 items" in str(error)

            await eventually(refused)
            await h.delete("w")
            assert await h.names(WRAPPER) == ["w"]
            async with h.manager():
                await h.gone("w")
