"""Reads PLY meshes with numpy. trimesh maps their textures incorrectly, and does not support mixed polygon sizes."""

import re
import struct
import unicodedata
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.scene.data import SceneObject
from viewer.scene.formats import limits
from viewer.scene.formats.meshes import InvalidSceneFile, detect_colour_scale
from viewer.scene.formats.model import Model
from viewer.scene.formats.polygons import GREY_MATERIAL, WHITE_MATERIAL, Surface, merge_surfaces, triangulate_polygons
from viewer.scene.formats.scans import has_scanner_comment
from viewer.scene.formats.source import Source
from viewer.scene.formats.splat_ply import Columns, decode_ply_splats, has_splat_properties
from viewer.scene.formats.splat_values import HARMONICS_FEATURE, check_splat_count, convert_point_cloud
from viewer.scene.formats.text import decode_text, replace_decimal_commas
from viewer.scene.formats.textures import TextureLoader
from viewer.scene.splats.data import Splats

UV_NAMES = [("s", "t"), ("u", "v"), ("texture_u", "texture_v")]
COLOUR_NAMES = [("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue")]
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}


def read_ply(source: Source, textures: TextureLoader) -> Model:
    header_bytes = source.read_header()
    binary_header = re.match(rb"(?ms).*?^\s*format\s+binary.*?end_header[ \t]*\r?\n", header_bytes)
    header, terminator, _ = decode_text(binary_header[0] if binary_header else header_bytes).partition("end_header")
    if not terminator or not header.lstrip().startswith("ply"):
        raise InvalidSceneFile("it has no PLY header")
    header = re.sub(r"(?m)^[^\S\n]+", "", header)
    counts = {name: int(count) for name, count in re.findall(r"^element\s+(\w+)\s+(\d+)", header, re.MULTILINE)}
    if not counts.get("face"):
        if counts.get("tristrips"):
            raise UserError("it has triangle strips in place of faces. Export it as a triangle mesh.")
        if not (has_splat_properties(header) or re.search(r"(?m)^property.*red\b", header)):
            raise UserError("it is a point cloud without colours. Export it with colours, or as a triangle mesh.")
        check_splat_count(counts["vertex"])
        return Model([], splats=_decode_points(source, header, _read_body(source, header, binary_header, counts)))
    limits.check_limit(counts["face"], limits.MAX_TRIANGLES, "faces")
    limits.check_limit(counts["vertex"], limits.MAX_VERTICES, "vertices")
    file_textures = [
        textures.get_texture(textures.reserve_pixels(name, name, partial(source.read_reference, name)))
        for name in re.findall(r"^comment\s+TextureFile\s+(.*\S)", header, re.MULTILINE | re.IGNORECASE)
    ]

    elements = _read_body(source, header, binary_header, counts)
    (vertices,) = elements["vertex"]
    key = "vertex_indices" if "vertex_indices" in elements["face"][0] else "vertex_index"
    groups = [(faces[key].astype(np.int64), faces) for faces in elements["face"] if faces[key].shape[1] >= 3]
    triangle_count = sum(len(corners) * (corners.shape[1] - 2) for corners, _ in groups)
    limits.check_limit(triangle_count, limits.MAX_TRIANGLES, "triangles")
    surfaces_by_texture = defaultdict(list)
    for corners, faces in groups:
        texture_indices = np.repeat(faces.get("texnumber", np.zeros(len(corners), int)).ravel(), corners.shape[1] - 2)
        for texture_index, surface in _build_surface(vertices, corners, faces).split_by_label(texture_indices):
            surfaces_by_texture[texture_index].append(surface)

    meshes = []
    for texture_index, surfaces in surfaces_by_texture.items():
        surface = merge_surfaces(surfaces)
        material = GREY_MATERIAL if surface.colours is None else WHITE_MATERIAL
        if surface.uvs is not None and 0 <= texture_index < len(file_textures) and file_textures[texture_index]:
            # Scanners store the same colours twice, and their product would be too dark.
            surface = replace(surface, colours=None)
            material = replace(WHITE_MATERIAL, colour_texture=file_textures[texture_index])
        if material is not GREY_MATERIAL and has_scanner_comment(header):
            material = replace(material, unlit=True)
        meshes.append(surface.to_mesh(source.path.stem, material))
    item = SceneObject(source.path.stem, np.eye(4), tuple(meshes))
    return Model([item], up_axis="z" if "Created in Blender" in header else "y")


def _decode_points(source: Source, header: str, elements: dict[str, list[Columns]]) -> Splats:
    (vertices,) = elements["vertex"]
    if has_splat_properties(header):
        if "f_rest_0" in header:
            source.ignored_features.add(HARMONICS_FEATURE)
        return decode_ply_splats(header, vertices, (elements.get("chunk") or [{}])[0])
    if (colours := _read_colours(vertices)) is None:
        raise InvalidSceneFile("its points lack a colour channel")
    splats = convert_point_cloud(np.column_stack([vertices[axis] for axis in "xyz"]), colours)
    return replace(splats, expected_up=(0.0, 0.0, 1.0))


def _read_body(
    source: Source, header: str, binary_header: re.Match[bytes] | None, counts: dict[str, int]
) -> dict[str, list[Columns]]:
    if not binary_header:
        return _read_elements(header, _parse_text_body(source, sum(counts.values())), "")
    body = memoryview(source.read_bytes(source.path))[binary_header.end() :]
    return _read_elements(header, body, ">" if "big_endian" in header else "<")


