import pytest

from controller.errors import Invalid
from reconcilers.task import BadSpec, ErrorKind, State
from reconcilers.task.attempts import build
from reconcilers.task.plugins.dask import plugin
from tests.tasks import operators
from tests.tasks.operators import CREATED, T0, WITH_HELPER, exited, linked, waiting
from tests.tasks.paper import attempt, task

SPOT = {"key": "spot", "operator": "Exists"}
GPU = {"key": "gpu", "operator": "Exists"}


def roles(settings=None, **spec):
    """The templates of the runner, the scheduler and the workers."""
    job = build(plugin, attempt({"dask": {}, **spec}, plugin, settings=settings))["spec"]
    return job["job"], job["cluster"]["spec"]["scheduler"], job["cluster"]["spec"]["worker"]


def primary(role):
    return role["spec"]["containers"][0]


def member(component, *args, metadata=None, **options):
    metadata = {"labels": {"dask.org/component": component}, **(metadata or {})}
    return operators.pod(component.removeprefix("job-"), *args, metadata=metadata, **options)


def runner(*args, **options):
    return member("job-runner", *args, **options)


def judge(said, *pods, after=0, **status):
    return operators.judge(plugin, said and {"jobStatus": said, **status}, *pods, after=after)


@pytest.mark.parametrize(
    ("resources", "flags"),
    [
        ({"limits": {"cpu": "1500m", "memory": "1Gi"}, "requests": {"cpu": 1}}, ("2", 2**30)),
        ({"requests": {"cpu": 3, "memory": "500M"}}, ("3", 500_000_000)),
    ],
)
def test_a_worker_takes_its_threads_and_memory_from_its_limit_or_else_its_request(resources, flags):
    *_, worker = roles(dask={"workers": {"resources": resources}})
    assert primary(worker)["args"][4:] == ["--nthreads", flags[0], "--memory-limit", str(flags[1])]


def test_a_worker_with_neither_gets_no_flag_instead_of_zero():
    *_, worker = roles({"pod": {"defaultCpus": "0", "defaultMemory": "0"}})
    assert primary(worker)["args"] == ["dask", "worker", "--name", "$(DASK_WORKER_NAME)"]


@pytest.mark.parametrize(
    "block", [{}, {"scheduler": {}, "workers": {}}, {"workers": {"resources": {}}}]
)
def test_what_is_absent_means_one_worker_like_the_container(block):
    container = {"image": "example/job", "resources": {"limits": {"cpu": "3"}}}
    _, scheduler, worker = roles(dask=block, container=container)
    assert worker["replicas"] == 1
    for role in (scheduler, worker):
        assert primary(role)["image"] == "example/job"
        assert primary(role)["resources"]["limits"]["cpu"] == "3"


def test_only_the_runner_runs_the_command_and_has_its_probes():
    job, *cluster = roles(**WITH_HELPER)
    assert (primary(job)["command"], primary(job)["args"]) == (["work"], ["hard"])
    assert "readinessProbe" in primary(job)
    for role in cluster:
        assert not primary(role).keys() & {"command", "readinessProbe"}
        assert role["spec"]["containers"][1]["command"] == ["proxy"]


def test_the_cluster_is_started_by_subcommands_of_dask():
    _, scheduler, worker = roles()
    assert primary(scheduler)["args"] == ["dask", "scheduler"]
    assert primary(worker)["args"][:2] == ["dask", "worker"]


def test_a_role_gets_defaults_caps_and_tolerations_for_its_own_resources():
    settings = {"maxResources": {"cpu": "4"}, "resourceTolerations": {"nvidia.com/gpu": [GPU]}}
    workers = {"image": "example/cuda", "resources": {"limits": {"gpu": 1, "cpu": 64}}}
    *others, worker = roles({"pod": settings}, dask={"workers": workers})
    limits = primary(worker)["resources"]["limits"]
    assert limits == {"cpu": "4", "memory": "1Gi", "nvidia.com/gpu": "1"}
    assert (primary(worker)["image"], worker["spec"]["tolerations"]) == ("example/cuda", [GPU])
    for role in others:
        assert primary(role)["image"] == "example/job"
        assert not role["spec"].get("tolerations")


def test_metadata_is_on_each_role_and_not_on_the_cluster():
    job = build(plugin, attempt({"dask": {}, **WITH_HELPER}, plugin))
    assert job["spec"]["cluster"].keys() == {"spec"}
    for role in roles(**WITH_HELPER):
        assert role["metadata"].keys() == {"labels", "annotations"}
        assert role["metadata"]["labels"].items() >= {("team", "a"), ("moorage.dev/task", "train")}
        assert role["metadata"]["annotations"]["note"] == "b"


def test_the_service_is_internal_and_has_the_ports_that_the_operator_looks_for():
    _, scheduler, _ = roles()
    service, ports = scheduler["service"], {"tcp-comm": 8786, "http-dashboard": 8787}
    assert service["type"] == "ClusterIP"
    assert {p["name"]: p["port"] for p in service["ports"]} == ports
    assert {p["name"]: p["containerPort"] for p in primary(scheduler)["ports"]} == ports
    assert [p["targetPort"] for p in service["ports"]] == list(ports)
    assert roles({"dask": {"serviceType": "NodePort"}})[1]["service"]["type"] == "NodePort"


def test_only_workers_are_interruptible():
    built = roles({"pod": {"interruptibleTolerations": [SPOT]}}, interruptible=True)
    assert [role["spec"].get("tolerations") or [] for role in built] == [[], [], [SPOT]]


