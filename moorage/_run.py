"""`moorage run`."""

import anyio

from controller import Connection, logs
from moorage import wiring
from moorage._preflight import preflight
from moorage.settings import Settings


def run(settings: Settings, connection: Connection) -> None:
    logs.configure(settings.zap_log_level, settings.zap_encoder, devel=settings.zap_devel)
    anyio.run(preflight, settings, connection)
    wiring.build(
        settings,
        connection=connection,
        namespaces=settings.namespaces,
        metrics_address=settings.metrics_bind_address,
        probe_address=settings.health_probe_bind_address,
    ).serve()
