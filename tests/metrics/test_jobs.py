"""What the job metrics say as jobs come and go, on the real control plane."""

from datetime import UTC, datetime

from controller import Event, Key, LeaderElection, Manager
from controller.testing import eventually
from reconcilers.api.summary import Waiting
from reconcilers.appwrapper.mcad.metrics import WrapperMetrics
from reconcilers.jobs import JobMetrics
from tests.batch.builders import FOREVER, MANUAL, item, pod, runs, wrapper
from tests.batch.harness import NODE
from tests.tasks.paper import TASK, in_phase, task

AGE, COUNT = "moorage_oldest_waiting_job_age_seconds", "mcad_appwrappers_count"
REQUEUES, ADMISSIONS = "moorage_requeues_total", "moorage_queue_wait_seconds_count"
ALL_GPUS = {"image": "example/job", "resources": {"limits": {"gpu": 8}}}


def series(manager, name):
    """Those that are not zero, by their labels' values."""
    samples = (s for family in manager.registry.collect() for s in family.samples)
    return {"/".join(s.labels.values()): s.value for s in samples if s.name == name and s.value}


async def shows(manager, name, wanted):
    async def equal():
        found = series(manager, name)
        assert (set(found) if isinstance(wanted, set) else found) == wanted
        return True

    await eventually(equal)


async def test_gauges_follow_jobs_and_nodes_and_each_preemption_counts_once(h, manager):
    await h.add_node("small", gpus=2)
    await h.create(pod("stranger", MANUAL, gpus=1, nodeName="small"))
    await h.create(wrapper("low", item(pod("low", gpus=6), declared_gpus=7), priority=1))
    await shows(manager, COUNT, {"Running/created/1": 1})
    await shows(manager, "mcad_requested_gpu", {"1": 7})
    await shows(manager, "mcad_capacity_gpu", {"node": 8, "small": 1})
    assert set(series(manager, "mcad_capacity_cpu")) == {"node", "small"}

    await h.create(task("mid", FOREVER, container=ALL_GPUS, priority=5))
    await in_phase(h, "mid", "Running")
    await shows(manager, COUNT, {"Pending//1": 1})
    await shows(manager, "moorage_tasks", {"Running": 1})
    await shows(manager, AGE, {f"{h.namespace}/Requeued"})
    assert series(manager, "mcad_requested_gpu") == {}

    await h.delete("low")
    await h.create(wrapper("high", pod("high", gpus=8), priority=9))
    await h.reaches("high", "Running/created")
    await shows(manager, AGE, {f"{h.namespace}/InsufficientResources"})
    await shows(manager, ADMISSIONS, {"AppWrapper": 2, "Task": 1})
    assert series(manager, "moorage_preemptions_total") == {"AppWrapper": 1, "Task": 1}
    assert series(manager, REQUEUES) == {"AppWrapper/Preempted": 1, "Task/Preempted": 1}

    await h.delete("mid", TASK)
    await h.delete("small", NODE)
    await shows(manager, AGE, {})
    await shows(manager, "moorage_tasks", {})
    await shows(manager, "mcad_capacity_gpu", {"node": 8})


async def test_a_retry_counts_and_the_last_failure_does_not(h, manager):
    fails = runs(0, exit_code=1)
    await h.create(task("t", fails, retries=1))
    await h.create(task("a", fails, retries=1, array={"size": 2, "failFast": False}))
    once = {"maxNumRequeuings": 1, "pauseTimeInSeconds": 0, "timeInSeconds": 0}
    await h.create(wrapper("w", pod("w", fails), min_available=1, **once))
    await shows(manager, "moorage_tasks", {"Failed": 2})
    await h.reaches("w", "Failed")
    retries = {"AppWrapper/Failure": 1, "Task/Failure": 1, "ArrayMember/Failure": 2}
    await shows(manager, REQUEUES, retries)
    assert series(manager, ADMISSIONS) == {"AppWrapper": 2, "Task": 3}  # an array's first only
    samples = (s for family in manager.registry.collect() for s in family.samples)
    down = [s.labels for s in samples if s.name == "moorage_informer_up" and not s.value]
    assert not down, "an operator that is not installed must wake no one"


async def test_an_array_member_is_preempted_and_a_quota_is_named_as_the_reason(h, manager):
    await h.create(task("a", FOREVER, container=ALL_GPUS, array={"size": 1}))
    await in_phase(h, "a", "Running")
    await h.create(task("high", FOREVER, container=ALL_GPUS, priority=9))
    await shows(manager, "moorage_preemptions_total", {"ArrayMember": 1})
    await shows(manager, AGE, {f"{h.namespace}/InsufficientResources"})

    await h.delete("a", TASK)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    await h.create(quota | {"spec": {"hard": {"pods": "0"}}})
    await h.create(task("over"))
    await shows(manager, AGE, {f"{h.namespace}/InsufficientQuota"})


def test_the_age_is_that_of_the_oldest_job_that_still_waits():
    manager = Manager("m", clock=lambda: datetime.fromtimestamp(1000, UTC))
    metrics = JobMetrics(manager)
    for name, since in (("a", 400), ("b", 100), ("c", 100)):
        metrics.set_waiting("Task", Key("team", name), Waiting("Requeued", since))
    for name, age in (("b", 900), ("c", 900), ("a", 600)):
        assert series(manager, AGE) == {"team/Requeued": age}
        metrics.set_waiting("Task", Key("team", name), None)
    assert manager.registry.get_sample_value(AGE, {"tenant": "team", "reason": "Requeued"}) is None


def with_priorities(manager, count):
    totals = WrapperMetrics(JobMetrics(manager), lambda key: None)
    for priority in range(count):
        totals.on_wrapper(Event(Key("team", str(priority)), None, wrapper("w", priority=priority)))
    return series(manager, COUNT)


def test_priorities_past_the_first_25_share_a_label():
    counts = with_priorities(Manager("m"), 100)
    assert (len(counts), counts["//exceeded_cardinality_limit"]) == (26, 75)


def test_a_standby_exports_no_job_gauges():
    assert with_priorities(Manager("m", leader_election=LeaderElection("m")), 1) == {}
