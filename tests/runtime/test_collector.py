import gc
import weakref

from controller import _collector


class Cycle:
    def __init__(self):
        self.itself = self


def test_survivors_are_set_aside_and_a_cycle_among_them_goes_at_the_next_thaw(monkeypatch):
    before = gc.get_threshold(), list(gc.callbacks)
    with _collector.short_pauses():
        young, old = weakref.ref(Cycle()), weakref.ref(survivor := Cycle())
        gc.collect()
        del survivor
        gc.collect()
        assert (young(), old() is None) == (None, False)

        with monkeypatch.context() as patch:
            later = _collector.time.monotonic() + 25 * 3600
            patch.setattr(_collector.time, "monotonic", lambda: later)
            gc.collect()
        gc.collect()
        assert old() is None
    assert (gc.get_threshold(), gc.callbacks, gc.get_freeze_count()) == (*before, 0)
