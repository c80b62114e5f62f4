"""Levels a scan, guesses its scale, and chooses where the user starts. Splat formats define none of these."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix, create_look_pose
from viewer.scene.correction import create_upright_rotation
from viewer.scene.formats.model import Point
from viewer.scene.splats.data import Splats
from viewer.scene.splats.floor_plane import FloorPlane, find_floor_plane
from viewer.scene.splats.sampling import compute_lengths, sample_discs
from viewer.scene.splats.start_pose import choose_start_pose

_POINT_COUNT = 200_000
_MIN_FLOOR_SPLAT_COUNT = 2000  # fewer splats do not form surfaces
_CORE_RADIUS = 3.0  # in median distances from the centre; the sky and the far background are outside it
_MAX_SPLAT_WIDTH = 0.1  # relative to the median distance; limits the weight of a floater
# A height within one of these ranges shows that the units are metres. Otherwise it is scaled to the typical value.
_CEILING_RANGE_M = (2.1, 4.0)
_TYPICAL_CEILING_M = 2.6
_CAMERA_RANGE_M = (0.9, 1.7)
_TYPICAL_CAMERA_M = 1.5
_SIZE_RANGE_M = (1.0, 100.0)
_TYPICAL_SIZE_M = 3.0
_TYPICAL_BUILDING_M = 7.0


class ScanPlacement(NamedTuple):
    rest_from_file: Matrix
    scale_reason: str  # completes "a unit is 1 m, ..."


def choose_scan_placement(
    splats: Splats,
    scale: float | None = None,
    start: Point | None = None,
    up: NDArray | None = None,
    heading_deg: float | None = None,
    is_up_exact: bool = False,
) -> ScanPlacement:
    """`start` and `up` are in the file's coordinates. Each argument that is None is estimated."""
    centre = np.median(splats.positions[:: 1 + len(splats) // _POINT_COUNT], axis=0).astype(float)
    centred = splats.transform_by(_create_translation(-centre))
    distances = compute_lengths(centred.positions)
    radius = max(float(np.median(distances)), float(np.median(splats.scales.max(axis=1))), 1e-9)
    areas = np.minimum(centred.compute_coverage_areas(), (_MAX_SPLAT_WIDTH * radius) ** 2) + 1e-12 * radius**2
    areas = areas * (distances <= _CORE_RADIUS * radius)
    points: NDArray = sample_discs(centred, areas * (_POINT_COUNT / areas.sum())).positions

    expected_up = np.array(splats.expected_up) if up is None else up
    floor = None
    if len(splats) >= _MIN_FLOOR_SPLAT_COUNT:
        floor = find_floor_plane(points, radius, expected_up, is_up_known=up is not None, is_up_exact=is_up_exact)
    has_floor = floor is not None
    floor = floor or FloorPlane(expected_up, float(np.percentile(points @ expected_up, 0.2)))
    level_from_centred = _create_translation((0, -floor.height, 0)) @ create_upright_rotation(floor.up)
    level_from_file = level_from_centred @ _create_translation(-centre)
    points = points @ level_from_centred[:3, :3].T + level_from_centred[:3, 3]

    scale_reason = "as specified"
    has_background = float(np.percentile(distances, 95)) > 2 * _CORE_RADIUS * radius
    if not scale:
        scale, scale_reason = _guess_scale(points, floor if has_floor else None, level_from_file[:3, 3], has_background)
    scaled_from_file = np.diag([scale, scale, scale, 1.0]) @ level_from_file
    details = (
        splats.positions[:: 1 + len(splats) // _POINT_COUNT] @ scaled_from_file[:3, :3].T + scaled_from_file[:3, 3]
    )
    position = None if start is None else scaled_from_file[:3] @ (*start, 1)
    position, heading_deg = choose_start_pose(
        scale * points, details, position, heading_deg, has_floor or has_background
    )
    rest_from_scaled = create_look_pose((0, 0, 0), -heading_deg) @ _create_translation(-position)
    return ScanPlacement(rest_from_scaled @ scaled_from_file, scale_reason)


def _create_translation(offset: NDArray | Point) -> Matrix:
    return create_look_pose(list(offset))


def _guess_scale(points: NDArray, floor: FloorPlane | None, origin: NDArray, has_background: bool) -> tuple[float, str]:
    """Returns metres per unit, and the reason. `points` and the file's `origin` are relative to the levelled floor.

    Structure from motion and phone trackers both put the origin among the cameras, unless an editor has moved it.
    """
    horizontal_radius = float(np.median(compute_lengths(points[:, ::2])))
    heights = points[:, 1]
    if floor and floor.ceiling_height is not None:
        scale = _fit_length(floor.ceiling_height - floor.height, _CEILING_RANGE_M, _TYPICAL_CEILING_M)
        return scale, "judged by the ceiling's height"
    camera_height = float(origin[1])
    is_origin_inside = math.hypot(origin[0], origin[2]) < 2 * horizontal_radius
    if floor and is_origin_inside and 0.05 < camera_height / horizontal_radius < 3:
        skyline_height = float(np.percentile(heights, 75))
        if has_background and 0.2 < skyline_height / camera_height < 1 and horizontal_radius > 6 * skyline_height:
            return _TYPICAL_BUILDING_M / skyline_height, "judged by the buildings' height in a scan from the air"
        return _fit_length(camera_height, _CAMERA_RANGE_M, _TYPICAL_CAMERA_M), "judged by the camera's height"
    size = float(np.ptp(np.percentile(points, [1, 99], axis=0), axis=0).max())
    return _fit_length(max(size, 1e-9), _SIZE_RANGE_M, _TYPICAL_SIZE_M), "judged by its size"


def _fit_length(length: float, plausible_range_m: tuple[float, float], typical_m: float) -> float:
    return 1.0 if plausible_range_m[0] <= length <= plausible_range_m[1] else typical_m / length
