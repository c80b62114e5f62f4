"""Converts decoded video frames to what a player shows, with FFmpeg's filters."""

import itertools
import math
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from viewer.io.colour_spaces import TRANSFER_HLG, TRANSFER_PQ, WIDE_GAMUT_PRIMARIES

if TYPE_CHECKING:
    import av

_Filter = tuple[str, str | None]  # name and options

_UNSPECIFIED_MATRIX = 2
_MIN_ROTATION_RAD = 0.01
_TRANSPOSE = ("transpose", "cclock_flip")
_BT709_OUTPUT = "out_color_matrix=bt709:out_range=limited"


class FrameConverter:
    """Converts decoded frames to what a player shows: oriented by the display matrix, with square pixels, in sRGB.

    `pixel_format` is "rgb24", "rgba" or "yuv420p" (BT.709 matrix, limited range, even sides). Frames are scaled down
    to fit `max_size` (width, height). An instance keeps no reference to `video`, so reuse it when the file is
    reopened: building the tone-mapping graph for HDR takes seconds.
    """

    def __init__(
        self, video: "av.VideoStream", pixel_format: str = "rgb24", max_size: tuple[int, int] | None = None
    ) -> None:
        self._pixel_aspect_ratio = float(video.sample_aspect_ratio or 1)
        self._pixel_format = pixel_format
        self._max_size = max_size
        self._graph: Any = None

    def convert_frame(self, frame: "av.VideoFrame") -> NDArray[np.uint8]:
        """Returns `frame` in the array layout of `av.VideoFrame.to_ndarray`."""
        if self._graph is None:
            self._graph = self._build_graph(frame)
        self._graph.push(frame)
        return self._graph.pull().to_ndarray()

    def _build_graph(self, frame: "av.VideoFrame") -> Any:
        orientation_filters = _get_orientation_filters(frame)
        width, height = self._get_scaled_size(frame, is_transposed=_TRANSPOSE in orientation_filters)
        output_options = [f"{width}:{height}"]
        if self._pixel_format == "yuv420p":
            output_options.append(_BT709_OUTPUT)
        filters = [*_get_colour_filters(frame, output_options), ("format", self._pixel_format), *orientation_filters]
        return _link_filters(frame, filters)

    def _get_scaled_size(self, frame: "av.VideoFrame", is_transposed: bool) -> tuple[int, int]:
        """Returns the output (width, height) before orientation."""
        width = frame.width * self._pixel_aspect_ratio
        scale = 1.0
        if self._max_size:
            max_width, max_height = self._max_size[::-1] if is_transposed else self._max_size
            scale = min(scale, max_width / width, max_height / frame.height)
        multiple = 2 if self._pixel_format == "yuv420p" else 1
        width, height = (max(round(side * scale) // multiple, 1) * multiple for side in (width, frame.height))
        return width, height


def _get_orientation_filters(frame: "av.VideoFrame") -> list[_Filter]:
    """Returns the FFmpeg filters that apply the display matrix, which maps (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    filters: list[_Filter] = []
    if abs(b) > abs(a):
        filters.append(_TRANSPOSE)
        a, b, d = c, d, b
    if a < 0:
        filters.append(("hflip", None))
        a, b = -a, -b
    if d < 0:
        filters.append(("vflip", None))
    if abs(angle_rad := math.atan2(b, a)) > _MIN_ROTATION_RAD:  # the remainder after the quarter turns
        filters.append(("rotate", str(angle_rad)))
    return filters


def _get_colour_filters(frame: "av.VideoFrame", output_options: list[str]) -> list[_Filter]:
    """Returns filters that convert `frame` to sRGB. The last is a scale filter with `output_options`."""
    options = []
    if frame.colorspace == _UNSPECIFIED_MATRIX and frame.height >= 720:
        options.append("in_color_matrix=bt709")  # Players assume BT.709 for untagged HD; FFmpeg assumes BT.601.
    if frame.color_trc in (TRANSFER_PQ, TRANSFER_HLG):
        options.append("out_transfer=iec61966-2-1:out_primaries=bt709:intent=perceptual")
    elif frame.color_primaries in WIDE_GAMUT_PRIMARIES:
        even_size = "ceil(iw/2)*2:ceil(ih/2)*2"  # The colorspace filter rejects odd sides.
        return [
            ("scale", ":".join([even_size, *options, _BT709_OUTPUT])),
            ("colorspace", "itrc=srgb:trc=srgb:primaries=bt709:space=bt709:range=tv"),
            ("scale", ":".join(output_options)),
        ]
    return [("scale", ":".join([*output_options, *options]))]


def _link_filters(frame: "av.VideoFrame", filters: list[_Filter]) -> Any:
    """Returns a configured graph that applies `filters` in order to frames like `frame`."""
    from av.filter import Graph

    graph = Graph()
    source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=frame.time_base or Fraction(1))
    graph.link_nodes(source, *(graph.add(*filter_spec) for filter_spec in filters), graph.add("buffersink")).configure()
    return graph


def deinterlace_frames(frames: Iterable["av.VideoFrame"]) -> Iterator["av.VideoFrame"]:
    """Yields one progressive frame for each of `frames`. The filter starts at the first that is marked interlaced."""
    graph = None
    for frame in itertools.chain(frames, [None]):
        if graph is None and frame and frame.interlaced_frame:
            graph = _link_filters(frame, [("bwdif", "mode=send_frame:deint=interlaced")])
        if graph is not None:
            graph.push(frame)
            with suppress(BlockingIOError, EOFError):
                while True:
                    yield graph.pull()
        elif frame:
            yield frame
