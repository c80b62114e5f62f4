"""Generates splat scans from meshes, and writes splats in each file format."""

import gzip
import io
import json
import struct
import zipfile

import numpy as np
import trimesh
import zstandard
from PIL import Image
from scipy.spatial.transform import Rotation

from viewer.scene.formats.source import Source
from viewer.scene.load import READERS
from viewer.scene.splats.data import Splats, concatenate_splats

SH_DEGREE_0 = 0.28209479177387814
UPSIDE_DOWN = np.diag([1.0, -1, -1, 1])
ROOM_SIZE = np.array([5.0, 2.6, 4.0])
# The centre, extents and colour of each piece.
FURNITURE = [
    ((-1.5, 0.3, -0.9), (2.0, 0.6, 1.6), (0.8, 0.2, 0.2)),
    ((1.9, 0.4, -1.6), (1.2, 0.8, 0.8), (0.2, 0.3, 0.8)),
    ((2.2, 0.5, 1.4), (0.6, 1.0, 1.2), (0.2, 0.7, 0.3)),
]


def create_random_splats(count, seed=0, spread=1.0, scale=0.05):
    rng = np.random.default_rng(seed)
    return Splats(
        np.float32(rng.uniform(-spread, spread, (count, 3))),
        np.float32(scale * np.exp(rng.uniform(-1.5, 1, (count, 3)))),
        np.float32(Rotation.random(count, rng).as_quat()),
        np.float32(rng.uniform(0, 1, (count, 3))),
        np.float32(rng.uniform(0.1, 0.99, count)),
    )


