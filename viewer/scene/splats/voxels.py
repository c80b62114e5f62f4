"""Accumulates splats' coverage in a sparse voxel grid whose cells grow with their distance from the start."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viewer.scene.splats.data import Splats
from viewer.scene.splats.sampling import compute_lengths, sample_discs

MAX_DISTANCE_M = 140.0  # anything farther is sky
# A key has this many bits for each of x, y and z. Adding one of KEY_STEPS moves it by one cell along that axis.
_AXIS_BITS = 11
KEY_STEPS = np.array([1 << 2 * _AXIS_BITS, 1 << _AXIS_BITS, 1], np.int64)
_CENTRE = np.array([0, 1, 0], np.float32)
_DOUBLING_DISTANCE_M = 10.0  # a cell there is twice as wide as at the centre, and four times as deep
_POINTS_PER_CELL = 5.0  # for a coverage of 1
_MAX_POINT_COUNT = 4_000_000
_MAX_SPLAT_COUNT = 700_000  # of more, an even subset stands for all
_MAX_SPLAT_ANGLE = 0.35  # in radians from the centre; a wider splat is haze or a floater
_MAX_SPLAT_CELLS = 2000.0


@dataclass(frozen=True)
class Voxels:
    cell_m: float  # at the centre
    keys: NDArray[np.int64]  # in ascending order
    coverages: NDArray  # the summed opacity of the discs in a cell, in units of its cross-section
    centroids: NDArray  # (N, 3), in world space
    colours: NDArray  # (N, 3), sRGB-encoded

    def select_rows(self, mask: NDArray[np.bool_]) -> "Voxels":
        return Voxels(self.cell_m, self.keys[mask], self.coverages[mask], self.centroids[mask], self.colours[mask])

    def contains_keys(self, keys: NDArray) -> NDArray[np.bool_]:
        return self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys

    def compute_corner_positions(self, keys: NDArray) -> NDArray:
        """Returns the world position of the lowest corner of each cell in `keys`."""
        cells = (keys[:, None] // KEY_STEPS) % (1 << _AXIS_BITS) - (1 << _AXIS_BITS - 1)
        contracted = cells * self.cell_m
        return _CENTRE + contracted / (1 - compute_lengths(contracted) / _DOUBLING_DISTANCE_M)[:, None]


def compute_cell_growth(positions: NDArray) -> NDArray:
    """Returns the width of the cells at `positions`, relative to that at the centre."""
    return 1 + compute_lengths(positions - _CENTRE) / _DOUBLING_DISTANCE_M


def accumulate_voxels(splats: Splats, min_cell_m: float) -> Voxels:
    """`splats` are in world space. `min_cell_m` must be at least 0.01, so that the keys do not overflow.

    The cells are larger if their points would exceed the budget.
    """
    stride = 1 + len(splats) // _MAX_SPLAT_COUNT
    splats = splats.select_rows(np.arange(0, len(splats), stride))
    growths = compute_cell_growth(splats.positions)
    distances_m = (growths - 1) * _DOUBLING_DISTANCE_M
    cell_areas = min_cell_m**2 * growths ** (8 / 3)
    coverages = np.minimum(stride * splats.compute_coverage_areas() / cell_areas, _MAX_SPLAT_CELLS)
    is_surface = splats.scales.max(axis=1) < _MAX_SPLAT_ANGLE * np.maximum(distances_m, 2.0)
    coverages[~is_surface | (distances_m > MAX_DISTANCE_M)] = 0
    excess = max(_POINTS_PER_CELL * float(coverages.sum()) / _MAX_POINT_COUNT, 1.0)
    cell_m = min_cell_m * excess**0.5
    positions, splat_indices = sample_discs(splats, _POINTS_PER_CELL / excess * coverages)

    cells = np.floor((positions - _CENTRE) / (cell_m * compute_cell_growth(positions))[:, None]).astype(np.int64)
    keys, voxel_indices, counts = np.unique(
        (cells + (1 << _AXIS_BITS - 1)) @ KEY_STEPS, return_inverse=True, return_counts=True
    )
    centroids, colours = (
        compute_group_means(values, voxel_indices, len(keys))
        for values in (positions, splats.colours.take(splat_indices, 0))
    )
    voxels = Voxels(cell_m, keys, counts / _POINTS_PER_CELL, centroids, colours.clip(0, 1))
    return voxels.select_rows(compute_lengths(centroids - _CENTRE) < MAX_DISTANCE_M)


def compute_group_means(values: NDArray, groups: NDArray, group_count: int, weights: NDArray | None = None) -> NDArray:
    """Returns the weighted mean of the rows of `values` in each group, or 0 for an empty group."""
    totals = np.bincount(groups, weights, group_count).clip(1e-12)
    columns = values.T if weights is None else values.T * weights
    return np.column_stack([np.bincount(groups, column, group_count) / totals for column in columns])
