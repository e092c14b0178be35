import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller._objects.selectors import Selector

LABELS = {"app": "web", "example.com/size": "10", "empty": "", "in": "notin"}
MATCHING = [
    "",
    "app=web",
    " app == web , empty ",
    "app!=db",
    "absent!=web",
    "app in (db, web)",
    "app notin(db)",
    "absent notin (a,b)",
    "! absent",
    "empty=",
    "empty in ()",
    "empty in (a,)",
    "example.com/size>9,example.com/size<11",
    "in in (notin)",
]
FAILING = [
    "app=db",
    "app=web,absent",
    "app!=web",
    "app notin (web,db)",
    "!empty",
    "absent=",
    "empty!=",
    "example.com/size>10",
    "example.com/size<10",
    "app>0",
    "absent<1",
]


@pytest.mark.parametrize("text", MATCHING + FAILING)
def test_text_selects_as_documented_and_survives_printing(text):
    selector = Selector.parse(text)
    assert selector.matches(LABELS) == (text in MATCHING)
    assert Selector.parse(str(selector)) == selector


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a=b,", "found the end"),
        (",a", "found ',a'"),
        ("a=b c", "found 'a=b c'"),
        ("a in b", "expected a term"),
        ("a in (b", "expected a term"),
        ("ain(b)", "expected a term"),
        ("!a=b", "expected a term"),
        ("a===b", "expected a term"),
        ("a in (b c)", "'b c' is not a value"),
        ("a>b", "needs a whole number"),
        (f"a>{2**63}", "needs a whole number"),
        ("-a", "not a label key"),
        ("/a", "not a label key"),
        ("a/b/c", "not a label key"),
        ("Example.com/a", "not a label key"),
        ("a" * 64, "not a label key"),
        ("a" * 254 + "/a", "not a label key"),
        ("a=" + "b" * 64, "not a value"),
        ("a=é", "not a value"),
    ],
)
def test_bad_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=f"invalid label selector .*{cause}"):
        Selector.parse(text)


@pytest.mark.parametrize("labels", [{"a": "b,c=d"}, {"!a": ""}, {"a": "b\n"}, {"": "b"}, {"a": 1}])
def test_labels_cannot_carry_selector_syntax(labels):
    with pytest.raises(ValueError, match="label"):
        Selector.of(labels)


def test_all_spellings_give_one_selector():
    expression = {"key": "b", "operator": "In", "values": ["2"]}
    spellings = {
        Selector.of("b in (2,2), a==1, a=1"),
        Selector.of({"b": "2", "a": "1"}),
        Selector.of(Selector.parse("a=1,b=2")),
        Selector.from_json({"matchLabels": {"a": "1"}, "matchExpressions": [expression]}),
    }
    assert [str(selector) for selector in spellings] == ["a=1,b=2"]


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ({"matchLabel": {"a": "b"}}, "no field 'matchLabel'"),
        ({"matchExpressions": [{"key": "a", "operator": "In"}]}, "needs a list"),
        ({"matchExpressions": [{"key": "a", "operator": "In", "values": "bc"}]}, "needs a list"),
        ({"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]}, "no values"),
        ({"matchExpressions": [{"key": "a", "operator": "Gt"}]}, "not an operator"),
        ({"matchExpressions": [{"operator": "Exists"}]}, "not a label key"),
    ],
)
def test_a_malformed_label_selector_is_refused(selector, cause):
    with pytest.raises(ValueError, match=cause):
        Selector.from_json(selector)


KEYS, VALUES = st.sampled_from(["a", "in", "x.y/z"]), st.sampled_from(["", "1", "notin"])
EXPRESSIONS = st.one_of(
    st.tuples(KEYS, st.sampled_from(["In", "NotIn"]), st.lists(VALUES, min_size=1)),
    st.tuples(KEYS, st.sampled_from(["Exists", "DoesNotExist"]), st.just([])),
)


@given(st.lists(EXPRESSIONS, max_size=3), st.dictionaries(KEYS, VALUES))
def test_expressions_mean_the_same_as_their_query_form(expressions, labels):
    def holds(key, operator, values):
        found = key in labels and (not values or labels[key] in values)
        return found == (operator in ("In", "Exists"))

    selector = Selector.from_json(
        {"matchExpressions": [{"key": k, "operator": o, "values": v} for k, o, v in expressions]}
    )
    assert Selector.parse(str(selector)) == selector
    assert selector.matches(labels) == all(holds(*expression) for expression in expressions)
