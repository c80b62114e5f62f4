"""The UI as a whole, with no scene or style pipeline behind it."""

from pathlib import Path

import numpy as np
import pytest
from OpenGL import GL

from tests.ui.test_overlays import HEAD, NARROW_OPTICS, create_palm_pose, write_quadrant_image
from tests.viewing import write_boxes
from viewer.brush.tool import BrushHit
from viewer.core.frame import DESKTOP, HEADSET, Frame, Hand, KeyboardMouseInput
from viewer.core.geometry import Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.inference.style_files import Style
from viewer.render.gbuffer import GBuffer
from viewer.scene.data import HELP, PALM
from viewer.scene.load import load_scene
from viewer.scene.selection import Selection
from viewer.ui.controller import UiController
from viewer.ui.menu_layout import MenuStatus

EYE_SIZE = Size(64, 64)


class UiHarness(ResourceScope):
    def __init__(self, directory, **settings):
        write_boxes(directory / "room.glb")
        self.selection = Selection(load_scene(str(directory / "room.glb"), start=(0, 0, 0)), ())
        image_path = write_quadrant_image(directory / "style.png")
        styles = [Style(Path(name), name, image_path) for name in ("Ink", "Волна")]
        self.ui = self.own(UiController(Settings(**settings), styles))
        self.images = [GBuffer.allocate(self, EYE_SIZE) for _ in range(2)]
        self.time_s = 0.0

    def draw_frame(self, *actions, capabilities=HEADSET, left=Hand(), right=Hand(), delta_s=0.5):  # noqa: B008
        """Returns the object ids that the overlays wrote to the left eye."""
        self.time_s += delta_s
        frame = Frame(
            self.time_s,
            HEAD,
            NARROW_OPTICS.compute_eyes(HEAD),
            EYE_SIZE,
            (left, right),
            capabilities,
            keyboard_mouse=KeyboardMouseInput(actions),
        )
        for image in self.images:
            image.depth_id.write_pixels(np.zeros((*EYE_SIZE, 2)))
        commands = self.ui.read_input(frame)
        self.commands = self.ui.apply_actions(frame, commands, [True, True], self.selection)
        brush_hit = BrushHit(2.0, 0.2) if self.ui.state.target == "brush" else None
        self.ui.overlays.draw_palm(self.images, frame, self.ui.state, "")
        self.ui.draw_hud(self.images, frame, self.commands, MenuStatus(["Room"], 0, False), brush_hit)
        return set(self.images[0].read_depth_and_object_ids()[1].flat) - {0}


def test_no_overlay_creates_a_gl_object_when_it_is_first_displayed(gl, tmp_path, monkeypatch):
    with UiHarness(tmp_path) as harness:
        for name in ("Textures", "Buffers", "Framebuffers", "VertexArrays", "Program", "Shader"):
            monkeypatch.setattr(GL, f"glCreate{name}", lambda *_, name=name: pytest.fail(f"glCreate{name} was called"))
        hand = Hand(create_palm_pose())
        for capabilities in (DESKTOP, HEADSET):
            for actions in [(), ("next",), ("toggle",), ("brush",), ("menu",), ("menu", "brush", "help")]:
                assert PALM in harness.draw_frame(*actions, capabilities=capabilities, right=hand)
            assert HELP in harness.draw_frame(capabilities=capabilities)
        harness.ui.overlays.download_prompt.set_download_size("about 140 MB", harness.time_s)
        assert HELP in harness.draw_frame(delta_s=10)


def test_the_teleport_arc_starts_along_the_aim_pose(gl, tmp_path):
    aim_pose = create_look_pose((-0.2, 1.2, -0.4), 90)
    with UiHarness(tmp_path, locomotion_mode="teleport") as harness:
        harness.selection.get_collision_index(wait=True)
        harness.draw_frame(left=Hand(create_look_pose((-0.2, 1.2, -0.3)), stick=(0, 1), aim=aim_pose))
        points = harness.ui._locomotion.arc.points
    assert points[0] == pytest.approx(aim_pose[:3, 3], abs=0.02)
    assert points[-1] == pytest.approx((-3.95, points[-1, 1], -0.4), abs=0.02)


@pytest.mark.parametrize(("button", "expected_action"), [("a", "accept"), ("b", "decline")])
def test_a_button_answers_the_download_prompt_and_does_nothing_else(gl, tmp_path, button, expected_action):
    pressed = Hand(**{button: True})
    with UiHarness(tmp_path, target="brush") as harness:
        ui = harness.ui
        ui.overlays.download_prompt.set_download_size("about 140 MB", harness.time_s)
        for hand in (pressed, pressed, pressed, Hand()):  # first pressed before the prompt could be read
            harness.draw_frame(right=hand)
            assert harness.commands.actions == []
        harness.draw_frame(right=pressed)
        assert harness.commands.actions == [expected_action]
        ui.overlays.download_prompt.set_download_size(None, harness.time_s)
        harness.draw_frame(right=pressed)
        assert harness.commands.tool is None
