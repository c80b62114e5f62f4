"""A panorama is level and in the right projection, or is rejected with a fix hint that works."""

import base64
import io
import re
import struct
import warnings
import zlib
from functools import cache

import av
import numpy as np
import pytest
from av.filter import Graph
from PIL import ExifTags, Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.render.stage import encode_srgb, render_scene
from tests.scene.test_equirect import (
    create_compass_image,
    create_stereo_pair,
    pack_mp4_box,
    pack_spherical_metadata,
    write_video,
)
from viewer.core.errors import UserError
from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.scene.equirect import EquirectLayout
from viewer.scene.files import find_dropped_scenes, find_scenes
from viewer.scene.formats import spherical as spherical_module
from viewer.scene.load import load_scene

NOISE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 24, 24)), 0.8)
EQUIRECTANGULAR = pack_mp4_box(b"equi", bytes(20))


def get_colours(directions):
    """Red increases to the right (+X) and blue upwards (+Y). Green is a texture that is continuous on the sphere."""
    texture = ndimage.map_coordinates(NOISE, np.moveaxis(12 + 10 * directions, -1, 0), order=1) / NOISE.std()
    channels = 140 + 100 * directions[..., 0], 140 + 35 * texture, 140 + 100 * directions[..., 1]
    return np.stack(channels, -1).clip(0, 255).astype(np.uint8)


