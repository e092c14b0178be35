"""Runs a credential plugin (client.authentication.k8s.io), as EKS, GKE and AKS require.

kubernetes-asyncio's runner cannot stop a plugin that hangs, does not pass it the cluster, and
leaves the keys it returns in temporary files.
"""

import base64
import os
import subprocess
import sys
import tempfile
from typing import IO, Any, Literal

import anyio
import orjson
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from controller._http.kubeconfig import ExecConfig, KubeconfigCluster, describe_invalid_fields
from controller._http.tls import read_authority
from controller.errors import ConfigError

# client-go has no timeout, so there a plugin that hangs stops a controller forever.
TIMEOUT = 900  # A device code commonly lasts this many seconds.
_LONGEST_REPLY = 2**20  # A token, or a certificate with its key, has only a few thousand bytes.
_STDIN = 0
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class _PluginReply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True, frozen=True)


class PluginCredential(_PluginReply):
    token: str = Field("", repr=False)
    client_certificate_data: str = ""
    client_key_data: str = Field("", repr=False)
    expiration_timestamp: AwareDatetime | None = None


class _ExecCredential(_PluginReply):
    api_version: str
    kind: Literal["ExecCredential"]
    status: PluginCredential


async def run_plugin(plugin: ExecConfig, cluster: KubeconfigCluster) -> PluginCredential:
    """The plugin writes to our standard error, and reads our standard input if it is a terminal."""
    name = f"the credential plugin {plugin.command!r}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(_STDIN)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ConfigError(
            f"{name} needs a terminal, and standard input is not one. Run this in a terminal, "
            "or log in with kubectl and set interactiveMode to IfAvailable"
        )
    environ = {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": _exec_info(plugin, cluster, interactive=interactive),
    }
    # A browser that the plugin leaves running inherits its output. It would keep a pipe from
    # ending, and would die of SIGPIPE if we closed that pipe.
    with _anonymous_file() as output:
        try:
            process = await anyio.open_process(
                [plugin.command, *plugin.args],
                env=environ,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=output,
                stderr=None,
            )
        except OSError as error:
            hint = plugin.install_hint.strip() or "Install it, or correct the user's exec.command"
            raise ConfigError(f"cannot run {name}: {error.strerror}. {hint}") from None
        async with process:
            try:
                with anyio.move_on_after(TIMEOUT) as limit:
                    await process.wait()
            finally:
                if process.returncode is None:
                    process.kill()
        reply = os.pread(output.fileno(), _LONGEST_REPLY, 0)

    if limit.cancelled_caught or process.returncode:
        outcome = (
            f"did not finish within {TIMEOUT} s"
            if limit.cancelled_caught
            else f"exited with status {process.returncode}"
        )
        raise ConfigError(
            f"{name} {outcome}. See what it wrote to standard error, and check that you are "
            "logged in"
        )
    return _parse(reply, plugin, name)


def _anonymous_file() -> IO[bytes]:
    """A temporary file. On Linux it is in memory, so a token never reaches a disk."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("exec-credential"), "w+b")
    return tempfile.TemporaryFile()


def _exec_info(plugin: ExecConfig, cluster: KubeconfigCluster, *, interactive: bool) -> str:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        extensions = {entry.name: entry.extension for entry in cluster.extensions}
        facts = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(read_authority(cluster) or b"").decode(),
            "proxy-url": cluster.proxy_url,
            "disable-compression": cluster.disable_compression,
            "config": extensions.get(_CLUSTER_EXTENSION),
        }
        spec["cluster"] = {key: value for key, value in facts.items() if value}
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return orjson.dumps(info).decode()


def _parse(output: bytes, plugin: ExecConfig, name: str) -> PluginCredential:
    try:
        reply = _ExecCredential.model_validate_json(output)
    except ValidationError as error:
        raise ConfigError(
            f"{name} did not print an ExecCredential: {describe_invalid_fields(error)}"
        ) from None
    if reply.api_version != plugin.api_version:
        raise ConfigError(
            f"{name} answered in {reply.api_version!r}, not {plugin.api_version!r}. "
            "Update the plugin or the user's exec.apiVersion"
        )
    grant = reply.status
    if not grant.token and not (grant.client_certificate_data and grant.client_key_data):
        raise ConfigError(f"{name} returned neither a token nor a certificate with its key")
    return grant
