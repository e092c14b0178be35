"""Fixtures for pytest. In `conftest.py`: `pytest_plugins = ["controller.testing.plugin"]`."""

import secrets
from collections.abc import Iterator
from contextlib import suppress

import pytest

from controller.errors import Conflict, NotFound
from controller.testing._sandbox import Sandbox

__all__ = ["namespace", "sandbox"]


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    """One cluster for the session, or for each xdist worker. It is audited and has no nodes."""
    with Sandbox(audit=True) as running:
        yield running


@pytest.fixture
def namespace(sandbox: Sandbox) -> Iterator[str]:
    """The name of a fresh namespace. Its deletion starts after the test, and nothing waits."""
    name = f"test-{secrets.token_hex(4)}"
    sandbox.create_namespace(name)
    yield name
    with suppress(NotFound, Conflict):  # The test may have deleted it.
        sandbox.delete_namespace(name)
