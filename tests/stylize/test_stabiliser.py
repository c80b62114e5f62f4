"""Comfort metrics, with a net whose strokes change with the smallest change in its input."""

import json

import numpy as np
import pytest

from tests.tiny_nets import write_unstable_net
from tests.viewing import run_capture, write_boxes
from viewer.benchmark import comfort
from viewer.cli import bench
from viewer.core.geometry import create_look_pose, decompose_pose
from viewer.scene.data import RIGHT_HAND


@pytest.fixture
def viewer_options(tmp_path):
    scene = write_boxes(tmp_path / "room.glb")
    net = write_unstable_net(tmp_path / "unstable.onnx")
    return [*scene, "--style", net, "--eye-size", "144x156", "--style-scale", "0.65", "--backend", "cpu"]


@pytest.fixture(autouse=True)
def _shorten_comfort_benchmark(monkeypatch):
    """No test here reads the drift metric, and 24 frames replace the first results of a feed-forward net."""
    monkeypatch.setattr(comfort, "DRIFT_FRAME_COUNT", 8)
    monkeypatch.setattr(comfort, "SETTLING_FRAME_COUNT", 24)


def run_comfort_benchmark(capsys, *viewer_options):
    assert bench.main([str(option) for option in ("comfort", "--json", "--frames", "8", *viewer_options)]) == 0
    return {row["method"]: row for row in json.loads(capsys.readouterr().out)["comfort"]}


def create_head_entry(x=0.0, yaw_deg=0.0):
    return {"head": decompose_pose(create_look_pose((x, 1.6, 0), yaw_deg))}


@pytest.mark.parametrize(("headset", "cadence"), [("quest3", 1), ("index", 2)])
def test_a_slow_rotation_has_low_stereo_error_and_flicker_without_blur(viewer_options, capsys, headset, cadence):
    rows = run_comfort_benchmark(capsys, *viewer_options, "--path", "slow", "--headset", headset, "--cadence", cadence)
    unstabilised = rows["unstabilised"]
    stabilised = rows["stabilised"]
    assert unstabilised["stereo error"] > 15
    assert stabilised["stereo error"] < unstabilised["stereo error"] / 12
    # At this size strokes move less than a pixel per frame, so the unstabilised flicker is already low.
    assert stabilised["flicker"] < unstabilised["flicker"] / 3
    assert stabilised["kept %"] > 75  # the periphery has fewer net pixels than the unstabilised method's


def test_a_fast_rotation_halves_stereo_error_and_flicker(viewer_options, capsys):
    rows = run_comfort_benchmark(capsys, *viewer_options, "--path", "fast", "--cadence", "2")
    for error in ("stereo error", "flicker"):
        assert rows["stabilised"][error] < rows["unstabilised"][error] / 2


@pytest.mark.parametrize("stabilize", ["on", "off"])
def test_no_pixel_is_unstyled_between_results(tmp_path, viewer_options, stabilize):
    script = [create_head_entry(0.016 * frame, 200 / 90 * frame) for frame in range(12)]
    capture = run_capture(tmp_path / "run", *viewer_options, "--cadence", "8", "--stabilize", stabilize, script=script)
    assert (
        max(capture.read_eyes(frame)[..., 2].max() for frame in range(12)) <= 1
    )  # every surface has blue, which the net removes


def test_the_image_converges_after_the_head_stops(tmp_path, viewer_options):
    script = [create_head_entry(0.004 * frame, frame) | {"time": frame / 30} for frame in range(6)]
    capture = run_capture(
        tmp_path / "run", *viewer_options, script=script + [{"time": frame / 30} for frame in range(6, 36)]
    )
    assert np.abs(capture.read_eyes(5) - capture.read_eyes(4)).mean() > 3
    assert np.abs(capture.read_eyes(35) - capture.read_eyes(28)).max() <= 1


def test_a_hand_leaves_no_trail(tmp_path, viewer_options):
    def create_hand_entry(frame):
        return {
            "time": frame / 30,
            "right": {"pose": [0.04 * frame - 0.2, 1.6, -0.25, 0, 0, 0, 1] if frame < 10 else None},
        }

    with_hand = run_capture(
        tmp_path / "with_hand", *viewer_options, script=[create_hand_entry(frame) for frame in range(26)]
    )
    without_hand = run_capture(
        tmp_path / "without_hand", *viewer_options, script=[{"time": frame / 30} for frame in range(26)]
    )
    assert (with_hand.read_arrays(5)["object_id"] == RIGHT_HAND).mean() > 0.02
    assert np.abs(with_hand.read_eyes(5) - without_hand.read_eyes(5)).mean() > 1
    assert np.abs(with_hand.read_eyes(25) - without_hand.read_eyes(25)).mean() < 0.5


@pytest.mark.parametrize("jump", [{"right": {"stick": [1, 0]}}, {"recentred": True, **create_head_entry(0.1, 5)}])
def test_after_a_jump_the_image_matches_a_run_that_started_there(tmp_path, viewer_options, jump):
    delayed = run_capture(tmp_path / "delayed", *viewer_options, "--cadence", "4", script=[{}, {}, {}, jump])
    immediate = run_capture(tmp_path / "immediate", *viewer_options, script=[jump])
    assert np.abs(delayed.read_eyes(3) - immediate.read_eyes(0)).max() <= 1


def test_left_x_toggles_the_unstabilised_method(tmp_path, viewer_options):
    viewer_options += ["--style-scale", "1"]  # below 1, a run that starts with the stabiliser has a smaller net
    presses = [{"left": {"x": pressed}} for pressed in (False, True, False, True)]
    switched = run_capture(tmp_path / "switched", *viewer_options, script=presses)
    original = run_capture(tmp_path / "original", *viewer_options, "--stabilize", "off", "--grain", "0").read_eyes(0)
    assert np.array_equal(switched.read_eyes(1), original)
    assert np.array_equal(switched.read_eyes(3), switched.read_eyes(0))
    assert np.abs(switched.read_eyes(0) - original).mean() > 10
