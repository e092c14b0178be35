"""`install` and `run`, on a cluster of their own because they add and remove CRDs."""

import json
import signal
import urllib.request

import pytest
import yaml
from structlog.testing import capture_logs

from controller.errors import Error, StartupError
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox, eventually
from moorage import manifests
from moorage._install import install
from moorage._preflight import preflight
from moorage.settings import Settings
from tests.cli.command import taken_port

pytestmark = pytest.mark.slow

CRD = "appwrappers.workload.codeflare.dev"
NO_PORTS = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
EMPTY_JOB = {
    "apiVersion": "workload.codeflare.dev/v1beta1",
    "kind": "AppWrapper",
    "metadata": {"name": "empty"},
}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([Node("node")]) as running:
        apply(running, *manifests.rbac(Settings()))
        yield running


@pytest.fixture
def bare(sandbox):
    """The flags of an administrator, on a cluster with no CRD."""
    sandbox.kubectl("delete", "crd", "--all")
    yield "--kubeconfig", sandbox.kubeconfig
    sandbox.kubectl("delete", "crd", "--all")


@pytest.fixture
async def installed(sandbox):
    """The flags of the shipped service account, on a cluster with the CRDs."""
    apply(sandbox, *manifests.crds())
    await eventually(lambda: not sandbox.kubectl("get", CRD, check=False).returncode)
    return "--kubeconfig", sandbox.service_account("moorage-system", "moorage").kubeconfig


def apply(sandbox, *objects, namespace=None):
    where = ("--namespace", namespace) if namespace else ()
    sandbox.kubectl("apply", "--server-side", *where, "-f", "-", input=to_yaml(objects))


async def account(sandbox, namespace, *, everywhere=(), at_home=()):
    """The flags of a namespace's default account, given these rules."""
    for kind, rules in (("ClusterRole", everywhere), ("Role", at_home)):
        common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": namespace}}
        binding = {
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": namespace},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": namespace}],
        }
        apply(
            sandbox,
            {**common, "kind": kind, "rules": list(rules)},
            {**common, "kind": f"{kind}Binding", **binding},
            namespace=namespace,
        )
        if rules:
            user = f"--as=system:serviceaccount:{namespace}:default"
            ask = ("auth", "can-i", rules[0]["verbs"][0], rules[0]["resources"][0], user)
            await eventually(
                lambda ask=ask: not sandbox.kubectl(*ask, "-n", namespace, check=False).returncode
            )
    return "--kubeconfig", sandbox.service_account(namespace, "default").kubeconfig


def shipped_rules():
    return next(o for o in manifests.rbac(Settings()) if o["kind"] == "ClusterRole")["rules"]


async def complaint(settings, connection):
    try:
        await preflight(settings, connection)
    except StartupError as error:
        return str(error)
    return ""


def state(sandbox, namespace):
    query = "-o=jsonpath={.status.state}/{.status.step}"
    return sandbox.kubectl("get", CRD, "empty", "-n", namespace, query).stdout


async def test_run_asks_for_install_which_serves_the_crd_and_is_idempotent(moorage, sandbox, bare):
    message = moorage.refuses("run", *bare, *NO_PORTS)
    assert CRD in message
    assert "`moorage install`" in message

    assert CRD in moorage.succeeds("install", *bare)
    sandbox.kubectl("create", "--dry-run=server", "-f", "-", input=to_yaml([EMPTY_JOB]))
    before = sandbox.kubectl("get", "crd", CRD, "-o=json").stdout
    await install(sandbox.connection)
    assert sandbox.kubectl("get", "crd", CRD, "-o=json").stdout == before


def test_install_leaves_the_successors_crd_alone(quick, sandbox, bare):
    theirs = next(each for each in manifests.crds() if each["metadata"]["name"] == CRD)
    theirs["spec"]["versions"][0]["name"] = "v1beta2"
    apply(sandbox, theirs)
    assert "successor" in quick.refuses("install", *bare)
    versions = sandbox.kubectl("get", "crd", "-o=jsonpath={.items[*].spec.versions[*].name}")
    assert versions.stdout == "v1beta2"


async def test_missing_permissions_are_named_with_their_fix(moorage, sandbox, installed, namespace):
    rules = [
        {**rule, "verbs": [v for v in rule["verbs"] if v != "watch"]}
        if "nodes" in rule["resources"]
        else rule
        for rule in shipped_rules()
    ]
    flags = await account(sandbox, namespace, everywhere=rules)
    message = moorage.refuses("run", *flags, *NO_PORTS)
    assert f"system:serviceaccount:{namespace}:default" in message
    assert "watch nodes" in message
    assert "appwrappers" not in message
    assert "moorage manifests" in message


