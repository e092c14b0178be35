"""Sweeps as the commands read and show them."""

import json

import pytest
import yaml

from controller.errors import ConfigError
from moorage._jobs.detail import detail
from moorage._jobs.kinds import view_of
from moorage._jobs.lines import text_of
from moorage._jobs.retry_spec import spec_of_retry
from moorage._jobs.submission import prepare
from moorage._render import read
from moorage._render.documents import Document
from moorage._sweep import read_sweep
from moorage._sweep.inline import with_text_values
from reconcilers.task import Task
from tests.cli.test_status import HOSTILE, NOW, job
from tests.cli.test_verbs import account, cluster, h, manager, tenant, words
from tests.tasks.paper import in_phase, task

__all__ = ["account", "cluster", "h", "manager", "tenant"]

CLEAN = 'lr,batch_size,note\n0.10,007,"a, ""b""\nc"\n1e-3,32,é\n'
ROWS = [
    {"lr": "0.10", "batch_size": "007", "note": 'a, "b"\nc'},
    {"lr": "1e-3", "batch_size": "32", "note": "é"},
]
SEMICOLONS = 'lr;batch_size;note\n0.10;007;"a, ""b""\nc"\n1e-3;32;é\n'
SAVED = {
    "clean": CLEAN,
    "a byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "sep": f"sep=;\n{SEMICOLONS}",
    "a title": f"Monday's sweep\n{CLEAN}",
    "a padded title": f"Sweep;;\n;;\n{SEMICOLONS};;\n\n",
    "a title with a comma": f"Sweep, second try\n{SEMICOLONS}",
    "rows of metadata": f"Author,Ann\nDate,2025-01-01\n\n{CLEAN}",
    "empty rows and columns": ',lr,,batch_size,note,\n\n,0.10,,007,"a, ""b""\nc",\n,,,,,\n'
    ",1e-3,,32,é,",
    "spaces": ' lr , batch size , note\n0.10 , 007, "a, ""b""\nc" \n1e-3, 32 , é \n',
}


@pytest.fixture
def sweep(tmp_path):
    def read_saved(content, suffix="csv", used=frozenset()):
        file = tmp_path / f"sweep.{suffix}"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sweep(file, used)

    return read_saved


