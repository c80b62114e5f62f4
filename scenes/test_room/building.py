"""Floor, walls, windows and ceiling. The user starts at the origin and faces the three arches at -Z."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from .colours import BRASS, CREAM, RED, TEAL, WALNUT, WHITE, Array
from .shapes import (
    Prop,
    Shape,
    create_box,
    create_lathe,
    create_plane,
    create_sphere,
    create_surface,
    create_tube,
    join_shapes,
    sample_arc,
)

LEFT = -3.0
RIGHT = 3.0
FRONT = -3.5
BACK = 3.5
HEIGHT = 3.5
WIDTH = RIGHT - LEFT
DEPTH = BACK - FRONT
THICKNESS = 0.22
TOWARDS_SUN = (-0.81, 0.45, -0.37)
PLASTER = "#fbe9c6"
RUG_TOP = 0.008


def _build_arch(width: float, sill: float, top: float, margin: float = 0) -> Array:
    """Returns a closed anticlockwise outline, expanded by `margin`, with points at most 0.4 m apart."""
    radius = width / 2 + margin
    spring = top - width / 2
    side = np.linspace(sill - margin, spring, 7)[:-1]
    return np.concatenate(
        [
            np.c_[np.full(6, radius), side],
            sample_arc(radius, 0, 180, 21)[:, :2] + (0, spring),
            np.c_[np.full(6, -radius), side[::-1]],
            np.c_[np.linspace(-radius, radius, 7)[1:], np.full(6, sill - margin)],
        ]
    )


def _build_window(width: float, sill: float, top: float, has_bars: bool) -> Shape:
    """The wall's inner face is at z = 0."""
    steps = [(0.07, -THICKNESS - 0.02), (-0.01, -THICKNESS - 0.02), (-0.01, 0.025), (0.08, 0.025), (0.08, 0)]
    rings = [np.insert(_build_arch(width, sill, top, margin), 2, z, axis=1) for margin, z in steps]
    casing = create_surface(np.array(rings)[:, ::-1], "#fffaf0")
    radius = width / 2 - 0.02
    spring = top - width / 2
    lines: list[ArrayLike] = [
        np.insert(_build_arch(width, sill, top, -0.02), 2, 0, axis=1),
        [(-radius, spring, 0), (radius, spring, 0)],
    ]
    frame = join_shapes(create_tube(line, 0.026, TEAL, sides=4) for line in lines)
    spokes = np.stack([sample_arc(0.4 * radius, 45, 135, 3), sample_arc(radius, 45, 135, 3)], 1)
    frame += join_shapes(
        create_tube(line, 0.013, TEAL, sides=4) for line in [sample_arc(0.4 * radius, 0, 180, 9), *spokes]
    ).apply_translation(y=spring)
    if has_bars:
        low = sill + (spring - sill) * 0.3
        lines = [[(0, sill, 0), (0, spring, 0)], [(-radius, low, 0), (radius, low, 0)]]
        frame += join_shapes(create_tube(line, 0.015, TEAL, sides=4) for line in lines)
    ledge = (
        create_box(width + 0.24, 0.04, 0.34, "#fffaf0", bevel=0.012).apply_translation(0, sill - 0.015, -0.03)
        if sill > 0.3
        else Shape()
    )
    return casing + frame.apply_translation(z=-0.14) + ledge


# (centre along the wall, width, sill, top), as seen from inside
FRONT_ARCHES = [(-1.85, 1.3, 0.5, 2.95), (0.0, 1.8, 0.04, 3.15), (1.85, 1.3, 0.5, 2.95)]
LEFT_ARCHES = [(-0.05, 1.4, 0.75, 3.1), (2.15, 1.4, 0.75, 3.1)]
# name, length, distance from the origin, yaw, colour, material, metres per texture repeat, arches
WALLS = [
    ("front", WIDTH, -FRONT, 0, PLASTER, "paint", 1, FRONT_ARCHES),
    ("left", DEPTH, -LEFT, 90, PLASTER, "paint", 1, LEFT_ARCHES),
    ("back", WIDTH, BACK, 180, WHITE, "wallpaper", 0.36, []),
    ("right", DEPTH, RIGHT, -90, WHITE, "brick", 1.2, []),
]


def _build_wall_holes(arches: list[tuple[float, float, float, float]], side: int) -> list[Array]:
    return [_build_arch(*size) + np.array([side * centre, -HEIGHT / 2]) for centre, *size in arches]