async def test_install_without_the_right_asks_for_an_administrator(sandbox, namespace):
    with pytest.raises(Error, match="administrator"):
        await install(sandbox.service_account(namespace, "default"))


async def test_one_namespace_needs_only_its_own_rights_on_kinds_that_are_served(
    moorage, sandbox, installed, namespace
):
    roles = manifests.rbac(Settings(namespaces=(namespace,)))
    wide = next(each for each in roles if each["kind"] == "ClusterRole")["rules"]
    served = [rule for rule in shipped_rules() if rule["apiGroups"] != ["ray.io"]]
    assert served != shipped_rules()
    flags = await account(sandbox, namespace, everywhere=wide, at_home=served)

    message = moorage.refuses("run", *flags, *NO_PORTS, "--namespace", namespace, "--namespace=b")
    assert "in namespace b" in message
    assert f"in namespace {namespace}" not in message

    message = moorage.refuses("run", *flags, *NO_PORTS, "--namespace", namespace)
    needs = [line.strip() for line in message.splitlines() if line.startswith("  - ")]
    assert needs == ["- create, get, update leases.coordination.k8s.io in namespace moorage-system"]
    assert "--leader-elect=false" in message

    apply(sandbox, EMPTY_JOB, namespace=namespace)
    scoped = ("--zap-devel", "--leader-elect=false", "--namespace", namespace)
    with moorage.running("run", *flags, *NO_PORTS, *scoped) as (_, printed):
        await eventually(lambda: "started" in printed())
        await eventually(lambda: state(sandbox, namespace) == "Running/created")
        sandbox.kubectl("delete", CRD, "empty", "-n", namespace)
        assert "[info " in printed()
        assert "cannot tell whether another manager is acting" in printed()
        assert "forbidden" not in printed()


async def test_the_roles_for_some_namespaces_are_enough_to_run_there(sandbox, installed, namespace):
    settings = Settings(namespaces=(namespace,))
    connection = sandbox.service_account("moorage-system", "moorage")
    apply(sandbox, *manifests.rbac(settings))
    try:
        await eventually(lambda: complaint(Settings(), connection))
        assert await complaint(settings, connection) == ""
    finally:
        apply(sandbox, *manifests.rbac(Settings()))

    async def is_restored():
        return not await complaint(Settings(), connection)

    await eventually(is_restored)


async def test_missing_rights_on_the_lease_are_named(sandbox, installed):
    connection = sandbox.service_account("moorage-system", "moorage")

    def electing(namespace):
        return Settings(leader_elect=True, leader_election_namespace=namespace)

    assert await complaint(electing("moorage-system"), connection) == ""
    assert "create, get, update leases.coordination.k8s.io in namespace default" in await complaint(
        electing("default"), connection
    )


async def test_an_older_crd_stops_the_manager_and_a_newer_one_does_not(sandbox, installed):
    connection = sandbox.service_account("moorage-system", "moorage")
    with capture_logs() as logged:
        assert await complaint(Settings(), connection) == ""
    assert logged == []

    crd = manifests.crds()[0]
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    status = schema["properties"]["status"]["properties"]
    status["later"] = {"type": "string"}
    apply(sandbox, crd)
    with capture_logs() as logged:
        assert await complaint(Settings(), connection) == ""
    assert [CRD in each["event"] for each in logged] == [True]

    del status["later"], status["endedItems"]
    apply(sandbox, crd)
    message = await complaint(Settings(), connection)
    assert f"{CRD} is stale: it lacks status.endedItems." in message
    assert "`moorage install`" in message


@pytest.mark.parametrize("command", ["queues", "usage"])
def test_a_command_that_needs_the_newer_crds_asks_for_install(quick, bare, command):
    assert "`moorage install`" in quick.refuses(command, *bare)


async def test_an_upgrade_without_the_crds_of_queues_stops_run_and_not_status(
    moorage, sandbox, installed, namespace
):
    sandbox.kubectl("delete", "crd", "queues.moorage.dev", "queuereports.moorage.dev")
    apply(sandbox, EMPTY_JOB, namespace=namespace)
    assert "does not serve queues.moorage.dev" in moorage.refuses("run", *installed, *NO_PORTS)
    assert "cannot read QueueReports" in moorage.succeeds("status", *installed, "-n", namespace)


