"""The real flytekit packages tasks and runs them, as the sandbox's executed pods."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from controller import Client
from controller.testing import Node, Sandbox, eventually
from moorage import wiring
from moorage._flyte.package import from_file
from moorage._install import install
from moorage.settings import Settings
from tests.batch.harness import TASK
from tests.cli.flyte import imported
from tests.e2e import seaweedfs
from tests.e2e.environments import environment

PATIENCE_S = 600  # each pod spends seconds on importing flytekit
pytestmark = pytest.mark.timeout(2 * PATIENCE_S)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The variables that stand in for an image, which the sandbox does not pull."""
    code = tmp_path_factory.mktemp("code")
    shutil.copy(Path(__file__).with_name("flyte_tasks.py"), code)
    programs = environment("flytekit", "flytekit==1.16.*")
    return {"PATH": f"{programs}{os.pathsep}{os.defpath}", "PYTHONPATH": str(code)}


@pytest.fixture(scope="module")
def package(image):
    code = image["PYTHONPATH"]
    command = ["pyflyte", "--pkgs", "flyte_tasks", "package", "--image", "app:1"]
    subprocess.run(command, cwd=code, env=image | {"HOME": code}, check=True, timeout=PATIENCE_S)
    return Path(code) / "flyte-package.tgz"


@pytest.fixture(scope="module")
def executing():
    with Sandbox([Node("node", cpus=4)], execute=True) as running:
        yield running


@pytest.fixture(scope="module", params=["directory", "s3"])
def store(request, tmp_path_factory):
    """The manager's settings for it, and the pods' variables."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "directory":
        yield {"root": str(folder)}, {}
        return
    with seaweedfs.serving(folder) as endpoint:
        access = {
            "endpoint": endpoint,
            "access_key_id": seaweedfs.KEY,
            "secret_access_key": seaweedfs.SECRET,
        }
        options = access | {"region": "us-east-1", "allow_http": "true"}
        variables = {f"FLYTE_AWS_{key.upper()}": value for key, value in access.items()}
        variables |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        yield {"root": f"s3://{seaweedfs.BUCKET}/moorage", "options": options}, variables


@pytest.fixture
async def run(executing, store, image, package):
    """Gives the status of the finished Task."""
    data, variables = store
    settings = {"task": {"data": data, "pod": {"defaultEnvVars": image | variables}}}
    await install(executing.connection)
    manager = wiring.build(Settings.model_validate(settings), connection=executing.connection)

    async def run(name, *inputs):
        task = imported(package, *inputs, task=name)
        task["metadata"]["namespace"] = "default"
        task = await client.create(task, strict=True)

        async def finished():
            found = await client.get(TASK, task["metadata"]["name"], namespace="default")
            status = found.get("status", {})
            assert status.get("phase") in ("Succeeded", "Failed"), status
            return status

        return await eventually(finished, timeout=PATIENCE_S)

    async with Client(executing.connection) as client, manager.running():
        yield run


def outputs(status):
    assert status["phase"] == "Succeeded", status
    return {name: json.loads(text) for name, text in status["outputs"]["values"].items()}


async def test_a_plain_task_returns_its_value(run):
    assert outputs(await run("square", "x=7")) == {"o0": 49}


async def test_a_task_that_raises_fails_once_with_its_own_message(run):
    status = await run("refuse", "word=thanks")
    assert (status["phase"], status["attempt"], status["error"]["kind"]) == ("Failed", 0, "User")
    assert "no luck with thanks" in status["error"]["message"].partition("\n")[0]


@pytest.mark.parametrize("form", ["legacy", "node"])
async def test_a_map_of_twenty_returns_its_list_in_order(run, package, form):
    [name] = (
        name
        for name in from_file(str(package)).tasks
        if "map_square" in name and name.endswith("-arraynode") == (form == "node")
    )
    numbers = list(range(30, 10, -1))
    assert outputs(await run(name, f"x={numbers}")) == {"o0": [x * x for x in numbers]}


async def test_flytekit_reads_each_type_of_input_as_it_was_meant(run, tmp_path):
    training = "training={epochs: 3, rate: 1e-3, stop: {patience: 2}, tags: [1.10]}"
    status = await run("echo", training, f"extra={{n: {2**53 + 1}}}", "counts={a: 1}", "some=4")
    read = {"epochs": 3, "rate": 0.001, "stop": {"patience": 2}, "tags": ["1.10"], "note": None}
    assert outputs(status) == {
        "o0": read,
        "o1": {"n": 2**53 + 1},
        "o2": {"a": 1},
        "o3": 4,
        "o4": None,
    }

    (file := tmp_path / "note.txt").write_text("hello")
    inputs = ["when=2030-01-31T12:00Z", "wait=90m", "colour=blue", "either=x1", "flag=true"]
    assert outputs(await run("describe", *inputs, f"file={file}")) == {
        "o0": "2030-01-31T12:00:00+00:00 1:30:00 Colour.BLUE 'x1' True hello"
    }
