"""Sets of indexes, written as a Job writes them: `7,90-95`."""

import re
from collections.abc import Iterable

PATTERN = r"^[0-9]{1,6}(-[0-9]{1,6})?(, ?[0-9]{1,6}(-[0-9]{1,6})?)*$"
MORE = ",..."


def parse(text: str) -> list[range]:
    """Sorted and merged. Raises ValueError."""
    if not re.fullmatch(PATTERN, text):
        raise ValueError(f"{text[:40]!r} is not a list of indexes: write it as in 7,90-95")
    spans = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        if int(last or first) < int(first):
            raise ValueError(f"{part.strip()} runs backwards: put the lower index first")
        spans.append(range(int(first), int(last or first) + 1))
    return merged(spans)


def merged(spans: Iterable[range]) -> list[range]:
    result: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if result and span.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, span.stop))
        else:
            result.append(span)
    return result


def show(spans: Iterable[range], limit: float = float("inf")) -> str:
    """If it would be longer than `limit`, it ends in `,...`."""
    parts: list[str] = []
    length = len(MORE)
    for span in spans:
        part = str(span.start) if len(span) == 1 else f"{span.start}-{span[-1]}"
        if (length := length + len(part) + 1) > limit:
            return ",".join(parts) + MORE
        parts.append(part)
    return ",".join(parts)


def parse_shown(text: str) -> list[range]:
    return parse(text.removesuffix(MORE)) if text else []
