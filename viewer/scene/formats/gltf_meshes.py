"""Converts glTF primitives to Meshes in the rest pose. An animated mesh also keeps its bind-pose vertex data."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix
from viewer.scene.animation import SkinningVertexData
from viewer.scene.data import Mesh
from viewer.scene.formats.gltf_document import Document, Json
from viewer.scene.formats.gltf_materials import MappedMaterial
from viewer.scene.formats.meshes import MAX_COORDINATE, InvalidSceneFile, build_mesh, check_indices, detect_colour_scale

TRIANGLES = 4
TRIANGLE_STRIP = 5
TRIANGLE_FAN = 6
USED_ATTRIBUTES = ("POSITION", "NORMAL", "TEXCOORD_", "COLOR_0", "JOINTS_", "WEIGHTS_")


def count_triangles(document: Document, primitive: Json) -> int:
    """Returns the triangle count from the accessor headers: 0 for points and lines."""
    mode = primitive.get("mode", TRIANGLES)
    positions = primitive["attributes"].get("POSITION")
    if mode not in (TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN) or positions is None:
        document.source.ignored_features.add("points and lines")
        return 0
    index_count = document.get_item("accessors", primitive.get("indices", positions))["count"]
    return max(0, index_count // 3 if mode == TRIANGLES else index_count - 2)


def get_primitive_accessors(primitive: Json, weights: Sequence[float], has_animated_weights: bool) -> Iterator[int]:
    targets = [target for target, _ in _get_active_targets(primitive, weights, has_animated_weights)]
    for attributes in [primitive["attributes"], *targets]:
        yield from (index for name, index in attributes.items() if name.startswith(USED_ATTRIBUTES))
    if "indices" in primitive:
        yield primitive["indices"]


def read_primitive(
    name: str,
    primitive: Json,
    arrays: dict[int, NDArray],
    mapped_material: MappedMaterial,
    weights: Sequence[float],
    joint_matrices: Matrix | None,
    is_animated: bool = False,
    has_animated_weights: bool = False,
) -> Mesh:
    """Returns the mesh of `primitive`, with its morph targets blended by `weights`.

    `joint_matrices` (n, 4, 4) transform a skinned mesh to file space. With `is_animated` the mesh includes skinning
    data, and with `has_animated_weights` that data includes the morph targets.
    """
    values = {key: arrays[index] for key, index in primitive["attributes"].items() if key.startswith(USED_ATTRIBUTES)}
    vertex_count = len(values["POSITION"])
    corners = arrays[primitive["indices"]].ravel() if "indices" in primitive else np.arange(vertex_count)
    used_vertices: NDArray | slice = slice(None)
    if len(corners) < vertex_count:  # some exporters give every primitive the whole scene's vertices
        check_indices(name, corners, vertex_count)
        used_vertices, corners = np.unique(corners, return_inverse=True)
        values = {key: array[used_vertices] for key, array in values.items()}
        vertex_count = len(used_vertices)
    unmorphed = dict(values)
    morphs = []
    for target, weight in _get_active_targets(primitive, weights, has_animated_weights):
        morphs.append({key: arrays[target[key]][used_vertices] for key in target.keys() & values.keys()})
        for key, delta in morphs[-1].items():
            values[key] = values[key] + weight * delta
    influences = None
    if joint_matrices is not None and "JOINTS_0" in values:
        influences = _read_influences(name, values, len(joint_matrices))
    skinning_data = None
    if is_animated and has_animated_weights:
        skinning_data = _build_skinning_data(name, unmorphed, influences, morphs)
    elif is_animated:
        skinning_data = _build_skinning_data(name, values, influences, [])
    if joint_matrices is not None and influences is not None:
        _apply_skinning(values, influences, joint_matrices)
    uvs = None
    if any(mapping.attribute in values for mapping in mapped_material.mappings):
        uv_sets = [
            mapping.transform_uvs(values.get(mapping.attribute, np.zeros((vertex_count, 2))))
            for mapping in mapped_material.mappings
        ]
        uvs = np.hstack(uv_sets)
    colours = values.get("COLOR_0") if mapped_material.uses_vertex_colours else None
    if colours is not None and (scale := detect_colour_scale(colours[:, :3])) > 1:
        colours = colours / [scale, scale, scale, detect_colour_scale(colours[:, -1])][: colours.shape[1]]
    return build_mesh(
        name,
        values["POSITION"],
        _assemble_triangles(corners, primitive.get("mode", TRIANGLES)),
        mapped_material.material,
        normals=values.get("NORMAL"),
        uvs=uvs,
        colours=colours,
        skinning_data=skinning_data,
    )


def _get_active_targets(
    primitive: Json, weights: Sequence[float], has_animated_weights: bool
) -> list[tuple[Json, float]]:
    pairs = zip(primitive.get("targets", []), weights, strict=False)
    return [(target, weight) for target, weight in pairs if weight or has_animated_weights]


def _assemble_triangles(corners: NDArray, mode: int) -> NDArray:
    if mode == TRIANGLES:
        return corners[: len(corners) // 3 * 3].reshape(-1, 3)
    # Importing trimesh takes a second, and few files have strips or fans.
    from trimesh.util import triangle_fans_to_faces, triangle_strips_to_faces

    return (triangle_strips_to_faces if mode == TRIANGLE_STRIP else triangle_fans_to_faces)([corners])


def _read_influences(name: str, values: dict[str, NDArray], joint_count: int) -> NDArray[np.float32]:
    """Returns (vertices, influences, 2): joint index and weight. A vertex's weights sum to 1, or are all 0."""
    keys = [key for key in values if key.startswith("JOINTS_")]
    weights = np.hstack([values[key.replace("JOINTS", "WEIGHTS")] for key in keys]).astype(np.float32)
    indices = np.where(weights > 0, np.hstack([values[key] for key in keys]), 0)
    check_indices(f"the skin of {name}", indices, joint_count)
    return np.stack([indices, weights / np.maximum(weights.sum(1, keepdims=True), 1e-30)], 2, dtype=np.float32)


