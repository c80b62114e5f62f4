"""The library of learnt styles. Nets are written by a fixture, so nothing is trained."""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from tests.live_training.fixtures import REDS, write_model_version, write_style_image
from tests.painting import script_stroke
from tests.viewing import run_capture, write_boxes
from viewer.app.assets import AssetLoader, load_assets
from viewer.cli import view
from viewer.core.directories import get_data_directory
from viewer.core.settings import Settings
from viewer.inference.library_index import get_library_directory, list_entries
from viewer.inference.style_archive import archive_style, find_style_by_id, get_style_id
from viewer.inference.style_files import find_styles, get_trained_model_path, list_shipped_names
from viewer.live_training import supervisor
from viewer.live_training.library import MAX_RECENT_STYLES, prepare_image_styles


def create_image(seed, size=(192, 144)):
    """Returns random colour blobs with finer luma texture."""
    random = np.random.default_rng(seed)
    colours = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    texture = Image.fromarray(random.integers(0, 256, (24, 32), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    return Image.blend(colours, texture.convert("RGB"), 0.4)


def write_image(path, seed=0, size=(192, 144)):
    path.parent.mkdir(exist_ok=True)
    create_image(seed, size).save(path)
    return path


def find_single_style(name_or_path):
    (style,) = find_styles([str(name_or_path)])
    return style


def add_to_library(image_path):
    return prepare_image_styles([find_single_style(image_path)], None)[0]


def list_learnt_names(capsys):
    capsys.readouterr()
    assert view.main(["--list-styles"]) == 0
    names = capsys.readouterr().out.splitlines()
    shipped_count = len(list_shipped_names())
    assert names[:shipped_count] == list_shipped_names()
    return names[shipped_count:]


@pytest.fixture
def interactive_settings(tmp_path):
    write_boxes(tmp_path / "room.glb")
    return Settings(str(tmp_path / "room.glb"), start=(0, 0, 0), use_default_canvas=True)


def test_a_style_opens_by_name_after_its_image_is_deleted(tmp_path, capsys):
    image_path = write_image(tmp_path / "art" / "Nuit [étoilée] 100%.jpg", size=(1200, 900))
    image_path.with_suffix(".toml").write_text('title = "A \\"night\\" {0}"\ncredit = "Vincent"')
    image_bytes = image_path.read_bytes()
    model_path = add_to_library(image_path).path
    shutil.rmtree(image_path.parent)
    assert list_learnt_names(capsys) == [image_path.stem]
    style = find_single_style(image_path.stem.upper())
    assert (style.name, style.title, style.credit) == (image_path.stem, 'A "night" {0}', "Vincent")
    assert style.is_image_style and style.path == model_path and style.image_path.read_bytes() == image_bytes
    assert [style.name for style in find_styles([style.name, "all"])] == [style.name, *list_shipped_names()]


def test_a_format_1_directory_keeps_its_net_and_gains_its_image(tmp_path, capsys):
    image_path = write_image(tmp_path / "old.png")
    model_path = (
        get_data_directory() / "styles" / hashlib.sha256(image_path.read_bytes()).hexdigest()[:20] / "style.onnx"
    )
    write_model_version(model_path, image_path, 3000)
    model_path.with_suffix(".toml").write_text("[training]\nsteps = 3000")
    model_bytes = model_path.read_bytes()
    assert list_learnt_names(capsys) == []
    assert not add_to_library(image_path).is_training
    image_path.unlink()
    assert view.main(["--style", "old", "--save-styles", str(tmp_path / "saved")]) == 0
    assert (tmp_path / "saved" / "old.onnx").read_bytes().startswith(model_bytes)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    suffix=st.sampled_from([".jpg", ".png", ".webp"]),
    scale=st.floats(0.5, 2),
    quality=st.integers(50, 95),
)
def test_a_saved_copy_finds_its_style_and_an_edited_image_does_not(tmp_path_factory, seed, suffix, scale, quality):
    directory = tmp_path_factory.mktemp("images")
    shutil.rmtree(get_library_directory(), ignore_errors=True)
    original = add_to_library(write_image(directory / "original.png", seed))
    image = create_image(seed)
    ImageOps.scale(image, scale).save(directory / f"copy{suffix}", quality=quality)
    copy = add_to_library(directory / f"copy{suffix}")
    assert (copy.path, copy.name, copy.title) == (original.path, "copy", "original")
    assert len(list_entries()) == 1
    with Image.open(copy.image_path) as used_image:
        assert used_image.width >= image.width
    edited_images = [
        create_image(seed + 1),
        ImageOps.mirror(image),
        ImageOps.grayscale(image),
        image.crop((24, 18, 168, 126)),
        ImageEnhance.Brightness(image).enhance(1.3),
        image.filter(ImageFilter.GaussianBlur(5)),
    ]
    for index, edited_image in enumerate(edited_images):
        edited_image.save(directory / f"{index}.bmp")
        assert get_trained_model_path(directory / f"{index}.bmp") != original.path, index


def test_names_are_unique_between_concurrent_viewers_and_survive_a_deletion(tmp_path, capsys):
    stems = ["wave", "wave", "wave", "Ink", "all", "none"]
    image_paths = [write_image(tmp_path / str(seed) / f"{stem}.png", seed) for seed, stem in enumerate(stems)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_to_library, image_paths * 2))
    assert list_learnt_names(capsys) == ["all-2", "Ink-2", "none-2", "wave", "wave-2", "wave-3"]
    model_path = find_single_style("wave-2").path
    assert view.main(["--delete-style", "wave"]) == 0
    assert find_single_style("wave-2").path == model_path and not find_single_style("ink").is_image_style
    assert "wave-2-2" in [entry.name for entry in list_entries(shipped_names=["wave-2"])]


