"""360° and 180° photos and videos as scenes."""

import struct

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.painting import NO_RED, UNSTYLED, get_head_pose, get_style_at, script_stroke, write_tints
from tests.render.stage import Camera, render_scene
from tests.tiny_nets import write_affine_net
from tests.viewing import run_capture
from viewer.core.errors import UserError
from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.scene.equirect import EquirectLayout
from viewer.scene.load import load_scene

NARROW = Fov(-0.1, 0.1, -0.1, 0.1)


def create_compass_image(width=512, seed=0):
    """Returns a panorama that is red ahead and green to the right, with seamless noise in the blue channel."""
    longitudes = np.radians(np.linspace(-180, 180, width, endpoint=False))
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(width // 2, width)), width / 100, mode="wrap"
    )
    smooth_noise = 128 + 45 * noise / noise.std()
    planes = 128 + 120 * np.cos(longitudes), 0.6 * smooth_noise + 51 + 50 * np.sin(longitudes), smooth_noise
    return Image.fromarray(np.dstack(np.broadcast_arrays(*planes)).clip(0, 255).astype(np.uint8))


def create_stereo_pair(axis, half=False, shift_px=3):
    left = np.asarray(create_compass_image())
    eyes = [eye[:, 128:384] if half else eye for eye in (left, np.roll(left, -shift_px, 1))]
    return Image.fromarray(np.concatenate(eyes, axis))


