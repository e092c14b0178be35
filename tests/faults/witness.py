"""Checks the invariants through watches that are independent of the manager under test.

It reads pods and jobs as a user would, and imports none of the reconcilers' logic.
"""

import json
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from controller import Manager
from controller.testing import eventually
from tests.batch.builders import GPU, MANUAL, config_map, pod, runs, wrapper
from tests.batch.harness import CONFIG_MAP, JOB, POD, QUEUE, TASK, WRAPPER
from tests.batch.test_teams import queue

GPUS = 8  # of each cluster
PATIENCE_S = 120  # It covers the soaks' longest deadline, and two failovers after it.
_BYSTANDER = "bystander"
_EXPIRED = "{} keeps a reservation past its deadline"
_GATE = {"name": "moorage.dev/placement"}


class Team(NamedTuple):
    namespaces: tuple[str, ...]
    guarantee: int
    limit: int


class _LivePod(NamedTuple):
    cluster: int
    namespace: str
    job: tuple[str, str | None]
    run: str
    gpus: int


def job_of(pod):
    """The name of the pod's job and its index, or None if no job created the pod."""
    labels = pod["metadata"].get("labels", {})
    name = labels.get("appwrapper.mcad.ibm.com") or labels.get("moorage.dev/task")
    index = labels.get("moorage.dev/index")
    if labels.get("moorage.dev/queued") == "job":
        name, index = labels.get("job-name"), labels.get("batch.kubernetes.io/job-completion-index")
    elif _is_labelled_pod(pod):
        name = pod["metadata"]["name"]
    return (name, index) if name and "moorage.dev/run" in labels else None


def _is_labelled_pod(pod):
    return pod["metadata"].get("labels", {}).get("moorage.dev/queued") == "true"


def record_of(job):
    """What the queue has stored about an AppWrapper, a Task or a labelled Job."""
    if job["kind"] == "Job":
        return json.loads(job["metadata"].get("annotations", {}).get("moorage.dev/admission", "{}"))
    return job.get("status", {})


def _holds_capacity(job):
    record = record_of(job)
    if job["kind"] == "Job":
        conditions = {each["type"] for each in job["status"].get("conditions", ())}
        return not (job["spec"]["suspend"] or conditions & {"Complete", "Failed"})
    # An array has its step from the beginning, also while all of its members wait.
    if "array" in job["spec"] and record.get("reason", "").startswith("Insufficient"):
        return False
    return bool(record.get("step")) and record.get("state") != "Completed"


def _reservation_of(job):
    """When it began and how many seconds it may last, if the job says that it has one now."""
    record = record_of(job)
    if not (record.get("holdTimestamp") and ", and has reserved " in json.dumps(record)):
        return None
    began, created, promised = map(
        datetime.fromisoformat,
        (
            record["holdTimestamp"],
            job["metadata"]["creationTimestamp"],
            record.get("reservedStart", record["holdTimestamp"]),
        ),
    )
    return began, max(began - created, promised - began).total_seconds()


