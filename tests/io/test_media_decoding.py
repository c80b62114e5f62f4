"""Images and video frames are decoded to what a photo viewer or a player shows."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from tests.app.test_apply_videos import write_video
from viewer.core.errors import UnreadableMediaError
from viewer.io import images
from viewer.io.videos import FrameConverter, open_video

QUADRANTS = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (200, 200, 200)]], np.uint8)
QUADRANT_IMAGE = QUADRANTS.repeat(24, 0).repeat(32, 1)


def decode_first_frame(path, *arguments):
    with open_video(path) as (reader, video):
        return FrameConverter(video, *arguments).convert_frame(next(reader.decode(video)))


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_rotates_and_mirrors_frames(tmp_path, quarter_turns, is_mirrored):
    def set_matrix(video):
        video.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)

    path = write_video(tmp_path / "a.mp4", [QUADRANT_IMAGE], configure_stream=set_matrix)
    expected = np.rot90(QUADRANT_IMAGE, quarter_turns)
    if is_mirrored:
        expected = expected[:, ::-1]
    assert np.abs(decode_first_frame(path) - expected.astype(int)).mean() < 3


def test_yuv_output_is_bt709_fits_max_size_and_survives_reopening(tmp_path):
    red = np.full((48, 64, 3), (255, 0, 0), np.uint8)
    path = write_video(
        tmp_path / "a.mp4",
        [red] * 2,
        pixel_format="yuv420p",
        configure_stream=lambda video: video.set_display_rotation(90),
    )
    with open_video(path) as (_, video):
        converter = FrameConverter(video, "yuv420p", (25, 100))
    for _ in range(2):
        with open_video(path) as (reader, video):
            *_, planes = (converter.convert_frame(frame) for frame in reader.decode(video))
        assert planes.shape == (48, 24)
        assert planes[[16, 36, 44], 12].tolist() == pytest.approx([63, 102, 240], abs=2)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_max_size_downscales_an_image_above_the_pixel_limit(tmp_path, monkeypatch, name):
    exif = Image.Exif()
    exif[0x0112] = 8  # rotated 90 degrees counterclockwise
    Image.fromarray(QUADRANT_IMAGE).save(tmp_path / name, exif=exif, quality=95, subsampling=0)
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(UnreadableMediaError, match="Scale it down"):
        images.read_image(tmp_path / name)
    pixels = np.asarray(images.read_image(tmp_path / name, (12, 100)), int)
    assert pixels.shape == (16, 12, 3)
    assert np.abs(pixels[::15, ::11] - np.rot90(QUADRANTS)).max() < 6


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("angle_deg", [30, 120])
def test_display_matrix_rotates_by_any_angle(tmp_path, angle_deg, is_mirrored):
    def set_matrix(video):
        video.set_display_rotation(angle_deg, hflip=is_mirrored)

    square = QUADRANT_IMAGE[:, 8:-8]
    expected = np.asarray(Image.fromarray(square).rotate(angle_deg), int)
    if is_mirrored:
        expected = expected[:, ::-1]
    result = decode_first_frame(write_video(tmp_path / "a.mp4", [square], configure_stream=set_matrix))
    assert np.abs(result - expected)[10:-10, 10:-10].mean() < 10


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p10le"])
def test_display_p3_video_is_converted(tmp_path, pixel_format):
    def tag_primaries(video):
        video.codec_context.color_primaries = 12
        video.codec_context.color_trc = 1

    shape = (48, 64, 3) if pixel_format == "yuv420p" else (47, 63, 3)
    red = np.full(shape, (200, 60, 50), np.uint8)
    result = decode_first_frame(
        write_video(tmp_path / "a.mov", [red], configure_stream=tag_primaries, pixel_format=pixel_format)
    )
    assert result.shape == shape
    assert result[20, 20].tolist() == pytest.approx([217, 42, 39], abs=4)


@pytest.mark.parametrize("suffix", [".png", ".heic", ".avif"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    [
        (1, 13, (200, 60, 50), (200, 60, 50)),
        (12, 13, (200, 60, 50), (217, 42, 39)),
        (9, 16, (97, 97, 97), (100, 100, 100)),  # 18% grey is 26 nits: a signal of 38% in PQ and HLG (BT.2408).
        (9, 18, (97, 97, 97), (100, 100, 100)),
        (9, 16, (148, 148, 148), (225, 225, 225)),  # Reference white leaves headroom for highlights.
        (9, 18, (191, 191, 191), (225, 225, 225)),
    ],
)
def test_cicp_colour_space_is_converted(tmp_path, suffix, primaries, transfer, stored, expected):
    path = tmp_path / f"a{suffix}"
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
    image = Image.new("RGB", (16, 16), stored)
    image.save(path, pnginfo=chunks, quality=95, color_primaries=primaries, transfer_characteristics=transfer)
    if suffix == ".avif":
        head, box_type, tail = path.read_bytes().partition(b"colrnclx")
        path.write_bytes(head + box_type + struct.pack(">2H", primaries, transfer) + tail[4:])
    assert images.read_image(path).getpixel((8, 8)) == pytest.approx(expected, abs=3)


def test_icc_profile_of_a_palette_image_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_blue_swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    Image.new("P", (2, 2), (200, 100, 50)).save(tmp_path / "a.png", icc_profile=red_blue_swapped)
    assert images.read_image(tmp_path / "a.png").getpixel((0, 0)) == pytest.approx((50, 100, 200), abs=1)


@pytest.mark.parametrize(("mode", "value"), [("L", 128), ("LA", (128, 255)), ("I;16", 128 * 257)])
def test_icc_profile_of_a_grey_image_is_applied(tmp_path, mode, value):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    header = srgb[4:128].replace(b"RGB ", b"GRAY")
    linear_grey = struct.pack(">I124sI4s2I4s8x", 156, header, 1, b"kTRC", 144, 12, b"curv")
    Image.new(mode, (2, 2), value).save(tmp_path / "a.png", icc_profile=linear_grey)
    assert images.read_image(tmp_path / "a.png").getpixel((0, 0)) == pytest.approx((188, 188, 188), abs=1)
