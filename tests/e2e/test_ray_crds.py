"""Our RayJobs against KubeRay's own CRDs, which take a server seconds to install and remove."""

import pytest
import yaml

from tests.batch.harness import reference
from tests.tasks.kuberay import CURRENT, EVERYTHING, LEGACY, ray_job


@pytest.mark.parametrize(
    ("kind", "file"),
    [(CURRENT, "ray.io_rayjobs.yaml"), (LEGACY, "ray.io_rayjobs.v1alpha1-only.yaml")],
    ids=["current", "legacy"],
)
async def test_the_real_crd_accepts_every_field_of_every_form(cluster, kind, file):
    await cluster.install(yaml.load(reference(f"crds/{file}").read_text(), yaml.CSafeLoader))
    kept = {"ray": {"shutdownAfterJobFinishes": False, "serviceType": "NodePort"}}
    ported = {"image": "i", "args": ["a b"], "ports": [{"containerPort": 8265}]}
    for job in (
        ray_job(kind=kind),
        ray_job(EVERYTHING, kind=kind, settings=kept),
        ray_job(EVERYTHING, kind=kind, container=ported),
    ):
        job["metadata"]["namespace"] = cluster.namespace
        stored = await cluster.admin.create(job, dry_run=True, strict=True)
        assert stored["spec"]["entrypoint"] == job["spec"]["entrypoint"]
