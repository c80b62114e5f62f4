"""Decodes a panoramic video to YUV 4:2:0 frames that are small enough to upload at the headset's frame rate."""

import itertools
import math
import threading
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UnreadableMediaError
from viewer.io.videos import BT709, FrameConverter, open_video

if TYPE_CHECKING:
    import av

# 12 MiB of YUV 4:2:0, which takes 1 ms on PCIe 3.0 x16.
MAX_PIXELS_PER_UPLOAD = 4096 * 2048
_MAX_SIDE = 8192
_MIN_HEADSET_RATE_HZ = 72
_MIN_LUMA_DEVIATION = 17  # in 8-bit levels; a frame with less contrast is part of a fade


class YuvFrame(NamedTuple):
    """BT.709 limited-range planes, top row first. `u` and `v` have half the width and height of `y`."""

    y: NDArray[np.uint8]
    u: NDArray[np.uint8]
    v: NDArray[np.uint8]

    def to_rgba(self) -> NDArray[np.uint8]:
        import av

        planes = np.concatenate([plane.ravel() for plane in self]).reshape(-1, self.y.shape[1])
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        return frame.to_ndarray(format="rgba", src_colorspace=BT709).astype(np.uint8, copy=False)


class VideoSource:
    """Any thread may read it. All reads share one converter, because building one for HDR takes seconds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._converter_lock = threading.Lock()
        with open_video(path) as (_, stream):
            self.frame_duration_s = 1 / max(float(stream.guessed_rate or 30), 0.01)
            max_side = _get_max_side(stream, self.frame_duration_s)
            self._converter = FrameConverter(stream, "yuv420p", (max_side, max_side))
        with closing(self.read_frames()) as frames:
            self.first_frame = next(frames)[1]

    def read_frames(self) -> Generator[tuple[float, YuvFrame], None, None]:
        """Yields each frame once, with its time in seconds since the first."""
        first_timestamp_s = None
        time_s = 0.0
        with open_video(self.path) as (container, stream):
            for index, frame in enumerate(container.decode(stream)):
                timestamp_s = index * self.frame_duration_s if frame.time is None else frame.time
                if first_timestamp_s is None:
                    first_timestamp_s = timestamp_s
                time_s = max(time_s, timestamp_s - first_timestamp_s)
                yield time_s, self._convert_frame(frame)
        if first_timestamp_s is None:
            raise UnreadableMediaError(f"{self.path} has no frames that StyleVR can decode. Save it as MP4 with H.264.")

    def read_representative_frame(self) -> YuvFrame:
        """Returns a frame with contrast from a third of the way in: many videos fade in from black."""
        result = self.first_frame
        with open_video(self.path) as (container, stream):
            container.seek((container.duration or 0) // 3)
            for frame in itertools.islice(container.decode(stream), 0, 120, 5):
                result = self._convert_frame(frame)
                if result.y[::8, ::8].std() > _MIN_LUMA_DEVIATION:
                    break
        return result

    def _convert_frame(self, frame: "av.VideoFrame") -> YuvFrame:
        with self._converter_lock:
            planes = self._converter.convert_frame(frame)
        height = len(planes) * 2 // 3
        u, v = planes[height:].reshape(2, height // 2, -1)
        return YuvFrame(planes[:height], u, v)


def _get_max_side(stream: "av.VideoStream", frame_duration_s: float) -> int:
    """Returns the limit on a decoded frame's longer side. A frame that lasts two headset frames gets two uploads."""
    upload_count = 2 if frame_duration_s * _MIN_HEADSET_RATE_HZ >= 2 else 1
    width = max(stream.codec_context.width * float(stream.sample_aspect_ratio or 1), 1)
    height = max(stream.codec_context.height, 1)
    elongation = max(width / height, height / width)
    return min(int(math.sqrt(upload_count * MAX_PIXELS_PER_UPLOAD * elongation)), _MAX_SIDE)
