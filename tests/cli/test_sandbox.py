import re
import signal
import subprocess
from pathlib import Path

import pytest

from controller.testing import eventually
from tests.cli.command import PATIENCE_S
from tests.runtime.programs import NO_PORTS

pytestmark = pytest.mark.slow


async def test_its_instructions_work_when_pasted_and_sigterm_removes_it(moorage):
    with moorage.running("sandbox", "--nodes=3", "--cpus=5", "--gpus=2") as (process, printed):
        await eventually(lambda: "Ctrl-C" in printed(), timeout=PATIENCE_S)
        export, alias, submit, _, dashboard = re.findall(r"^  (\S.*)$", printed(), re.MULTILINE)
        assert dashboard == "moorage dashboard"
        script = [
            export,
            alias,
            submit,
            "kubectl wait appwrapper/gang --for=jsonpath={.status.step}=created --timeout=60s",
            r"kubectl get nodes -o=jsonpath='{..capacity.cpu} {..capacity.nvidia\.com/gpu}'",
        ]
        shell = shell_output("\n".join(script), moorage.env)
        assert shell.endswith("5 5 5 2 2 2")

        kubeconfig = export.partition("=")[2].strip("'")
        second = moorage("run", f"--kubeconfig={kubeconfig}", *NO_PORTS)
        assert "another manager is acting" in second.stderr

        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert not Path(kubeconfig).parent.exists()


def shell_output(script, env):
    result = subprocess.run(["sh", "-e"], input=script, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
