"""What a tenant can ask for. The cluster is its own: other tests submit what the policy refuses."""

import anyio
import pytest

from controller import Client, Kind
from controller.errors import Forbidden, Invalid
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox, eventually
from moorage import manifests, wiring
from moorage._install import install
from moorage.settings import Settings
from tests.batch.builders import config_map, job, pod, runs, wrapper

pytestmark = pytest.mark.slow

WRAPPER = Kind("workload.codeflare.dev/v1beta1", "AppWrapper")
TASK = Kind("moorage.dev/v1alpha1", "Task")
INFO = Kind("workload.codeflare.dev/v1beta1", "ClusterInfo")
QUEUE, REPORT = Kind(TASK.api_version, "Queue"), Kind(TASK.api_version, "QueueReport")
HOME = "team"
ALLOWED = Settings().app_wrapper.allowed_kinds
# Each is a service account with the ClusterRole of its name. `moorage-edit` alone creates no pod.
ROLES = ("edit", "admin", "view", "moorage-edit", "cluster-admin")


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([Node("node")]) as running:
        running.create_namespace(HOME)
        objects = [*manifests.rbac(Settings())]
        for role in ROLES:
            objects += account(role, role)
        running.kubectl("apply", "--server-side", "-f-", input=to_yaml(objects))
        anyio.run(install, running.connection)
        yield running


def account(name, role):
    metadata, group = {"name": name, "namespace": HOME}, "rbac.authorization.k8s.io"
    binding = {
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", **metadata}],
    }
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {"apiVersion": f"{group}/v1", "kind": "RoleBinding", "metadata": metadata, **binding},
    ]


@pytest.fixture
def user(sandbox):
    return lambda role: Client(sandbox.service_account(HOME, role))


@pytest.fixture
async def editor(user):
    async with user("edit") as client:
        yield client


@pytest.fixture
async def root(sandbox):
    async with Client(sandbox.connection) as client:
        yield client
        for kind in (WRAPPER, TASK):
            for each in await client.list(kind):
                await client.patch(each, {"metadata": {"finalizers": None}})
                await client.delete(each, missing_ok=True)


def wrapping(*items):
    return wrapper("job", *items, metadata={"namespace": HOME})


def bare(api_version, kind):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "item"}}


def task():
    metadata = {"name": "task", "namespace": HOME}
    spec = {"container": {"image": "example/job", "command": ["sleep", "0"]}}
    return {"apiVersion": TASK.api_version, "kind": "Task", "metadata": metadata, "spec": spec}


def resources(*items):
    return {"spec": wrapping(*items)["spec"]}


def one_of_each():
    return [bare(each.served.api_version.replace("*", "v1"), each.kind) for each in ALLOWED]


async def test_an_editor_s_jobs_run_to_their_end_and_can_be_deleted(sandbox, editor, root):
    connection = sandbox.service_account(manifests.NAMESPACE, manifests.ACCOUNT)
    await editor.create(wrapping(config_map("text"), job("work", runs(0))))
    await editor.create(task())

    async def both_succeeded():
        found = [
            *await editor.list(WRAPPER, namespace=HOME),
            *await editor.list(TASK, namespace=HOME),
        ]
        statuses = [each.get("status", {}) for each in found]
        return [s.get("state") or s.get("phase") for s in statuses] == ["Completed", "Succeeded"]

    async def is_gone():
        return not await editor.find(WRAPPER, "job", namespace=HOME)

    async with anyio.create_task_group() as group:
        group.start_soon(wiring.build(Settings(), connection=connection).run)
        await eventually(both_succeeded)
        await editor.delete(wrapping())
        await eventually(is_gone)
        group.cancel_scope.cancel()


