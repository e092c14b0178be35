"""The codes that a job's status stores. Decisions follow these, and never a message."""

from enum import StrEnum

# The types of conditions. A Task has the first two, as a Job does.
COMPLETE, FAILED = "Complete", "Failed"
PENDING, HEALING, WARMING_UP, KEPT = "Pending", "Healing", "WarmingUp", "KeptForDebugging"
DELETION_BLOCKED, RESOURCES_DELETED = "DeletionBlocked", "ResourcesDeleted"
CLUSTER_DOWN = "ClusterDown"


class WaitReason(StrEnum):
    INSUFFICIENT_RESOURCES = "InsufficientResources"
    INSUFFICIENT_QUOTA = "InsufficientQuota"
    REQUEUED = "Requeued"
    MISSING_CRD = "MissingCRD"
    DATA_STORE_DOWN = "DataStoreDown"


class RequeueReason(StrEnum):
    FAILURE = "Failure"
    SYSTEM_FAILURE = "SystemFailure"
    PREEMPTED = "Preempted"
    STRANDED = "Stranded"
    """A pod could not have the node that was planned for it, and could not be moved by itself."""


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
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    ABORTED = "Aborted"


class TaskStep(StrEnum):
    CREATING = "creating"
    CREATED = "created"
    READING = "reading"
    STOPPING = "stopping"
