"""Warp error, detail, edge width and outlier rate, computed from final images and the renderer's depth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from viewer.core.geometry import Eye, Fov, Matrix
from viewer.scene.data import HELP, PALM

SILHOUETTE_MARGIN = 0.01  # of the image's width
SILHOUETTE_STEP = 0.1  # a relative step in inverse depth above this is a silhouette
DEPTH_TOLERANCE = 0.03  # relative; within it, the other view sees the same surface
SAMPLE_COUNT = 60_000  # random pixels per measurement; the sampling error is under 1%
EDGE_CONTRAST = 60
CENTRE_FOV_DEG = 40
OUTLIER_THRESHOLD = 32
_BORDER_PX = 2  # the radius of the bicubic filter and of the 5x5 mean

RgbImage = NDArray[np.uint8]


@dataclass(frozen=True)
class ViewGeometry:
    """The geometry of one rendered image. Arrays have the top row first."""

    inverse_depth: NDArray[np.floating]
    object_id: NDArray[np.int32]
    eye: Eye
    world_from_object: Matrix

    @cached_property
    def interior_mask(self) -> NDArray[np.bool_]:
        """True for pixels away from silhouettes and overlays."""
        depth = self.inverse_depth
        edges = np.isin(self.object_id, (PALM, HELP))
        # On any plane inverse depth is linear across the image, so its second difference finds only steps.
        for depth_rows, edge_rows in ((depth, edges), (depth.T, edges.T)):
            edge_rows[1:-1] |= (
                np.abs(depth_rows[2:] + depth_rows[:-2] - 2 * depth_rows[1:-1])
                > SILHOUETTE_STEP * depth_rows[1:-1] + 1e-3
            )
        return ndimage.distance_transform_edt(~edges) > SILHOUETTE_MARGIN * depth.shape[1] if edges.any() else ~edges


@dataclass(frozen=True)
class Correspondences:
    """Pixels of one view, and the positions of the same surface points in another view."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    other_y: NDArray[np.float64]  # in pixels, centres at whole numbers
    other_x: NDArray[np.float64]
    is_interior: NDArray[np.bool_]  # away from silhouettes in both views
    coverage: float  # the interior pixels' fraction of those that project inside the other view

    def compute_errors(self, image: RgbImage, other: RgbImage) -> tuple[float, float]:
        """Returns the RMS difference of `image` and `other` warped onto it, in 8-bit levels: (interior, all)."""
        squares = np.square(image[self.rows, self.columns] - _sample_bicubic(other, self.other_y, self.other_x))
        return float(np.sqrt(squares[self.is_interior].mean())), float(np.sqrt(squares.mean()))

    def measure_detail(self, image: RgbImage) -> float:
        """Returns the standard deviation of `image` minus its 5x5 mean, in 8-bit levels."""
        total = np.zeros((len(self.rows), 3), np.float32)
        for dy, dx in np.ndindex(5, 5):
            total += image[self.rows + dy - 2, self.columns + dx - 2]
        return float((image[self.rows, self.columns] - total / 25)[self.is_interior].std())


