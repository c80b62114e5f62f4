"""In real time, a 360° export shares the job queue with the eyes."""

import itertools
import time

import numpy as np
import pytest
from PIL import Image

from tests.tiny_nets import write_affine_net
from tests.viewing import ROOM, write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.core.frame import DisplayCapabilities, Frame, KeyboardMouseInput
from viewer.core.geometry import Size, create_look_pose
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.stylize.job_queue import JobQueue

OPTICS = HEADSETS["quest3"]
EYE_SIZE = Size(32, 36)
TIMEOUT_S = 60
BLUE = 2  # the channel that the style zeroes


class RealTimeHarness:
    def __init__(self, viewer):
        self.viewer = viewer
        self._frame_indices = itertools.count()

    def draw_frame(self, **keyboard_mouse):
        """Draws a frame with the head turned 1° further, so that the eyes always need new jobs."""
        frame_index = next(self._frame_indices)
        head = create_look_pose((0, 1.6, 0), frame_index)
        frame = Frame(
            frame_index / 30,
            head,
            OPTICS.compute_eyes(head),
            EYE_SIZE,
            keyboard_mouse=KeyboardMouseInput(**keyboard_mouse),
            capabilities=DisplayCapabilities(is_realtime=True),
        )
        self.viewer.draw_frame(frame, OffscreenDisplay(OPTICS, EYE_SIZE, ()))

    def draw_until(self, condition, on_frame=lambda: None):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline_s
            self.draw_frame()
            on_frame()

    def assert_eyes_are_stylized(self):
        # The median ignores the progress message, which is not stylized.
        assert all(np.median(image.read_colour()[..., BLUE]) == 0 for image in self.viewer.images)


@pytest.fixture
def harness(gl, tmp_path):
    write_boxes(tmp_path / "room.glb")
    styles = [str(write_affine_net(tmp_path / "yellow.onnx", (1, 1, 0)))]
    settings = Settings(str(tmp_path / "room.glb"), styles=styles, backend="cpu", export_directory=tmp_path / "exports")
    with Viewer(settings, load_assets(settings)) as viewer:
        new_harness = RealTimeHarness(viewer)
        new_harness.draw_until(lambda: viewer.pipeline.has_history)
        yield new_harness


@pytest.fixture
def submitting_queues(monkeypatch):
    """The queue of each `submit_job` call. Eye jobs are not submitted, so each entry is a view of the panorama."""
    queues = []
    submit_job = JobQueue.submit_job

    def record_and_submit(queue, *arguments):
        queues.append(queue)
        submit_job(queue, *arguments)

    monkeypatch.setattr(JobQueue, "submit_job", record_and_submit)
    return queues


def test_a_panorama_completes_while_the_eyes_are_still_stylized(harness, submitting_queues, tmp_path):
    eye_results = []

    def check_eyes():
        harness.assert_eyes_are_stylized()
        if len(submitting_queues) < 24:
            eye_results.extend(buffer.result for buffer in harness.viewer.pipeline.history_buffers)

    harness.draw_frame(actions=("panorama",))
    harness.draw_until(lambda: not harness.viewer._exporter.is_rendering_panorama, check_eyes)
    assert len(submitting_queues) == 24, "12 views in each of two passes"
    assert len(set(map(id, eye_results))) > 10, "eye jobs complete between the panorama's views"
    (path,) = tmp_path.glob("exports/*-360.jpg")
    panorama = np.asarray(Image.open(path))
    assert panorama[..., BLUE].mean() < 3
    assert panorama[..., :BLUE].max(axis=-1).min() > 10


def test_a_scene_change_cancels_a_panorama(harness, submitting_queues, tmp_path, caplog):
    write_boxes(tmp_path / "floor.glb", {"floor": ROOM["floor"]})
    harness.draw_frame(actions=("panorama",))
    harness.draw_until(lambda: len(submitting_queues) == 2)
    harness.draw_frame(dropped_paths=(str(tmp_path / "floor.glb"),))
    harness.viewer._loader._read_future.result(TIMEOUT_S)  # otherwise the export could finish first
    harness.draw_until(lambda: not harness.viewer._exporter.is_rendering_panorama)
    assert harness.viewer.assets.scene.name.startswith("floor")
    assert "The 360° picture was not saved" in caplog.text
    assert not submitting_queues[0].has_submitted_jobs
    harness.draw_until(lambda: harness.viewer.pipeline.has_history)
    harness.assert_eyes_are_stylized()
    assert not list(tmp_path.glob("exports/*"))
