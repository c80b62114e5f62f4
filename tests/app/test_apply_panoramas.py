"""`stylevr-apply` writes a panorama that opens with the same layout, has no seam and keeps the eyes separate."""

import struct

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.app.test_apply_videos import ORANGE, decode_video, write_video
from tests.tiny_nets import write_affine_net, write_pixel_shuffle_net, write_unstable_net
from viewer.cli.apply import main
from viewer.io.image_rewriter import read_image_header, rewrite_image
from viewer.io.images import encode_image
from viewer.io.panorama_metadata import (
    VideoMetadata,
    embed_right_eye,
    parse_photo_sphere_keys,
    read_video_metadata,
    write_video_metadata,
)
from viewer.io.videos import rewrite_video
from viewer.scene.formats.spherical import read_equirect_media
from viewer.scene.formats.spherical_errors import UnsupportedProjection
from viewer.stylize.equirect_stylizer import FrameLayout, create_layout_stylizer

CROPPED_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description exif:GPSLatitude="48,51N" GPano:FullPanoWidthPixels="720" '
    b'GPano:FullPanoHeightPixels="360" GPano:CroppedAreaImageWidthPixels="360" GPano:CroppedAreaTopPixels="100" '
    b"GPano:CroppedAreaImageHeightPixels='120'><GPano:ProjectionType>equirectangular</GPano:ProjectionType>"
    b"<GPano:PoseRollDegrees>-12.5</GPano:PoseRollDegrees></rdf:Description></x:xmpmeta>"
)


def build_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def build_sv3d(projection_box, pose_deg=(0, 0, 0)):
    pose_box = build_box(b"prhd", struct.pack(">4x3i", *(angle << 16 for angle in pose_deg)))
    return build_box(b"sv3d", build_box(b"svhd", bytes(5)) + build_box(b"proj", pose_box + projection_box))


TOP_BOTTOM_BOX = build_box(b"st3d", b"\0\0\0\0\1")
SPHERE_BOX = build_sv3d(build_box(b"equi", bytes(20)))


def add_boxes(path, entry_boxes=b"", track_boxes=b"", audio_boxes=()):
    with path.open("r+b") as file:
        write_video_metadata(file, VideoMetadata("", False, entry_boxes, track_boxes, list(audio_boxes)))
    return path


def copy_video(source):
    target = source.with_name("out.mp4")
    with target.open("w+b") as file:
        rewrite_video(source, file, lambda images: images)
        write_video_metadata(file, read_video_metadata(source))
    return target


def read_side_data(path):
    with av.open(path) as file:
        return dict(file.streams.video[0].codec_context.coded_side_data)


