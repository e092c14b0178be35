"""What a suite returns."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Figure:
    """One sample for each repeat. A sample of the baseline is from the same repeat."""

    name: str
    unit: str
    samples: Sequence[float]
    baseline: str = ""
    baseline_samples: Sequence[float] = ()
    target: tuple[Literal["at most", "at least"], float] | None = None
    """It applies to the median of the ratios if there is a baseline, and else of the samples."""
    worst: bool = False
    """The target is for every sample."""
    place: str = ""
    """The table of the docs that shows it, if that is not its suite's."""

    @property
    def ratios(self) -> list[float]:
        if not self.baseline:
            return []
        pairs = zip(self.samples, self.baseline_samples, strict=True)
        return [ours / theirs for ours, theirs in pairs]

    @property
    def is_met(self) -> bool:
        if self.target is None:
            return True
        (side, bound), values = self.target, self.ratios or self.samples
        judged = values if self.worst else [statistics.median(values)]
        return max(judged) <= bound if side == "at most" else min(judged) >= bound
