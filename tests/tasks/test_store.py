"""An object store that misbehaves, played by a server on loopback."""

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from reconcilers.task.data import store as module
from reconcilers.task.data.store import DataStore, StoreDown, TooLarge
from reconcilers.task.settings import DataSettings


def store_at(server):
    options = {"endpoint": str(server.make_url("")), "allow_http": "true", "region": "here"}
    keys = {"access_key_id": "id", "secret_access_key": "secret"}
    return DataStore(DataSettings(root="s3://bucket/root", options=options | keys))


async def test_only_a_plain_not_found_means_that_a_file_is_absent():
    async def answer(request):
        return web.Response(status=int(request.path.removeprefix("/bucket/root/team/")), text="abc")

    async with RawTestServer(answer) as server:
        store = store_at(server)
        assert await store.read("team", "200", 3) == b"abc"
        assert await store.read("team", "404", 3) is None
        with pytest.raises(TooLarge):
            await store.read("team", "200", 2)
        for code in ("403", "500"):
            with pytest.raises(StoreDown, match=f"^waits for the data store: .*{code}"):
                await store.read("team", code, 3)
        with pytest.raises(StoreDown, match="On S3 it also needs s3:ListBucket"):
            await store.read("team", "403", 3)


async def test_a_listing_that_is_forbidden_names_the_missing_right():
    async def forbid(request):
        return web.Response(status=403, text="<Error><Code>AccessDenied</Code></Error>")

    async with RawTestServer(forbid) as server:
        with pytest.raises(StoreDown, match="On S3 it also needs s3:ListBucket"):
            await store_at(server).has_files("team", "folder")


async def test_a_store_that_timed_out_gets_no_requests_for_a_while(monkeypatch):
    asked, over = [], anyio.Event()

    async def say_nothing(request):
        asked.append(request.path)
        await over.wait()
        return web.Response(status=404)

    async with RawTestServer(say_nothing) as server:
        store = store_at(server)
        monkeypatch.setattr(module, "_TIMEOUT_S", 0.2)
        for path in ("first", "second"):
            with pytest.raises(StoreDown, match="no answer"):
                await store.read("team", path, 1)
        over.set()
        monkeypatch.undo()
        assert await store.read("other", "third", 1) is None
    assert "/bucket/root/team/second" not in asked
