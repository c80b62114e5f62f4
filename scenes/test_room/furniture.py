"""Floor-standing furniture and the props on it."""

from collections.abc import Iterator

import numpy as np

from . import plants
from .building import BACK, FRONT, LEFT, RIGHT
from .colours import (
    BLUE,
    BRASS,
    CORAL,
    CREAM,
    INK,
    NAVY,
    OAK,
    ORANGE,
    PINK,
    PLUM,
    RED,
    SATURATED_COLOURS,
    SKY,
    TEAL,
    WALNUT,
    WHITE,
    YELLOW,
)
from .shapes import (
    MARKED,
    Prop,
    Shape,
    create_box,
    create_cylinder,
    create_extrusion,
    create_lathe,
    create_panel,
    create_pillow,
    create_plane,
    create_sphere,
    create_surface,
    create_tube,
    join_shapes,
    sample_arc,
    sample_spline,
)
from .tabletop import build_book_stack, build_cup, build_teapot

FLOOR_LAMP_POSITION = (2.55, 0.0, 2.95)
FIRE_POSITION = (RIGHT - 0.2, 0.0, 0.0)


def _build_seat(seat_count: int, colour: str) -> Shape:
    """An armchair or a sofa, with its cushions' top at 0.47 m."""
    width = 0.62 * seat_count
    feet = create_lathe([(0.016, 0), (0.03, 0.15)], WALNUT, sides=8).duplicate_along_x(width / 2 + 0.05)
    shape = (
        feet.apply_translation(z=0.3)
        + feet.apply_translation(z=-0.32)
        + create_box(width + 0.2, 0.19, 0.8, colour, "weave", 0.04).apply_translation(y=0.14)
    )
    shape += (
        create_box(0.17, 0.46, 0.84, colour, "weave", 0.075)
        .duplicate_along_x(width / 2 + 0.08)
        .apply_translation(y=0.18)
    )
    shape += (
        create_box(width + 0.16, 0.62, 0.16, colour, "weave", 0.07)
        .apply_rotation(x=-7)
        .apply_translation(0, 0.24, -0.31)
    )
    cushions = create_box(0.615, 0.15, 0.66, colour, "weave", 0.055).apply_translation(0, 0.32, 0.1)
    cushions += (
        create_box(0.6, 0.48, 0.17, colour, "weave", 0.075).apply_rotation(x=-13).apply_translation(0, 0.45, -0.16)
    )
    return (
        shape
        + join_shapes(cushions.apply_translation(0.62 * (index - (seat_count - 1) / 2)) for index in range(seat_count))
    ).scale_uvs(3, 3)


def _build_cushion(material: str) -> Shape:
    return create_pillow(0.42, 0.42, 0.16, WHITE, material).apply_rotation(x=-24).apply_translation(y=0.19)


def _build_cat() -> Shape:
    fur = "#f09a3e"
    stripe = "#c96a22"
    body = (
        create_sphere(0.125, [fur, stripe] * 5, sides=16)
        .apply_rotation(z=90)
        .apply_scale(1.55, 0.72, 1.05)
        .apply_translation(y=0.075)
    )
    ear = create_lathe([(0.024, 0), (0, 0.05)], [fur, PINK], sides=5).apply_translation(y=0.045)
    eye = (
        create_tube(sample_arc(0.011, 200, 340, 4), 0.002, INK, sides=3)
        .duplicate_along_x(0.025)
        .apply_translation(0, 0.014, 0.058)
    )
    muzzle = create_sphere(0.026, CREAM, sides=8).apply_scale(1.2, 0.8, 1).apply_translation(
        0, -0.017, 0.045
    ) + create_sphere(0.007, PINK, sides=5).apply_translation(0, -0.006, 0.069)
    head = (
        create_sphere(0.063, fur, sides=12).apply_scale(1.12, 0.92, 1)
        + ear.apply_rotation(z=30)
        + ear.apply_rotation(z=-30)
        + eye
        + muzzle
    )
    path = sample_spline([(-0.16, 0.04, 0), (-0.19, 0.03, 0.1), (-0.08, 0.025, 0.17), (0.05, 0.025, 0.17)], 10)
    tail = create_tube(path, [0.024] * 8 + [0.02, 0], [fur, stripe] * 4 + [CREAM] * 2, sides=6)
    paws = (
        create_sphere(0.024, CREAM, sides=6)
        .apply_scale(1, 0.8, 1.7)
        .duplicate_along_x(0.04)
        .apply_translation(0.14, 0.018, 0.15)
    )
    return body + head.apply_rotation(-15, z=-12).apply_translation(0.14, 0.085, 0.1) + tail + paws


