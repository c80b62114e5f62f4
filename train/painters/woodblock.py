"""Waves, a red mountain and a pine, printed from a key block and blocks of flat and graded colour."""

import numpy as np
from numpy.random import Generator

from train.painters.composition import DrawingSurface
from train.painters.fields import Array, X, Y, generate_noise, mix_colours, parse_colours, sample_gradient, to_direction
from train.painters.shapes import (
    compute_tangents,
    create_ellipse,
    create_leaf,
    create_polygon,
    create_ribbon,
    create_scalloped_ellipse,
    sample_spline,
)

OUTLINE_COLOUR, FOAM, RED = parse_colours("141c34 f8f0d8 d0402c")
SEA_COLOURS = parse_colours("16305c 24588c 5c94b0 a8ccc8")


def _draw_sky(rng: Generator) -> DrawingSurface:
    surface = DrawingSurface(sample_gradient("2c5080 7c9cac e8d8b0 f4cc90 ec9c68 dc6c50", Y / 470))
    across = np.linspace(-10, 1034, 160)
    for height in range(-10, 480, 13):
        line = across + 1j * (height + 7 * np.sin(across / 55 + height / 45))
        cut = (2.7 + 2 * np.sin(across / rng.uniform(30, 60) + rng.uniform(0, 6))).clip(0)
        surface.draw_stroke(line, cut, sample_gradient("101c40 2c5078 8c8468 c07840 b04830 882c28", height / 470))
    surface.draw_outlined_polygon(create_ellipse(850 + 135j, 76), RED, OUTLINE_COLOUR, 3)
    for offset_y in range(-62, 70, 12):
        chord = np.sqrt(70**2 - offset_y**2) * np.linspace(-1, 1, 20)
        surface.draw_stroke(
            850 + chord + 1j * (135 + offset_y + 2 * np.sin(chord / 25)), [0.5, 3.5, 3.5, 0.5], parse_colours("942420")
        )
    return surface


def _draw_cloud(surface: DrawingSurface, rng: Generator, centre: complex, colour: str) -> None:
    for offset, size in (
        (-18j, 44),
        (-58, 36),
        (60, 38),
        (-104 + 16j, 26),
        (108 + 16j, 27),
        (-22 + 18j, 33),
        (32 + 20j, 30),
    ):
        surface.draw_outlined_polygon(
            create_scalloped_ellipse(rng, centre + offset, size * 1.3, size * 0.85, 7),
            parse_colours(colour),
            OUTLINE_COLOUR,
            2.3,
        )
        parameter = np.linspace(0, 1, 40)
        curl = to_direction(9 * parameter + rng.uniform(0, 6)) * size * (0.08 + 0.55 * parameter)
        surface.draw_stroke(centre + offset + 1.25 * curl.real + 0.8j * curl.imag, [3.5, 3, 1], parse_colours("a06050"))


def _draw_mountain(surface: DrawingSurface, rng: Generator) -> None:
    left = sample_spline(605 + 150j, 480 + 315j, 200 + 480j)
    right = sample_spline(675 + 150j, 790 + 310j, 1050 + 460j)
    for start in range(0, 58, 2):
        band = np.r_[left[start:][::-1], right[start:], 1050 + 520j, 200 + 520j]
        surface.fill_polygon(band, sample_gradient("582828 a83828 c85830 d08848 788850 305848", start / 56))
    for fraction in np.linspace(0.03, 0.97, 30):
        gully = left + fraction * (right - left) + 3 * np.sin(np.arange(60) / 2.2 + rng.uniform(0, 6))
        for start in range(rng.integers(12, 24), 56, 13):
            surface.draw_stroke(gully[start : start + 11], [0.5, 4, 2.5, 0.5], parse_colours("401c20"))
    shares = np.linspace(0, 1, 15)
    extent = np.where(np.arange(15) % 2, rng.integers(19, 27, 15), rng.integers(10, 15, 15))
    snow_line = left[extent] + shares * (right[extent] - left[extent])
    surface.draw_outlined_polygon(
        np.r_[left[: extent[0]], snow_line, right[: extent[-1]][::-1], 655 + 157j, 632 + 147j],
        FOAM,
        OUTLINE_COLOUR,
        2.3,
    )
    for fraction, end in zip(shares[1::2], extent[1::2], strict=True):
        surface.draw_stroke((left + fraction * (right - left))[3 : end - 5], [0.5, 3.5, 0.5], SEA_COLOURS[2])
    for side in left, right:
        surface.draw_stroke(side, [3], OUTLINE_COLOUR)


