"""What is stored of each index: how it ended or, until then, how often it has failed."""

import base64
import re
import zlib
from collections.abc import Iterator
from enum import IntEnum

from reconcilers.api import ranges
from reconcilers.api.task import ArrayError, ArrayStatus, replace_invalid_yaml

MOST_SYSTEM_RETRIES = 15
_ERRORS_KEPT, _LONGEST_ERROR = 20, 300  # characters
_LONGEST_INDEXES, _LONGEST_ERROR_INDEXES = 8192, 512  # characters; `members` has the whole truth
_MORE = "... and many more."


class End(IntEnum):
    ABORTED = 253
    FAILED = 254
    SUCCEEDED = 255


class Tally:
    """Two bytes for each index. The first is an `End`, or else the count of the user's failures,
    and the second counts the system's. Stored as both planes, deflated, in base64."""

    def __init__(self, size: int, stored: ArrayStatus | None = None) -> None:
        """Raises ValueError if what is stored is not ours."""
        self._size = size
        self._bytes = _unpack(stored.members, 2 * size) if stored else bytearray(2 * size)
        self._cut = (
            {e.message for e in stored.errors if e.indexes.endswith(ranges.MORE)}
            if stored
            else set()
        )
        self.counts = {end: self._bytes.count(end, 0, size) for end in End}
        self._errors = (
            {e.message: ranges.parse_shown(e.indexes) for e in stored.errors} if stored else {}
        )

    def has_ended(self, index: int) -> bool:
        return self._bytes[index] >= End.ABORTED

    def has_succeeded(self, index: int) -> bool:
        return self._bytes[index] == End.SUCCEEDED

    def failures(self, index: int) -> tuple[int, int]:
        """The user's and the system's, of an index that has not ended."""
        return self._bytes[index], self._bytes[self._size + index]

    def count_failure(self, index: int, *, system: bool) -> None:
        self._bytes[self._size + index if system else index] += 1

    def end(self, index: int, how: End, error: str = "") -> None:
        self._bytes[index], self._bytes[self._size + index] = how, 0
        self.counts[how] += 1
        error = replace_invalid_yaml(error[:_LONGEST_ERROR])
        if error and (error in self._errors or len(self._errors) < _ERRORS_KEPT):
            self._errors.setdefault(error, []).append(range(index, index + 1))

    def spans(self, how: End) -> Iterator[range]:
        runs = re.compile(re.escape(bytes([how])) + b"+").finditer(self._bytes, 0, self._size)
        return (range(*run.span()) for run in runs)

    def without_successes(self, selection: list[range]) -> list[range]:
        others = re.compile(b"[^%s]+" % bytes([End.SUCCEEDED]))
        return [
            range(*run.span())
            for s in selection
            for run in others.finditer(self._bytes, s.start, s.stop)
        ]

    def status(self, selected: int, active: int) -> ArrayStatus:
        self._errors = {message: ranges.merged(spans) for message, spans in self._errors.items()}
        return ArrayStatus(
            total=selected,
            active=active,
            succeeded=self.counts[End.SUCCEEDED],
            failed=self.counts[End.FAILED],
            aborted=self.counts[End.ABORTED],
            succeeded_indexes=ranges.show(self.spans(End.SUCCEEDED), _LONGEST_INDEXES),
            failed_indexes=ranges.show(self.spans(End.FAILED), _LONGEST_INDEXES),
            errors=[
                ArrayError(indexes=self._indexes(message, spans), message=message)
                for message, spans in sorted(self._errors.items())
            ],
            members=base64.b64encode(zlib.compress(self._bytes)).decode(),
        )

    def _indexes(self, message: str, spans: list[range]) -> str:
        text = ranges.show(spans, _LONGEST_ERROR_INDEXES)
        return text.removesuffix(ranges.MORE) + ranges.MORE if message in self._cut else text

    def summary(self, limit: int) -> str:
        """A line for each distinct error, as in `[0-2][5]: message`. Never longer than `limit`."""
        text, told = "", 0
        for message, spans in sorted(self._errors.items()):
            shown = ranges.show(ranges.merged(spans), limit // 4).replace(",", "][")
            line = f"[{shown}]: {message}\n"
            if len(text + line + _MORE) > limit:
                break
            text, told = text + line, told + sum(map(len, spans))
        return (text if told == self.counts[End.FAILED] else text + _MORE)[:limit]


def _unpack(text: str, length: int) -> bytearray:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), length + 1)
    except (zlib.error, ValueError):
        data = b"?"
    if len(data) != length:
        raise ValueError("status.array.members has been altered")
    return bytearray(data)
