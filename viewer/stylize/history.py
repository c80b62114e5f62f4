"""The history buffers of a style, one for each eye, and the uniforms with which shaders sample them.

Skinned meshes have a second pair of buffers and are omitted from the first, so they cause no disocclusion.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from viewer.core.frame import LEFT, MAX_STEREO_HISTORIES, MAX_TRANSFORM_GROUPS, RIGHT, SceneSnapshot
from viewer.core.geometry import Eye, Matrix
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer
from viewer.render.history_layout import HISTORY_LAYOUT
from viewer.render.view_source import HistoryKey, LayerKind, Motion, MotionKind
from viewer.scene.data import SKINNED_TRANSFORM
from viewer.stylize.lens_warp import compute_source_focal_px, warp_fov
from viewer.stylize.pose_predictor import estimate_object_motion_m
from viewer.stylize.targets import StyleResult, StyleTargets

EDGE_SHARPENING_GAIN = 2.05  # the relative increase in a strong edge's gradient, in the eye image


@dataclass(eq=False)
class HistoryBuffer:
    """One eye's accumulated stylized colour, with the matrices that reproject a surface into it."""

    result: StyleResult
    image_from_rest: Matrix  # by transform index
    sequence_index: int  # the count of this eye's earlier buffers since the last restart
    fade: tuple[float, float] | None  # start time and duration in seconds; None once the cross-fade is complete
    fade_evaluated_s: float | None = None

    @cached_property
    def lens(self) -> Matrix:
        """Its element of `history_lenses` in `HISTORY_LAYOUT`."""
        snapshot = self.result.snapshot
        planar_low, planar_high = np.reshape(snapshot.eyes[0].fov, (2, 2)).T
        low, high = np.reshape(warp_fov(snapshot.eyes[0].fov, snapshot.lens_warp), (2, 2)).T
        return np.column_stack([planar_high - planar_low, planar_low, 1 / (high - low), low / (low - high)])


StereoBuffers = Sequence[HistoryBuffer]  # the left eye's and the right eye's


@dataclass(eq=False)
class StereoHistory:
    """One style's history buffers."""

    displayed: dict[HistoryKey, HistoryBuffer] = field(default_factory=dict)  # complete, or empty
    # The buffers since a restart; None once they are complete.
    pending: dict[HistoryKey, HistoryBuffer] | None = field(default_factory=dict)
    outdated_keys: set[HistoryKey] = field(default_factory=set)  # each is replaced by its next result, without a fade

    @property
    def buffers(self) -> list[HistoryBuffer]:
        return [*self.displayed.values(), *(self.pending or {}).values()]

    @property
    def targets(self) -> StyleTargets:
        return self.displayed[HistoryKey(LEFT)].result.targets

    def get_stereo_buffers(self, kind: LayerKind = LayerKind.SCENE) -> StereoBuffers:
        """Returns the displayed buffers of `kind`, or the scene's if skinned meshes have no separate buffers."""
        if (LEFT, kind) not in self.displayed:
            kind = LayerKind.SCENE
        return self.displayed[HistoryKey(LEFT, kind)], self.displayed[HistoryKey(RIGHT, kind)]

    def get_previous_buffer(self, key: HistoryKey) -> HistoryBuffer | None:
        """Returns the buffer from which the next result for `key` fades in, if any."""
        return self.displayed[key] if self.pending is None and key not in self.outdated_keys else None

    def restart_accumulation(self) -> None:
        """The next buffers replace the displayed ones all at once, without a fade."""
        self.pending = {}

    def add_buffer(self, buffer: HistoryBuffer, keys: Sequence[HistoryKey]) -> None:
        """`keys` are those of a complete history."""
        self.outdated_keys.discard(buffer.result.key)
        if self.pending is None:
            self.displayed[buffer.result.key] = buffer
            return
        self.pending[buffer.result.key] = buffer
        if len(self.pending) == len(keys):
            self.displayed = {key: self.pending[key] for key in keys}
            self.pending = None


