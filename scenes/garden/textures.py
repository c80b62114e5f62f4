"""Tileable textures for the ground, the bridge's deck and tree trunks."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from ..test_room.colours import WHITE, mix_colours, smooth_step
from ..test_room.patterns import create_uv_grid, encode_texture, sample_tileable_noise
from .foliage import sample_palette

_SIZE = 512  # textures of equal size share a texture array, and so a draw call


def generate_lawn_texture() -> Image.Image:
    """Near-white strokes, to be tinted by vertex colours."""
    rng = np.random.default_rng(1)
    image = Image.new("RGB", (_SIZE, _SIZE), "#dce4dc")
    draw = ImageDraw.Draw(image)
    starts = rng.uniform(0, _SIZE, (5000, 2))
    strokes = np.c_[starts, starts + rng.normal(0, 7, starts.shape)]
    colours = rng.choice(["#c4d4cc", "#d2dcd2", "#e8ecdc", "#fcfce4"], len(strokes))
    for stroke, colour in zip(strokes, colours.tolist(), strict=True):
        # A stroke that crosses an edge is repeated at the opposite edge.
        wrap_offset = np.tile(stroke[2:] // _SIZE * _SIZE, 2)
        draw.line(stroke.tolist(), colour, 3)
        draw.line((stroke - wrap_offset).tolist(), colour, 3)
    return image


def generate_flagstone_texture() -> Image.Image:
    rng = np.random.default_rng(2)
    u, v = create_uv_grid(_SIZE, _SIZE)
    centres = (np.indices((7, 7)).reshape(2, -1).T + rng.uniform(0.1, 0.9, (49, 2))) / 7
    distances, indices = KDTree(centres, boxsize=1).query(np.stack([u, v], -1), 2)
    roughness = sample_tileable_noise(u, v, 24, 24, 3, 2)
    tones = rng.random(len(centres))[indices[..., 0]] + 0.12 * roughness
    stones = sample_palette(("#bfa888", "#d6bf98", "#cdbfa8", "#e2d0a8"), tones)
    joints = smooth_step(distances[..., 1] - distances[..., 0] + 0.002 * roughness, 0.013, 0.005)
    return encode_texture(mix_colours(stones, "#7f8858", joints))


def generate_plank_texture() -> Image.Image:
    u, v = create_uv_grid(_SIZE, _SIZE)
    tones = np.random.default_rng(3).random(8)[(8 * u).astype(int)] + 0.3 * sample_tileable_noise(u, v, 90, 4, 4, 1)
    joints = smooth_step(np.abs(8 * u % 1 - 0.5), 0.43, 0.48)
    return encode_texture(mix_colours(sample_palette(("#a87c52", "#cfa672"), tones), "#4a3424", joints))


def generate_bark_texture() -> Image.Image:
    u, v = create_uv_grid(_SIZE, _SIZE)
    return encode_texture(
        mix_colours("#a09c9c", WHITE, smooth_step(sample_tileable_noise(u, v, 22, 7, 5, 2), -0.6, 0.2))
    )
