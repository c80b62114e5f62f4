"""A firebird flying to the sun over hills and flowers, in mottled glass and lead."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from train.painters.composition import (
    FULL_IMAGE,
    Composition,
    compute_edge_distance,
    compute_mean_colours,
    remove_slivers,
)
from train.painters.fields import (
    WIDTH,
    Array,
    X,
    Y,
    generate_noise,
    mix_colours,
    parse_colours,
    sample_gradient,
    shade_height_map,
    to_direction,
)
from train.painters.shapes import (
    compute_depth_below,
    create_ellipse,
    create_leaf,
    create_polygon,
    create_region_below,
    create_ribbon,
    sample_spline,
)

SUN = 842 + 178j
FIRE = "8c0a28 d81420 f25a10 ffa818 ffe680"


def _label_panes(row: Array, along: Array) -> Array:
    """Returns pane labels. Each row is divided at different, irregular intervals."""
    row = np.floor(row)
    return row * 101 + np.floor(along + 0.618 * row + 0.2 * np.sin(2.3 * along + 5 * row))


def _draw_sky(composition: Composition) -> None:
    def compute_ray_coordinate(z: Array) -> Array:
        extent = np.abs(z - SUN)
        return (np.angle(SUN - z) / (2 * np.pi) + 0.004 * np.sin(extent / 48)) % 1 * np.where(extent < 350, 60, 120)

    def compute_sky_colour(z: Array) -> Array:
        gradient_position = (np.abs(z - SUN) - 130) / 850 + 0.16 * (np.floor(compute_ray_coordinate(z)) % 2) - 0.08
        return sample_gradient("f0f8e0 90dcec 38a8e4 1c68d4 1c3cb0 2c2490 5c2090", gradient_position)

    composition.fill_polygon(
        FULL_IMAGE, compute_sky_colour, lambda z: _label_panes(compute_ray_coordinate(z), np.abs(z - SUN) / 50)
    )
    for count, extent, codes in (0.5, 200, "f88c10 e83c14"), (0, 172, "ffe860 ffb418"):
        for direction in to_direction((np.arange(14) + count) * 2 * np.pi / 14):
            composition.fill_polygon(
                create_leaf(SUN + 50 * direction, SUN + extent * direction, 36, 0.06),
                lambda z, codes=codes: sample_gradient(codes, (np.abs(z - SUN) - 90) / 90),
                lambda z: np.abs(z - SUN) // 138,
            )
    for radius, code, count in (94, "f87818", 18), (72, "ffd030", 12), (46, "fff098", 7), (20, "fffce8", 1):
        composition.fill_polygon(
            create_ellipse(SUN, radius), code, lambda z, n=count: np.floor(np.angle(z - SUN) / (2 * np.pi) % 1 * n)
        )


def _draw_hills(composition: Composition) -> None:
    for line, codes in (
        (sample_spline(-9 + 520j, 130 + 490j, 400 + 545j, 650 + 470j, 830 + 500j, 1033 + 440j), "e890d0 9838b0 481c88"),
        (sample_spline(-9 + 610j, 250 + 590j, 520 + 560j, 800 + 575j, 1033 + 520j), "c0f4e4 28c0c0 0c7098"),
        (sample_spline(-9 + 560j, 170 + 565j, 450 + 640j, 760 + 700j, 1033 + 720j), "d8e840 48b030 0c6838"),
        (sample_spline(-9 + 760j, 300 + 715j, 620 + 635j, 850 + 610j, 1033 + 630j), "98d838 189048 084838"),
    ):
        composition.fill_polygon(
            create_region_below(line),
            lambda z, line=line, codes=codes: sample_gradient(codes, compute_depth_below(line, z) / 100),
            lambda z, line=line: _label_panes(compute_depth_below(line, z) / 25, (z.real + 0.5 * z.imag) / 46),
        )


def _draw_feather(
    composition: Composition, base: complex, tip: complex, width: float, gradient_range: tuple[float, float]
) -> None:
    composition.fill_polygon(
        create_leaf(base, tip, width, -0.07),
        lambda z: sample_gradient(FIRE, np.interp(np.abs((z - base) / (tip - base)), (0.3, 1), gradient_range)),
        lambda z: np.floor(np.abs(z - tip) / 58),
    )


def _draw_wing(composition: Composition, shoulder: complex, first: float, last: float, span: float) -> None:
    for fraction, spacing, width, gradient_range in (
        (1, 34, 42, (0.0, 0.45)),
        (0.68, 48, 36, (0.4, 0.8)),
        (0.4, 75, 32, (0.8, 1.0)),
    ):
        for along in np.linspace(0, 1, round(span / spacing)):
            tip = shoulder + span * fraction * (0.62 + 0.38 * along) * complex(
                to_direction(first + (last - first) * along)
            )
            _draw_feather(composition, shoulder, tip, width, gradient_range)


def _draw_bird(composition: Composition) -> None:
    for bend, end in (
        (230 + 385j, 62 + 315j),
        (215 + 425j, 48 + 425j),
        (240 + 465j, 95 + 535j),
        (290 + 490j, 215 + 580j),
    ):
        plume = sample_spline(390 + 365j, bend, end)
        composition.fill_polygon(
            create_ribbon(plume, [16, 30, 30, 18]),
            lambda z: sample_gradient(FIRE, np.abs(z - 390 - 365j) / 380),
            lambda z: np.abs(z - 390 - 365j) // 44,
        )
        direction = (plume[-1] - plume[-4]) / abs(plume[-1] - plume[-4])
        composition.fill_polygon(
            create_leaf(end - 48 * direction, end + 56 * direction, 66),
            "ffc828",
            lambda z, e=end, w=direction: ((z - e) / w).imag > 0,
        )
        composition.fill_polygon(create_ellipse(end, 17), "e01828")
    _draw_wing(composition, 455 + 335j, 2.0, 0.62, 235)
    _draw_wing(composition, 440 + 318j, -3.1, -1.72, 315)
    body = sample_spline(335 + 392j, 430 + 345j, 500 + 295j, 528 + 235j, 565 + 205j)
    composition.fill_polygon(
        create_ribbon(body, [14, 72, 78, 42, 38]),
        lambda z: sample_gradient(FIRE, 0.15 + (z.real + z.imag - 740) / 130),
        lambda z: _label_panes(np.abs(z - 570 - 190j) / 32, (z.real + z.imag) / 42),
    )
    for tip in 490 + 160j, 515 + 128j, 555 + 118j:
        composition.fill_polygon(create_leaf(556 + 200j, tip, 23, 0.1), "ffc020")
    composition.fill_polygon(create_polygon(575 + 188j, 636 + 214j, 572 + 222j), "fff0a0")
    composition.fill_polygon(create_ellipse(560 + 203j, 31, 27), "e82020")
    composition.fill_polygon(create_ellipse(566 + 200j, 8), "fff8e0")


def _draw_flowers(composition: Composition, rng: Generator) -> None:
    heads = 55 + 690j, 180 + 705j, 320 + 655j, 450 + 712j, 590 + 672j, 725 + 700j, 850 + 640j, 970 + 680j
    for head in heads:
        base_point = head.real + 800j
        for side in -1, 1:
            blade = create_leaf(
                base_point, base_point + side * rng.uniform(55, 85) - rng.uniform(90, 130) * 1j, 30, -0.1 * side
            )
            composition.fill_polygon(blade, sample_gradient("086838 78c830", rng.random()))
        composition.fill_polygon(create_ribbon(sample_spline(base_point, head), [16]), "58b030")
    for head, code in zip(heads, ["fff4e8", "e0142c", "f878b0"] * 3, strict=False):
        for direction in to_direction(np.arange(7) * 2 * np.pi / 7 + rng.random()):
            composition.fill_polygon(create_leaf(head, head + 58 * direction, 33), code)
        composition.fill_polygon(create_ellipse(head, 15), "ffc818")


def render_image(rng: Generator) -> Array:
    composition = Composition()
    _draw_sky(composition)
    _draw_hills(composition)
    _draw_bird(composition)
    _draw_flowers(composition, rng)
    pane = remove_slivers(composition.region * 100_000 + composition.mark_layout.astype(int), 4)
    count = pane.max() + 1

    # Glass absorbs light, so thickness is an exponent: thin glass is pale and thick glass is saturated, never grey.
    tint = compute_mean_colours(composition.colour, pane).clip(0.03, 0.985) ** np.exp(rng.normal(0, 0.11, (count, 3)))
    # Each pane samples one streak texture at a random offset, optionally transposed.
    shift = rng.integers(0, WIDTH, count)[pane]
    is_transposed = rng.random(count)[pane] < 0.5
    streaks = 0.24 * generate_noise(rng, 26, 11) + 0.09 * generate_noise(rng, 12, 3) + 0.06 * generate_noise(rng, 2.5)
    texture_noise = ndimage.map_coordinates(
        streaks, np.where(is_transposed, [X, Y], [Y, X]) + shift, order=0, mode="mirror"
    )
    inset = ndimage.gaussian_filter(compute_edge_distance(pane), 0.9)
    glass = (
        tint[pane] ** np.exp(texture_noise + rng.normal(-0.1, 0.2, count)[pane] + 0.9 * np.exp(-inset / 4.5))[..., None]
    )
    glass *= (1.06 - 0.5 * np.exp(-inset / 3))[..., None]

    outline_proximity = np.exp(-((compute_edge_distance(composition.region) / 7) ** 2))
    half_width = 2.4 + 0.15 * generate_noise(rng, 14) + 1.1 * outline_proximity
    lead = (
        parse_colours("141218")
        + 0.22 * shade_height_map(np.sqrt((half_width**2 - inset**2).clip(0))).clip(0)[..., None]
    )
    halo = ndimage.gaussian_filter(glass, (4, 4, 0))
    return mix_colours(glass, lead + 0.07 * halo, half_width - inset + 0.5)
