from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.tiny_nets import write_affine_net, write_unstable_net
from viewer.cli.apply import main
from viewer.inference.style_files import find_styles
from viewer.io import videos
from viewer.stylize.image_stylizer import ImageStylizer

ORANGE = np.full((48, 64, 3), (200, 100, 50), np.uint8)


def write_video(
    path,
    images,
    codec="libx264",
    audio_codec=None,
    times_ms=None,
    configure_stream=None,
    pixel_format="yuv444p",
    **muxer_options,
):
    with av.open(f"file:{path}", "w", options=muxer_options) as file:
        video = file.add_stream(codec, rate=25, options={"crf": "4"} if codec == "libx264" else {})
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        video.codec_context.pix_fmt = pixel_format
        if times_ms:
            video.codec_context.time_base = Fraction(1, 1000)
        if configure_stream:
            configure_stream(video)
        if audio_codec:
            track = file.add_stream(audio_codec, rate=48_000, layout="mono")
            tone = 0.5 * np.sin(2 * np.pi * 440 / 48_000 * np.arange(1920 * len(images), dtype=np.float32))
            frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
            frame.sample_rate = 48_000
            frame.pts = 0
            file.mux([*track.encode(frame), *track.encode(None)])
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame.pts = times_ms[index] if times_ms else index
            file.mux(video.encode(frame))
        file.mux(video.encode(None))
    return path


def decode_video(path):
    with av.open(f"file:{path}") as file:
        frames = list(file.decode(video=0))
        return np.stack([frame.to_ndarray(format="rgb24") for frame in frames]).astype(float), [
            frame.time for frame in frames
        ]


@pytest.fixture
def run_apply(tmp_path):
    net = write_affine_net(tmp_path / "net.onnx", (0, 1, 1))

    def run_command(source, target="out.mp4", *extra_options, style=net, grain=0):
        paths = [str(tmp_path / source), str(tmp_path / target)]
        return main(["--style", str(style), "--grain", str(grain), "--backend", "cpu", *paths, *extra_options])

    return run_command


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "audio_codec"),
    [
        ("a clip é.mp4", "libx264", "yuv420p", "aac"),
        ("a.MOV", "libx264", "yuv444p", "pcm_s16le"),
        ("a.webm", "libvpx-vp9", "yuv420p", "libopus"),
        ("a.avi", "mjpeg", "yuvj420p", "mp3"),
    ],
)
def test_video_is_stylized_and_keeps_its_audio(tmp_path, run_apply, name, codec, pixel_format, audio_codec):
    source = write_video(tmp_path / name, [ORANGE] * 10, codec, audio_codec, pixel_format=pixel_format)
    assert run_apply(source) == 0
    images, times_s = decode_video(tmp_path / "out.mp4")
    assert np.abs(images - (0, 100, 50)).max() <= 5
    assert times_s == pytest.approx(decode_video(source)[1], abs=0.002)
    with av.open(tmp_path / "out.mp4") as file:
        tone = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert len(tone) / 48_000 == pytest.approx(0.4, abs=0.06)
    assert np.abs(np.fft.rfft(tone)).argmax() * 48_000 / len(tone) == pytest.approx(440, abs=5)


def test_rotated_video_is_written_upright_with_its_variable_frame_rate(tmp_path, run_apply):
    image = ORANGE[:47, :63].copy()
    image[:, 32:] = 0
    video_options = {"times_ms": [0, 30, 100, 500], "configure_stream": lambda video: video.set_display_rotation(-90)}
    assert run_apply(write_video(tmp_path / "a.mov", [image] * 4, **video_options)) == 0
    images, times_s = decode_video(tmp_path / "out.mp4")
    assert images.shape == (4, 64, 48, 3)
    assert images[-1, [8, 56], 16].ravel() == pytest.approx([0, 100, 50, 0, 0, 0], abs=5)
    assert times_s == pytest.approx([0, 0.03, 0.1, 0.5])


def test_anamorphic_pixels_become_square(tmp_path, run_apply):
    def set_aspect_ratio(video):
        video.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert run_apply(write_video(tmp_path / "a.mp4", [ORANGE], configure_stream=set_aspect_ratio)) == 0
    assert decode_video(tmp_path / "out.mp4")[0].shape == (1, 48, 96, 3)


def test_hdr_video_keeps_its_saturation(tmp_path, run_apply):
    def set_hdr_tags(video):
        video.codec_context.color_trc = 18  # HLG
        video.codec_context.color_primaries = 9  # BT.2020

    green = np.full(
        (48, 64, 3), (120, 170, 100), np.uint8
    )  # in BT.2020, far more saturated than the same values in sRGB
    identity_net = write_affine_net(tmp_path / "identity.onnx", (1, 1, 1))
    assert (
        run_apply(
            write_video(tmp_path / "a.mov", [green] * 2, configure_stream=set_hdr_tags, pixel_format="yuv420p10le"),
            style=identity_net,
        )
        == 0
    )
    red, green, _ = decode_video(tmp_path / "out.mp4")[0].mean((0, 1, 2))
    assert green > 130 and green - red > 70


