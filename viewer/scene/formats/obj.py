"""Builds objects and meshes from an OBJ file's statements."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.scene.data import Material, Mesh, SceneObject
from viewer.scene.formats.meshes import InvalidSceneFile, detect_colour_scale
from viewer.scene.formats.model import Model
from viewer.scene.formats.mtl import MaterialLibrary
from viewer.scene.formats.obj_parser import ObjData, parse_obj
from viewer.scene.formats.polygons import GREY_MATERIAL, WHITE_MATERIAL, Surface, merge_surfaces, triangulate_polygons
from viewer.scene.formats.source import Source
from viewer.scene.formats.textures import TextureLoader

UNLIT_WHITE_MATERIAL = replace(WHITE_MATERIAL, unlit=True)


def read_obj(source: Source, textures: TextureLoader) -> Model:
    data = parse_obj(source)
    parts = data.parts
    library = MaterialLibrary(source, textures, data.libraries, data.is_scan)
    materials = {name: library.build_material(name) for name in dict.fromkeys(part.material for part in parts)}
    undefined_names = [name for name, entry in materials.items() if name and name != "(null)" and not entry]
    if undefined_names and library.is_complete:
        source.log_warning(f"no MTL file defines {', '.join(undefined_names[:5])}, so grey is used.")

    part_surfaces = defaultdict(list)
    for part_index, surface in _build_surfaces(data):
        part_surfaces[part_index].append(surface)
    meshes: dict[tuple[str, ...], list[Mesh]] = defaultdict(list)
    for part_index, part in enumerate(parts):
        names = tuple(dict.fromkeys(filter(None, (part.name, part.group)))) or (source.path.stem,)
        surface = merge_surfaces(part_surfaces.pop(part_index))
        meshes[names].append(_build_part_mesh(names[-1], surface, materials[part.material], library.is_scan))
    return Model([SceneObject(names[-1], np.eye(4), tuple(group), names[:-1]) for names, group in meshes.items()])


def _build_part_mesh(name: str, surface: Surface, entry: tuple[Material, np.ndarray] | None, is_scan: bool) -> Mesh:
    """`entry` is the result of `MaterialLibrary.build_material`."""
    if entry is None:
        if surface.colours is None:
            return surface.to_mesh(name, GREY_MATERIAL)
        return surface.to_mesh(name, UNLIT_WHITE_MATERIAL if is_scan else WHITE_MATERIAL)
    material, (scale, offset) = entry
    # Only a texture or vertex colours can hold baked lighting. Some exporters also write `illum 0` for solid colours.
    if material.unlit and not material.colour_texture and surface.colours is None:
        material = replace(material, unlit=False)
    return replace(surface, uvs=None if surface.uvs is None else surface.uvs * scale + offset).to_mesh(name, material)


def _build_surfaces(data: ObjData) -> Iterator[tuple[int, Surface]]:
    """Yields (part index, surface) for each face layout that a part uses."""
    colours = None if data.colours is None else data.colours / detect_colour_scale(data.colours)
    for layout, faces in data.faces.items():
        corners = faces.corners.reshape(-1, 3)
        if not 0 <= corners[:, 0].min() <= corners[:, 0].max() < len(data.positions):
            raise InvalidSceneFile("a face refers to a vertex that does not exist")
        vertices, indices = _merge_corners(corners)
        positions = data.positions.take(vertices[:, 0], 0)
        uvs = _gather_rows(data.uvs, vertices[:, 1])
        if layout.has_uvs and uvs is None and len(data.uvs):
            raise InvalidSceneFile("a face refers to a texture coordinate that does not exist")
        normals = _gather_rows(data.normals, vertices[:, 2])  # None if any is missing, so they are computed
        triangles = triangulate_polygons(positions, indices.reshape(-1, layout.corner_count))
        surface = Surface(positions, triangles, normals, uvs, None if colours is None else colours[vertices[:, 0]])
        if np.ptp(faces.part_indices):
            yield from surface.split_by_label(np.repeat(faces.part_indices, layout.corner_count - 2))
        else:
            yield int(faces.part_indices[0]), surface


def _merge_corners(corners: NDArray) -> tuple[NDArray, NDArray]:
    """Returns the distinct rows of `corners` (n, 3), ordered by position index, and each corner's index among them."""
    keys = corners[:, 0]
    if keys.max() < len(keys):
        # Usually a position always has the same UV and normal, which needs no sort.
        is_used = np.zeros(keys.max() + 1, bool)
        is_used[keys] = True
        indices = (np.cumsum(is_used) - 1)[keys]
        representatives = np.empty(np.count_nonzero(is_used), np.intp)
        representatives[indices] = np.arange(len(keys))
        vertices = corners.take(representatives, 0)
        if np.array_equal(vertices.take(indices, 0), corners):
            return vertices, indices
    order = np.lexsort(corners.T[::-1])
    ordered = corners.take(order, 0)
    is_first = np.append(True, (ordered[1:] != ordered[:-1]).any(1))
    indices = np.empty(len(keys), np.intp)
    indices[order] = np.cumsum(is_first) - 1
    return ordered[is_first], indices


def _gather_rows(values: NDArray, indices: NDArray) -> NDArray | None:
    """Returns `values[indices]`, or None if any index is out of range."""
    return values.take(indices, 0) if 0 <= indices.min() <= indices.max() < len(values) else None
