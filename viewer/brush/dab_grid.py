"""A spatial hash grid of dabs, so that the cost of a point lookup is independent of the total dab count.

A dab is a capsule in the rest space of its transform group. It is inserted at the finest level whose cell size is at
least its radius. All cells hash into one table, and each bucket is a linked list from its newest dab to its oldest.
shaders/style_mask.comp traverses the lists.
"""

import numpy as np
from numpy.typing import NDArray

from viewer.core.frame import MAX_TRANSFORM_GROUPS

SKY_RADIUS_M = 150.0  # sky dabs lie on a sphere of this radius
_FINEST_CELL_M = 0.03
_CELL_GROWTH = 3.0
_LEVEL_COUNT = 8
MAX_DAB_RADIUS_M = _FINEST_CELL_M * _CELL_GROWTH ** (_LEVEL_COUNT - 1)
MAX_DAB_LENGTH_RADII = 2.0  # from a dab's start to its end
_BUCKET_COUNT = 1 << 20
_HASH_PRIMES = (73856093, 19349663, 83492791, 2971213)
_CHUNK_DAB_COUNT = 1 << 13
GRID_DEFINES = {
    "SKY_M": SKY_RADIUS_M,
    "FINEST_CELL_M": _FINEST_CELL_M,
    "CELL_GROWTH": _CELL_GROWTH,
    "BUCKETS": _BUCKET_COUNT,
}
GRID_DEFINES |= {f"PRIME_{axis}": prime for axis, prime in zip("XYZW", _HASH_PRIMES, strict=True)}


class DabGrid:
    """`links` and `dabs` are reallocated when they are full. Link 0 terminates every list."""

    def __init__(self) -> None:
        self.heads = np.zeros(_BUCKET_COUNT, np.int32)
        self.links = np.zeros((1 << 16, 2), np.int32)  # a dab index, and the previous link of the same bucket
        # Start, radius, end, the packed style and transform indices, normal and skin group.
        self.dabs = np.zeros((1 << 12, 12), np.float32)
        self._link_buckets = np.zeros(len(self.links), np.int32)
        self.link_count = 1
        self.dab_count = 0
        self.first_link = 1  # earlier links are hidden
        self.level_mask = 0  # a bit for each level that has been used
        self._changed_buckets: list[NDArray] = []
        self._uploaded_link_count = 1
        self._uploaded_dab_count = 0

    def add_dabs(self, dabs: NDArray) -> None:
        for start in range(0, len(dabs), _CHUNK_DAB_COUNT):
            self._insert_chunk(dabs[start : start + _CHUNK_DAB_COUNT].astype(np.float32))

    def truncate_dabs(self, dab_count: int) -> None:
        """Removes all but the first `dab_count` dabs."""
        link_count = self._find_first_link(dab_count)
        buckets, oldest_offsets = np.unique(self._link_buckets[link_count : self.link_count], return_index=True)
        self.heads[buckets] = self.links[link_count + oldest_offsets, 1]
        self._changed_buckets.append(buckets)
        self.link_count = link_count
        self.dab_count = dab_count
        self._uploaded_link_count = min(self._uploaded_link_count, link_count)
        self._uploaded_dab_count = min(self._uploaded_dab_count, dab_count)

    def hide_dabs_before(self, dab_count: int) -> None:
        self.first_link = self._find_first_link(dab_count)

    def take_changes(self) -> tuple[NDArray, list[slice], list[slice]]:
        """Returns the indices of `heads`, and the ranges of `links` and `dabs`, that changed since the last call."""
        buckets = np.concatenate([np.zeros(0, int), *self._changed_buckets])
        link_ranges = _list_nonempty_range(self._uploaded_link_count, self.link_count)
        dab_ranges = _list_nonempty_range(self._uploaded_dab_count, self.dab_count)
        self._changed_buckets = []
        self._uploaded_link_count = self.link_count
        self._uploaded_dab_count = self.dab_count
        return buckets, link_ranges, dab_ranges

    def _find_first_link(self, dab_index: int) -> int:
        return 1 + int(np.searchsorted(self.links[1 : self.link_count, 0], dab_index))

    def _insert_chunk(self, dabs: NDArray) -> None:
        dab_indices, buckets, level_mask = _find_overlapped_buckets(dabs)
        start_link = self.link_count
        end_link = start_link + len(dab_indices)
        self.links = _ensure_capacity(self.links, end_link)
        self._link_buckets = _ensure_capacity(self._link_buckets, end_link)
        self.dabs = _ensure_capacity(self.dabs, self.dab_count + len(dabs))
        self.dabs[self.dab_count :][: len(dabs)] = dabs
        self._link_buckets[start_link:end_link] = buckets
        order = np.argsort(buckets, kind="stable")
        buckets = buckets[order]
        link_indices = start_link + order
        is_first_in_bucket = np.concatenate([[True], buckets[1:] != buckets[:-1]])
        is_last_in_bucket = np.roll(is_first_in_bucket, -1)
        self.links[start_link:end_link, 0] = self.dab_count + dab_indices
        self.links[link_indices, 1] = np.where(is_first_in_bucket, self.heads[buckets], np.roll(link_indices, 1))
        self.heads[buckets[is_last_in_bucket]] = link_indices[is_last_in_bucket]
        self._changed_buckets.append(buckets[is_last_in_bucket])
        self.link_count = end_link
        self.dab_count += len(dabs)
        self.level_mask |= level_mask


