"""A wrapped JobSet under its real controller."""

import pytest

from controller import Kind, Quantity
from tests.batch.harness import position
from tests.e2e.node.harness import wrapper
from tests.e2e.node.operators import operator, went_through_the_gate

CONFIG = """
apiVersion: config.jobset.x-k8s.io/v1alpha1
kind: Configuration
internalCertManagement: {enable: false}
leaderElection: {leaderElect: false}
"""


@pytest.fixture(scope="module", autouse=True)
def jobset(own_machine, real_cluster):
    with operator(real_cluster, "jobset", "--config=/config/own.yaml", files={"own.yaml": CONFIG}):
        yield


async def test_two_stages_that_each_need_most_of_the_node_complete(h):
    (node,) = await h.admin.list(Kind("v1", "Node"))
    third = str(Quantity(node["status"]["allocatable"]["memory"]).milli // 3000)
    container = h.container("sleep 2", resources={"requests": {"memory": third}})
    pod = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    job = {
        "spec": {"parallelism": 1, "completions": 1, "completionMode": "Indexed", "template": pod}
    }
    after = [{"name": "train", "status": "Complete"}]
    spec = {
        "replicatedJobs": [
            {"name": "train", "replicas": 2, "template": job},
            {"name": "score", "replicas": 2, "template": job, "dependsOn": after},
        ],
        "suspend": True,
        # Its webhook, which does not run here, would fill these in.
        "successPolicy": {"operator": "All"},
        "network": {"enableDNSHostnames": False},
    }
    head = {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": "stages"},
    }
    await h.create(wrapper("stages", head | {"spec": spec}))
    found = await h.until("stages", lambda each: position(each) == "Completed")
    assert (found["status"]["attempt"], found["status"]["restarts"]) == (1, 0)
    assert all(map(went_through_the_gate, await h.pods(4, "Succeeded")))
