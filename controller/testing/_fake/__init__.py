"""An API server in memory, under a real client, for tests that call a reconciler directly."""

from controller.testing._fake.context import FakeContext, RecordedEvent, fake_context

__all__ = ["FakeContext", "RecordedEvent", "fake_context"]
