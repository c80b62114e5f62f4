"""Copies a video's audio, subtitles and chapters into the MP4 that replaces its frames."""

import itertools
import logging
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import av

log = logging.getLogger(__name__)

_COPIED_CODECS = ("aac", "mp3", "mp3float", "mov_text", "dvdsub")  # decoder names
_AAC_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 7: "7.1", 8: "7.1"}  # by channel count
_AAC_BIT_RATE_PER_CHANNEL = 96_000
_MILLISECOND = Fraction(1, 1000)
_MAX_CUE_BYTES = 2**16 - 1
# The mov_text encoder takes its default font from an ASS header.
_SUBTITLE_HEADER = (
    b"[V4+ Styles]\nFormat: Name, Fontname, Fontsize, PrimaryColour, Alignment\nStyle: Default,Arial,16,&Hffffff,2\n"
)


class _Cue(NamedTuple):
    start_ms: int
    end_ms: int
    text: bytes


class TrackCopier:
    """Adds to `writer` a track for each audio and subtitle track of `reader`, and its chapters.

    Codecs that MP4 players support are copied. Other audio is encoded as AAC, and other text subtitles as mov_text.
    """

    def __init__(self, source: Path, reader: Any, writer: Any) -> None:
        self._writer = writer
        self._outputs: dict[Any, Any] = {}  # by input stream
        self._cues: dict[Any, list[_Cue]] = {}  # by input stream
        self._pending_packets: list[av.Packet] = []
        for stream in (*reader.streams.audio, *reader.streams.subtitles):
            output = self._add_output_stream(stream)
            if output is None:
                codec = stream.codec_context.name if stream.codec_context else "unknown codec"
                log.warning("%s: MP4 cannot hold %s track %d (%s); omitted.", source, stream.type, stream.index, codec)
                continue
            output.disposition = stream.disposition
            output.metadata["language"] = stream.language or "und"
            if title := stream.metadata.get("title") or stream.metadata.get("name"):
                output.metadata["title"] = title
            self._outputs[stream] = output
        writer.set_chapters(reader.chapters())

    @property
    def input_streams(self) -> list[Any]:
        """The streams whose packets `add_packet` takes."""
        return list(self._outputs)

    def _add_output_stream(self, stream: Any) -> Any:
        """Returns None if the track can be neither copied nor converted."""
        decoder = stream.codec_context
        if decoder is None:
            return None
        if decoder.name in _COPIED_CODECS:
            return self._writer.add_stream_from_template(stream)
        if stream.type == "audio":
            channel_count = decoder.layout.nb_channels if decoder.layout.nb_channels in _AAC_LAYOUTS else 2
            options = {"b": str(_AAC_BIT_RATE_PER_CHANNEL * channel_count)}
            layout = _AAC_LAYOUTS[channel_count]
            if decoder.layout.name == "quad":  # 4.0 would mix the two rear channels.
                layout = "quad"
            return self._writer.add_stream("aac", rate=48_000, layout=layout, options=options)
        if not decoder.codec.text_sub:
            return None
        output = self._writer.add_stream("mov_text")
        output.codec_context.time_base = _MILLISECOND
        output.codec_context.subtitle_header = _SUBTITLE_HEADER
        self._cues[stream] = []
        return output

    def add_packet(self, packet: Any) -> None:
        """Queues a demuxed packet. An empty one ends its stream."""
        stream = packet.stream
        output = self._outputs[stream]
        if stream in self._cues:
            if packet.size and packet.pts is not None:
                self._cues[stream].append(_decode_cue(packet))
        elif stream.codec_context.name not in _COPIED_CODECS:
            for frame in packet.decode():
                self._pending_packets += output.encode(frame)
            if not packet.size:
                self._pending_packets += output.encode(None)
        elif packet.size:
            packet.stream = output
            self._pending_packets.append(packet)

    def mux_pending_packets(self) -> None:
        self._writer.mux(self._pending_packets)
        self._pending_packets.clear()

    def flush_tracks(self) -> None:
        """Writes the converted subtitles and any queued packets."""
        import av

        for stream, cues in self._cues.items():
            for cue in _merge_overlapping_cues(cues):
                text = cue.text[:_MAX_CUE_BYTES]
                packet: Any = av.Packet(len(text).to_bytes(2) + text)
                packet.stream = self._outputs[stream]
                packet.time_base = _MILLISECOND
                packet.pts = packet.dts = cue.start_ms
                packet.duration = cue.end_ms - cue.start_ms
                self._pending_packets.append(packet)
        self.mux_pending_packets()


def _decode_cue(packet: Any) -> _Cue:
    start_ms = round(packet.pts * packet.time_base / _MILLISECOND)
    duration_ms = round((packet.duration or 0) * packet.time_base / _MILLISECOND)
    text = b"\n".join(subtitle.dialogue for subtitle in packet.decode())
    return _Cue(max(start_ms, 0), max(start_ms + duration_ms, 0), text)


def _merge_overlapping_cues(cues: list[_Cue]) -> list[_Cue]:
    """Returns disjoint cues in time order, since an MP4 text track shows one sample at a time."""
    times_ms = sorted({time_ms for cue in cues for time_ms in (cue.start_ms, cue.end_ms)})
    upcoming = sorted(cues, key=lambda cue: cue.start_ms)[::-1]
    active: list[_Cue] = []
    merged = []
    for start_ms, end_ms in itertools.pairwise(times_ms):
        while upcoming and upcoming[-1].start_ms <= start_ms:
            active.append(upcoming.pop())
        active = [cue for cue in active if cue.end_ms > start_ms]
        if active:
            merged.append(_Cue(start_ms, end_ms, b"\n".join(cue.text for cue in active)))
    return merged
