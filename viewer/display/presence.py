"""Detects that a headset has been taken off. Few runtimes report it, but the frames stop or the pose stops changing."""

import numpy as np

from viewer.core.frame import Frame

_STATIONARY_TIMEOUT_S = 6.0
_MAX_FRAME_GAP_S = 3.0
_MOTION_THRESHOLD = 0.004  # per matrix element: 4 mm or 0.25 degrees. A worn headset moves more.


class PresenceDetector:
    def __init__(self) -> None:
        self._previous_frame: Frame | None = None
        self._last_motion_frame: Frame | None = None  # None once the removal has been reported
        self._last_motion_pose = np.zeros((4, 4))

    def detect_removal(self, frame: Frame) -> bool:
        """Returns True once per removal. `frame.time_s` must be on the frame source's own clock."""
        previous = self._previous_frame
        self._previous_frame = frame if frame.capabilities.is_head_mounted else None
        is_removed = bool(
            previous and (not frame.capabilities.is_head_mounted or frame.time_s - previous.time_s > _MAX_FRAME_GAP_S)
        )
        if frame.capabilities.is_head_mounted and np.abs(frame.head - self._last_motion_pose).max() > _MOTION_THRESHOLD:
            self._last_motion_frame = frame
            self._last_motion_pose = np.array(frame.head, float)
        elif self._last_motion_frame and (
            is_removed or frame.time_s - self._last_motion_frame.time_s > _STATIONARY_TIMEOUT_S
        ):
            is_removed = True
            self._last_motion_frame = None
        return is_removed
