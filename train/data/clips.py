"""Renders short head movements in many scenes, preprocessed as in the viewer, with ground-truth depth."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL
from scipy import ndimage

from train.data.procedural_scenes import generate_scene
from train.settings import GREY, STORED_GRAIN
from viewer.core.frame import MAX_TRANSFORM_GROUPS, SceneSnapshot
from viewer.core.geometry import Eye, Fov, Matrix, Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.gl.headless import create_headless_context
from viewer.gl.objects import Buffer, Texture
from viewer.inference.tensor_layout import TensorFormat
from viewer.render.eye_pass import EyePass
from viewer.render.gbuffer import GBuffer
from viewer.render.view_source import NO_MOTION
from viewer.scene.data import Scene
from viewer.scene.load import load_scene
from viewer.stylize.scale_pass import NET_PIXELS_PER_DEGREE, ScalePass, ScalePassOptions, allocate_local_mean_texture

CLIPS_PER_SCENE = 14
TEST_ROOM_FRACTION = 0.2
VIEW_INTERVAL_S = 0.09  # between consecutive views; matches the interval between an eye's inference results
# As in shaders/reproject_history.comp, confidence falls over this range of relative scale change between views.
SCALE_CHANGE_RANGE = 0.01, 0.05
SCALED_CONFIDENCE = 0.5
WALKING_FRACTION = 0.6  # of the clips
_WALKING_M_PER_S = 1.4
_MAX_STEP_FRACTION = 0.08  # of the distance to the target
_OUTLINE_PX = 3
_FOCAL_PX = math.degrees(NET_PIXELS_PER_DEGREE)


@dataclass(frozen=True, eq=False)
class Clip:
    """Consecutive views of one target point. Each is (side, side), top row first."""

    images: NDArray[np.uint8]  # RGB with shape cues, and grain in a fourth channel so that training can vary each
    inverse_depth: NDArray[np.float16]
    transform_indices: NDArray[np.uint8]
    rest_from_image: Matrix  # indexed by view and transform group

    def compute_anchored_positions(self, view_index: int) -> NDArray[np.float32]:
        """Returns each pixel's (x, y) in the middle view, which is the same for a surface point in every view."""
        side = self.images.shape[1]
        middle_index = len(self.images) // 2
        if view_index == middle_index:
            return np.indices((side, side), np.float32).T + np.float32(0.5)
        points = self._reproject_pixels(view_index, middle_index)
        return (points[..., :2] / points[..., 2:3] * (side, -side) + (0, side)).astype(np.float32)

    def _reproject_pixels(self, view_index: int, other_index: int) -> NDArray[np.float32]:
        """Returns for each pixel of `view_index` its homogeneous (u, v, 1, inverse depth) in `other_index`."""
        inverse_depth = self.inverse_depth[view_index].astype(np.float32)
        transform_indices = self.transform_indices[view_index]
        side = len(inverse_depth)
        u = (np.arange(side, dtype=np.float32) + 0.5) / side
        points = np.stack(np.broadcast_arrays(u, 1 - u[:, None], np.float32(1), inverse_depth), -1)
        other_from_view = self._get_other_from_view(view_index, other_index)
        reprojected = points @ other_from_view[0].T
        for transform_index in np.unique(transform_indices[transform_indices > 0]):
            mask = transform_indices == transform_index
            reprojected[mask] = points[mask] @ other_from_view[transform_index].T
        reprojected[..., 2] = np.maximum(reprojected[..., 2], 1e-3)
        return reprojected

    def compute_flow(self, view_index: int, previous_index: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Returns (flow, confidence) from `view_index` to `previous_index`.

        `flow` is each pixel's position in the previous view, in grid_sample coordinates. `confidence` is 0 where its
        surface was hidden there, by an object or its outline, and is reduced where its scale has changed.
        """
        side = self.images.shape[1]
        reprojected = self._reproject_pixels(view_index, previous_index)
        depth_ratio = reprojected[..., 2].copy()
        reprojected /= depth_ratio[..., None]
        flow = reprojected[..., :2] * np.array([2, -2], np.float32) + np.array([-1, 1], np.float32)
        columns, rows = np.moveaxis((flow + 1) * side / 2, -1, 0).astype(int).clip(0, side - 1)
        # As in the viewer, a nearer surface occludes a point only if their parallax exceeds about a pixel.
        dilated_inverse_depth = ndimage.maximum_filter(
            self.inverse_depth[previous_index].astype(np.float32), 2 * _OUTLINE_PX + 1
        )
        translation = self._get_other_from_view(view_index, previous_index)[0, :3, 3]
        baseline = np.hypot(*(translation[:2] - 0.5 * translation[2]))
        parallax_px = (dilated_inverse_depth[rows, columns] - reprojected[..., 3]) * side * baseline
        is_same_group = self.transform_indices[previous_index][rows, columns] == self.transform_indices[view_index]
        is_visible = (np.abs(flow) < 1).all(-1) & (parallax_px < 1.4) & is_same_group
        scale_change = np.abs(translation[2] * self.inverse_depth[view_index].astype(np.float32) / depth_ratio)
        return flow, (is_visible * np.interp(scale_change, SCALE_CHANGE_RANGE, (1, SCALED_CONFIDENCE))).astype(
            np.float32
        )

    def _get_other_from_view(self, view_index: int, other_index: int) -> NDArray[np.float32]:
        return (np.linalg.inv(self.rest_from_image[other_index]) @ self.rest_from_image[view_index]).astype(np.float32)


def render_clips(clip_count: int, view_count: int, side: int, seed: int) -> list[Clip]:
    """Renders TEST_ROOM_FRACTION of the clips in `test_room`, and the rest in procedural scenes."""
    rng = np.random.default_rng(seed)
    test_room_clip_count = math.ceil(TEST_ROOM_FRACTION * clip_count)
    with create_headless_context(), _ClipRenderer(side) as renderer:
        clips = renderer.render_scene_clips(load_scene("test_room"), test_room_clip_count, view_count, rng)
        while len(clips) < clip_count:
            scene = generate_scene(len(clips) // CLIPS_PER_SCENE, rng)
            clips += renderer.render_scene_clips(scene, min(CLIPS_PER_SCENE, clip_count - len(clips)), view_count, rng)
    return clips


class _ClipRenderer(ResourceScope):
    def __init__(self, side: int) -> None:
        self._size = size = Size(side, side)
        self._scale_pass = self.own(ScalePass())
        self._local_mean = self.own(allocate_local_mean_texture(size))
        self._gbuffer = GBuffer.allocate(self, size)
        self._tensor = self.own(Buffer(4 * 3 * side**2))
        self._grey_gbuffer = GBuffer(self.own(Texture(size, GL.GL_RGBA8)), self._gbuffer.depth_id)
        self._grey_gbuffer.colour.write_pixels(np.full((*size, 4), GREY))

    def render_scene_clips(
        self, scene: Scene, clip_count: int, view_count: int, rng: np.random.Generator
    ) -> list[Clip]:
        with EyePass(scene, self._size) as eye_pass:
            return [
                self._render_clip(eye_pass, _sample_snapshots(scene, view_count, self._size.width, rng), rng)
                for _ in range(clip_count)
            ]

    def _render_clip(self, eye_pass: EyePass, snapshots: list[SceneSnapshot], rng: np.random.Generator) -> Clip:
        options = ScalePassOptions(shape_cues=float(rng.random() < 0.9))
        view_records = []
        for snapshot in snapshots:
            eye_pass.draw_eyes([self._gbuffer], snapshot)
            planes = [
                *self._run_scale_pass(self._gbuffer, snapshot, options),
                self._run_scale_pass(self._grey_gbuffer, snapshot, ScalePassOptions(STORED_GRAIN))[0],
            ]
            inverse_depth, surface_ids = np.moveaxis(self._gbuffer.depth_id.read_pixels(), -1, 0)
            rest_from_image = snapshot.rest_from_world @ snapshot.eyes[0].get_space_from_image()
            image = np.stack(planes, -1).round().astype(np.uint8)
            transform_indices = (surface_ids % MAX_TRANSFORM_GROUPS).astype(np.uint8)
            view_records.append((image, inverse_depth.astype(np.float16), transform_indices, rest_from_image))
        return Clip(*map(np.stack, zip(*view_records, strict=True)))

    def _run_scale_pass(
        self, gbuffer: GBuffer, snapshot: SceneSnapshot, options: ScalePassOptions
    ) -> NDArray[np.float32]:
        self._scale_pass.write_tensor(
            gbuffer, snapshot, NO_MOTION, options, self._tensor, TensorFormat(self._size), self._local_mean
        )
        return self._tensor.read_data(np.float32).reshape(3, *self._size)


def _sample_snapshots(scene: Scene, view_count: int, side: int, rng: np.random.Generator) -> list[SceneSnapshot]:
    """Samples the path of a head that sways, walks and turns.

    Each snapshot's field of view is `side` pixels around one target point, at the net's resolution.
    """
    head_position = rng.uniform((-1.0, 1.1, -1.0), (1.0, 1.9, 1.0))
    objects = [scene_object for scene_object in scene.objects if scene_object.meshes]
    target_object = objects[rng.integers(len(objects))]
    vertices = target_object.meshes[0].positions
    target = (target_object.rest_from_object @ [*vertices[rng.integers(len(vertices))], 1])[:3]
    if rng.random() < 0.25 or math.dist(target, head_position) < 0.5:  # often a plain wall, the floor or the sky
        target = head_position + 3 * create_look_pose((0, 0, 0), rng.uniform(-180, 180), rng.normal(0, 30))[:3, 2]
    distance_m = math.dist(target, head_position)
    target = target + rng.normal(0, 0.06 * distance_m, 3)
    step_m = rng.normal(0, 1, 3) * (1, 0.2, 1) * rng.uniform(0, 0.025)
    if rng.random() < WALKING_FRACTION:  # mostly towards the target, which magnifies the strokes
        x, _, z = target - head_position
        heading = math.atan2(x, z) + rng.normal(0, 0.8)
        length_m = min(rng.uniform(0.6, 1.3) * _WALKING_M_PER_S * VIEW_INTERVAL_S, _MAX_STEP_FRACTION * distance_m)
        step_m = length_m * np.array([math.sin(heading), 0, math.cos(heading)])
    off_axis_deg = rng.normal(0, (12, 9)).clip(-25, 25)
    turn_deg = rng.normal(0, (2.2, 0.8))
    start_s = rng.uniform(0, 60)
    fov_span = side / _FOCAL_PX
    snapshots = []
    for view_offset in np.arange(view_count) - view_count // 2:
        x, y, z = target - (position := head_position + view_offset * step_m)
        yaw_pitch_deg = (
            np.degrees([math.atan2(-x, -z), math.atan2(y, math.hypot(x, z))]) + off_axis_deg + view_offset * turn_deg
        )
        pose = create_look_pose(position.tolist(), *yaw_pitch_deg)
        view_x, view_y, view_z, _ = np.linalg.inv(pose) @ [*target, 1]
        left, bottom = np.array([view_x, view_y]) / -view_z - fov_span / 2 + rng.uniform(-2, 2, 2) / _FOCAL_PX
        eye = Eye(pose, Fov(left, left + fov_span, bottom, bottom + fov_span))
        snapshots.append(
            SceneSnapshot(
                0.0, (eye,), scene.compute_group_transforms(start_s + view_offset * VIEW_INTERVAL_S, (None, None))
            )
        )
    return snapshots
