"""The pod sets and the verdict of each kind."""

from contextlib import suppress
from copy import deepcopy
from functools import cache

import pytest
import yaml

from reconcilers.admission import AdmissionSettings
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.job import BadSpec
from reconcilers.appwrapper.demand import shape_of_wrapper
from reconcilers.appwrapper.items import build_all, wrapped_items
from reconcilers.resources import amounts, pod_requests
from reconcilers.workloads import Outcome, RunState, pod_sets, progress_of, walk, workload_of
from tests.batch.builders import config_map, job, pod, pod_spec, wrapper
from tests.batch.harness import reference

RUN, POD_SET = "moorage.dev/run", "moorage.dev/pod-set"
UNFINISHED, SUCCEEDED, FAILED = Outcome


def obj(api_version, kind, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


def role(**fields):
    return {"template": {"spec": pod_spec()}, **fields}


def ray(*groups, **fields):
    return {"headGroupSpec": role(), "workerGroupSpecs": [role(**g) for g in groups], **fields}


def ray_job(version="v1", **fields):
    return obj(f"ray.io/{version}", "RayJob", rayClusterSpec=ray({"replicas": 3}), **fields)


def dask(**worker):
    return {"scheduler": {"spec": pod_spec()}, "worker": {"spec": pod_spec(), **worker}}


def mpi(version, **worker):
    roles = {"Launcher": role(), "Worker": role(**worker)}
    return obj(f"kubeflow.org/{version}", "MPIJob", mpiReplicaSpecs=roles)


JOB_SET = obj(
    "jobset.x-k8s.io/v1alpha2",
    "JobSet",
    replicatedJobs=[
        {"template": {"spec": role()}},
        {"replicas": 3, "template": {"spec": role(parallelism=2, completions=5)}},
    ],
)
PYTORCH = obj(
    "kubeflow.org/v1",
    "PyTorchJob",
    pytorchReplicaSpecs={"Master": role(), "Worker": role(replicas=3)},
)
DASK_JOB = obj(
    "kubernetes.dask.org/v1",
    "DaskJob",
    job={"spec": pod_spec()},
    cluster={"spec": dask(replicas=3)},
)
RAY_PODS = {"headGroupSpec.template": 1, "workerGroupSpecs.0.template": 3}
RAY_JOB_PODS = {f"rayClusterSpec.{path}": count for path, count in RAY_PODS.items()}
MPI_PODS = {"mpiReplicaSpecs.Launcher.template": 1, "mpiReplicaSpecs.Worker.template": 3}
# An object, and the number of pods at each path under its spec.
KINDS = {
    "job": (job("x", parallelism=3), {"template": 3}),
    "deployment": (obj("apps/v1", "Deployment", **role()), {"template": 1}),
    "stateful set": (obj("apps/v1", "StatefulSet", **role(replicas=3)), {"template": 3}),
    "job set": (
        JOB_SET,
        {
            "replicatedJobs.0.template.spec.template": 1,
            "replicatedJobs.1.template.spec.template": 6,
        },
    ),
    "pytorch": (
        PYTORCH,
        {"pytorchReplicaSpecs.Master.template": 1, "pytorchReplicaSpecs.Worker.template": 3},
    ),
    "mpi v1": (mpi("v1", replicas=3), MPI_PODS),
    "mpi v2": (mpi("v2beta1", replicas=3), MPI_PODS),
    "ray cluster": (obj("ray.io/v1", "RayCluster", **ray({"replicas": 3})), RAY_PODS),
    "old ray cluster": (obj("ray.io/v1alpha1", "RayCluster", **ray({"replicas": 3})), RAY_PODS),
    "ray job": (
        ray_job(submitterPodTemplate={"spec": pod_spec()}),
        RAY_JOB_PODS | {"submitterPodTemplate": 1},
    ),
    "old ray job": (ray_job("v1alpha1"), RAY_JOB_PODS),
    "dask cluster": (
        obj("kubernetes.dask.org/v1", "DaskCluster", **dask()),
        {"scheduler": 1, "worker": 1},
    ),
    "dask job": (DASK_JOB, {"job": 1, "cluster.spec.scheduler": 1, "cluster.spec.worker": 3}),
    "unknown": (
        obj(
            "example.com/v1", "Trainer", a=role(replicas=3), b=[{"spec": pod_spec(), "replicas": 2}]
        ),
        {"a.template": 3, "b.0": 2},
    ),
}


def owner_of(*templates):
    written = wrapper("w", *templates, metadata={"namespace": "team", "uid": "uid"})
    return AppWrapper.model_validate(written)


def build(*templates):
    owner = owner_of(*templates)
    return list(build_all(owner, wrapped_items(owner)))


def paths(node, path=()):
    """Every value in an object, by the way to it."""
    yield path, node
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from paths(child, (*path, key))


def counts(template):
    return [each.count for each in pod_sets(template)]


def requests(template):
    return [pod_requests(each.spec) for each in pod_sets(template)]


@pytest.mark.parametrize("name", KINDS)
def test_each_pod_template_is_counted_and_labelled_with_its_own_number(name):
    template, expected = KINDS[name]
    (built,) = build(template)
    sets = counts(template)
    assert expected == {
        ".".join(map(str, path[:-2])): sets[int(labels[POD_SET])]
        for path, labels in paths(built["spec"])
        if path[-2:] == ("metadata", "labels") and RUN in labels
    }


def test_pod_sets_are_numbered_across_items():
    first, _, second = build(pod("a"), config_map("c"), pod("b"))
    assert [each["metadata"]["labels"][POD_SET] for each in (first, second)] == ["0", "1"]
    assert (counts(first), counts(config_map("c"))) == ([1], [])


@pytest.mark.parametrize(
    ("spec", "at_once", "in_all"),
    [
        ({}, 1, 1),
        ({"parallelism": 4}, 4, 4),
        ({"completions": 4}, 1, 4),
        ({"parallelism": 4, "completions": 2}, 2, 2),
        ({"parallelism": 0, "completions": 2}, 0, 2),
    ],
)
def test_a_job_needs_capacity_for_the_pods_that_run_at_once(spec, at_once, in_all):
    (only,) = pod_sets(job("j", **spec))
    assert (only.count, only.completions) == (at_once, in_all)


@pytest.mark.parametrize(
    ("group", "workers"),
    [
        ({}, 0),
        ({"minReplicas": 2}, 2),
        ({"replicas": 9, "maxReplicas": 4}, 4),
        ({"replicas": 2, "maxReplicas": 4, "numOfHosts": 3}, 6),
        ({"replicas": 2, "suspend": True}, 0),
    ],
)
def test_ray_workers_are_clamped_and_multiplied_by_their_hosts(group, workers):
    assert counts(obj("ray.io/v1", "RayCluster", **ray(group))) == [1, workers]


def test_what_kuberay_adds_counts_but_is_not_written_into_the_template():
    wait, submitter = (
        amounts({"cpu": "200m", "memory": "256Mi"}),
        {"cpu": "500m", "memory": "200Mi"},
    )
    assert requests(ray_job()) == [{}, wait, amounts(submitter)]
    assert requests(ray_job(submissionMode="HTTPMode")) == [{}, wait]
    assert requests(ray_job(submissionMode="SidecarMode")) == [amounts(submitter), wait]
    assert not any("resources" in node for node in walk(build(ray_job())[0]))

    scaling = obj("ray.io/v1", "RayCluster", **ray(enableInTreeAutoscaling=True))
    assert requests(scaling) == [amounts({"cpu": "500m", "memory": "512Mi"})]
    scaling["spec"]["autoscalerOptions"] = {"resources": {"requests": {"cpu": 2}}}
    assert requests(scaling) == [amounts({"cpu": 2})]


def test_only_the_v1_mpi_launcher_gains_an_init_container_and_workers_default_to_none():
    delivery = amounts({"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"})
    assert requests(mpi("v1")) == [delivery, {}]
    assert requests(mpi("v2beta1")) == [{}, {}]
    assert counts(mpi("v1")) == counts(mpi("v2beta1")) == [1, 0]


@pytest.mark.parametrize("replicas", [None, "3", -1, True])
def test_an_unknown_kind_has_one_pod_for_a_template_with_no_usable_count(replicas):
    namesake = obj("example.com/v1", "Job", **role(replicas=replicas, parallelism=5))
    assert workload_of(namesake) is None
    assert counts(namesake) == [1]


def test_two_billion_replicas_are_one_pod_set():
    huge = obj("apps/v1", "Deployment", **role(replicas=2 * 10**9))
    (only,) = shape_of_wrapper(owner_of(huge), AdmissionSettings()).sets
    assert only.size == 2 * 10**9
    assert len(build(huge)) == 1


@pytest.mark.parametrize("count", ["3", -1, 1.5, True])
def test_a_bad_count_is_refused_with_the_item_and_the_field(count):
    with pytest.raises(BadSpec, match=r"cannot read Job j: parallelism is .*whole number"):
        shape_of_wrapper(owner_of(job("j", parallelism=count)), AdmissionSettings())


@pytest.mark.parametrize("name", KINDS)
def test_a_wrong_type_anywhere_is_refused_or_left_to_the_server_and_never_crashes(name):
    (template,) = build(KINDS[name][0])
    settings = AdmissionSettings()
    for path, _ in list(paths(template))[1:]:
        for wrong in (None, 7, "text", [7], {"key": 7}):
            broken = deepcopy(template)
            dict(paths(broken))[path[:-1]][path[-1]] = wrong
            with suppress(BadSpec):
                shape_of_wrapper(owner_of(broken), settings)
                assert len(build(broken)) == 1


@cache
def schemas(file):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    crd = yaml.load(reference(f"crds/{file}.yaml").read_text(), loader)
    return {each["name"]: each["schema"]["openAPIV3Schema"] for each in crd["spec"]["versions"]}


def keeps(schema, path):
    for step in path:
        if schema.get("x-kubernetes-preserve-unknown-fields"):
            return True
        named = schema.get("properties", {}).get(step) or schema.get("additionalProperties")
        if not (schema := schema.get("items") if isinstance(step, int) else named):
            return False
    return True


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("pytorch", "kubeflow.org_pytorchjobs"),
        ("mpi v1", "kubeflow.org_mpijobs.v1"),
        ("mpi v2", "kubeflow.org_mpijobs.v2beta1"),
        ("ray cluster", "ray.io_rayclusters"),
        ("old ray cluster", "ray.io_rayclusters.v1alpha1-only"),
        ("ray job", "ray.io_rayjobs"),
        ("old ray job", "ray.io_rayjobs.v1alpha1-only"),
        ("dask cluster", "kubernetes.dask.org_daskclusters"),
        ("dask job", "kubernetes.dask.org_daskjobs"),
    ],
)
def test_the_real_crd_keeps_every_label_that_we_add(name, file):
    template, expected = KINDS[name]
    schema = schemas(file)[template["apiVersion"].partition("/")[2]]
    ours = [path for path, _ in paths(build(template)[0]["spec"], ("spec",)) if path[-1] == RUN]
    assert len(ours) == len(expected)
    assert [path for path in ours if not keeps(schema, path)] == []


