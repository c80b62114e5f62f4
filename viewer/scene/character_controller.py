"""Moves a character along floors and up stairs, and blocks it at walls and ledges."""

import math
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from viewer.scene.collision import CollisionIndex

BODY_RADIUS_M = 0.22  # fits through a narrow door
MAX_STEP_HEIGHT_M = 0.3  # up or down
_HEAD_MARGIN_M = 0.1  # above the eyes
_STRIDE_M = 0.1
_MAX_STRIDE_TURN_RAD = math.radians(12)
_MAX_STRIDE_DEVIATION_M = 0.04
_MIN_FLOOR_NORMAL_Y = math.cos(math.radians(50))
_UP = np.array([0.0, 1.0, 0.0])
_FOOTPRINT_OFFSETS = 0.1 * np.array([(0, 0, 0), (0.8, 0, 0.6), (-0.8, 0, -0.6), (-0.6, 0, 0.8), (0.6, 0, -0.8)])
_FAN_ROTATIONS = np.exp(1j * np.radians(np.arange(-75, 76, 25)))
# Factors that project a displacement onto directions at these angles to it.
_DEFLECTIONS = (1 + np.exp(2j * np.radians([0, 40, -40, 70, -70]))) / 2
_PROBE_HEIGHT_FRACTIONS = np.linspace(0, 1, 4)  # fractions of the range from step height to head height

Segments = tuple[NDArray, NDArray]  # start points and displacements
Hits = tuple[NDArray, NDArray]  # fractions and normals, from `CollisionIndex.cast_segments`


