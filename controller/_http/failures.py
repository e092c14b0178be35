"""Turns aiohttp's errors and the server's refusals into errors that name a fix."""

import os
import ssl

import aiohttp
from aiohttp.http import HttpProcessingError

from controller.errors import ApiError, TransportError, _from_response

NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
"""These include timeouts, because TimeoutError is an OSError."""


def refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    if 300 <= response.status < 400:
        target = response.headers.get("Location", "").partition("?")[0]
        return ApiError(
            f"the server redirects to {target!r}, and credentials do not follow redirects. "
            "Point the kubeconfig at the API server itself",
            code=response.status,
        )
    # Only whole seconds count, as in client-go. The API server never sends a date.
    delay = response.headers.get("Retry-After", "")
    return _from_response(response.status, body, float(delay) if delay.isdecimal() else None)


def transport_error(route: str, error: BaseException) -> TransportError:
    return TransportError(f"no complete answer from the API server at {route}: {_explain(error)}")


def is_transient(error: BaseException | None) -> bool:
    """Whether the connection broke in a way that a retry could fix."""
    refused = aiohttp.ClientSSLError, aiohttp.ClientResponseError, HttpProcessingError
    return not isinstance(error, (TimeoutError, *refused))


def _explain(error: BaseException) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=cause):
            reason = str(getattr(cause, "verify_message", cause)).rstrip(".")
            return (
                f"its certificate is not trusted ({reason}). Check certificate-authority and "
                "tls-server-name; a cluster that was recreated needs a new kubeconfig"
            )
        case aiohttp.ClientSSLError() | ssl.SSLError():
            return (
                f"TLS failed ({error.__cause__ or error}). "
                "Check that this port speaks HTTPS and accepts the client certificate"
            )
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}. Check its credentials, or set $NO_PROXY"
        case aiohttp.ClientProxyConnectionError():
            return (
                f"cannot connect to the proxy ({_reason(error)}). "
                "Check proxy-url and $HTTPS_PROXY, or set $NO_PROXY"
            )
        case aiohttp.ClientConnectorDNSError():
            return f"cannot resolve {error.host}. Check the name, and your DNS or VPN"
        case aiohttp.ClientConnectorError():
            return (
                f"cannot connect ({_reason(error)}). "
                "Check that the cluster is running and that this is the right context"
            )
        case aiohttp.ConnectionTimeoutError():
            return "connecting timed out. Check the address, and any firewall or VPN on the way"
        case aiohttp.SocketTimeoutError():
            return "the connection fell silent. Something on the way may have dropped it"
        case TimeoutError():
            return "timed out. The server may be overloaded or out of reach"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return "the reply is not HTTP. Check the server's scheme and port"
        case _:
            return f"the connection broke ({_reason(error)}). The server may be restarting"


def _reason(error: BaseException) -> str:
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the body is cut short or damaged"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "closed by the server"
    # The errno of an SSLError is not a system error number.
    if isinstance(error.__cause__, ssl.SSLError):
        return str(error.__cause__)
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__
