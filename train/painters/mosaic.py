"""Fish over a golden sea bed, in rows of tesserae that follow the outlines."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from train.painters.composition import (
    FULL_IMAGE,
    Composition,
    compute_edge_distance,
    compute_mean_colours,
    remove_slivers,
)
from train.painters.fields import (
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

TILE_SIZE_PX = 14.0
FOLLOW_OUTLINE = -99.0  # a `mark_layout` value: rows run parallel to the shape's edge
DARK = "2c1c20"


def _draw_fish(
    composition: Composition, centre: complex, nose: complex, body: str, fins: str, *, bands: float = 0
) -> None:
    """`nose` is relative to `centre`. In the fish's local coordinates the nose is at 1 and the belly is towards 1j."""

    def to_image_space(points: Array) -> Array:
        return centre + nose * (points if nose.real > 0 else points.conj())

    def compute_body_colour(z: Array) -> Array:
        local = (z - centre) / nose
        belly = local.imag * np.sign(nose.real) / 0.75 + 0.5
        return sample_gradient(body, belly - np.where(np.sin(bands * np.abs(local - 1.3)) < -0.25, 0.55, 0))

    rays = parse_colours(fins)
    for root, edge in (
        (
            -0.55,
            np.r_[
                sample_spline(-0.7 - 0.06j, -1.0 - 0.33j, -1.38 - 0.46j),
                sample_spline(-1.38 - 0.46j, -1.17, -1.38 + 0.46j),
                sample_spline(-1.38 + 0.46j, -1.0 + 0.33j, -0.7 + 0.06j),
            ],
        ),
        (0.3, np.r_[sample_spline(0.45 - 0.3j, 0.2 - 0.58j, -0.15 - 0.68j), -0.26 - 0.5j, -0.58 - 0.38j, -0.5 - 0.1j]),
        (0.3, np.r_[sample_spline(0.3 + 0.3j, 0.1 + 0.54j, -0.22 + 0.62j), -0.2 + 0.2j]),
    ):

        def compute_ray_coordinate(z: Array, root: complex = centre + nose * root) -> Array:
            return np.angle((root - z) / nose) * abs(nose) / (1.6 * TILE_SIZE_PX) + 50.5

        composition.fill_polygon(
            to_image_space(edge), lambda z: rays[compute_ray_coordinate(z).astype(int) % 2], compute_ray_coordinate
        )
    back = sample_spline(-0.82 - 0.07j, -0.4 - 0.25j, 0.2 - 0.39j, 0.72 - 0.26j, 1)
    outline = to_image_space(np.r_[back, back[::-1].conj()])
    composition.fill_polygon(outline, DARK, FOLLOW_OUTLINE)
    inset = compute_edge_distance(composition.region)
    is_interior = (composition.region == composition.region.max()) & (inset > 0.7 * TILE_SIZE_PX)
    composition.fill_mask(is_interior, compute_body_colour, FOLLOW_OUTLINE)
    if abs(nose) > 150:
        composition.fill_polygon(
            create_ribbon(to_image_space(sample_spline(0.5 - 0.29j, 0.4, 0.5 + 0.29j)), [10]), DARK, FOLLOW_OUTLINE
        )
        composition.fill_polygon(
            create_ribbon(to_image_space(sample_spline(0.97 + 0.01j, 0.86 + 0.07j, 0.73 + 0.1j)), [9]),
            DARK,
            FOLLOW_OUTLINE,
        )
        composition.fill_polygon(to_image_space(create_leaf(0.36 + 0.08j, -0.1 + 0.2j, 0.16)), "8c2418", FOLLOW_OUTLINE)
    eye = to_image_space(create_polygon(0.66 - 0.05j))[0]
    composition.fill_polygon(create_ellipse(eye, 8 + abs(nose) / 18), "fcf4e0", 0)
    composition.fill_polygon(create_ellipse(eye, 3 + abs(nose) / 36), "140c10", 0)


