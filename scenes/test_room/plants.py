"""Potted plants and cut flowers."""

import numpy as np

from .colours import CLAY, GREEN, WHITE, YELLOW
from .shapes import Shape, create_lathe, create_leaf, create_sphere, create_tube, join_shapes, sample_spline

GREENS = ("#3f9e45", "#62b544", "#2e8a4c", "#7cc24d")
GOLDEN_ANGLE_DEG = 137.5


def build_pot(radius: float, colour: str = CLAY, material: str = "paint") -> Shape:
    """The soil surface is at a height of 1.4 * `radius`."""
    outside = np.array([(0.62, 0), (0.86, 0.5), (0.97, 1.05), (1, 1.55), (0.88, 1.55), (0.86, 1.4)]) * radius
    return create_lathe(outside, colour, material) + create_lathe([outside[-1], (0, 1.4 * radius)], "#54392a")


def build_fig(height: float, seed: int) -> Shape:
    rng = np.random.default_rng(seed)
    shape = build_pot(0.21, WHITE, "zigzag").scale_uvs(2, 0.8)
    for index in range(17):
        fraction = index / 16
        extent = 0.3 * (1 - 0.75 * fraction)
        top = height * (0.42 + 0.42 * fraction)
        stalk = create_tube(
            sample_spline([(0, 0.28, 0.02), (0, 0.7 * top, 0.35 * extent), (0, top, extent)], 4), 0.007, GREEN, sides=3
        )
        blade = create_leaf(rng.uniform(0.36, 0.46), 0.27, GREENS[index % 4], 65, 7).apply_rotation(
            x=60 - 45 * fraction
        )
        shape += (stalk + blade.apply_translation(0, top, extent)).apply_rotation(GOLDEN_ANGLE_DEG * index)
    return shape


def build_rosette(count: int, length: float, width: float, spread_deg: float, droop_deg: float) -> Shape:
    return join_shapes(
        create_leaf(length * (1 - 0.3 * index / count), width, GREENS[index % 4], droop_deg).apply_rotation(
            GOLDEN_ANGLE_DEG * index, x=spread_deg * (index + 1) / count
        )
        for index in range(count)
    )


def build_palm() -> Shape:
    shape = build_pot(0.2, "#2a62c9")
    for index in range(8):
        extent = 0.3 + 0.045 * index
        top = 1.85 - 0.11 * index
        rib = sample_spline([(0, 0.27, 0.02), (0, 0.75 * top, 0.3 * extent), (0, top, extent)], 15)
        frond = create_tube(rib[::2], 0.006, GREEN, sides=3)
        for step, point in enumerate(rib[5:]):
            blade = create_leaf(0.33 - 0.012 * step, 0.05, GREENS[(index + step) % 4], 50, 3)
            frond += join_shapes(
                blade.apply_rotation(side * (80 - 7 * step), x=55).apply_translation(*point) for side in (-1, 1)
            )
        shape += frond.apply_rotation(GOLDEN_ANGLE_DEG * index)
    return shape


def build_sunflowers() -> Shape:
    """Includes the vase."""
    profile = sample_spline([(0.04, 0), (0.072, 0.07), (0.06, 0.15), (0.034, 0.21), (0.046, 0.25)], 10)
    shape = create_lathe([*profile, (0.04, 0.25), (0, 0.17)], WHITE, "tiles", 18).scale_uvs(4, 3)
    petals = join_shapes(
        create_leaf(0.052, 0.024, (YELLOW, "#ffb11f")[n % 2], 25, 4)
        .apply_rotation(x=68)
        .apply_translation(z=0.024)
        .apply_rotation(n * 24)
        for n in range(15)
    )
    head = petals + create_sphere(0.031, "#6b3d1c", sides=8).apply_scale(1, 0.45, 1).apply_translation(y=0.004)
    for yaw, extent, top in [(10, 0.03, 0.53), (75, 0.12, 0.44), (-60, 0.12, 0.46), (5, 0.11, 0.36), (170, 0.1, 0.47)]:
        stem = create_tube(
            sample_spline([(0, 0.18, 0), (0, 0.75 * top, 0.35 * extent), (0, top, extent)], 5), 0.004, GREEN, sides=4
        )
        stem += (
            create_leaf(0.11, 0.055, GREENS[1], 60)
            .apply_rotation(50, x=45)
            .apply_translation(0, 0.75 * top, 0.35 * extent)
        )
        shape += (stem + head.apply_rotation(-0.55 * yaw, x=52).apply_translation(0, top, extent)).apply_rotation(yaw)
    return shape


def build_flowering_plant(radius: float, colour: str, seed: int) -> Shape:
    """A flowering plant in a pot of `radius`."""
    rng = np.random.default_rng(seed)
    shape = build_rosette(11, 2 * radius, 0.8 * radius, 70, 60)
    for index in range(7):
        top = radius * rng.uniform(1.7, 2.5)
        stem = create_tube([(0, 0, 0), (0, top, 0)], 0.03 * radius, GREEN, sides=3) + create_sphere(
            0.33 * radius, colour, sides=6
        ).apply_translation(y=top)
        shape += stem.apply_rotation(GOLDEN_ANGLE_DEG * index, x=6 + 5 * index)
    return build_pot(radius) + shape.apply_translation(y=1.4 * radius)


def build_lemon_tree(seed: int) -> Shape:
    rng = np.random.default_rng(seed)
    crown = create_sphere(0.3, "#2c7a3c", sides=8)
    for index in range(80):
        blade = (
            create_leaf(0.2, 0.11, GREENS[index % 4], 50, 3)
            .apply_rotation(rng.uniform(0, 360), x=35)
            .apply_translation(y=0.27)
        )
        crown += blade.apply_rotation(GOLDEN_ANGLE_DEG * index, x=np.degrees(np.arccos(1 - index / 43)))
    crown += join_shapes(
        create_sphere(0.04, YELLOW, sides=5)
        .apply_translation(y=0.37)
        .apply_rotation(GOLDEN_ANGLE_DEG * n, x=45 + 8 * n)
        for n in range(11)
    )
    trunk = create_tube(sample_spline([(0, 0.3, 0), (0.03, 0.7, 0), (0, 1.15, 0)], 4), 0.025, "#7a5638")
    return build_pot(0.25) + trunk + crown.apply_translation(y=1.35)


def build_hanging_plant(drop: float) -> Shape:
    """The suspension point is the origin, `drop` metres above the pot's base."""
    rng = np.random.default_rng(5)
    shape = build_pot(0.12, "#f2735c") + create_lathe([(0, 0), (0.075, 0)], "#f2735c")
    shape += create_tube([(0, 0.18, 0.115), (0, drop, 0)], 0.004, "#d9c39a", sides=3).repeat_radially(3)
    for index in range(7):
        vine = sample_spline([(0, 0.17, 0.05), (0, 0.2, 0.15), (0, 0, 0.19), (0, -rng.uniform(0.2, 0.6), 0.18)], 9)
        leaves = (
            create_leaf(0.1, 0.07, GREENS[n % 4], 50, 3)
            .apply_rotation(rng.uniform(-80, 80), x=25 + 14 * n)
            .apply_translation(*point)
            for n, point in enumerate(vine)
        )
        shape += (create_tube(vine, 0.003, GREEN, sides=3) + join_shapes(leaves)).apply_rotation(
            GOLDEN_ANGLE_DEG * index
        )
    return shape.apply_translation(y=-drop)
