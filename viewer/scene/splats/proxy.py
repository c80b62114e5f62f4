"""Builds the proxy mesh of a scan, which gives it depth, collision and surfaces for the brush and for touch."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.scene.clusters import split_large_meshes
from viewer.scene.data import Material, Mesh, SceneObject
from viewer.scene.formats.meshes import decode_srgb
from viewer.scene.framing import GROUND_NAME
from viewer.scene.splats.data import Splats
from viewer.scene.splats.ground import Ground, fit_ground
from viewer.scene.splats.sampling import compute_lengths
from viewer.scene.splats.voxels import KEY_STEPS, Voxels, accumulate_voxels, compute_cell_growth, compute_group_means

MAX_PROXY_TRIANGLES = 200_000  # besides the ground's
_FINEST_CELL_M = 0.03
_SURVEY_CELL_M = 0.08  # for the ground, and for a first estimate of the triangle count
_FLOOR_SPLAT_HEIGHT_M = 0.03
_SOLID_COVERAGE = 0.3
_GROUND_THICKNESS_CELLS = 1.5
_MIN_GROUND_THICKNESS_M = 0.1
_SMOOTHING_WEIGHTS = (0.6, -0.55) * 4  # alternate signs preserve the volume (Taubin, 1995)
_CENTROID_WEIGHT = 0.85  # how far a vertex moves from its cell's corner to the splats; 1 would shrink silhouettes
_MIN_PART_VERTEX_COUNT = 24  # a smaller island is a floater
# A low, small part is noise of the floor.
_MAX_NOISE_HEIGHT_M = 0.28
_MAX_NOISE_VERTEX_COUNT = 2500
_MAX_PART_COUNT = 64
_ENCLOSURE_FRACTION = 0.75  # of the directions above the start
_ENCLOSURE_RADIUS_M = 15.0
_MATERIAL = Material(unlit=True)


class Proxy(NamedTuple):
    objects: list[SceneObject]  # the scan's separate parts, then the ground
    ground: Ground
    enclosure_colour: tuple[float, float, float] | None  # the mean colour of a closed room's upper half


def build_proxy(splats: Splats) -> Proxy:
    """`splats` are in world space. The cells grow until the mesh fits MAX_PROXY_TRIANGLES."""
    survey = accumulate_voxels(splats, _SURVEY_CELL_M)
    ground = fit_ground(survey, float(np.median(compute_lengths(splats.positions))))
    # A floor's splats may be upright discs, which are only ever seen from above.
    heights_m = splats.positions[:, 1] - ground.sample_heights(splats.positions)
    splats = splats.select_rows(
        np.flatnonzero(heights_m > _FLOOR_SPLAT_HEIGHT_M * compute_cell_growth(splats.positions))
    )
    solid, corner_keys = _find_solid_cells(survey, ground)
    while True:
        excess = 2 * len(corner_keys) / MAX_PROXY_TRIANGLES
        cell_m = max(1.04 * solid.cell_m * excess**0.45, _FINEST_CELL_M)
        solid, corner_keys = _find_solid_cells(accumulate_voxels(splats, cell_m), ground)
        if 2 * len(corner_keys) <= MAX_PROXY_TRIANGLES:
            break
    parts = _split_parts(*_build_surface_net(solid, corner_keys), ground) if len(corner_keys) else []
    ground_positions, ground_triangles = ground.build_surface()
    ground_colours = np.broadcast_to(ground.colour, ground_positions.shape)
    objects = [SceneObject(f"part {index}", np.eye(4), (mesh,)) for index, mesh in enumerate(parts, 1)]
    objects.append(
        SceneObject(GROUND_NAME, np.eye(4), (_create_mesh(ground_positions, ground_colours, ground_triangles),))
    )
    return Proxy(split_large_meshes(objects), ground, _find_enclosure_colour(solid))


def _find_solid_cells(voxels: Voxels, ground: Ground) -> tuple[Voxels, NDArray[np.int64]]:
    """Returns the solid cells above the floor, and their boundary quads."""
    solid = _fill_gaps(_fill_gaps(_remove_floor(voxels.select_rows(voxels.coverages >= _SOLID_COVERAGE), ground)))
    return solid, _find_boundary_quads(solid)


def _remove_floor(voxels: Voxels, ground: Ground) -> Voxels:
    """The smooth ground replaces the floor's cells, except under walls and legs, which must reach it."""
    cell_heights_m = voxels.cell_m * compute_cell_growth(voxels.centroids)
    heights_m = voxels.centroids[:, 1] - ground.sample_heights(voxels.centroids)
    is_kept = heights_m > np.maximum(_GROUND_THICKNESS_CELLS * cell_heights_m, _MIN_GROUND_THICKNESS_M)
    raised = voxels.select_rows(is_kept)
    if not len(raised.keys):
        return raised
    for cell_count in range(1, 2 + math.ceil(_MIN_GROUND_THICKNESS_M / voxels.cell_m)):
        is_kept = is_kept | raised.contains_keys(voxels.keys + cell_count * KEY_STEPS[1])
    return voxels.select_rows(is_kept)


