"""Opens a user's video, and rewrites it frame by frame as H.264 in MP4 with its other tracks and its timing."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from PIL import Image
from tqdm import tqdm

from viewer.core.errors import UnreadableMediaError
from viewer.io.frame_transforms import FrameTransform, transform_with_metadata
from viewer.io.video_frames import FrameConverter, deinterlace_frames
from viewer.io.video_tracks import TrackCopier
from viewer.io.video_truncation import check_not_truncated

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
MAX_VIDEO_PIXELS = 8192 * 4320
TIME_BASE_S = Fraction(1, 90_000)
# Values of FFmpeg's colour enumerations.
BT709 = 1
_SRGB_TRANSFER = 13
_LIMITED_RANGE = 1
# FFmpeg detects the format from the content, and would follow a playlist to other files or to the network.
_DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,avi"}


def add_h264_stream(container: "av.container.OutputContainer", rate: Any, **options: str) -> "av.VideoStream":
    """Adds a widely supported H.264 stream. Frames must be yuv420p (BT.709), with timestamps in `TIME_BASE_S`."""
    stream = container.add_stream("libx264", rate=rate, options=options)
    codec = stream.codec_context
    codec.pix_fmt = "yuv420p"
    codec.time_base = TIME_BASE_S
    # Without colour tags, players guess the colour space from the frame size.
    codec.colorspace = codec.color_primaries = BT709
    codec.color_trc = _SRGB_TRANSFER
    codec.color_range = _LIMITED_RANGE
    return stream


@contextmanager
def open_video(source: Path) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
    import av

    try:
        with av.open(f"file:{source}", options=_DEMUXER_OPTIONS) as reader:
            yield reader, _select_video_stream(reader, source)
    except (av.FFmpegError, EOFError) as error:
        cause = getattr(error, "strerror", error)
        raise UnreadableMediaError(
            f"{source} cannot be read as a video ({cause}). Save it as MP4 with H.264."
        ) from error


def _select_video_stream(reader: "av.container.InputContainer", source: Path) -> "av.VideoStream":
    """Returns the first video stream that is not cover art, with multithreaded decoding enabled."""
    streams = [stream for stream in reader.streams.video if not stream.disposition & stream.disposition.attached_pic]
    if not (streams and streams[0].codec_context):
        raise UnreadableMediaError(f"{source} has no video stream that StyleVR can decode. Save it as MP4 with H.264.")
    video = streams[0]
    decoder = video.codec_context
    if decoder.width * decoder.height * (video.sample_aspect_ratio or 1) > MAX_VIDEO_PIXELS:
        raise UnreadableMediaError(
            f"{source} has over {MAX_VIDEO_PIXELS // 10**6} million pixels per frame. Scale it down."
        )
    decoder.thread_type = "AUTO"
    return video


def rewrite_video(source: Path, target: BinaryIO, transform_frames: FrameTransform) -> None:
    """Writes `source` to `target` as an MP4. Its frames pass through `transform_frames` in presentation order."""
    import av

    with open_video(source) as (reader, video):
        check_not_truncated(source, reader)
        with av.open(target, "w", format="mp4") as writer:
            _transcode_video(source, reader, video, writer, transform_frames)


def _transcode_video(
    source: Path, reader: Any, video: "av.VideoStream", writer: Any, transform_frames: FrameTransform
) -> None:
    import av

    converter = FrameConverter(video)
    output = add_h264_stream(writer, video.guessed_rate or 30, crf="20", preset="veryfast")
    tracks = TrackCopier(source, reader, writer)

    def decode_frames() -> Iterator[av.VideoFrame]:
        for packet in reader.demux(video, *tracks.input_streams):
            if packet.stream is video:
                yield from packet.decode()
            else:
                tracks.add_packet(packet)

    def convert_frame(frame: av.VideoFrame) -> tuple[Image.Image, float]:
        """Returns the image, and its presentation time in seconds."""
        pixels = converter.convert_frame(frame)
        padding = [(0, side % 2) for side in pixels.shape[:2]]  # 4:2:0 chroma needs even sides.
        return Image.fromarray(np.pad(pixels, [*padding, (0, 0)], "edge")), frame.time or 0.0

    source_frames = map(convert_frame, deinterlace_frames(decode_frames()))
    pts = -1
    with closing(tqdm(total=video.frames or None, unit="frame", leave=False)) as progress:
        for image, time_s in transform_with_metadata(transform_frames, source_frames):
            if pts < 0:  # Nothing can be muxed until the output's size is set.
                output.codec_context.width, output.codec_context.height = image.size
            frame = av.VideoFrame.from_image(image)
            frame = frame.reformat(format="yuv420p", dst_colorspace=BT709, dst_color_range=_LIMITED_RANGE)
            pts = max(round(time_s / TIME_BASE_S), pts + 1)
            frame.pts = pts
            frame.time_base = TIME_BASE_S
            writer.mux(output.encode(frame))
            tracks.mux_pending_packets()
            progress.update()
    if pts < 0:
        raise EOFError("it has no frames")
    writer.mux(output.encode(None))
    tracks.flush_tracks()
