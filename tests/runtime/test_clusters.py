"""A second cluster, played by the first one behind a relay."""

import pytest

from controller import Client, Connection, Controller, Key, Manager, Watch, _cluster
from controller.errors import ConfigError, TransportError
from controller.testing import eventually
from tests.relay import relay_to
from tests.runtime.test_election import config_map
from tests.runtime.widgets import CONFIG_MAP


async def test_a_controller_watches_and_writes_in_a_cluster_that_comes_and_goes(
    sandbox, namespace, tmp_path, monkeypatch
):
    monkeypatch.setattr(_cluster, "_HEARTBEAT_S", 0.05)
    told = []

    async def stamp(key, ctx):
        found = await other.client.get(CONFIG_MAP, key.name, namespace=key.namespace)
        await other.client.patch(found, {"data": {"seen": "yes"}})

    async def is_stamped(name):
        return "data" in await admin.get(CONFIG_MAP, name, namespace=namespace)

    def is_up():
        return manager.registry.get_sample_value("moorage_cluster_up", {"name": "other"})

    async with (
        relay_to(sandbox.connection, tmp_path / "other") as relay,
        Client(sandbox.connection) as admin,
    ):
        manager = Manager("test", connection=sandbox.connection, namespaces=[namespace])
        other = manager.add_cluster("other", relay.connection)
        other.subscribe(lambda: told.append(other.problem is None))
        watch = Watch(CONFIG_MAP, lambda obj: [Key.of(obj)], cluster=other)
        manager.add(Controller.for_keys("stamp", stamp, watches=[watch]))
        relay.cut()
        async with manager.running():
            for name in ("before", "meanwhile"):
                await eventually(lambda: told[-1:] == [False])
                assert is_up() == 0
                with pytest.raises(TransportError):
                    await other.client.create(config_map("refused", namespace))
                await admin.create(config_map(name, namespace))
                relay.mend()
                await eventually(lambda name=name: is_stamped(name))
                await eventually(lambda: told[-1] and is_up())
                relay.cut()
    assert told[:4] == [False, True, False, True]


async def test_a_kubeconfig_that_is_missing_is_no_outage_and_stops_the_start(sandbox, tmp_path):
    manager = Manager("test", connection=sandbox.connection)
    manager.add_cluster("east", Connection(tmp_path / "absent"))
    with pytest.raises(ConfigError, match=r"the cluster east: .*absent"):
        await manager.run()
