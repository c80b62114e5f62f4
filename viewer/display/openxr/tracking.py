"""Head, eye and hand poses.

Poses are located in LOCAL space, which every runtime has and which follows the user's recentring, and then
translated so that the origin is on the floor: STAGE's floor if there is one, else a standing height below the head.
"""

import ctypes
import math

import xr
from xr import raw_functions as raw

from viewer.core.geometry import Eye, Fov, Matrix, create_pose_matrix
from viewer.display.openxr.results import check_result
from viewer.display.openxr.runtime import STEREO

STANDING_EYE_HEIGHT_M = 1.6
_MAX_ORIGIN_DISTANCE_M = 1.5  # SteamVR's LOCAL origin may be an old seated position, far from the user
_FLOOR_CHANGE_THRESHOLD_M = 0.02

_VALID_FLAGS = xr.SPACE_LOCATION_ORIENTATION_VALID_BIT | xr.SPACE_LOCATION_POSITION_VALID_BIT  # the same bits for views
_TRACKED_FLAGS = xr.SPACE_LOCATION_ORIENTATION_TRACKED_BIT | xr.SPACE_LOCATION_POSITION_TRACKED_BIT


class Tracking:
    """The reference spaces are destroyed with the session."""

    def __init__(self, session: xr.Session) -> None:
        def create_space(space_type: xr.ReferenceSpaceType) -> xr.Space:
            return xr.create_reference_space(session, xr.ReferenceSpaceCreateInfo(space_type))

        space_types = xr.ReferenceSpaceType
        self._session = session
        self.space = create_space(space_types.LOCAL)
        self._view_space = create_space(space_types.VIEW)
        self._stage_space = (
            create_space(space_types.STAGE)
            if space_types.STAGE in list(xr.enumerate_reference_spaces(session))
            else None
        )
        self.has_stage = self._stage_space is not None
        self.views = (xr.View * 2)(xr.View(), xr.View())
        self._views_info = xr.ViewLocateInfo(STEREO, 0, self.space)
        self._view_state = xr.ViewState()
        self._view_count = ctypes.c_uint32()
        self._location = xr.SpaceLocation()
        self._offset = [0.0, 0.0, 0.0]  # from LOCAL to tracking space
        self._recentre_time_ns: int | None = 0

    def schedule_recentre(self, time_ns: int) -> None:
        self._recentre_time_ns = time_ns

    def locate_head_and_eyes(self, time_ns: int) -> tuple[Matrix, tuple[Eye, Eye], bool] | None:
        """Returns (head, eyes, whether tracking space jumped since the last call), or None without a valid pose."""
        self._views_info.display_time = time_ns
        result = raw.xrLocateViews(self._session, self._views_info, self._view_state, 2, self._view_count, self.views)
        if not _is_locate_successful(result) or self._view_state._view_state_flags & _VALID_FLAGS != _VALID_FLAGS:
            return None
        head = self._locate_space(self._view_space, self.space, time_ns)
        left, right = (_unpack_pose(view.pose) for view in self.views)
        left_fov, right_fov = (_convert_fov(view.fov) for view in self.views)
        if not (head and left and right and left_fov and right_fov):
            return None
        is_recentred = self._update_origin(head, time_ns)
        return (
            self._convert_to_tracking_space(head),
            (
                Eye(self._convert_to_tracking_space(left), left_fov),
                Eye(self._convert_to_tracking_space(right), right_fov),
            ),
            is_recentred,
        )

    def locate_hand(self, action_space: xr.Space, time_ns: int) -> Matrix | None:
        """Returns None if the pose is invalid, or valid but not currently tracked."""
        pose = self._locate_space(action_space, self.space, time_ns)
        return (
            self._convert_to_tracking_space(pose) if pose and self._location._location_flags & _TRACKED_FLAGS else None
        )

    def _update_origin(self, head: list[float], time_ns: int) -> bool:
        is_recentred = self._recentre_time_ns is not None and time_ns >= self._recentre_time_ns
        if is_recentred:
            self._recentre_time_ns = None
            x, y, z = head[:3]
            self._offset = [0.0, STANDING_EYE_HEIGHT_M - y, 0.0]
            if math.hypot(x, z) > _MAX_ORIGIN_DISTANCE_M:
                self._offset[0] = -x
                self._offset[2] = -z
        local_in_stage = (
            self._locate_space(self.space, self._stage_space, time_ns) if self._stage_space is not None else None
        )
        if local_in_stage:
            is_recentred |= abs(local_in_stage[1] - self._offset[1]) > _FLOOR_CHANGE_THRESHOLD_M
            self._offset[1] = local_in_stage[1]
        return is_recentred

    def _locate_space(self, space: xr.Space, base: xr.Space, time_ns: int) -> list[float] | None:
        is_located = _is_locate_successful(raw.xrLocateSpace(space, base, time_ns, self._location))
        return (
            _unpack_pose(self._location.pose)
            if is_located and self._location._location_flags & _VALID_FLAGS == _VALID_FLAGS
            else None
        )

    def _convert_to_tracking_space(self, pose: list[float]) -> Matrix:
        x, y, z = self._offset
        return create_pose_matrix([pose[0] + x, pose[1] + y, pose[2] + z, *pose[3:]])


def _is_locate_successful(result: xr.Result) -> bool:
    """After a long stall, a frame's time can be older than the runtime's pose history."""
    return result != xr.Result.ERROR_TIME_INVALID and check_result(result) >= 0


def _unpack_pose(pose: xr.Posef) -> list[float] | None:
    """Returns position and quaternion, or None for the zeros and NaNs that runtimes mark as valid at start-up."""
    position = pose.position
    rotation = pose.orientation
    values = [position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w]
    return values if 0.9 < math.hypot(*values[3:]) < 1.1 and math.isfinite(sum(values)) else None


def _convert_fov(fov: xr.Fovf) -> Fov | None:
    left = fov.angle_left
    right = fov.angle_right
    down = fov.angle_down
    up = fov.angle_up
    return Fov(math.tan(left), math.tan(right), math.tan(down), math.tan(up)) if left < right and down < up else None
