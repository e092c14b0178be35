"""Where a Task's files are. Paths are relative to the folder of its namespace.

<uid>/inputs.pb, task.pb
<uid>/<attempt>/outputs.pb, error.pb, raw/
<uid>/0/<index>/outputs.pb, error.pb        of a member
<uid>/0/raw/<index>/<retry>/                of a member
"""

import posixpath
import re

from reconcilers.api.job import BadSpec
from reconcilers.task.plugin import Attempt

INPUTS, OUTPUTS, ERROR, TEMPLATE = "inputs.pb", "outputs.pb", "error.pb", "task.pb"
_PLAIN_PATH = re.compile(r"[\w .,=+@/-]+")  # nothing that a store might decode into `..`


class Locations:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.task, index = attempt, attempt.task.metadata.uid, attempt.index
        self.prefix = f"{self.task}/{attempt.number if index is None else 0}"
        """`{{.outputPrefix}}`. Members share the array's, since flytekit appends the index."""
        self.results = self.prefix if index is None else member_results(self.task, index)
        """The folder of this attempt's outputs.pb and error.pb."""

    def raw(self, number: int) -> str:
        if self.attempt.index is None:
            return f"{self.task}/{number}/raw"
        return f"{self.prefix}/raw/{self.attempt.index}/{number}"

    def checkpoints(self, number: int) -> str:
        return f"{self.raw(number)}/_flytecheckpoints"

    def uri(self, path: str) -> str:
        """The full URI, as pods and users see it. Raises `BadSpec` if there is no store."""
        if (root := self.attempt.settings.data.root) is None:
            raise BadSpec(
                "this needs a data store, and there is none: ask the administrator to set "
                "task.data.root, or write the location itself"
            )
        return f"{root}/{self.attempt.task.metadata.namespace}/{path}"

    def path(self, uri: str) -> str:
        """The reverse of `uri`. Raises `BadSpec` for a URI outside this namespace's folder."""
        folder, uri = self.uri(""), uri.removeprefix("file://")
        path = posixpath.normpath(uri.removeprefix(folder))
        inside = uri.startswith(folder) and path.partition("/")[0] not in ("", ".", "..")
        if not (inside and _PLAIN_PATH.fullmatch(path)):
            raise BadSpec(f"{uri[:200]!r} is not a plain path inside {folder}: copy the file there")
        return path


def member_results(task_uid: str, index: int) -> str:
    return f"{task_uid}/0/{index}"
