"""An object that its CRD admits and its model refuses is reported, and can still be deleted."""

from datetime import timedelta

import pytest
from pydantic import Field, field_validator, model_validator

from controller import Client, Controller, Kind, Manager, Model, Resource, Watch
from controller.testing import eventually
from tests.runtime.custom import install_crd, plain_kind
from tests.runtime.widgets import make

FINALIZER = "example.com/clean-up"
EVENT = Kind("events.k8s.io/v1", "Event")


class Volume(Model):
    claim_name: str

    @field_validator("claim_name")
    @classmethod
    def known(cls, name):
        return {"data": "data"}[name]  # a KeyError, which pydantic does not catch


class Spec(Model):
    bucket_name: str
    schedule: str = "@daily"
    keep_for: timedelta = timedelta(0)
    low: int = 0
    high: int = 1
    volumes: list[Volume] = Field(default_factory=list)

    @field_validator("bucket_name")
    @classmethod
    def prefixed(cls, name):
        return f"backups-{name.removeprefix('backups-')}"

    @field_validator("schedule")
    @classmethod
    def is_schedule(cls, schedule):
        if not schedule.startswith("@"):
            raise ValueError("it is no schedule")
        return schedule

    @model_validator(mode="after")
    def ordered(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


class Backup(Resource, api_version="invalid.example.com/v1"):
    spec: Spec
    status: dict[str, str] | None = None


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"schedule": "never"}, "spec.schedule: Value error, it is no schedule"),
        ({"low": 2}, "low is above high"),
        ({"volumes": [{"claimName": "other"}]}, "a validator raised KeyError('other')"),
    ],
)
@pytest.mark.parametrize("by_key", [False, True])
async def test_it_gets_an_event_and_only_its_clean_up_runs(
    sandbox, namespace, mistake, cause, by_key
):
    reconciled, cleaned, failures = [], [], []

    async def reconcile(backup, ctx):
        if not backup.metadata.deletion_timestamp:
            await ctx.client.add_finalizer(backup, FINALIZER)
            reconciled.append(backup.metadata.generation)
            return
        backup = await ctx.client.apply_status(backup, {"phase": "Deleting"})
        spec = backup.spec
        cleaned.append((spec.bucket_name, spec.keep_for, [v.claim_name for v in spec.volumes]))
        try:
            await ctx.client.remove_finalizer(backup, FINALIZER)
        except Exception as error:
            failures.append(error)

    async def reconcile_key(key, ctx):
        if backup := await ctx.client.find(Backup, key.name, namespace=key.namespace):
            await reconcile(backup, ctx)

    async def reported():
        return [e for e in await user.list(EVENT, namespace=namespace) if cause in e["note"]]

    async def gone():
        return await user.find(kind, "a", namespace=namespace) is None

    kind = plain_kind(Backup)
    manager = Manager("backups", connection=sandbox.connection, namespaces=[namespace])
    watches = [Watch(Backup, lambda backup: [backup.key])]
    keyed = Controller.for_keys("backups", reconcile_key, watches=watches)
    manager.add(keyed if by_key else Controller(Backup, reconcile))
    async with Client(sandbox.connection) as user:
        await install_crd(user, Backup)
        async with manager.running():
            spec = {"bucketName": "a", "keepFor": "PT1H"}
            backup = await user.create(make(kind, namespace, spec=spec))
            await eventually(lambda: reconciled)
            await user.patch(backup, {"spec": mistake})
            [event, *_] = await eventually(reported, timeout=30)
            assert (event["type"], event["reason"]) == ("Warning", "InvalidObject")
            assert event["regarding"]["uid"] == backup["metadata"]["uid"]

            await user.delete(backup)
            await eventually(gone)
    claims = [volume["claimName"] for volume in mistake.get("volumes", ())]
    assert cleaned[-1] == ("backups-a", timedelta(hours=1), claims)
    assert (set(reconciled), failures) == ({1}, [])
