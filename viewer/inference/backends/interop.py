"""The interface between OpenGL and ONNX Runtime, which maps GL buffers to device addresses."""

from collections.abc import Callable, Sequence
from typing import Protocol

from viewer.core.errors import UserError
from viewer.gl.objects import Buffer


class BackendUnusable(UserError):
    """A backend does not work on this machine, regardless of the net."""


class BufferInterop(Protocol):
    """Used on the render thread. One job is in flight at a time, and GL must not access its buffers meanwhile."""

    device: tuple[str, int]  # ONNX Runtime's (device type, device id) for the addresses

    def allocate_buffer(self, nbytes: int) -> Buffer:
        """Returns a shareable buffer. The caller must close it before closing this object."""

    def start_job(self, buffers: Sequence[Buffer], job: Callable[[list[int]], None]) -> None:
        """Schedules `job` with the addresses of `buffers`, ordered after the GL commands issued so far."""

    def finish_job(self, wait: bool) -> bool:
        """Returns whether later GL commands will see the job's result. Always True if `wait` is set."""
