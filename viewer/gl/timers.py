"""Times the stages of each frame."""

import ctypes
import time
from collections import deque

from OpenGL import GL
from OpenGL.raw.GL.VERSION import GL_3_3 as raw

from viewer.core.resource_scope import ResourceScope

_FRAMES_IN_FLIGHT = 8
_QUERIES_PER_FRAME = 32

StageTimes = dict[str, float]  # milliseconds by stage name, in execution order


def _compute_stage_times(names: list[str], timestamps_ns: list[int]) -> StageTimes:
    stage_times: StageTimes = {}
    for name, start, end in zip(names[1:], timestamps_ns, timestamps_ns[1:], strict=False):
        stage_times[name] = stage_times.get(name, 0.0) + (end - start) / 1e6
    return stage_times


class GpuTimer(ResourceScope):
    """Uses GPU timestamp queries, which are read a few frames later to avoid a stall."""

    def __init__(self) -> None:
        queries = (ctypes.c_uint * (_FRAMES_IN_FLIGHT * _QUERIES_PER_FRAME))()
        GL.glCreateQueries(GL.GL_TIMESTAMP, len(queries), queries)
        self.on_close(GL.glDeleteQueries, len(queries), queries)
        self._free_queries = deque(
            queries[start : start + _QUERIES_PER_FRAME] for start in range(0, len(queries), _QUERIES_PER_FRAME)
        )
        self._pending: deque[tuple[list[int], list[str]]] = deque()
        self._value = ctypes.c_uint64()

    def begin_frame(self) -> None:
        """If `_FRAMES_IN_FLIGHT` frames are pending, the timings of the oldest are discarded."""
        self._pending.append((self._free_queries.pop() if self._free_queries else self._pending.popleft()[0], []))
        self.end_stage("")

    def end_stage(self, stage: str) -> None:
        """Stages beyond `_QUERIES_PER_FRAME` are merged into the last one."""
        queries, names = self._pending[-1]
        del names[_QUERIES_PER_FRAME - 1 :]
        GL.glQueryCounter(queries[len(names)], GL.GL_TIMESTAMP)
        names.append(stage)

    def poll_stage_times(self) -> list[StageTimes]:
        """Returns the times of each frame that the GPU has completed since the last call. Call between frames."""
        frames = []
        while self._pending:
            queries, names = self._pending[0]
            if not self._read_query(queries[len(names) - 1], GL.GL_QUERY_RESULT_AVAILABLE):
                break
            frames.append(
                _compute_stage_times(
                    names, [self._read_query(query, GL.GL_QUERY_RESULT) for query in queries[: len(names)]]
                )
            )
            self._free_queries.append(self._pending.popleft()[0])
        return frames

    def _read_query(self, query: int, parameter: int) -> int:
        raw.glGetQueryObjectui64v(query, parameter, ctypes.byref(self._value))
        return self._value.value


class BlockingTimer(ResourceScope):
    """Uses the host clock and glFinish. For benchmarks on a software renderer, which has no usable GPU clock."""

    def begin_frame(self) -> None:
        self._names: list[str] = []
        self._timestamps_ns: list[int] = []
        self.end_stage("")

    def end_stage(self, stage: str) -> None:
        GL.glFinish()
        self._names.append(stage)
        self._timestamps_ns.append(time.perf_counter_ns())

    def poll_stage_times(self) -> list[StageTimes]:
        return [_compute_stage_times(self._names, self._timestamps_ns)]


Timer = GpuTimer | BlockingTimer
