"""Reads a Radiance or OpenEXR environment map, and tone-maps it to 8-bit sRGB."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UnreadableMediaError
from viewer.io.images import MAX_IMAGE_PIXELS

HDR_SUFFIXES = (".hdr", ".exr")
_MEDIAN_RANGE = (0.05, 0.5)  # linear; exposure moves the median brightness into this range
_KNEE = 0.6  # linear; brighter values are compressed
_STRIP_ROW_COUNT = 256
_TABLE_SIZE = 4096


def read_hdr_image(path: Path) -> NDArray[np.uint8]:
    """Returns (height, width, 4) RGBA pixels, top row first."""
    channels = _decode_channels(path)
    step = max(len(channels[0]) // 256, 1)
    brightness = np.nan_to_num(np.max([channel[::step, ::step] for channel in channels], axis=0).astype(np.float32))
    median = max(float(np.median(brightness)), 1e-6)
    exposure = float(np.clip(median, *_MEDIAN_RANGE)) / median
    white = max(float(np.quantile(brightness, 0.999)) * exposure, 1.0)
    compression = 1 / (1 - _KNEE) - 1 / (white - _KNEE)  # maps `white` to 1
    levels = np.linspace(0, 1, _TABLE_SIZE)
    srgb_table = np.rint(255 * np.where(levels < 0.0031308, 12.92 * levels, 1.055 * levels ** (1 / 2.4) - 0.055))
    pixels = np.full((*channels[0].shape, 4), 255, np.uint8)
    for index, channel in enumerate(channels):
        for start in range(0, len(channel), _STRIP_ROW_COUNT):
            rows = slice(start, start + _STRIP_ROW_COUNT)
            linear = np.fmin(np.fmax(channel[rows], 0, dtype=np.float32), white / exposure) * exposure
            excess = np.maximum(linear - _KNEE, 0)
            mapped = np.minimum(linear, _KNEE) + excess / (1 + compression * excess)
            pixels[rows, :, index] = srgb_table[np.rint(mapped * (_TABLE_SIZE - 1)).astype(np.intp)]
    return pixels


def _decode_channels(path: Path) -> list[NDArray]:
    """Returns the linear red, green and blue planes."""
    import av

    try:
        decoder = av.VideoCodecContext.create(path.suffix.lower()[1:], "r")
        decoder.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
        frame: Any = [*decoder.decode(av.Packet(path.read_bytes())), *decoder.decode(None)][0]
    except (av.FFmpegError, OSError, IndexError) as error:
        raise UnreadableMediaError(
            f"{path} cannot be read as an HDR image: it is damaged, or has over {MAX_IMAGE_PIXELS // 10**6} million "
            "pixels. Use its 8K version, or save it as JPEG."
        ) from error
    dtype = np.float16 if "f16" in frame.format.name else np.float32
    planes = [np.frombuffer(plane, dtype).reshape(frame.height, -1)[:, : frame.width] for plane in frame.planes]
    return [planes[2], planes[0], planes[1]] if len(planes) >= 3 else [planes[0]] * 3  # FFmpeg's order is G, B, R
