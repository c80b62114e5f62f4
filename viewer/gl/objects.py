"""Textures, buffers and framebuffers. Images keep OpenGL's order, bottom row first, except where a method says so."""

import ctypes
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL
from OpenGL.raw.GL.VERSION import GL_4_5 as raw

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope

# By internal format: the pixel format, pixel type, dtype and channel count on the host.
HOST_PIXEL_FORMATS = {
    GL.GL_RGBA8: (GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, np.uint8, 4),
    GL.GL_SRGB8_ALPHA8: (GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, np.uint8, 4),
    GL.GL_R8: (GL.GL_RED, GL.GL_UNSIGNED_BYTE, np.uint8, 1),
    GL.GL_R32F: (GL.GL_RED, GL.GL_FLOAT, np.float32, 1),
    GL.GL_R16F: (GL.GL_RED, GL.GL_FLOAT, np.float32, 1),
    GL.GL_RG32F: (GL.GL_RG, GL.GL_FLOAT, np.float32, 2),
    GL.GL_RGBA16F: (GL.GL_RGBA, GL.GL_HALF_FLOAT, np.float16, 4),
    GL.GL_RGBA32F: (GL.GL_RGBA, GL.GL_FLOAT, np.float32, 4),
    GL.GL_RGBA32I: (GL.GL_RGBA_INTEGER, GL.GL_INT, np.int32, 4),
}


class OutOfVideoMemory(UserError):
    def __init__(self, description: str) -> None:
        super().__init__(f"The GPU has no memory left for {description}.\nClose other programs, or lower --eye-size.")


def create_gl_name(function: Callable[..., None], *target: int) -> int:
    """Returns one new object name from the glCreate* `function`."""
    name = ctypes.c_uint()
    function(*target, 1, ctypes.byref(name))
    return name.value


def drain_gl_errors() -> list[int]:
    """Returns and clears the pending errors. The count is bounded, since a lost context may report errors endlessly."""
    return list(itertools.islice(iter(GL.glGetError, GL.GL_NO_ERROR), 16))


def _check_allocation(description: str) -> None:
    if GL.GL_OUT_OF_MEMORY in drain_gl_errors():
        raise OutOfVideoMemory(description)


class Texture(ResourceScope):
    """Linear-filtered and edge-clamped. `layers` makes an array or, with GL_TEXTURE_3D, a volume."""

    def __init__(
        self, size: Size, format: int, *, layers: int = 0, levels: int = 1, samples: int = 0, target: int = 0
    ) -> None:
        self.size = size
        self.format = format
        self.layers = layers
        if samples:
            default_target = GL.GL_TEXTURE_2D_MULTISAMPLE
        else:
            default_target = GL.GL_TEXTURE_2D_ARRAY if layers else GL.GL_TEXTURE_2D
        self._target = target or default_target
        self.name = create_gl_name(GL.glCreateTextures, self._target)
        self.on_close(GL.glDeleteTextures, 1, [self.name])
        if samples:
            GL.glTextureStorage2DMultisample(self.name, samples, format, *size, True)
        elif layers:
            GL.glTextureStorage3D(self.name, levels, format, *size, layers)
        else:
            GL.glTextureStorage2D(self.name, levels, format, *size)
        _check_allocation(f"a {size} image")
        if not samples:
            self.set_parameter(GL.GL_TEXTURE_MIN_FILTER, GL.GL_LINEAR_MIPMAP_LINEAR if levels > 1 else GL.GL_LINEAR)
            self.set_wrap_mode(GL.GL_CLAMP_TO_EDGE)
        if format == GL.GL_RGBA32I:  # an integer texture with linear filtering is incomplete
            self.set_parameter(GL.GL_TEXTURE_MIN_FILTER, GL.GL_NEAREST)
            self.set_parameter(GL.GL_TEXTURE_MAG_FILTER, GL.GL_NEAREST)

    def set_parameter(self, parameter: int, value: int) -> None:
        GL.glTextureParameteri(self.name, parameter, value)

    def set_wrap_mode(self, mode: int) -> None:
        for axis in (GL.GL_TEXTURE_WRAP_S, GL.GL_TEXTURE_WRAP_T, GL.GL_TEXTURE_WRAP_R):
            self.set_parameter(axis, mode)

    def copy_to(self, destination: "Texture", layer: int = 0) -> None:
        GL.glMemoryBarrier(GL.GL_TEXTURE_UPDATE_BARRIER_BIT)
        GL.glCopyImageSubData(
            self.name, self._target, 0, 0, 0, layer, destination.name, destination._target, 0, 0, 0, 0, *self.size, 1
        )

    def write_pixels(self, pixels: NDArray, layer: int = 0, offset: tuple[int, int] = (0, 0)) -> None:
        """Uploads (height, width, channels), top row first. `offset` is the texel of its bottom left corner."""
        pixel_format, pixel_type, dtype, _ = HOST_PIXEL_FORMATS[self.format]
        height, width = pixels.shape[:2]
        data = np.ascontiguousarray(pixels[::-1], dtype)
        if self.layers:
            GL.glTextureSubImage3D(self.name, 0, *offset, layer, width, height, 1, pixel_format, pixel_type, data)
        else:
            GL.glTextureSubImage2D(self.name, 0, *offset, width, height, pixel_format, pixel_type, data)

    def read_pixels(self, layer: int = 0) -> NDArray:
        """Downloads (height, width, channels), top row first. Waits for the GPU."""
        pixel_format, pixel_type, dtype, channels = HOST_PIXEL_FORMATS[self.format]
        pixels = np.empty((self.size.height, self.size.width, channels), dtype)
        GL.glMemoryBarrier(GL.GL_TEXTURE_UPDATE_BARRIER_BIT)
        address = ctypes.c_void_p(pixels.ctypes.data)
        GL.glGetTextureSubImage(
            self.name, 0, 0, 0, layer, *self.size, 1, pixel_format, pixel_type, pixels.nbytes, address
        )
        return pixels[::-1]


