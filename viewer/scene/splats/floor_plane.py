"""Finds a scan's floor: a large plane with little below it and most clutter just above, in any orientation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_NEIGHBOUR_COUNT = 16
_MAX_POINT_COUNT = 16_000
_CANDIDATE_COUNT = 400  # normals that are tried as the axis of a plane
_AXIS_COUNT = 5
_ALIGNED_COSINE = math.cos(math.radians(15))
_DISTINCT_COSINE = math.cos(math.radians(25))
_THICKNESS = 0.02  # of a plane, relative to the scan's radius
_BELOW_FRACTION_SCALE = 0.12  # this fraction of the points below a plane divides its score by e
_MIN_SUPPORT = 0.015
_MIN_CEILING_SCORE = 0.06
_MAX_CLUTTER_RATIO = 2.0
_SNAP_COSINE = math.cos(math.radians(2))


class FloorPlane(NamedTuple):
    up: NDArray  # a unit vector
    height: float  # along `up`
    ceiling_height: float | None = None


class _Level(NamedTuple):
    """A plane with a given normal."""

    height: float
    support: float  # the fraction of all points that lie in it
    score: float


def find_floor_plane(
    points: NDArray, radius: float, expected_up: NDArray, is_up_known: bool = False, is_up_exact: bool = False
) -> FloorPlane | None:
    """`points` sample the scan's surfaces evenly.

    With `is_up_known`, the result is `expected_up` after levelling; with `is_up_exact`, without levelling.
    """
    points = points[:: -(-len(points) // _MAX_POINT_COUNT)].astype(float)
    normals = _estimate_normals(points)
    thickness = _THICKNESS * radius
    axes = _find_dominant_axes(normals)
    candidates = [sign * axis for axis in axes for sign in (1, -1)]
    if is_up_exact:
        candidates = [expected_up]
    elif is_up_known:
        candidates = [up for up in candidates if up @ expected_up > _DISTINCT_COSINE] or [expected_up]
    levels = [_find_level(points, normals, up, thickness) for up in candidates]
    scores = [
        level.score * _score_clutter(points @ up - level.height) * _score_convention(float(up @ expected_up))
        for up, level in zip(candidates, levels, strict=True)
    ]
    best = int(np.argmax(scores))
    if levels[best].support < _MIN_SUPPORT:
        return None
    up = candidates[best]
    height = levels[best].height
    if not is_up_exact:
        up, height = _fit_plane(points, normals, up, height, thickness)
    ceiling = _find_level(points, normals, -up, thickness)
    has_ceiling = ceiling.score > _MIN_CEILING_SCORE and -ceiling.height - height > 10 * thickness
    return FloorPlane(up, height, -ceiling.height if has_ceiling else None)


def _estimate_normals(points: NDArray) -> NDArray:
    """Uses neighbours and not the splats' own axes, since splats may be needles or spheres."""
    from scipy.spatial import KDTree

    neighbours = points[KDTree(points).query(points, _NEIGHBOUR_COUNT)[1]]
    neighbours -= neighbours.mean(axis=1, keepdims=True)
    return np.linalg.eigh(neighbours.mT @ neighbours).eigenvectors[..., 0]


def _find_dominant_axes(normals: NDArray) -> list[NDArray]:
    candidates = normals[:: -(-len(normals) // _CANDIDATE_COUNT)]
    votes = (np.abs(candidates @ normals.T) > _ALIGNED_COSINE).sum(axis=1)
    axes: list[NDArray] = []
    while len(axes) < _AXIS_COUNT and votes.any():
        axis = candidates[votes.argmax()]
        votes[np.abs(candidates @ axis) > _DISTINCT_COSINE] = 0
        for _ in range(3):
            aligned = normals[np.abs(normals @ axis) > _ALIGNED_COSINE]
            axis = np.linalg.eigh(aligned.T @ aligned).eigenvectors[:, -1]
        axes.append(axis)
    return axes


def _find_level(points: NDArray, normals: NDArray, up: NDArray, thickness: float) -> _Level:
    heights = points @ up
    aligned_heights = np.sort(heights[np.abs(normals @ up) > _DISTINCT_COSINE])
    if not len(aligned_heights):
        return _Level(0.0, 0.0, 0.0)
    low, high = (np.searchsorted(aligned_heights, aligned_heights + offset) for offset in (-thickness, thickness))
    support = (high - low) / len(points)
    below_fraction = np.searchsorted(np.sort(heights), aligned_heights - 2 * thickness) / len(points)
    scores = support * np.exp(-below_fraction / _BELOW_FRACTION_SCALE)
    best = scores.argmax()
    return _Level(float(np.median(aligned_heights[low[best] : high[best]])), support[best], scores[best])


def _score_clutter(heights: NDArray) -> float:
    """Furniture stands on the floor, so the lower part of a room has more surface than the upper part."""
    fractions = heights / max(np.percentile(heights, 98), 1e-12)
    lower, upper = np.histogram(fractions, [0.06, 0.5, 0.94])[0] + 1
    return float(np.clip(lower / upper, 1 / _MAX_CLUTTER_RATIO, _MAX_CLUTTER_RATIO) ** 2)


def _score_convention(cosine: float) -> float:
    """`cosine` is between a candidate and the format's up direction. Many files are upside down, and few sideways."""
    return 0.35 + (0.65 if cosine > 0 else 0.45) * cosine**2


def _fit_plane(
    points: NDArray, normals: NDArray, up: NDArray, height: float, thickness: float
) -> tuple[NDArray, float]:
    """Returns the least-squares plane near the given one. A nearly level file is not rotated at all."""
    points = points[np.abs(normals @ up) > _DISTINCT_COSINE]
    for tolerance in (2 * thickness, thickness, thickness):
        inliers = points[np.abs(points @ up - height) < tolerance]
        if len(inliers) < _NEIGHBOUR_COUNT:
            break
        normal = np.linalg.eigh(np.cov(inliers.T)).eigenvectors[:, 0]
        if abs(normal @ up) > _DISTINCT_COSINE:
            up = normal * np.sign(normal @ up)
        if np.abs(up).max() > _SNAP_COSINE:
            up = up.round()
        height = float(np.median(inliers @ up))
    return up, height
