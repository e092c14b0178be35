"""The Ray plugin with no cluster: what it builds, and what it makes of KubeRay's answers."""

import base64
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mappers.labels import APPWRAPPER
from reconcilers.task import BadSpec, Observation, State, attempts
from reconcilers.task.plugins.ray import plugin
from reconcilers.workloads import pod_sets
from tests.tasks import kuberay
from tests.tasks.kuberay import AWKWARD, CURRENT, LEGACY, entrypoint, job_status, ray_job, ray_pod
from tests.tasks.paper import attempt

ONE_GROUP = {"workerGroups": [{"name": "a"}]}
RUNNING = {"running": {}}
KILLED = {"terminated": {"exitCode": 137, "reason": "Error"}}
STARVED = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
AT_100 = "1970-01-01T00:01:40Z"
AUTH_OFF = {"name": "RAY_AUTH_MODE", "value": "disabled"}
OWN_TOKEN = {"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
NO_IMAGE = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}


def groups(job):
    cluster = job["spec"]["rayClusterSpec"]
    return [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]


def pods(job):
    return [group["template"]["spec"] for group in groups(job)]


def by_name(items):
    return {item["name"]: item for item in items}


def observe(status, *pods, kind=CURRENT, now=0.0, lost=()):
    obj = {"metadata": {"name": "job"}, "status": status}
    current = attempt({"ray": {}}, plugin, kind=kind)
    return plugin.phase(Observation(current, obj, pods, now, lost))


def error(phase):
    return phase.failure and f"{phase.failure.kind} {phase.failure.code}"


def test_memory_variables_refer_to_memory():
    env = by_name(pods(ray_job(ONE_GROUP))[1]["containers"][0]["env"])
    names = ("CPU_REQUEST", "CPU_LIMITS", "MEMORY_REQUESTS", "MEMORY_LIMITS")
    referred = [env[name]["valueFrom"]["resourceFieldRef"]["resource"] for name in names]
    assert referred == ["requests.cpu", "limits.cpu", "requests.memory", "limits.memory"]


def test_start_parameters_are_filled_per_group_and_the_settings_stay_as_they_were():
    own = {"node-ip-address": "::1"}
    ray = {"workerGroups": [{"name": "a", "startParams": own}, {"name": "b"}]}
    defaults = {"headStartParams": {"num-cpus": "0"}, "workerStartParams": {"num-cpus": "4"}}
    current = attempt({"ray": ray}, plugin, settings={"ray": defaults})
    before = current.settings.model_dump()
    head, a, b = (group["rayStartParams"] for group in groups(attempts.build(plugin, current)))

    common = {"node-ip-address": "$MY_POD_IP", "disable-usage-stats": "true"}
    dashboard = {"include-dashboard": "true", "dashboard-host": "0.0.0.0"}
    assert head == common | dashboard | {"num-cpus": "0"}
    assert (a, b) == (common | own, common | {"num-cpus": "4"})
    assert current.settings.model_dump() == before


def test_a_missing_primary_is_a_bad_spec_and_nothing_else_is_needed():
    template = {"spec": {"containers": [{"name": "main", "image": "i", "command": ["work"]}]}}
    with pytest.raises(BadSpec, match="primaryContainer"):
        ray_job(podTemplate=template, primaryContainer="other")
    assert len(groups(ray_job({}))) == 1
    assert observe({"jobStatus": "PENDING"}, kind=LEGACY).state is State.INITIALIZING


def test_the_entrypoint_has_command_and_args_and_rays_containers_have_neither():
    container = {"image": "i", "command": ["python", "train.py"], "args": ["--lr=0.1"]}
    job = ray_job(ONE_GROUP, container=container)
    assert job["spec"]["entrypoint"] == "python train.py --lr=0.1"
    for pod in [*pods(job), job["spec"]["submitterPodTemplate"]["spec"]]:
        assert not pod["containers"][0].keys() & {"command", "args"}


def test_helpers_init_containers_and_lifecycle_are_kept_and_ray_comes_first():
    started = {"postStart": {"exec": {"command": ["warm"]}}}
    main = {"name": "main", "image": "i", "command": ["work"], "lifecycle": started}
    helper = {"name": "helper", "image": "h", "command": ["help"]}
    spec = {"containers": [helper, main], "initContainers": [{"name": "fetch", "image": "f"}]}
    head, worker = pods(ray_job(ONE_GROUP, podTemplate={"spec": spec}, primaryContainer="main"))
    for pod, role in ((head, "ray-head"), (worker, "ray-worker")):
        assert list(by_name(pod["containers"])) == [role, "helper"]
        assert pod["containers"][1]["command"] == ["help"]
        assert list(by_name(pod["initContainers"])) == ["fetch"]
    stop = {"preStop": {"exec": {"command": ["/bin/sh", "-c", "ray stop"]}}}
    assert worker["containers"][0]["lifecycle"] == started | stop