class CharacterController:
    def __init__(self, index: CollisionIndex) -> None:
        self._index = index
        # With no floor under the start position, the user walks on the plane y = 0.
        self._has_virtual_floor = bool(
            np.isnan(_compute_floor_offsets(*index.cast_segments(*_build_floor_probes(np.zeros((1, 3))))))[0]
        )
        self._last_position = np.zeros(3)  # the last position on a floor
        # The stride in progress. Horizontal vectors are complex numbers, x + iz.
        self._remaining_m = 0.0
        self._direction = 0j
        self._expected_position = np.zeros(3)
        self._offset_per_m = np.zeros(3)

    def move_feet(self, feet: NDArray, displacement: NDArray, head_height_m: float) -> NDArray:
        """Returns the position of `feet` after a horizontal `displacement`, sliding along obstacles.

        Collisions are tested once per stride. The result is reused over several frames, unless the direction changes or
        `feet` deviates from the stride.
        """
        requested = complex(displacement[0], displacement[2])
        length_m = abs(requested)
        direction = requested / abs(requested)
        while length_m > 1e-9:
            if (
                self._remaining_m < 1e-9
                or abs(direction - self._direction) > _MAX_STRIDE_TURN_RAD
                or math.dist(feet, self._expected_position) > _MAX_STRIDE_DEVIATION_M
            ):
                end = self._resolve_stride(feet, _STRIDE_M * direction, min(max(head_height_m, 0.8), 1.7))
                self._remaining_m = _STRIDE_M
                self._direction = direction
                self._expected_position = feet
                self._offset_per_m = (end - feet) / _STRIDE_M
            step_m = min(length_m, self._remaining_m)
            feet = feet + step_m * self._offset_per_m
            self._expected_position = self._expected_position + step_m * self._offset_per_m
            length_m = length_m - step_m
            self._remaining_m = self._remaining_m - step_m
        return feet

    def find_teleport_target(self, points: NDArray) -> tuple[int, NDArray | None, bool]:
        """Traces the polyline `points`.

        Returns the number of points before the first hit, the hit position or None, and whether the character fits
        there.
        """
        displacements = np.diff(points, axis=0)
        fractions, normals = self._index.cast_segments(points[:-1], displacements)
        if self._has_virtual_floor:
            crosses_floor = (points[:-1, 1] > 0) & (points[1:, 1] <= 0) & np.isinf(fractions)
            fractions[crosses_floor] = -points[:-1, 1][crosses_floor] / displacements[crosses_floor, 1]
            normals[crosses_floor] = _UP
        if not len(hit_indices := np.flatnonzero(fractions <= 1)):
            return len(points), None, False
        end = points[hit_indices[0]] + fractions[hit_indices[0]] * displacements[hit_indices[0]]
        radial_offsets = _complex_to_xz(0.7 * BODY_RADIUS_M * np.exp(2j * np.pi * np.arange(8) / 8))
        starts = end + _UP * np.array([0.02, *[0.6] * 8, *[1.3] * 8])[:, None]
        has_clearance = np.isinf(
            self._index.cast_segments(starts, np.vstack([1.5 * _UP, radial_offsets, radial_offsets]))[0]
        ).all()
        return int(hit_indices[0]) + 1, end, bool(has_clearance and normals[hit_indices[0], 1] > _MIN_FLOOR_NORMAL_Y)

    def set_last_position(self, feet: NDArray) -> None:
        self._last_position = feet

    def _resolve_stride(self, feet: NDArray, displacement: complex, head_height_m: float) -> NDArray:
        """Returns the stride's end position. A query's cost is nearly constant, so an unobstructed stride uses one."""
        heights = (
            _UP * (MAX_STEP_HEIGHT_M + 0.01 + _PROBE_HEIGHT_FRACTIONS * (head_height_m - MAX_STEP_HEIGHT_M))[:, None]
        )
        fan = _complex_to_xz(_FAN_ROTATIONS * displacement / abs(displacement))
        probe_length_m = BODY_RADIUS_M + abs(displacement)
        end = feet + _complex_to_xz(np.array([displacement]))
        wall_probes = (feet + heights).repeat(len(fan), 0), np.tile(fan * probe_length_m, (len(heights), 1))
        # Vertical segments detect table tops and rails that lie between the horizontal ones.
        rail_probes = feet + heights[0] + fan * probe_length_m, np.tile(heights[-1] - heights[0], (len(fan), 1))
        floor_hits, *end_hits, wall_hits, rail_hits = self._cast_segment_groups(
            _build_floor_probes(feet[None]), *_build_vertical_probes(end, heights), wall_probes, rail_probes
        )
        if np.isnan(self._get_floor_heights(feet[None], floor_hits)[0]):
            return self._recover_position(feet, displacement, head_height_m)
        # Not the stride's end: on rough ground that may be unsupported at its new height, which would be a dead end.
        self._last_position = feet
        constraints = [(-complex(*fan[segment, ::2]), 0.0) for segment in np.flatnonzero(rail_hits[0] <= 1)]
        for segment in np.flatnonzero(wall_hits[0] <= 1):
            direction = complex(*fan[segment % len(fan), ::2])
            wall_normal = complex(*wall_hits[1][segment, ::2])
            wall_normal = wall_normal / abs(wall_normal) if abs(wall_normal) > 0.3 else -direction
            distance_m = -float(wall_hits[0][segment]) * probe_length_m * _dot_complex(direction, wall_normal)
            constraints.append((wall_normal, max(distance_m - BODY_RADIUS_M, 0.0)))
        if not constraints and self._snap_to_floors(end, end_hits, heights)[0]:
            return end[0]
        if constraints:
            for _ in range(2):  # a corner has two walls
                wall_normal, clearance_m = min(
                    constraints, key=lambda constraint: _dot_complex(displacement, constraint[0]) + constraint[1]
                )
                displacement -= wall_normal * min(_dot_complex(displacement, wall_normal) + clearance_m, 0.0)
        displacements = np.array(
            [
                candidate
                for candidate in (displacement * _DEFLECTIONS).tolist()
                if all(
                    _dot_complex(candidate, wall_normal) + clearance_m > -1e-6
                    for wall_normal, clearance_m in constraints
                )
            ]
        )
        if not len(displacements) or abs(displacement) < 1e-5:
            return feet
        ends = feet + _complex_to_xz(displacements)
        lookaheads = _complex_to_xz(displacements + 0.7 * BODY_RADIUS_M * displacements / abs(displacements))
        segments = np.tile(feet + heights, (len(displacements), 1)), lookaheads.repeat(len(heights), 0)
        *end_hits, (fractions, _) = self._cast_segment_groups(*_build_vertical_probes(ends, heights), segments)
        valid_ends = ends[
            self._snap_to_floors(ends, end_hits, heights) & np.isinf(fractions).reshape(len(displacements), -1).all(1)
        ]
        return valid_ends[0] if len(valid_ends) else feet

    def _cast_segment_groups(self, *groups: Segments) -> list[Hits]:
        fractions, normals = self._index.cast_segments(*map(np.concatenate, zip(*groups, strict=True)))
        ends = list(accumulate(len(starts) for starts, _ in groups))
        return [(fractions[start:end], normals[start:end]) for start, end in pairwise([0, *ends])]

    def _snap_to_floors(self, ends: NDArray, probe_hits: list[Hits], heights: NDArray) -> NDArray[np.bool_]:
        """Snaps `ends` to their floors in place. Returns which have a floor with enough headroom."""
        floors = self._get_floor_heights(ends, probe_hits[0])
        clearance_m = heights[0, 1] + (probe_hits[1][0] - 1) * heights[-1, 1] - _HEAD_MARGIN_M
        is_valid = floors - ends[:, 1] <= np.maximum(clearance_m, 1e-3)
        ends[:, 1] = floors
        return is_valid

    def _recover_position(self, feet: NDArray, displacement: complex, head_height_m: float) -> NDArray:
        """Lifts a user who has physically walked into a stair, or lets one who has left the floor move back."""
        (fraction,), (normal,) = self._index.cast_segments(
            (feet + head_height_m * _UP)[None], -head_height_m * _UP[None]
        )
        if fraction <= 1 and normal[1] > _MIN_FLOOR_NORMAL_Y:
            return feet + (1 - fraction) * head_height_m * _UP
        target = feet + _complex_to_xz(np.array([displacement]))[0]
        if math.dist(target[::2], self._last_position[::2]) < math.dist(feet[::2], self._last_position[::2]):
            return np.array([target[0], self._last_position[1], target[2]])
        return feet

    def _get_floor_heights(self, feet: NDArray, floor_hits: Hits) -> NDArray:
        heights = feet[:, 1] + _compute_floor_offsets(*floor_hits)
        return np.where(
            np.isnan(heights) & self._has_virtual_floor & (np.abs(feet[:, 1]) <= MAX_STEP_HEIGHT_M), 0, heights
        )


