"""A castle above a stone bridge, hatched with a pen on warm paper."""

import cmath
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from train.painters.composition import FULL_IMAGE, Composition, DrawingSurface, Field, compute_edge_distance
from train.painters.fields import (
    HEIGHT,
    WIDTH,
    Array,
    X,
    Y,
    compute_contour_angles,
    generate_noise,
    mix_colours,
    parse_colours,
    sample_field,
    scatter_points,
    to_direction,
)
from train.painters.shapes import (
    compute_tangents,
    create_ellipse,
    create_leaf,
    create_polygon,
    create_rectangle,
    create_region_below,
    create_ribbon,
    create_scalloped_ellipse,
    sample_spline,
)

# Per hatching pass: the darkness threshold, the angle offset, the spacing and the maximum stroke length.
HATCHING_PASSES = (0.1, 0.0, 7.5, 80), (0.5, 1.0, 7.5, 56), (0.84, -0.75, 7.0, 36)
STEP_PX = 2.0
VERTICAL = np.pi / 2
SOLID = 2.0  # a darkness that is filled in, not hatched


def _shade_polygon(composition: Composition, outline: Array, darkness: Field, angle: Field) -> None:
    composition.fill_polygon(outline, (lambda z: darkness(z)[:, None]) if callable(darkness) else darkness, angle)


def _draw_foliage(
    composition: Composition, rng: Generator, centre: complex, size_x: float, size_y: float, base_darkness: float
) -> None:
    count = int(size_x * size_y / 230) + 2
    offsets = np.sqrt(rng.random(count)) * to_direction(rng.uniform(0, 2 * np.pi, count))
    for offset in sorted(offsets, key=lambda offset: -offset.imag):
        middle = centre + size_x * offset.real + 1j * size_y * offset.imag
        size = rng.uniform(26, 42)
        base = base_darkness + 0.2 * offset.imag + 0.12 * offset.real
        _shade_polygon(
            composition,
            create_scalloped_ellipse(rng, middle, size * 1.15, size * 0.8, 11),
            lambda z, m=middle, s=size, b=base: b + 0.55 * ((z - m) * (0.4 - 1j)).real / s,
            rng.normal(-0.95, 0.2),
        )


def _draw_background(composition: Composition, rng: Generator) -> None:
    wisps = generate_noise(rng, 240, 50)
    _shade_polygon(
        composition,
        FULL_IMAGE,
        lambda z: 0.27 - z.imag / 2400 + 0.03 * sample_field(wisps, z),
        lambda z: 0.1 * np.sin(z.real / 90),
    )
    for centre, size_x in (430 + 78j, 85), (345 + 108j, 80), (505 + 112j, 80), (950 + 75j, 80), (1010 + 110j, 80):
        _shade_polygon(
            composition,
            create_scalloped_ellipse(rng, centre, size_x, 40),
            lambda z, c=centre: 0.16 + (z - c).imag / 90,
            -0.6,
        )
    for peak in 545 + 205j, 150 + 250j, 385 + 180j:
        down = np.linspace(0, 330, 14)
        left, spine, right = (
            peak + down * (tilt + 1j) + np.where(down > 0, rng.normal(0, 9, 14), 0) for tilt in (-1.25, 0.1, 1.15)
        )
        _shade_polygon(
            composition,
            np.r_[left, spine[::-1]],
            lambda z, p=peak: 0.04 + (z - p).imag / 800,
            lambda z, p=peak: np.angle(z - p),
        )
        _shade_polygon(composition, np.r_[right, spine[::-1]], lambda z, p=peak: 0.85 - (z - p).imag / 480, 0.85)