def _draw_wave(surface: DrawingSurface, rng: Generator, base_point: complex, size: float) -> None:
    """Draws a breaking wave that curls to the left, with stripes between its back and its trough."""
    back = sample_spline(1.7 + 0.35j, 0.95 - 0.25j, 0.35 - 0.85j, -0.15 - 1j, -0.55 - 0.8j, -0.62 - 0.55j, steps=70)
    trough = sample_spline(
        -1.3 + 0.35j, -0.35 + 0.08j, 0.0 - 0.3j, -0.15 - 0.62j, -0.42 - 0.66j, -0.62 - 0.55j, steps=70
    )
    back = base_point + size * back
    trough = base_point + size * trough
    stripes = int(size / 19) + 4
    for index in range(stripes):
        near, far = (back + (trough - back) * step / stripes for step in (index, index + 1))
        surface.draw_outlined_polygon(
            np.r_[near, far[::-1]], SEA_COLOURS[(0, 1, 3, 0, 2, 0)[index % 6]], OUTLINE_COLOUR, 2.3
        )
    foam_length = 15 + size / 12
    foam_tip = create_ribbon(
        sample_spline(-0.5, 0.2 + 0.14j, 0.85 - 0.02j, 0.98 - 0.55j, steps=14), [0.5, 0.48, 0.4, 0.26, 0]
    )
    for depth, colour in (1.1, SEA_COLOURS[3]), (0.5, FOAM), (-0.1, FOAM):
        crest = (back - 1j * compute_tangents(back) * depth * foam_length * np.linspace(1.6, 0.3, 70))[16:]
        travelled = np.abs(np.diff(crest, prepend=crest[0])).cumsum()
        for index in np.searchsorted(travelled, np.arange(travelled[-1], 0, -1.25 * foam_length)):
            direction = (
                foam_length
                * compute_tangents(crest)[index]
                * to_direction(rng.normal(-0.35, 0.15))
                * (0.65 + index / 130)
            )
            foam_outlines = [crest[index] + direction * to_direction(spread) * foam_tip for spread in (-0.85, 0, 0.8)]
            # Outlining all three foam tips before filling any merges them into one shape.
            for outline in foam_outlines:
                surface.draw_outlined_polygon(outline, colour, OUTLINE_COLOUR, 4.4)
            for outline in foam_outlines:
                surface.fill_polygon(outline, colour)
    for _ in range(int(size / 14)):
        offset_y = base_point + size * (-0.8 - 0.6j + complex(*rng.normal(0, 0.17, 2)))
        surface.draw_outlined_polygon(create_ellipse(offset_y, rng.uniform(3, 6)), FOAM, OUTLINE_COLOUR, 1.3)


def _draw_rocks(surface: DrawingSurface, rng: Generator) -> None:
    for top, code in (60 + 455j, "88a050"), (-15 + 500j, "b89858"), (140 + 535j, "d0b070"), (45 + 590j, "98784c"):
        corners = create_polygon(-120 + 240j, -92 + 90j, -60 + 18j, -15, 42 + 8j, 70 + 62j, 98 + 96j, 122 + 240j)
        surface.draw_outlined_polygon(top + corners, parse_colours(code), OUTLINE_COLOUR, 3.4)
        surface.fill_polygon(top + np.r_[corners[4:], 50 + 240j, 40 + 110j, 18 + 60j], parse_colours(code) ** 1.5 * 0.7)
        for x in range(-60, 55, 13):
            for y in range(rng.integers(18, 40), 220, 46):
                crack = (
                    top
                    + x * (0.8 + y / 200)
                    + 1j * y
                    + sample_spline(0, x / 12 + rng.normal(0, 3) + 18j, x / 4 + 40j, steps=9)
                )
                surface.draw_stroke(crack, [1, 4.5, 2, 0.5], OUTLINE_COLOUR)
        for tuft in top + np.arange(-52, 50, 24) + 1j * rng.uniform(4, 18, 5):
            surface.draw_outlined_polygon(
                create_scalloped_ellipse(rng, tuft, 21, 13, 7), parse_colours("4c8450"), OUTLINE_COLOUR, 2.2
            )


