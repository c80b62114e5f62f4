"""Converts dabs between a canvas's rows, which are independent of placement, and the scene's rest space."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from viewer.brush.canvas_format import DabRow
from viewer.brush.dab_grid import MAX_DAB_LENGTH_RADII, MAX_DAB_RADIUS_M, SKY_RADIUS_M
from viewer.core.geometry import create_look_pose
from viewer.scene.data import FIRST_SPIN_TRANSFORM, SKY, Scene
from viewer.scene.equirect import VIEWPOINT
from viewer.scene.identity import find_nearest_objects, get_fingerprint, transform_points

SURFACE_TOLERANCE = 0.1  # in dab radii: how far from a surface a dab that was painted on it may start
MAX_COORDINATE_M = 1e6
_MIN_SKY_DISTANCE = 6  # in standard deviations of the geometry
_MIN_SKY_RADIUS = 0.01  # relative to a dab's distance
_NUMBER_TYPES = {float, int}
_get_geometry = itemgetter(slice(DabRow._fields.index("x0"), DabRow._fields.index("z1") + 1))


def get_scale(scene: Scene) -> float:
    """Metres per unit of the scene's file."""
    return float(np.linalg.norm(scene.rest_from_file[:3, 0]))


def is_valid_row(row: DabRow) -> bool:
    """Whether each column has its specified type. SQLite does not enforce them."""
    return (
        type(row.stroke) is int
        and isinstance(row.style, str | None)
        and isinstance(row.style_id, str | None)
        and _NUMBER_TYPES.issuperset(map(type, _get_geometry(row)))
        and (row.surface is None or _NUMBER_TYPES.issuperset(map(type, (row.nx, row.ny, row.nz))))
    )


