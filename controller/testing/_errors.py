"""The sandbox's one error."""

from controller.errors import Error


class SandboxError(Error):
    """The sandbox cannot run here, one of its programs failed, or it is not running."""


def unavailable(why: str) -> SandboxError:
    return SandboxError(
        f"The sandbox cannot run here: {why}\n"
        "A cluster from kind (https://kind.sigs.k8s.io) serves as well, and needs only Docker."
    )
