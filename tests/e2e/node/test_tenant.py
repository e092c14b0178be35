"""Someone who has only the built-in role `edit`, in one namespace."""

import json

import pytest

from controller.testing import eventually
from tests.batch.harness import CONFIG_MAP, POD
from tests.e2e.node.harness import UNTIL_RELEASED, name_of, wrapper

TASKS = "tasks.moorage.dev"


def item(api_version, kind, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "loot", **metadata}}


@pytest.fixture
async def tenant(h):
    """Their kubectl."""

    def kubectl(*args, obj=None, check=True):
        return h.kubectl("--as=tenant", *args, input=obj and json.dumps(obj), check=check)

    h.kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant")
    await eventually(lambda: not kubectl("auth", "can-i", "create", TASKS, check=False).returncode)
    return kubectl


def refusal(tenant, *args, obj=None):
    done = tenant(*args, obj=obj, check=False)
    assert done.returncode, done.stdout
    return done.stderr


async def test_they_submit_read_and_delete_both_kinds_of_job(h, tenant):
    tenant("create", "-f-", obj=h.task("hello", "echo hello"))
    tenant("create", "-f-", obj=h.gang("gang", "true", 1))
    await h.ends("hello", "Succeeded")
    await h.reaches("gang", "Completed")
    assert "Succeeded" in tenant("get", TASKS, "hello").stdout
    assert "Completed" in tenant("get", "appwrapper", "gang").stdout
    assert tenant("logs", "--selector=moorage.dev/task=hello").stdout == "hello\n"
    pods = await h.pods(2)
    tenant("delete", f"{TASKS}/hello", "appwrapper/gang")
    for pod in pods:
        await h.gone(name_of(pod), POD)


async def test_they_cannot_have_the_manager_create_what_they_could_not(h, tenant):
    for wanted, why in [
        (item("route.openshift.io/v1", "Route"), "you may not create routes.route.openshift.io"),
        (item("rbac.authorization.k8s.io/v1", "RoleBinding"), "may not be wrapped"),
        (item("v1", "ConfigMap", namespace="kube-system"), "is in the namespace kube-system"),
    ]:
        assert why in refusal(tenant, "create", "-f-", obj=wrapper("theft", wanted))
    elsewhere = ("--namespace=default", "create", "--dry-run=server", "-f-")
    assert "Forbidden" in refusal(tenant, *elsewhere, obj=h.task("theft", "true"))


async def test_they_cannot_rewrite_a_running_job_or_its_status(h, tenant):
    tenant("create", "-f-", obj=h.gang("gang", UNTIL_RELEASED, 1))
    await h.reaches("gang", "Running/created")
    patch = ("patch", "appwrapper/gang", "--type=merge", "--patch")
    swapped = json.dumps({"spec": wrapper("gang", item("v1", "ConfigMap"))["spec"]})
    assert "cannot change once" in refusal(tenant, *patch, swapped)
    pending = json.dumps({"status": {"state": "Pending"}})
    assert "Forbidden" in refusal(tenant, *patch, pending, "--subresource=status")


async def test_naming_an_existing_object_neither_adopts_nor_deletes_it(h, tenant):
    theirs = await h.create(item("v1", "ConfigMap") | {"data": {"owner": "administrator"}})
    tenant("create", "-f-", obj=wrapper("theft", item("v1", "ConfigMap")))
    await h.until("theft", lambda found: found.get("status", {}).get("state") == "Failed")
    tenant("delete", "appwrapper/theft")
    assert await h.get("loot", CONFIG_MAP) == theirs
