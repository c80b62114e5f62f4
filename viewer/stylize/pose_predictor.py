"""Predicts an eye's pose for the interval in which a result is displayed, as the view to draw its source from."""

import itertools
import math
from collections import deque

import numpy as np

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import (
    Eye,
    Fov,
    Matrix,
    compute_rotation_deg,
    compute_translation_m,
    create_pose_matrix,
    decompose_pose,
)
from viewer.scene.data import FIRST_SPIN_TRANSFORM

_OBJECT_RADIUS_M = 0.1  # the assumed radius of a rotating object
_VELOCITY_WINDOW_S = 0.03  # speeds are averaged over this window, which filters out tracking noise
_MAX_PREDICTION_S = 0.25
_MAX_PREDICTION_DEG = 30.0
_MAX_PREDICTION_M = 0.25
_MAX_SNAPSHOT_COUNT = 16
MIN_FOV_MARGIN = 0.008  # a fraction of the view on every side, for a nearly stationary head
_MAX_FOV_MARGIN = 0.25  # the largest fraction by which a side grows during a rotation
_BORDER_DEPTH_M = 1.2  # the assumed depth of surfaces at the border of the view
_LEAD_FRACTION = 0.15  # of the eye's translation while a result is displayed
_CORNER_FRACTION = 0.6  # how far towards the corners the margin extends; the lenses hide the remainder


def estimate_object_motion_m(previous: Matrix, current: Matrix) -> float:
    """Returns the approximate distance that the fastest rotating object moves between two sets of group transforms."""
    return _OBJECT_RADIUS_M * math.sqrt(
        np.square(current - previous)[FIRST_SPIN_TRANSFORM:, :3, :3].sum((1, 2)).max(initial=0) / 2
    )


class PosePredictor:
    def __init__(self) -> None:
        self._snapshots: deque[SceneSnapshot] = deque()
        self.deg_per_s = 0.0
        self.m_per_s = 0.0

    def observe_frame(self, snapshot: SceneSnapshot, has_jumped: bool) -> None:
        if has_jumped:
            self._snapshots.clear()
        self._snapshots.append(snapshot)
        while (len(self._snapshots) > 2 and self._snapshots[1].time_s <= snapshot.time_s - _VELOCITY_WINDOW_S) or len(
            self._snapshots
        ) > _MAX_SNAPSHOT_COUNT:
            self._snapshots.popleft()
        poses = self._snapshots[0].eyes[0].pose, snapshot.eyes[0].pose
        self._window_s = snapshot.time_s - self._snapshots[0].time_s or math.inf
        self.deg_per_s = compute_rotation_deg(*poses) / self._window_s
        self.m_per_s = compute_translation_m(*poses) / self._window_s

    def predict_view(self, eye_index: int, start_s: float, end_s: float) -> Eye:
        """Returns a view that covers the eye's frustum from `start_s` to `end_s` ahead, with its mid-interval rotation.

        Its position is just ahead of the eye's at `start_s`, so that the history displayed then remains valid. If the
        eye moves backwards, it is the rearmost position.
        """
        fov = self._snapshots[-1].eyes[eye_index].fov
        pose = self._predict_pose(eye_index, (start_s + end_s) / 2)
        start_pose = self._predict_pose(eye_index, start_s)
        end_pose = self._predict_pose(eye_index, end_s)
        translation = (end_pose - start_pose)[:3, 3]
        backward_axis = pose[:3, 2]
        backward_m = max(float(translation @ backward_axis), 0)
        pose[:3, 3] = (
            start_pose[:3, 3] + _LEAD_FRACTION * translation + (1 - _LEAD_FRACTION) * backward_m * backward_axis
        )
        left, right, bottom, top = fov
        x_bounds = [left, right]
        y_bounds = [bottom, top]
        border = [
            *itertools.product(x_bounds, np.multiply(y_bounds, _CORNER_FRACTION)),
            *itertools.product(np.multiply(x_bounds, _CORNER_FRACTION), y_bounds),
        ]
        points = np.array([(*point, -1, 1 / _BORDER_DEPTH_M) for point in border]).T
        x, y, z, _ = np.linalg.inv(pose) @ np.hstack([start_pose @ points, end_pose @ points])
        x = x / np.maximum(-z, 0.1)
        y = y / np.maximum(-z, 0.1)
        spans = np.array([left - right, right - left, bottom - top, top - bottom])
        margins = (np.array([x.min(), x.max(), y.min(), y.max()]) - fov) / spans
        margins[1 - eye_index] = 0  # the other eye's history covers the nasal side
        return Eye(pose, Fov(*(fov + spans * margins.clip(MIN_FOV_MARGIN, _MAX_FOV_MARGIN)).tolist()))

    def _predict_pose(self, eye_index: int, offset_s: float) -> Matrix:
        previous = self._snapshots[0].eyes[eye_index].pose
        current = self._snapshots[-1].eyes[eye_index].pose
        offset_s = min(
            offset_s,
            _MAX_PREDICTION_S,
            _MAX_PREDICTION_DEG / (self.deg_per_s + 1e-9),
            _MAX_PREDICTION_M / (self.m_per_s + 1e-9),
        )
        extrapolation = offset_s / self._window_s
        *axis, cosine = decompose_pose(current @ np.linalg.inv(previous))[3:]
        sine = math.copysign(math.hypot(*axis), cosine)
        half_angle = extrapolation * math.atan2(abs(sine), abs(cosine))
        vector = [component * math.sin(half_angle) / (sine or 1) for component in axis]
        pose = create_pose_matrix([0, 0, 0, *vector, math.cos(half_angle)]) @ current
        pose[:3, 3] = current[:3, 3] + extrapolation * (current[:3, 3] - previous[:3, 3])
        return pose
