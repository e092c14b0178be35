"""What an AppWrapper asks of the queue. Pure."""

from reconcilers.admission import Claim, Stage
from reconcilers.appwrapper.api import AppWrapper, State, Step, seconds
from reconcilers.appwrapper.items import Unusable
from reconcilers.resources import Amounts, add, amounts


def declared_demand(wrapper: AppWrapper) -> Amounts:
    total: Amounts = {}
    for index, item in enumerate(wrapper.items):
        for pods in item.custompodresources or ():
            try:
                if pods.replicas < 0:
                    raise ValueError("replicas is negative: ask for 0 or more")
                add(total, amounts(pods.requests), pods.replicas)
            except (ValueError, TypeError) as error:
                raise Unusable(f"custompodresources of item {index}: {error}") from None
    return total


def claim_of(wrapper: AppWrapper) -> Claim | None:
    """Room is held from dispatch until idle."""
    state, step = wrapper.position
    waiting = state in (State.NEW, State.PENDING)
    if wrapper.metadata.deletion_timestamp if waiting else step == Step.IDLE:
        return None
    try:
        declared = declared_demand(wrapper)
    except Unusable:  # let it through: the runner fails it, with the cause, and creates nothing
        declared = {}
    requeued = wrapper.status.requeue_timestamp if waiting else None
    return Claim(
        run=wrapper.next_run if waiting else wrapper.run,
        stage=Stage.WAITING if waiting else Stage.ADMITTED,
        priority=wrapper.spec.priority or 0,
        created=seconds(wrapper.metadata.creation_timestamp),
        uid=wrapper.metadata.uid,
        declared=declared,
        not_before=seconds(requeued) + wrapper.requeuing.pause_time_in_seconds if requeued else 0,
    )
