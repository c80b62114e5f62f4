"""Pointer geometry: the menu beam, the brush with its beam and ring, and the teleport arc."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.frame import Frame, pack_surface_id
from viewer.core.geometry import Ray, Size, create_facing_pose, create_look_pose, create_pose_from_axes
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.scene.data import HELP, LEFT_HAND, PALM, RIGHT_HAND, STATIC_TRANSFORM
from viewer.ui.overlay_quads import OverlayQuad
from viewer.ui.text import ACCENT, BACKGROUND, FOREGROUND

_SURFACE_ID = pack_surface_id(HELP, STATIC_TRANSFORM)
_OCCLUDER_MASK = 1 << LEFT_HAND | 1 << RIGHT_HAND | 1 << PALM
_HANDLE_M = 0.05
_BRISTLES_M = 0.045
_BEAM_M = 0.7
_MARKER_RADIUS_M = 0.35
_MAX_DASHES = 14
_MAX_DISTANCE_M = 50.0  # more distant quads are scaled to this distance, where disparity is imperceptible
_RING_WIDTH_FRACTION = 0.003  # of the ring's distance; the ring is at least one pixel wide


class Pointer(ResourceScope):
    def __init__(self) -> None:
        self._foreground, self._background, self._accent = solid_textures = [
            self.own(Texture(Size(1, 1), GL.GL_RGBA8)) for _ in range(3)
        ]
        for texture, colour in zip(solid_textures, (FOREGROUND, BACKGROUND, ACCENT), strict=True):
            texture.write_pixels(255 * np.array([[(*colour, 1)]]))
        # The accent colour between dark edges is visible against any style.
        coordinates = np.linspace(-1, 1, 64)
        self._dash, self._marker = (self.own(Texture(Size(64, 64), GL.GL_RGBA8)) for _ in range(2))
        accent_masks = (
            np.tile(np.abs(coordinates) < 0.55, (64, 1)),
            np.abs(np.hypot(coordinates, coordinates[:, None]) - 0.62) < 0.2,
        )
        for texture, mask in zip((self._dash, self._marker), accent_masks, strict=True):
            texture.write_pixels(255 * np.where(mask[..., None], (*ACCENT, 1), (*BACKGROUND, 1)))

    def get_menu_quads(self, frame: Frame, ray: Ray, distance_m: float | None) -> list[OverlayQuad]:
        if _is_mouse_ray(frame, ray):
            return []
        beam = _create_billboard(frame, ray, self._accent, 0, distance_m or _BEAM_M / 2, 0.002, 0.8)
        if distance_m is None:
            return beam
        pose = create_facing_pose(point := ray.get_point(distance_m), point - frame.head[:3, 3])
        return [
            *beam,
            OverlayQuad(self._background, pose, 0.004, 0.004, 0.002, _SURFACE_ID, _OCCLUDER_MASK, border_m=0.002),
        ]

    def get_brush_quads(
        self, frame: Frame, ray: Ray, distance_m: float, radius_m: float, style_texture: Texture | None
    ) -> list[OverlayQuad]:
        """The bristles are textured with `style_texture`, or white if it is None."""
        head = frame.head[:3, 3]
        head_to_hit = ray.get_point(distance_m) - frame.head[:3, 3]
        hit_distance_m = max(float(np.linalg.norm(head_to_hit)), 1e-3)
        scale = min(_MAX_DISTANCE_M / hit_distance_m, 1)
        width_fraction = max(_RING_WIDTH_FRACTION, 1 / frame.eyes[0].fov.compute_focal_px(frame.eye_size))
        pose = create_facing_pose(head + scale * head_to_hit, head_to_hit)
        radius_m = scale * radius_m
        ring_width_m = scale * hit_distance_m * width_fraction
        shape = 2 * radius_m, 2 * radius_m, radius_m
        ring = OverlayQuad(
            self._background,
            pose,
            *shape,
            _SURFACE_ID,
            _OCCLUDER_MASK,
            0.85,
            border_m=ring_width_m,
            ring_m=ring_width_m,
        )
        if _is_mouse_ray(frame, ray):
            return [ring]
        tip_m = _HANDLE_M + _BRISTLES_M
        return [
            ring,
            *_create_billboard(frame, ray, self._foreground, tip_m, min(distance_m, _BEAM_M), 0.0015, 0.45),
            *_create_billboard(frame, ray, self._accent, -0.01, _HANDLE_M + 0.01, 0.008),
            *_create_billboard(frame, ray, style_texture or self._foreground, _HANDLE_M, tip_m, 0.02, border_m=0.001),
        ]

    def get_arc_quads(self, frame: Frame, points: NDArray, is_valid: bool) -> list[OverlayQuad]:
        """Returns dashes through `points`, in tracking space. If `is_valid`, they are gold and end in a marker."""
        quads = []
        texture = self._dash if is_valid else self._background
        for start, end in list(itertools.pairwise(points))[:: 1 + len(points) // _MAX_DASHES]:
            if (length_m := math.dist(start, end)) > 1e-3:
                width_m = 0.004 + 0.014 * math.dist(start, frame.head[:3, 3])
                quads += _create_billboard(
                    frame, Ray(start, (end - start) / length_m), texture, 0, 0.7 * length_m, width_m, 1, width_m / 6
                )
        if not is_valid:
            return quads
        pose = create_look_pose(points[-1].tolist(), 0, -90)
        shape = 2 * _MARKER_RADIUS_M, 2 * _MARKER_RADIUS_M, _MARKER_RADIUS_M
        return [OverlayQuad(self._marker, pose, *shape, _SURFACE_ID, _OCCLUDER_MASK, border_m=0.03), *quads]


def _is_mouse_ray(frame: Frame, ray: Ray) -> bool:
    return any(np.array_equal(ray.origin, eye.pose[:3, 3]) for eye in frame.eyes)


def _create_billboard(
    frame: Frame,
    ray: Ray,
    texture: Texture,
    from_m: float,
    to_m: float,
    width_m: float,
    opacity: float = 1,
    border_m: float = 0,
) -> list[OverlayQuad]:
    """Returns a quad along `ray` that faces the head, or an empty list if it would be degenerate."""
    centre = ray.get_point((from_m + to_m) / 2)
    to_head = frame.head[:3, 3] - centre
    normal = to_head - (to_head @ ray.direction) * ray.direction
    if to_m - from_m < width_m or (length := np.linalg.norm(normal)) < 1e-4:
        return []
    pose = create_pose_from_axes(centre, ray.direction, normal / length)
    return [
        OverlayQuad(
            texture, pose, width_m, to_m - from_m, width_m / 2, _SURFACE_ID, _OCCLUDER_MASK, opacity, border_m=border_m
        )
    ]
