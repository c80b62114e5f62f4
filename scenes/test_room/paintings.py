"""Textures for the framed paintings, the easel and the clock's dial."""

import numpy as np
from PIL import Image, ImageDraw

from .colours import (
    BLUE,
    CORAL,
    CREAM,
    GREEN,
    INK,
    NAVY,
    ORANGE,
    PINK,
    PLUM,
    RED,
    SATURATED_COLOURS,
    TEAL,
    YELLOW,
    mix_colours,
    smooth_step,
)
from .patterns import create_uv_grid, encode_texture, sample_noise

# Textures of equal size share a texture array, and so a draw call. The meshes restore their aspect ratios.
SIZE = (512, 512)


def _apply_brush_strokes(source: Image.Image, seed: int) -> Image.Image:
    """Returns `source` redrawn as short strokes, resized to SIZE."""
    rng = np.random.default_rng(seed)
    image = source.resize((source.width * 2, source.height * 2))
    draw = ImageDraw.Draw(image)
    pixels = np.asarray(image)
    for x, y in rng.integers(image.size, size=(7000, 2)):
        colour = np.clip(pixels[y, x] + rng.normal(0, 7) + rng.normal(0, 4, 3), 0, 255).astype(int)
        run = rng.uniform(5, 14)
        rise = rng.normal(0, 2.5)
        draw.line([x - run, y - rise, x + run, y + rise], tuple(colour), 5)
    return image.resize(SIZE)


def generate_sunset_texture() -> Image.Image:
    u, v = create_uv_grid(448, 320)
    colours = mix_colours(
        mix_colours(YELLOW, CORAL, smooth_step(v, 0.4, 0.7)),
        "#6a62c4",
        smooth_step(v + 0.08 * sample_noise(u * 4, v * 14, 1), 0.65, 1.05),
    )
    colours = mix_colours(colours, "#fff3c0", np.hypot((u - 0.62) * 1.4, v - 0.62) < 0.1)
    for seed, (colour, height) in enumerate([(PLUM, 0.5), (NAVY, 0.42)]):
        colours = mix_colours(
            colours, colour, v < height + 0.3 * abs(u - 0.62) * (1 + sample_noise(u * 6, 0 * v, seed, 3)) - 0.03
        )
    glitter = smooth_step(abs(u - 0.62) + 0.09 * sample_noise(u * 8, v * 70, 3), 0.14, 0.02)
    return _apply_brush_strokes(
        encode_texture(mix_colours(colours, mix_colours(mix_colours(BLUE, TEAL, v * 2.5), YELLOW, glitter), v < 0.38)),
        1,
    )


def generate_poppies_texture() -> Image.Image:
    u, v = create_uv_grid(384, 448)
    colours = mix_colours(
        mix_colours("#cfe9f2", "#3f8fdc", smooth_step(v, 0.5, 1)),
        "#ffffff",
        smooth_step(sample_noise(u * 4, v * 9, 4, 3), 0.2, 0.6),
    )
    colours = mix_colours(colours, "#6f7fc9", v < 0.58 + 0.06 * sample_noise(u * 4, 0 * v, 5, 3))
    field = mix_colours(
        mix_colours(GREEN, YELLOW, smooth_step(v, 0.1, 0.55)), RED, sample_noise(u * 22, v * 34, 6) > 0.1 + v * 1.3
    )
    colours = mix_colours(colours, field, v < 0.48 + 0.04 * np.sin(u * 5))
    for x, top in [(0.2, 0.86), (0.3, 0.74), (0.8, 0.64)]:
        colours = mix_colours(colours, "#1f5c43", (v > 0.45) & (abs(u - x) < 0.075 * np.sqrt(np.maximum(top - v, 0))))
    return _apply_brush_strokes(encode_texture(colours), 2)


def generate_circles_texture() -> Image.Image:
    rng = np.random.default_rng(3)
    image = Image.new("RGB", (768, 576))
    draw = ImageDraw.Draw(image)
    for column, row in np.ndindex(4, 3):
        colours = rng.permutation(SATURATED_COLOURS)
        centre = 192 * np.array([column, row]) + 96
        draw.rectangle([*(centre - 96), *(centre + 96)], str(colours[0]))
        for colour, radius in zip(colours[1:], (86, 64, 42, 20), strict=False):
            draw.circle(tuple(centre + rng.uniform(-5, 5, 2)), radius, str(colour))
    return image.resize(SIZE)


def generate_fronds_texture() -> Image.Image:
    image = Image.new("RGB", (512, 704), CREAM)
    draw = ImageDraw.Draw(image)
    draw.circle((330, 200), 130, ORANGE)
    draw.rectangle([0, 520, 512, 704], PINK)
    for base_x, tilt, height, colour in [(230, -110, 560, NAVY), (270, 130, 430, TEAL)]:
        stem = [(base_x + tilt * fraction**2, 680 - height * fraction) for fraction in np.linspace(0, 1, 9)]
        draw.line(stem, colour, 8)
        along = np.linspace(0, 2 * np.pi, 24)
        for index, (x, y) in enumerate(stem[2:]):
            for angle in (-0.6, 0.6 - np.pi):
                blade = (1 - np.cos(along) + 0.3j * np.sin(along)) * (62 - 5 * index) * np.exp(1j * angle)
                draw.polygon([(x + point.real, y + point.imag) for point in blade], colour)
    return image.resize(SIZE)


def generate_dial_texture() -> Image.Image:
    image = Image.new("RGB", (512, 512), CREAM)
    draw = ImageDraw.Draw(image)
    marks = [(hour, 185, 235, 9 if hour % 3 else 20) for hour in range(12)]
    for hour, start, end, width in [*marks, (10.15, -20, 120, 20), (1.8, -25, 175, 12)]:
        x = np.sin(hour * np.pi / 6)
        y = -np.cos(hour * np.pi / 6)
        draw.line([(256 + x * extent, 256 + y * extent) for extent in (start, end)], INK, width)
    draw.circle((256, 256), 18, RED)
    return image.resize(SIZE)
