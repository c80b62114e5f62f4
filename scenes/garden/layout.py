"""The garden's plan, in metres. The user starts at the origin and faces the bridge at -Z. 2D points are (x, z)."""

import numpy as np
from scipy.interpolate import CubicSpline
from trimesh.util import unitize

from ..test_room.colours import Array
from ..test_room.shapes import sample_spline

# Behind the user's left shoulder: the first view is front-lit, and the sun is not in its sky.
TOWARDS_SUN = unitize(np.array([-0.62, 0.6, 0.5]))
CENTRE = np.array([0.0, -8.5])  # of the garden, the pond and the bridge
GARDEN_RADIUS = 19.0
WATER_Y = -0.36  # more than the character's step height, so that the bank blocks walking
BRIDGE_HALF_LENGTH = 3.4
PATH_WIDTH = 1.3

_POND_POINTS = np.array(
    [
        *[(0.2, -2.3), (2.6, -3.1), (3.9, -5.0), (3.5, -7.0), (2.6, -8.5), (3.3, -10.3), (4.7, -12.8), (3.6, -15.6)],
        *[(0, -17), (-4, -16.2), (-5.9, -13.4), (-4.4, -10.5), (-2.6, -8.5), (-3.5, -6.9), (-4.2, -4.9), (-2.6, -3)],
    ]
)
_LOOP_POINTS = [
    *[(-3.2, -8.5), (-4.8, -8.3), (-6.2, -6.5), (-5.9, -3.3), (-3.4, -0.6), (0, 0.1)],
    *[(3.2, -0.7), (5.5, -3.3), (6.0, -6.4), (4.8, -8.3), (3.2, -8.5)],
]
PATH_CENTRE_LINES = (
    sample_spline(_LOOP_POINTS, 90),
    sample_spline([(0.2, 0.1), (0.5, 2.2), (-1.1, 4.6), (-1.5, 7), (-0.6, 9.6)], 36),
    sample_spline([(5.4, -7.7), (6.6, -10.4), (6.7, -14), (4.6, -18), (0.5, -20.2), (-2, -23), (-1, -26.6)], 60),
)


def get_pond_outline(angles: Array, margin: Array | float = 0) -> Array:
    """Returns points `margin` metres outside the pond's edge. `angles` run from +X towards +Z, about CENTRE."""
    offsets = (_POND_POINTS - CENTRE) @ [1, 1j]
    offsets = offsets[np.argsort(np.angle(offsets))]
    knots = np.r_[np.angle(offsets), np.angle(offsets[0]) + 2 * np.pi]
    radii = CubicSpline(knots, np.abs(np.r_[offsets, offsets[0]]), bc_type="periodic")(angles)
    return get_polar_points(angles, radii + margin)


def get_polar_points(angles: Array, radii: Array | float) -> Array:
    return CENTRE + np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1)


def compute_pond_distance(points: Array) -> Array:
    """Returns the radial distance from the pond's edge to `points`, which is negative on the water."""
    offsets = (points - CENTRE) @ [1, 1j]
    return np.abs(offsets) - np.linalg.norm(get_pond_outline(np.angle(offsets)) - CENTRE, axis=-1)


def compute_path_distance(points: Array) -> Array:
    """Returns the distance from the nearest path's edge to `points`, which is negative on a path."""
    return np.linalg.norm(points[:, None] - np.concatenate(PATH_CENTRE_LINES), axis=-1).min(1) - PATH_WIDTH / 2


def insert_height(points: Array, y: Array | float = 0) -> Array:
    """Converts (x, z) points to (x, y, z)."""
    return np.stack(np.broadcast_arrays(points[..., 0], y, points[..., 1]), -1)
