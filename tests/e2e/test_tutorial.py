"""The tutorial, followed word for word in an empty folder, and the types of the comparison."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from controller.testing import Node, Sandbox, eventually
from tests.runtime import manual
from tests.runtime.programs import NO_PORTS, PATIENCE_S, ROOT

NEEDS_DOCKER = "docker build --tag website:dev .\nkind load docker-image website:dev\n"


def script():
    """One shell session that saves each file and runs each command, in the page's order."""
    steps = []
    for language, text, name in manual.blocks("tutorial.md"):
        if name:
            steps.append(f"cat > {name} <<'END_OF_FILE'\n{text}END_OF_FILE\n")
        elif text != NEEDS_DOCKER:
            assert language == "sh", f"the tutorial does not say what to do with:\n{text}"
            steps.append(text)
    return "".join(steps)


def follow(folder, sandbox):
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PYT")}
    path = [Path(sandbox.kubectl_path).parent, Path(sys.base_prefix, "bin"), os.defpath]
    environ |= {
        "MOORAGE": str(ROOT),
        "KUBECONFIG": str(sandbox.kubeconfig),
        "PATH": os.pathsep.join(map(str, path)),
    }
    command = ["bash", "-e", "-o", "pipefail", "-c", script()]
    with subprocess.Popen(command, cwd=folder, env=environ, start_new_session=True) as shell:
        try:
            assert shell.wait() == 0
        finally:
            with suppress(ProcessLookupError):  # a failed step leaves the operator running
                os.killpg(shell.pid, signal.SIGKILL)


async def serves_as_deployed(folder, sandbox):
    """The pods are simulated, so this runs the program with their arguments and their account."""

    def get(*args):
        return json.loads(sandbox.kubectl("get", *args, "--output=json").stdout)

    pod = get("--namespace=website-system", "deployment/website")["spec"]["template"]["spec"]
    account = sandbox.service_account("website-system", pod["serviceAccountName"])
    outside = (f"--kubeconfig={account.kubeconfig}", "--leader-election-namespace=website-system")
    args = (*pod["containers"][0]["args"], *outside, *NO_PORTS)
    with subprocess.Popen([folder / ".venv/bin/python", folder / "website.py", *args]) as process:  # noqa: ASYNC220
        try:
            sandbox.kubectl("patch", "website/blog", "--type=merge", '-p={"spec":{"replicas":3}}')
            await eventually(lambda: get("website/blog")["status"] == {"readyReplicas": 3})
            assert get("--namespace=website-system", "lease/website")["spec"]["holderIdentity"]
        finally:
            process.terminate()
        assert process.wait(PATIENCE_S) == 0
    requests = sandbox.requests("system:serviceaccount:website-system:website")
    assert requests
    assert not [request for request in requests if request.code == 403]


@pytest.mark.timeout(900)  # it installs everything anew
async def test_the_tutorial_leads_from_an_empty_folder_to_a_deployed_operator(tmp_path):
    with Sandbox(nodes=[Node("a")], audit=True) as sandbox:
        follow(tmp_path, sandbox)
        await serves_as_deployed(tmp_path, sandbox)


def test_the_code_of_the_comparison_passes_strict_mypy(tmp_path):
    (path := tmp_path / "comparison.py").write_text(manual.comparison())
    subprocess.run([sys.executable, "-m", "mypy", "--strict", path], cwd=ROOT, check=True)
