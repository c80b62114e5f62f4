"""Samples points on splats' discs, which turns splats of any size into a surface density."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.scene.splats.data import Splats

# Successive multiples of these fill the unit square evenly (the R2 sequence).
_SEQUENCE_STEPS = 0.7548776662, 0.5698402910
_SEQUENCE_LENGTH = 1 << 12
_SAMPLED_MASS = 0.9  # of a Gaussian; its faint rim would only widen silhouettes


class SurfacePoints(NamedTuple):
    positions: NDArray[np.float32]
    splat_indices: NDArray[np.intp]


def _build_disc_offsets() -> NDArray[np.float32]:
    """Returns (2, n) normally distributed offsets, of which any run is evenly spread."""
    masses, turns = np.outer(_SEQUENCE_STEPS, np.arange(_SEQUENCE_LENGTH)) % 1
    radii = np.sqrt(-2 * np.log1p(-_SAMPLED_MASS * masses))
    return (radii * [np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]).astype(np.float32)


def sample_discs(splats: Splats, expected_counts: NDArray) -> SurfacePoints:
    """Returns on average `expected_counts` points for each splat, in the plane of its two longest axes."""
    counts: NDArray = np.diff(np.cumsum(expected_counts, dtype=float).round().astype(np.intp), prepend=0)
    indices = np.flatnonzero(counts)
    counts = counts[indices]
    if not len(indices):
        return SurfacePoints(np.zeros((0, 3), np.float32), indices)
    sampled = splats.select_rows(indices)
    axes = sampled.compute_axes()
    shortest = sampled.scales.argmin(axis=1)
    positions = sampled.positions.astype(np.float32).repeat(counts, axis=0)
    for step, offsets in enumerate(_build_disc_offsets(), 1):
        axis = axes[np.arange(len(axes)), :, (shortest + step) % 3]
        positions += axis.repeat(counts, axis=0) * np.resize(offsets, len(positions))[:, None]
    return SurfacePoints(positions, indices.repeat(counts))


def compute_lengths(vectors: NDArray) -> NDArray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
