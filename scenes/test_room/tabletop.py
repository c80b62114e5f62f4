"""The table in front of the start position, and the props on it."""

from collections.abc import Iterator

import numpy as np

from .colours import (
    BLUE,
    BRASS,
    CREAM,
    GREEN,
    INK,
    LIME,
    OAK,
    ORANGE,
    PLUM,
    RED,
    SATURATED_COLOURS,
    TEAL,
    WALNUT,
    WHITE,
    YELLOW,
)
from .plants import build_sunflowers
from .shapes import (
    MARKED,
    Prop,
    Shape,
    create_box,
    create_cylinder,
    create_extrusion,
    create_lathe,
    create_leaf,
    create_plane,
    create_sphere,
    create_tube,
    join_shapes,
    sample_arc,
    sample_spline,
)

TABLE_HEIGHT = 0.82


def _build_table() -> Shape:
    profile = [
        (0.018, 0),
        (0.03, 0.08),
        (0.02, 0.12),
        (0.036, 0.5),
        (0.022, 0.56),
        (0.038, 0.6),
        (0.034, TABLE_HEIGHT - 0.04),
    ]
    legs = create_lathe(profile, TEAL, sides=10).duplicate_along_x(0.6)
    shape = (
        legs.apply_translation(z=-0.28)
        + legs.apply_translation(z=0.28)
        + create_box(1.24, 0.09, 0.6, TEAL).apply_translation(y=TABLE_HEIGHT - 0.13)
    )
    rim = create_box(1.4, 0.04, 0.02, CREAM).apply_translation(z=0.37).repeat_radially(2) + create_box(
        0.02, 0.04, 0.72, CREAM
    ).duplicate_along_x(0.69)
    top = (
        create_plane(1.36, 0.72, "#8fb8c2", "wood", 0.008)
        .scale_uvs(1.36, 0.72)
        .apply_rotation(x=-90)
        .apply_translation(y=0.04)
    )
    return shape + (rim + top + create_box(1.36, 0.01, 0.72, OAK, "wood")).apply_translation(y=TABLE_HEIGHT - 0.04)


def build_teapot(colour: str) -> Shape:
    body = sample_spline([(0.048, 0), (0.08, 0.04), (0.078, 0.09), (0.04, 0.128)], 8)
    lid = [
        (0.04, 0.127),
        (0.046, 0.13),
        (0.036, 0.139),
        (0.008, 0.146),
        (0.007, 0.152),
        (0.014, 0.161),
        (0.009, 0.17),
        (0, 0.172),
    ]
    spout = sample_spline([(0.065, 0.04, 0), (0.11, 0.06, 0), (0.125, 0.105, 0), (0.15, 0.13, 0)], 8)
    shape = (
        create_lathe(body, colour, sides=20)
        + create_lathe(lid, CREAM, sides=20)
        + create_tube(spout, np.linspace(0.021, 0.009, 8), colour, "thin", 8)
    )
    return shape + create_tube(sample_arc(0.04, 65, 295, 11), 0.007, CREAM, sides=6).apply_translation(-0.084, 0.072)


def build_cup(colour: str) -> Shape:
    saucer = create_lathe([(0.03, 0), (0.068, 0.012), (0.066, 0.015), (0.03, 0.006), (0, 0.006)], CREAM, sides=18)
    profile = [(0.02, 0.006), (0.036, 0.025), (0.043, 0.064), (0.04, 0.064), (0.038, 0.052)]
    shape = create_lathe(profile, [colour] * 3 + [CREAM] * 2, sides=16) + create_lathe(
        [profile[-1], (0, 0.052)], "#8a4a1e", sides=16
    )
    return saucer + shape + create_tube(sample_arc(0.016, -110, 100, 8), 0.0035, colour).apply_translation(0.044, 0.04)


def _build_apple(colour: str) -> Shape:
    profile = sample_spline([(0, 0.005), (0.022, 0.002), (0.04, 0.04), (0.027, 0.071), (0, 0.064)], 10)
    stalk = create_tube([(0, 0.062, 0), (0.004, 0.086, 0)], 0.0018, WALNUT, sides=4)
    return (
        create_lathe(profile, colour)
        + stalk
        + create_leaf(0.036, 0.018, GREEN, rows=4).apply_rotation(70, x=55).apply_translation(0.002, 0.076)
    )


def _build_fruit_bowl() -> Shape:
    profile = [(0.055, 0), (0.05, 0.012), (0.105, 0.035), (0.135, 0.075), (0.129, 0.076), (0.098, 0.04), (0, 0.022)]
    shape = create_lathe(profile, [BLUE] * 4 + [CREAM] * 3, sides=22)
    fruit = [
        create_sphere(0.04, ORANGE, sides=12).apply_translation(y=0.036),
        _build_apple(LIME),
        create_sphere(0.04, ORANGE, sides=12).apply_translation(y=0.036),
        _build_apple(RED),
    ]
    shape += join_shapes(
        item.apply_translation(0, 0.034, 0.06).apply_rotation(90 * index + 30) for index, item in enumerate(fruit)
    )
    lemon = [(0, -0.048), (0.009, -0.04), (0.026, -0.024), (0.032, 0), (0.026, 0.024), (0.009, 0.04), (0, 0.048)]
    return shape + create_lathe(lemon, YELLOW, sides=12).apply_rotation(20, z=85).apply_translation(y=0.122)


