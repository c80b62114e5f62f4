"""Lets a worker thread create GL objects, in short tasks that run on the render thread."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer, Texture
from viewer.gl.program import finish_next_program

T = TypeVar("T")

UPLOAD_CHUNK_BYTES = 2 << 20
_NEXT_TASK_TIMEOUT_S = 3e-4  # a worker whose task has just run usually submits the next one at once
_COMPILE_POLL_S = 1e-3


class GlTaskQueue(ResourceScope):
    """Owns the resources that it creates. A task submitted on the constructing thread runs immediately."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._pending = queue.SimpleQueue[tuple[Callable, Future]]()
        self._is_closed = False

    def run_task(self, task: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        if threading.current_thread() is self._thread:
            return task(*arguments, **keywords)
        future = Future[T]()
        self._pending.put((lambda: task(*arguments, **keywords), future))
        while not self._is_closed:
            try:
                return future.result(0.1)
            except TimeoutError:
                continue
        raise CancelledError

    def create_resource(self, factory: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return self.run_task(lambda: self.own(factory(*arguments, **keywords)))

    def upload_buffer(self, content: NDArray) -> Buffer:
        data = np.ascontiguousarray(content).reshape(-1).view(np.uint8)
        buffer: Buffer = self.create_resource(Buffer, content.nbytes)
        for start in range(0, len(data), UPLOAD_CHUNK_BYTES):
            self.run_task(buffer.write_data, data[start : start + UPLOAD_CHUNK_BYTES], start)
        return buffer

    def upload_texture(self, texture: Texture, pixels: NDArray, layer: int = 0) -> None:
        """Calls `Texture.write_pixels` in chunks of rows, one task for each."""
        chunk_row_count = max(UPLOAD_CHUNK_BYTES // pixels[0].nbytes, 1)
        for stop in range(len(pixels), 0, -chunk_row_count):
            self.run_task(
                texture.write_pixels, pixels[max(stop - chunk_row_count, 0) : stop], layer, (0, len(pixels) - stop)
            )

    def wait_for_programs(self) -> None:
        """Returns once every program is linked. Called from a worker, it never makes the render thread wait."""
        is_worker = threading.current_thread() is not self._thread
        while self.run_task(finish_next_program, wait=not is_worker):
            if is_worker:
                time.sleep(_COMPILE_POLL_S)

    def run_pending_tasks(self, budget_s: float) -> None:
        """Runs queued tasks until the queue is empty or `budget_s` has elapsed. A running task is not interrupted."""
        deadline_s = time.perf_counter() + budget_s
        idle_deadline_s = 0.0
        while time.perf_counter() < deadline_s:
            try:
                task, future = self._pending.get_nowait()
            except queue.Empty:
                if time.perf_counter() >= idle_deadline_s:
                    return
                # A timeout on `get` would last until the next timer tick on Windows: up to 15.6 ms.
                time.sleep(0)
                continue
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)
            idle_deadline_s = time.perf_counter() + _NEXT_TASK_TIMEOUT_S

    def close(self) -> None:
        self._is_closed = True
        super().close()
