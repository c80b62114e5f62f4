"""Bakes ambient occlusion and attenuated point lights into vertex colours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import trimesh
from scipy import ndimage, sparse
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay, cKDTree
from trimesh.util import unitize

from .colours import Array, smooth_step
from .shapes import Part, is_in_holes, triangulate_points

CREASE_ANGLE_DEG = 75  # a five-sided tube is smooth-shaded and a box is flat-shaded
MAX_LIGHT_ERROR = 0.028
# The weight of the occlusion at each radius, in metres.
OCCLUSION_WEIGHTS = {0.03: 0.48, 0.07: 0.32, 0.15: 0.24, 0.32: 0.26}
# The table top, which the user sees at close range, has an additional, smaller radius.
DETAIL_BOUNDS = np.array([(-0.9, 0.7, -1.35), (0.9, 1.5, -0.25)])
DETAIL_RADIUS_M = 0.011
DETAIL_WEIGHT = 0.85
OCCLUDED_LIGHT = np.array([0.20, 0.16, 0.17])


@dataclass(frozen=True)
class PointLight:
    position: tuple[float, float, float]
    colour: tuple[float, float, float]
    range_m: float


def compute_normals(part: Part) -> tuple[Part, Array]:
    """Returns `part`, split at creases and without degenerate faces, and its normals, smoothed across UV seams."""
    cross_products = trimesh.triangles.cross(part.points[part.faces])
    has_area = np.linalg.norm(cross_products, axis=1) > 1e-11
    corners = part.faces[has_area].ravel()
    cross_products = np.repeat(cross_products[has_area], 3, axis=0)
    welded_indices = np.unique(part.points.round(5) + 0.0, axis=0, return_inverse=True)[1].ravel()[corners]
    incidence = sparse.csr_array((np.ones(len(welded_indices)), (np.arange(len(welded_indices)), welded_indices)))
    first_corners, second_corners = (incidence @ incidence.T).nonzero()
    facing = unitize(cross_products * 1e6)
    is_smooth = np.sum(facing[first_corners] * facing[second_corners], axis=1) > np.cos(np.radians(CREASE_ANGLE_DEG))
    normals = np.zeros_like(cross_products)
    np.add.at(normals, first_corners[is_smooth], cross_products[second_corners[is_smooth]] * 1e6)
    normals = unitize(normals)
    _, first, faces = np.unique(np.c_[corners, normals.round(1) + 0.0], axis=0, return_index=True, return_inverse=True)
    vertex_indices = corners[first]
    split = replace(
        part,
        points=part.points[vertex_indices],
        faces=faces.reshape(-1, 3),
        uvs=part.uvs[vertex_indices],
        colours=part.colours[vertex_indices],
    )
    return split, normals[first]


class _OcclusionVolume:
    """A blurred voxel grid of surface density, which is 1 on an infinite plane."""

    def __init__(self, samples: Array, area_per_sample: float, radius_m: float) -> None:
        self.radius_m = radius_m
        self.origin = samples.min(0) - 4 * radius_m
        cells = (samples - self.origin) / radius_m
        shape = tuple(cells.max(0).astype(int) + 5)
        base = cells.astype(int)
        fraction = (cells % 1).astype("f4")
        index = np.ravel_multi_index(tuple(base.T), shape)
        grid = np.zeros(np.prod(shape), "f4")
        for corner in np.ndindex(2, 2, 2):
            x, y, z = (fraction[:, axis] if is_upper else 1 - fraction[:, axis] for axis, is_upper in enumerate(corner))
            np.add.at(grid, index + np.ravel_multi_index(corner, shape), x * y * z)
        # Trilinear splatting and sampling contribute the rest of a blur with a sigma of one cell.
        self.grid = ndimage.gaussian_filter(grid.reshape(shape), 0.82) * (area_per_sample * 2.507 / radius_m**2)

    def sample_occlusion(self, points: Array, normals: Array) -> Array:
        cells = (points - self.origin) / self.radius_m + 2 * normals
        self_density = 0.17
        return np.clip(ndimage.map_coordinates(self.grid, cells.T, order=1) - self_density, 0, 1.6)


class LightBaker:
    def __init__(self, occluders: Sequence[Part], lights: Sequence[PointLight], room_bounds: Array) -> None:
        self.lights = lights
        self.room_bounds = room_bounds
        triangles = np.concatenate([part.points[part.faces] for part in occluders])
        self.volumes = [
            (_OcclusionVolume(*_sample_triangles(triangles, radius / 2.5 if radius < 0.05 else 0.018), radius), weight)
            for radius, weight in OCCLUSION_WEIGHTS.items()
        ]
        nearby = np.all((triangles > DETAIL_BOUNDS[0]) & (triangles < DETAIL_BOUNDS[1]), axis=(1, 2))
        self.volumes.append(
            (_OcclusionVolume(*_sample_triangles(triangles[nearby], 0.002), DETAIL_RADIUS_M), DETAIL_WEIGHT)
        )

    def compute_light(self, points: Array, normals: Array) -> Array:
        """Returns linear RGB in 0..1, because a vertex colour can only darken."""
        occlusion = sum(weight * volume.sample_occlusion(points, normals) for volume, weight in self.volumes)
        light = np.tile([0.74, 0.69, 0.64], (len(points), 1))
        for point_light in self.lights:
            offsets = point_light.position - points
            distance = np.linalg.norm(offsets, axis=1)
            facing = np.clip(0.3 + 0.7 * np.sum(offsets * normals, axis=1) / (distance + 1e-6), 0, 1)
            light += (facing / (1 + (distance / point_light.range_m) ** 2))[:, None] * point_light.colour
        light /= np.maximum(light.max(1, keepdims=True), 1)
        outdoors = smooth_step(np.maximum(self.room_bounds[0] - points, points - self.room_bounds[1]).max(1), 0, 0.3)[
            :, None
        ]
        light += (1 - light) * outdoors
        return light * (OCCLUDED_LIGHT + (1 - OCCLUDED_LIGHT) * np.exp(-np.asarray(occlusion))[:, None])

    def tessellate_plane(self, plane: Part) -> tuple[Part, Array]:
        """Returns the lit `plane` and its normals. Adds vertices where interpolation exceeds MAX_LIGHT_ERROR."""
        origin = plane.points[0]
        axes = plane.points[1:3] - plane.points[0]
        size = np.linalg.norm(axes, axis=1)
        normal = unitize(np.cross(*axes))
        counts = np.ceil(size / plane.cell_m).astype(int) + 1
        fractions = np.stack(np.meshgrid(*(np.linspace(0, 1, count) for count in counts), indexing="ij"), -1).reshape(
            -1, 2
        )
        light = self.compute_light(origin + fractions @ axes, np.tile(normal, (len(fractions), 1)))
        light = ndimage.gaussian_filter(light.reshape(*counts, 3), (0.9, 0.9, 0), mode="nearest").reshape(-1, 3)
        points_2d = (fractions - 0.5) * size
        vertices_2d = ((plane.points - origin) @ np.linalg.pinv(axes) - 0.5) * size
        vertices_2d[:4] = points_2d[[0, -counts[1], counts[1] - 1, -1]]
        nearest = cKDTree(points_2d)
        is_candidate = ~is_in_holes(plane.holes, points_2d)
        if plane.holes:  # a vertex close to a hole's edge would cut its corners
            is_candidate &= cKDTree(np.concatenate(plane.holes)).query(points_2d, distance_upper_bound=0.1)[0] > 0.1
        while True:
            mesh = Delaunay(vertices_2d)
            values = light[nearest.query(vertices_2d)[1]]
            errors = np.abs(LinearNDInterpolator(mesh, values)(points_2d) - light).max(1)
            error_indices = np.flatnonzero(is_candidate & (errors > MAX_LIGHT_ERROR))
            if not len(error_indices):
                break
            error_indices = error_indices[np.argsort(-errors[error_indices])]
            worst_indices = error_indices[np.unique(mesh.find_simplex(points_2d[error_indices]), return_index=True)[1]]
            worst_indices = worst_indices[errors[worst_indices] >= np.median(errors[worst_indices])]
            vertices_2d = np.r_[vertices_2d, points_2d[worst_indices]]
            is_candidate[worst_indices] = False
        fractions = vertices_2d / size + 0.5
        uvs = plane.uvs[0] + fractions @ (plane.uvs[1:3] - plane.uvs[0])
        part = Part(
            origin + fractions @ axes,
            triangulate_points(vertices_2d, plane.holes),
            uvs,
            plane.colours[0] * values,
            plane.material,
        )
        return part, np.tile(normal, (len(vertices_2d), 1))


def _sample_triangles(triangles: Array, spacing_m: float) -> tuple[Array, float]:
    """Returns uniformly distributed points on `triangles`, and the area per point."""
    areas = np.cumsum(trimesh.triangles.area(triangles))
    steps = np.arange(int(areas[-1] / spacing_m**2)) + 0.5
    face = np.searchsorted(areas, steps * spacing_m**2)
    preceding_area = np.r_[0, areas][face]
    # A golden-ratio lattice on each triangle has much less variance than random points.
    radial = np.sqrt((steps * spacing_m**2 - preceding_area) / (areas[face] - preceding_area))[:, None]
    across = (steps * 0.6180339887 % 1)[:, None]
    a, b, c = (triangles[face, corner] for corner in range(3))
    return a + radial * (b - a + across * (c - b)), spacing_m**2
