"""The command counts as a GPU whatever the queue does."""

import pytest

from moorage._jobs import gpus


@pytest.mark.parametrize("resource", ["amd.com/gpu", "nvidia.com/mig-1g.5gb", "gpu.intel.com/xe"])
def test_gpus_of_every_vendor_and_partitions_are_counted(resource):
    pod = {"spec": {"containers": [{"resources": {"limits": {resource: 2, "cpu": 1}}}]}}
    key = f"requests.{resource}"
    quota = {"metadata": {"name": "q"}, "status": {"hard": {key: "5"}, "used": {key: "2"}}}
    assert gpus.in_namespace("a", [pod], [quota]) == "GPUs: 2 used in a, 3 free in its quota q"
