"""The `dask`, `ray` and `mpi` blocks of a Task, from a template's `custom`."""

import base64
import json
from itertools import islice

from flyteidl.plugins import dask_pb2, mpi_pb2, ray_pb2
from flyteidl.plugins.kubeflow import mpi_pb2 as kubeflow_pb2
from google.protobuf.json_format import MessageToJson, ParseDict, ParseError
from google.protobuf.message import Message

from controller import Json
from controller._yaml import NotYaml, as_json, load
from controller.errors import ConfigError
from moorage._flyte import pods
from moorage._flyte.archive import REPACKAGE
from moorage._flyte.pods import present

_MOST_TOKENS = 100_000  # YAML's aliases can make a short runtime environment expand without limit.
_POLICIES = {
    "RESTART_POLICY_ON_FAILURE": "OnFailure",
    "RESTART_POLICY_ALWAYS": "Always",
    "CLEANPOD_POLICY_RUNNING": "Running",
    "CLEANPOD_POLICY_ALL": "All",
}


def custom(template: Json, message: Message) -> Json:
    """Parses `custom` into `message`, which gives each field its type and drops unknown ones."""
    try:
        ParseDict(template.get("custom", {}), message, ignore_unknown_fields=True)
        return dict(json.loads(MessageToJson(message, sort_keys=True)))
    except (ParseError, TypeError, ValueError, OverflowError) as error:
        raise ConfigError(f"its task_config is damaged ({error!s:.300}). {REPACKAGE}") from None


def dask(template: Json, spec: Json) -> Json:
    job = custom(template, dask_pb2.DaskJob())
    block = present(scheduler=_role(job.get("scheduler", {})))
    if "workers" in job:
        replicas = job["workers"].get("numberOfWorkers", 0)
        block["workers"] = _role(job["workers"]) | {"replicas": replicas}
    return block


def ray(template: Json, spec: Json) -> Json:
    job = custom(template, ray_pb2.RayJob())
    if (cluster := job.get("rayCluster")) is None:
        raise ConfigError("it has no Ray cluster. Give RayJobConfig a worker_node_config")
    options = cluster.get("autoscalerOptions", {})
    mode = str(options.get("upscalingMode", "")).rpartition("_")[2].title()
    return present(
        head=_group(cluster.get("headGroupSpec", {})),
        workerGroups=[_worker_group(group) for group in cluster.get("workerGroupSpec", ())],
        runtimeEnv=_runtime_env(job),
        enableAutoscaling=cluster.get("enableAutoscaling"),
        autoscalerOptions=present(
            upscalingMode=mode,
            idleTimeoutSeconds=options.get("idleTimeoutSeconds"),
            env=pods.env(options),
            **_role(options),
        ),
    )


def mpi(template: Json, spec: Json) -> Json:
    """The launcher's own command, if it has one, is written into `spec`."""
    if not template.get("taskTypeVersion"):
        job = custom(template, mpi_pb2.DistributedMPITrainingTask())
        command = template.get("config", {}).get("worker_spec_command", "").split()
        return present(
            launcher=present(replicas=job.get("numLauncherReplicas")),
            workers={"replicas": job.get("numWorkers", 0)} | present(command=command),
            slots=job.get("slots"),
        )
    job = custom(template, kubeflow_pb2.DistributedMPITrainingTask())
    launcher, workers = job.get("launcherReplicas", {}), job.get("workerReplicas", {})
    if "command" in launcher:
        pods.primary(spec)["args"] = launcher["command"]
    policy = job.get("runPolicy", {})
    return present(
        launcher=_replicas(launcher),
        workers={"replicas": 0} | _replicas(workers) | present(command=workers.get("command")),
        slots=job.get("slots"),
        runPolicy={key: _POLICIES.get(value, value) for key, value in policy.items()},
    )


def _role(written: Json) -> Json:
    return present(image=written.get("image"), resources=pods.resources(written))


def _replicas(written: Json) -> Json:
    written = written | present(**written.get("common", {}))
    policy = _POLICIES.get(written.get("restartPolicy", ""))
    return _role(written) | present(replicas=written.get("replicas"), restartPolicy=policy)


def _group(written: Json) -> Json:
    overlay = pods.pod_template(written.get("k8sPod", {}))
    return present(startParams=written.get("rayStartParams"), podTemplate=overlay)


def _worker_group(written: Json) -> Json:
    replicas = written.get("replicas", 0)
    return {
        "name": written.get("groupName", ""),
        "replicas": replicas,
        "minReplicas": min(written.get("minReplicas", 0), replicas),
        "maxReplicas": max(written.get("maxReplicas", 0), replicas),
        **_group(written),
    }


def _runtime_env(job: Json) -> object:
    try:
        if "runtimeEnvYaml" not in job:
            return json.loads(base64.b64decode(job.get("runtimeEnv", ""), validate=True) or "null")
        # flytekit writes it with PyYAML, which quotes any text that looks like another type.
        written = load("its runtime_env", job["runtimeEnvYaml"], as_json).value
        tokens = json.JSONEncoder().iterencode(written)
        return json.loads("".join(islice(tokens, _MOST_TOKENS)))
    except (NotYaml, ValueError, RecursionError):
        raise ConfigError(f"its runtime_env is damaged or too large. {REPACKAGE}") from None
