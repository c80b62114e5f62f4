"""Draws textured quads over both eye images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from OpenGL import GL

from viewer.core.geometry import NEAR_M, Eye, Matrix, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.render.gbuffer import GBuffer


class OverlayQuad(NamedTuple):
    texture: Texture
    pose: Matrix  # centred on its origin, facing +Z
    width_m: float
    height_m: float
    radius_m: float
    surface_id: int
    # Bit n is set if object n occludes the quad when it is nearer. If negative, all scene objects do too.
    occluder_mask: int
    opacity: float = 1.0
    brightness: float = 1.0
    border_m: float = 0.0
    height_fraction: float = 1.0  # the fraction of the texture's height, from its top, that is displayed
    ring_m: float = 0.0  # if positive, only a band of this width is drawn inside the border
    is_framed: bool = False  # the border is drawn as a raised picture frame


def create_mipmapped_texture(size: Size, format: int = GL.GL_RGBA8) -> Texture:
    return Texture(size, format, levels=max(size).bit_length())


class OverlayQuadPass(ResourceScope):
    def __init__(self) -> None:
        self._program = self.own(Program("overlay_quad.comp", NEAR_M=NEAR_M))

    def draw_quads(self, images: Sequence[GBuffer], eyes: Sequence[Eye], quads: Sequence[OverlayQuad]) -> None:
        """Draws `quads` in order. `eyes` and the quads' poses must be in the same space."""
        if not quads:
            return
        tracking_from_images = np.array([eye.get_space_from_image() for eye in eyes])
        poses = np.array([quad.pose for quad in quads])
        image_from_quads = np.linalg.inv(tracking_from_images)[:, None] @ poses
        for image, matrices, inverses in zip(
            images, image_from_quads.tolist(), np.linalg.inv(image_from_quads), strict=True
        ):
            for quad, image_from_quad, quad_from_image in zip(quads, matrices, inverses, strict=True):
                left, bottom, right, top = region = _compute_pixel_bounds(quad, image_from_quad, image.colour.size)
                if left < right and bottom < top:
                    self._program.dispatch(
                        Size(right - left, top - bottom),
                        reads={"quad_texture": quad.texture},
                        writes={"colour": image.colour, "depth_id": image.depth_id},
                        quad_from_image=quad_from_image,
                        region=region,
                        shape=(quad.width_m, quad.height_m, quad.radius_m, quad.border_m),
                        appearance=(quad.opacity, quad.brightness, quad.height_fraction, quad.surface_id),
                        occluder_mask=quad.occluder_mask,
                        ring_m=quad.ring_m,
                        is_framed=quad.is_framed,
                    )
        GL.glMemoryBarrier(GL.GL_TEXTURE_UPDATE_BARRIER_BIT)  # a display may copy the images next


def _compute_pixel_bounds(
    quad: OverlayQuad, image_from_quad: list[list[float]], size: Size
) -> tuple[int, int, int, int]:
    """Returns the left, bottom, right and top of the pixels that `quad` may cover."""
    margin_m = 3 * quad.border_m if quad.is_framed else quad.border_m
    x = quad.width_m / 2 + margin_m
    y = quad.height_m / 2 + margin_m
    us, vs, depths = (
        (centre - a * x - b * y, centre + a * x - b * y, centre - a * x + b * y, centre + a * x + b * y)
        for a, b, _, centre in image_from_quad[:3]
    )
    if min(depths) < NEAR_M:  # a corner behind the near plane cannot be projected, so only cull against the frustum
        plane_distances = (
            us,
            vs,
            *([depth - value for value, depth in zip(axis, depths, strict=True)] for axis in (us, vs)),
        )
        return (0, 0, *size) if max(depths) > NEAR_M and min(map(max, plane_distances)) > 0 else (0, 0, 0, 0)
    columns = [u / depth * size.width for u, depth in zip(us, depths, strict=True)]
    rows = [v / depth * size.height for v, depth in zip(vs, depths, strict=True)]
    return (
        max(int(min(columns)) - 1, 0),
        max(int(min(rows)) - 1, 0),
        min(int(max(columns)) + 2, size.width),
        min(int(max(rows)) + 2, size.height),
    )