def true(*types):
    return {"conditions": [{"type": type, "status": "True"} for type in types]}


def verdict(template, status):
    return workload_of(template).verdict(template | {"status": status})


@pytest.mark.parametrize(
    ("template", "success"),
    [
        (job("x"), "Complete"),
        (JOB_SET, "Completed"),
        (PYTORCH, "Succeeded"),
        (mpi("v1"), "Succeeded"),
        (mpi("v2beta1"), "Succeeded"),
    ],
)
def test_conditions_give_the_verdict_and_failure_goes_first(template, success):
    withdrawn = {"conditions": [{"type": "Failed", "status": "False"}]}
    for status in (None, {}, withdrawn, true("Created", "Running", "Restarting", "Suspended")):
        assert verdict(template, status).outcome is UNFINISHED
    assert verdict(template, true("Running", success)).outcome is SUCCEEDED
    assert verdict(template, true("Failed", success)).outcome is FAILED
    failure = {"type": "Failed", "status": "True", "reason": "Why", "message": "in words"}
    cause = verdict(template, {"conditions": [failure]}).cause
    assert cause == f"{template['kind']} x failed: Why: in words"


@pytest.mark.parametrize(
    ("template", "status", "outcome"),
    [
        (job("x"), true("FailureTarget"), FAILED),
        (job("x"), true("SuccessCriteriaMet"), UNFINISHED),
        (pod("x"), {}, UNFINISHED),
        (pod("x"), {"phase": "Unknown"}, UNFINISHED),
        (pod("x"), {"phase": "Succeeded"}, SUCCEEDED),
        (pod("x"), {"phase": "Failed"}, FAILED),
        (DASK_JOB, None, UNFINISHED),
        (DASK_JOB, {"jobStatus": "ClusterCreated"}, UNFINISHED),
        (DASK_JOB, {"jobStatus": "Successful"}, SUCCEEDED),
        (DASK_JOB, {"jobStatus": "Failed"}, FAILED),
    ],
)
def test_jobs_pods_and_dask_jobs_are_judged_by_their_own_status(template, status, outcome):
    assert verdict(template, status).outcome is outcome


