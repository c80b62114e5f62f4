"""A panoramic video is uploaded in bounded strips, without tearing or allocation."""

import time
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from OpenGL import GL
from PIL import Image

from tests.render.stage import Camera
from tests.scene.test_equirect import NARROW, create_compass_image, pack_mp4_box, write_video
from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.gl.objects import Buffer, Texture
from viewer.io.videos import FrameConverter
from viewer.render import video_player as player
from viewer.scene.load import load_scene
from viewer.scene.video_source import VideoSource

GREY_LEVELS = (40, 90, 140, 190)
TEXEL_BYTES = {(GL.GL_RED, GL.GL_UNSIGNED_BYTE): 1, (GL.GL_RGBA, GL.GL_HALF_FLOAT): 8}  # all others have 4


def write_grey_video(path, size, rate, levels=GREY_LEVELS):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=rate, options={"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = size
        for level in levels:
            planes = np.full((size[1] * 3 // 2, size[0]), 128, np.uint8)
            planes[: size[1]] = round(16 + level * 219 / 255)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode(None))
    return path


def record_uploads(monkeypatch):
    """Returns a list that receives the size in bytes of each texture upload."""
    upload_sizes = []

    def wrap_upload(name, size_slice):
        upload = getattr(GL, name)

        def record_upload(*arguments):
            upload_sizes.append(np.prod(arguments[size_slice]) * TEXEL_BYTES.get(arguments[-3:-1], 4))
            upload(*arguments)

        monkeypatch.setattr(GL, name, record_upload)

    wrap_upload("glTextureSubImage2D", slice(4, 6))
    wrap_upload("glTextureSubImage3D", slice(5, 8))
    return upload_sizes


def wait_for_decoder(camera, timeout_s=30):
    """Blocks until the decoder is ahead of playback, as it is on a fast CPU."""
    video_player = camera.eye_pass.source._pass._player
    GL.glFinish()
    video_player._release_slots(wait=True)
    deadline_s = time.monotonic() + timeout_s
    while len(video_player._pending) + video_player._decoded.qsize() < 3:
        assert time.monotonic() < deadline_s
        time.sleep(0.002)


def read_grey_level(camera):
    """Asserts that a view from near the zenith to near the nadir shows a single frame."""
    colour = camera.render_view(Eye(np.eye(4), Fov(-1, 1, -8, 8))).colour[..., :3]
    assert np.ptp(colour) <= 2
    return colour.mean()


@pytest.mark.parametrize(
    ("size", "video_rate", "headset_rate", "wait", "max_bytes"),
    [
        ((5760, 2880), 30, 90, False, 9.2e6),
        ((1000, 500), 30, 72, False, 1.6e6),
        ((1002, 500), 30, 90, True, 1.1e6),
        ((512, 256), 60, 45, False, 5.2e6),  # frames are dropped
    ],
)
def test_each_frame_is_shown_whole_and_on_time_with_bounded_uploads(
    gl, tmp_path, monkeypatch, size, video_rate, headset_rate, wait, max_bytes
):
    scene = load_scene(str(write_grey_video(tmp_path / "a.mp4", size, video_rate)), projection="360")
    assert scene.equirect.first_frame.pixels.shape[1::-1] == size
    with Camera(scene, Size(8, 16)) as camera:
        upload_sizes = record_uploads(monkeypatch)
        for index in range(13):
            wait_for_decoder(camera)
            upload_sizes.clear()
            with monkeypatch.context() as patch:
                for allocator in (Texture, Buffer):
                    patch.setattr(allocator, "__init__", lambda *_, **__: pytest.fail("allocated during playback"))
                camera.eye_pass.source.advance_playback(100 + index / headset_rate, wait, is_paused=False)
            if index > 1:  # the headset's rate is unknown at first
                assert sum(upload_sizes) <= max_bytes
            assert sum(upload_sizes) <= player.MAX_UPLOAD_BYTES
            expected_level = GREY_LEVELS[int(Fraction(index * video_rate, headset_rate)) % len(GREY_LEVELS)]
            assert read_grey_level(camera) == pytest.approx(expected_level, abs=3)


def test_playback_after_a_stall_stays_within_the_upload_limit(gl, tmp_path, monkeypatch):
    monkeypatch.setattr(player, "MAX_UPLOAD_BYTES", 2_000_000)
    scene = load_scene(str(write_grey_video(tmp_path / "a.mp4", (1000, 500), 30)), projection="360")
    with Camera(scene, Size(8, 16)) as camera:
        upload_sizes = record_uploads(monkeypatch)
        levels = set()
        for time_s in [0, *(5 + np.arange(24) / 90)]:
            wait_for_decoder(camera)
            upload_sizes.clear()
            camera.eye_pass.source.advance_playback(time_s, wait=False, is_paused=False)
            assert sum(upload_sizes) <= 2_000_000
            levels.add(round(read_grey_level(camera)))
    assert len(levels) >= 3


@pytest.mark.parametrize(("size", "rate", "expected"), [((7680, 3840), 30, 5792), ((5760, 2880), 60, 4096)])
def test_decoded_size_is_limited_by_the_frame_rate(tmp_path, size, rate, expected):
    source = VideoSource(write_grey_video(tmp_path / "a.mp4", size, rate, levels=[0]))
    assert source.first_frame.y.shape == (expected // 2, expected)


def test_shader_converts_yuv_to_the_source_colours_for_each_eye(gl, tmp_path):
    colours = [(200, 60, 50), (30, 120, 220)]
    image = Image.new("RGB", (130, 128), colours[0])
    image.paste(colours[1], (0, 64, 130, 128))
    scene = load_scene(str(write_video(tmp_path / "a.mp4", [image])), projection="360-tb")
    assert np.abs(scene.equirect.first_frame.pixels[0, 0, :3] - np.array(colours[0])).max() <= 3
    with Camera(scene, Size(8, 8)) as camera:
        for rendered, colour in zip(
            camera.render_views([Eye(create_look_pose((0, 0, 0), 180), NARROW)] * 2), colours, strict=True
        ):
            assert np.abs(rendered.colour[..., :3] - colour).max() <= 3


def test_colour_conversion_graph_is_built_once_for_all_loops(gl, tmp_path, monkeypatch):
    """For an HDR video, building it takes seconds."""
    graphs = []
    build_graph = FrameConverter._build_graph
    monkeypatch.setattr(
        FrameConverter, "_build_graph", lambda *arguments: graphs.append(build_graph(*arguments)) or graphs[-1]
    )
    with Camera(
        load_scene(str(write_video(tmp_path / "a.mp4", [create_compass_image(128)] * 2))), Size(8, 8)
    ) as camera:
        for time_s in (0, 0.65):
            camera.eye_pass.source.advance_playback(time_s, wait=True, is_paused=False)
        assert camera.eye_pass.source.get_snapshot(0.65, (), (None, None)).video_frame_index == 6
    assert len(graphs) == 1


def test_motion_of_a_rolled_video_is_in_world_space(gl, tmp_path):
    header = pack_mp4_box(b"prhd", bytes(12), (90 << 16).to_bytes(4))
    boxes = pack_mp4_box(
        b"sv3d", pack_mp4_box(b"svhd", bytes(5)), pack_mp4_box(b"proj", header, pack_mp4_box(b"equi", bytes(20)))
    )
    images = [Image.fromarray(np.roll(create_compass_image(768), shift_px, 1)) for shift_px in (0, 4)]
    with Camera(load_scene(str(write_video(tmp_path / "a.mp4", images, boxes))), Size(8, 8)) as camera:
        for time_s in (0, 0.1):
            camera.eye_pass.source.advance_playback(time_s, wait=True, is_paused=False)
        source = camera.eye_pass.source
        snapshot = source.get_snapshot(0.1, (), (None, None))
        earlier = replace(snapshot, video_frame_index=0)
        motion = source.evaluate_motion(snapshot, [earlier])
        flow = motion.flow_field.read_pixels(motion.earlier_slots[earlier])
        offset_ahead = np.median(flow[172:212, 364:404, :3], axis=(0, 1))
    # The image moved to its right, which is down in the world, so each point was higher in the previous frame.
    assert offset_ahead == pytest.approx([0, np.radians(4 * 360 / 768), 0], abs=0.006)