@pytest.mark.parametrize("role", ["edit", "admin"])
async def test_a_job_is_accepted_exactly_where_its_author_could_create_the_item(user, role):
    verdicts = set()
    async with user(role) as client:
        for allowed, item in zip(ALLOWED, one_of_each(), strict=True):
            attributes = {"namespace": HOME, "verb": "create", "group": allowed.group}
            review = bare("authorization.k8s.io/v1", "SelfSubjectAccessReview") | {
                "metadata": {},
                "spec": {"resourceAttributes": attributes | {"resource": allowed.plural}},
            }
            verdicts.add(may := (await client.create(review))["status"]["allowed"])
            submit = client.create(wrapping(config_map("first"), item), dry_run=True)
            if may:
                await submit
            else:
                with pytest.raises(Forbidden, match=f"may not create {allowed.plural}"):
                    await submit
    assert verdicts == {True, False}


async def test_every_listed_kind_and_thousands_of_items_fit_the_policy_s_budget(user):
    many = [config_map(f"item-{number}") for number in range(2000 - len(ALLOWED))]  # the limit
    async with user("cluster-admin") as client:
        created = await client.create(wrapping(*many, *one_of_each()), dry_run=True)
    assert len(created["spec"]["resources"]["GenericItems"]) == len(many) + len(ALLOWED)


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        ("v1", "Secret"),
        ("v1", "List"),
        ("v1", "Namespace"),
        ("rbac.authorization.k8s.io/v1", "RoleBinding"),
        (WRAPPER.api_version, "AppWrapper"),
        (TASK.api_version, "Task"),
        ("example.com/v1", "Pod"),
        ("v1", "pod"),
        ("v1", "RayJob"),
        ("ray.io", "RayJob"),
        ("Ray.io/v1", "RayJob"),
        ("/v1", "Secret"),
    ],
)
async def test_a_kind_off_the_list_is_refused_even_to_an_administrator(root, api_version, kind):
    with pytest.raises(Invalid, match=f"the kind {kind}.* may not be wrapped"):
        await root.create(wrapping(pod("fine"), bare(api_version, kind)))


@pytest.mark.parametrize("api_version", ["v1", "/v1", "*", "v2"])
async def test_no_spelling_of_a_version_gets_round_the_check(user, api_version):
    async with user("moorage-edit") as client:
        with pytest.raises(Forbidden, match="may not create pods"):
            await client.create(wrapping(bare(api_version, "Pod")))


async def test_an_item_must_be_in_the_namespace_of_its_wrapper(editor):
    await editor.create(wrapping(config_map("here", namespace=HOME)), dry_run=True)
    with pytest.raises(Invalid, match="in the namespace kube-system"):
        await editor.create(wrapping(config_map("there", namespace="kube-system")))


async def test_an_edit_is_checked_as_a_creation_is(editor, root):
    created = await editor.create(wrapping(pod("one")))
    await editor.patch(created, resources(pod("two")))
    with pytest.raises(Forbidden, match="may not create rayjobs"):
        await editor.patch(created, resources(bare("ray.io/v1", "RayJob")))
    with pytest.raises(Invalid, match="may not be wrapped"):
        await editor.apply(wrapping(bare("v1", "Secret")))


async def test_a_tenant_cannot_alter_what_an_administrator_wrapped_but_can_the_rest(editor, root):
    theirs = bare("ray.io/v1", "RayJob")
    created = await root.create(wrapping(theirs))
    with pytest.raises(Forbidden, match="may not create rayjobs"):
        await editor.patch(created, resources(theirs | {"spec": {"entrypoint": "other"}}))
    patched = await editor.patch(created, {"spec": {"priority": 3}})
    assert patched["spec"]["priority"] == 3


@pytest.mark.parametrize(
    "status",
    [
        {"state": "Running", "step": "dispatching"},
        {"state": "Pending", "attempt": 1},
        {"state": "Pending", "dispatchTimestamp": "2025-01-01T00:00:00Z"},
        {"state": "Completed"},
    ],
)
async def test_resources_are_fixed_from_the_first_dispatch(editor, root, status):
    created = await editor.create(wrapping(pod("one")))
    await root.patch(created, {"status": status}, subresource="status")
    for change in (resources(pod("two")), resources(), {"spec": None}):
        with pytest.raises(Invalid, match="cannot change once"):
            await editor.patch(created, change)
    await editor.apply(wrapping(pod("one")))
    await editor.patch(created, {"metadata": {"finalizers": ["example.com/mine"]}})


