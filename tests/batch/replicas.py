"""A kind of job that Moorage does not have: some copies of one pod, which must all succeed."""

from pydantic import Field

from controller import Json, Key, Model, Resource, Time, Watch
from mappers.labels import RUN, labels_of, run_id
from reconcilers.admission import Stage, apply_placement, shape_of
from reconcilers.api.job import QueueStatus
from reconcilers.jobs import Adapter, Draft, JobState, tear_down
from reconcilers.pods import phase, watch_pods
from reconcilers.times import seconds
from reconcilers.workloads import PodSet

OWNER = "example.com/replicas"
STAGES = {"Waiting": Stage.WAITING, "Running": Stage.ADMITTED, "Stopping": Stage.RELEASING}


class ReplicasSpec(Model):
    count: int
    template: Json
    priority: int = 0


class ReplicasStatus(QueueStatus):
    phase: str = "Waiting"
    since: Time | None = None
    attempt: int = 0
    message: str | None = None


class Replicas(Resource, api_version="example.com/v1", plural="replicas"):
    spec: ReplicasSpec
    status: ReplicasStatus = Field(default_factory=ReplicasStatus)


class ReplicasAdapter(Adapter):
    kind, draft = Replicas, Draft

    def __init__(self, jobs):
        self._pods = watch_pods(jobs.manager)
        jobs.add(self, name="replicas", watches=[Watch(self._pods, to_owner)])

    def state(self, job):
        run, stage = run_id(job.metadata.uid, job.status.attempt), STAGES.get(job.status.phase)
        since = seconds(job.status.since or job.metadata.creation_timestamp)
        return stage and JobState(run, stage, since, job.spec.priority, stage is Stage.ADMITTED)

    async def shape(self, job):
        return shape_of(pod_sets(job))

    async def advance(self, draft):
        job, client, state = draft.obj, draft.ctx.client, self.state(draft.obj)
        if not state or state.stage is Stage.WAITING:
            return None
        await draft.save()

        def list_pods():
            return client.list(self._pods, namespace=job.key.namespace, labels={RUN: state.run})

        pods = await list_pods()
        if state.stage is Stage.RELEASING:
            if left := await tear_down(client, pods, list_pods, now=draft.now, force_at=None):
                return left.wake
            move(draft, "Waiting", attempt=job.status.attempt + 1)
        elif [phase(pod) for pod in pods] == ["Succeeded"] * job.spec.count:
            move(draft, "Succeeded")
        else:
            apply_placement(sets := pod_sets(job, state.run), job.status)
            for each in sets[len(pods) :]:
                await client.create(each.template, owner=job)
        return None

    def on_wait(self, draft, wait):
        draft.obj.status.message = wait.message_replacing(draft.obj.status.message)

    def on_admit(self, draft, admit):
        move(draft, "Running", message=None)

    def on_evict(self, draft, evict):
        move(draft, "Stopping", message=evict.cause)


def pod_sets(job, run=""):
    pods = [job.spec.model_copy(deep=True).template for _ in range(job.spec.count)]
    for number, pod in enumerate(pods):
        ours = {"name": f"{job.key.name}-{number}", "labels": {OWNER: job.key.name, RUN: run}}
        pod.update(apiVersion="v1", kind="Pod", metadata=pod["metadata"] | ours)
    return [PodSet(pod, 1, is_pod=True) for pod in pods]


def move(draft, phase, **fields):
    for name, value in {"phase": phase, "since": draft.ctx.now(), **fields}.items():
        setattr(draft.obj.status, name, value)


def to_owner(pod):
    name = labels_of(pod).get(OWNER)
    return [Key(pod["metadata"]["namespace"], name)] if name else []
