"""How a pod gets its Task's folder."""

import pytest

from reconcilers.api.job import BadSpec
from reconcilers.task import attempts, registry
from reconcilers.task.pod.base import base_pod
from reconcilers.workloads import is_pod_template, walk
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
        assert {"name": "moorage-code", "mountPath": primary["workingDir"]} in primary[
            "volumeMounts"
        ]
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
