"""Tileable textures, and those of the rug and the globe. Near-white textures are tinted by vertex colours."""

import numpy as np
from PIL import Image
from scipy import ndimage

from .colours import (
    BLUE,
    BRASS,
    CORAL,
    CREAM,
    NAVY,
    ORANGE,
    TEAL,
    WHITE,
    YELLOW,
    Array,
    encode_srgb,
    mix_colours,
    parse_colour,
    smooth_step,
)


def encode_texture(colours: Array) -> Image.Image:
    """Encodes linear `colours`, whose first row is the bottom, as an sRGB image."""
    return Image.fromarray(encode_srgb(colours[::-1]))


def create_uv_grid(width: int, height: int) -> tuple[Array, Array]:
    u, v = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    return u, v


def sample_noise(x: Array, y: Array, seed: int, octaves: int = 1, period: tuple[int, int] = (64, 64)) -> Array:
    """Returns value noise in about -1..1, with features one unit wide, which repeats after `period` units."""
    lattice = np.random.default_rng(seed).uniform(-1, 1, period)
    layers = (
        ndimage.map_coordinates(lattice, [x * 2**n + 3 * n, y * 2**n], order=2, mode="grid-wrap") / 2**n
        for n in range(octaves)
    )
    return np.asarray(sum(layers))


def sample_tileable_noise(u: Array, v: Array, across: int, up: int, seed: int, octaves: int = 3) -> Array:
    return sample_noise(u * across, v * up, seed, octaves, (across, up))


def _compute_distance_to_integer(value: Array) -> Array:
    return np.abs((value + 0.5) % 1 - 0.5)


def _choose_cell_colours(colours: list[str], x: Array, y: Array, seed: int) -> Array:
    """Returns a random element of `colours` for each unit cell."""
    choices = np.random.default_rng(seed).integers(len(colours), size=(32, 32))
    return np.array([parse_colour(colour) for colour in colours])[choices[x.astype(int), y.astype(int)]]


def generate_floorboards_texture() -> Image.Image:
    """Chevron parquet."""
    u, v = create_uv_grid(1024, 1024)
    across = u * 4
    along = (v + _compute_distance_to_integer(across / 2) * 0.5) % 1 * 12
    boards = _choose_cell_colours(["#b9834f", "#ad7544", "#c18f5a", "#a46c3f", "#b47c49"], across, along, 1)
    grain = sample_noise(across * 2 + 7 * np.floor(along), along * 9, 2, 3)
    joints = np.maximum(
        smooth_step(_compute_distance_to_integer(along), 0.04, 0.005),
        smooth_step(_compute_distance_to_integer(across), 0.012, 0.002),
    )
    return encode_texture(mix_colours(boards * (1 + 0.11 * grain)[..., None], "#55351f", 0.75 * joints))


def generate_wood_texture() -> Image.Image:
    u, v = create_uv_grid(512, 512)
    rings = np.sin(2 * np.pi * (v * 30 + 2.5 * sample_tileable_noise(u, v, 2, 4, 3, 2)))
    return encode_texture(
        mix_colours(WHITE, "#bfa58c", 0.22 + 0.11 * rings + 0.2 * sample_tileable_noise(u, v, 5, 90, 4, 2))
    )


def generate_brick_texture() -> Image.Image:
    u, v = create_uv_grid(512, 512)
    row = v * 16
    column = (u * 5 + np.floor(row) % 2 / 2) % 5
    bricks = _choose_cell_colours(["#c9603c", "#d97a4c", "#b9523a", "#e08e5e", "#c66a48", "#a9503e"], column, row, 5)
    roughness = sample_tileable_noise(u, v, 40, 40, 6)
    mortar = smooth_step(
        np.minimum(_compute_distance_to_integer(column) * 3.2, _compute_distance_to_integer(row)) + 0.02 * roughness,
        0.1,
        0.05,
    )
    shade = 1 + 0.1 * roughness - 0.2 * smooth_step(row % 1, 0.25, 0.05)
    return encode_texture(mix_colours(bricks * shade[..., None], "#dcc8ab", mortar))