def test_the_runner_runs_once_and_the_cluster_suits_a_deployment():
    specs = [role["spec"] for role in roles(**WITH_HELPER)]
    assert [spec["restartPolicy"] for spec in specs] == ["Never", "Always", "Always"]
    assert [spec.get("activeDeadlineSeconds") for spec in specs] == [600, None, None]


@pytest.mark.parametrize(
    ("ports", "name"),
    [
        ([], "port-80"),
        ([{"containerPort": 80}], "port-80"),
        ([{"containerPort": 80, "name": "web"}], "web"),
    ],
)
def test_a_probe_gets_its_port_by_name_since_the_crd_refuses_a_number(ports, name):
    probe = {"httpGet": {"port": 80}}
    job, *_ = roles(container={"image": "example/job", "ports": ports, "livenessProbe": probe})
    assert primary(job)["livenessProbe"] == {"httpGet": {"port": name}}
    assert [(p["name"], p["containerPort"]) for p in primary(job)["ports"]] == [(name, 80)]


def test_a_count_out_of_range_names_its_field():
    with pytest.raises(BadSpec, match=r"spec\.dask\.workers\.replicas"):
        roles(dask={"workers": {"replicas": 0}})


@pytest.mark.parametrize(
    ("said", "state"),
    [
        (None, State.INITIALIZING),
        ("JobCreated", State.INITIALIZING),
        ("ClusterCreated", State.INITIALIZING),
        ("Running", State.RUNNING),
        ("Successful", State.SUCCESS),
        ("Failed", State.RETRYABLE_FAILURE),
        ("Novel", State.UNCHANGED),
    ],
)
def test_each_status_of_the_operator_has_its_phase(said, state):
    phase = judge(said)
    assert (phase.state, phase.logs) == (state, ())


def test_a_failure_with_no_known_cause_is_the_users():
    failure = judge("Failed").failure
    assert (failure.code, failure.kind) == ("DownstreamSystemError", ErrorKind.USER)


@pytest.mark.parametrize("said", ["Running", "Successful", "Failed"])
def test_the_link_is_to_the_runner(said):
    assert linked(judge(said, member("worker", "Running"), runner("Running"))) == ["runner"]


@pytest.mark.parametrize("said", ["Running", "Failed"])
def test_the_runner_gives_the_cause_whether_or_not_the_operator_has_noticed(said):
    phase = judge(said, runner("Failed", exited(137, "OOMKilled", "allocating")))
    assert (phase.failure.code, phase.exit.code) == ("OOMKilled", 137)
    assert "allocating" in phase.exit.log


def test_a_helper_does_not_keep_the_task_running():
    phase = judge("Running", runner("Running", exited(0, "Completed"), helper=True))
    assert phase.state is State.SUCCESS


@pytest.mark.parametrize("component", ["job-runner", "scheduler", "worker"])
def test_an_image_that_cannot_be_pulled_ends_the_attempt_after_its_grace(component):
    pods = [member(component, "Pending", waiting("ImagePullBackOff"))]
    pods += [] if component == "job-runner" else [runner("Running")]
    early = judge("ClusterCreated", *pods)
    assert (early.ended, early.recheck_at) == (False, T0 + 180)
    assert "ImagePullBackOff" in judge("ClusterCreated", *pods, after=180).failure.code


def test_a_deleted_runner_is_a_failure_of_the_system_however_it_exits():
    dying = runner("Failed", exited(143), metadata={"deletionTimestamp": CREATED})
    failure = judge("Failed", dying).failure
    assert (failure.code, failure.kind) == ("ResourceDeletedExternally", ErrorKind.SYSTEM)


@pytest.mark.parametrize(
    ("said", "pods", "status"),
    [
        ("Running", [], {"startTime": CREATED}),
        ("ClusterCreated", [member("scheduler", "Running")], {}),
    ],
)
def test_an_absent_runner_is_lost_once_the_cache_has_had_time(said, pods, status):
    early = judge(said, *pods, **status)
    assert not early.ended
    assert judge(said, *pods, after=early.recheck_at - T0, **status).failure.kind == "System"


def test_one_stuck_worker_does_not_stop_a_cluster_that_has_others():
    stuck = member("worker", "Pending", waiting("ImagePullBackOff"))
    phase = judge("Running", runner("Running"), stuck, member("worker", "Running"), after=999)
    assert phase.state is State.RUNNING


def test_a_worker_that_crashes_is_left_to_restart_and_is_reported():
    worker = member("worker", "Running", waiting("CrashLoopBackOff"), last=exited(137, "OOMKilled"))
    phase = judge("Running", runner("Running"), worker)
    assert phase.state is State.RUNNING
    assert "job-worker restarts after exit code 137 (OOMKilled)" in phase.reason


async def test_the_server_refuses_a_count_out_of_range(cluster):
    with pytest.raises(Invalid, match=r"spec\.dask\.workers\.replicas"):
        await cluster.create(task("none", dask={"workers": {"replicas": 0}}))


async def test_every_form_passes_strict_validation_by_the_real_crd(cluster):
    await cluster.install(operators.real_crd("kubernetes.dask.org_daskjobs"))
    role = {"image": "example/other", "resources": {"limits": {"gpu": 1, "cpu": 0.5}}}
    full = {"scheduler": role, "workers": role | {"replicas": 4}}
    for spec in ({"dask": {}}, {"dask": full, "interruptible": True}, {"dask": {}, **WITH_HELPER}):
        await operators.dry_run(cluster, plugin, spec)
