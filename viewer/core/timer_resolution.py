"""Asks Windows for a 1 ms timer tick in place of 15.6 ms, which is longer than a frame."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_TIMER_PERIOD_MS = 1
_PROCESS_POWER_THROTTLING = 4  # a PROCESS_INFORMATION_CLASS
_THROTTLE_EXECUTION_SPEED = 0x1
_IGNORE_TIMER_RESOLUTION = 0x4


@contextmanager
def request_precise_timers() -> Iterator[None]:
    """Also opts out of power throttling, which Windows 11 applies while the mirror window is minimised or covered."""
    if sys.platform != "win32":
        yield
        return
    kernel = ctypes.windll.kernel32
    current_process = ctypes.c_void_p(-1)
    # One call for each flag, since Windows 10 rejects the second.
    for control_mask in (_THROTTLE_EXECUTION_SPEED, _THROTTLE_EXECUTION_SPEED | _IGNORE_TIMER_RESOLUTION):
        state = (ctypes.c_uint32 * 3)(1, control_mask, 0)  # version, control mask, state mask
        kernel.SetProcessInformation(current_process, _PROCESS_POWER_THROTTLING, state, ctypes.sizeof(state))
    ctypes.windll.winmm.timeBeginPeriod(_TIMER_PERIOD_MS)
    try:
        yield
    finally:
        ctypes.windll.winmm.timeEndPeriod(_TIMER_PERIOD_MS)
