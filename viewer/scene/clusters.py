"""Splits large meshes into compact clusters, so that frustum culling can skip the parts of a scan outside a view."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.scene.data import Mesh, SceneObject

MAX_CLUSTER_TRIANGLES = 16_384
_SAMPLE_COUNT = 512  # triangles from which a split plane is chosen


def split_large_meshes(objects: list[SceneObject]) -> list[SceneObject]:
    """The clusters of a mesh are consecutive meshes of its object, with its material.

    A mesh stays whole if it is instanced or animated, or if it is blended, where the order of triangles is visible.
    """
    instance_counts = Counter(mesh for scene_object in objects for mesh in scene_object.meshes)
    clusters = {
        mesh: tuple(_split_mesh(mesh))
        for mesh, instance_count in instance_counts.items()
        if len(mesh.triangles) > MAX_CLUSTER_TRIANGLES
        and instance_count == 1
        and not mesh.skinning
        and mesh.material.alpha_mode != "BLEND"
    }
    return [
        replace(item, meshes=tuple(cluster for mesh in item.meshes for cluster in clusters.get(mesh, (mesh,))))
        if any(mesh in clusters for mesh in item.meshes)
        else item
        for item in objects
    ]


def _split_mesh(mesh: Mesh) -> Iterator[Mesh]:
    first_corners = np.ascontiguousarray(mesh.positions.take(mesh.triangles[:, 0], 0).T)
    new_indices = np.empty(len(mesh.positions), np.uint32)
    leaves = _partition_points(first_corners, np.arange(len(mesh.triangles)))
    for cluster_index, triangle_indices in enumerate(leaves):
        corners = mesh.triangles.take(triangle_indices, 0).ravel().astype(np.intp)
        corner_indices = np.arange(len(corners))
        new_indices[corners] = corner_indices  # one corner of each vertex keeps its index, which avoids a sort
        vertices = corners[new_indices[corners] == corner_indices]
        new_indices[vertices] = corner_indices[: len(vertices)]
        yield replace(
            mesh,
            positions=mesh.positions.take(vertices, 0),
            normals=mesh.normals.take(vertices, 0),
            uvs=mesh.uvs.take(vertices, 0),
            colours=mesh.colours.take(vertices, 0),
            triangles=new_indices[corners].reshape(-1, 3),
            cluster_index=cluster_index,
        )


def _partition_points(points: NDArray, indices: NDArray) -> Iterator[NDArray]:
    """Yields the leaves of a k-d tree over `indices` of the (3, n) `points`. Each leaf keeps their order."""
    if len(indices) <= MAX_CLUSTER_TRIANGLES:
        yield indices
        return
    sample = points[:, indices[np.random.default_rng(0).integers(len(indices), size=_SAMPLE_COUNT)]]
    axis = np.ptp(sample, axis=1).argmax()
    is_below = points[axis].take(indices) < np.median(sample[axis])
    if not 0.1 < is_below.mean() < 0.9:  # many points coincide
        is_below = np.arange(len(indices)) < len(indices) // 2
    yield from _partition_points(points, indices[is_below])
    yield from _partition_points(points, indices[~is_below])
