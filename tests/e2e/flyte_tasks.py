"""A user's module. Only flytekit's own environment imports it."""

import enum
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from flytekit import FlyteFile, map_task, task, workflow
from flytekit.core import legacy_map_task


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Stop:
    patience: int


@dataclass
class Training:
    epochs: int
    rate: float
    stop: Stop
    tags: list[str] = field(default_factory=list)
    note: str | None = None


@task
def square(x: int) -> int:
    return x * x


@task(retries=2)
def refuse(word: str) -> int:
    if word != "please":
        raise ValueError(f"no luck with {word}")
    return 1


@task
def echo(
    training: Training, extra: dict, counts: dict[str, int], some: int | None, none: str | None
) -> tuple[Training, dict, dict[str, int], int | None, str | None]:
    return training, extra, counts, some, none


@task
def describe(
    when: datetime, wait: timedelta, colour: Colour, either: int | str, flag: bool, file: FlyteFile
) -> str:
    with open(file) as text:  # noqa: PTH123 - opening it is what downloads it
        return f"{when.isoformat()} {wait} {colour} {either!r} {flag} {text.read()}"


@workflow
def node_map(xs: list[int]) -> list[int]:
    return map_task(square, concurrency=4)(x=xs)


@workflow
def legacy_map(xs: list[int]) -> list[int]:
    return legacy_map_task.map_task(square, concurrency=4)(x=xs)
