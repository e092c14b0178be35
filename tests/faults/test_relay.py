"""The relay does what each fault says, and the same for the same seed."""

from contextlib import suppress

import pytest

from controller import Client, Connection, Manager, errors
from controller.testing import Fault, Relay, eventually
from tests.runtime.test_election import config_map
from tests.runtime.widgets import CONFIG_MAP


@pytest.mark.parametrize(
    ("fault", "error", "lands"),
    [
        (Fault.DROP_BEFORE, errors.TransportError, False),
        (Fault.DROP_AFTER, errors.TransportError, True),
        (Fault.SILENCE, errors.TransportError, False),
        (Fault.UNAUTHORIZED, errors.Unauthorized, False),
        (Fault.CONFLICT, errors.Conflict, False),
        (Fault.ERROR_BEFORE, errors.ServerError, False),
        (Fault.ERROR_AFTER, errors.ServerError, True),
    ],
)
async def test_a_write_lands_only_if_its_fault_comes_after(sandbox, namespace, fault, error, lands):
    async with (
        Relay(sandbox.connection, faults=[fault], silence=0.01) as relay,
        Client(relay.connection) as client,
    ):
        await client.resolve(CONFIG_MAP)
        relay.rate = 1
        with pytest.raises(error):
            await client.create(config_map("a", namespace))
        relay.rate = 0
        assert bool(await client.find(CONFIG_MAP, "a", namespace=namespace)) == lands


def test_a_crash_at_a_write_that_cannot_come_is_refused():
    with pytest.raises(ValueError, match="the next is 1"):
        Relay(Connection()).crash_at(0, after=True)


async def test_a_seed_gives_the_same_faults(sandbox, namespace):
    async def failures(seed):
        async with (
            Relay(sandbox.connection, faults=[Fault.ERROR_BEFORE], seed=seed) as relay,
            Client(relay.connection) as client,
        ):
            await client.resolve(CONFIG_MAP)
            relay.rate, counts = 0.5, []
            for _ in range(20):
                with suppress(errors.ServerError):
                    await client.list(CONFIG_MAP, namespace=namespace)
                counts.append(relay.caused.total())
            return counts

    assert await failures(1) == await failures(1) != await failures(2)


async def test_a_cache_catches_up_after_its_watch_is_cut_and_expires(sandbox, namespace):
    async with (
        Relay(sandbox.connection, faults=[Fault.CUT_WATCH, Fault.EXPIRED]) as relay,
        Client(sandbox.connection) as admin,
    ):
        manager = Manager("test", connection=relay.connection, namespaces=[namespace])
        informer = manager.watch(CONFIG_MAP)

        def has(name):
            return name in [each["metadata"]["name"] for each in informer.peek()]

        async with manager.running():
            await admin.create(config_map("first", namespace))
            await eventually(lambda: has("first"))
            relay.rate = 1
            await admin.create(config_map("second", namespace))
            await eventually(lambda: relay.caused[Fault.EXPIRED] and has("second"))
    assert relay.caused[Fault.CUT_WATCH] == 1
