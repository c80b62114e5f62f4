"""Head movements for the benchmarks."""

import math
from collections.abc import Callable

from viewer.core.frame import SCRIPT_HZ, ScriptFrame
from viewer.core.geometry import Matrix, create_look_pose

EYE_HEIGHT_M = 1.6
GAZE_DEG = -10.0
_WALK_X_M = 1.1  # avoids the table in test_room


def _compute_walking_pose(time_s: float) -> Matrix:
    phase = 2 * math.pi * 2 * time_s  # two steps a second bob and sway the head
    position = (_WALK_X_M + 0.02 * math.sin(phase / 2), EYE_HEIGHT_M + 0.02 * math.sin(phase), 1.2 - 1.4 * time_s)
    return create_look_pose(position, 2 * math.sin(phase / 2), GAZE_DEG + math.cos(phase))


def _compute_look_about_pose(time_s: float) -> Matrix:
    frame_index = time_s * SCRIPT_HZ
    return create_look_pose(
        (0.1 * math.sin(frame_index / 45), EYE_HEIGHT_M, 0), 20 * math.sin(math.radians(frame_index)), GAZE_DEG
    )


HEAD_PATHS: dict[str, Callable[[float], Matrix]] = {
    "still": lambda _: create_look_pose((0, EYE_HEIGHT_M, 0), 0, GAZE_DEG),
    "slow": lambda time_s: create_look_pose((0.2 * time_s, EYE_HEIGHT_M, 0), 25 * time_s - 15, GAZE_DEG),
    "fast": lambda time_s: create_look_pose((0, EYE_HEIGHT_M, 0), 200 * time_s - 140, GAZE_DEG),
    "walking": _compute_walking_pose,
    "look-about": _compute_look_about_pose,
}


def create_head_script(path_name: str, frame_count: int, first_frame_index: int = 0) -> list[ScriptFrame]:
    return [
        ScriptFrame(frame_index / SCRIPT_HZ, HEAD_PATHS[path_name](frame_index / SCRIPT_HZ))
        for frame_index in range(first_frame_index, first_frame_index + frame_count)
    ]
