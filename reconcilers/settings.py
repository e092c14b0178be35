"""What the settings of all reconcilers have in common."""

import math
import re
from typing import Annotated, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"
DURATION_PATTERN = rf"^(0|({_TERM})+)$"
_LONGEST_S = (2**63 - 1) / 1e9  # Go's limit, about 292 years
_MAX_LENGTH = 64


def parse_duration(text: str) -> float:
    """Returns the seconds in a Go duration such as `1h30m`. It refuses negative ones."""
    body = text.strip().removeprefix("+")
    if body == "0":
        return 0.0
    if len(body) <= _MAX_LENGTH and re.fullmatch(f"(?:{_TERM})+", body):
        seconds = math.fsum(float(n) * _SECONDS[unit] for n, unit in re.findall(_TERM, body))
        if seconds <= _LONGEST_S:
            return seconds
        raise ValueError(f"{body!r} is not a duration, being over 292 years: write less, as in 90s")
    raise ValueError(
        f"{text[:_MAX_LENGTH]!r} is not a duration: write numbers with the units h, m, s or "
        "ms, as in 90s or 1h30m"
    )


def format_duration(seconds: float) -> str:
    """As Go would, but without the parts that are zero."""
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{amount:.10g}{unit}" for amount, unit in parts if amount) or "0s"


Duration: TypeAlias = Annotated[float, BeforeValidator(lambda value: parse_duration(str(value)))]
"""Seconds, written as a Go duration."""


class Section(BaseModel):
    """A group of settings. Keys are camelCase, and an unknown one is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True
    )
