"""The real WebGPU provider, on the software Vulkan driver of the Monado testbed."""

import os
import subprocess
import sys

import numpy as np

from tests.conftest import skip_or_fail_in_ci
from tests.live_training.fixtures import write_style_image
from tests.monado.tree import get_skip_reason
from tests.viewing import run_capture, write_boxes
from viewer.bootstrap import ROOT
from viewer.core.geometry import create_look_pose, decompose_pose
from viewer.inference import autotune
from viewer.inference.backends.webgpu import WebGpuBackend


def rerun_in_testbed(request, temporary_directory):
    if reason := get_skip_reason():
        skip_or_fail_in_ci(reason)
    pytest_options = ["-q", "-p", "no:cacheprovider", f"--basetemp={temporary_directory}", request.node.nodeid]
    command = ["bash", "tests/monado/start.sh", sys.executable, "-m", "pytest", *pytest_options]
    process = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert process.returncode == 0 and "1 passed" in process.stdout, process.stdout + process.stderr


def test_each_variant_matches_the_cpu_in_every_frame_of_a_turn(request, tmp_path, monkeypatch, capsys):
    if "STYLEVR_IN_MONADO_TREE" not in os.environ:
        return rerun_in_testbed(request, tmp_path / "inside")
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    script = [{"head": decompose_pose(create_look_pose((0, 1.6, 0), 15 * frame_index))} for frame_index in range(3)]
    options = [*write_boxes(tmp_path / "room.glb"), "--style", "ink", "--eye-size", "64x70", "--backend"]
    options[-1:-1] = "--style", write_style_image(tmp_path / "a.png"), "--style-steps", 0  # its weights are inputs
    script.append({"right": {"trigger": 1}})
    expected = run_capture(tmp_path / "cpu", *options, "cpu", script=script)
    for variant in WebGpuBackend.variants:
        timings = {candidate: 1 + (candidate != variant) for candidate in WebGpuBackend.variants}
        monkeypatch.setattr(autotune, "_measure_variants", lambda *_, timings=timings: (timings, False))
        actual = run_capture(tmp_path / str(variant), *options, "webgpu", script=script)
        assert f"Styling on WebGPU, net resolution 64x70, {variant} (ink)" in capsys.readouterr().err
        for frame_index in range(len(script)):
            assert (
                np.abs(actual.read_eyes(frame_index) - expected.read_eyes(frame_index)).mean() < 1
            )  # sharpening triples float16's error