@pytest.mark.skipif(os.name == "nt", reason="Windows rejects this file name")
def test_an_unprintable_file_name_is_listed_on_one_line(tmp_path, capsys):
    add_to_library(write_image(tmp_path / "two\nlines \udcff.png"))
    assert list_learnt_names(capsys) == ["two_lines _"]


def test_a_damaged_entry_is_ignored_until_its_image_is_used(tmp_path, capsys):
    style = add_to_library(write_image(tmp_path / "a.png"))
    for content in ("", "[]", '{"name": 1}', '{"size": [1e999, 1]}'):
        style.path.with_name("entry.json").write_text(content)
        assert list_learnt_names(capsys) == []
    add_to_library(tmp_path / "a.png")
    assert list_learnt_names(capsys) == ["a"]


def test_only_an_interactive_default_cycle_has_the_recent_styles(tmp_path, interactive_settings):
    names = [f"{index:02d}" for index in range(MAX_RECENT_STYLES + 2)]
    for index, name in enumerate(names):
        style = add_to_library(write_image(tmp_path / f"{name}.png", index))
        os.utime(style.path.with_name("entry.json"), (index, index))
    load_assets(replace(interactive_settings, styles=[names[0]]))
    assets = load_assets(interactive_settings)
    expected_names = [*list_shipped_names(), names[0], *names[3:]]
    assert [style.name for style in assets.styles] == expected_names
    assert not any(style.is_training for style in assets.styles)
    scripted_assets = load_assets(replace(interactive_settings, use_default_canvas=False))
    assert [style.name for style in scripted_assets.styles] == list_shipped_names()

    dropped_paths = [str(tmp_path / "09.png"), str(write_image(tmp_path / "new.png", 99))]
    loader = AssetLoader(interactive_settings)
    assets = loader.reload_assets(loader.reload_assets(assets, 0, dropped_paths), 0, [])
    assert [style.name for style in assets.styles] == [*expected_names, "new"]
    assert [style.name for style in assets.styles if style.is_training] == ["09", "new"]
    assert find_single_style("new").is_image_style


def test_an_unfinished_style_resumes_only_on_request(tmp_path, interactive_settings, monkeypatch):
    image_path = write_image(tmp_path / "a.png")
    write_model_version(add_to_library(image_path).path, image_path, 7)
    for requested, steps, expected in [
        (["a"], None, False),
        (["all"], 100, False),
        (["all", "a"], 100, True),
        (["all", str(image_path)], None, True),
    ]:
        assets = load_assets(replace(interactive_settings, styles=requested, style_steps=steps))
        assert assets.styles[-1].is_training == expected, requested
    monkeypatch.delattr(supervisor, "TrainingProcess")
    assert view.main(["--style", "a", "--save-styles", str(tmp_path / "saved")]) == 0
    assert "steps = 7" in (tmp_path / "saved" / "a.toml").read_text()


def test_deletion_removes_only_the_files_of_the_library(tmp_path, capsys):
    image_path = write_image(tmp_path / "a.png")
    model_path = add_to_library(image_path).path
    write_model_version(model_path, image_path, 7)
    for name, cause in {"ink": "shipped", str(image_path): "no learnt style", "..": "no learnt style"}.items():
        assert view.main(["--delete-style", name]) == 1 and cause in capsys.readouterr().err
    with FileLock(model_path.with_name("lock")):
        assert view.main(["--delete-style", "a"]) == 1 and "being trained" in capsys.readouterr().err
    assert model_path.exists()
    assert view.main(["--delete-style", "a"]) == 0
    assert image_path.exists() and not model_path.parent.exists() and list_learnt_names(capsys) == []

    add_to_library(image_path)
    user_file = shutil.copy(image_path, model_path.with_name("mine.png"))
    assert view.main(["--delete-style", "a"]) == 0
    assert list(model_path.parent.iterdir()) == [user_file]


def test_a_style_opened_from_a_copy_is_archived_under_the_id_of_the_original(tmp_path):
    original = add_to_library(write_image(tmp_path / "a.png"))
    archive_style(add_to_library(write_image(tmp_path / "copy.jpg")))
    archived = find_style_by_id(get_style_id(original))
    assert (archived.path, archived.name, archived.title) == (original.path, "copy", "a")


def test_a_canvas_is_unchanged_after_its_style_is_deleted(tmp_path, capsys):
    options = [*write_boxes(tmp_path / "room.glb"), "--eye-size", "48x48", "--backend", "cpu"]
    options += ["--canvas", tmp_path / "a.canvas", "--motifs", 0]  # the grade would hide that the net is red
    image_path = write_style_image(tmp_path / "a.png")
    write_model_version(add_to_library(image_path).path, write_style_image(tmp_path / "red.png", REDS), 7)
    image_path.unlink()
    script = script_stroke((-1, 1.5, -3), (0, 1.5, -3), step_count=3)
    run_capture(tmp_path / "paint", *options, "--style", "a", script=script)
    before = run_capture(tmp_path / "before", *options, "--style", "ink").read_eyes(0)
    assert view.main(["--delete-style", "a"]) == 0
    after = run_capture(tmp_path / "after", *options, "--style", "ink").read_eyes(0)
    assert (before[..., 0] - before[..., 2]).max() > 40 and np.array_equal(before, after)
    assert list_learnt_names(capsys) == []
