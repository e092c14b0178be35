import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.errors import ConfigError
from reconcilers.task.data.literals import to_python
from tests.cli import flyte
from tests.cli.flyte import BOOL, DURATION, FLOAT, INT, NONE, STRUCT, TEXT, TIME, list_of, union

COLOUR = {"enumType": {"values": ["red", "blue"]}}
COUNTS = {"mapValueType": INT}
DICT = STRUCT | {
    "annotation": {"annotations": {"cache-key-metadata": {"serialization-format": "msgpack"}}}
}
EITHER = {"anyOf": [{"type": "number"}, {"type": "integer"}]}
TRAINING = DICT | {
    "metadata": {
        "type": "object",
        "required": ["epochs"],
        "properties": {
            "epochs": {"type": "integer"},
            "rate": {"type": "number"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "tags": {"type": "array", "items": {"type": "string"}},
            "stop": {"$ref": "#/$defs/Stop"},
        },
        "$defs": {"Stop": {"type": "object", "properties": {"on": {"enum": ["loss", 1]}}}},
    }
}
VALUES = [
    (INT, "-007", -7),
    (FLOAT, "3", 3.0),
    (FLOAT, "1e-3", 0.001),
    (FLOAT, "-.inf", float("-inf")),
    (BOOL, "False", False),
    (TEXT, "1.10", "1.10"),
    (TEXT, '["a=b": #$(c) 🚀', '["a=b": #$(c) 🚀'),
    (TEXT, "", ""),
    (TIME, "2030-01-31T12:00:00+02:00", "2030-01-31T10:00:00Z"),
    (TIME, "2030-01-31", "2030-01-31T00:00:00Z"),
    (DURATION, "-1h30m", "-5400s"),
    (COLOUR, "red", "red"),
    ({"blob": {}}, "s3://b/k", "s3://b/k"),
    ({"structuredDatasetType": {}}, "/data/t", "/data/t"),
    (list_of(INT), "[]", []),
    (list_of(TEXT), "[no, 1.10, 'a, b']", ["no", "1.10", "a, b"]),
    (list_of(list_of(FLOAT)), "[[1], [2.5]]", [[1.0], [2.5]]),
    (COUNTS, "{a: 1}", {"a": 1}),
    (COUNTS, "{}", {}),
    (union(TEXT, NONE), "null", None),
    (union(TEXT, NONE), "", ""),
    (list_of(union(TEXT, FLOAT, INT)), "[1, 1.5, '1', a]", [1, 1.5, "1", "a"]),
    (DICT, "{a: 9007199254740993, b: [x, true]}", {"a": 2**53 + 1, "b": ["x", True]}),
    (STRUCT, "{a: x}", {"a": "x"}),
    (DICT | {"metadata": {"additionalProperties": EITHER}}, "{a: 1, b: 1.5}", {"a": 1, "b": 1.5}),
    (
        TRAINING,
        "{epochs: 2, rate: 1, note: null, tags: [1.10], stop: {on: 1}}",
        {"epochs": 2, "rate": 1.0, "note": None, "tags": ["1.10"], "stop": {"on": 1}},
    ),
]
MISTAKES = [
    (INT, "1.5", "x is 1.5, but should be a whole number"),
    (INT, "true", "should be a whole number"),
    (INT, str(2**63), "fits in 64 bits"),
    (FLOAT, "fast", "x is fast, but should be a number"),
    (BOOL, "1", "should be true or false"),
    (TEXT, "\udcff", "valid UTF-8"),
    (TIME, "tomorrow", "should be a time, such as"),
    (DURATION, "90", "should be a duration, such as"),
    (COLOUR, "green", "should be one of red, blue"),
    ({"blob": {}}, "data.csv", "nothing is uploaded"),
    ({"simple": "BINARY"}, "a", "Give --inputs an inputs.pb"),
    (list_of(INT), "1,2", "should be a list, such as"),
    (list_of(INT), "[1, 2", "Check the brackets"),
    (list_of(INT), "[1, b]", "x[1] is b"),
    (list_of(TEXT), "[1]", "x[0] is 1, but should be text. Put it in quotes"),
    (COUNTS, '{"a": 1, "a": 2}', "no key comes twice"),
    (union(INT, NONE), "a", "should be a whole number or null"),
    (union(NONE, list_of(INT)), "[a]", "x[0] is a"),
    (TRAINING, "{}", "x.epochs is missing"),
    (TRAINING, "{epoch: 1}", "x has no field epoch. Did you mean epochs?"),
    (TRAINING, "{epochs: 1, stop: {on: luck}}", "x.stop.on is luck, but should be one of loss, 1"),
    (DICT, '{"a":' * 400 + "1" + "}" * 400, "nested too deeply"),
]


@pytest.fixture
def read(tmp_path):
    def read(takes, *flags, file=None):
        task = flyte.saved(tmp_path, flyte.task(takes=takes))
        return flyte.literals(flyte.imported(task, *flags, inputs_file=file))

    return read


def plain(found):
    return {name: to_python(literal) for name, literal in found.literals.items()}


@pytest.mark.parametrize(("kind", "text", "value"), VALUES)
def test_the_interface_says_what_a_value_means(read, kind, text, value):
    assert repr(plain(read({"x": kind}, f"x={text}"))) == repr({"x": value})


@pytest.mark.parametrize(("kind", "text", "message"), MISTAKES, ids=[m for *_, m in MISTAKES])
def test_a_mistyped_value_is_named_with_what_it_should_be(read, kind, text, message):
    with pytest.raises(ConfigError, match=r"task\.json \(demo\.square\): the input x") as error:
        read({"x": kind}, f"x={text}")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "the input size is missing. Add --input size=VALUE, where VALUE is a whole number"),
        (["sise=1"], "no input sise. Did you mean size?"),
        (["q=1"], "The inputs are size"),
        (["size"], "should be NAME=VALUE"),
        (["size=1", "size=2"], "given twice"),
    ],
)
def test_a_missing_or_misspelt_input_is_named(read, flags, message):
    with pytest.raises(ConfigError) as error:
        read({"size": INT}, *flags)
    assert message in str(error.value)


