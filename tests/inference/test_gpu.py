"""The CUDA path on a real GPU, compared with the CPU path's output."""

from dataclasses import replace

import numpy as np
import pytest

from tests.tiny_nets import write_unstable_net
from tests.viewing import run_capture
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import create_head_script
from viewer.core.frame import DESKTOP
from viewer.core.geometry import Size, create_look_pose, decompose_pose
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.doctor.styling import check_compute_stack, check_stylization
from viewer.inference import autotune
from viewer.inference.backends.cuda import CudaBackend
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY, list_shipped_names
from viewer.stylize.governor import QualityLevel
from viewer.stylize.scheduler import DEFAULT_FRAMES_PER_JOB

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda_device")]


def assert_cuda_matches_cpu(tmp_path, styles, *options, frames_per_style=2):
    """Turns the head, and displays each style for `frames_per_style` frames."""
    frame_count = frames_per_style * len(styles)
    script = [
        {
            "head": decompose_pose(create_look_pose((0, 1.6, 0), 3 * frame_index)),
            "right": {"trigger": int(frame_index > 0 and frame_index % frames_per_style == 0)},
        }
        for frame_index in range(frame_count)
    ]
    options = (*options, "--eye-size", "333x350", *(part for style in styles for part in ("--style", style)))
    cuda, cpu = (run_capture(tmp_path / name, *options, "--backend", name, script=script) for name in ("cuda", "cpu"))
    assert len({state["style"] for state in cuda.states}) == len(styles)
    differences = [
        np.abs(cuda.read_eyes(frame_index) - cpu.read_eyes(frame_index)).mean() for frame_index in range(frame_count)
    ]
    assert max(differences) < 1, differences


def test_shipped_styles_match_the_cpu(tmp_path, capsys):
    assert_cuda_matches_cpu(tmp_path, [*list_shipped_names(), "stereo-0"])
    assert "Styling on CUDA" in capsys.readouterr().err


@pytest.mark.parametrize("variant", CudaBackend.variants, ids=str)
def test_every_variant_matches_the_cpu(tmp_path, monkeypatch, capsys, variant):
    monkeypatch.setattr(
        autotune,
        "_measure_variants",
        lambda *_: ({candidate: 1 + (candidate != variant) for candidate in CudaBackend.variants}, False),
    )
    assert_cuda_matches_cpu(tmp_path, ["ink", "stereo-0"])
    assert f"{variant} (ink)" in capsys.readouterr().err


def test_alternating_eyes_match_the_cpu(tmp_path):
    assert_cuda_matches_cpu(
        tmp_path, [SHIPPED_MODELS_DIRECTORY / "ink.onnx", SHIPPED_MODELS_DIRECTORY / "mosaic.onnx"], "--cadence", "2"
    )


def test_inference_spread_over_frames_matches_the_cpu(tmp_path):
    assert_cuda_matches_cpu(tmp_path, ["ink", "stereo-0"], frames_per_style=14)


def test_third_party_nets_match_the_cpu(tmp_path, third_party_data):
    assert_cuda_matches_cpu(tmp_path, sorted((third_party_data / "nets").glob("*.onnx")), "--stabilize", "off")


def test_the_doctors_cuda_checks_pass(gl):
    # The first result depends on which other packages are installed.
    _, *results = [*check_compute_stack(), check_stylization()]
    assert all(result.passed for result in results), results
    assert "CUDA" in results[-1].text and "replayed graph" in results[-2].text


def test_a_frame_copies_no_pixels_and_never_waits_on_the_host(gl):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("the profiler comes with torch's CUDA build")
    settings = Settings(styles=["ink"], backend="cuda", cadence=1)
    display = OffscreenDisplay(HEADSETS["quest3"], None, create_head_script("slow", 6))
    frames = display.iter_frames()
    with Viewer(settings, load_assets(settings)) as viewer:
        viewer.draw_frame(next(frames), display)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for frame in frames:
                viewer.draw_frame(frame, display)
    counts = {event.key: event.count for event in profile.key_averages()}
    counts.pop("cudaDeviceSynchronize", None)  # the profiler's own, as it stops
    assert counts.get("cudaGraphLaunch") == 5 * 2 * 3, counts  # frames, eyes and stages
    assert not [
        name for name in counts if any(keyword in name for keyword in ("HtoD", "DtoH", "Synchronize", "Malloc"))
    ]


def test_in_real_time_the_scene_precedes_the_style_which_persists_at_every_quality_level(gl, tmp_path):
    settings = Settings(styles=[str(write_unstable_net(tmp_path / "net.onnx")), "ink"], backend="cuda")
    display = OffscreenDisplay(HEADSETS["quest3"], Size(400, 432), create_head_script("slow", 20_000))
    frames = (replace(frame, capabilities=DESKTOP) for frame in display.iter_frames())
    with Viewer(settings, load_assets(settings)) as viewer:

        def draw_until(condition):
            for frame in frames:
                viewer.draw_frame(replace(frame, refresh_hz=refresh_hz), display)
                image = viewer.images[0].read_colour()
                if condition():
                    return image
            pytest.fail("ran out of frames")

        refresh_hz = 10
        draw_until(lambda: True)
        assert not viewer.pipeline.has_history
        refresh_hz = 20_000  # no GPU can keep up with this
        sessions = viewer.pipeline.session_cache.sessions
        draw_until(
            lambda: (
                viewer.pipeline.level == QualityLevel(DEFAULT_FRAMES_PER_JOB, 0.5)
                and not viewer.pipeline.session_cache.is_busy
            )
        )
        image = draw_until(
            lambda: {buffer.result.targets.size for buffer in viewer.pipeline.history_buffers} == {Size(200, 216)}
        )
        assert {session.size for session in sessions.values()} == {Size(200, 216)}
        assert np.median(image[..., 2]) == 0  # this net's blue channel is 0
