"""ONNX Runtime's real CUDA provider and the real cuda-bindings, on stubs of NVIDIA's libraries.

These tests show which calls are made. They prove nothing about images, timings or hardware.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest

from tests.conftest import skip_or_fail_in_ci
from tests.live_training.fixtures import REDS, write_style_image
from tests.viewing import write_boxes
from viewer.core.directories import get_state_directory
from viewer.inference.backends.cuda import CudaBackend
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stub libraries need Linux")

TEST_DIRECTORY = Path(__file__).parent
# One shipped net of each architecture. The calls that a net makes do not depend on its weight values.
STAGE_COUNTS = {"ink": 3, "stereo-0": 10}
STYLE_NAMES = list(STAGE_COUNTS)
MAP_CALL, UNMAP_CALL = (f"render cuGraphics{verb}Resources 2 on 0x77" for verb in ("Map", "Unmap"))


def get_replay_calls(stage_count):
    return [MAP_CALL, *["render cudaGraphLaunch on 0x77"] * stage_count, "render cuEventRecord", UNMAP_CALL]


@pytest.fixture(scope="module")
def stub_directory(tmp_path_factory):
    if not shutil.which("g++"):
        skip_or_fail_in_ci("the stub libraries need g++")
    output_directory = tmp_path_factory.mktemp("stubs")
    subprocess.run(
        ["bash", TEST_DIRECTORY / "build.sh", Path(onnxruntime.__file__).parents[1], output_directory], check=True
    )
    return output_directory


@pytest.fixture(scope="module")
def fork_server(stub_directory):
    environment = os.environ | {"LD_LIBRARY_PATH": str(stub_directory), "PYTHONPATH": str(TEST_DIRECTORY.parents[2])}
    command = [sys.executable, TEST_DIRECTORY / "trace.py"]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server


@pytest.fixture
def run_traced(fork_server, tmp_path):
    scene_options = write_boxes(tmp_path / "room.glb")
    log_path = tmp_path / "calls.log"

    def run_traced(*options, **environment):
        """Runs the viewer in a new process. Returns its `returncode`, `stdout`, `stderr` and call log, `calls`."""
        log_path.unlink(missing_ok=True)
        request = {
            "options": [*options, *scene_options, "--display", "offscreen", "--eye-size", "64x70"],
            "environment": {"STUB_LOG": log_path, "STYLEVR_STATE": os.environ["STYLEVR_STATE"]} | environment,
            "directory": tmp_path,
        }
        print(json.dumps(request, default=str), file=fork_server.stdin, flush=True)
        returncode = int(fork_server.stdout.readline())
        return SimpleNamespace(
            returncode=returncode,
            stdout=(tmp_path / "stdout.txt").read_text(),
            stderr=(tmp_path / "stderr.txt").read_text(),
            calls=log_path.read_text(),
        )

    return run_traced


def extract_calls_between(calls, first, last):
    return [part.splitlines() for part in re.findall(f"(?s)render {first}\n(.*?)render {last}\n", calls)]


def test_every_shipped_net_has_one_of_the_traced_architectures():
    architectures = {}
    for path in SHIPPED_MODELS_DIRECTORY.rglob("*.onnx"):
        graph = onnx.load(path).graph
        architectures[path.stem] = list(graph.node), [(tensor.name, list(tensor.dims)) for tensor in graph.initializer]
    traced = [architectures[name] for name in STYLE_NAMES]
    assert [name for name, architecture in architectures.items() if architecture not in traced] == []


@pytest.mark.parametrize("variant", CudaBackend.variants, ids=str)
def test_each_architecture_is_captured_stage_by_stage_and_a_frame_only_replays(run_traced, tmp_path, variant):
    script = tmp_path / "cycle.jsonl"
    script.write_text('{"right": {"trigger": 0}}\n{"right": {"trigger": 1}}\n' * len(STYLE_NAMES))
    options = ["--script", script, "--cadence", "1", *(part for name in STYLE_NAMES for part in ("--style", name))]
    process = run_traced("--ignore-self-test", "--backend", "cuda", "--verbose", *options, FASTEST_VARIANT=str(variant))
    assert process.returncode == 0, process.stderr
    assert process.stderr.count(f"64x70, {variant} (") == len(STYLE_NAMES)
    # Only a session that ONNX Runtime has built with no node on the CPU captures a graph.
    captures = extract_calls_between(process.calls, "cudaStreamBeginCapture", "cudaStreamEndCapture")
    for stage_count in (3, *STAGE_COUNTS.values()):  # the self-test's net comes first
        net_captures = captures[:stage_count]
        del captures[:stage_count]
        assert (
            len(net_captures) == stage_count
            and sum(capture.count("render launch convolution") for capture in net_captures) >= 12
        )
        assert [call for capture in net_captures for call in capture if not call.startswith("render launch")] == []
    assert not captures
    _, *later_frames = extract_calls_between(process.calls, "frame", "end of frame")
    displayed_names = [
        STYLE_NAMES[(frame_index + 1) // 2 % len(STYLE_NAMES)] for frame_index in range(1, 2 * len(STYLE_NAMES))
    ]
    assert later_frames == [2 * get_replay_calls(STAGE_COUNTS[name]) for name in displayed_names]  # each eye in turn
    assert process.calls.count("GLRegisterBuffer") == process.calls.count("UnregisterResource") > 0
    assert process.calls.count("PrimaryCtxRetain") == process.calls.count("PrimaryCtxRelease") == 1


def test_a_gpu_with_black_output_fails_the_self_test(run_traced):
    process = run_traced("--style", "ink")
    assert process.returncode == 0
    assert re.search(r"Not using cuda: its self-test output is wrong, \d+ levels from the CPU's", process.stderr)
    assert "Styling on" in process.stderr and "Styling on CUDA" not in process.stderr
    process = run_traced("--style", "ink", "--backend", "cuda")
    assert process.returncode == 1 and "self-test output is wrong" in process.stderr
    assert not list(get_state_directory().glob("starting-*"))


def test_after_a_driver_crash_cuda_is_skipped_until_it_is_requested(run_traced):
    options = ("--ignore-self-test", "--style", "ink")
    assert run_traced(*options, STUB_CRASH_IN="cudaStreamBeginCapture").returncode < 0
    for _ in range(2):
        process = run_traced(*options)
        assert process.returncode == 0 and "PrimaryCtxRetain" not in process.calls
        assert re.search("Not using cuda: an earlier run crashed.*--backend cuda", process.stderr)
    assert run_traced(*options, "--backend", "cuda", "--frames", "2", STUB_CRASH_IN="end of frame").returncode < 0
    assert "Styling on CUDA" in run_traced(*options).stderr  # the last crash was after start-up, so it is ignored


@pytest.mark.parametrize("variant", [CudaBackend.variants[index] for index in (0, 3, -1)], ids=str)
def test_new_weights_cost_no_cuda_call_on_any_thread(run_traced, tmp_path, variant):
    style_image = write_style_image(tmp_path / "a.png")
    weights_image = write_style_image(tmp_path / "b.png", REDS)
    options = ["--style", style_image, "--style-steps", "0", "--cadence", "1", "--frames", "4"]
    process = run_traced(
        "--ignore-self-test",
        "--backend",
        "cuda",
        *options,
        FASTEST_VARIANT=str(variant),
        WEIGHTS_IMAGE=str(weights_image),
    )
    assert process.returncode == 0 and f"{variant} (a)" in process.stderr, process.stderr
    assert process.stdout.split() == ["1", "2", "3", "4"]
    frame_calls = ["render frame", *2 * [call.replace("Resources 2", "Resources 3") for call in get_replay_calls(3)]]
    _, calls = process.calls.split("render end of frame\n", 1)
    assert calls.splitlines()[: 3 * len(frame_calls) + 3] == 3 * [*frame_calls, "render end of frame"]
