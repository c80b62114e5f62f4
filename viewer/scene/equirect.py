"""A 360° or 180° photo or video as a scene: its layout on the sphere, its frames, their depth and their motion."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix, Size, create_look_pose, create_pose_matrix
from viewer.scene.video_source import VideoSource, YuvFrame

VIEWPOINT = np.array([0, 1.6, 0])  # the centre of projection, in world space
_IPD_M = 0.063
_MIN_DEPTH_M = 0.6
_PHOTO_FLOW_WIDTH_PX = 1280
_VIDEO_FLOW_WIDTH_PX = 768  # width of 360°, for depth and motion estimation
_NOISE_LEVELS = 3.0
_FULL_CHANGE_LEVELS = 20.0
_DEPTH_HISTORY_WEIGHT = 0.75  # weight of the previous video frame's depth

Pixels = NDArray[np.uint8]  # (height, width, 4), top row first


class EquirectLayout(NamedTuple):
    """Each eye's image is equirectangular. Its bounds are in degrees, right of its centre and above its equator."""

    stereo: str = ""  # "tb" or "sbs": the left eye's image is on top, or on the left
    left: float = -180.0
    right: float = 180.0
    bottom: float = -90.0
    top: float = 90.0
    is_swapped: bool = False  # the right eye's image comes first
    # The camera's pose in degrees: yaw to the right, then pitch up, then roll clockwise as seen from behind it.
    pose_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def split_eyes(self, pixels: NDArray) -> list[NDArray]:
        if not self.stereo:
            return [pixels]
        axis = int(self.stereo == "sbs")
        half = pixels.shape[axis] // 2
        return np.split(pixels, [half, 2 * half], axis)[:2][:: -1 if self.is_swapped else 1]


class EquirectImage(NamedTuple):
    """A photo, or the first frame of a video."""

    pixels: Pixels
    inverse_depth: NDArray[np.float32]  # (eyes, height, width), in 1/m


class VideoFrame(NamedTuple):
    time_s: float
    planes: YuvFrame
    inverse_depth: NDArray[np.float32]  # as in EquirectImage
    # (height, width, 4) for the left eye. Channels 0 and 1 are the radians right and up to each point's position in the
    # previous frame; channel 2 is the change that this motion does not explain, from 0 to 1.
    motion: NDArray[np.float16]


@dataclass(frozen=True, eq=False)
class EquirectMedia:
    layout: EquirectLayout
    first_frame: EquirectImage
    video_source: VideoSource | None = None
    heading_deg: float = 0.0  # rotates the levelled image to the right

    @property
    def video_path(self) -> Path | None:
        return self.video_source.path if self.video_source else None

    @property
    def world_from_image(self) -> Matrix:
        """The rotation that levels the image and applies `heading_deg`."""
        yaw_deg, pitch_deg, roll_deg = self.layout.pose_deg
        half_roll = math.radians(roll_deg) / 2
        roll = create_pose_matrix([0, 0, 0, 0, 0, -math.sin(half_roll), math.cos(half_roll)])
        return create_look_pose((0, 0, 0), -self.heading_deg - yaw_deg, pitch_deg) @ roll

    def read_looped_frames(self) -> Generator[VideoFrame, None, None]:
        """Yields the video's frames after `first`, looping forever. Times keep increasing across loops."""
        assert self.video_source
        loop_start_s = 0.0
        inverse_depth = self.first_frame.inverse_depth
        previous_left_eye = None
        while True:
            time_s = 0.0
            for time_s, planes in self.video_source.read_frames():
                eyes = downsample_video_eyes(planes, self.layout)
                if previous_left_eye is not None:
                    estimate = estimate_inverse_depth(eyes, self.layout, is_video=True)
                    inverse_depth = _DEPTH_HISTORY_WEIGHT * inverse_depth + (1 - _DEPTH_HISTORY_WEIGHT) * estimate
                    motion = _estimate_motion(eyes[0], previous_left_eye, self.layout)
                    yield VideoFrame(loop_start_s + time_s, planes, inverse_depth, motion)
                previous_left_eye = eyes[0]
            loop_start_s += time_s + self.video_source.frame_duration_s


def get_flow_size(layout: EquirectLayout, is_video: bool) -> Size:
    """Returns the size of one eye's image for estimating depth and motion."""
    px_per_deg = (_VIDEO_FLOW_WIDTH_PX if is_video else _PHOTO_FLOW_WIDTH_PX) / 360
    return Size(
        *(max(round(span * px_per_deg), 16) for span in (layout.right - layout.left, layout.top - layout.bottom))
    )


