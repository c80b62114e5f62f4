"""The lawn and paths, and the backdrop of fields and hills."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy.spatial import KDTree
from trimesh.util import unitize

from ..test_room.colours import WHITE, Array, mix_colours, parse_colour, smooth_step
from ..test_room.patterns import create_uv_grid, encode_texture, sample_noise
from ..test_room.shapes import BACKDROP, Part, Prop, Shape, create_surface
from .foliage import LEAF_GREENS, create_clumps, sample_palette
from .layout import (
    CENTRE,
    GARDEN_RADIUS,
    PATH_CENTRE_LINES,
    PATH_WIDTH,
    TOWARDS_SUN,
    WATER_Y,
    get_polar_points,
    get_pond_outline,
    insert_height,
)

LAWN_REPEAT_M = 2.0
_LAWN_RADIUS = GARDEN_RADIUS + 0.8
_BACKDROP_RADIUS = 800.0
_FIELD_COLOURS = ("#8fbf4a", "#ecc94e", "#6fa844", "#b5cf5a", "#9a86d0", "#f0d770", "#7db54a", "#5c9a48", "#dd8a4a")


def project_ground_uvs(part: Part, repeat_m: float) -> Part:
    return replace(part, uvs=part.points[:, ::2] / repeat_m)


def build_lawn(occluders: Sequence[Prop]) -> Prop:
    """The lawn is darkened around the base of each of `occluders`."""
    angles = np.linspace(0, 2 * np.pi, 97)
    edge = get_pond_outline(angles, 0.05)
    fractions = np.linspace(0, 1, 21)[:, None, None] ** 1.5
    rings = insert_height(edge + fractions * (get_polar_points(angles, _LAWN_RADIUS) - edge))
    bank = insert_height(get_pond_outline(angles, -0.05), WATER_Y - 0.05)
    lawn = create_surface(rings, material="lawn").parts[0]
    x, _, z = lawn.points.T
    colours = sample_palette(("#559440", "#7cb246", "#aac856"), 0.5 + 0.4 * sample_noise(x / 3.5, z / 3.5, 3, 2))
    distances = KDTree([prop.position for prop in occluders]).query(lawn.points)[0]
    colours *= 0.6 + 0.4 * smooth_step(distances, 0.3, 2.2)[:, None]
    bank_shape = create_surface(np.stack([bank, rings[0]]), ["#24483a", "#55853c"])
    return Prop("lawn", Shape((project_ground_uvs(replace(lawn, colours=colours), LAWN_REPEAT_M),)) + bank_shape)


def build_paths() -> Prop:
    parts = []
    for index, centre_line in enumerate(PATH_CENTRE_LINES):
        across = unitize(np.gradient(centre_line, axis=0))[:, ::-1] * (-1, 1)
        offsets = PATH_WIDTH / 2 * np.array([1.06, 0.95, -0.95, -1.06])[:, None, None]
        # Each path has its own height, which avoids z-fighting at the junctions.
        heights = (0.018 - 0.005 * index) * np.array([-0.2, 1, 1, -0.2])[:, None]
        grid = insert_height(centre_line + offsets * across, heights)
        parts.append(
            project_ground_uvs(create_surface(grid, ["#a9b48a", WHITE, WHITE, "#a9b48a"], "flagstones").parts[0], 2.6)
        )
    return Prop("path", Shape(tuple(parts)))


def _compute_backdrop_height(points: Array) -> Array:
    """Returns the height at the (x, z) `points`. Three ridges rise to at most about 6 degrees above the horizon."""
    x, z = np.moveaxis(points, -1, 0)
    distances = np.linalg.norm(points - CENTRE, axis=-1)
    heights = np.full(distances.shape, -0.05)
    for seed, (distance, height) in enumerate([(130, 5), (330, 18), (720, 58)]):
        profile = np.exp(-((np.log(distances / distance) / 0.42) ** 2))
        heights += height * profile * (0.75 + 0.4 * sample_noise(4 * x / distance, 4 * z / distance, 23 + seed))
    return heights


def _compute_backdrop_points(u: Array, v: Array) -> Array:
    points = get_polar_points(2 * np.pi * u, GARDEN_RADIUS * (_BACKDROP_RADIUS / GARDEN_RADIUS) ** v)
    return insert_height(points, _compute_backdrop_height(points))


def _apply_haze(colours: Array, points: Array) -> Array:
    return mix_colours(colours, "#93aede", 1 - np.exp(-((np.linalg.norm(points, axis=-1) / 480) ** 1.7)))


def generate_fields_texture() -> Image.Image:
    points = _compute_backdrop_points(*create_uv_grid(1024, 192))
    distances = np.linalg.norm(points[..., ::2] - CENTRE, axis=-1)
    rng = np.random.default_rng(4)
    field_centres = get_polar_points(rng.uniform(0, 2 * np.pi, 420), 30 + 620 * rng.random(420) ** 1.8)
    field_indices = KDTree(field_centres).query(points[..., ::2])[1]
    colours = np.array([parse_colour(colour) for colour in _FIELD_COLOURS])[field_indices % len(_FIELD_COLOURS)]
    colours = mix_colours(colours, "#e9c850", smooth_step(distances, 46, 42))
    colours = mix_colours(colours, "#4f8460", smooth_step(distances, 380, 480))
    normals = np.cross(np.gradient(points, axis=1), np.gradient(points, axis=0))
    sunlight = normals @ TOWARDS_SUN / np.linalg.norm(normals, axis=-1)
    shading = 0.2 + 1.25 * sunlight + 0.06 * sample_noise(points[..., 0] / 1.5, points[..., 2] / 1.5, 5)
    return encode_texture(_apply_haze(colours * shading[..., None], points))


def _build_distant_trees(rng: Generator) -> Shape:
    group_centres = get_polar_points(2.4 * np.arange(34, dtype=np.float64), rng.uniform(85, 300, 34))
    points = rng.normal(group_centres, 6, (4, *group_centres.shape)).reshape(-1, 2)
    is_cypress = np.arange(len(points))[:, None] % 5 == 0
    radii = np.where(is_cypress, (0.8, 3.6, 0.8), (2.5, 1.9, 2.5)) * rng.uniform(0.7, 1.25, (len(points), 1))
    centres = insert_height(points, _compute_backdrop_height(points) + 0.65 * radii[:, 1])
    part = create_clumps(centres, radii, LEAF_GREENS, 5, np.where(is_cypress, -0.25, -0.08)).parts[0]
    return Shape((replace(part, colours=_apply_haze(part.colours, part.points)),))


def build_backdrop(rng: Generator) -> Iterator[Prop]:
    grid = _compute_backdrop_points(*np.meshgrid(np.linspace(0, 1, 121), np.r_[0, np.linspace(0.3, 1, 19)]))
    part = create_surface(grid, material="fields").parts[0]
    v = np.log(np.linalg.norm(part.points[:, ::2] - CENTRE, axis=1) / GARDEN_RADIUS)
    # Inset along v, so that filtering does not wrap from the innermost ring to the outermost.
    uvs = np.c_[part.uvs[:, 0], 0.01 + 0.98 * v / v.max()]
    yield Prop("hills", Shape((replace(part, uvs=uvs),)), extras=BACKDROP)
    yield Prop("distant_trees", _build_distant_trees(rng), extras=BACKDROP)
