"""Stores linked programs on disk, so that a shader is compiled once for each driver."""

import ctypes
import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from OpenGL import GL

from viewer.core.directories import get_cache_directory

log = logging.getLogger(__name__)

_DIGEST_BYTES = 32
_FORMAT_BYTES = 4
_writer = ThreadPoolExecutor(1, "stylevr-program-cache")


class ProgramCacheEntry:
    """The file of one shader variant on the current GPU: a SHA-256 digest, the binary format and the binary.

    The digest covers the driver version and `source` too, so a stale or damaged file is a cache miss and is replaced.
    """

    def __init__(self, variant_name: str, source: str) -> None:
        filename = hashlib.sha256(GL.glGetString(GL.GL_RENDERER) + variant_name.encode()).hexdigest()[:20]
        self._path = get_cache_directory() / "programs" / filename
        self._key = GL.glGetString(GL.GL_VERSION) + source.encode()

    def load_program(self, program: int) -> bool:
        """Returns True if the GL program named `program` is now linked."""
        try:
            content = self._path.read_bytes()
        except OSError:
            return False
        payload = content[_DIGEST_BYTES:]
        if content[:_DIGEST_BYTES] != self._compute_digest(payload):
            return False
        binary = payload[_FORMAT_BYTES:]
        GL.glProgramBinary(program, int.from_bytes(payload[:_FORMAT_BYTES]), binary, len(binary))
        return bool(GL.glGetProgramiv(program, GL.GL_LINK_STATUS))

    def store_program(self, program: int) -> None:
        """Writes the linked `program` on a background thread, unless the driver has no binary format."""
        length = int(GL.glGetProgramiv(program, GL.GL_PROGRAM_BINARY_LENGTH))
        if not length:
            return
        binary = ctypes.create_string_buffer(length)
        binary_format = ctypes.c_uint()
        GL.glGetProgramBinary(program, length, ctypes.byref(ctypes.c_int()), ctypes.byref(binary_format), binary)
        payload = binary_format.value.to_bytes(_FORMAT_BYTES) + binary.raw
        _writer.submit(_write_file, self._path, self._compute_digest(payload) + payload)

    def _compute_digest(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._key + payload).digest()


def _write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        log.debug("Cannot write the program cache file %s: %s", path, error)
