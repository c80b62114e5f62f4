"""Evaluates a model under each up axis and unit, and chooses the candidate most like a walkable environment.

Each implausible property adds to a candidate's cost. A ceiling 5 m high costs about 1.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Axis, create_look_pose
from viewer.scene.floor import EYE_HEIGHT_M, HEADROOM_M, STEP_M, Floor, find_floor
from viewer.scene.rasteriser import rasterise_view
from viewer.scene.surfaces import Surfaces

# Maps metres per unit to the unit's name and prior cost.
UNITS = {1.0: ("metres", 0.0), 0.01: ("centimetres", 0.3), 0.001: ("millimetres", 0.3), 0.0254: ("inches", 0.5)}
MIN_ENVIRONMENT_WIDTH_M = 2.0
MIN_LANDSCAPE_WIDTH_M = 10.0
# Typical and maximum heights of a room, and of a town's buildings.
TYPICAL_ROOM_HEIGHT_M = 3.0
MAX_ROOM_HEIGHT_M = 60.0
TYPICAL_BUILDING_HEIGHT_M = 150.0
MAX_BUILDING_HEIGHT_M = 500.0
MAX_WALL_HEIGHT_M = 6.0
MAX_FLOATING_FRACTION = 0.01
MIN_FRONT_FACING_FRACTION = 0.02
FLAT_COSINE = np.cos(np.radians(8))


class AxisUnitCandidate(NamedTuple):
    cost: float
    up: Axis
    unit_m: float
    floor: Floor
    surfaces: Surfaces


def choose_axis_and_unit(
    get_surfaces: Callable[[Axis], Surfaces],
    axis_costs: dict[Axis, float],
    units_m: Sequence[float],
    is_specified: bool,
) -> AxisUnitCandidate | None:
    """Returns the candidate with the lowest cost, or None for an object or a diorama.

    `axis_costs` maps each axis to its prior cost. The default axis and unit come first. `is_specified` is true if the
    file format defines them, so that only overwhelming evidence overrides them.
    """
    best: AxisUnitCandidate | None = None
    for up, axis_cost in axis_costs.items():
        if best and best.cost <= axis_cost:
            break
        if candidate := _choose_unit(get_surfaces(up), up, units_m, axis_cost > 0, is_specified):
            # Furniture rests on the floor. If a wall is mistaken for the floor, most furniture floats.
            cost = axis_cost + candidate.cost + math.log1p(candidate.floor.floating_fraction / MAX_FLOATING_FRACTION)
            best = best if best and best.cost <= cost else candidate._replace(cost=cost)
    return best


def _choose_unit(
    surfaces: Surfaces, up: Axis, units_m: Sequence[float], is_rotated: bool, is_specified: bool
) -> AxisUnitCandidate | None:
    min_horizontal_fraction = 0.02 if is_rotated else 0.0
    if not surfaces.areas[surfaces.is_horizontal].sum() > min_horizontal_fraction * surfaces.areas.sum():
        return None
    best: AxisUnitCandidate | None = None
    for unit_m in units_m:
        is_rescaled = unit_m != units_m[0]
        cost = UNITS[unit_m][1] if is_rescaled else 0.0
        width, height, depth = np.ptp(surfaces.subject_bounds, axis=0) * unit_m
        is_too_small = min(width, depth) < MIN_ENVIRONMENT_WIDTH_M or (is_rescaled and height < HEADROOM_M)
        if is_too_small or (best and best.cost <= cost) or not (floor := find_floor(surfaces, unit_m)):
            continue
        if is_specified and is_rotated and not _is_upright_room(surfaces, unit_m, floor):
            continue
        if is_specified and best and best.unit_m == units_m[0] and not _is_room(surfaces, unit_m, floor):
            continue
        cost += _compute_cost(surfaces, unit_m, floor, is_rotated, is_rescaled)
        if cost >= (best.cost if best else math.inf):
            continue
        # Only glTF defines the winding order, so the default candidate of another format needs no front faces.
        if not (is_specified or is_rotated or is_rescaled) or not _is_inside_solid(surfaces, unit_m, floor):
            best = AxisUnitCandidate(cost, up, unit_m, floor, surfaces)
    return best


def _is_room(surfaces: Surfaces, unit_m: float, floor: Floor) -> bool:
    """Returns True if there are walls, and either a ceiling or walls of one height on all sides."""
    return floor.has_walls and (math.isfinite(floor.ceiling_m) or _measure_walls(surfaces, unit_m, floor)[1])


def _is_upright_room(surfaces: Surfaces, unit_m: float, floor: Floor) -> bool:
    """Returns True for inward-facing walls, a ceiling of typical height, and no floating geometry."""
    if not (
        floor.has_walls and floor.ceiling_m < MAX_WALL_HEIGHT_M and floor.floating_fraction < MAX_FLOATING_FRACTION
    ):
        return False
    return all(is_front_facing.mean() > 0.5 for _, is_front_facing in _rasterise_panorama(surfaces, unit_m, floor))


def _is_inside_solid(surfaces: Surfaces, unit_m: float, floor: Floor) -> bool:
    """Returns True if only back faces surround `floor.position`, as inside a closed, hollow part of a model."""
    if not (floor.has_walls and math.isfinite(floor.ceiling_m)):
        return False
    return all(
        (is_front_facing & ~surfaces.is_horizontal[triangle_indices]).mean() < MIN_FRONT_FACING_FRACTION
        for triangle_indices, is_front_facing in _rasterise_panorama(surfaces, unit_m, floor)
    )


def _rasterise_panorama(surfaces: Surfaces, unit_m: float, floor: Floor) -> Iterator[tuple[NDArray, NDArray]]:
    """Yields views all around `floor.position`, pitched down to include low furniture."""
    eye_position = floor.position + np.array([0, EYE_HEIGHT_M / unit_m, 0])
    for yaw_deg in range(0, 360, 72):
        yield rasterise_view(surfaces, create_look_pose(eye_position, yaw_deg, -20))


def _compute_cost(surfaces: Surfaces, unit_m: float, floor: Floor, is_rotated: bool, is_rescaled: bool) -> float:
    """Returns inf if the model is not an environment. A rotated or rescaled candidate needs more evidence."""
    width, height, depth = np.ptp(surfaces.subject_bounds, axis=0) * unit_m
    short_side_m = min(width, depth)
    is_non_default = is_rotated or is_rescaled
    wall_height_m, is_roofless = _measure_walls(surfaces, unit_m, floor)
    is_on_top = (floor.position[1] - surfaces.min_corner[1]) * unit_m > 0.6 * height and height > 0.25 * short_side_m
    long_side_m = max(width, depth)
    is_tower = (
        height > max(0.0 if is_non_default else MAX_WALL_HEIGHT_M, 0.6 * long_side_m)
        and not 0 < wall_height_m < 0.45 * long_side_m
    )
    is_among_buildings = floor.has_walls and height < 0.75 * long_side_m
    is_object = short_side_m < MIN_LANDSCAPE_WIDTH_M or ((is_on_top or is_tower) and not is_among_buildings)
    if is_object and not _is_room(surfaces, unit_m, floor):
        return math.inf
    clearance_cost = 2 * _compute_log_excess(0.7, floor.clearance_m)

    if math.isfinite(floor.ceiling_m) or (is_roofless and wall_height_m < MAX_WALL_HEIGHT_M):
        room_height_m = wall_height_m if is_roofless else floor.ceiling_m
        max_height_m = min(MAX_ROOM_HEIGHT_M, max(8, short_side_m / 1.5)) if is_non_default else MAX_ROOM_HEIGHT_M
        if (
            room_height_m > max_height_m
            or (is_rotated and not (floor.has_walls and wall_height_m))
            or (is_rescaled and room_height_m < HEADROOM_M)
        ):
            return math.inf
        return (
            clearance_cost
            + 2 * _compute_log_excess(room_height_m, TYPICAL_ROOM_HEIGHT_M)
            + 1.5 * _compute_log_excess(room_height_m, short_side_m)
        )

    has_buildings = wall_height_m >= HEADROOM_M
    if wall_height_m > MAX_BUILDING_HEIGHT_M or (is_rescaled and not has_buildings):
        return math.inf
    if is_non_default:
        has_ground = (
            surfaces.areas[surfaces.is_horizontal].sum() * unit_m**2 > 0.5 * width * depth and height < short_side_m
        )
        # Terrain is a single surface with relief, whereas a plate has an underside and a sign is flat.
        is_terrain = surfaces.areas[surfaces.normal_y > 0.5].sum() > 0.7 * surfaces.areas.sum() and height > STEP_M
        if short_side_m < MIN_LANDSCAPE_WIDTH_M or not (has_ground if has_buildings else is_terrain):
            return math.inf
    height_cost = 3 * _compute_log_excess(wall_height_m, TYPICAL_BUILDING_HEIGHT_M)
    if is_rescaled:
        height_cost += 0.5 * _compute_log_excess(wall_height_m, 2 * MAX_WALL_HEIGHT_M)
    cost = clearance_cost + height_cost + 1.5 * _compute_log_excess(height, short_side_m)
    # Empty ground may be the outside of a wall, and a very high enclosure may be a room in another unit.
    if is_rotated and not has_buildings:
        cost += 1
    if is_roofless:
        cost += 1
    return cost


def _measure_walls(surfaces: Surfaces, unit_m: float, floor: Floor) -> tuple[float, bool]:
    """Returns the wall height in metres (0 without buildings), and whether the walls form a roofless room."""
    areas = surfaces.areas
    is_not_steep = ~surfaces.is_steep
    points = (surfaces.wall_points - floor.position) * unit_m
    points = points[points[:, 1] > 0]
    # Cliffs and the cut sides of a terrain do not indicate its scale.
    if len(points) < 100 or areas[np.abs(surfaces.normal_y) > FLAT_COSINE].sum() < 0.4 * areas[is_not_steep].sum():
        return 0.0, False
    height_p80_m, height_p98_m = np.quantile(points[:, 1], [0.8, 0.98])
    is_surrounded = (np.ptp(points, axis=0) > 0.7 * np.ptp(surfaces.subject_bounds, axis=0) * unit_m)[::2].all()
    # A room's walls have one height, and its clearance is wider than a street between buildings.
    is_room_like = is_surrounded and height_p98_m < 1.5 * height_p80_m and floor.clearance_m > 0.2 * height_p80_m
    is_roofless = is_room_like and floor.enclosed_fraction > 0.85 and math.isinf(floor.ceiling_m)
    return float(min(height_p80_m / 0.8, height_p98_m / 0.98)), bool(is_roofless)


def _compute_log_excess(value: float, limit: float) -> float:
    return math.log(max(value / limit, 1))
