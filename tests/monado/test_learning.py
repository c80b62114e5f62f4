"""Live training during a headset session. STYLEVR_SWAPS and STYLEVR_OPTIONS turn the test into a benchmark."""

import os

import psutil
import pytest

from tests.live_training.fixtures import (
    populate_training_caches,
    reduce_worker_style_statistics,
    restore_worker_priority,
    write_style_image,
)
from viewer.inference.style_files import get_trained_model_path
from viewer.live_training.store import read_trained_step_count

pytestmark = pytest.mark.monado

INSTALL_TIMEOUT_S = 900
SWAP_COUNT = int(os.environ.get("STYLEVR_SWAPS", "2"))
OPTIONS = os.environ.get("STYLEVR_OPTIONS", "").split()


def find_processes(command_text):
    processes = psutil.process_iter(["cmdline", "status"])
    return [
        process
        for process in processes
        if command_text in " ".join(process.info["cmdline"] or ()) and process.info["status"] != "zombie"
    ]


def test_a_style_is_trained_in_the_headset_by_a_process_that_exits_with_a_killed_viewer(
    xr_environment, monkeypatch, request
):
    populate_training_caches()
    # A benchmark needs the real workload, and under Wine the training process must install torch before importing it.
    if "STYLEVR_SWAPS" not in os.environ and not request.node.get_closest_marker("wine"):
        reduce_worker_style_statistics(xr_environment.directory, monkeypatch)
        xr_environment.own(restore_worker_priority())
    model_path = get_trained_model_path(image_path := write_style_image(xr_environment.directory / "wave é.png"))
    xr_environment.start_monado()
    xr_environment.start_command(
        "python",
        "-m",
        "tests.monado.swaps",
        "--display",
        "headset",
        "--style",
        image_path,
        *(OPTIONS or ["--scene", xr_environment.scene]),
    )

    def is_blue():
        return all(eye[..., 2].mean() > eye[..., 0].mean() + 40 for eye in xr_environment.grab_headset())

    xr_environment.wait_until(is_blue, "the palette")
    xr_environment.wait_until(
        lambda: xr_environment.output.count("Swap: ") >= SWAP_COUNT or "F5" in xr_environment.output,
        "new weights",
        INSTALL_TIMEOUT_S,
    )
    assert "F5" not in xr_environment.output, xr_environment.output
    assert is_blue() and "torch: True" not in xr_environment.output and find_processes("train.live.worker")
    trained_step_count = read_trained_step_count(model_path)
    for viewer in find_processes("tests.monado.swaps"):
        viewer.kill()
    xr_environment.viewer.wait()
    output = xr_environment.output
    xr_environment.viewer = None
    xr_environment.wait_until(lambda: not find_processes("train.live.worker"), "the training process to exit")
    assert read_trained_step_count(model_path) >= trained_step_count > 0 and "Traceback" not in output
