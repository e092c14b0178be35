"""Packs the folder that each Task of a file names in `spec.code`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from os.path import expanduser, realpath
from pathlib import Path

from controller.errors import ConfigError
from moorage import _code
from moorage._jobs.submission import Submission


def with_archives(submissions: Sequence[Submission]) -> list[Submission]:
    """It blocks while it reads the folders. Raises `ConfigError`."""
    pack = cache(_code.pack)  # The steps of a pipeline often share one folder.

    def packed(task: Submission) -> Submission:
        document, spec = task.document, task.obj["spec"]
        try:
            folder = realpath(document.folder / expanduser(spec["code"]["folder"]))  # noqa: PTH111
            archive = pack(Path(folder), document.script)
        except (ConfigError, ValueError) as error:
            raise ConfigError(f"{document.where(('spec', 'code', 'folder'))}: {error}") from None
        spec = spec | {"code": spec["code"] | archive.fields}
        return replace(task, obj=task.obj | {"spec": spec}, archive=archive)

    return [
        packed(each) if each.is_task and "code" in each.obj["spec"] else each
        for each in submissions
    ]