def test_uninstall_leaves_a_crd_that_is_not_ours(quick, sandbox, bare):
    theirs = manifests.crds()[0]
    del theirs["metadata"]["labels"]
    apply(sandbox, theirs)
    assert f"{CRD} stays" in quick.succeeds("uninstall", *bare)
    assert CRD in sandbox.kubectl("get", "crd").stdout


async def test_uninstall_frees_a_crd_that_was_deleted_with_no_manager(
    moorage, sandbox, installed, namespace
):
    metadata = {"name": "held", "finalizers": ["workload.codeflare.dev/finalizer_runner"]}
    apply(sandbox, EMPTY_JOB | {"metadata": metadata}, namespace=namespace)
    sandbox.kubectl("delete", "crd", CRD, "--wait=false")
    query = ("get", CRD, "held", "-n", namespace, "-o=jsonpath={.metadata.deletionTimestamp}")
    await eventually(lambda: sandbox.kubectl(*query).stdout)
    assert "administrator" in moorage.refuses("uninstall", *installed)
    moorage.succeeds("uninstall", "--kubeconfig", sandbox.kubeconfig)
    assert sandbox.kubectl("get", "crd").stdout == ""


def test_a_kubeconfig_as_kind_writes_it_works_and_its_context_can_be_chosen(
    quick, sandbox, bare, tmp_path
):
    """Credentials inline, no namespace, and one entry named kind-NAME for each cluster."""
    flat = yaml.safe_load(sandbox.kubectl("config", "view", "--raw", "--flatten").stdout)
    cluster, user = flat["clusters"][0]["cluster"], flat["users"][0]["user"]
    assert set(cluster) == {"server", "certificate-authority-data"}
    assert set(user) == {"client-certificate-data", "client-key-data"}
    (tmp_path / ".kube").mkdir()
    with taken_port(listening=False) as port:
        stopped = cluster | {"server": f"https://127.0.0.1:{port}"}
        clusters = {"kind-moorage": cluster, "kind-other": stopped}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "preferences": {},
            "current-context": "kind-other",
            "clusters": [{"name": name, "cluster": each} for name, each in clusters.items()],
            "contexts": [{"name": n, "context": {"cluster": n, "user": n}} for n in clusters],
            "users": [{"name": name, "user": user} for name in clusters],
        }
        (tmp_path / ".kube/config").write_text(yaml.safe_dump(config))
        assert CRD in quick.succeeds("install", "--context", "kind-moorage", KUBECONFIG="")
    assert CRD in sandbox.kubectl("get", "crd").stdout
    assert "kind-moorage" in quick.refuses("install", "--context", "moorage", KUBECONFIG="")


async def test_a_port_in_use_is_one_message(moorage, installed):
    with taken_port(listening=True) as port:
        message = moorage.refuses("run", *installed, *NO_PORTS, f"--metrics-bind-address=:{port}")
    assert f"cannot listen on :{port}" in message
    assert "--metrics-bind-address" in message


async def test_run_serves_jobs_probes_and_metrics_until_sigterm(
    moorage, sandbox, installed, namespace
):
    with taken_port(listening=False) as metrics, taken_port(listening=False) as probes:
        ports = (f"--metrics-bind-address=:{metrics}", f"-health-probe-bind-address=:{probes}")
    with moorage.running("run", *installed, *ports, "--zap-devel=false") as (process, printed):
        await eventually(lambda: '"started"' in printed())
        apply(sandbox, EMPTY_JOB, namespace=namespace)
        await eventually(lambda: state(sandbox, namespace) == "Running/created")
        sandbox.kubectl("delete", CRD, "empty", "-n", namespace)
        assert fetch(probes, "readyz") == "ok"
        assert "controller_runtime_reconcile_total" in fetch(metrics, "metrics")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert {json.loads(line)["level"] for line in printed().splitlines()} == {"info"}


def fetch(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/{path}") as response:
        return response.read().decode()


async def test_kubectl_can_apply_the_manifests_over_what_install_applied(sandbox, bare):
    await install(sandbox.connection)
    objects = [*manifests.crds(), *manifests.policy(Settings()), *manifests.tenant_roles()]
    # A manager with no history here: a conflict means that the server stores another form.
    flags = ("--server-side", "--field-manager=newcomer", "--dry-run=server")
    result = sandbox.kubectl("apply", *flags, "-f-", input=to_yaml(objects), check=False)
    assert (result.returncode, result.stderr) == (0, "")
