"""The headset's lifecycle: discovery, loss, reconnection, and mirroring to the window."""

import logging
import os
import time
from collections.abc import Callable

import xr

from viewer.core.errors import UserError
from viewer.core.frame import Frame
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.openxr import search
from viewer.display.openxr.controllers import get_enabled_profiles
from viewer.display.openxr.results import get_error_name
from viewer.display.openxr.runtime import System
from viewer.display.openxr.session import HeadsetSession
from viewer.display.screen import MirrorWindow
from viewer.render.gbuffer import GBuffer

log = logging.getLogger(__name__)

_MIRROR_PERIOD_S = 1 / 30  # over any monitor's period, so that forced vsync does not block a swap
_MAX_MIRROR_TIME_FRACTION = 0.03  # of the render thread's time, where swaps block regardless
_MAX_FAILED_SESSIONS = 3
_MAX_BACKOFF_FACTOR = 30
STABLE_FRAME_COUNT = 100  # a session that ends sooner counts as failed
# For a runtime that requests no frames. The timeout doubles each time, since the headset may only be asleep.
INITIAL_IDLE_TIMEOUT_S = 3.0
MAX_IDLE_TIMEOUT_S = 30.0


class Headset(ResourceScope):
    """If `is_required`, a failure to start raises UserError. After one stable session, every failure is retried."""

    def __init__(self, window: MirrorWindow, eye_size: Size | None, is_required: bool) -> None:
        get_enabled_profiles()  # an invalid STYLEVR_CONTROLLERS must not be reported as a missing headset
        self._window = window
        self._eye_size = eye_size
        self._is_required = is_required
        self._session: HeadsetSession | None = None
        self._with_depth = os.environ.get("STYLEVR_DEPTH") != "off"
        self._failed_session_count = 0  # consecutive failures since the last stable session
        self._session_frame_count = 0
        self._has_presented = self._had_stable_session = False
        self._idle_timeout_s = INITIAL_IDLE_TIMEOUT_S
        self._mirror_due_s = 0.0
        self._error_message = ""
        self.has_session_frame = False
        self.is_exit_requested = False  # the user quit through the runtime's menu
        self._search = self.own(search.HeadsetSearch())
        self.on_close(self._close_session)

    @property
    def is_unavailable(self) -> bool:
        return bool(self._error_message) and not self._session

    @property
    def is_paced_by_runtime(self) -> bool:
        """Whether `wait_for_frame` blocks on the runtime even when it returns no frame."""
        return bool(self._session and self._session.is_running)

    @property
    def status(self) -> str:
        if self._session:
            return "in the headset" if self._session.is_visible and self.has_session_frame else "put the headset on"
        return self._error_message.partition("\n")[0] or "looking for a headset"

    def wait_for_frame(self) -> Frame | None:
        try:
            if not self._session and (system := self._search.poll_system()):
                self._open_session(system)
        except UserError as error:
            self._report_error(error, is_recoverable=self._has_presented)
        if not self._session:
            return None
        try:
            frame = self._session.wait_for_frame()
        except xr.XrException as error:
            self._handle_session_error(error)
            return None
        self.is_exit_requested = self._session.state == xr.SessionState.EXITING
        self.has_session_frame |= frame is not None
        if self._session.idle_duration_s > self._idle_timeout_s:
            self._close_idle_session()
        return frame

    def present_frame(self, images: tuple[GBuffer, GBuffer], on_drawn: Callable[[], None]) -> None:
        assert self._session, "present_frame requires a frame from wait_for_frame"
        try:
            self._session.submit_frame(images, on_drawn)
        except xr.XrException as error:
            self._handle_session_error(error)
            return
        self._session_frame_count += 1
        self._has_presented = True
        self._idle_timeout_s = INITIAL_IDLE_TIMEOUT_S
        if self._session_frame_count == STABLE_FRAME_COUNT:
            self._had_stable_session = True
            self._failed_session_count = 0
        if self._failed_session_count < _MAX_FAILED_SESSIONS:
            self._error_message = ""
        if (start_s := time.perf_counter()) >= self._mirror_due_s:
            self._window.show_images(images, vsync=False)
            self._mirror_due_s = start_s + max(
                _MIRROR_PERIOD_S, (time.perf_counter() - start_s) / _MAX_MIRROR_TIME_FRACTION
            )

    def apply_haptic_feedback(self, hand_index: int, strength: float, duration_s: float) -> None:
        if self._session and self.has_session_frame:
            self._session.controllers.apply_haptic_feedback(hand_index, strength, duration_s)

    def _open_session(self, system: System) -> None:
        try:
            self._session = HeadsetSession(system, self._eye_size, self._window.reclaim_context, self._with_depth)
        except UserError:
            self._restart_search()
            raise
        level = logging.DEBUG if self._idle_timeout_s > INITIAL_IDLE_TIMEOUT_S else logging.INFO
        log.log(level, "Headset: %s, through %s", self._session.describe_session(), system.runtime.name)

    def _handle_session_error(self, error: Exception) -> None:
        log.debug("The OpenXR session failed", exc_info=error)
        was_stable = self._session_frame_count >= STABLE_FRAME_COUNT
        self._close_session()
        self._restart_search()
        if self._failed_session_count >= _MAX_FAILED_SESSIONS:
            fix_hint = "Restart the headset's PC software, update the GPU's driver, and run stylevr-doctor."
            rejection = UserError(
                f"The OpenXR runtime keeps refusing our frames ({get_error_name(error)}).\n{fix_hint}"
            )
            self._report_error(rejection, is_recoverable=self._had_stable_session)
        elif not (was_stable or isinstance(error, xr.SessionLostError | xr.InstanceLostError)):
            if self._with_depth:  # depth is the only optional part of a submitted frame
                log.info("The OpenXR runtime rejected a frame (%s). Retrying without depth.", get_error_name(error))
            self._with_depth = False
        elif self._has_presented:
            self._report_error(
                UserError(f"The headset was lost ({get_error_name(error)}).\nCheck its cable and its PC software.")
            )

    def _close_idle_session(self) -> None:
        """Only a new session can distinguish a disconnected or reconnected headset from a sleeping one."""
        self._close_session()
        self._search.release_system(search.RETRY_INTERVAL_S)
        self._idle_timeout_s = min(2 * self._idle_timeout_s, MAX_IDLE_TIMEOUT_S)
        self._report_error(UserError("The headset takes no frames.\nPut it on, or connect it again."))

    def _close_session(self) -> None:
        if self._session:
            self._session.close()
        self._session = None
        self.has_session_frame = False
        self._session_frame_count = 0

    def _restart_search(self) -> None:
        """Backs off exponentially, since opening a session stalls the window."""
        self._search.release_system(search.RETRY_INTERVAL_S * min(2**self._failed_session_count, _MAX_BACKOFF_FACTOR))
        self._failed_session_count += 1

    def _report_error(self, error: UserError, is_recoverable: bool = True) -> None:
        if self._is_required and not is_recoverable:
            raise error
        if str(error) != self._error_message:
            self._error_message = str(error)
            fallback_message = (
                "Waiting for the headset." if self._is_required else "Showing the desktop view until then."
            )
            log.info("%s %s", error, fallback_message)
