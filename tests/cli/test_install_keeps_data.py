"""No installation prunes a stored job. The cluster is its own, because its CRDs change."""

import json

import pytest
from structlog.testing import capture_logs

from controller.manifests import to_yaml
from controller.testing import Sandbox, eventually
from moorage import manifests
from moorage._preflight import preflight
from moorage.settings import Settings
from tests.cli.command import InProcess
from tests.tasks.paper import task
from tests.tasks.test_third_party import install_package

pytestmark = pytest.mark.slow

TASKS = "tasks.moorage.dev"
OPEN = "x-kubernetes-preserve-unknown-fields"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([]) as running:
        yield running


@pytest.fixture
def install(sandbox, moorage):
    """Runs `moorage install` without the plugin echo, and returns the result."""
    yield lambda **variables: moorage("install", f"--kubeconfig={sandbox.kubeconfig}", **variables)
    sandbox.kubectl("delete", "crd", "--all")


@pytest.fixture
def with_echo(sandbox, install, moorage, tmp_path):
    """A cluster that was installed with the plugin, and has a Task that uses it."""
    with pytest.MonkeyPatch.context() as patch:
        install_package(tmp_path, patch, "tests.tasks.echo_plugin:plugin")
        quick = InProcess(moorage.env, moorage.folder)
        quick.succeeds("install", f"--kubeconfig={sandbox.kubeconfig}")
    assert create(sandbox, task("stored", echo={"copies": 3})) == ""


def create(sandbox, obj, *flags):
    """The server's complaint, if any."""
    return sandbox.kubectl("create", *flags, "-f-", input=to_yaml([obj]), check=False).stderr


def apply(sandbox, *objects):
    flags = "--server-side", "--force-conflicts"
    return sandbox.kubectl("apply", *flags, "-f-", input=to_yaml(objects), check=False).stderr


def get(sandbox, *what):
    return json.loads(sandbox.kubectl("get", *what, "-o=json").stdout)


def spec_fields(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"][
        "properties"
    ]


def task_crd():
    return next(each for each in manifests.crds() if each["metadata"]["name"] == TASKS)


def rewritten_spec(sandbox):
    """A write is what makes pruning permanent."""
    sandbox.kubectl("label", TASKS, "stored", "--overwrite", "written=again")
    return get(sandbox, TASKS, "stored")["spec"]


def test_install_without_a_plugin_keeps_its_block_and_its_rules(sandbox, with_echo, install):
    result = install()
    assert result.returncode == 0, result.stderr
    assert rewritten_spec(sandbox).get("echo") == {"copies": 3}
    assert f"{TASKS} keeps spec.echo" in result.stderr
    assert "spec.echo.copies" in create(sandbox, task("bad", echo={"copies": 0}))
    assert "at most one" in create(sandbox, task("both", echo={}, dask={}))
    change = "--type=merge", '-p={"spec": {"echo": {"copies": 4}}}'
    refused = sandbox.kubectl("patch", TASKS, "stored", *change, check=False)
    assert "cannot be changed" in refused.stderr

    before = get(sandbox, "crd", TASKS)["metadata"]["generation"]
    assert install().returncode == 0
    assert get(sandbox, "crd", TASKS)["metadata"]["generation"] == before


def test_manifests_without_a_plugin_are_refused(sandbox, with_echo):
    assert "moorage.dev/prune=spec.echo" in apply(sandbox, task_crd())
    assert rewritten_spec(sandbox).get("echo") == {"copies": 3}
    for policy in get(sandbox, "validatingadmissionpolicies")["items"]:
        assert policy["status"].get("typeChecking", {}) == {}


@pytest.mark.parametrize("how", ["install", "manifests"])
def test_an_annotation_gives_a_block_up(sandbox, with_echo, install, how):
    sandbox.kubectl("annotate", "crd", TASKS, "moorage.dev/prune=spec.other, spec.echo")
    assert (install().stderr if how == "install" else apply(sandbox, task_crd())) == ""
    assert "echo" not in json.dumps(get(sandbox, "crd", TASKS)["spec"])
    left = get(sandbox, "crd", TASKS)["metadata"]["annotations"]
    assert ("moorage.dev/prune" in left) == (how == "manifests")


async def test_a_manager_names_the_block_that_it_does_not_know_and_runs(sandbox, with_echo):
    with capture_logs() as logged:
        await preflight(Settings(), sandbox.connection)
    [warning] = logged
    assert "has spec.echo, which this manager does not know" in warning["event"]
    assert "moorage install" not in warning["fix"]


async def test_an_older_version_keeps_a_newer_ones_fields_at_any_depth(sandbox, install):
    newer = task_crd()
    ray = spec_fields(newer)["ray"]["properties"]
    ray["workerGroups"]["items"]["properties"]["zone"] = {"type": "string"}
    spec_fields(newer)["dask"][OPEN] = True
    spec_fields(newer)["data"]["properties"]["note"] = {"type": "string"}
    assert apply(sandbox, newer) == ""
    stored = task("stored", ray={"workerGroups": [{"name": "a", "zone": "z"}]}, data={"note": "n"})
    await eventually(lambda: create(sandbox, stored) == "")
    before = get(sandbox, TASKS, "stored")["spec"]

    assert "keeps spec.dask, spec.data.note, spec.ray.workerGroups.zone" in install().stderr
    assert rewritten_spec(sandbox) == before
    assert spec_fields(get(sandbox, "crd", TASKS))["dask"][OPEN]
    assert "spec.ray.workerGroups.zone" in apply(sandbox, task_crd())


def test_a_field_whose_type_would_change_stops_the_installation(sandbox, install):
    other = task_crd()
    spec_fields(other)["data"]["properties"]["inputsUri"] = {"type": "object", OPEN: True}
    assert apply(sandbox, other) == ""
    result = install()
    assert result.returncode == 1
    assert "spec.data.inputsUri is an object" in result.stderr
    assert get(sandbox, "crd", TASKS)["metadata"]["generation"] == 1
