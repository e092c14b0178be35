"""The administrator's data store. Every path is taken inside one namespace's folder."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import anyio

from controller.errors import Error, StartupError
from reconcilers.task.settings import DataSettings

if TYPE_CHECKING:
    from obstore.store import ObjectStore

LARGEST_FILE = 10 * 2**20  # bytes, as in Flyte. Bulk data is passed by its URI
_TIMEOUT_S = 20.0  # enough for the largest file at 4 MB/s
_BACKOFF_S = 30.0  # after a timeout, so that an unresponsive store does not tie up every worker
_URL_LIFETIME = timedelta(hours=1)
_DENIED_FIX = (
    ". Check the manager's rights. On S3 it also needs s3:ListBucket, without which a file that "
    "does not exist is a 403"
)
# obstore takes these apart from a store's own options, and panics if they come mixed.
_CLIENT_OPTIONS = frozenset(
    (
        *("allow_http", "allow_invalid_certificates", "root_certificate", "user_agent"),
        *("connect_timeout", "read_timeout", "timeout", "http1_only", "http2_only"),
        *("proxy_url", "proxy_ca_certificate", "proxy_excludes", "default_content_type"),
        *("pool_idle_timeout", "pool_max_idle_per_host", "randomize_addresses"),
    )
)


class StoreDown(Error):
    """The store did not answer, so nothing is known about the file. Try again later."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"waits for the data store: {cause}")
        self.cause = cause


class TooLarge(Exception):
    """The file exists, but is too large to be read."""


class BadPath(ValueError):
    """A program has put something else where a file or a folder belongs. Waiting cannot help."""


class DataStore:
    def __init__(
        self, settings: DataSettings, is_leader: Callable[[], bool] = lambda: True
    ) -> None:
        """Sends no request. Raises `StartupError` for settings that cannot work."""
        assert settings.root
        self._directory = Path(settings.root) if settings.root.startswith("/") else None
        self._prefix = f"{settings.root[1:]}/" if self._directory else ""
        self._objects = _open(settings.root, settings.options)
        self._is_leader = is_leader
        self._retry_at: dict[str, float] = {}

    async def read(self, namespace: str, path: str, limit: int) -> bytes | None:
        """Returns None if there is no such file."""
        async with self._request(namespace, path) as key:
            with suppress(FileNotFoundError):
                found = await self._objects.get_async(key)
                if found.meta["size"] > limit:
                    raise TooLarge
                return bytes(await found.bytes_async())
        return None

    async def write(self, namespace: str, path: str, data: bytes) -> None:
        async with self._request(namespace, path) as key:
            await self._objects.put_async(key, data, use_multipart=False)

    async def delete(self, namespace: str, path: str) -> None:
        with suppress(BadPath):
            async with self._request(namespace, path) as key:
                with suppress(FileNotFoundError):
                    await self._objects.delete_async(key)

    async def exists(self, namespace: str, path: str) -> bool:
        async with self._request(namespace, path) as key:
            with suppress(FileNotFoundError):
                await self._objects.head_async(key)
                return True
        return False

    async def signed_url(self, method: Literal["GET", "PUT"], namespace: str, path: str) -> str:
        """With it, one request for that file needs no credentials. A directory gives the path."""
        from obstore import sign_async

        async with self._request(namespace, path) as key:
            if self._directory:
                return f"/{key}"
            signer: Any = self._objects
            try:
                return await sign_async(signer, method, key, _URL_LIFETIME)
            except ValueError as error:  # an HTTP or in-memory store has no way to sign
                raise StoreDown(f"it cannot sign a URL: {_cause(error)}") from None

    async def has_files(self, namespace: str, folder: str) -> bool:
        with suppress(BadPath):
            async with self._request(namespace, folder, is_folder=True) as key:
                async for files in self._objects.list(key, chunk_size=1):
                    return bool(files)
        return False

    async def files(self, namespace: str, folder: str) -> list[str]:
        """Returns the path of each file below the folder, relative to the namespace's."""
        async with self._request(namespace, folder, is_folder=True) as key:
            found = await self._objects.list(key).collect_async()
        return [folder + each["path"].removeprefix(key) for each in found]

    @asynccontextmanager
    async def _request(
        self, namespace: str, path: str, *, is_folder: bool = False
    ) -> AsyncIterator[str]:
        from obstore.exceptions import BaseError

        timed_out = StoreDown(f"it gave no answer in {_TIMEOUT_S:.0f} s")
        if namespace in self._retry_at:
            if anyio.current_time() < self._retry_at[namespace]:
                raise timed_out
            # Other requests keep failing at once while this one finds out whether it is back.
            self._retry_at[namespace] = anyio.current_time() + _BACKOFF_S
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                if self._directory:
                    await asyncio.to_thread(_check, self._directory / namespace, path, is_folder)
                if not self._is_leader():  # the new leader may have started a member's next try
                    raise StoreDown("this replica is no longer the leader")
                yield f"{self._prefix}{namespace}/{path}"
        except TimeoutError:
            self._retry_at[namespace] = anyio.current_time() + _BACKOFF_S
            raise timed_out from None
        except (BaseError, OSError) as error:
            is_denied = "403 Forbidden" in str(error)  # for a listing, obstore has no class for it
            raise StoreDown(_cause(error) + _DENIED_FIX * is_denied) from None
        self._retry_at.pop(namespace, None)


def has_extra() -> bool:
    return all(map(find_spec, ("obstore", "flyteidl", "ormsgpack")))


def _open(root: str, options: dict[str, str]) -> "ObjectStore":
    if not has_extra():
        raise StartupError("task.data.root needs an extra: install Moorage with its extra flyte")
    from obstore.store import LocalStore, from_url

    client: Any = {key: value for key, value in options.items() if key in _CLIENT_OPTIONS}
    config: Any = {key: value for key, value in options.items() if key not in client}
    retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=_TIMEOUT_S / 2)}
    try:
        if root.startswith("/"):
            return LocalStore()  # it has no prefix, since the root may not be mounted yet
        return from_url(root, config=config, client_options=client or None, retry_config=retries)
    except BaseException as error:  # a Rust panic does not derive from Exception
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise StartupError(
            f"task.data: cannot open {root}: {_cause(error)}. Check root and options"
        ) from None


def _check(folder: Path, path: str, is_folder: bool) -> None:
    """Refuses a bad path, such as a symlink that a pod left for the manager to follow."""
    if not folder.parent.is_dir():  # if the root is not mounted, every file would seem absent
        raise FileNotFoundError(f"{folder.parent} is not a directory")
    real = Path(os.path.realpath(folder / path))
    if not real.is_relative_to(os.path.realpath(folder)):
        raise BadPath("is a link that leaves the namespace's folder")
    nearest = next(each for each in (real, *real.parents) if os.path.lexists(each))
    if nearest != real and not nearest.is_dir():
        raise BadPath(f"cannot exist, as {nearest} is not a folder")
    if nearest == real and not (real.is_dir() if is_folder else real.is_file()):
        raise BadPath("is not a plain file")


def _cause(error: BaseException) -> str:
    return " ".join(str(error).partition("\n\nDebug source:")[0].split())[:500]
