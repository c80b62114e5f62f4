"""Leaves, crowns and instancing.

Plants are unlit, with shading baked from the crown's normal: real-time lighting of each leaf would look like noise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import trimesh
from numpy.random import Generator
from numpy.typing import ArrayLike
from trimesh.util import unitize

from ..test_room.colours import Array, parse_colour
from ..test_room.export import merge_parts
from ..test_room.shapes import Part, Shape, create_sphere
from .layout import TOWARDS_SUN

Palette = Sequence[str]  # from shadow to highlight
LEAF_GREENS = ("#1d4a3c", "#3a7d3c", "#7db343", "#c9dc6a")


def sample_palette(palette: Palette, tones: ArrayLike) -> Array:
    """Interpolates through `palette` as `tones` run from 0 to 1. Returns linear RGB."""
    stops = np.array([parse_colour(colour) for colour in palette])
    positions = np.linspace(0, 1, len(stops))
    return np.stack([np.interp(np.asarray(tones), positions, channel) for channel in stops.T], -1)


def compute_tones(normals: Array) -> Array:
    return 0.4 + 0.36 * normals @ TOWARDS_SUN + 0.16 * normals[..., 1]


def create_polygons(corners: Array, colours: Array, material: str = "plant") -> Shape:
    """`corners` is (polygons, corners, 3), and each polygon is a triangle fan. `colours` broadcasts to that shape."""
    polygon_count, corner_count, _ = corners.shape
    fan = np.array([(0, index, index + 1) for index in range(1, corner_count - 1)])
    faces = (corner_count * np.arange(polygon_count)[:, None, None] + fan).reshape(-1, 3)
    points = corners.reshape(-1, 3)
    vertex_colours = np.broadcast_to(colours, corners.shape).reshape(-1, 3)
    return Shape((Part(points, faces, np.zeros((len(points), 2)), vertex_colours, material),))


def create_leaves(
    centres: Array, normals: Array, axes: Array, length: ArrayLike, aspect: float, colours: Array
) -> Shape:
    """Returns kite-shaped leaves that point along `axes` and face about `normals`. `aspect` is width over length."""
    along = unitize(axes) * np.reshape(length, (-1, 1)) / 2
    across = aspect * np.cross(unitize(normals), along)
    corners = np.stack([-along, across - 0.2 * along, along, -across - 0.2 * along], 1)
    return create_polygons(centres[:, None] + corners, colours[:, None])


def create_instances(shape: Shape, positions: Array, scales: ArrayLike, rng: Generator, tilt: float = 0) -> Shape:
    """Copies `shape`, which has one material, with a random yaw and brightness. `tilt` is the deviation of a shear."""
    part = merge_parts(shape.parts)
    count = len(positions)
    horizontal = (part.points[:, 0] + 1j * part.points[:, 2]) * np.exp(2j * np.pi * rng.random((count, 1)))
    horizontal += part.points[:, 1] * (rng.normal(0, tilt, (count, 1, 2)) @ [1, 1j])
    points = np.stack(np.broadcast_arrays(horizontal.real, part.points[:, 1], horizontal.imag), -1)
    points = positions[:, None] + points * np.reshape(scales, (-1, 1, 1))
    faces = part.faces + len(part.points) * np.arange(count)[:, None, None]
    colours = part.colours * rng.uniform(0.78, 1.05, (count, 1, 1))
    uvs = np.tile(part.uvs, (count, 1))
    return Shape((Part(points.reshape(-1, 3), faces.reshape(-1, 3), uvs, colours.reshape(-1, 3), part.material),))


def create_clumps(
    centres: Array, radii: Array, palette: Palette, sides: int = 6, tone_offset: Array | float = 0
) -> Shape:
    """Returns shaded ellipsoids. `radii` is (clumps, 3), and `tone_offset` is a scalar or (clumps, 1)."""
    sphere = create_sphere(1, sides=sides, material="plant").parts[0]
    has_area = trimesh.triangles.area(sphere.points[sphere.faces]) > 1e-9  # half of the faces at each pole have none
    sphere = replace(sphere, faces=sphere.faces[has_area])
    points = centres[:, None] + radii[:, None] * sphere.points
    tones = np.broadcast_to(compute_tones(sphere.points) + tone_offset, points.shape[:2])
    parts = (
        replace(sphere, points=clump_points, colours=colours)
        for clump_points, colours in zip(points, sample_palette(palette, tones), strict=True)
    )
    return Shape((merge_parts(list(parts)),))


def create_crown(
    centres: Array,
    radii: Array,
    palette: Palette,
    leaf_count: int,
    leaf_length: float,
    rng: Generator,
    *,
    leaf_aspect: float = 0.62,
    upward_bias: float = -0.3,
    core_scale: float = 0.84,
    flower_palette: Palette | None = None,
) -> Shape:
    """Returns ellipsoidal clumps, covered with `leaf_count` leaves. A positive `upward_bias` points the leaves up.

    With `flower_palette`, the leaves in some patches take its colours.
    """
    areas = radii[:, 0] * radii[:, 1]
    clump_indices = rng.choice(len(centres), 4 * leaf_count, p=areas / areas.sum())
    normals = unitize(rng.normal(size=(len(clump_indices), 3)))
    points = centres[clump_indices] + radii[clump_indices] * normals * rng.uniform(0.86, 1.08, (len(normals), 1))
    is_exposed = np.linalg.norm((points[:, None] - centres) / radii, axis=-1).min(1) > 0.85
    kept_indices = np.flatnonzero(is_exposed & (points[:, 1] > 0))[:leaf_count]
    points = points[kept_indices]
    normals = normals[kept_indices]
    clump_directions = (centres - centres.mean(0)) / (np.ptp(centres, axis=0) / 2 + radii.mean(0))
    clump_tones = 0.7 * (compute_tones(clump_directions) - 0.4) + rng.normal(0, 0.04, len(centres))
    tones = 0.08 + compute_tones(normals) + clump_tones[clump_indices[kept_indices]] + rng.normal(0, 0.07, len(points))
    axes = np.cross(normals, rng.normal(size=points.shape)) + 0.35 * normals + (0, upward_bias, 0)
    lengths = leaf_length * rng.uniform(0.7, 1.25, len(points))
    leaf_normals = normals + rng.normal(0, 0.35, points.shape)
    colours = sample_palette(palette, tones)
    if flower_palette:
        is_flower = np.sin(2.2 * points / leaf_length).sum(1) + normals[:, 1] > 0
        colours[is_flower] = sample_palette(flower_palette, tones[is_flower] + 0.1)
    leaves = create_leaves(points, leaf_normals, axes, lengths, leaf_aspect, colours)
    return leaves + create_clumps(centres, core_scale * radii, palette, tone_offset=clump_tones[:, None] - 0.08)
