"""Reads the API server's audit log."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from controller._objects.kinds import Json

_WRITES = frozenset({"create", "update", "patch", "delete", "deletecollection"})


@dataclass(frozen=True, slots=True)
class Request:
    """One request for a resource. Fields that do not apply are empty."""

    verb: str
    """As in RBAC: get, list, watch, create, update, patch, delete or deletecollection."""
    resource: str
    """The plural, with no group: `pods`."""
    subresource: str
    namespace: str
    name: str
    code: int
    user: str
    is_dry_run: bool = False

    @property
    def is_write(self) -> bool:
        """Whether the request asked for a change, even if it failed."""
        return self.verb in _WRITES and not self.is_dry_run


def audit_policy(ignored_users: Sequence[str]) -> Json:
    return {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": list(ignored_users)},
            {"level": "None", "nonResourceURLs": ["*"]},
            # A watch counts when it starts, and anything else when it ends.
            {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
            {"level": "Metadata", "omitStages": ["ResponseStarted"]},
        ],
    }


class AuditLog:
    """Parses each line once, however often it is asked."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        # Kubernetes 1.30 logs the start of a watch twice, so they are kept by their audit ID.
        self._requests: dict[str, Request] = {}
        self._lock = threading.Lock()

    def read(self) -> list[Request]:
        with self._lock, self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                event = orjson.loads(line)
                self._requests.setdefault(event["auditID"], _request(event))
            return list(self._requests.values())


def _request(event: Json) -> Request:
    target = event.get("objectRef", {})
    return Request(
        verb=event["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        user=(event.get("impersonatedUser") or event["user"]).get("username", ""),
        is_dry_run="dryRun=" in event.get("requestURI", ""),
    )
