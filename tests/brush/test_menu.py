"""End-to-end tests of the menu, the tour and media exports."""

import json
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from tests.painting import (
    NO_BLUE,
    NO_GREEN,
    NO_RED,
    OPEN_MENU,
    STYLE_IMAGE_COLOURS,
    UNSTYLED,
    classify_styles,
    get_aim_pose,
    get_head_pose,
    get_pointing_pose,
    get_style_at,
    script_menu_click,
    script_press,
    script_stroke,
)
from tests.tiny_nets import write_recurrent_net, write_unstable_net
from tests.viewing import run_capture, write_boxes
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.core.frame import DisplayCapabilities
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.recording.script import read_script
from viewer.scene.data import HELP

WALL_POINT = (2.2, 2.1, -2.95)
VISIBLE_POINT = (0.2, 2.3, -2.95)  # visible to both eyes while the menu is open
PALM_TO_FACE = {"right": {"pose": [0.1, 1.6, -0.45, 0.7071, 0, -0.7071, 0]}}


def test_every_setting_can_be_selected_with_the_pointer(capture_studio, tmp_path):
    write_boxes(tmp_path / "other.glb", {"slab": ((0, 1, -2), (9, 9, 0.1)), "floor": ((0, -0.05, 0), (9, 0.1, 9))})
    steps = {
        "open": OPEN_MENU,
        "style": script_menu_click("yellow"),
        "strength": script_menu_click("Strength", slider_fraction=0.5),
        "full": script_menu_click("Strength", slider_fraction=1),
        "off": script_menu_click("On"),
        "marked": script_menu_click("Marked"),
        "all": script_menu_click("All"),
        "walked": [{"left": {"stick": [0, -1]}, "time": 1}, {"left": {"stick": [0, 0]}}],
        "home": script_menu_click("Back to the start"),
        "scene": script_menu_click("»"),
        "back": script_menu_click("«"),
        "size": script_menu_click("Brush size", slider_fraction=0.8),
        "brush": script_menu_click("Brush"),
        "painted": [*script_stroke(VISIBLE_POINT, VISIBLE_POINT, step_count=1), {"right": None}, *OPEN_MENU],
        "undone": script_menu_click("Undo"),
        "closed": [*script_menu_click("Close"), {"right": None}],
    }
    capture = capture_studio(
        "run", "--scene", tmp_path / "other.glb", script=[line for step in steps.values() for line in step]
    )
    last_frames = dict(zip(steps, np.cumsum([len(step) for step in steps.values()]) - 1, strict=True))
    menu_mask = capture.read_arrays(last_frames["open"])["object_id"] == HELP
    for colour in STYLE_IMAGE_COLOURS.values():
        assert ((np.abs(capture.read_eyes(last_frames["open"]) - colour).max(-1) <= 2) & menu_mask).sum(
            (1, 2)
        ).min() > 8
    expected = {"open": NO_RED, "style": NO_BLUE, "full": NO_BLUE, "off": UNSTYLED, "marked": UNSTYLED, "all": NO_BLUE}
    expected |= {"brush": UNSTYLED, "painted": NO_BLUE, "undone": UNSTYLED}
    assert {name: get_style_at(capture, last_frames[name], VISIBLE_POINT) for name in expected} == expected
    half, unstyled = (capture.read_eyes(last_frames[name])[:, :30, :, 2] for name in ("strength", "off"))
    assert np.abs(half - unstyled / 2).max() <= 1
    assert get_style_at(capture, last_frames["painted"], np.add(VISIBLE_POINT, (-0.4, 0, 0))) == NO_BLUE, (
        "the brush radius must have increased"
    )
    views = {name: capture.read_arrays(last_frames[name])["view"] for name in ("open", "walked", "home")}
    assert np.array_equal(views["open"], views["home"]) and not np.allclose(views["open"], views["walked"], atol=0.1)
    assert [capture.states[last_frames[name]]["scene"] for name in ("scene", "back")] == ["other", "studio"]
    wall_depths = [capture.read_arrays(last_frames[name])["depth"][0, 45, 120] for name in ("home", "scene", "back")]
    assert wall_depths[0] == wall_depths[2] != wall_depths[1]
    assert HELP not in capture.read_arrays(last_frames["closed"])["object_id"]