def _parse_text_body(source: Source, row_count: int) -> bytes:
    """Returns the numbers in the first `row_count` rows after the header, packed as float64."""
    body = replace_decimal_commas(source.read_text(source.path).partition("end_header")[2])
    body = re.sub(r"\n\s*\n", "\n", unicodedata.normalize("NFKC", body).strip())
    if invalid_character := re.search(r"[^-+.\s0-9a-zA-Z]", body):
        row = body[body.rfind("\n", 0, invalid_character.start()) + 1 :].partition("\n")[0]
        raise InvalidSceneFile(f"`{row:.60}` needs numbers separated by spaces, such as 0.5")
    return np.fromstring(" ".join(body.split("\n", row_count)[:row_count]), sep=" ").tobytes()


def _read_elements(header: str, body: bytes | memoryview, byte_order: Any) -> dict[str, list[Columns]]:
    """Returns each element's records, grouped by their list lengths. An empty `byte_order` means float64 text data."""
    elements = {}
    offset = 0
    for name, count, declarations in re.findall(r"(?ms)^element\s+(\w+)\s+(\d+)(.*?)(?=^element|\Z)", header):
        properties = [line.split()[1:] for line in declarations.splitlines() if line.startswith("property")]
        types = {
            tokens[-1]: [np.dtype(TYPES.get(token, token)) for token in tokens[:-1] if token != "list"]
            for tokens in properties
        }
        stored_types = {
            key: [dtype.newbyteorder(byte_order) if byte_order else np.dtype(float) for dtype in types[key]]
            for key in types
        }
        groups, offset = _read_records(body, offset, int(count), stored_types) if int(count) else ([], offset)
        # Text may have more precision than its declared type.
        elements[name] = [
            {key: group[key].astype(float if key in ("x", "y", "z") else types[key][-1], copy=False) for key in types}
            for group in groups
        ]
    if not byte_order and offset < len(body):
        raise InvalidSceneFile("its rows contain more values than its header declares")
    return elements


def _read_records(
    body: bytes | memoryview, offset: int, count: int, types: dict[str, list[np.dtype]]
) -> tuple[list[NDArray], int]:
    """Returns `count` records, grouped by their list lengths, and the offset of their end.

    `types` maps each property to [value type], or for a list to [length type, value type].
    """
    field_formats = [
        (struct.Struct(_get_struct_format(dtypes[0])) if dtypes[1:] else None, dtypes[-1].itemsize)
        for dtypes in types.values()
    ]

    def measure_record(offset: int) -> tuple[tuple[int, ...], int]:
        """Returns the value count of each property, and the offset of the next record."""
        lengths = []
        for prefix, size in field_formats:
            lengths.append(
                int(prefix.unpack_from(body, offset)[0]) if prefix and offset + prefix.size <= len(body) else 1
            )
            offset += (prefix.size if prefix else 0) + lengths[-1] * size
        if offset > len(body) or min(lengths) < 0:
            raise InvalidSceneFile("it is truncated")
        return tuple(lengths), offset

    def build_record_dtype(lengths: tuple[int, ...]) -> np.dtype:
        fields: list[Any] = []
        for (key, dtypes), length in zip(types.items(), lengths, strict=True):
            fields += [(f"{key} length", dtypes[0]), (key, dtypes[1], (length,))] if dtypes[1:] else [(key, dtypes[0])]
        return np.dtype(fields)

    first_dtype = build_record_dtype(measure_record(offset)[0])
    if (end := offset + count * first_dtype.itemsize) <= len(body):
        records = np.frombuffer(body, first_dtype, count, offset)
        if not any(np.ptp(records[f"{key} length"]) for key in types if types[key][1:]):
            return [records], end
    if not any(dtypes[1:] for dtypes in types.values()):
        raise InvalidSceneFile("it is truncated")
    groups = defaultdict(list)
    for _ in range(count):
        lengths, end = measure_record(offset)
        groups[lengths].append(body[offset:end])
        offset = end
    return [np.frombuffer(b"".join(group), build_record_dtype(lengths)) for lengths, group in groups.items()], offset


def _get_struct_format(dtype: np.dtype) -> str:
    return dtype.byteorder.replace("|", "=") + dtype.char


def _stack_columns(columns: Columns, *name_sets: tuple[str, ...]) -> NDArray | None:
    names = next((names for names in name_sets if columns.keys() >= set(names)), None)
    return None if names is None else np.column_stack([columns[name] for name in names])


def _read_colours(columns: Columns) -> NDArray | None:
    colours = _stack_columns(columns, *COLOUR_NAMES)
    return None if colours is None else colours / np.float32(detect_colour_scale(colours))


def _build_surface(vertices: Columns, corners: NDArray, faces: Columns) -> Surface:
    positions = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    normals = _stack_columns(vertices, ("nx", "ny", "nz"))
    uvs = _stack_columns(vertices, *UV_NAMES)
    colours = _read_colours(vertices)
    surface = Surface(positions, triangulate_polygons(positions, corners), normals, uvs, colours)
    face_colours = _read_colours(faces) if colours is None else None
    has_corner_uvs = "texcoord" in faces and faces["texcoord"].size == 2 * corners.size
    if face_colours is None and not has_corner_uvs:
        return surface
    # Values that belong to a face or its corners need a vertex for each corner.
    vertex_indices = corners.ravel()
    normals, uvs, colours = (None if array is None else array[vertex_indices] for array in (normals, uvs, colours))
    return Surface(
        positions[vertex_indices],
        triangulate_polygons(positions[vertex_indices], np.arange(corners.size).reshape(corners.shape)),
        normals,
        faces["texcoord"].reshape(-1, 2) if has_corner_uvs else uvs,
        colours if face_colours is None else np.repeat(face_colours, corners.shape[1], axis=0),
    )