def generate_tiles_texture() -> Image.Image:
    """One glazed tile."""
    x, y = (2 * value - 1 for value in create_uv_grid(256, 256))
    radius = np.hypot(x, y)
    angle = np.arctan2(y, x)
    corner = np.hypot(1 - abs(x), 1 - abs(y))
    colours = mix_colours(CREAM, BLUE, smooth_step(radius - 0.42 - 0.34 * abs(np.cos(2 * angle)) ** 3, 0.02, 0))
    for colour, distance in [
        (CREAM, radius - 0.3),
        (ORANGE, radius - 0.19),
        (TEAL, corner - 0.55),
        (YELLOW, corner - 0.3),
    ]:
        colours = mix_colours(colours, colour, smooth_step(distance, 0.02, 0))
    return encode_texture(mix_colours(colours, "#b9ae98", smooth_step(np.maximum(abs(x), abs(y)), 0.96, 0.98)))


def generate_paving_texture() -> Image.Image:
    u, v = create_uv_grid(256, 256)
    slabs = _choose_cell_colours(["#b47a56", "#bd8b66", "#aa6d4d", "#c09672"], u * 4, v * 4, 7)
    slabs *= 1 + 0.07 * sample_tileable_noise(u, v, 12, 12, 8)[..., None]
    x = _compute_distance_to_integer(u * 4)
    y = _compute_distance_to_integer(v * 4)
    return encode_texture(
        mix_colours(
            mix_colours(slabs, "#c4b8a0", smooth_step(np.minimum(x, y), 0.03, 0.01)),
            TEAL,
            smooth_step(x + y, 0.17, 0.15),
        )
    )


def generate_wallpaper_texture() -> Image.Image:
    """Overlapping fans."""
    u, v = create_uv_grid(256, 256)
    colours = np.zeros((256, 256, 3))
    for row in range(2, -2, -1):
        x = _compute_distance_to_integer(u + row % 2 / 2)
        y = v - row / 2
        radius = np.hypot(x, y / 1.12)
        ribs = smooth_step(_compute_distance_to_integer(np.arctan2(x, y + 0.5) * 6.5) * (y + 0.5), 0.07, 0.03)
        fan = mix_colours(mix_colours("#0f6470", "#2aa39c", smooth_step(y, -0.3, 0.55)), "#7fcdb4", 0.6 * ribs)
        colours = mix_colours(
            colours, mix_colours(fan, BRASS, smooth_step(radius, 0.475, 0.485)), smooth_step(radius, 0.508, 0.5)
        )
    return encode_texture(colours)


def generate_stars_texture() -> Image.Image:
    u, v = create_uv_grid(256, 256)
    colours = mix_colours("#5a9ff0", "#78b8fa", 0.5 + 0.4 * sample_tileable_noise(u, v, 4, 4, 9))
    for x, y, size in [(0.25, 0.25, 0.11), (0.75, 0.75, 0.11), (0.75, 0.25, 0.045), (0.25, 0.75, 0.045)]:
        spikes = 0.4 + 0.6 * (2 * _compute_distance_to_integer(np.arctan2(v - y, u - x) * 4 / np.pi + 0.5)) ** 2
        colours = mix_colours(colours, "#ffe28a", smooth_step(np.hypot(u - x, v - y) - size * spikes, 0.005, 0))
    return encode_texture(colours)


def generate_weave_texture() -> Image.Image:
    u, v = create_uv_grid(256, 256)
    return encode_texture(
        mix_colours(
            WHITE,
            "#b5b5b5",
            0.3 + 0.2 * (sample_tileable_noise(u, v, 90, 10, 10, 1) + sample_tileable_noise(u, v, 10, 90, 11, 1)),
        )
    )


def generate_stripes_texture() -> Image.Image:
    u, _ = create_uv_grid(256, 256)
    colours = mix_colours(CREAM, CORAL, smooth_step(_compute_distance_to_integer(u * 2), 0.25, 0.23))
    return encode_texture(
        mix_colours(colours, NAVY, smooth_step(_compute_distance_to_integer(u * 2 + 0.5), 0.06, 0.04))
    )


def generate_zigzag_texture() -> Image.Image:
    u, v = create_uv_grid(256, 256)
    band = (v * 10 + 2 * _compute_distance_to_integer(u * 5)).astype(int) % 5
    colours = np.array([parse_colour(colour) for colour in (NAVY, CREAM, ORANGE, TEAL, YELLOW)])[band]
    return encode_texture(ndimage.gaussian_filter(colours, (0.7, 0.7, 0), mode="wrap"))


def generate_dots_texture() -> Image.Image:
    u, v = create_uv_grid(256, 256)
    distance = np.hypot(
        _compute_distance_to_integer(u * 5 + np.floor(v * 6) / 2), _compute_distance_to_integer(v * 6 + 0.5) * 5 / 6
    )
    return encode_texture(mix_colours("#d93a55", CREAM, smooth_step(distance, 0.22, 0.19)))


