"""Images as styles, before any training."""

import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.live_training.fixtures import BLUES, REDS, write_model_version, write_style_image
from tests.tiny_nets import write_affine_net
from tests.viewing import run_capture, run_viewer, write_boxes
from viewer.cli import apply, view
from viewer.core.directories import get_data_directory
from viewer.core.errors import UserError
from viewer.inference.colour_transform import (
    LUMA_WEIGHTS,
    STARTER_MODEL_PATH,
    apply_colour_transform,
    fit_colour_transform,
)
from viewer.inference.style_files import MAX_STYLE_IMAGES, find_styles, get_trained_model_path


@pytest.fixture
def viewer_options(tmp_path):
    return [*write_boxes(tmp_path / "room.glb"), "--eye-size", "64x70", "--backend", "cpu", "--style-steps", 0]


def find_single_style(path):
    (style,) = find_styles([str(path)])
    return style


def test_the_palette_is_in_the_first_frame_and_nothing_is_written(tmp_path, viewer_options):
    directory = tmp_path / "art"
    directory.mkdir()
    image_paths = [write_style_image(directory / "a.png", BLUES), write_style_image(directory / "b é.jpg", REDS)]
    capture = run_capture(
        tmp_path / "out", *viewer_options, "--style", directory, script=[{}, {"right": {"trigger": 1}}]
    )
    assert [state["style"] for state in capture.states] == ["a", "b é"]
    (red, _, blue), (later_red, _, later_blue) = (capture.read_eyes(frame).mean((0, 1, 2)) for frame in (0, 1))
    assert blue > red + 60 and later_red > later_blue + 60
    assert sorted(directory.iterdir()) == image_paths and not get_data_directory().exists()


def test_an_image_beside_a_net_of_the_same_name_is_its_preview(tmp_path):
    net = write_affine_net(tmp_path / "a.onnx", (1, 1, 1))
    preview_path = write_style_image(tmp_path / "A.JPG")
    other_image_path = write_style_image(tmp_path / "b.png")
    (tmp_path / "._b.png").write_bytes(b"AppleDouble")
    actual = [(style.path, style.image_path) for style in find_styles([str(tmp_path)])]
    assert actual == [(net, preview_path), (get_trained_model_path(other_image_path), other_image_path)]
    assert find_single_style(preview_path).path == net


def test_an_image_is_identified_by_its_content(tmp_path):
    first = find_single_style(write_style_image(tmp_path / "a.png"))
    assert find_single_style(shutil.copy(first.image_path, tmp_path / "renamed.png")).path == first.path
    assert find_single_style(write_style_image(tmp_path / "a.png", REDS)).path != first.path


def test_the_artist_comes_from_the_file_or_from_a_toml_beside_it(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Élisabeth Vigée Le Brun".encode()
    for suffix in (".jpg", ".png", ".webp"):
        assert (
            find_single_style(write_style_image(tmp_path / f"a{suffix}", exif=exif)).credit == "Élisabeth Vigée Le Brun"
        )
    (tmp_path / "a.toml").write_text('title = "Wave"\ncredit = "Hokusai"')
    assert (find_single_style(tmp_path / "a.jpg").title, find_single_style(tmp_path / "a.jpg").credit) == (
        "Wave",
        "Hokusai",
    )
    assert find_single_style(write_style_image(tmp_path / "b.bmp")).credit == ""


def test_an_unusable_image_or_model_is_rejected_with_the_cause(tmp_path, viewer_options, capsys):
    Image.new("1", (9_000, 9_000)).save(tmp_path / "huge.png")
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "truncated.png").write_bytes(write_style_image(tmp_path / "whole.png").read_bytes()[:150])
    net = get_trained_model_path(tmp_path / "whole.png")
    write_model_version(net, tmp_path / "whole.png", 1)
    net.write_bytes(net.read_bytes()[:999])
    causes = {"huge.png": "80 million", "page.jpg": "cannot be read", "truncated.png": "cannot be read"}
    for name, cause in (causes | {"whole.png": "Delete its directory"}).items():
        assert run_viewer(*viewer_options, "--style", tmp_path / name) == 1
        assert cause in capsys.readouterr().err
    for index in range(MAX_STYLE_IMAGES):
        (tmp_path / f"{index}.png").touch()
    with pytest.raises(UserError, match=f"at most {MAX_STYLE_IMAGES}"):
        find_styles([str(tmp_path)])


def test_an_exported_style_matches_its_image_style_and_overwrites_nothing(tmp_path, viewer_options, capsys):
    image_path = write_style_image(tmp_path / "a.png")
    write_model_version(get_trained_model_path(image_path), write_style_image(tmp_path / "b.png", REDS), 7)
    (tmp_path / "a.toml").write_text('credit = "A \\"quoted\\" name"')
    command = ["--style", str(image_path), "--style-steps", "0", "--save-styles", str(tmp_path / "saved")]
    assert view.main(command) == 0
    saved = find_single_style(capsys.readouterr().out.strip())
    assert (saved.name, saved.credit, saved.image_path.name, saved.is_image_style) == (
        "a",
        'A "quoted" name',
        "a.png",
        False,
    )
    first, second = (
        run_capture(tmp_path / f"{index}", *viewer_options, "--style", style_path).read_eyes(0)
        for index, style_path in enumerate([image_path, saved.path])
    )
    assert np.abs(first - second).max() <= 1
    assert saved.path.read_bytes().startswith(get_trained_model_path(image_path).read_bytes())
    assert view.main(command) == 1 and "already exists" in capsys.readouterr().err


def test_apply_never_overwrites_its_style_image(tmp_path, capsys):
    style, photo = (str(write_style_image(tmp_path / name)) for name in ("style.png", "photo.png"))
    assert apply.main(["--style", style, "--style-steps", "0", "--overwrite", photo, style]) == 1
    assert "is never replaced" in capsys.readouterr().err


@given(st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=1, max_size=4))
def test_any_colour_transform_preserves_luma_order_and_is_invertible(colours):
    transform = fit_colour_transform(Image.fromarray(np.array([colours], np.uint8)))
    assert np.dot(LUMA_WEIGHTS, transform.matrix.sum(1)) > 0.19
    assert transform.matrix @ np.full(3, 128) + transform.offset == pytest.approx(np.mean(colours, 0), abs=2)
    model, original = (onnx.load(STARTER_MODEL_PATH, format="protobuf") for _ in range(2))
    apply_colour_transform(model, transform)
    apply_colour_transform(model, transform.compute_inverse())
    for actual, expected in zip(model.graph.initializer, original.graph.initializer, strict=True):
        assert np.allclose(*map(onnx.numpy_helper.to_array, (actual, expected)), atol=0.01)


def test_exporting_beside_the_style_image_leaves_it_unchanged(tmp_path):
    image_path = write_style_image(tmp_path / "a.jpg")
    original_bytes = image_path.read_bytes()
    assert view.main(["--style", str(image_path), "--style-steps", "0", "--save-styles", str(tmp_path)]) == 0
    assert image_path.read_bytes() == original_bytes and find_single_style(image_path).path == tmp_path / "a.onnx"