def get_directions(width=512):
    longitude, latitude = np.meshgrid(
        ((np.arange(width) + 0.5) / width - 0.5) * 2 * np.pi,
        (0.5 - (np.arange(width // 2) + 0.5) / (width // 2)) * np.pi,
    )
    return np.dstack([np.sin(longitude) * np.cos(latitude), np.sin(latitude), -np.cos(longitude) * np.cos(latitude)])


@cache
def render_equirect(width=512, yaw_deg=0, pitch_deg=0, roll_deg=0):
    """Returns the image of a camera that is turned right, pitched up, then rolled clockwise. Do not modify it."""
    world_from_camera = Rotation.from_euler("YXZ", [-yaw_deg, pitch_deg, -roll_deg], degrees=True).as_matrix()
    return Image.fromarray(get_colours(get_directions(width) @ world_from_camera.T))


def render_fisheye(is_backward=False, fov_deg=190):
    x, y = np.meshgrid(np.linspace(-1, 1, 256), np.linspace(1, -1, 256))
    radius = np.hypot(x, y)
    angle = radius * np.radians(fov_deg / 2)
    directions = np.dstack([np.sin(angle) * x / radius, np.sin(angle) * y / radius, -np.cos(angle)])
    if is_backward:
        directions *= (-1, 1, -1)
    return np.where(radius[..., None] <= 1, get_colours(directions), np.uint8(3))


def apply_v360(image, options):
    frame = av.VideoFrame.from_image(image).reformat(format="gbrp")
    graph = Graph()
    source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=1)
    graph.link_nodes(source, graph.add("v360", options), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull().to_image()


def format_xmp(**tags):
    attributes = "".join(f' GPano:{name}="{value}"' for name, value in tags.items())
    return f'<x GPano:ProjectionType="equirectangular"{attributes}/>'.encode()


def save_media(path, image, **options):
    if path.suffix == ".mp4":
        return str(write_video(path, [image], **options))
    image.save(path, **options)
    return str(path)


def measure_view_error(scene, left_deg=0, pitch_deg=0, expected_left_deg=None, half_tangent=0.6):
    """Returns the mean difference, in 8-bit levels, between a rendered view and the world."""
    fov = Fov(-half_tangent, half_tangent, -half_tangent, half_tangent)
    rendered = render_scene(scene, Eye(create_look_pose((0, 1.6, 0), left_deg, pitch_deg), fov), Size(32, 32)).colour
    tangents = (np.arange(32) - 15.5) / 16 * half_tangent
    rays = np.dstack([*np.meshgrid(tangents, -tangents), np.full((32, 32), -1)])
    pose = create_look_pose((0, 0, 0), left_deg if expected_left_deg is None else expected_left_deg, pitch_deg)
    expected = get_colours(rays / np.linalg.norm(rays, axis=2, keepdims=True) @ pose[:3, :3].T)
    return np.abs(rendered[..., :3] - expected).mean()


def test_photo_is_levelled_and_heading_turns_it_about_the_vertical(gl, tmp_path):
    xmp = format_xmp(PosePitchDegrees=25, PoseRollDegrees=-121, PoseHeadingDegrees=70)
    path = save_media(tmp_path / "a.jpg", render_equirect(pitch_deg=25, roll_deg=-121), xmp=xmp, quality=95)
    assert measure_view_error(load_scene(path), 40) < 3
    assert measure_view_error(load_scene(path, heading_deg=90, projection="360"), -50, expected_left_deg=40) < 3


def test_video_is_levelled_by_its_projection_header(gl, tmp_path):
    header = pack_mp4_box(b"prhd", struct.pack(">4i", 0, 90 << 16, 20 << 16, -50 << 16))
    boxes = pack_mp4_box(b"sv3d", pack_mp4_box(b"svhd", bytes(5)), pack_mp4_box(b"proj", header, EQUIRECTANGULAR))
    path = save_media(tmp_path / "a.mp4", render_equirect(yaw_deg=90, pitch_deg=20, roll_deg=-50), boxes=boxes)
    assert measure_view_error(load_scene(path), 40) < 4


def test_v1_video_is_cropped_and_its_initial_view_is_not_a_pose(tmp_path):
    tags = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "x", "ProjectionType": "equirectangular"}
    tags |= {"StereoMode": "left-right", "InitialViewPitchDegrees": 30, "CroppedAreaLeftPixels": 128}
    tags |= {"CroppedAreaImageWidthPixels": 256, "CroppedAreaImageHeightPixels": 256}
    tags |= {"FullPanoWidthPixels": 512, "FullPanoHeightPixels": 256}
    xml = "\n".join(f"<GSpherical:{name}>{value}</GSpherical:{name}>" for name, value in tags.items())
    uuid_box = pack_mp4_box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd"), xml.encode())
    data = bytearray(write_video(path := tmp_path / "a.mp4", [create_stereo_pair(1, half=True)]).read_bytes())
    for name in (b"moov", b"trak"):
        start = data.rindex(name) - 4
        size = struct.unpack_from(">I", data, start)[0]
        struct.pack_into(">I", data, start, size + len(uuid_box))
    path.write_bytes(data[: start + size] + uuid_box + data[start + size :])
    assert load_scene(str(path)).equirect.layout == EquirectLayout("sbs", -90, 90)


def make_dual_fisheye():
    return Image.fromarray(np.hstack([render_fisheye(), render_fisheye(is_backward=True)]))


def make_stereo_fisheye():
    return Image.fromarray(np.hstack([render_fisheye(fov_deg=180)] * 2))


@pytest.mark.parametrize(
    ("name", "make_image", "options", "cause", "hint_index"),
    [
        ("a.jpg", make_dual_fisheye, {}, "two unstitched fisheye", 0),
        ("a.mp4", make_stereo_fisheye, {}, "two unstitched fisheye", 1),
        ("a.png", lambda: Image.fromarray(render_fisheye(fov_deg=180)), {}, "a fisheye view", 0),
        ("a.mp4", lambda: apply_v360(render_equirect(), "e:eac").resize((480, 270)), {}, "equi-angular", 0),
        (
            "a.mp4",
            lambda: apply_v360(render_equirect(), "e:c3x2"),
            {"boxes": pack_spherical_metadata(pack_mp4_box(b"cbmp", bytes(12)))},
            "cube faces",
            0,
        ),
    ],
)
def test_other_projections_are_identified_and_the_suggested_command_works(
    gl, tmp_path, name, make_image, options, cause, hint_index
):
    image = make_image()
    with pytest.raises(UserError, match=cause) as error:
        load_scene(save_media(tmp_path / name, image, **options))
    v360_options, projection = re.findall(r"v360=(\S+) .*--projection ([\w-]+)", str(error.value))[hint_index]
    converted = save_media(tmp_path / "converted.png", apply_v360(image, v360_options))
    assert measure_view_error(load_scene(converted, projection=projection), 30) < 6


def test_fisheye_views_with_a_letterbox_or_cropped_by_the_frame_are_rejected(tmp_path):
    for bounds in [(0, 0, 512, 288), (0, 12, 512, 244)]:
        with pytest.raises(UserError, match="two unstitched fisheye"):
            load_scene(save_media(tmp_path / "a.png", make_dual_fisheye().crop(bounds)))


@pytest.mark.parametrize("fov_deg", [150, 165, 175])
def test_equirectangular_vr180_with_a_black_lens_border_is_accepted(tmp_path, fov_deg):
    is_in_view = -get_directions()[..., 2:] > np.cos(np.radians(fov_deg / 2))
    eye = np.where(is_in_view, render_equirect(), np.uint8(0))[:, 128:384]
    path = save_media(tmp_path / "a.png", Image.fromarray(np.hstack([eye, eye])))
    assert load_scene(path).equirect.layout == EquirectLayout("sbs", -90, 90)


def test_mesh_projection_is_rejected_unless_the_user_specifies_a_projection(tmp_path):
    path = save_media(
        tmp_path / "a.mp4",
        create_stereo_pair(1, half=True),
        boxes=pack_spherical_metadata(pack_mp4_box(b"mshp", bytes(12))),
    )
    with pytest.raises(UserError, match="mesh projection"):
        load_scene(path)
    assert load_scene(path, projection="180-sbs").equirect.layout == EquirectLayout("sbs", -90, 90)


def test_spatial_video_and_camera_files_are_rejected_with_their_cause(tmp_path):
    boxes = pack_mp4_box(b"vexu", pack_mp4_box(b"proj", pack_mp4_box(b"prji", bytes(4), b"rect")))
    with pytest.raises(UserError, match=r"flat spatial video.*stylevr-apply"):
        load_scene(save_media(tmp_path / "a.mp4", create_compass_image(), boxes=boxes))
    (tmp_path / "a.insp").touch()
    with pytest.raises(UserError, match=r"unstitched.*Insta360 Studio"):
        load_scene(str(tmp_path / "a.insp"))


@pytest.mark.parametrize("size", [(512, 256), (480, 270)])
def test_squeezed_side_by_side_360_is_recognised(tmp_path, size):
    eyes = Image.fromarray(np.hstack([render_equirect(yaw_deg=yaw_deg) for yaw_deg in (0, 1)]))
    assert load_scene(save_media(tmp_path / "a.mp4", eyes.resize(size))).equirect.layout == EquirectLayout("sbs")


@pytest.mark.parametrize(
    ("bounds", "projection", "options"),
    [
        ((0, 320, 2160, 1080), None, {}),  # a drone's, from the nadir
        ((0, 320, 2160, 1080), "360", {}),
        ((0, 320, 2160, 1080), None, {"xmp": format_xmp()}),
        ((0, 240, 2160, 840), None, {}),  # a band around the horizon
        ((480, 390, 1680, 690), None, {}),  # a phone's sweep of 200 x 50°
    ],
)
def test_partial_panorama_has_square_pixels(gl, tmp_path, bounds, projection, options):
    path = save_media(tmp_path / "a.jpg", render_equirect(2160).crop(bounds), quality=95, **options)
    assert measure_view_error(load_scene(path, projection=projection), 60, half_tangent=0.3) < 3


def test_vr180_photo_shows_its_embedded_right_eye(tmp_path):
    left, right = (Image.fromarray(eye) for eye in np.hsplit(np.asarray(create_stereo_pair(1, half=True)), 2))
    right.save(right_jpeg := io.BytesIO(), "JPEG", quality=95)
    extended = b'<x GImage:Data="' + base64.b64encode(right_jpeg.getvalue()) + b'"/>'
    segments = b""
    for offset in range(0, len(extended), 9000):
        header = b"http://ns.adobe.com/xmp/extension/\0" + b"0" * 32 + struct.pack(">2I", len(extended), offset)
        payload = header + extended[offset : offset + 9000]
        segments += b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload
    sizes = {"FullPanoWidthPixels": 512, "FullPanoHeightPixels": 256}
    xmp = format_xmp(CroppedAreaImageWidthPixels=256, CroppedAreaImageHeightPixels=256, **sizes)
    left.save(path := tmp_path / "a.vr.jpg", xmp=xmp, extra=segments)
    assert spherical_module.read_equirect_media(path, None, 0)[0].layout == EquirectLayout("", -90, 90)
    media, _ = spherical_module.read_equirect_media(path, None, 0, use_embedded_eye=True)
    assert media.layout == EquirectLayout("tb", -90, 90)
    assert np.abs(media.layout.split_eyes(media.first_frame.pixels)[1][..., :3] - np.asarray(right, int)).mean() < 2


@pytest.mark.parametrize(("codec_name", "options"), [("hdr", {}), ("exr", {"format": "half"}), ("exr", {})])
def test_environment_map_is_tone_mapped(tmp_path, codec_name, options):
    linear = np.asarray(render_equirect(), np.float32) / 500
    linear[20:24, 100:104] = 5000  # the sun
    encoder = av.CodecContext.create(codec_name, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.options = 512, 256, "gbrpf32le", options
    packets = [*encoder.encode(av.VideoFrame.from_ndarray(linear, "gbrpf32le")), *encoder.encode(None)]
    (path := tmp_path / f"sky.{codec_name}").write_bytes(bytes(packets[0]))
    media = load_scene(str(path)).equirect
    assert media.layout == EquirectLayout()
    assert np.abs(media.first_frame.pixels[..., :3] - encode_srgb(linear.clip(0, 1))).max() < 4
    path.write_bytes(bytes(packets[0])[:20])
    with pytest.raises(UserError, match="cannot be read as an HDR image"):
        load_scene(str(path))


def test_photo_over_the_texture_limit_is_downscaled_without_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(spherical_module, "MAX_IMAGE_PIXELS", 200 * 100)
    with warnings.catch_warnings(action="error"):
        media = load_scene(save_media(tmp_path / "a.jpg", render_equirect())).equirect
    assert media.first_frame.pixels.shape == (100, 200, 4)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets the product's filter
def test_photo_over_the_file_limit_is_rejected_from_its_header(tmp_path):
    Image.new("1", (8, 4)).save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    struct.pack_into(">2I", data, 16, 40_000, 20_000)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(UserError, match="over 540 million pixels"):
        load_scene(str(path))


def test_directory_includes_inexact_and_partial_panoramas_and_lists_skipped_images(tmp_path, caplog):
    expected = [
        save_media(tmp_path / "odd.jpg", create_compass_image().resize((1001, 500))),
        save_media(tmp_path / "partial.jpg", create_compass_image().crop((0, 76, 512, 256))),
    ]
    save_media(tmp_path / "flat.jpg", create_compass_image().resize((160, 90)))
    assert find_scenes(str(tmp_path)) == expected
    assert "flat.jpg" in caplog.text


def test_dropped_wide_painting_is_a_style_but_a_sweep_or_fisheye_is_a_scene(tmp_path):
    image = render_equirect().crop((100, 100, 356, 164)).resize((1200, 300))
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Phone"
    image.save(tmp_path / "scroll.jpg")
    image.save(tmp_path / "sweep.jpg", exif=exif)
    make_dual_fisheye().save(tmp_path / "fisheye.jpg")
    assert [path.name for path in sorted(tmp_path.iterdir()) if find_dropped_scenes(path)] == [
        "fisheye.jpg",
        "sweep.jpg",
    ]
