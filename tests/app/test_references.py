"""Compares small renders of the whole viewer with tests/references. STYLEVR_REDRAW=1 regenerates the references."""

import os

import numpy as np
import pytest
from PIL import Image

from tests.app.skinned_scene import write_skinned_scene
from tests.painting import OPEN_MENU, get_head_pose, script_press, script_stroke, write_studio, write_tints
from tests.viewing import run_capture
from viewer.bootstrap import ROOT
from viewer.gl.context import is_software_renderer
from viewer.gl.headless import create_headless_context

REFERENCE_DIRECTORY = ROOT / "tests" / "references"
START = {"head": [0, 1.6, 0, -0.1, 0, 0, 0.995], "right": {"pose": [0.12, 1.4, -0.36, 0.7071, 0, -0.7071, 0]}}
TURN = [{"head": [0.004 * step, 1.6, 0, -0.1, 0.004 * step, 0, 0.995]} for step in range(1, 6)]
TEST_ROOM_CASES = {
    "plain": (["--start-off"], [START]),
    "turning": (["--style", "woodblock"], [START, *TURN]),
    "marked": (["--style", "ink", "--target", "marked"], [START | {"wheel": -0.3}]),
}


@pytest.fixture
def assert_matches_reference(tmp_path):
    """Runs `script`, and compares both eyes of its last frame with the reference image `name`."""
    with create_headless_context():
        if not is_software_renderer():
            pytest.skip("the references are rendered by Mesa's software driver")

    def run_and_compare(name, options, script):
        capture = run_capture(tmp_path / "run", *options, "--backend", "cpu", "--eye-size", "166x180", script=script)
        actual = np.hstack(capture.read_eyes(len(script) - 1))
        reference_path = REFERENCE_DIRECTORY / f"{name}.png"
        if os.environ.get("STYLEVR_REDRAW"):
            Image.fromarray(actual.astype(np.uint8)).save(reference_path, optimize=True)
        expected = np.asarray(Image.open(reference_path), int)
        difference = np.abs(actual - expected)
        report_path = tmp_path / f"{name}-expected-actual-difference.png"
        Image.fromarray(np.vstack([expected, actual, 4 * difference]).clip(0, 255).astype(np.uint8)).save(report_path)
        # Texture filtering differs slightly between Mesa versions.
        assert difference.mean() < 1, f"see {report_path}"
        assert (difference.max(axis=2) > 24).mean() < 0.005, f"see {report_path}"

    return run_and_compare


@pytest.mark.parametrize("name", TEST_ROOM_CASES)
def test_the_test_room_matches_its_reference(assert_matches_reference, name):
    assert_matches_reference(name, *TEST_ROOM_CASES[name])


def test_brush_strokes_match_their_reference(assert_matches_reference, tmp_path):
    options = ["--scene", write_studio(tmp_path / "studio.glb"), "--start", "0,0,0", *write_tints(tmp_path)]
    script = [*script_stroke((-2, 2, -3), (2, 2, -3), step_count=4), *script_press("trigger")]
    script += [*script_stroke((-2, 0.3, -3), (2, 1.2, -3), step_count=4), {"right": None}]
    assert_matches_reference("brush", [*options, "--target", "brush"], script)


def test_a_skinned_animation_matches_its_reference(assert_matches_reference, tmp_path):
    options = ["--scene", write_skinned_scene(tmp_path / "pillar.glb"), "--start", "0,0,0", *write_tints(tmp_path)]
    script = [{"time": time_s} for time_s in (0, 0.8, 0.82, 0.84)]
    assert_matches_reference("animation", [*options, "--paint", "pillar=yellow", "--paint", "floor=none"], script)


def test_a_panorama_scene_matches_its_reference(assert_matches_reference, tmp_path):
    """A 15° chequerboard, whose red channel increases with longitude and whose green decreases with latitude."""
    rows, columns = np.mgrid[:240, :480]
    pixels = np.dstack([columns * 255 // 480, rows * 255 // 240, 60 + 160 * ((rows // 20 + columns // 20) % 2)])
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "grid-360.png")
    options = ["--scene", tmp_path / "grid-360.png", *write_tints(tmp_path), "--strength", 0.5]
    assert_matches_reference("panorama", options, [{"head": get_head_pose(yaw=160, pitch=35)}])


def test_the_menu_matches_its_reference(assert_matches_reference, tmp_path):
    options = ["--scene", write_studio(tmp_path / "studio.glb"), "--start", "0,0,0", *write_tints(tmp_path)]
    script = [{"head": get_head_pose(yaw=15, pitch=-15, position=(-0.05, 1.5, -0.15))}, *OPEN_MENU]
    assert_matches_reference("menu", options, script)
