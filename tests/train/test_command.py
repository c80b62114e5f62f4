import os
import signal
import subprocess
import sys
import time
import tomllib

import numpy as np
import pytest
import torch
from PIL import Image

from tests.train.conftest import create_smooth_image
from train.checkpoints import read_checkpoint
from train.distributed.devices import choose_device
from train.trainer import Trainer
from viewer.bootstrap import ROOT
from viewer.core.errors import UserError
from viewer.inference.model import load_net
from viewer.inference.style_files import read_style
from viewer.io.outputs import append_checksum


def test_a_run_without_photos_writes_a_style_and_its_previews(run_full_training, tmp_path):
    status, stderr = run_full_training("--credit", 'A "quoted" name', "--pseudo-stereo-weight", 1e4)
    assert status == 0
    assert "export matches torch" in stderr
    description = tomllib.loads((tmp_path / "my-style.toml").read_text("utf-8"))
    assert (description["title"], description["credit"]) == ("My style", 'A "quoted" name')
    assert (description["training"]["arch"], description["training"]["loss_network"]) == ("fast", "vgg19")
    assert load_net(read_style(tmp_path / "my-style.onnx")).is_recurrent
    assert Image.open(tmp_path / "my-style.jpg").size == (512, 32)
    training_directory = tmp_path / "my-style.training"
    assert (training_directory / "latest.onnx").read_bytes() == (tmp_path / "my-style.onnx").read_bytes()
    for name in ("preview.jpg", "loss.png"):
        assert np.std(Image.open(training_directory / name)) > 10


def test_a_killed_run_resumes_to_the_same_net_as_an_uninterrupted_run(
    run_training, base_options, photo_directory, checkpoint_path, tmp_path
):
    extra_options = ["--steps", "6", "--batch", "2", "--content", str(photo_directory)]
    code = (
        "import pytest, tests.train.conftest as conftest\n"
        "conftest.reduce_run_overhead(pytest.MonkeyPatch())\n"
        "conftest.main()"
    )
    command = [sys.executable, "-c", code, *base_options, *extra_options, "--checkpoint-seconds", "0"]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        while not checkpoint_path.exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert read_checkpoint(checkpoint_path)["trainer"]["step"] < 6
    assert run_training(*extra_options, "--resume")[0] == 0
    assert run_training(*extra_options, "--out", tmp_path / "uninterrupted.onnx")[0] == 0
    assert (tmp_path / "my-style.onnx").read_bytes() == (tmp_path / "uninterrupted.onnx").read_bytes()


@pytest.fixture
def interrupted_result(run_training, johnson_options, monkeypatch):
    run_step = Trainer.run_step
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "run_step", lambda *arguments: (signal.raise_signal(signal.SIGINT), run_step(*arguments))
        )
        return run_training(*johnson_options)


def test_ctrl_c_saves_the_current_step_and_only_the_same_options_resume(
    interrupted_result, run_training, johnson_options, checkpoint_path
):
    assert interrupted_result[0] == 130
    assert read_checkpoint(checkpoint_path)["trainer"]["step"] == 1
    assert "--resume" in run_training(*johnson_options)[1]
    assert "--style-weight (was 10000000000.0)" in run_training(*johnson_options, "--resume", "--style-weight", 5)[1]
    assert run_training(*johnson_options, "--resume")[0] == 0


def test_divergence_is_reported_and_keeps_the_last_good_checkpoint(
    interrupted_result, run_training, johnson_options, checkpoint_path, tmp_path
):
    good_checkpoint = checkpoint_path.read_bytes()
    status, stderr = run_training(*johnson_options, "--resume", "--learning-rate", 1e4)
    assert status == 1
    assert "diverged" in stderr
    assert checkpoint_path.read_bytes() == good_checkpoint
    assert not (tmp_path / "my-style.onnx").exists()


def test_fine_tuning_starts_from_the_given_net(
    interrupted_result, run_training, johnson_options, checkpoint_path, tmp_path
):
    fine_tune_options = ("--start-from", checkpoint_path, "--out", tmp_path / "tuned.onnx")
    assert "--arch (was johnson)" in run_training(*fine_tune_options)[1]
    assert run_training(*johnson_options, *fine_tune_options, "--learning-rate", 0, "--seed", 1)[0] == 0
    assert (tmp_path / "tuned.onnx").read_bytes() == checkpoint_path.with_name("latest.onnx").read_bytes()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
def test_cuda_graph_steps_reduce_the_loss_like_cpu_steps(run_full_training, tmp_path):
    losses = {}
    for name, device, learning_rate in [("untrained", "cpu", 0), ("cpu", "cpu", 2e-3), ("cuda", "cuda", 2e-3)]:
        output_path = tmp_path / f"{name}.onnx"
        assert (
            run_full_training(
                "--device", device, "--steps", 150, "--batch", 4, "--learning-rate", learning_rate, "--out", output_path
            )[0]
            == 0
        )
        held_out = tomllib.loads(output_path.with_suffix(".toml").read_text("utf-8"))["training"]["held_out_loss"]
        losses[name] = held_out["content"] + held_out["style"]
    assert losses["cuda"] < (losses["cpu"] + losses["untrained"]) / 2 < losses["untrained"]


