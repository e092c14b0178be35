"""The codes that a job's status stores. Decisions follow these, and never a message."""

from enum import StrEnum

# The types of conditions. A Task has the first three, as a Job does, and the next two.
COMPLETE, FAILED, SUSPENDED = "Complete", "Failed", "Suspended"
DEPENDENCIES_MET, TIMEOUT_EXTENDED = "DependenciesMet", "TimeoutExtended"
PENDING, HEALING, WARMING_UP, KEPT = "Pending", "Healing", "WarmingUp", "KeptForDebugging"
DELETION_BLOCKED, RESOURCES_DELETED = "DeletionBlocked", "ResourcesDeleted"
CLUSTER_DOWN = "ClusterDown"

# The reasons of the transitions of an AppWrapper that its owner has asked for.
MOVE_SUSPENDED, MOVE_RESUMED = "suspended", "resumed"


class WaitReason(StrEnum):
    INSUFFICIENT_RESOURCES = "InsufficientResources"
    INSUFFICIENT_QUOTA = "InsufficientQuota"
    QUEUE_PAUSED = "QueuePaused"
    TIME_LIMIT_TOO_LONG = "TimeLimitTooLong"
    REQUEUED = "Requeued"
    MISSING_CRD = "MissingCRD"
    DATA_STORE_DOWN = "DataStoreDown"
    MISSING_CODE = "MissingCode"
    MISSING_VOLUME_CLAIM = "MissingVolumeClaim"
    REFUSED = "Refused"
    """The API server would refuse its pods, or another of its objects."""
    DEPENDENCY = "Dependency"
    SUSPENDED = "Suspended"


FOR_CAPACITY = (WaitReason.INSUFFICIENT_RESOURCES, WaitReason.INSUFFICIENT_QUOTA)
"""A job that waits for one of these has passed its check."""
FOR_OBSTACLE = (WaitReason.MISSING_CRD, WaitReason.MISSING_VOLUME_CLAIM, WaitReason.REFUSED)
"""A job that waits for one of these has failed its check, and is not in the queue."""


class RequeueReason(StrEnum):
    FAILURE = "Failure"
    SYSTEM_FAILURE = "SystemFailure"
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    """It had borrowed capacity that is guaranteed to another queue."""
    STRANDED = "Stranded"
    """A pod could not have the node that was planned for it, and could not be moved by itself."""
    NOT_STARTED = "NotStarted"
    """A pod could not be created or scheduled, for a cause of its own."""
    DISRUPTED = "Disrupted"
    SUSPENDED = "Suspended"


class DisruptionCode(StrEnum):
    NODE_DRAINED = "NodeDrained"
    NODE_LOST = "NodeLost"
    PREEMPTED_BY_SCHEDULER = "PreemptedByScheduler"


class WrapperState(StrEnum):
    NEW = ""
    PENDING = "Pending"
    RUNNING = "Running"
    COMPLETED = "Completed"
    FAILED = "Failed"


class WrapperStep(StrEnum):
    IDLE = ""
    DISPATCHING = "dispatching"
    ACCEPTING = "accepting"
    CREATING = "creating"
    CREATED = "created"
    DELETING = "deleting"
    DELETED = "deleted"


class TaskPhase(StrEnum):
    QUEUED = "Queued"
    WAITING_FOR_RESOURCES = "WaitingForResources"
    INITIALIZING = "Initializing"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    ABORTED = "Aborted"


class TaskStep(StrEnum):
    CREATING = "creating"
    CREATED = "created"
    READING = "reading"
    STOPPING = "stopping"
