"""The sun's shadow maps: their projections and textures."""

import math

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.geometry import Eye, Matrix, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Framebuffer, Texture
from viewer.gl.program import Program
from viewer.render.gbuffer import GBuffer
from viewer.scene.mesh_instances import transform_boxes

# The half-widths of the fine and the coarse map. In a wider scene, a map follows the head.
SHADOW_RANGES_M = (40.0, 400.0)
# A map is redrawn when the head has moved this fraction of its range. It fades out before the nearest possible
# position of its edge, and moves by whole texels, so recentring does not change the image.
_RECENTRE_FRACTION = 0.2
# A shadow's penumbra is three texels wide, so smaller texels would make it look hard.
_MIN_TEXEL_M = 0.005
_MAX_RESOLUTION = 4096
_BORDER_TEXELS = 4
# Static geometry this close to a surface, towards the sun, may be the surface itself.
_MIN_STATIC_BIAS_M = 0.1
_STATIC_BIAS_TEXELS = 8
_SKINNED_RESOLUTION = 2048
_SKINNED_RANGE_M = 16.0


class ShadowMap(ResourceScope):
    """Fitted to the casters' (n, 2, 3) boxes. Depth runs from 0 to 1 towards the sun."""

    def __init__(self, boxes: NDArray, towards_sun: NDArray, range_m: float) -> None:
        self._sun_from_world = _compute_sun_from_world(towards_sun)
        self.clip_from_world = np.eye(4)
        # A horizontal plane below all other geometry shadows nothing, and a large one would enlarge the texels.
        boxes = boxes[boxes[:, 1, 1] > boxes[:, 0, 1].min(initial=np.inf) + _MIN_TEXEL_M]
        sun_boxes = transform_boxes(self._sun_from_world, boxes if len(boxes) else np.zeros((1, 2, 3)))
        min_corner = sun_boxes[:, 0].min(0)
        max_corner = sun_boxes[:, 1].max(0)
        self.follows_head = bool((max_corner - min_corner)[:2].max() > 2 * range_m)
        if self.follows_head:
            min_corner[:2] = -range_m
            max_corner[:2] = range_m
        # Measured from the head; 0 if the map covers the whole scene.
        self.fade_range_m = (1 - _RECENTRE_FRACTION) * range_m if self.follows_head else 0.0
        self._recentre_distance_m = _RECENTRE_FRACTION * range_m if self.follows_head else math.inf
        self._centre = (min_corner + max_corner) / 2
        self._last_head = [math.inf] * 3
        self.texel_m = max(
            _MIN_TEXEL_M, (max_corner - min_corner)[:2].max() / (_MAX_RESOLUTION - 2 * _BORDER_TEXELS - 1)
        )
        texel_counts = np.ceil((max_corner - min_corner) / self.texel_m) + 2 * _BORDER_TEXELS
        self._scale = np.array([2, 2, 1]) / (texel_counts * self.texel_m)

        self.texture = self.own(Texture(Size(int(texel_counts[0]), int(texel_counts[1])), GL.GL_DEPTH_COMPONENT32F))
        self.texture.set_parameter(GL.GL_TEXTURE_COMPARE_MODE, GL.GL_COMPARE_REF_TO_TEXTURE)
        self.texture.set_parameter(GL.GL_TEXTURE_COMPARE_FUNC, GL.GL_GEQUAL)
        self.texture.set_wrap_mode(GL.GL_CLAMP_TO_BORDER)  # the border depth is 0: no occluder
        self.framebuffer = self.own(Framebuffer(depth=self.texture.name))

    def needs_recentring(self, head: list[float]) -> bool:
        return math.dist(head, self._last_head) >= self._recentre_distance_m

    def centre_on(self, head: list[float]) -> Matrix:
        """Returns the clip-from-world matrix with which the map must be redrawn."""
        self._last_head = head
        if self.follows_head:
            self._centre[:2] = np.round(self._sun_from_world[:2, :3] @ head / self.texel_m) * self.texel_m
        clip_from_sun = np.diag([*self._scale, 1])
        clip_from_sun[:3, 3] = (0, 0, 0.5) - self._scale * self._centre
        self.clip_from_world = clip_from_sun @ self._sun_from_world
        return self.clip_from_world


class SkinnedShadowMap(ResourceScope):
    """Covers the animated meshes near the head. It is redrawn in every frame, and applied after stylization."""

    def __init__(self, towards_sun: NDArray) -> None:
        self._towards_sun = towards_sun
        self._clip_from_world = _compute_sun_from_world(towards_sun)
        self._clip_from_world[:3] /= np.array([1, 1, 4])[:, None] * _SKINNED_RANGE_M
        self.texture = self.own(Texture(Size(_SKINNED_RESOLUTION, _SKINNED_RESOLUTION), GL.GL_DEPTH_COMPONENT16))
        self.framebuffer = self.own(Framebuffer(depth=self.texture.name))
        self._program = self.own(Program("skinned_shadow.comp"))

    def centre_on(self, head: NDArray) -> Matrix:
        """Moves by whole texels. Returns the clip-from-world matrix with which the map must be redrawn."""
        centre = np.round(self._clip_from_world[:3, :3] @ head * _SKINNED_RESOLUTION / 2) * 2 / _SKINNED_RESOLUTION
        self._clip_from_world[:3, 3] = (0, 0, 0.5) - centre
        return self._clip_from_world

    def apply_shadows(self, image: GBuffer, eye: Eye, static_shadows: ShadowMap) -> None:
        """Darkens `image` where an animated mesh blocks sunlight that `static_shadows` lets through."""
        world_from_image = eye.get_space_from_image()
        bias = np.eye(4)
        bias[:3, 3] = self._towards_sun * max(_MIN_STATIC_BIAS_M, _STATIC_BIAS_TEXELS * static_shadows.texel_m)
        self._program.dispatch(
            image.colour.size,
            reads={
                "depth_id": image.depth_id,
                "skinned_shadows": self.texture,
                "static_shadows": static_shadows.texture,
            },
            writes={"colour": image.colour},
            shadow_from_image=self._clip_from_world @ world_from_image,
            static_shadow_from_image=static_shadows.clip_from_world @ bias @ world_from_image,
        )


def _compute_sun_from_world(towards_sun: NDArray) -> Matrix:
    right = np.cross((0, 1, 0) if abs(towards_sun[1]) < 0.999 else (0, 0, 1), towards_sun)
    right /= np.linalg.norm(right)
    matrix = np.eye(4)
    matrix[:3, :3] = right, np.cross(towards_sun, right), towards_sun
    return matrix