def test_workers_get_no_init_container_of_ours():
    assert not pods(ray_job(ONE_GROUP))[1].get("initContainers")


@pytest.mark.parametrize(
    ("kind", "row"),
    [(CURRENT, row) for row in kuberay.ROWS] + [(LEGACY, row) for row in kuberay.LEGACY_ROWS],
    ids=lambda value: "-".join(map(str, value[:3])) if type(value) is tuple else value.version,
)
def test_every_status_has_its_phase(kind, row):
    *status, state, expected = row
    phase = observe(job_status(*status), kind=kind)
    assert (phase.state, error(phase)) == (State[state], expected)
    if phase.failed:
        assert phase.failure.message.endswith(": because")
    if phase.state is State.UNCHANGED:
        assert status[0] in phase.reason


@pytest.mark.parametrize("status", [("Running", "RUNNING"), ("Failed", "FAILED", "AppFailed")])
def test_a_head_that_died_gives_the_cause(status):
    starved = ray_pod("head", "Failed", STARVED)
    assert error(observe(job_status(*status), starved)) == "User OOMKilled"
    target = {"type": "DisruptionTarget", "status": "True"}
    evicted = ray_pod("head", "Failed", KILLED, conditions=[target], deletionTimestamp="now")
    assert error(observe(job_status(*status), evicted)) == "System Interrupted"


def test_kuberay_is_told_not_to_replace_the_head():
    annotations = ray_job(annotations={"note": "b"})["metadata"]["annotations"]
    assert annotations["ray.io/disable-provisioned-head-restart"] == "true"
    assert annotations["note"] == "b"


def deleted_by_kuberay(role, phase, state):
    """It may do so before the pod's phase shows the container's exit."""
    grace = 30 if phase == "Running" else 0
    pod = ray_pod(role, phase, state, deletionTimestamp=AT_100, deletionGracePeriodSeconds=grace)
    pod["spec"]["restartPolicy"] = "Never"
    return pod


@pytest.mark.parametrize("stage", ["Running", "Failed"])
@pytest.mark.parametrize("successors", [[], [ray_pod("head", "Running", RUNNING, name="new")]])
def test_a_dead_head_that_is_gone_ends_the_attempt_and_keeps_its_oom(successors, stage):
    dead = deleted_by_kuberay("head", stage, STARVED)
    phase = observe(job_status("Running", "RUNNING"), *successors, lost=[dead])
    assert (error(phase), phase.exit.pod, phase.exit.code) == ("User OOMKilled", "head", 137)


def test_a_head_that_is_deleted_ends_the_attempt_unless_kuberay_is_cleaning_up():
    lost = [ray_pod("head", "Running", RUNNING, deletionTimestamp=AT_100)]
    running, failed = job_status("Running", "RUNNING"), job_status("Failed", "FAILED")
    assert error(observe(running, lost=lost)) == "System ResourceDeletedExternally"
    assert error(observe(failed, lost=lost)) == "User TaskFailedWithError"
    submitter = ray_pod("job-submitter", "Succeeded", {"terminated": {"exitCode": 0}})
    assert observe(running, submitter, lost=lost).state is State.RUNNING


@pytest.mark.parametrize("stage", ["Running", "Failed"])
def test_a_dead_worker_explains_only_a_failure_that_soon_follows(stage):
    killed = {"terminated": KILLED["terminated"] | {"finishedAt": AT_100}}
    lost = [deleted_by_kuberay("worker", stage, killed)]
    failed = job_status("Failed", "FAILED", "AppFailed")
    soon = observe(failed, lost=lost, now=110)
    assert error(soon) == "System Interrupted"
    assert "pod worker: container ray-worker exited with code 137" in soon.failure.message
    assert error(observe(failed, lost=lost, now=1000)) == "User TaskFailedWithError"
    assert observe(job_status("Running", "RUNNING"), lost=lost, now=110).state is State.RUNNING


