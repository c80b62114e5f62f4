from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from train.painters import STYLE_GENERATORS, render_image
from train.painters.__main__ import main

MODELS_DIRECTORY = Path(__file__).parents[2] / "models"
parametrize_styles = pytest.mark.parametrize("name", STYLE_GENERATORS)


@cache
def load_shipped_image(name):
    with Image.open(MODELS_DIRECTORY / f"{name}.jpg") as image:
        return image.convert("RGB")


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@parametrize_styles
def test_the_command_rebuilds_the_shipped_image(name, tmp_path):
    output_path = tmp_path / "out.jpg"
    main([name, str(output_path)])
    assert output_path.stat().st_size < 450_000
    with Image.open(output_path) as rebuilt:
        # Rounding on another machine can move single marks, so compare downsampled images.
        assert compute_mean_difference(rebuilt.reduce(32), load_shipped_image(name).reduce(32)) < 10


@pytest.mark.parametrize("name", ["woodblock", "stained-glass"])
def test_the_image_depends_only_on_the_seed(name):
    first = render_image(name, 1)
    assert compute_mean_difference(first, render_image(name, 1)) == 0
    assert compute_mean_difference(first, render_image(name, 2)) > 5


def test_each_image_has_a_distinct_palette():
    def compute_colour_histogram(name):
        colours = np.asarray(load_shipped_image(name)).reshape(-1, 3) // 64
        return np.bincount(colours @ [16, 4, 1], minlength=64) / len(colours)

    for first, second in combinations(STYLE_GENERATORS, 2):
        assert np.minimum(compute_colour_histogram(first), compute_colour_histogram(second)).sum() < 0.65, (
            first,
            second,
        )


@parametrize_styles
def test_marks_cover_the_whole_image(name):
    grey = np.asarray(load_shipped_image(name).convert("L"), float)
    # Large differences between nearby pixels indicate marks; a smooth gradient has none.
    gradient = np.hypot(grey - np.roll(grey, 3, axis=0), grey - np.roll(grey, 3, axis=1))
    assert (gradient > 20).reshape(12, 64, 16, 64).mean(axis=(1, 3)).min() > 0.1


@parametrize_styles
def test_luma_ranges_from_dark_to_light(name):
    dark, light = np.percentile(load_shipped_image(name).convert("L"), [2, 98])
    assert dark < 60
    assert light > 200


def test_an_existing_file_is_kept_and_reported_without_a_traceback(tmp_path, capsys):
    (tmp_path / "mine.jpg").write_bytes(b"user data")
    with pytest.raises(SystemExit):
        main(["woodblock", str(tmp_path / "mine.jpg")])
    assert "mine.jpg already exists" in capsys.readouterr().err
    assert (tmp_path / "mine.jpg").read_bytes() == b"user data"
