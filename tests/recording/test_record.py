import threading

import av
import numpy as np
import pytest

from tests.recording.saved import create_gbuffers, limit_file_size
from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.recording import video_recorder
from viewer.recording.video_recorder import VideoRecorder, compute_video_size

RED = (220, 30, 40)
GREEN = (20, 200, 60)
BLUE = (30, 60, 230)
GREY = (128, 128, 128)


@pytest.fixture
def scope(gl):
    with ResourceScope() as scope:
        yield scope


def create_banded_image(size, top, bottom):
    return np.repeat(np.array([[top], [bottom]], np.uint8), size.height // 2, 0).repeat(size.width, 1)


def create_banded_eyes(scope, size):
    return create_gbuffers(scope, create_banded_image(size, RED, GREEN), create_banded_image(size, BLUE, GREY))


def decode_video(path):
    with av.open(path) as video:
        return [(frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in video.decode(video=0)]


def sample_quadrants(image):
    height, width, _ = image.shape
    return np.array([image[height * y // 4, width * x // 4] for x in (1, 3) for y in (1, 3)])


@pytest.mark.parametrize("size", [Size(65, 48), Size(1100, 600)])
def test_the_video_shows_both_eyes_upright_in_their_colours(scope, tmp_path, size):
    with VideoRecorder(tmp_path / "run.mp4", is_realtime=False) as recorder:
        recorder.write_frame(create_banded_eyes(scope, size), 0.0)
    [(_, image)] = decode_video(tmp_path / "run.mp4")
    assert image.shape[1::-1] == compute_video_size(size)
    assert np.abs(sample_quadrants(image) - [RED, GREEN, BLUE, GREY]).max() <= 4
    with av.open(tmp_path / "run.mp4") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.colorspace) == ("h264", "yuv420p", 1)


def test_a_headset_is_scaled_to_fit_full_hd():
    assert compute_video_size(Size(2064, 2240)) == (1920, 1042)
    assert compute_video_size(Size(1000, 2160)) == (1000, 1080)


def test_offscreen_keeps_every_frame_in_order_at_its_time(scope, tmp_path):
    times = [2 + index / 90 for index in range(60)] + [3.0, 3.0, 4.5]
    with VideoRecorder(tmp_path / "run.mp4", is_realtime=False) as recorder:
        for index, time_s in enumerate(times):
            grey = np.full((16, 16, 3), 4 * index)
            recorder.write_frame(create_gbuffers(scope, grey, grey), time_s)
    frames = decode_video(tmp_path / "run.mp4")
    assert [time_s + 2 for time_s, _ in frames] == pytest.approx(times, abs=1e-3)
    assert [image.mean() for _, image in frames] == pytest.approx(4 * np.arange(len(times)), abs=3)


def test_a_new_eye_size_is_letterboxed(scope, tmp_path):
    with VideoRecorder(tmp_path / "run.mp4", is_realtime=False) as recorder:
        recorder.write_frame(create_banded_eyes(scope, Size(64, 48)), 0.0)
        recorder.write_frame(create_banded_eyes(scope, Size(100, 200)), 0.1)
    _, (_, image) = decode_video(tmp_path / "run.mp4")
    assert np.abs(sample_quadrants(image) - [RED, GREEN, BLUE, GREY]).max() <= 8
    assert image[:, :12].max() < 12


def test_realtime_frames_are_dropped_while_the_encoder_is_blocked(scope, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "viewer")
    release = threading.Event()
    encode_frame = video_recorder._Mp4Encoder.encode_frame
    monkeypatch.setattr(
        video_recorder._Mp4Encoder, "encode_frame", lambda *arguments: release.wait(20) and encode_frame(*arguments)
    )
    images = create_banded_eyes(scope, Size(32, 32))
    with VideoRecorder(tmp_path / "run.mp4", is_realtime=True) as recorder:
        for index in range(20):
            recorder.write_frame(images, index / 60)
        release.set()
    assert len(decode_video(tmp_path / "run.mp4")) == 4
    assert "Dropped 16 video frames" in caplog.text


def test_an_existing_video_is_not_overwritten(gl, tmp_path):
    (tmp_path / "run.mp4").write_bytes(b"existing")
    with pytest.raises(UserError, match="already exists"):
        VideoRecorder(tmp_path / "run.mp4", is_realtime=False)
    assert (tmp_path / "run.mp4").read_bytes() == b"existing"


def test_a_suffix_other_than_mp4_is_rejected(gl, tmp_path):
    with pytest.raises(UserError, match=r"ends in \.mp4"):
        VideoRecorder(tmp_path / "run.gif", is_realtime=False)


def test_a_run_with_no_frame_leaves_no_file(gl, tmp_path):
    VideoRecorder(tmp_path / "run.mp4", is_realtime=True).close()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("max_bytes", [2_000, 60_000])
def test_a_full_disk_raises_a_user_error_and_leaves_a_playable_video_or_no_file(scope, tmp_path, max_bytes):
    generator = np.random.default_rng(0)
    path = tmp_path / "run.mp4"
    with pytest.raises(UserError, match="Free some disk space"), VideoRecorder(path, False) as recorder:  # noqa: SIM117
        with limit_file_size(max_bytes):
            for index in range(400):
                recorder.write_frame(create_gbuffers(scope, *generator.integers(0, 255, (2, 32, 32, 3))), index / 20)
    if max_bytes < 10_000:
        assert not path.exists()
    else:
        times = [time_s for time_s, _ in decode_video(path)]
        assert len(times) >= 10
        assert times == pytest.approx(np.arange(len(times)) / 20, abs=1e-3)
