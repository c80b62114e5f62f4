"""The footbridge, the bench, the rose arch and the gallery wall."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from ..test_room.colours import WHITE, Array
from ..test_room.shapes import (
    MARKED,
    Prop,
    Shape,
    create_box,
    create_lathe,
    create_sphere,
    create_surface,
    create_tube,
    join_shapes,
    sample_arc,
)
from .flowers import create_petals
from .foliage import LEAF_GREENS, create_crown, create_instances
from .layout import BRIDGE_HALF_LENGTH, CENTRE

_BRIDGE_RISE = 0.8
_BRIDGE_WIDTH = 1.5
_BRIDGE_RED = "#e0482f"
_WALL_POSITION = (5.6, 0, 2.4)
_WALL_YAW_DEG = -112
_WALL_THICKNESS = 0.3
GALLERY = Prop(
    "gallery",
    Shape(),
    (
        _WALL_POSITION[0] + _WALL_THICKNESS / 2 * np.sin(np.radians(_WALL_YAW_DEG)),
        1.42,
        _WALL_POSITION[2] + _WALL_THICKNESS / 2 * np.cos(np.radians(_WALL_YAW_DEG)),
    ),
    _WALL_YAW_DEG,
    {"stylevr_gallery": [2.5, 1.5]},
)


def _compute_deck_height(x: Array) -> Array:
    return 0.03 + _BRIDGE_RISE * (1 - (x / BRIDGE_HALF_LENGTH) ** 2)


def _build_arched_beam(bottom: float, top: float, width: float, colour: str, material: str = "paint") -> Shape:
    """Follows the deck along X. `bottom` and `top` are heights above the deck."""
    x = np.linspace(-BRIDGE_HALF_LENGTH, BRIDGE_HALF_LENGTH, 21)
    centre_line = np.c_[x, _compute_deck_height(x), np.zeros(len(x))]
    half_width = width / 2
    section = [(bottom, half_width), (top, half_width), (top, -half_width), (bottom, -half_width), (bottom, half_width)]
    return create_surface(centre_line + np.insert(section, 0, 0, axis=1)[:, None], colour, material)


def _build_bridge() -> Shape:
    railing = _build_arched_beam(-0.24, 0.04, 0.1, "#b5332a") + _build_arched_beam(0.86, 0.94, 0.09, _BRIDGE_RED)
    railing += _build_arched_beam(0.44, 0.5, 0.05, _BRIDGE_RED)
    finial = create_lathe([(0.04, 0), (0.075, 0.07), (0.05, 0.13), (0, 0.19)], "#f2c14e", sides=8)
    for x in np.linspace(-BRIDGE_HALF_LENGTH, BRIDGE_HALF_LENGTH, 9):
        if abs(x) == BRIDGE_HALF_LENGTH:
            post = create_box(0.15, 1.35, 0.15, _BRIDGE_RED) + finial.apply_translation(y=1.35)
        else:
            post = create_box(0.07, 1.15, 0.07, _BRIDGE_RED)
        railing += post.apply_translation(x, float(_compute_deck_height(x)) - 0.27)
    deck = _build_arched_beam(-0.08, 0, _BRIDGE_WIDTH, WHITE, "planks").scale_uvs(5, 4)
    return deck + railing.apply_translation(z=_BRIDGE_WIDTH / 2) + railing.apply_translation(z=-_BRIDGE_WIDTH / 2)


def _build_bench() -> Shape:
    colour = "#f6f1e4"
    seat = join_shapes(
        create_box(1.6, 0.03, 0.1, colour).apply_translation(0, 0.42, z) for z in (-0.18, -0.06, 0.06, 0.18)
    )
    side = create_box(0.06, 0.63, 0.06, colour).apply_translation(z=0.2) + create_box(
        0.06, 0.88, 0.06, colour
    ).apply_translation(z=-0.26)
    side += create_box(0.08, 0.035, 0.54, colour).apply_translation(y=0.63)
    side += create_box(0.04, 0.06, 0.46, colour).apply_translation(0, 0.36, -0.03)
    x = np.linspace(-0.8, 0.8, 13)
    heights = 0.86 + 0.14 * np.cos(x * np.pi / 1.6) ** 2
    back = create_tube(np.c_[x, heights, np.zeros(len(x))], 0.034, colour, sides=6)
    back += create_box(1.6, 0.05, 0.04, colour).apply_translation(y=0.48)
    for slat_x, height in zip(x[1:-1], heights[1:-1], strict=True):
        back += create_box(0.055, height - 0.5, 0.02, colour).apply_translation(slat_x, 0.5)
    return seat + side.duplicate_along_x(0.8) + back.apply_translation(z=-0.26)


def _build_climbing_rose(centres: Array, radius: float, colours: tuple[str, str], rng: Generator) -> Shape:
    radii = radius * rng.uniform(0.8, 1.2, (len(centres), 1)) * np.ones(3)
    shape = create_crown(centres, radii, LEAF_GREENS, 36 * len(centres), 0.15, rng, core_scale=0.7)
    directions = rng.normal(size=(5, len(centres), 3))
    positions = (centres + 1.05 * radii * directions / np.linalg.norm(directions, axis=-1, keepdims=True)).reshape(
        -1, 3
    )
    rose = create_petals(5, 0.075, 0.5, *colours).apply_rotation(x=75)
    return shape + create_instances(rose, positions, rng.uniform(0.8, 1.2, len(positions)), rng)


def _build_rose_arch(rng: Generator) -> Shape:
    line = np.r_[[(1, 0, 0)], sample_arc(1, 0, 180, 11) + np.array([0, 1.75, 0]), [(-1, 0, 0)]]
    hoop = create_tube(line, 0.03, WHITE)
    side_centres = [(x, y, 0) for x in (-1.08, 1.08) for y in (0.3, 0.8, 1.3)]
    centres = np.r_[side_centres, sample_arc(1.08, 0, 180, 9) + np.array([0, 1.75, 0])]
    return (
        hoop.apply_translation(z=-0.25)
        + hoop.apply_translation(z=0.25)
        + _build_climbing_rose(centres, 0.28, ("#c2185b", "#ff9dbb"), rng)
    )


def _build_gallery_wall(rng: Generator) -> Shape:
    terracotta = "#cf6a42"
    shape = create_box(3.6, 2.35, _WALL_THICKNESS, "#fbe6bd") + create_box(3.6, 0.3, 0.38, "#c9b79a")
    shape += create_box(3.6, 0.09, 0.46, terracotta).apply_translation(y=2.35)
    pier = create_box(0.42, 2.55, 0.46, WHITE, "brick") + create_box(0.54, 0.08, 0.58, "#e8dcc2").apply_translation(
        y=2.55
    )
    pier += create_sphere(0.16, "#e8dcc2").apply_translation(y=2.77)
    centres = np.array([(-2, 0.3, 0.3), (-2.1, 0.8, 0.25), (-1.95, 1.3, 0.25), (-2, 1.8, 0.25), (-1.8, 2.25, 0.2)])
    centres = np.r_[centres, [(-1.4, 2.5, 0.1), (-0.95, 2.58, 0.05), (2, 0.3, 0.3), (2.05, 0.75, 0.25)]]
    return shape + pier.duplicate_along_x(1.95) + _build_climbing_rose(centres, 0.29, ("#9c0f24", "#ff4a50"), rng)


def build_structures(rng: Generator) -> Iterator[Prop]:
    yield Prop("bridge", _build_bridge(), (CENTRE[0], 0, CENTRE[1]), extras=MARKED)
    yield Prop("bench", _build_bench(), (7.3, 0, -7.3), -68, MARKED)
    yield Prop("rose_arch", _build_rose_arch(rng), (-1.3, 0, 5.2), -15)
    yield Prop("gallery_wall", _build_gallery_wall(rng), _WALL_POSITION, _WALL_YAW_DEG)
