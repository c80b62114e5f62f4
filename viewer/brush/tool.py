"""The brush tool: casts a ray into the scene on the GPU, and adds dabs at the hit point."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.brush.dab_grid import MAX_DAB_RADIUS_M, SKY_RADIUS_M
from viewer.brush.strokes import Strokes, StyleReference
from viewer.core.frame import MAX_TRANSFORM_GROUPS, SceneSnapshot
from viewer.core.geometry import Eye, Fov, Ray, Size, create_facing_pose
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.gl.readback import Readback
from viewer.render.gbuffer import GBuffer
from viewer.render.mesh_source import MeshSource
from viewer.render.multisample_target import MultisampleTarget
from viewer.scene.data import SKINNED_TRANSFORM, SKY, Scene
from viewer.scene.equirect import VIEWPOINT

_CENTRE_PX = 15
_PROBE_SIZE = Size(2 * _CENTRE_PX + 1, 2 * _CENTRE_PX + 1)
_SLOPE_SAMPLE_OFFSET_PX = 10  # from the probe's centre
_MAX_SLOPE_EXTENSION_RADII = 16.0
_MAX_PENDING_PROBES = 4
_MAX_DEPTH_CURVATURE = 0.01  # relative second difference of inverse depth; more is a silhouette
_HAND_RAY_SETBACK_M = 0.15  # a hand's ray starts at the wrist, so that a fingertip inside a wall still paints it
_DAB_SPACING_RADII = 0.5
# Successive hits are joined if their distance is within this multiple of the ray's sweep, as on a sloping surface.
_MAX_JOIN_SLOPE = 3.0
_MAX_JOIN_RADII = 60.0


class BrushHit(NamedTuple):
    """The intersection of the brush's ray with the scene."""

    distance_m: float  # along the ray
    radius_m: float


class _Probe(NamedTuple):
    ray: Ray
    eye: Eye  # its field of view equals the brush's angular diameter
    setback_m: float
    snapshot: SceneSnapshot
    scene: Scene
    style: StyleReference | None  # None while the brush is hovering
    readback: Readback
    rest_readback: Readback | None  # each pixel's rest-space position, if the scene has animated meshes


class _Dab(NamedTuple):
    style: StyleReference
    transform_index: int
    skin_group: int
    point: NDArray  # in the rest space of its transform group
    ray: Ray
    distance_m: float


