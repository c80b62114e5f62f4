"""Decides which slices of the eyes' unstyled splat views each frame draws. It makes no GL calls."""

import math
from typing import NamedTuple

import numpy as np

from viewer.core.frame import LEFT, RIGHT, SCRIPT_HZ, SceneSnapshot
from viewer.core.geometry import Eye, Fov, Matrix, compute_rotation_deg, compute_translation_m

SLICE_COUNT = 6  # frames for one view
FOV_MARGIN = 0.08  # a fraction of the eye's view, on every side
# A view is current within these distances of the eye's pose.
_CURRENT_DEG = 1.5
_CURRENT_M = 0.005
# A larger change from one frame to the next is a jump.
_JUMP_DEG = 20.0
_JUMP_M = 0.5
_MAX_PREDICTION_DEG = 30.0
_MAX_PREDICTION_M = 0.15
_MAX_FRAME_GAP_S = 0.25


class ViewSlice(NamedTuple):
    eye_index: int
    view: Eye
    start_fraction: float  # of the view's cost
    stop_fraction: float


class SplatViewSchedule:
    """The eyes take turns. While the head is stationary, nothing is drawn."""

    def __init__(self) -> None:
        self._views: dict[int, Eye] = {}  # the finished ones, by eye
        self._last_slice: ViewSlice | None = None
        self._previous: SceneSnapshot | None = None

    def plan_frame(self, snapshot: SceneSnapshot, use_script_clock: bool) -> list[ViewSlice]:
        """With `use_script_clock`, a long frame gets as many slices as its duration has frames at 90 Hz."""
        previous = self._previous
        self._previous = snapshot
        interval_s = snapshot.time_s - previous.time_s if previous else math.inf
        if not previous or not _is_near(previous.eyes[LEFT].pose, snapshot.eyes[LEFT].pose, _JUMP_DEG, _JUMP_M):
            return self._plan_both_views(snapshot)
        frame_count = max(round(interval_s * SCRIPT_HZ), 1) if use_script_clock else 1
        if interval_s > _MAX_FRAME_GAP_S or frame_count >= SLICE_COUNT:
            is_current = all(self._is_current(snapshot, eye_index) for eye_index in (LEFT, RIGHT))
            self._last_slice = None
            return [] if is_current else self._plan_both_views(snapshot)
        last_slice = self._last_slice
        if last_slice and last_slice.stop_fraction < 1:
            eye_index, view, _, start_fraction = last_slice
        else:
            turns = (RIGHT, LEFT) if last_slice and last_slice.eye_index == LEFT else (LEFT, RIGHT)
            if not (outdated := [eye_index for eye_index in turns if not self._is_current(snapshot, eye_index)]):
                return []
            eye_index = outdated[0]
            # It is displayed from one view's duration ahead, for that of two.
            lead_count = 1.5 * SLICE_COUNT / frame_count
            view = _add_margin(_predict_view(previous.eyes[eye_index], snapshot.eyes[eye_index], lead_count))
            start_fraction = 0.0
        stop_fraction = min((round(start_fraction * SLICE_COUNT) + frame_count) / SLICE_COUNT, 1.0)
        self._last_slice = ViewSlice(eye_index, view, start_fraction, stop_fraction)
        if stop_fraction == 1:
            self._views[eye_index] = view
        return [self._last_slice]

    def find_nearest_view(self, eye: Eye) -> int:
        """Returns the index of the finished view with the least parallax from `eye`."""
        return min(self._views, key=lambda eye_index: compute_translation_m(self._views[eye_index].pose, eye.pose))

    def _plan_both_views(self, snapshot: SceneSnapshot) -> list[ViewSlice]:
        """A late frame goes unnoticed right after a jump, but a missing view does not."""
        self._last_slice = None
        self._views = {eye_index: _add_margin(eye) for eye_index, eye in enumerate(snapshot.eyes)}
        return [ViewSlice(eye_index, view, 0.0, 1.0) for eye_index, view in self._views.items()]

    def _is_current(self, snapshot: SceneSnapshot, eye_index: int) -> bool:
        return _is_near(self._views[eye_index].pose, snapshot.eyes[eye_index].pose, _CURRENT_DEG, _CURRENT_M)


def _is_near(first: Matrix, second: Matrix, angle_deg: float, distance_m: float) -> bool:
    return compute_rotation_deg(first, second) < angle_deg and compute_translation_m(first, second) < distance_m


def _add_margin(eye: Eye) -> Eye:
    left, right, bottom, top = eye.fov
    x_margin = FOV_MARGIN * (right - left)
    y_margin = FOV_MARGIN * (top - bottom)
    return Eye(eye.pose, Fov(left - x_margin, right + x_margin, bottom - y_margin, top + y_margin))


def _predict_view(previous: Eye, current: Eye, frame_count: float) -> Eye:
    """Repeats the motion from `previous` to `current` for `frame_count` more frames."""
    step_deg = compute_rotation_deg(previous.pose, current.pose)
    repeat_count = int(min(frame_count, _MAX_PREDICTION_DEG / (step_deg + 1e-9)))
    pose = current.pose.copy()
    pose[:3, :3] = np.linalg.matrix_power(pose[:3, :3] @ previous.pose[:3, :3].T, repeat_count) @ pose[:3, :3]
    step_m = compute_translation_m(previous.pose, current.pose)
    pose[:3, 3] += (current.pose - previous.pose)[:3, 3] * min(frame_count, _MAX_PREDICTION_M / (step_m + 1e-9))
    return Eye(pose, current.fov)
