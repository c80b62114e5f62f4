"""A relaxed, open adult hand in OpenXR grip space: its render mesh and its collision spheres.

Coordinates are for the right hand: its palm faces -X, its fingers point along -Y and its thumb lies towards -Z.
"""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from viewer.core.frame import Hand
from viewer.core.geometry import Matrix, Ray, create_look_pose
from viewer.scene.data import Material, Mesh

# A handle lies diagonally across the palm. This rotation aligns the index finger with a Touch controller's aim.
_SLANT_DEG = 20
# Grip-from-mesh for the left hand and the right.
GRIP_FROM_HAND: Matrix = create_look_pose((0, 0, 0), 0, _SLANT_DEG) @ np.array([np.diag([-1.0, 1, 1, 1]), np.eye(4)])

# Chains of joints: x, y, z and radius in millimetres. A digit runs from its knuckle to its tip.
_DIGITS = np.array(
    [
        [(27, 42, -20, 16.0), (17, 14, -47, 12.5), (10, -10, -63, 10.5), (7, -29, -74, 8.8)],
        [(32, -31, -28, 11.5), (26, -71, -35, 9.6), (17, -93, -38, 8.5), (8, -108, -40, 7.4)],
        [(34, -35, -6, 11.8), (27, -79, -7, 9.8), (17, -104, -7, 8.6), (7, -120, -7, 7.5)],
        [(33, -31, 14, 11.2), (25, -72, 19, 9.2), (15, -96, 21, 8.1), (5, -111, 22, 7.1)],
        [(29, -23, 32, 10.2), (22, -54, 43, 8.2), (14, -71, 48, 7.3), (6, -85, 51, 6.5)],
    ]
)
_PALM = np.array(
    [
        [(32, 48, -12, 13), _DIGITS[1, 0]],
        [(34, 48, -3, 13), _DIGITS[2, 0]],
        [(33, 48, 6, 13), _DIGITS[3, 0]],
        [(30, 46, 14, 13), _DIGITS[4, 0]],
        [(24, 40, 17, 12), (24, 0, 29, 9)],  # the heel
        [(22, 38, -12, 13), (18, 20, -32, 11)],  # the ball of the thumb
        [(29, -8, -27, 8), (20, 10, -43, 7)],  # the web
        [(31, 58, -9, 16), (32, 92, -9, 18)],  # the wrist
        [(31, 58, 9, 15), (32, 92, 10, 17)],
    ]
)
_CELL_MM = 4.0
_PALM_BLEND_MM = 9.0
_DIGIT_BLEND_MM = 6.0
_MATERIAL = Material(colour=(0.66, 0.50, 0.40, 1.0))  # pale clay, deliberately not a skin tone

# (spheres, 4): centre and radius in metres. They fill the digits' joints, the palm, and the controller in the grip.
TOUCH_SPHERES = (
    np.array(
        [
            *(_DIGITS[:, 3] + (0, 0, 0, 4)),
            *(_DIGITS[:, 1] + (0, 0, 0, 6)),
            (30, -22, -16, 22),
            (30, -18, 20, 22),
            (28, 28, -16, 24),
            (28, 28, 14, 22),
            (0, 0, 0, 25),
        ]
    )
    / 1000
)
# (hand, sphere, 4): homogeneous centres in grip space.
TOUCH_CENTRES = np.column_stack([TOUCH_SPHERES[:, :3], np.ones(len(TOUCH_SPHERES))]) @ GRIP_FROM_HAND.mT
# In grip space: from the right index fingertip, 60 degrees below the handle, like a Touch controller's aim pose.
GRIP_POINTING_RAY = Ray(TOUCH_CENTRES[1, 1, :3], np.array([0, -(0.75**0.5), -0.5]))


def get_pointing_ray(hand: Hand, grip_ray: Ray = GRIP_POINTING_RAY) -> Ray | None:
    """Returns the controller's ray in tracking space, or None if it is not tracked.

    `grip_ray`, in grip space, is used if `hand` has no aim pose, as in a script that gives only `pose`.
    """
    if hand.pose is None:
        return None
    if hand.aim is None:
        return grip_ray.transform_by(hand.pose)
    return Ray(hand.aim[:3, 3], -hand.aim[:3, 2])


