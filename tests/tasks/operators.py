"""What an operator and its pods would show, and a dry run of what we would send it."""

from datetime import UTC, datetime

import yaml

from reconcilers.task import Observation
from reconcilers.task.attempts import build
from tests.batch.harness import POD, reference
from tests.tasks.paper import attempt

T0 = 1_700_000_000
CREATED = datetime.fromtimestamp(T0, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
JOB = "job"
RUNNING = {"running": {}}
WITH_HELPER = {
    "primaryContainer": "main",
    "podTemplate": {
        "metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
        "spec": {
            "activeDeadlineSeconds": 600,
            "containers": [
                {"name": "helper", "image": "example/proxy", "command": ["proxy"], "args": ["-v"]},
                {
                    "name": "main",
                    "image": "example/job",
                    "command": ["work"],
                    "args": ["hard"],
                    "readinessProbe": {"tcpSocket": {"port": 80}},
                },
            ],
        },
    },
}


def waiting(reason):
    return {"waiting": {"reason": reason, "message": "as the kubelet has it"}}


def exited(code, reason="Error", log=""):
    return {"terminated": {"exitCode": code, "reason": reason, "message": log}}


def pod(suffix, phase, state=RUNNING, *, helper=False, last=None, metadata=None, **status):
    states = {"main": state} | ({"helper": RUNNING} if helper else {})
    ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": CREATED}
    return {
        "metadata": {"name": f"{JOB}-{suffix}", "creationTimestamp": CREATED, **(metadata or {})},
        "spec": {"nodeName": "node", "containers": [{"name": name} for name in states]},
        "status": {
            "phase": phase,
            "conditions": [ready],
            "containerStatuses": [
                {"name": name, "state": each, "lastState": last or {}}
                for name, each in states.items()
            ],
            **status,
        },
    }


def judge(plugin, status, *pods, after=0, block=None, settings=None, ahead=0):
    """The phase, `after` so many seconds of the job's life. Our clock is `ahead` by so many."""
    job = {"metadata": {"name": JOB, "creationTimestamp": CREATED}}
    job |= {"status": status} if status else {}
    current = attempt({plugin.name: block or {}}, plugin, settings=settings)
    return plugin.phase(Observation(current, job, pods, T0 + ahead + after, started_at=T0 + ahead))


def linked(phase):
    return [log.pod["metadata"]["name"].removeprefix(f"{JOB}-") for log in phase.logs]


def real_crd(name):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load(reference(f"crds/{name}.yaml").read_text(), loader)


async def dry_run(h, plugin, spec, **options):
    """The job must pass strict validation, and so must each of its pods."""
    job = build(plugin, attempt(spec, plugin, **options))
    job["metadata"]["namespace"] = h.namespace
    await h.admin.create(job, dry_run=True, strict=True)
    for each in plugin.pod_sets(job):
        metadata = each.template["metadata"] | {"name": "pod", "namespace": h.namespace}
        made = {"apiVersion": POD.api_version, "kind": POD.name, "metadata": metadata}
        await h.admin.create(made | {"spec": each.template["spec"]}, dry_run=True, strict=True)
