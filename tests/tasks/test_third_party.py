"""A plugin from another package: found by entry point, and started when its CRD appears."""

import pytest

from controller import Kind
from controller.errors import ConfigError, Invalid
from controller.manifests import to_yaml
from controller.testing import eventually
from moorage import manifests
from moorage.settings import Settings
from reconcilers.task.registry import installed
from tests.batch.builders import stand_in_crd
from tests.tasks.paper import TASK, in_phase, task

ECHO = Kind("echo.example.com/v1", "Echo")


def install_package(folder, patch, target):
    info = folder / "echo-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: echo\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[moorage.plugins]\necho = {target}\n")
    patch.syspath_prepend(folder)


@pytest.fixture
def package(sandbox, account, tmp_path):
    """Yields a function that uninstalls the package, and leaves the cluster as it is."""

    def apply_manifests():
        text = to_yaml([*manifests.crds(), *manifests.rbac(Settings())])
        sandbox.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=text)

    with pytest.MonkeyPatch.context() as patch:
        install_package(tmp_path, patch, "tests.tasks.echo_plugin:plugin")
        apply_manifests()
        yield patch.undo
    apply_manifests()


async def test_a_plugin_is_validated_queued_and_run_once_its_crd_appears(package, h):
    async def schema_in_force():
        try:
            await h.create(task("bad", echo={"copies": 0}))
        except Invalid as error:
            return "spec.echo.copies" in str(error)
        except Exception:
            return False

    await eventually(schema_in_force)
    async with h.manager():
        await h.create(task("small", echo={"copies": 2}, retries=1))
        await h.create(task("large", echo={"copies": 9}))
        waiting = await in_phase(h, "small", "WaitingForResources")
        assert "echoes.echo.example.com" in waiting["message"]

        await h.install(stand_in_crd("echo.example.com", "Echo", "echoes"))
        assert "9 pods with 1 cpu each" in (await in_phase(h, "large", "Queued"))["message"]
        for number, result in enumerate(["broken", "ok"]):
            await in_phase(h, "small", "Running", attempt=number)
            (echo,) = await h.list(ECHO)
            assert echo["spec"]["template"]["metadata"]["labels"]["moorage.dev/task"] == "small"
            await h.admin.patch(echo, {"status": {"result": result}})
        done = await in_phase(h, "small", "Succeeded")
        assert done["attempts"][0]["error"]["code"] == "EchoFailed"

    package()
    async with h.manager():
        waiting = await in_phase(h, "large", "WaitingForResources")
        await h.admin.patch(await h.get("large", TASK), {"spec": {"abort": True}})
        await in_phase(h, "large", "Aborted")
    assert waiting["message"] == "the plugin echo is not installed"


def test_a_broken_plugin_is_named(tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, "tests.tasks.echo_plugin:build")
    with pytest.raises(ConfigError, match=r"plugin echo .* is not a reconcilers\.task\.Plugin"):
        installed()
