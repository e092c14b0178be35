"""The `logs` section of the settings."""

from reconcilers.settings import Duration, Section


class LogSavingSettings(Section):
    save: bool = True
    """Whether logs are saved before their pods are deleted. If not, the manager reads none."""
    timeout: Duration = 10.0
    """How long the deletion of pods may wait for that, and so keep their capacity from others."""