@pytest.mark.parametrize("suffix", ["onnx", "toml", "jpg"])
def test_no_file_is_replaced_without_overwrite(suffix, run_training, tmp_path):
    (tmp_path / f"my-style.{suffix}").write_text("user data")
    for extra_options in ([], ["--resume"]):
        status, stderr = run_training(*extra_options)
        assert status == 1
        assert "--overwrite" in stderr
    assert (tmp_path / f"my-style.{suffix}").read_text() == "user data"


def test_overwrite_preserves_the_style_image_at_the_thumbnail_path(run_training, johnson_options, tmp_path):
    image_path = tmp_path / "Été 写真.jpg"
    net_path = tmp_path / "Été 写真.onnx"
    create_smooth_image(1, (512, 32)).convert("CMYK").save(image_path)
    original = image_path.read_bytes()
    net_path.write_text("old")
    assert run_training(*johnson_options, "--style-image", image_path, "--out", net_path, "--overwrite")[0] == 0
    assert image_path.read_bytes() == original
    assert net_path.stat().st_size > 1000


def test_overwrite_preserves_a_users_image_with_the_nets_name(run_training, tmp_path):
    (tmp_path / "my-style.jpg").write_bytes(b"user data")
    status, stderr = run_training("--overwrite")
    assert status == 1
    assert "my-style.jpg is not StyleVR's" in stderr
    assert (tmp_path / "my-style.jpg").read_bytes() == b"user data"


def test_resuming_a_finished_run_replaces_only_the_style_that_it_wrote(run_training, johnson_options, tmp_path):
    net_path, toml_path, preview_path = (
        tmp_path / f"my-style.{suffix}" for suffix in ("onnx", "toml", "training/preview.jpg")
    )
    assert run_training(*johnson_options, "--steps", 1)[0] == 0
    first_model = net_path.read_bytes()
    preview_path.write_bytes(b"user data")
    assert run_training(*johnson_options, "--resume")[0] == 0
    assert net_path.read_bytes() != first_model
    assert preview_path.read_bytes() == b"user data"
    net_path.write_bytes(other_model := append_checksum(net_path, b"another run's net"))
    toml_path.write_bytes(edited_toml := toml_path.read_bytes().replace(b"My style", b"Mine"))
    status, stderr = run_training(*johnson_options, "--resume")
    assert status == 1
    assert str(net_path) in stderr and str(toml_path) in stderr
    assert (net_path.read_bytes(), toml_path.read_bytes()) == (other_model, edited_toml)


def test_a_file_created_during_training_is_preserved_and_the_run_can_resume(
    run_training, johnson_options, tmp_path, monkeypatch
):
    net_path = tmp_path / "my-style.onnx"
    run_step = Trainer.run_step
    monkeypatch.setattr(
        Trainer, "run_step", lambda *arguments: (net_path.write_bytes(b"user data"), run_step(*arguments))
    )
    assert "--resume writes the style" in run_training(*johnson_options)[1]
    assert net_path.read_bytes() == b"user data"
    assert not net_path.with_suffix(".toml").exists()
    net_path.unlink()
    assert run_training(*johnson_options, "--resume")[0] == 0
    assert net_path.read_bytes() == (tmp_path / "my-style.training" / "latest.onnx").read_bytes()


def test_unreadable_photos_are_counted_and_skipped(run_training, johnson_options, photo_directory):
    (photo_directory / "empty.jpg").touch()
    (photo_directory / "truncated.png").write_bytes((photo_directory / "0.png").read_bytes()[:200])
    status, stderr = run_training(*johnson_options, "--batch", 3)
    assert status == 0
    assert "Skipped 2 unreadable" in stderr


@pytest.mark.parametrize(
    ("extra_options", "cause"),
    [
        (["--content", "empty"], "contains no images"),
        (["--content", "missing"], "is not a directory"),
        (["--style-image", "missing.jpg"], "missing.jpg"),
        (["--out", "style.pt"], "must end in .onnx"),
        (["--filters", "8,16,32"], "--arch johnson"),
        (["--arch", "johnson", "--memory", "on"], "Omit --memory on"),
        (["--start-from", "painting.png"], "is not a checkpoint"),
    ],
)
def test_an_invalid_option_reports_its_cause_and_writes_nothing(
    extra_options, cause, run_training, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    status, stderr = run_training(*extra_options)
    assert status == 1
    assert cause in stderr
    assert not list(tmp_path.glob("*style*"))


def test_cpu_only_torch_on_an_nvidia_machine_fails_unless_the_device_is_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    with pytest.raises(UserError, match="--torch-backend auto"):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"
    monkeypatch.setattr("shutil.which", lambda name: None)
    assert choose_device("auto").type == "cpu"
