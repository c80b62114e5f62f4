"""Loads the photos of the --content directory."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import filterfalse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from viewer.core.errors import UserError
from viewer.io.images import list_images, read_image

log = logging.getLogger(__name__)

PHOTO_CACHE_SIZE = 1024  # larger directories are streamed
READER_THREAD_COUNT = 6


class PhotoSet:
    """Image files, loaded on demand and scaled to a short side of `side` pixels."""

    def __init__(self, paths: Sequence[Path], side: int) -> None:
        self.paths = paths
        self._side = side
        self.unreadable_paths: set[Path] = set()
        self._get_photo = lru_cache(PHOTO_CACHE_SIZE)(self._load_photo)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        """Returns the first readable photo at or after `index`."""
        for offset in range(len(self)):
            if (photo := self._get_photo(self.paths[(index + offset) % len(self)])) is not None:
                return photo
        raise UserError(f"None of the {len(self)} content files, such as {self.paths[0]}, can be read as an image.")

    def split_readable(self, max_count: int) -> "PhotoSet":
        """Moves up to `max_count` readable photos, and at most a tenth of them, to a new set."""
        with ThreadPoolExecutor(READER_THREAD_COUNT) as pool:
            photos = list(pool.map(self._get_photo, self.paths[:PHOTO_CACHE_SIZE]))
        readable_paths = [path for path, photo in zip(self.paths, photos, strict=False) if photo is not None]
        split_paths = readable_paths[: min(max_count, len(readable_paths) // 10)]
        self.paths = list(filterfalse(set(split_paths).__contains__, self.paths))
        return PhotoSet(split_paths, self._side)

    def _load_photo(self, path: Path) -> NDArray[np.uint8] | None:
        try:
            image = read_image(path)
        except UserError as error:
            log.debug("%s", error)
            self.unreadable_paths.add(path)
            return None
        width, height = (min(2 * self._side, self._side * side // min(image.size)) for side in image.size)
        return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))


def find_photos(directory: Path | None, side: int) -> PhotoSet:
    """Returns the photos in a fixed random order, so that any prefix is an unbiased sample."""
    if directory is None:
        return PhotoSet([], side)
    if not directory.is_dir():
        raise UserError(f"--content {directory} is not a directory. Pass a directory of photos, or omit it.")
    paths = list_images(directory)
    if not paths:
        raise UserError(f"--content {directory} contains no images. Pass a directory of photos, or omit it.")
    return PhotoSet([paths[index] for index in np.random.default_rng(0).permutation(len(paths))], side)
