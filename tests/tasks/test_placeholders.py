"""What placeholders and files mean, with no cluster and no store."""

import gzip
from dataclasses import replace

import ormsgpack
import pytest

from controller.errors import StartupError
from reconcilers.task import BadSpec, Phase, base_pod
from reconcilers.task.array.config import member_of
from reconcilers.task.data import literals
from reconcilers.task.data.locations import Locations
from reconcilers.task.data.store import DataStore
from reconcilers.task.plugins.pod import plugin
from reconcilers.task.settings import DataSettings
from tests.tasks.files import error, inline, values
from tests.tasks.paper import attempt

STORE = {"data": {"root": "s3://b/m/"}}
TASK = "s3://b/m/team/uid"
BLOB = {"scalar": {"blob": {"uri": "s3://other/file"}}}
TIME = {"scalar": {"primitive": {"datetime": "2030-01-02T03:04:05Z"}}}
INPUTS = values(n=3, Rate=0.5, on=True, s="{{.namespace}}", l=[[1], []], b=BLOB, t=TIME, e="")


def with_word(word, settings=STORE, **data):
    spec = {"container": {"image": "i", "args": [word]}, "data": data}
    return attempt(spec, plugin, settings=settings, attempt=2)


def filled(one):
    return base_pod(one).argv[0]


@pytest.mark.parametrize(
    ("word", "wanted"),
    [
        ("{{.input}} {{ $InputPrefix }}", f"{TASK}/inputs.pb {TASK}"),
        ("{{.outputPrefix}} {{.rawOutputDataPrefix}}", f"{TASK}/2 {TASK}/2/raw"),
        ("{{.checkpointOutputPrefix}}", f"{TASK}/2/raw/_flytecheckpoints"),
        ("{{.prevCheckpointPrefix}} {{.index}}", '"" {{.index}}'),
        ("{{.inputs.n}} {{.Inputs.Rate}} {{.inputs.on}} [{{.inputs.e}}]", "3 0.5 true []"),
        ("{{.inputs.s}} {{.inputs.l}}", "{{.namespace}} [[1],[]]"),
        ("{{.inputs.b}} {{.inputs.t}}", "s3://other/file 2030-01-02T03:04:05Z"),
    ],
)
def test_placeholders_are_filled_once(word, wanted):
    assert filled(with_word(word, inputs=inline(gzip.compress(INPUTS)))) == wanted


def test_members_share_the_output_prefix_and_have_their_own_raw_data():
    array = with_word("{{.outputPrefix}}/{{.index}} {{.prevCheckpointPrefix}}")
    member = replace(member_of(array, 7, 3, interruptible=False), checkpointed=1)
    assert filled(member) == f"{TASK}/0/7 {TASK}/0/raw/7/1/_flytecheckpoints"


def test_inputs_that_are_inline_or_only_passed_on_need_no_store():
    assert filled(with_word("{{.inputs.n}}", {}, inputs=inline(INPUTS))) == "3"
    assert filled(with_word("{{.input}}", {}, inputsUri="gs://x/in.pb")) == "gs://x/in.pb"


@pytest.mark.parametrize(
    ("word", "contents", "message"),
    [
        ("{{.inputs.rate}}", inline(INPUTS), "no such input. The inputs are: Rate, b,"),
        ("{{.inputs.m}}", inline(values(m={"map": {}})), "of the type map"),
        ("{{.inputs.s}}", inline(values(s="x" * 200_000)), "too long"),
        ("{{.inputs.n}}", "not base64!", "is not a file in base64"),
        ("{{.inputs.n}}", inline(gzip.compress(INPUTS)[:-12]), "is not a file in base64"),
        ("{{.inputs.n}}", inline(b"\xff\xff"), "is not a LiteralMap"),
        ("{{.inputs.n}}", inline(gzip.compress(bytes(11 * 2**20))), "over 10 MiB"),
        ("{{.taskTemplatePath}}", "", "set spec.data.taskTemplate"),
    ],
    ids=range(8),
)
def test_bad_inputs_name_the_word_and_the_cause(word, contents, message):
    with pytest.raises(BadSpec, match=rf"args\[0\].*{message}"):
        filled(with_word(word, inputs=contents))


@pytest.mark.parametrize(
    "rest", ["other/x", "team2/x", "team/../other/x", "team//etc", "team/", "team/%2e%2e/x"]
)
def test_a_path_outside_the_namespaces_folder_is_refused(rest):
    with pytest.raises(BadSpec, match="not a plain path inside s3://b/m/team/"):
        filled(with_word("{{.inputs.n}}", inputsUri=f"s3://b/m/{rest}"))


def test_a_path_is_normalised_before_it_is_used():
    assert Locations(with_word("")).path("s3://b/m/team/a/./b/../in.pb") == "a/in.pb"


def test_outputs_are_shown_as_json_and_within_a_fixed_length():
    packed = {"value": inline(ormsgpack.packb({"a": [1]})), "tag": "msgpack"}
    outputs = values(o0=["é", 1.5], o1={"scalar": {"binary": packed}}, o2=list(range(9000)))
    shown = literals.previews(literals.parse(outputs))
    assert (shown["o0"], shown["o1"]) == ('["é",1.5]', '{"a":[1]}')
    assert (len(shown["o2"]), shown["o2"][-3:]) == (4096, "...")
    many = literals.parse(values(**{f"o{i}": "x" * 5000 for i in range(300)}))
    assert sum(map(len, literals.previews(many).values())) <= 16384


def test_an_exceptions_message_survives_a_long_traceback():
    text = "Traceback (most recent call last):\n" + "  File x\n" * 900 + "\nMessage:\n\n  Oh: no"
    assert literals.error_of(error(text)).failure.message.startswith("Oh: no\n\nTraceback")


@pytest.mark.parametrize("phase", [Phase.retryable("A", "b", "System"), Phase.permanent("C", "d")])
def test_an_error_file_reads_back_as_written(phase):
    assert literals.error_of(literals.error_file(phase)) == phase


@pytest.mark.parametrize("root", ["data", "s3://", "file://data", "s3://b?x=1"])
def test_a_root_must_be_absolute(root):
    with pytest.raises(ValueError, match="absolute path, or a URL"):
        DataSettings(root=root)


@pytest.mark.parametrize(("root", "options"), [("s4://b", {}), ("s3://b", {"endpiont": "x"})])
def test_a_store_that_cannot_be_opened_stops_the_start(root, options):
    with pytest.raises(StartupError, match=r"task\.data: cannot open"):
        DataStore(DataSettings(root=root, options=options))
