"""Flower beds and grass."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ..test_room.colours import Array, parse_colour
from ..test_room.shapes import Prop, Shape, create_lathe, join_shapes
from .foliage import LEAF_GREENS, create_instances, create_polygons, sample_palette
from .layout import CENTRE, compute_path_distance, compute_pond_distance, insert_height
from .terrain import LAWN_REPEAT_M, project_ground_uvs


def create_blades(count: int, height: float, width: float, spread: float, rng: Generator) -> Shape:
    """Returns a tuft of arching leaves. `spread` is the horizontal extent as a fraction of `height`."""
    angles = 2.4 * np.arange(count)
    outward = np.c_[np.cos(angles), np.zeros(count), np.sin(angles)]
    across = width / 2 * np.cross(outward, (0, 1, 0))
    tips = height * (spread * rng.uniform(0.4, 1, (count, 1)) * outward + rng.uniform(0.7, 1, (count, 1)) * (0, 1, 0))
    middles = tips * (0.35, 0.55, 0.35)
    corners = np.stack([middles - across, 0.01 * outward, middles + across, tips], 1)
    return create_polygons(
        corners, sample_palette(LEAF_GREENS, rng.normal(0, 0.08, (count, 1)) + np.array([0.5, 0.1, 0.6, 0.85]))
    )


def create_stem(height: float) -> Shape:
    corners = np.array(
        [[(-0.008, 0, 0), (0.008, 0, 0), (0, height, 0)], [(0, 0, -0.008), (0, 0, 0.008), (0, height, 0)]]
    )
    return create_polygons(corners, parse_colour("#4f9440"))


def create_petals(
    count: int, length: float, rise: float, inner_colour: str, outer_colour: str, width: float = 1
) -> Shape:
    """Returns a ring of petals about the origin. `rise` is the height of their tips as a fraction of `length`.

    At a `width` of 1, adjacent petals touch.
    """
    angles = 2 * np.pi * (np.arange(count)[:, None] + width * np.array([0, -0.5, 0, 0.5])) / count
    radii = np.array([0, 0.75, 1, 0.75])
    corners = length * np.stack(
        np.broadcast_arrays(radii * np.cos(angles), rise * radii**2, radii * np.sin(angles)), -1
    )
    return create_polygons(corners, sample_palette((inner_colour, outer_colour), (0, 0.85, 1, 1)))


def _build_tulip(dark_colour: str, light_colour: str, rng: Generator) -> Shape:
    profile = [(0, 0.41), (0.04, 0.44), (0.028, 0.51)]
    head = create_lathe(profile, [dark_colour, dark_colour, light_colour], "plant", 5)
    return create_stem(0.43) + head + create_blades(3, 0.34, 0.06, 0.5, rng)


def _build_daisy(centre_colour: str, petal_colour: str, petal_width: float, rng: Generator) -> Shape:
    head = (
        create_petals(7, 0.062, 0.3, centre_colour, petal_colour, petal_width)
        .apply_rotation(x=30)
        .apply_translation(y=0.38)
    )
    return create_stem(0.38) + head + create_blades(3, 0.28, 0.06, 0.7, rng)


def _build_lupin(dark_colour: str, light_colour: str, rng: Generator) -> Shape:
    heights = np.linspace(0.38, 0.74, 14)
    angles = 2.4 * np.arange(len(heights))[:, None] + (0, -0.9, 0.9)
    radii = np.linspace(0.055, 0.015, len(heights))[:, None] * (0, 1, 1)
    corners = np.stack([radii * np.cos(angles), heights[:, None] + (0.085, 0, 0), radii * np.sin(angles)], -1)
    tones = np.linspace(0.2, 0.8, len(heights))[:, None] + (-0.4, 0.2, 0.1)
    florets = create_polygons(corners, sample_palette((dark_colour, light_colour), tones))
    return create_stem(0.6) + florets + create_blades(3, 0.4, 0.07, 0.6, rng)


def _plant_bed(flowers: list[Shape], radii: tuple[float, float], count: int, rng: Generator) -> Shape:
    """Fills an ellipse of `radii` with `count` plants, in one band along X for each of `flowers`."""
    offsets = np.sqrt((np.arange(count) + 0.5) / count) * np.exp(2.4j * np.arange(count))
    points = insert_height(np.c_[offsets.real, offsets.imag] * radii + rng.normal(0, 0.03, (count, 2)))
    scales = (1.15 - 0.35 * np.abs(offsets) ** 2) * rng.uniform(0.85, 1.15, count)
    bands = np.array_split(np.argsort(offsets.real + rng.normal(0, 0.22, count)), len(flowers))
    plants = join_shapes(
        create_instances(flower, points[band], scales[band], rng, 0.1)
        for flower, band in zip(flowers, bands, strict=True)
    )
    soil = (
        create_lathe([(1.15, -0.005), (0.85, 0.03), (0, 0.07)], ["#6aa240", "#2f5a34", "#27452c"], "lawn", 24)
        .apply_scale(radii[0], 1, radii[1])
        .parts[0]
    )
    return plants + Shape((project_ground_uvs(soil, LAWN_REPEAT_M),))


def build_flower_beds(rng: Generator) -> Iterator[Prop]:
    red_tulip = _build_tulip("#cf1f2c", "#ff6a48", rng)
    yellow_tulip = _build_tulip("#f2a81c", "#ffe95e", rng)
    pink_tulip = _build_tulip("#dd4f8c", "#ffc0d6", rng)
    daisy = _build_daisy("#ffc61e", "#ffffff", 0.62, rng)
    poppy = _build_daisy("#5a1420", "#ff4a2a", 1.2, rng)
    blue_lupin = _build_lupin("#3536a8", "#94a2ff", rng)
    purple_lupin = _build_lupin("#6a2f9e", "#dba2f2", rng)
    # Name, flowers, radii, plant count, x, z and yaw.
    beds = [
        ("tulip_bed", [yellow_tulip, red_tulip, pink_tulip], (1.35, 0.45), 125, 2.15, -1.85, 24),
        ("lupin_bed", [purple_lupin, blue_lupin, daisy], (1.4, 0.45), 115, -2.3, -1.85, -24),
        ("poppy_bed", [poppy, daisy, poppy], (1.6, 0.6), 100, -2.7, 1.4, -20),
        ("wall_bed", [blue_lupin, pink_tulip], (1.0, 0.5), 60, 2.2, 3.3, 70),
        ("west_bed", [red_tulip, yellow_tulip], (1.6, 0.55), 80, -6.9, -2.6, -62),
        ("east_bed", [daisy, purple_lupin], (1.2, 0.3), 50, 4.65, -5.2, 90),
    ]
    for name, flowers, radii, count, x, z, yaw_deg in beds:
        yield Prop(name, _plant_bed(flowers, radii, count, rng), (x, 0, z), yaw_deg)


def build_wildflowers(rng: Generator) -> Shape:
    """Returns patches of small flowers in the lawn around the start position."""
    patch_centres = np.array([(-0.5, -1.5), (0.7, -1.9), (2.4, 1.2), (-4.8, 0.6), (4.4, 0.3), (0.9, 4.6)])
    points = rng.normal(patch_centres, 0.38, (24, *patch_centres.shape)).reshape(-1, 2)
    positions = insert_height(points[(compute_path_distance(points) > 0.1) & (compute_pond_distance(points) > 0.3)])
    shape = Shape()
    for first_index, colours in enumerate([("#ffd83a", "#ffffff"), ("#f0a018", "#ffe94e")]):
        flower = create_petals(5, 0.026, 0.3, *colours, width=0.8).apply_rotation(x=20).apply_translation(y=0.035)
        shape += create_instances(flower, positions[first_index::2], 1, rng)
    return shape


def build_grass(rng: Generator) -> Shape:
    """Returns tufts along the edges of the paths and the pond, densest near the start position."""
    candidates: Array = rng.normal((0, -2), 5.5, (5000, 2))
    distances = np.minimum(compute_path_distance(candidates), compute_pond_distance(candidates) - 0.1)
    is_kept = (distances > 0) & (rng.random(len(candidates)) < 0.03 + np.exp(-distances / 0.25))
    points = candidates[is_kept & (np.linalg.norm(candidates - CENTRE, axis=1) < 18)][:360]
    angles = 2.4 * np.arange(5)[:, None] + (-0.9, 0.9, 0)
    radii = np.array([0.025, 0.025, 0.09])
    heights = rng.uniform(0.1, 0.19, (5, 1)) * (0, 0, 1)
    corners = np.stack([radii * np.cos(angles), heights, radii * np.sin(angles)], -1)
    tuft = create_polygons(corners, sample_palette(("#5c9a3a", "#b4d45c"), (0, 0, 1)), "grass").parts[0]
    # Both windings: a double-sided material would flip the upward normals on back faces.
    tuft = replace(tuft, faces=np.r_[tuft.faces, tuft.faces[:, ::-1]])
    return create_instances(Shape((tuft,)), insert_height(points), rng.uniform(0.7, 1.3, len(points)), rng, 0.2)
