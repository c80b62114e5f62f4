"""The desktop simulator: a headset's optics in a window, with mouse-controlled head rotation."""

import time
from collections.abc import Callable

import numpy as np

from viewer.core.frame import DESKTOP, Frame, Hand
from viewer.core.geometry import Fov, Matrix, Size, create_look_pose
from viewer.display.optics import Optics
from viewer.display.placement import fit_eye_size
from viewer.display.protocol import STEREO, MirrorOptions
from viewer.display.screen import MirrorWindow
from viewer.display.spectator_camera import compute_widest_crop
from viewer.gl.context import is_software_renderer
from viewer.render.gbuffer import GBuffer

_HEAD_POSITION = (0.0, 1.6, 0.0)
_SOFTWARE_WINDOW_SIZE = Size(800, 440)  # a software renderer reaches several frames a second at this size


def _compute_hand_pose(side_sign: int, fov: Fov, is_single_view: bool) -> Matrix:
    """Returns head-from-grip for the left (-1) or right (1) hand: low in the view, fingers up, palm facing the head."""
    palm_rotation = np.array([[0, 0, -side_sign, 0], [0, -1, 0, 0], [-side_sign, 0, 0, 0], [0, 0, 0, 1.0]])
    if is_single_view:
        distance_m = 0.8
        x_m = 0.76 * fov.right * distance_m
        y_m = 0.64 * fov.bottom * distance_m
    else:
        distance_m = 0.42
        x_m = 0.21
        y_m = 0.72 * fov.bottom * distance_m
    # Parallel to the image plane, so that text stays sharp.
    return create_look_pose((side_sign * x_m, y_m, -distance_m)) @ palm_rotation


def _create_crop_mask(crop: Fov, fov: Fov) -> tuple[Matrix, Matrix]:
    """Returns a visibility mask that hides the right eye, and the left eye outside `crop` plus a 3% margin."""
    left, right, bottom, top = (1.03 * tangent for tangent in crop)
    extent = 2 * max(map(abs, fov))
    borders = [
        (-extent, left, -extent, extent),
        (right, extent, -extent, extent),
        (-extent, extent, -extent, bottom),
        (-extent, extent, top, extent),
    ]
    left_mask, right_mask = (
        np.array(
            [[(x0, y0), (x1, y0), (x1, y1), (x0, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in rectangles], np.float32
        ).reshape(-1, 2)
        for rectangles in (borders, [(-extent, extent, -extent, extent)])
    )
    return left_mask, right_mask


class DesktopSimulator:
    def __init__(
        self, window: MirrorWindow, optics: Optics, eye_size: Size | None, mirror_options: MirrorOptions = STEREO
    ) -> None:
        self._window = window
        self._optics = optics.resize_eyes(eye_size)
        fov = self._optics.left_fov
        self._crop_fov = compute_widest_crop(fov) if mirror_options.is_single_view else None
        self._visibility_mask = (
            _create_crop_mask(self._crop_fov, fov) if self._crop_fov and mirror_options.is_crop_only else None
        )
        # Chosen once: a new size would rebuild every net on each resize event.
        self._eye_size = eye_size or _choose_eye_size(window.size, optics, self._crop_fov)
        self._head_from_grips = [
            _compute_hand_pose(side, self._crop_fov or optics.left_fov, mirror_options.is_single_view)
            for side in (-1, 1)
        ]
        self._last_frame_s = 0.0

    def wait_for_frame(self) -> Frame:
        """Returns the next frame, whose `time_s` is from `time.perf_counter`."""
        period_s = 1 / self._window.refresh_hz
        # Vsync paces the loop where it works. This sleep prevents a busy loop where it does not.
        time.sleep(max(0.0, self._last_frame_s + 0.8 * period_s - time.perf_counter()))
        self._last_frame_s = time.perf_counter()
        head = create_look_pose(
            _HEAD_POSITION, self._window.input_collector.yaw_deg, self._window.input_collector.pitch_deg
        )
        return Frame(
            time_s=self._last_frame_s,
            head=head,
            eyes=self._optics.compute_eyes(head),
            eye_size=self._eye_size,
            hands=(
                Hand(None if self._crop_fov else head @ self._head_from_grips[0]),
                Hand(head @ self._head_from_grips[1]),
            ),
            capabilities=DESKTOP,
            period_s=period_s,
            refresh_hz=self._window.refresh_hz,
            visibility_mask=self._visibility_mask,
            crop_fov=self._crop_fov,
        )

    def present_frame(self, images: tuple[GBuffer, GBuffer], on_drawn: Callable[[], None]) -> None:
        on_drawn()
        self._window.show_images(images, vsync=True)


def _choose_eye_size(window_size: Size, optics: Optics, crop_fov: Fov | None) -> Size:
    native_size = optics.eye_size
    size_limits = [window_size]
    if is_software_renderer():
        size_limits.append(_SOFTWARE_WINDOW_SIZE)
    if not crop_fov:
        return min(native_size, *(fit_eye_size(limit, native_size) for limit in size_limits))
    crop_width_px = (crop_fov.right - crop_fov.left) * optics.left_fov.compute_focal_px(native_size)
    return min(native_size, *(native_size.scale_by(limit.width / crop_width_px) for limit in size_limits))
