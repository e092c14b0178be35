"""An AppWrapper that its owner suspends or aborts."""

import moorage
from controller import Kind
from reconcilers.api.summary import summarize
from tests.batch.builders import pod, wrapper
from tests.batch.harness import POD

CLAIM = Kind("v1", "PersistentVolumeClaim")
SUSPENDED, ABORT = "moorage.dev/suspended", "moorage.dev/abort"


async def annotate(h, name, key, value):
    await h.admin.patch(await h.get(name), {"metadata": {"annotations": {key: value}}})


async def test_it_spends_no_restart_on_a_suspension_and_keeps_its_volume_on_an_abort(h, manager):
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volume = {"apiVersion": "v1", "kind": CLAIM.name, "metadata": {"name": "data"}, "spec": size}
    await h.create(wrapper("w", volume, pod("p", gpus=8), pauseTimeInSeconds=3600))
    await h.reaches("w", "Running/created")
    await h.create(wrapper("held", pod("q"), metadata={"annotations": {SUSPENDED: "true"}}))

    await annotate(h, "w", SUSPENDED, "true")
    for name in ("w", "held"):
        await h.waits(name, "Suspended")
    assert summarize(await h.get("w"))[:1] == ("Suspended",)
    assert await h.names(POD) == []
    await annotate(h, "w", SUSPENDED, None)
    await h.reaches("w", "Running/created", restarts=0)

    for name in ("w", "held"):
        await annotate(h, name, ABORT, "true")
        summary = summarize(await h.reaches(name, "Failed"))
        assert (summary.state, summary.finished) == ("Aborted", True)
    await h.gone("p", POD)
    assert "deletionTimestamp" not in (await h.get("data", CLAIM))["metadata"]

    await h.create(wrapper("again", pod("r"), metadata={"annotations": {ABORT: "true"}}))
    await h.reaches("again", "Failed")
    async with moorage.AsyncClient(h.namespace, kubeconfig=h.sandbox.kubeconfig) as client:
        await (await client.get("again")).retry()
    await h.reaches("again-retry-1", "Running/created")
