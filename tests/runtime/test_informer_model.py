"""An informer against a dictionary, under any history of changes and broken watches."""

import asyncio
import itertools

import anyio
import looptime
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.errors import TransportError
from tests.runtime.scripted_api import Rig, bookmark, line, page, status, thing

RECOVERY_S = 65  # more than the longest backoff
NAMES = st.sampled_from("abc")
CHANGES = st.lists(st.tuples(st.sampled_from(["write", "delete", "replace"]), NAMES), max_size=4)
# What becomes of the events of some changes. After the last three, only a list can tell.
FATES = st.sampled_from(["sent", "bookmarked", "ended", "cut", "expired", "garbled", "failed"])


class Truth:
    def __init__(self):
        self.objects, self.version, self._uids = {}, 10, itertools.count()

    def change(self, verb, name):
        """Yields the lines of a watch."""
        if verb != "write" and (old := self.objects.pop(name, None)):
            self.version += 1
            yield line("DELETED", thing(name, self.version, uid=old["metadata"]["uid"]))
        if verb != "delete":
            old, self.version = self.objects.get(name), self.version + 1
            uid = old["metadata"]["uid"] if old else f"uid-{next(self._uids)}"
            self.objects[name] = thing(name, self.version, uid=uid)
            yield line("MODIFIED" if old else "ADDED", self.objects[name])

    def pages(self):
        first, *rest = [[obj] for obj in self.objects.values()] or [[]]
        return page(self.version, *first, more="on"), page(self.version, *itertools.chain(*rest))


def replayed(events):
    """What a handler believes. Each event must follow from the last one of its object."""
    believed = {}
    for event in events:
        old = believed.pop(event.key.name, None)
        assert (event.type == "create") == (old is None)
        if event.type == "update":
            assert event.old == old
            assert event.new["metadata"]["uid"] == old["metadata"]["uid"]
        if event.new:
            believed[event.key.name] = event.new
    return believed


async def play(history):
    rig, truth = Rig(), Truth()
    async with rig.running() as server:
        for changes, fate in history:
            data = b"".join(each for change in changes for each in truth.change(*change))
            server.will_list(*truth.pages())
            truth.version += fate == "bookmarked"
            watches, lists = len(server.seen("watch")), len(server.seen("list"))
            chunks = {
                "sent": [data],
                "bookmarked": [data, bookmark(truth.version)],
                "ended": [data, None],
                "cut": [data[:-1], TransportError("cut"), data[data.rfind(b"\n", 0, -1) + 1 :]],
                "expired": [line("ERROR", status(410, "Expired"))],
                "garbled": [b"{]\n"],
                "failed": [line("ERROR", status(500))],
            }
            await server.send(*chunks[fate])
            await anyio.sleep(RECOVERY_S)
            assert {obj["metadata"]["name"]: obj for obj in rig.informer.peek()} == truth.objects
            assert replayed(rig.events) == truth.objects
            relisted = len(server.seen("list")) > lists
            assert relisted == (fate in ("expired", "garbled", "failed"))
            if relisted or fate == "ended":
                assert len(server.seen("watch")) > watches
                assert server.seen("watch")[-1].params["resourceVersion"] == str(truth.version)


@settings(max_examples=30)
@given(st.lists(st.tuples(CHANGES, FATES), min_size=2, max_size=8))
def test_the_store_and_its_handlers_agree_with_the_server_after_any_history(history):
    with asyncio.Runner(loop_factory=looptime.new_event_loop) as runner:
        runner.run(play(history))
