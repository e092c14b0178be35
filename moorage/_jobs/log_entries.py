"""What a reader of logs is given: lines, and notices about them."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class LogLine:
    """One line that a pod has printed, without its newline."""

    text: str
    pod: str
    prefix: str = ""
    """`[pod] ` if the lines of several pods may come, and otherwise empty."""

    def __str__(self) -> str:
        return self.prefix + self.text


@dataclass(frozen=True, slots=True)
class LogNotice:
    """A remark about the logs, such as that some are gone."""

    text: str
    is_missing: bool = False
    """Whether it tells of a log that was asked for and cannot be shown."""

    def __str__(self) -> str:
        return self.text


LogEntry: TypeAlias = LogLine | LogNotice
