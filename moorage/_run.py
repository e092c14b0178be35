"""`moorage run`."""

from functools import partial

import anyio

from controller import Connection, logs
from moorage import _leases, wiring
from moorage._preflight import preflight
from moorage.settings import Settings


def run(settings: Settings, connection: Connection) -> None:
    logs.configure(settings.zap_log_level, settings.zap_encoder, devel=settings.zap_devel)
    anyio.run(preflight, settings, connection)
    if not settings.leader_elect:
        anyio.run(_leases.require_no_other_manager, settings, connection)
    manager = wiring.build(
        settings,
        connection=connection,
        namespaces=settings.namespaces,
        metrics_address=settings.metrics_bind_address,
        probe_address=settings.health_probe_bind_address,
        election=_leases.election(settings),
    )
    if not settings.leader_elect:
        manager.add(partial(_leases.stop_for_another_manager, settings, manager), leader_only=False)
    manager.serve()
