"""Any cluster, reached only through its API server, and Moorage's deployment on it."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

SYSTEM = "moorage-system"
SELECTOR = {"app.kubernetes.io/name": "moorage"}
PATIENCE_S = 120
SETTINGS = {"task": {"pod": {"imagePullBackoffGracePeriod": "2s"}}}


@dataclass
class Cluster:
    kubeconfig: Path
    image: str
    dask_image: str
    programs: Path
    scratch: Path

    def kubectl(self, *args, input=None, check=True):
        done = subprocess.run(
            self._command(*args),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
        )
        assert not (check and done.returncode), f"kubectl {args}: {done.stderr}"
        return done

    def has(self, *args):
        return bool(self.kubectl("get", "--ignore-not-found", "--output=name", *args).stdout)

    def read(self, *args):
        return json.loads(self.kubectl("get", "--output=json", *args).stdout)

    @contextmanager
    def forward(self, pod, port):
        """The loopback address at which that port of one of Moorage's pods answers."""
        command = self._command("port-forward", "-n", SYSTEM, "--address=127.0.0.1", pod)
        with subprocess.Popen([*command, f":{port}"], stdout=subprocess.PIPE, text=True) as process:
            try:
                yield re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]
            finally:
                process.kill()

    @cached_property
    def manifests(self):
        (settings := self.scratch / "settings.yaml").write_text(yaml.safe_dump(SETTINGS))
        moorage = Path(sys.executable).with_name("moorage")
        command = [moorage, "manifests", "--image", self.image, "--config", settings]
        env = {name: value for name, value in os.environ.items() if not name.startswith("MOORAGE_")}
        return subprocess.check_output(command, env=env, text=True)

    def deploy(self):
        self.kubectl("apply", "--filename=-", input=self.manifests)
        self.wait_for_rollout()

    def wait_for_rollout(self):
        command = ["rollout", "status", "deployment/moorage", f"--timeout={PATIENCE_S}s"]
        done = self.kubectl("-n", SYSTEM, *command, check=False)
        assert not done.returncode, f"{done.stderr}\n{self.report()}"

    def remove(self):
        self.kubectl("delete", "--ignore-not-found", "--filename=-", input=self.manifests)

    def report(self):
        """What a person would look at first."""
        selector = ",".join(f"{label}={value}" for label, value in SELECTOR.items())
        commands = [
            ["get", "pods", "--all-namespaces"],
            ["get", "events", "--all-namespaces", "--field-selector=type=Warning"],
            ["logs", "-n", SYSTEM, "--selector", selector, "--prefix", "--tail=30"],
        ]
        return "\n".join(self.kubectl(*command, check=False).stdout for command in commands)

    def _command(self, *args):
        cache = f"--cache-dir={self.scratch / 'kubectl'}"
        return [self.programs / "kubectl", f"--kubeconfig={self.kubeconfig}", cache, *args]
