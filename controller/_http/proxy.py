"""Which proxy leads to the API server, by the rules of Go and so of kubectl.

aiohttp's `trust_env` is no substitute: it also reads ~/.netrc, and it misses the CIDR ranges
with which clusters exempt their service network.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from controller.errors import ConfigError


@dataclass(frozen=True)
class Proxy:
    url: URL
    """The URL has no password, because aiohttp quotes it in its errors."""
    headers: dict[str, str] = field(repr=False)


def find_proxy(server: URL, proxy_url: str | None, environ: Mapping[str, str]) -> Proxy | None:
    """The proxy for a server. `proxy-url` always applies, and NO_PROXY limits the environment's."""
    if proxy_url:
        return _parse(proxy_url, "the kubeconfig's proxy-url")
    variable = f"{server.scheme.upper()}_PROXY"
    proxy = environ.get(variable) or environ.get(variable.lower())
    if not proxy or _exempt(server, environ.get("NO_PROXY") or environ.get("no_proxy") or ""):
        return None
    return _parse(proxy, f"${variable}")


def _parse(proxy: str, source: str) -> Proxy:
    try:
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(
            f"{source} must be a URL like http://host:3128; only HTTP and HTTPS proxies work"
        )
    if url.user is None:
        return Proxy(url.origin(), {})
    login = base64.b64encode(f"{url.user}:{url.password or ''}".encode()).decode()
    return Proxy(url.origin(), {"Proxy-Authorization": f"Basic {login}"})


def _exempt(server: URL, no_proxy: str) -> bool:
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    rules = (rule.strip() for rule in no_proxy.lower().split(","))
    return any(_matches(rule, host, server.port) for rule in rules if rule)


def _matches(rule: str, host: str, port: int | None) -> bool:
    if rule == "*":
        return True
    if ":" in rule and not rule.endswith("]") and not _address(rule.partition("/")[0]):
        rule, _, only_port = rule.rpartition(":")
        if only_port != str(port):
            return False
    if address := _address(host):
        try:
            return address in ip_network(rule.strip("[]"), strict=False)
        except ValueError:
            return False
    if rule.startswith((".", "*.")):  # This form matches only subdomains.
        return host.endswith(rule.removeprefix("*"))
    return host == rule or host.endswith(f".{rule}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
