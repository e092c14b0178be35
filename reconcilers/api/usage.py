"""What a namespace has used over time. It is stored only when what the namespace holds changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from reconcilers.api.queue import ReportedUsage

DAYS_KEPT = 90
_DAY_S, _HOUR_S = 86400, 3600


@dataclass(slots=True)
class UsageHistory:
    """The fields are those of `ReportedUsage`. Times are seconds since the epoch."""

    as_of: float
    held: Mapping[str, float] = field(default_factory=dict)
    recent: dict[str, float] = field(default_factory=dict)
    hours: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def from_report(cls, usage: ReportedUsage) -> "UsageHistory":
        return cls(usage.as_of.timestamp(), usage.held, usage.recent, usage.hours)

    def to_report(self, half_life: float) -> ReportedUsage:
        at = self.as_of
        return ReportedUsage(
            as_of=datetime.fromtimestamp(at, UTC),
            held=dict(self.held),
            recent=_rounded(self.recent_at(at, half_life)),
            hours={day: _rounded(hours) for day, hours in self.hours_until(at).items()},
        )

    def hold(self, held: Mapping[str, float], now: float, half_life: float) -> None:
        """From now on the namespace holds this."""
        now //= 1  # as it is stored, so that a report never counts time that has yet to pass
        self.recent, self.hours = self.recent_at(now, half_life), self.hours_until(now)
        self.held, self.as_of = held, now

    def recent_at(self, time: float, half_life: float) -> dict[str, float]:
        kept = 0.5 ** (max(time - self.as_of, 0) / half_life)
        return {
            name: self.recent.get(name, 0) * kept + self.held.get(name, 0) * (1 - kept)
            for name in self.recent.keys() | self.held.keys()
        }

    def hours_until(self, time: float) -> dict[str, dict[str, float]]:
        """By day, in ISO format, and then by resource."""
        first = (time // _DAY_S - DAYS_KEPT + 1) * _DAY_S
        oldest = _day(first)
        hours = {day: used for day, used in self.hours.items() if day >= oldest}
        for day, seconds in _by_day(max(self.as_of, first), time) if self.held else ():
            used = hours[day] = dict(hours.get(day, {}))
            for name, amount in self.held.items():
                used[name] = used.get(name, 0) + amount * seconds / _HOUR_S
        return hours


def _by_day(start: float, end: float) -> Iterator[tuple[str, float]]:
    while start < end:
        stop = min((start // _DAY_S + 1) * _DAY_S, end)
        yield _day(start), stop - start
        start = stop


def _day(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def _rounded(amounts: Mapping[str, float]) -> dict[str, float]:
    return {name: float(f"{amount:.9g}") for name, amount in sorted(amounts.items())}
