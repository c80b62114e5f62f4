"""Keeps the result of `load_scene` on disk: the meshes, decoded textures, placement and lighting.

An entry is one file for each scene path and set of options. It holds the digest of the code that loaded the scene,
the length of the JSON nodes, the nodes and arrays of `serialisation.py`, and a CRC-32 of all that.
"""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import viewer
from viewer.core.directories import get_cache_directory
from viewer.core.errors import UserError
from viewer.io.outputs import Outputs, compute_digest
from viewer.scene.data import Scene
from viewer.scene.files import list_shipped_scenes
from viewer.scene.formats.source import are_files_unchanged
from viewer.scene.load import load_scene
from viewer.scene.serialisation import ARRAY_ALIGNMENT_BYTES, SceneEncoder, decode_nodes

log = logging.getLogger(__name__)

MAX_CACHE_BYTES = 2_000_000_000
MAX_ENTRY_BYTES = MAX_CACHE_BYTES // 2
_LOADER_PACKAGES = ("core", "io", "scene")
_LENGTH_BYTES = 32  # with the code's digest, a multiple of the arrays' alignment
_CHECKSUM_BYTES = 4
_NODES_PER_LINE = 256  # one call of `json` for all nodes would hold the GIL for many frames
_writer = ThreadPoolExecutor(1, "stylevr-scene-cache")


def load_cached_scene(
    name: str, report_progress: Callable[[float], None] = lambda fraction: None, **options: Any
) -> Scene:
    """Returns `load_scene(name, **options)`, and logs the same messages. A new entry is written in the background."""
    key = name, list_shipped_scenes().get(name, Path(name)).absolute(), sorted(options.items())
    entry_path = get_cache_directory() / "opened-scenes" / compute_digest(ascii(key).encode())
    if scene := _read_entry(entry_path):
        for level, text in scene.load_messages:
            log.log(level, "%s", text)
        return scene
    scene = load_scene(name, report_progress=report_progress, **options)
    if not scene.equirect:  # a photo or video has no costly derived data
        _writer.submit(_store_entry, entry_path, scene)
    return scene


def wait_for_cache_writes() -> None:
    _writer.submit(lambda: None).result()


@cache
def _compute_code_digest() -> bytes:
    hasher = hashlib.sha256()
    for package in _LOADER_PACKAGES:
        for path in sorted(Path(viewer.__file__).with_name(package).rglob("*.py")):
            hasher.update(path.read_bytes())
    return hasher.digest()


def _read_entry(path: Path) -> Scene | None:
    """Returns None if the entry is missing, damaged or stale."""
    code_digest = _compute_code_digest()
    try:
        with path.open("rb") as file:
            if file.read(len(code_digest)) != code_digest:
                return None
            file.seek(0)
            content = np.fromfile(file, np.uint8)
        if zlib.crc32(content[:-_CHECKSUM_BYTES].data) != int.from_bytes(content[-_CHECKSUM_BYTES:]):
            return None
        nodes_start = len(code_digest) + _LENGTH_BYTES
        nodes_end = nodes_start + int.from_bytes(content[len(code_digest) : nodes_start])
        lines = content[nodes_start:nodes_end].tobytes().splitlines()
        scene: Scene = decode_nodes((node for line in lines for node in json.loads(line)), content[nodes_end:])
        if not are_files_unchanged(scene.files, scene.file_searches):
            return None
    except (OSError, MemoryError):
        return None
    with suppress(OSError):
        os.utime(path)  # the order of eviction
    return scene


def _store_entry(path: Path, scene: Scene) -> None:
    try:
        encoder = SceneEncoder()
        encoder.encode_value(scene)
        if encoder.byte_count <= MAX_ENTRY_BYTES:
            Outputs([path], overwrite=True).write_file(path, partial(_write_entry, encoder))
            _evict_entries(path.parent)
    except (UserError, OSError, TypeError, MemoryError) as error:
        log.debug("The scene %s is not cached: %s", scene.name, error)


def _write_entry(encoder: SceneEncoder, file: BinaryIO) -> None:
    checksum = 0

    def write_bytes(content: bytes | memoryview) -> None:
        nonlocal checksum
        checksum = zlib.crc32(content, checksum)
        file.write(content)

    starts = range(0, len(encoder.nodes), _NODES_PER_LINE)
    nodes = "\n".join(json.dumps(encoder.nodes[start : start + _NODES_PER_LINE]) for start in starts).encode()
    nodes += b" " * (-len(nodes) % ARRAY_ALIGNMENT_BYTES)
    write_bytes(_compute_code_digest() + len(nodes).to_bytes(_LENGTH_BYTES) + nodes)
    for array in encoder.arrays:
        write_bytes(array.ravel().view(np.uint8).data)
        write_bytes(bytes(-array.nbytes % ARRAY_ALIGNMENT_BYTES))
    file.write(checksum.to_bytes(_CHECKSUM_BYTES))


def _evict_entries(directory: Path) -> None:
    """Deletes the least recently used files until `directory` holds at most `MAX_CACHE_BYTES`."""
    statuses = {path: path.stat() for path in directory.iterdir()}
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
