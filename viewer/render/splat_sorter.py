"""Sorts splats by their distance from the head, on a worker. That order does not change as the head turns."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.resource_scope import ResourceScope
from viewer.scene.splats.data import Splats

_RESORT_DISTANCE_M = 0.1  # more than the distance between the eyes, so that they share an order
_JUMP_DISTANCE_M = 1.0
# A key is 16 bits of the squared distance as a float: 11 of its mantissa, and 32 octaves from this value.
_MIN_SQUARED_DISTANCE_BITS = int(np.float32(2.0**-6).view(np.int32))
_DISCARDED_BIT_COUNT = 12
_COST_STRIDE = 16  # the cost is estimated from a subset of the sorted splats
_MIN_FRAGMENT_COUNT = 12.0  # the cost of projecting a splat, and of its low-pass filter
_REFERENCE_PX_PER_SR = 4e5  # of a Quest 3's source image
_MAX_SOLID_ANGLE_SR = 1.0  # a larger splat is so near that it is faded


class SplatOrder(NamedTuple):
    indices: NDArray[np.uint32]  # nearest first
    position: Sequence[float]
    overdraw: float  # the estimated number of fragments in a pixel, in the direction that has the most
    cost_fractions: NDArray  # of the whole cost, before every `_COST_STRIDE`th splat and at the end

    def find_slice_boundary(self, cost_fraction: float) -> int:
        """Returns the number of the nearest splats that have `cost_fraction` of the cost of drawing all."""
        if cost_fraction >= 1:
            return len(self.indices)
        return min(_COST_STRIDE * int(np.searchsorted(self.cost_fractions, cost_fraction)), len(self.indices))


def pack_sort_columns(splats: Splats) -> NDArray[np.float32]:
    """Returns (4, N): x, y, z, and the mean area of the ellipse that shaders/splat.frag blends."""
    x, y, z = splats.scales.T
    squared_radii = np.clip(2 * np.log(255 * splats.opacities), 0, 8)
    areas = np.pi * squared_radii * np.sqrt((np.square(x * y) + np.square(y * z) + np.square(x * z)) / 3)
    return np.array([*splats.positions.T, areas], np.float32)


def sort_splats(columns: NDArray[np.float32], position: Sequence[float]) -> SplatOrder:
    """`columns` is from `pack_sort_columns`. numpy sorts 16-bit keys by radix, and releases the GIL for every step."""
    squared_distances = np.zeros(columns.shape[1], np.float32)
    for column, coordinate in zip(columns[:3], position, strict=True):
        offsets = column - np.float32(coordinate)
        squared_distances += np.square(offsets, out=offsets)
    keys = (squared_distances.view(np.int32) - _MIN_SQUARED_DISTANCE_BITS) >> _DISCARDED_BIT_COUNT
    indices = np.argsort(keys.clip(0, 0xFFFF).astype(np.uint16), kind="stable").astype(np.uint32)
    solid_angles = np.minimum(columns[3] / (squared_distances + np.float32(1e-6)), np.float32(_MAX_SOLID_ANGLE_SR))
    costs = np.cumsum(_MIN_FRAGMENT_COUNT + _REFERENCE_PX_PER_SR * solid_angles[indices[::_COST_STRIDE]], dtype=float)
    # The peak of the distribution's spherical harmonics of degrees 0 and 1.
    weights = solid_angles / np.sqrt(squared_distances + np.float32(1e-6))
    moment = np.einsum("in,n->i", columns[:3], weights) - np.multiply(position, weights.sum())
    overdraw = float(solid_angles.sum() + 3 * np.linalg.norm(moment)) / (4 * math.pi)
    return SplatOrder(indices, position, overdraw, np.append(0, costs / costs[-1]))


class SplatSorter(ResourceScope):
    def __init__(self, columns: NDArray[np.float32], order: SplatOrder) -> None:
        self._columns = columns
        self._order = order
        self._worker = self.own(ThreadPoolExecutor(1, "stylevr-splat-sort"))
        self._pending: Future[SplatOrder] | None = None

    def get_order(self, position: Sequence[float], wait: bool) -> SplatOrder:
        """Returns the newest order, and starts a sort if it is outdated. After a jump, it always waits for the sort."""
        wait = wait or math.dist(position, self._order.position) > _JUMP_DISTANCE_M
        if self._pending and (wait or self._pending.done()):
            self._order = self._pending.result()
            self._pending = None
        if not self._pending and math.dist(position, self._order.position) > _RESORT_DISTANCE_M:
            future = self._worker.submit(sort_splats, self._columns, position)
            if wait:
                self._order = future.result()
            else:
                self._pending = future
        return self._order
