"""The real queue and job framework, with no API server and no event loop."""

from dataclasses import replace
from datetime import UTC, datetime
from inspect import iscoroutinefunction
from math import inf
from types import SimpleNamespace

from prometheus_client import CollectorRegistry
from pydantic import Field

from controller import Event, Model, Resource
from reconcilers.admission import AdmissionQueue, Stage
from reconcilers.api.codes import WaitReason
from reconcilers.api.job import QueueStatus
from reconcilers.jobs import Adapter, Draft, JobFramework, JobMetrics, JobState


def finish(steps):
    """Runs a generator or a coroutine that only ever yields its turn."""
    try:
        while True:
            steps.send(None)
    except StopIteration as end:
        return end.value


class JobSpec(Model):
    priority: int
    time_limit: float = 0
    claim: dict = Field(default_factory=dict)
    """The fields of its claim that a test sets."""


class JobStatus(QueueStatus):
    stage: str
    since: float


class Job(Resource, api_version="test.example.com/v1"):
    spec: JobSpec
    status: JobStatus


class JobAdapter(Adapter):
    """Its jobs stay in their stage until the queue or the test moves them."""

    kind, draft, may_extend = Job, Draft, True

    def __init__(self, shapes):
        self._shapes = shapes
        self.woken = {}

    def state(self, job):
        stage, checked = Stage[job.status.stage], WaitReason.INSUFFICIENT_RESOURCES
        return JobState(job.key.name, stage, job.status.since, job.spec.priority, reason=checked)

    async def shape(self, job):
        return self._shapes[job.key.name]

    def time_limit(self, job):
        return job.spec.time_limit

    def claims(self, job, claim):
        return [replace(claim, title=job.key.name, **{"checked_until": inf} | job.spec.claim)]

    async def advance(self, draft):
        return None

    def on_wait(self, draft, wait):
        pass

    def on_admit(self, draft, admit):
        draft.obj.status.stage, draft.obj.status.since = Stage.ADMITTED.name, draft.now

    def on_evict(self, draft, evict):
        draft.obj.status.stage, draft.obj.status.since = Stage.RELEASING.name, draft.now

    def wake(self, key, decision=None):
        self.woken[key] = decision


class Process:
    """Stands in for a manager, its cache and its client."""

    def __init__(self, world):
        self._world, self._cache, self._work = world, {}, []
        self.client, self.registry = self, CollectorRegistry()
        self.queue, self.adapter = (
            AdmissionQueue(world.settings, world.policies),
            JobAdapter(world.shapes),
        )
        no_logs = SimpleNamespace(save=lambda *_: True)  # These jobs' pods have none.
        framework = JobFramework(self, self.queue, JobMetrics(self), logs=no_logs)
        self._reconciler = framework.add(self.adapter, name="job", watches=())

    def add(self, work):
        self._work += [work] if iscoroutinefunction(work) else []

    def watch(self, kind):
        return SimpleNamespace(subscribe=lambda handler: setattr(self, "_on_job", handler))

    async def find(self, kind, key):
        stored = self._cache.get(key)
        return stored and Job.model_validate(stored)

    async def patch(self, target, patch, **options):
        return self._world.patch(target["metadata"]["name"], patch)

    def deliver(self, kind, key, value):
        if kind == "queue":
            self.queue.teams.set_queue(key, value)
            return
        if kind != "job":
            getattr(self.queue, f"set_{kind}")(key, value)
            return
        before, self._cache[key] = self._cache.get(key), value
        self._on_job(Event(key, before, value))

    def lead(self):
        for work in self._work:
            finish(work())

    def file_claim(self, key):
        if job := finish(self.find(Job, key)):
            finish(self._reconciler.claims.update(job))

    def reconcile(self, key):
        now = datetime.fromtimestamp(self._world.now, UTC)
        events = SimpleNamespace(warning=lambda *args: None)
        ctx = SimpleNamespace(client=self, events=events, now=lambda: now)
        finish(self._reconciler(Job.model_validate(self._cache[key]), ctx))