def write_video(path, images, boxes=b""):
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate=10, options={"crf": "10"})
        stream.codec_context.width, stream.codec_context.height = images[0].size
        for image in [*images, None]:
            file.mux(stream.encode(image and av.VideoFrame.from_image(image)))
    data = bytearray(path.read_bytes())
    starts = [data.rindex(name) - 4 for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1")]
    end = starts[-1] + struct.unpack_from(">I", data, starts[-1])[0]
    for start in starts:
        struct.pack_into(">I", data, start, struct.unpack_from(">I", data, start)[0] + len(boxes))
    path.write_bytes(data[:end] + boxes + data[end:])
    return path


def pack_mp4_box(name, *payloads):
    return struct.pack(">I4s", 8 + len(b"".join(payloads)), name) + b"".join(payloads)


def pack_spherical_metadata(projection):
    """Google's Spherical Video V2."""
    return pack_mp4_box(
        b"sv3d", pack_mp4_box(b"svhd", bytes(5)), pack_mp4_box(b"proj", pack_mp4_box(b"prhd", bytes(16)), projection)
    )


def render_mean_colour(scene, yaw_deg, **options):
    return render_scene(scene, Eye(create_look_pose((0, 1.6, 0), yaw_deg), NARROW), Size(8, 8), **options).colour.mean(
        (0, 1)
    )


@pytest.mark.parametrize(
    ("create_image", "layout"),
    [
        (create_compass_image, EquirectLayout()),
        (lambda: create_stereo_pair(0), EquirectLayout("tb")),
        (lambda: create_stereo_pair(0).resize((512, 288)), EquirectLayout("tb")),
        (lambda: create_stereo_pair(1), EquirectLayout("sbs")),
        (lambda: create_stereo_pair(1, half=True), EquirectLayout("sbs", -90, 90)),
    ],
)
def test_photo_layout_is_inferred_from_its_shape(tmp_path, create_image, layout):
    create_image().save(tmp_path / "a.jpg", quality=90)
    assert load_scene(str(tmp_path / "a.jpg")).equirect.layout == layout


@pytest.mark.parametrize("crop_box", [(0, 0, 300, 200), (0, 0, 256, 256), (0, 0, 256, 128)])
def test_flat_image_is_rejected_unless_projection_is_given(tmp_path, crop_box):
    create_compass_image().crop(crop_box).save(tmp_path / "a.png")
    with pytest.raises(UserError, match=r"flat picture.*--style.*\n.*--projection"):
        load_scene(str(tmp_path / "a.png"))
    assert load_scene(str(tmp_path / "a.png"), projection="180").equirect.layout == EquirectLayout("", -90, 90)


def test_no_third_party_photo_or_painting_is_classified_as_a_panorama(third_party_data):
    paths = [*sorted(third_party_data.glob("paintings/*.jpg")), *sorted(third_party_data.glob("photos/**/*.jpg"))[:100]]
    assert len(paths) > 100
    for path in paths:
        with pytest.raises(UserError, match="flat picture"):
            load_scene(str(path))


def test_photo_is_oriented_correctly_seamless_and_bounded_by_its_crop(gl, tmp_path):
    create_compass_image().save(tmp_path / "whole.png")
    full_scene, rotated_scene = (
        load_scene(str(tmp_path / "whole.png"), heading_deg=heading_deg) for heading_deg in (None, -90)
    )
    assert (
        render_mean_colour(full_scene, 0)[0] > 240
        and render_mean_colour(full_scene, 180)[0] < 15
        and render_mean_colour(full_scene, -90)[1] > render_mean_colour(full_scene, 90)[1] + 40
    )
    assert np.abs(render_mean_colour(rotated_scene, 0) - render_mean_colour(full_scene, -90)).max() < 2
    behind = render_scene(full_scene, Eye(create_look_pose((0, 0, 0), 180), NARROW)).colour
    assert np.abs(np.diff(behind, axis=1)).max() < 16
    sizes = {"FullPanoWidth": 1024, "FullPanoHeight": 512, "CroppedAreaImageWidth": 512, "CroppedAreaImageHeight": 256}
    attributes = "".join(
        f' GPano:{key}Pixels="{value}"'
        for key, value in (sizes | {"CroppedAreaLeft": 256, "CroppedAreaTop": 128}).items()
    )
    create_compass_image().crop((128, 64, 384, 192)).save(
        tmp_path / "part.jpg", xmp=f'<x GPano:ProjectionType="equirectangular"{attributes}/>'.encode()
    )
    cropped_scene = load_scene(str(tmp_path / "part.jpg"))
    assert (
        np.abs(render_mean_colour(cropped_scene, 50) - render_mean_colour(full_scene, 50)).max() < 5
        and render_mean_colour(cropped_scene, 120).max() < 40
    )


def test_each_eye_renders_its_own_image_with_depth_from_disparity(gl, tmp_path):
    create_stereo_pair(0).save(tmp_path / "a.png")
    eye = Eye(np.eye(4), Fov(-0.39, 0.39, -0.39, 0.39))  # one output pixel per image pixel
    with Camera(load_scene(str(tmp_path / "a.png"))) as camera:
        left, right = camera.render_views([eye, eye])
    assert np.abs(left.colour[:, 23:43] - right.colour[:, 20:40]).mean() < 1.5
    assert np.median(left.depth[24:40, 24:40]) == pytest.approx(0.063 / np.radians(3 * 360 / 512), rel=0.1)


def test_stylization_preserves_stereo_disparity_under_head_motion(tmp_path):
    create_stereo_pair(0).save(tmp_path / "a.png")
    options = (
        "--scene",
        tmp_path / "a.png",
        "--style",
        write_affine_net(tmp_path / "net.onnx", (1, 1, 1)),
        "--backend",
        "cpu",
    )
    options += "--eye-size", "160x174", "--grain", 0, "--shape-cues", 0
    script = [
        {"head": get_head_pose(frame, position=(0.02 * frame, 1.2, 0)), "left": {"stick": [0, 1]}} for frame in range(6)
    ]
    stylized = run_capture(tmp_path / "on", *options, script=script)
    unstyled = run_capture(tmp_path / "off", *options, "--start-off", script=[script[-1]])
    assert np.abs(stylized.read_eyes(5) - unstyled.read_eyes(0))[:, 50:120, 50:110].mean((1, 2, 3)).max() < 3


def test_video_follows_the_clock_loops_and_is_restylized(tmp_path):
    images = [
        create_compass_image(128).point(lambda level, frame=frame: level * (1 - 0.2 * frame)) for frame in range(4)
    ]
    options = "--style", write_affine_net(tmp_path / "net.onnx", (1, 1, 1)), "--backend", "cpu", "--eye-size", "48x48"
    options += "--scene", write_video(tmp_path / "a.mp4", images)
    script = [{"time": time_s} for time_s in (0, 0.05, 0.15, 0.35, 0.45, 1.05)]
    unstyled = run_capture(tmp_path / "off", *options, "--start-off", script=script)
    relative_brightness = [unstyled.read_eyes(frame).mean() / unstyled.read_eyes(0).mean() for frame in range(6)]
    assert relative_brightness == pytest.approx([1, 1, 0.8, 0.4, 1, 0.6], abs=0.03)
    stylized = run_capture(tmp_path / "on", *options, script=[{"time": frame / 30} for frame in range(12)])
    assert stylized.read_eyes(11).mean() < 0.9 * stylized.read_eyes(0).mean()


def test_recurrent_history_follows_video_motion_and_resets_at_a_cut(tmp_path):
    images = [np.roll(create_compass_image(768), 4 * frame, 1) for frame in range(7)] + [
        np.full((384, 768, 3), 20, np.uint8)
    ] * 6
    options = "--style", "stained-glass", "--backend", "cpu", "--eye-size", "128x139"
    options += "--scene", write_video(tmp_path / "a.mp4", list(map(Image.fromarray, images))), "--grain", 0
    script = [
        {"time": frame / 10, "head": get_head_pose(-4 * 360 / 768 * min(frame, 6))} for frame in range(13)
    ]  # the head tracks the motion
    run = run_capture(tmp_path / "run", *options, script=script)
    first, moved, cut = (run.read_eyes(frame)[0, 40:100, 50:100, 1].ravel() for frame in (1, 6, 12))
    assert np.corrcoef(first, moved)[0, 1] > 0.7 > 0.4 > np.corrcoef(moved, cut)[0, 1]


def test_layout_detection_tolerates_a_fade_in_and_a_corrupt_edge(tmp_path):
    fading_images = [
        create_stereo_pair(1, half=True).point(lambda level, frame=frame: level * min(frame / 8, 1))
        for frame in range(12)
    ]
    assert load_scene(str(write_video(tmp_path / "a.mp4", fading_images))).equirect.layout == EquirectLayout(
        "sbs", -90, 90
    )
    (image := create_compass_image().resize((2048, 1024))).paste(0, (2047, 0, 2048, 1024))
    image.save(tmp_path / "a.png")
    assert load_scene(str(tmp_path / "a.png")).equirect.layout == EquirectLayout()


def test_strokes_on_a_stereo_image_appear_in_both_eyes_after_reloading(tmp_path):
    create_stereo_pair(0, shift_px=1).save(tmp_path / "a.png")
    options = "--scene", tmp_path / "a.png", *write_tints(tmp_path), "--backend", "cpu", "--eye-size", "96x104"
    options += "--canvas", tmp_path / "a.canvas", "--grain", 0
    run_capture(tmp_path / "first", *options, script=script_stroke((-2, 1.6, -5), (2, 1.6, -5)))
    reloaded = run_capture(tmp_path / "again", *options)
    assert [get_style_at(reloaded, 0, (0, height, -5)) for height in (1.6, 3.5)] == [NO_RED, UNSTYLED]


def test_video_layout_is_read_from_its_metadata(tmp_path):
    images = [Image.new("RGB", (64, 48))]
    quarter_bound = struct.pack(">I", 1 << 30)
    vr180_boxes = pack_mp4_box(b"st3d", bytes(4), b"\2") + pack_spherical_metadata(
        pack_mp4_box(b"equi", bytes(12), quarter_bound, quarter_bound)
    )
    assert load_scene(str(write_video(tmp_path / "a.mp4", images, vr180_boxes))).equirect.layout == EquirectLayout(
        "sbs", -90, 90
    )
    with pytest.raises(UserError, match=r"cube faces.*equirectangular"):
        load_scene(
            str(write_video(tmp_path / "a.mp4", images, pack_spherical_metadata(pack_mp4_box(b"cbmp", bytes(12)))))
        )
    with pytest.raises(UserError, match=r"flat video.*stylevr-apply"):
        load_scene(str(write_video(tmp_path / "a.mp4", images)))


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4"])
def test_truncated_file_error_names_the_file(tmp_path, name):
    create_compass_image().save(tmp_path / "a.jpg")
    write_video(tmp_path / "a.mp4", [create_compass_image()])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        load_scene(str(tmp_path / name))