def downsample_eyes(pixels: Pixels, layout: EquirectLayout, is_video: bool) -> list[Pixels]:
    import cv2

    size = get_flow_size(layout, is_video)
    # Resampling to twice the size and then halving is much faster than one area filter.
    doubled = (cv2.resize(eye, size.scale_by(2)) for eye in layout.split_eyes(pixels))
    return [cv2.resize(eye, size, interpolation=cv2.INTER_AREA).astype(np.uint8, copy=False) for eye in doubled]


def downsample_video_eyes(planes: YuvFrame, layout: EquirectLayout) -> list[Pixels]:
    """Returns approximate RGB (OpenCV's matrix is BT.601), which is enough for comparing frames."""
    import cv2

    eyes_by_plane = [downsample_eyes(plane, layout, is_video=True) for plane in (planes.y, planes.v, planes.u)]
    eyes = (cv2.cvtColor(cv2.merge(eye), cv2.COLOR_YCrCb2RGB) for eye in zip(*eyes_by_plane, strict=True))
    return [eye.astype(np.uint8, copy=False) for eye in eyes]


def estimate_inverse_depth(eyes: list[Pixels], layout: EquirectLayout, is_video: bool) -> NDArray[np.float32]:
    """Estimates inverse depth from the disparity of the downsampled `eyes`. A mono image is infinitely far away."""
    if not layout.stereo:
        return np.zeros((1, 1, 1), np.float32)
    import cv2

    disparities = [
        cv2.medianBlur(sign * _compute_optical_flow(eyes[eye], eyes[1 - eye], layout, is_video)[..., 0], 5)
        for eye, sign in enumerate((-1, 1))
    ]
    latitude_cosines = np.cos(np.radians(np.linspace(layout.top, layout.bottom, len(eyes[0]))))[:, None]
    inverse_depth_per_px = math.radians(layout.right - layout.left) / eyes[0].shape[1] / _IPD_M
    return (
        (np.array(disparities) * latitude_cosines * inverse_depth_per_px).clip(0, 1 / _MIN_DEPTH_M).astype(np.float32)
    )


def _estimate_motion(current: Pixels, previous: Pixels, layout: EquirectLayout) -> NDArray[np.float16]:
    import cv2

    def compute_error(other: NDArray) -> NDArray:
        red, green, blue = cv2.split(cv2.blur(cv2.absdiff(current, other), (5, 5)))
        return np.maximum(np.maximum(red, green), blue).astype(np.float32)

    flow = _compute_optical_flow(current, previous, layout, use_fast_preset=True)
    rows, columns = np.indices(current.shape[:2], np.float32)
    warped_error = compute_error(
        cv2.remap(previous, flow[..., 0] + columns, flow[..., 1] + rows, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
    )
    static_error = compute_error(previous)
    # Flow is zeroed where it does not reduce the error. Otherwise noise would make a static scene's history drift.
    radians_per_px = cv2.blur((static_error > warped_error + 1).astype(np.float32), (3, 3)) * np.float32(
        math.radians(layout.right - layout.left) / current.shape[1]
    )
    change_fraction = ((np.minimum(warped_error, static_error) - _NOISE_LEVELS) / _FULL_CHANGE_LEVELS).clip(0, 1)
    return np.dstack(
        [flow[..., 0] * radians_per_px, flow[..., 1] * -radians_per_px, change_fraction, change_fraction]
    ).astype(np.float16)


def _compute_optical_flow(
    first: Pixels, second: Pixels, layout: EquirectLayout, use_fast_preset: bool
) -> NDArray[np.float32]:
    """Returns the optical flow from `first` to `second`, in pixels right and down."""
    import cv2

    width = first.shape[1]
    padding = width // 16 if layout.right - layout.left == 360 else 0
    greys = [np.pad(image[..., 1], ((0, 0), (padding, padding)), "wrap") for image in (first, second)]
    flow: Any = cv2.DISOpticalFlow.create(
        cv2.DISOPTICAL_FLOW_PRESET_FAST if use_fast_preset else cv2.DISOPTICAL_FLOW_PRESET_MEDIUM
    )
    return flow.calc(*greys, None)[:, padding : padding + width]