def _build_palette() -> Shape:
    outline = sample_arc(1, count=29)
    outline *= 1 - 0.45 * np.exp(-(((np.linspace(0, 360, 29) - 300) / 20) ** 2))[:, None]
    shape = create_extrusion(outline * (0.15, 0.105, 0), 0.006, "#b9783f", "wood").apply_rotation(x=-90)
    for (x, y, _), colour in zip(
        sample_arc(1, 10, 225, 7), (WHITE, YELLOW, ORANGE, RED, PLUM, BLUE, GREEN), strict=True
    ):
        shape += create_lathe([(0.018, 0), (0.013, 0.007), (0, 0.011)], colour, sides=8).apply_translation(
            0.115 * x, 0.006, -0.072 * y
        )
    return shape


def _build_brush(colour: str) -> Shape:
    heights = (0, 0.14, 0.17, 0.171, 0.195, 0.196, 0.21, 0.235)
    radii = (0.002, 0.005, 0.004, 0.004, 0.004, 0.005, 0.007, 0)
    return create_lathe(np.c_[radii, heights], [colour] * 3 + [BRASS] * 2 + [INK, INK, colour], sides=5)


def _build_brush_jar() -> Shape:
    jar = create_lathe(
        [(0.04, 0), (0.044, 0.06), (0.042, 0.12), (0.037, 0.12), (0.034, 0.02), (0, 0.02)], WHITE, "dots"
    )
    brushes = (
        _build_brush(colour).apply_translation(y=0.02).apply_rotation(60 * index, x=9 + index)
        for index, colour in enumerate(SATURATED_COLOURS[:6])
    )
    return jar.scale_uvs(2, 2) + join_shapes(brushes)


def build_book_stack(colours: tuple[str, ...]) -> Shape:
    """Each book is 3 cm thick."""
    shape = Shape()
    for index, colour in enumerate(colours):
        width = 0.23 - 0.018 * index
        depth = 0.165 - 0.01 * index
        cover = create_box(width, 0.004, depth, colour)
        book = (
            cover
            + cover.apply_translation(y=0.026)
            + create_box(width, 0.022, 0.004, colour).apply_translation(0, 0.004, 0.002 - depth / 2)
        )
        book += create_box(width - 0.01, 0.022, depth - 0.01, CREAM).apply_translation(y=0.004)
        shape += book.apply_rotation(170 * index).apply_translation(y=0.03 * index)
    return shape


def _build_globe_stand() -> Shape:
    base_x = [(0.085, 0), (0.085, 0.012), (0.04, 0.028), (0.015, 0.05), (0.025, 0.085), (0.012, 0.12), (0.012, 0.14)]
    meridian = create_tube(sample_arc(0.167, -90, 90, 15), 0.007, BRASS, sides=6) + create_tube(
        [(0, -0.17, 0), (0, 0.18, 0)], 0.005, BRASS
    )
    return create_lathe(base_x, WALNUT, sides=18) + (
        meridian + create_sphere(0.012, BRASS, sides=6).apply_translation(y=0.182)
    ).apply_translation(y=0.3)


def build_paint_tin(colour: str) -> Shape:
    return (
        create_cylinder(0.026, 0.04, colour)
        + create_cylinder(0.022, 0.012, CREAM).apply_translation(y=0.04)
        + create_cylinder(0.012, 0.002, colour, sides=8).apply_translation(y=0.052)
    )


def build_tabletop() -> Iterator[Prop]:
    yield Prop("table", _build_table(), (0, 0, -0.78))
    yield Prop("teapot", build_teapot(RED), (0.27, TABLE_HEIGHT, -0.56), 150, MARKED)
    yield Prop("teacup", build_cup(YELLOW), (0.46, TABLE_HEIGHT, -0.5), -20)
    yield Prop("apple", _build_apple(RED), (0.04, TABLE_HEIGHT, -0.49))
    yield Prop("fruit_bowl", _build_fruit_bowl(), (0.02, TABLE_HEIGHT, -0.8), 0, MARKED)
    yield Prop("palette", _build_palette(), (-0.22, TABLE_HEIGHT, -0.54), 10)
    yield Prop("brush_jar", _build_brush_jar(), (-0.48, TABLE_HEIGHT, -0.55))
    yield Prop(
        "paint_pots",
        join_shapes(
            build_paint_tin(colour).apply_translation(z=0.036).apply_rotation(120 * n)
            for n, colour in enumerate((BLUE, ORANGE, LIME))
        ),
        (-0.25, TABLE_HEIGHT, -0.76),
    )
    yield Prop("sunflowers", build_sunflowers(), (-0.48, TABLE_HEIGHT, -0.93), 20, MARKED)
    yield Prop("book_stack", build_book_stack((PLUM, ORANGE, TEAL)), (0.55, TABLE_HEIGHT, -0.7), -15)
    yield Prop("globe_stand", _build_globe_stand(), (0.44, TABLE_HEIGHT, -0.98), 20)
    yield Prop(
        "globe",
        create_sphere(0.15, WHITE, "globe", 28),
        (0.44, TABLE_HEIGHT + 0.3, -0.98),
        0,
        MARKED | {"stylevr_spin": 12},
    )
