"""How a pod gets its Task's folder."""

import shutil
import sys

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from controller.testing._kubelet.environment import command_line
from moorage._code import pack
from reconcilers.api.job import BadSpec
from reconcilers.task import attempts, registry
from reconcilers.task.pod.base import base_pod
from reconcilers.workloads import is_pod_template, walk
from tests.code.test_packing import write
from tests.tasks.paper import attempt

PLUGINS = registry.installed()
CODE = {"folder": ".", "sha256": "0" * 64, "storage": "Cluster"}
PROGRAM = {
    "image": "job",
    "command": ["python", "train.py"],
    "resources": {"limits": {"cpu": "2", "memory": "4Gi", "gpu": 1}},
    "securityContext": {"runAsUser": 1234, "allowPrivilegeEscalation": False},
}
BLOCKS = {
    "pod": {},
    "array": {"array": {"size": 2}},
    "pytorch": {"pytorch": {"nodes": 2}},
    "dask": {"dask": {"workers": {"image": "other"}}},
    "mpi": {"mpi": {}},
    "ray": {"ray": {"workerGroups": [{"name": "a", "replicas": 1}]}},
}


@pytest.mark.parametrize("name", BLOCKS)
def test_every_role_starts_in_the_folder_and_requests_no_more(name):
    plugin, spec = PLUGINS[name], {"container": PROGRAM, **BLOCKS[name]}
    with_code = attempt(spec | {"code": CODE}, plugin)
    built = attempts.build(plugin, with_code)
    pods = [each["spec"] for each in walk(built) if is_pod_template(each)]
    pods = [pod for pod in pods if pod["containers"][0]["name"] != "ray-job-submitter"]
    assert pods
    for pod in pods:
        unpacker, primary = pod["initContainers"][0], pod["containers"][0]
        mounts = {each["name"]: each["mountPath"] for each in primary["volumeMounts"]}
        assert mounts["moorage-code"] == primary["workingDir"]
        assert all(unpacker[key] == primary[key] for key in ("image", "securityContext"))
        size = {"cpu": "2", "memory": "4Gi"}
        assert unpacker["resources"] == {"requests": size, "limits": size}


def test_only_the_tasks_own_working_directory_outranks_the_folder():
    base = {"spec": {"containers": [{"name": "default", "workingDir": "/base"}]}}

    def start(**own):
        spec = {"container": PROGRAM | own, "code": CODE}
        return base_pod(attempt(spec, PLUGINS["pod"], base_template=base)).primary["workingDir"]

    assert (start(), start(workingDir="/own")) == ("/moorage/code", "/own")
    with pytest.raises(BadSpec, match=r"spec\.code needs /moorage/code"):
        start(volumeMounts=[{"name": "mine", "mountPath": "/moorage/code"}])


@pytest.mark.parametrize("programs", ["curl tar gzip", "wget tar gzip", "python3"])
async def test_any_of_the_usual_programs_downloads_it_with_the_latest_url(tmp_path, programs):
    (tmp_path / "bin").mkdir()
    for name in f"sh cat rm sha256sum {programs}".split():
        found = sys.executable if name == "python3" else shutil.which(name)
        (tmp_path / "bin" / name).symlink_to(found or pytest.skip(f"needs {name}"))
    write(tmp_path, {"bin/sleep": "#!/bin/sh", "project/a/run": "text"})
    for program in "bin/sleep", "project/a/run":
        (tmp_path / program).chmod(0o755)
    archive = pack(tmp_path / "project")
    code = CODE | {"sha256": archive.digest, "storage": "DataStore"}
    (unpacker,) = base_pod(attempt({"code": code}, PLUGINS["pod"])).spec["initContainers"]

    async def answer(request):
        if request.query_string == "key=new&a=b":
            return web.Response(body=archive.data)
        write(tmp_path, {"source/download": f"{server.make_url('/')}?key=new&a=b"})
        return web.Response(status=403)

    (folder := tmp_path / "code").mkdir()
    async with RawTestServer(answer) as server:
        write(tmp_path, {"source/download": f"{server.make_url('/')}?key=expired"})
        env = {"PATH": str(tmp_path / "bin")}
        ended = await anyio.run_process(command_line(unpacker, {}), cwd=folder, env=env)
    assert b"key=" not in ended.stdout + ended.stderr
    assert sorted(folder.rglob("*")) == [folder / "a", folder / "a/run"]
    assert (folder / "a/run").stat().st_mode & 0o100
