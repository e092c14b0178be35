"""kopf at its fastest: uvloop, no peering, no Events, no logs, and no state kept on objects."""

import base64
import logging
import os
from pathlib import Path

import kopf
import uvloop
import yaml


def serve() -> None:
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]

    @kopf.on.login()
    async def login(**_: object) -> kopf.ConnectionInfo:
        authority = base64.b64decode(cluster["certificate-authority-data"])
        return kopf.ConnectionInfo(server=cluster["server"], ca_data=authority, token=user["token"])

    logging.disable(logging.WARNING)
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    uvloop.run(kopf.operator(clusterwide=True, standalone=True, settings=settings))
