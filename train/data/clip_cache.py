"""Caches rendered clips on disk, so that live training starts in seconds and does not compete for the GPU."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock

from train.data.clips import Clip, render_clips
from viewer.core.directories import get_cache_directory
from viewer.io.outputs import Outputs

log = logging.getLogger(__name__)

# The file's names for the fields of Clip, in order. Existing cache files use them.
_RECORD_FIELDS = ("pictures", "nearness", "movers", "rest_from_image")


def get_clip_cache_path() -> Path:
    return get_cache_directory() / "clips-2.npy"  # increment the version when the content of clips changes


def load_cached_clips(clip_count: int, view_count: int, side: int) -> list[Clip]:
    path = get_clip_cache_path()
    with FileLock(path.with_suffix(".lock")):
        try:
            records = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError):
            log.info("Rendering scenes to learn on. This is done once.")
            for outdated_path in path.parent.glob("clips-*.npy"):
                with suppress(OSError):  # another viewer may have it open
                    outdated_path.unlink()
            write_clip_cache(render_clips(clip_count, view_count, side, seed=0))
            records = np.load(path, mmap_mode="r")
    return [Clip(*(record[name] for name in _RECORD_FIELDS)) for record in records]


def write_clip_cache(clips: list[Clip]) -> None:
    """Pads each clip's matrices to the largest transform group count among `clips`."""
    max_group_count = max(clip.rest_from_image.shape[1] for clip in clips)
    records: list[tuple[np.ndarray, ...]] = []
    for clip in clips:
        padding = [(0, 0), (0, max_group_count - clip.rest_from_image.shape[1]), (0, 0), (0, 0)]
        matrices = np.pad(clip.rest_from_image, padding, "edge")
        records.append((clip.images, clip.inverse_depth, clip.transform_indices, matrices))
    record_dtype = [(name, array.dtype, array.shape) for name, array in zip(_RECORD_FIELDS, records[0], strict=True)]

    def write_records(file: BinaryIO) -> None:
        np.save(file, np.array(records, record_dtype))

    Outputs([get_clip_cache_path()], overwrite=True).write_file(get_clip_cache_path(), write_records)
