import looptime
import pytest
from hypothesis import settings

pytest_plugins = ["controller.testing.plugin"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "virtual_time: sleeps and timers take no real time")


@pytest.fixture
def anyio_backend(request):
    if request.node.get_closest_marker("virtual_time"):
        return "asyncio", {"loop_factory": looptime.new_event_loop}
    return "asyncio"
