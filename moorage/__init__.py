"""Moorage's Python client, and the `moorage` command that is built on it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage.client import AsyncClient, AsyncJob, Client, Error, Job, JobStatus

__all__ = ["AsyncClient", "AsyncJob", "Client", "Error", "Job", "JobStatus"]

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        """Imports the client at its first use, so that `moorage --help` does not wait for it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import moorage.client

        return getattr(moorage.client, name)

    def __dir__() -> list[str]:
        return __all__