def build_outer_shell() -> Prop:
    """Gives the walls and roof a thickness, so that no sunlight leaks in at the corners."""
    shape = create_box(1, 0.2, 1, "#c9603c").apply_scale(WIDTH + 0.9, 1, DEPTH + 0.9).apply_translation(y=HEIGHT + 0.05)
    for _, length, distance, yaw, *_, arches in WALLS:
        wall = create_plane(
            length + 2 * THICKNESS, HEIGHT + 0.2, "#f2c98c", cell_m=0, holes=_build_wall_holes(arches, -1)
        )
        shape += wall.apply_rotation(180).apply_translation(0, HEIGHT / 2, -distance - THICKNESS).apply_rotation(yaw)
    return Prop("outer_walls", shape)


def _build_curtain(width: float, side: int) -> Shape:
    """The curtain narrows at its tie-back, towards `side` (-1 or 1 along X)."""
    across, up = np.meshgrid(np.linspace(0, 1, 21), np.linspace(0, 1, 9))
    spread = 1 - 0.5 * np.exp(-(((up - 0.375) / 0.22) ** 2)) - 0.15 * (1 - up)
    x = width * ((across - 0.5) * spread + side * (1 - spread) / 2)
    grid = np.stack([x, 0.03 + 3.19 * up, 0.04 * np.sin(across * 10 * np.pi)], -1)
    return create_surface(grid, WHITE, "stripes").scale_uvs(1.5, 1)


def _build_door() -> Shape:
    shape = (
        create_box(0.9, 2.1, 0.05, RED)
        + create_box(0.09, 2.1, 0.08, CREAM).duplicate_along_x(0.495)
        + create_box(1.16, 0.11, 0.1, CREAM).apply_translation(y=2.1)
    )
    for y, height in [(0.18, 0.62), (1.0, 0.92)]:
        shape += create_box(0.27, height, 0.08, "#e8503f", bevel=0.014).duplicate_along_x(0.19).apply_translation(y=y)
    return shape + create_sphere(0.032, BRASS).apply_translation(0.37, 0.92, 0.055)


def build_building() -> Iterator[Prop]:
    yield Prop(
        "floor",
        create_plane(WIDTH, DEPTH, WHITE, "floorboards", 0.045)
        .scale_uvs(WIDTH / 1.5, DEPTH / 1.5)
        .apply_rotation(x=-90),
    )
    ceiling = create_plane(WIDTH, DEPTH, WHITE, "stars", 0.18).scale_uvs(WIDTH / 0.875, 8).apply_rotation(x=90)
    yield Prop("ceiling", ceiling, (0, HEIGHT, 0))
    beams = join_shapes(
        create_box(WIDTH, 0.17, 0.14, "#d9a56a", "wood").apply_translation(z=z) for z in (-2.1, -0.7, 0.7, 2.1)
    )
    yield Prop("beams", beams, (0, HEIGHT - 0.17, 0))
    trim = Shape()
    for name, length, distance, yaw, colour, material, repeat, arches in WALLS:
        wall = create_plane(length, HEIGHT, colour, material, 0.07, _build_wall_holes(arches, 1)).scale_uvs(
            length / repeat, HEIGHT / repeat
        )
        yield Prop(f"wall_{name}", wall.apply_translation(0, HEIGHT / 2, -distance), yaw_deg=yaw)
        for index, (centre, width, sill, top) in enumerate(arches, 1):
            window = _build_window(width, sill, top, has_bars=sill > 0.3).apply_translation(centre, 0, -distance)
            yield Prop(f"window_{name}_{index}", window, yaw_deg=yaw)
        skirting = (
            create_box(2.02, 0.13, 0.04, CREAM).duplicate_along_x(1.99)
            if name == "front"
            else create_box(length, 0.13, 0.04, CREAM)
        )
        trim += (
            (skirting + create_box(length, 0.1, 0.1, CREAM).apply_translation(y=HEIGHT - 0.1))
            .apply_translation(z=-distance)
            .apply_rotation(yaw)
        )
    yield Prop("trim", trim)
    rail = create_tube([(-2.95, 3.24, 0), (0, 3.24, 0), (2.95, 3.24, 0)], 0.014, WALNUT)
    rail += (
        create_lathe([(0.012, -0.13), (0.012, 0)], WALNUT, sides=5)
        .apply_rotation(x=90)
        .duplicate_along_x(2.4)
        .apply_translation(y=3.24)
    )
    yield Prop(
        "curtains",
        _build_curtain(0.46, -1).apply_translation(-2.72) + _build_curtain(0.46, 1).apply_translation(2.72) + rail,
        (0, 0, FRONT + 0.13),
    )
    yield Prop("door", _build_door(), (-2.1, 0, BACK - 0.01), 180)
    rug = create_plane(2.7, 3.6, WHITE, "rug", 0.03).apply_rotation(x=-90)
    yield Prop("rug", rug, (0, RUG_TOP, -0.9))
