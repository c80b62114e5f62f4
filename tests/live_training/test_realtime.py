"""A real-time viewer whose image style is training. The tests write the training process's files themselves."""

import time
from dataclasses import replace

import numpy as np
import pytest

from tests.inference.cuda.fake_cuda import FakeCuda
from tests.live_training.fixtures import BLUES, REDS, write_model_version, write_style_image
from tests.viewing import write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.core.frame import DisplayCapabilities, KeyboardMouseInput, ScriptFrame
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.inference.backends.cuda import CudaBackend
from viewer.inference.style_files import get_trained_model_path
from viewer.live_training import supervisor

TIMEOUT_S = 60


class FakeTrainingProcess(ResourceScope):
    def __init__(self):
        self.status_text = ""
        self.failures = {}
        self.requested_download_size = None
        self.queued_names = []
        self.uses_gpu = False
        self.gpu_share = None

    def send_request(self, styles, steps, may_download, gpu_share):
        self.gpu_share = gpu_share
        self.queued_names = [style.name for style in styles]


class RealtimeHarness(ResourceScope):
    """Drives a real-time viewer with a stationary head. With `motifs=0`, `redness` shows the net's own colours."""

    def __init__(self, directory, *styles, backend="cpu", motifs=None):
        write_boxes(directory / "room.glb")
        settings = Settings(
            str(directory / "room.glb"), start=(0, 0, 0), styles=list(map(str, styles)), backend=backend
        )
        self.viewer = self.own(Viewer(replace(settings, style_scale=1, motifs=motifs), load_assets(settings)))
        self._frame_count = 0
        self.draw_until(lambda: self.viewer.pipeline.has_history and self.viewer.pipeline.session_cache.is_warmed_up)

    @property
    def session(self):
        return self.viewer.pipeline.session_cache.sessions[self.viewer.style.path]

    def draw_frame(self, **keyboard_mouse):
        self._frame_count += 1
        display = OffscreenDisplay(HEADSETS["quest3"], Size(48, 48), [ScriptFrame(self._frame_count / 30)])
        self.viewer.draw_frame(
            replace(
                next(display.iter_frames()),
                capabilities=DisplayCapabilities(is_realtime=True),
                keyboard_mouse=KeyboardMouseInput(**keyboard_mouse),
            ),
            display,
        )
        time.sleep(0.001)
        self.redness = np.subtract(*self.viewer.images[0].read_colour().mean((0, 1))[[0, 2]])

    def draw_until(self, condition):
        """Draws at least one frame, until `condition()` holds. Returns the redness of each frame."""
        redness_values = []
        deadline = time.monotonic() + TIMEOUT_S
        while not (redness_values and condition()):
            assert time.monotonic() < deadline
            self.draw_frame()
            redness_values.append(self.redness)
        return redness_values


@pytest.fixture
def training_process(gl, monkeypatch):
    fake_process = FakeTrainingProcess()
    monkeypatch.setattr(supervisor, "TrainingProcess", lambda is_realtime, may_use_gpu: fake_process)
    return fake_process


@pytest.fixture
def style_images(tmp_path):
    return write_style_image(tmp_path / "blue.png", BLUES), write_style_image(tmp_path / "red.png", REDS)


@pytest.mark.parametrize(
    "backend",
    ["cpu", CudaBackend.variants[0], CudaBackend.variants[-1], pytest.param("cuda", marks=pytest.mark.gpu)],
    ids=str,
)
def test_new_weights_blend_into_a_stationary_view_without_a_new_session(
    tmp_path, training_process, style_images, backend, request
):
    if backend == "cuda":
        request.getfixturevalue("cuda_device")
    elif backend != "cpu":
        FakeCuda(request.getfixturevalue("monkeypatch")).fastest_variant = backend
    backend_name = "cpu" if backend == "cpu" else "cuda"
    with RealtimeHarness(tmp_path, style_images[0], backend=backend_name, motifs=0) as harness:
        session = harness.session
        idle_frames = iter(range(150))
        initial_redness = harness.draw_until(lambda: next(idle_frames, None) is None)[-1]
        assert initial_redness < -60 and backend in ("cpu", "cuda", session.variant)
        write_model_version(get_trained_model_path(style_images[0]), style_images[1], 30)
        redness_values = harness.draw_until(lambda: harness.redness > 60)
        assert harness.session is session
        assert np.abs(np.diff([initial_redness, *redness_values])).max() < 0.2 * (redness_values[-1] - initial_redness)


def test_the_grade_is_fitted_again_to_new_weights(tmp_path, training_process, style_images):
    model_path = get_trained_model_path(style_images[0])
    with RealtimeHarness(tmp_path, style_images[0]) as harness:
        motif_cache = harness.viewer.pipeline.motif_cache
        initial_grade = motif_cache.get_motifs(model_path, 1).grade.matrix
        write_model_version(model_path, style_images[1], 30)
        harness.draw_until(
            lambda: np.abs(motif_cache.get_motifs(model_path, 1).grade.matrix - initial_grade).max() > 0.2
        )


def test_the_displayed_style_trains_first_and_a_finished_one_leaves_the_queue(tmp_path, training_process, style_images):
    with RealtimeHarness(tmp_path, "ink", *style_images, motifs=0) as harness:
        harness.draw_until(lambda: training_process.queued_names == ["blue", "red"])
        harness.draw_until(lambda: training_process.gpu_share == 1)  # there is no headset
        harness.draw_frame(actions=("previous",))
        harness.draw_until(lambda: training_process.queued_names == ["red", "blue"])
        model_path = get_trained_model_path(style_images[1])
        write_model_version(model_path, style_images[0], 3000)
        model_path.with_suffix(".toml").touch()
        harness.draw_until(lambda: training_process.queued_names == ["blue"] and harness.redness < -60)
        assert not harness.viewer.style.is_training


def test_a_dropped_image_is_displayed_and_persists_through_a_reload(tmp_path, training_process, style_images, caplog):
    (tmp_path / "notes.txt").touch()
    with RealtimeHarness(tmp_path, "ink") as harness:
        harness.draw_frame(actions=("toggle",))
        harness.draw_frame(dropped_paths=(str(tmp_path / "notes.txt"), str(style_images[1])))
        harness.draw_until(lambda: harness.redness > 60 and training_process.queued_names == ["red"])
        assert "notes.txt is not" in caplog.text
        previous_assets = harness.viewer.assets
        harness.draw_frame(actions=("reload",))
        harness.draw_until(lambda: harness.viewer.assets is not previous_assets)
        assert [style.name for style in harness.viewer.assets.styles] == ["ink", "red"]
        assert harness.viewer.state.style_index == 1
