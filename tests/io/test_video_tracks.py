"""`rewrite_video` keeps everything but the frames, and rejects truncated input."""

from fractions import Fraction

import av
import numpy as np
import pytest

from tests.app.test_apply_videos import ORANGE, decode_video, write_video
from viewer.core.errors import UnreadableMediaError
from viewer.io.videos import rewrite_video

MILLISECOND = Fraction(1, 1000)


def copy_video(source, name="out.mp4"):
    target = source.with_name(name)
    with target.open("w+b") as file:
        rewrite_video(source, file, lambda images: images)
    return target


def write_subtitled_video(path, codec, cues):
    """`cues` are (start_ms, duration_ms, payload). The video lasts 2 s and has two chapters."""
    with av.open(path, "w") as file:
        video = file.add_stream("libx264", rate=5, width=64, height=48)
        subtitles = file.add_mux_stream(codec)
        subtitles.metadata.update(language="fra", title="Français")
        file.set_chapters(
            [
                {"id": index, "start": index, "end": index + 1, "time_base": Fraction(1), "metadata": {"title": title}}
                for index, title in enumerate(["Start", "終わり"])
            ]
        )
        for start_ms, duration_ms, payload in cues:
            packet = av.Packet(payload)
            packet.stream = subtitles
            packet.time_base = MILLISECOND
            packet.pts = packet.dts = start_ms
            packet.duration = duration_ms
            file.mux(packet)
        for _ in range(10):
            file.mux(video.encode(av.VideoFrame.from_ndarray(ORANGE)))
        file.mux(video.encode(None))
    return path


@pytest.mark.parametrize("codec", ["subrip", "webvtt"])
def test_subtitles_and_chapters_are_kept(tmp_path, codec):
    cues = [(200, 600, "<i>Ça</i> va?".encode()), (500, 500, b"Oui"), (1500, 300, b"one\ntwo")]
    converted = copy_video(write_subtitled_video(tmp_path / "a.mkv", codec, cues))
    for path in (converted, copy_video(converted, "copied.mp4")):
        with av.open(path) as file:
            chapters = [
                (chapter["start"] * chapter["time_base"], chapter["metadata"]["title"]) for chapter in file.chapters()
            ]
            (stream,) = file.streams.subtitles
            assert stream.language == "fra"
            samples = [
                (
                    packet.pts * packet.time_base * 1000,
                    packet.duration * packet.time_base * 1000,
                    bytes(packet)[2:].decode(),
                )
                for packet in file.demux(stream)
                if packet.size > 2
            ]
        assert chapters == [(0, "Start"), (1, "終わり")]
        assert samples == [(200, 300, "Ça va?"), (500, 300, "Ça va?\nOui"), (800, 200, "Oui"), (1500, 300, "one\ntwo")]


def test_subtitles_that_mp4_does_not_support_are_reported(tmp_path, caplog):
    source = write_subtitled_video(tmp_path / "a.mkv", "hdmv_pgs_subtitle", [(0, 100, b"\x80\0\0")])
    assert len(decode_video(copy_video(source))[0]) == 10
    assert "MP4 cannot hold subtitle track 1 (pgssub)" in caplog.text


@pytest.mark.parametrize(("layout", "channel_count"), [("5.1(side)", 6), ("quad", 4)])
def test_surround_audio_keeps_its_channels(tmp_path, layout, channel_count):
    samples = np.zeros((channel_count, 19_200), np.float32)
    samples[-2] = 0.5 * np.sin(np.arange(19_200) / 20)
    with av.open(tmp_path / "a.mkv", "w") as file:
        video = file.add_stream("libx264", rate=5, width=64, height=48)
        audio = file.add_stream("flac", rate=48_000, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.sample_rate = 48_000
        frame.pts = 0
        file.mux([*video.encode(av.VideoFrame.from_ndarray(ORANGE)), *video.encode(None)])
        file.mux([*audio.encode(frame), *audio.encode(None)])
    with av.open(copy_video(tmp_path / "a.mkv")) as file:
        result = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])
    assert result.std(axis=1) == pytest.approx(samples.std(axis=1), abs=0.04)


def test_interlaced_frames_are_deinterlaced(tmp_path):
    def enable_interlacing(video):
        video.codec_context.options |= {"flags": "+ildct+ilme"}

    frames = np.zeros((4, 48, 64, 3), np.uint8)
    for field_index in range(8):
        frames[field_index // 2, field_index % 2 :: 2, 8 * field_index :][:, :8] = 255
    source = write_video(tmp_path / "a.mp4", list(frames), configure_stream=enable_interlacing, pixel_format="yuv420p")
    result, times_s = decode_video(copy_video(source))
    assert times_s == pytest.approx([0, 0.04, 0.08, 0.12])
    assert np.abs(np.diff(result[1:3], axis=1)).mean() < 0.1 * np.abs(np.diff(frames[1:3].astype(int), axis=1)).mean()


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {}),
        ("a.avi", "mpeg4", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
    ],
)
def test_truncated_video_is_rejected(tmp_path, name, codec, options):
    noise = list(np.random.default_rng(0).integers(0, 255, (20, 32, 32, 3), np.uint8))
    source = write_video(tmp_path / name, noise, codec, pixel_format="yuv420p", **options)
    assert len(decode_video(copy_video(source))[0]) == 20
    content = source.read_bytes()
    source.write_bytes(content[: len(content) * 4 // 5])
    with pytest.raises(UnreadableMediaError, match="it is truncated"):
        copy_video(source)


def test_live_recording_with_no_declared_size_is_accepted(tmp_path):
    source = write_video(tmp_path / "a.webm", [ORANGE] * 3, "libvpx", pixel_format="yuv420p", live="1")
    assert len(decode_video(copy_video(source))[0]) == 3