def test_the_mouse_operates_the_menu_and_bold_strokes_are_wider(capture_studio, tmp_path):
    # Opened from the keyboard, the menu is 1.2 m ahead. The clicks hit "Bold" and the second style.
    def script_mouse_click(x_px, y_px):
        x = (x_px - 480) / 930 - 0.47 + 0.034
        y = (413 - y_px) / 930
        return {"click": [0, (x / 1.2 + 1.376) / 2.215, (y / 1.2 + 1.428) / 2.394]}

    unstable_options = ("--style", write_unstable_net(tmp_path / "unstable.onnx"), "--grain", "0.1")
    script = [{"actions": ["menu", "previous"]}, script_mouse_click(820, 535), script_mouse_click(250, 170)]
    capture = capture_studio("run", *unstable_options, script=script)
    fine, bold = (np.abs(np.diff(capture.read_eyes(frame)[0, 110:, :, 0])).mean() for frame in (0, 1))
    assert bold < 0.7 * fine
    assert get_style_at(capture, 2, WALL_POINT) == NO_GREEN


def test_a_tour_cycles_styles_waits_after_input_and_resets_when_the_headset_is_removed(capture_studio):
    script = [{}, {"time": 5}, {"time": 9, "actions": ["next", "left"]}, {"time": 13}, {"time": 14}]
    script += [{"actions": ["toggle", "target"], "wheel": -0.5}, {"put_down": True}]
    capture = capture_studio("run", "--tour", 5, script=script)
    assert [classify_styles(capture.read_eyes(frame)).max() for frame in range(7)] == [0, 1, 2, 2, 0, UNSTYLED, 0]
    assert np.array_equal(capture.read_eyes(6), capture.read_eyes(0))


def test_a_tour_restores_the_style_one_interval_after_a_user_hides_it(capture_studio):
    script = [{}]
    inputs = [{"right": {"a": True}}, {"right": {"grip": 1}}, {"wheel": -1}]
    for index, line in enumerate(inputs):
        script += [line | {"time": 2 * index + 0.5}, {"time": 2 * index + 1.4}, {"time": 2 * index + 1.6}]
    capture = capture_studio("run", "--tour", 1, "--eye-size", "48x52", script=script)
    styles = [classify_styles(capture.read_eyes(index)).max() for index in range(len(script))]
    assert styles == [NO_RED, UNSTYLED, UNSTYLED, NO_GREEN, UNSTYLED, UNSTYLED, NO_BLUE, UNSTYLED, UNSTYLED, NO_RED]


def test_the_brush_follows_the_aim_pose_and_the_grip_pose_without_one(capture_studio):
    aim_target = (-1.5, 2.1, -2.95)
    hand = {"pose": get_pointing_pose(np.array(WALL_POINT)), "aim": get_aim_pose(aim_target), "a": True}
    release = {"right": {"a": False}}
    script = [{"right": hand}, release, {"right": None}, {"right": hand | {"aim": None}}, release, {"right": None}]
    capture = capture_studio("run", "--target", "brush", script=script)
    assert [get_style_at(capture, 2, point) for point in (aim_target, WALL_POINT)] == [NO_RED, UNSTYLED]
    assert get_style_at(capture, 5, WALL_POINT) == NO_RED


def test_an_exported_image_and_clip_are_16_by_9_without_the_hud(capture_studio, tmp_path):
    script = [
        PALM_TO_FACE | {"actions": ["menu", "picture", "clip"]},
        *script_press("trigger"),
        {"actions": ["clip"]},
        {},
    ]
    capture = capture_studio("run", "--eye-size", "256x278", script=script)
    (image_path,), (clip_path,) = ((tmp_path / "shared").glob(pattern) for pattern in ("*.png", "*.mp4"))
    image = np.array(Image.open(image_path), int)
    assert image.shape == (90, 160, 3) and (capture.read_arrays(0)["object_id"][0] == HELP).mean() > 0.05
    assert (image == STYLE_IMAGE_COLOURS["cyan"]).all(-1).sum() > 300 and (
        classify_styles(image) == NO_RED
    ).mean() > 0.8
    assert (image.max(-1) < 40).mean() < 0.01, "the menu and the status panel must be absent"
    with av.open(clip_path) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert [frame.mean((0, 1)).argmin() for frame in frames] == [NO_RED, NO_GREEN, NO_GREEN]
    assert np.abs(frames[0] - image).mean() < 5


