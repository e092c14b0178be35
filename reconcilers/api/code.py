"""A folder that travels with a Task, and what its sender, the manager and its pods agree on.

Each such Task has one Secret, which it owns. A small archive is in that Secret. For a large one,
which is in the data store, the manager keeps signed URLs there. They are credentials, so they stay
out of the Task and its pods, which more people may read.
"""

from collections.abc import Mapping
from hashlib import sha256
from typing import Literal

from pydantic import Field

from controller import Json, Kind, Model

SECRET = Kind("v1", "Secret", "secrets")
LARGEST_IN_CLUSTER = 2**20  # bytes, which is all that a Secret can hold

SENT = "moorage.dev/code-sent"
"""The sender sets this annotation to the Task's UID, so a copy of the Task does not inherit it."""
REQUEST = "moorage.dev/code-request"
"""Each new value of this annotation asks the manager to look for the archive in the data store."""

# The keys of the Secret.
ARCHIVE = "code.tar.gz"
DOWNLOAD, UPLOAD = "download", "upload"  # URLs or paths. The second is there until the archive is
ANSWERED, PROBLEM = "answered", "problem"  # the latest request, and why the store cannot be used


class Code(Model):
    """A folder in which the program runs. `moorage submit` sends it, and fills in the rest."""

    folder: str = Field(min_length=1, max_length=4096)
    """On the machine that submits the Task, relative to the Task's file."""
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$", max_length=64)
    """Of the folder's archive. Each pod checks it."""
    storage: Literal["Cluster", "DataStore"] | None = None
    """Where the archive is kept. Cluster is a Secret that the Task owns."""

    @property
    def is_in_store(self) -> bool:
        return self.storage == "DataStore"


def was_sent(annotations: Mapping[str, str], uid: str) -> bool:
    return annotations.get(SENT) == uid


def path_in_store(digest: str) -> str:
    """In the namespace's folder. Tasks with the same code share the file."""
    return f"code/{digest}.tar.gz"


def secret_name(task_name: str, uid: str) -> str:
    """The server chooses the UID, so no author can make a Task refer to an existing Secret."""
    return f"{task_name}-code-{sha256(uid.encode()).hexdigest()[:10]}"


def secret_of(task: Json) -> Json:
    """Without its data. The owner reference blocks no deletion, which would take another right."""
    metadata = task["metadata"]
    name, uid = metadata["name"], metadata["uid"]
    owner = {"apiVersion": task["apiVersion"], "kind": task["kind"], "name": name, "uid": uid}
    return {
        "apiVersion": SECRET.api_version,
        "kind": SECRET.name,
        "type": "moorage.dev/code",
        "metadata": {
            "name": secret_name(name, uid),
            "namespace": metadata["namespace"],
            "ownerReferences": [owner],
        },
    }
