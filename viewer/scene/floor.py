"""Finds a start position on a scene's floor, by casting vertical rays on an occupancy grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viewer.scene.surfaces import Surfaces

HEADROOM_M = 1.9
STEP_M = 0.25
KNEE_HEIGHT_M = 0.6
EYE_HEIGHT_M = 1.6
MIN_TARGET_CLEARANCE_M = 1.2
MAX_TARGET_CLEARANCE_M = 5.0
MIN_FLOOR_M2 = 2.5
# Fractions of the grid. A smaller floor is a ledge on an object; a smaller room is the area under a tree.
MIN_FLOOR_FRACTION = 0.12
MIN_ROOM_FRACTION = 0.04
GRID_RESOLUTION = 96
MAX_CELL_SIZE_M = 1.5  # larger cells cannot resolve streets
WALL_SAMPLE_COUNT = 150_000


@dataclass(frozen=True)
class Floor:
    position: NDArray  # (3,), in the file's units
    ceiling_m: float  # median ceiling height; inf outdoors
    enclosed_fraction: float  # of horizontal rays that hit geometry
    clearance_m: float  # radius of the largest free area
    floating_fraction: float  # of surfaces that are steep and do not reach the floor

    @property
    def has_walls(self) -> bool:
        return self.enclosed_fraction > 0.7


@dataclass(frozen=True)
class OccupancyGrid:
    corner: NDArray  # (x, z), in the file's units
    cell_size: float
    shape: tuple[int, int]

    def to_grid_coordinates(self, points: NDArray) -> NDArray:
        """Returns the grid coordinates of `points`. Cell centres are integers."""
        return (points[..., ::2] - self.corner) / np.float32(self.cell_size) - np.float32(0.5)


def find_floor(surfaces: Surfaces, unit_m: float) -> Floor | None:
    """Returns a free position near the centre of the main floor, or None."""
    centroids = surfaces.triangles[:: 1 + len(surfaces.triangles) // 50_000, :, ::2].sum(axis=1) / 3

    def compute_detail_bounds(outer_fraction: float) -> NDArray:
        """Bounds the triangle centroids, less `outer_fraction` on each side, to exclude a huge ground plane."""
        low, high = np.quantile(centroids, [outer_fraction, 1 - outer_fraction], axis=0)
        margin = 3 / unit_m + 0.25 * (high - low).max()
        return np.clip([low - margin, high + margin], *surfaces.subject_bounds[:, ::2])

    # A room that holds most of the triangles takes priority over a larger landscape around it.
    room = _search_floor(surfaces, unit_m, compute_detail_bounds(0.3), is_indoors=True)
    if room and room.has_walls:
        return room
    floor = _search_floor(surfaces, unit_m, bounds := compute_detail_bounds(0.02), is_indoors=False)
    if np.ptp(bounds, axis=0).max() * unit_m < GRID_RESOLUTION * MAX_CELL_SIZE_M:
        return floor
    centre = floor.position[::2] if floor else np.median(centroids, axis=0)
    refined_bounds = (centre + np.array([[-0.5], [0.5]]) * GRID_RESOLUTION / unit_m).clip(*bounds)
    return _search_floor(surfaces, unit_m, refined_bounds, is_indoors=False) or floor


def find_floor_below(surfaces: Surfaces, unit_m: float, point: NDArray) -> NDArray:
    """Returns the floor point below `point`, or `point` if there is no floor."""
    grid = OccupancyGrid((point[::2] - 0.5).astype(np.float32), 1.0, (1, 1))
    _, height, hit = _cast_columns(surfaces, grid, *_compute_cell_spans(surfaces, grid))
    floor_heights = height[~surfaces.is_steep[hit] & (height < point[1] + STEP_M / unit_m)]
    return np.array([point[0], floor_heights[-1] if len(floor_heights) else point[1], point[2]])


def _search_floor(surfaces: Surfaces, unit_m: float, bounds: NDArray, is_indoors: bool) -> Floor | None:
    from scipy import ndimage

    grid, *columns = _cast_grid(surfaces, *bounds)
    floor, ceiling, in_solid = _find_lowest_floors(surfaces, unit_m, grid, columns, is_indoors)
    cell_m = grid.cell_size * unit_m
    is_free = ~np.isnan(floor)
    min_cell_count = max(MIN_FLOOR_M2 / cell_m**2, MIN_ROOM_FRACTION * floor.size if is_indoors else 0.0)
    if is_free.sum() < min_cell_count:
        return None

    column, height, is_steep = _sample_surfaces(surfaces, grid)
    height_above_floor_m = height * unit_m - floor.flat[column]
    is_free.flat[
        column[(height_above_floor_m > max(STEP_M, 0.4 * cell_m)) & (height_above_floor_m < max(HEADROOM_M, cell_m))]
    ] = False
    is_free &= ndimage.maximum_filter(np.nan_to_num(floor, nan=-np.inf), 3) - floor < max(STEP_M, cell_m)
    # A tall wall may have no sample at body height, so interior and exterior cells are labelled separately.
    exterior_labels, count = ndimage.label(is_free & ~in_solid)
    labels = np.where(is_free & in_solid, count + ndimage.label(is_free & in_solid)[0], exterior_labels)
    sizes = np.bincount(labels.ravel(), np.where(is_free, np.where(in_solid, 0.3, 1), 0).ravel())
    main_floor = is_free & (labels == sizes.argmax())
    if main_floor.sum() < min_cell_count or (not is_indoors and is_free.mean() < MIN_FLOOR_FRACTION):
        return None

    clearance = (ndimage.distance_transform_edt(np.pad(main_floor, 1))[1:-1, 1:-1] - 0.5) * cell_m
    best_cell = _choose_cell(clearance, cell_m)
    x, z = grid.corner + (np.array(best_cell) + 0.5) * grid.cell_size
    position = np.array([x, floor[best_cell] / unit_m, z])
    ray_distances = [
        surfaces.cast_horizontal_rays(position + np.array([0, height_m / unit_m, 0]))
        for height_m in (KNEE_HEIGHT_M, EYE_HEIGHT_M)
    ]
    ceiling_m = float(np.quantile(ceiling[main_floor], 0.5, method="lower"))

    nearest_floor = floor[
        tuple(ndimage.distance_transform_edt(~main_floor, return_distances=False, return_indices=True))
    ]
    height_above_floor_m = height * unit_m - nearest_floor.flat[column]
    is_vertical = is_steep & (height_above_floor_m > 0) & (height_above_floor_m < ceiling_m)
    is_grounded = np.zeros(grid.shape, bool)
    is_grounded.flat[column[is_vertical & (height_above_floor_m < max(STEP_M, 2 * cell_m))]] = True
    floating_fraction = (is_vertical & ~ndimage.maximum_filter(is_grounded, 3).flat[column]).sum() / max(1, len(column))
    return Floor(
        position,
        ceiling_m,
        float(np.isfinite(ray_distances).any(axis=0).mean()),
        float(clearance.max()),
        floating_fraction,
    )


def _find_lowest_floors(
    surfaces: Surfaces, unit_m: float, grid: OccupancyGrid, columns: list[NDArray], is_indoors: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """Returns, for each cell: the lowest floor with headroom or NaN, its headroom, and whether it is in a solid."""
    cell, height, hit = columns
    height_m = height * unit_m
    is_topmost = cell != np.append(cell[1:], -1)
    headroom = np.where(is_topmost, np.inf, np.diff(height_m, append=0))
    # A point below an upward-facing surface is probably inside a solid.
    is_covered = ~is_topmost & (np.roll(surfaces.normal_y[hit], -1) > 0)
    # That surface may coincide with the underside of an object that rests on it.
    has_top = is_covered | (~is_topmost & np.roll(is_covered & (headroom < 0.01 * grid.cell_size * unit_m), -1))
    # The space between an underside and a top is inside a slab, unless it is high enough to be the only room.
    in_slab = (
        has_top
        & (surfaces.normal_y[hit] < 0)
        & (headroom < 0.4 * unit_m * (surfaces.max_corner - surfaces.min_corner)[1])
    )
    has_headroom = surfaces.is_horizontal[hit] & (headroom >= HEADROOM_M) & ~in_slab
    standable = np.flatnonzero(has_headroom & ~is_topmost & ~is_covered if is_indoors else has_headroom)
    cells, first_indices = np.unique(cell[standable], return_index=True)
    floor = np.full(grid.shape, np.nan)
    ceiling = np.full(grid.shape, np.inf)
    in_solid = np.zeros(grid.shape, bool)
    for output, values in ((floor, height_m), (ceiling, headroom), (in_solid, is_covered)):
        output.flat[cells] = values[standable[first_indices]]
    return floor, ceiling, in_solid


def _choose_cell(clearance_m: NDArray, cell_m: float) -> tuple[int, int]:
    """Returns a free cell slightly behind the centre. The required clearance grows with the available space."""
    max_clearance_m = clearance_m.max()
    main_floor = np.argwhere(clearance_m > 0)
    target_clearance_m = min(
        0.9 * max_clearance_m, np.clip(0.6 * max_clearance_m, MIN_TARGET_CLEARANCE_M, MAX_TARGET_CLEARANCE_M)
    )
    free_cells = np.argwhere(clearance_m >= target_clearance_m)
    target_cell = main_floor.mean(axis=0) + np.array(
        [0, min(0.15 * np.ptp(main_floor[:, 1]), MAX_TARGET_CLEARANCE_M / cell_m)]
    )
    return tuple(free_cells[np.linalg.norm(free_cells - target_cell, axis=1).argmin()])


def _cast_grid(surfaces: Surfaces, low: NDArray, high: NDArray) -> tuple[OccupancyGrid, NDArray, NDArray, NDArray]:
    cell_size = max(float((high - low).max()) / GRID_RESOLUTION, 1e-9)
    while True:
        x_count, z_count = np.maximum(1, np.round((high - low) / cell_size)).astype(int).tolist()
        grid = OccupancyGrid(low.astype(np.float32), cell_size, (x_count, z_count))
        first, spans = _compute_cell_spans(surfaces, grid)
        if (spans[0] * spans[1]).sum() <= max(1_000_000, spans.shape[1]):  # many large triangles get a coarser grid
            return grid, *_cast_columns(surfaces, grid, first, spans)
        cell_size *= 1.5


def _compute_cell_spans(surfaces: Surfaces, grid: OccupancyGrid) -> tuple[NDArray, NDArray]:
    """Returns the first cell and the cell count of each triangle's bounds along x and z, both (2, T)."""
    corner = grid.corner[:, None]
    shape = np.array(grid.shape, np.float32)[:, None]
    first = np.ceil((surfaces.min_corners[::2] - corner) / grid.cell_size - 0.5).clip(0, shape).astype(np.int32)
    end = np.floor((surfaces.max_corners[::2] - corner) / grid.cell_size + 0.5).clip(0, shape).astype(np.int32)
    return first, (end - first).clip(0)


