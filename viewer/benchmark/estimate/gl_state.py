"""Queries the sizes and formats of the textures and buffers that are bound in the current GL context."""

import ctypes
from typing import NamedTuple

from OpenGL import GL

from viewer.benchmark.estimate.cost_model import SAMPLE_COMPRESSION

_CHANNEL_SIZES = [
    getattr(GL, f"GL_TEXTURE_{name}_SIZE") for name in ("RED", "GREEN", "BLUE", "ALPHA", "DEPTH", "STENCIL")
]
_SAMPLER_BINDINGS = {
    "2D": GL.GL_TEXTURE_BINDING_2D,
    "2DArray": GL.GL_TEXTURE_BINDING_2D_ARRAY,
    "2DMS": GL.GL_TEXTURE_BINDING_2D_MULTISAMPLE,
    "2DMSArray": GL.GL_TEXTURE_BINDING_2D_MULTISAMPLE_ARRAY,
    "3D": GL.GL_TEXTURE_BINDING_3D,
    "Cube": GL.GL_TEXTURE_BINDING_CUBE_MAP,
    "Buffer": GL.GL_TEXTURE_BINDING_BUFFER,
}


class TextureInfo(NamedTuple):
    texel_bytes: float  # of one sample
    pixel_bytes: float  # of all of a pixel's samples, compressed
    working_set_bytes: float  # the most that one pass is assumed to transfer in one direction


def get_texture_info(texture: int) -> TextureInfo:
    """An array without mipmaps holds one view a layer, and a pass is assumed to cover one layer's area."""

    def get_parameter(parameter: int) -> int:
        value = ctypes.c_int()
        GL.glGetTextureLevelParameteriv(texture, 0, parameter, ctypes.byref(value))
        return value.value

    texel_bytes = sum(map(get_parameter, _CHANNEL_SIZES)) / 8
    sample_count = get_parameter(GL.GL_TEXTURE_SAMPLES)
    pixel_bytes = texel_bytes * sample_count * SAMPLE_COMPRESSION if sample_count > 1 else texel_bytes
    level_count = ctypes.c_int()
    GL.glGetTextureParameteriv(texture, GL.GL_TEXTURE_IMMUTABLE_LEVELS, ctypes.byref(level_count))
    layer_count = get_parameter(GL.GL_TEXTURE_DEPTH) if level_count.value > 1 else 1
    pixel_count = get_parameter(GL.GL_TEXTURE_WIDTH) * get_parameter(GL.GL_TEXTURE_HEIGHT) * layer_count
    return TextureInfo(texel_bytes, pixel_bytes, pixel_count * pixel_bytes)


def get_sampler_texture(unit: int, dimensions: str) -> int:
    GL.glActiveTexture(GL.GL_TEXTURE0 + unit)
    texture = GL.glGetInteger(_SAMPLER_BINDINGS[dimensions.removesuffix("Shadow")])
    GL.glActiveTexture(GL.GL_TEXTURE0)
    return int(texture)


def get_indexed_binding(target: int, unit: int) -> int:
    name = ctypes.c_int()
    GL.glGetIntegeri_v(target, unit, ctypes.byref(name))
    return name.value


def get_buffer_bytes(buffer: int) -> int:
    size = ctypes.c_int()
    GL.glGetNamedBufferParameteriv(buffer, GL.GL_BUFFER_SIZE, ctypes.byref(size))
    return size.value


def get_attachment_pixel_bytes() -> float:
    """Returns the bytes of one pixel in all attachments of the bound framebuffer."""
    framebuffer = int(GL.glGetInteger(GL.GL_DRAW_FRAMEBUFFER_BINDING))
    colour_attachments = [GL.GL_COLOR_ATTACHMENT0 + index for index in range(GL.glGetInteger(GL.GL_MAX_DRAW_BUFFERS))]
    pixel_bytes = 0.0
    for attachment in (*colour_attachments, GL.GL_DEPTH_ATTACHMENT):
        texture = ctypes.c_int()
        GL.glGetNamedFramebufferAttachmentParameteriv(
            framebuffer, attachment, GL.GL_FRAMEBUFFER_ATTACHMENT_OBJECT_NAME, ctypes.byref(texture)
        )
        if texture.value:
            pixel_bytes += get_texture_info(texture.value).pixel_bytes
    return pixel_bytes


def get_drawn_pixel_count() -> int:
    """Returns the area of the scissor box if it is enabled, and otherwise that of the viewport."""
    box = GL.glGetIntegerv(GL.GL_SCISSOR_BOX if GL.glIsEnabled(GL.GL_SCISSOR_TEST) else GL.GL_VIEWPORT)
    return int(box[2]) * int(box[3])
