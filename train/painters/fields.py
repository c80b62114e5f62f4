"""Per-pixel fields: noise, colour gradients, orientation and shading. Colours are sRGB from 0 to 1."""

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

Array = np.ndarray

WIDTH = 1024
HEIGHT = 768
Y, X = np.mgrid[:HEIGHT, :WIDTH]
Z = X + 1j * Y


def parse_colours(codes: str) -> Array:
    """Returns one RGB row for each hex code in `codes`, such as "ff8000 102030"."""
    return np.frombuffer(bytes.fromhex(codes), np.uint8).reshape(-1, 3) / 255


def sample_gradient(codes: str, position: Array | float) -> Array:
    """Interpolates through the hex colours in `codes` as `position` runs from 0 to 1."""
    stops = parse_colours(codes)
    return np.stack([np.interp(position, np.linspace(0, 1, len(stops)), channel) for channel in stops.T], axis=-1)


def mix_colours(base: Array, overlay: Array, coverage: Array) -> Array:
    return base + (overlay - base) * coverage.clip(0, 1)[..., None]


def generate_noise(rng: Generator, size_x: float, size_y: float | None = None) -> Array:
    """Returns smooth noise with unit standard deviation and features of about `size_x` by `size_y` pixels."""
    coarse = rng.standard_normal((int(HEIGHT / (size_y or size_x)) + 2, int(WIDTH / size_x) + 2), np.float32)
    fine = np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
    return fine / fine.std()


def sample_field(field: Array, points: Array) -> Array:
    """Samples `field` at `points` without interpolation, clamping to the edge."""
    return field[points.imag.astype(int).clip(0, HEIGHT - 1), points.real.astype(int).clip(0, WIDTH - 1)]


def to_direction(angle: Array | float) -> Array:
    """Returns the unit complex number at `angle`, in radians clockwise from +X. Multiplying by it rotates."""
    return np.exp(1j * angle)


def compute_contour_angles(field: Array) -> Array:
    """Returns the angle of the contour lines of `field`, averaged over about one stroke length."""
    down, right = np.gradient(field)
    # Squaring makes opposite directions equal, so the two sides of a ridge add up instead of cancelling.
    return np.angle(ndimage.gaussian_filter((1j * right - down) ** 2, 14)) / 2


def shade_height_map(height: Array) -> Array:
    """Lights the map `height`, in pixels, from the upper left. Returns 0 where flat, and up to 1 or -1 on slopes."""
    down, right = np.gradient(ndimage.gaussian_filter(height, 0.6))
    return (0.6 * right + 0.8 * down) / np.sqrt(1 + right**2 + down**2)


def scatter_points(rng: Generator, spacing: float, jitter: float = 0.3) -> Array:
    """Returns a jittered hexagonal grid of points that covers the image, in random order."""
    row, column = np.mgrid[-1 : HEIGHT / spacing / 0.87 + 1, -1 : WIDTH / spacing + 1]
    grid = (column + row % 2 / 2 + 0.87j * row).ravel()
    return spacing * rng.permutation(grid + jitter * (rng.normal(size=(len(grid), 2)) @ [1, 1j]))
