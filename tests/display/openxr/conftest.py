import threading

import pytest

from tests.display.openxr.fake_runtime import FakeRuntime
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.keys import InputCollector
from viewer.display.openxr import search
from viewer.display.optics import HEADSETS
from viewer.display.realtime import RealtimeDisplay
from viewer.render.gbuffer import GBuffer


class DisplayHarness(ResourceScope):
    """Drives a RealtimeDisplay, and acts as its MirrorWindow."""

    size = Size(64, 32)
    is_visible = True
    refresh_hz = 500.0
    status = ""

    def __init__(self):
        self.close_requested = threading.Event()
        self.input_collector = InputCollector()
        self.on_blank = lambda: None
        watchdog = threading.Timer(60, self.close_requested.set)
        watchdog.start()
        self.on_close(watchdog.cancel)

    def reclaim_context(self):
        pass

    def show_images(self, images, vsync):
        self.vsync = vsync
        if not images:
            self.on_blank()

    def open_display(self, display_mode="headset", eye_size=None):
        self.display = self.own(RealtimeDisplay(display_mode, self, HEADSETS["quest3"], eye_size))
        self.frames = self.display.iter_frames()
        return self

    def present_next_frame(self, draw_images=lambda images: None, on_drawn=lambda: None):
        """Presents the next frame and returns it."""
        frame = next(self.frames)
        with ResourceScope() as textures:
            images = tuple(GBuffer.allocate(textures, frame.eye_size) for _ in "LR")
            draw_images(images)
            self.display.present_frame(images, on_drawn)
        return frame

    def present_until(self, capabilities):
        while (frame := self.present_next_frame()).capabilities != capabilities:
            pass
        return frame


@pytest.fixture
def runtime(gl, monkeypatch, tmp_path):
    monkeypatch.setattr(search, "RETRY_INTERVAL_S", 0.01)
    monkeypatch.setenv("XR_RUNTIME_JSON", str(tmp_path / "absent.json"))
    return FakeRuntime(monkeypatch)


@pytest.fixture
def harness(runtime):
    with DisplayHarness() as display_harness:
        yield display_harness
    assert not runtime.session_open and not runtime.instance_open