class Witness:
    """Jobs must have different names, also in different namespaces."""

    def __init__(self, clock=time.monotonic):
        self.created = {}
        """The job of every pod that was ever created, by the pod's UID."""
        self.teams = []
        self.happened = defaultdict(set)
        """The names of the jobs to which each thing has happened."""
        self.unsettled = {}
        """What may be so only for a while, and since when it has been."""
        self._clock, self._broken = clock, []
        self._live, self._admitted = {}, set()
        self._reservations = {}  # the beginning and the deadline of each, by its job
        self._runs, self._failed = defaultdict(set), defaultdict(set)
        self._succeeded, self._excesses, self._counted = {}, [], set()
        self._first_pod, self._first_success = {}, {}  # Each is a count of pods created by then.

    @property
    def broken(self):
        deadlines = {_EXPIRED.format(name): at for name, (_, at) in self._reservations.items()}
        late = self._overdue(self.unsettled | deadlines)
        return [*self._broken, *self._confirmed_excesses(), *late]

    @property
    def is_busy(self):
        return bool(self._live)

    def runs_of(self, name, index=None):
        return len(self._runs[name, index])

    def counts(self):
        return Counter({what: len(jobs) for what, jobs in self.happened.items()})

    def see_pod(self, cluster, event):
        obj = event.new or event.old
        labels, uid = obj["metadata"].get("labels", {}), obj["metadata"]["uid"]
        if not (job := job_of(obj)):
            return
        # A preempted member or labelled Job keeps its label, so each of its pods is a run.
        run = uid if job[1] or "moorage.dev/queued" in labels else labels["moorage.dev/run"]
        # A labelled pod waits as a job, and becomes that job's pod only when it is admitted.
        if event.type == "create" or (_is_labelled_pod(obj) and uid not in self.created):
            self._first_pod.setdefault(job[0], len(self.created))
            self.created[uid] = job
            self._check_new_pod(cluster, job, run, obj)
        phase = obj["status"].get("phase")
        if event.new is None or phase in ("Succeeded", "Failed"):
            self._live.pop(uid, None)
        if "deletionTimestamp" not in obj["metadata"]:
            if phase == "Succeeded":
                self._succeeded[job] = run
                self._first_success.setdefault(job[0], len(self.created))
            elif phase == "Failed":
                self._failed[job].add(run)
        self._follow_placement(job[0], event, is_live=uid in self._live)
        self._follow_capacity(job[0])

    def see_job(self, event):
        job = event.new or event.old
        name, record = job["metadata"]["name"], record_of(job)
        if job["kind"] == "Job" and not record:  # It is wrapped, or has yet to be queued.
            return
        holds = event.new and _holds_capacity(job)
        (self._admitted.add if holds else self._admitted.discard)(name)
        self._follow_capacity(name)
        self._follow_reservation(name, event.new and _reservation_of(job))
        if reason := record.get("requeueReason"):
            self.happened[reason].add(name)
        if record.get("holdTimestamp"):
            self.happened["reservation"].add(name)
        if record.get("reason") == "InsufficientQuota":
            self.happened["wait at a limit"].add(name)
        team = self._team_of(job["metadata"]["namespace"])
        if reason == "Reclaimed" and team and team.limit <= team.guarantee:
            self._broken.append(f"{name} is reclaimed, although its team cannot have borrowed")

    def check_job(self, job):
        """It has spent no more retries than it has had failures, and ran after what it names."""
        name, status = job["metadata"]["name"], job.get("status", {})
        counters = "restarts", "userFailures", "systemFailures", "failed"
        spent = sum(status.get(counter) or 0 for counter in counters)
        if spent > len(self._failed[name, None]):
            self._broken.append(f"{name} has spent {spent} retries on fewer failures: {status}")
        for earlier in job["spec"].get("after", ()) if name in self._first_pod else ():
            self.happened["start after a dependency"].add(name)
            if self._first_success.get(earlier, float("inf")) > self._first_pod[name]:
                self._broken.append(f"{name} has started before {earlier} had succeeded")

    def _check_new_pod(self, cluster, job, run, obj):
        if any(each.job == job and each.run != run for each in self._live.values()):
            self._broken.append(f"{job} runs twice at once")
        if self._succeeded.get(job, run) != run:
            self._broken.append(f"{job} runs again after its success")
        retry = int(obj["metadata"]["labels"].get("moorage.dev/attempt", 0))
        if job[1] and retry > len(self._failed[job]):
            self._broken.append(f"{job} has spent {retry} retries on fewer failures")
        namespace = obj["metadata"]["namespace"]
        gpus = int(obj["spec"]["containers"][0].get("resources", {}).get("limits", {}).get(GPU, 0))
        self._live[obj["metadata"]["uid"]] = _LivePod(cluster, namespace, job, run, gpus)
        self._runs[job].add(run)
        self._check_sum(f"with {job}, pods ask for", GPUS, lambda each: each.cluster == cluster)
        if team := self._team_of(namespace):
            whose = f"with {job}, a team asks for"
            self._check_sum(whose, team.limit, lambda each: each.namespace in team.namespaces)

    def _check_sum(self, whose, most, counts):
        gpus = {uid: each.gpus for uid, each in self._live.items() if counts(each)}
        if sum(gpus.values()) > most:
            self._excesses.append((whose, most, gpus))

    def _confirmed_excesses(self):
        """A pod took nothing if it never left its gate, or if the scheduler that it names is
        absent. Any other counts from its creation.
        """
        for whose, most, gpus in self._excesses:
            if (asked := sum(n for uid, n in gpus.items() if uid in self._counted)) > most:
                yield f"{whose} {asked} GPUs of {most}"

    def _follow_placement(self, job, event, *, is_live):
        obj = event.new or event.old
        title, is_gated = f"the pod {obj['metadata']['name']}", _is_gated(obj)
        self._note(f"{title} waits at its gate", is_live and is_gated)
        is_unbound = not (is_gated or obj["spec"].get("nodeName"))
        self._note(f"{title} keeps capacity and has no node", is_live and is_unbound)
        has_a_scheduler = obj["spec"].get("schedulerName") in (None, "default-scheduler")
        if obj["spec"].get("nodeName") or (has_a_scheduler and not is_gated):
            self._counted.add(obj["metadata"]["uid"])
        if event.old and _is_gated(event.old) and not is_gated:
            self.happened["opened gate"].add(job)

    def _follow_capacity(self, name):
        has_pods = any(each.job[0] == name for each in self._live.values())
        self._note(f"{name} keeps capacity and has no pod", name in self._admitted and not has_pods)

    def _follow_reservation(self, name, reservation):
        began, seconds = reservation or (None, 0)
        earlier, deadline = self._reservations.pop(name, (None, None))
        if earlier and earlier != began:
            self._broken += self._overdue({_EXPIRED.format(name): deadline})
        if began:
            self._reservations[name] = (
                began,
                deadline if began == earlier else self._clock() + seconds,
            )

    def _note(self, what, is_so):
        if is_so:
            self.unsettled.setdefault(what, self._clock())
        elif what in self.unsettled:
            self._broken += self._overdue({what: self.unsettled.pop(what)})

    def _overdue(self, since):
        late = (what for what, at in since.items() if self._clock() - at > PATIENCE_S)
        return [f"for over {PATIENCE_S} s, {what}" for what in late]

    def _team_of(self, namespace):
        return next((team for team in self.teams if namespace in team.namespaces), None)