def _fill_gaps(voxels: Voxels) -> Voxels:
    """Adds each empty cell that lies between two solid ones."""
    if not len(voxels.keys):
        return voxels
    pairs = []
    for step in KEY_STEPS:
        firsts = np.flatnonzero(
            voxels.contains_keys(voxels.keys + 2 * step) & ~voxels.contains_keys(voxels.keys + step)
        )
        pairs.append([firsts, np.searchsorted(voxels.keys, voxels.keys[firsts] + 2 * step)])
    # A solid cell is paired with itself, so that each cell is the mean of a pair.
    indices = np.hstack([np.tile(np.arange(len(voxels.keys)), (2, 1)), *pairs])
    keys, unique_indices = np.unique(voxels.keys[indices].sum(axis=0) // 2, return_index=True)
    first, second = indices[:, unique_indices]
    coverages, centroids, colours = (
        (values[first] + values[second]) / 2 for values in (voxels.coverages, voxels.centroids, voxels.colours)
    )
    return Voxels(voxels.cell_m, keys, coverages, centroids, colours)


def _find_boundary_quads(voxels: Voxels) -> NDArray[np.int64]:
    """Returns the (N, 4) corner keys of the faces between solid and empty cells, anticlockwise from outside."""
    if not len(voxels.keys):
        return np.zeros((0, 4), np.int64)
    quads = []
    for axis in range(3):
        step, first, second = np.roll(KEY_STEPS, -axis)
        corners = np.array([0, first, first + second, second])
        quads.append(voxels.keys[~voxels.contains_keys(voxels.keys + step), None] + step + corners)
        quads.append(voxels.keys[~voxels.contains_keys(voxels.keys - step), None] + corners[::-1])
    return np.concatenate(quads)


def _build_surface_net(voxels: Voxels, corner_keys: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Returns positions, colours and triangles: a surface net (Gibson, 1998), drawn towards the splats."""
    vertex_keys, quads = np.unique(corner_keys, return_inverse=True)
    neighbour_keys = vertex_keys - (np.array(list(np.ndindex(2, 2, 2))) @ KEY_STEPS)[:, None]
    is_solid = voxels.contains_keys(neighbour_keys)
    vertex_indices = is_solid.nonzero()[1]
    voxel_indices = np.searchsorted(voxels.keys, neighbour_keys[is_solid])
    centroids, colours = (
        compute_group_means(values[voxel_indices], vertex_indices, len(vertex_keys), voxels.coverages[voxel_indices])
        for values in (voxels.centroids, voxels.colours)
    )
    corners = voxels.compute_corner_positions(vertex_keys)
    quads = quads.reshape(-1, 4)
    positions = corners + _CENTROID_WEIGHT * (centroids - corners)
    # The steps between cells would be drawn as creases by the shape cues.
    neighbours = np.roll(quads, 1, axis=1).ravel()
    for weight in _SMOOTHING_WEIGHTS:
        positions += weight * (compute_group_means(positions[neighbours], quads.ravel(), len(positions)) - positions)
    return positions, colours, quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def _split_parts(positions: NDArray, colours: NDArray, triangles: NDArray, ground: Ground) -> list[Mesh]:
    """Returns the largest connected parts, each with the small ones that are nearest to it, and without floaters."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    edges = triangles[:, :2].ravel(), triangles[:, 1:].ravel()
    _, labels = connected_components(coo_array((np.ones(len(edges[0])), edges), (len(positions),) * 2), directed=False)
    sizes = np.bincount(labels)
    largest = np.argsort(-sizes, kind="stable")[:_MAX_PART_COUNT]
    largest = largest[sizes[largest] >= sizes.max() / _MAX_PART_COUNT]
    anchors = np.flatnonzero(np.isin(labels, largest))[::7]
    first_vertices = np.unique(labels, return_index=True)[1]
    owners = labels[anchors[KDTree(positions[anchors]).query(positions[first_vertices])[1]]]
    owners[largest] = largest
    owners[sizes < min(_MIN_PART_VERTEX_COUNT, sizes.max())] = -1
    is_tall = positions[:, 1] - ground.sample_heights(positions) > _MAX_NOISE_HEIGHT_M
    owners[(np.bincount(labels, is_tall) == 0) & (sizes < min(_MAX_NOISE_VERTEX_COUNT, sizes.max()))] = -1
    triangle_owners = owners[labels[triangles[:, 0]]]
    meshes = []
    for label in largest[np.isin(largest, owners)]:
        vertex_indices, part_triangles = np.unique(triangles[triangle_owners == label], return_inverse=True)
        meshes.append(_create_mesh(positions[vertex_indices], colours[vertex_indices], part_triangles.reshape(-1, 3)))
    return meshes


def _create_mesh(positions: NDArray, colours: NDArray, triangles: NDArray) -> Mesh:
    """The mesh is unlit, so its normals are unused."""
    zeros = np.zeros((len(positions), 4), np.float32)
    linear_colours = decode_srgb(np.column_stack([colours, np.ones(len(colours))]))
    return Mesh(
        positions.astype(np.float32), zeros[:, :3], zeros, linear_colours, triangles.astype(np.uint32), _MATERIAL
    )


def _find_enclosure_colour(voxels: Voxels) -> tuple[float, float, float] | None:
    offsets = voxels.centroids - (0, 1.6, 0)
    distances_m = compute_lengths(offsets)
    is_above = (offsets[:, 1] > 0) & (distances_m < _ENCLOSURE_RADIUS_M)
    x, y, z = offsets[is_above].T
    counts = np.histogram2d(np.arctan2(x, z), y / distances_m[is_above], (24, 8), ((-np.pi, np.pi), (0, 1)))[0]
    if (counts > 2).mean() < _ENCLOSURE_FRACTION:
        return None
    red, green, blue = voxels.colours[is_above].mean(axis=0).tolist()
    return red, green, blue
