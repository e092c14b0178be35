"""The RayJob of one attempt."""

import base64
import re
import shlex
from copy import deepcopy

import orjson

from controller import Json
from reconcilers.task import Attempt, BadSpec, base_pod
from reconcilers.task.data.placeholders import escape
from reconcilers.task.plugins.ray._config import (
    AuthOptions,
    AutoscalerOptions,
    Group,
    Ray,
    WorkerGroup,
)
from reconcilers.task.plugins.ray._entrypoint import entrypoint
from reconcilers.task.plugins.ray._overlay import with_overlay
from reconcilers.task.pod.base import run_metadata
from reconcilers.task.pod.environment import without_overridden
from reconcilers.task.pod.merge import PROBES
from reconcilers.workloads.templates import RAY_SUBMITTER
from reconcilers.workloads.verdicts import RAY_LEGACY_VERSION

HEAD, WORKER, SUBMITTER = "ray-head", "ray-worker", "ray-job-submitter"  # containers

# Each port has a name, the option of `ray start` that changes it, and Ray's default number.
_PORTS = {
    "redis": ("port", 6379),
    "head": ("ray-client-server-port", 10001),
    "dashboard": ("dashboard-port", 8265),  # KubeRay looks for this name, and submits through it
}
_WORKER_RESOURCE_ENV = {
    "CPU_REQUEST": "requests.cpu",
    "CPU_LIMITS": "limits.cpu",
    "MEMORY_REQUESTS": "requests.memory",
    "MEMORY_LIMITS": "limits.memory",
}
# The submitter copies these from the head, to pull its image and be allowed on the same nodes.
_SUBMITTER_POD_FIELDS = (
    "imagePullSecrets",
    "serviceAccountName",
    "automountServiceAccountToken",
    "securityContext",
    "tolerations",
    "nodeSelector",
    "schedulerName",
    "priorityClassName",
    "dnsConfig",
)
_SUBMITTER_CONTAINER_FIELDS = ("image", "imagePullPolicy", "securityContext")
_AUTH_ENV = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")  # a client must agree with the head on these
_AUTH_OFF = {"name": "RAY_AUTH_MODE", "value": "disabled"}
_FIRST_WITH_TOKENS = "2.52.0"  # a version of Ray
_NO_NEW_HEAD = "ray.io/disable-provisioned-head-restart"
_OPTION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_SHELL_WORD = re.compile(
    r"""(?: [\w@%+=:,./-]                    # a character that means nothing to a shell
          | \$\w | \$\{\w+\}                 # a variable
          | '[^']*'                          # single quotes
          | "(?: [^"\\`$] | \\. | \$[\w{] )*"  # double quotes, with no command inside
        )*""",
    re.VERBOSE,
)


def build(config: Ray, attempt: Attempt) -> Json:
    settings = attempt.settings.ray
    command = entrypoint(base_pod(attempt).argv)
    head = _head(config.head or Group(), attempt)
    cluster: Json = {
        "headGroupSpec": head,
        "workerGroupSpecs": [
            _workers(group, attempt, f"spec.ray.workerGroups[{index}]")
            for index, group in enumerate(config.worker_groups)
        ],
    }
    if config.enable_autoscaling:
        cluster["enableInTreeAutoscaling"] = True
        if config.autoscaler_options:
            cluster["autoscalerOptions"] = _autoscaler(config.autoscaler_options)
    legacy = attempt.kind.version == RAY_LEGACY_VERSION
    if config.version:
        cluster["rayVersion"] = config.version
    if not legacy:
        _add_auth(cluster, config)
    spec: Json = {
        "entrypoint": command,
        "rayClusterSpec": cluster,
        "submitterPodTemplate": _submitter(head["template"]),
        "shutdownAfterJobFinishes": settings.shutdown_after_job_finishes,
    }
    if settings.shutdown_after_job_finishes:  # KubeRay refuses a TTL without it
        spec["ttlSecondsAfterFinished"] = settings.ttl_seconds_after_finished
    if legacy:
        head["replicas"] = 1
    if config.runtime_env:
        # JSON is YAML, and leaves no doubt whether `on` or `1e3` is a string.
        text = orjson.dumps(config.runtime_env, option=orjson.OPT_SORT_KEYS)
        if legacy:
            spec["runtimeEnv"] = base64.b64encode(text).decode()
        else:
            spec["runtimeEnvYAML"] = text.decode()
    # A new head would run the program again, as if it were the same attempt.
    annotations = run_metadata(attempt)["annotations"] | {_NO_NEW_HEAD: "true"}
    return {"metadata": {"annotations": annotations}, "spec": spec}


