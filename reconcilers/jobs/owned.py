"""The objects that AppWrappers and Tasks create: how they are cached, and how they go."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import orjson

from controller import Cluster, Event, Informer, Json, Kind, Manager
from controller.errors import (
    ApiError,
    Conflict,
    Forbidden,
    ServerError,
    TooManyRequests,
    Unauthorized,
)
from mappers.labels import RUN, labels_of
from reconcilers.pods import POD, is_terminating

UNWATCHED_POLL_S = 5.0
_LAST_STATES_KEPT = 1024  # each is needed only until the reconcile that its own event causes
_REQUEST_TIMEOUT = 408


def watch_owned(source: Manager | Cluster, kind: Kind, pods: Informer) -> Informer:
    """Metadata and status of what has our label. It starts when the kind's CRD appears."""
    if kind == POD:
        return pods
    return source.watch(kind, labels=RUN, transform=_without_spec, optional=True)


def _without_spec(obj: Json) -> Json:
    obj["metadata"].pop("annotations", None)
    return {"metadata": obj["metadata"], "status": obj.get("status") or {}}


def is_watched(obj: Json) -> bool:
    """One that has lost our label sends us no events, and must be polled."""
    return RUN in labels_of(obj)


def is_transient(error: ApiError) -> bool:
    """Whether a refused create is no fault of the job's, and so spends no retry."""
    return (
        isinstance(error, TooManyRequests | ServerError | Conflict | Unauthorized)
        or error.code == _REQUEST_TIMEOUT
        # A server that checks owner references, as OpenShift's does, takes 30 s to know a new CRD.
        or "cannot find RESTMapping" in str(error)
    )


def exceeds_quota(error: ApiError) -> bool:
    return isinstance(error, Forbidden) and "exceeded quota" in str(error)


@dataclass(frozen=True)
class Unfinished:
    """Of a deletion. Events will tell of progress, and `wake` is for the next deadline."""

    wake: float | None


class LastStates:
    """Remembers objects as they were before their deletion began, since a Job with a TTL of 0 is
    gone before a reconcile can see it end. Subscribe it to their informers."""

    def __init__(self, is_ours: Callable[[Json], object]) -> None:
        self._is_ours = is_ours
        self._states: OrderedDict[tuple[str, str, str], bytes] = OrderedDict()  # a tenth of a dict

    def __call__(self, event: Event) -> None:
        if event.new is not None and not is_terminating(event.new):
            return
        if (obj := event.old) and self._is_ours(obj):
            key = labels_of(obj).get(RUN, ""), obj["kind"], event.key.name
            if not is_terminating(obj) or key not in self._states:
                self._states[key] = bytes(memoryview(orjson.dumps(obj)))  # with no spare room
            if len(self._states) > _LAST_STATES_KEPT:
                self._states.popitem(last=False)

    def get(self, run: str, kind: str, name: str) -> Json | None:
        state = self._states.get((run, kind, name))
        return None if state is None else dict(orjson.loads(state))


def state_before_deletion(obj: Json | None, remembered: Json | None) -> Json | None:
    """The state to judge an object by. What it did once its deletion had begun counts for nothing:
    a pod that is drained from its node may well exit with 0."""
    state = obj if obj and not is_terminating(obj) else remembered or obj
    # A pod that had already ended is given no grace period.
    return state if state and not state["metadata"].get("deletionGracePeriodSeconds") else None


def owner_uids(obj: Json, kind: str) -> list[str]:
    references = obj["metadata"].get("ownerReferences") or ()
    return [ref["uid"] for ref in references if ref.get("controller") and ref["kind"] == kind]
