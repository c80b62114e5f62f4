from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from train import run
from train.cli import main
from train.data import dataset, style_image
from train.data.clips import render_clips
from train.models.vgg import Vgg, load_vgg
from viewer.io.images import encode_image

_render_cached_clips = cache(render_clips)


@pytest.fixture(autouse=True, scope="package")
def _use_one_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(autouse=True)
def _cache_rendered_clips(monkeypatch):
    monkeypatch.setattr(dataset, "render_clips", lambda *arguments: list(_render_cached_clips(*arguments)))


@cache
def create_random_vgg(name):
    """Returns a shared VGG whose random weights preserve the activation scale across layers, as trained ones do."""
    torch.manual_seed(0)
    vgg = Vgg(name)
    for layer in vgg.features:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return vgg


def create_smooth_image(seed, size=(96, 80)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


@cache
def _load_cached_vgg(*arguments):
    return load_vgg(*arguments, print)


def reduce_run_overhead(monkeypatch):
    """Reduces the work that a run does whatever its step count: style statistics, previews and loading VGG."""
    monkeypatch.setattr(style_image, "STYLE_PIXELS", 128**2)
    monkeypatch.setattr(style_image, "STYLE_CROP_COUNT", 8)
    monkeypatch.setattr(dataset, "PREVIEW_SIDE", 32)
    monkeypatch.setattr(run, "render_loss_plot", lambda history: encode_image(create_smooth_image(0), "PNG"))
    monkeypatch.setattr(run, "load_vgg", lambda *arguments: _load_cached_vgg(*arguments[:-1]))


@pytest.fixture(scope="package")
def vgg19_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("vgg") / "vgg19.safetensors"
    safetensors.torch.save_file(create_random_vgg("vgg19").state_dict(), path)
    return path


@pytest.fixture
def photo_directory(tmp_path):
    directory = tmp_path / "photos"
    directory.mkdir()
    for seed in range(4):
        create_smooth_image(seed).save(directory / f"{seed}.png")
    return directory


@pytest.fixture
def base_options(tmp_path, vgg19_path):
    """The options of a minimal run. Later options override them."""
    create_smooth_image(99, (512, 32)).save(tmp_path / "painting.png")
    return [
        *("--style-image", str(tmp_path / "painting.png"), "--out", str(tmp_path / "my-style.onnx")),
        *("--loss-network", "vgg19", "--loss-weights", str(vgg19_path), "--device", "cpu"),
        *("--steps", "2", "--batch", "1", "--crop", "32", "--stroke-size", "0.25"),
    ]


@pytest.fixture
def run_full_training(base_options, capsys):
    """A function that runs stylevr-train in this process, and returns (exit status, stderr)."""

    def run_command(*extra_options):
        return main([*base_options, *map(str, extra_options)]), capsys.readouterr().err

    return run_command


@pytest.fixture
def run_training(run_full_training, monkeypatch):
    """`run_full_training` with `reduce_run_overhead` applied."""
    reduce_run_overhead(monkeypatch)
    return run_full_training


@pytest.fixture
def johnson_options(photo_directory):
    """Selects the original method, which needs no rendering."""
    return "--arch", "johnson", "--content", str(photo_directory)


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "my-style.training" / "checkpoint.pt"
