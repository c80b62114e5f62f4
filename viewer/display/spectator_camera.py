"""A 16:9 crop of the left eye for spectators, with smoothed rotation and a level horizon."""

import math
from typing import NamedTuple

import numpy as np

from viewer.core.frame import LEFT, Frame
from viewer.core.geometry import Eye, Fov, Matrix, Size, create_pose_from_axes

CROP_ASPECT_RATIO = 16 / 9
_STABILISED_FOV_FRACTION = 0.86  # of the widest crop; the remainder is the margin for smoothing
_VERTICAL_MARGIN_SCALE = 1.15  # the crop's vertical bounds, relative to the widest crop's height
_SMOOTHING_TIME_S = 0.25
_MAX_DEVIATION_DEG = 60.0
_SIZE_STEP = Size(32, 18)  # crop sizes are multiples of this
_MAX_SIZE_STEPS = 60  # 1920x1080


class Crop(NamedTuple):
    eye_from_crop: Matrix  # maps (x, y, 1, 0), from the crop's bottom left, to the eye's homogeneous (u, v, w)
    size: Size  # matches the eye's pixel density

    def map_to_eye_uv(self, x: float, y: float) -> tuple[float, float]:
        u, v, w, _ = (self.eye_from_crop @ (x, y, 1, 0)).tolist()
        return u / w, v / w


def _compute_level_pose(eye_pose: Matrix, forward: Matrix, up: Matrix) -> Matrix:
    """Returns the pose given by `forward` and `up`, or `eye_pose` if they differ by over `_MAX_DEVIATION_DEG`."""
    back = -forward / (math.hypot(*forward) + 1e-9)
    up = up - (up @ back) * back
    pose = create_pose_from_axes(eye_pose[:3, 3], up / (math.hypot(*up) + 1e-9), back)
    return (
        pose
        if np.vdot(pose[:3, :3], eye_pose[:3, :3]) > 1 + 2 * math.cos(math.radians(_MAX_DEVIATION_DEG))
        else eye_pose
    )


def compute_widest_crop(fov: Fov) -> Fov:
    """Returns the largest crop centred on the eye's optical axis."""
    half_width = min(-fov.left, fov.right, -fov.bottom * CROP_ASPECT_RATIO, fov.top * CROP_ASPECT_RATIO)
    return Fov(-half_width, half_width, -half_width / CROP_ASPECT_RATIO, half_width / CROP_ASPECT_RATIO)


def _compute_crop_bounds(fov: Fov) -> Fov:
    """Returns the field of view that a stabilised crop stays within."""
    left, right, bottom, top = compute_widest_crop(fov)
    return Fov(
        left, right, max(_VERTICAL_MARGIN_SCALE * bottom, fov.bottom), min(_VERTICAL_MARGIN_SCALE * top, fov.top)
    )


def exclude_crop_triangles(mask_vertices: Matrix, fov: Fov) -> Matrix:
    """Returns the visibility mask's triangles that cannot overlap the crop."""
    left, right, bottom, top = _compute_crop_bounds(fov)
    triangles = mask_vertices.reshape(-1, 3, 2)
    is_outside = (triangles.min(1) >= (right, top)) | (triangles.max(1) <= (left, bottom))
    return triangles[is_outside.any(1)].reshape(-1, 2)


class SpectatorCamera:
    """Smooths in tracking space, so a snap turn appears as a cut."""

    def __init__(self) -> None:
        self._forward: Matrix | None = None
        self._time_s = 0.0

    def update_crop(self, frame: Frame) -> Crop:
        eye = frame.eyes[LEFT]
        eye_from_space = np.linalg.inv(eye.get_space_from_image())
        fov = compute_widest_crop(eye.fov)
        pose = eye.pose
        if not frame.capabilities.is_desktop:  # mouse rotation needs no smoothing
            fov = Fov(*(_STABILISED_FOV_FRACTION * tangent for tangent in fov))
            pose = self._smooth_pose(frame, fov)
        step_count = min(
            max(round((fov.right - fov.left) * eye.fov.compute_focal_px(frame.eye_size) / _SIZE_STEP.width), 1),
            _MAX_SIZE_STEPS,
        )
        return Crop(
            eye_from_space @ Eye(pose, fov).get_space_from_image(),
            Size(_SIZE_STEP.width * step_count, _SIZE_STEP.height * step_count),
        )

    def _smooth_pose(self, frame: Frame, fov: Fov) -> Matrix:
        eye_pose = frame.eyes[LEFT].pose
        eye_from_space = np.linalg.inv(Eye(eye_pose, _compute_crop_bounds(frame.eyes[LEFT].fov)).get_space_from_image())
        forward = -eye_pose[:3, 2]
        if self._forward is not None and not frame.recentred:
            forward = forward + (self._forward - forward) * math.exp((self._time_s - frame.time_s) / _SMOOTHING_TIME_S)
        corners = np.array([(x, y, -1, 0) for x in (fov.left, fov.right) for y in (fov.bottom, fov.top)]).T
        # The horizon is undefined when looking straight up or down, so blend to the head's up vector.
        steepness = min(max(5 * abs(eye_pose[1, 2]) - 3.9, 0.0), 1.0)
        target_pose = _compute_level_pose(eye_pose, forward, steepness * eye_pose[:3, 1] + (0, 1 - steepness, 0))
        # Each bound is a plane, so the largest blend weight that stays inside them has a closed form.
        eye_margins, target_margins = (
            np.concatenate([projected[:2], projected[2] - projected[:2]])
            for projected in (eye_from_space @ [eye_pose, target_pose] @ corners)
        )
        blend_weight = np.min(eye_margins / np.maximum(eye_margins - target_margins, 1e-9), initial=1.0)
        pose = eye_pose + blend_weight * (target_pose - eye_pose)
        self._forward = -pose[:3, 2] / np.linalg.norm(pose[:3, 2])
        self._time_s = frame.time_s
        return pose
