"""Records a run as H.264 in MP4: both eyes side by side, or a crop of the left eye."""

import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.crop_pass import MAX_CROP_SIZE, CropPass
from viewer.display.spectator_camera import Crop
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.gl.readback import Readback
from viewer.io.videos import BT709, TIME_BASE_S, add_h264_stream
from viewer.recording.saving import AppendOnlyFile
from viewer.render.gbuffer import GBuffer

log = logging.getLogger(__name__)

# Limits real-time recording to about 60 frames per second: every second frame at 72, 90 or 120 Hz.
_MIN_REALTIME_INTERVAL_S = 1 / 66
_READBACK_COUNT = 4


class VideoRecorder(ResourceScope):
    """With `is_realtime`, a frame that would block on the GPU or the encoder is dropped."""

    def __init__(self, path: Path, is_realtime: bool) -> None:
        if Path(path).suffix.lower() != ".mp4":
            raise UserError(f"{path} is not an MP4 path. Give the video a name that ends in .mp4.")
        self._is_realtime = is_realtime
        self._program = self.own(Program("record.comp"))
        self._crop_pass = self.own(CropPass())
        self._texture = self.own(Texture(MAX_CROP_SIZE, GL.GL_RGBA8))
        self._free_readbacks = [
            self.own(Readback(4 * MAX_CROP_SIZE.width * MAX_CROP_SIZE.height)) for _ in range(_READBACK_COUNT)
        ]
        self._copying: deque[tuple[Readback, float]] = deque()  # each with its frame's time
        self._encoding: deque[tuple[Readback, Future[None]]] = deque()
        self._size: Size | None = None
        self._last_frame_s = -np.inf
        self._dropped_count = 0
        self._encoder = _Mp4Encoder(self.own(AppendOnlyFile(Path(path))), is_realtime)
        self._worker = self.own(ThreadPoolExecutor(1, "recorder"))
        self.on_close(self._flush_frames)

    def write_frame(self, images: Sequence[GBuffer], time_s: float, crop: Crop | None = None) -> None:
        """Adds a frame. The first sets the video's size. Raises UserError once the disk is full."""
        self._poll_pending_frames(wait=not (self._is_realtime or self._free_readbacks))
        if self._is_realtime and time_s - self._last_frame_s < _MIN_REALTIME_INTERVAL_S:
            return
        if not self._free_readbacks:
            self._dropped_count += 1
            return
        self._size = size = self._size or (crop.size if crop else compute_video_size(images[0].colour.size))
        if crop:
            self._crop_pass.draw_crop(images[0], crop, self._texture, size)
        else:
            half_size = Size(size.width // 2, size.height)
            for index, image in enumerate(images):
                self._program.dispatch(
                    half_size,
                    reads={"eye": image.colour},
                    writes={"video": self._texture},
                    half_size=half_size,
                    first_column=index * half_size.width,
                )
        readback = self._free_readbacks.pop()
        readback.start_copy(self._texture, size)
        self._last_frame_s = time_s
        self._copying.append((readback, time_s))

    def _poll_pending_frames(self, wait: bool) -> None:
        """Submits completed readbacks to the encoder and recycles encoded ones. With `wait`, recycles at least one."""
        while self._copying and self._copying[0][0].is_complete(wait and not self._encoding):
            readback, time_s = self._copying.popleft()
            self._encoding.append((readback, self._worker.submit(self._encoder.encode_frame, readback.pixels, time_s)))
        while self._encoding and (wait or self._encoding[0][1].done()):
            readback, future = self._encoding.popleft()
            future.result()
            self._free_readbacks.append(readback)
            wait = False

    def _flush_frames(self) -> None:
        while self._copying or self._encoding:
            self._poll_pending_frames(wait=True)
        self._encoder.finalise_file()
        if self._dropped_count:
            log.info("Dropped %d video frames that arrived faster than they could be encoded.", self._dropped_count)


def compute_video_size(eye_size: Size) -> Size:
    """Returns the size of two eyes side by side, downscaled to fit MAX_CROP_SIZE. H.264 needs even dimensions."""
    scale = min(1, MAX_CROP_SIZE.width / 2 / eye_size.width, MAX_CROP_SIZE.height / eye_size.height)
    width, height = (max(2, side // 2 * 2) for side in eye_size.scale_by(scale))
    return Size(2 * width, height)


class _Mp4Encoder:
    """Writes fragmented MP4, which needs no trailing index: a truncated file loses at most half a second."""

    def __init__(self, file: AppendOnlyFile, is_realtime: bool) -> None:
        import av

        self._av = av
        self._file = file
        self._converter = av.video.reformatter.VideoReformatter()
        self._muxed = bytearray()
        self._has_write_failed = False
        self._first_frame_s: float | None = None
        self._last_pts = -1
        muxer_options = {"movflags": "delay_moov+default_base_moof", "frag_duration": "500000", "flush_packets": "1"}
        self._container = av.open(self, "w", format="mp4", options=muxer_options)
        encoder_options = {
            "crf": "20",
            "preset": "superfast" if is_realtime else "veryfast",
            "tune": "zerolatency",
            "g": "90",
        }
        self._stream = add_h264_stream(self._container, 90, **encoder_options)
        self._stream.codec_context.thread_count = 2  # the frame loop and the runtime's compositor need the other cores

    def write(self, data: bytes) -> None:
        """Called by the muxer. Buffers `data`, so that the file receives only complete fragments."""
        self._muxed += data

    def encode_frame(self, pixels: NDArray[np.uint8], time_s: float) -> None:
        if self._has_write_failed:
            return
        if self._first_frame_s is None:
            self._first_frame_s = time_s
            self._stream.codec_context.height, self._stream.codec_context.width = pixels.shape[:2]
        # from_ndarray would copy the pixels while holding the GIL, and so stall the frame loop.
        frame = self._av.VideoFrame.from_numpy_buffer(pixels, "rgba")
        frame = self._converter.reformat(frame, format="yuv420p", dst_colorspace=BT709)
        frame.pts = self._last_pts = max(round((time_s - self._first_frame_s) / TIME_BASE_S), self._last_pts + 1)
        frame.time_base = TIME_BASE_S
        self._container.mux(self._stream.encode(frame))
        self._flush_fragments()

    def finalise_file(self) -> None:
        if self._first_frame_s is not None:
            self._container.mux(self._stream.encode(None))
        self._container.close()
        if not self._has_write_failed:
            self._flush_fragments()

    def _flush_fragments(self) -> None:
        self._has_write_failed = True  # stays set if the append raises: nothing may follow a gap
        self._file.append_chunk(bytes(self._muxed))
        self._muxed.clear()
        self._has_write_failed = False
