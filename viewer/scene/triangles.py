"""Vectorised point and segment queries against triangles."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_CHUNK_ROW_COUNT = 1 << 13


def iter_chunks(row_count: int) -> Iterator[slice]:
    """Yields slices that cover `row_count` rows, each so short that its temporary arrays stay in the CPU's cache."""
    return (slice(start, start + _CHUNK_ROW_COUNT) for start in range(0, row_count, _CHUNK_ROW_COUNT))


def find_nearest_to_origin(triangles: NDArray) -> NDArray:
    """Returns the nearest point to the origin on each of the (n, 3, 3) `triangles`, which may be degenerate."""
    corners = np.ascontiguousarray(triangles.transpose(2, 1, 0))  # axis, corner, triangle
    edges = corners[:, [1, 2, 0]] - corners
    squared_lengths = (edges * edges).sum(0)
    origin_dots = -(corners * edges).sum(0)
    on_edges = corners + edges * np.clip(origin_dots / (squared_lengths + 1e-30), 0, 1)
    nearest = on_edges[:, (on_edges * on_edges).sum(0).argmin(0), np.arange(len(triangles))]

    # The origin's projection onto the plane is corner 0 + u * edge 0 - v * edge 2.
    first = edges[:, 0]
    second = -edges[:, 2]
    edge_dot = (first * second).sum(0)
    second_dot = -(corners[:, 0] * second).sum(0)
    determinant = squared_lengths[0] * squared_lengths[2] - edge_dot * edge_dot
    u = squared_lengths[2] * origin_dots[0] - edge_dot * second_dot
    v = squared_lengths[0] * second_dot - edge_dot * origin_dots[0]
    is_inside = (u > 0) & (v > 0) & (u + v < determinant)
    projection = corners[:, 0] + (u * first + v * second) / np.where(is_inside, determinant, 1)
    return np.where(is_inside, projection, nearest).T


def intersect_segments(triangles: NDArray, displacements: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Intersects each segment from the origin with its triangle.

    Returns the indices of the hits, their fractions along `displacements`, and the normals that face the origin.
    """
    x, y, z = np.ascontiguousarray(triangles.transpose(2, 1, 0))  # corner, triangle
    u = x[[1, 2, 0]]
    v = y[[1, 2, 0]]
    w = z[[1, 2, 0]]
    cross_products = np.array([y * w - z * v, z * u - x * w, x * v - y * u])  # of each edge's two corners
    signed_volumes = np.einsum("aen,na->en", cross_products, displacements)
    hit = (((signed_volumes >= 0).all(0) | (signed_volumes <= 0).all(0)) & signed_volumes.any(0)).nonzero()[0]
    normals = cross_products[..., hit].sum(1).T
    denominators = signed_volumes[:, hit].sum(0)
    fractions = dot_rows(normals, triangles[hit, 0]) / denominators
    is_on_segment = (fractions >= 0) & (fractions <= 1)
    normals *= (-np.sign(denominators) / np.sqrt(dot_rows(normals, normals) + 1e-300))[:, None]
    return hit[is_on_segment], fractions[is_on_segment], normals[is_on_segment]


def dot_rows(first: NDArray, second: NDArray) -> NDArray:
    return np.einsum("...i,...i->...", first, second)