def _build_round_table(radius: float, height: float, colour: str) -> Shape:
    edge = [(0, -0.03), (radius - 0.015, -0.03), (radius, -0.015), (radius - 0.005, 0), (radius / 2, 0), (0, 0)]
    leg = create_tube([(0, -0.005, 0.85 * radius), (0, height - 0.02, 0.55 * radius)], [0.012, 0.022], WALNUT, sides=6)
    return create_lathe(edge, colour, sides=24).apply_translation(y=height) + leg.repeat_radially(3)


def _build_vase(height: float, colour: str) -> Shape:
    profile = sample_spline([(0.14, 0), (0.3, 0.3), (0.2, 0.62), (0.09, 0.8), (0.14, 1)], 7)
    return create_lathe(np.array([*profile, (0, 0.85)]) * height, [colour] * 7 + [INK], sides=12)


def _build_bookcase(seed: int) -> Iterator[tuple[str, Shape]]:
    rng = np.random.default_rng(seed)
    levels = 0.1 + 0.38 * np.arange(7)
    case = (
        create_box(0.04, 2.41, 0.32, CREAM).duplicate_along_x(0.62)
        + create_box(1.36, 0.05, 0.37, CREAM).apply_translation(y=2.41)
        + create_box(1.2, 0.1, 0.3, CREAM)
    )
    case += join_shapes(create_box(1.2, 0.03, 0.3, CREAM).apply_translation(y=level) for level in levels)
    yield "bookcase", case + create_plane(1.2, 2.4, "#3f8fa8", cell_m=0.1).apply_translation(0, 1.2, -0.13)
    books = Shape()
    vases = Shape()
    for level in levels[:-1] + 0.03:
        x = -0.595
        gap = rng.uniform(-0.5, 0.35)
        while x < 0.52:
            if gap < x:
                vases += _build_vase(rng.uniform(0.19, 0.3), str(rng.choice(SATURATED_COLOURS))).apply_translation(
                    x + 0.16, level, 0.04
                )
                x = x + 0.32
                gap = 1
                continue
            width = rng.uniform(0.035, 0.07)
            height = rng.uniform(0.2, 0.3)
            colour = str(rng.choice([*SATURATED_COLOURS, NAVY, CREAM]))
            book = create_panel(width, height, colour, "spine").apply_translation(0, height / 2, 0.09)
            book += (
                create_panel(0.18, height, colour)
                .apply_rotation(90)
                .apply_translation(width / 2, height / 2)
                .repeat_radially(2)
            )
            book += create_panel(width, 0.18, CREAM).apply_rotation(x=-90).apply_translation(y=height)
            books += book.apply_translation(x + width / 2, level, rng.uniform(0.02, 0.05))
            x += width + 0.002
    yield "books", books
    yield "vases", vases


def _build_fireplace() -> Shape:
    shape = create_box(0.3, 0.75, 0.36, WHITE, "tiles").duplicate_along_x(0.6) + create_box(
        1.5, 0.3, 0.36, WHITE, "tiles"
    ).apply_translation(y=0.75)
    shape = shape.scale_uvs(1 / 0.15, 1 / 0.15) + create_box(1.72, 0.08, 0.44, WALNUT, "wood", 0.015).apply_translation(
        0, 1.05, 0.03
    )
    return (
        shape
        + create_box(1.7, 0.04, 0.7, "#6b6470", bevel=0.01).apply_translation(z=0.16)
        + create_panel(0.9, 0.75, ["#a8481c", "#241c20"]).apply_translation(0, 0.4, -0.14)
    )


def _build_fire() -> Shape:
    rng = np.random.default_rng(2)
    log = create_cylinder(0.05, 0.52, "#5e3c28", sides=7).apply_translation(y=-0.26)
    shape = (
        log.apply_rotation(8, z=90).apply_translation(0, 0.09, 0.1)
        + log.apply_rotation(-6, z=90).apply_translation(0, 0.09, -0.02)
        + log.apply_rotation(20, z=82).apply_translation(0, 0.17, 0.04)
    )
    for x in np.linspace(-0.19, 0.19, 7):
        height = rng.uniform(0.32, 0.45) - abs(x)
        sway = rng.uniform(-0.03, 0.03)
        path = sample_spline([(0, 0, 0), (sway, height / 2, 0), (-sway, height, 0)], 5)
        flame = create_tube(
            path, [0.025, 0.05, 0.04, 0.018, 0], ["#fff2a8", "#ffd84a", "#ffa51f", "#f9701c", RED], "glow"
        )
        shape += flame.apply_translation(x, 0.13, rng.uniform(0, 0.09))
    return shape


