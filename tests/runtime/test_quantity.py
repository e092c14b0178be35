import copy
import math
import pickle
import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from controller._objects.models import Model
from controller._objects.quantity import Quantity

CANONICAL = {
    "1.5": "1500m",
    "1000m": "1",
    "1000": "1k",
    "1024": "1024",
    "0.1m": "100u",
    "0.1n": "1n",
    "-0.1n": "-1n",
    "1024Mi": "1Gi",
    "1.5Gi": "1536Mi",
    "-1.5Gi": "-1536Mi",
    "0.5Ki": "512",
    "1.1Ki": "1126400m",
    "1.2e7": "12e6",
    "1e-4": "100e-6",
    "1e0": "1",
    "0Gi": "0",
    "+1.": "1",
    ".5": "500m",
    "1E": "1E",
    "1E3": "1e3",
    "1000E": "1000E",
    "100Ei": "9223372036854775807",
}


@pytest.mark.parametrize(("text", "canonical"), CANONICAL.items())
def test_str_is_the_canonical_spelling(text, canonical):
    assert str(Quantity(text)) == canonical


@pytest.mark.parametrize(
    "value",
    ["", ".", "-", "Gi", "1e", "1e1.5", "1e3m", "1..2", "1_0", "1\n", "٣", math.inf, True, None],
)
def test_what_is_not_a_quantity_is_refused(value):
    with pytest.raises(ValueError, match="is not a quantity"):
        Quantity(value)


@pytest.mark.parametrize(
    ("text", "fix"),
    [("4GB", "4G or 4Gi"), ("1K", "1k or 1Ki"), ("1 Gi", "1Gi"), ("2gib", "2Gi"), ("5 m", "5m")],
)
def test_a_common_mistake_is_told_its_fix(text, fix):
    with pytest.raises(ValueError, match=f"^'{text}' is not a quantity: use {fix}$"):
        Quantity(text)


@pytest.mark.parametrize(
    "value", ["1e999999999", "1e-999999999", "9" * 10**6, 10**5000, 1e300], ids=range(5)
)
def test_absurd_sizes_are_refused_with_the_limit(value):
    with pytest.raises(ValueError, match=r"(at most|to) 100") as error:
        Quantity(value)
    assert len(str(error.value)) < 200


UNITS = (
    {suffix: Fraction(1000) ** (i - 3) for i, suffix in enumerate([*"num", "", *"kMG"])}
    | {f"{letter}i": 1024 ** (i + 1) for i, letter in enumerate("KMGT")}
    | {"e-12": Fraction(1, 10**12), "E+5": 10**5}
)


@given(st.decimals(-(10**6), 10**6, places=12), st.sampled_from(list(UNITS)))
def test_parsing_is_exact_and_printing_loses_nothing(number, suffix):
    quantity = Quantity(f"{number:f}{suffix}")
    exact, sign = abs(Fraction(number)) * UNITS[suffix], -1 if number < 0 else 1
    assert quantity.nano == sign * math.ceil(exact * 10**9)
    assert quantity.milli == sign * math.ceil(exact * 1000)
    assert int(quantity) == sign * math.ceil(exact)
    assert Quantity(str(quantity)) == quantity


@given(st.integers(), st.integers(), st.integers(-9, 9))
def test_arithmetic_and_order_are_those_of_integers(a, b, times):
    x, y = Quantity.from_nano(a), Quantity.from_nano(b, binary=True)
    results = [x + y, x - y, -x, x * times, times * y]
    assert [q.nano for q in results] == [a + b, a - b, -a, a * times, times * b]
    assert (x < y, x <= y, x == y, x >= y, x > y) == (a < b, a <= b, a == b, a >= b, a > b)
    assert bool(x) == bool(a)


def test_spellings_of_one_amount_are_one_key():
    assert len({Quantity(v) for v in ("100m", "0.1", "1e-1", 0.1, Quantity("100000u"))}) == 1


def test_a_total_is_spelled_like_its_parts():
    assert str(sum([Quantity("512Mi")] * 4, Quantity(0))) == "2Gi"
    assert str(Quantity.from_nano(2048 * 10**9, binary=True)) == "2Ki"


def test_a_quantity_is_immutable_and_can_be_copied():
    quantity = Quantity("1.5Gi")
    with pytest.raises(AttributeError):
        quantity.nano = 1
    for twin in copy.copy(quantity), copy.deepcopy(quantity), pickle.loads(pickle.dumps(quantity)):
        assert repr(twin) == "Quantity('1.5Gi')"


class Resources(Model):
    limits: dict[str, Quantity]
    spare: Quantity | None = None


def test_a_model_writes_back_the_spelling_that_it_read():
    model = Resources.model_validate_json('{"limits": {"a": "1.5Gi", "b": 2, "c": 0.5}}')
    model.limits["d"] = model.limits["a"] * 2
    model.limits["e"] = "1000m"
    model.spare = None
    limits = {"a": "1.5Gi", "b": "2", "c": "0.5", "d": "3Gi", "e": "1000m"}
    assert model.to_json() == {"limits": limits, "spare": None}


@pytest.mark.parametrize("value", ["4GB", [], None])
def test_a_model_names_the_field_with_a_bad_quantity(value):
    with pytest.raises(ValidationError, match=r"limits\.memory\n.*is not a quantity"):
        Resources(limits={"memory": value})


def test_the_schema_accepts_what_parses():
    schema = Resources.model_json_schema()["properties"]["limits"]["additionalProperties"]
    assert all(re.search(schema["pattern"], text) for text in CANONICAL)
    assert not re.search(schema["pattern"], "4GB")
