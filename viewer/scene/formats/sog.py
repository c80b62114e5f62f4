"""Reads PlayCanvas's SOG splats, versions 1 and 2: WebP images with a `meta.json`, loose or in a `.sog` archive.

A `lod-meta.json` lists several such sets, which hold a tree of regions at several levels of detail.
"""

import io
import json
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from viewer.core.errors import UserError
from viewer.scene.formats import limits
from viewer.scene.formats.meshes import InvalidSceneFile
from viewer.scene.formats.model import Model
from viewer.scene.formats.source import Source
from viewer.scene.formats.splat_values import (
    HARMONICS_FEATURE,
    WXYZ_TO_XYZW,
    build_splats,
    check_splat_count,
    decode_base_colours,
    decode_logits,
    decode_smallest_three,
)
from viewer.scene.formats.text import decode_text
from viewer.scene.formats.textures import TextureLoader
from viewer.scene.splats.data import Splats, concatenate_splats

SOG_INDEX_NAMES = ("lod-meta.json", "meta.json")  # in order of preference
_MAX_PADDING_PIXELS = 1 << 16  # an image may have twice as many pixels as splats, and this many more
_MAX_MEMBER_BYTES = 8 * limits.MAX_FILE_SPLATS

Json = dict[str, Any]


class _SogSet(NamedTuple):
    metadata: Json
    read_file: Callable[[str], bytes]  # by a name in `metadata`

    @property
    def splat_count(self) -> int:
        return int(self.metadata["count"] if "count" in self.metadata else self.metadata["means"]["shape"][0])


def is_sog_index(path: Path) -> bool:
    """Checks the file's name and its first keys. An unreadable file counts, so that loading reports the cause."""
    if path.name not in SOG_INDEX_NAMES:
        return False
    try:
        with path.open("rb") as file:
            return bool(re.search(r'"(means|sh0|quats|lodLevels|filenames)"', decode_text(file.read(65_536))))
    except OSError:
        return True


def read_sog(source: Source, textures: TextureLoader) -> Model:
    try:
        sog = _open_set(source, source.path)
        if "tree" in sog.metadata:
            return Model([], splats=_read_levels(source, sog.metadata))
        return Model([], splats=_decode_set(source, sog, slice(None)))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InvalidSceneFile(f"its archive is truncated or unreadable ({error})") from error


def _open_set(source: Source, path: Path) -> _SogSet:
    if path.suffix.lower() != ".sog":
        return _SogSet(json.loads(source.read_text(path)), partial(source.read_reference, directory=path.parent))
    archive = zipfile.ZipFile(io.BytesIO(source.read_bytes(path)))
    members = {PurePosixPath(member.filename).name: member for member in archive.infolist()}

    def read_member(name: str) -> bytes:
        member = members[name]
        # Other methods have no output limit.
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UserError("it is encrypted or uses an unsupported compression method. Export it again.")
        limits.check_limit(member.file_size, _MAX_MEMBER_BYTES, f"bytes in {name}")
        with archive.open(member) as file:
            return file.read(member.file_size)

    return _SogSet(json.loads(decode_text(read_member("meta.json"))), read_member)


def _iter_leaves(node: Json) -> Iterator[dict[int, Json]]:
    """Yields each region's rows, by level of detail. Level 0 is the finest."""
    if node.get("lods"):
        yield {int(level): rows for level, rows in node["lods"].items()}
    for child in node.get("children", []):
        yield from _iter_leaves(child)


def _read_levels(source: Source, index: Json) -> Splats:
    """Reads the finest level that fits the splat budget, or else the coarsest."""
    leaves = list(_iter_leaves(index["tree"]))
    levels = sorted({level for leaf in leaves for level in leaf})
    counts = {level: sum(leaf[level]["count"] for leaf in leaves if level in leaf) for level in levels}
    check_splat_count(min(counts.values(), default=0))
    level = next((level for level in levels if counts[level] <= limits.MAX_SPLATS), levels[-1])
    if level != levels[0]:
        source.log_info(f"showing level of detail {level}, since the budget is {limits.MAX_SPLATS:,} splats.")
    rows_by_name = defaultdict(list)
    for rows in (leaf[level] for leaf in leaves if level in leaf):
        check_splat_count(rows["count"] + 1)
        rows_by_name[index["filenames"][rows["file"]]].append(rows["offset"] + np.arange(rows["count"]))
    selections: dict[str, NDArray | slice] = {name: np.concatenate(rows) for name, rows in rows_by_name.items()}
    if index.get("environment"):
        selections[index["environment"]] = slice(None)
    return concatenate_splats(
        [
            _decode_set(source, _open_set(source, source.resolve_reference(name)), rows)
            for name, rows in selections.items()
        ]
    )


def _decode_set(source: Source, sog: _SogSet, rows: NDArray | slice) -> Splats:
    metadata = sog.metadata
    if (version := metadata.get("version", 1)) not in (1, 2):
        raise UserError(f"it is SOG version {version}, and the viewer reads 1 and 2. Export it as PLY.")
    check_splat_count(sog.splat_count)
    if "shN" in metadata:
        source.ignored_features.add(HARMONICS_FEATURE)

    def read_texels(attribute: str, file_index: int = 0) -> NDArray[np.uint8]:
        return _read_image(sog, metadata[attribute]["files"][file_index])[rows]

    def apply_range(attribute: str, fractions: NDArray) -> NDArray[np.float32]:
        low, high = (np.array(metadata[attribute][bound], np.float32) for bound in ("mins", "maxs"))
        return low + fractions * (high - low)

    logarithms = apply_range("means", (read_texels("means", 1) * np.float32(256) + read_texels("means"))[:, :3] / 65535)
    positions = np.sign(logarithms) * np.expm1(np.abs(logarithms))
    rotation_texels = read_texels("quats")
    components = (rotation_texels[:, :3] / np.float32(255) - 0.5) * 2**0.5
    rotations = decode_smallest_three(components, rotation_texels[:, 3] & 3)[:, WXYZ_TO_XYZW]
    scale_texels = read_texels("scales")[:, :3]
    colour_texels = read_texels("sh0")
    if version == 1:
        log_scales = apply_range("scales", scale_texels / np.float32(255))
        values = apply_range("sh0", colour_texels / np.float32(255))
        coefficients = values[:, :3]
        opacities = decode_logits(values[:, 3])
    else:
        log_scales = np.array(metadata["scales"]["codebook"], np.float32)[scale_texels]
        coefficients = np.array(metadata["sh0"]["codebook"], np.float32)[colour_texels[:, :3]]
        opacities = colour_texels[:, 3] / np.float32(255)
    return build_splats(positions, np.exp(log_scales), rotations, decode_base_colours(coefficients), opacities)


def _read_image(sog: _SogSet, name: str) -> NDArray[np.uint8]:
    """Returns one RGBA texel for each splat. The image's size is checked before it is decoded."""
    count = sog.splat_count
    data = sog.read_file(name)
    try:
        with Image.open(io.BytesIO(data), formats=("WEBP", "PNG")) as image:
            if not count <= image.width * image.height <= 2 * count + _MAX_PADDING_PIXELS:
                raise InvalidSceneFile(f"{name} is {image.width}x{image.height}, which does not fit {count:,} splats")
            return np.asarray(image.convert("RGBA")).reshape(-1, 4)[:count]
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InvalidSceneFile(f"{name} is truncated or is not a valid WebP image") from error
