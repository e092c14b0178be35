"""The Task that the flags of `submit` stand for, with no cluster."""

import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from controller._yaml import as_kubectl, load_all
from controller.errors import ConfigError
from controller.manifests import to_yaml
from moorage._flags import TaskFlags, task_of, with_sweep
from moorage._flags.time_limit import timeout_of
from moorage._render import read

TASK = """\
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata: {name: a}
spec:
  container: {image: busybox}
  array: {size: 9, indexes: "7", parallelism: 2}
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "Fit_Model.py").touch()
    return tmp_path


def written(file, *words, **flags):
    document, notes = task_of(file, words, TaskFlags(**{"image": "i"} | flags), None)
    return document.obj, notes


def test_each_flag_has_its_field(here, monkeypatch):
    monkeypatch.setenv("COPIED", "from here")
    task, notes = written(
        str(here / "src" / "Fit_Model.py"),
        *("--lr", "0.1"),
        gpus=8,
        cpus="4",
        memory="16Gi",
        nodes=2,
        time="1-12",
        retries=0,
        env=["A=b=c", "EMPTY=", "COPIED"],
        after=["task.moorage.dev/a,b", "a"],
    )
    assert notes == []
    assert task == yaml.safe_load("""
        apiVersion: moorage.dev/v1alpha1
        kind: Task
        metadata: {generateName: fit-model-}
        spec:
          code: {folder: src}
          container:
            image: i
            command: [torchrun, Fit_Model.py, --lr, "0.1"]
            resources: {limits: {cpu: 4, memory: 16Gi, gpu: 8}}
          env: {A: b=c, EMPTY: "", COPIED: from here}
          pytorch: {nodes: 2}
          after: [a, b]
          timeout: 36h
          retries: 0
    """)


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("a.py", "#!/home/me/venv/bin/python\r\n", "python3 -u a.py"),
        ("-a.py", "", "python3 -u ./-a.py"),
        ("a", "#!/usr/bin/env python3\n", "python3 -u a"),
        ("a.sh", "ls\n", "sh a.sh"),
        ("a.sh", "#! /opt/homebrew/bin/bash -l\n", "bash -l a.sh"),
        ("a.sbatch", "#!/usr/bin/env -S bash -eu\n", "bash -eu a.sbatch"),
        ("a.R", "", "Rscript a.R"),
    ],
)
def test_a_script_runs_with_the_interpreter_of_the_image(here, name, content, command):
    (here / name).write_bytes(content.encode())
    assert written(f"./{name}")[0]["spec"]["container"]["command"] == command.split()


def test_a_command_sends_files_only_if_a_folder_is_named(here):
    task, [note] = written(None, "python", "src/Fit_Model.py")
    assert "code" not in task["spec"]
    assert "src/Fit_Model.py must be in the image" in note
    task, notes = written("src", "python", "-m", "Fit_Model")
    assert (task["spec"]["code"], notes) == ({"folder": "src"}, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a", "--lr={{", ".params.lr", "}}"], "shell has split .* Write '{{ .params.lr }}'"),
        (["python train.py"], "No shell splits it"),
        (["./run.sh --fast"], "No shell splits it"),
        (["--lr", "0.1"], "replaces the image's entrypoint"),
        (["A=1", "python"], "Set a variable with --env"),
    ],
)
def test_words_that_could_only_fail_in_the_pod_are_refused(words, message):
    with pytest.raises(ConfigError, match=message):
        written(None, *words)


def test_a_programs_path_may_have_a_space():
    words = ["/opt/My Tools/run", "{{", "a"]
    assert written(None, *words)[0]["spec"]["container"]["command"] == words


def test_slurms_directives_are_not_ignored_in_silence(here):
    (here / "a.sh").write_text("#!/bin/bash\n#SBATCH --gpus=8\n")
    assert "#SBATCH lines of a.sh have no effect" in written("a.sh")[1][0]


@given(st.lists(st.text(st.characters(codec="utf-8")) | st.sampled_from(["1e3", "no"]), min_size=1))
def test_a_printed_task_keeps_every_word(words):
    task, _ = written(None, "run", *words)
    [parsed] = load_all("printed", to_yaml([task]).encode(), as_kubectl)
    assert parsed.value["spec"]["container"]["command"] == ["run", *words]


@pytest.mark.parametrize(
    ("text", "timeout"),
    {
        "90m": "1h30m",
        "2d": "48h",
        "1d30m": "24h30m",
        "0": "0s",
        "01:30:00": "1h30m",
        "72:00:05": "72h5s",
        "2-0": "48h",
        "1-2:03": "26h3m",
        "1-2:03:04": "26h3m4s",
    }.items(),
)
def test_time_takes_durations_and_slurms_forms(text, timeout):
    assert timeout_of(text) == timeout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--image i --time 90 -- a", "has no unit. Write 90m for minutes"),
        ("--image i --time 1:30 -- a", "ambiguous. Write 1m30s, .* or 1h30m"),
        ("--image i --time soon -- a", "--time cannot be 'soon'"),
        ("--image i --env UNSET_HERE -- a", "UNSET_HERE is not set here"),
        ("--image i --env =1 -- a", "cannot have the name ''"),
        ("--image i -- \udcff", "is not UTF-8"),
        ("--image i train.py --lr 1", "--lr. The program's own arguments go after --"),
        ("--image i train.py --gpu 1", r"--gpu \(Possible options: .*--gpus"),
        (".", "--image is missing"),
        ("--image i", "Name a script or a file of jobs"),
        ("--image i .", "nothing to run"),
        ("--image i hostname", "no script hostname. To run a program that the image has"),
        ("--image i notes.txt", "not clear what runs notes.txt"),
        ("--image i dos.sh", "Windows line endings"),
        ("--image i --code s3://a/b train.py", "only for a flytekit package"),
        ("--image i --nodes 2 --sweep a.csv train.py", "each member of a sweep is one pod"),
        ("train.py", "--image is missing"),
        ("job.yaml --gpus 0", "--gpus is for a script or a command, and job.yaml holds jobs"),
        ("job.yaml -- a", "what follows -- is for a script"),
    ],
    ids=ascii,
)
def test_a_mistake_in_the_line_gets_its_fix(quick, line, message):
    for name in "train.py", "notes.txt", "dos.sh":
        (quick.folder / name).write_bytes(b"a\r\n")
    result = quick("submit", *line.split())
    assert result.returncode
    assert re.search(message, result.stderr)


def test_a_sweep_replaces_the_members_of_a_files_one_task(here):
    (sweep := here / "runs.csv").write_text("learning rate,seed\n0.10,1\n")
    (file := here / "job.yaml").write_text(TASK)
    [task], notes = with_sweep(read(str(file)), sweep)
    rows = [{"learning_rate": "0.10", "seed": "1"}]
    assert task.obj["spec"]["array"] == {"parallelism": 2, "rows": rows}
    assert notes[0] == f"{sweep} gives 1 member, with learning_rate, seed"
    assert "only as variables, such as PARAM_LEARNING_RATE" in notes[1]
    with pytest.raises(ConfigError, match="one Task, and this one has 2"):
        with_sweep(read(str(file)) * 2, sweep)


@pytest.mark.parametrize("word", ["--m={{ .params.model }}", "echo\n$PARAM_MODEL"])
def test_a_command_that_names_a_parameter_settles_which_line_is_the_header(here, word):
    (sweep := here / "runs.csv").write_text("Experiments\nmodel,data\nbert,wiki\n")
    document, _ = task_of(None, ["run", word], TaskFlags(image="i"), None)
    [task], notes = with_sweep([document], sweep)
    assert task.obj["spec"]["array"] == {"rows": [{"model": "bert", "data": "wiki"}]}
    assert notes == [f"{sweep} gives 1 member, with data, model"]
