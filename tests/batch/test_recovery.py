"""What becomes of a gang that breaks or ends, and how users learn of it, on the real server."""

from datetime import UTC, datetime, timedelta

from controller import Kind
from controller.testing import eventually
from reconcilers.appwrapper.runner.policy import PREFIX
from tests.batch.builders import MANUAL, job, pod, pod_spec, runs, stand_in_crd, wrapper
from tests.batch.harness import EVENT, POD, condition, container_status, position, reasons

RAY_JOB = Kind("ray.io/v1", "RayJob")
COUNT_AT_ONCE = {"appWrapper": {"podCountInterval": "0s"}}


def annotated(**annotations):
    return {"annotations": {PREFIX + name: text for name, text in annotations.items()}}


async def events(h, at_least):
    async def recorded():
        found = [e for e in await h.list(EVENT) if e["regarding"]["kind"] == "AppWrapper"]
        return len(found) >= at_least and found

    return await eventually(recorded)


async def has(h, name, type):
    return await h.until(name, lambda w: condition(w, type))


async def backdate(h, name, type, **age):
    found = await has(h, name, type)
    time = (datetime.now(UTC) - timedelta(**age)).strftime("%Y-%m-%dT%H:%M:%SZ")
    condition(found, type)["lastTransitionTime"] = time
    change = {"status": {"conditions": found["status"]["conditions"]}}
    await h.admin.patch(found, change, subresource="status")


async def test_a_failed_pod_takes_its_gang_along_and_only_trouble_makes_events(h, manager):
    await h.create(wrapper("smooth", pod("fine", runs(0))))
    await h.reaches("smooth", "Completed")
    gang = pod("good"), pod("bad", runs(0, exit_code=3))
    await h.create(wrapper("w", *gang, maxNumRequeuings=1, pauseTimeInSeconds=0))
    cause = "pod bad failed: container main exited with code 3"

    assert reasons(await h.reaches("w", "Failed", restarts=1)) == [cause] * 2
    assert await h.names(POD) == ["fine"]
    told = [(e["regarding"]["name"], e["type"], e["reason"], e["note"]) for e in await events(h, 2)]
    assert told == [("w", "Warning", "Requeued", cause), ("w", "Warning", "Failed", cause)]


async def test_a_gang_that_dips_and_heals_is_not_requeued(h, manager):
    await h.create(wrapper("w", job("j", parallelism=2, backoffLimit=5), min_available=2))
    await h.reaches("w", "Running/created")

    async def whole():
        pods = [each for each in await h.list(POD) if each["status"]["phase"] == "Running"]
        return len(pods) == 2 and pods

    victim, _ = await eventually(whole)
    await h.settle(manager)
    await h.admin.patch(victim, {"metadata": {"annotations": MANUAL}})
    await h.play(victim["metadata"]["name"], "Pending")
    await has(h, "w", "Healing")
    await h.play(victim["metadata"]["name"], "Running")
    healed = await h.until("w", lambda w: not condition(w, "Healing"))
    assert (position(healed), reasons(healed)) == ("Running/created", [])


async def test_a_restart_neither_cuts_the_grace_short_nor_renews_it(h):
    patient = annotated(failureGracePeriodDuration="1h")
    async with h.manager(COUNT_AT_ONCE):
        await h.create(
            wrapper("w", job("j"), min_available=1, metadata=patient, timeInSeconds=3600)
        )
        await h.until("w", lambda w: w.get("status", {}).get("running"))
    await h.admin.patch(await h.get("j", Kind("batch/v1", "Job")), {"spec": {"parallelism": 0}})

    async def no_pods():
        return not await h.names(POD)

    await eventually(no_pods)
    async with h.manager() as manager:
        await has(h, "w", "Healing")
        await h.settle(manager)
        assert position(await h.get("w")) == "Running/created"
    await backdate(h, "w", "Healing", seconds=3598)
    async with h.manager():
        assert "expected pods 1 but found pods 0" in await h.waits("w", "Requeued")
    assert not condition(await h.get("w"), "Healing")