def convert_mesh(mesh, face_colours, spacing, seed=0):
    """Covers `mesh` as a trainer does: with translucent, elongated discs that are slightly off the surface."""
    rng = np.random.default_rng(seed)
    count = max(int(mesh.area / spacing**2), 1)
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=seed)
    normals = mesh.face_normals[faces] + rng.normal(0, 0.03, (count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    tangents = np.cross(normals, rng.normal(size=(count, 3)))
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    rotations = Rotation.from_matrix(np.stack([tangents, np.cross(normals, tangents), normals], axis=2))
    return Splats(
        np.float32(points + normals * rng.normal(0, 0.005, (count, 1))),
        np.float32(spacing * np.exp(rng.normal(0, 0.2, (count, 3))) * (1.2, 0.8, 0.02)),
        np.float32(rotations.as_quat()),
        np.float32(np.broadcast_to(face_colours, (len(mesh.faces), 3))[faces] * rng.normal(1, 0.02, (count, 1))),
        np.float32(rng.uniform(0.4, 0.95, count)),
    )


def create_room_scan(has_walls=True):
    """A furnished room in metres, with Y up and its floor at 0. Its plain walls have few, large splats."""
    shell = trimesh.creation.box(ROOM_SIZE).apply_translation((0, ROOM_SIZE[1] / 2, 0))
    is_floor = shell.face_normals[:, 1] < -0.5
    parts = [convert_mesh(shell.submesh([is_floor], append=True), (0.5, 0.4, 0.3), 0.06)]
    if has_walls:
        parts.append(convert_mesh(shell.submesh([~is_floor], append=True), (0.85, 0.85, 0.8), 0.15))
    for centre, extents, colour in FURNITURE:
        box = trimesh.creation.box(extents).apply_translation(centre)
        parts.append(convert_mesh(box.submesh([box.face_normals[:, 1] > -0.5], append=True), colour, 0.05))
    return concatenate_splats(parts)


def encode_ply(**elements):
    """Each element maps its properties' names to columns."""
    type_names = {"f4": "float", "f8": "double", "u4": "uint", "u1": "uchar"}
    lines = ["ply", "format binary_little_endian 1.0"]
    body = b""
    for name, columns in elements.items():
        records = np.rec.fromarrays(list(columns.values()), names=list(columns))
        lines.append(f"element {name} {len(records)}")
        lines += [f"property {type_names[column.dtype.str[1:]]} {key}" for key, column in columns.items()]
        body += records.tobytes()
    return "\n".join([*lines, "end_header\n"]).encode() + body


def name_columns(prefix, suffixes, values):
    return {prefix + suffix: column for suffix, column in zip(suffixes, values.T, strict=True)}


def encode_plain_ply(splats):
    with np.errstate(divide="ignore"):
        columns = name_columns("", "xyz", splats.positions) | name_columns("scale_", "012", np.log(splats.scales))
        columns |= name_columns("f_dc_", "012", (splats.colours - 0.5) / SH_DEGREE_0)
        columns["opacity"] = np.log(splats.opacities / (1 - splats.opacities))
    return encode_ply(vertex=columns | name_columns("rot_", "1230", 3 * splats.rotations))


def quantise(fractions, maximum):
    return np.clip(np.round(fractions * np.asarray(maximum)), 0, maximum).astype(np.uint32)


def drop_largest(quaternions):
    """Returns each largest component's index, and the others in -1..1, with the sign that makes it positive."""
    largest = np.abs(quaternions).argmax(1)
    signed = quaternions * np.sign(quaternions[np.arange(len(quaternions)), largest])[:, None]
    return np.uint32(largest), signed[np.arange(4) != largest[:, None]].reshape(-1, 3) * 2**0.5


def encode_compressed_ply(splats):
    chunks = {}
    vertices = {}
    starts = np.arange(0, len(splats), 256)
    chunk_indices = np.arange(len(splats)) // 256
    for name, prefix, values in [("position", "", splats.positions), ("scale", "scale_", np.log(splats.scales))]:
        low = np.minimum.reduceat(values, starts)
        high = np.maximum.reduceat(values, starts) + np.float32(1e-3)
        chunks |= name_columns(f"min_{prefix}", "xyz", low) | name_columns(f"max_{prefix}", "xyz", high)
        fields = quantise((values - low[chunk_indices]) / (high - low)[chunk_indices], [2047, 1023, 2047])
        vertices[f"packed_{name}"] = fields @ np.uint32([1 << 21, 1 << 11, 1])
    largest, others = drop_largest(np.roll(splats.rotations, 1, axis=1))
    vertices["packed_rotation"] = largest << 30 | quantise(others / 2 + 0.5, 1023) @ np.uint32([1 << 20, 1 << 10, 1])
    colours = quantise(np.column_stack([splats.colours, splats.opacities]), 255)
    vertices["packed_color"] = colours @ np.uint32([1 << 24, 1 << 16, 1 << 8, 1])
    return encode_ply(chunk=chunks, vertex=vertices)


def encode_splat_records(splats):
    colours = quantise(np.column_stack([splats.colours, splats.opacities]), 255)
    rotations = quantise((np.roll(splats.rotations, 1, axis=1) + 1) * 128 / 255, 255)
    floats = np.hstack([splats.positions, splats.scales]).astype("<f4").view(np.uint8)
    return np.hstack([floats, colours, rotations]).astype(np.uint8).tobytes()


def encode_spz(splats, version, extension=b""):
    positions = np.ascontiguousarray(np.round(splats.positions * 4096), "<i4").view(np.uint8).reshape(-1, 4)[:, :3]
    if version == 2:
        rotations = quantise(splats.rotations[:, :3] * np.sign(splats.rotations[:, 3:]) / 2 + 0.5, 255)
    else:
        largest, others = drop_largest(splats.rotations)
        fields = quantise(np.abs(others), 511) + np.uint32(512 * (others < 0))
        rotations = (largest << 30 | fields @ np.uint32([1 << 20, 1 << 10, 1])).astype("<u4").view(np.uint8)
    colours = quantise((splats.colours - 0.5) / SH_DEGREE_0 * 0.15 + 0.5, 255)
    scales = quantise((np.log(splats.scales) + 10) * 16 / 255, 255)
    arrays = positions, quantise(splats.opacities, 255), colours, scales, rotations
    streams = [array.astype(np.uint8).tobytes() for array in arrays]
    header = struct.pack("<4sIIBBB", b"NGSP", version, len(splats), 0, 12, 2 * bool(extension))
    if version < 4:
        return gzip.compress(header + b"\0" + b"".join(streams))
    packed = list(map(zstandard.compress, streams))
    table = b"".join(struct.pack("<QQ", len(small), len(large)) for small, large in zip(packed, streams, strict=True))
    return header + struct.pack("<BI12x", 5, 32 + len(extension)) + extension + table + b"".join(packed)


def encode_sog_files(splats, version=2):
    """Returns the content of each file, by name."""
    files = {}

    def add_image(name, *columns):
        texels = np.column_stack([*columns, np.full(len(splats), 255)])[:, :4].astype(np.uint8)
        pixels = np.pad(texels, ((0, -len(texels) % 16), (0, 0))).reshape(-1, 16, 4)
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "WEBP", lossless=True, exact=True, method=0)
        files[f"{name}.webp"] = buffer.getvalue()
        return f"{name}.webp"

    def describe_range(values, axis):
        low = values.min(axis)
        high = values.max(axis) + 1e-3
        is_codebook = axis is None
        entry = {"codebook": np.linspace(low, high, 256)} if is_codebook else {"mins": low, "maxs": high}
        return (values - low) / (high - low), entry

    fractions, means = describe_range(np.sign(splats.positions) * np.log1p(np.abs(splats.positions)), 0)
    words = quantise(fractions, 65535)
    means["files"] = [add_image("means_l", words & 255), add_image("means_u", words >> 8)]
    largest, others = drop_largest(np.roll(splats.rotations, 1, axis=1))
    quats = {"files": [add_image("quats", quantise(others / 2 + 0.5, 255), 252 + largest)]}
    fractions, scales = describe_range(np.log(splats.scales), 0 if version == 1 else None)
    scales["files"] = [add_image("scales", quantise(fractions, 255))]
    coefficients = (splats.colours - 0.5) / SH_DEGREE_0
    metadata = {"means": means, "quats": quats, "scales": scales}
    if version == 1:
        logits = np.log(splats.opacities / (1 - splats.opacities))
        fractions, colours = describe_range(np.column_stack([coefficients, logits]), 0)
        means["shape"] = [len(splats), 3]
    else:
        fractions, colours = describe_range(coefficients, None)
        fractions = np.column_stack([fractions, splats.opacities])
        metadata |= {"version": version, "count": len(splats)}
    metadata["sh0"] = colours | {"files": [add_image("sh0", quantise(fractions, 255))]}
    return files | {"meta.json": json.dumps(metadata, default=np.ndarray.tolist).encode()}


def encode_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encode_glb(splats, node=None, is_draft=False):
    prefix = "_" if is_draft else "KHR_gaussian_splatting:"
    arrays = {"POSITION": splats.positions, f"{prefix}SCALE": splats.scales, f"{prefix}ROTATION": splats.rotations}
    if is_draft:
        arrays["COLOR_0"] = np.column_stack([splats.colours, splats.opacities])
    else:
        arrays[f"{prefix}OPACITY"] = splats.opacities[:, None]
        arrays[f"{prefix}SH_DEGREE_0_COEF_0"] = (splats.colours - 0.5) / SH_DEGREE_0
    body = b""
    views = []
    accessors = []
    for array in arrays.values():
        accessor_type = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}[array.shape[1]]
        accessors.append({"bufferView": len(views), "componentType": 5126, "count": len(array), "type": accessor_type})
        views.append({"buffer": 0, "byteOffset": len(body), "byteLength": 4 * array.size})
        body += array.astype("<f4").tobytes()
    attributes = {name: index for index, name in enumerate(arrays)}
    tree = {
        "asset": {"version": "2.0"},
        "extensionsUsed": ["KHR_gaussian_splatting"],
        "nodes": [{"mesh": 0} | (node or {})],
        "meshes": [
            {"primitives": [{"mode": 0, "attributes": attributes, "extensions": {"KHR_gaussian_splatting": {}}}]}
        ],
        "buffers": [{"byteLength": len(body)}],
        "bufferViews": views,
        "accessors": accessors,
    }
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(body), len(text), b"JSON")
    return header + text + struct.pack("<I4s", len(body), b"BIN\0") + body


ENCODERS = {
    "plain.ply": encode_plain_ply,
    "packed.compressed.ply": encode_compressed_ply,
    "records.splat": encode_splat_records,
    "version-2.spz": lambda splats: encode_spz(splats, 2),
    "version-3.spz": lambda splats: encode_spz(splats, 3),
    "version-4.spz": lambda splats: encode_spz(splats, 4),
    "version-1.sog": lambda splats: encode_zip(encode_sog_files(splats, 1)),
    "version-2.sog": lambda splats: encode_zip(encode_sog_files(splats)),
    "current.glb": encode_glb,
    "draft.glb": lambda splats: encode_glb(splats, is_draft=True),
}


def write_scan(path, splats):
    path.write_bytes(encode_plain_ply(splats))
    return str(path)


def read_splats(path, content=None):
    if content is not None:
        path.write_bytes(content)
    return READERS[path.suffix](Source(path), None).splats
