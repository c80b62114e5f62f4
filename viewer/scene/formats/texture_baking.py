"""Computes one sRGB texture from several, for materials whose colour depends on more than one factor and texture."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from viewer.scene.formats.meshes import decode_srgb

BLOCK_PIXEL_COUNT = 1 << 16  # keeps the floating-point intermediates in the CPU cache
MEAN_SAMPLE_SIDE = 256

_UNORM_FROM_BYTE = np.linspace(0, 1, 256, dtype=np.float32)
_LINEAR_FROM_BYTE = decode_srgb(_UNORM_FROM_BYTE[:, None])[:, 0]
# Indexed by a linear value times 65535.
_BYTE_FROM_LINEAR = np.interp(np.linspace(0, 1, 65536), _LINEAR_FROM_BYTE, np.arange(256)).round().astype(np.uint8)

# Maps each input's linear (channels, height, width) values to (RGB, alpha).
Combiner = Callable[[list[NDArray]], tuple[NDArray, NDArray]]


class BakeInput(NamedTuple):
    factor: tuple[float, ...]  # one value for each channel that is read
    pixels: NDArray[np.uint8] | None
    channel: int | None  # the linear channel of a scalar input; None for sRGB colour
    is_aligned: bool  # False if its texture coordinates differ from the output's, so only its mean is used


def bake_texture(output: NDArray[np.uint8], inputs: Sequence[BakeInput], combine: Combiner) -> None:
    """Fills the RGBA `output`. Aligned inputs of another size are resampled to its size."""
    height, width = output.shape[:2]
    constants = [_compute_constant(bake_input) for bake_input in inputs]
    textures = [
        resample_pixels(bake_input.pixels, (width, height))
        if bake_input.pixels is not None and bake_input.is_aligned
        else None
        for bake_input in inputs
    ]
    row_count = max(1, BLOCK_PIXEL_COUNT // width)
    for first_row in range(0, height, row_count):
        rows = slice(first_row, first_row + row_count)
        values = [
            constant if texture is None else constant * _decode_pixels(texture[rows], bake_input)
            for bake_input, constant, texture in zip(inputs, constants, textures, strict=True)
        ]
        colour, alpha = combine(values)
        for channel, plane in enumerate(colour):
            output[rows, :, channel] = _BYTE_FROM_LINEAR.take((plane * 65535 + 0.5).astype(np.uint16))
        output[rows, :, 3] = alpha[0] * 255 + 0.5


def resample_pixels(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Resizes RGBA `pixels` to `size` (width, height). Bands are resized separately to keep colour under alpha 0."""
    if pixels.shape[1::-1] == size:
        return pixels
    bands = [band.resize(size, Image.Resampling.BICUBIC) for band in Image.fromarray(pixels).split()]
    return np.asarray(Image.merge("RGBA", bands))


def _compute_constant(bake_input: BakeInput) -> NDArray[np.float32]:
    """Returns the factor as (channels, 1, 1), times the mean of a texture that is not aligned."""
    factor = np.array(bake_input.factor, np.float32).reshape(-1, 1, 1)
    if bake_input.pixels is None or bake_input.is_aligned:
        return factor
    step = 1 + min(bake_input.pixels.shape[:2]) // MEAN_SAMPLE_SIDE
    return factor * _decode_pixels(bake_input.pixels[::step, ::step], bake_input).mean((1, 2), keepdims=True)


def _decode_pixels(pixels: NDArray[np.uint8], bake_input: BakeInput) -> NDArray[np.float32]:
    if bake_input.channel is not None:
        return _UNORM_FROM_BYTE.take(pixels[None, ..., bake_input.channel])
    tables = [_LINEAR_FROM_BYTE, _LINEAR_FROM_BYTE, _LINEAR_FROM_BYTE, _UNORM_FROM_BYTE][: len(bake_input.factor)]
    return np.stack([table.take(pixels[..., channel]) for channel, table in enumerate(tables)])
