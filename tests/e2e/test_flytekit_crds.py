"""What the real flytekit wrote, against our CRD and the operators' own."""

import pytest

from moorage._render import render
from moorage._render.documents import Document
from moorage.settings import Settings
from tests.batch.harness import reference
from tests.cli import flyte
from tests.tasks.operators import real_crd


@pytest.mark.parametrize(
    ("kind", "crd", "versions"),
    [
        ("Pod", None, []),
        ("DaskJob", "kubernetes.dask.org_daskjobs", []),
        ("RayJob", "ray.io_rayjobs", []),
        ("MPIJob", "kubeflow.org_mpijobs.v2beta1", []),
        ("MPIJob", "kubeflow.org_mpijobs.v1", ["kubeflow.org/v1"]),
    ],
)
async def test_the_server_accepts_each_sample_and_what_it_renders_to(cluster, kind, crd, versions):
    if crd:
        await cluster.install(real_crd(crd))
    for name in (name for name, (creates, *_) in flyte.SAMPLES.items() if creates == kind):
        flags = [flag.split("=", 1) for flag in flyte.flags_of(name)]
        task = flyte.imported(
            reference(f"samples/flyte/{name}.pb"),
            *(value for flag, value in flags if flag == "--input"),
            inputs_file=dict(flags).get("--inputs"),
            code=dict(flags).get("--code"),
        )
        task["metadata"]["namespace"] = cluster.namespace
        [created], _ = render([Document(task, {(): name})], Settings(), versions)
        assert created["kind"] == kind
        for obj in (task, created):
            await cluster.admin.create(obj, dry_run=True, strict=True)