def _build_vertical_probes(feet: NDArray, heights: NDArray) -> tuple[Segments, Segments]:
    """Returns the segments that point down to the floor, and those that point up past the head."""
    return _build_floor_probes(feet), (feet + heights[0], np.tile(heights[-1], (len(feet), 1)))


def _build_floor_probes(feet: NDArray) -> Segments:
    """Returns downward segments through the footprint at each position in `feet`."""
    starts = (feet[:, None] + _FOOTPRINT_OFFSETS + MAX_STEP_HEIGHT_M * _UP).reshape(-1, 3)
    return starts, np.broadcast_to(-2 * MAX_STEP_HEIGHT_M * _UP, starts.shape)


def _compute_floor_offsets(fractions: NDArray, normals: NDArray) -> NDArray:
    """Returns each floor's height relative to the feet, or NaN, from the hits of `_build_floor_probes`.

    Two opposite probes are enough support, so the character crosses narrow gaps.
    """
    fractions = np.where(normals[:, 1] > _MIN_FLOOR_NORMAL_Y, fractions, np.inf).reshape(-1, len(_FOOTPRINT_OFFSETS))
    is_hit = fractions <= 1
    is_supported = is_hit[:, 0] | (is_hit[:, 1] & is_hit[:, 2]) | (is_hit[:, 3] & is_hit[:, 4])
    return np.where(is_supported, MAX_STEP_HEIGHT_M * (1 - 2 * fractions.min(1)), np.nan)


def _complex_to_xz(displacements: NDArray) -> NDArray:
    """Converts complex x + iz values to (x, 0, z) rows."""
    return np.column_stack([displacements.real, np.zeros(len(displacements)), displacements.imag])


def _dot_complex(first: complex, second: complex) -> float:
    return (first * second.conjugate()).real
