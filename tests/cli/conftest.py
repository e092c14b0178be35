import os
from pathlib import Path

import pytest

from tests.cli.command import Command, InProcess


@pytest.fixture
def moorage(tmp_path):
    """The real command, blind to the developer's own cluster and settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MOORAGE_", "KUBERNETES_", "FORCE_COLOR", "TTY_"))
    }
    own = {
        "HOME": str(tmp_path),
        "KUBECONFIG": str(tmp_path / "kubeconfig"),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
    }
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling anew costs a second for each command
    return Command(kept | own, tmp_path)


@pytest.fixture
def quick(moorage):
    """The same, for what configures no logging, signal or server."""
    return InProcess(moorage.env, moorage.folder)
