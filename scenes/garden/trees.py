"""Trees and shrubs. They stand to the sides, which leaves the sky ahead of the start position open."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from trimesh.util import unitize

from ..test_room.colours import Array
from ..test_room.shapes import MARKED, Prop, Shape, create_tube, join_shapes, sample_spline
from .foliage import LEAF_GREENS, Palette, compute_tones, create_crown, create_leaves, sample_palette
from .layout import GARDEN_RADIUS, get_polar_points, insert_height

_CYPRESS_GREENS = ("#10302f", "#1c4d38", "#3a7440", "#84a84c")
_WILLOW_GREENS = ("#2f6144", "#5f9a45", "#a8c957", "#e6ec8e")
_GOLDEN_GREENS = ("#3d5a30", "#7d9433", "#c9bd3e", "#f6e272")
_PINK_BLOSSOM = ("#a04f86", "#e283ac", "#fbb9cf", "#fff0f2")
_WHITE_BLOSSOM = ("#7f86ad", "#cfc4dc", "#fbeef0", "#ffffff")
_BLUE_FLOWERS = ("#27485a", "#5561b8", "#8f9bea", "#d3d4ff")
_BARK = "#8a6a50"


def _distribute_on_dome(count: int, min_height: float, rng: Generator) -> Array:
    """Returns jittered points on a unit sphere, from its top down to y = `min_height`."""
    heights = np.linspace(0.97, min_height, count)
    angles = 2.4 * np.arange(count) + rng.uniform(0, 2 * np.pi)
    radii = np.sqrt(1 - heights**2)
    return np.c_[radii * np.cos(angles), heights, radii * np.sin(angles)] * rng.uniform(0.8, 1.1, (count, 1))


def _build_trunk(radius: float, fork: Array, branch_tips: Array, rng: Generator) -> Shape:
    midpoint = fork * (0, 0.5, 0) + rng.normal(0, 0.3 * radius, 3)
    centre_line = sample_spline(np.array([(0, -0.1, 0), midpoint, fork]), 6)
    shape = create_tube(centre_line, radius * np.array([1.7, 1.1, 0.95, 0.9, 0.9, 0.7]), _BARK, "bark", 9)
    for tip in branch_tips:
        middle = fork + (tip - fork) * (0.55, 0.4, 0.55) + rng.normal(0, 0.5 * radius, 3)
        branch = sample_spline([centre_line[-2], middle, tip], 6)
        shape += create_tube(branch, radius * np.linspace(0.62, 0.12, 6), _BARK, "bark")
    return shape


def _build_broadleaf_tree(height: float, radius: float, palette: Palette, rng: Generator) -> Shape:
    centres = _distribute_on_dome(19, -0.4, rng) * (0.75 * radius, 0.3 * height, 0.75 * radius) + (0, 0.58 * height, 0)
    radii = radius * rng.uniform(0.3, 0.44, (len(centres), 1)) * (1, 0.74, 1)
    trunk = _build_trunk(0.04 * height, np.array([0.1, 0.3 * height, 0]), centres[::3], rng)
    return trunk + create_crown(centres, radii, palette, 1500, 0.125 * radius, rng)


def _build_blossom_tree(height: float, radius: float, palette: Palette, rng: Generator) -> Shape:
    centres = _distribute_on_dome(24, -0.1, rng) * (0.85 * radius, 0.38 * height, 0.85 * radius) + (0, 0.56 * height, 0)
    radii = radius * rng.uniform(0.19, 0.3, (len(centres), 1)) * (1, 0.68, 1)
    trunk = _build_trunk(0.035 * height, np.array([-0.2, 0.3 * height, 0.1]), centres[1::2], rng)
    crown = create_crown(centres, radii, palette, 1950, 0.085 * radius, rng, leaf_aspect=0.9, core_scale=0.68)
    petal_count = 140
    petal_centres = insert_height(rng.normal(0, 0.4 * radius, (petal_count, 2)), 0.03)
    petal_axes = insert_height(rng.normal(size=(petal_count, 2)))
    petal_colours = sample_palette(palette, rng.uniform(0.4, 0.8, petal_count))
    return trunk + crown + create_leaves(petal_centres, np.eye(3)[[1]], petal_axes, 0.08, 0.8, petal_colours)


def _build_cypress(height: float, rng: Generator) -> Shape:
    fractions = np.linspace(0.13, 0.92, 13)
    widths = height * np.interp(fractions, (0.1, 0.3, 0.6, 0.92), (0.07, 0.088, 0.062, 0.015))
    angles = 2.4 * np.arange(len(fractions))
    sway = 0.018 * height * np.sin(8 * fractions + rng.uniform(0, 6))
    centres = np.c_[0.35 * widths * np.cos(angles) + sway, height * fractions, 0.35 * widths * np.sin(angles)]
    radii = np.c_[widths, np.full(len(widths), 0.105 * height), widths]
    trunk = create_tube([(0, -0.1, 0), (0, 0.15 * height, 0)], 0.018 * height, _BARK, "bark", 7)
    crown = create_crown(
        centres, radii, _CYPRESS_GREENS, 620, 0.075 * height, rng, leaf_aspect=0.3, upward_bias=3, core_scale=0.95
    )
    return trunk + crown


def _build_willow(height: float, radius: float, rng: Generator) -> Shape:
    """Strands of leaves hang from the rim of each clump."""
    centres = _distribute_on_dome(15, 0.05, rng) * (0.74 * radius, 0.42 * height, 0.74 * radius) + (0, 0.5 * height, 0)
    radii = radius * rng.uniform(0.26, 0.34, (len(centres), 1)) * (1, 0.7, 1)
    shape = _build_trunk(0.36, np.array([0.4, 0.33 * height, 0.2]), centres[::2], rng)
    shape += create_crown(
        centres, radii, _WILLOW_GREENS, 700, 0.6, rng, leaf_aspect=0.32, upward_bias=-1.6, core_scale=0.76
    )
    strand_count = 215
    clump_indices = np.arange(strand_count) % len(centres)
    outward = unitize(centres[clump_indices] * (1, 0, 1))
    outward = unitize(0.7 * outward + unitize(insert_height(rng.normal(size=(strand_count, 2)))))
    tops = centres[clump_indices] + 0.9 * radii[clump_indices] * outward
    lengths = np.minimum(tops[:, 1] - 0.5, 3.8) * rng.uniform(0.6, 1, strand_count)
    fractions = np.linspace(0, 1, 14)[:, None, None]
    points = tops + 0.3 * np.sqrt(fractions) * outward - fractions * lengths[:, None] * (0, 1, 0)
    strand_tones = 0.25 + compute_tones(unitize(outward + unitize(tops * (1, 0, 1)))) + rng.normal(0, 0.1, strand_count)
    tones = (strand_tones - 0.15 * fractions[..., 0]).ravel()
    points = points.reshape(-1, 3)
    normals = np.tile(outward, (len(fractions), 1)) + rng.normal(0, 0.5, points.shape)
    axes = rng.normal((0, -1, 0), 0.17, points.shape)
    colours = sample_palette(_WILLOW_GREENS, tones + rng.normal(0, 0.04, len(tones)))
    return shape + create_leaves(points, normals, axes, 0.44, 0.26, colours)


def _build_shrub(radius: float, flower_palette: Palette, rng: Generator) -> Shape:
    centres = _distribute_on_dome(4, 0.1, rng) * 0.55 * radius + (0, 0.22 * radius, 0)
    radii = radius * rng.uniform(0.5, 0.65, (len(centres), 1)) * (1, 0.85, 1)
    return create_crown(
        centres,
        radii,
        LEAF_GREENS,
        400,
        0.19 * radius,
        rng,
        leaf_aspect=0.85,
        core_scale=0.9,
        flower_palette=flower_palette,
    )


def build_hedge(rng: Generator) -> Shape:
    """A ring that bounds the walkable area, and is low enough to leave the fields visible."""
    segments = []
    for angles in np.linspace(0, 2 * np.pi, 72, endpoint=False).reshape(-1, 4):
        centres = insert_height(get_polar_points(angles, GARDEN_RADIUS + rng.normal(0, 0.15, 4)), 0.2)
        radii = rng.uniform((1.15, 0.45, 1.15), (1.35, 0.8, 1.35), (4, 3))
        segments.append(create_crown(centres, radii, LEAF_GREENS, 100, 0.36, rng, core_scale=1))
    return join_shapes(segments)


def build_trees(rng: Generator) -> Iterator[Prop]:
    yield Prop("willow", _build_willow(7, 3.5, rng), (-8.8, 0, -12), extras=MARKED)
    yield Prop("cherry_tree", _build_blossom_tree(4.6, 2.7, _PINK_BLOSSOM, rng), (8.7, 0, -10.2), extras=MARKED)
    yield Prop("apple_tree", _build_blossom_tree(4.2, 2.4, _WHITE_BLOSSOM, rng), (3.6, 0, 7.2))
    cypresses = [(10.2, -19.5, 11.5), (12.6, -19, 8.6), (8.9, -22, 7), (-15.6, -13.2, 8.5), (-4.2, 8.6, 7.5)]
    for index, (x, z, height) in enumerate(cypresses, 1):
        yield Prop(f"cypress_{index}", _build_cypress(height, rng), (x, 0, z))
    yield Prop("oak_1", _build_broadleaf_tree(8, 4.2, LEAF_GREENS, rng), (-12.5, 0, 1.5))
    yield Prop("oak_2", _build_broadleaf_tree(7.5, 3.9, LEAF_GREENS, rng), (15, 0, -3.5))
    yield Prop("maple", _build_broadleaf_tree(5.6, 2.9, _GOLDEN_GREENS, rng), (-15.5, 0, -7))
    shrubs = [
        (-4.7, -9.9, 0.8, _BLUE_FLOWERS),
        (4.6, -10.1, 0.8, _PINK_BLOSSOM),
        (-4.2, -17.8, 1.2, _PINK_BLOSSOM),
        (-6.3, -16.9, 1.0, LEAF_GREENS),
        (2.2, -17.6, 0.8, _WHITE_BLOSSOM),
        (5.3, -20, 1.3, _GOLDEN_GREENS),
        (-8.2, -6.8, 1.0, _WHITE_BLOSSOM),
        (8.3, -3.2, 1.0, _BLUE_FLOWERS),
    ]
    for index, (x, z, radius, palette) in enumerate(shrubs, 1):
        yield Prop(f"shrub_{index}", _build_shrub(radius, palette, rng), (x, 0, z))
