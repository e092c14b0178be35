"""Writes an attempt's input files before it starts, and reads its output files after it ends.

Every method may raise `StoreDown`, and may be called again after that, or after a crash.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from reconcilers.api.codes import DisruptionCode
from reconcilers.api.job import BadSpec
from reconcilers.api.task import TaskData, TaskOutputs
from reconcilers.task.data.locations import ERROR, INPUTS, OUTPUTS, TEMPLATE, Locations
from reconcilers.task.data.placeholders import names_in
from reconcilers.task.data.store import LARGEST_FILE, BadPath, DataStore, TooLarge
from reconcilers.task.phases import Phase
from reconcilers.task.plugin import Attempt

if TYPE_CHECKING:
    from flyteidl.core.literals_pb2 import Literal

STORE_RETRY_S = 5.0
_ATTEMPTS_SEARCHED = 10  # how far back we look for a checkpoint
# We or someone else stopped the program, so an error that it wrote is only a symptom.
_STOPPED = ("Timeout", "ResourceDeletedExternally", "UnexpectedObjectDeletion", *DisruptionCode)


@dataclass(frozen=True)
class AttemptResult:
    phase: Phase
    outputs: TaskOutputs | None = None


def was_stopped(phase: Phase) -> bool:
    return phase.failure is not None and phase.failure.code in _STOPPED


class TaskFiles:
    """The files of one Task."""

    def __init__(self, store: DataStore | None, attempt: Attempt) -> None:
        """Raises `BadSpec`."""
        self._store = store
        self._namespace = attempt.task.metadata.namespace
        self._data = attempt.task.spec.data or TaskData()
        self._names = names_in(attempt.task.spec)
        self.declared_outputs = self._data.outputs or []
        self.has_results = store is not None and "outputprefix" in self._names
        if self.declared_outputs and "outputprefix" not in self._names:
            raise BadSpec(
                "spec.data.outputs: the program cannot know where to write them: "
                "put {{.outputPrefix}} into its args"
            )

    async def write_inputs(self, attempt: Attempt) -> Attempt:
        """Write the files that all attempts share, and read the inputs that a command names."""
        if self._store is None or not self._names:
            return attempt
        from reconcilers.task.data import literals

        data, places, files = self._data, Locations(attempt), {}
        if self._names & {"input", "inputprefix"} and not data.inputs_uri:
            files[INPUTS] = "inputs", data.inputs or ""
        if "tasktemplatepath" in self._names:
            files[TEMPLATE] = "taskTemplate", data.task_template or ""
        for name, (field, text) in files.items():
            try:
                contents = literals.unpack(text)
                if name == INPUTS:
                    literals.parse(contents)
            except ValueError as error:
                raise BadSpec(f"spec.data.{field} {error}") from None
            try:
                await self.write(path := f"{places.task}/{name}", contents)
            except BadPath as error:
                raise BadSpec(f"{places.uri(path)} {error}") from None
        if self.has_results and not files:  # find an outage now, before the program runs in vain
            await self._store.has_files(self._namespace, places.prefix)
        if data.inputs_uri and any(name.startswith("inputs.") for name in self._names):
            return replace(attempt, inputs=partial(literals.input_word, await self._inputs(places)))
        return attempt

    async def prepare(self, attempt: Attempt) -> Attempt:
        """Clears old results and finds the latest checkpoint. Call it just before the create."""
        if self._store is None:
            return attempt
        places = Locations(attempt)
        if self.has_results and attempt.index is not None:  # a member's tries share one folder
            for name in (OUTPUTS, ERROR):
                await self._store.delete(self._namespace, f"{places.results}/{name}")
        if "prevcheckpointprefix" in self._names:
            # A preempted member keeps its number. flytekit fails on a folder that is not there.
            latest = attempt.number - (attempt.index is None)
            for number in range(latest, -1, -1)[:_ATTEMPTS_SEARCHED]:
                if await self._store.has_files(self._namespace, places.checkpoints(number)):
                    return replace(attempt, checkpointed=number)
        return attempt

    async def result(self, attempt: Attempt, phase: Phase) -> AttemptResult:
        """The result of an attempt that has ended. A program that raises may still exit with 0."""
        places = Locations(attempt)
        if error := await self._error(places):
            return AttemptResult(replace(error, exit=phase.exit))
        return await self._outputs(places, phase)

    async def member_result(self, attempt: Attempt, phase: Phase) -> Phase:
        """As `result`, but valid outputs outrank an error file, and a failure leaves one."""
        places = Locations(attempt)
        found = await self._outputs(places, phase)
        if found.outputs:
            return phase
        if not was_stopped(phase) and (error := await self._error(places)):
            return error
        if found.phase.failed:
            await self.write_error(places.results, found.phase)
        return found.phase

    async def write_error(self, folder: str, phase: Phase) -> None:
        from reconcilers.task.data.literals import error_file

        with suppress(BadPath):  # the error is also in the Task's status
            await self.write(f"{folder}/{ERROR}", error_file(phase))

    async def literals(self, path: str) -> "Mapping[str, Literal] | None":
        """Raises `TooLarge` and ValueError."""
        from reconcilers.task.data import literals

        data = await self._read(path)
        return None if data is None else literals.parse(data)

    async def write(self, path: str, data: bytes) -> None:
        assert self._store
        await self._store.write(self._namespace, path, data)

    async def _read(self, path: str) -> bytes | None:
        assert self._store
        return await self._store.read(self._namespace, path, LARGEST_FILE)

    async def _inputs(self, places: Locations) -> "Mapping[str, Literal]":
        uri = self._data.inputs_uri or ""
        try:
            if (found := await self.literals(places.path(uri))) is not None:
                return found
            problem = f"{uri} does not exist"
        except BadSpec as error:
            problem = str(error)
        except TooLarge:
            problem = f"{uri} is too large to be read: give the program {{{{.input}}}}"
        except ValueError as error:
            problem = f"{uri} {error}"
        raise BadSpec(f"spec.data.inputsUri: {problem}")

    async def _error(self, places: Locations) -> Phase | None:
        from reconcilers.task.data import literals

        try:
            data = await self._read(f"{places.results}/{ERROR}")
            return None if data is None else literals.error_of(data)
        except TooLarge:
            return Phase.retryable("BadErrorFile", f"its {ERROR} is too large to be read")
        except ValueError as error:
            return Phase.retryable("BadErrorFile", f"its {ERROR} {error}")

    async def _outputs(self, places: Locations, phase: Phase) -> AttemptResult:
        """Checks that an attempt which succeeded has left its declared outputs."""
        from reconcilers.task.data import literals

        def failed(code: str, message: str) -> AttemptResult:
            return AttemptResult(replace(Phase.retryable(code, message), exit=phase.exit))

        if phase.failed:
            return AttemptResult(phase)
        path = f"{places.results}/{OUTPUTS}"
        uri = places.uri(path)
        try:
            outputs = await self.literals(path)
        except TooLarge:
            return AttemptResult(phase, TaskOutputs(uri=uri, values={}))
        except ValueError as error:
            return failed("BadOutputs", f"its {OUTPUTS} {error}")
        if outputs is None and not self.declared_outputs:
            return AttemptResult(phase)
        if outputs is None:
            message = (
                f"it exited with 0 and left neither {OUTPUTS} nor {ERROR}: "
                f"check that its pod can write to {places.uri(places.prefix)}"
            )
            return failed("OutputsNotFound", message)
        if missing := [name for name in self.declared_outputs if name not in outputs]:
            return failed("BadOutputs", f"its {OUTPUTS} lacks {', '.join(missing)}")
        values = literals.previews(outputs) if places.attempt.index is None else {}
        return AttemptResult(phase, TaskOutputs(uri=uri, values=values))
