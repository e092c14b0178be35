import gc
import os
import secrets

import looptime
import pytest
import uvloop
from hypothesis import settings

pytest_plugins = ["controller.testing.plugin"]
pytest.register_assert_rewrite("tests.faults")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# What a deleted namespace would lose that can still act on a later test, with owners first.
ACTIVE = (
    ("apis/apps/v1", "deployments"),
    ("apis/apps/v1", "statefulsets"),
    ("apis/apps/v1", "replicasets"),
    ("apis/batch/v1", "jobs"),
    ("api/v1", "pods"),
)


class Loop(uvloop.Loop):
    def call_exception_handler(self, context):
        """uvloop may write a last TLS record to a socket that it has closed, and report that.

        The request has had its own error by then. anyio would fail whichever test was running.
        """
        is_tls = context["message"] == "Fatal error on SSL protocol"
        if not (is_tls and str(context["exception"]).endswith("the handler is closed")):
            super().call_exception_handler(context)


def pytest_configure(config):
    # The suite is bound by CPU, so trade memory for it, here and in the control planes.
    gc.set_threshold(50_000, 20, 100)
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMAXPROCS", "1")  # idle threads spin
    config.addinivalue_line("markers", "virtual_time: sleeps and timers take no real time")
    config.addinivalue_line("markers", "slow: runs in `make e2e`, as all of tests/e2e does")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.is_relative_to(config.rootpath / "tests" / "e2e"):
            item.add_marker("slow")
        # A file's tests share fixtures, and so a worker. The crash points would keep one too long.
        if item.path.name != "test_every_crash.py":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def anyio_backend(request):
    if request.node.get_closest_marker("virtual_time"):
        return "asyncio", {"loop_factory": looptime.new_event_loop}
    if "cluster" in request.fixturenames:  # the loop that `moorage run` has, and the cheaper one
        return "asyncio", {"loop_factory": Loop}
    return "asyncio"


@pytest.fixture
def namespace(sandbox):
    """The plugin's, but only stilled afterwards: a deletion costs the cluster 100 requests."""
    name = f"test-{secrets.token_hex(4)}"
    sandbox.create_namespace(name)
    yield name
    for prefix, plural in ACTIVE:
        sandbox._request("DELETE", f"/{prefix}/namespaces/{name}/{plural}")
