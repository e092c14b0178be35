"""`moorage abort`."""

from collections.abc import Sequence

from moorage._jobs.cluster import ClusterAccess


async def abort(cluster: ClusterAccess, names: Sequence[str]) -> None:
    """Every name is looked up first, so that no job is stopped if one name is misspelt."""
    for job in [await cluster.find(name) for name in dict.fromkeys(names)]:
        if job.summary.finished:
            print(f"{job.reference} had already ended as {job.summary.state}")
        else:
            print(f"{job.reference} {await job.abort(cluster.client)}")
