"""What the job framework gives to every kind of job, and to one that a test brings."""

from pathlib import Path

from controller import Manager
from controller.manifests import crd
from controller.testing import eventually
from reconcilers.admission import AdmissionSettings, add_queue
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.appwrapper.wiring import Roles
from reconcilers.jobs import JobFramework, JobMetrics
from tests.batch import replicas
from tests.batch.builders import FOREVER, MANUAL, SIM, pod, pod_spec, runs, stand_in_crd, wrapper
from tests.batch.harness import POD, TASK, reasons
from tests.runtime.custom import plain_kind
from tests.tasks.paper import in_phase, pod_of, task

REPLICAS = plain_kind(replicas.Replicas)


def gpus(count, **container):
    return {"image": "example/job", "resources": {"limits": {"gpu": count}}, **container}


def manager_with_replicas(h):
    manager = Manager("own-kind", connection=h.sandbox.connection, namespaces=[h.namespace])
    settings, metrics = AdmissionSettings(), JobMetrics(manager)
    jobs = JobFramework(manager, add_queue(manager, settings, manager), metrics)
    Roles(manager, AppWrapperSettings(), settings, metrics).unified(jobs)
    replicas.ReplicasAdapter(jobs)
    return manager


def test_a_new_kind_of_job_takes_under_100_lines():
    assert len(Path(replicas.__file__).read_text().splitlines()) < 100


async def test_a_new_kind_waits_preempts_is_preempted_and_survives_a_restart(h):
    def reaches(**wanted):
        return h.until("r", lambda job: wanted.items() <= job.get("status", {}).items(), REPLICAS)

    await h.install(crd(replicas.Replicas))
    template = {"metadata": {"annotations": MANUAL}, "spec": pod_spec(gpus=4)}
    spec = {"count": 2, "template": template, "priority": 5}
    job = {"apiVersion": REPLICAS.api_version, "kind": REPLICAS.name, "metadata": {"name": "r"}}
    async with manager_with_replicas(h).running():
        await h.create(wrapper("low", pod("low", gpus=1)))
        await h.reaches("low", "Running/created")
        await h.create(job | {"spec": spec})
        await reaches(phase="Running")
        assert reasons(await h.get("low")) == [
            f"preempted by Replicas {h.namespace}/r, of priority 5"
        ]
    async with manager_with_replicas(h).running():
        await h.create(wrapper("high", pod("high", MANUAL, gpus=1), priority=9))
        await h.reaches("high", "Running/created")
        await reaches(phase="Waiting", attempt=1, requeueReason="Preempted")
        await h.until("r", lambda job: job["status"]["message"].startswith("needs "), REPLICAS)
        assert await h.names(POD) == ["high"]
        await h.play("high", "Succeeded")
        for name in ("r-0", "r-1"):
            await h.play(name, "Succeeded")
        await reaches(phase="Succeeded", attempt=1)


async def test_a_task_is_marked_as_started_in_a_write_that_it_makes_anyway(h, manager):
    await h.create(task("t", MANUAL, container=gpus(1)))
    await h.until(await pod_of(h, "t"), lambda each: each["spec"].get("nodeName"), POD)
    await h.settle(manager)
    before = len(h.writes())
    await h.play(await pod_of(h, "t"), "Running")
    await in_phase(h, "t", "Running", started=True)
    await h.settle(manager)
    assert len(h.writes()) == before + 1


async def test_a_task_that_the_server_would_refuse_preempts_nobody(h):
    invalid = gpus(8, ports=[{"containerPort": -1}])
    async with h.manager():
        await h.create(task("victim", FOREVER, container=gpus(8)))
        await in_phase(h, "victim", "Running")
        await h.create(task("seen", container=invalid, priority=9))
        await in_phase(h, "seen", "Failed")
    await h.create(task("unseen", container=invalid, priority=9))
    await h.create(task("array", container=invalid, priority=9, array={"size": 2}))
    async with h.manager() as manager:
        for name in ("unseen", "array"):
            assert (await in_phase(h, name, "Failed"))["error"]["code"] == "BadTaskFormat"
        await h.settle(manager)
        assert "attempts" not in await in_phase(h, "victim", "Running", attempt=0)
        await h.create(task("valid", runs(0), container=gpus(8), priority=9))
        await in_phase(h, "valid", "Succeeded")


async def test_a_waiting_task_has_its_cause_as_a_code(h, manager):
    await h.create(task("large", container=gpus(9)))
    await in_phase(h, "large", "Queued", reason="InsufficientResources")
    await h.create(task("ray", ray={}))
    await in_phase(h, "ray", "WaitingForResources", reason="MissingCRD")
    await h.add_node("larger", gpus=16)

    async def has_no_reason():
        return "reason" not in (await h.get("large", TASK))["status"]

    await eventually(has_no_reason)


async def test_a_task_whose_crd_appears_makes_no_write_to_say_only_that(h, manager):
    await h.create(task("ray", ray={}, container=gpus(9, command=["work"])))
    await in_phase(h, "ray", "WaitingForResources")
    await h.install(stand_in_crd("ray.io", "RayJob", "rayjobs"))
    await in_phase(h, "ray", "Queued", reason="InsufficientResources")
    assert len([each for each in h.writes() if each.resource == "tasks"]) == 2


async def test_a_pod_that_will_not_stop_is_deleted_once_and_forced_once(h):
    async with h.manager({"task": {"forceDeletionAfter": "1s"}}) as manager:
        await h.create(task("t", FOREVER | {SIM + "stuck": "true"}))
        await in_phase(h, "t", "Running")
        await h.settle(manager)
        await h.admin.patch(await h.get("t", TASK), {"spec": {"abort": True}})
        await in_phase(h, "t", "Aborted", step=None)
    assert [each.verb for each in h.writes() if each.resource == "pods"].count("delete") == 2
