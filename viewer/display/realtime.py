"""The windowed display: the headset while one is available, otherwise the desktop simulator if the mode allows it."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from viewer.core.errors import UserError
from viewer.core.frame import Frame
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.desktop import DesktopSimulator
from viewer.display.openxr import require_openxr
from viewer.display.optics import Optics
from viewer.display.presence import PresenceDetector
from viewer.display.protocol import STEREO, MirrorOptions
from viewer.display.screen import MirrorWindow
from viewer.display.spectator_camera import SpectatorCamera
from viewer.render.gbuffer import GBuffer

if TYPE_CHECKING:
    from viewer.display.openxr.headset import Headset

log = logging.getLogger(__name__)

_HEADSET_GRACE_PERIOD_S = 2.0  # to find a headset, so that nets are not first built at the window's size
_IDLE_SLEEP_S = 0.02
_BLANK_INTERVAL_S = 0.5
_MIN_TIME_STEP_S = 1e-4
_MAX_TIME_STEP_S = 0.5  # scene time does not advance during a pause


class RealtimeDisplay(ResourceScope):
    def __init__(
        self,
        display_mode: str,
        window: MirrorWindow,
        optics: Optics,
        eye_size: Size | None,
        mirror_options: MirrorOptions = STEREO,
    ) -> None:
        self._window = window
        self._camera = SpectatorCamera() if mirror_options.is_single_view else None
        self._presence = PresenceDetector()
        self._desktop = (
            DesktopSimulator(window, optics, eye_size, mirror_options) if display_mode != "headset" else None
        )
        self._headset: Headset | None = None
        if display_mode != "desktop":
            try:
                require_openxr()
            except UserError as error:
                if display_mode == "headset":
                    raise
                log.info("%s Showing the desktop view.", error)
            else:
                from viewer.display.openxr import headset

                self._headset = self.own(headset.Headset(window, eye_size, is_required=display_mode == "headset"))
        self._source: DesktopSimulator | Headset | None = None

    def iter_frames(self) -> Iterator[Frame]:
        time_s = 0.0
        previous: Frame | None = None
        for frame in self._iter_source_frames():
            has_source_changed = previous is not None and frame.capabilities != previous.capabilities
            if previous is not None:  # each source has its own clock
                step_s = frame.period_s if has_source_changed else frame.time_s - previous.time_s
                time_s += min(max(step_s, _MIN_TIME_STEP_S), _MAX_TIME_STEP_S)
            recentred = previous is not None and (frame.recentred or has_source_changed)
            previous = frame
            frame = replace(
                frame, time_s=time_s, recentred=recentred, headset_removed=self._presence.detect_removal(frame)
            )
            self._window.crop = self._camera.update_crop(frame) if self._camera else None
            yield replace(
                frame, keyboard_mouse=self._window.input_collector.take_input(frame.eye_size, self._window.crop)
            )

    def _iter_source_frames(self) -> Iterator[Frame]:
        window = self._window
        headset = self._headset
        started_s = last_shown_s = time.monotonic()
        while not window.close_requested.is_set() and not (headset and headset.is_exit_requested):
            frame = headset.wait_for_frame() if headset else None
            window.status = headset.status if headset else "desktop view"
            now_s = time.monotonic()
            is_headset_expected = headset and (
                headset.has_session_frame
                or (not headset.is_unavailable and now_s < started_s + _HEADSET_GRACE_PERIOD_S)
            )
            if frame:
                self._source = headset
                last_shown_s = now_s
                yield frame
            elif self._desktop and window.is_visible and not is_headset_expected:
                self._source = self._desktop
                last_shown_s = now_s
                yield self._desktop.wait_for_frame()
            else:
                if now_s > last_shown_s + _BLANK_INTERVAL_S:
                    window.input_collector.discard_input()
                    window.show_images((), vsync=False)
                    last_shown_s = now_s
                if not (headset and headset.is_paced_by_runtime):
                    window.close_requested.wait(_IDLE_SLEEP_S)

    def present_frame(self, images: tuple[GBuffer, GBuffer], on_drawn: Callable[[], None]) -> None:
        assert self._source, "present_frame requires a frame from iter_frames"
        self._source.present_frame(images, on_drawn)

    def apply_haptic_feedback(self, hand_index: int, strength: float, duration_s: float) -> None:
        if self._headset:
            self._headset.apply_haptic_feedback(hand_index, strength, duration_s)