@pytest.mark.parametrize("name", SAVED)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(sweep, name):
    assert sweep(SAVED[name]) == {"rows": ROWS}


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("lr\n0.1\n0.2", [{"lr": "0.1"}, {"lr": "0.2"}]),
        ("# Exported 2025\nlr\n0.1\n", [{"lr": "0.1"}]),
        ("My sweep\n\nlr\n0.1\n0.2", [{"lr": "0.1"}, {"lr": "0.2"}]),
        ('text\n" a, b "\nc', [{"text": " a, b "}, {"text": "c"}]),
        ("cmd\nrun\na; b 1", [{"cmd": "run"}, {"cmd": "a; b 1"}]),
        ("a,b\n1;2,\n,x|y", [{"a": "1;2", "b": ""}, {"a": "", "b": "x|y"}]),
        ('a,b\n5" disk,"64, 128"', [{"a": '5" disk', "b": "64, 128"}]),
    ],
)
def test_one_column_and_odd_values_are_read_as_written(sweep, text, rows):
    assert sweep(text) == {"rows": rows}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr;seed\n0,1;1\n", "csv:2: lr is '0,1', which could be one number or a list"),
        ('n,seed\n1,1\n"1,000",1\n', "csv:3: n is '1,000', which could be"),
        ("lr\n0,1\n0,2\n", "csv:2: .* write decimals with a point"),
        ("text\nhello, world\nbye, world", "csv:2: this could be the header, or a row"),
        ("My sweep\ntext\nhello, world\nbye, world", "csv:3: .* under the header 'text'"),
        ("learning rate\n0,1\n0,2", "csv:2: .* write decimals with a point"),
        ("My sweep\nlr,Dropout (%)\n1,2", "csv:2: this should be the header"),
        ("Sweep\nlr\n0.1\n0.2", "csv:2: this could be a row, or the header"),
        ("My sweep,by Ann\nlr,seed\n0.1,1", "csv:2: this could be a row, or the header"),
        ("My sweep\nmodel\nbert\ngpt", "csv:2: .* title on line 1.* 'My sweep' as My_sweep"),
        ("My sweep\nDate: May\nmodel\nbert", "csv:3: .* under a title on line 1"),
        ("Sweep, second try\nmodel,data\nbert,wiki", "csv:2: .* under a title on line 1"),
        ("Author,Ann\n\nmodel,data\nbert,wiki", "csv:3: .* remove the empty row above"),
        ("Author,Ann\nlr,seed\n0.1,1", "csv:2: .* move this row to the end"),
        ("lr,time\n-,(s)\n0.1,5", "csv:2: this could be the first row, or the units"),
        ("0.1,1\n0.2,2", "csv:1: this should be the header, but '0.1'"),
        ("lr,Dropout (%)\n1,2", r"'Dropout \(%\)' cannot name a parameter"),
        ("a,a\n1,2", "two columns are called a"),
        ("a,A\n1,2", "would both be the variable PARAM_A"),
        (",a,b\n0,1,2", "csv:2: column 1 has '0', but no name on line 1"),
        ("a,b\nx,y\nx,y,z", "csv:3: column 3 has 'z'"),
        ("a,b\nx,y\n\nx,y,z\nx,y", "csv:4: column 3 has 'z'"),
        ("a,b\n1,2\nTotal", "csv:3: this row ends before b"),
        ("a,b\n1,2\n,\nMade by Ann,", "csv:4: 'Made by Ann' could be a note"),
        ("a,b\n1,2\na,b\n3,4", "csv:3: this repeats the header"),
        ('a,b\n1,"2\n3,4', "csv:2: this is not valid CSV"),
        ("a,b\n1,é".encode("cp1252"), "csv:2: this is not UTF-8"),
        ("a,b\n", "no rows below the header"),
        ("\n,,\n", "the file is empty"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_its_line(sweep, content, message):
    with pytest.raises(ConfigError, match=message):
        sweep(content)


def test_the_names_that_the_task_uses_tell_a_header_from_a_title(sweep):
    rows = {"rows": [{"model_name": "bert", "data": "wiki"}, {"model_name": "gpt", "data": "c4"}]}
    table, used = "model name,data\nbert,wiki\ngpt,c4", {"PARAM_DATA"}
    assert sweep(table, used=used) == sweep(f"Experiments\n{table}", used=used) == rows
    for titled in "Sweep\ndata\nwiki\nc4", "Author,Ann\nmodel,data\nbert,wiki":
        with pytest.raises(ConfigError, match=r"csv:2: .* under a title on line 1"):
            sweep(titled, used=used)
    with pytest.raises(ConfigError, match="under the header 'a prompt'"):
        sweep("a prompt\nhello, world\nbye, world", used={"PARAM_A_PROMPT"})


def test_a_row_whose_value_recurs_in_its_column_is_no_header(sweep):
    rows = [{"model_name": "bert", "data": "wiki"}, {"model_name": "bert", "data": "c4"}]
    assert sweep("model name,data\nbert,wiki\nbert,c4") == {"rows": rows}


def test_json_reads_as_it_does_in_a_yaml_file(sweep):
    text = '{"a": [1.50, -0, 1E5, NaN, null, false, "\\ud83d\\ude00"], "b": true}'
    grid = {"a": ["1.50", "-0", "1E5", "NaN", "null", "false", "😀"], "b": ["true"]}
    assert sweep(text, "json") == sweep(f"# This is no JSON.\n{text}", "yaml") == {"grid": grid}


def test_json_and_yaml_keep_the_spelling_of_values(sweep):
    grid = {"grid": {"lr": ["0.10", "1e-3"], "on": ["no", "null"], "id": ["007"]}}
    assert sweep("lr: [0.10, 1e-3]\non: [no, null]\nid: 007", "yaml") == grid
    assert sweep("grid: {lr: [0.10, 1e-3], on: [no, null], id: [007]}", "yml") == grid
    rows = {"rows": [{"lr": "0.10", "on": "true"}]}
    assert sweep('[{"lr": 0.10, "on": true}]'.encode("utf-16"), "JSON") == rows
    assert sweep("rows:\n- {lr: 0.10, on: true}", "yaml") == rows
    assert sweep("rows: [1, 2]", "yaml") == {"grid": {"rows": ["1", "2"]}}


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("- {a: 1}\n- {b: 1}", "yaml", "yaml:2: this row lacks 'a'"),
        ("- {a: 1}\n- {a: [1]}", "yaml", "yaml:2: a is a list or a mapping"),
        ("a: [1]\nb: []", "yaml", "yaml:2: b has no values"),
        ("[1, 2]", "json", "json:1: this row has no names"),
        ('[{"a": 1},\n{"a": 1, "a": 2}]', "json", r"json:2: \[1\].a is already set"),
        ('[{"a": "\\ud83d"}]', "json", "json:1: .* half of a character"),
        pytest.param("[" * 9999, "json", "nested over 100 levels", id="deep"),
        ("[{}]", "json", "has 0 parameters"),
        ("[]", "json", "the sweep is empty"),
        ("a,b", "xlsx", "Save the sweep as .csv"),
    ],
)
def test_a_file_that_is_no_sweep_says_why(sweep, text, suffix, message):
    with pytest.raises(ConfigError, match=message):
        sweep(text, suffix)


