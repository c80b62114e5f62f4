"""Monitors free video memory. When it runs out, Windows pages into host memory without an error."""

import ctypes
import logging

from OpenGL import GL

from viewer.gl.context import has_extension

log = logging.getLogger(__name__)

LOW_VIDEO_MEMORY_BYTES = 256 << 20
_CURRENT_AVAILABLE_KB = 0x9049  # of GL_NVX_gpu_memory_info
_CHECK_INTERVAL_S = 2.0


def get_free_video_memory_bytes() -> int | None:
    """None if the current context's driver does not report it."""
    if not has_extension("GL_NVX_gpu_memory_info"):
        return None
    free_kb = (ctypes.c_int * 1)()
    GL.glGetIntegerv(_CURRENT_AVAILABLE_KB, free_kb)
    return free_kb[0] << 10


class VideoMemoryMonitor:
    def __init__(self) -> None:
        self._next_check_s = 0.0
        self.is_low = False

    def check_free_memory(self, time_s: float) -> None:
        """Call it in each frame. Warns once each time that free memory falls below `LOW_VIDEO_MEMORY_BYTES`."""
        if time_s < self._next_check_s:
            return
        self._next_check_s = time_s + _CHECK_INTERVAL_S
        free_bytes = get_free_video_memory_bytes()
        if free_bytes is None:
            return
        is_low = free_bytes < LOW_VIDEO_MEMORY_BYTES
        if is_low and not self.is_low:
            log.warning(
                "Only %d MB of video memory is free, so frames may be slow.\n"
                "Close other programs, lower --eye-size, or give the scene smaller textures.",
                free_bytes >> 20,
            )
        self.is_low = is_low
