"""Packages as flytekit writes them, made without it."""

import base64
import gzip
import io
import json
import tarfile

from flyteidl.admin.task_pb2 import TaskSpec
from flyteidl.admin.workflow_pb2 import WorkflowSpec
from flyteidl.core.literals_pb2 import LiteralMap
from google.protobuf.json_format import ParseDict

from moorage._flyte import load
from tests.batch.harness import reference

INT, FLOAT, TEXT, BOOL, NONE, TIME, DURATION, STRUCT = (
    {"simple": name}
    for name in ("INTEGER", "FLOAT", "STRING", "BOOLEAN", "NONE", "DATETIME", "DURATION", "STRUCT")
)
ARGS = ["pyflyte-execute", "--inputs", "{{.input}}", "--output-prefix", "{{.outputPrefix}}"]
NODE_RESOLVER = "flytekit.core.array_node_map_task.ArrayNodeMapTaskResolver"
# The tasks in the reference material: what each creates, and the flags that it needs.
SAMPLES = {
    "plain": ("Pod", "--input=x=3"),
    "plain-fast": ("Pod", "--input=x=3", "--code=s3://code/fast.tar.gz"),
    "raw-container": ("Pod", "--input=n=3", "--input=word=hello"),
    "pod-template": ("Pod", "--input=n=3"),
    "ray": ("RayJob", "--input=n=3"),
    **dict.fromkeys(("dask", "dask-default"), ("DaskJob", "--input=n=3")),
    **dict.fromkeys(("mpi-v0", "mpi-v1", "mpi-v1-counts"), ("MPIJob", "--input=n=3")),
    **dict.fromkeys(("map-arraynode", "map-legacy"), ("Pod", "--inputs={}/io/map.inputs.pb")),
}


def flags_of(sample):
    return [flag.format(reference("samples/flyte")) for flag in SAMPLES[sample][1:]]


def list_of(kind):
    return {"collectionType": kind}


def union(*kinds):
    return {"unionType": {"variants": list(kinds)}}


def task(name="demo.square", takes=None, args=ARGS, **template):
    interface = {
        "inputs": {"variables": {key: {"type": kind} for key, kind in (takes or {}).items()}},
        "outputs": {"variables": {"o0": {"type": INT}}},
    }
    usual = {
        "id": {"resourceType": "TASK", "name": name},
        "type": "python-task",
        "interface": interface,
        "container": {"image": "app:1", "args": args},
    }
    return {"template": {key: value for key, value in (usual | template).items() if value}}


def workflow(name, *nodes):
    return {"template": {"id": {"resourceType": "WORKFLOW", "name": name}, "nodes": list(nodes)}}


def node(name):
    return {"taskNode": {"referenceId": {"name": name}}}


def binary(entity):
    is_task = entity["template"]["id"]["resourceType"] == "TASK"
    return ParseDict(entity, TaskSpec() if is_task else WorkflowSpec()).SerializeToString()


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def packed(folder, *entities):
    members = {f"{index}_entity.pb": binary(each) for index, each in enumerate(entities)}
    (path := folder / "package.tgz").write_bytes(gzip.compress(tar(members)))
    return path


def saved(folder, entity):
    (path := folder / "task.json").write_text(json.dumps(entity))
    return path


def imported(file, *inputs, task=None, inputs_file=None, code=None):
    inputs_file = inputs_file and str(inputs_file)
    [document] = load(str(file), task=task, inputs=inputs, inputs_file=inputs_file, code=code)
    return document.obj


def literals(obj):
    data = base64.b64decode(obj["spec"]["data"]["inputs"])
    return LiteralMap.FromString(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
