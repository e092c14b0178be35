"""The logs in the data store.

    _logs/<namespace>/<job's name>/<job's UID>/<log's ID>.log, and .log.<offset> for further parts

No namespace can be named `_logs`, so no pod's credentials for its own folder reach them.
"""

import asyncio
import os
import re
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from controller.errors import Error
from reconcilers.task.data.store import LARGEST_FILE, BadPath, DataStore, StoreDown, TooLarge
from reconcilers.task.settings import DataSettings

FOLDER = "_logs"
_PART = re.compile(r"(.+)\.log(?:\.([0-9]+))?")


class StoredLogs:
    """Its methods raise `Error`."""

    def __init__(
        self, settings: DataSettings, is_leader: Callable[[], bool] = lambda: True
    ) -> None:
        self._root, self._store = f"{settings.root}/{FOLDER}", DataStore(settings, is_leader)

    @classmethod
    def at(cls, uri: str) -> tuple[Self, str]:
        """The reverse of `uri`, for a user. The options and credentials are the environment's."""
        root, _, folder = uri.rpartition(f"/{FOLDER}/")
        if root.startswith("/") and not os.access(uri, os.R_OK):  # It would seem to be empty.
            raise Error("it is not on this machine, or only the manager's user may read it")
        return cls(DataSettings(root=root)), folder

    def uri(self, folder: str) -> str:
        return f"{self._root}/{folder}"

    async def write(self, path: str, offset: int, data: bytes) -> None:
        with _as_error():
            if self._root.startswith("/"):
                await asyncio.to_thread(_make_private, Path(self._root))
            await self._store.write(FOLDER, _file(path, offset), data)

    async def parts(self, folder: str) -> dict[str, list[int]]:
        """Returns the offsets of the parts of each log in the folder, by the log's path."""
        offsets: dict[str, list[int]] = {}
        with _as_error():
            for file in await self._store.files(FOLDER, folder):
                if found := _PART.fullmatch(file):
                    offsets.setdefault(found[1], []).append(int(found[2] or 0))
        return offsets

    async def read(self, path: str, offsets: Iterable[int]) -> AsyncIterator[bytes]:
        """Parts overlap if a log was saved twice, as after a restart of the manager."""
        position = 0
        for offset in sorted(offsets):
            with _as_error():
                data = await self._store.read(FOLDER, _file(path, offset), LARGEST_FILE)
            if data is None or offset > position:
                raise Error("a part of it has been removed from the data store")
            yield data[position - offset :]
            position = max(position, offset + len(data))


def _file(path: str, offset: int) -> str:
    return f"{path}.log.{offset:012}" if offset else f"{path}.log"


def _make_private(folder: Path) -> None:
    """Pods may mount the root, so the folder is for the manager's user alone, and is no link."""
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise Error(f"{folder} is not a folder of the manager's user. Remove it, or chown it")


@contextmanager
def _as_error() -> Iterator[None]:
    try:
        yield
    except StoreDown as error:
        raise Error(error.cause) from None
    except BadPath as error:
        raise Error(f"its path {error}") from None
    except TooLarge:
        raise Error("a part of it is larger than the manager writes them") from None
    except OSError as error:
        raise Error(str(error)) from None
