"""Chooses where the user starts in a levelled scan: on free floor near its middle, facing its detail."""

import math

import numpy as np
from numpy.typing import NDArray

from viewer.scene.floor import EYE_HEIGHT_M
from viewer.scene.splats.sampling import compute_lengths

_GRID_SIDE = 128
_MIN_CELL_M = 0.1
_OBSTACLE_HEIGHTS_M = (0.3, 1.9)
_OBSTACLE_DENSITY = 0.15  # relative to the median cell that has any point
_ENOUGH_CLEARANCE_M = 0.8
_ENOUGH_CLEARANCE_FRACTION = 0.06  # of the radius, in a large scan
_FLOOR_WEIGHT_RADIUS_M = 15.0  # in a larger scan, plain ground such as a road has few splats
_MAX_OBJECT_RADIUS_M = 1.6  # a smaller scan is seen from outside, unless it is as tall as a room
_HEADINGS_DEG = np.arange(-165.0, 181, 15)
_MIN_VIEW_DISTANCE_M = 1.0


def choose_start_pose(
    points: NDArray, details: NDArray, position: NDArray | None, heading_deg: float | None, may_enter: bool
) -> tuple[NDArray, float]:
    """Estimates each of `position` and `heading_deg` that is None. Coordinates are in metres, with the floor at y = 0.

    `points` sample the scan's surfaces evenly. `details` are splat centres, which are densest where the cameras looked.
    Without `may_enter`, the scan is an object of any size, and is seen from outside.
    """
    if position is None:
        low, high = np.percentile(points, [1, 99], axis=0)
        middle = (low + high) / 2 * (1, 0, 1)
        radius_m = float((high - low)[::2].max()) / 2
        if (radius_m < _MAX_OBJECT_RADIUS_M and high[1] < 2.0) or not may_enter:
            heading_deg = _find_front_heading(points, details) if heading_deg is None else heading_deg
            distance_m = 1.2 * radius_m + max(0.8, 1.5 * abs(high[1] - EYE_HEIGHT_M))
            return middle - distance_m * _get_directions(np.array(heading_deg)), heading_deg
        position = _find_free_position(points, radius_m)
    return position, _find_best_heading(details - position) if heading_deg is None else heading_deg


def _get_directions(headings_deg: NDArray) -> NDArray:
    angles = np.radians(headings_deg)
    return np.stack([-np.sin(angles), np.zeros_like(angles), -np.cos(angles)], axis=-1)


def _find_front_heading(points: NDArray, details: NDArray) -> float:
    """An object's front has more splats for its area than its back. The result is along one of the file's axes."""
    min_height = 0.25 * np.percentile(points[:, 1], 99)
    upper_points, upper_details = (array[array[:, 1] >= min_height] for array in (points, details))
    if not (len(upper_points) and len(upper_details)):
        return 0.0
    x, _, z = np.median(upper_details, axis=0) - np.median(upper_points, axis=0)
    return 90.0 * round(math.degrees(math.atan2(x, z)) / 90)


def _find_free_position(points: NDArray, radius_m: float) -> NDArray:
    from scipy import ndimage

    cell_m = max(radius_m / _GRID_SIDE, _MIN_CELL_M)
    edges = (np.arange(_GRID_SIDE + 1) - _GRID_SIDE / 2) * cell_m
    x, y, z = points.T

    def count_points(mask: NDArray) -> NDArray:
        return ndimage.uniform_filter(np.histogram2d(x[mask], z[mask], (edges, edges))[0], 2)

    floor_counts = count_points(np.abs(y) <= _OBSTACLE_HEIGHTS_M[0])
    obstacle_counts = count_points((y > _OBSTACLE_HEIGHTS_M[0]) & (y < _OBSTACLE_HEIGHTS_M[1]))
    counts = floor_counts + obstacle_counts
    typical_count = float(np.median(counts[counts > 0.1])) if (counts > 0.1).any() else 1.0
    is_free = np.pad(obstacle_counts <= _OBSTACLE_DENSITY * typical_count, 1)
    clearances_m = ndimage.distance_transform_edt(is_free)[1:-1, 1:-1] * cell_m
    floor_fractions = ndimage.uniform_filter((floor_counts > 0.1 * typical_count).astype(float), 7)
    floor_fractions = np.minimum(floor_fractions, max(_FLOOR_WEIGHT_RADIUS_M / radius_m, 0.2))
    centres = np.stack(np.meshgrid(edges[:-1], edges[:-1], indexing="ij"), axis=-1)
    enough_m = max(_ENOUGH_CLEARANCE_M, _ENOUGH_CLEARANCE_FRACTION * radius_m)
    scores = (
        np.minimum(clearances_m / enough_m, 1) + floor_fractions - 0.5 * np.linalg.norm(centres, axis=-1) / radius_m
    )
    best_x, best_z = centres.reshape(-1, 2)[scores.argmax()]
    return np.array([best_x, 0.0, best_z])


def _find_best_heading(offsets: NDArray) -> float:
    """Returns the heading with the most splats in view, of those that are not right in front of the user."""
    offsets = offsets * (1, 0, 1)
    distances_m = compute_lengths(offsets).clip(1e-6)
    weights = (distances_m / _MIN_VIEW_DISTANCE_M - 1).clip(-1, 1)
    angles = np.arctan2(-offsets[:, 0], -offsets[:, 2])
    totals, edges = np.histogram(angles, 72, (-np.pi, np.pi), weights=weights)
    view_weights = np.cos(np.radians(_HEADINGS_DEG)[:, None] - (edges[:-1] + edges[1:]) / 2).clip(0) ** 4
    return float(_HEADINGS_DEG[(view_weights @ totals).argmax()])
