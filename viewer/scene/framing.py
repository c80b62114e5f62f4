"""Frames an object or a diorama: whole, from outside, in a three-quarter view, on a generated ground."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix, create_look_pose
from viewer.scene.data import Material, Mesh, SceneObject
from viewer.scene.floor import EYE_HEIGHT_M
from viewer.scene.rasteriser import VIEW_TANGENTS, rasterise_view
from viewer.scene.surfaces import Surfaces

GROUND_NAME = "ground"
# An object keeps its size if its longest side is in this range. Otherwise it is scaled to fit FITTED_SIZE_M.
MIN_TRUE_SIZE_M = 0.3
MAX_TRUE_SIZE_M = 10.0
MAX_TRUE_SIZE_ON_OWN_GROUND_M = 60.0
FITTED_SIZE_M = np.array([5.5, 2.8, 5.5])
MAX_SIZE_ON_PEDESTAL_M = 1.5
# Each candidate heading, and the weight of what it shows. The front, +Z, wins unless another side shows much more.
_HEADING_WEIGHTS = {35.0: 1.0, -35.0: 0.8, 145.0: 0.6, -145.0: 0.6}
_FRAME_TANGENTS = 0.94 * VIEW_TANGENTS
_MIN_DISTANCE_M = 0.7
_GROUND_RADIUS_M = 150.0
_GROUND_OFFSET_M = 0.002  # below the model, so that a floor of its own does not z-fight
_GROUND_MATERIAL = Material(colour=(0.4, 0.39, 0.34, 1.0))
_PEDESTAL_MATERIAL = Material(colour=(0.55, 0.54, 0.5, 1.0))
_SEGMENT_COUNT = 48


class Framing(NamedTuple):
    world_from_surfaces: Matrix
    scale: float
    heading_deg: float
    ground: SceneObject


def frame_object(surfaces: Surfaces, scale: float | None, heading_deg: float | None) -> Framing:
    """Chooses `scale` and `heading_deg` where they are None."""
    scale = scale or _choose_scale(surfaces)
    low, high = surfaces.subject_bounds
    base_centre = np.array([(low[0] + high[0]) / 2, surfaces.min_corner[1], (low[2] + high[2]) / 2])
    local_from_surfaces = np.diag([scale, scale, scale, 1.0])
    local_from_surfaces[:3, 3] = -scale * base_centre
    points = (surfaces.subject_points - base_centre) * scale

    pedestal_height_m = 0.0
    size_m = (surfaces.max_corner - surfaces.min_corner) * scale
    if size_m.max() < MAX_SIZE_ON_PEDESTAL_M:
        pedestal_height_m = EYE_HEIGHT_M - max(0.7 * size_m[1], 0.45 * size_m.max())

    def compute_pose(heading: float) -> Matrix:
        """Returns world-from-local, at the least distance that keeps all `points` in the first view."""
        pose = create_look_pose((0, pedestal_height_m, 0), -heading)
        from_eye = points @ pose[:3, :3].T + (0, pedestal_height_m - EYE_HEIGHT_M, 0)
        min_depths = (np.abs(from_eye[:, :2]) / _FRAME_TANGENTS).max(axis=1).clip(_MIN_DISTANCE_M)
        pose[2, 3] = -(from_eye[:, 2] + min_depths).max()
        return pose

    def score_heading(heading: float) -> float:
        """Counts the visible front faces: a diorama's outer wall or the back of a sign shows few."""
        surfaces_from_eye = np.linalg.inv(compute_pose(heading) @ local_from_surfaces) @ create_look_pose(
            (0, EYE_HEIGHT_M, 0)
        )
        triangle_indices, is_front_facing = rasterise_view(surfaces, surfaces_from_eye)
        return _HEADING_WEIGHTS[heading] * len(np.unique(triangle_indices[is_front_facing]))

    if heading_deg is None:
        heading_deg = max(_HEADING_WEIGHTS, key=score_heading)
    pose = compute_pose(heading_deg)
    radius_m = float(np.linalg.norm(points[:, ::2], axis=1).max())
    ground = _build_ground(pose[2, 3], radius_m, pedestal_height_m)
    return Framing(pose @ local_from_surfaces, scale, heading_deg, ground)


def _choose_scale(surfaces: Surfaces) -> float:
    size = np.ptp(surfaces.subject_bounds, axis=0)
    has_own_ground = (surfaces.max_corner - surfaces.min_corner).max() > 2 * size.max()
    if MIN_TRUE_SIZE_M <= size.max() <= (MAX_TRUE_SIZE_ON_OWN_GROUND_M if has_own_ground else MAX_TRUE_SIZE_M):
        return 1.0
    return float(1 / (size / FITTED_SIZE_M).max())


def _build_ground(centre_z: float, model_radius_m: float, pedestal_height_m: float) -> SceneObject:
    """Returns a disc that reaches the horizon, with a cylindrical pedestal if `pedestal_height_m` is positive."""
    radius_m = max(_GROUND_RADIUS_M, 2 * abs(centre_z))
    meshes = [_revolve_profile(np.array([[(radius_m, 0), (0, 0)]]), _GROUND_MATERIAL)]
    if pedestal_height_m > 0:
        rim = (1.1 * model_radius_m, pedestal_height_m)
        profile = np.array([[(rim[0], 0), rim], [rim, (0, pedestal_height_m)]])
        meshes.append(_revolve_profile(profile, _PEDESTAL_MATERIAL))
    return SceneObject(GROUND_NAME, create_look_pose((0, -_GROUND_OFFSET_M, centre_z)), tuple(meshes))


def _revolve_profile(segments: NDArray, material: Material) -> Mesh:
    """Revolves (n, 2, 2) line `segments` of (radius, height) about Y. A segment that rises faces outwards."""
    angles = np.linspace(0, 2 * np.pi, _SEGMENT_COUNT + 1)
    radial = np.column_stack([np.sin(angles), np.zeros_like(angles), np.cos(angles)])
    bases = np.stack([radial, np.broadcast_to((0, 1, 0), radial.shape)], axis=1)
    directions = segments[:, 1] - segments[:, 0]
    profile_normals = directions[:, ::-1] * (1, -1) / np.linalg.norm(directions, axis=1, keepdims=True)
    positions, normals = (
        np.einsum("pi,aij->paj", values, bases).reshape(-1, 3).astype(np.float32)
        for values in (segments.reshape(-1, 2), profile_normals.repeat(2, axis=0))
    )
    row_length = len(angles)
    quads = 2 * row_length * np.arange(len(segments))[:, None] + np.arange(_SEGMENT_COUNT)
    triangles = (quads.reshape(-1, 1) + np.array([0, 1, row_length, 1, row_length + 1, row_length])).reshape(-1, 3)
    uvs = np.zeros((len(positions), 4), np.float32)
    return Mesh(positions, normals, uvs, np.ones_like(uvs), triangles.astype(np.uint32), material)
