"""The motifs and the colour grade as a user sees them, through a net that changes nothing."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.motifs.test_quilting import BLUE, GREEN, RED, create_landscape
from tests.painting import OPEN_MENU, get_head_pose, script_menu_click
from tests.tiny_nets import write_affine_net
from tests.viewing import ROOM, run_capture, write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import create_head_script
from viewer.cli import apply, bench
from viewer.core.frame import DESKTOP
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.inference.model import load_net
from viewer.inference.style_files import find_styles, read_style
from viewer.motifs.grade import SkyDetection, create_photo_probe, fit_grade
from viewer.stylize import motif_cache

COURTYARD = {"floor": ROOM["floor"], "wall": ((0, 0.6, -3), (9, 1.2, 0.1))}


@pytest.fixture
def style_path(tmp_path):
    create_landscape().save(tmp_path / "landscape.png")
    path = write_affine_net(tmp_path / "landscape.onnx", (1, 1, 1))
    path.with_suffix(".toml").write_text("motifs = 1")
    return path


@pytest.fixture
def options(tmp_path, style_path):
    scene_options = write_boxes(tmp_path / "scene.glb", COURTYARD)
    return [*scene_options, "--style", style_path, "--eye-size", "96x104", "--grain", 0, "--shape-cues", 0]


@pytest.fixture
def cache(gl):
    with motif_cache.MotifCache() as cache:
        cache.set_scene_probe(create_photo_probe(np.zeros((32, 32, 3), np.uint8), SkyDetection.NONE))
        yield cache


def get_colour_towards(capture, frame_index, target, eye_index=0):
    """`target` is a homogeneous point in world space."""
    arrays = capture.read_arrays(frame_index)
    x, y, _, w = arrays["projection"][eye_index] @ arrays["view"][eye_index] @ target
    image = capture.read_eyes(frame_index)[eye_index]
    return image[int((1 - y / w) / 2 * len(image)), int((1 + x / w) / 2 * image.shape[1])]


def test_the_sky_is_fixed_to_the_world_and_the_grade_does_not_change_as_the_head_turns(tmp_path, options):
    script = [{"head": get_head_pose(yaw_deg)} for yaw_deg in (0, 25)]
    capture = run_capture(tmp_path / "on", *options, script=script)
    floor_colours = []
    for frame_index, eye_index in np.ndindex(2, 2):
        assert get_colour_towards(capture, frame_index, (0, 0.3, -1, 0), eye_index).argmax() == RED
        assert get_colour_towards(capture, frame_index, (-0.45, 0.3, -1, 0), eye_index).argmax() == BLUE
        is_floor = capture.read_arrays(frame_index)["object_id"][eye_index] == capture.ids["floor"]
        floor_colours.append(capture.read_eyes(frame_index)[eye_index][is_floor].mean(0))
    assert np.argmax(floor_colours[0]) == GREEN
    assert np.ptp(floor_colours, axis=0).max() < 12


@pytest.mark.parametrize("off_options", [("--motifs", 0), ("--stabilize", "off")])
def test_without_motifs_the_net_sees_only_the_scene(tmp_path, options, off_options):
    styled = run_capture(tmp_path / "styled", *options, *off_options, "--frames", 1)
    unstyled = run_capture(tmp_path / "unstyled", *options, "--start-off", "--frames", 1)
    assert np.abs(styled.read_eyes(0) - unstyled.read_eyes(0)).mean() < 2


def test_the_menu_sets_the_strength_and_restores_the_styles_own(tmp_path, options):
    menu_options = {"styles": ["landscape"]}
    script = [*OPEN_MENU, *script_menu_click("Motifs", slider_fraction=0, **menu_options), {"actions": ["menu"]}]
    script += [{"actions": ["left", "right"]}]
    off_index = len(script) - 1
    script += [
        *OPEN_MENU,
        *script_menu_click("Auto", **menu_options),
        {"actions": ["menu"]},
        {"actions": ["left", "right"]},
    ]
    capture = run_capture(tmp_path / "menu", *options, script=script)
    assert get_colour_towards(capture, off_index, (0, 0.3, -1, 0)).argmax() == BLUE
    assert get_colour_towards(capture, len(script) - 1, (0, 0.3, -1, 0)).argmax() == RED


def test_in_real_time_the_first_styled_frame_has_the_motifs(gl, tmp_path, style_path):
    write_boxes(tmp_path / "scene.glb", COURTYARD)
    settings = Settings(scene=str(tmp_path / "scene.glb"), start=(0, 0, 0), styles=[str(style_path)], backend="cpu")
    display = OffscreenDisplay(HEADSETS["quest3"], Size(64, 70), create_head_script("still", 5000))
    with Viewer(settings, load_assets(settings)) as viewer:
        for frame in display.iter_frames():
            viewer.draw_frame(replace(frame, capabilities=DESKTOP._replace(help_page=None)), display)
            if viewer.pipeline.has_history:
                break
            time.sleep(0.01)
        red, green, _ = viewer.images[0].read_colour()[:25].astype(int).T
    assert (red > green + 80).sum() > 10


def test_a_reload_applies_a_new_motif_strength_to_an_unchanged_net(gl, tmp_path, style_path):
    write_boxes(tmp_path / "scene.glb", COURTYARD)
    style_path.with_suffix(".toml").write_text("motifs = 0")
    settings = Settings(scene=str(tmp_path / "scene.glb"), start=(0, 0, 0), styles=[str(style_path)], backend="cpu")
    display = OffscreenDisplay(HEADSETS["quest3"], Size(64, 70), create_head_script("still", 2))
    has_motifs = []
    with Viewer(settings, load_assets(settings)) as viewer:
        for frame in display.iter_frames():
            viewer.draw_frame(frame, display)
            has_motifs.append(viewer.pipeline.motif_cache.get_motifs(style_path, 1.0) is not None)
            style_path.with_suffix(".toml").write_text("motifs = 1")
            viewer.pipeline.reload_styles(find_styles(settings.styles), 0)
    assert has_motifs == [False, True]


def test_a_style_that_is_no_longer_requested_does_not_block_the_worker(cache, tmp_path, style_path):
    other_path = write_affine_net(tmp_path / "other.onnx", (1, 1, 1))
    first_net, second_net = map(load_net, find_styles([str(style_path), str(other_path)]))
    image_path = style_path.with_suffix(".png")
    cache.request_motifs(first_net, image_path, wait=False)
    deadline_s = time.monotonic() + 60
    while not cache.request_motifs(second_net, image_path, wait=False):
        assert time.monotonic() < deadline_s
        cache.run_uploads()
        time.sleep(0.01)
    assert cache.get_motifs(other_path, 1.0)


def test_a_style_is_ready_without_motifs_if_their_preparation_fails(cache, style_path, monkeypatch, caplog):
    def raise_import_error(_):
        raise ImportError("DLL load failed while importing cv2")

    monkeypatch.setattr(motif_cache, "load_motif_textures", raise_import_error)
    (style,) = find_styles([str(style_path)])
    assert cache.request_motifs(load_net(style), style.image_path, wait=True)
    assert cache.get_motifs(style_path, 1.0) is None
    assert "landscape has no motifs. DLL load failed" in caplog.text


def test_an_image_style_has_motifs_by_default_and_a_net_has_none(tmp_path):
    create_landscape().save(tmp_path / "painting.png")
    net_path = write_affine_net(tmp_path / "net.onnx", (1, 1, 1))
    assert [style.motif_strength for style in find_styles([str(tmp_path / "painting.png"), str(net_path)])] == [1, 0]


def test_apply_replaces_a_photos_sky_and_nothing_else(tmp_path, style_path):
    photo = np.full((120, 160, 3), (190, 210, 240), np.uint8)
    photo[70:] = 120, 100, 80
    photo[90:110, 70:90] = 240  # white, but below the horizon
    Image.fromarray(photo).save(tmp_path / "photo.png")
    paths = [str(tmp_path / name) for name in ("photo.png", "out.png")]
    assert apply.main(["--style", str(style_path), "--grain", "0", *paths]) == 0
    result = np.asarray(Image.open(tmp_path / "out.png"), int)
    assert result[45, 80].argmax() == RED
    assert result[30, 30].argmax() == BLUE and result[30, 30, RED] < 110
    assert result[100, 80].sum() > result[100, 30].sum() + 150


def test_the_grade_separates_an_even_ramp_into_the_two_tones_of_a_painting(tmp_path):
    net = load_net(read_style(write_affine_net(tmp_path / "identity.onnx", (1, 1, 1))))
    ramp = np.broadcast_to(np.linspace(60, 200, 64, dtype=np.uint8)[:, None], (32, 64, 3)).copy()
    palette = np.broadcast_to(np.where(np.arange(64) < 26, 50, 210).astype(np.uint8)[:, None], (64, 64, 3))
    grade = fit_grade(net, create_photo_probe(ramp, SkyDetection.NONE), palette, 0.4)
    dark_slope, middle_slope, light_slope = (np.diff(grade.knot_outputs[:3]) / np.diff(grade.knot_inputs[:3])).T
    assert (middle_slope > 2 * np.maximum(dark_slope, light_slope)).all()
    assert min(dark_slope.min(), light_slope.min()) > 0.4  # so that the history can be ungraded in 8 bits


def test_the_palette_benchmark_shows_the_grade(options, capsys):
    ratios = []
    for strength in (0, 1):
        assert bench.main(["palette", "--json", *map(str, options), "--motifs", str(strength)]) == 0
        ratios.append(json.loads(capsys.readouterr().out)["palette"][0]["ratio"])
    assert ratios[0] == pytest.approx(1, abs=0.05)
    assert ratios[1] < 0.6
