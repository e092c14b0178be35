"""What KubeRay would make of our RayJobs: their statuses, their pods and the submitter's script."""

import re

from controller import Kind
from reconcilers.task import attempts
from reconcilers.task.plugins.ray import plugin
from tests.batch.harness import container_status
from tests.tasks.paper import attempt

CURRENT, LEGACY = Kind("ray.io/v1", "RayJob"), Kind("ray.io/v1alpha1", "RayJob")

AWKWARD = [
    *("two words", "", " ", "it's", 'say "hi"', '""', "a;b", "a|b&c", "(x)", "*", "~", "#", "!"),
    *("$HOME", "$(HOME)", "$$", "${x}", "`id`", "back\\slash", "ends\\", "one\ntwo", "\t"),
    *("--", "--help", "naïve 日本語 🚀"),
]

EVERYTHING = {
    "head": {
        "image": "example/head",
        "resources": {"limits": {"cpu": 0.5, "memory": "2Gi"}},
        "startParams": {"num-cpus": "0"},
    },
    "workerGroups": [
        {"name": "cpu", "replicas": 2, "minReplicas": 0, "maxReplicas": 4},
        {
            "name": "gpu",
            "resources": {"limits": {"gpu": 1}},
            "podTemplate": {
                "metadata": {"labels": {"pool": "gpu"}},
                "spec": {
                    "nodeSelector": {"pool": "gpu"},
                    "containers": [
                        {"name": "exporter", "image": "example/exporter"},
                        {"name": "ray-worker", "env": [{"name": "NCCL_DEBUG", "value": "INFO"}]},
                    ],
                },
            },
        },
    ],
    "runtimeEnv": {"pip": ["numpy"]},
    "enableAutoscaling": True,
    "autoscalerOptions": {
        "upscalingMode": "Conservative",
        "idleTimeoutSeconds": 30,
        "image": "example/autoscaler",
        "env": [{"name": "A", "value": "b"}],
        "resources": {"limits": {"cpu": 0.25, "memory": "256Mi"}},
    },
}

GRACE_EXCEEDED = "JobDeploymentStatusTransitionGracePeriodExceeded"
# jobDeploymentStatus, jobStatus and reason; the state; the error's kind and code.
ROWS = [
    (None, None, None, "QUEUED", None),
    ("Suspending", "RUNNING", None, "QUEUED", None),
    ("Suspended", None, None, "QUEUED", None),
    ("Retrying", "FAILED", "AppFailed", "QUEUED", None),
    ("Initializing", None, None, "INITIALIZING", None),
    ("Waiting", None, None, "INITIALIZING", None),
    ("Running", "PENDING", None, "RUNNING", None),
    ("Running", "SUCCEEDED", None, "RUNNING", None),
    ("Running", "FAILED", None, "RUNNING", None),
    ("Complete", "SUCCEEDED", None, "SUCCESS", None),
    ("Complete", "STOPPED", None, "RETRYABLE_FAILURE", "System RayJobStopped"),
    ("Complete", "FAILED", None, "RETRYABLE_FAILURE", "User TaskFailedWithError"),
    ("Failed", "FAILED", None, "RETRYABLE_FAILURE", "User TaskFailedWithError"),
    ("Failed", "FAILED", "AppFailed", "RETRYABLE_FAILURE", "User TaskFailedWithError"),
    ("Failed", None, "AppFailed", "RETRYABLE_FAILURE", "System AppFailed"),  # Ray lost the job
    ("Failed", "FAILED", GRACE_EXCEEDED, "RETRYABLE_FAILURE", f"System {GRACE_EXCEEDED}"),
    ("Failed", "RUNNING", "DeadlineExceeded", "RETRYABLE_FAILURE", "User TaskFailedWithError"),
    ("Failed", None, "SubmissionFailed", "RETRYABLE_FAILURE", "System SubmissionFailed"),
    ("Failed", None, None, "RETRYABLE_FAILURE", "System RayJobFailed"),
    ("ValidationFailed", None, None, "PERMANENT_FAILURE", "User ValidationFailed"),
    ("Hibernating", "RUNNING", None, "UNCHANGED", None),
]
LEGACY_ROWS = [
    (None, None, None, "QUEUED", None),
    ("Suspended", "STOPPED", None, "QUEUED", None),
    ("Initializing", None, None, "INITIALIZING", None),
    ("WaitForDashboard", None, None, "INITIALIZING", None),
    ("Running", "PENDING", None, "INITIALIZING", None),
    ("Running", "RUNNING", None, "RUNNING", None),
    ("Running", "SUCCEEDED", None, "SUCCESS", None),
    ("Running", "STOPPED", None, "RETRYABLE_FAILURE", "System RayJobStopped"),
    ("Complete", "FAILED", None, "RETRYABLE_FAILURE", "User TaskFailedWithError"),
    ("FailedJobDeploy", None, None, "RETRYABLE_FAILURE", "System FailedJobDeploy"),
    ("FailedToGetJobStatus", None, None, "UNCHANGED", None),
]


def ray_job(ray=None, *, settings=None, kind=CURRENT, **spec):
    spec = {"ray": ray or {}, **spec}
    return attempts.build(plugin, attempt(spec, plugin, settings=settings, kind=kind))


def entrypoint(argv):
    container = {"image": "example/job", "command": argv[:1], "args": argv[1:]}
    return ray_job(container=container)["spec"]["entrypoint"]


def job_status(deployment, result=None, reason=None, **more):
    status = {"jobDeploymentStatus": deployment, "jobStatus": result, "reason": reason}
    return {key: value for key, value in status.items() if value} | {"message": "because"} | more


def ray_pod(role, phase, state, *, conditions=(), **metadata):
    """`role` is head, worker or job-submitter."""
    labels = {} if role == "job-submitter" else {"ray.io/node-type": role}
    created = "1970-01-01T00:00:00Z"
    ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": created}
    return {
        "metadata": {"name": role, "labels": labels, "creationTimestamp": created, **metadata},
        "spec": {"nodeName": "node", "containers": [{"name": f"ray-{role}"}]},
        "status": {
            "phase": phase,
            "conditions": [ready, *conditions],
            "containerStatuses": [container_status(state, f"ray-{role}")],
        },
    }


def through_kubelet(text, env):
    """Expands `$$` and `$(NAME)`, as a kubelet does in a container's command."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text
    )
