"""Constrains stick movement and teleports to the scene's geometry. Physical head motion is never constrained."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.frame import LEFT, SCRIPT_HZ, Frame, State
from viewer.core.geometry import Matrix, Ray
from viewer.scene.character_controller import CharacterController
from viewer.scene.equirect import VIEWPOINT
from viewer.scene.hand import GRIP_POINTING_RAY, get_pointing_ray
from viewer.scene.selection import Selection
from viewer.ui.actions import MAX_FRAME_GAP_S, PRESS_THRESHOLD, RELEASE_THRESHOLD, WALK_M_PER_S, FrameCommands

_STEP_SMOOTHING_S = 0.12  # time constant with which the view follows a step
_VIGNETTE_FADE_IN_S = 0.15
_VIGNETTE_FADE_OUT_S = 0.35
_ARC_SPEED_M_PER_S = 8.5
_GRAVITY = np.array([0, -9.8, 0])
_ARC_TIMES_S = np.concatenate([np.arange(0, 0.7, 0.05), np.arange(0.7, 2.5, 0.12)])[:, None]
# Teleport rays for a controller with no aim pose, in grip space, and for no controller, in head space.
_GRIP_RAY = Ray(np.zeros(3), GRIP_POINTING_RAY.direction)
_HEAD_RAY = Ray(np.array([-0.15, -0.3, -0.2]), np.array([0, 0, -1.0]))


class TeleportArc(NamedTuple):
    points: NDArray  # in world space
    is_valid: bool  # whether the user can stand at the last point


class Locomotion:
    """`resolve_movement` updates `vignette_amount`, from 0 to 1, and `arc`, the teleport being aimed."""

    def __init__(self) -> None:
        self.arc: TeleportArc | None = None
        self.vignette_amount = 0.0
        self._pending_rise_m = 0.0
        self._scene_controller: tuple[object, CharacterController] | None = None

    def resolve_movement(
        self, previous_state: State, requested_state: State, frame: Frame, commands: FrameCommands, selection: Selection
    ) -> tuple[State, bool]:
        """Returns `requested_state` with its movement constrained, and whether the user has teleported."""
        delta_s = frame.time_s - (previous_state.time_s or 0.0)
        delta_s = delta_s if delta_s <= MAX_FRAME_GAP_S else 1 / SCRIPT_HZ
        head = frame.head[:, 3]
        world_from_tracking = requested_state.world_from_tracking.copy()
        has_teleported = False
        speed = 0.0
        start = head[:3] if "home" in commands.actions else (previous_state.world_from_tracking @ head)[:3]
        requested_offset = (world_from_tracking @ head)[:3] - start
        if selection.scene.equirect:  # captured from one viewpoint, so the head must stay there
            world_from_tracking[:3, 3] += VIEWPOINT - start - requested_offset
            self.arc = None
            self.vignette_amount = 0.0
            return replace(requested_state, world_from_tracking=world_from_tracking), False
        if "home" in commands.actions or not self._has_controller(selection):
            self._pending_rise_m = 0.0
        feet = np.array([start[0], world_from_tracking[1, 3] + self._pending_rise_m, start[2]])
        if requested_state.locomotion_mode == "teleport":
            end = self._update_teleport(frame, commands, requested_state.world_from_tracking, selection)
            has_teleported = end is not None
        else:
            self.arc = None
            end = None
            if math.hypot(requested_offset[0], requested_offset[2]) > 1e-6 and (
                controller := self._get_controller(selection, frame)
            ):
                end = controller.move_feet(feet, requested_offset, head[1])
            if end is not None and commands.walk is not frame.keyboard_mouse.move_axes:
                speed = math.dist(end, feet) / (delta_s or 1)
        allowed_offset = np.zeros(3) if end is None else end - feet
        self._pending_rise_m += allowed_offset[1]
        allowed_offset[1] = self._pending_rise_m * (
            1 if has_teleported or abs(self._pending_rise_m) < 1e-4 else -math.expm1(-delta_s / _STEP_SMOOTHING_S)
        )
        self._pending_rise_m -= allowed_offset[1]
        world_from_tracking[:3, 3] += allowed_offset - requested_offset
        target_amount = min(1.5 * speed / WALK_M_PER_S, 1.0) if requested_state.vignette else 0.0
        vignette_change = target_amount - self.vignette_amount
        self.vignette_amount += min(
            max(vignette_change, -delta_s / _VIGNETTE_FADE_OUT_S), delta_s / _VIGNETTE_FADE_IN_S
        )
        return replace(requested_state, world_from_tracking=world_from_tracking), has_teleported

    def _update_teleport(
        self, frame: Frame, commands: FrameCommands, world_from_tracking: Matrix, selection: Selection
    ) -> NDArray | None:
        """Updates `arc` while the stick is pushed. Returns the destination in the frame in which it is released."""
        arc = self.arc
        self.arc = None
        is_released = math.hypot(*commands.walk) < RELEASE_THRESHOLD if arc else commands.walk[1] < PRESS_THRESHOLD
        if is_released:
            if arc and arc.is_valid and self._scene_controller and self._scene_controller[0] is selection.scene:
                self._scene_controller[1].set_last_position(arc.points[-1])
                return arc.points[-1]
        elif controller := self._get_controller(selection, frame):
            ray = None if frame.capabilities.is_desktop else get_pointing_ray(frame.hands[LEFT], _GRIP_RAY)
            if ray is None:
                ray = _HEAD_RAY.transform_by(frame.head)
            origin, direction = ray.transform_by(world_from_tracking)
            points = origin + _ARC_SPEED_M_PER_S * _ARC_TIMES_S * direction + _GRAVITY * _ARC_TIMES_S**2 / 2
            # The path starts at the head, so that a hand put through a wall cannot teleport past it.
            point_count, end, is_valid = controller.find_teleport_target(
                np.vstack([(world_from_tracking @ frame.head)[:3, 3], points])
            )
            self.arc = TeleportArc(
                points if end is None else np.vstack([points[: point_count - 1], end]), is_valid and point_count > 1
            )
        return None

    def _has_controller(self, selection: Selection) -> bool:
        return self._scene_controller is not None and self._scene_controller[0] is selection.scene

    def _get_controller(self, selection: Selection, frame: Frame) -> CharacterController | None:
        """Returns None while the collision index is being built, which only real-time frames do not wait for."""
        if not self._has_controller(selection):
            collision_index = selection.get_collision_index(wait=not frame.capabilities.is_realtime)
            self._scene_controller = (
                (selection.scene, CharacterController(collision_index)) if collision_index else None
            )
        return self._scene_controller[1] if self._scene_controller else None
