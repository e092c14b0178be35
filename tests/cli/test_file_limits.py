"""Where the limits on a file begin. tests/e2e/test_limits.py goes far past them."""

import pytest
import yaml

from controller.errors import ConfigError
from moorage._config.limits import check


@pytest.fixture(autouse=True, params=[True, False], ids=["libyaml", "python"])
def _parser(request, monkeypatch):
    monkeypatch.setattr(yaml, "__with_libyaml__", request.param and yaml.__with_libyaml__)


def nest(levels, inner=""):
    return "[" * levels + inner + "]" * levels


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
def test_the_most_is_taken_and_one_more_is_refused(text, most, message):
    check("f", text(most))
    with pytest.raises(ConfigError, match=message):
        check("f", text(most + 1))