def generate_panorama(mean_level):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 512, 3)), (8, 8, 0), mode="wrap")
    return (mean_level + 15 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def measure_seam(pixels):
    """Returns the step between the last and first columns, over the largest typical step elsewhere."""
    steps = np.abs(pixels - np.roll(pixels, 1, axis=1)).mean(axis=(0, 2))
    return max(steps[[-1, 0, 1]]) / np.percentile(steps, 95)


def test_panoramas_have_no_seam_and_no_bleeding_between_eyes(tmp_path):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    top_eye = generate_panorama(190)
    Image.fromarray(top_eye).save(input_directory / "mono.png")
    for name, bottom_level in (("dark.mp4", 50), ("bright.mp4", 190)):
        frames = [np.vstack([top_eye, generate_panorama(bottom_level)])] * 2
        add_boxes(write_video(input_directory / name, frames), TOP_BOTTOM_BOX + SPHERE_BOX)
    # The net's zero padding marks every border.
    net = write_pixel_shuffle_net(tmp_path / "net.onnx", kernel=9, block=1, pad=4)
    assert (
        main(["--style", str(net), "--grain", "0", "--backend", "cpu", str(input_directory), str(tmp_path / "out")])
        == 0
    )
    for source in input_directory.iterdir():
        result = tmp_path / "out" / source.name
        assert read_equirect_media(result, None, 0)[0].layout == read_equirect_media(source, None, 0)[0].layout
    assert measure_seam(np.asarray(Image.open(tmp_path / "out" / "mono.png"), float)) < 1.3
    dark, bright = (decode_video(tmp_path / "out" / name)[0][-1] for name in ("dark.mp4", "bright.mp4"))
    assert np.abs(dark[:, 0] - dark[:, -1]).mean() < 3
    assert np.abs(dark[252:256] - bright[252:256]).mean() < 3


def test_strokes_that_differ_at_the_two_ends_are_joined_at_full_contrast():
    random = np.random.default_rng(0)

    def generate_noise_image(image):
        noise = ndimage.gaussian_filter(random.normal(size=(image.height, image.width, 3)), (3, 3, 0))
        return Image.fromarray((128 + 30 * noise / noise.std()).clip(0, 255).astype(np.uint8))

    stylize_frames = create_layout_stylizer(FrameLayout(wraps=True), lambda images: map(generate_noise_image, images))
    (result,) = np.array(list(stylize_frames(iter([Image.new("RGB", (1024, 512))]))), float)
    assert result.shape == (512, 1024, 3)
    assert measure_seam(result) < 1.3
    assert result.std(axis=(0, 2)).min() > 24


@pytest.mark.parametrize("name", ["b.jpg", "b.png", "b.webp", "b.tif"])
def test_photo_sphere_keys_are_kept_and_the_location_is_not(tmp_path, name):
    source = tmp_path / "a.jpg"
    Image.new("RGB", (90, 30), "red").save(source, xmp=CROPPED_XMP)
    content = rewrite_image(source, read_image_header(source), tmp_path / name, lambda images: images)
    (tmp_path / name).write_bytes(content)
    layout = read_equirect_media(tmp_path / name, None, 0)[0].layout
    assert (layout.left, layout.right, layout.bottom, layout.top) == (-90, 90, -20, 40)
    assert b'GPano:PoseRollDegrees="-12.5"' in content
    assert b"GPS" not in content


def test_mp4_mesh_v1_and_ambisonic_boxes_are_copied(tmp_path):
    mesh_box = build_sv3d(build_box(b"mshp", b"\0\0\0\0mesh data"))
    v1_box = build_box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + b"<rdf:SphericalVideo/>")
    ambisonic_box = build_box(b"SA3D", struct.pack(">BBIBBII", 0, 0, 0, 0, 0, 1, 0))
    source = write_video(tmp_path / "a.mp4", [ORANGE] * 2, audio_codec="aac")
    result = copy_video(add_boxes(source, mesh_box, v1_box, [ambisonic_box]))
    assert [result.read_bytes().count(box) for box in (mesh_box, v1_box, ambisonic_box)] == [1, 1, 1]
    assert np.abs(decode_video(result)[0] - ORANGE).max() < 6


