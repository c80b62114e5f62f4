"""The user's correction of a scene's automatic placement, and the menu's edits to it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix, create_look_pose

SCALE_RANGE = (1e-6, 1e6)
CORRECTED_NOTE = "it is placed as you corrected it. The menu's Adjust page can reset that."
_MAX_LIFT_M = 100.0


@dataclass(frozen=True)
class Correction:
    up: tuple[float, float, float]  # a unit vector, in the file's coordinates
    is_up_exact: bool = True  # if false, a splat scan's floor is levelled near `up`
    scale: float | None = None  # metres per unit; None estimates it
    lift_m: float = 0.0  # raises the scene from its estimated floor

    def __post_init__(self) -> None:
        is_valid_scale = self.scale is None or SCALE_RANGE[0] <= self.scale <= SCALE_RANGE[1]
        is_unit_vector = np.shape(self.up) == (3,) and abs(np.linalg.norm(self.up) - 1) < 1e-3
        if not (is_valid_scale and is_unit_vector and abs(self.lift_m) <= _MAX_LIFT_M):
            raise ValueError(f"{self} has a value out of range")


class PlacementEdit(NamedTuple):
    """One change, as seen by a user whose heading is `heading_deg`."""

    pitch_deg: float = 0.0  # raises the far side of the scene
    roll_deg: float = 0.0  # raises its right side
    scale_factor: float = 1.0
    lift_m: float = 0.0
    is_reset: bool = False
    heading_deg: float = 0.0


def apply_edit(correction: Correction | None, edit: PlacementEdit, rest_from_file: Matrix) -> Correction | None:
    """`rest_from_file` is the placement that the user sees. It lags `correction` while the scene is reloading."""
    if edit.is_reset:
        return None
    displayed_scale = float(np.linalg.norm(rest_from_file[:3, 0]))
    heading_deg = 90 * round(edit.heading_deg / 90)
    user_from_file = (create_look_pose((0, 0, 0), -heading_deg) @ rest_from_file)[:3, :3] / displayed_scale
    correction = correction or Correction(tuple(user_from_file[1].tolist()))
    if edit.pitch_deg or edit.roll_deg:
        from scipy.spatial.transform import Rotation

        rotation = Rotation.from_euler("xz", (edit.pitch_deg, edit.roll_deg), degrees=True)
        is_tilt = max(abs(edit.pitch_deg), abs(edit.roll_deg)) < 45
        up = user_from_file @ correction.up
        if is_tilt and not correction.is_up_exact and up[1] > 0.8:  # it has been levelled since
            up = np.array([0.0, 1.0, 0.0])
        up = rotation.apply(up, inverse=True) @ user_from_file
        up = (up / np.linalg.norm(up)).round(9) + 0.0
        correction = replace(correction, up=tuple(up.tolist()), is_up_exact=is_tilt)
    if edit.scale_factor != 1:
        scale = (correction.scale or displayed_scale) * edit.scale_factor
        correction = replace(correction, scale=float(np.clip(scale, *SCALE_RANGE)))
    lift_m = round(correction.lift_m + edit.lift_m, 6)
    return replace(correction, lift_m=float(np.clip(lift_m, -_MAX_LIFT_M, _MAX_LIFT_M)))


def create_upright_rotation(up: NDArray) -> Matrix:
    """Returns the rotation that takes the unit vector `up` to +Y, and keeps the X axis as nearly as it can."""
    reference = np.array([1.0, 0, 0]) if abs(up[0]) < 0.9 else np.array([0, -np.sign(up[0]), 0])
    right = reference - up * (reference @ up)
    right /= np.linalg.norm(right)
    rotation = np.eye(4)
    rotation[:3, :3] = right, up, np.cross(right, up)
    return rotation
