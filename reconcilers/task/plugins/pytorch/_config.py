"""The block `pytorch` of a Task."""

from pydantic import Field

from controller import Model
from reconcilers.task.plugins._common import MAX_WORKERS

_MAX_PROCESSES = 1024  # more than a machine has cores, so that more is surely a typo


class PyTorch(Model):
    """Runs the container on each node, where torchrun finds its peers, rank and GPUs by itself."""

    nodes: int = Field(default=1, ge=1, le=MAX_WORKERS)
    """The number of pods. Each has the container's resources."""
    processes_per_node: int | None = Field(default=None, ge=1, le=_MAX_PROCESSES)
    """The ranks in each pod. The default is one for each of the container's GPUs, or else one."""
