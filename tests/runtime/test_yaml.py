"""The one reader of YAML. tests/e2e/test_limits.py goes far past its limits."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from controller._yaml import as_json, as_kubectl, load, load_all
from controller.errors import ConfigError


def nest(levels, inner=""):
    return "[" * levels + inner + "]" * levels


@pytest.mark.parametrize("libyaml", [True, False], ids=["libyaml", "python"])
@pytest.mark.parametrize(
    ("text", "most", "message"),
    [
        (nest, 100, "f:1: this is nested over 100 levels"),
        (lambda n: f"a: &a {nest(50)}\nb: {nest(n, '*a')}", 49, "f:2: this is nested over 100"),
        (lambda n: f"[&a [{'0,' * 26}], &b [{'*a,' * 370}], {'*b,' * n}]", 99, "1000000 values"),
        (lambda n: f"[&a {'x' * 2**14}, {'*a,' * n}]", 1023, "characters"),
    ],
    ids=["depth", "depth of aliases", "values", "characters"],
)
def test_the_most_is_taken_and_one_more_is_refused(monkeypatch, libyaml, text, most, message):
    monkeypatch.setattr(yaml, "__with_libyaml__", libyaml and yaml.__with_libyaml__)
    assert load("f", text(most).encode(), str).value
    with pytest.raises(ConfigError, match=message):
        load("f", text(most + 1).encode(), str)


def test_own_keys_beat_merged_ones_and_the_first_merged_mapping_beats_the_rest():
    text = b"""
        a: &a {x: 1, z: 1}
        b: &b {x: 2, <<: *a, w: 2}
        again: *b
        both: {<<: [*b, *a], w: 3}
        quoted: {"<<": 4}
    """
    parsed = load("f", text, as_json)
    assert parsed.value == yaml.safe_load(text)
    assert parsed.value["again"] == {"x": 2, "z": 1, "w": 2}
    assert [parsed.origins["both", key] for key in "zxw"] == ["f:2", "f:3", "f:5"]


@pytest.mark.parametrize(
    ("text", "plain", "kubectl"),
    [
        ("no", "no", False),
        ("0644", "0644", 420),
        ("1:30", "1:30", "1:30"),
        ("2024-01-02", "2024-01-02", "2024-01-02"),
        ("1e3", "1e3", 1000),
        ("2.0", 2.0, 2),
        ("0x" + "f" * 17, "0x" + "f" * 17, "0x" + "f" * 17),
        ("!!str 1", "1", "1"),
        ("!!int '1'", 1, 1),
        ("~", None, None),
    ],
)
def test_the_caller_chooses_what_a_value_without_quotes_means(text, plain, kubectl):
    found = [load("f", f"a: {text}", scalars).value["a"] for scalars in (as_json, as_kubectl)]
    assert repr(found) == repr([plain, kubectl])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**17), 10**17) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=20), inner),
    max_leaves=8,
)


@given(JSON, st.sampled_from([None, 2, "\t"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_json_reads_as_json_however_it_is_indented_and_encoded(value, indent, encoding):
    data = json.dumps({"a": value}, indent=indent).encode(encoding)
    assert load("f", data, as_kubectl).value == {"a": value}


def test_empty_documents_are_passed_over():
    found = load_all("f", b"---\n# nothing\n---\na: 1\n---\nnull\n---\nb: 2\n", as_json)
    assert [(each.value, each.origins[()]) for each in found] == [
        ({"a": 1}, "f:4"),
        ({"b": 2}, "f:8"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("é:\n\tb: 1", "f:2: YAML does not allow a tab here"),
        ("# ééé\n\na: \x07", "f:3: there is a control character"),
        ("é: 1\n```", "f:2: this is a Markdown fence"),
        ("é: 1\nb:\xa02\nc: 3", "f:2: there is a no-break space"),
        ("a: &a {x: 1}\nb:\n  <<: *a\n  x: 2\n  x: 3", "f:5: b.x is already set on line 4"),
        ("a:\n  <<: text", "f:2: << can merge only mappings"),
        ('a: 1\nb: "\\ud83d"', "f:2: a \\u escape is half of a character"),
    ],
)
def test_a_mistake_has_its_line_in_any_encoding(text, message, encoding):
    with pytest.raises(ConfigError, match="^" + re.escape(message)):
        load("f", text.encode(encoding), as_json)
