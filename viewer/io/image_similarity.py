"""Decides whether two image files show the same image, despite re-encoding, resizing or different metadata."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from viewer.io.images import read_image
from viewer.io.outputs import get_file_version

_DECODE_SIZE = (1024, 1024)
_GRID_SIZE = (8, 8)
SIGNATURE_BYTE_COUNT = _GRID_SIZE[0] * _GRID_SIZE[1] * 3
_MAX_ASPECT_ERROR = 0.01  # relative, in addition to one pixel of rounding
# Differences between colour grids, in 8-bit levels.
_MAX_MEAN_COLOUR_ERROR = 3.0
_MAX_CELL_COLOUR_ERROR = 14.0
# Detail is high-pass luma, at a resolution where compression and resampling artefacts are small.
_MAX_DETAIL_SIDE = 256
_DETAIL_DOWNSCALE = 3
_HIGH_PASS_RADIUS_PX = 2
_MAX_RELATIVE_DETAIL_ERROR = 0.5  # RMS of the difference over RMS of the detail
_DETAIL_NOISE_LEVELS = 0.5


class ImageSignature(NamedTuple):
    """A summary that rejects most other images without decoding them."""

    width: int  # after scaling down to `_DECODE_SIZE`
    height: int
    colours: bytes  # a grid of RGB means


def compute_signature(path: Path) -> ImageSignature:
    """Raises UserError if `path` cannot be decoded."""
    return _compute_cached_signature(path, get_file_version(path))


@lru_cache(256)
def _compute_cached_signature(path: Path, version: object) -> ImageSignature:
    image = read_image(path, _DECODE_SIZE)
    return ImageSignature(*image.size, image.resize(_GRID_SIZE, Image.Resampling.BILINEAR).tobytes())


def are_signatures_similar(first: ImageSignature, second: ImageSignature) -> bool:
    """Compares aspect ratio and coarse colour. `has_same_detail` must confirm a match."""
    rounding_error = 1 / min(first.width, first.height, second.width, second.height)
    if abs(np.log(first.width * second.height / (first.height * second.width))) > _MAX_ASPECT_ERROR + rounding_error:
        return False
    errors = np.abs(np.frombuffer(first.colours, np.uint8).astype(int) - np.frombuffer(second.colours, np.uint8))
    return bool(errors.mean() <= _MAX_MEAN_COLOUR_ERROR and errors.max() <= _MAX_CELL_COLOUR_ERROR)


def has_same_detail(first_path: Path, second_path: Path) -> bool:
    """Separates images whose signatures are similar: different textures in the same colours, or a blurred copy."""
    images = [read_image(path, _DECODE_SIZE).convert("L") for path in (first_path, second_path)]
    width, height = min(image.size for image in images)
    scale = min(1 / _DETAIL_DOWNSCALE, _MAX_DETAIL_SIDE / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    first, second = (_extract_detail(image, size) for image in images)
    max_error = _MAX_RELATIVE_DETAIL_ERROR * max(first.std(), second.std()) + _DETAIL_NOISE_LEVELS
    return bool((first - second).std() <= max_error)


def _extract_detail(luma: Image.Image, size: tuple[int, int]) -> NDArray[np.float32]:
    resized = luma.resize(size, Image.Resampling.BILINEAR)
    blurred = resized.filter(ImageFilter.GaussianBlur(_HIGH_PASS_RADIUS_PX))
    return np.asarray(resized, np.float32) - np.asarray(blurred, np.float32)
