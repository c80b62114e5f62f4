"""A scan in the viewer's tools, in real time, and in the benchmark."""

import json
import time
from dataclasses import replace

import numpy as np
from OpenGL import GL

from tests.painting import NO_RED, UNSTYLED, classify_styles, get_head_pose, script_stroke, write_tints
from tests.viewing import run_capture, write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import create_head_script
from viewer.cli import bench
from viewer.core.frame import DESKTOP, KeyboardMouseInput
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS


def test_brush_paints_the_scans_floor_in_both_eyes(tmp_path, yard_path):
    script = [{"head": get_head_pose(pitch=-50)}, *script_stroke((0.1, 0, -0.8), (0.3, 0, -0.8), step_count=2)]
    options = "--scene", yard_path, "--start", "0.5,0,-0.5", *list(write_tints(tmp_path))[:2], "--target", "brush"
    script.append({"right": None})
    capture = run_capture(tmp_path / "capture", *options, "--eye-size", "64x64", "--backend", "cpu", script=script)
    before, after = (classify_styles(capture.read_eyes(frame_index)) for frame_index in (0, len(script) - 1))
    assert (before == UNSTYLED).all()
    assert all(5 < count < 200 for count in (after == NO_RED).sum((1, 2)))
    assert set(capture.read_arrays(len(script) - 1)["object_id"][after == NO_RED]) == {capture.ids["ground"]}


def test_dropped_scan_opens_in_real_time_and_then_allocates_nothing(gl, tmp_path, yard_path, monkeypatch):
    _, style_path, *_ = write_tints(tmp_path)
    settings = Settings(
        scene=write_boxes(tmp_path / "boxes.glb")[1].as_posix(), styles=[str(style_path)], backend="cpu", strength=0.5
    )
    display = OffscreenDisplay(HEADSETS["quest3"], Size(32, 32), create_head_script("slow", 30))
    first_frame, *frames = (replace(frame, capabilities=DESKTOP) for frame in display.iter_frames())
    with Viewer(settings, load_assets(settings)) as viewer:
        viewer.draw_frame(replace(first_frame, keyboard_mouse=KeyboardMouseInput(dropped_paths=(yard_path,))), display)
        deadline_s = time.monotonic() + 120
        while not (viewer.assets.scene.splat_scan and viewer.pipeline.has_history) and time.monotonic() < deadline_s:
            viewer.draw_frame(first_frame, display)
            time.sleep(0.02)
        calls = []
        for name in ("glTextureStorage2D", "glTextureStorage3D", "glNamedBufferStorage", "glLinkProgram"):
            monkeypatch.setattr(GL, name, lambda *_, name=name: calls.append(name))
        for frame in frames:
            viewer.draw_frame(frame, display)
        assert calls == []
        floor_colour = np.median(viewer.images[0].read_colour()[-4:], axis=(0, 1))
    np.testing.assert_allclose(floor_colour, 255 * np.array([0.25, 0.4, 0.3]), atol=20)


def test_benchmark_compares_frames_with_direct_drawing(tmp_path, yard_path, capsys):
    options = "--scene", yard_path, *list(write_tints(tmp_path))[:2], "--eye-size", "32x32", "--backend", "cpu"
    assert bench.main(["splats", *map(str, options), "--frames", "2", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["splats"]
    assert [row["method"] for row in rows] == ["styled", "unstyled", "sorted splats in both eyes"]
    assert rows[-1]["speed-up"] == 1