def _is_gated(pod):
    return _GATE in pod["spec"].get("schedulingGates", ())


@asynccontextmanager
async def witnessing(home, *workers, other=None, history=None):
    """Jobs are submitted to `home`, and run on `workers` or else on `home` itself.

    `other` is a second namespace beside `home`. `history` is a file that gets each event, from
    which a failure can be explained. Call `assert_clean_teardown` at the end of the block.
    """
    witness, clusters = Witness(), workers or [home]
    witness.homes, witness.bystanders = [home, other] if other else [home], []
    namespaces = {h.namespace for h in (*witness.homes, *clusters)}

    def ours(see):
        def handle(event):
            if event.key.namespace in namespaces:
                if log:
                    line = datetime.now(UTC).isoformat(), event.type, event.new or event.old
                    print(json.dumps(line), file=log)
                see(event)

        return handle

    async with AsyncExitStack() as stack:
        log = history and stack.enter_context(history.open("w"))
        for h in dict.fromkeys([home, *clusters]):
            # Only a single watch over all namespaces gives their pods' events in the true order.
            watcher = Manager("witness", connection=h.sandbox.connection)
            if h in clusters:
                watcher.watch(POD).subscribe(ours(partial(witness.see_pod, clusters.index(h))))
            for kind in (WRAPPER, TASK, JOB) if h is home else ():
                watcher.watch(kind).subscribe(ours(witness.see_job))
            await stack.enter_async_context(watcher.running())
        for h in clusters:
            # The manager must not touch these, although they have the labels of a job. The pod is
            # already bound, so that the scheduler does not change it either.
            labels = {"labels": {"moorage.dev/task": "a", "appwrapper.mcad.ibm.com": "a"}}
            unrelated = pod(_BYSTANDER, MANUAL, metadata=labels, nodeName="node")
            for each in (unrelated, config_map(_BYSTANDER, **labels)):
                witness.bystanders.append((h, await h.create(each)))
        try:
            yield witness
        except Exception as error:
            error.add_note(f"broken: {witness.broken}; unsettled: {list(witness.unsettled)}")
            raise
    assert not witness.broken, witness.broken


