"""Runs a Task as a KubeRay RayJob, on a Ray cluster that lasts as long as the attempt."""

from controller import Kind
from reconcilers.task import Plugin
from reconcilers.task.plugins.ray._build import build
from reconcilers.task.plugins.ray._config import Ray
from reconcilers.task.plugins.ray._phase import phase

__all__ = ["plugin"]

_LONGEST_NAME = 47  # characters; KubeRay enforces it since 1.4, and the API server does not

plugin = Plugin(
    name="ray",
    config=Ray,
    kind=Kind("ray.io/*", "RayJob", "rayjobs"),
    build=build,
    phase=phase,
    longest_name=_LONGEST_NAME,
    remote_cluster=lambda settings: settings.ray.remote_cluster_config,
)
