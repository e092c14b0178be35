"""A folder's way to its program, in a sandbox that runs pods, for a user with the edit role."""

import os
import random
from contextlib import asynccontextmanager

import anyio
import pytest

from controller import Client
from controller.errors import Error
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox, eventually
from moorage import _code, manifests
from moorage._install import install
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.retry import create_retry
from moorage.settings import Settings
from reconcilers.api.code import SECRET
from tests.batch.harness import POD, TASK, Harness
from tests.code.test_packing import write
from tests.e2e import seaweedfs
from tests.tasks.paper import in_phase, task

pytestmark = pytest.mark.slow

SCRIPT = """\
import subprocess, lib.words
open("lib/new", "w").close()
subprocess.run(["./show", lib.words.GREETING], check=True)
"""
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
PROGRAM = {"image": "python", "command": ["python", "train.py"], "securityContext": RESTRICTED}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([Node("node", cpus=8)], execute=True) as running:
        running.kubectl("apply", "--server-side", "-f-", input=to_yaml(manifests.rbac(Settings())))
        anyio.run(install, running.connection)
        yield running


@pytest.fixture
async def h(sandbox, namespace):
    sandbox.kubectl("label", "ns", namespace, "pod-security.kubernetes.io/enforce=restricted")
    async with Client(sandbox.connection) as admin:
        yield Harness(
            sandbox, sandbox.service_account(manifests.NAMESPACE, "moorage"), admin, namespace
        )


@asynccontextmanager
async def user_with(h, role):
    h.sandbox.kubectl("create", "serviceaccount", role, "-n", h.namespace)
    binding = f"--clusterrole={role}", f"--serviceaccount={h.namespace}:{role}"
    h.sandbox.kubectl("create", "rolebinding", role, *binding, "-n", h.namespace)
    connection = h.sandbox.service_account(h.namespace, role)
    async with Client(connection) as client:

        async def is_bound():
            try:
                return await client.list(TASK, namespace=h.namespace) is not None
            except Error:
                return False

        await eventually(is_bound)
        yield ClusterAccess(connection, client, h.namespace)


@pytest.fixture
async def user(h):
    async with user_with(h, "edit") as access:
        yield access


@pytest.fixture(params=["secret", "directory", "s3"])
def route(request, tmp_path):
    """The manager's settings, the bytes that the folder weighs, and a way to list the store."""
    (root := tmp_path / "store").mkdir()
    if request.param == "secret":
        yield {}, 2**20 - 2000, None
    elif request.param == "directory":
        yield {"task": {"data": {"root": str(root)}}}, 2**21, lambda: list(root.rglob("*.gz"))
    else:
        from obstore.store import S3Store

        with seaweedfs.serving(root) as endpoint:
            keys = {"access_key_id": seaweedfs.KEY, "secret_access_key": seaweedfs.SECRET}
            options = {"endpoint": endpoint, "region": "here"} | keys
            bucket = S3Store(seaweedfs.BUCKET, config=options, client_options={"allow_http": True})
            data = {
                "root": f"s3://{seaweedfs.BUCKET}/m",
                "options": options | {"allow_http": "true"},
            }
            yield (
                {"task": {"data": data}},
                2**21,
                lambda: [each for each in bucket.list("m").collect() if "/code/" in each["path"]],
            )


def packed(tmp_path, weight=0):
    files = {
        "train.py": SCRIPT,
        "lib/words.py": "GREETING = 'hello'",
        "show": '#!/bin/sh\necho "$1"; ls -A',
        "weights": random.Random(0).randbytes(weight),
    }
    folder = write(tmp_path / "project", files)
    (folder / "show").chmod(0o700)
    return _code.pack(folder, "train.py")


async def create(user, name, archive, **spec):
    written = task(name, container=PROGRAM, code={"folder": "."} | archive.fields, **spec)
    written["metadata"]["namespace"] = user.namespace
    return await user.client.create(written)