def _list_nonempty_range(start: int, stop: int) -> list[slice]:
    return [slice(start, stop)] if stop > start else []


def _ensure_capacity(array: NDArray, row_count: int) -> NDArray:
    return array if row_count <= len(array) else np.resize(array, (2 * row_count, *array.shape[1:]))


def _find_overlapped_buckets(dabs: NDArray) -> tuple[NDArray, NDArray, int]:
    """Returns a dab index and a bucket for each cell that a dab may overlap, in dab order, and the level mask."""
    starts, radii, ends = np.split(dabs[:, :7].astype(float), [3, 4], axis=1)
    levels = np.ceil(np.log(radii / _FINEST_CELL_M) / np.log(_CELL_GROWTH)).clip(0, _LEVEL_COUNT - 1).astype(np.int64)
    cell_sizes_m = _FINEST_CELL_M * _CELL_GROWTH**levels
    starts, radii, ends = (values / cell_sizes_m for values in (starts, radii, ends))
    min_cells = np.floor(np.minimum(starts, ends) - radii).astype(np.int64)
    box_shapes = np.floor(np.maximum(starts, ends) + radii).astype(np.int64) - min_cells + 1
    cell_counts = box_shapes.prod(1)
    dab_indices = np.arange(len(dabs)).repeat(cell_counts)
    flat_indices = np.arange(len(dab_indices)) - (cell_counts.cumsum() - cell_counts)[dab_indices]
    _, heights, depths = box_shapes[dab_indices].T
    offsets = [flat_indices // (heights * depths), flat_indices // depths % heights, flat_indices % depths]
    cells = min_cells[dab_indices] + np.column_stack(offsets)
    # The distance from a cell to the segment's bounding box is a lower bound on its distance to the segment.
    centre_distances = np.abs(cells + 0.5 - (starts + ends)[dab_indices] / 2)
    gaps = np.maximum(centre_distances - 0.5 - np.abs(ends - starts)[dab_indices] / 2, 0)
    may_overlap = np.einsum("ni,ni->n", gaps, gaps) <= radii[dab_indices, 0] ** 2
    dab_indices = dab_indices[may_overlap]
    grid_ids = _LEVEL_COUNT * (dabs[:, 7].astype(np.int64) % MAX_TRANSFORM_GROUPS) + levels[:, 0]
    keys = np.column_stack([cells[may_overlap], grid_ids[dab_indices]]) * _HASH_PRIMES
    return dab_indices, np.bitwise_xor.reduce(keys, 1) % _BUCKET_COUNT, int(np.bitwise_or.reduce(1 << levels[:, 0]))
