"""Targets, saved scripts and recording, through the whole command."""

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.tiny_nets import write_affine_net
from tests.viewing import run_capture, write_boxes
from viewer.scene.data import PALM

# Maps each name to (centre, extents). Only the left eye's frustum reaches "pick aside".
BOXES = {
    "floor": ((0, -0.05, 0), (8, 0.1, 8)),
    "wall": ((0, 1.5, -3), (8, 3, 0.1)),
    "pick behind": ((0.2, 2.2, -1.5), (1.0, 0.5, 0.1)),
    "post": ((0.2, 2.0, -1.0), (0.15, 0.8, 0.05)),
    "pick aside": ((-1.75, 1.7, -1.5), (0.2, 0.5, 0.02)),
    "slab": ((0, 1.35, -0.5), (0.6, 0.4, 0.04)),
}
TOUCH = {"right": {"pose": [-0.1, 1.35, -0.41, 0, 0, 0, 1]}}  # the thumb's tip touches the slab
PALM_TO_FACE = [0.1, 1.6, -0.35, 0.7071, 0, -0.7071, 0]


@pytest.fixture
def capture_boxes(tmp_path):
    """Runs the viewer on grey boxes. Its first style zeroes the red channel, and its second the blue channel."""
    scene = write_boxes(tmp_path / "boxes.glb", BOXES)
    common_options = [*scene, "--backend", "cpu", "--eye-size", "200x216", "--grain", "0", "--shape-cues", "0"]
    for name, gains in [("cyan", (0, 1, 1)), ("yellow", (1, 1, 0))]:
        common_options += ["--style", write_affine_net(tmp_path / f"{name}.onnx", gains)]
    return lambda name, *options, script=None: run_capture(tmp_path / name, *common_options, *options, script=script)


def dilate_masks(masks, radius_px):
    return np.array([ndimage.distance_transform_edt(~mask) <= radius_px if mask.any() else mask for mask in masks])


def compute_style_weight(styled, plain):
    """Returns 0 where a pixel's red channel is unchanged, and 1 where the first style has zeroed it."""
    return 1 - styled[..., 0] / np.maximum(plain[..., 0], 1)


def reproject_to_right_eye(arrays, rows, columns):
    """Returns the right eye's (rows, columns) for the points at the left eye's `rows` and `columns`."""
    _, height, width = arrays["depth"].shape
    left_view, right_view = arrays["view"]
    left, right = arrays["projection"]
    x = (columns + 0.5) / width * 2 - 1
    y = 1 - (rows + 0.5) / height * 2
    depth = arrays["depth"][0, rows, columns]
    points = [(x + left[0, 2]) / left[0, 0] * depth, (y + left[1, 2]) / left[1, 1] * depth, -depth, np.ones_like(x)]
    x, y, _, w = right @ right_view @ np.linalg.inv(left_view) @ points
    return (1 - y / w) / 2 * height - 0.5, (x / w + 1) / 2 * width - 0.5


@pytest.mark.parametrize("stabilize", ["on", "off"])
def test_only_marked_objects_are_styled_in_each_eye(capture_boxes, stabilize):
    plain = capture_boxes("plain", "--start-off").read_eyes(0)
    run = capture_boxes("marked", "--target", "marked", "--mark", "pick*", "--stabilize", stabilize)
    styled = run.read_eyes(0)
    ids = run.read_arrays(0)["object_id"]
    behind, aside, post = (ids == run.ids[name] for name in ("pick behind", "pick aside", "post"))
    assert [ndimage.label(eye)[1] for eye in behind] == [2, 2], "the post cuts it in two"
    assert aside.any(axis=(1, 2)).tolist() == [True, False]

    is_unmarked = ~dilate_masks(behind | aside, 2)
    assert (is_unmarked & post).any() and np.array_equal(styled[is_unmarked], plain[is_unmarked])
    for marked in (behind, aside):
        assert compute_style_weight(styled, plain)[~dilate_masks(~marked, 1)].min() > 0.95


