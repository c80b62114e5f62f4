"""A model's triangles as flat arrays, with Y up and in the file's units, for placement and lighting."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix
from viewer.scene.data import SceneObject
from viewer.scene.triangles import iter_chunks

HORIZONTAL_COSINE, WALL_COSINE = np.cos(np.radians([25, 78]))
DIRECTION_COUNT = 72
_MAX_SLICED_TRIANGLES = 20_000
_SIMPLIFIED_TRIANGLE_COUNT = 8_000
_GROUND_PLANE_HEIGHT_FRACTION = 0.02
# In fixed point, so that multiples wrap modulo 2**32.
_R2_STEPS = (2**32 * np.array([0.7548776662466927, 0.5698402909980532])).astype(np.uint32)[:, None]


class Surfaces:
    """`triangles` is (T, 3, 3), anticlockwise from the front. A `double_sided` floor may face down."""

    def __init__(self, objects: list[SceneObject], upright_from_file: Matrix) -> None:
        count = sum(len(mesh.triangles) for scene_object in objects for mesh in scene_object.meshes)
        self.triangles = np.empty((count, 3, 3), np.float32)
        self.double_sided = np.zeros(count, bool)
        # A double-sided box counts as a room only if it contains another mesh.
        has_several_meshes = len(objects) > 1 or len(objects[0].meshes) > 1
        matrices = upright_from_file @ [scene_object.rest_from_object for scene_object in objects]
        end = 0
        for scene_object, matrix, is_mirrored in zip(
            objects, matrices.astype("f4"), np.linalg.det(matrices) < 0, strict=True
        ):
            for mesh in scene_object.meshes:
                begin = end
                end += len(mesh.triangles)
                positions = mesh.positions @ matrix[:3, :3].T + matrix[:3, 3]
                for chunk in iter_chunks(end - begin):
                    vertex_indices = mesh.triangles[chunk, :: -1 if is_mirrored else 1]
                    self.triangles[begin:end][chunk] = positions.take(vertex_indices, 0)
                self.double_sided[begin:end] = mesh.material.double_sided
        # (3, T), since numpy is slow across short rows.
        self.min_corners, self.max_corners = np.empty((2, 3, count), np.float32)
        self.areas, self.normal_y = np.empty((2, count), np.float32)
        for chunk in iter_chunks(count):
            corners = np.ascontiguousarray(self.triangles[chunk].transpose(1, 2, 0))
            self.min_corners[:, chunk] = corners.min(axis=0)
            self.max_corners[:, chunk] = corners.max(axis=0)
            normals = np.cross(corners[1] - corners[0], corners[2] - corners[0], axis=0)
            self.areas[chunk] = np.linalg.norm(normals, axis=0) / 2
            self.normal_y[chunk] = normals[1] / np.maximum(2 * self.areas[chunk], 1e-30)
        self.min_corner = self.min_corners.min(axis=1).astype(float)
        self.max_corner = self.max_corners.max(axis=1).astype(float)
        self.is_horizontal = self.normal_y > HORIZONTAL_COSINE
        if has_several_meshes:
            self.is_horizontal |= self.double_sided & (self.normal_y < -HORIZONTAL_COSINE)
        self.is_steep = np.abs(self.normal_y) < WALL_COSINE

    @cached_property
    def _is_subject(self) -> NDArray[np.bool_]:
        """False for the triangles of a ground plane or shadow catcher, which does not indicate the model's size."""
        is_raised = self.max_corners[1] > self.min_corner[1] + _GROUND_PLANE_HEIGHT_FRACTION * (
            self.max_corner[1] - self.min_corner[1]
        )
        is_subject = is_raised | (np.abs(self.normal_y) < 0.999)
        return is_subject if is_subject.any() else ~is_subject

    @cached_property
    def subject_bounds(self) -> NDArray:
        """(2, 3): the lowest and highest corners of the model without its ground plane."""
        low = self.min_corners.min(axis=1, where=self._is_subject, initial=np.inf)
        high = self.max_corners.max(axis=1, where=self._is_subject, initial=-np.inf)
        return np.array([(low[0], self.min_corner[1], low[2]), high], float)

    @cached_property
    def subject_points(self) -> NDArray:
        """(n, 3): a sample of the vertices within `subject_bounds`, which includes the extreme ones."""
        indices = np.flatnonzero(self._is_subject)
        extremes = [*self.min_corners[:, indices].argmin(axis=1), *self.max_corners[:, indices].argmax(axis=1)]
        sampled = np.intersect1d(self.simplified_triangles[0], indices, assume_unique=True)
        return self.triangles[np.append(sampled, indices[extremes])].reshape(-1, 3).astype(float)

    @cached_property
    def simplified_triangles(self) -> tuple[NDArray, NDArray]:
        """Indices and corners of the largest triangles, and of a sample of the rest, enlarged to cover their area."""
        count = _SIMPLIFIED_TRIANGLE_COUNT
        if len(self.areas) <= 2 * count:
            return np.arange(len(self.areas)), self.triangles
        by_area = np.argpartition(self.areas, -count)
        sampled = np.random.default_rng(0).choice(by_area[:-count], count, replace=False)
        indices = np.append(sampled, by_area[-count:])
        triangles = self.triangles[indices]
        centres = triangles[:count].mean(axis=1, keepdims=True)
        triangles[:count] = centres + (triangles[:count] - centres) * np.sqrt(len(self.areas) / count)
        return indices, triangles

    @cached_property
    def wall_points(self) -> NDArray:
        return self.sample_points(np.where(self.is_steep, self.areas, 0), 4000)[0]

    def sample_points(self, weights: NDArray, count: int) -> tuple[NDArray, NDArray]:
        """Returns `count` points distributed by the triangles' `weights`, and the triangle index of each."""
        return sample_triangle_points(self.triangles, weights, count)

    def cast_horizontal_rays(self, eye: NDArray) -> NDArray:
        """Returns the hit distance, or inf, of DIRECTION_COUNT rays from `eye`, anticlockwise from -Z."""
        sliced = self.triangles[(self.min_corners[1] <= eye[1]) & (self.max_corners[1] > eye[1])] - eye
        sliced = sliced[np.abs(sliced).max(axis=2).min(axis=1).argsort()[:_MAX_SLICED_TRIANGLES]]
        next_corners = np.roll(sliced, -1, axis=1)
        crosses_plane = (sliced[..., 1] > 0) != (next_corners[..., 1] > 0)
        begin = sliced[crosses_plane]
        end = next_corners[crosses_plane]
        x, _, z = (begin + (end - begin) * (begin[:, 1] / (begin[:, 1] - end[:, 1]))[:, None]).T
        endpoints = (-z - 1j * x).reshape(-1, 2)
        distances = np.empty(DIRECTION_COUNT)
        for direction in range(DIRECTION_COUNT):
            a, b = (endpoints * np.exp(-2j * np.pi * direction / DIRECTION_COUNT)).T  # the ray is now the real axis
            crosses_ray = (a.imag > 0) != (b.imag > 0)
            hit_distances = (a[crosses_ray].conjugate() * b[crosses_ray]).imag / (b[crosses_ray] - a[crosses_ray]).imag
            distances[direction] = hit_distances[hit_distances > 0].min(initial=np.inf)
        return distances


def sample_triangle_points(
    triangles: NDArray, weights: NDArray, count: int, is_low_discrepancy: bool = False
) -> tuple[NDArray, NDArray]:
    rng = np.random.default_rng(0)
    cumulative_weights = np.cumsum(weights, dtype=float)
    if not cumulative_weights[-1]:
        count = 0
    triangle_indices = cumulative_weights.searchsorted(
        (np.arange(count) + 0.5) / max(count, 1) * cumulative_weights[-1]
    )
    # The R2 sequence covers a square much more evenly than random samples do.
    u, v = (
        (np.arange(count, dtype=np.uint32) * _R2_STEPS).astype(np.float32) / 2**32
        if is_low_discrepancy
        else rng.random((2, count), np.float32)
    )
    points = np.empty((3, count), triangles.dtype)
    for chunk in iter_chunks(count):
        a, b, c = np.ascontiguousarray(triangles.take(triangle_indices[chunk], 0).transpose(1, 2, 0))
        points[:, chunk] = a + np.sqrt(u[chunk]) * (b - a + v[chunk] * (c - b))
    return points.T, triangle_indices
