"""One look at all queues, from which every report is made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from math import ceil

from controller import Key, Quantity
from reconcilers.admission import AdmissionQueue, Teams
from reconcilers.admission.driver import in_slices
from reconcilers.admission.forecast import Lineup, Standing, estimate_starts, line_up
from reconcilers.admission.gangs import Gang
from reconcilers.admission.queue_use import use_by_queue
from reconcilers.admission.queues import QueueIndex, QueueInfo
from reconcilers.admission.shapes import PODS
from reconcilers.admission.state import Pausable
from reconcilers.admission.teams import Shares
from reconcilers.api.queue import (
    JOBS_REPORTED,
    NODES_REPORTED,
    QueueStanding,
    QuotaUse,
    ReservedNodes,
    WaitingJob,
)
from reconcilers.resources import Amounts, add, quantity


@dataclass
class Survey:
    queues: QueueIndex
    shares: Shares
    lineup: Lineup
    starts: dict[Key, float] = field(default_factory=dict)
    in_line: set[Key] = field(default_factory=set)
    """Of the first gangs, those that the end of other jobs can help."""
    waiting: Counter[str] = field(default_factory=Counter)
    """Jobs, by queue."""
    unmet: set[str] = field(default_factory=set)
    scattered: Amounts = field(default_factory=dict)
    reservations: dict[str, list[ReservedNodes]] = field(default_factory=dict)
    """By namespace."""

    def standing(self, queue: QueueInfo) -> QueueStanding:
        use = self.shares.use.get(queue.name, {})
        by_type = {quota.key for quota in queue.quotas if quota.selector}
        quotas = [
            QuotaUse(
                resource=quota.resource,
                node_selector=dict(quota.selector) or None,
                guarantee=_quantity(quota.resource, quota.guarantee) if quota.guarantee else None,
                limit=None if quota.limit is None else _quantity(quota.resource, quota.limit),
                used=_quantity(quota.resource, use.get(quota.key, 0)),
            )
            for quota in queue.quotas
        ]
        return QueueStanding(
            weight=queue.weight,
            paused=queue.is_paused or None,
            quotas=quotas,
            used={
                name: _quantity(name, use[name]) for name in sorted(use.keys() - by_type - {PODS})
            },
            share=round(self.shares.of(queue.name), 3),
            waiting_jobs=self.waiting[queue.name],
        )

    def first_waiting(self, namespace: str) -> list[WaitingJob]:
        standings = self.lineup.jobs.get(namespace, ())[:JOBS_REPORTED]
        return list(map(self._waiting_job, standings))

    @cached_property
    def _estimated(self) -> set[Key]:
        return {gang.claim.id for gang in self.lineup.first_gangs}

    def _waiting_job(self, standing: Standing) -> WaitingJob:
        gang, position, ahead, behind = standing
        id, (kind, name) = gang.claim.id, gang.claim.job
        job = WaitingJob(
            kind=kind,
            name=name,
            position=position,
            priority=gang.priority,
            ahead_in_queue=ahead,
            behind="/".join(behind.claim.job) if behind else None,
        )
        if id in self.starts:  # to the minute, so that it does not change for nothing
            job.estimated_start = datetime.fromtimestamp(ceil(self.starts[id] / 60) * 60, UTC)
        elif id in self._estimated:
            job.no_estimate = "NoTimeLimit" if id in self.in_line else "CannotStart"
        else:
            job.no_estimate = "TooFarBack"
        return job


async def take_survey(teams: Teams, clusters: Sequence[AdmissionQueue], now: float) -> Survey:
    """The long part, the order of all waiting jobs, holds up no cycle."""
    async with teams.lock:
        first, groups = clusters[0], await in_slices(_count(clusters, now))
        queues, ordering = first.state.queues, first.policies.ordering(first.state, now)
        shares, hopeless = teams.shares(queues, now), await in_slices(_hopeless(clusters))
    queue_of = {name: queues.of(name).name for name in {g[0].claim.id.namespace for g in groups}}
    survey = Survey(queues, shares, await in_slices(line_up(ordering, groups, queue_of, hopeless)))
    for namespace, jobs in survey.lineup.jobs.items():
        survey.waiting[queue_of[namespace]] += len(jobs)
    order = [gang.claim.id for gang in survey.lineup.first_gangs]
    for cluster in clusters:
        async with teams.lock:
            for id, start in (await in_slices(estimate_starts(cluster, order, now))).items():
                survey.starts[id] = min(start, survey.starts.get(id, start))
            survey.in_line.update(filter(cluster.is_in_line, order))
            survey.unmet |= cluster.decisions.unmet
            add(survey.scattered, cluster.decisions.scattered)
            for gang, nodes in cluster.decisions.reserved_nodes.items():
                (kind, name), listed = gang.claim.job, sorted(nodes)[:NODES_REPORTED]
                of_namespace = survey.reservations.setdefault(gang.claim.id.namespace, [])
                of_namespace.append(ReservedNodes(kind=kind, name=name, nodes=listed))
    return survey


def _count(clusters: Sequence[AdmissionQueue], now: float) -> Pausable[list[list[Gang]]]:
    """Returns a copy of each group of waiting gangs."""
    groups = []
    for state in (cluster.state for cluster in clusters):
        yield from state.refresh(now)
        state.queue_use = yield from use_by_queue(state, now)
        for gangs in state.waiting.values():
            groups.append(list(gangs))
            yield
    return groups


def _hopeless(clusters: Sequence[AdmissionQueue]) -> Pausable[set[Key]]:
    """The gangs that waiting can help on no cluster."""
    hopeless, others = set[Key](), set[Key]()
    for cluster in clusters:
        for group, gangs in cluster.state.waiting.items():
            wait = cluster.decisions.group_waits.get(group)
            (hopeless if wait and wait.is_hopeless else others).update(g.claim.id for g in gangs)
            yield
    return hopeless - others


def _quantity(resource: str, amount: int) -> Quantity:
    return Quantity(quantity(resource, amount))