class Brush(ResourceScope):
    """Picks by rasterising a small view along the ray, so alpha masks, backdrops and the sky behave as displayed."""

    def __init__(self) -> None:
        self._samples = self.own(MultisampleTarget(_PROBE_SIZE))
        self._image = GBuffer.allocate(self, _PROBE_SIZE)
        self._rest_points = self.own(Texture(_PROBE_SIZE, GL.GL_RGBA32F))
        self._free_readbacks = [self.own(Readback(16 * math.prod(_PROBE_SIZE))) for _ in range(2 * _MAX_PENDING_PROBES)]
        self._probes: deque[_Probe] = deque()
        self._last_dab: _Dab | None = None
        self.hit: BrushHit | None = None

    def cast_ray(
        self, source: MeshSource, snapshot: SceneSnapshot, ray: Ray, style: StyleReference | None, radius_deg: float
    ) -> None:
        """Starts an asynchronous pick, which `apply_hits` completes. `ray` is in world space."""
        if len(self._probes) >= _MAX_PENDING_PROBES:
            return
        is_hand_ray = all(math.dist(ray.origin, eye.pose[:3, 3]) > 1e-4 for eye in snapshot.eyes)
        setback_m = _HAND_RAY_SETBACK_M if is_hand_ray else 0.0
        tangent = math.tan(math.radians(radius_deg))
        pose = create_facing_pose(ray.get_point(-setback_m), ray.direction)
        eye = Eye(pose, Fov(-tangent, tangent, -tangent, tangent))
        source.draw_depth_and_id(self._samples, replace(snapshot, eyes=(eye,), grips=(None, None)), self._image)
        rest_readback = None
        if source.skinning:
            source.skinning.compute_moved_points(self._image.depth_id, eye, snapshot.time_s, None, self._rest_points)
            rest_readback = self._free_readbacks.pop()
            rest_readback.start_copy(self._rest_points, _PROBE_SIZE)
        readback = self._free_readbacks.pop()
        readback.start_copy(self._image.depth_id, _PROBE_SIZE)
        self._probes.append(_Probe(ray, eye, setback_m, snapshot, source.scene, style, readback, rest_readback))

    def apply_hits(self, strokes: Strokes, wait: bool) -> bool:
        """Processes the completed picks, which without `wait` are a frame late. Returns whether any dab was added."""
        previous_dab_count = strokes.grid.dab_count
        while self._probes and self._probes[0].readback.is_complete(wait):
            probe = self._probes.popleft()
            for readback in (probe.readback, probe.rest_readback):
                if readback and readback.is_complete(wait=True):
                    self._free_readbacks.append(readback)
            self._apply_hit(strokes, probe, *probe.readback.pixels[_CENTRE_PX, _CENTRE_PX].tolist())
        return strokes.grid.dab_count > previous_dab_count

    def finish_painting(self, strokes: Strokes) -> None:
        self.apply_hits(strokes, wait=True)
        strokes.end_stroke()
        self._last_dab = self.hit = None

    def _apply_hit(self, strokes: Strokes, probe: _Probe, inverse_depth: float, surface_id: float) -> None:
        ray = probe.ray
        snapshot = probe.snapshot
        is_sky = surface_id == 0  # also 360° media
        is_skinned = surface_id < 0
        transform_index = SKINNED_TRANSFORM if is_skinned else int(surface_id) % MAX_TRANSFORM_GROUPS
        distance_m = 1 / inverse_depth - probe.setback_m if inverse_depth else SKY_RADIUS_M
        world_point = ray.get_point(distance_m)
        eye_distance_m = math.dist(world_point, snapshot.eyes[0].pose[:3, 3])
        radius_m = min(eye_distance_m * probe.eye.fov.right, MAX_DAB_RADIUS_M)
        self.hit = BrushHit(min(distance_m, SKY_RADIUS_M) if is_sky else distance_m, radius_m)
        if is_sky:  # shaders/style_mask.comp uses the same projection
            direction = world_point - VIEWPOINT if inverse_depth else ray.direction
            world_point = SKY_RADIUS_M * direction / math.hypot(*direction)
            distance_m = SKY_RADIUS_M
            radius_m = min(SKY_RADIUS_M * probe.eye.fov.right, MAX_DAB_RADIUS_M)
        if probe.style is None or (self._last_dab and self._last_dab.style != probe.style):
            strokes.end_stroke()
            self._last_dab = None
        if probe.style is None:
            return

        rest_points = probe.rest_readback if is_skinned else None
        if rest_points:
            point = rest_points.pixels[_CENTRE_PX, _CENTRE_PX, :3].astype(float)
        else:
            point = _to_rest_space(world_point, snapshot, transform_index)
        object_id = int(probe.scene.get_object_ids(np.array([surface_id]))[0])
        skin_group = int(strokes.skin_groups[object_id])
        normal = np.zeros(3) if object_id == SKY else _estimate_dab_normal(probe, rest_points, transform_index)
        start = point
        last_dab = self._last_dab
        if last_dab and (last_dab.transform_index, last_dab.skin_group) == (transform_index, skin_group):
            gap_m = math.dist(last_dab.point, point)
            if gap_m < _DAB_SPACING_RADII * radius_m:
                return
            min_distance_m = max(min(distance_m, last_dab.distance_m), 0.0)
            sweep_m = math.dist(ray.get_point(min_distance_m), last_dab.ray.get_point(min_distance_m))
            if gap_m < min(_MAX_JOIN_SLOPE * sweep_m + radius_m, _MAX_JOIN_RADII * radius_m):
                start = last_dab.point
        strokes.add_segment(probe.style, object_id, start, point, radius_m, normal)
        if not (is_sky or is_skinned):
            for end in _find_slope_endpoints(probe):
                length_m = math.dist(end, world_point)
                if length_m > 1.2 * radius_m:
                    offset = _to_rest_space(end, snapshot, transform_index) - point
                    offset *= min(_MAX_SLOPE_EXTENSION_RADII * radius_m / length_m, 1)
                    strokes.add_segment(probe.style, object_id, point, point + offset, 0.8 * radius_m, normal)
        self._last_dab = _Dab(probe.style, transform_index, skin_group, point, ray, distance_m)


