"""The metrics by queue, for jobs of every kind."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from reconcilers.admission import Teams
from reconcilers.admission.queues import QueueInfo
from reconcilers.admission.shapes import PODS
from reconcilers.reports.survey import Survey
from reconcilers.resources import ONE

_PREFIX = "moorage_queue_"
_BY_QUOTA = "queue", "resource", "nodes"


def queue_metrics(teams: Teams, survey: Survey, now: float) -> Iterator[Metric]:
    """For the Queues, and for the namespaces that have had jobs."""
    index = survey.queues
    queues = index.by_name | {queue.name: queue for queue in map(index.of, teams.reported)}
    yield from _by_quota(survey, list(queues.values()))
    gauges = {
        "share": ("Dominant share of the cluster, now and lately", survey.shares.of),
        "weight": ("Weight in the fair order", lambda name: queues[name].weight),
        "waiting_jobs": ("Jobs that wait for their turn", survey.waiting.__getitem__),
        "guarantee_unmet": ("1 if a job within the guarantee waits", survey.unmet.__contains__),
    }
    for suffix, (text, value_of) in gauges.items():
        family = GaugeMetricFamily(_PREFIX + suffix, text, labels=["queue"])
        for name in queues:
            family.add_metric([name], float(value_of(name)))
        yield family
    text = "Jobs of this queue that were evicted for another's guarantee"
    reclaims = CounterMetricFamily(_PREFIX + "reclaims", text, labels=["queue"])
    for name in queues:
        reclaims.add_metric([name], teams.reclaims[name])
    text, labels = "Resources held by pods, over time", ("queue", "tenant", "resource")
    used = CounterMetricFamily(_PREFIX + "resource_seconds", text, labels=labels)
    for namespace in teams.history.keys() & teams.reported:
        for resource, seconds in teams.seconds_until(namespace, now).items():
            used.add_metric([index.of(namespace).name, namespace, resource], seconds)
    text = "Devices that are free on nodes with too few for any waiting job"
    scattered = GaugeMetricFamily("moorage_scattered_devices", text, labels=["resource"])
    for resource, amount in survey.scattered.items():
        scattered.add_metric([resource], amount / ONE)
    yield from (reclaims, used, scattered)


def _by_quota(survey: Survey, queues: list[QueueInfo]) -> Iterator[Metric]:
    """`nodes` is a quota's nodeSelector, and empty for all nodes."""
    use = GaugeMetricFamily(_PREFIX + "use", "Held by pods or owed to jobs", labels=_BY_QUOTA)
    guarantee = GaugeMetricFamily(_PREFIX + "guarantee", "Guaranteed", labels=_BY_QUOTA)
    limit = GaugeMetricFamily(_PREFIX + "limit", "The most that may be used", labels=_BY_QUOTA)
    for queue in queues:
        unreported = dict(survey.shares.use.get(queue.name, {}))
        for quota in queue.quotas:
            labels = [queue.name, quota.resource, ",".join(map("=".join, quota.selector))]
            use.add_metric(labels, unreported.pop(quota.key, 0) / ONE)
            if quota.guarantee:
                guarantee.add_metric(labels, quota.guarantee / ONE)
            if quota.limit is not None:
                limit.add_metric(labels, quota.limit / ONE)
        for resource in unreported.keys() - {PODS}:
            use.add_metric([queue.name, resource, ""], unreported[resource] / ONE)
    yield from (use, guarantee, limit)
