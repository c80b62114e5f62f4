"""The images and messages of the CUDA path, when its kernels work and when they do not."""

import getpass
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

from tests.inference.cuda.fake_cuda import FakeCuda
from tests.tiny_nets import write_pixel_shuffle_net
from tests.viewing import run_capture, run_viewer, write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import create_head_script
from viewer.cli import doctor
from viewer.core.directories import get_state_directory
from viewer.core.errors import UserError
from viewer.core.frame import DESKTOP
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.doctor.display import DisplayChecker
from viewer.gl import context
from viewer.inference.backends import base as backends
from viewer.inference.backends import interop_cuda
from viewer.inference.backends.base import Variant
from viewer.inference.backends.cuda import CudaBackend
from viewer.stylize.pacing import STYLING_STAGES

write_two_stage_net = partial(write_pixel_shuffle_net, channels=80)  # expensive enough for two stages
_cpu_reference = {}  # the CPU's output for `options`, rendered once


@pytest.fixture
def cuda(monkeypatch):
    fake_cuda = FakeCuda(monkeypatch)
    fake_cuda.benchmarked_styles.add("net")
    yield fake_cuda
    assert not fake_cuda.buffers


@pytest.fixture
def options(tmp_path):
    return [
        *write_boxes(tmp_path / "room.glb"),
        "--style",
        write_two_stage_net(tmp_path / "net.onnx"),
        "--eye-size",
        "70x50",
    ]


def assert_matches_cpu(tmp_path, options, backend="cuda"):
    if "eyes" not in _cpu_reference:
        _cpu_reference["eyes"] = run_capture(tmp_path / "cpu", *options, "--backend", "cpu", "--frames", 2).read_eyes(1)
    actual = run_capture(tmp_path / backend, *options, "--backend", backend, "--frames", 2).read_eyes(1)
    assert np.abs(actual - _cpu_reference["eyes"]).mean() < 0.5


@pytest.mark.parametrize("variant", CudaBackend.variants, ids=str)
def test_the_fastest_variant_is_selected_and_matches_the_cpu(tmp_path, cuda, options, capsys, variant):
    cuda.fastest_variant = variant
    assert_matches_cpu(tmp_path, options)
    assert f"Styling on CUDA (Fake), net resolution 70x50, {variant} (net)" in capsys.readouterr().err


@pytest.mark.parametrize("variant", [CudaBackend.variants[0], CudaBackend.variants[-1]], ids=str)
def test_a_recurrent_style_matches_the_cpu_over_several_frames(tmp_path, cuda, variant):
    cuda.fastest_variant = variant
    script = [{"time": index / 10, "head": [0.02 * index, 1.6, 0, 0, 0, 0, 1]} for index in range(4)]
    options = [*write_boxes(tmp_path / "room.glb"), "--style", "mosaic", "--eye-size", "70x50"]
    actual, expected = (
        run_capture(tmp_path / name, *options, "--backend", name, script=script) for name in ("cuda", "cpu")
    )
    assert np.abs(actual.read_eyes(3) - expected.read_eyes(3)).mean() < 1


def test_timings_are_cached_per_driver_and_architecture(tmp_path, cuda, options, monkeypatch):
    def run_and_get_timed_variants():
        cuda.timed_variants.clear()
        assert run_viewer(*options, "--backend", "cuda") == 0
        return set(cuda.timed_variants)

    assert run_and_get_timed_variants() == set(CudaBackend.variants)
    write_two_stage_net(tmp_path / "net.onnx", seed=1)
    assert not run_and_get_timed_variants()
    write_two_stage_net(tmp_path / "net.onnx", kernel=4, pad=0)
    assert run_and_get_timed_variants()
    for path in (get_state_directory() / "timings").iterdir():
        path.write_text('{"float32')
    assert run_and_get_timed_variants()
    assert not run_and_get_timed_variants()
    monkeypatch.setattr(backends, "describe_gl", lambda: "a newer driver")
    assert run_and_get_timed_variants()


@pytest.mark.parametrize(
    ("fault", "expected_variant"), [("moves_mappings", "float16 NHWC"), ("corrupts_float16", "float32 NCHW")]
)
def test_the_output_is_correct_even_if_addresses_move_or_float16_fails(
    tmp_path, cuda, options, capsys, fault, expected_variant
):
    setattr(cuda, fault, True)
    assert_matches_cpu(tmp_path, options)
    assert f"Styling on CUDA (Fake), net resolution 70x50, {expected_variant}" in capsys.readouterr().err


