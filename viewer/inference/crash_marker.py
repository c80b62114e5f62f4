"""Detects that a previous run crashed inside a driver during start-up, where no error can be reported."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from viewer.core.directories import get_state_directory
from viewer.core.resource_scope import ResourceScope
from viewer.gl.context import describe_gl
from viewer.windows import handle_console_close


class CrashMarker(ResourceScope):
    """A file that exists while a backend starts. It outlives the process only after a crash or a kill."""

    def __init__(self, backend: str) -> None:
        path = get_state_directory() / f"starting-{backend}.{os.getpid()}"
        with suppress(OSError):  # a read-only home directory must not prevent start-up
            for stale_path in _find_stale_markers(backend):
                stale_path.unlink()
            path.parent.mkdir(parents=True, exist_ok=True)
            self.on_close(_remove_marker, path)
            with path.open("w", encoding="utf-8") as file:
                file.write(describe_gl())
                file.flush()
                os.fsync(file.fileno())  # a driver fault can crash the whole system
        self.own(handle_console_close(lambda: _remove_marker(path)))


def describe_previous_crash(backend: str) -> str | None:
    """Returns the cause and a fix if the last start of `backend` on this GPU and driver crashed; otherwise None."""
    with suppress(OSError):
        if any(path.read_bytes() == describe_gl().encode() for path in _find_stale_markers(backend)):
            return (
                "an earlier run crashed or hung while starting it.\n"
                f"Update the GPU's driver, or try it again with --backend {backend}."
            )
    return None


def _find_stale_markers(backend: str) -> list[Path]:
    return [path for path in get_state_directory().glob(f"starting-{backend}.*") if not _is_writer_running(path)]


def _is_writer_running(path: Path) -> bool:
    """Whether the process that wrote `path` is alive. A process newer than the file has only reused its PID."""
    try:
        return psutil.Process(int(path.suffix[1:])).create_time() < path.stat().st_mtime + 1
    except (psutil.Error, ValueError):
        return False


def _remove_marker(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