def generate_rug_texture() -> Image.Image:
    u, v = create_uv_grid(1024, 1024)
    # Quantising to the knot grid gives the diagonals a stepped edge.
    x = abs(np.round((u - 0.5) * 192)) / 80
    y = abs(np.round((v - 0.5) * 256)) / 80
    edge = np.minimum(1.2 - x, 1.6 - y)
    palette = np.array(
        [parse_colour(palette_index) for palette_index in (YELLOW, NAVY, CREAM, TEAL, ORANGE, "#b92f36", "#8f2238")]
    )
    small = _compute_distance_to_integer(x / 0.3) + _compute_distance_to_integer(y / 0.3)
    palette_index = np.select([small < 0.09, small < 0.2, abs(small - 0.5) < 0.05], [2, 1, 6], 5)
    medallion = x + np.minimum(y, abs(y - 0.92) + 0.31)
    palette_index = np.where(medallion < 0.62, (medallion / 0.062).astype(int) % 5, palette_index)
    border = _compute_distance_to_integer(np.where(1.2 - x < 1.6 - y, y, x) / 0.2) * 0.2 + abs(edge - 0.18)
    palette_index = np.where(
        edge < 0.28, np.select([border < 0.03, border < 0.06, border < 0.085], [5, 2, 3], 1), palette_index
    )
    palette_index = np.select(
        [edge < 0.035, edge < 0.07, abs(edge - 0.295) < 0.02, abs(edge - 0.33) < 0.015], [5, 0, 4, 2], palette_index
    )
    return encode_texture(palette[palette_index] * (1 + 0.1 * sample_tileable_noise(u, v, 6, 120, 12, 2))[..., None])


def generate_globe_texture() -> Image.Image:
    """An imaginary world."""
    u, v = create_uv_grid(512, 512)
    land = sample_tileable_noise(u, v, 8, 5, 21, 5) - 0.12
    colours = mix_colours("#1c6fc0", "#56c1e0", smooth_step(land, -0.35, 0))
    ground = mix_colours(
        mix_colours("#62b04a", YELLOW, smooth_step(land, 0.1, 0.45)), CORAL, smooth_step(land, 0.5, 0.9)
    )
    colours = mix_colours(
        mix_colours(colours, ground, smooth_step(land, 0, 0.03)),
        WHITE,
        smooth_step(abs(v - 0.5) + 0.04 * land, 0.41, 0.42),
    )
    return encode_texture(
        mix_colours(
            colours,
            CREAM,
            0.35
            * smooth_step(
                np.minimum(_compute_distance_to_integer(u * 12), _compute_distance_to_integer(v * 6)), 0.025, 0
            ),
        )
    )


def generate_spine_texture() -> Image.Image:
    """A book's spine, with bands and a label."""
    u, v = create_uv_grid(256, 256)
    label = (abs(v - 0.66) < 0.095) & (abs(u - 0.5) < 0.32)
    colours = mix_colours(
        mix_colours("#dcdcdc", WHITE, np.sin(np.pi * u)),
        "#808080",
        label & (_compute_distance_to_integer(v * 19) < 0.25),
    )
    return encode_texture(mix_colours(colours, "#666666", abs(abs(v - 0.5) - 0.39) < 0.015))


def generate_facade_texture() -> Image.Image:
    """One shuttered window."""
    x, y = (abs(value - 0.5) for value in create_uv_grid(256, 256))
    return encode_texture(
        mix_colours(mix_colours(WHITE, "#8fb5ad", (x < 0.27) & (y < 0.24)), "#626c8c", (x < 0.13) & (y < 0.24))
    )


def generate_foliage_texture() -> Image.Image:
    u, v = create_uv_grid(256, 256)
    return encode_texture(
        mix_colours("#bcc0c8", WHITE, smooth_step(sample_tileable_noise(u, v, 14, 14, 13), -0.5, 0.4))
    )


def generate_paper_texture() -> Image.Image:
    """A lit shade, with its ribs."""
    u, v = create_uv_grid(256, 256)
    ribs = np.maximum(
        smooth_step(_compute_distance_to_integer(v * 18), 0.16, 0),
        smooth_step(_compute_distance_to_integer(u * 6), 0.025, 0),
    )
    return encode_texture(mix_colours(WHITE, "#d9ab85", 0.6 * ribs + 0.1 * sample_tileable_noise(u, v, 12, 12, 14)))