class Buffer(ResourceScope):
    """Immutable storage. `content` is the initial data, or a size in bytes."""

    def __init__(self, content: NDArray | int, flags: int = GL.GL_DYNAMIC_STORAGE_BIT) -> None:
        data = None if isinstance(content, int) else np.ascontiguousarray(content)
        self.nbytes = content if isinstance(content, int) else content.nbytes
        self.name = create_gl_name(GL.glCreateBuffers)
        self.on_close(GL.glDeleteBuffers, 1, [self.name])
        address = None if data is None else ctypes.c_void_p(data.ctypes.data)
        GL.glNamedBufferStorage(self.name, self.nbytes, address, flags)
        _check_allocation(f"a buffer of {self.nbytes >> 20} MB")

    def write_data(self, data: NDArray, offset: int = 0) -> None:
        raw.glNamedBufferSubData(self.name, offset, data.nbytes, data.tobytes())  # PyOpenGL's wrapper is slower

    def read_data(self, dtype: type) -> NDArray:
        """Waits for the GPU."""
        data = np.empty(self.nbytes, np.uint8)
        GL.glMemoryBarrier(GL.GL_BUFFER_UPDATE_BARRIER_BIT)
        GL.glGetNamedBufferSubData(self.name, 0, self.nbytes, ctypes.c_void_p(data.ctypes.data))
        return data.view(dtype)


class BufferTexture(ResourceScope):
    """A buffer, for a shader's `samplerBuffer`."""

    def __init__(self, buffer: Buffer, format: int) -> None:
        self.name = create_gl_name(GL.glCreateTextures, GL.GL_TEXTURE_BUFFER)
        self.on_close(GL.glDeleteTextures, 1, [self.name])
        GL.glTextureBuffer(self.name, format, buffer.name)


class Framebuffer(ResourceScope):
    """`colours` and `depth` are GL texture names. A colour of 0 discards that fragment output."""

    def __init__(self, colours: Sequence[int] = (), depth: int = 0) -> None:
        self.name = create_gl_name(GL.glCreateFramebuffers)
        self.on_close(GL.glDeleteFramebuffers, 1, [self.name])
        attachments = [GL.GL_COLOR_ATTACHMENT0 + index for index in range(len(colours))]
        for attachment, texture in zip([*attachments, GL.GL_DEPTH_ATTACHMENT], [*colours, depth], strict=True):
            GL.glNamedFramebufferTexture(self.name, attachment, texture, 0)
        draw_buffers = [
            attachment if texture else GL.GL_NONE for attachment, texture in zip(attachments, colours, strict=True)
        ]
        GL.glNamedFramebufferDrawBuffers(self.name, max(len(draw_buffers), 1), draw_buffers or [GL.GL_NONE])

    def bind(self, size: Size) -> None:
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self.name)
        GL.glViewport(0, 0, *size)


class VertexArray(ResourceScope):
    def __init__(self) -> None:
        self.name = create_gl_name(GL.glCreateVertexArrays)
        self.on_close(GL.glDeleteVertexArrays, 1, [self.name])

    def bind(self) -> None:
        GL.glBindVertexArray(self.name)