@pytest.mark.parametrize(
    ("version", "deployment", "result", "outcome"),
    [
        ("v1", None, None, UNFINISHED),
        ("v1", "Running", "SUCCEEDED", UNFINISHED),
        ("v1", "Running", "FAILED", UNFINISHED),
        ("v1", "Retrying", "FAILED", UNFINISHED),
        ("v1", "Suspended", "STOPPED", UNFINISHED),
        ("v1", "Complete", "SUCCEEDED", SUCCEEDED),
        ("v1", "Complete", "STOPPED", FAILED),
        ("v1", "Complete", "FAILED", FAILED),
        ("v1", "Failed", None, FAILED),
        ("v1", "ValidationFailed", None, FAILED),
        ("v1alpha1", "Running", "RUNNING", UNFINISHED),
        ("v1alpha1", "Running", "SUCCEEDED", SUCCEEDED),
        ("v1alpha1", "Running", "FAILED", FAILED),
        ("v1alpha1", "Running", "STOPPED", FAILED),
    ],
)
def test_a_ray_job_has_ended_when_its_operator_is_done(version, deployment, result, outcome):
    status = {"jobDeploymentStatus": deployment, "jobStatus": result}
    assert verdict(ray_job(version), status).outcome is outcome


@pytest.mark.parametrize(
    ("template", "status", "state", "reason"),
    [
        (mpi("v1"), None, RunState.NEW, ""),
        (mpi("v1"), {"startTime": "2024-01-01T00:00:00Z"}, RunState.CREATED, ""),
        (mpi("v1"), true("Running", "Restarting"), RunState.RETRYING, ""),
        (DASK_JOB, {"jobStatus": "ClusterCreated"}, RunState.STARTING, ""),
        (DASK_JOB, {"jobStatus": "Paused"}, RunState.UNKNOWN, "Paused"),
        (ray_job("v1"), {"jobDeploymentStatus": "Suspending"}, RunState.SUSPENDED, "Suspending"),
        (
            ray_job("v1"),
            {"jobDeploymentStatus": "Failed", "reason": "SubmissionFailed"},
            RunState.INFRASTRUCTURE_FAILED,
            "SubmissionFailed",
        ),
    ],
)
def test_a_verdict_gives_the_state_and_the_operators_own_code(template, status, state, reason):
    found = verdict(template, status)
    assert (found.state, found.reason) == (state, reason)


