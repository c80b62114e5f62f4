"""The output of the shipped nets on a plain wall."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from train.data.clips import render_clips
from train.settings import GREY, STORED_GRAIN
from viewer.core.settings import DEFAULT_GRAIN
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY, list_shipped_names


def load_stylize_function(name, dtype=np.float32):
    model = onnx.load(SHIPPED_MODELS_DIRECTORY / f"{name}.onnx")
    if dtype is np.float16:
        model = convert_float_to_float16(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda image: session.run(None, {"input": image[None].astype(dtype)})[0][0].clip(0, 255)


@pytest.fixture(scope="module", params=list_shipped_names())
def style_name(request):
    return request.param


@pytest.fixture(scope="module")
def wall_images():
    """Grey images with the viewer's grain."""
    stored_grain = np.stack([clip.images[..., 3] for clip in render_clips(6, 1, 512, seed=1)])
    grain = (stored_grain.astype(float) - GREY) * DEFAULT_GRAIN / STORED_GRAIN
    return 140 + grain.repeat(3, 1)


@pytest.fixture(scope="module")
def stylized_walls(style_name, wall_images):
    return np.stack([*map(load_stylize_function(style_name), wall_images)])


def test_a_constant_colour_gives_a_constant_output(style_name):
    stylize_image = load_stylize_function(style_name)
    for colour in [(0, 0, 0), (128, 128, 128), (255, 255, 255), (200, 60, 40), (90, 150, 230)]:
        stylized = stylize_image(np.broadcast_to(np.reshape(colour, (3, 1, 1)), (3, 320, 320)))
        assert stylized[:, 96:-96, 96:-96].std((1, 2)).max() < 2


def test_no_pattern_is_fixed_in_screen_space(stylized_walls):
    mean_tile = stylized_walls.reshape(-1, 3, 32, 16, 32, 16).mean((0, 2, 4))
    assert mean_tile.std((1, 2)).max() < 0.25 * stylized_walls.std((2, 3)).mean()


def test_the_borders_have_the_same_statistics_as_the_centre(stylized_walls):
    centre = stylized_walls[..., 96:-96, 96:-96]
    for turn_count in range(4):
        band = np.rot90(stylized_walls, turn_count, (2, 3))[..., 16:48, :]
        assert band.std((2, 3)).mean() == pytest.approx(centre.std((2, 3)).mean(), rel=0.25)
        np.testing.assert_allclose(band.mean((0, 2, 3)), centre.mean((0, 2, 3)), atol=12)


def test_float16_weights_give_the_same_output(style_name, wall_images, stylized_walls):
    assert np.abs(load_stylize_function(style_name, np.float16)(wall_images[0]) - stylized_walls[0]).mean() < 1
