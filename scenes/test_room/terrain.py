"""The terrain around the house: a hillside, a lake and mountains, with lighting and haze baked into a texture."""

from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.spatial import cKDTree

from .colours import Array, mix_colours, parse_colour, smooth_step
from .patterns import create_uv_grid, encode_texture, sample_noise
from .shapes import Shape, create_surface

LAKE_Y = -26.0
# Differs in azimuth from TOWARDS_SUN, which would backlight the whole view.
_TOWARDS_LIGHT = np.array([-0.76, 0.6, 0.25])


def compute_height(x: Array, z: Array) -> Array:
    """Returns the terrain height in metres, which is below LAKE_Y on the lake bed."""
    distance = np.hypot(x, z)
    height_noise = sample_noise(x / 70, z / 70, 1, 3)
    ground = (
        -0.5 - 33 * (1 - np.exp(-np.maximum(distance - 6, 0) / 70)) + 2 * height_noise * smooth_step(distance, 15, 90)
    )
    ground += (22 + 9 * height_noise) * smooth_step(distance + 45 * sample_noise(x / 160, z / 160, 2), 400, 540)
    for centre_x, centre_z, radius, rise in [
        (-100, -205, 66, 30),
        (205, -265, 85, 40),
        (-270, 30, 100, 36),
        (38, -290, 24, 13),
    ]:
        ground += rise * (1 + 0.15 * height_noise) * np.exp(-((x - centre_x) ** 2 + (z - centre_z) ** 2) / radius**2)
    ridges = 1 - np.abs(sample_noise(x / 210, z / 210, 5)) - 0.35 * np.abs(sample_noise(x / 75, z / 75, 4, 3))
    return ground + 185 * np.maximum(ridges, 0.1) ** 1.3 * smooth_step(distance, 490, 800)


def apply_lighting(colours: Array, points: Array, normals: Array) -> Array:
    """Returns `colours` with sunlight, ambient light and distance haze applied."""
    sun = np.clip(normals @ _TOWARDS_LIGHT, 0, 1)[..., None]
    colours = colours * (np.array([0.42, 0.48, 0.62]) + sun * (0.82, 0.72, 0.5))
    return mix_colours(colours, "#b4cdee", 1 - np.exp(-((np.linalg.norm(points, axis=-1) / 1150) ** 1.4)))


def _compute_grid_points(u: Array, v: Array) -> Array:
    """Maps (u, v) to a polar grid that is densest towards the windows. Heights are not clamped to LAKE_Y."""
    signed_u = 2 * u - 1
    bearing = np.pi * (0.42 * signed_u + 0.58 * signed_u**5) - 0.45
    distance = 3 + 880 * (0.15 * v + 0.85 * v**2)
    x = distance * np.sin(bearing)
    z = -distance * np.cos(bearing)
    return np.stack([x, compute_height(x, z), z], -1)


def generate_land_texture() -> Image.Image:
    points = _compute_grid_points(*create_uv_grid(2048, 512))
    x, y, z = np.moveaxis(points, -1, 0)
    normals = np.cross(np.gradient(points, axis=1), np.gradient(points, axis=0))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    rng = np.random.default_rng(3)
    distance = np.hypot(x, z)
    distances, fields = cKDTree(rng.uniform(-600, 600, (2600, 2))).query(points[..., ::2], 2)
    crops = np.array(
        [
            parse_colour(crop)
            for crop in (
                "#7fb843",
                "#a5c94c",
                "#5da344",
                "#e0c552",
                "#8cc04a",
                "#a08fc9",
                "#6bad48",
                "#b5cc58",
                "#74b04a",
            )
        ]
    )
    colours = mix_colours(
        crops[fields[..., 0] % len(crops)],
        "#356f3c",
        smooth_step(distances[..., 1] - distances[..., 0], 2.4, 0.8) * smooth_step(distance, 40, 80),
    )
    colours = mix_colours(colours, "#78b345", smooth_step(distance, 22, 12))
    speckle = sample_noise(x / 5, z / 5, 6, 2)
    meadow = (
        smooth_step(distance, 12, 24)
        * smooth_step(distance, 75, 35)
        * smooth_step(sample_noise(x * 1.6, z * 1.6, 10, 2), 0.15, 0.6)
    )
    patch_noise = sample_noise(x / 7, z / 7, 11)
    for flowers, fraction in [
        ("#e8503a", smooth_step(patch_noise, 0.1, 0.4)),
        ("#f7dc4a", smooth_step(patch_noise, -0.1, -0.4)),
    ]:
        colours = mix_colours(colours, flowers, meadow * fraction)
    colours *= 1 + 0.12 * speckle[..., None]
    colours = mix_colours(
        colours,
        mix_colours("#25603e", "#478a45", 0.5 + speckle),
        np.where(distance > 100, smooth_step(y + 14 * sample_noise(x / 45, z / 45, 7, 2), 2, 8), 0),
    )
    snow = np.array([2.0, 1.85, 1.55])  # white even in the shade, or peaks would vanish against the sky
    rock_height = y + 22 * sample_noise(x / 28, z / 28, 8, 3)
    colours = mix_colours(
        mix_colours(colours, "#8a7f94", smooth_step(rock_height, 48, 72)), snow, smooth_step(rock_height, 104, 112)
    )
    colours = mix_colours(colours, "#ecd9a6", smooth_step(y, LAKE_Y + 1, LAKE_Y + 0.4))
    water = mix_colours("#58cfcb", "#1f7fcb", smooth_step(y, LAKE_Y, LAKE_Y - 5))
    water = mix_colours(
        water,
        "#9ad4f2",
        0.3 * smooth_step(distance, 180, 420) + 0.16 * smooth_step(sample_noise(x / 22, z / 3.5, 9, 2), 0.1, 0.8),
    )
    return encode_texture(
        mix_colours(apply_lighting(colours, points, normals), water, smooth_step(y, LAKE_Y + 0.1, LAKE_Y - 0.1))
    )


def build_terrain() -> Shape:
    grid = _compute_grid_points(*np.meshgrid(np.linspace(0, 1, 101), np.linspace(0, 1, 35)))
    grid[..., 1] = np.maximum(grid[..., 1], LAKE_Y)
    part = create_surface(grid, material="land").parts[0]
    # Inset by half a texel, so that filtering does not wrap from the innermost ring to the outermost.
    return Shape((replace(part, uvs=0.002 + 0.996 * part.uvs),))
