"""The `ray` block of a Task."""

from typing import Annotated, Literal

from pydantic import Field

from controller import Json, Model
from controller.manifests import Rule
from reconcilers.api.task import PodMetadata, Resources, TaskEnvVar
from reconcilers.task.plugins._common import INT32_MAX

_MAX_GROUPS = 64  # the API server needs a bound to estimate the cost of the rules
_DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"


class PodOverlay(Model):
    """Changes that are merged into the Task's pod, for one group."""

    metadata: PodMetadata | None = None
    spec: Json | None = None
    """Part of a core/v1 pod spec. Ray's container is named ray-head or ray-worker.
    Containers, variables, volumes and mounts are merged one by one, tolerations are added, and
    other lists are replaced."""


class Group(Model):
    """The head, which runs the Task's command."""

    image: str | None = Field(default=None, min_length=1)
    """The default is the Task's image. All groups need the same versions of Ray and Python."""
    resources: Resources | None = None
    """The resources of each pod. They replace the Task's."""
    start_params: dict[str, str] | None = None
    """Options for `ray start`, without the dashes, in place of those in the settings.
    A value may be quoted for a shell, and may name a variable as $NAME."""
    pod_template: PodOverlay | None = None


class WorkerGroup(Group):
    """A group of identical workers."""

    name: str = Field(max_length=63, pattern=_DNS_LABEL)
    """It becomes part of the pods' names."""
    replicas: int = Field(default=1, ge=0, le=INT32_MAX)
    """How many workers the group starts with. The queue reserves capacity only for these."""
    min_replicas: int | None = Field(default=None, ge=0, le=INT32_MAX)
    """The autoscaler's minimum. If it is absent or above replicas, replicas is used."""
    max_replicas: int | None = Field(default=None, ge=0, le=INT32_MAX)
    """The autoscaler's maximum. If it is absent or below replicas, replicas is used."""


class AutoscalerOptions(Model):
    """Options for the autoscaler, a container that KubeRay adds to the head."""

    upscaling_mode: Literal["Default", "Aggressive", "Conservative"] | None = None
    """Conservative never has more workers starting than running."""
    idle_timeout_seconds: int | None = Field(default=None, ge=0, le=INT32_MAX)
    """How long a worker may be idle before it is removed."""
    image: str | None = Field(default=None, min_length=1)
    """The default is the head's image."""
    env: list[TaskEnvVar] | None = None
    """Variables that are added to its environment."""
    resources: Resources | None = None
    """The default is 500m of CPU and 512Mi of memory."""


class AuthOptions(Model):
    """Who may use the cluster. This needs KubeRay 1.5.1 and Ray 2.52."""

    mode: Literal["token", "disabled"] = "token"
    """With disabled, any pod that can reach the dashboard can run code as this Task."""
    secret_name: str | None = Field(default=None, min_length=1)
    """A Secret with the key auth_token. By default KubeRay makes one for each attempt."""


_RANGE = Rule(
    "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
    "must not be above maxReplicas",
    field_path=".minReplicas",
)
_UNIQUE_NAMES = Rule(
    "self.all(a, self.exists_one(b, a.name == b.name))", "each group needs a name of its own"
)


class Ray(Model):
    """Run the command as a Ray job, on a cluster of its own. Needs the KubeRay operator."""

    head: Group | None = None
    worker_groups: Annotated[list[Annotated[WorkerGroup, _RANGE]], _UNIQUE_NAMES] = Field(
        default_factory=list, max_length=_MAX_GROUPS
    )
    """With no worker group, the head does all the work."""
    runtime_env: Json | None = None
    """Ray's runtime environment, such as {pip: [numpy]}. KubeRay passes it through a shell, so
    put values that hold a $ or a backquote in the Task's env."""
    enable_autoscaling: bool | None = None
    """Whether Ray resizes each group between its minReplicas and maxReplicas."""
    autoscaler_options: AutoscalerOptions | None = None
    auth_options: AuthOptions | None = None
    version: str | None = Field(default=None, pattern=r"^[0-9]+\.[0-9]+\.[0-9]+$")
    """Of Ray in the image. KubeRay turns some features on by it."""
