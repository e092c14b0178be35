"""Several informers of one kind, and what a kind alone then means."""

import pytest

from controller import Client, Controller, Key, Kind, Manager, Owns, Watch
from controller.errors import NotWatched, UnknownKind
from controller.k8s.core.v1 import ConfigMap, Secret
from controller.testing import eventually, fake_context
from tests.runtime.widgets import CONFIG_MAP, make, names


@pytest.fixture
def manager(sandbox, namespace):
    return Manager("scopes", connection=sandbox.connection, namespaces=[namespace])


@pytest.fixture
async def colours(sandbox, namespace):
    """A red and a blue ConfigMap, each named after its colour."""
    async with Client(sandbox.connection, name="other") as client:
        for name in "red", "blue":
            labels, data = {"colour": name}, {"k": "v"}
            await client.create(make(CONFIG_MAP, namespace, name, labels=labels, data=data))
        yield client


class Seen(list):
    async def __call__(self, obj, ctx):
        self.append(obj)


def without_data(obj):
    return {"metadata": obj["metadata"]}


def test_equal_options_share_an_informer_and_others_get_their_own():
    watch = Manager("scopes").watch
    red = watch(ConfigMap, labels="colour=red,a", namespaces=["x", "y"], fields="a=b,c=d")
    assert red is watch(CONFIG_MAP, labels="a,colour=red", namespaces=["y", "x"], fields="c=d,a=b")
    assert watch(ConfigMap) is watch(ConfigMap, labels={}, optional=True)
    others = watch(ConfigMap, labels="colour=blue"), watch(ConfigMap, transform=without_data)
    assert len({red, watch(ConfigMap), *others}) == 4


@pytest.mark.parametrize("add_first", [False, True])
async def test_a_kind_means_its_only_informer_in_either_order(manager, colours, add_first):
    seen, mapped = Seen(), []
    watch = Watch(ConfigMap, lambda each: mapped.append(each.metadata.name) or [])
    steps = [
        lambda: manager.watch(ConfigMap, labels="colour=red"),
        lambda: manager.add(Controller(ConfigMap, seen, owns=[ConfigMap], watches=[watch])),
    ]
    for step in reversed(steps) if add_first else steps:
        step()
    async with manager.running():
        await eventually(lambda: seen)
        assert names(await manager.client.list(CONFIG_MAP)) == mapped == ["red"]
        assert len(list(manager._cache)) == 1
    assert [each.metadata.name for each in seen] == ["red"]


async def test_among_several_informers_a_kind_means_the_whole_one(manager, colours, namespace):
    red = manager.watch(ConfigMap, labels="colour=red", transform=without_data)
    whole, client = manager.watch(ConfigMap), manager.client
    async with manager.running():
        assert {"red", "blue"} <= set(names(whole.peek()))
        assert (await client.get(ConfigMap, "red", namespace=namespace)).data == {"k": "v"}
        assert names(await client.list(red)) == ["red"]
        assert "data" not in await client.get(red, "red", namespace=namespace)
        assert await client.find(red, "blue", namespace=namespace) is None
        assert (await client.get(red, "blue", namespace=namespace, live=True))["data"]
        assert "blue" in names(await client.list(red, namespace=namespace, live=True))
        [up] = [each for each in manager.registry.collect() if each.name == "moorage_informer_up"]
        assert [sample.value for sample in up.samples] == [1]


async def test_without_a_whole_informer_a_kind_is_an_error_that_names_the_fix(manager):
    for colour in "red", "blue":
        manager.watch(ConfigMap, labels={"colour": colour})
    async with manager.running():
        with pytest.raises(NotWatched, match=r"colour=red.*colour=blue.*pass the informer"):
            await manager.client.list(ConfigMap)
        with pytest.raises(NotWatched, match="pass the informer"):
            manager.add(Controller(ConfigMap, Seen()))


async def test_a_controller_of_an_ambiguous_kind_fails_the_start(manager):
    manager.add(Controller(ConfigMap, Seen()))
    for colour in "red", "blue":
        manager.watch(ConfigMap, labels={"colour": colour})
    with pytest.raises(NotWatched, match="pass the informer"):
        await manager.run()


async def test_a_late_watch_does_not_change_what_a_running_controller_reads(manager, colours):
    manager.watch(ConfigMap, labels="colour=red")
    manager.add(Controller(ConfigMap, Seen()))
    async with manager.running():
        assert "blue" in names(await manager.client.list(manager.watch(ConfigMap)))
        assert names(await manager.client.list(CONFIG_MAP)) == ["red"]


