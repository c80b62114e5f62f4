"""Decodes and validates the values that the splat formats share, so that no unchecked data reaches the GPU."""

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.scene.formats import limits
from viewer.scene.formats.meshes import MAX_COORDINATE, InvalidSceneFile, normalise_rows
from viewer.scene.splats.data import Splats

HARMONICS_FEATURE = "view-dependent colour"
WXYZ_TO_XYZW = [1, 2, 3, 0]
_SH_DEGREE_0 = 0.28209479177387814
_MIN_OPACITY = 0.5 / 255
_MIN_FINITE_FRACTION = 0.5
_POINT_NEIGHBOUR_COUNT = 4
_POINT_SCALE = 0.6  # a point's standard deviation, relative to the mean distance of its neighbours
_MAX_POINT_SCALE_RATIO = 4.0  # relative to the median, so that an outlier does not become a large splat
_POINT_OPACITY = 0.95


def check_splat_count(count: int) -> None:
    limits.check_limit(count, limits.MAX_FILE_SPLATS, "splats or points", "Crop or decimate it in a splat editor.")
    if count <= 0:
        raise UserError("it has no splats or points. Export it again.")


def decode_base_colours(coefficients: NDArray) -> NDArray:
    """Converts spherical harmonics of degree 0 to colours."""
    return 0.5 + _SH_DEGREE_0 * coefficients


def decode_logits(logits: NDArray) -> NDArray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def decode_smallest_three(components: NDArray, largest_indices: NDArray) -> NDArray[np.float32]:
    """Returns unit quaternions from their (N, 3) smallest components, and the index of the omitted one."""
    quaternions = np.empty((len(components), 4), np.float32)
    is_largest = largest_indices[:, None] == np.arange(4)
    quaternions[~is_largest] = components.ravel()
    quaternions[is_largest] = np.sqrt((1 - np.einsum("ij,ij->i", components, components)).clip(0))
    return quaternions


def unpack_bit_fields(words: NDArray, *widths: int) -> NDArray[np.uint32]:
    """Splits the low bits of `words` into a column for each of `widths`, the most significant first."""
    shifts = np.cumsum(widths[::-1])[::-1] - widths
    return (words[:, None] >> shifts.astype(np.uint32)) & (2 ** np.array(widths, np.uint32) - 1)


def build_splats(
    positions: NDArray, scales: NDArray, rotations: NDArray, colours: NDArray, opacities: NDArray
) -> Splats:
    """Returns the visible splats. Trainers leave a few with non-finite values, which are removed."""
    shapes = [array.shape for array in (positions, scales, rotations, colours, opacities)]
    count = len(positions)
    if shapes != [(count, 3), (count, 3), (count, 4), (count, 3), (count,)]:
        raise InvalidSceneFile(f"its splat attributes do not match its {count:,} positions")
    rotations = normalise_rows(rotations)
    rotations[~rotations.any(axis=1), 3] = 1
    splats = Splats(
        np.ascontiguousarray(positions, np.result_type(positions, np.float32)),
        np.abs(scales, dtype=np.float32),
        rotations,
        np.maximum(colours, 0, dtype=np.float32),
        np.minimum(opacities, 1, dtype=np.float32),
    )
    is_finite = (np.abs(splats.positions) + splats.scales + splats.colours) @ np.ones(3, np.float32) < MAX_COORDINATE
    if is_finite.mean() < _MIN_FINITE_FRACTION:
        raise InvalidSceneFile("most of its splats have non-finite or impossible values")
    visible_indices = np.flatnonzero(is_finite & (splats.opacities >= _MIN_OPACITY))
    if not len(visible_indices):
        raise UserError("all of its splats are transparent. Export it again.")
    return splats if len(visible_indices) == count else splats.select_rows(visible_indices)


def convert_point_cloud(positions: NDArray, colours: NDArray) -> Splats:
    """Gives each point a round splat that reaches its neighbours. Points over the splat budget are dropped evenly."""
    from scipy.spatial import KDTree

    indices = np.flatnonzero((np.abs(positions) < MAX_COORDINATE).all(axis=1))
    if len(indices) <= _POINT_NEIGHBOUR_COUNT:
        raise UserError(f"it has no faces, and only {len(indices)} valid points. Export it again.")
    if len(indices) > limits.MAX_SPLATS:
        indices = np.sort(np.random.default_rng(0).choice(indices, limits.MAX_SPLATS, replace=False))
    positions = positions[indices]
    tree = KDTree(positions, balanced_tree=False)
    spacings = np.empty(len(positions))
    # Queries in the tree's order are several times as fast as in a random one.
    spacings[tree.indices] = tree.query(positions[tree.indices], _POINT_NEIGHBOUR_COUNT + 1)[0][:, 1:].mean(axis=1)
    scales = _POINT_SCALE * np.minimum(spacings, _MAX_POINT_SCALE_RATIO * np.median(spacings))
    rotations = np.zeros((len(positions), 4), np.float32)
    opacities = np.full(len(positions), _POINT_OPACITY)
    return build_splats(positions, scales[:, None].repeat(3, axis=1), rotations, colours[indices], opacities)
