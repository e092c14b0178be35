"""Managers in processes of their own, so that a test can kill and measure them."""

import json
import sys
from collections import Counter

import anyio
from prometheus_client.parser import text_string_to_metric_families

from controller.testing import eventually
from tests.batch.harness import ROOT
from tests.faults.witness import PATIENCE_S
from tests.runtime.programs import fetch, free_port


class Replica:
    """Restarts a manager as a kubelet would, and counts why."""

    def __init__(self, relay, settings, log):
        self._server, self._settings, self._log = relay.connection.server, settings, log
        self._process, self._port = None, None
        self.exits = Counter()

    async def run(self):
        while True:
            self._port = free_port()
            arguments = self._server, str(self._port), json.dumps(self._settings)
            command = [sys.executable, "-m", "tests.faults.measured", *arguments]
            with self._log.open("a") as log:
                start = log.tell()
                async with await anyio.open_process(command, cwd=ROOT, stderr=log) as process:
                    self._process = process
                    code = await process.wait()
            has_lost = code > 0 and b"leader election lost" in self._log.read_bytes()[start:]
            self.exits["lost the Lease" if has_lost else code] += 1

    async def stop(self, signal):
        """Returns the ID of the process, once that has ended."""
        process = self._process
        process.send_signal(signal)
        await process.wait()
        return process.pid

    async def metrics(self):
        """The first sample of each. There are none while it starts."""
        answer = await fetch(self._port, "/metrics")
        families = text_string_to_metric_families(answer[1]) if answer else ()
        return {each.name: each.samples[0].value for each in families if each.samples}


async def leader_and_standby(replicas):
    """Of two replicas, once both are up and one leads."""

    async def roles():
        leads = [(await each.metrics()).get("leader_election_master_status") for each in replicas]
        assert set(leads) == {0, 1}
        return replicas if leads[0] else replicas[::-1]

    return await eventually(roles, timeout=PATIENCE_S)