async def output(h, name):
    await in_phase(h, name, "Succeeded")
    pod, *_ = await h.admin.list(POD, namespace=h.namespace, labels={"moorage.dev/task": name})
    return h.sandbox.kubectl("logs", "-n", h.namespace, pod["metadata"]["name"]).stdout.split()


async def test_a_folder_reaches_its_program_and_its_retry_and_goes_with_them(
    h, user, route, tmp_path
):
    settings, weight, stored = route
    archive, expected = packed(tmp_path, weight), ["hello", "lib", "show", "train.py", "weights"]
    async with h.manager(settings):
        await _code.check(user.client, h.namespace, archive)
        created = await create(user, "a", archive)
        status = await in_phase(h, "a", "WaitingForResources", reason="MissingCode")
        assert "run that again" in status["message"]
        assert not await h.list(POD)
    async with h.manager(settings):
        for _ in range(2):
            assert not _code.is_pending(await _code.send(user.client, created, archive))
        assert await output(h, "a") == expected
        assert "Signature" not in str([await h.list(POD), await h.list(TASK)])

        await _code.send(user.client, await create(user, "b", archive, array={"size": 2}), archive)
        assert await output(h, "b") == expected
        await h.admin.patch(await h.get("a", TASK), {"spec": {"suspend": True}})
        retry = (await create_retry(user, await user.find("a"))).job.name
        for name in "ab":
            await h.delete(name, TASK)
            await h.gone(name, TASK)
        await h.admin.patch(await h.get(retry, TASK), {"spec": {"suspend": False}})
        assert await output(h, retry) == expected
        assert not stored or len(stored()) == 1

        await h.delete(retry, TASK)
        await h.gone(retry, TASK)
        assert not (stored and stored())

        async def no_secrets():
            return not await h.list(SECRET)

        await eventually(no_secrets, timeout=120)  # The collector takes 30 s to learn of a CRD.


async def test_a_pod_refuses_other_code_than_its_task_names(h, user, tmp_path):
    async with h.manager():
        created = await create(user, "a", packed(tmp_path))
        await _code.send(user.client, created, packed(tmp_path, 1))
        status = await in_phase(h, "a", "Failed")
    assert "the code is not what was sent" in status["message"]


async def test_what_cannot_arrive_is_refused_with_its_cause(h, user, tmp_path):
    large = packed(tmp_path, 2**21)
    async with h.manager():
        with pytest.raises(Error, match=r"(?s)there is no data store.*weights \(2 MiB\)"):
            await _code.send(user.client, await create(user, "a", large), large)
        await h.create(task("applied", container=PROGRAM, code={"folder": "."}))
        assert "moorage submit" in (await in_phase(h, "applied", "Failed"))["message"]

        await create(user, "never", packed(tmp_path), abort=True)
        await in_phase(h, "never", "Aborted")
        with pytest.raises(Error, match="its code is gone, or never arrived"):
            await create_retry(user, await user.find("never"))
        assert await h.names(TASK) == ["a", "applied", "never"]
    async with h.manager({"task": {"data": {"root": os.fspath(tmp_path / "unmounted")}}}):
        with pytest.raises(Error, match=r"cannot use the data store: .* is not a directory"):
            await _code.send(user.client, await create(user, "b", large), large)
    async with user_with(h, "view") as viewer:
        for archive in large, packed(tmp_path):
            with pytest.raises(Error, match="travels by a Secret, and the cluster refuses"):
                await _code.check(viewer.client, h.namespace, archive)


async def test_a_retry_that_was_interrupted_is_finished_by_the_next(h, user, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    async def die(*_):
        raise Killed

    archive = packed(tmp_path)
    async with h.manager():
        await _code.send(user.client, await create(user, "a", archive), archive)
        expected = await output(h, "a")
        with monkeypatch.context() as patched:
            patched.setattr(_code, "inherit", die)
            with pytest.raises(Killed):
                await create_retry(user, await user.find("a"))
        await in_phase(h, "a-retry-1", "WaitingForResources", reason="MissingCode")
        assert (await create_retry(user, await user.find("a"))).job.name == "a-retry-1"
        assert await output(h, "a-retry-1") == expected