def _compute_capsule_distance(x: NDArray, y: NDArray, z: NDArray, start: NDArray, end: NDArray) -> NDArray:
    """Returns the approximate signed distance to a tapered capsule."""
    sx, sy, sz, radius = start.tolist()
    dx, dy, dz, radius_delta = (end - start).tolist()
    x = x - sx
    y = y - sy
    z = z - sz
    fraction = np.clip((x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz), 0, 1)
    return (
        np.sqrt((x - fraction * dx) ** 2 + (y - fraction * dy) ** 2 + (z - fraction * dz) ** 2)
        - radius
        - fraction * radius_delta
    )


def _compute_smooth_min(first: NDArray, second: NDArray, width: float) -> NDArray:
    return np.minimum(first, second) - np.maximum(width - np.abs(first - second), 0) ** 2 / (4 * width)


def _compute_hand_distance(x: NDArray, y: NDArray, z: NDArray) -> NDArray:
    """Returns the hand's signed distance. Digits blend smoothly with the palm but not with each other."""
    palm = _compute_capsule_distance(x, y, z, *_PALM[0])
    for bone in _PALM[1:]:
        palm = _compute_smooth_min(palm, _compute_capsule_distance(x, y, z, *bone), _PALM_BLEND_MM)
    digits = np.min([_compute_capsule_distance(x, y, z, *bone) for digit in _DIGITS for bone in pairwise(digit)], 0)
    return _compute_smooth_min(palm, digits, _DIGIT_BLEND_MM)


def _extract_boundary_quads(inside: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """Returns the faces between inside and outside grid points, as corners in grid units and anticlockwise quads."""
    quads = []
    for axis in range(3):
        normal_axis, u_axis, v_axis = np.roll(np.eye(3, dtype=int), -axis, 0)
        points = np.argwhere(inside != np.roll(inside, -1, axis))
        quad = points[:, None] + normal_axis + [0 * v_axis, u_axis, u_axis + v_axis, v_axis]
        quad = np.ravel_multi_index(tuple(quad.T), np.add(inside.shape, 1)).T
        quads.append(np.where(inside[tuple(points.T)][:, None], quad, quad[:, ::-1]))
    cells, corners = np.unique(np.concatenate(quads), return_inverse=True)
    return np.transpose(np.unravel_index(cells, np.add(inside.shape, 1))) - 0.5, corners.reshape(-1, 4)


@cache
def build_hand_mesh() -> Mesh:
    """Extracts the voxel boundary of the distance field, then projects each vertex onto the zero level set."""
    joints = np.concatenate([_DIGITS.reshape(-1, 4), _PALM.reshape(-1, 4)])
    margin = joints[:, 3:] + 2 * _CELL_MM
    low = (joints[:, :3] - margin).min(0)
    high = (joints[:, :3] + margin).max(0)
    axes = (np.arange(start, stop, _CELL_MM, dtype=np.float32) for start, stop in zip(low, high, strict=True))
    corners, quads = _extract_boundary_quads(_compute_hand_distance(*np.ix_(*axes)) < 0)
    points = (low + corners * _CELL_MM).astype(np.float32)
    taps = np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)], np.float32) * 0.8
    for _ in range(2):
        distances = _compute_hand_distance(*np.ascontiguousarray((points + taps[:, None]).transpose(2, 0, 1)))
        normals = distances.T @ taps
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        points -= normals * distances.mean(0)[:, None]
    # Ambient occlusion from the distance field, which darkens the creases between the fingers.
    visibility = np.clip(_compute_hand_distance(*(points + 10 * normals).T) / 10, 0, 1)[:, None]
    colours = (1 - (1 - visibility) * (0.45, 0.6, 0.65, 0)).astype(np.float32)
    triangles = quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).astype(np.uint32)
    return Mesh(points / 1000, normals, np.zeros_like(colours), colours, triangles, _MATERIAL)
