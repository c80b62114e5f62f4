"""A coarse CPU rasteriser, with which placement checks what a candidate viewpoint shows."""

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix
from viewer.scene.surfaces import Surfaces

# Tangents of half the horizontal and vertical field of view: the desktop window's, the narrowest of any display.
VIEW_TANGENTS = np.array([0.83, 0.47])
NO_TRIANGLE = -1
_RESOLUTION = np.array([64, 36])
_MAX_FRAGMENT_COUNT = 500_000


def rasterise_view(surfaces: Surfaces, surfaces_from_eye: Matrix) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Returns, for each pixel, the nearest triangle's index (or NO_TRIANGLE) and whether it is front-facing.

    Back faces of single-sided materials are culled, as on the GPU.
    """
    indices, triangles = surfaces.simplified_triangles
    eye_from_surfaces = np.linalg.inv(surfaces_from_eye)
    corners = (triangles.reshape(-1, 3) @ eye_from_surfaces[:3, :3].T + eye_from_surfaces[:3, 3]).reshape(-1, 3, 3)
    # Homogeneous pixel coordinates (x * depth, y * depth, depth) need no clipping against a near plane.
    corners[..., 2] *= -1
    corners[..., :2] = (corners[..., :2] / VIEW_TANGENTS + corners[..., 2:]) * _RESOLUTION / 2
    edges = np.cross(np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1))
    determinants = (edges[:, 0] * corners[:, 0]).sum(axis=1)
    is_drawn = (determinants > 0) | (surfaces.double_sided[indices] & (determinants < 0))

    triangle, pixels = _list_fragments(corners, is_drawn)
    rays = np.column_stack([pixels + 0.5, np.ones(len(pixels))])
    weights = np.einsum("nij,nj->ni", edges[triangle], rays) / determinants[triangle, None]
    covered = np.flatnonzero((weights >= 0).all(axis=1))
    nearest_first = covered[np.argsort(-weights[covered].sum(axis=1))]  # the weights sum to the inverse depth
    pixel_indices, first = np.unique(pixels[nearest_first] @ (1, _RESOLUTION[0]), return_index=True)
    visible = triangle[nearest_first[first]]

    triangle_indices = np.full(_RESOLUTION.prod(), NO_TRIANGLE)
    triangle_indices[pixel_indices] = indices[visible]
    is_front_facing = np.zeros(_RESOLUTION.prod(), bool)
    is_front_facing[pixel_indices] = determinants[visible] > 0
    return triangle_indices, is_front_facing


def _list_fragments(corners: NDArray, is_drawn: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """Returns the triangle index and the (x, y) of each pixel in each drawn triangle's screen bounds."""
    scaled_pixels = corners[..., :2]
    depths = corners[..., 2:]
    is_outside = ((scaled_pixels < 0).all(axis=1) | (scaled_pixels > depths * _RESOLUTION).all(axis=1)).any(axis=1)
    candidates = np.flatnonzero(is_drawn & ~is_outside & (depths > 0).any(axis=(1, 2)))
    projected = scaled_pixels[candidates] / np.maximum(depths[candidates], 1e-30)
    crosses_eye_plane = (depths[candidates] <= 0).any(axis=1)
    first = np.where(crosses_eye_plane, 0, np.ceil(projected.min(axis=1) - 0.5)).clip(0, _RESOLUTION).astype(int)
    end = np.where(crosses_eye_plane, np.inf, np.floor(projected.max(axis=1) + 0.5)).clip(0, _RESOLUTION).astype(int)
    spans = (end - first).clip(0)
    counts = spans.prod(axis=1)
    # Under extreme overdraw, the farthest triangles are dropped to bound the memory.
    nearest_first = np.argsort(np.abs(depths[candidates]).min(axis=(1, 2)))
    counts[nearest_first[counts[nearest_first].cumsum() > _MAX_FRAGMENT_COUNT]] = 0
    candidate_indices = np.repeat(np.arange(len(counts)), counts)
    offsets = np.arange(len(candidate_indices)) - (counts.cumsum() - counts)[candidate_indices]
    return candidates[candidate_indices], first[candidate_indices] + np.column_stack(
        np.divmod(offsets, spans[candidate_indices, 1])
    )
