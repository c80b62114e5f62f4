"""A windy night over a wheat field, in thick, ridged strokes of oil paint."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from train.painters.composition import FULL_IMAGE, Composition, compute_edge_distance
from train.painters.fields import (
    HEIGHT,
    WIDTH,
    Array,
    Y,
    Z,
    compute_contour_angles,
    generate_noise,
    mix_colours,
    sample_field,
    sample_gradient,
    scatter_points,
    shade_height_map,
    to_direction,
)
from train.painters.shapes import (
    compute_depth_below,
    compute_slope,
    create_ellipse,
    create_leaf,
    create_polygon,
    create_rectangle,
    create_region_below,
    create_ribbon,
    sample_spline,
)

MOON = 190 + 140j
STARS = (60 + 320j, 420 + 50j, 965 + 65j, 350 + 345j, 775 + 55j)


def _draw_sky(composition: Composition, rng: Generator) -> None:
    # Twisting horizontal bands about a point produces a double spiral.
    warped = Z
    for centre, radius, twist in (590 + 205j, 150, 5.6), (925 + 235j, 80, -4.2):
        warped = centre + (warped - centre) * to_direction(
            twist * np.exp(-((np.abs(warped - centre) / radius) ** 2) * 1.2)
        )
    stream = warped.imag + 22 * np.sin(warped.real / 90) + 3 * generate_noise(rng, 150)
    stream += (MOON.imag - stream) * np.exp(-((np.abs(Z - MOON) / 150) ** 2))
    gust = np.where(np.abs(Z - MOON) > 150, np.exp(-(((stream - 236) / 44) ** 2)), 0)
    blue = 0.2 + Y / 1500 + 0.12 * np.sin(stream / 11) + 0.5 * gust
    colour = sample_gradient("0c1040 182c88 2458b8 4898d0 a0d8d8 f0f4d0", blue)
    colour = mix_colours(colour, sample_gradient("70c0b0 f0d878 f08840", (Y - 370) / 100), (Y - 360) / 60)
    flow = compute_contour_angles(stream)
    composition.fill_polygon(FULL_IMAGE, lambda z: sample_field(colour, z), lambda z: sample_field(flow, z))
    for centre, radius in (MOON, 108), *((star, 38) for star in STARS):
        composition.fill_polygon(
            create_ellipse(centre, radius),
            lambda z, c=centre, r=radius: sample_gradient(
                "fffce0 ffe860 ffb820 f8f0a0 98d0b0 4890c8", np.abs(z - c) / r
            ),
            lambda z, c=centre: np.angle(z - c) + np.pi / 2,
        )


def _draw_land(composition: Composition, rng: Generator) -> None:
    patches = generate_noise(rng, 70, 26)
    gusts = generate_noise(rng, 110, 70)
    for line, codes in (
        (sample_spline(-9 + 430j, 150 + 400j, 370 + 455j, 600 + 430j, 800 + 455j, 1033 + 410j), "181858 5848a8 9880c8"),
        (sample_spline(-9 + 500j, 250 + 485j, 550 + 505j, 800 + 490j, 1033 + 480j), "104838 388850 98b848"),
    ):
        composition.fill_polygon(
            create_region_below(line),
            lambda z, line=line, codes=codes: sample_gradient(codes, compute_depth_below(line, z) / 60),
            lambda z, line=line: compute_slope(line, z),
        )
    for corner, size in (330 + 480j, 130 + 62j), (462 + 500j, 76 + 44j):
        composition.fill_polygon(create_rectangle(corner, size), "f4e4c0", np.pi / 2)
        composition.fill_polygon(
            corner + create_polygon(-14, 14 - 42j, size.real - 14 - 42j, size.real + 14), "c83418", 1.1
        )
        for fraction in 0.2, 0.62:
            composition.fill_polygon(
                create_rectangle(corner + fraction * size.real + 12j, 18 + 26j), "282050", np.pi / 2
            )
    field = sample_spline(-9 + 545j, 220 + 535j, 480 + 555j, 760 + 535j, 1033 + 550j)
    composition.fill_polygon(
        create_region_below(field),
        lambda z: sample_gradient(
            "fff0a0 f8d030 e8a018 c06810 604818",
            0.15 + compute_depth_below(field, z) / 440 + 0.17 * sample_field(patches, z),
        ),
        lambda z: -0.3 - compute_depth_below(field, z).clip(0, 90) / 105 + 0.33 * sample_field(gusts, z),
    )
    lane = sample_spline(430 + 552j, 520 + 600j, 470 + 670j, 330 + 790j)
    composition.fill_polygon(
        create_ribbon(lane, [16, 46, 90, 150]),
        lambda z: sample_gradient("502858 a85850 e0a078", 0.5 + 0.3 * sample_field(patches, z)),
        lambda z: np.interp(z.imag, (552, 610, 680), (0.3, 1.7, 2.45)),
    )
    for base_point, size_y, size_x in (935 + 660j, 340, 84), (845 + 680j, 520, 112), (95 + 560j, 150, 46):
        rise = np.linspace(0, size_y, 60)
        composition.fill_polygon(
            create_ribbon(
                base_point + 9 * np.sin(rise / 27) - 1j * rise, size_x * np.array([0.6, 1, 0.95, 0.7, 0.42, 0.05])
            ),
            lambda z, f=base_point, w=size_x: sample_gradient(
                "68983c 1c5838 0c2820 081018", 0.5 + (z - f).real / w + 0.2 * np.sin(z.imag / 15)
            ),
            lambda z: np.pi / 2 + 0.45 * np.sin(z.imag / 27 + z.real / 22),
        )
    for head in scatter_points(rng, 58):
        if head.imag > 650 and abs(head.real - 420) > 120:
            composition.fill_polygon(create_leaf(head, head - 12 + 70j, 16), "306830", 1.75)
            composition.fill_polygon(create_ellipse(head, 17, 13), "e02014", rng.normal(0, 0.5))


def _draw_stroke(
    rng: Generator,
    colour: Array,
    height: Array,
    centre: complex,
    extent: complex,
    bend: float,
    width: float,
    stroke_colours: Array,
) -> None:
    """Draws a stroke in two `stroke_colours` along an arc from `centre - extent` to `centre + extent`."""
    size_x = abs(extent.real) + width
    size_y = abs(extent.imag) + width
    patch = np.s_[
        max(int(centre.imag - size_y), 0) : max(int(centre.imag + size_y), 0),
        max(int(centre.real - size_x), 0) : max(int(centre.real + size_x), 0),
    ]
    local = (Z[patch] - centre) / extent
    along = local.real
    across = (local.imag - bend * along**2) * abs(extent) / (width / 2 * (1 - 0.2 * along).clip(0.5))
    bristles = np.interp(across, np.linspace(-1, 1, 9), rng.uniform(-1, 1, 9))
    body = (1 - across**2 - (along * (1 + np.where(along > 0, 0.12 * bristles, 0))) ** 6).clip(0)
    coverage = (body * 4).clip(0, 1)
    colour[patch] = mix_colours(
        colour[patch], mix_colours(stroke_colours[0], stroke_colours[1], 0.4 + 0.55 * bristles + 0.2 * along), coverage
    )
    # The paint is thickest along both sides of the stroke and at its start.
    thickness = np.sqrt(body) * (2.0 + 2.2 * across**2 - 0.9 * along) + 0.85 * bristles + rng.uniform(0, 1.2)
    height[patch] += coverage * (thickness - 0.8 * height[patch])


def render_image(rng: Generator) -> Array:
    composition = Composition()
    _draw_sky(composition, rng)
    _draw_land(composition, rng)
    centres = scatter_points(rng, 11)
    centres = centres[np.argsort(sample_field(composition.region, centres) + rng.uniform(0, 1, len(centres)))]
    angle = sample_field(composition.mark_layout, centres)
    size_factor = (0.55 + sample_field(compute_edge_distance(composition.region), centres) / 32).clip(0, 1.1)
    length = rng.uniform(17, 27, len(centres)) * size_factor**1.5
    length *= (0.45 + np.abs(centres[:, None] - [MOON, *STARS]).min(axis=1) / 90).clip(0, 1)
    ahead, behind = (
        sample_field(composition.mark_layout, centres + side * length * to_direction(angle)) for side in (0.5, -0.5)
    )
    bend = (np.sin(2 * (ahead - behind)) / 4).clip(-0.3, 0.3) + rng.normal(0, 0.05, len(centres))
    extent = length * to_direction(angle + rng.normal(0, 0.08, len(centres)))
    width = rng.uniform(9.5, 14, len(centres)) * np.sqrt(size_factor)
    strength = rng.normal(0, 0.3, (len(centres), 1, 1)) + rng.normal(0, 0.1, (len(centres), 2, 3)) + [[0.2], [-0.25]]
    stroke_colours = sample_field(composition.colour, centres).clip(0.03, 0.97)[:, None] ** np.exp(strength)
    # A few much lighter or darker strokes add contrast to every region.
    outlier_sample = rng.random((len(centres), 1, 1))
    stroke_colours = np.select(
        [outlier_sample < 0.1, outlier_sample > 0.91],
        [stroke_colours**0.4 * [1, 1, 0.88], stroke_colours**2 * [0.86, 0.74, 0.74]],
        stroke_colours,
    )

    colour = 0.85 * composition.colour**1.5
    height = np.zeros((HEIGHT, WIDTH))
    for stroke in zip(centres, extent, bend, width, stroke_colours, strict=True):
        _draw_stroke(rng, colour, height, *stroke)
    light = shade_height_map(height)[..., None]
    hollow = (ndimage.gaussian_filter(height, 2.5) - height).clip(0)[..., None]
    return colour * (1.04 + 0.4 * light - 0.17 * hollow) + 0.42 * light.clip(0) ** 3