class HistoryUniforms(ResourceScope):
    """Fills the uniform block with which shaders/sample_history.glsl reprojects a view into history buffers."""

    def __init__(self) -> None:
        self._block = np.zeros(1, HISTORY_LAYOUT.dtype)
        self._buffer = self.own(Buffer(self._block))
        self._counts = self.own(Buffer(np.zeros(2, np.uint32)))
        self.is_counting = False
        self.writes: Resources = {"Counts": self._counts}

    def take_counts(self) -> tuple[int, int]:
        """Returns and resets the numbers of hole-filled and of unstyled pixels, counted while `is_counting`."""
        filled_count, unstyled_count = self._counts.read_data(np.uint32).tolist()
        self._counts.write_data(np.zeros(2, np.uint32))
        return filled_count, unstyled_count

    def upload_view(
        self,
        styles: Mapping[int, tuple[StereoBuffers, StereoBuffers]],
        eye_index: int,
        view: Eye,
        snapshot: SceneSnapshot,
        eye_positions: Sequence[Matrix],
        motion: Motion,
    ) -> Resources:
        """Uploads the matrices that reproject `view` into each history buffer, and returns what the pass must read.

        `styles` has each style's buffers for rigid and for skinned surfaces, by its index in the shader. They all
        share one set of targets. `eye_positions` are in world space, in metres.
        """
        block = self._block[0]
        world_from_view = view.get_space_from_image()
        rest_from_image = snapshot.rest_from_world @ world_from_view
        positions = [position.tolist() for position in eye_positions]
        matrices = block["history_from_image"].reshape(MAX_STEREO_HISTORIES, MAX_TRANSFORM_GROUPS, 2, 3, 4)
        transform_count = len(snapshot.group_transforms)
        for index, (rigid_buffers, skinned_buffers) in styles.items():
            rows = slice(2 * index, 2 * index + 2)
            block["history_params"][rows] = _get_params(rigid_buffers, snapshot, positions)
            block["history_lenses"][rows] = [buffer.lens for buffer in rigid_buffers]
            for eye, buffer in enumerate(rigid_buffers):
                matrices[index, :transform_count, eye] = buffer.image_from_rest[:, :3] @ rest_from_image
            if motion.kind is MotionKind.NONE:
                continue
            block["skinned_history_params"][rows] = _get_params(skinned_buffers, snapshot, positions)
            block["skinned_history_lenses"][rows] = [buffer.lens for buffer in skinned_buffers]
            block["motion_slots"][index, :2] = [
                motion.earlier_slots[buffer.result.snapshot] for buffer in skinned_buffers
            ]
            if motion.kind is MotionKind.SKINNED:
                for eye, buffer in enumerate(skinned_buffers):
                    history_from_rest = buffer.image_from_rest[SKINNED_TRANSFORM, :3]
                    matrices[index, SKINNED_TRANSFORM, eye] = history_from_rest @ rest_from_image[SKINNED_TRANSFORM]
        if motion.kind is not MotionKind.NONE:
            block["world_from_view"] = world_from_view
            block["view_from_world"] = view.image_from_space
        result = skinned_buffers[-1].result
        block["history_size"] = result.targets.size
        block["history_lens_warp"] = result.snapshot.lens_warp
        block["current_eye"] = eye_index
        block["is_stabilised"] = result.is_stabilised
        block["is_counting"] = self.is_counting
        block["pose_slot"] = motion.current_slot
        block["motion_kind"] = motion.kind
        self._buffer.write_data(self._block)
        return {
            "History": self._buffer,
            "current_colour": result.targets.current_colour,
            "local_colour_range": result.targets.local_colour_range,
            "occluder_depth": result.targets.occluder_depth,
            "flow_field": motion.flow_field,
            **motion.skinning_reads,
        }


def _get_params(
    buffers: StereoBuffers, snapshot: SceneSnapshot, eye_positions: list[list[float]]
) -> list[tuple[float, ...]]:
    """The `history_params` of `HISTORY_LAYOUT` for the left and the right buffer."""
    params: list[tuple[float, ...]] = []
    for eye_index, buffer in enumerate(buffers):
        result = buffer.result
        (view,) = result.snapshot.eyes
        focal_px = compute_source_focal_px(result.snapshot, result.targets.size)
        view_position = view.pose[:3, 3].tolist()
        object_motion_m = 0.0
        if not snapshot.has_skinned_meshes:
            object_motion_m = estimate_object_motion_m(result.snapshot.group_transforms, snapshot.group_transforms)
        parallax = [focal_px * (math.dist(view_position, position) + object_motion_m) for position in eye_positions]
        sharpening_gain = EDGE_SHARPENING_GAIN if result.used_history else 0.0
        params.append((result.slot, parallax[eye_index], max(parallax), sharpening_gain))
    return params