def _build_easel() -> Shape:
    leg = create_box(0.045, 1.95, 0.025, OAK, "wood")
    front = (
        leg.apply_rotation(z=-9).apply_translation(-0.36)
        + leg.apply_rotation(z=9).apply_translation(0.36)
        + create_box(0.86, 0.03, 0.09, OAK, "wood").apply_translation(0, 0.85, 0.05)
    )
    front += create_box(0.9, 0.66, 0.025, CREAM).apply_translation(0, 0.88, 0.03) + create_panel(
        0.88, 0.64, WHITE, "sunset"
    ).apply_translation(0, 1.21, 0.046)
    front += create_box(0.26, 0.04, 0.07, OAK, "wood").apply_translation(0, 1.54, 0.025) + create_box(
        0.2, 0.06, 0.04, OAK, "wood"
    ).apply_translation(y=1.84)
    return front.apply_rotation(x=-9).apply_translation(z=0.25) + leg.apply_rotation(x=15).apply_translation(z=-0.55)


def _build_guitar() -> Shape:
    side = sample_spline(
        [(0, -0.2), (0.15, -0.16), (0.18, -0.03), (0.115, 0.1), (0.135, 0.21), (0.09, 0.28), (0, 0.29)], 17
    )
    outline = np.r_[side, side[-2::-1] * (-1, 1)]
    shape = create_extrusion(outline, 0.09, "#8a4526") + create_extrusion(
        outline * 0.97, 0.094, "#f2b459", "wood"
    ).scale_uvs(0.4, 0.4)
    shape += create_extrusion(sample_arc(0.045), 0.003, INK).apply_translation(0, 0.12, 0.094) + create_box(
        0.13, 0.025, 0.012, INK
    ).apply_translation(0, -0.07, 0.098)
    shape += create_box(0.052, 0.48, 0.026, "#54341f").apply_translation(0, 0.18, 0.088) + create_box(
        0.072, 0.14, 0.022, "#8a4526"
    ).apply_translation(0, 0.66, 0.085)
    shape += join_shapes(
        create_tube([(x, -0.055, 0.105), (x, 0.68, 0.103)], 0.001, CREAM, sides=3) for x in np.linspace(-0.02, 0.02, 6)
    )
    return shape.apply_translation(y=0.2).apply_rotation(x=-14)


def _build_floor_lamp() -> Shape:
    stem = create_lathe([(0.16, 0), (0.15, 0.025), (0.014, 0.05), (0.012, 0.8), (0.012, 1.6)], BRASS)
    return stem + create_lathe(
        [(0.25, 1.42), (0.21, 1.58), (0.16, 1.76)], ["#ffc46b", "#ffedb8", "#ffd488"], "paper", 20
    )


def _build_throw() -> Shape:
    """Draped over a sofa's arm."""
    section = sample_spline([(-0.095, 0.48), (-0.093, 0.6), (0, 0.652), (0.093, 0.6), (0.1, 0.42), (0.105, 0.22)], 14)
    return create_surface(np.array([[(x, y, z) for z in (-0.12, 0.1, 0.32)] for x, y in section]), WHITE, "zigzag")


def _build_candles() -> Shape:
    stick = create_lathe(
        [(0.045, 0), (0.01, 0.025), (0.018, 0.08), (0.008, 0.12), (0.022, 0.15), (0, 0.15)], BRASS, sides=8
    )
    flame = create_lathe([(0, 0.3), (0.009, 0.315), (0, 0.35)], [ORANGE, "#ffe98a", YELLOW], "glow", 5)
    candle = stick + create_cylinder(0.011, 0.15, CREAM, sides=6).apply_translation(y=0.15) + flame
    return candle + candle.apply_scale(0.8, 0.8, 0.8).apply_translation(0.13, 0, 0.04)


def _build_clock() -> Shape:
    face = create_extrusion(sample_arc(0.1, count=21), 0.08, WHITE, "dial") + create_tube(
        sample_arc(0.105, count=21), 0.012, BRASS
    ).apply_translation(z=0.08)
    return create_box(0.3, 0.04, 0.12, NAVY).apply_translation(z=0.04) + (
        create_extrusion(sample_arc(0.125, count=21), 0.075, NAVY).apply_translation(z=-0.003) + face
    ).apply_translation(y=0.15)


