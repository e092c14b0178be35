"""What `status` and `logs` make of stored objects, with no cluster."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.errors import Error
from controller.testing import Node
from mappers import labels
from moorage._jobs import gpus
from moorage._jobs.detail import detail, progress
from moorage._jobs.exec import running_container
from moorage._jobs.filters import JobFilter
from moorage._jobs.folding import fold_alike
from moorage._jobs.kinds import view_of
from moorage._jobs.lines import short_duration, text_of
from moorage._jobs.pods import LogSelection, choose, pods_of
from moorage._jobs.queue_table import Team, queue_table
from moorage._jobs.reports import Reports
from moorage._jobs.screen import Screen
from moorage._jobs.status import ChangePrinter
from moorage._jobs.table import grouped_table, in_order, table
from moorage._render import read, render
from moorage._render.documents import Document
from moorage._samples import sample
from moorage.settings import Settings
from reconcilers.times import seconds
from reconcilers.workloads import pod_sets

THEN = "2025-01-01T00:00:00Z"
NOW = seconds(THEN) + 300
HOSTILE = "[red]x[/]\x1b[2J\x9b1m\u202e\rforged"


def job(name, kind="Task", *, priority=0, created=THEN, deleting=False, **status):
    metadata = {"name": name, "namespace": "team", "uid": name, "creationTimestamp": created}
    if deleting:
        metadata["deletionTimestamp"] = THEN
    spec = {"priority": priority}
    return view_of({"kind": kind, "metadata": metadata, "spec": spec, "status": status})


def pod(name, marks=None, *, node="node", gpu=0, containers=("main",), **status):
    resources = {"limits": {"nvidia.com/gpu": str(gpu)}}
    spec = {
        "nodeName": node,
        "containers": [{"name": c, "resources": resources} for c in containers],
    }
    return {"metadata": {"name": name, "labels": marks or {}}, "spec": spec, "status": status}


def texts(lines):
    """With single spaces, so that a test does not depend on the widths of columns."""
    return [" ".join(text_of(line).split()) for line in lines]


def test_both_kinds_share_one_queue_in_the_order_of_the_report():
    pending = [{"type": "Pending", "status": "True", "message": "needs room"}]
    jobs = [
        job("late", phase="Queued", message="needs a GPU", created="2025-01-01T00:04:30Z"),
        job("early", "AppWrapper", state="Pending", conditions=pending),
        job("urgent", phase="Queued", priority=5, created="2025-01-01T00:04:59Z"),
        job("placed", phase="Queued", step="created", message="Scheduling", priority=9),
        job("done", "AppWrapper", state="Completed"),
    ]
    waiting = [
        {"kind": "Task", "name": "placed", "position": 1, "priority": 9},
        {"kind": "AppWrapper", "name": "early", "position": 7, "priority": 0},
        {"kind": "Task", "name": "urgent", "position": 424, "priority": 2, "behind": "Task/x"},
    ]
    waiting[1]["estimatedStart"] = "2025-01-01T00:49:50Z"
    waiting[2]["estimatedStart"] = THEN
    reports = Reports([{"metadata": {"namespace": "team"}, "waiting": waiting}])
    assert texts(table(in_order(jobs, reports), NOW, namespaces=False, reports=reports)) == [
        "NAME KIND STATE POSITION PRIORITY GPUS START AGE REASON",
        "done AppWrapper Completed - 0 0 - 5m",
        "placed Task Queued - 9 0 - 5m Scheduling",
        "early AppWrapper Pending 7 0 0 ~45m 5m needs room",
        "urgent Task Queued 424 2 0 due 1s (behind Task/x)",
        "late Task Queued ? 0 0 ? 30s needs a GPU",
    ]
    assert reports.footnotes(jobs) == ["No position for 1 job: not in the manager's report yet"]


TWO = {"resources": {"limits": {"gpu": 2}}}
ONE = {"resources": {"requests": {"nvidia.com/gpu": "1"}}}


@pytest.mark.parametrize(
    "block",
    [
        {},
        {"pytorch": {"nodes": 3}},
        {"mpi": {}},
        {"mpi": {"workers": {"replicas": 3}}},
        {"mpi": {"workers": {"replicas": 3, **ONE}}},
        {"dask": {"workers": {"replicas": 3}}},
        {"dask": {"scheduler": {"resources": {"limits": {"cpu": 1}}}, "workers": ONE}},
        {"ray": {"workerGroups": [{"name": "a", "replicas": 3, "maxReplicas": 9}]}},
        {"ray": {"head": ONE, "workerGroups": [{"name": "a"}, {"name": "b", **ONE}]}},
        {"dask": {"scheduler": {"resources": {}}}},
    ],
)
@pytest.mark.parametrize("has_sidecar", [False, True])
def test_a_task_s_gpus_are_those_of_the_pods_that_it_would_create(block, has_sidecar):
    main = {"name": "main", "image": "job", "command": ["run"], **TWO}
    spec = {"container": main}
    if has_sidecar:
        containers = [main | ONE, {"name": "side", "image": "job", **ONE}]
        spec = {"podTemplate": {"spec": {"containers": containers}}, "primaryContainer": "main"}
    obj = job("a").obj | {"apiVersion": "moorage.dev/v1alpha1", "spec": spec | block}
    objects, _ = render([Document(obj, {(): "test"})], Settings())
    (built,) = (each for each in objects if each["kind"] != "Service")
    wanted = sum(each.count * gpus.of_pod(each.template) for each in pod_sets(built))
    assert view_of(obj).gpus == str(wanted)


def test_gpus_are_counted_for_a_gang_and_a_member_and_never_raise():
    gang = read(str(sample("gang")))[0].obj | {"metadata": job("a").metadata}
    (item,) = gang["spec"]["resources"]["GenericItems"]
    item["generictemplate"]["spec"]["template"]["spec"]["containers"][0] |= ONE
    assert view_of(gang).gpus == "3"
    item["generictemplate"]["spec"] = "nonsense"
    assert view_of(gang).gpus == "?"
    array = job("a").obj | {"spec": {"container": TWO, "array": {"size": 9}}}
    assert view_of(array).gpus == "2/member"


@given(*[st.sampled_from([0, 1, 7, 99_000])] * 2)
def test_a_queue_s_bar_has_one_width_and_hides_no_borrowing(used, guarantee):
    quota = {"resource": "cpu", "used": used, "guarantee": guarantee}
    bar = text_of(queue_table([Team("a", {"quotas": [quota]})])[1]).split("[")[1].split("]")[0]
    assert len(bar) == 20
    assert ["+" in bar, "." in bar] == [used > guarantee, used < guarantee]


def test_a_queue_fits_a_narrow_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("COLUMNS", "45")
    monkeypatch.setenv("LINES", "20")
    quota = {"resource": "nvidia.com/gpu", "used": "20", "guarantee": "16", "limit": "24"}
    team = Team("vision", {"share": 0.3, "quotas": [quota]}, ["a", "b"], ["a problem " * 9])
    Screen(out := Terminal()).print(queue_table([team]))
    assert max(map(len, out.getvalue().splitlines())) <= 45


def test_a_job_that_no_manager_has_seen_says_so():
    _, row = texts(table([job("a")], NOW, namespaces=True))
    assert row.startswith("team a Task New 5m no manager has seen it")


@pytest.mark.parametrize(
    ("age", "text"), [(-3, "0s"), (119, "119s"), (120, "2m"), (7200, "2h"), (10**6, "11d")]
)
def test_an_age_is_short_and_never_negative(age, text):
    assert short_duration(age) == text


def test_a_failed_task_shows_its_attempts_its_error_and_the_end_of_its_log():
    error = {"code": "OOMKilled", "kind": "User", "message": "raise the limit"}
    attempt = {"number": 0, "startTime": THEN, "endTime": "2025-01-01T00:01:00Z", "node": "n1"}
    attempt |= {"exitCode": 137, "error": error, "log": "\n".join(map(str, range(100)))}
    links = [{"name": "Logs", "uri": "https://logs.example/a"}]
    lines = texts(
        detail(job("a", phase="Failed", error=error, attempts=[attempt], logs=links), [], NOW)
    )
    assert {"0 5m ago 60s n1 137 OOMKilled", "OOMKilled: raise the limit", "99"} <= set(lines)
    assert "Logs https://logs.example/a" in lines
    assert "50" not in lines


def test_a_task_shows_its_outputs():
    outputs = {"uri": "s3://b/outputs.pb", "values": {"o0": "42", "model": '"resn...'}}
    lines = texts(detail(job("a", phase="Succeeded", outputs=outputs), [], NOW))
    assert lines[-4:] == ["Outputs", "o0 42", 'model "resn...', "Stored in s3://b/outputs.pb"]


@given(*[st.sampled_from([0, 1, 7, 99_000])] * 4)
def test_a_bar_has_one_width_and_hides_no_failure(succeeded, failed, active, waiting):
    counts = {"succeeded": succeeded, "failed": failed, "active": active, "aborted": 0}
    array = counts | {"total": sum(counts.values()) + waiting or 1}
    bar = text_of(progress(array)).partition(" ")[0]
    assert len(bar) == 32
    assert ["#" in bar, "x" in bar, ">" in bar] == [succeeded > 0, failed > 0, active > 0]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("file", [io.StringIO, Terminal])
def test_a_jobs_text_is_neither_markup_nor_an_escape(file, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")  # so that any escape would be the job's
    error = {"code": HOSTILE, "message": HOSTILE}
    hostile = job(
        "a",
        phase=HOSTILE,
        message=HOSTILE,
        error=error,
        attempts=[{"number": 0, "endTime": THEN, "error": error, "log": HOSTILE}],
        logs=[{"name": HOSTILE, "uri": HOSTILE}],
        outputs={"uri": HOSTILE, "values": {HOSTILE: HOSTILE}},
    )
    lines = detail(hostile, [], NOW) + table([hostile], NOW, namespaces=True, reports=Reports())
    Screen(out := file()).print(lines)
    assert out.getvalue().replace("\n", "").isprintable()
    assert r"[red]x[/]\x1b[2J" in out.getvalue()
    assert "\nforged" not in out.getvalue()


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_is_turned_off(no_color, coloured, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    Screen(out := Terminal()).print(detail(job("a", phase="Failed"), [], NOW))
    assert ("\x1b[31m" in out.getvalue()) == coloured


def test_free_gpus_are_those_of_nodes_that_take_pods():
    nodes = [Node(name, gpus=8).manifest() for name in ("a", "b", "cordoned")]
    nodes[2]["spec"]["unschedulable"] = True
    pods = [pod("p", node="a", gpu=6), pod("q", node="cordoned", gpu=1), pod("r", gpu="1e400")]
    assert gpus.in_cluster(nodes, pods) == "GPUs: 7 used, 10 free (at most 8 on one node)"


def test_a_tenant_is_told_of_gpus_what_it_may_see():
    key, pods = "requests.nvidia.com/gpu", [pod("p", gpu=3)]
    quota = {"metadata": {"name": "q"}, "status": {"hard": {key: "4"}, "used": {key: "3"}}}
    assert gpus.in_namespace("team", pods, [quota]) == "GPUs: 3 used in team, 1 free in its quota q"
    assert gpus.in_namespace("team", pods, []).startswith("GPUs: 3 used in team; you may not see")
    assert gpus.in_namespace("team", [pod("p")], []) == ""


@pytest.mark.parametrize(
    ("selection", "chosen"),
    [
        (LogSelection(), ["head-1/main", "worker-1/main"]),
        (LogSelection(attempt=0), ["head-0/main"]),
        (LogSelection(role="worker"), ["worker-1/main"]),
        (LogSelection(role="proxy"), ["head-1/proxy"]),
        (LogSelection(index=3), []),
    ],
)
def test_logs_are_of_the_latest_attempt_unless_flags_choose(selection, chosen):
    def member(role, attempt, uid="a", **options):
        marks = {labels.ATTEMPT: str(attempt), labels.RUN: labels.run_id(uid, attempt)}
        return pod(f"{role}-{attempt}", marks | {"ray.io/node-type": role}, **options)

    objects = [member("worker", 1), member("head", 1, containers=("main", "proxy"))]
    objects += member("head", 0), member("head", 7, uid="an earlier job of that name")
    found = choose(pods_of(job("a"), objects), selection)
    assert [f"{each.name}/{container}" for each, container in found] == chosen


def test_the_log_of_a_pod_that_never_started_is_that_of_its_failed_init_container():
    ended = [{"name": "fetch", "state": {"terminated": {"exitCode": 1}}}]
    broken = pod("p", phase="Failed", initContainerStatuses=ended)
    broken["spec"]["initContainers"] = [{"name": "fetch"}]
    assert [each.container for each in pods_of(job("a"), [broken])] == ["fetch"]


def test_a_hub_names_the_spoke_and_a_copy_there_finds_its_pods():
    status = {"state": "Running", "attempt": 1, "cluster": "east", "originUid": "original"}
    original, copy = (job(name, "AppWrapper", **status) for name in ("original", "copy"))
    assert "Cluster east" in texts(detail(original, [], NOW))
    assert "Cluster east" not in texts(detail(copy, [], NOW))
    assert copy.owns(pod("p", {labels.RUN: labels.run_id("original", 1)}))
    assert not copy.owns(pod("p", {labels.RUN: labels.run_id("earlier", 1)}))


def test_a_deletion_that_waits_for_a_spoke_says_so():
    down = [{"type": "ClusterDown", "status": "True", "message": "the cluster east is down"}]
    deleted = job("a", "AppWrapper", state="Running", conditions=down, deleting=True)
    assert deleted.summary.message == "being deleted, but the cluster east is down"


@pytest.mark.parametrize(("kind", "key"), [("Task", "phase"), ("AppWrapper", "state")])
def test_a_watch_in_a_pipe_says_once_that_a_job_was_deleted(kind, key):
    first = job("first", kind, message="needs room", deleting=True, **{key: "Pending"})
    second, pipe = job("second", phase="Queued"), io.StringIO()
    changes = ChangePrinter(Screen(pipe), namespaces=False)
    for jobs in ([first, second], [second], [second], []):
        changes.update(jobs, Reports())
    rows = [line.split() for line in pipe.getvalue().splitlines()[3:]]
    assert [row[:4] + row[8:] for row in rows] == [
        ["first", kind, "Deleted", "-"],
        ["second", "Task", "Deleted", "-"],
    ]


def test_a_watch_with_a_filter_shows_the_state_in_which_a_job_leaves_it():
    changes, wanted = ChangePrinter(Screen(pipe := io.StringIO()), namespaces=False), "running"
    for phase in "Queued", "Running", "Failed", "Failed":
        changes.update([job("a", phase=phase)], wanted=JobFilter.of(None, wanted))
    assert [line.split()[2] for line in pipe.getvalue().splitlines()[1:]] == ["Running", "Failed"]


def test_a_state_is_chosen_in_the_words_of_either_kind():
    jobs = [job("a", phase="Succeeded"), job("b", "AppWrapper", state="Completed"), job("c")]
    for states in "succeeded", ["Failed, COMPLETED"]:
        assert JobFilter.of(None, states).apply(jobs) == jobs[:2]


def test_alike_jobs_share_a_line_and_one_that_differs_is_never_hidden():
    def failed(number, why="exited with code 1"):
        return job(f"lr-{number}", phase="Failed", message=f"the pod lr-{number}-x7k {why}")

    jobs = [*map(failed, range(300)), failed(300, "exited with code 137"), failed(301, "was lost")]
    jobs += [job(f"{name}-{n}", phase="Queued") for n in range(20) for name in ("lr", "eval")][:-1]
    _, *rows = texts(grouped_table(fold_alike(jobs, NOW), NOW, namespaces=False, reports=None))
    assert rows == [
        "lr-* (300 jobs) Task Failed 5m the pod lr-0-x7k exited with code 1",
        "lr-300 Task Failed 5m the pod lr-300-x7k exited with code 137",
        "lr-301 Task Failed 5m the pod lr-301-x7k was lost",
        "lr-* (20 jobs) Task Queued 5m",
        *(f"eval-{n} Task Queued 5m" for n in range(19)),
    ]


def test_a_task_says_what_became_of_a_raised_timeout():
    refused = {"type": "TimeoutExtended", "status": "False", "message": "the room is reserved"}
    lines = texts(detail(job("a", phase="Running", conditions=[refused]), [], NOW))
    assert "Timeout the room is reserved" in lines


def test_exec_prefers_the_head_and_takes_only_a_pod_that_runs():
    roles = {"a": "worker", "b": "worker", "head": "head"}
    pods = [pod(name, {"ray.io/node-type": role}, phase="Running") for name, role in roles.items()]
    pods[0]["status"]["phase"] = "Pending"
    for role, wanted in (None, ("head", 2)), ("worker", ("b", 1)):
        chosen, _, count = running_container(job("a"), pods, LogSelection(role=role))
        assert (chosen.name, count) == wanted
    with pytest.raises(Error, match="no running pod: the pod a is Pending"):
        running_container(job("a"), pods[:1], LogSelection())
