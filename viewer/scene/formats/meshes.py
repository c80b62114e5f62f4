"""Validates a file's geometry and builds Meshes. Every reader uses it, so that no unchecked data reaches the GPU."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.scene.animation import SkinningVertexData
from viewer.scene.data import Material, Mesh, SceneObject
from viewer.scene.triangles import iter_chunks

# Larger than any scene in millimetres, and small enough that squared areas fit in float32.
MAX_COORDINATE = 1e9
CREASE_COSINE = np.cos(np.radians(30))
# Within this distance of the origin, float32 resolves 1e-4 units.
MAX_PRECISE_COORDINATE = 1000


class InvalidSceneFile(UserError):
    """The scene file violates its format. The argument is the cause."""

    def __str__(self) -> str:
        return f"it is damaged: {self.args[0]}. Export it again."


def build_mesh(
    name: str,
    positions: NDArray,
    triangles: NDArray,
    material: Material,
    *,
    normals: NDArray | None = None,
    uvs: NDArray | None = None,
    colours: NDArray | None = None,
    smooth: bool = False,
    skinning_data: SkinningVertexData | None = None,
) -> Mesh:
    """Returns a validated Mesh. `uvs` has two or four columns, and `colours` three or four.

    Missing normals are computed: flat, or with `smooth` interpolated except across creases. Positions keep their
    precision until `recentre_objects`.
    """
    vertex_count = len(positions)
    check_indices(name, triangles, vertex_count)
    for attribute_name, values, widths in [
        ("positions", positions, (3,)),
        ("normals", normals, (3,)),
        ("texture coordinates", uvs, (2, 4)),
        ("colours", colours, (3, 4)),
    ]:
        if values is not None and values.shape not in [(vertex_count, width) for width in widths]:
            raise InvalidSceneFile(f"the {attribute_name} of {name} do not match its {vertex_count:,} vertices")
    if not (np.abs(positions) < MAX_COORDINATE).all():
        raise InvalidSceneFile(f"{name} has non-finite vertices, or coordinates over {MAX_COORDINATE:g}")

    positions = np.ascontiguousarray(positions, np.result_type(positions, np.float32))
    normals = None if normals is None else normalise_rows(normals)
    source_indices: NDArray | slice = slice(None)
    if normals is None or not normals.any():
        source_indices, triangles, normals = _generate_normals(positions, triangles, smooth)
    elif (is_invalid := ~normals.any(axis=1)).any():
        face_normals = _compute_face_normals(positions, triangles)
        normals[is_invalid] = _compute_vertex_normals(triangles, face_normals, vertex_count)[is_invalid]
    normals[~normals.any(axis=1)] = (0, 1, 0)  # on degenerate triangles, where a shader would divide by zero

    all_uvs = np.zeros((len(normals), 4), np.float32)
    all_colours = np.ones((len(normals), 4), np.float32)
    # Exporters write NaN for texture coordinates that were never unwrapped. The mesh is still valid.
    if uvs is not None:
        finite_uvs = np.nan_to_num(uvs).clip(-MAX_COORDINATE, MAX_COORDINATE)
        all_uvs[:] = np.tile(finite_uvs[source_indices], 4 // uvs.shape[1])
    if colours is not None:
        all_colours[:, : colours.shape[1]] = np.nan_to_num(colours, nan=1).clip(0, 1)[source_indices]
    triangles = np.ascontiguousarray(triangles, np.uint32)
    if skinning_data is not None:
        skinning_data = replace(skinning_data, vertex_rows=skinning_data.vertex_rows[source_indices])
    return Mesh(positions[source_indices], normals, all_uvs, all_colours, triangles, material, skinning_data)


def recentre_objects(objects: list[SceneObject]) -> list[SceneObject]:
    """Converts positions to float32.

    A mesh far from the origin, as with geographic coordinates, would lose precision, so its offset is moved into the
    object's transform.
    """
    recentred: dict[tuple[Mesh, ...], tuple[NDArray, tuple[Mesh, ...]]] = {}
    for meshes in dict.fromkeys(item.meshes for item in objects):
        first_position = meshes[0].positions[0].tolist()
        is_far = max(map(abs, first_position)) > MAX_PRECISE_COORDINATE
        if is_far or any(mesh.positions.dtype != np.float32 for mesh in meshes):
            origin = np.round(first_position) if is_far else np.zeros(3)
            translation = np.eye(4)
            translation[:3, 3] = origin
            new_meshes = tuple(replace(mesh, positions=(mesh.positions - origin).astype(np.float32)) for mesh in meshes)
            recentred[meshes] = translation, new_meshes
    new_objects = []
    for item in objects:
        if item.meshes in recentred:
            translation, new_meshes = recentred[item.meshes]
            item = replace(item, rest_from_object=item.rest_from_object @ translation, meshes=new_meshes)
        new_objects.append(item)
    return new_objects


def check_indices(name: str, indices: NDArray, vertex_count: int) -> None:
    if indices.dtype.kind not in "iu" or (indices.size and not 0 <= indices.min() <= indices.max() < vertex_count):
        raise InvalidSceneFile(f"{name} refers to a vertex that does not exist")


def normalise_rows(vectors: NDArray) -> NDArray[np.float32]:
    """Returns `vectors` with unit-length rows. Rows whose length is zero or not finite become zero."""
    vectors = vectors.astype(np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return np.divide(
        vectors, lengths, out=np.zeros(vectors.shape, np.float32), where=(lengths > 0) & (lengths < np.inf)
    )


def detect_colour_scale(colours: NDArray) -> int:
    """Returns the full-scale value: 1, 255 or 65535. Some files use 0 to 255 where the format specifies 0 to 1."""
    maximum = np.fmax.reduce(colours, axis=None)
    return 65535 if maximum > 255 else 255 if maximum > 2 or colours.dtype.kind != "f" else 1


def decode_srgb(colours: NDArray) -> NDArray:
    """Converts sRGB `colours` in 0 to 1 to linear. A fourth column (alpha) is unchanged."""
    linear = np.array(colours, np.float32)
    rgb = linear[..., :3].clip(0, 1)
    linear[..., :3] = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return linear


def _compute_face_normals(positions: NDArray, triangles: NDArray) -> NDArray:
    normals = np.empty((len(triangles), 3), positions.dtype)
    for chunk in iter_chunks(len(triangles)):
        first, second, third = positions.take(triangles[chunk].T, 0)
        normals[chunk] = np.cross(second - first, third - first)
    return normals


def _compute_vertex_normals(triangles: NDArray, face_normals: NDArray, vertex_count: int) -> NDArray[np.float32]:
    corners = triangles.ravel().astype(np.intp)
    return normalise_rows(
        np.column_stack([np.bincount(corners, np.repeat(axis, 3), vertex_count) for axis in face_normals.T])
    )


def _generate_normals(
    positions: NDArray, triangles: NDArray, smooth: bool
) -> tuple[NDArray | slice, NDArray, NDArray[np.float32]]:
    """Splits vertices at creases. Returns each new vertex's old index, the new triangles and the normals."""
    area_normals = _compute_face_normals(positions, triangles)
    face_normals = normalise_rows(area_normals)
    if not smooth:
        unshared_triangles = np.arange(triangles.size, dtype=np.uint32).reshape(-1, 3)
        return triangles.ravel(), unshared_triangles, np.repeat(face_normals, 3, axis=0)
    smooth_normals = _compute_vertex_normals(triangles, area_normals, len(positions))
    is_on_crease = np.zeros(len(positions), bool)
    for chunk in iter_chunks(len(triangles)):
        cosines = np.einsum("tcx,tx->tc", smooth_normals.take(triangles[chunk], 0), face_normals[chunk])
        rows, corners = (cosines < CREASE_COSINE).nonzero()
        has_area = face_normals[chunk][rows].any(axis=1)
        is_on_crease[triangles[chunk][rows, corners][has_area]] = True
    if not is_on_crease.any():
        return slice(None), triangles, smooth_normals
    is_split = is_on_crease[triangles]
    new_triangles = triangles.astype(np.uint32)
    new_triangles[is_split] = len(positions) + np.arange(is_split.sum())
    source_indices = np.concatenate([np.arange(len(positions)), triangles[is_split]])
    return source_indices, new_triangles, np.concatenate([smooth_normals, face_normals[is_split.nonzero()[0]]])