@pytest.mark.parametrize("order", [1, -1])
def test_of_several_dead_workers_the_last_is_the_cause(order):
    def dead(name, code, at):
        state = {"terminated": {"exitCode": code, "reason": "Error", "finishedAt": at}}
        return ray_pod("worker", "Failed", state, name=name)

    lost = [dead("survived", 1, "1970-01-01T00:00:30Z"), dead("fatal", 137, AT_100)][::order]
    phase = observe(job_status("Failed", "FAILED", "AppFailed"), lost=lost, now=110)
    assert (error(phase), phase.exit.pod) == ("System Interrupted", "fatal")


def test_a_worker_that_the_cleanup_stopped_explains_nothing():
    killed = {"terminated": KILLED["terminated"] | {"finishedAt": AT_100}}
    before, after = (deleted_by_kuberay("worker", "Running", state) for state in (RUNNING, killed))
    phase = observe(job_status("Failed", "FAILED", "AppFailed"), after, lost=[before], now=110)
    assert error(phase) == "User TaskFailedWithError"


def test_kuberays_grace_period_is_the_users_failure_only_if_the_program_ended():
    status = job_status("Failed", "FAILED", kuberay.GRACE_EXCEEDED)
    never_ended, ended = {"startTime": AT_100}, {"startTime": AT_100, "endTime": AT_100}
    assert observe(status | {"rayJobInfo": never_ended}).failure.kind == "System"
    assert observe(status | {"rayJobInfo": ended}).failure.kind == "User"


@pytest.mark.parametrize("role", ["head", "worker", "job-submitter"])
def test_a_pod_that_cannot_start_fails_the_attempt_after_its_grace_period(role):
    seen = job_status("Initializing"), ray_pod(role, "Pending", NO_IMAGE)
    early = observe(*seen)
    assert early.state is State.INITIALIZING
    assert "no such image" in early.reason
    assert "ImagePullBackOff" in error(observe(*seen, now=early.recheck_at))


def test_the_shutdown_of_the_cluster_does_not_change_the_verdict():
    head = ray_pod("head", "Failed", KILLED, deletionTimestamp="now")
    assert error(observe(job_status("Failed", "FAILED"), head)) == "User TaskFailedWithError"
    dead = ray_pod("head", "Failed", KILLED)
    assert observe(job_status("Running", "SUCCEEDED"), dead).state is State.RUNNING
    assert observe(job_status("Complete", "SUCCEEDED"), dead).state is State.SUCCESS


def test_a_running_job_outlives_its_workers_and_submitters():
    lost = [ray_pod(role, "Failed", KILLED) for role in ("worker", "job-submitter")]
    late = ray_pod("worker", "Pending", NO_IMAGE)
    assert observe(job_status("Running", "RUNNING"), *lost, late, now=1e6).state is State.RUNNING


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({}, (2, 2, 2)),
        ({"minReplicas": 0, "maxReplicas": 5}, (0, 2, 5)),
        ({"minReplicas": 3}, (2, 2, 2)),
        ({"maxReplicas": 1}, (2, 2, 2)),
    ],
)
def test_a_minimum_of_zero_is_kept_and_the_range_holds_the_replicas(bounds, expected):
    group = groups(ray_job({"workerGroups": [{"name": "a", "replicas": 2, **bounds}]}))[1]
    assert (group["minReplicas"], group["replicas"], group["maxReplicas"]) == expected


def test_the_dashboard_is_not_exposed():
    (head,) = groups(ray_job())
    assert head["serviceType"] == "ClusterIP"
    assert not head.get("enableIngress")


def test_the_cluster_goes_when_the_job_ends():
    spec = ray_job()["spec"]
    assert (spec["shutdownAfterJobFinishes"], spec["ttlSecondsAfterFinished"]) == (True, 0)
    kept = {"ray": {"shutdownAfterJobFinishes": False, "ttlSecondsAfterFinished": 60}}
    assert "ttlSecondsAfterFinished" not in ray_job(settings=kept)["spec"]


def test_default_metadata_reaches_every_pod_and_links_name_the_head():
    defaults = {"pod": {"defaultLabels": {"team": "a"}, "defaultAnnotations": {"note": "b"}}}
    sets = pod_sets(ray_job(ONE_GROUP, settings=defaults))
    metadata = [each.template["metadata"] for each in sets]
    assert [(m["labels"]["team"], m["annotations"]["note"]) for m in metadata] == [("a", "b")] * 3

    status = job_status("Running", "RUNNING", rayClusterStatus={"head": {"podName": "head"}})
    others = (ray_pod(role, "Running", RUNNING) for role in ("worker", "job-submitter"))
    logs = observe(status, ray_pod("head", "Running", RUNNING, labels={}), *others).logs
    linked = [(log.pod["metadata"]["name"], log.container) for log in logs]
    assert linked == [("head", "ray-head"), ("job-submitter", "ray-job-submitter")]


