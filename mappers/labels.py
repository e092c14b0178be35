"""The labels that tie a pod or a wrapped object to its owner, and our other marks on a pod."""

from hashlib import sha256

from controller import Json

APPWRAPPER = "appwrapper.mcad.ibm.com"
APPWRAPPER_NAMESPACE = "appwrapper.mcad.ibm.com/namespace"
ASSIGNED_CLUSTER = "appwrapper.mcad.ibm.com/assignedCluster"
HUB = "moorage.dev/hub"
"""Names the hub that made this copy of an AppWrapper."""
TASK, TASK_UID = "moorage.dev/task", "moorage.dev/task-uid"
ATTEMPT, PLUGIN = "moorage.dev/attempt", "moorage.dev/plugin"
INDEX = "moorage.dev/index"
RUN = "moorage.dev/run"
"""Names one attempt of one owner. A name alone would also fit an earlier attempt, or an earlier
owner of that name."""
POD_SET = "moorage.dev/pod-set"
"""The number of the template, within its run, that a pod was made from."""
GATE = "moorage.dev/placement"
"""The scheduling gate at which a pod waits for its node."""
PLANNED_NODE, PLACED_AT = "moorage.dev/planned-node", "moorage.dev/placed-at"
REPLACED = "moorage.dev/replaced"
"""These three are annotations. This one marks a pod whose deletion has been decided."""
QUEUED = "moorage.dev/queued"
"""With the value `true`, it puts a job, a pod or a whole namespace in the queue."""
OF_JOB = "job"
"""Its value on the pods of such a job."""
ADMISSION, MESSAGE = "moorage.dev/admission", "moorage.dev/message"
"""The annotations in which we keep such a job's record, and say why it waits."""
PRIORITY, SUSPENDED = "moorage.dev/priority", "moorage.dev/suspended"
"""The annotations that its owner may write."""
ABORT = "moorage.dev/abort"
"""This annotation, with the value `true`, stops an AppWrapper for good."""
TIME_LIMIT = "moorage.dev/time-limit"
RETRY_OF_UID = "moorage.dev/retry-of-uid"
"""On each retry, and on the volume claims that it may take over: the UID of the first job."""
OUTCOME_FINALIZER = "moorage.dev/outcome"
"""Keeps a pod or workload until its job has saved how it ended."""

_UID_DIGITS = 16  # These hex digits are 64 bits, so no two owners in a cluster share them.


def labels_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def without_ours(marks: Json) -> Json:
    """Of labels or annotations."""
    return {k: v for k, v in marks.items() if not k.startswith(("moorage.dev/", APPWRAPPER))}


def run_id(uid: str, attempt: int) -> str:
    return f"{sha256(uid.encode()).hexdigest()[:_UID_DIGITS]}-{attempt}"


def mcad_run(name: str) -> str:
    """Returns the run of an attempt that MCAD began, whose pods have only the AppWrapper's name."""
    return run_id(name, 0)


def run_of(pod: Json) -> str:
    labels = labels_of(pod)
    return labels.get(RUN) or (mcad_run(labels[APPWRAPPER]) if APPWRAPPER in labels else "")


def same_owner(run: str, other: str) -> bool:
    return run.partition("-")[0] == other.partition("-")[0]
