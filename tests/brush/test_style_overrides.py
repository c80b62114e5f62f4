"""End-to-end tests of per-object styles and of the gallery's style transition."""

import numpy as np
import pytest
from scipy.ndimage import binary_erosion

from tests.painting import (
    NO_BLUE,
    NO_GREEN,
    NO_RED,
    STYLE_IMAGE_COLOURS,
    UNSTYLED,
    classify_styles,
    get_head_pose,
    get_pointing_pose,
    get_style_at,
    script_press,
    write_studio,
)
from tests.tiny_nets import write_affine_net
from tests.viewing import run_viewer

GALLERY = {"name": "gallery", "translation": [-1.5, 1.8, -2.95], "extras": {"stylevr_gallery": [2.4, 0.8]}}


def get_interior_mask(capture, frame_index, name):
    return binary_erosion(capture.read_arrays(frame_index)["object_id"] == capture.ids[name], np.ones((1, 5, 5)))


@pytest.mark.parametrize("options", [(), ("--style-scale", "0.5"), ("--stabilize", "off")])
def test_each_override_covers_only_its_objects_in_both_eyes_and_none_is_unstyled(capture_studio, options):
    script = [{"head": get_head_pose(2 * index, -10, (0.02 * index, 1.6, 0))} for index in range(5)] + script_press(
        "trigger"
    )
    overrides = ["--paint", "*=yellow", "--paint", "crate=magenta", "--paint", "lab*=none", "--paint", "post=cyan"]
    capture = capture_studio("styled", *overrides, *options, script=script)
    unstyled = capture_studio("unstyled", *overrides, "--start-off", script=[script[0], script[4]])
    for frame_index, unstyled_index, sky_style in ((0, 0, NO_RED), (4, 1, NO_RED), (6, 1, NO_GREEN)):
        styles = classify_styles(capture.read_eyes(frame_index))
        ids = capture.read_arrays(frame_index)["object_id"]
        for name, expected_style in {"crate": NO_GREEN, "post": NO_RED, "wall": NO_BLUE, "floor": NO_BLUE}.items():
            assert [
                set(eye[mask]) for eye, mask in zip(styles, get_interior_mask(capture, frame_index, name), strict=True)
            ] == [{expected_style}] * 2
        assert set(styles[binary_erosion(ids == 0, np.ones((1, 5, 5)))]) == {sky_style}
        label_mask = ids == capture.ids["label"]
        assert (
            label_mask.sum() > 200
            and np.abs(capture.read_eyes(frame_index) - unstyled.read_eyes(unstyled_index))[label_mask].max() <= 1
        )


def test_a_nodes_style_applies_under_any_target_and_may_be_a_fixed_size_net(capture_studio, tmp_path):
    extras = {"crate": "yellow", "post": "ink", "label": "none"}
    write_studio(tmp_path / "studio.glb", **{name: {"stylevr_style": style} for name, style in extras.items()})
    fixed_size_net = write_affine_net(tmp_path / "fixed.onnx", (1, 0, 1), shape=(1, 3, 96, 96))
    script = [{}, {"actions": ["target"]}, {"actions": ["previous"]}]
    capture = capture_studio("run", "--paint", f"floor={fixed_size_net}", script=script)
    for frame_index, wall_style in ((0, NO_RED), (1, UNSTYLED)):
        styles = classify_styles(capture.read_eyes(frame_index))
        assert [
            set(styles[get_interior_mask(capture, frame_index, name)]) for name in ("crate", "floor", "label", "wall")
        ] == [{NO_BLUE}, {NO_GREEN}, {UNSTYLED}, {wall_style}]
    assert capture.read_eyes(0)[get_interior_mask(capture, 0, "post")].std() > 15, "ink's strokes"
    assert capture.states[2]["style"] == "yellow", "styles used only as overrides must not be cycled"


def test_a_scene_cannot_make_the_viewer_open_a_file(capture_studio, tmp_path, capsys):
    other = write_affine_net(tmp_path / "other.onnx", (1, 1, 0))
    write_studio(tmp_path / "studio.glb", wall={"stylevr_style": str(other)})
    assert set(classify_styles(capture_studio("run").read_eyes(0)).flat) == {NO_RED}
    assert "There is no style" in capsys.readouterr().err


def test_a_style_is_ready_when_a_turn_brings_its_object_into_view(capture_studio):
    script = [{"head": get_head_pose(130 - 10 * index), "time": index / 15} for index in range(14)]
    capture = capture_studio("turn", "--paint", "label=yellow", script=script)
    visible_styles = [
        set(classify_styles(capture.read_eyes(frame_index))[get_interior_mask(capture, frame_index, "label")])
        for frame_index in range(14)
    ]
    assert visible_styles[0] == set() and visible_styles[-1] == {NO_BLUE} == set().union(*visible_styles)


@pytest.mark.parametrize(
    ("option", "expected_message"), [("crat=cyan", "nearest names are: 'crate'"), ("crate=inc", "inc")]
)
def test_an_unknown_object_or_style_name_is_reported(capture_studio, capsys, option, expected_message):
    assert run_viewer(*capture_studio.options, "--paint", option) == 1
    assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize("device", ["hand", "mouse"])
def test_the_gallery_is_unstyled_and_a_touch_starts_a_transition_from_its_image(capture_studio, tmp_path, device):
    write_studio(tmp_path / "studio.glb", [GALLERY])
    third_image = (-0.7, 1.8, -2.94)
    near = (-0.3, 1.3, -2.95)
    far = (-1.5, 0, -1.3)
    u = ((third_image[0] + 0.034) / 2.94 + 1.376) / 2.215
    v = (0.2 / 2.94 + 1.428) / 2.394
    touch = (
        {"right": {"pose": get_pointing_pose((-0.7, 1.8, -4), third_image)}}
        if device == "hand"
        else {"click": [0, u, v]}
    )
    capture = capture_studio("run", script=[{}, touch, {"right": None, "time": 1.0}, {"time": 3.1}])
    for colour in STYLE_IMAGE_COLOURS.values():
        assert ((capture.read_eyes(0) == colour).all(-1) & get_interior_mask(capture, 0, "gallery")).sum(
            (1, 2)
        ).min() > 20
    assert [get_style_at(capture, 0, point) for point in (near, far)] == [NO_RED, NO_RED]
    assert [get_style_at(capture, 2, point) for point in (near, far)] == [NO_BLUE, NO_RED]
    assert set(
        classify_styles(capture.read_eyes(3))[capture.read_arrays(3)["object_id"] != capture.ids["gallery"]]
    ) == {NO_BLUE}
