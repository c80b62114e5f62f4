"""The resolved textures of one view, which the passes exchange."""

import ctypes
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.frame import unpack_object_id
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.scene.data import Scene


@dataclass(frozen=True)
class GBuffer:
    # RGBA8: sRGB-encoded colour. After an unstyled resolve, alpha is the pixel's style coverage.
    colour: Texture
    # RG32F: 1 / depth along the view axis (0 for sky), and the surface id.
    depth_id: Texture

    @classmethod
    def allocate(cls, scope: ResourceScope, size: Size) -> "GBuffer":
        return cls(scope.own(Texture(size, GL.GL_RGBA8)), scope.own(Texture(size, GL.GL_RG32F)))

    def read_colour(self) -> NDArray[np.uint8]:
        """(height, width, 3), top row first."""
        return self.colour.read_pixels()[..., :3]

    def read_depth_id_at(self, u: float, v: float) -> tuple[float, float]:
        """Returns the inverse depth and surface id at (`u`, `v`). Waits for the GPU."""
        width, height = self.depth_id.size
        x = min(int(u * width), width - 1)
        y = min(int(v * height), height - 1)
        texel = (ctypes.c_float * 2)()
        GL.glMemoryBarrier(GL.GL_TEXTURE_UPDATE_BARRIER_BIT)
        GL.glGetTextureSubImage(self.depth_id.name, 0, x, y, 0, 1, 1, 1, GL.GL_RG, GL.GL_FLOAT, 8, texel)
        return texel[0], texel[1]

    def read_depth_and_object_ids(self, scene: Scene | None = None) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Returns depth in metres (`inf` for sky) and object ids, top row first. Animated meshes need `scene`."""
        inverse_depth, surface_ids = np.moveaxis(self.depth_id.read_pixels(), 2, 0)
        object_ids = scene.get_object_ids(surface_ids) if scene else unpack_object_id(surface_ids.astype(np.int32))
        with np.errstate(divide="ignore"):
            return 1 / inverse_depth, object_ids
