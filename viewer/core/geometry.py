"""Poses and optics. Matrices are 4x4, for column vectors, named `to_from_from`; metres, Y up, -Z forward."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyrr
from numpy.typing import NDArray

Matrix = NDArray[np.floating]
Axis = Literal["x", "y", "z"]

# The depth range of captures and of depth submitted to a runtime. Rendering itself has no far plane.
NEAR_M, FAR_M = 0.03, 1000.0


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def scale_by(self, factor: float) -> "Size":
        return Size(max(1, round(self.width * factor)), max(1, round(self.height * factor)))


class Fov(NamedTuple):
    """Tangents of a frustum's four angles; left and bottom are negative."""

    left: float
    right: float
    bottom: float
    top: float

    def compute_projection(self) -> Matrix:
        """OpenGL's clip-from-eye matrix between NEAR_M and FAR_M."""
        left, right, bottom, top = (tangent * NEAR_M for tangent in self)
        return pyrr.matrix44.create_perspective_projection_from_bounds(left, right, bottom, top, NEAR_M, FAR_M).T

    def compute_focal_px(self, size: Size) -> float:
        """Returns the focal length: pixels per radian on the view axis."""
        return size.width / (self.right - self.left)


@dataclass(frozen=True)
class Eye:
    """One eye's pose and frustum: in tracking space from a display, and in world space after `transform_by`."""

    pose: Matrix
    fov: Fov

    def transform_by(self, transform: Matrix) -> "Eye":
        return Eye(transform @ self.pose, self.fov)

    def get_space_from_image(self) -> Matrix:
        """Returns the matrix from (u, v, 1, 1 / depth) to a homogeneous point. u and v are 0..1 from the bottom left.

        The sky has an inverse depth of 0, so it maps to a direction and needs no special case.
        """
        return self._space_from_image

    @cached_property
    def image_from_space(self) -> Matrix:
        return np.linalg.inv(self._space_from_image)

    @cached_property
    def _space_from_image(self) -> Matrix:
        left, right, bottom, top = self.fov
        rays = np.array([[right - left, 0, left, 0], [0, top - bottom, bottom, 0], [0, 0, -1, 0], [0, 0, 0, 1.0]])
        return self.pose @ rays

    def compute_ray(self, u: float, v: float) -> "Ray":
        direction = (self.get_space_from_image() @ (u, v, 1.0, 0.0))[:3]
        return Ray(self.pose[:3, 3], direction / np.linalg.norm(direction))


class Ray(NamedTuple):
    origin: NDArray
    direction: NDArray  # a unit vector

    def transform_by(self, transform: Matrix) -> "Ray":
        return Ray(transform[:3, :3] @ self.origin + transform[:3, 3], transform[:3, :3] @ self.direction)

    def get_point(self, distance_m: float) -> NDArray:
        return self.origin + distance_m * self.direction


def create_pose_from_axes(centre: NDArray, up: NDArray, back: NDArray) -> Matrix:
    """`up` and `back` are the pose's Y and Z axes. The cross product is inlined, since numpy's is slow."""
    ux, uy, uz = up.tolist()
    nx, ny, nz = back.tolist()
    x, y, z = centre.tolist()
    rows = [[uy * nz - uz * ny, ux, nx, x], [uz * nx - ux * nz, uy, ny, y], [ux * ny - uy * nx, uz, nz, z]]
    return np.array([*rows, [0, 0, 0, 1]])


def create_facing_pose(position: NDArray, forward: NDArray) -> Matrix:
    """A pose that looks along `forward`, with no roll."""
    x, y, z = forward.tolist()
    return create_look_pose(
        position.tolist(), math.degrees(math.atan2(-x, -z)), math.degrees(math.atan2(y, math.hypot(x, z)))
    )


def create_pose_matrix(pose: Sequence[float]) -> Matrix:
    """Converts `[x, y, z, qx, qy, qz, qw]`. It runs several times a frame, and pyrr's equivalent takes 0.1 ms."""
    px, py, pz, x, y, z, w = pose
    s = 2 / (x * x + y * y + z * z + w * w)
    return np.array(
        [
            [1 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w), px],
            [s * (x * y + z * w), 1 - s * (x * x + z * z), s * (y * z - x * w), py],
            [s * (x * z - y * w), s * (y * z + x * w), 1 - s * (x * x + y * y), pz],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def create_look_pose(position: Sequence[float], yaw_deg: float = 0.0, pitch_deg: float = 0.0) -> Matrix:
    """A pose turned left by `yaw_deg`, then up by `pitch_deg`."""
    half_yaw = math.radians(yaw_deg) / 2
    half_pitch = math.radians(pitch_deg) / 2
    sy, cy = math.sin(half_yaw), math.cos(half_yaw)
    sp, cp = math.sin(half_pitch), math.cos(half_pitch)
    return create_pose_matrix([*position, cy * sp, sy * cp, -sy * sp, cy * cp])


def decompose_pose(pose: Matrix) -> list[float]:
    """The `[x, y, z, qx, qy, qz, qw]` of a rigid matrix: the inverse of `create_pose_matrix`."""
    (xx, xy, xz, px), (yx, yy, yz, py), (zx, zy, zz, pz), _ = pose.tolist()
    # Each row is the quaternion scaled by one of its components. The longest has the least rounding error.
    candidates = [
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
    ]
    length, quaternion = max((math.hypot(*row), row) for row in candidates)
    return [px, py, pz, *(component / length for component in quaternion)]


def compute_heading_deg(pose: Matrix) -> float:
    """Returns the yaw of `pose`, positive to the left of -Z. It is also valid at a pitch of ±90°."""
    return math.degrees(math.atan2(pose[0, 2] - pose[2, 0], pose[0, 0] + pose[2, 2]))


def compute_rotation_deg(first: Matrix, second: Matrix) -> float:
    cosine = (np.vdot(first[:3, :3], second[:3, :3]) - 1) / 2
    return math.degrees(math.acos(max(-1.0, min(1.0, cosine))))


def compute_translation_m(first: Matrix, second: Matrix) -> float:
    return math.dist(first[:3, 3].tolist(), second[:3, 3].tolist())