def _to_rest_space(world_point: NDArray, snapshot: SceneSnapshot, transform_index: int) -> NDArray:
    world_from_rest = snapshot.group_transforms[transform_index]
    return (world_point - world_from_rest[:3, 3]) @ world_from_rest[:3, :3]


def _estimate_dab_normal(probe: _Probe, rest_points: Readback | None, transform_index: int) -> NDArray:
    """The rest-space direction that the painted side faces, or zero if it is unknown.

    On a rigid object it bisects the surface normal and the direction to the brush. A dab on a floor then also excludes
    the far side of an adjacent wall. `rest_points` is given for an animated mesh.
    """
    rows = _CENTRE_PX + np.array([0, 0, 0, 1, -1])  # the centre, then right, left, up and down
    columns = _CENTRE_PX + np.array([0, 1, -1, 0, 0])
    inverse_depths, surface_ids = probe.readback.pixels[rows, columns].T.astype(float)
    curvatures = inverse_depths[1::2] + inverse_depths[2::2] - 2 * inverse_depths[0]
    is_continuous = np.abs(curvatures).max() < _MAX_DEPTH_CURVATURE * inverse_depths.min()
    if rest_points:
        if not is_continuous or np.ptp(probe.scene.get_object_ids(surface_ids)):
            return np.zeros(3)
        return _compute_normal(rest_points.pixels[rows, columns, :3].astype(float))
    direction = -probe.ray.direction
    if is_continuous:
        uvs = (np.column_stack([columns, rows]) + 0.5) / _PROBE_SIZE.width
        points = np.column_stack([uvs, np.ones(5), inverse_depths]) @ probe.eye.get_space_from_image().T
        direction = direction + _compute_normal(points[:, :3] / points[:, 3:])
    return direction / np.linalg.norm(direction) @ probe.snapshot.group_transforms[transform_index, :3, :3]


def _compute_normal(points: NDArray) -> NDArray:
    """The unit normal, facing the viewer, from a pixel's point and its right, left, upper and lower neighbours."""
    normal = np.cross(points[1] - points[2], points[3] - points[4])
    return normal / max(math.hypot(*normal), 1e-30)


def _find_slope_endpoints(probe: _Probe) -> Iterator[NDArray]:
    """Yields a world point for each of the probe's four directions in which the surface is a sloping plane.

    At a grazing angle, as on a floor, a spherical dab covers little of the brush cursor. It is extended to each point.
    """
    steps = 0, _SLOPE_SAMPLE_OFFSET_PX // 2, _SLOPE_SAMPLE_OFFSET_PX
    for right, up in ((1, 0), (0, 1), (-1, 0), (0, -1)):
        pixels = [(_CENTRE_PX + up * step, _CENTRE_PX + right * step) for step in steps]
        centre, halfway, outer = (float(probe.readback.pixels[pixel][0]) for pixel in pixels)  # inverse depths
        if min(centre, outer) > 0 and abs(centre - 2 * halfway + outer) < 0.1 * abs(centre - outer):
            v, u = ((coordinate + 0.5) / _PROBE_SIZE.width for coordinate in pixels[-1])
            yield (probe.eye.get_space_from_image() @ (u, v, 1, outer))[:3] / outer
