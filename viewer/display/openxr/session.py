"""One OpenXR session: its state machine and its frame calls. All of it runs with the GL context current."""

import ctypes
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import xr
from OpenGL import GL
from xr import raw_functions as raw

from viewer.core.errors import UserError
from viewer.core.frame import HEADSET, Frame
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.openxr.binding import create_graphics_binding
from viewer.display.openxr.controllers import Controllers
from viewer.display.openxr.projection_layer import ProjectionLayer
from viewer.display.openxr.results import check_result, get_error_name
from viewer.display.openxr.runtime import COLOUR_SPACE, DEPTH, REFRESH_RATE, STEREO, System
from viewer.display.openxr.tracking import Tracking
from viewer.display.openxr.visibility_mask import read_hidden_triangles
from viewer.gl.context import describe_gl
from viewer.render.gbuffer import GBuffer

log = logging.getLogger(__name__)

_VALID_PERIOD_RANGE_S = (1 / 500, 1 / 10)  # runtimes have reported zero, and hours
_TRANSIENT_ERRORS = (xr.Result.ERROR_TIME_INVALID, xr.Result.ERROR_POSE_INVALID)  # they affect one frame only
_MAX_REJECTED_FRAMES = 100
_EXIT_TIMEOUT_S = 1.0


class HeadsetSession(ResourceScope):
    """The constructor raises UserError. Later calls raise `xr.XrException` if the session has become unusable."""

    def __init__(
        self, system: System, eye_size: Size | None, reclaim_context: Callable[[], None], with_depth: bool = True
    ) -> None:
        self._system = system
        self._instance = system.runtime.instance
        self._reclaim_context = reclaim_context
        self.state = xr.SessionState.UNKNOWN
        self.is_running = False
        self.refresh_hz: float | None = None
        self._period_s = 1 / 90
        self._rejected_frame_count = 0
        self._event = xr.EventDataBuffer()
        self._wait_info = xr.FrameWaitInfo()
        self._frame_state = xr.FrameState()
        self._begin_info = xr.FrameBeginInfo()
        self._idle_since_ns: int | None = None
        self.idle_duration_s = 0.0  # time without a requested frame, where that may indicate a disconnection
        # Virtual Desktop accepts depth, and ignores it.
        with_depth &= DEPTH in system.runtime.extensions and not system.runtime.is_virtual_desktop
        try:
            self._create_session(eye_size or system.eye_size, with_depth)
        except xr.XrException as error:
            raise _convert_session_error(system, error) from error

    def _create_session(self, size: Size, with_depth: bool) -> None:
        system = self._system
        if size.width > system.max_eye_size.width or size.height > system.max_eye_size.height:
            raise UserError(
                f"{system.name} takes images of up to {system.max_eye_size}, not {size}.\nLower --eye-size."
            )
        # Required before xrCreateSession. Its maximum is only the newest version that the runtime was tested with.
        min_gl_version = xr.get_opengl_graphics_requirements_khr(self._instance, system.id).min_api_version_supported
        log.debug("%s needs OpenGL %s or later", system.runtime.name, min_gl_version)
        self.on_close(self._reclaim_context)
        self._binding = create_graphics_binding()
        self._handle = xr.create_session(self._instance, xr.SessionCreateInfo(system_id=system.id, next=self._binding))
        self.on_close(raw.xrDestroySession, self._handle)
        self._reclaim_context()
        if COLOUR_SPACE in system.runtime.extensions:  # else Meta's headsets stretch sRGB to the Rift CV1's gamut
            with suppress(xr.XrException):
                xr.set_color_space_fb(self._handle, xr.ColorSpaceFB.REC709)
        self._tracking = Tracking(self._handle)
        self.controllers = Controllers(self._instance, self._handle)
        self._layer = self.own(ProjectionLayer(self._reclaim_context))
        self._layer.allocate_swapchains(self._handle, self._tracking.space, size, with_depth)
        self._reclaim_context()
        self.on_close(GL.glFinish)  # the GPU must finish with the swapchains before they are destroyed
        self.on_close(self._request_exit)
        self._empty_end_info = xr.FrameEndInfo(environment_blend_mode=system.blend_mode)
        header_pointer_type = ctypes.POINTER(xr.CompositionLayerBaseHeader)
        self._layers = (header_pointer_type * 1)(
            ctypes.cast(ctypes.pointer(self._layer.projection), header_pointer_type)
        )
        self._end_info = xr.FrameEndInfo(environment_blend_mode=system.blend_mode, layers=self._layers)
        self._visibility_mask = read_hidden_triangles(system.runtime, self._handle)
        self._read_refresh_rate()

    @property
    def is_visible(self) -> bool:
        return self.state in (xr.SessionState.VISIBLE, xr.SessionState.FOCUSED)

    def describe_session(self) -> str:
        rate = f" at {self.refresh_hz:g} Hz" if self.refresh_hz else ""
        floor = "the runtime's floor" if self._tracking.has_stage else "an assumed floor"
        return f"{self._system.name}, {self._layer.size} an eye{rate} ({self._layer.format_description}), {floor}"

    def wait_for_frame(self) -> Frame | None:
        """Returns the next frame, timed by the runtime's clock, or None after ending a frame that is not rendered."""
        self._handle_events()
        if not self.is_running:
            return None
        time_ns = self._begin_frame()
        self._update_idle_duration(time_ns)
        view = self._tracking.locate_head_and_eyes(time_ns) if self._frame_state.should_render else None
        hands = self.controllers.read_hands(self._tracking, time_ns)
        if view is None:
            self._end_frame(self._empty_end_info)
            return None
        period_s = self._frame_state.predicted_display_period / 1e9
        if _VALID_PERIOD_RANGE_S[0] <= period_s <= _VALID_PERIOD_RANGE_S[1]:
            self._period_s = period_s
        head, eyes, recentred = view
        size = self._layer.size
        timing = self._period_s, self.refresh_hz
        return Frame(
            time_ns / 1e9, head, eyes, size, hands, HEADSET, *timing, recentred, visibility_mask=self._visibility_mask
        )

    def submit_frame(self, images: tuple[GBuffer, GBuffer], on_drawn: Callable[[], None] = lambda: None) -> None:
        self._layer.copy_images(images, self._tracking.views)
        on_drawn()
        self._end_frame(self._end_info)

    def _update_idle_duration(self, time_ns: int) -> None:
        """After a disconnection, Virtual Desktop stops requesting frames in any state, and sends no event."""
        expects_frames = self.is_visible or self._system.runtime.is_virtual_desktop
        self._idle_since_ns = (
            (self._idle_since_ns or time_ns) if expects_frames and not self._frame_state.should_render else None
        )
        self.idle_duration_s = (time_ns - (self._idle_since_ns or time_ns)) / 1e9

    def _begin_frame(self) -> int:
        check_result(raw.xrWaitFrame(self._handle, self._wait_info, self._frame_state))
        check_result(raw.xrBeginFrame(self._handle, self._begin_info))
        self._reclaim_context()
        return self._frame_state.predicted_display_time

    def _end_frame(self, info: xr.FrameEndInfo) -> None:
        info.display_time = self._frame_state.predicted_display_time
        result = raw.xrEndFrame(self._handle, info)
        self._reclaim_context()
        self._rejected_frame_count = self._rejected_frame_count + 1 if result in _TRANSIENT_ERRORS else 0
        if not 0 < self._rejected_frame_count <= _MAX_REJECTED_FRAMES:
            check_result(result)

    def _handle_events(self) -> None:
        event_types = xr.StructureType
        while True:
            self._event._type = event_types.EVENT_DATA_BUFFER
            self._event._next = None
            if check_result(raw.xrPollEvent(self._instance, self._event)) == xr.Result.EVENT_UNAVAILABLE:
                return
            match self._event._type:  # the raw integer: a newer runtime may send types unknown to pyopenxr
                case event_types.EVENT_DATA_SESSION_STATE_CHANGED:
                    self._enter_state(xr.SessionState(self._cast_event(xr.EventDataSessionStateChanged).state))
                case event_types.EVENT_DATA_INSTANCE_LOSS_PENDING:
                    raise xr.InstanceLostError
                case event_types.EVENT_DATA_REFERENCE_SPACE_CHANGE_PENDING:
                    change = self._cast_event(xr.EventDataReferenceSpaceChangePending)
                    if change._reference_space_type == xr.ReferenceSpaceType.LOCAL:
                        self._tracking.schedule_recentre(change.change_time)
                case event_types.EVENT_DATA_INTERACTION_PROFILE_CHANGED:
                    log.debug("Controllers: %s", self.controllers.describe_profiles())
                case event_types.EVENT_DATA_VISIBILITY_MASK_CHANGED_KHR:
                    self._visibility_mask = read_hidden_triangles(self._system.runtime, self._handle)
                case event_types.EVENT_DATA_DISPLAY_REFRESH_RATE_CHANGED_FB:
                    self._read_refresh_rate()

    def _cast_event(self, structure: Any) -> Any:
        return structure.from_buffer(self._event)

    def _enter_state(self, state: xr.SessionState) -> None:
        log.debug("OpenXR session is %s", state.name)
        self.state = state
        self._idle_since_ns = None
        if state == xr.SessionState.READY:
            check_result(raw.xrBeginSession(self._handle, xr.SessionBeginInfo(STEREO)))
            self.is_running = True
            self._read_refresh_rate()
        elif state == xr.SessionState.STOPPING:
            self.is_running = False
            check_result(raw.xrEndSession(self._handle))
        elif state == xr.SessionState.EXITING:
            self.is_running = False
        elif state == xr.SessionState.LOSS_PENDING:
            self.is_running = False
            raise xr.SessionLostError
        self._reclaim_context()

    def _read_refresh_rate(self) -> None:
        if REFRESH_RATE in self._system.runtime.extensions:
            with suppress(xr.XrException):
                hz = xr.get_display_refresh_rate_fb(self._handle).value
                self.refresh_hz = hz if 1 / _VALID_PERIOD_RANGE_S[1] <= hz <= 1 / _VALID_PERIOD_RANGE_S[0] else None

    def _request_exit(self) -> None:
        """Lets the runtime fade to its home environment instead of freezing on the last frame."""
        deadline_s = time.monotonic() + _EXIT_TIMEOUT_S
        with suppress(xr.XrException):
            if self.is_running:
                check_result(raw.xrRequestExitSession(self._handle))
                self._handle_events()
            while self.is_running and time.monotonic() < deadline_s:
                self._begin_frame()
                self._end_frame(self._empty_end_info)
                self._handle_events()


def _convert_session_error(system: System, error: Exception) -> UserError:
    if isinstance(error, xr.GraphicsDeviceInvalidError):
        python = getattr(sys, "_base_executable", sys.executable)  # a venv's python.exe only launches this one
        fix_hint = (
            f"In Windows' Settings > Display > Graphics, set {python} to High performance."
            if sys.platform == "win32"
            else "On NVIDIA, set __NV_PRIME_RENDER_OFFLOAD=1 and __GLX_VENDOR_LIBRARY_NAME=nvidia; else DRI_PRIME=1."
        )
        return UserError(f"The headset is on another GPU than OpenGL, which is on {describe_gl()}.\n{fix_hint}")
    return UserError(
        f"{system.runtime.name} cannot start a session on {system.name} ({get_error_name(error)}).\n"
        "Close other VR programs, restart the headset's PC software, and update the GPU's driver."
    )
