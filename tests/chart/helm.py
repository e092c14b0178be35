"""The real Helm, with the chart of config/."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from controller.manifests import to_yaml
from moorage.manifests import NAMESPACE
from tests.e2e.environments import conda_environment

CHART = Path(__file__).parents[2] / "config" / "chart"
RELEASE = "moorage"
_TIMEOUT_S = 300


@dataclass
class Helm:
    kubeconfig: Path
    scratch: Path
    major: int = 4
    namespace: str = NAMESPACE
    chart: Path = CHART

    def __call__(self, *args, values=None, check=True):
        program = conda_environment("helm", f"kubernetes-helm={self.major}") / "helm"
        command = [
            program,
            f"--kubeconfig={self.kubeconfig}",
            f"--namespace={self.namespace}",
            *args,
        ]
        if values:
            (file := self.scratch / "values.yaml").write_text(to_yaml([values]), "utf-8")
            command.append(f"--values={file}")
        env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
        env |= {f"HELM_{part}_HOME": str(self.scratch) for part in ("CACHE", "CONFIG", "DATA")}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=_TIMEOUT_S)
        assert not (check and done.returncode), f"helm {args}: {done.stderr}"
        return done

    def template(self, **values):
        text = self("template", RELEASE, self.chart, values=values).stdout
        return list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))

    def refuses(self, **values):
        done = self("template", RELEASE, self.chart, values=values, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    def install(self, *flags, release=RELEASE, **values):
        """Installs or upgrades."""
        command = "upgrade", "--install", "--create-namespace", release, self.chart
        return self(*command, *flags, values=values)
