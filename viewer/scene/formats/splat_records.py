"""Reads `.splat` files, which have no header and 32 bytes for each splat."""

import numpy as np

from viewer.scene.formats.meshes import InvalidSceneFile
from viewer.scene.formats.model import Model
from viewer.scene.formats.source import Source
from viewer.scene.formats.splat_values import WXYZ_TO_XYZW, build_splats, check_splat_count
from viewer.scene.formats.textures import TextureLoader

_RECORD = np.dtype([("position", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 4), ("rotation", "u1", 4)])


def read_splat_records(source: Source, textures: TextureLoader) -> Model:
    count, remainder = divmod(source.path.stat().st_size, _RECORD.itemsize)
    if remainder:
        raise InvalidSceneFile(f"it is truncated: its size is not a multiple of {_RECORD.itemsize} bytes")
    check_splat_count(count)
    records = np.frombuffer(source.read_bytes(source.path), _RECORD)
    colours = records["colour"] / np.float32(255)
    rotations = records["rotation"][:, WXYZ_TO_XYZW] - np.float32(128)
    return Model(
        [], splats=build_splats(records["position"], records["scale"], rotations, colours[:, :3], colours[:, 3])
    )
