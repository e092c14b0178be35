"""Runs a credential plugin (client.authentication.k8s.io), as EKS, GKE and AKS require.

kubernetes-asyncio's runner cannot stop a plugin that hangs, does not pass it the cluster, and
leaves the keys it returns in temporary files.
"""

import asyncio
import base64
import os
import subprocess
from typing import Any, Literal

import anyio
import orjson
from anyio.abc import ByteReceiveStream
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from controller._http.kubeconfig import Cluster, Exec, faults
from controller._http.tls import read_authority
from controller.errors import ConfigError

TIMEOUT = 60  # seconds; time enough to log in through a browser
_QUOTED_CHARACTERS = 1000  # from the end of stderr, where the cause usually is
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class _Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True, frozen=True)


class Grant(_Reply):
    token: str = Field("", repr=False)
    client_certificate_data: str = ""
    client_key_data: str = Field("", repr=False)
    expiration_timestamp: AwareDatetime | None = None


class _ExecCredential(_Reply):
    api_version: str
    kind: Literal["ExecCredential"]
    status: Grant


async def run_plugin(plugin: Exec, cluster: Cluster) -> Grant:
    name = f"the credential plugin {plugin.command!r}"
    if plugin.interactive_mode == "Always":
        raise ConfigError(
            f"{name} needs a terminal, which a controller cannot give it. "
            "Log in with kubectl, then set interactiveMode to IfAvailable"
        )
    environ = {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": _exec_info(plugin, cluster),
    }
    try:
        process = await anyio.open_process(
            [plugin.command, *plugin.args], env=environ, stdin=subprocess.DEVNULL
        )
    except OSError as error:
        hint = plugin.install_hint.strip() or "Install it, or correct the user's exec.command"
        raise ConfigError(f"cannot run {name}: {error.strerror}. {hint}") from None

    stdout, stderr = bytearray(), bytearray()
    async with process:
        try:
            with anyio.move_on_after(TIMEOUT) as limit:
                await asyncio.gather(_drain(process.stdout, stdout), _drain(process.stderr, stderr))
                await process.wait()
        finally:
            if process.returncode is None:
                process.kill()

    if limit.cancelled_caught or process.returncode:
        outcome = (
            f"did not finish within {TIMEOUT} s"
            if limit.cancelled_caught
            else f"exited with status {process.returncode}"
        )
        said = " ".join(stderr.decode(errors="replace").split())[-_QUOTED_CHARACTERS:]
        quote = f" and said {said!r}" if said else ""
        raise ConfigError(f"{name} {outcome}{quote}. Check that you are logged in")
    return _parse(stdout, plugin, name)


async def _drain(pipe: ByteReceiveStream | None, into: bytearray) -> None:
    assert pipe is not None
    async for chunk in pipe:
        into.extend(chunk)


def _exec_info(plugin: Exec, cluster: Cluster) -> str:
    spec: dict[str, Any] = {"interactive": False}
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


def _parse(output: bytearray, plugin: Exec, name: str) -> Grant:
    try:
        reply = _ExecCredential.model_validate_json(output)
    except ValidationError as error:
        raise ConfigError(f"{name} did not print an ExecCredential: {faults(error)}") from None
    if reply.api_version != plugin.api_version:
        raise ConfigError(
            f"{name} answered in {reply.api_version!r}, not {plugin.api_version!r}. "
            "Update the plugin or the user's exec.apiVersion"
        )
    grant = reply.status
    if not grant.token and not (grant.client_certificate_data and grant.client_key_data):
        raise ConfigError(f"{name} returned neither a token nor a certificate with its key")
    return grant
