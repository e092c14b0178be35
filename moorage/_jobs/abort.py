"""`moorage abort`."""

from collections.abc import Sequence

from moorage._jobs.cluster import Cluster


async def abort(cluster: Cluster, names: Sequence[str]) -> None:
    """Every name is looked up first, so that a misspelt one stops nothing."""
    for job in [await cluster.find(name) for name in dict.fromkeys(names)]:
        if job.finished:
            print(f"{job.reference} had already ended as {job.state}")
        elif job.is_task:
            # The UID cannot be changed, so this never reaches a later Task of that name.
            patch = {"metadata": {"uid": job.uid}, "spec": {"abort": True}}
            await cluster.client.patch(job.obj, patch)
            print(f"{job.reference} aborted")
        else:  # MCAD's API has no other way to stop one
            await cluster.client.delete(job.obj, missing_ok=True)
            print(f"{job.reference} deleted")