def test_too_many_rows_are_refused_before_the_rest_is_read(sweep, tmp_path):
    assert len(sweep("a\n" + "1\n" * 10_000)["rows"]) == 10_000
    for count, end in ((10_001, ""), (11_000, '"never closed')):
        with pytest.raises(ConfigError, match="over 10,000 rows, the limit"):
            sweep("a\n" + "1\n" * count + end)
    unfinished = "[" + '{"a": 1},' * 11_000
    with pytest.raises(ConfigError, match="over 10,000 items, the limit"):
        sweep(unfinished, "json")
    (file := tmp_path / "task.yaml").write_text("spec: {array: {rows: " + unfinished)
    with pytest.raises(ConfigError, match=r"spec\.array\.rows has over 10,000 items"):
        read(str(file))


def test_a_program_may_give_numbers_as_values():
    made = with_text_values(task("a", array={"grid": {"a": (0.5, 2, True, "x")}, "parallelism": 2}))
    assert made["spec"]["array"] == {"grid": {"a": ["0.5", "2", "true", "x"]}, "parallelism": 2}


@pytest.mark.parametrize(
    ("command", "is_noted"),
    [
        (["/bin/bash", "-ec", "run {{ .params.text }} {{ .params.lr }}"], True),
        (["sh", "-c", 'run "$PARAM_TEXT" {{ .params.lr }}'], False),
        (["sh", "-c", 'run "$0"', "{{ .params.text }}"], False),
        (["run", "-c", "{{ .params.text }}"], False),
    ],
)
def test_submit_notes_a_value_that_a_shell_would_interpret(command, is_noted):
    rows = [{"lr": "0.1", "text": "a b"}, {"lr": "0.2", "text": "it's $5"}]
    job = task("a", array={"rows": rows}, container={"image": "i", "command": command})
    job["metadata"]["namespace"] = "n"
    [submission] = prepare([Document(job, {(): "file"})], [], None)
    ending = """such as "it's $5". To keep it text, write "$PARAM_TEXT\""""
    assert [note.endswith(ending) for note in submission.notes] == [True] * is_noted


def test_status_names_every_failed_member_that_it_can_and_escapes_values():
    errors = [{"indexes": "0-11", "message": "OOMKilled"}]
    counts = {"total": 14, "succeeded": 1, "failed": 13, "active": 0, "aborted": 0}
    array = counts | {"failedIndexes": "0-11,13", "errors": errors}
    rows = [{"n": str(n), "a": HOSTILE if n else "x" * 99} for n in range(14)]
    view = view_of(job("a", phase="Failed", array=array).obj | {"spec": {"array": {"rows": rows}}})
    lines = [text_of(line) for line in detail(view, [], NOW)]
    assert all(line.isprintable() for line in lines)
    first, *_, more, error, other, _ = words("\n".join(lines[lines.index("Failed members") + 1 :]))
    assert (first, more, error) == (f"0 a={'x' * 60}... n=0", "and 2 more", "OOMKilled")
    assert other.startswith("13 a=")


def test_a_retry_is_not_suspended_and_waits_only_for_what_was_not_met():
    stored = task("a", abort=True, suspend=True, after=["done", "late"])
    spec = spec_of_retry(Task.model_validate(stored | {"status": {"metDependencies": ["done"]}}))
    assert spec == task("a", after=["late"])["spec"]


async def test_a_sweep_goes_from_its_file_to_status_and_retry(h, manager, tenant):
    file = json.dumps(task("a", {"sandbox.moorage.dev/exit-code": "3"}, array="ARRAY"))
    block = "{grid: {seed: [007, no], lr: [0.10, 1e-3]}, indexes: 1-2, failFast: false}"
    file = file.replace('"ARRAY"', block)
    typo = file.replace('"work"', '"{{ .params.rate }}"')
    assert "use one of lr, seed" in await tenant.refuses("submit", "-", file=typo)
    printed = await tenant.succeeds("submit", "-", "--dry-run", "-o", "yaml", file=file)
    assert yaml.safe_load(printed)["spec"]["array"]["grid"]["seed"] == ["007", "no"]
    await tenant.succeeds("submit", "-", file=file)
    await in_phase(h, "a", "Failed", step=None)
    members = ["1 lr=0.10 seed=no", "2 lr=1e-3 seed=007"]
    shown = words(await tenant.succeeds("status", "a"))
    assert shown[shown.index("Failed members") + 1 :][:2] == members
    told = " ".join(words((await tenant("retry", "a")).stderr))
    assert all(each in told for each in ["a-retry-1 runs 2 of the sweep's 4 members", *members])
