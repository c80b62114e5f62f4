"""The live training process, and its first-run downloads."""

import subprocess
import sys
import time

import psutil
import pytest
import torch

from tests.live_training.fixtures import (
    populate_training_caches,
    reduce_worker_style_statistics,
    restore_worker_priority,
    write_style_image,
)
from viewer.cli import apply
from viewer.inference.style_files import find_styles, get_trained_model_path
from viewer.live_training.store import read_trained_step_count
from viewer.live_training.supervisor import TrainingSupervisor


@pytest.fixture(autouse=True)
def niceness_by_pid():
    with restore_worker_priority() as niceness_by_pid:
        yield niceness_by_pid


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def simulate_unusable_gpu(directory):
    """Makes each training process that may use a GPU find one that has no memory, or no support in this torch."""
    with (directory / "sitecustomize.py").open("a") as module:
        module.write(
            "    import os, torch\n"
            "    torch.cuda.is_available = lambda: os.environ.get('CUDA_VISIBLE_DEVICES') != '-1'\n"
            "    torch.cuda.mem_get_info = lambda device: (0, 0)\n"
        )


def test_training_survives_a_gpu_failure_and_a_second_viewer_takes_over_when_its_worker_is_killed(
    tmp_path, monkeypatch, caplog, niceness_by_pid
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    populate_training_caches()
    reduce_worker_style_statistics(tmp_path, monkeypatch)
    simulate_unusable_gpu(tmp_path)
    (style,) = find_styles([str(write_style_image(tmp_path / "a.png"))])
    observed_steps = [0]

    def has_passed_step(supervisor, step):
        observed_steps.append(read_trained_step_count(style.path))
        return supervisor.get_progress(style).step_count > step

    with TrainingSupervisor(None, is_realtime=True) as first, TrainingSupervisor(None, is_realtime=True) as second:
        first.gpu_share = 1.0
        first.set_queue([style])
        wait_until(lambda: has_passed_step(first, 0))
        (worker,) = [child for child in psutil.Process().children() if "train.live.worker" in child.cmdline()]
        assert niceness_by_pid.get(worker.pid, worker.nice()) >= 10
        second.set_queue([style])
        wait_until(lambda: has_passed_step(second, 0))
        worker.kill()
        wait_until(lambda: not first.get_progress(style).is_running)
        assert "Learning ended with status -9" in caplog.text and "a keeps what it has learnt" in caplog.text
        step_at_kill = read_trained_step_count(style.path)
        wait_until(lambda: has_passed_step(second, step_at_kill))
    assert caplog.text.count("continues on the CPU") == 1
    assert observed_steps == sorted(observed_steps)
    assert (
        torch.load(style.path.with_name("checkpoint.pt"))["trainer"]["step"]
        == read_trained_step_count(style.path)
        > step_at_kill
    )


def test_offline_apply_writes_nothing_and_reports_the_fix(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    image_path = write_style_image(tmp_path / "a.png")
    assert apply.main(["--style", str(image_path), str(image_path), str(tmp_path / "out.png")]) == 1
    stderr = capsys.readouterr().err
    assert "Connect to the internet" in stderr and "--style-steps 0" in stderr
    assert not (tmp_path / "out.png").exists() and not get_trained_model_path(image_path).exists()


def test_live_training_needs_no_package_of_the_train_extra():
    code = (
        "import sys\n"
        "sys.modules['matplotlib'] = None\n"
        "import numpy, train.live.fine_tune\n"
        "from train.data.procedural_scenes import _PATTERNS, _get_material, generate_scene\n"
        "for finish in _PATTERNS:\n"
        "    _get_material(finish)\n"
        "for index in (0, 1):  # indoors and outdoors\n"
        "    generate_scene(index, numpy.random.default_rng(0))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