@pytest.mark.parametrize("kind", [CURRENT, LEGACY], ids=lambda kind: kind.version)
def test_the_submitter_can_pull_the_image_and_reserves_no_gpu(kind):
    main = {"name": "m", "image": "i", "command": ["work"], "resources": {"limits": {"gpu": 8}}}
    shared = {
        "imagePullSecrets": [{"name": "key"}],
        "tolerations": [{"operator": "Exists"}],
        "serviceAccountName": "own",
    }
    template = {"spec": {"containers": [main], **shared}}
    job = ray_job(podTemplate=template, primaryContainer="m", kind=kind)
    pod = job["spec"]["submitterPodTemplate"]["spec"]
    (container,) = pod.pop("containers")
    assert pod == shared | {"restartPolicy": "Never"}
    assert container["image"] == "i"
    assert container["resources"]["limits"] == {"cpu": "1", "memory": "1Gi"}


def with_env(*env):
    return {"image": "i", "command": ["work"], "env": [*env, {"name": "A", "value": "b"}]}


def auth_variables(job):
    """Of the head, each worker group and the submitter."""
    specs = [*pods(job), job["spec"]["submitterPodTemplate"]["spec"]]
    envs = (spec["containers"][0].get("env", ()) for spec in specs)
    return [[each for each in env if each["name"].startswith("RAY_AUTH")] for env in envs]


@pytest.mark.parametrize("env", [[], [OWN_TOKEN, {"name": "RAY_AUTH_MODE", "value": "token"}]])
def test_by_default_the_cluster_demands_a_token_that_kuberay_knows(env):
    job = ray_job(ONE_GROUP, container=with_env(*env))
    cluster = job["spec"]["rayClusterSpec"]
    assert (cluster["authOptions"], cluster["rayVersion"]) == ({"mode": "token"}, "2.52.0")
    assert auth_variables(job) == [[]] * 3  # KubeRay would leave ours in place of its own


def test_auth_options_may_name_a_secret_and_the_version_is_passed_on():
    job = ray_job({"authOptions": {"secretName": "own"}, "version": "2.61.0"})
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token", "secretName": "own"}
    assert cluster["rayVersion"] == "2.61.0"


@pytest.mark.parametrize(
    ("block", "env"),
    [({"authOptions": {"mode": "disabled"}}, []), ({"version": "2.9.0"}, []), ({}, [AUTH_OFF])],
    ids=["option", "old-ray", "variable"],
)
def test_with_no_token_every_pod_is_told_so(block, env):
    job = ray_job(ONE_GROUP | block, container=with_env(*env))
    assert "authOptions" not in job["spec"]["rayClusterSpec"]
    assert auth_variables(job) == [[AUTH_OFF]] * 3


def test_under_a_legacy_operator_the_submitter_gets_the_heads_token_and_no_other_variable():
    spec = ray_job(container=with_env(OWN_TOKEN), kind=LEGACY)["spec"]
    assert "authOptions" not in spec["rayClusterSpec"]
    assert spec["submitterPodTemplate"]["spec"]["containers"][0]["env"] == [OWN_TOKEN]


def test_the_runtime_environment_takes_the_form_that_the_operator_reads():
    env = {"pip": ["numpy"], "env_vars": {"A": "on", "B": "1e3", "C": "🚀"}}
    current, legacy = (ray_job({"runtimeEnv": env}, kind=k)["spec"] for k in (CURRENT, LEGACY))
    assert yaml.safe_load(current["runtimeEnvYAML"]) == env
    assert json.loads(base64.b64decode(legacy["runtimeEnv"])) == env


