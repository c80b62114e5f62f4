"""Triangulates polygons and builds Meshes. trimesh always uses a triangle fan, which is wrong for concave polygons."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viewer.scene.data import Material, Mesh
from viewer.scene.formats import limits
from viewer.scene.formats.meshes import build_mesh, check_indices, decode_srgb

# OBJ, PLY and STL do not specify face culling, and other viewers draw both sides.
GREY_MATERIAL = Material(colour=(0.6, 0.6, 0.6, 1.0), double_sided=True)
WHITE_MATERIAL = Material(double_sided=True)


@dataclass(frozen=True)
class Surface:
    positions: NDArray
    triangles: NDArray
    normals: NDArray | None = None
    uvs: NDArray | None = None
    colours: NDArray | None = None  # sRGB, 0 to 1

    def to_mesh(self, name: str, material: Material) -> Mesh:
        colours = None if self.colours is None else decode_srgb(self.colours)
        return build_mesh(
            name,
            self.positions,
            self.triangles,
            material,
            normals=self.normals,
            uvs=self.uvs,
            colours=colours,
            smooth=True,
        )

    def split_by_label(self, labels: NDArray) -> Iterator[tuple[int, "Surface"]]:
        """Yields (label, surface) for each distinct value in the per-triangle `labels`, without unused vertices."""
        order = np.argsort(labels, kind="stable")
        values, starts = np.unique(labels[order], return_index=True)
        for label, rows in zip(values.tolist(), np.split(order, starts[1:]), strict=True):
            used_vertices, triangles = np.unique(self.triangles[rows], return_inverse=True)
            attributes = (
                None if array is None else array[used_vertices] for array in (self.normals, self.uvs, self.colours)
            )
            yield label, Surface(self.positions[used_vertices], triangles.reshape(-1, 3), *attributes)


def merge_surfaces(surfaces: list[Surface]) -> Surface:
    """Concatenates `surfaces`. An attribute that only some of them have gets a default value on the others."""
    if len(surfaces) == 1:
        return surfaces[0]
    vertex_counts = [len(surface.positions) for surface in surfaces]

    def concatenate_attribute(arrays: list[NDArray | None], default: float) -> NDArray | None:
        width = next((array.shape[1] for array in arrays if array is not None), 0)
        filled = [
            np.full((count, width), default) if array is None else array
            for array, count in zip(arrays, vertex_counts, strict=True)
        ]
        return np.concatenate(filled) if width else None

    return Surface(
        np.concatenate([surface.positions for surface in surfaces]),
        np.concatenate(
            [
                surface.triangles + offset
                for surface, offset in zip(surfaces, np.cumsum([0, *vertex_counts]), strict=False)
            ]
        ),
        concatenate_attribute([surface.normals for surface in surfaces], 0),
        concatenate_attribute([surface.uvs for surface in surfaces], 0),
        concatenate_attribute([surface.colours for surface in surfaces], 1),
    )


def triangulate_polygons(positions: NDArray, polygons: NDArray) -> NDArray:
    """Converts (n, k) vertex indices to (n * (k - 2), 3), preserving the order and winding of `polygons`."""
    check_indices("a face", polygons, len(positions))
    corner_count = polygons.shape[1]
    if corner_count == 3:
        return polygons
    points = positions[polygons] - positions[polygons[:, :1]]
    edges = np.roll(points, -1, axis=1) - points
    normals = np.cross(points, edges).sum(axis=1)
    turns = np.einsum("nkx,nx->nk", np.cross(np.roll(edges, 1, axis=1), edges), normals)
    is_reflex = turns < -1e-6 * np.abs(turns).max(axis=1, keepdims=True)
    # A fan is correct for a convex polygon, and for one with a single reflex corner if it starts there.
    fan = np.column_stack([np.zeros(corner_count - 2, int), np.arange(1, corner_count - 1), np.arange(2, corner_count)])
    corner_indices = (fan + is_reflex.argmax(axis=1)[:, None, None]) % corner_count
    for row in np.flatnonzero(is_reflex.sum(axis=1) > 1):
        limits.check_limit(
            corner_count, limits.MAX_CONCAVE_CORNERS, "corners on a concave face", "Export it triangulated."
        )
        axis = np.abs(normals[row]).argmax()
        x = points[row, :, (axis + 1) % 3]
        y = points[row, :, (axis + 2) % 3] * np.sign(normals[row, axis])
        corner_indices[row] = _clip_ears(x + 1j * y)
    return np.take_along_axis(polygons, corner_indices.reshape(len(polygons), -1), axis=1).reshape(-1, 3)


def _clip_ears(outline: NDArray) -> list[tuple[int, int, int]]:
    """Triangulates `outline`, an anticlockwise polygon of complex points, by ear clipping."""
    remaining = list(range(len(outline)))
    triangles = []
    index = 0
    failure_count = 0
    while len(remaining) > 2:
        index %= len(remaining)
        ear = remaining[index - 1], remaining[index], remaining[(index + 1) % len(remaining)]
        a, b, c = outline[list(ear)]
        # A self-intersecting outline may have no ear. After a full pass without one, clip unconditionally.
        if failure_count > len(remaining) or (
            _compute_orientation(a, b, c) >= 0 and not _contains_any_point(a, b, c, outline[remaining])
        ):
            triangles.append(ear)
            del remaining[index]
            if failure_count <= len(remaining) + 1:
                failure_count = 0
        else:
            index += 1
            failure_count += 1
    return triangles


def _compute_orientation(a: NDArray, b: NDArray, c: NDArray) -> NDArray:
    """Returns twice the signed area of the triangle, which is positive if it is anticlockwise."""
    return ((b - a).conjugate() * (c - a)).imag


def _contains_any_point(a: NDArray, b: NDArray, c: NDArray, points: NDArray) -> bool:
    others = points[(points != a) & (points != b) & (points != c)]
    return bool(
        (
            (_compute_orientation(a, b, others) >= 0)
            & (_compute_orientation(b, c, others) >= 0)
            & (_compute_orientation(c, a, others) >= 0)
        ).any()
    )
