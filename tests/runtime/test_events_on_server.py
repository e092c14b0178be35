from datetime import UTC, datetime

from controller import Client, Kind
from controller._reconcile.events import EventSender


async def test_a_real_server_accepts_events_and_their_series(sandbox, namespace):
    async with Client(sandbox.connection) as client:
        recorder = EventSender(client, "tester", lambda: datetime.now(UTC))
        account = await client.get(Kind("v1", "ServiceAccount"), "default", namespace=namespace)
        cluster_scoped = await client.get(Kind("v1", "Namespace"), namespace)
        for _ in range(3):
            recorder.warning(account, "Long", "€" * 1000, related=cluster_scoped)
            recorder.normal(cluster_scoped, "Seen", "")
            await recorder.flush()

        for obj in account, cluster_scoped:
            (event,) = await client.list(
                Kind("events.k8s.io/v1", "Event"), fields=f"regarding.uid={obj['metadata']['uid']}"
            )
            assert event["series"]["count"] == 3