def _draw_ripples(surface: DrawingSurface, heights: range) -> None:
    for height in heights:
        for x in range(-40 + height // 24 % 2 * 48, 1080, 96):
            for ring, radius in enumerate(range(54, 10, -11)):
                colour = mix_colours(
                    SEA_COLOURS[(3, 2, 3, 2)[ring]],
                    (FOAM, parse_colours("80b8b0")[0])[ring % 2],
                    np.array((680 - height) / 200),
                )
                surface.draw_outlined_polygon(
                    create_ellipse(complex(x, height), radius, radius * 0.7), colour, SEA_COLOURS[0], 2.2
                )


def _draw_pine(surface: DrawingSurface, rng: Generator) -> None:
    for limb, widths in (
        (sample_spline(120 + 290j, 210 + 290j, 300 + 255j), [24, 15, 8]),
        (sample_spline(140 + 180j, 250 + 150j, 370 + 115j), [22, 14, 7]),
        (sample_spline(125 + 260j, 70 + 215j, 20 + 205j), [20, 9]),
        (sample_spline(45 + 500j, 70 + 380j, 130 + 290j, 128 + 180j, 185 + 60j), [62, 46, 38, 28, 14]),
    ):
        surface.draw_outlined_polygon(create_ribbon(limb, widths), parse_colours("784830"), OUTLINE_COLOUR, 2.6)
        for index in range(0, 57, 2):
            spread = np.interp(index, (0, 59), (widths[0], widths[-1])) * 0.28
            scale = limb[index] + 1j * compute_tangents(limb)[index] * rng.uniform(-spread, spread)
            surface.fill_polygon(
                create_leaf(scale, scale + 17 * compute_tangents(limb)[index], 4, 0.15), OUTLINE_COLOUR
            )
    for bough, size_x in (
        (175 + 50j, 125),
        (345 + 115j, 95),
        (45 + 120j, 70),
        (30 + 215j, 65),
        (285 + 250j, 90),
        (185 + 175j, 45),
    ):
        for rise, fraction, code in (-24, 0.55, "88a458"), (0, 1, "4c8450"), (22, 0.8, "2c6448"):
            for offset in np.arange(-size_x * fraction, size_x * fraction + 1, 40):
                root = bough + offset + 1j * (rise + rng.normal(0, 4))
                needles = to_direction(np.linspace(-np.pi - 0.15, 0.15, 11) + rng.normal(0, 0.12))
                fan = np.r_[root + 3j, root + 32 * needles]
                surface.draw_outlined_polygon(fan, parse_colours(code), OUTLINE_COLOUR, 2.3)
                for needle in needles:
                    surface.draw_stroke(root + needle * np.array([4, 20, 36]), [1, 2.6, 1], OUTLINE_COLOUR)


def render_image(rng: Generator) -> Array:
    surface = _draw_sky(rng)
    _draw_cloud(surface, rng, 945 + 205j, "f8ecd0")
    _draw_cloud(surface, rng, 590 + 55j, "f0d8b8")
    _draw_mountain(surface, rng)
    _draw_cloud(surface, rng, 340 + 385j, "f4d0b0")
    _draw_ripples(surface, range(480, 810, 24))
    _draw_pine(surface, rng)
    _draw_rocks(surface, rng)
    for base_point, size in (900 + 680j, 290), (545 + 715j, 190), (930 + 810j, 140), (235 + 790j, 140):
        _draw_wave(surface, rng, base_point, size)
    wood = np.sin((Y + 9 * generate_noise(rng, 260, 60) + X / 40) * 1.1)
    return (
        mix_colours(surface.resolve_colours(), FOAM, 0.035 + 0.018 * wood + 0.022 * generate_noise(rng, 1.8))
        * (1 + 0.012 * generate_noise(rng, 40))[..., None]
    )
