"""Certificates and keys, from a kubeconfig or a plugin, as an SSLContext."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from controller._http.kubeconfig import KubeconfigCluster, Profile, read_file
from controller.errors import ConfigError


@dataclass(frozen=True)
class TlsFiles:
    """Certificates and a key as PEM text. Comparing two by content detects a rotation."""

    authority: bytes | None
    certificate: bytes | None
    key: bytes | None = field(repr=False)


def read_authority(cluster: KubeconfigCluster) -> bytes | None:
    return _either(
        cluster.certificate_authority_data, cluster.certificate_authority, "certificate-authority"
    )


def read_tls_files(profile: Profile) -> TlsFiles:
    user = profile.user
    return TlsFiles(
        read_authority(profile.cluster),
        _either(user.client_certificate_data, user.client_certificate, "client-certificate"),
        _either(user.client_key_data, user.client_key, "client-key"),
    )


def _either(data: bytes | None, path: Path | None, what: str) -> bytes | None:
    return data or (read_file(path, what) if path else None)


def build_context(tls_files: TlsFiles, *, verify: bool) -> ssl.SSLContext:
    # This avoids create_default_context, which since Python 3.13 rejects older clusters' CAs.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Go, an intermediate certificate may be the trust anchor.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if tls_files.authority is not None:
        if not verify:
            raise ConfigError(
                "insecure-skip-tls-verify contradicts certificate-authority. Remove one of them"
            )
        try:
            context.load_verify_locations(cadata=tls_files.authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise ConfigError("the certificate-authority holds no PEM certificate") from None
    elif verify:
        context.load_default_certs()
    else:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE

    if tls_files.certificate is not None:
        if tls_files.key is None:
            raise ConfigError("the client-certificate has no key. Add client-key")
        try:
            with as_file(tls_files.certificate + b"\n" + tls_files.key) as path:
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
    """A path for a secret, because the ssl module takes keys only by path. On Linux it is in
    memory.
    """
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
