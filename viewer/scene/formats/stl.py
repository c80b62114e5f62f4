"""Reads STL files, which store a single Z-up object for 3D printing or machining."""

import io
import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.scene.data import Mesh, SceneObject
from viewer.scene.formats import limits
from viewer.scene.formats.meshes import InvalidSceneFile, build_mesh
from viewer.scene.formats.model import Model
from viewer.scene.formats.polygons import GREY_MATERIAL
from viewer.scene.formats.source import Source
from viewer.scene.formats.text import decode_text, replace_decimal_commas
from viewer.scene.formats.textures import TextureLoader

HEADER_BYTES = 84
TRIANGLE_BYTES = 50
SOLID = re.compile(r"\n[^\S\n]*(end)?solid\b(.*)", re.IGNORECASE)
VERTEX = re.compile(r"vertex\s+(\S+\s+\S+\s+\S+)")

Solids = list[tuple[str, int]]  # the name and vertex count of each solid


def read_stl(source: Source, _textures: TextureLoader) -> Model:
    # Binary files may begin with "solid" too.
    is_text = re.search(r"(?is)solid.*(facet|endsolid)", decode_text(source.read_header(4096)))
    corners, solids = _read_text(source) if is_text else _read_binary(source)
    limits.check_limit(len(corners) // 3, limits.MAX_TRIANGLES, "triangles")
    combined_mesh = build_mesh(source.path.stem, corners, np.arange(len(corners)).reshape(-1, 3), GREY_MATERIAL)
    ends = np.cumsum([count for _, count in solids]).tolist()
    objects = [
        SceneObject(name or source.path.stem, np.eye(4), (_slice_mesh(combined_mesh, slice(end - count, end)),))
        for (name, count), end in zip(solids, ends, strict=True)
        if count
    ]
    return Model(objects, up_axis="z", is_always_object=True)


def _slice_mesh(mesh: Mesh, rows: slice) -> Mesh:
    """Returns the vertex range `rows` of `mesh`, whose triangles must share no vertices."""
    columns = {key: getattr(mesh, key)[rows] for key in ("positions", "normals", "uvs", "colours")}
    return replace(mesh, triangles=mesh.triangles[: (rows.stop - rows.start) // 3], **columns)


def _read_text(source: Source) -> tuple[NDArray, Solids]:
    """Parses ASCII STL. trimesh's parser is quadratic in the number of solids that share a name."""
    sections = SOLID.split("\n" + source.read_text(source.path))
    if len(sections) < 4 or not sections[-3]:
        raise InvalidSceneFile("it is truncated: endsolid is missing")
    limits.check_limit(len(sections) // 6, limits.MAX_OBJECTS, "objects")
    rows = []
    solids = []
    for name, body in zip(sections[2::3], sections[3::3], strict=True):
        vertices = VERTEX.findall(body := body.lower())
        if len(vertices) != 3 * body.count("endfacet"):
            raise InvalidSceneFile("a facet does not have three vertices")
        rows += vertices
        solids.append((name.strip(), len(vertices)))
    try:
        return np.array(replace_decimal_commas(" ".join(rows)).split(), float).reshape(-1, 3), solids
    except ValueError as error:
        raise InvalidSceneFile(
            f"a vertex needs three numbers separated by spaces, such as 0.5 ({error!s:.80})"
        ) from None


def _read_binary(source: Source) -> tuple[NDArray, Solids]:
    from trimesh.exchange.stl import load_stl_binary

    count = int.from_bytes(source.read_header(HEADER_BYTES)[-4:], "little")
    size = HEADER_BYTES + count * TRIANGLE_BYTES
    if source.path.stat().st_size < size:
        raise InvalidSceneFile(f"it is too short for the {count:,} triangles that it declares")
    limits.check_limit(count, limits.MAX_TRIANGLES, "triangles")
    if not count:
        return np.empty((0, 3)), []
    loaded = load_stl_binary(io.BytesIO(source.read_bytes(source.path)[:size]))
    if loaded["face_attributes"]["stl"].any():
        source.ignored_features.add("STL colours")
    return loaded["vertices"], [("", 3 * count)]
