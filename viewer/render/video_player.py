"""Plays a video into double-buffered textures.

A worker decodes each frame into a mapped staging buffer. The render thread uploads it to the back textures in strips,
over the headset frames that precede its presentation time, and then swaps the textures.
"""

import ctypes
import logging
import math
import queue
import threading
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.errors import UserError
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import HOST_PIXEL_FORMATS, Texture
from viewer.gl.readback import Fence, create_mapped_buffer
from viewer.scene.equirect import EquirectMedia, VideoFrame
from viewer.scene.video_source import YuvFrame

log = logging.getLogger(__name__)

# In one headset frame: `MAX_PIXELS_PER_UPLOAD` pixels of YUV 4:2:0, with one frame's depth and motion.
MAX_UPLOAD_BYTES = 17 << 20
_SLOT_COUNT = 4
_MAX_LAG_S = 0.5  # beyond this the clock is reset: the headset was off, or the CPU is too slow


class FrameTextures(NamedTuple):
    colour: Texture
    inverse_depth: Texture  # a layer for each eye


@dataclass
class _StagedFrame:
    time_s: float
    index: int
    slot: int
    uploaded_bytes: int = 0


def pack_planes(planes: YuvFrame, packed: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
    """Returns the Y plane above the U and V planes, in `packed` if given. Rows are padded to GL's 4-byte alignment."""
    height, width = planes.y.shape
    if packed is None:
        packed = np.zeros((height * 3 // 2, width + -width % 4), np.uint8)
    packed[:height, :width] = planes.y
    packed[height:, : width // 2] = planes.u
    packed[height:, width // 2 : width] = planes.v
    return packed


class VideoPlayer(ResourceScope):
    """`front` shows frame `frame_index`. It must hold the video's first frame at construction."""

    def __init__(self, media: EquirectMedia, front: FrameTextures, back: FrameTextures, frame_motion: Texture) -> None:
        assert media.video_source
        self.front = front
        self.frame_index = 0
        self._back = back
        self._frame_motion = frame_motion
        self._frame_duration_s = media.video_source.frame_duration_s
        # A slot is uploaded in this order. Motion comes first, because a dropped frame needs nothing else.
        self._slot_type = np.dtype(
            [
                ("motion", np.float16, (*frame_motion.size[::-1], 4)),
                ("inverse_depth", np.float32, media.first_frame.inverse_depth.shape),
                ("colour", np.uint8, front.colour.size[::-1]),
            ],
            align=True,
        )
        self._slot_stride = self._slot_type.itemsize + -self._slot_type.itemsize % 16
        self._buffer, self._memory = create_mapped_buffer(self, _SLOT_COUNT * self._slot_stride, GL.GL_MAP_WRITE_BIT)
        self._free_slots = queue.SimpleQueue[int]()
        for slot in range(_SLOT_COUNT):
            self._free_slots.put(slot)
        self._decoded = queue.SimpleQueue[_StagedFrame | None]()  # None follows the last frame
        self._pending = deque[_StagedFrame]()
        self._in_flight = deque[tuple[Fence, int]]()
        self._has_ended = False
        self._start_s: float | None = None
        self._previous_time_s = 0.0
        self._is_open = True
        self._write_lock = threading.Lock()
        threading.Thread(target=self._decode_frames, args=[media], name="stylevr-video").start()
        self.on_close(self._stop_decoding)
        self.on_close(self._release_slots, True)

    def advance_playback(self, time_s: float, wait: bool) -> None:
        """Plays up to `time_s`; playback starts at the first call.

        With `wait`, it blocks until the frame that is due is in `front`. Otherwise it never blocks, and uploads at most
        `MAX_UPLOAD_BYTES`.
        """
        if self._start_s is None:
            self._start_s = time_s
            self._previous_time_s = time_s - self._frame_duration_s / 2
        budget_bytes = self._get_upload_budget(time_s - self._previous_time_s)
        self._previous_time_s = time_s
        due_s = time_s - self._start_s + 1e-4
        self._release_slots(wait)
        while frame := self._peek_frame(0, wait):
            if not wait and due_s > frame.time_s + _MAX_LAG_S:
                self._start_s = time_s - frame.time_s
                due_s = frame.time_s
            is_due = frame.time_s <= due_s
            if is_due and wait:
                budget_bytes = self._slot_stride
            end_bytes = self._slot_type.itemsize
            motion_bytes = self._slot_type["motion"].itemsize
            # In real time, a frame whose image is partly uploaded is finished, so that playback always progresses.
            may_drop = is_due and (wait or frame.uploaded_bytes <= motion_bytes)
            successor = self._peek_frame(1, wait) if may_drop else None
            is_dropped = successor is not None and successor.time_s <= due_s
            if is_dropped:
                end_bytes = motion_bytes
            budget_bytes -= self._upload_strips(frame, end_bytes, budget_bytes)
            if not is_due or frame.uploaded_bytes < end_bytes:
                return
            self._in_flight.append((Fence(), self._pending.popleft().slot))
            if not is_dropped:
                self.front, self._back = self._back, self.front
                self.frame_index = frame.index
                return
            self._release_slots(wait)

    def _get_upload_budget(self, interval_s: float) -> int:
        """Returns the bytes for each headset frame, if they are `interval_s` apart."""
        strip_count = max(math.floor(self._frame_duration_s / max(interval_s, 1e-3) + 0.01), 1)
        if strip_count == 1:  # frames may have to be dropped, and their motion uploaded
            return MAX_UPLOAD_BYTES
        max_row_bytes = max(
            self.front.colour.size.width, self._slot_type["motion"].itemsize // self._frame_motion.size.height
        )
        return min(self._slot_type.itemsize // strip_count + max_row_bytes + 1, MAX_UPLOAD_BYTES)

    def _upload_strips(self, frame: _StagedFrame, end_bytes: int, budget_bytes: int) -> int:
        """Uploads whole rows of `frame`, up to the offset `end_bytes`. Returns the bytes used of `budget_bytes`."""
        start_bytes = frame.uploaded_bytes
        end_bytes = min(end_bytes, start_bytes + budget_bytes)
        if end_bytes <= start_bytes:
            return 0
        targets = [(self._frame_motion, frame.index % self._frame_motion.layers)]
        targets += [(self._back.inverse_depth, eye) for eye in range(self._back.inverse_depth.layers)]
        targets.append((self._back.colour, 0))
        GL.glBindBuffer(GL.GL_PIXEL_UNPACK_BUFFER, self._buffer.name)
        image_offset = 0
        for texture, layer in targets:
            pixel_format, pixel_type, dtype, channel_count = HOST_PIXEL_FORMATS[texture.format]
            width, height = texture.size
            row_bytes = width * channel_count * np.dtype(dtype).itemsize
            first_row = max((start_bytes - image_offset) // row_bytes, 0)
            row_count = min((end_bytes - image_offset) // row_bytes, height) - first_row
            if row_count > 0:
                strip_offset = image_offset + first_row * row_bytes
                source = pixel_format, pixel_type, ctypes.c_void_p(frame.slot * self._slot_stride + strip_offset)
                if texture.layers:
                    GL.glTextureSubImage3D(texture.name, 0, 0, first_row, layer, width, row_count, 1, *source)
                else:
                    GL.glTextureSubImage2D(texture.name, 0, 0, first_row, width, row_count, *source)
                frame.uploaded_bytes = strip_offset + row_count * row_bytes
            image_offset += height * row_bytes
        GL.glBindBuffer(GL.GL_PIXEL_UNPACK_BUFFER, 0)
        return frame.uploaded_bytes - start_bytes

    def _peek_frame(self, position: int, wait: bool) -> _StagedFrame | None:
        """Returns the decoded frame at `position` in the queue, or None if there is none yet."""
        while len(self._pending) <= position:
            if self._has_ended or (not wait and self._decoded.empty()):
                return None
            if frame := self._decoded.get():
                self._pending.append(frame)
            else:
                self._has_ended = True
        return self._pending[position]

    def _release_slots(self, wait: bool) -> None:
        while self._in_flight and self._in_flight[0][0].is_signalled(wait):
            self._free_slots.put(self._in_flight.popleft()[1])

    def _stop_decoding(self) -> None:
        """After this the worker does not write to the buffer, and exits by itself."""
        with self._write_lock:
            self._is_open = False
        self._free_slots.put(0)

    def _decode_frames(self, media: EquirectMedia) -> None:
        try:
            with closing(media.read_looped_frames()) as frames:
                for index, frame in enumerate(frames, 1):
                    slot = self._free_slots.get()
                    with self._write_lock:
                        if not self._is_open:
                            break
                        self._write_slot(slot, frame)
                    self._decoded.put(_StagedFrame(frame.time_s, index, slot))
        except (UserError, OSError, ValueError) as error:
            log.warning("The video has stopped. %s", error)
        finally:
            self._decoded.put(None)

    def _write_slot(self, slot: int, frame: VideoFrame) -> None:
        """Motion and depth are stored bottom row first."""
        record = np.frombuffer(self._memory, self._slot_type, 1, slot * self._slot_stride)
        record["motion"][0] = frame.motion[::-1]
        record["inverse_depth"][0] = frame.inverse_depth[:, ::-1]
        pack_planes(frame.planes, record["colour"][0])