def test_an_optional_input_that_is_left_out_is_none_with_the_tag_that_flytekit_needs(read):
    found = read({"x": union(INT, NONE | {"structure": {"tag": "none"}})})
    assert plain(found) == {"x": None}
    assert found.literals["x"].scalar.union.type.structure.tag == "none"


def test_a_flag_wins_over_a_file_of_any_form(read, tmp_path):
    takes = {"a": list_of(INT), "b": TEXT, "c": INT}
    (tmp_path / "i.yaml").write_text("a:\n- 1\nb: 1.10\nc: 0\n")
    (tmp_path / "i.json").write_text(json.dumps({"a": [1], "b": "1.10", "c": 0}))
    (tmp_path / "i.pb").write_bytes(read(takes, "a=[1]", "b=1.10", "c=0").SerializeToString())
    for file in tmp_path.glob("i.*"):
        assert plain(read(takes, "c=2", file=file)) == {"a": [1], "b": "1.10", "c": 2}


def test_aliases_repeat_a_value_but_cannot_multiply_without_bound(read, tmp_path):
    takes, file = {"x": list_of(list_of(INT))}, tmp_path / "i.yaml"
    file.write_text("x: [&a [1], *a]")
    assert plain(read(takes, file=file)) == {"x": [[1], [1]]}
    doublings = "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(20))
    file.write_text(f"x:\n- &a0 [1]\n{doublings}")
    with pytest.raises(ConfigError, match="over 1000000 values"):
        read(takes, file=file)


def test_an_inputs_pb_is_checked_too(read, tmp_path):
    file = tmp_path / "inputs.pb"
    file.write_bytes(read({"x": list_of(TEXT)}, "x=[a]").SerializeToString())
    with pytest.raises(ConfigError, match=r"x\[0\] is of the type string, but should be a whole"):
        read({"x": list_of(INT)}, file=file)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ConfigError, match=r"inputs\.pb is damaged"):
        read({"x": list_of(TEXT)}, file=file)


def test_inputs_are_compressed_and_refused_only_if_they_still_do_not_fit(read):
    assert plain(read({"x": TEXT}, "x=" + "a" * 2**20)) == {"x": "a" * 2**20}
    with pytest.raises(ConfigError, match=r"Use smaller ones, or spec\.data\.inputsUri"):
        read({"x": TEXT}, "x=" + random.Random(0).randbytes(2**19).hex())
    with pytest.raises(ConfigError, match="over 10 MiB"):  # which the manager would not unpack
        read({"x": TEXT}, "x=" + "a" * 11 * 2**20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("any")


@given(st.sampled_from([kind for kind, *_ in VALUES]), st.text("[]{}:,'\"&*!<-.1ae \n\0"))
def test_any_text_gives_a_value_or_a_message(folder, kind, text):
    try:
        found = flyte.imported(flyte.saved(folder, flyte.task(takes={"x": kind})), f"x={text}")
    except ConfigError as error:
        said = str(error)
    else:
        said = f"the input {''.join(flyte.literals(found).literals)}"
    assert "the input x" in said
