"""End-to-end tests of the brush and the canvas file."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.painting import (
    NO_GREEN,
    NO_RED,
    UNSTYLED,
    classify_styles,
    get_head_pose,
    get_pointing_pose,
    get_style_at,
    script_press,
    script_stroke,
    write_studio,
)
from viewer.brush.canvas_format import read_canvas

LEFT = (-2, 1.9, -2.95)
MIDDLE = (-1.2, 1.9, -2.95)
RIGHT = (-0.4, 1.9, -2.95)
ABOVE = (-1.2, 1.2, -2.95)
NO_HAND = {"right": None}
BRUSH_OPTIONS = ("--target", "brush")


def test_strokes_keep_their_position_and_style_and_are_erased_undone_and_cleared(capture_studio):
    steps = [
        script_stroke(LEFT, RIGHT, step_count=3),
        script_press("trigger") + script_stroke(RIGHT, RIGHT, step_count=1),
        [{"head": get_head_pose(10, -5, (-0.5, 1.4, -0.3))}],
        script_stroke(MIDDLE, MIDDLE, "b", step_count=1),
        script_press("x", "left"),
        [{"actions": ["clear"]}],
        [{"actions": ["undo"]}],
        [{"actions": ["undo"]}],
    ]
    capture = capture_studio("run", *BRUSH_OPTIONS, script=[line for step in steps for line in [*step, NO_HAND]])
    frame_indices = np.cumsum([len(step) + 1 for step in steps]) - 1
    assert [
        [get_style_at(capture, frame_index, point) for point in (LEFT, MIDDLE, RIGHT, ABOVE)]
        for frame_index in frame_indices
    ] == [
        [NO_RED, NO_RED, NO_RED, UNSTYLED],
        [NO_RED, NO_RED, NO_GREEN, UNSTYLED],
        [NO_RED, NO_RED, NO_GREEN, UNSTYLED],
        [NO_RED, UNSTYLED, NO_GREEN, UNSTYLED],
        [NO_RED, NO_RED, NO_GREEN, UNSTYLED],
        [UNSTYLED] * 4,
        [NO_RED, NO_RED, NO_GREEN, UNSTYLED],
        [NO_RED, NO_RED, NO_RED, UNSTYLED],
    ]
    assert capture.states[-1]["stabilized"] and capture.states[-1]["target"] == "brush"
    unstyled = capture_studio("plain", "--start-off", script=steps[2])
    assert np.abs(capture.read_eyes(frame_indices[5]) - unstyled.read_eyes(0)).max() <= 1


def test_the_mouse_paints_objects_and_the_sky_and_the_wheel_resizes_the_brush(capture_studio):
    sky = [0, 0.3, 0.9]
    post = [0, 0.76, 0.55]
    script = [{"cursor": sky}, {"cursor": sky, "wheel": 0.4}, {"click": sky}, {}, {"wheel": -0.4}, {"click": post}, {}]
    script += [{"cursor": sky, "drag": "erase"}, {}]
    capture = capture_studio("run", *BRUSH_OPTIONS, script=script)
    small_width, large_width = (
        np.ptp(np.nonzero(capture.read_arrays(frame_index)["object_id"][0] == 4)[1]) for frame_index in (0, 1)
    )
    assert large_width / small_width == pytest.approx(6**0.4, rel=0.2)
    ids = capture.read_arrays(3)["object_id"]
    first, second, last = (classify_styles(capture.read_eyes(frame_index)) == NO_RED for frame_index in (3, 6, 8))
    assert set(ids[first]) == {0} and np.ptp(np.nonzero(first[0])[1]) == pytest.approx(0.8 * large_width, rel=0.2)
    assert set(ids[second & ~first]) == {capture.ids["post"]}, "the wall behind the post must stay unstyled"
    assert 0.4 < (first & last).sum() / first.sum() < 0.9


def test_a_stroke_rotates_with_its_object_and_is_restored_at_any_start_position(capture_studio, tmp_path):
    write_studio(tmp_path / "studio.glb", crate={"stylevr_spin": 10})
    canvas_options = ("--canvas", tmp_path / "my é.canvas")
    face_point = (-0.6, 0.8, -1.5)
    first = capture_studio(
        "first",
        *canvas_options,
        script=[
            *script_stroke(face_point, face_point, step_count=1),
            *script_stroke(LEFT, LEFT, step_count=1),
            NO_HAND,
        ],
    )
    reopened = capture_studio(
        "again", *canvas_options, "--start", "0.3,0,0.2", script=[{"time": 34.0, "actions": ["next"]}]
    )
    initial_transform, final_transform = (
        capture.read_arrays(0)["world_from_object"][capture.ids["crate"]] for capture in (first, reopened)
    )
    moved = (final_transform @ np.linalg.inv(initial_transform) @ (*face_point, 1))[:3]
    assert np.linalg.norm(moved + np.array((0.3, 0, 0.2)) - face_point) > 0.4
    assert get_style_at(reopened, 0, moved) == get_style_at(reopened, 0, np.subtract(LEFT, (0.3, 0, 0.2))) == NO_RED
    assert (classify_styles(reopened.read_eyes(0)) == NO_RED).mean() < 0.03
    capture_studio("undone", *canvas_options, script=[{"actions": ["undo"]}])
    assert [row.anchor for row in read_canvas(canvas_options[1]).dabs] == ["crate"]


def test_a_killed_viewer_loses_no_stroke(capture_studio, tmp_path):
    lines = [
        {"right": {"pose": get_pointing_pose(LEFT), "a": True}},
        {"right": {"pose": get_pointing_pose(RIGHT)}},
    ]  # the button is never released
    (script := tmp_path / "script.jsonl").write_text("\n".join(map(json.dumps, lines)))
    options = [*capture_studio.options, "--canvas", tmp_path / "work.canvas", "--script", script, "--frames", 10**6]
    code = "import sys, viewer.cli.view as view; view.main(['--display', 'offscreen', *sys.argv[1:]])"
    with subprocess.Popen([sys.executable, "-c", code, *map(str, options)]) as process:
        try:
            while len(read_canvas(tmp_path / "work.canvas").dabs) < 2:
                assert process.poll() is None
                time.sleep(0.1)
        finally:
            process.kill()
    assert get_style_at(capture_studio("after", "--canvas", tmp_path / "work.canvas"), 0, MIDDLE) == NO_RED


def test_a_dab_fills_its_ring_on_a_floor_at_a_grazing_angle(capture_studio):
    capture = capture_studio(
        "run",
        *BRUSH_OPTIONS,
        "--eye-size",
        "256x278",
        script=[{"head": get_head_pose(0, 0, (-2, 0.6, 1))}, {"click": [0, 0.62, 0.5]}, {}],
    )
    height, width = np.ptp(np.nonzero(classify_styles(capture.read_eyes(2)[0]) == NO_RED), axis=1)
    assert 0.65 * width < height < 1.2 * width
