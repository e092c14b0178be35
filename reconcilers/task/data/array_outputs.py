"""Joins the outputs of an array's members into one list for each name."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from flyteidl.core.literals_pb2 import Literal, LiteralMap, Scalar, Void

from reconcilers.api.task import TaskOutputs
from reconcilers.task.data import literals
from reconcilers.task.data.files import AttemptResult, TaskFiles
from reconcilers.task.data.locations import OUTPUTS, Locations, member_results
from reconcilers.task.data.store import BadPath, TooLarge
from reconcilers.task.phases import Phase, State
from reconcilers.task.plugin import Attempt

_MAX_BYTES = 64 * 2**20  # the joined lists are held in memory
_BATCH_SIZE, _BATCHES_PER_STEP = 16, 32
_NONE = Literal(scalar=Scalar(none_type=Void()))


class OutputCollector:
    """Reads in steps, so that a large array does not hold a worker for long, and can be aborted."""

    def __init__(
        self,
        task_files: TaskFiles,
        array: Attempt,
        size: int,
        sources: Callable[[int], Sequence[str]],
    ) -> None:
        """`sources` gives the UIDs of the Tasks that may have an index's outputs, best first."""
        self._task_files, self._places = task_files, Locations(array)
        self._size, self._sources = size, sources
        self._next = self._bytes = self._lost = 0
        self._lists = LiteralMap()
        for name in task_files.declared_outputs:
            self._lists.literals[name].collection.SetInParent()

    async def step(self) -> AttemptResult | None:
        """Returns None if there is more to read. After `StoreDown`, it resumes where it was."""
        success, places = Phase(State.SUCCESS), self._places
        try:
            for _ in range(_BATCHES_PER_STEP):
                await self._read_batch()
        except TooLarge:
            where = places.uri(f"{places.prefix}/<index>/{OUTPUTS}")
            return AttemptResult(
                replace(success, reason=f"the outputs are too large to join: {where}")
            )
        except ValueError as error:
            return AttemptResult(Phase.permanent("BadOutputs", str(error)))
        if self._next < self._size:
            return None
        path = f"{places.prefix}/{OUTPUTS}"
        try:
            await self._task_files.write(path, self._lists.SerializeToString())
        except BadPath as error:
            return AttemptResult(Phase.permanent("BadOutputs", f"{places.uri(path)} {error}"))
        if self._lost:
            note = f"{self._lost} of the indexes that did not run have no earlier outputs"
            success = replace(success, reason=note)
        shown = literals.previews(dict(self._lists.literals))
        return AttemptResult(success, TaskOutputs(uri=places.uri(path), values=shown))

    async def _read_batch(self) -> None:
        indexes = range(self._next, min(self._next + _BATCH_SIZE, self._size))
        for outputs in await asyncio.gather(*map(self._read, indexes), return_exceptions=True):
            if isinstance(outputs, BaseException):
                raise outputs
            self._lost += not outputs and bool(self._sources(self._next))
            for name in self._task_files.declared_outputs:
                value = outputs.get(name, _NONE)
                self._bytes += value.ByteSize()
                self._lists.literals[name].collection.literals.append(value)
            if self._bytes > _MAX_BYTES:
                raise TooLarge
            self._next += 1

    async def _read(self, index: int) -> Mapping[str, Literal]:
        for uid in self._sources(index):
            path = f"{member_results(uid, index)}/{OUTPUTS}"
            try:
                if (outputs := await self._task_files.literals(path)) is not None:
                    return outputs
                if uid == self._places.task:
                    raise ValueError("has gone since its member succeeded")
            except ValueError as error:
                raise ValueError(f"{self._places.uri(path)} {error}") from None
        return {}