async def test_a_slow_pull_gets_a_warm_up_and_a_failing_one_does_not(h, manager):
    for name, reason in (("slow", "ContainerCreating"), ("stuck", "ImagePullBackOff")):
        await h.create(wrapper(name, pod(name, MANUAL)))
        waiting = container_status({"waiting": {"reason": reason}})
        await h.play(name, "Pending", containerStatuses=[waiting])
    await h.settle(manager)
    for name in ("slow", "stuck"):
        due = {"spec": {"schedulingSpec": {"requeuing": {"timeInSeconds": 0}}}}
        await h.admin.patch(await h.get(name), due)

    await h.waits("stuck", "Requeued")
    await has(h, "slow", "WarmingUp")
    await h.play("slow", "Running", containerStatuses=None)
    warm = await h.until("slow", lambda w: not condition(w, "WarmingUp"))
    assert (position(warm), reasons(warm)) == ("Running/created", [])


async def test_exit_codes_decide_whether_it_is_tried_again(h, manager):
    for name, codes in {
        "terminal": annotated(terminalExitCodes="3"),
        "unlisted": annotated(retryableExitCodes="4"),
        "retryable": annotated(retryableExitCodes="3,4"),
    }.items():
        await h.create(wrapper(name, pod(name, runs(0, exit_code=3)), metadata=codes))
    for name in ("terminal", "unlisted"):
        (reason,) = reasons(await h.reaches(name, "Failed", restarts=0))
        assert reason.endswith("code 3, which is not to be retried")
    await h.waits("retryable", "Requeued")


async def test_a_failed_job_is_kept_for_as_long_as_its_annotation_says(h, manager):
    keep = annotated(terminalExitCodes="1", deletionOnFailureGracePeriodDuration="1h")
    await h.create(wrapper("w", pod("p", runs(0, exit_code=1)), metadata=keep))
    kept = await has(h, "w", "KeptForDebugging")
    await h.settle(manager)
    assert (position(kept), await h.names(POD)) == ("Failed/deleting", ["p"])

    await h.admin.patch(kept, {"metadata": annotated(deletionOnFailureGracePeriodDuration="2s")})
    assert not condition(await h.reaches("w", "Failed"), "KeptForDebugging")
    assert await h.names(POD) == []


async def test_resources_go_after_the_success_ttl_and_the_record_stays(h, manager):
    for name, ttl in (("long", "1h"), ("short", "1s")):
        await h.create(
            wrapper(name, pod(name, runs(0)), metadata=annotated(successTTLDuration=ttl))
        )
    await h.reaches("long", "Completed")
    assert position(await has(h, "short", "ResourcesDeleted")) == "Completed"
    await h.settle(manager)
    assert await h.names(POD) == ["long"]


async def test_a_bad_annotation_gives_one_warning_and_the_job_runs(h, manager):
    await h.create(wrapper("w", pod("p", runs(0.2)), metadata=annotated(successTTLDuration="soon")))
    await h.reaches("w", "Completed")
    await h.settle(manager)
    (event,) = await events(h, 1)
    assert (event["type"], event["reason"]) == ("Warning", "InvalidAnnotation")
    assert "successTTLDuration: 'soon' is not a duration" in event["note"]
    assert "series" not in event


async def test_a_custom_kind_completes_and_fails_by_its_own_status(h):
    await h.install(stand_in_crd("ray.io", "RayJob", "rayjobs"))
    spec = {"rayClusterSpec": {"headGroupSpec": {"template": {"spec": pod_spec()}}}}
    async with h.manager():
        for name, status in {
            "good": {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
            "bad": {"jobDeploymentStatus": "Failed", "reason": "AppFailed", "message": "no data"},
        }.items():
            ray_job = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}}
            await h.create(wrapper(name, ray_job | {"spec": spec}))
            await h.reaches(name, "Running/created")
            await h.admin.patch(await h.get(name, RAY_JOB), {"status": status})
        await h.reaches("good", "Completed", restarts=0)
        assert "RayJob bad failed: AppFailed: no data" in await h.waits("bad", "Requeued")
    assert await h.names(RAY_JOB) == ["good"]


async def test_kubectl_get_shows_state_restarts_and_the_reason_for_waiting(h, manager):
    await h.create(wrapper("big", pod("big", gpus=9)))
    await h.create(wrapper("broken", pod("broken", runs(0, exit_code=1))))
    await h.waits("big")
    await h.waits("broken", "Requeued")

    table = h.sandbox.kubectl("get", "appwrappers", "-n", h.namespace, "-o", "wide").stdout
    header, big, broken = table.splitlines()
    assert header.split() == ["NAME", "STATUS", "RESTARTS", "REASON", "AGE", "MESSAGE"]
    assert big.split()[:4] == ["big", "Pending", "0", "InsufficientResources"]
    assert broken.split()[:4] == ["broken", "Pending", "1", "Requeued"]
    assert "9 free nvidia.com/gpu" in big
