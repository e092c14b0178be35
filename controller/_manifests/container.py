"""What every manager's container has: an image, ports, probes and security contexts."""

import re
from collections.abc import Mapping

from controller._objects.kinds import Json
from controller.errors import ConfigError

IMAGE_PATTERN = r"^[A-Za-z0-9\[][A-Za-z0-9_.:/@\[\]-]*$"
ADDRESS_PATTERN = r"^(0\.0\.0\.0|\[::\])?:([0-9]{1,5})$"
"""A port on every interface."""
# This is distroless' `nonroot`. It is a number so that the kubelet can verify runAsNonRoot.
_USER = 65532


def check_image(image: str, program: str) -> None:
    if not re.fullmatch(IMAGE_PATTERN, image):
        raise ConfigError(
            f"--image: {image!r} is not an image: write one such as registry.example/{program}:1"
        )


def container_ports(addresses: Mapping[str, str], options: Mapping[str, str]) -> dict[str, int]:
    """The number of each port that is not turned off, by its name.

    `options` has the flag or the setting that gives each address, for the error messages.
    """
    names: dict[int, str] = {}
    for name, address in addresses.items():
        if address in ("", "0"):
            continue
        found = re.fullmatch(ADDRESS_PATTERN, address)
        if not found or not 0 < (port := int(found[2])) < 2**16:
            raise ConfigError(
                f"{options[name]}: nothing outside the pod could reach {address!r}: "
                "write only a port, as in :8080, or 0 to turn it off"
            )
        if (other := names.setdefault(port, name)) != name:
            raise ConfigError(
                f"{options[other]} and {options[name]} both have the port {port}: choose another"
            )
    return {name: port for port, name in names.items()}


def probe(path: str, period_s: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "health"},
        "periodSeconds": period_s,
        "timeoutSeconds": 5,
    }


def pod_security_context() -> Json:
    """With `container_security_context`, it meets the restricted Pod Security level."""
    return {
        "runAsNonRoot": True,
        "runAsUser": _USER,
        "runAsGroup": _USER,
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def container_security_context() -> Json:
    return {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