async def test_a_controller_follows_the_informer_that_it_is_given(manager, colours):
    red, blue = (manager.watch(ConfigMap, labels={"colour": each}) for each in ("red", "blue"))
    typed, plain, mapped = Seen(), Seen(), Seen()
    manager.add(Controller(ConfigMap, typed, informer=red, name="typed"))
    manager.add(Controller(blue, plain))
    manager.add(Controller.for_keys("keys", mapped, watches=[Watch(red, lambda o: [Key.of(o)])]))
    async with manager.running():
        await eventually(lambda: typed and plain and mapped)
    assert [each.metadata.name for each in typed] == [key.name for key in mapped] == ["red"]
    assert names(plain) == ["blue"]


async def test_an_owned_informer_runs_the_owner(manager, colours, namespace):
    red, child = (manager.watch(ConfigMap, labels={"colour": each}) for each in ("red", "pink"))
    manager.add(Controller(red, seen := Seen(), owns=[Owns(child)]))
    async with manager.running():
        await eventually(lambda: seen)
        pink = make(CONFIG_MAP, namespace, "pink", labels={"colour": "pink"})
        await manager.client.apply(pink, owner=seen[0])
        await eventually(lambda: names(seen) == ["red", "red"])


async def test_every_informer_shows_the_write_before_the_read(manager, namespace):
    red, blue = (manager.watch(ConfigMap, labels={"colour": each}) for each in ("red", "blue"))
    whole, client = manager.watch(ConfigMap), manager.client

    async def found():
        return [bool(await client.find(i, "a", namespace=namespace)) for i in (red, blue, whole)]

    async with manager.running():
        for _ in range(10):
            obj = await client.create(make(CONFIG_MAP, namespace, labels={"colour": "red"}))
            assert await found() == [True, False, True]
            await client.patch(obj, {"metadata": {"labels": {"colour": "blue"}}})
            assert await found() == [False, True, True]
            await client.delete(obj)
            assert await found() == [False, False, False]


async def test_wiring_leaves_an_optional_informer_optional(manager):
    absent = manager.watch(Kind("absent.example.com/v1", "Widget"), optional=True)
    manager.add(Controller(absent, Seen(), watches=[Watch(absent, lambda obj: [])]))
    async with manager.running():
        assert isinstance(absent.problem, UnknownKind)


async def test_an_informer_of_another_kind_or_manager_is_refused(manager):
    with pytest.raises(ValueError, match="cannot use an informer of Secret"):
        Controller(ConfigMap, Seen(), informer=Manager("other").watch(Secret))
    async with manager.running():
        with pytest.raises(ValueError, match="another manager or cluster"):
            await manager.client.list(Manager("other").watch(ConfigMap))


def test_the_role_covers_the_kinds_of_informers(capsys):
    manager = Manager("scopes")
    red, secrets = manager.watch(ConfigMap, labels="a"), manager.watch(Secret, labels="a")
    manager.watch(ConfigMap, labels="b")
    manager.add(Controller(ConfigMap, Seen(), informer=red, owns=[secrets]))
    manager.main(["manifests"])
    printed = capsys.readouterr().out
    assert all(each in printed for each in ("configmaps/status", "secrets", "delete"))


async def test_the_fake_reads_with_the_scope_and_indexes_of_an_informer():
    red = Manager("scopes").watch(ConfigMap, labels="colour=red", transform=without_data)
    red.add_index("name", lambda obj: [obj["metadata"]["name"]])
    objects = (make(CONFIG_MAP, "ns", n, labels={"colour": n}, data={}) for n in ("red", "blue"))
    client = fake_context(*objects).client
    assert names(await client.list(red, index=("name", "red"))) == ["red"]
    assert "data" not in await client.get(red, "red", namespace="ns")
    assert await client.find(red, "blue", namespace="ns") is None
    assert names(await client.list(CONFIG_MAP)) == ["blue", "red"]


async def test_without_a_controller_a_kind_follows_a_late_whole_informer(manager, colours):
    manager.watch(ConfigMap, labels="colour=red")
    async with manager.running():
        assert names(await manager.client.list(CONFIG_MAP)) == ["red"]
        manager.watch(ConfigMap)
        assert "blue" in names(await manager.client.list(CONFIG_MAP))
