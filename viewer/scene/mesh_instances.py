"""A scene as flat arrays, for vectorised code. An instance is one mesh of one object."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix
from viewer.scene.data import Mesh, SceneObject

# A blended surface at least this opaque is solid: it has depth, an object id and a shadow, and can be stylized.
MIN_SOLID_ALPHA = 0.5


@dataclass(frozen=True)
class MeshInstances:
    meshes: list[Mesh]  # unique meshes
    mesh_index: NDArray[np.intp]  # for each instance, an index into `meshes`
    object_id: NDArray[np.intp]
    transform_index: NDArray[np.intp]
    is_backdrop: NDArray[np.bool_]
    is_skinned: NDArray[np.bool_]
    rest_from_mesh: Matrix
    boxes: NDArray  # (instances, 2, 3): minimum and maximum corners in rest space

    @classmethod
    def from_objects(cls, objects: Sequence[SceneObject]) -> "MeshInstances":
        mesh_indices: dict[Mesh, int] = {}
        rows = [
            (
                mesh_indices.setdefault(mesh, len(mesh_indices)),
                object_id,
                scene_object.transform_index,
                scene_object.is_backdrop,
                bool(scene_object.skin),
            )
            for object_id, scene_object in enumerate(objects)
            for mesh in scene_object.meshes
            if len(mesh.triangles)
        ]
        mesh_index, object_id, transform_index, is_backdrop, is_skinned = np.array(rows, np.intp).reshape(-1, 5).T
        rest_from_mesh = np.array([scene_object.rest_from_object for scene_object in objects], float)[object_id]
        columns = (np.ascontiguousarray(mesh.positions.T) for mesh in mesh_indices)  # numpy is slow across short rows
        boxes = np.array([(column.min(1), column.max(1)) for column in columns]).reshape(-1, 2, 3)
        rest_boxes = transform_boxes(rest_from_mesh, boxes[mesh_index])
        return cls(
            list(mesh_indices),
            mesh_index,
            object_id,
            transform_index,
            is_backdrop > 0,
            is_skinned > 0,
            rest_from_mesh,
            rest_boxes,
        )


def transform_boxes(transforms: NDArray, boxes: NDArray) -> NDArray:
    """Returns the axis-aligned bounds of (n, 2, 3) `boxes` after one transform, or one transform per box."""
    linear = transforms[..., :3, :3]
    centres = np.einsum("...ij,...j->...i", linear, (boxes[:, 0] + boxes[:, 1]) / 2) + transforms[..., :3, 3]
    half_extents = np.einsum("...ij,...j->...i", np.abs(linear), (boxes[:, 1] - boxes[:, 0]) / 2)
    return np.stack([centres - half_extents, centres + half_extents], 1)


def get_alpha_range(mesh: Mesh) -> tuple[float, float]:
    """Returns the minimum and maximum opacity of a blended mesh, or (1, 1) for any other."""
    material = mesh.material
    if material.alpha_mode != "BLEND":
        return 1.0, 1.0
    texels = material.colour_texture.pixels[..., 3] if material.colour_texture else np.array(255)
    low, high = (
        material.colour[3] * float(reducer(mesh.colours[:, 3])) * float(reducer(texels)) / 255
        for reducer in (np.min, np.max)
    )
    return low, high
