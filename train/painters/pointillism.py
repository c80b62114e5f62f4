"""A harbour at sunset, in dots of unmixed colour."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from train.painters.composition import FULL_IMAGE, Composition, DrawingSurface, compute_edge_distance
from train.painters.fields import (
    Array,
    X,
    Y,
    generate_noise,
    mix_colours,
    parse_colours,
    sample_field,
    sample_gradient,
    scatter_points,
    to_direction,
)
from train.painters.shapes import (
    create_ellipse,
    create_polygon,
    create_rectangle,
    create_region_below,
    create_ribbon,
    create_scalloped_ellipse,
    sample_spline,
)

SUN = 575 + 290j
WATERLINE = 430
BOAT_ROTATION = to_direction(0.06)
PALETTE = parse_colours(
    "fffaea fff0a0 ffd820 ffa020 f86418 e02428 a01848 f0609c ffb4c0 ffcc98 c8a4ec 9058cc 542898"
    "1c1c68 2444c0 4484ec 98c8fc b4f0dc 30bcc0 0c7c88 0c4c40 1c9850 90d048"
)


def _draw_shore(composition: Composition, rng: Generator) -> None:
    clouds = generate_noise(rng, 170, 36)
    composition.fill_polygon(
        FULL_IMAGE,
        lambda z: sample_gradient(
            "fff8c0 ffe060 ffb880 f498b8 b8a0e8 80b0f0 5880e0",
            np.hypot((z - SUN).real / 760, (z - SUN).imag / 370) + 0.07 * sample_field(clouds, z),
        ),
    )
    for centre in 215 + 85j, 120 + 118j, 300 + 122j, 730 + 62j, 650 + 90j:
        composition.fill_polygon(
            create_scalloped_ellipse(rng, centre, 105, 42),
            lambda z, c=centre: sample_gradient("fff8e0 ffe8b0 ffb8a8 e870b0", 0.45 + (z - c).imag / 75),
        )
    composition.fill_polygon(create_ellipse(SUN, 50), "f85820")
    composition.fill_polygon(
        create_region_below(sample_spline(-9 + 250j, 150 + 270j, 340 + 350j, 520 + 400j, 720 + 385j, 1033 + 350j)),
        "8868c8",
    )
    for left, top, size_x, wall in (
        (150, 250, 52, "ffe8b0"),
        (-5, 325, 90, "ffc050"),
        (85, 350, 85, "fff4dc"),
        (170, 335, 75, "f890a0"),
        (245, 372, 85, "ffe070"),
    ):
        corner = complex(left, top)
        composition.fill_polygon(create_rectangle(corner, size_x + 200j), wall)
        composition.fill_polygon(corner + create_polygon(-9, size_x / 2 - 44j, size_x + 9), "d03028")
        composition.fill_polygon(create_rectangle(corner + size_x / 2 - 10 + 18j, 20 + 30j), "302878")
    composition.fill_polygon(
        create_polygon(868 + 410j, 885 + 180j, 935 + 180j, 952 + 410j),
        lambda z: parse_colours("fff8e8 e02830")[(z.imag // 46 % 2).astype(int)],
    )
    composition.fill_polygon(create_rectangle(888 + 138j, 44 + 36j), "ffe020")
    composition.fill_polygon(create_rectangle(872 + 170j, 76 + 16j), "202068")
    composition.fill_polygon(create_polygon(874 + 140j, 910 + 100j, 946 + 140j), "202068")
    for quay in 770 + 400j, -9 + 408j:
        composition.fill_polygon(create_rectangle(quay, 300 + 26j), "402880")


def _draw_water(composition: Composition, rng: Generator) -> None:
    ripples = generate_noise(rng, 70, 11)
    mirrored = sample_field(composition.colour, X + 9 * ripples + 1j * (WATERLINE - (Y - WATERLINE).clip(0) * 1.1))
    sea = sample_gradient(
        "a0e0e0 48b8d0 3080d8 2848b0", (Y - WATERLINE) / 400 + 0.12 * ripples + np.abs(X - SUN.real) / 2400
    )
    sea = mix_colours(sea, mirrored, 2.2 * ripples + 1.4 - (Y - WATERLINE) / 32)
    glitter = 2.4 * np.exp(-(((X - SUN.real) / (45 + 0.2 * np.abs(Y - WATERLINE))) ** 2)) + 0.8 * ripples > 1.7
    sea = mix_colours(sea, sample_gradient("f87030 ffc040 fff0b0", 0.35 + 0.3 * ripples), glitter)
    composition.fill_mask(Y > WATERLINE, lambda z: sample_field(sea, z))


def _draw_boat(composition: Composition, keel: complex, size: float, main: str, jib: str, hull: str) -> None:
    for row, code in enumerate((hull, hull, *main.split()[::-1])):
        composition.fill_polygon(
            create_ellipse(keel + size * (0.03 * (-1) ** row + 0.07j * row), size * (0.33 - 0.05 * row), 7), code
        )
    for sail, code in (
        (np.r_[sample_spline(-1.08j, -0.27 - 0.68j, -0.42 - 0.22j), -0.19j], main),
        (
            np.r_[
                sample_spline(0.02 - 0.98j, 0.3 - 0.6j, 0.46 - 0.22j),
                sample_spline(0.46 - 0.22j, 0.24 - 0.26j, 0.05 - 0.2j),
            ],
            jib,
        ),
    ):
        composition.fill_polygon(
            keel + size * sail * BOAT_ROTATION,
            lambda z, code=code: sample_gradient(code, np.abs(((z - keel) / BOAT_ROTATION).real) / size / 0.36),
        )
    composition.fill_polygon(create_ribbon(keel + size * sample_spline(0, -1.14j) * BOAT_ROTATION, [10]), "281c60")
    composition.fill_polygon(keel + size * BOAT_ROTATION * create_polygon(-1.15j, -0.16 - 1.12j, -1.07j), "e02428")
    sheer = sample_spline(-0.45 - 0.17j, -0.11j, 0.52 - 0.2j)
    composition.fill_polygon(
        keel + size * np.r_[sheer, sample_spline(0.52 - 0.2j, 0.3 - 0.02j, 0, -0.32 - 0.02j, -0.45 - 0.17j)], hull
    )
    composition.fill_polygon(create_ribbon(keel + size * sheer, [11]), "ffd040")


def render_image(rng: Generator) -> Array:
    composition = Composition()
    _draw_shore(composition, rng)
    _draw_water(composition, rng)
    _draw_boat(composition, 755 + 570j, 270, "2040b0 4080e0 70c8e0", "b0b0f0 fff8e8 fffaea", "901840")
    _draw_boat(composition, 350 + 670j, 400, "ffb020 f86418 d02030", "901850 e02830 f87050", "181c58")
    for centre in 10 + 640j, 70 + 705j, 745j, 150 + 765j, 1010 + 700j, 925 + 765j:
        composition.fill_polygon(
            create_scalloped_ellipse(rng, centre, 85, 58),
            lambda z, c=centre: sample_gradient("c0d840 289848 0c4848 202060", 0.45 + (z - c).imag / 100),
        )

    # Unsharp masking increases the contrast across edges, as in Seurat's halos.
    colour = composition.colour + 0.45 * (composition.colour - ndimage.gaussian_filter(composition.colour, (12, 12, 0)))
    surface = DrawingSurface(0.8 * composition.colour + 0.06)
    inset = compute_edge_distance(composition.region)
    dab = create_ellipse(0, 1.3, 0.8)[::4]
    # Layers of unevenly spaced dabs in several sizes. A net would turn one even layer into a lattice.
    for spacing, radius, colour_deviation in (9, 5.4, 0.05), (13, 4.6, 0.1), (17, 3.6, 0.16):
        centres = scatter_points(rng, spacing, 0.42)
        # Each dot has an independent colour error, so neighbouring dots average to the target colour.
        size_factor = (0.5 + sample_field(inset, centres) / 14).clip(0, 1)
        colour_error = colour_deviation * size_factor[:, None] * rng.normal(size=(len(centres), 3))
        target_colours = (
            sample_field(colour, centres).clip(0, 1) + colour_error + 0.5 * colour_error.mean(axis=1, keepdims=True)
        )
        chosen_indices = np.linalg.norm(target_colours[:, None] - PALETTE, axis=-1).argmin(axis=1)
        for centre, pigment, size in zip(centres, PALETTE[chosen_indices], radius * np.sqrt(size_factor), strict=True):
            outline = (
                dab * size * rng.lognormal(0, 0.18) * to_direction(rng.normal(0, 0.9)) * rng.normal(1, 0.06, len(dab))
            )
            white = rng.uniform(0, 0.55) ** 2
            surface.fill_polygon(centre + outline, pigment + white * (1 - pigment))
    return surface.resolve_colours() * (1 + 0.01 * generate_noise(rng, 2))[..., None]
