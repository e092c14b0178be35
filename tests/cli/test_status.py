"""What `status` and `logs` make of stored objects, with no cluster."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.testing import Node
from mappers import labels
from moorage._jobs import gpus
from moorage._jobs.detail import detail, progress
from moorage._jobs.kinds import view_of
from moorage._jobs.lines import short_duration, text_of
from moorage._jobs.pods import LogSelection, choose, pods_of
from moorage._jobs.screen import Screen
from moorage._jobs.status import ChangePrinter
from moorage._jobs.table import in_order, table
from reconcilers.times import seconds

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


def test_both_kinds_share_one_queue_by_priority_and_then_age():
    pending = [{"type": "Pending", "status": "True", "message": "needs room"}]
    jobs = [
        job("late", phase="Queued", message="needs a GPU", created="2025-01-01T00:04:30Z"),
        job("early", "AppWrapper", state="Pending", conditions=pending),
        job("urgent", phase="Queued", priority=5, created="2025-01-01T00:04:59Z"),
        job("placed", phase="Queued", step="created", message="Scheduling", priority=9),
        job("done", "AppWrapper", state="Completed"),
    ]
    assert texts(table(in_order(jobs), NOW, namespaces=False, positions=True)) == [
        "NAME KIND STATE POSITION PRIORITY AGE REASON",
        "done AppWrapper Completed - 0 5m",
        "placed Task Queued - 9 5m Scheduling",
        "urgent Task Queued 1 5 1s",
        "early AppWrapper Pending 2 0 5m needs room",
        "late Task Queued 3 0 30s needs a GPU",
    ]


def test_a_job_that_no_manager_has_seen_says_so():
    _, row = texts(table([job("a")], NOW, namespaces=True, positions=False))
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
    lines = detail(hostile, [], NOW) + table([hostile], NOW, namespaces=True, positions=True)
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
    changes = ChangePrinter(Screen(pipe), namespaces=False, positions=True)
    for jobs in ([first, second], [second], [second], []):
        changes.update(jobs)
    rows = [line.split() for line in pipe.getvalue().splitlines()[3:]]
    assert [row[:4] + row[6:] for row in rows] == [
        ["first", kind, "Deleted", "-"],
        ["second", "Task", "Deleted", "-"],
    ]
