"""Creates an attempt's objects, each exactly once however often this is interrupted."""

from controller import Client, Json
from controller.errors import AlreadyExists, ApiError, OwnershipError, UnknownKind
from controller.meta import is_controlled_by, owner_reference
from mappers.labels import HUB, RETRY_OF_UID, RUN, labels_of
from reconcilers.admission import AdmissionSettings
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.job import BadSpec
from reconcilers.appwrapper.demand import shape_of_wrapper
from reconcilers.appwrapper.items import Wrapped, build_all, not_allowed, topology_of, wrapped_items
from reconcilers.appwrapper.runner.children import Children, belongs_to
from reconcilers.jobs.obstacles import obstacle_of
from reconcilers.jobs.owned import exceeds_quota, is_transient, owner_uids
from reconcilers.pods import is_terminating
from reconcilers.times import seconds

# The queue has found capacity in the quotas, but the server's own count of them can trail the pods.
_QUOTA_LAG_S = 30.0


class Refused(Exception):
    """This attempt cannot be created, but a later one might. The text is the reason."""


class InTheWay(Exception):
    """An object of an earlier attempt still has the name."""


async def create_all(wrapper: AppWrapper, children: Children, client: Client, now: float) -> None:
    """Raises `BadSpec`, `Refused`, `InTheWay`, or an error that calls for another try."""
    shape_of_wrapper(wrapper, AdmissionSettings())  # the queue admits an unreadable spec as empty
    items = wrapped_items(wrapper)
    for item in items:  # all of them first, so that no pod starts for a job that cannot run
        await _check_kind(item, children, client)
    for item, obj in zip(items, build_all(wrapper, items, topology_of(wrapper)), strict=True):
        # Look first. A quota is charged before the name is checked, so a second create of our own
        # pod could be refused for the quota that the first one took.
        existing = await children.find(wrapper, item)
        if existing and _is_current(existing, item, wrapper):
            continue
        if existing and item.outlives_attempts and _is_of_an_earlier_try(existing, wrapper):
            taken = {"labels": labels_of(obj), "ownerReferences": [owner_reference(wrapper)]}
            await client.patch(existing, {"metadata": taken})
        else:
            await _create(wrapper, item, obj, children, client, now)


def _is_of_an_earlier_try(claim: Json, wrapper: AppWrapper) -> bool:
    """`moorage retry` makes a new AppWrapper, which goes on from the data of the one before."""
    first = wrapper.metadata.labels.get(RETRY_OF_UID)
    is_free = not is_terminating(claim) and HUB not in wrapper.metadata.labels
    return bool(first) and labels_of(claim).get(RETRY_OF_UID) == first and is_free


async def _check_kind(item: Wrapped, children: Children, client: Client) -> None:
    try:
        _, namespaced = await client.resolve(item.kind)
    except UnknownKind as error:
        raise BadSpec(f"cannot create {item}: {error}") from None
    if not namespaced:
        raise BadSpec(f"cannot create {item}: only namespaced kinds can be wrapped")
    if not children.allows(item.kind):
        raise BadSpec(not_allowed(item))


async def _create(
    wrapper: AppWrapper, item: Wrapped, obj: Json, children: Children, client: Client, now: float
) -> None:
    age = now - seconds(wrapper.status.dispatch_timestamp)
    try:
        is_unowned = item.outlives_attempts and HUB in wrapper.metadata.labels
        await client.create(obj, owner=None if is_unowned else wrapper)
    except (UnknownKind, OwnershipError) as error:
        raise BadSpec(f"cannot create {item}: {error}") from None
    except AlreadyExists:
        existing = await children.find(wrapper, item, live=True)
        if existing is None:
            raise  # it went in between, so the next try will do
        if _is_current(existing, item, wrapper):
            return
        is_left_over = _is_left_over(existing, wrapper)
        if is_left_over and age < wrapper.requeuing.time_in_seconds:
            raise  # the garbage collector is on its way, and that is no fault of this job's
        if is_left_over or is_terminating(existing) or is_controlled_by(existing, wrapper):
            raise InTheWay(f"an earlier {item} is not gone yet") from None
        raise BadSpec(
            f"{item} already exists and does not belong to this AppWrapper: "
            "rename the item, or delete that object"
        ) from None
    except ApiError as error:
        if is_transient(error) or (age < _QUOTA_LAG_S and exceeds_quota(error)):
            raise
        obstacle = obstacle_of(error, str(item))
        failure = BadSpec if obstacle and obstacle.is_permanent else Refused
        raise failure(f"cannot create {item}: {error}") from None


def _is_left_over(obj: Json, wrapper: AppWrapper) -> bool:
    """Left by an earlier AppWrapper of this name, which was deleted without its finalizers."""
    owners = set(owner_uids(obj, "AppWrapper")) - {wrapper.metadata.uid}
    references = obj["metadata"].get("ownerReferences") or ()
    return any(ref["uid"] in owners and ref["name"] == wrapper.metadata.name for ref in references)


def _is_current(obj: Json, item: Wrapped, wrapper: AppWrapper) -> bool:
    if item.outlives_attempts:
        return belongs_to(obj, wrapper) and not is_terminating(obj)
    return is_controlled_by(obj, wrapper) and labels_of(obj).get(RUN, wrapper.run) == wrapper.run
