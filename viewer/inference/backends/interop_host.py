"""Shares GL buffers as mapped host memory. Jobs run on a worker thread, so a slow net never blocks a frame."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from OpenGL import GL

from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer

_MAP_FLAGS = GL.GL_MAP_READ_BIT | GL.GL_MAP_WRITE_BIT | GL.GL_MAP_PERSISTENT_BIT | GL.GL_MAP_COHERENT_BIT
_FENCE_TIMEOUT_NS = 10**9


class HostInterop(ResourceScope):
    device = ("cpu", 0)

    def __init__(self) -> None:
        self._worker = self.own(ThreadPoolExecutor(1, "stylevr-net"))
        self._addresses: dict[int, int] = {}
        self._future: Future[None] | None = None

    def allocate_buffer(self, nbytes: int) -> Buffer:
        buffer = Buffer(nbytes, _MAP_FLAGS | GL.GL_CLIENT_STORAGE_BIT)
        self._addresses[buffer.name] = GL.glMapNamedBufferRange(buffer.name, 0, nbytes, _MAP_FLAGS)
        return buffer

    def start_job(self, buffers: Sequence[Buffer], job: Callable[[list[int]], None]) -> None:
        self._job = partial(job, [self._addresses[buffer.name] for buffer in buffers])
        GL.glMemoryBarrier(GL.GL_CLIENT_MAPPED_BUFFER_BARRIER_BIT)
        self._input_fence = GL.glFenceSync(GL.GL_SYNC_GPU_COMMANDS_COMPLETE, 0)
        self._future = None

    def finish_job(self, wait: bool) -> bool:
        if self._future is None:
            timeout_ns = _FENCE_TIMEOUT_NS if wait else 0
            while (
                GL.glClientWaitSync(self._input_fence, GL.GL_SYNC_FLUSH_COMMANDS_BIT, timeout_ns)
                == GL.GL_TIMEOUT_EXPIRED
            ):
                if not wait:
                    return False
            GL.glDeleteSync(self._input_fence)
            self._future = self._worker.submit(self._job)
        if not (wait or self._future.done()):
            return False
        self._future.result()
        return True
