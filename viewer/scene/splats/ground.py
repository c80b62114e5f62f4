"""Fits a height field to a scan's floor. It fills the floor's holes, and continues beyond the scan to the horizon."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viewer.scene.splats.sampling import compute_lengths
from viewer.scene.splats.voxels import Voxels, compute_cell_growth

_RADIUS_M = 150.0
_NODE_COUNT = 101  # along each side; odd, so that a node is at the start
_UNIFORM_RADIUS_M = 2.5  # beyond about this distance, the spacing of the nodes grows in proportion
_MAX_ASINH = float(np.arcsinh(_RADIUS_M / _UNIFORM_RADIUS_M))
# Each step fits the voxels within a distance of the last fit, with a blur in nodes. Repeated steps follow a slope.
_FIT_STEPS = (
    (0.25, 32.0),
    (0.25, 16.0),
    (0.2, 16.0),
    (0.2, 8.0),
    (0.15, 4.0),
    *[(0.12, 2.0)] * 6,
    (0.08, 1.0),
    (0.06, 0.7),
)
_PLANE_ERROR = 0.04  # relative to the scan's radius
_MAX_SLOPE = 0.4  # from the start
_UPPER_WEIGHT = 0.4  # of voxels above the fit: plants and furniture stand on the floor, and little is below it
_BRIGHTNESS_RANGE = (0.48, 0.65)  # of the generated ground, so that paint shows on it
_MIN_COVERAGE = 0.05  # with less floor than this, a region keeps the previous fit
_DEFAULT_COLOUR = np.array([0.55, 0.54, 0.5])
_DEFAULT_COLOUR_WEIGHT = 20.0  # that of about 1 m² of floor, so that an object does not colour the whole ground


@dataclass(frozen=True)
class Ground:
    heights: NDArray  # by node, x then z
    colour: tuple[float, float, float]  # sRGB-encoded: the floor's mean

    def sample_heights(self, positions: NDArray) -> NDArray:
        from scipy import ndimage

        return ndimage.map_coordinates(self.heights, _compute_node_coordinates(positions), order=1, mode="nearest")

    def build_surface(self) -> tuple[NDArray, NDArray]:
        """Returns vertex positions and triangles."""
        coordinates = _UNIFORM_RADIUS_M * np.sinh(np.linspace(-_MAX_ASINH, _MAX_ASINH, _NODE_COUNT))
        x, z = np.meshgrid(coordinates, coordinates, indexing="ij")
        corners = np.arange(_NODE_COUNT**2).reshape(self.heights.shape)[:-1, :-1].reshape(-1, 1)
        triangles = corners + np.array([0, 1, _NODE_COUNT, _NODE_COUNT, 1, _NODE_COUNT + 1])
        return np.column_stack([x.ravel(), self.heights.ravel(), z.ravel()]), triangles.reshape(-1, 3)


def _compute_node_coordinates(positions: NDArray) -> NDArray:
    return (np.arcsinh(positions.T[::2] / _UNIFORM_RADIUS_M) / _MAX_ASINH + 1) * (_NODE_COUNT - 1) / 2


def fit_ground(voxels: Voxels, scan_radius_m: float) -> Ground:
    """Starts from the plane y = 0, whose error grows with `scan_radius_m`."""
    from scipy import ndimage

    shape = _NODE_COUNT, _NODE_COUNT
    heights = np.zeros(shape)
    distances_m = compute_lengths(voxels.centroids)
    plane_error_m = _PLANE_ERROR * scan_radius_m
    voxels = voxels.select_rows(np.abs(voxels.centroids[:, 1]) < 0.5 + 2 * plane_error_m + _MAX_SLOPE * distances_m)
    growths = compute_cell_growth(voxels.centroids)
    nodes = np.ravel_multi_index(tuple(_compute_node_coordinates(voxels.centroids).round().astype(int)), shape, "clip")
    node_spacing_m = 2 * _MAX_ASINH * _UNIFORM_RADIUS_M / (_NODE_COUNT - 1)
    coverages = np.minimum(voxels.coverages, 3) * (voxels.cell_m / node_spacing_m) ** 2
    for step_index, (tolerance_m, blur) in enumerate(_FIT_STEPS):
        residuals = voxels.centroids[:, 1] - heights.ravel()[nodes]
        tolerances_m = np.maximum(tolerance_m * growths, plane_error_m * 0.8**step_index)
        weights = coverages * (1 - np.square(residuals / tolerances_m)).clip(0)
        weights *= np.where(residuals > 0, _UPPER_WEIGHT, 1.0)
        sums, totals = (
            ndimage.gaussian_filter(np.bincount(nodes, values, heights.size).reshape(shape).astype(float), blur)
            for values in (weights * residuals, weights)
        )
        heights += sums / (totals + _MIN_COVERAGE)
    colour = (weights @ voxels.colours + _DEFAULT_COLOUR_WEIGHT * _DEFAULT_COLOUR) / (
        weights.sum() + _DEFAULT_COLOUR_WEIGHT
    )
    red, green, blue = (colour + np.clip(colour.mean(), *_BRIGHTNESS_RANGE) - colour.mean()).clip(0, 1).tolist()
    return Ground(heights, (red, green, blue))