def test_each_group_has_its_own_image_resources_and_overlay():
    job = ray_job(kuberay.EVERYTHING)
    head, cpu, gpu = rays = [pod["containers"][0] for pod in pods(job)]
    assert [ray["image"] for ray in rays] == ["example/head", "example/job", "example/job"]
    assert head["resources"]["limits"]["memory"] == "2Gi"
    assert ["nvidia.com/gpu" in ray["resources"]["limits"] for ray in rays] == [False, False, True]
    assert by_name(gpu["env"]).keys() - by_name(cpu["env"]).keys() == {"NCCL_DEBUG"}
    assert list(by_name(pods(job)[2]["containers"])) == ["ray-worker", "exporter"]
    assert [pod.get("nodeSelector") for pod in pods(job)] == [None, None, {"pool": "gpu"}]
    assert groups(job)[2]["template"]["metadata"]["labels"]["pool"] == "gpu"
    assert job["spec"]["rayClusterSpec"]["enableInTreeAutoscaling"] is True


def test_resources_in_an_overlay_are_capped_and_bring_their_tolerations():
    ray = {"name": "ray-head", "resources": {"limits": {"cpu": 64, "gpu": 1}}}
    gpu, own = {"key": "gpu", "operator": "Exists"}, {"key": "own", "operator": "Exists"}
    rules = {"maxResources": {"cpu": "8"}, "resourceTolerations": {"nvidia.com/gpu": [gpu]}}
    head = {"podTemplate": {"spec": {"containers": [ray], "tolerations": [own]}}}
    (pod,) = pods(ray_job({"head": head}, settings={"pod": rules}))
    limits = pod["containers"][0]["resources"]["limits"]
    assert (limits["cpu"], limits["nvidia.com/gpu"]) == ("8", "1")
    assert pod["tolerations"] == [gpu, own]


def test_an_overlay_cannot_escape_the_rules_for_the_tasks_own_pod():
    on_demand = {"key": "spot", "operator": "DoesNotExist"}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    helper = {"name": "helper", "image": "h", "resources": {"limits": {"cpu": 64}}}
    overlay = {
        "metadata": {"labels": {APPWRAPPER: "someone-else"}},
        "spec": {
            "containers": [helper, {"name": "ray-head", "command": ["sleep"]}],
            "affinity": {"nodeAffinity": {required: terms}},
        },
    }
    rules = {"maxResources": {"cpu": "8"}, "nonInterruptibleNodeSelectorRequirement": on_demand}
    job = ray_job({"head": {"podTemplate": overlay}}, settings={"pod": rules})
    (pod,) = pods(job)
    assert APPWRAPPER not in groups(job)[0]["template"]["metadata"]["labels"]
    assert "command" not in pod["containers"][0]
    assert pod["containers"][1]["resources"]["limits"]["cpu"] == "8"
    (term,) = pod["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    assert [each["key"] for each in term["matchExpressions"]] == ["zone", "spot"]


def test_an_overlay_replaces_a_volume_or_variable_whole():
    volume = {"name": "data", "configMap": {"name": "c"}}
    variable = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    spec = {"volumes": [volume], "containers": [{"name": "ray-head", "env": [variable]}]}
    container = {"image": "i", "command": ["work"], "env": [{"name": "A", "value": "b"}]}
    under = {"container": container, "volumes": [{"name": "data", "emptyDir": {}}]}
    (pod,) = pods(ray_job({"head": {"podTemplate": {"spec": spec}}}, **under))
    assert pod["volumes"] == [volume]
    assert by_name(pod["containers"][0]["env"])["A"] == variable


def test_rays_ports_follow_its_parameters_and_are_listed_once():
    ports = [{"name": "ui", "containerPort": 9000}, {"name": "metrics", "containerPort": 8080}]
    container = {"image": "i", "command": ["work"], "ports": ports}
    job = ray_job({"head": {"startParams": {"dashboard-port": "9000"}}}, container=container)
    listed = {p["name"]: p["containerPort"] for p in pods(job)[0]["containers"][0]["ports"]}
    assert listed == {"metrics": 8080, "redis": 6379, "head": 10001, "dashboard": 9000}


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"containers": {}}, r"spec\.containers: write a list"),
        ({"containers": [{"image": "i"}]}, r"containers\[0\]: write a mapping with a name"),
        ({"containers": [{"name": "ray-head", "env": "A=b"}]}, "env: .* is not a list"),
        ({"containers": [{"name": "ray-head", "resources": 2}]}, "resources: 2 is not a mapping"),
        ({"containers": [{"name": "ray-head", "ports": [80]}]}, r"ports\[0\]: 80 is not"),
    ],
)
def test_a_malformed_overlay_is_named(spec, problem):
    with pytest.raises(BadSpec, match=rf"spec\.ray\.head.*{problem}"):
        ray_job({"head": {"podTemplate": {"spec": spec}}})