def find_correspondences(
    view: ViewGeometry, other: ViewGeometry, other_positions: NDArray | None = None, object_mask: NDArray | None = None
) -> Correspondences:
    """Reprojects random pixels of `view` into `other`.

    With animated meshes, `other_positions` holds each pixel's world position at the time of `other`. `object_mask`,
    indexed by object id, restricts sampling to those objects.
    """
    height, width = view.inverse_depth.shape
    inner_shape = (height - 2 * _BORDER_PX, width - 2 * _BORDER_PX)
    object_ids = view.object_id[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    candidates = np.arange(object_ids.size) if object_mask is None else np.flatnonzero(object_mask[object_ids])
    sample_indices = np.sort(np.random.default_rng(0).choice(candidates, min(SAMPLE_COUNT, len(candidates)), False))
    rows, columns = np.add(np.unravel_index(sample_indices, inner_shape), _BORDER_PX)
    object_ids = view.object_id[rows, columns]
    points = np.stack(
        [(columns + 0.5) / width, 1 - (rows + 0.5) / height, np.ones(len(rows)), view.inverse_depth[rows, columns]], 1
    )
    if other_positions is not None:
        has_depth = points[:, 3] > 0
        points[has_depth] = (
            other_positions[rows, columns][has_depth]
            * points[has_depth, 3:]
            @ np.linalg.inv(view.eye.get_space_from_image()).T
        )
    motion = other.world_from_object @ np.linalg.pinv(view.world_from_object)
    other_from_image = np.linalg.inv(other.eye.get_space_from_image()) @ motion @ view.eye.get_space_from_image()
    u, v, forward, inverse_depth = np.einsum("nij,nj->in", other_from_image[object_ids], points)
    x = u / forward * width - 0.5
    y = (1 - v / forward) * height - 0.5
    overlap = (forward > 0) & (x >= 1) & (x < width - 2) & (y >= 1) & (y < height - 2)

    other_pixels = np.where(overlap, np.rint([y, x]), 0).astype(np.intp)
    actual = other.inverse_depth[*other_pixels]
    expected = inverse_depth / forward
    visible = (other.object_id[*other_pixels] == object_ids) & (
        np.abs(actual - expected) <= DEPTH_TOLERANCE * expected + 1e-3
    )
    is_matched = overlap & visible
    is_interior = (view.interior_mask[rows, columns] & other.interior_mask[*other_pixels])[is_matched]
    return Correspondences(
        rows[is_matched],
        columns[is_matched],
        y[is_matched],
        x[is_matched],
        is_interior,
        float(is_interior.sum() / max(overlap.sum(), 1)),
    )


def measure_edge_width_px(image: RgbImage) -> float:
    """Returns the median of 9x9 range over gradient magnitude along strong edges, or 0 if there are none."""
    grey = image.mean(2, dtype=np.float32)
    gradient_y, gradient_x = np.gradient(grey)
    magnitude = np.hypot(gradient_y, gradient_x)
    contrast = ndimage.maximum_filter(grey, 9) - ndimage.minimum_filter(grey, 9)
    local_maximum = np.where(
        abs(gradient_x) > abs(gradient_y), *(ndimage.maximum_filter1d(magnitude, 9, axis) for axis in (1, 0))
    )
    ridges = (magnitude >= local_maximum) & (magnitude > 0) & (contrast > EDGE_CONTRAST)
    return float(np.median(contrast[ridges] / magnitude[ridges])) if ridges.any() else 0.0


def crop_centre(image: RgbImage, fov: Fov) -> RgbImage:
    """Returns the part of `image` within CENTRE_FOV_DEG around the lens's axis."""
    height, width = image.shape[:2]
    tangents = np.tan(np.radians([-CENTRE_FOV_DEG / 2, CENTRE_FOV_DEG / 2]))
    left, right = np.interp(tangents, (fov.left, fov.right), (0, width)).astype(int)
    bottom, top = np.interp(tangents, (fov.bottom, fov.top), (height, 0)).astype(int)
    return image[top:bottom, left:right]


def measure_outlier_rate(image: RgbImage, mask: NDArray[np.bool_]) -> float:
    """Returns how many of every 1,000 pixels in `mask` differ from their 3x3 median by over OUTLIER_THRESHOLD."""
    rows, columns = np.add(np.nonzero(mask[1:-1, 1:-1]), 1)[:, :: 1 + mask.sum() // 500_000]
    neighbourhood = np.stack([image[rows + dy - 1, columns + dx - 1] for dy, dx in np.ndindex(3, 3)])
    deviation = np.abs(np.partition(neighbourhood, 4, axis=0)[4].astype(int) - neighbourhood[4]).max(1)
    return 1000 * float((deviation > OUTLIER_THRESHOLD).sum()) / max(len(rows), 1)


def _sample_bicubic(image: RgbImage, y: NDArray, x: NDArray) -> NDArray[np.float32]:
    """Samples `image` at (y, x) with a Catmull-Rom filter."""
    top = y.astype(np.intp)
    left = x.astype(np.intp)
    y_weights = _compute_cubic_weights(y - top)
    x_weights = _compute_cubic_weights(x - left)
    total = np.zeros((len(y), 3), np.float32)
    for dy, dx in np.ndindex(4, 4):
        total += image[top + dy - 1, left + dx - 1] * (y_weights[dy] * x_weights[dx])[:, None]
    return total


def _compute_cubic_weights(t: NDArray) -> NDArray[np.float32]:
    basis = np.array([[0, -1, 2, -1], [2, 0, -5, 3], [0, 1, 4, -3], [0, 0, -1, 1]]) / 2
    return (basis @ np.vander(t, 4, increasing=True).T).astype(np.float32)