def test_an_image_export_from_the_menu_waits_three_seconds(capture_studio, tmp_path):
    capture_studio(
        "run",
        script=[
            *OPEN_MENU,
            *script_menu_click("Picture", scene_count=1),
            {"time": 2.9},
            {"time": 3.2, "actions": ["next"]},
        ],
    )
    (image_path,) = (tmp_path / "shared").iterdir()
    assert (classify_styles(np.array(Image.open(image_path), int)) == NO_GREEN).mean() > 0.8


def test_a_single_view_recording_is_stabilised_against_head_jitter(capture_studio, tmp_path):
    script = [{"head": get_head_pose(1.5 * (index % 2), 0)} for index in range(8)]
    capture = capture_studio(
        "run", "--view", "single", "--record", tmp_path / "a.mp4", "--eye-size", "256x278", script=script
    )
    with av.open(tmp_path / "a.mp4") as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], int)
    assert frames.shape == (8, 90, 160, 3)
    assert (
        np.abs(frames[7] - frames[6]).mean()
        < 0.3 * np.abs(capture.read_eyes(7) - capture.read_eyes(6))[0, 65:155, 80:240].mean()
    )


@pytest.mark.parametrize("write_net", [write_recurrent_net, write_unstable_net])
def test_a_panorama_is_fully_stylized_seamless_and_has_photo_sphere_metadata(tmp_path, write_net):
    options = [*write_boxes(tmp_path / "room.glb"), "--style", write_net(tmp_path / "net.onnx"), "--paint", "post=none"]
    options += ["--backend", "cpu", "--eye-size", "128x139", "--share-folder", tmp_path / "shared"]
    run_capture(tmp_path / "run", *options, script=[{"actions": ["panorama"]}])
    (path,) = (tmp_path / "shared").iterdir()
    with Image.open(path) as image:
        xmp = image.info["xmp"].decode()
        pixels = np.array(image, int)
    assert "ProjectionType>equirectangular<" in xmp and "FullPanoWidthPixels>256<" in xmp
    assert pixels.shape == (128, 256, 3) and (pixels[..., :2].max(-1) == 0).sum() < 4
    columns = np.nonzero(pixels[..., 2] > 60)[1]
    assert len(columns) > 100 and np.median(columns) == pytest.approx(128 + 256 * 15 / 360, abs=2), "the unstyled post"
    gradients = np.abs(pixels - np.roll(pixels, 1, axis=1))[32:96].mean((0, 2))
    assert gradients[0] < 1.5 * np.median(gradients)
    assert np.delete(gradients, range(128, 150)).max() < 2 * np.median(gradients)


def test_in_a_headset_disabling_the_style_shows_a_toast_and_painting_gives_haptic_feedback(
    gl, capture_studio, tmp_path
):
    settings = Settings(
        str(tmp_path / "studio.glb"), start=(0, 0, 0), styles=[str(tmp_path / "cyan.onnx")], backend="cpu"
    )
    lines = [
        {},
        *script_press("grip"),
        {"time": 5},
        {"actions": ["toggle", "brush"]},
        *script_stroke(VISIBLE_POINT, WALL_POINT, step_count=2),
    ]
    (tmp_path / "script.jsonl").write_text("\n".join(map(json.dumps, lines)))
    display = OffscreenDisplay(HEADSETS["quest3"], Size(128, 139), read_script(tmp_path / "script.jsonl"))
    haptic_frames = []
    toast_visibility = []
    display.apply_haptic_feedback = lambda hand, *_: haptic_frames.append(len(toast_visibility))
    with Viewer(settings, load_assets(settings)) as viewer:
        for frame in display.iter_frames():
            viewer.draw_frame(
                replace(frame, capabilities=DisplayCapabilities(is_head_mounted=True, help_page="controllers")), display
            )
            toast_visibility.append(all(HELP in image.read_depth_and_object_ids()[1][:50] for image in viewer.images))
    assert toast_visibility[:5] == [False, True, True, False, False] and haptic_frames == [1, 5, 6]
