"""Incrementally written files. They never overwrite an existing file, and stay readable however the run ends."""

from pathlib import Path

from viewer.core.resource_scope import ResourceScope
from viewer.io.outputs import Outputs, translate_write_errors


class AppendOnlyFile(ResourceScope):
    """A new file to which each chunk is appended atomically. It is deleted on close if it is empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size_bytes = 0
        Outputs([path])
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb", buffering=0)
        self.on_close(self._close_file)

    def append_chunk(self, chunk: bytes) -> None:
        with translate_write_errors(self.path):
            try:
                remaining = memoryview(chunk)
                while remaining:
                    remaining = remaining[self._file.write(remaining) :]
            except BaseException:
                self._file.truncate(self._file.seek(self._size_bytes))
                raise
        self._size_bytes += len(chunk)

    def _close_file(self) -> None:
        self._file.close()
        if not self._size_bytes:
            self.path.unlink(missing_ok=True)