def test_matroska_projection_becomes_mp4_boxes(tmp_path):
    bounds_box = build_box(b"equi", struct.pack(">4x4I", 1 << 28, 1 << 27, 1 << 30, 1 << 29))
    original = add_boxes(
        write_video(tmp_path / "a.mp4", [ORANGE]), TOP_BOTTOM_BOX + build_sv3d(bounds_box, (30, 20, -10))
    )
    with av.open(original) as reader, av.open(tmp_path / "a.mkv", "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        packet = next(reader.demux())
        packet.stream = stream
        writer.mux(packet)
    expected = read_side_data(original)
    result = read_side_data(copy_video(tmp_path / "a.mkv"))
    assert [result["spherical"], result["stereo_3d"]] == [expected["spherical"], expected["stereo_3d"]]


def test_right_eye_first_is_rewritten_as_left_eye_first(tmp_path):
    frame = ORANGE.copy()
    frame[:, 32:] = 0
    write_video(
        tmp_path / "a.mkv", [frame], configure_stream=lambda video: video.metadata.update(stereo_mode="right_left")
    )
    metadata = read_video_metadata(tmp_path / "a.mkv")
    assert metadata.video_entry_boxes == build_box(b"st3d", b"\0\0\0\0\2")
    layout = FrameLayout(metadata.stereo, False, metadata.is_right_eye_first)
    (result,) = create_layout_stylizer(layout, lambda images: images)(iter([Image.fromarray(frame)]))
    assert np.array_equal(result, frame[:, ::-1])


def test_strokes_of_a_stereo_photo_follow_the_disparity(tmp_path):
    left_eye = generate_panorama(128)
    Image.fromarray(np.vstack([left_eye, np.roll(left_eye, -4, axis=1)])).save(tmp_path / "a.png")
    net = write_unstable_net(tmp_path / "net.onnx")
    assert main(["--style", str(net), "--backend", "cpu", str(tmp_path / "a.png"), str(tmp_path / "b.png")]) == 0
    left, right = np.vsplit(np.asarray(Image.open(tmp_path / "b.png"), float)[..., 0], 2)
    assert np.corrcoef(np.roll(left, -4, axis=1).ravel(), right.ravel())[0, 1] > 0.85


@pytest.mark.parametrize(("view_count", "message"), [(1, "a fisheye view"), (2, "two unstitched fisheye")])
def test_fisheye_video_is_still_detected_after_stylization(tmp_path, view_count, message):
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    view = generate_panorama(128)[:, :256].copy()
    view[np.hypot(x, y) > 1] = 0
    view[100:150, 100:150] = 0
    source = write_video(tmp_path / "a.mp4", [np.hstack([view] * view_count)] * 2)
    net = write_affine_net(tmp_path / "net.onnx", (0.5, 0.5, 0.5), (100, 100, 100))
    assert main(["--style", str(net), "--grain", "0", "--backend", "cpu", str(source), str(tmp_path / "b.mp4")]) == 0
    with pytest.raises(UnsupportedProjection, match=message):
        read_equirect_media(tmp_path / "b.mp4", None, 0)
    assert decode_video(tmp_path / "b.mp4")[0][-1, 125, 125] == pytest.approx([100] * 3, abs=5)


def test_embedded_right_eye_is_stylized(tmp_path):
    noise = np.random.default_rng(0).integers(-30, 30, (256, 768, 1))  # needs several XMP segments
    right_eye = Image.fromarray((np.array([200, 200, 50]) + noise).astype(np.uint8))
    xmp, segments = embed_right_eye(parse_photo_sphere_keys(CROPPED_XMP), encode_image(right_eye, "JPEG", quality=95))
    Image.new("RGB", right_eye.size, (200, 100, 50)).save(tmp_path / "a.jpg", xmp=xmp, extra=segments)
    net = write_affine_net(tmp_path / "net.onnx", (0, 1, 1))
    assert main(["--style", str(net), "--backend", "cpu", str(tmp_path / "a.jpg"), str(tmp_path / "b.jpg")]) == 0
    media, _ = read_equirect_media(tmp_path / "b.jpg", None, 0, use_embedded_eye=True)
    left, right = (eye[..., :3].mean(axis=(0, 1)) for eye in media.layout.split_eyes(media.first_frame.pixels))
    assert [*left, *right] == pytest.approx([0, 100, 50, 0, 200, 50], abs=6)


def test_layout_detected_from_pixels_is_written_as_metadata(tmp_path):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    eye = generate_panorama(128)
    band = eye[:192].copy()
    band[-8:] = 128  # A uniform bottom row marks the nadir.
    Image.fromarray(band).save(input_directory / "band.png")
    write_video(input_directory / "band.mp4", [band])
    write_video(input_directory / "squeezed.mp4", [np.hstack([eye[:, ::2]] * 2)])
    Image.new("RGB", (512, 256), "white").save(input_directory / "flat.png")
    net = write_affine_net(tmp_path / "net.onnx", (0.5, 0, 0.5), (0, 128, 0))  # Detection reads green.
    assert main(["--style", str(net), "--backend", "cpu", str(input_directory), str(tmp_path / "out")]) == 0
    for name, expected in [
        ("band.png", ("", -90, 45)),
        ("band.mp4", ("", -90, 45)),
        ("squeezed.mp4", ("sbs", -90, 90)),
    ]:
        layout = read_equirect_media(tmp_path / "out" / name, None, 0)[0].layout
        assert (layout.stereo, layout.bottom, layout.top, layout.right) == (*expected, 180)
    assert b"GPano" not in (tmp_path / "out" / "flat.png").read_bytes()