@pytest.mark.parametrize("name", ["deployment", "stateful set", "ray cluster", "dask cluster"])
def test_a_kind_that_runs_until_it_is_deleted_has_no_verdict(name):
    assert workload_of(KINDS[name][0]).verdict is None


def after(**statuses):
    return [{"name": name, "status": status} for name, status in statuses.items()]


@pytest.mark.parametrize(
    ("depends_on", "stages"),
    [
        ({"a": [], "b": []}, [None, None]),
        ({"a": [], "b": after(a="Ready")}, [None, None]),
        ({"a": [], "b": after(a="Complete"), "c": after(b="Complete")}, [0, 1, 2]),
        ({"a": [], "b": after(a="Complete"), "c": after(b="Ready")}, [0, 1, 1]),
        ({"a": [], "beside": [], "b": after(a="Complete")}, [0, None, 1]),
        ({"a": [], "b": [], "c": after(a="Complete"), "d": after(b="Complete")}, [None] * 4),
    ],
)
def test_only_jobs_that_can_never_overlap_are_in_different_stages(depends_on, stages):
    template = {"spec": job("j")["spec"]}
    jobs = [{"name": n, "dependsOn": each, "template": template} for n, each in depends_on.items()]
    job_set = obj("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs)
    assert [each.stage for each in pod_sets(job_set)] == stages


@pytest.mark.parametrize(
    ("spec", "status", "remaining", "expected"),
    [
        ({"completions": 10}, {}, 4, 4),
        ({"completions": 10}, {"succeeded": 8}, 2, 1),
        ({"completions": 4}, {"failedIndexes": "0,2-3"}, 1, 1),
        ({}, {"succeeded": 1, "active": 2}, 2, 3),
        ({"completions": 10, "parallelism": 1}, {}, 1, 1),
        ({"completions": 10, "suspend": True}, {}, 0, 0),
    ],
)
def test_a_job_needs_only_the_pods_that_it_can_still_run(spec, status, remaining, expected):
    (progress,) = progress_of(job("j", **{"parallelism": 4} | spec) | {"status": status})
    assert (progress.remaining, progress.expected) == (remaining, expected)
