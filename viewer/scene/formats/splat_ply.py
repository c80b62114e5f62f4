"""Decodes the elements of a PLY file without faces: splats, PlayCanvas's compressed splats, or coloured points."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.scene.formats.meshes import InvalidSceneFile
from viewer.scene.formats.splat_values import (
    WXYZ_TO_XYZW,
    build_splats,
    decode_base_colours,
    decode_logits,
    decode_smallest_three,
    unpack_bit_fields,
)
from viewer.scene.splats.data import Splats

Columns = dict[str, NDArray]

_CHUNK_SPLAT_COUNT = 256
_FLAT_SCALE_RATIO = 1e-3  # of a 2D splat's thickness to its width


def has_splat_properties(header: str) -> bool:
    return bool(re.search(r"(?m)^property\s+\w+\s+(rot_0|packed_rotation)\b", header))


def decode_ply_splats(header: str, vertices: Columns, chunks: Columns) -> Splats:
    splats = _decode_compressed(vertices, chunks) if "packed_rotation" in vertices else _decode_plain(vertices)
    return replace(splats, is_antialiased=bool(re.search(r"(?mi)^comment\s+antialiased(\s+(1|true))?\s*$", header)))


def _stack_properties(columns: Columns, prefix: str, suffixes: Iterable[str]) -> NDArray[np.float32]:
    return np.stack([columns[prefix + suffix] for suffix in suffixes], axis=1, dtype=np.float32)


def _decode_plain(vertices: Columns) -> Splats:
    scales = np.exp(_stack_properties(vertices, "scale_", "012" if "scale_2" in vertices else "01"))
    if scales.shape[1] == 2:
        scales = np.column_stack([scales, _FLAT_SCALE_RATIO * scales.min(axis=1)])
    return build_splats(
        np.column_stack([vertices[axis] for axis in "xyz"]),
        scales,
        _stack_properties(vertices, "rot_", "1230"),
        decode_base_colours(_stack_properties(vertices, "f_dc_", "012")),
        decode_logits(vertices["opacity"]),
    )


def _decode_compressed(vertices: Columns, chunks: Columns) -> Splats:
    """Each value is a fraction of a range that its chunk stores."""
    chunk_indices = np.arange(len(vertices["packed_position"])) // _CHUNK_SPLAT_COUNT
    if len(chunks["min_x"]) <= chunk_indices[-1]:
        raise InvalidSceneFile("it has too few chunks for its splats")

    def unpack_fractions(name: str, *widths: int) -> NDArray[np.float32]:
        return unpack_bit_fields(vertices[name], *widths).astype(np.float32) / (2 ** np.array(widths, np.float32) - 1)

    def apply_ranges(fractions: NDArray, prefix: str, suffixes: str) -> NDArray[np.float32]:
        low, high = (_stack_properties(chunks, f"{bound}_{prefix}", suffixes) for bound in ("min", "max"))
        return low[chunk_indices] + fractions * (high - low)[chunk_indices]

    colours = unpack_fractions("packed_color", 8, 8, 8, 8)
    components = (unpack_fractions("packed_rotation", 10, 10, 10) - 0.5) * 2**0.5
    return build_splats(
        apply_ranges(unpack_fractions("packed_position", 11, 10, 11), "", "xyz"),
        np.exp(apply_ranges(unpack_fractions("packed_scale", 11, 10, 11), "scale_", "xyz")),
        decode_smallest_three(components, vertices["packed_rotation"] >> 30)[:, WXYZ_TO_XYZW],
        apply_ranges(colours[:, :3], "", "rgb") if "min_r" in chunks else colours[:, :3],
        colours[:, 3],
    )
