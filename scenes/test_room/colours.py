"""The room's palette. Colours are written as sRGB hex and mixed in linear light."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ImageColor

Array = NDArray[np.float64]

WHITE = "#ffffff"
CREAM = "#f8efd9"
INK = "#2b2a38"
RED = "#d8352b"
CORAL = "#f2735c"
ORANGE = "#f58f22"
YELLOW = "#fbc72e"
LIME = "#9cc53d"
GREEN = "#3d9347"
TEAL = "#14979c"
SKY = "#78bfe8"
BLUE = "#2a62c9"
NAVY = "#233a78"
PLUM = "#8c3f96"
PINK = "#f08fb0"
OAK = "#e0ac6c"
WALNUT = "#96603a"
BRASS = "#e3b04b"
CLAY = "#d4713f"
SATURATED_COLOURS = (RED, YELLOW, TEAL, ORANGE, BLUE, PINK, LIME, PLUM, SKY, CORAL, GREEN)


def parse_colour(colour: str) -> Array:
    srgb = np.array(ImageColor.getrgb(colour)) / 255
    return np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def encode_srgb(colours: Array) -> NDArray[np.uint8]:
    light = np.clip(colours, 0, 1)
    return np.round(255 * np.where(light < 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)).astype("u1")


def mix_colours(base: Array | str, overlay: Array | str, fraction: ArrayLike) -> Array:
    """Interpolates from `base` to `overlay` in linear RGB. `fraction` has no colour axis."""
    first, second = (parse_colour(colour) if isinstance(colour, str) else colour for colour in (base, overlay))
    return first + (second - first) * np.clip(fraction, 0, 1)[..., None]


def smooth_step(value: ArrayLike, start: float, end: float) -> Array:
    """Rises smoothly from 0 at `start` to 1 at `end`, which may be less than `start`."""
    fraction = np.clip((np.asarray(value) - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)
