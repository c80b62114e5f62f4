"""A reload recreates only the resources whose files have changed."""

from collections import Counter

import numpy as np
import pytest
from OpenGL import GL
from PIL import Image

from tests.tiny_nets import write_affine_net, write_unstable_net
from tests.viewing import ROOM, write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.core.frame import KeyboardMouseInput, ScriptFrame
from viewer.core.geometry import Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.gl import objects
from viewer.gl.program import Program
from viewer.inference.session import NetSession
from viewer.scene.load import load_scene

COUNTED_TYPES = (Program, objects.Texture, objects.Buffer, NetSession)
MAX_GL_NAME = 400


class ViewerHarness(ResourceScope):
    def __init__(self, directory):
        settings = Settings(str(directory / "room.glb"), start=(0, 0, 0), styles=[str(directory)], backend="cpu")
        self.viewer = self.own(Viewer(settings, load_assets(settings)))
        self._frame_count = 0

    def draw_frame(self, *actions):
        """Turns the head by 1°, draws a frame and returns the left eye's image."""
        self._frame_count += 1
        head = create_look_pose((0, 1.6, 0), self._frame_count)
        script_frame = ScriptFrame(self._frame_count / 90, head, keyboard_mouse=KeyboardMouseInput(actions))
        display = OffscreenDisplay(HEADSETS["quest3"], Size(64, 70), [script_frame])
        self.viewer.draw_frame(next(display.iter_frames()), display)
        return self.viewer.images[0].read_colour()


@pytest.fixture
def harness(gl, tmp_path):
    write_boxes(tmp_path / "room.glb")
    write_unstable_net(tmp_path / "a.onnx")
    write_affine_net(tmp_path / "b.onnx", (1, 0, 1))
    with ViewerHarness(tmp_path) as new_harness:
        new_harness.draw_frame()
        yield new_harness


@pytest.fixture
def creation_counts(monkeypatch, harness):
    counts = Counter()
    for resource_type in COUNTED_TYPES:

        def count_and_initialise(self, *arguments, initialise=resource_type.__init__, **options):
            counts[type(self).__name__] += 1
            initialise(self, *arguments, **options)

        monkeypatch.setattr(resource_type, "__init__", count_and_initialise)
    return counts


def test_with_nothing_changed_nothing_is_created_and_the_history_is_kept(harness, creation_counts, tmp_path):
    reloaded = [harness.draw_frame(*actions) for actions in ([], ["reload"], [])][-1]
    assert not creation_counts
    with ViewerHarness(tmp_path) as control:
        assert np.array_equal([control.draw_frame() for _ in range(4)][-1], reloaded)


def test_each_file_type_recreates_only_its_own_resources(harness, creation_counts, tmp_path):
    def reload_and_count():
        creation_counts.clear()
        harness.draw_frame("reload")
        return creation_counts

    write_affine_net(tmp_path / "b.onnx", (0, 1, 1))
    assert reload_and_count() == {"NetSession": 1}
    (tmp_path / "a.toml").write_text('title = "New"')
    assert not reload_and_count()
    assert harness.viewer.style.title == "New"
    (tmp_path / "b.toml").write_text('channels = "bgr"')
    assert reload_and_count() == {"NetSession": 1}
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    assert set(reload_and_count()) == {"Texture"}
    write_boxes(tmp_path / "room.glb", {"floor": ROOM["floor"]})
    assert "Buffer" in reload_and_count() and "NetSession" not in creation_counts


def test_a_scene_is_read_again_when_a_file_that_it_references_changes_or_appears(tmp_path):
    (tmp_path / "a.obj").write_text("mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nusemtl m\nf 1 2 3\n")
    scene = load_scene(str(tmp_path / "a.obj"))
    for colour in [(1, 0, 0), (0, 1, 0)]:
        (tmp_path / "a.mtl").write_text(f"newmtl m\nKd {' '.join(map(str, colour))}\n" + "\n" * colour[1])
        scene = load_scene(str(tmp_path / "a.obj"), previous=scene)
        assert scene.objects[-2].meshes[0].material.colour[:3] == pytest.approx(colour)
        assert load_scene(str(tmp_path / "a.obj"), previous=scene) is scene


@pytest.mark.fresh_gl_context  # so that all GL names are below MAX_GL_NAME
def test_a_reload_that_runs_out_of_memory_leaks_nothing(harness, tmp_path, monkeypatch):
    def count_gl_objects():
        return [
            sum(map(is_object, range(1, MAX_GL_NAME))) for is_object in (GL.glIsTexture, GL.glIsBuffer, GL.glIsProgram)
        ]

    def fail_eye_allocation(description):
        if "64x70" in description:  # a new scene's last allocation
            raise objects.OutOfVideoMemory(description)

    initial_counts = count_gl_objects()
    scene = harness.viewer.assets.scene
    write_boxes(tmp_path / "room.glb", {"floor": ROOM["floor"]})
    monkeypatch.setattr(objects, "_check_allocation", fail_eye_allocation)
    harness.draw_frame("reload")
    assert count_gl_objects() == initial_counts and harness.viewer.assets.scene is scene
