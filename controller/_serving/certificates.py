"""The certificate that `/metrics` is served with: one from files, or one that we sign ourselves."""

import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import structlog

from controller._http.tls import as_file
from controller.errors import ConfigError

# The certificate is generated at each start, and is never renewed.
_VALIDITY = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class SecureMetrics:
    """Serve `/metrics` over HTTPS, and only to callers that RBAC allows to `get` that path."""

    cert_path: str | Path | None = None
    """The certificate's folder, which is read for each connection. None means self-signed."""
    cert_name: str = "tls.crt"
    cert_key: str = "tls.key"


def server_context(options: SecureMetrics) -> ssl.SSLContext:
    if not options.cert_path:
        return _context(_self_signed())
    files = [Path(options.cert_path, name) for name in (options.cert_name, options.cert_key)]

    def read() -> bytes:
        return b"\n".join(file.read_bytes() for file in files)

    def explain(error: OSError) -> str:
        cause = "not a pair in unencrypted PEM" if isinstance(error, ssl.SSLError) else error
        return f"cannot load the certificate {files[0]} with the key {files[1]}: {cause}"

    try:
        first = current = _context(loaded := read())
    except OSError as error:
        raise ConfigError(f"{explain(error)}. Check --metrics-cert-path") from None
    last_error = ""

    def on_hello(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        nonlocal current, loaded, last_error
        try:
            if (pem := read()) != loaded:
                current, loaded, last_error = _context(pem), pem, ""
        except OSError as error:  # A rotation may have written only one of the two files so far.
            if last_error != (last_error := explain(error)):
                structlog.get_logger().warning("keeping the last certificate", error=last_error)
        connection.context = current

    first.sni_callback = on_hello  # OpenSSL calls it even if the client names no server.
    return first


def _context(pem: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with as_file(pem) as path:
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(path, password="")
    return context


def _self_signed() -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _CLOCK_SKEW,
            not_valid_after=now + _VALIDITY,
        )
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem) + private
