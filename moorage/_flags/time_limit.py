"""Reads `--time`: a duration, or one of the forms that Slurm's flag of that name takes."""

import re

from controller.errors import ConfigError
from reconcilers.settings import format_duration, parse_duration

_N = "([0-9]{1,9})"
_SLURM = rf"{_N}-{_N}(?::{_N})?(?::{_N})?", rf"(){_N}:{_N}:{_N}"
_SECONDS = 86400, 3600, 60, 1


def timeout_of(text: str) -> str:
    """Returns it as `spec.timeout` has it. Raises `ConfigError`."""
    if re.fullmatch(_N, text) and int(text):
        fix = f"Write {text}m for minutes, as Slurm would read it, or {text}s or {text}h"
        raise ConfigError(f"--time {text} has no unit. {fix}")
    if match := re.fullmatch(f"{_N}:{_N}", text):
        a, b = map(int, match.groups())
        fix = f"Write {a}m{b}s, as Slurm would read it, or {a}h{b}m"
        raise ConfigError(f"--time {text} is ambiguous. {fix}")
    try:
        return format_duration(_seconds(text))
    except ValueError:
        raise ConfigError(
            f"--time cannot be {text!r}. Write a duration such as 90m, 1h30m or 2d, "
            "or HOURS:MINUTES:SECONDS, or DAYS-HOURS"
        ) from None


def _seconds(text: str) -> float:
    for form in _SLURM:
        if match := re.fullmatch(form, text):
            return sum(int(n or 0) * unit for n, unit in zip(match.groups(), _SECONDS, strict=True))
    if match := re.fullmatch(f"{_N}d(.*)", text):
        return int(match[1]) * _SECONDS[0] + parse_duration(match[2] or "0")
    return parse_duration(text)
