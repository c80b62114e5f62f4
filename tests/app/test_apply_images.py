"""`stylevr-apply` keeps an image's frames, pages and transparency."""

import numpy as np
import pytest
from PIL import Image, ImageSequence

from tests.tiny_nets import write_affine_net
from viewer.app.apply import plan_outputs
from viewer.cli.apply import main
from viewer.core.errors import UnreadableMediaError, UserError
from viewer.io import image_rewriter
from viewer.io.image_rewriter import read_image_header, rewrite_image

GREEN_LEVELS = [20, 120, 220]
DURATIONS_MS = [100, 250, 40]


def write_animation(path, **options):
    first, *others = (Image.new("RGB", (32, 16), (200, green, 50)) for green in GREEN_LEVELS)
    first.save(path, save_all=True, append_images=others, duration=DURATIONS_MS, quality=95, **options)
    return path


def copy_image(source, name):
    target = source.with_name(name)
    target.write_bytes(rewrite_image(source, read_image_header(source), target, lambda images: images))
    return target


def test_every_frame_is_stylized_and_appledouble_files_are_ignored(tmp_path, capsys):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    for name in ("a.gif", "a.png", "a.webp", "a.avif"):
        write_animation(input_directory / name)
        (input_directory / f"._{name}").write_bytes(b"\x00\x05\x16\x07" + bytes(80))
    net = write_affine_net(tmp_path / "net.onnx", (0, 1, 1))
    assert (
        main(["--style", str(net), "--grain", "0", "--backend", "cpu", str(input_directory), str(tmp_path / "out")])
        == 0
    )
    assert "._" not in capsys.readouterr().err
    results = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in results] == ["a.avif.webp", "a.gif", "a.png", "a.webp"]
    for path in results:
        with Image.open(path) as result:
            frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(result)]
        assert [frame.info["duration"] for frame in frames] == DURATIONS_MS
        for frame, green in zip(frames, GREEN_LEVELS, strict=True):
            assert frame.getpixel((8, 8)) == pytest.approx((0, green, 50), abs=6)


@pytest.mark.parametrize(
    ("source_name", "options", "target_name", "expected_loop"),
    [
        ("a.gif", {}, "b.gif", None),
        ("a.gif", {}, "b.webp", 1),
        ("a.gif", {"loop": 0}, "b.png", 0),
        ("a.webp", {"loop": 0}, "b.gif", 0),
        ("a.webp", {"loop": 3}, "b.gif", 2),
    ],
)
def test_play_count_is_kept(tmp_path, source_name, options, target_name, expected_loop):
    with Image.open(copy_image(write_animation(tmp_path / source_name, **options), target_name)) as result:
        assert result.info.get("loop") == expected_loop


def test_tiff_pages_keep_their_sizes(tmp_path):
    Image.new("RGB", (8, 4), "red").save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (3, 5), 90)])
    with Image.open(copy_image(tmp_path / "a.tif", "b.tif")) as result:
        pages = [(page.size, page.getpixel((0, 0))) for page in ImageSequence.Iterator(result)]
    assert pages == [((8, 4), (255, 0, 0)), ((3, 5), (90, 90, 90))]


@pytest.mark.parametrize("name", ["b.png", "b.webp", "b.tif", "b.gif", "b.jpg"])
def test_transparency_is_kept_or_composited_over_white(tmp_path, name):
    image = Image.new("RGBA", (32, 16))
    image.paste("blue", (16, 0, 32, 16))
    image.save(tmp_path / "a.png")
    with Image.open(copy_image(tmp_path / "a.png", name)) as result:
        transparent, opaque = np.asarray(result.convert("RGBA"))[8, [2, 29]].tolist()
    assert opaque == pytest.approx([0, 0, 255, 255], abs=4)
    if name == "b.jpg":
        assert transparent == [255] * 4
    else:
        assert transparent[3] == 0


def test_output_format_that_would_drop_frames_is_rejected(tmp_path):
    source = write_animation(tmp_path / "a.webp")
    with pytest.raises(UserError, match=r"several frames.*\.webp or \.png or \.gif"):
        plan_outputs(source, tmp_path / "b.jpg", False, tmp_path / "net.onnx")


def test_animation_above_the_pixel_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(image_rewriter, "MAX_TOTAL_FRAME_PIXELS", 1000)
    with pytest.raises(UnreadableMediaError, match="in its 3 frames"):
        read_image_header(write_animation(tmp_path / "a.gif"))