def _draw_castle(composition: Composition, rng: Generator) -> None:
    for left, top, size_x, roof in (745, 130, 70, 95), (680, 232, 200, 0), (645, 205, 54, 70), (850, 190, 58, 76):
        corner = complex(left, top)

        def compute_cylinder_shading(z: Array, left: float = left, size_x: float = size_x) -> Array:
            return ((z.real - left) / size_x).clip(0) ** 1.5 * 0.85

        if roof:
            _shade_polygon(composition, create_rectangle(corner, size_x + 220j), compute_cylinder_shading, VERTICAL)
            apex = corner + size_x / 2 - 1j * roof
            cone = create_polygon(corner - 10, apex, corner + size_x + 10)
            _shade_polygon(
                composition, cone, lambda z: 0.45 + compute_cylinder_shading(z), lambda z, a=apex: np.angle(z - a)
            )
        else:
            teeth = np.arange(size_x + 1.0)
            _shade_polygon(
                composition, corner + np.r_[teeth + 13j * (teeth // 15 % 2), size_x + 150j, 150j], 0.55, -0.9
            )
        for offset_y in 32, 76:
            _shade_polygon(composition, create_ellipse(corner + size_x * 0.42 + 1j * offset_y, 6, 12), SOLID, VERTICAL)
    for row in range(5):
        for column in np.linspace(-1, 1, 5 + row):
            rock = 790 + column * (135 + 34 * row) + 1j * (352 + 42 * row + 16 * column**2 + rng.normal(0, 8))
            corners = to_direction(np.arange(6) * np.pi / 3 + rng.normal(0, 0.22, 6)) * rng.uniform(42, 56, 6)
            _shade_polygon(composition, rock + corners, rng.uniform(0.05, 0.3), rng.normal(-1.1, 0.2))
            _shade_polygon(composition, rock + np.r_[corners[[5, 0, 1]], 30j, 4 - 12j], rng.uniform(0.6, 0.95), 1.35)
    for centre in 590 + 440j, 450 + 455j, 300 + 450j, 1000 + 400j:
        _draw_foliage(composition, rng, centre, 75, 30, 0.36)


def _draw_bridge(composition: Composition, rng: Generator) -> None:
    def get_deck_points(x: Array) -> Array:
        return x + 1j * (462 + ((x - 540) / 62) ** 2)

    for offset_y in range(0, 200, 21):
        for left, right in pairwise(60 + rng.uniform(32, 58, 24).cumsum()):
            top = get_deck_points(np.array([left, right])) + 1j * offset_y
            stone = np.r_[top, top[::-1] + 24j]
            _shade_polygon(
                composition,
                stone,
                rng.uniform(0, 0.3) + (0.42 if offset_y == 21 else 0),
                rng.choice([-0.9, -1.1, VERTICAL]),
            )
    arches = (300 + 628j, 74), (530 + 628j, 104), (762 + 628j, 76)
    for centre, radius in arches:
        for first, last in pairwise(to_direction(np.linspace(-np.pi, 0, radius // 6))):
            wedge = centre + create_polygon(0, first, last) * (radius + rng.uniform(24, 31))
            _shade_polygon(composition, wedge, rng.uniform(0, 0.17), np.angle(first))
        _shade_polygon(
            composition, create_ellipse(centre, radius), 1.05, lambda z, c=centre: np.angle(z - c) + VERTICAL
        )
        _shade_polygon(composition, create_ellipse(centre + 16 + 20j, radius * 0.68), 0.22, 0.0)
    ripples = generate_noise(rng, 60, 9)
    mirrored = ndimage.gaussian_filter(sample_field(composition.colour[..., 0], X + 7 * ripples + 1j * (1256 - Y)), 4)
    water = 0.14 + 0.75 * mirrored + 0.07 * ripples
    flow = compute_contour_angles(Y + 3 * generate_noise(rng, 45, 30))
    _shade_polygon(
        composition,
        create_rectangle(628j, WIDTH + 150j),
        lambda z: sample_field(water, z),
        lambda z: sample_field(flow, z),
    )


def _draw_banks(composition: Composition, rng: Generator) -> None:
    _draw_foliage(composition, rng, 60 + 540j, 100, 90, 0.36)
    _draw_foliage(composition, rng, 975 + 570j, 75, 85, 0.38)
    for bank in (
        sample_spline(-9 + 640j, 150 + 660j, 270 + 725j, 380 + 780j),
        sample_spline(740 + 780j, 860 + 705j, 1033 + 660j),
    ):
        _shade_polygon(composition, create_region_below(bank), lambda z: 0.7 + 0.2 * np.sin(z.real / 25), -1.25)
        for root in bank[::5] + 1j * rng.uniform(10, 50, 12):
            for tilt in rng.normal(0, 0.4, 4):
                blade = create_leaf(root, root + rng.uniform(55, 100) * to_direction(tilt - VERTICAL), 10, tilt / 3)
                _shade_polygon(composition, blade, 0.0, 0.0)
    for limb, widths in (
        (sample_spline(118 + 440j, 185 + 320j, 205 + 150j), [30, 20, 12]),
        (sample_spline(105 + 400j, 45 + 300j, 20 + 160j), [30, 20, 12]),
        (sample_spline(96 + 800j, 122 + 600j, 104 + 420j, 125 + 180j), [104, 60, 52, 46, 36, 24]),
    ):
        _shade_polygon(
            composition,
            create_ribbon(limb, widths),
            lambda z, limb=limb, w=widths[2]: 0.65 + (z.real - np.interp(-z.imag, -limb.imag, limb.real)) / w,
            lambda z, limb=limb: np.interp(-z.imag, -limb.imag, np.angle(compute_tangents(limb))),
        )
    _draw_foliage(composition, rng, 85 + 125j, 180, 135, 0.24)


def _draw_hatching(
    rng: Generator,
    surface: DrawingSurface,
    composition: Composition,
    threshold: float,
    angle_offset: float,
    gap: float,
    max_length: float,
) -> None:
    """Draws evenly spaced strokes along `mark_layout` wherever `composition` is darker than `threshold`."""
    darkness = composition.colour[..., 0] + 0.035 * generate_noise(rng, 7)
    continue_regions = np.where(darkness > threshold, composition.region, 0)
    angle = composition.mark_layout + angle_offset + 0.03 * generate_noise(rng, 40)
    seeds = scatter_points(rng, 2.5)
    # Sorting the seeds perpendicular to the strokes packs each stroke against the previous one.
    seeds = seeds[sample_field(continue_regions, seeds) > 0]
    seeds = seeds[
        np.argsort((seeds * to_direction(-np.round(sample_field(composition.mark_layout, seeds) + angle_offset))).imag)
    ]

    # A stroke needs a full gap to start but only half to continue, so a neighbour's jitter does not end it.
    start_regions = continue_regions.copy()

    def get_region_id(z: complex, region_map: Array) -> int:
        return region_map[int(z.imag), int(z.real)] if 0 <= z.real < WIDTH and 0 <= z.imag < HEIGHT else 0

    for seed in seeds.tolist():
        if not (seed_region := get_region_id(seed, start_regions)):
            continue
        path = [seed]
        for step in STEP_PX, -STEP_PX:
            path.reverse()
            z = seed
            for _ in range(int(max_length * rng.uniform(0.3, 0.6) / STEP_PX)):
                z += cmath.rect(step, angle[int(z.imag), int(z.real)])
                if get_region_id(z, continue_regions) != seed_region:
                    break
                path.append(z)
        if len(path) > 3:
            line = np.array(path)
            taper = 0.5 + 0.6 * np.sin(np.linspace(0.5, np.pi, len(line)))
            weight = (1.3 + 1.9 * (sample_field(darkness, line) - threshold).clip(0, 1.2)) * rng.uniform(0.85, 1.2)
            surface.draw_stroke(line, weight * taper, np.zeros(3))
            for region_map, extent in (start_regions, gap - 1.5), (continue_regions, gap / 2 - 0.5):
                covered_points = (line + np.arange(-extent, extent, 0.7)[:, None] * 1j * compute_tangents(line)).ravel()
                covered_points = np.r_[covered_points, covered_points + 1, covered_points + 1j] - 0.3 - 0.3j
                covered_points = covered_points[sample_field(region_map, covered_points) == seed_region]
                region_map[
                    covered_points.imag.astype(int).clip(0, HEIGHT - 1),
                    covered_points.real.astype(int).clip(0, WIDTH - 1),
                ] = 0


def render_image(rng: Generator) -> Array:
    composition = Composition()
    for draw_layer in _draw_background, _draw_castle, _draw_bridge, _draw_banks:
        draw_layer(composition, rng)
    surface = DrawingSurface(np.ones(3))
    for stroke_pass in HATCHING_PASSES:
        _draw_hatching(rng, surface, composition, *stroke_pass)
    darkness = composition.colour[..., 0]
    line_width = 0.75 + 0.3 * generate_noise(rng, 16) + 0.8 * ndimage.gaussian_filter(darkness.clip(0, 1), 3)
    outline = (line_width + 0.7 - ndimage.gaussian_filter(compute_edge_distance(composition.region), 0.7)).clip(0, 1)
    ink_coverage = np.maximum.reduce([1 - surface.resolve_colours()[..., 0], outline, darkness >= SOLID])
    # Displacement noise imitates hand-drawn lines.
    displaced = ndimage.map_coordinates(
        ink_coverage, [Y + 0.7 * generate_noise(rng, 18), X + 0.7 * generate_noise(rng, 18)], order=1, mode="nearest"
    )
    paper = parse_colours("f6ecd4") * (1 + 0.008 * generate_noise(rng, 2) + 0.008 * generate_noise(rng, 90))[..., None]
    tinted_paper = mix_colours(
        paper, parse_colours("b89c74"), 0.5 * ndimage.gaussian_filter(darkness.clip(0, 1), 2) ** 1.5
    )
    return mix_colours(tinted_paper, parse_colours("1c1412"), 1.1 * displaced)
