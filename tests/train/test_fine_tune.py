"""Fine-tuning on one image, in this process."""

import dataclasses
import tomllib

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from tests.live_training.fixtures import REDS, populate_clip_cache, write_style_image
from tests.train.conftest import create_random_vgg, create_smooth_image
from train import starter
from train.data.clip_cache import get_clip_cache_path, load_cached_clips
from train.live import fine_tune
from train.live.fine_tune import FineTuneRun, load_fine_tune_dataset
from viewer.core.errors import UserError
from viewer.inference.colour_transform import STARTER_MODEL_PATH
from viewer.inference.model import load_net
from viewer.inference.style_files import find_styles, get_trained_model_path, read_style
from viewer.live_training.store import read_trained_step_count


@pytest.fixture
def run_fine_tuning(monkeypatch):
    """A function that trains until a given step and returns the net's path. A run is four steps on small crops."""
    populate_clip_cache()
    monkeypatch.setattr("train.data.style_image.STYLE_CROP_COUNT", 8)
    monkeypatch.setattr("train.data.style_image.STYLE_PIXELS", 100**2)
    settings = dataclasses.replace(fine_tune.FINE_TUNE_SETTINGS, steps=4, crop=32)
    monkeypatch.setattr(fine_tune, "FINE_TUNE_SETTINGS", settings)
    monkeypatch.setattr(starter, "FINE_TUNE_SETTINGS", settings)

    def train_image(image_path, target_step):
        net_path = get_trained_model_path(image_path)
        run = FineTuneRun(image_path, net_path, create_random_vgg("vgg16"), load_fine_tune_dataset())
        run.train_until(target_step, lambda: True)
        return net_path

    return train_image


def flatten_weights(model):
    return torch.cat([torch.tensor(onnx.numpy_helper.to_array(tensor)).flatten() for tensor in model.graph.initializer])


def test_fine_tuning_resumes_as_if_uninterrupted_and_produces_a_regular_style(run_fine_tuning, tmp_path):
    image_path = write_style_image(tmp_path / "a.png")
    copy_path = write_style_image(tmp_path / "a.bmp")
    assert (
        read_trained_step_count(run_fine_tuning(image_path, 2)) == 2 and find_styles([str(image_path)])[0].is_training
    )
    resumed = run_fine_tuning(image_path, 99)
    uninterrupted = run_fine_tuning(copy_path, 99)
    assert torch.allclose(*(flatten_weights(onnx.load(net_path)) for net_path in (resumed, uninterrupted)), atol=1e-3)
    assert not find_styles([str(image_path)])[0].is_training and load_net(read_style(resumed)).is_recurrent
    assert tomllib.loads(resumed.with_suffix(".toml").read_text())["training"]["steps"] == 4
    assert sorted(path.name for path in resumed.parent.iterdir()) == ["style.onnx", "style.toml"]


def test_training_continues_from_the_exported_net_after_a_crash(run_fine_tuning, tmp_path):
    net_path = run_fine_tuning(image_path := write_style_image(tmp_path / "a.png"), 2)
    net_path.with_name("checkpoint.pt").write_bytes(b"truncated")
    net_path.with_name(".stylevr-0.partial").touch()
    assert read_trained_step_count(run_fine_tuning(image_path, 3)) == 3 and not list(net_path.parent.glob(".*"))


def test_a_modified_image_is_not_trained_into_the_previous_images_style(run_fine_tuning, tmp_path):
    net_path = get_trained_model_path(image_path := write_style_image(tmp_path / "a.png"))
    with pytest.raises(UserError, match="has changed"):
        FineTuneRun(write_style_image(image_path, REDS), net_path, create_random_vgg("vgg16"), load_fine_tune_dataset())


@pytest.mark.parametrize(
    "image",
    [
        Image.new("RGB", (1, 1), "red"),
        Image.new("RGB", (300, 200), "black"),
        Image.new("RGBA", (300, 200)),
        create_smooth_image(0, (9000, 3)),
        create_smooth_image(1).convert("L"),
    ],
    ids=["one pixel", "black", "transparent", "a strip", "grey"],
)
def test_a_degenerate_image_gives_a_finite_net(run_fine_tuning, tmp_path, image):
    image.save(tmp_path / "a.png")
    net_path = run_fine_tuning(tmp_path / "a.png", 2)
    assert read_trained_step_count(net_path) == 2 and flatten_weights(onnx.load(net_path)).isfinite().all()


def test_the_clip_cache_keeps_the_field_names_of_existing_files():
    populate_clip_cache()
    assert np.load(get_clip_cache_path()).dtype.names == ("pictures", "nearness", "movers", "rest_from_image")


def test_clips_are_rendered_once_and_again_if_the_cache_is_corrupt(monkeypatch):
    expected_flows = [clip.compute_flow(1, 0)[0].tobytes() for clip in load_cached_clips(2, 2, 32)]
    with monkeypatch.context() as patch:
        patch.setattr("train.data.clip_cache.render_clips", None)
        assert [clip.compute_flow(1, 0)[0].tobytes() for clip in load_cached_clips(2, 2, 32)] == expected_flows
    get_clip_cache_path().write_bytes(get_clip_cache_path().read_bytes()[:999])
    assert [clip.compute_flow(1, 0)[0].tobytes() for clip in load_cached_clips(2, 2, 32)] == expected_flows


def test_the_starter_command_writes_a_net_with_the_shipped_graph(run_fine_tuning, tmp_path, monkeypatch):
    monkeypatch.setattr(starter, "render_clips", lambda *_: load_fine_tune_dataset().clips)
    monkeypatch.setattr(starter, "load_loss_network", lambda *_: create_random_vgg("vgg16"))
    monkeypatch.setattr(starter, "STEPS_PER_ROUND", 2)
    models = []
    for round_count in ("1", "2"):
        assert starter.main([str(tmp_path / round_count), "--rounds", round_count]) == 0
        models.append(onnx.load(tmp_path / round_count, format="protobuf"))
    assert models[1].graph.node == onnx.load(STARTER_MODEL_PATH, format="protobuf").graph.node
    assert (
        0 < (flatten_weights(models[1]) - flatten_weights(models[0])).norm() < 0.2 * flatten_weights(models[0]).norm()
    )
