"""Certificates and keys, from a kubeconfig or a plugin, as an SSLContext."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from controller._http.kubeconfig import Cluster, Profile, read_file
from controller.errors import ConfigError


@dataclass(frozen=True)
class Material:
    """PEM text. It compares by content, which is how a rotation is noticed."""

    authority: bytes | None
    certificate: bytes | None
    key: bytes | None = field(repr=False)


def read_authority(cluster: Cluster) -> bytes | None:
    return _either(
        cluster.certificate_authority_data, cluster.certificate_authority, "certificate-authority"
    )


def read_material(profile: Profile) -> Material:
    user = profile.user
    return Material(
        read_authority(profile.cluster),
        _either(user.client_certificate_data, user.client_certificate, "client-certificate"),
        _either(user.client_key_data, user.client_key, "client-key"),
    )


def _either(data: bytes | None, path: Path | None, what: str) -> bytes | None:
    return data or (read_file(path, what) if path else None)


def build_context(material: Material, *, verify: bool) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it rejects CAs that older clusters still use.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate may anchor
    if material.authority is not None:
        if not verify:
            raise ConfigError(
                "insecure-skip-tls-verify contradicts certificate-authority. Remove one of them"
            )
        try:
            context.load_verify_locations(cadata=material.authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise ConfigError("the certificate-authority holds no PEM certificate") from None
    elif verify:
        context.load_default_certs()
    else:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE

    if material.certificate is not None:
        if material.key is None:
            raise ConfigError("the client-certificate has no key. Add client-key")
        try:
            with as_file(material.certificate + b"\n" + material.key) as path:
                # Given no password, OpenSSL would ask the terminal for one.
                context.load_cert_chain(path, password="")
        except OSError as error:
            raise ConfigError(
                f"cannot load the client certificate: {error}. "
                "Certificate and key must be unencrypted PEM and belong together"
            ) from None
    return context


@contextmanager
def as_file(secret: bytes) -> Iterator[str]:
    """The ssl module takes keys only by path. On Linux that path need not lead to a disk."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("client-key"), "wb") as file:
            file.write(secret)
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as private:
            path = Path(private, "client.pem")
            path.write_bytes(secret)
            yield str(path)
