"""Older API servers estimate the cost of CEL differently, and refuse what 1.34 accepts.

This is the quick check. `make test-oldest` runs the whole default suite on the oldest version.
"""

import pytest
import yaml

from controller.testing import Sandbox
from tests.batch.harness import ROOT
from tests.batch.test_teams import queue


@pytest.mark.parametrize("version", ["1.30", "1.31", "1.32", "1.33"])
def test_the_manifests_are_accepted_and_a_queue_is_validated(monkeypatch, version):
    def create(**quota):
        written = yaml.safe_dump(queue("team", quota))
        return sandbox.kubectl("create", "--dry-run=server", "-f-", input=written, check=False)

    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("SANDBOX_KUBERNETES", version)
    with Sandbox() as sandbox:
        assert f"Server Version: v{version}." in sandbox.kubectl("version").stdout
        sandbox.kubectl("apply", "--server-side", "-k", f"{ROOT}/config/default")
        sandbox.kubectl("wait", "--for=condition=Established", "crd/queues.moorage.dev")
        assert create(guarantee=8, limit="8").stderr == ""
        assert "the guarantee is above the limit" in create(guarantee="1k", limit=8).stderr
