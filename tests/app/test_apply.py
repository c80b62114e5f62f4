import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.tiny_nets import write_affine_net
from viewer.cli.apply import main
from viewer.io import images


@pytest.fixture
def run_apply(tmp_path):
    net = write_affine_net(tmp_path / "net.onnx", (0, 1, 1))
    (tmp_path / "in" / "nested").mkdir(parents=True)
    Image.new("RGB", (3, 1), (200, 100, 50)).save(tmp_path / "in" / "tiny.png")
    Image.new("RGB", (2500, 41), (200, 100, 50)).save(tmp_path / "in" / "nested" / "widé.PNG")
    options = ["--style", str(net), "--grain", "0", "--backend", "cpu"]
    return lambda source, target, *extra_options: main(
        [*options, str(tmp_path / source), str(tmp_path / target), *extra_options]
    )


def test_directory_is_stylized_at_each_image_size_despite_a_corrupt_file(tmp_path, run_apply, capsys):
    (tmp_path / "in" / "broken.jpg").write_text("not an image")
    assert run_apply("in", "out") == 1
    assert "broken.jpg" in capsys.readouterr().err
    for name, size in [("tiny.png", (3, 1)), ("nested/widé.PNG", (2500, 41))]:
        result = Image.open(tmp_path / "out" / name)
        assert result.size == size
        assert (np.asarray(result) == (0, 100, 50)).all()


@pytest.mark.parametrize(("source", "target"), [("in", "in"), ("in/tiny.png", "in"), ("in/tiny.png", "link.png")])
def test_input_is_never_overwritten(tmp_path, run_apply, source, target):
    (tmp_path / "link.png").hardlink_to(tmp_path / "in" / "tiny.png")
    assert run_apply(source, target, "--overwrite") == 1
    assert Image.open(tmp_path / "in" / "tiny.png").getpixel((0, 0)) == (200, 100, 50)


def test_existing_output_is_replaced_only_with_overwrite(tmp_path, run_apply):
    (tmp_path / "out.png").write_text("earlier")
    assert run_apply("in/tiny.png", "out.png") == 1
    assert (tmp_path / "out.png").read_text() == "earlier"
    assert run_apply("in/tiny.png", "out.png", "--overwrite") == 0
    assert Image.open(tmp_path / "out.png").size == (3, 1)


def test_overwriting_a_directory_replaces_only_unedited_outputs_and_lists_the_rest(tmp_path, run_apply, capsys):
    output_directory = tmp_path / "in" / "2024"
    assert [
        run_apply("in", output_directory),
        run_apply("in", output_directory),
        run_apply("in", output_directory, "--overwrite"),
    ] == [0, 1, 0]
    edited_paths = [output_directory / "tiny.png", output_directory / "nested" / "widé.PNG"]
    for path in edited_paths:
        Image.new("RGB", (1, 1), "blue").save(path)
    capsys.readouterr()
    assert run_apply("in", output_directory, "--overwrite") == 1
    stderr = capsys.readouterr().err
    assert "Skipped 2 image(s) in the output directory" in stderr
    for path in edited_paths:
        assert f"{path} is not StyleVR's" in stderr
        assert np.asarray(Image.open(path)).tolist() == [[[0, 0, 255]]]


def test_phone_photos_are_stylized_upright_and_skipped_files_are_listed(tmp_path, run_apply, capsys):
    input_directory = tmp_path / "phone"
    input_directory.mkdir()
    image = Image.new("RGB", (64, 32), (200, 100, 50))
    exif = Image.Exif()
    image.paste("black", (32, 0, 64, 32))
    exif[0x0112] = 6  # orientation: rotated 90° clockwise
    results = {"a.HEIC": "a.HEIC.jpg", "a.jpg": "a.jpg", "b.avif": "b.avif.jpg", "c.jfif": "c.jfif"}
    for name in results:
        image.save(input_directory / name, quality=95, exif=exif.tobytes())
    for name in ("a.aae", "d.dng"):
        (input_directory / name).touch()
    assert run_apply("phone", "out") == 0
    stderr = capsys.readouterr().err
    assert all(text in stderr for text in ("Skipped 2 file(s)", "a.aae", "d.dng"))
    for name in results.values():
        result = np.asarray(Image.open(tmp_path / "out" / name), float)
        assert result.shape == (64, 32, 3)
        assert result[[8, 56], 16].ravel() == pytest.approx([0, 100, 50, 0, 0, 0], abs=5)
    for name in ("a.HEIC", "b.avif"):
        image.save(input_directory / name)
        (input_directory / name).write_bytes((input_directory / name).read_bytes()[:-20])
    assert run_apply("phone", "out", "--overwrite") == 1
    assert "2 of 4 files could not be read" in capsys.readouterr().err


def test_second_style_is_rejected(tmp_path, run_apply, capsys):
    with pytest.raises(SystemExit):
        run_apply("in", "out", "--style", "ink")
    assert "--style: takes one value" in capsys.readouterr().err


def test_image_above_the_pixel_limit_is_rejected(run_apply, monkeypatch, capsys):
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 100_000)
    assert run_apply("in/nested/widé.PNG", "out.png") == 1
    assert "Scale it down" in capsys.readouterr().err


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    Image.new("RGB", (2, 2), (200, 100, 50)).save(tmp_path / "swapped.png", icc_profile=swapped)
    assert images.read_image(tmp_path / "swapped.png").getpixel((0, 0)) == pytest.approx((50, 100, 200), abs=1)


def test_floating_point_image_is_rejected(tmp_path, run_apply, capsys):
    Image.new("F", (4, 4), 0.5).save(tmp_path / "float.tif")
    assert run_apply("float.tif", "out.png") == 1
    assert "8 or 16 bits" in capsys.readouterr().err