async def test_a_task_needs_the_right_to_create_pods(user, editor, root):
    async with user("moorage-edit") as client:
        with pytest.raises(Forbidden, match="may not create pods"):
            await client.create(task())
        aborted = await client.patch(await editor.create(task()), {"spec": {"abort": True}})
    assert aborted["spec"]["abort"]


@pytest.mark.parametrize("role", ["edit", "admin"])
async def test_no_tenant_writes_a_status_or_asks_for_the_cluster_s_capacity(user, root, role):
    async with user(role) as client:
        for each in (wrapping(pod("one")), task()):
            created = await client.create(each | {"status": {"attempt": 1}})
            assert "status" not in created
            with pytest.raises(Forbidden):
                await client.patch(created, {"status": {"attempt": 1}}, subresource="status")
        with pytest.raises(Forbidden):
            await client.create(
                bare(INFO.api_version, INFO.name) | {"metadata": task()["metadata"]}
            )


async def test_a_viewer_only_reads_and_only_at_home(user, root):
    async with user("view") as client:
        for kind, each in ((WRAPPER, wrapping()), (TASK, task())):
            created = await root.create(each)
            assert await client.list(kind, namespace=HOME) == [created]
            for forbidden in (client.create(each), client.delete(created), client.list(kind)):
                with pytest.raises(Forbidden):
                    await forbidden


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
async def test_a_tenant_reads_its_report_and_can_change_no_report_or_queue(
    moorage, sandbox, user, root, role
):
    report = bare(REPORT.api_version, REPORT.name) | {"queue": {"name": "ours"}}
    stored = await root.apply(report | {"metadata": {"name": "moorage", "namespace": HOME}})
    async with user(role) as client:
        assert await client.get(REPORT, "moorage", namespace=HOME) == stored
        for forbidden in (
            client.create(report | {"metadata": {"name": "another", "namespace": HOME}}),
            client.patch(stored, {"usage": None}),
            client.update(stored),
            client.delete(stored),
            client.list(REPORT),
            client.list(QUEUE),
            client.create(bare(QUEUE.api_version, QUEUE.name) | {"spec": {}}),
        ):
            with pytest.raises(Forbidden):
                await forbidden
    tenant = ("--kubeconfig", sandbox.service_account(HOME, role).kubeconfig)
    result = moorage("queues", *tenant)
    assert (result.stdout.partition(":")[0], result.stderr) == ("ours", "")


async def test_an_editor_submits_and_reads_with_the_command(moorage, sandbox, root):
    tenant = ("--kubeconfig", sandbox.service_account(HOME, "edit").kubeconfig)
    file = moorage.folder / "job.yaml"
    file.write_text(to_yaml([wrapping(bare("ray.io/v1", "RayCluster"))]))
    assert "you may not create rayclusters.ray.io" in moorage.refuses("submit", file, *tenant)
    file.write_text(to_yaml([task()]))
    moorage.succeeds("submit", file, *tenant)
    assert "task" in moorage.succeeds("status", *tenant)


async def test_install_returns_only_once_a_changed_list_is_enforced(sandbox, root):
    secrets = {"appWrapper": {"allowedKinds": [{"kind": "Secret", "plural": "secrets"}]}}
    await install(sandbox.connection, Settings.model_validate(secrets))
    try:
        await root.create(wrapping(bare("v1", "Secret")), dry_run=True)
        with pytest.raises(Invalid, match="Pod may not be wrapped"):
            await root.create(wrapping(pod("one")))
    finally:
        await install(sandbox.connection)