def raise_cuda_error(*_):
    raise RuntimeError("an illegal memory access was encountered")


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ({"skips_replays": True}, "self-test output is wrong"),
        ({"before_unmap": lambda buffer: buffer[:4000].fill(0)}, "self-test output is wrong"),
        ({"before_unmap": raise_cuda_error}, "illegal memory access"),
        ({"falls_back_to_cpu": True}, "[cuda]"),
    ],
    ids=["a replay that does nothing", "a corrupt edge", "an error", "fallback to the CPU"],
)
def test_a_faulty_cuda_backend_is_rejected(tmp_path, cuda, options, capsys, fault, expected_message):
    vars(cuda).update(fault)
    assert run_viewer(*options, "--backend", "cuda") == 1
    assert expected_message in capsys.readouterr().err
    assert_matches_cpu(tmp_path, options, "auto")
    output = capsys.readouterr().err
    assert re.search(f"Not using cuda: .*{re.escape(expected_message)}", output) and "Styling on CUDA" not in output


def test_any_error_in_opening_cuda_falls_back_to_the_next_backend(cuda, options, monkeypatch, capsys):
    monkeypatch.setattr(interop_cuda, "get_gl_device", raise_cuda_error)
    assert run_viewer(*options) == 0
    assert "Not using cuda: an illegal memory access" in capsys.readouterr().err


def test_in_real_time_the_scene_is_displayed_during_the_self_test(gl, cuda):
    settings = Settings(styles=["ink"], backend="cuda")
    display = OffscreenDisplay(HEADSETS["quest3"], Size(48, 52), create_head_script("still", 1))
    frame = replace(next(display.iter_frames()), capabilities=DESKTOP)
    states = []
    with Viewer(settings, load_assets(settings)) as viewer:
        while not viewer.pipeline.has_history:
            viewer.draw_frame(frame, display)
            assert viewer.images[0].read_colour().std() > 20
            states.append((bool(viewer.pipeline.session_cache.self_test_result), viewer.pipeline.has_history))
    assert list(dict.fromkeys(states)) == [(False, False), (True, False), (True, True)]


def test_the_doctor_reports_the_self_test_and_stage_times_anonymously(tmp_path, cuda, monkeypatch, capsys):
    def check_openxr(_):
        raise OSError(f"no {str(Path.home() / 'runtime.json')!r} for {getpass.getuser()}")

    monkeypatch.setattr(DisplayChecker, "check_openxr", check_openxr)
    cuda.fastest_variant = Variant(half=True, tensor_cores=False)
    cuda.benchmarked_styles.add("stained-glass")
    command = ["--report", str(tmp_path / "report.txt")]
    assert doctor.main(command) == 1
    report = (tmp_path / "report.txt").read_text("utf-8")
    for pattern in [
        r"ok +System +StyleVR \d",
        r"ok +CUDA backend +A test pattern .*NCHW without tensor cores, as a replayed graph.* within 0\.\d+ levels",
        r" +float32 NHWC: 9\.00 ms",  # three stages
        r"ok +Stages +stained-glass on CUDA",
        *(rf" +\| {stage} +\| \d" for stage in (*STYLING_STAGES, "eyes", "whole frame")),
        r"FAIL +OpenXR +OSError: no '~[\\/]+runtime.json' for USER",
        r"\d+ to fix",
    ]:
        assert re.search(f"^{pattern}", report, re.MULTILINE), report
    assert getpass.getuser() not in report
    assert doctor.main(command) == 1 and "--overwrite" in capsys.readouterr().err


def test_low_video_memory_lowers_the_net_resolution_and_caches_no_timing(tmp_path, cuda, options, capsys):
    cuda.free_bytes = 100 << 20
    assert run_viewer(*options, "--backend", "cuda") == 0
    messages = capsys.readouterr().err
    assert "net leaves too little video memory at 70x50" in messages
    assert "net resolution 35x25" in messages
    assert not (get_state_directory() / "timings").exists()


def test_with_opengl_on_another_gpu_the_message_names_the_base_interpreter(monkeypatch):
    monkeypatch.setattr(driver, "cuGLGetDevices", lambda *_: (driver.CUresult.CUDA_ERROR_OPERATING_SYSTEM, 0, []))
    monkeypatch.setattr(
        context, "sys", SimpleNamespace(platform="win32", executable="launcher", _base_executable="base")
    )
    with pytest.raises(UserError, match="set base to High performance"):
        interop_cuda.get_gl_device()
