"""The `admission` section of the settings."""

from typing import Literal

from reconcilers.settings import Section


class AdmissionSettings(Section):
    demand: Literal["declared"] = "declared"
    """What a job needs: `declared` is the sum of its `custompodresources`."""