async def add_team(witness, *members, guarantee=0, limit=GPUS, **spec):
    """Creates a Queue for the members' namespaces, and returns once a manager has seen it."""
    h, namespaces = members[0], tuple(each.namespace for each in members)
    quota = {"limit": limit} | ({"guarantee": guarantee} if guarantee else {})
    await h.create(queue(h.namespace, quota, namespaces=list(namespaces), **spec))

    async def has_status():
        return "status" in await h.admin.get(QUEUE, h.namespace)

    await eventually(has_status, timeout=PATIENCE_S)
    witness.teams.append(Team(namespaces, guarantee, limit))


async def assert_clean_teardown(witness, home, *workers, timeout=60):
    """Deletes every job, and checks that no object and no reservation stays. Needs a manager."""
    clusters = workers or [home]

    def is_settled():
        assert not witness.unsettled, list(witness.unsettled)
        return True

    async def is_clear():
        for h in {*witness.homes, *clusters}:
            for kind in (WRAPPER, TASK, JOB, POD, CONFIG_MAP):
                assert set(await h.names(kind)) <= {_BYSTANDER, "kube-root-ca.crt"}, kind
        return True

    async def delete_jobs():
        labelled = {"moorage.dev/queued": "true"}
        for h in witness.homes:
            for kind, labels in ((WRAPPER, None), (TASK, None), (JOB, labelled)):
                for job in await h.admin.list(kind, namespace=h.namespace, labels=labels):
                    witness.check_job(job)
                    await h.admin.delete(job, missing_ok=True)
            await h.admin.delete_all(POD, namespace=h.namespace, labels=labelled)
        await eventually(is_clear, timeout=timeout)

    async def use(gpus, name, submitter, cluster):
        """It has two pods, because the GPUs may be on two nodes."""
        pinned = {"appwrapper.mcad.ibm.com/assignedCluster": cluster.name} if workers else {}
        halves = pod(name, runs(0), gpus=gpus // 2), pod(f"{name}-b", runs(0), gpus=-(-gpus // 2))
        await submitter.create(wrapper(name, *halves, metadata={"labels": pinned}, priority=-9))
        await eventually(lambda: cluster.get(name, POD), timeout=timeout)

    await eventually(is_settled, timeout=timeout)
    await delete_jobs()
    for number, team in enumerate(list(witness.teams)):
        (member,) = (h for h in witness.homes if h.namespace == team.namespaces[0])
        await use(team.limit, f"limit-{number}", member, member)
        await delete_jobs()
        witness.teams.remove(team)
        await member.admin.delete(await member.admin.get(QUEUE, member.namespace))
    for number, h in enumerate(clusters):
        await use(GPUS, f"all-{number}", home, h)
    await delete_jobs()
    for h, before in witness.bystanders:
        kind = POD if before["kind"] == "Pod" else CONFIG_MAP
        assert (await h.get(_BYSTANDER, kind))["metadata"] == before["metadata"]
        await h.admin.delete(before, grace_period=0)
