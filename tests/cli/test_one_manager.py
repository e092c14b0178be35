"""`moorage run` beside other managers, on a cluster of its own because they take its Leases."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from controller import LeaderElection, Manager
from controller.manifests import to_yaml
from controller.testing import Sandbox, eventually
from moorage import manifests
from moorage.settings import Settings
from tests.runtime.programs import NO_PORTS

pytestmark = pytest.mark.slow

HOME = "moorage-system"
DISPATCHER, RUNNER = "f933c2fb.codeflare.dev", "a69497ab.codeflare.dev"
JOB = {
    "apiVersion": "workload.codeflare.dev/v1beta1",
    "kind": "AppWrapper",
    "metadata": {"name": "job", "namespace": "default"},
}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([]) as running:
        apply(running, *manifests.crds(), *manifests.rbac(Settings()))
        running.kubectl("wait", "--for=condition=Established", "crd", "--all")
        running.create_namespace("mcad")
        yield running


@pytest.fixture
def laptop(sandbox, moorage, tmp_path_factory):
    """Starts `moorage run` as an administrator, with one job waiting for whoever admits it."""

    @contextmanager
    def laptop(*flags, kubeconfig=sandbox.kubeconfig):
        command = replace(moorage, folder=tmp_path_factory.mktemp("laptop"))
        with command.running("run", f"--kubeconfig={kubeconfig}", *NO_PORTS, *flags) as started:
            yield Run(started[0], command.folder / "output")

    apply(sandbox, JOB)
    yield laptop
    job = "appwrapper/job"
    sandbox.kubectl("patch", job, "--type=merge", '-p={"metadata": {"finalizers": null}}')
    sandbox.kubectl("delete", job)
    for namespace in HOME, "mcad":
        sandbox.kubectl("delete", "leases", "--all", "-n", namespace)


class Run:
    def __init__(self, process, output):
        self.process, self.printed = process, output.read_text

    async def stands_back(self):
        """Its message."""
        await eventually(lambda: self.process.poll() is not None)
        assert self.process.returncode == 1, self.printed()
        assert "Traceback" not in self.printed()
        return self.printed().partition("moorage: another manager is acting")[2]


def apply(sandbox, *objects):
    sandbox.kubectl("apply", "--server-side", "-f-", input=to_yaml(objects))


def deployed(sandbox, lease=DISPATCHER, namespace=HOME, **options):
    """Holds a Lease as a deployed manager does, and leaves the job alone."""
    election = LeaderElection(lease, namespace)
    return Manager("deployed", connection=sandbox.connection, leader_election=election, **options)


def holder(sandbox, lease=DISPATCHER, namespace=HOME):
    query = "-o=jsonpath={.spec.holderIdentity}"
    return sandbox.kubectl("get", "lease", lease, "-n", namespace, query, check=False).stdout


def state(sandbox):
    return sandbox.kubectl("get", "appwrapper/job", "-o=jsonpath={.status.state}").stdout


@pytest.mark.parametrize(
    ("lease", "namespace", "flags"),
    [
        (DISPATCHER, HOME, ()),
        (DISPATCHER, HOME, ("--leader-elect=false",)),
        (DISPATCHER, "mcad", ()),
        (RUNNER, HOME, ()),
        (RUNNER, HOME, ("--mode=runner",)),
    ],
    ids=["deployed", "no election", "another namespace", "beside a runner", "two runners"],
)
async def test_a_held_lease_is_named_and_no_job_is_touched(
    sandbox, laptop, lease, namespace, flags
):
    async with (other := deployed(sandbox, lease, namespace)).running():
        await eventually(lambda: other.is_leader)
        with laptop(*flags) as run:
            message = await run.stands_back()
        assert f"{holder(sandbox, lease, namespace)} holds the Lease {namespace}/{lease}" in message
    assert f"--leader-elect --leader-election-namespace {namespace}" in message
    assert state(sandbox) == ""


async def test_an_account_that_may_only_get_the_lease_sees_it_too(sandbox, laptop):
    account = sandbox.service_account(HOME, "moorage")
    async with (other := deployed(sandbox, RUNNER)).running():
        await eventually(lambda: other.is_leader)
        with laptop(kubeconfig=account.kubeconfig) as run:
            assert RUNNER in await run.stands_back()


async def test_a_holder_whose_clock_is_far_behind_is_not_taken_for_dead(sandbox, laptop):
    other = deployed(sandbox, clock=lambda: datetime.now(UTC) - timedelta(days=1))
    async with other.running():
        await eventually(lambda: other.is_leader)
        with laptop() as run:
            assert DISPATCHER in await run.stands_back()
    assert state(sandbox) == ""


async def test_of_two_laptops_that_start_together_one_acts(sandbox, laptop):
    with laptop() as first, laptop() as second:
        await eventually(lambda: first.process.poll() or second.process.poll())
        loser, winner = (first, second) if first.process.poll() else (second, first)
        assert holder(sandbox) in await loser.stands_back()
        assert "became the leader" not in loser.printed()
        await eventually(lambda: state(sandbox) == "Running")
        assert winner.process.poll() is None


async def test_a_manager_that_is_deployed_later_stands_by_until_the_laptop_stops(sandbox, laptop):
    with laptop() as run:
        await eventually(lambda: state(sandbox) == "Running")
        first = holder(sandbox)
        assert first
        async with (other := deployed(sandbox)).running():
            query = "get", "lease", DISPATCHER, "-n", HOME, "-o=jsonpath={.spec.renewTime}"
            renewed = sandbox.kubectl(*query).stdout
            await eventually(lambda: sandbox.kubectl(*query).stdout != renewed)
            assert (holder(sandbox), other.is_leader) == (first, False)
            run.process.terminate()
            await eventually(lambda: other.is_leader)
        assert run.process.wait() == 0


async def test_a_laptop_stops_for_a_later_manager_whose_lease_is_elsewhere(sandbox, laptop):
    with laptop() as run:
        await eventually(lambda: state(sandbox) == "Running")
        async with deployed(sandbox, namespace="mcad").running():
            assert f"mcad/{DISPATCHER}" in await run.stands_back()
    assert holder(sandbox) == ""


async def test_a_dispatcher_and_a_runner_act_side_by_side(sandbox, laptop):
    with laptop("--mode=dispatcher") as dispatcher, laptop("--mode=runner") as runner:
        query = "get", "appwrapper/job", "-o=jsonpath={.status.step}"
        await eventually(lambda: sandbox.kubectl(*query).stdout == "created")
        assert (dispatcher.process.poll(), runner.process.poll()) == (None, None)
        assert "" not in (holder(sandbox), holder(sandbox, RUNNER))


async def test_leases_that_nobody_renews_are_no_obstacle(sandbox, laptop):
    now = datetime.now(UTC)
    for namespace, renewed, duration in (HOME, now, 5), ("mcad", now - timedelta(days=9), 3600):
        spec = {
            "holderIdentity": "killed",
            "leaseDurationSeconds": duration,
            "renewTime": renewed.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        metadata = {"name": DISPATCHER, "namespace": namespace}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
        apply(sandbox, lease | {"spec": spec})
    with laptop():
        await eventually(lambda: state(sandbox) == "Running")
        assert holder(sandbox) not in ("", "killed")


async def test_the_namespace_of_the_lease_is_created_if_it_is_missing(sandbox, laptop):
    with laptop("--leader-election-namespace=new"):
        await eventually(lambda: state(sandbox) == "Running")
        assert holder(sandbox, namespace="new")