@pytest.mark.parametrize("style", ["stained-glass", "feed-forward"])
def test_strokes_move_with_the_image_until_a_cut(tmp_path, run_apply, style):
    style = write_unstable_net(tmp_path / "unstable.onnx") if style == "feed-forward" else style
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 240, 3)), (4, 4, 0))
    texture = (170 + 25 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    pan = [texture[:, 3 * index :][:, :160] for index in range(14)]
    assert run_apply(write_video(tmp_path / "a.mp4", [*pan, pan[0] // 4]), style=style, grain=0.04) == 0
    (tmp_path / "stills").mkdir()
    for index in (12, 13):
        Image.fromarray(pan[index]).save(tmp_path / "stills" / f"{index}.png")
    assert run_apply("stills", "stylized", style=style, grain=0.04) == 0
    stills = [np.asarray(Image.open(tmp_path / "stylized" / f"{index}.png"), float) for index in (12, 13)]
    *_, before, after, cut = decode_video(tmp_path / "out.mp4")[0]

    def measure_flicker(before, after):
        return (before[:, 3:] - after[:, :-3])[12:-12, 12:-12].std()

    def extract_detail(image):
        return (image - ndimage.uniform_filter(image, (9, 9, 1))).mean(2).ravel()

    assert measure_flicker(before, after) < 0.4 * measure_flicker(*stills)
    assert extract_detail(after).std() > 0.8 * extract_detail(stills[1]).std()
    assert abs(np.corrcoef(extract_detail(after), extract_detail(cut))[0, 1]) < 0.15


def test_frames_keep_their_order_and_sizes_and_only_one_is_read_ahead(gl, tmp_path):
    sizes = [(64, 48)] * 3 + [(48, 32), (64, 48)]
    read_indices = []

    def read_images():
        for index, size in enumerate(sizes):
            read_indices.append(index)
            yield Image.new("RGB", size, (200, 50 * index, 0))

    (style,) = find_styles([str(write_affine_net(tmp_path / "net.onnx", (0, 1, 1)))])
    with ImageStylizer(style, "cpu", None, 0.0) as stylizer:
        results = [
            (image.size, image.getpixel((20, 20)), read_indices[-1]) for image in stylizer.stylize_video(read_images())
        ]
    assert results == [(size, (0, 50 * index, 0), min(index + 1, 4)) for index, size in enumerate(sizes)]


def test_videos_in_a_directory_are_stylized_and_only_unedited_outputs_are_replaced(tmp_path, run_apply, capsys):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    for name in ("a.MOV", "a.mp4"):
        write_video(input_directory / name, [ORANGE] * 2)
    (input_directory / "0 broken.mkv").write_text("not a video")
    assert run_apply("in", "out") == 1
    assert "broken.mkv cannot be read as a video" in capsys.readouterr().err
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.MOV.mp4", "a.mp4"]
    (input_directory / "0 broken.mkv").unlink()
    assert [run_apply("in", "out"), run_apply("in", "out", "--overwrite")] == [1, 0]
    edited_bytes = write_video(tmp_path / "out" / "a.mp4", [ORANGE]).read_bytes()
    assert run_apply("in", "out", "--overwrite") == 1
    assert (tmp_path / "out" / "a.mp4").read_bytes() == edited_bytes


def test_unusable_video_reports_the_cause_and_leaves_no_file(tmp_path, run_apply, capsys, monkeypatch):
    noise = list(np.random.default_rng(0).integers(0, 255, (60, 16, 16, 3), np.uint8))
    complete = write_video(tmp_path / "complete.mp4", noise, movflags="faststart").read_bytes()
    (tmp_path / "half.mp4").write_bytes(complete[: len(complete) // 3])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile complete.mp4\n")
    before = set(tmp_path.iterdir())
    for source, target, message in [
        ("half.mp4", "out.mp4", "half.mp4 cannot be read as a video"),
        ("list.mp4", "out.mp4", "list.mp4 cannot be read as a video"),
        ("complete.mp4", "out.gif", "ends in .mp4"),
    ]:
        assert run_apply(source, target) == 1
        assert message in capsys.readouterr().err
    monkeypatch.setattr(videos, "MAX_VIDEO_PIXELS", 100)
    assert run_apply("complete.mp4") == 1
    assert "Scale it down" in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == before
