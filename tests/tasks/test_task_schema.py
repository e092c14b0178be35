"""What the API server refuses at `kubectl apply`."""

import pytest

from controller.errors import BadRequest, Invalid
from tests.tasks.paper import task

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "example/job"}]}}
CONTAINER = {"image": "example/job"}


async def test_a_wrong_spec_is_refused_by_its_field(cluster):
    for bad, words in [
        (
            task("t", dask={}, mpi={"workers": {"replicas": 1}}),
            "at most one of array, dask, mpi, pytorch, ray",
        ),
        (task("t") | {"spec": {}}, "either container or podTemplate"),
        (task("t", podTemplate=TEMPLATE), "spec.primaryContainer"),
        (task("t", retries=-1), "spec.retries"),
        (task("t", timeout="2 days"), "spec.timeout"),
        (task("t", container={}), "spec.container.image"),
        (task("t", container=CONTAINER | {"comand": []}), "spec.container.comand"),
        (task("t", mpi={"workers": {"replicas": 0}}), "spec.mpi.workers.replicas"),
        (task("t" * 64), "shorten it to 63"),
    ]:
        with pytest.raises((Invalid, BadRequest), match=words):
            await cluster.create(bad)


async def test_only_priority_abort_and_the_time_to_live_can_change(cluster):
    resources = {"limits": {"cpu": 0.5}}
    stored = await cluster.create(
        task("t", container=CONTAINER | {"resources": resources}, dask={})
    )
    await cluster.admin.patch(
        stored, {"spec": {"priority": 3, "abort": True, "ttlAfterFinished": "1h"}}
    )
    for change, field in [
        ({"retries": 1}, "retries"),
        ({"container": {"resources": {"limits": {"cpu": 8}}}}, "container"),
        ({"dask": None}, "dask"),
        ({"abort": False}, "abort"),
    ]:
        with pytest.raises(Invalid, match=f"spec.{field}: .*cannot be"):
            await cluster.admin.patch(stored, {"spec": change})