def build_furniture() -> Iterator[Prop]:
    sofa_z = BACK - 0.52
    yield Prop("sofa", _build_seat(3, "#ffc233"), (0.55, 0, sofa_z), 180)
    yield Prop("cushion_zigzag", _build_cushion("zigzag"), (1.22, 0.47, sofa_z - 0.06), 195)
    yield Prop("cushion_dots", _build_cushion("dots"), (-0.14, 0.47, sofa_z - 0.06), 165)
    yield Prop("throw", _build_throw(), (0.55 - 1.01, 0, sofa_z), 180)
    yield Prop("cat", _build_cat(), (0.55, 0.465, sofa_z - 0.17), 180, MARKED)
    yield Prop("coffee_table", _build_round_table(0.42, 0.42, CORAL), (0.2, 0, 1.85))
    yield Prop("coffee_pot", build_teapot(TEAL).apply_scale(0.9, 1.25, 0.9), (0.05, 0.42, 1.92), 20)
    yield Prop("coffee_cup", build_cup(BLUE), (0.15, 0.42, 1.66))
    yield Prop("magazines", build_book_stack((NAVY, YELLOW)), (0.4, 0.42, 1.88), 30)
    yield Prop("floor_lamp", _build_floor_lamp(), FLOOR_LAMP_POSITION)
    yield Prop("guitar", _build_guitar(), (LEFT + 0.22, 0, 1.25), 90)
    yield Prop("palm", plants.build_palm(), (-1.1, 0, 2.65))

    yield Prop("fireplace", _build_fireplace(), (RIGHT - 0.18, 0, 0), -90)
    yield Prop("fire", _build_fire(), FIRE_POSITION, -90)
    yield Prop("mantel_clock", _build_clock(), (RIGHT - 0.2, 1.13, 0), -90)
    yield Prop("candles", _build_candles(), (RIGHT - 0.22, 1.13, -0.7), -90)
    yield Prop(
        "mantel_vases",
        _build_vase(0.36, TEAL) + _build_vase(0.22, PINK).apply_translation(-0.17, 0, 0.06),
        (RIGHT - 0.2, 1.13, 0.68),
        -90,
    )
    for index, z in enumerate((-1.75, 1.75), 1):
        for name, shape in _build_bookcase(index):
            yield Prop(f"{name}_{index}", shape, (RIGHT - 0.185, 0, z), -90)

    yield Prop("armchair", _build_seat(1, "#d2405a"), (1.98, 0, -2.55), -38, MARKED)
    yield Prop("cushion_stripes", _build_cushion("stripes").scale_uvs(2, 1), (1.95, 0.47, -2.51), -38)
    pouffe = create_lathe(
        sample_spline([(0.2, 0), (0.28, 0.17), (0.22, 0.33), (0, 0.36)], 9), WHITE, "zigzag", 20
    ).scale_uvs(3, 1)
    yield Prop("pouffe", pouffe, (1.95, 0, -0.95))
    yield Prop("easel", _build_easel(), (-1.95, 0, -2.45), 42, MARKED)
    yield Prop("stool", _build_round_table(0.18, 0.55, SKY), (-1.95, 0, -1.55))
    yield Prop("fig", plants.build_fig(1.7, 1), (-2.35, 0, -1.0))
    bench = create_box(1.5, 0.34, 0.44, SKY) + create_box(1.48, 0.1, 0.44, PLUM, "weave", 0.04).apply_translation(
        y=0.34
    )
    drawer = create_box(0.64, 0.22, 0.02, CREAM).apply_translation(0, 0.06, 0.225) + create_sphere(
        0.02, BRASS, sides=6
    ).apply_translation(0, 0.17, 0.25)
    yield Prop("window_seat", bench + drawer.duplicate_along_x(0.36), (LEFT + 0.25, 0, 0.05), 90)
    yield Prop("cushion_window", _build_cushion("zigzag").apply_scale(0.9, 0.7, 1), (LEFT + 0.18, 0.44, 0.52), 90)
    yield Prop("geranium", plants.build_flowering_plant(0.085, RED, 1), (LEFT + 0.04, 0.775, -0.3))
    yield Prop(
        "aloe",
        plants.build_pot(0.08, YELLOW) + plants.build_rosette(12, 0.3, 0.05, 45, 30).apply_translation(y=0.11),
        (LEFT + 0.04, 0.775, -1.85),
    )
    yield Prop("hydrangea", plants.build_flowering_plant(0.1, "#9a86e8", 2), (1.45, 0.525, FRONT + 0.03))
