"""Reads Niantic's SPZ splats: versions 2 and 3, which are one gzip stream, and 4, which has Zstandard streams."""

import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import zstandard
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.scene.formats.meshes import InvalidSceneFile
from viewer.scene.formats.model import Model
from viewer.scene.formats.source import Source
from viewer.scene.formats.splat_values import (
    HARMONICS_FEATURE,
    build_splats,
    check_splat_count,
    decode_base_colours,
    decode_smallest_three,
    unpack_bit_fields,
)
from viewer.scene.formats.textures import TextureLoader
from viewer.scene.splats.data import Splats

_HEADER = struct.Struct("<4sIIBBBB")
_STREAM_HEADER_BYTES = 32  # in version 4, where extension records follow it
_ANTIALIASED_FLAG = 1
_COLOUR_SCALE = 0.15
_AXES_EXTENSION = 0xADBE0003
# The directions of x, y and z for each value of that extension, from 1.
_AXIS_NAMES = ["LDB", "RDB", "LUB", "RUB", "LDF", "RDF", "LUF", "RUF"]
_AXIS_NAMES += ["LFD", "RFD", "LFU", "RFU", "LBD", "RBD", "LBU", "RBU"]
_DIRECTIONS = {"R": (1, 0, 0), "L": (-1, 0, 0), "U": (0, 1, 0), "D": (0, -1, 0), "B": (0, 0, 1), "F": (0, 0, -1)}


def read_spz(source: Source, textures: TextureLoader) -> Model:
    return Model([], splats=decode_spz(source.read_bytes(source.path), source))


def decode_spz(data: bytes, source: Source) -> Splats:
    """Decompresses only as many bytes as the header declares."""
    try:
        stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(b"\x1f\x8b") else io.BytesIO(data)
        header = _read_exactly(stream.read, _HEADER.size)
        magic, version, count, sh_degree, fraction_bits, flags, stream_count = _HEADER.unpack(header)
        if magic != b"NGSP":
            raise InvalidSceneFile("it has no SPZ header")
        if version not in (2, 3, 4):
            raise UserError(f"it is SPZ version {version}, and the viewer reads 2 to 4. Export it as PLY.")
        check_splat_count(count)
        widths = 9, 1, 3, 3, 3 if version == 2 else 4
        has_streams = version == 4 and isinstance(stream, io.BytesIO)
        readers = list(_open_streams(data, stream_count)) if has_streams else [stream.read] * len(widths)
        attributes = [
            np.frombuffer(_read_exactly(readers[index], count * width), np.uint8).reshape(count, width)
            for index, width in enumerate(widths)
        ]
    except EOFError as error:
        raise InvalidSceneFile("it is truncated") from error
    except (gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
        raise InvalidSceneFile(f"it cannot be decompressed ({error})") from error
    if sh_degree:
        source.ignored_features.add(HARMONICS_FEATURE)
    splats = _decode_attributes(attributes, fraction_bits)
    if has_streams and (matrix := _read_axes_extension(data)) is not None:
        splats = splats.transform_by(matrix)
    return replace(splats, is_antialiased=bool(flags & _ANTIALIASED_FLAG), expected_up=(0.0, 1.0, 0.0))


def _read_exactly(read_bytes: Callable[[int], bytes], size: int) -> bytes:
    if len(data := read_bytes(size)) < size:
        raise EOFError
    return data


def _get_table_offset(data: bytes) -> int:
    if len(data) < _STREAM_HEADER_BYTES:
        raise EOFError
    return int(struct.unpack_from("<I", data, _HEADER.size)[0])


def _open_streams(data: bytes, stream_count: int) -> Iterator[Callable[[int], bytes]]:
    """Yields the `read` method of each attribute's stream."""
    table_offset = _get_table_offset(data)
    offset = table_offset + 16 * stream_count
    if offset > len(data):
        raise EOFError
    for compressed_size, _ in struct.iter_unpack("<QQ", data[table_offset:offset]):
        if offset + compressed_size > len(data):
            raise EOFError
        yield zstandard.ZstdDecompressor().stream_reader(memoryview(data)[offset : offset + compressed_size]).read
        offset += compressed_size


def _read_axes_extension(data: bytes) -> NDArray | None:
    """Returns the matrix from the axes that the file names to right, up, back; or None if it names none."""
    offset = _STREAM_HEADER_BYTES
    while offset + 12 <= _get_table_offset(data):
        record_type, size, value = struct.unpack_from("<III", data, offset)
        if record_type == _AXES_EXTENSION and 1 <= value <= len(_AXIS_NAMES):
            matrix = np.eye(4)
            matrix[:3, :3] = np.transpose([_DIRECTIONS[letter] for letter in _AXIS_NAMES[value - 1]])
            return matrix
        offset += 8 + size
    return None


def _decode_attributes(attributes: list[NDArray], fraction_bits: int) -> Splats:
    position_bytes, alphas, colours, scales, rotation_bytes = attributes
    padded = np.pad(position_bytes.reshape(-1, 3), ((0, 0), (1, 0)))  # 24-bit integers, shifted left by 8 bits
    positions = padded.view("<i4").reshape(-1, 3).astype(np.float32) * 2.0 ** -(8 + fraction_bits)
    if rotation_bytes.shape[1] == 3:
        rotations = decode_smallest_three(rotation_bytes / np.float32(127.5) - 1, np.full(len(alphas), 3))
    else:
        words = rotation_bytes.view("<u4").ravel()
        fields = unpack_bit_fields(words, 10, 10, 10)  # a sign bit and a magnitude each
        magnitudes = (fields & 511).astype(np.float32) * (0.5**0.5 / 511)
        rotations = decode_smallest_three(np.where(fields & 512, -magnitudes, magnitudes), words >> 30)
    return build_splats(
        positions,
        np.exp(scales / np.float32(16) - 10),
        rotations,
        decode_base_colours((colours / np.float32(255) - 0.5) / _COLOUR_SCALE),
        alphas[:, 0] / np.float32(255),
    )