def _apply_skinning(values: dict[str, NDArray], influences: NDArray, joint_matrices: Matrix) -> None:
    blended = np.zeros((len(influences), 3, 4), np.float32)
    for index, weight in influences.transpose(1, 2, 0):
        blended += joint_matrices[index.astype(np.intp), :3] * weight[:, None, None]
    blended[~influences[..., 1].any(1)] = np.eye(3, 4)
    values["POSITION"] = np.einsum("vij,vj->vi", blended[..., :3], values["POSITION"]) + blended[..., 3]
    if "NORMAL" in values:
        values["NORMAL"] = np.einsum("vij,vj->vi", blended[..., :3], values["NORMAL"])


def _build_skinning_data(
    name: str, values: dict[str, NDArray], skin_influences: NDArray | None, morphs: list[dict[str, NDArray]]
) -> SkinningVertexData:
    vertex_count = len(values["POSITION"])
    influences = np.zeros((vertex_count, 1, 2)) if skin_influences is None else skin_influences.copy()
    influences[~influences[..., 1].any(1), 0, 1] = 1  # binds unweighted vertices to the first joint
    base, *deltas = (
        np.hstack([attributes.get(key, np.zeros((vertex_count, 3))) for key in ("POSITION", "NORMAL")])
        for attributes in (values, *morphs)
    )
    rows = np.hstack([base, influences.reshape(vertex_count, -1), *deltas], dtype=np.float32, casting="unsafe")
    if rows.shape[1] != 6 * (1 + len(morphs)) + influences[0].size:
        raise InvalidSceneFile(f"the morph targets of {name} do not match its vertices")
    return SkinningVertexData(
        np.nan_to_num(rows).clip(-MAX_COORDINATE, MAX_COORDINATE), influences.shape[1], len(morphs)
    )