def _add_auth(cluster: Json, config: Ray) -> None:
    """KubeRay must know the token to follow the job, so the variables are its to set."""
    groups = (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    containers = [group["template"]["spec"]["containers"][0] for group in groups]
    is_too_old = config.version and _release(config.version) < _release(_FIRST_WITH_TOKENS)
    is_unwanted = is_too_old or _AUTH_OFF in containers[0]["env"]
    options = config.auth_options or AuthOptions(mode="disabled" if is_unwanted else "token")
    for container in containers:
        container["env"] = [each for each in container["env"] if each["name"] not in _AUTH_ENV]
        if options.mode == "disabled":
            container["env"].append(dict(_AUTH_OFF))
    if options.mode == "token":
        cluster["authOptions"] = options.to_json(nulls=False, defaults=True)
        # KubeRay asks for a version. An older Ray ignores the token.
        cluster.setdefault("rayVersion", _FIRST_WITH_TOKENS)


def _release(version: str) -> list[int]:
    return list(map(int, version.split(".")))


def _head(group: Group, attempt: Attempt) -> Json:
    settings = attempt.settings.ray
    params = {
        "include-dashboard": str(settings.include_dashboard).lower(),
        "dashboard-host": settings.dashboard_host,
        **_start_params(attempt, group.start_params or settings.head_start_params),
    }
    return {
        "serviceType": settings.service_type,
        "rayStartParams": params,
        "template": _template(group, HEAD, params, attempt, "spec.ray.head"),
    }


def _workers(group: WorkerGroup, attempt: Attempt, path: str) -> Json:
    params = _start_params(attempt, group.start_params or attempt.settings.ray.worker_start_params)
    template = _template(group, WORKER, params, attempt, path)
    ray = template["spec"]["containers"][0]
    added = [
        {"name": "RAY_DISABLE_DOCKER_CPU_WARNING", "value": "1"},
        {"name": "TYPE", "value": "worker"},
        _from_field("MY_POD_NAME", "metadata.name"),
    ]
    for name, resource in _WORKER_RESOURCE_ENV.items():
        reference = {"containerName": WORKER, "resource": resource}
        added.append({"name": name, "valueFrom": {"resourceFieldRef": reference}})
    ray["env"] = without_overridden(ray["env"] + added)
    stop = {"preStop": {"exec": {"command": ["/bin/sh", "-c", "ray stop"]}}}
    ray["lifecycle"] = stop | ray.get("lifecycle", {})
    replicas, least, most = group.replicas, group.min_replicas, group.max_replicas
    return {
        "groupName": group.name,
        "replicas": replicas,
        "minReplicas": replicas if least is None else min(least, replicas),
        "maxReplicas": max(most or 0, replicas),
        "rayStartParams": params,
        "template": template,
    }


def _start_params(attempt: Attempt, given: dict[str, str]) -> dict[str, str]:
    settings = attempt.settings.ray
    stats = {} if settings.enable_usage_stats else {"disable-usage-stats": "true"}
    for option in given:
        if not _OPTION.fullmatch(option):
            raise BadSpec(
                f"spec.ray: the start parameter {option!r} is no option: write it as in num-cpus"
            )
    quoted = {option: _for_shell(value) for option, value in given.items()}
    return {"node-ip-address": settings.ip_address, **stats, **quoted}


def _for_shell(value: str) -> str:
    """KubeRay pastes it into a shell line. What is one word there already stays as it is."""
    return escape(value if _SHELL_WORD.fullmatch(value) else shlex.quote(value))


def _template(group: Group, role: str, params: dict[str, str], attempt: Attempt, path: str) -> Json:
    """KubeRay expects Ray in the first container, and would run its command before `ray start`."""
    try:
        own = with_overlay(attempt, group.pod_template, role) if group.pod_template else attempt
        pod = base_pod(own, image=group.image, resources=group.resources).as_role(role)
    except BadSpec as error:  # the Task's own pod has been built by now, so the group is at fault
        raise BadSpec(f"{path}: in its pod, {error}") from None
    ray = pod.primary
    ray["env"] = without_overridden([*ray.get("env", ()), _from_field("MY_POD_IP", "status.podIP")])
    program = base_pod(attempt).primary
    for probe in PROBES:  # the program's probes would never pass here, but a group's own stay
        if probe in ray and ray[probe] == program.get(probe):
            del ray[probe]
    ray["ports"] = _ports(ray.get("ports", []), params, path)
    return pod.template()


def _ports(own: list[Json], params: dict[str, str], path: str) -> list[Json]:
    """Ray's ports replace any of the same name or number, since the API server refuses repeats."""
    numbers = {}
    for name, (option, default) in _PORTS.items():
        text = params.get(option, str(default))
        if not (text.isdecimal() and len(text) <= 5 and 0 < int(text) < 2**16):
            raise BadSpec(f"{path}.startParams.{option} is {text!r}: write a port's number")
        numbers[name] = int(text)
    names, taken = list(numbers), list(numbers.values())
    kept = [p for p in own if p.get("name") not in names and p.get("containerPort") not in taken]
    return kept + [{"name": name, "containerPort": number} for name, number in numbers.items()]


def _submitter(head: Json) -> Json:
    """This pod only runs `ray job submit`, so it gets no GPUs, volumes or sidecars of the head."""
    pod, ray = head["spec"], head["spec"]["containers"][0]
    container = {
        "name": SUBMITTER,
        **{key: ray[key] for key in _SUBMITTER_CONTAINER_FIELDS if key in ray},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **deepcopy(RAY_SUBMITTER),  # the resources that KubeRay gives its own submitter
    }
    if auth := [each for each in ray["env"] if each["name"] in _AUTH_ENV]:
        container["env"] = auth
    spec = {key: pod[key] for key in _SUBMITTER_POD_FIELDS if key in pod}
    if nodes := pod.get("affinity", {}).get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": nodes}
    return {
        "metadata": head.get("metadata", {}),
        "spec": spec | {"containers": [container], "restartPolicy": "Never"},
    }


def _autoscaler(options: AutoscalerOptions) -> Json:
    wire = options.to_json(nulls=False)
    for amounts in map(wire.get("resources", {}).get, ("requests", "limits")):
        if amounts:  # the schema takes no fractions, which YAML makes of `cpu: 0.5`
            amounts.update({name: str(amount) for name, amount in amounts.items()})
    return wire


def _from_field(name: str, field: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}