def test_touch_spreads_over_one_object_with_a_stereo_consistent_edge(capture_boxes):
    script = [TOUCH, {"time": 0.15, "right": None}, {"time": 0.25}, {"time": 0.7}, {"right": {"b": True}}]
    plain = capture_boxes("plain", "--start-off").read_eyes(0)
    run = capture_boxes("touched", "--target", "touched", script=script)
    arrays = run.read_arrays(1)
    slab = arrays["object_id"] == run.ids["slab"]
    inside = ~dilate_masks(~slab, 2)
    rows, columns = np.nonzero(inside[0])

    mean_weights = []
    for frame_index in (1, 2):
        left, right = compute_style_weight(run.read_eyes(frame_index), plain)
        right_weights = ndimage.map_coordinates(right, reproject_to_right_eye(arrays, rows, columns), order=1)
        assert np.abs(left[rows, columns] - right_weights).mean() < 0.005
        mean_weights.append(left[rows, columns].mean())
    assert 0.05 < mean_weights[0] < mean_weights[1] < 0.95, "the edge is on the slab, and moving"

    assert compute_style_weight(run.read_eyes(3), plain)[inside].min() > 0.95
    assert np.array_equal(run.read_eyes(3)[~dilate_masks(slab, 2)], plain[~dilate_masks(slab, 2)])
    assert np.array_equal(run.read_eyes(4), plain)


def test_the_palm_shows_the_selected_styles_image_unstyled_in_the_frame_of_the_press(capture_boxes, tmp_path):
    colours = [(200, 120, 40), (40, 90, 220)]
    for name, colour in zip(["cyan", "yellow"], colours, strict=True):
        Image.new("RGB", (30, 20), colour).save(tmp_path / f"{name}.png")
    run = capture_boxes("palm", script=[{"right": {"pose": PALM_TO_FACE}}, {"right": {"trigger": 1}}, {"right": None}])
    for frame_index, colour in enumerate(colours):
        is_style_image = (run.read_eyes(frame_index) == colour).all(axis=-1) & (
            run.read_arrays(frame_index)["object_id"] == PALM
        )
        assert is_style_image.sum(axis=(1, 2)).min() > 500
    assert PALM not in run.read_arrays(2)["object_id"]


def test_a_saved_run_replays_to_the_same_images_and_its_video_shows_them(capture_boxes, tmp_path):
    script = [
        {"head": [0, 1.6, 0, 0.05, 0.1, 0, 0.99], "right": {"pose": PALM_TO_FACE}},
        {"time": 0.1, "right": {"trigger": 1, "stick": [0.9, 0]}, "left": {"stick": [0.3, 0.8]}, "wheel": -0.2},
        {"right": {"a": True}},
        {"right": {"a": False}},
        {"right": {"a": True}, "click": [0, 0.6, 0.6]},
        {"time": 0.8},
    ]
    first = capture_boxes(
        "first", "--save-script", tmp_path / "saved.jsonl", "--record", tmp_path / "run.mp4", script=script
    )
    replay = capture_boxes("replay", "--script", tmp_path / "saved.jsonl")
    assert replay.states == first.states
    assert [first.states[-1][key] for key in ("style", "target", "strength")] == ["yellow", "touched", 0.8]
    assert (first.read_eyes(5)[..., 2] < first.read_eyes(5)[..., 0] / 2).mean() > 0.02, "the click painted something"
    with av.open(tmp_path / "run.mp4") as video:
        video_images = [video_frame.to_ndarray(format="rgb24") for video_frame in video.decode(video=0)]
    assert len(video_images) == len(script)
    for frame_index, video_image in enumerate(video_images):
        assert np.abs(replay.read_eyes(frame_index) - first.read_eyes(frame_index)).mean() < 0.01
        assert np.abs(np.hstack(first.read_eyes(frame_index)) - video_image).mean() < 4
