"""Each kind of job as real containers, and failures as a real kubelet tells of them."""

import pytest

from tests.batch.harness import POD
from tests.e2e.node.harness import UNTIL_RELEASED, name_of
from tests.tasks.paper import task


async def test_an_appwrappers_pods_run_together_and_it_succeeds(h):
    await h.create(h.gang("gang", f"hostname; {UNTIL_RELEASED}", 2))
    pods = await h.pods(2, "Running")
    await h.reaches("gang", "Running/created")
    for pod in pods:
        assert h.log(pod) == name_of(pod)
        h.release(pod)
    await h.reaches("gang", "Completed")


async def test_a_task_is_retried_and_keeps_the_exit_code_and_the_log(h):
    script = 'echo "attempt $FLYTE_ATTEMPT_NUMBER"; [ "$FLYTE_ATTEMPT_NUMBER" = 1 ] || exit 3'
    await h.create(h.task("flaky", script, retries=1))
    first, _ = (await h.ends("flaky", "Succeeded"))["attempts"]
    assert (first["exitCode"], first["log"].strip()) == (3, "attempt 0")
    (kept,) = await h.pods(1, "Succeeded")
    assert h.log(kept) == "attempt 1"


async def test_an_array_runs_each_index_once_and_keeps_the_logs(h):
    created = h.pod_history()
    script = 'echo "index $FLYTE_K8S_ARRAY_INDEX"; [ "$FLYTE_K8S_ARRAY_INDEX" != 2 ]'
    await h.create(h.task("sweep", script, array={"size": 4, "parallelism": 2, "minSuccesses": 3}))
    array = (await h.ends("sweep", "Succeeded"))["array"]
    assert (array["succeededIndexes"], array["failedIndexes"]) == ("0-1,3", "2")
    assert len(created()) == 4
    assert sorted(map(h.log, await h.list(POD))) == [f"index {index}" for index in range(4)]


async def test_a_kill_by_the_kernel_is_reported_as_out_of_memory(h):
    greedy = h.container("", command=["python3", "-c", "b'x' * 2**29"])
    await h.create(task("greedy", container=greedy))
    (pod,) = await h.pods(1)
    pod = await h.until(
        name_of(pod), lambda p: p["status"]["phase"] in ("Succeeded", "Failed"), POD
    )
    if pod["status"]["phase"] == "Succeeded":
        pytest.skip("this node does not enforce memory limits")
    status = await h.ends("greedy", "Failed")
    assert (status["error"]["code"], status["error"]["kind"]) == ("OOMKilled", "User")
    assert status["attempts"][0]["exitCode"] == 137


async def test_an_image_that_cannot_be_pulled_is_named(h):
    image = "localhost:1/missing:1"  # the pull does not leave the node
    await h.create(task("typo", container=h.container("true", image=image)))
    error = (await h.ends("typo", "Failed"))["error"]
    assert (error["code"], error["kind"]) == ("ContainersNotReady|ImagePullBackOff", "User")
    assert image in error["message"]
