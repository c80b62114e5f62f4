"""End-to-end tests of the surfaces and styles that strokes use, and of their cost."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import trimesh

from tests.painting import NO_BLUE, NO_GREEN, NO_RED, UNSTYLED, get_head_pose, get_style_at, script_press, script_stroke
from tests.scene.gltf_files import GltfBuilder
from tests.tiny_nets import write_affine_net
from tests.viewing import run_capture, run_viewer, write_boxes
from viewer.app.viewer import Viewer
from viewer.gl import objects

LEFT = (-2, 1.9, -2.95)
RIGHT = (-0.4, 1.9, -2.95)
NO_HAND = {"right": None}


def write_characters(path):
    """Writes two boxes that coincide at rest. They are 1 m to either side at 1 s, and one has turned 180° at 2 s."""
    gltf = GltfBuilder()
    box = trimesh.creation.box((0.8, 0.8, 0.1))
    mesh = gltf.add_mesh(np.float32(box.vertices), box.faces)
    channels = []
    for name, x in (("first", -1), ("second", 1)):
        node = gltf.add_item("nodes", name=name, mesh=mesh, translation=[0, 1.6, -2])
        channels.append((node, "translation", [0, 1, 2, 9], [(0, 1.6, -2), *[(x, 1.6, -2)] * 3]))
    channels.append((0, "rotation", [0, 1, 2, 9], [(0, 0, 0, 1), (0, 0, 0, 1), (0, 1, 0, 0), (0, 1, 0, 0)]))
    gltf.add_animation(*channels)
    return gltf.save_file(path)


def test_a_stroke_does_not_reach_the_back_of_a_thin_wall(capture_studio, tmp_path):
    write_boxes(tmp_path / "studio.glb", {"wall": ((0, 1.5, -3), (8, 3, 0.01))})
    point = (0, 1.6, -3)
    script = [*script_stroke(point, point, step_count=1), NO_HAND, {"head": get_head_pose(180, 0, (0, 1.6, -5))}]
    capture = capture_studio("run", "--target", "brush", script=script)
    assert [get_style_at(capture, frame_index, point) for frame_index in (2, 3)] == [NO_RED, UNSTYLED]


def test_a_stroke_stays_on_one_side_of_one_character(capture_studio, tmp_path):
    write_characters(tmp_path / "studio.glb")
    first = (-1, 1.6, -1.95)
    stroke_lines = [line | {"time": 1.0} for line in [*script_stroke(first, first, step_count=1), NO_HAND]]
    behind = {"time": 3.0, "head": get_head_pose(180, 0, (-1, 1.6, -4))}
    capture = capture_studio("run", "--target", "brush", script=[*stroke_lines, {"time": 3.0}, behind])
    assert [get_style_at(capture, 2, point) for point in (first, (1, 1.6, -1.95))] == [NO_RED, UNSTYLED]
    assert [get_style_at(capture, frame_index, first) for frame_index in (3, 4)] == [UNSTYLED, NO_RED]


def test_a_stroke_on_an_animated_mesh_at_rest_follows_it_with_or_without_an_anchor(capture_studio, tmp_path):
    write_characters(tmp_path / "studio.glb")
    options = ("--canvas", tmp_path / "a.canvas")
    centre = (0, 1.6, -1.95)
    capture_studio("still", *options, "--animation", "none", script=script_stroke(centre, centre, step_count=1))
    for name in ("anchored", "format 1"):
        capture = capture_studio(name, *options, script=[{"time": 1.0}])
        assert {get_style_at(capture, 0, (x, 1.6, -1.95)) for x in (-1, 1)} == {NO_RED, UNSTYLED}
        with closing(sqlite3.connect(options[1], isolation_level=None)) as database:
            database.execute("UPDATE dabs SET anchor = '', surface = NULL")


def test_two_models_of_one_name_keep_their_strokes_without_style_options(capture_studio, tmp_path):
    options = [*capture_studio.options[:8], *capture_studio.options[-6:], "--canvas", tmp_path / "a.canvas"]
    for name, gains, point in (("first", (1, 0, 1), LEFT), ("second", (1, 1, 0), RIGHT)):
        model = write_affine_net(tmp_path / "latest.onnx", gains)
        run_capture(tmp_path / name, *options, "--style", model, script=script_stroke(point, point, step_count=1))
    model.unlink()
    capture = run_capture(tmp_path / "reopened", *options, "--style", tmp_path / "cyan.onnx")
    assert [get_style_at(capture, 0, point) for point in (LEFT, RIGHT)] == [NO_GREEN, NO_BLUE]


def test_an_erased_style_takes_no_inference_time_and_painting_allocates_nothing(capture_studio, monkeypatch):
    allocation_count = 0
    frames = []
    draw_frame = Viewer.draw_frame
    create_gl_name = objects.create_gl_name

    def count_allocation(*arguments):
        nonlocal allocation_count
        allocation_count += 1
        return create_gl_name(*arguments)

    def record_frame(viewer, *arguments):
        draw_frame(viewer, *arguments)
        active_styles = {buffer.result.cache_key[0]().net.style.name for buffer in viewer.pipeline.history_buffers}
        frames.append((active_styles, allocation_count))

    monkeypatch.setattr(objects, "create_gl_name", count_allocation)
    monkeypatch.setattr(Viewer, "draw_frame", record_frame)
    script = [{}, *script_stroke(LEFT, LEFT, step_count=1), *script_press("trigger"), {"wheel": 0.5}]
    script += [*script_stroke(LEFT, LEFT, "b", step_count=1), NO_HAND, {}, {}, {"actions": ["undo"]}, {}]
    capture = capture_studio(
        "run", "--target", "brush", script=[line | {"time": index / 10} for index, line in enumerate(script)]
    )
    assert [frames[index][0] for index in (5, -3, -1)] == [{"cyan", "magenta"}, {"magenta"}, {"cyan", "magenta"}]
    assert get_style_at(capture, len(script) - 1, LEFT) == NO_RED
    assert frames[2][1] == frames[0][1]


@pytest.mark.parametrize("option", ["--save-script", "--record", "--capture"])
def test_a_canvas_that_is_also_another_output_is_rejected(tmp_path, capsys, option):
    assert run_viewer("--canvas", tmp_path / "x.mp4", option, tmp_path / "x.mp4") == 1
    assert "both name" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_file_of_another_format_is_rejected_as_a_canvas(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("x")
    assert run_viewer("--canvas", tmp_path / "notes.txt") == 1
    assert "is not a canvas" in capsys.readouterr().err
    assert (tmp_path / "notes.txt").read_text() == "x"
