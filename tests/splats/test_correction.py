"""The user's corrections to a scene's placement, and how they are remembered."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.painting import OPEN_MENU, script_menu_click, write_tints
from tests.splats.generated_scans import UPSIDE_DOWN
from tests.viewing import run_capture, write_boxes
from viewer.app.assets import AssetLoader, load_assets
from viewer.core.directories import get_data_directory
from viewer.core.settings import Settings
from viewer.scene.correction import PlacementEdit, apply_edit, create_upright_rotation
from viewer.scene.load import load_scene


def edit_placement(settings, *edits):
    assets = load_assets(settings)
    return AssetLoader(settings).reload_assets(assets, 0, [], edits).scene


@pytest.fixture
def settings(tmp_path):
    """Those of an interactive run, in a mesh scene."""
    write_boxes(tmp_path / "boxes.glb")
    return Settings(scene=str(tmp_path / "boxes.glb"), styles=["ink"], use_default_canvas=True)


@given(seed=st.integers(0, 10**6), heading_deg=st.sampled_from([0, 80, 175, -100]))
def test_tilt_lowers_the_side_on_the_users_left(seed, heading_deg):
    rest_from_file = np.eye(4)
    rest_from_file[:3, :3] = 3 * Rotation.random(rng=seed).as_matrix()
    correction = apply_edit(None, PlacementEdit(roll_deg=2, heading_deg=heading_deg), rest_from_file)
    left = Rotation.from_euler("y", heading_deg, degrees=True).apply((-1, 0, 0))
    corrected = create_upright_rotation(np.array(correction.up)) @ np.linalg.inv(rest_from_file)
    assert (3 * corrected[:3, :3] @ left)[1] == pytest.approx(-np.sin(np.radians(2)), abs=0.002)
    assert np.linalg.det(corrected) > 0


def test_correction_follows_the_content_to_another_name_until_it_is_reset(settings, tmp_path):
    automatic = load_assets(settings).scene.rest_from_file
    edits = [PlacementEdit(roll_deg=90), PlacementEdit(roll_deg=90), PlacementEdit(scale_factor=0.5)]
    corrected = edit_placement(settings, *edits).rest_from_file
    np.testing.assert_allclose(corrected[1, :3], (0, -0.5, 0), atol=1e-6)

    renamed = replace(settings, scene=str(shutil.copy(settings.scene, tmp_path / "renamed.glb")))
    np.testing.assert_allclose(load_assets(renamed).scene.rest_from_file, corrected)
    assert load_assets(replace(renamed, use_default_canvas=False)).scene.correction is None
    assert load_assets(replace(renamed, scene_scale=2.0)).scene.rest_from_file[1, 1] == 2
    write_boxes(tmp_path / "boxes.glb", {"floor": ((0, 0, 0), (9, 0.1, 9)), "wall": ((0, 1, -3), (9, 2, 0.1))})
    assert load_assets(settings).scene.correction is None

    np.testing.assert_allclose(edit_placement(renamed, PlacementEdit(is_reset=True)).rest_from_file, automatic)
    assert load_assets(renamed).scene.correction is None


@pytest.mark.parametrize(
    "damage", [lambda text: text[:40], lambda text: text.replace('"lift_m": 0.0', '"lift_m": NaN')]
)
def test_damaged_correction_is_reported_and_ignored(settings, caplog, damage):
    edit_placement(settings, PlacementEdit(scale_factor=2))
    (path,) = (get_data_directory() / "placements").iterdir()
    path.write_text(damage(path.read_text()))
    assert load_assets(settings).scene.correction is None
    assert f"Ignoring the saved placement {path}" in caplog.text


def test_correction_that_cannot_be_saved_lasts_for_the_run(settings, caplog):
    get_data_directory().mkdir(exist_ok=True)
    (get_data_directory() / "placements").write_text("a file")
    assert edit_placement(settings, PlacementEdit(scale_factor=2)).rest_from_file[1, 1] == pytest.approx(2)
    assert "is not saved" in caplog.text


def test_scan_is_turned_and_lifted(yard_path, yard_scene):
    correction = apply_edit(None, PlacementEdit(roll_deg=180), yard_scene.rest_from_file)
    up = (load_scene(yard_path, correction=correction).rest_from_file @ UPSIDE_DOWN)[1, :3]
    np.testing.assert_allclose(up / np.linalg.norm(up), (0, -1, 0), atol=1e-6)
    correction = apply_edit(None, PlacementEdit(lift_m=0.1), yard_scene.rest_from_file)
    lifted = load_scene(yard_path, correction=correction).rest_from_file
    np.testing.assert_allclose(lifted[1] - yard_scene.rest_from_file[1], (0, 0, 0, 0.1), atol=0.01)


def test_menu_doubles_the_scene_and_resets_it(tmp_path):
    script = [*OPEN_MENU, *script_menu_click("Adjust", scene_count=3), *script_menu_click("Double", is_adjusting=True)]
    doubled_index = len(script) - 1
    script += script_menu_click("Reset", is_adjusting=True)
    options = *write_boxes(tmp_path / "boxes.glb"), *write_tints(tmp_path), "--eye-size", "32x32"
    capture = run_capture(tmp_path / "capture", *options, script=script)
    distances_m = []
    for frame_index in (0, doubled_index, len(script) - 1):
        arrays = capture.read_arrays(frame_index)
        distances_m.append(np.median(arrays["depth"][arrays["object_id"] == capture.ids["wall"]]))
    assert distances_m == pytest.approx([2.95, 5.9, 2.95], abs=0.01)
