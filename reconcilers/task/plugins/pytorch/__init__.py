"""Runs a Task as the nodes of one torchrun job: an Indexed Job, and a headless Service."""

from controller import Kind
from reconcilers.task import Plugin
from reconcilers.task.plugins.pytorch._build import build, service
from reconcilers.task.plugins.pytorch._config import PyTorch
from reconcilers.task.plugins.pytorch._phase import phase

__all__ = ["plugin"]

_LONGEST_NAME = 58  # characters, so that the host name <name>-9999 fits in 63

plugin = Plugin(
    name="pytorch",
    config=PyTorch,
    kind=Kind("batch/v1", "Job", "jobs"),
    build=build,
    phase=phase,
    longest_name=_LONGEST_NAME,
    needs_isolation=lambda settings: settings.pytorch.network_policy,
    service=service,
)
