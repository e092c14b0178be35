"""The Task as it is stored. Each plugin adds its own block to the spec: see `crd`."""

import re
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from controller import Condition, Json, Model, Resource, Time
from mappers.labels import run_id
from reconcilers.api.code import Code, was_sent
from reconcilers.api.codes import DEPENDENCIES_MET, SUSPENDED, TaskPhase
from reconcilers.api.job import NAME_TOO_LONG, GoDuration, Int32, QueueStatus, Topology, with_rule
from reconcilers.api.summary import not_among
from reconcilers.times import seconds

LONGEST_INLINE = 512 * 1024  # characters; with the largest status, still under etcd's 1.5 MiB
MOST_EARLIER_TASKS = 100
MOST_DEPENDENCIES = 100
_LONGEST_URI = 2048
# kubectl parses an object's JSON as YAML, which forbids these. Go's JSON escapes the others.
_NOT_IN_YAML = r"[\x7f-\x84\x86-\x9f\ufffe\uffff]"

_Uid: TypeAlias = Annotated[str, Field(pattern="^[0-9a-f-]+$", max_length=36)]
_Name: TypeAlias = Annotated[str, Field(pattern="^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=63)]


class Resources(Model):
    """What a container asks for. `gpu` stands for the cluster's GPU resource."""

    requests: dict[str, Any] | None = None
    """Quantities by resource. A missing one takes its limit."""
    limits: dict[str, Any] | None = None
    """Quantities by resource. A missing one takes its request."""
    claims: list[Json] | None = None
    """As in a pod."""


class TaskEnvVar(Model):
    """A variable of the environment."""

    name: str = Field(min_length=1)
    value: str | None = None
    value_from: Json | None = None


class TaskContainer(Model):
    """A core/v1 container, whose name is optional."""

    name: str | None = None
    """The default is the attempt's name."""
    image: str = Field(min_length=1)
    command: list[str] | None = None
    """Each word reaches the program as it is written: $(NAME) is not expanded."""
    args: list[str] | None = None
    """As for command."""
    env: list[TaskEnvVar] | None = None
    resources: Resources | None = None
    # Named so that kubectl catches a typo. What is inside them is checked with the pod.
    env_from: list[Json] | None = None
    working_dir: str | None = None
    image_pull_policy: str | None = None
    ports: list[Json] | None = None
    volume_mounts: list[Json] | None = None
    volume_devices: list[Json] | None = None
    security_context: Json | None = None
    lifecycle: Json | None = None
    liveness_probe: Json | None = None
    readiness_probe: Json | None = None
    startup_probe: Json | None = None
    resize_policy: list[Json] | None = None
    termination_message_path: str | None = None
    termination_message_policy: str | None = None
    stdin: bool | None = None
    stdin_once: bool | None = None
    tty: bool | None = None


class PodMetadata(Model):
    """For every pod."""

    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class PodTemplate(Model):
    """A whole pod, for more than one container can say."""

    metadata: PodMetadata | None = None
    spec: Json
    """A core/v1 pod spec."""


class Accelerator(Model):
    """The kind of GPU, for pods that ask for one."""

    device: str = Field(min_length=1)
    """The value of the nodes' label and taint."""
    partition_size: str | None = None
    """For a partitioned GPU, such as 1g.5gb."""


class TaskIdentity(Model):
    """What flytekit is told about the task, and what log links may use."""

    project: str | None = None
    domain: str | None = None
    name: str | None = None
    """The default is the Task's."""
    version: str | None = None
    workflow: str | None = None


class TaskData(Model):
    """The files of a program that follows Flyte's convention, as flytekit's tasks do."""

    model_config = with_rule(
        "!has(self.inputs) || !has(self.inputsUri)", "give inputs or inputsUri, not both"
    )

    inputs: str | None = Field(default=None, max_length=LONGEST_INLINE)
    """What inputs.pb holds, in base64. It may be gzipped first."""
    inputs_uri: str | None = Field(default=None, min_length=1, max_length=_LONGEST_URI)
    """Where an inputs.pb already is."""
    outputs: list[str] | None = Field(default=None, max_length=256)
    """The names that outputs.pb must have."""
    task_template: str | None = Field(default=None, max_length=LONGEST_INLINE)
    """What task.pb holds, in the form of inputs."""
    earlier_tasks: list[_Uid] | None = Field(default=None, max_length=MOST_EARLIER_TASKS)
    """The UIDs of arrays, latest first, with the outputs of indexes that this one does not run."""


class TaskSpec(Model):
    """What to run. Only priority, timeout, suspend, abort and ttlAfterFinished can be changed."""

    container: TaskContainer | None = None
    """The program. Give this or podTemplate."""
    pod_template: PodTemplate | None = None
    primary_container: str | None = None
    """The container of podTemplate whose exit decides the outcome."""
    volumes: list[Json] | None = None
    """For the container's volumeMounts."""
    env: dict[str, str] | None = None
    """Variables for this run. They win over the container's own."""
    service_account_name: str | None = None
    """Unless podTemplate names one."""
    pod_template_name: str | None = None
    """A core/v1 PodTemplate in this namespace, to lie under the pod."""
    accelerator: Accelerator | None = None
    topology: Topology | None = None
    identity: TaskIdentity | None = None
    data: TaskData | None = None
    after: list[_Name] | None = Field(default=None, max_length=MOST_DEPENDENCIES)
    """The names of Tasks in this namespace that must succeed before this one joins the queue."""
    code: Code | None = None
    priority: Int32 | None = None
    """In the queue, higher goes first. The default is 0."""
    retries: int | None = Field(default=None, ge=0, le=10_000)
    """Further attempts after the program fails. Failures of the system have their own budget."""
    timeout: GoDuration | None = None
    """For each attempt, not counting time in the queue, such as 90m. 0s means none."""
    ttl_after_finished: GoDuration | None = None
    """When the finished Task is deleted, such as 168h. The default is a setting, else never."""
    interruptible: bool | None = None
    """Whether it may run on nodes that can be taken away."""
    suspend: bool | None = None
    """True takes it out of the queue, or off its nodes, until it is false. It spends no retry."""
    abort: bool | None = None
    """True stops it for good, and keeps the record."""


class TaskError(Model):
    """Why an attempt failed."""

    code: str
    kind: str
    """User or System."""
    message: str


class LogLink(Model):
    """Where to read a pod's log."""

    name: str
    uri: str
    message_format: str | None = None


class AttemptRecord(Model):
    """An attempt that has ended."""

    number: Int32
    name: str
    """Of the object that it created."""
    start_time: Time | None = None
    end_time: Time
    pod: str | None = None
    """The one that decided the outcome."""
    node: str | None = None
    exit_code: Int32 | None = None
    error: TaskError | None = None
    log: str | None = None
    """The end of the log, if it failed."""


class UnreadAttempt(AttemptRecord):
    """An attempt whose pods have ended, while its files wait for the data store to answer."""

    permanent: bool = False
    """Whether its error rules out another attempt."""


class ArrayError(Model):
    """One cause of failure, and the indexes that it ended."""

    indexes: str
    message: str


class ArrayStatus(Model):
    """How far an array has come. A list of indexes that is too long ends in three dots."""

    total: Int32
    """How many indexes it runs."""
    active: Int32
    succeeded: Int32
    failed: Int32
    aborted: Int32
    """Those that were under way when the array was stopped."""
    succeeded_indexes: str
    failed_indexes: str
    errors: list[ArrayError]
    """The first 20 distinct ones."""
    members: str
    """The state of every index, packed."""


class TaskOutputs(Model):
    """What the program returned."""

    uri: str
    """Of outputs.pb."""
    values: dict[str, str]
    """Each output as JSON. One that is too long ends in three dots."""


class TaskStatus(QueueStatus):
    """Where the Task is in its life."""

    phase: str | None = None
    """Queued, WaitingForResources, Initializing, Running, Suspended, Succeeded, Failed, Aborted."""
    message: str | None = None
    """Why it is in that phase."""
    reason: str | None = None
    """While it waits: the cause as a code, such as InsufficientResources or InsufficientQuota."""
    phase_time: Time | None = None
    """When the phase last changed."""
    phase_version: Int32 | None = None
    """Rises when the message or the links change within a phase."""
    step: str | None = None
    """Of the current attempt: creating, created, reading or stopping. Empty while there is none."""
    attempt: Int32 = 0
    """The current one, from 0."""
    start_time: Time | None = None
    """When the current attempt started."""
    completion_time: Time | None = None
    """When the Task finished."""
    user_failures: Int32 | None = None
    """How much of the budget in spec.retries has been drawn on."""
    system_failures: Int32 | None = None
    """The same, for failures that were not the program's fault."""
    error: TaskError | None = None
    """Of the last attempt that failed. Success clears it."""
    attempts: list[AttemptRecord] = Field(default_factory=list)
    """The last 10 that have ended."""
    met_dependencies: list[str] | None = None
    """The Tasks of spec.after that have succeeded. They stay here when they are deleted."""
    unread: UnreadAttempt | None = None
    array: ArrayStatus | None = None
    outputs: TaskOutputs | None = None
    logs: list[LogLink] | None = None
    """Of the latest attempt that ran."""
    conditions: list[Condition] = Field(default_factory=list)
    """Complete, Failed and Suspended, as on a Job; DependenciesMet; TimeoutExtended."""


class Task(Resource, api_version="moorage.dev/v1alpha1"):
    """One container, run as a pod or as a distributed job, with a queue and retries."""

    model_config = with_rule("size(self.metadata.name) <= 63", NAME_TOO_LONG)

    spec: TaskSpec
    status: TaskStatus = Field(default_factory=TaskStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in (TaskPhase.SUCCEEDED, TaskPhase.FAILED, TaskPhase.ABORTED)

    @property
    def has_started(self) -> bool:
        """Checks that an upgrade has added spare such a Task, which must go on."""
        return bool(self.status.step or self.status.attempt)

    @property
    def unmet_dependencies(self) -> list[str]:
        return not_among(self.spec.after, self.status.met_dependencies)

    @property
    def waits_since(self) -> float:
        """When it last came to the queue, which it may have left since."""
        status = self.status
        held = (c for c in status.conditions if c.type in (SUSPENDED, DEPENDENCIES_MET))
        times = [*(c.last_transition_time for c in held), self.metadata.creation_timestamp]
        return max(map(seconds, [*times, *(each.end_time for each in status.attempts[-1:])]))

    @property
    def awaits_code(self) -> bool:
        return bool(self.spec.code) and not was_sent(self.metadata.annotations, self.metadata.uid)

    @property
    def run(self) -> str:
        """The label value of the current attempt."""
        return run_id(self.metadata.uid, self.status.attempt)


def replace_invalid_yaml(text: str) -> str:
    """One such character in one Task would make `kubectl get tasks -o yaml` fail for them all."""
    return re.sub(_NOT_IN_YAML, "\N{REPLACEMENT CHARACTER}", text)
