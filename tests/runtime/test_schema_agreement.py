"""A model, its CRD on a real server, and the fake accept the same values and keep them alike."""

import itertools
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr, create_model

from controller import Client, Model, ObjectMeta, Quantity, Resource, Time
from controller.errors import BadRequest, Invalid
from controller.k8s.core.v1 import Pod
from controller.testing import fake_context
from tests.runtime.custom import install_crd, plain_kind
from tests.runtime.widgets import make


class Colour(StrEnum):
    RED = "Red"
    BLUE = "Blue"


class Inner(Model):
    tag: Literal["Inner"] = "Inner"
    size: int = 2
    level: Literal[1, 2] | None


def maybe(values):
    return st.none() | values


TEXT = st.text(st.characters(codec="utf-8"), max_size=4)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
LEVELS = st.sampled_from(["low", "high"])
DURATIONS = st.timedeltas(timedelta(days=-9999), timedelta(days=9999))
INNERS = st.builds(Inner, level=st.sampled_from([1, 2, None]))
TIMES = st.datetimes(datetime(1970, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001
Level = Literal["low", "high"]

# name: (annotation, default, values)
FIELDS = {
    "text": (str | None, None, maybe(TEXT)),
    "count": (int, 3, INTEGERS),
    "limit": (int | None, 5, maybe(INTEGERS)),
    "bounded": (Annotated[int, Field(gt=0, le=9)], 1, st.integers(1, 9)),
    "ratio": (float, 0.5, st.floats(-1e9, 1e9)),
    "flag": (bool, True, st.booleans()),
    "port": (int | str, 80, INTEGERS | TEXT),
    "colour": (Colour | None, Colour.RED, maybe(st.sampled_from(Colour))),
    "levels": (list[Level | None], [], st.lists(maybe(LEVELS), max_size=3)),
    "by_zone": (dict[str, Level | None], {}, st.dictionaries(TEXT, maybe(LEVELS), max_size=2)),
    "names": (set[str], set(), st.sets(TEXT, max_size=3)),
    "every": (timedelta, timedelta(minutes=90), DURATIONS),
    "delays": (list[timedelta | None], [], st.lists(maybe(DURATIONS), max_size=2)),
    "at": (Time | None, None, TIMES.map(lambda time: time.replace(microsecond=0))),
    "day": (date | None, None, st.dates()),
    "id": (UUID | None, None, st.uuids()),
    "memory": (Quantity | None, None, st.sampled_from(["1Gi", "500m", "2"]).map(Quantity)),
    "password": (SecretStr | None, None, TEXT.map(SecretStr)),
    "inner": (Inner | None, None, maybe(INNERS)),
    "inners": (list[Inner], [], st.lists(INNERS, max_size=2)),
    "free": (dict[str, Any], {}, st.dictionaries(TEXT, maybe(TEXT | st.booleans()), max_size=2)),
}
Spec = create_model("Spec", __base__=Model, **{name: field[:2] for name, field in FIELDS.items()})
SPECS = st.fixed_dictionaries({}, optional={name: field[2] for name, field in FIELDS.items()})

DURATION_TEXT = st.lists(
    st.sampled_from(["0", "1", "30", ".5", "h", "m", "s", "ms", "ns", "d", "w", " ", "-", "P", "T"])
    | st.sampled_from(["H", "M", "S", "D", "Y", "days", "x"]),
    max_size=6,
).map("".join)
SCALARS = st.none() | st.booleans() | st.integers(-2, 10) | st.floats(-2, 2) | TEXT | LEVELS
SCALARS |= st.sampled_from(["Red", "1Gi", "1e3", "2030-01-01", "2030-01-01T00:00:00Z", "30s"])
ANY_JSON = SCALARS | st.lists(SCALARS, max_size=2)
ANY_JSON |= st.dictionaries(st.sampled_from(["tag", "size", "level"]), SCALARS, max_size=2)
WIRE_NAMES = st.sampled_from([field.alias for field in Spec.model_fields.values()])

on_one_server = settings(
    max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
names = (f"sample-{number}" for number in itertools.count())


class Sample(Resource, api_version="agreement.example.com/v1"):
    spec: Spec


@pytest.fixture
async def client(sandbox):
    async with Client(sandbox.connection) as client:
        await install_crd(client, Sample)
        yield client


@on_one_server
@given(fields=SPECS)
@example(fields={"levels": ["low", None], "by_zone": {"a": None}, "inner": Inner(level=None)})
async def test_whatever_the_model_holds_is_stored_and_read_back(client, namespace, fields):
    sample = Sample(metadata=ObjectMeta(name=next(names), namespace=namespace), spec=Spec(**fields))
    stored = []
    for each in (client, fake_context().client):
        assert (await each.create(sample)).spec.model_dump() == sample.spec.model_dump()
        stored.append(await each.get(plain_kind(Sample), sample.metadata.name, namespace=namespace))
    real, fake = (Sample.model_validate(each).spec.to_json(defaults=True) for each in stored)
    unordered = {"names": None}
    assert _without_empties(real) | unordered == _without_empties(fake) | unordered


def _without_empties(spec):
    return {name: value for name, value in spec.items() if value not in ([], {})}


@settings(on_one_server, max_examples=600)
@given(
    spec=st.dictionaries(WIRE_NAMES, ANY_JSON, max_size=1) | st.builds(dict, every=DURATION_TEXT)
)
async def test_whatever_the_server_admits_fits_the_model(client, namespace, spec):
    # The server lets a list pass for any string that has a format, and no schema can stop that.
    formatted = ("every", "at", "day", "id", "password")
    assume(not any(isinstance(spec.get(name), list) for name in formatted))
    try:
        admitted = await client.create(make(plain_kind(Sample), namespace, spec=spec), dry_run=True)
    except (Invalid, BadRequest):
        return
    assert Sample.model_validate(admitted).metadata.name == "a"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30s", 30), ("1h30m", 5400), ("1.5h", 5400), ("-250ms", -0.25), ("2d", 172800), ("PT1M", 60)],
)
async def test_a_duration_is_read_as_people_write_it(client, namespace, text, seconds):
    await client.create(make(plain_kind(Sample), namespace, spec={"every": text}))
    sample = await client.get(Sample, "a", namespace=namespace)
    assert sample.spec.every == timedelta(seconds=seconds)


class Plain(BaseModel):
    every: timedelta


class RetentionSpec(Model):
    days: int | None = 7
    plain: Plain | None = None


class Retention(Resource, api_version="agreement.example.com/v1"):
    spec: RetentionSpec


@pytest.mark.parametrize("write", ["create", "apply"])
async def test_none_is_stored_where_the_default_is_a_value(client, namespace, write):
    await install_crd(client, Retention)
    forever = Retention(metadata={"name": "a", "namespace": namespace}, spec={"days": None})
    assert (await getattr(client, write)(forever)).spec.days is None


async def test_the_server_refuses_a_duration_that_a_plain_pydantic_model_cannot_read(
    client, namespace
):
    def every(text):
        return make(plain_kind(Retention), namespace, spec={"plain": {"every": text}})

    await install_crd(client, Retention)
    with pytest.raises(Invalid, match="every"):
        await client.create(every("30s"))
    await client.create(every("PT30S"))
    found = await client.get(Retention, "a", namespace=namespace)
    assert found.spec.plain.every == timedelta(seconds=30)


def test_a_duration_is_written_as_go_reads_it():
    durations = [timedelta(0), timedelta(days=400), timedelta(minutes=-90), timedelta(seconds=10.5)]
    assert Spec(delays=durations).to_json() == {"delays": ["0s", "9600h", "-1h30m", "10.5s"]}


def terminating_pod(**spec):
    metadata = {"name": "leaving", "deletionTimestamp": "2030-01-01T00:00:30Z"}
    return Pod.model_validate({"metadata": metadata, "spec": {"containers": [], **spec}})


async def test_the_fake_keeps_a_terminating_pod_that_it_starts_with():
    ctx = fake_context(pod := terminating_pod(nodeName="node-1"))
    assert await ctx.client.list(Pod) == [pod]
    assert await ctx.client.delete(pod, grace_period=0)


def test_the_fake_refuses_to_start_with_an_object_that_a_server_would_have_removed():
    with pytest.raises(ValueError, match=r"default/leaving.*give it a finalizer"):
        fake_context(terminating_pod())
