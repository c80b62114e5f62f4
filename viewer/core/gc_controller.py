"""Prevents garbage collection and GIL contention from stalling a frame."""

import gc
import itertools
import sys

from viewer.core.resource_scope import ResourceScope
from viewer.core.timer_resolution import request_precise_timers

# Every GL call releases the GIL, and a busy worker then holds it for this interval. The default is 5 ms.
# Windows truncates it to 0 ms, so a thread that waits for the GIL spins; 1 ms would be rounded up to a timer tick.
_SWITCH_INTERVAL_S = 1e-4


class GcController(ResourceScope):
    def __init__(self) -> None:
        self._generations = itertools.cycle([0] * 99 + [1])
        self.own(request_precise_timers())
        gc.disable()
        self.on_close(gc.enable)
        self.on_close(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_INTERVAL_S)

    def collect_garbage(self) -> None:
        """Collects generation 0, and generation 1 at every 100th call. A full collection would take several frames."""
        gc.collect(next(self._generations))
