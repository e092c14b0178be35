"""The image, and config/default as a user applies it."""

import os

import pytest
import yaml

from tests.batch.harness import ROOT
from tests.e2e.node.cluster import SYSTEM
from tests.e2e.node.harness import name_of

INSPECTION = """
import importlib.metadata, importlib.util, os, pathlib, sys
import flyteidl.core.literals_pb2, obstore
assert os.getuid() != 0
assert os.statvfs("/").f_flag & os.ST_RDONLY
for source in [os.__file__, *pathlib.Path(sys.prefix).glob("lib/*/site-packages/**/*.py")]:
    assert os.path.exists(importlib.util.cache_from_source(source)), source
for each in importlib.metadata.distributions():
    print(f"{each.name}=={each.version}".lower().replace("_", "-"))
"""


async def test_the_image_has_only_locked_packages_compiled_for_a_read_only_root(h):
    leader, _ = await h.replicas()
    command = ["exec", "-n", SYSTEM, name_of(leader), "--", "python3", "-c", INSPECTION]
    installed = set(h.cluster.kubectl(*command).stdout.split())
    locked = {line.split()[0] for line in (ROOT / "requirements.lock").read_text().splitlines()}
    assert [each.partition("==")[0] for each in installed - locked] == ["moorage"]
    assert not [each for each in installed if each.startswith(("pytest", "mypy", "ruff"))]


@pytest.fixture
def overlay(real_cluster, tmp_path):
    """config/default, with nothing changed but the image."""
    image = {
        "op": "add",
        "path": "/spec/template/spec/containers/0/image",
        "value": real_cluster.image,
    }
    overlay = {
        "resources": [os.path.relpath(ROOT / "config/default", tmp_path)],
        "patches": [{"target": {"kind": "Deployment"}, "patch": yaml.safe_dump([image])}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    return tmp_path


async def test_config_default_runs_jobs_and_a_changed_setting_rolls_its_pods(h, overlay):
    h.cluster.remove()
    try:
        # A warning would be Pod Security's, or an unknown field.
        assert h.cluster.kubectl("apply", "--kustomize", overlay).stderr == ""
        h.cluster.wait_for_rollout()
        before = await h.replicas()
        await h.create(h.task("hello", "true"))
        await h.ends("hello", "Succeeded")
    finally:
        h.cluster.deploy()  # with the settings that the other tests need
    assert not set(map(name_of, before)) & set(map(name_of, await h.replicas()))
