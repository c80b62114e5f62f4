"""The lens-matched projection of a net's source image, which spends pixels by angle.

A planar projection has twice as many pixels a degree at 45° as on its axis, though a headset's lens is sharpest on the
axis. Here each axis of the image is linear in t / sqrt(1 + k t²), where t is the tangent and k the warp.
"""

import math
from typing import Any

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Fov, Size

LENS_WARP = 0.5  # gives nearly constant pixels a degree out to 55°
# A view is rasterised in a planar projection at this multiple of the net's resolution, to match it on the axis.
PLANAR_SCALE = 1.3


def warp_fov(fov: Fov, lens_warp: float) -> Fov:
    """Returns the bounds of `fov` in warped coordinates, which equal tangents near the axis."""
    return Fov(*(tangent / math.sqrt(1 + lens_warp * tangent**2) for tangent in fov))


def compute_warped_size(fov: Fov, planar_size: Size, lens_warp: float) -> Size:
    """Returns the size of a warped image that has the resolution of `planar_size` on its axis."""
    warped = warp_fov(fov, lens_warp)
    return Size(
        max(1, round(planar_size.width * (warped.right - warped.left) / (fov.right - fov.left))),
        max(1, round(planar_size.height * (warped.top - warped.bottom) / (fov.top - fov.bottom))),
    )


def compute_source_focal_px(snapshot: SceneSnapshot, size: Size) -> float:
    """Returns the pixels per radian on the axis of a source image of `size`."""
    return warp_fov(snapshot.eyes[0].fov, snapshot.lens_warp).compute_focal_px(size)


def get_lens_uniforms(snapshot: SceneSnapshot) -> dict[str, Any]:
    """The uniforms of shaders/lens_warp.glsl, for the source image of `snapshot`."""
    fov = snapshot.eyes[0].fov
    return {"tangents": fov, "warped_tangents": warp_fov(fov, snapshot.lens_warp), "lens_warp": snapshot.lens_warp}
