"""`apply` with an owner takes no object that is someone else's, on the fake and on a server."""

import pytest

from controller import Client, Manager, ObjectMeta
from controller.errors import OwnershipError
from controller.k8s.core.v1 import ConfigMap, Secret
from controller.meta import is_controlled_by, set_owner
from controller.testing import eventually, fake_context


@pytest.fixture(params=["fake", "live", "cached", "outside the cache's selector", "trimmed"])
async def clients(request, sandbox, namespace):
    if request.param == "fake":
        ctx = fake_context()
        yield ctx.client, ctx.client_as("user")
        return
    manager = Manager("operator", connection=sandbox.connection, namespaces=[namespace])
    options = {
        "cached": {},
        "outside the cache's selector": {"labels": "absent"},
        "trimmed": {"transform": lambda obj: {}},
    }
    if request.param in options:
        manager.watch(Secret, **options[request.param])
    async with Client(sandbox.connection, name="user") as user, manager.running():
        yield manager.client, user


@pytest.fixture
def secret(namespace):
    def make(value):
        return Secret(metadata=ObjectMeta(name="login", namespace=namespace), data={"key": value})

    return make


@pytest.fixture
async def owners(clients, namespace):
    objects = (ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace)) for name in "ab")
    return [await clients[1].create(each) for each in objects]


async def stored(client, namespace):
    return await client.get(Secret, "login", namespace=namespace, live=True)


async def test_a_users_object_is_neither_overwritten_nor_adopted(
    clients, owners, secret, namespace
):
    client, user = clients
    theirs = await user.create(secret("dXNlcg=="))
    by_hand = secret("b3Vycw==")
    set_owner(by_hand, owners[0])
    for attempt in (
        lambda: client.apply(secret("b3Vycw=="), owner=owners[0]),
        lambda: client.apply(secret("b3Vycw=="), owner=owners[0], dry_run=True),
        lambda: client.apply(by_hand),
    ):
        with pytest.raises(OwnershipError, match=r"login already exists.*adopt=True"):
            await attempt()
    assert await stored(user, namespace) == theirs


async def test_an_object_is_adopted_on_request_and_is_then_ours(clients, owners, secret):
    client, user = clients
    theirs = await user.create(secret("dXNlcg=="))
    adopted = await client.apply(secret("b3Vycw=="), owner=owners[0], adopt=True)
    assert adopted.metadata.uid == theirs.metadata.uid
    assert is_controlled_by(adopted, owners[0])
    assert (await client.apply(secret("bmV3"), owner=owners[0])).data == {"key": "bmV3"}


async def test_one_owner_cannot_take_anothers_child(clients, owners, secret, namespace):
    client, user = clients
    await client.apply(secret("YQ=="), owner=owners[0])
    first = await stored(user, namespace)
    with pytest.raises(OwnershipError, match="belongs to ConfigMap a, so ConfigMap b cannot"):
        await client.apply(secret("Yg=="), owner=owners[1])
    with pytest.raises(OwnershipError, match="belongs to ConfigMap a"):
        await client.apply(secret("Yg=="), owner=owners[1], adopt=True)
    assert await stored(user, namespace) == first


async def test_a_child_that_a_user_has_replaced_is_no_longer_ours(clients, owners, secret):
    client, user = clients
    ours = await client.apply(secret("b3Vycw=="), owner=owners[0])
    await user.delete(ours)
    await eventually(lambda: user.create(secret("dXNlcg==")))
    with pytest.raises(OwnershipError):
        await client.apply(secret("bmV3"), owner=owners[0])


async def test_an_owner_does_not_inherit_the_child_of_its_deleted_namesake(secret, namespace):
    ctx = fake_context(owner := ConfigMap(metadata=ObjectMeta(name="a", namespace=namespace)))
    await ctx.client.apply(secret("YQ=="), owner=owner)
    owner.metadata.uid = "another"
    with pytest.raises(OwnershipError, match="an earlier ConfigMap named a"):
        await ctx.client.apply(secret("YQ=="), owner=owner)
