"""Flyte's `{{ .name }}` in commands and links, and the kubelet's own `$(NAME)`."""

import re
from collections.abc import Callable

from reconcilers.task.plugin import Attempt, BadSpec

_PLACEHOLDER = re.compile(r"\{\{\s*[.$]([^\s{}]+)\s*\}\}")
_NEED_A_DATA_STORE = (
    "input",
    "inputprefix",
    "outputprefix",
    "rawoutputdataprefix",
    "checkpointoutputprefix",
    "prevcheckpointprefix",
    "tasktemplatepath",
)


def fill(text: str, value_of: Callable[[str], str | None]) -> str:
    """Names are looked up in lower case. One with no value stays, and values are not read again."""
    return _PLACEHOLDER.sub(lambda match: value_of(match[1].lower()) or match[0], text)


def fill_word(word: str, attempt: Attempt, field: str) -> str:
    """One word of a command, which stands at `field`."""

    def value_of(name: str) -> str | None:
        if name in _NEED_A_DATA_STORE or name.startswith("inputs."):
            raise BadSpec(
                f"{field}: {word[:100]!r} has a placeholder that needs a data store, and there is "
                "none: write the value or the location itself"
            )
        if name == "perretryuniquekey":
            return re.sub(r"[^A-Za-z0-9_]+", "_", re.sub(r"^[^A-Za-z_]+", "a", attempt.name))
        return attempt.task.metadata.namespace if name == "namespace" else None

    return fill(word, value_of)


def escape(text: str) -> str:
    """What a kubelet turns back into `text`. It reads `$$` as `$`, and expands `$(NAME)`."""
    return re.sub(r"\$(?=[$(])", "$$", text)