def _cast_columns(
    surfaces: Surfaces, grid: OccupancyGrid, first: NDArray, spans: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Casts a vertical ray per cell. Returns the hits' cells, heights and triangles, sorted by cell and height."""
    counts = spans[0] * spans[1]
    candidates = np.flatnonzero(counts)
    hit = np.repeat(candidates, counts[candidates])
    counts = counts[candidates]
    step = np.arange(len(hit)) - np.repeat(np.cumsum(counts) - counts, counts)
    column = first[:, hit].T + np.column_stack(np.divmod(step, spans[1, hit]))
    u, v = np.moveaxis(grid.to_grid_coordinates(surfaces.triangles[hit]) - column[:, None], -1, 0)
    barycentrics = np.roll(u, -1, 1) * np.roll(v, -2, 1) - np.roll(v, -1, 1) * np.roll(u, -2, 1)
    total = barycentrics.sum(axis=1)
    is_inside = (np.abs(total) > 1e-9) & (barycentrics * np.sign(total)[:, None] >= 0).all(axis=1)
    hit = hit[is_inside]
    cell = np.ravel_multi_index(column[is_inside].T, grid.shape)
    height = (barycentrics[is_inside] * surfaces.triangles[hit, :, 1]).sum(axis=1) / total[is_inside]
    # Of two coincident surfaces, the upward-facing one sorts last.
    order = np.lexsort((height - 0.01 * grid.cell_size * np.sign(total[is_inside]), cell))
    return cell[order], height[order], hit[order]


def _sample_surfaces(surfaces: Surfaces, grid: OccupancyGrid) -> tuple[NDArray, NDArray, NDArray]:
    """Samples the surfaces, since vertical rays miss walls. Returns each sample's cell, height and steepness flag."""
    low = grid.corner[:, None]
    high = (grid.corner + grid.cell_size * np.array(grid.shape))[:, None]
    overlaps_grid = ((surfaces.max_corners[::2] >= low) & (surfaces.min_corners[::2] <= high)).all(axis=0)
    points, triangle = surfaces.sample_points(
        np.where(overlaps_grid, np.minimum(surfaces.areas, 400 * grid.cell_size**2), 0), WALL_SAMPLE_COUNT
    )
    x, z = np.round(grid.to_grid_coordinates(points)).T
    is_in_grid = (x >= 0) & (x < grid.shape[0]) & (z >= 0) & (z < grid.shape[1])
    return (
        (x * grid.shape[1] + z)[is_in_grid].astype(int),
        points[is_in_grid, 1],
        surfaces.is_steep[triangle[is_in_grid]],
    )