def _create_composition() -> Composition:
    composition = Composition()

    def compute_row_coordinate(z: Array) -> Array:
        return (z.imag + 20 * np.sin(z.real / 62 + z.imag / 170) + 40) / TILE_SIZE_PX

    def compute_water_colour(z: Array) -> Array:
        row = np.floor(compute_row_coordinate(z))
        return sample_gradient(
            "f4ecd4 c8e4d0 74c4b8 2c9c9c 146c80 143c64", row / 56 + np.where(row % 5 < 2, 0.26, 0) - 0.08
        )

    composition.fill_polygon(FULL_IMAGE, compute_water_colour, compute_row_coordinate)
    bed = sample_spline(-9 + 640j, 180 + 675j, 420 + 690j, 700 + 650j, 1033 + 670j)
    composition.fill_polygon(
        create_region_below(bed),
        lambda z: sample_gradient("f0d890 d8a038 e8c060 a86828 e0b050", compute_depth_below(bed, z) / 110),
        lambda z: compute_depth_below(bed, z) / TILE_SIZE_PX,
    )
    for base_point, extent, code in (
        (40, 330, "88a840"),
        (95, 240, "c0c860"),
        (935, 260, "c85040"),
        (990, 370, "e08868"),
        (880, 170, "e08868"),
    ):
        rise = np.linspace(0, extent, 50)
        composition.fill_polygon(
            create_ribbon(base_point + 17 * np.sin(rise / 30) + 1j * (730 - rise), [26, 40, 30, 10]),
            code,
            FOLLOW_OUTLINE,
        )
    star = to_direction(np.arange(10) * np.pi / 5 + 0.2) * np.tile([78, 32], 5)
    composition.fill_polygon(735 + 690j + star, "b02c20", FOLLOW_OUTLINE)
    for index, direction in enumerate(to_direction(np.linspace(-2.75, -0.4, 7))):
        composition.fill_polygon(
            create_leaf(245 + 765j, 245 + 765j + 105 * direction, 32), ("fcf0e0", "b86058")[index % 2], FOLLOW_OUTLINE
        )
    _draw_fish(composition, 400 + 265j, 235 - 38j, "781820 c03020 e87830 f4c878 fcf0d8", "982018 e89028")
    _draw_fish(composition, 640 + 505j, -205 - 18j, "7c3810 e0a018 f8cc40 fcf4d8", "e8b030 b85020", bands=19)
    _draw_fish(composition, 825 + 150j, -128 + 26j, "202858 3c50a0 90a0d0 f4ecdc", "383070 9080c0")
    _draw_fish(composition, 270 + 535j, 112 + 16j, "a04868 e098a0 fcf0e0", "f4d8c8 c86070")
    _draw_fish(composition, 150 + 85j, 96 + 10j, "285838 78a048 e8e0a0", "305c30 a0a840")
    _draw_fish(composition, 865 + 335j, 96 - 20j, "c84020 f09048 fce8c0", "f08838 a83020")
    return composition


def _split_into_tiles(rng: Generator, rows: Array, centre_line_mask: Array) -> Array:
    """Returns tile labels. Each pixel is assigned to the nearest of evenly spaced points on its row's centre line."""
    points = np.stack([X, Y, rows * 4 * TILE_SIZE_PX], axis=-1).astype(float)
    line = rng.permutation(points[centre_line_mask])
    is_available = np.ones(len(line), bool)
    tree = KDTree(line)
    chosen_indices = []
    for index in range(len(line)):
        if is_available[index]:
            chosen_indices.append(index)
            is_available[tree.query_ball_point(line[index], 0.76 * TILE_SIZE_PX)] = False
    centres = line[chosen_indices]
    for _ in range(4):
        centres = compute_mean_colours(line, KDTree(centres).query(line)[1])
    return KDTree(centres).query(points)[1]


def render_image(rng: Generator) -> Array:
    composition = _create_composition()
    inset = ndimage.gaussian_filter(compute_edge_distance(composition.region), 1) / TILE_SIZE_PX
    # As in Roman work, the first row of background tiles follows each foreground shape's outline.
    follows_outline = (composition.mark_layout == FOLLOW_OUTLINE) | ((inset < 1) & (composition.region == 1))
    across = np.where(follows_outline, inset, composition.mark_layout + 200)
    rows = remove_slivers(composition.region * 1000 + across.astype(int), 2)
    row_edge_distance = compute_edge_distance(rows)
    tile = _split_into_tiles(rng, rows, row_edge_distance >= ndimage.maximum_filter(row_edge_distance, 5) - 0.5)
    tile = remove_slivers(tile, 2)
    count = tile.max() + 1

    stone = compute_mean_colours(composition.colour, tile) ** np.exp(
        rng.normal(-0.13, 0.2, (count, 1)) + rng.normal(0, 0.05, (count, 3))
    )
    gap = 0.65 + rng.uniform(0, 0.5, count)[tile] + 0.16 * generate_noise(rng, 5)
    face = ndimage.gaussian_filter(compute_edge_distance(tile), 0.8) - gap
    tilt = rng.normal(0, 1, (count, 1))[tile] * 0.025
    light = shade_height_map(face.clip(0, 1.6) + 0.1 * generate_noise(rng, 3))[..., None]
    grout = parse_colours("4c4238") * (1 + 0.08 * generate_noise(rng, 1.5))[..., None]
    return (
        mix_colours(grout, stone[tile] * (1 + 0.03 * generate_noise(rng, 4))[..., None] + tilt, 1.6 * face + 0.5)
        * (1 + 0.3 * light)
        + 0.06 * light
    )
