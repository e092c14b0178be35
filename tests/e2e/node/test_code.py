"""A Task's folder, on real volumes and under the restricted Pod Security level."""

import pytest

from controller.testing import eventually
from moorage import _code
from reconcilers.api.code import SECRET
from tests.batch.harness import TASK
from tests.code.test_delivery import RESTRICTED
from tests.code.test_packing import write
from tests.e2e.node.test_dask import operator
from tests.tasks.paper import task

__all__ = ["operator"]

ON_DASK = """
import distributed, squares
with distributed.Client(timeout=120) as client:
    print(client.submit(squares.of, 7).result())
"""


async def submit(h, written, folder):
    archive = _code.pack(folder)
    written["spec"]["code"] = {"folder": "."} | archive.fields
    await _code.send(h.admin, await h.create(written), archive)


@pytest.mark.parametrize("user", [1234, 0])
async def test_any_user_without_capabilities_gets_a_writable_copy(h, tmp_path, user):
    if user:
        h.kubectl("label", "ns", h.namespace, "pod-security.kubernetes.io/enforce=restricted")
    script = "#!/bin/sh\nset -e\necho more >> lib/text\ntouch new lib/new\necho $PWD $(cat link)"
    folder = write(tmp_path / "project", {"run": script, "lib/text": "some\n"})
    (folder / "run").chmod(0o700)
    (folder / "link").symlink_to("lib/text")
    own = {"runAsUser": user, "runAsNonRoot": bool(user), "readOnlyRootFilesystem": True}
    container = h.container("./run", securityContext=RESTRICTED | own)
    await submit(h, task("job", container=container), folder)
    await h.ends("job", "Succeeded")
    (pod,) = await h.pods(1)
    assert h.log(pod) == "/moorage/code some more"

    async def no_secrets():
        return not await h.list(SECRET)

    await h.delete("job", TASK)
    await eventually(no_secrets, timeout=120)


async def test_dask_workers_import_the_folders_modules(operator, h, tmp_path):
    files = {"main.py": ON_DASK, "squares.py": "def of(n): return n * n"}
    container = {
        "image": h.cluster.dask_image,
        "command": ["python3", "main.py"],
        "resources": {"requests": {"cpu": "50m"}, "limits": {"cpu": "1", "memory": "512Mi"}},
    }
    await submit(h, task("job", container=container, dask={}), write(tmp_path / "project", files))
    await h.ends("job", "Succeeded")
    (runner,) = await h.pods(1)
    assert h.log(runner).splitlines()[-1] == "49"
