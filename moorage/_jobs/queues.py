"""`moorage queues`."""

import sys

from controller.errors import UnknownKind
from moorage._jobs.cluster import ClusterAccess, ListQuery, report_query
from moorage._jobs.queue_table import queue_table, teams_in
from moorage._jobs.reports import QUEUE
from moorage._jobs.screen import Screen, note


async def show_queues(cluster: ClusterAccess) -> None:
    """Shows every queue, or only a namespace's if the user names one or may see no more."""
    try:
        queues = await cluster.read_if_allowed(ListQuery(QUEUE)) or []
    except UnknownKind:
        raise cluster.not_installed(QUEUE) from None
    reports = None if cluster.asked_namespace else await cluster.read_if_allowed(report_query(""))
    empty = "there are no Queues, and no namespace has had a job"
    if reports is None:
        reports = await cluster.reports(cluster.namespace)
        empty = f"the namespace {cluster.namespace} has no QueueReport until it has had a job"
        if cluster.asked_namespace:
            reported = {each["queue"]["name"] for each in reports}
            queues = [
                each
                for each in queues
                if each["metadata"]["name"] in reported
                or cluster.namespace in each.get("status", {}).get("namespaces", ())
            ]
    if teams := teams_in(queues, reports):
        Screen(sys.stdout).print(queue_table(teams))
    else:
        note(empty)