@pytest.mark.parametrize(
    ("argv", "problem"),
    [([], "no command"), (["work", "\0"], "NUL"), (["work", "x" * 2**17], "in a file")],
    ids=["none", "nul", "long"],
)
def test_a_command_that_cannot_reach_the_program_is_a_bad_spec(argv, problem):
    with pytest.raises(BadSpec, match=problem):
        entrypoint(argv)


def shell(program, script, **options):
    env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]), "LC_ALL": "C"}
    command = [program, "-c", script]
    return subprocess.run(command, env=env, capture_output=True, check=True, **options).stdout


def split(output):
    return output.decode().split("\0")[:-1]


WORDS = st.one_of(
    st.from_regex(r"[a-z0-9_@%+=:,./-]+\n?", fullmatch=True),
    st.sampled_from(AWKWARD),
    st.text(st.characters(codec="utf-8", exclude_characters="\0{")),  # `{{` is a placeholder
)


@pytest.fixture(scope="module")
def reporter(tmp_path_factory):
    path = tmp_path_factory.mktemp("ray") / "report"
    path.write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    path.chmod(0o755)
    return str(path)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(words=st.lists(WORDS, min_size=1, max_size=4))
@example(words=AWKWARD)
def test_words_arrive_intact_by_every_route_that_an_operator_takes(reporter, words):
    text = entrypoint([reporter, *words])
    script = kuberay.through_kubelet(f"{reporter} {text}", {"HOME": "/home/ray"})
    submitted = split(shell("bash", script))
    assert shlex.split(text) == submitted  # older operators split it themselves
    assert split(shell("sh", subprocess.list2cmdline(submitted))) == words
    assert split(shell("sh", text)) == words


@pytest.mark.parametrize(
    ("written", "received"),
    [
        ('{"widget": 1}', '{"widget": 1}'),
        ('{"a":1,"b":2}', '{"a":1,"b":2}'),
        ("""'{"widget": 1}'""", '{"widget": 1}'),
        (r'''"{\"widget\": 1}"''', '{"widget": 1}'),
        ("$MY_POD_IP", "10.0.0.7"),
        ("${MY_POD_IP}:80", "10.0.0.7:80"),
        *((word, word) for word in ("it's", "a b;c", "$(MY_POD_IP)", "`id`", '"`id`"', "*", "")),
    ],
)
def test_a_start_parameter_reaches_ray_as_one_word(reporter, written, received):
    group = {"startParams": {"resources": written}}
    job = ray_job({"head": group, "workerGroups": [{"name": "a", **group}]})
    for each in groups(job):
        line = f"{reporter} --resources={each['rayStartParams']['resources']} --block"
        script = kuberay.through_kubelet(line, {"MY_POD_IP": "10.0.0.7"})
        words = split(shell("bash", f"MY_POD_IP=10.0.0.7; {script}"))
        assert words == [f"--resources={received}", "--block"]


def test_a_start_parameter_whose_name_is_no_option_is_a_bad_spec():
    with pytest.raises(BadSpec, match="'--num-cpus' is no option"):
        ray_job({"head": {"startParams": {"--num-cpus": "1"}}})


@pytest.mark.parametrize("program", ["echo", "if", "exit", "A=b"])
def test_the_first_word_is_a_program_and_never_the_shells_own(program, tmp_path):
    (tmp_path / program).write_text("#!/bin/sh\necho ran\n")
    (tmp_path / program).chmod(0o755)
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    assert shell("sh", f"PATH=.:$PATH; {entrypoint([program])}", cwd=tmp_path) == b"ran\n"


def test_rays_variables_replace_the_users_and_only_a_groups_own_probes_stay():
    program, own = ({"tcpSocket": {"port": port}} for port in (8080, 52365))
    env = [{"name": name, "value": "x"} for name in ("MY_POD_IP", "TYPE")]
    container = {"image": "job", "command": ["work"], "env": env, "livenessProbe": program}
    overlay = {"spec": {"containers": [{"name": "ray-worker", "livenessProbe": own}]}}
    block = {"workerGroups": [{"name": "a"}, {"name": "b", "podTemplate": overlay}]}
    job = attempts.build(plugin, attempt({"container": container, "ray": block}, plugin))
    rays = [pod["containers"][0] for pod in pods(job)]
    assert [ray.get("livenessProbe") for ray in rays] == [None, None, own]
    assert all(len(by_name(ray["env"])) == len(ray["env"]) for ray in rays)