class CanvasSpace:
    """A dab's geometry is a row of ten values: start, radius, end and normal.

    Dabs on meshes are stored in the scene file's coordinates, less their key's offset. Dabs on the sky or on 360° media
    are stored on a sphere of radius SKY_RADIUS_M, in the axes of the file.
    """

    def __init__(self, scene: Scene, offsets: Mapping[str, NDArray]) -> None:
        self._scene = scene
        self._offsets = offsets
        self._scale = get_scale(scene)
        self._file_from_rest = np.linalg.inv(scene.rest_from_file)
        self._rotation = scene.rest_from_file[:3, :3] / self._scale
        if scene.equirect:
            self._rotation = create_look_pose((0, 0, 0), -scene.equirect.heading_deg)[:3, :3]

    def encode_dabs(self, geometry: NDArray, key: str, is_sky: bool) -> NDArray:
        stored = geometry.copy()
        stored[:, 7:] = geometry[:, 7:] @ self._rotation
        for columns in (slice(0, 3), slice(4, 7)):
            if is_sky:
                stored[:, columns] = geometry[:, columns] @ self._rotation
            else:
                stored[:, columns] = transform_points(self._file_from_rest, geometry[:, columns]) - self._offsets[key]
        if not is_sky:
            stored[:, 3] /= self._scale
        return stored

    def decode_dabs(self, rows: Sequence[DabRow]) -> tuple[NDArray, NDArray]:
        """The rest-space geometry of `rows`, and a mask of those that can be drawn."""
        geometry = np.zeros((len(rows), 10))
        geometry[:, :7] = np.reshape([_get_geometry(row) for row in rows], (-1, 7))
        normals = [(0, 0, 0) if row.surface is None else (row.nx, row.ny, row.nz) for row in rows]
        is_sky = np.array([row.surface == "sky" or bool(self._scene.equirect) for row in rows], bool)
        offsets = np.reshape([self._offsets[row.scene] for row in rows], (-1, 3))
        with np.errstate(all="ignore"):
            geometry[:, 7:] = np.array(normals, float).reshape(-1, 3) @ self._rotation.T
            for columns in (slice(0, 3), slice(4, 7)):
                on_mesh = transform_points(self._scene.rest_from_file, geometry[:, columns] + offsets)
                geometry[:, columns] = np.where(is_sky[:, None], geometry[:, columns] @ self._rotation.T, on_mesh)
            geometry[~is_sky, 3] *= self._scale
            self._project_format_1_sky(geometry, np.array([row.surface is None for row in rows], bool) & ~is_sky)
            radii = geometry[:, 3].copy()
            lengths = np.linalg.norm(geometry[:, 4:7] - geometry[:, :3], axis=1)
            is_drawable = (np.abs(geometry) < MAX_COORDINATE_M).all(1) & (lengths < 1.01 * MAX_DAB_LENGTH_RADII * radii)
            is_drawable &= radii > 1e-9
            geometry[:, 3] = np.minimum(radii, MAX_DAB_RADIUS_M)
            geometry[:, 4:7] += (geometry[:, :3] - geometry[:, 4:7]) * (1 - geometry[:, 3] / radii)[:, None]
        return geometry, is_drawable

    def find_anchors(self, rows: Sequence[DabRow], geometry: NDArray) -> NDArray[np.intp]:
        """The id of the object that each dab moves with; SKY stands for any static object.

        A dab whose anchor is unknown takes the moving object that it lies on. That covers renamed objects, and
        format 1 strokes on an animated mesh that was static when it was painted.
        """
        objects = self._scene.objects
        ids_by_name = {item.name: object_id for object_id, item in enumerate(objects) if item.meshes}
        object_ids = np.array([SKY if row.surface == "sky" else ids_by_name.get(row.anchor, -1) for row in rows], int)
        moving_ids = [
            object_id for object_id, item in enumerate(objects) if item.transform_index >= FIRST_SPIN_TRANSFORM
        ]
        # Format 1 anchors a dab on any animated mesh to the first one.
        is_format_1 = np.array([row.surface is None for row in rows], bool)
        is_animated = np.array([bool(item.skin) for item in objects])[object_ids]
        unknown = np.flatnonzero((object_ids < 0) | (is_format_1 & is_animated))
        if moving_ids and len(unknown):
            tolerances = np.where(object_ids[unknown] < 0, SURFACE_TOLERANCE, 1.0) * geometry[unknown, 3]
            nearest = find_nearest_objects(
                [objects[object_id] for object_id in moving_ids], geometry[unknown, :3], tolerances
            )
            object_ids[unknown[nearest >= 0]] = np.take(moving_ids, nearest[nearest >= 0])
        return np.maximum(object_ids, SKY)

    def _project_format_1_sky(self, geometry: NDArray, is_format_1: NDArray) -> None:
        """Format 1 stored sky dabs like any other, SKY_RADIUS_M from that run's start and at that run's scale."""
        if not is_format_1.any():
            return
        fingerprint = get_fingerprint(self._scene)
        centroid = transform_points(self._scene.rest_from_file, fingerprint.centroid)
        min_distance = _MIN_SKY_DISTANCE * self._scale * np.linalg.norm(fingerprint.deviations)
        distances = np.linalg.norm(geometry[:, :3], axis=1)
        is_distant = is_format_1 & (np.linalg.norm(geometry[:, :3] - centroid, axis=1) > min_distance)
        candidates = np.flatnonzero(is_distant & (geometry[:, 3] > _MIN_SKY_RADIUS * distances))
        if len(candidates):
            nearest = find_nearest_objects(self._scene.objects, geometry[candidates, :3], geometry[candidates, 3])
            on_sky = candidates[nearest < 0]
            geometry[on_sky, :7] *= SKY_RADIUS_M / distances[on_sky, None]
            if self._scene.has_generated_ground:  # it hides the lower sky, which format 1 could paint
                below = on_sky[(geometry[on_sky][:, [1, 5]] < -VIEWPOINT[1]).all(1)]
                geometry[below, :7] = _project_onto_ground(geometry[below, :7])


def _project_onto_ground(dabs: NDArray) -> NDArray:
    """Moves (n, 7) sky dabs along the line of sight from the start to the plane y = 0."""
    start_factors = -VIEWPOINT[1] / dabs[:, 1:2]
    starts = VIEWPOINT + start_factors * dabs[:, :3]
    ends = VIEWPOINT - VIEWPOINT[1] / dabs[:, 5:6] * dabs[:, 4:7]
    min_radii = np.linalg.norm(ends - starts, axis=1, keepdims=True) / MAX_DAB_LENGTH_RADII
    return np.hstack([starts, np.maximum(start_factors * dabs[:, 3:4], min_radii), ends])
