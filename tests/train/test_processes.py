"""Training in several processes."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image

from train.checkpoints import read_checkpoint
from train.models.vgg import load_vgg
from viewer.bootstrap import ROOT

TRAIN_EXECUTABLE = Path(sys.executable).with_name("stylevr-train")


@pytest.fixture
def reduced_overhead_environment(tmp_path):
    """An environment in which each rank applies `reduce_run_overhead`. The launcher is unchanged."""
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    (site_directory / "sitecustomize.py").write_text(
        "import gc, os\n"
        "gc.disable()\n"
        "if 'RANK' in os.environ:\n"
        "    import pytest, tests.train.conftest as conftest\n"
        "    conftest.reduce_run_overhead(pytest.MonkeyPatch())\n"
    )
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(site_directory), str(ROOT)])}


def test_two_processes_compute_the_gradient_of_their_combined_batch(
    run_training, base_options, johnson_options, tmp_path, monkeypatch, reduced_overhead_environment
):
    # In float32: bfloat16 rounds differently for each batch size.
    float32_environment = reduced_overhead_environment | {"ATEN_CPU_CAPABILITY": "default"}
    # Later steps amplify rounding, since Adam's update follows the gradient's sign.
    johnson_options = [*johnson_options, "--steps", "1"]
    monkeypatch.setattr("train.models.vgg._has_bfloat16", lambda device: False)
    monkeypatch.setattr("train.run.load_vgg", load_vgg)  # the cached VGG may be in bfloat16
    for photo_path in (tmp_path / "photos").iterdir():  # square, so that the crop is deterministic
        Image.open(photo_path).resize((32, 32)).save(photo_path)
    (tmp_path / "train.py").write_text("raise SystemExit('a script of the user')")
    subprocess.run(
        [TRAIN_EXECUTABLE, "--processes", "2", *base_options, *johnson_options],
        check=True,
        env=float32_environment,
        cwd=tmp_path,
    )
    assert run_training(*johnson_options, "--batch", 2, "--out", tmp_path / "single.onnx")[0] == 0
    distributed_moment, single_process_moment = (
        read_checkpoint(tmp_path / f"{name}.training" / "checkpoint.pt")["trainer"]["optimiser"]["adam"][0]["exp_avg"]
        for name in ("my-style", "single")
    )
    assert (distributed_moment - single_process_moment).norm() < 0.01 * single_process_moment.norm()


@pytest.mark.skipif(sys.platform == "win32", reason="PyPI's torch for Windows has no libuv")
def test_two_processes_under_torchrun_train_the_default_net(
    base_options, checkpoint_path, tmp_path, reduced_overhead_environment
):
    torchrun = [
        TRAIN_EXECUTABLE.with_name("torchrun"),
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    ]
    (tmp_path / "train.py").write_text("raise SystemExit('a script of the user')")
    subprocess.run(
        [*torchrun, "--no-python", TRAIN_EXECUTABLE, *base_options],
        check=True,
        cwd=tmp_path,
        env=reduced_overhead_environment,
    )
    assert read_checkpoint(checkpoint_path)["trainer"]["step"] == 2
    assert tomllib.loads((tmp_path / "my-style.toml").read_text("utf-8"))["training"]["device"] == "2 x cpu"


def test_an_error_in_the_leader_stops_all_processes(base_options, johnson_options, tmp_path):
    (tmp_path / "my-style.onnx").write_text("user data")
    result = subprocess.run(
        [TRAIN_EXECUTABLE, "--processes", "2", *base_options, *johnson_options],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 1 and result.stderr.count("--overwrite") == 1 and "Unexpected" not in result.stderr
