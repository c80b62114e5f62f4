"""Packs a scene's textures into a few texture arrays, so that one draw call can use many materials."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.gl.objects import Texture
from viewer.gl.task_queue import GlTaskQueue
from viewer.scene.data import TextureData, Wrap
from viewer.scene.formats.texture_baking import resample_pixels

# Each array adds draw calls. If a scene would need more, its textures are resampled to a few square sizes.
MAX_EXACT_ARRAYS = 16
ANISOTROPY = 8
_MAX_LAYERS = 2048  # the minimum that OpenGL 4.5 guarantees
_WRAP_MODES = {"repeat": GL.GL_REPEAT, "clamp": GL.GL_CLAMP_TO_EDGE, "mirror": GL.GL_MIRRORED_REPEAT}


def upload_textures(
    gl_tasks: GlTaskQueue, textures: Iterable[TextureData]
) -> dict[TextureData | None, tuple[int, int]]:
    """Returns the GL name of each texture's array, and its layer index. None maps to (0, 0)."""
    sizes = {texture: Size(*texture.pixels.shape[1::-1]) for texture in textures}
    if len({(size, texture.wrap) for texture, size in sizes.items()}) > MAX_EXACT_ARRAYS:
        sizes = {
            texture: size if texture.use_nearest_filter else _round_to_square(size) for texture, size in sizes.items()
        }
    groups = defaultdict(list)
    for texture, size in sizes.items():
        groups[size, texture.wrap, texture.use_nearest_filter].append(texture)
    is_anisotropic = gl_tasks.run_task(_has_anisotropy)
    locations: dict[TextureData | None, tuple[int, int]] = {None: (0, 0)}
    for (size, wrap, use_nearest_filter), members in groups.items():
        for start in range(0, len(members), _MAX_LAYERS):
            layers = members[start : start + _MAX_LAYERS]
            array = gl_tasks.create_resource(
                Texture, size, GL.GL_SRGB8_ALPHA8, layers=len(layers), levels=max(size).bit_length()
            )
            gl_tasks.run_task(_set_sampling, array, wrap, use_nearest_filter, is_anisotropic)
            for layer, texture in enumerate(layers):
                gl_tasks.upload_texture(array, resample_pixels(texture.pixels, size), layer)
                locations[texture] = (array.name, layer)
            gl_tasks.run_task(GL.glGenerateTextureMipmap, array.name)
    return locations


def _set_sampling(array: Texture, wrap: tuple[Wrap, Wrap], use_nearest_filter: bool, is_anisotropic: bool) -> None:
    array.set_parameter(GL.GL_TEXTURE_WRAP_S, _WRAP_MODES[wrap[0]])
    array.set_parameter(GL.GL_TEXTURE_WRAP_T, _WRAP_MODES[wrap[1]])
    if use_nearest_filter:  # some drivers smooth an anisotropic texture whatever its filter
        array.set_parameter(GL.GL_TEXTURE_MAG_FILTER, GL.GL_NEAREST)
    elif is_anisotropic:
        array.set_parameter(GL.GL_TEXTURE_MAX_ANISOTROPY, ANISOTROPY)


def _round_to_square(size: Size) -> Size:
    side = max(128, 2 ** int(np.log2(size.width * size.height) / 2 + 0.75))
    return Size(side, side)


def _has_anisotropy() -> bool:
    """Every GPU supports it, though it is core only from 4.6. llvmpipe's is many times slower, and blurs."""
    names = (GL.glGetStringi(GL.GL_EXTENSIONS, index) for index in range(GL.glGetIntegerv(GL.GL_NUM_EXTENSIONS)))
    return b"llvmpipe" not in GL.glGetString(GL.GL_RENDERER) and b"GL_EXT_texture_filter_anisotropic" in names
