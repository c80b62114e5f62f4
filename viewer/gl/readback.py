"""Asynchronous copies of a texture to host memory."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import HOST_PIXEL_FORMATS, Buffer, Texture

_INFINITE_TIMEOUT_NS = 2**62


def create_mapped_buffer(scope: ResourceScope, nbytes: int, access: int) -> tuple[Buffer, NDArray[np.uint8]]:
    """Returns a persistently mapped buffer and its memory, which any thread may access."""
    flags = access | GL.GL_MAP_PERSISTENT_BIT | GL.GL_MAP_COHERENT_BIT
    buffer = scope.own(Buffer(nbytes, flags | GL.GL_CLIENT_STORAGE_BIT))
    address: Any = GL.glMapNamedBufferRange(buffer.name, 0, nbytes, flags)
    return buffer, np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (nbytes,))


class Fence:
    """A GL sync object after the commands issued so far. It is deleted once `is_signalled` returns True."""

    def __init__(self) -> None:
        self._sync: Any = GL.glFenceSync(GL.GL_SYNC_GPU_COMMANDS_COMPLETE, 0)

    def is_signalled(self, wait: bool) -> bool:
        if self._sync is not None:
            timeout_ns = _INFINITE_TIMEOUT_NS if wait else 0
            if GL.glClientWaitSync(self._sync, GL.GL_SYNC_FLUSH_COMMANDS_BIT, timeout_ns) == GL.GL_TIMEOUT_EXPIRED:
                return False
            GL.glDeleteSync(self._sync)
            self._sync = None
        return True


class Readback(ResourceScope):
    """Once `is_complete`, any thread may read `pixels`, in the texture's row order, until the next `start_copy`."""

    def __init__(self, nbytes: int) -> None:
        self._buffer, self._memory = create_mapped_buffer(self, nbytes, GL.GL_MAP_READ_BIT)
        self._fence: Fence | None = None
        self.on_close(self.is_complete, True)

    def start_copy(self, texture: Texture, size: Size) -> None:
        pixel_format, pixel_type, dtype, channel_count = HOST_PIXEL_FORMATS[texture.format]
        values = self._memory.view(dtype)[: size.width * size.height * channel_count]
        self.pixels: NDArray = values.reshape(size.height, size.width, channel_count)
        GL.glMemoryBarrier(GL.GL_TEXTURE_UPDATE_BARRIER_BIT)
        GL.glBindBuffer(GL.GL_PIXEL_PACK_BUFFER, self._buffer.name)
        GL.glGetTextureSubImage(
            texture.name, 0, 0, 0, 0, *size, 1, pixel_format, pixel_type, values.nbytes, ctypes.c_void_p(0)
        )
        GL.glBindBuffer(GL.GL_PIXEL_PACK_BUFFER, 0)
        self._fence = Fence()

    def is_complete(self, wait: bool) -> bool:
        return self._fence is None or self._fence.is_signalled(wait)
