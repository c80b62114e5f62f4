"""Tracking space and controllers."""

import glfw
import pytest
import xr

from tests.display.openxr.fake_runtime import Space
from viewer.core.errors import UserError
from viewer.core.frame import LEFT, RIGHT, Hand
from viewer.ui.actions import get_pointer_ray


def queue_recentre(runtime, frames_ahead=0):
    time_ns = runtime.time_ns + frames_ahead * runtime.period_ns
    runtime.events.append(
        xr.EventDataReferenceSpaceChangePending(reference_space_type=Space.LOCAL, change_time=time_ns)
    )


def test_a_seated_user_is_at_their_true_height_above_the_runtimes_floor(runtime, harness):
    frame = harness.open_display().present_next_frame()
    assert frame.head[1, 3] == frame.eyes[0].pose[1, 3] == pytest.approx(1.2)
    assert frame.hands[RIGHT].pose[:3, 3] == pytest.approx((0.2, 0.9, -0.4))
    assert frame.eyes[0].fov == pytest.approx((-1.2602, 0.8423, -1.5574, 1.0296), abs=1e-3)


def test_without_a_stage_the_head_starts_at_standing_height_and_again_on_recentring(runtime, harness):
    runtime.spaces.remove(Space.STAGE)
    runtime.head[1] = 0.3
    assert harness.open_display().present_next_frame().head[1, 3] == pytest.approx(1.6)
    runtime.head[1] = -0.2
    assert harness.present_next_frame().head[1, 3] == pytest.approx(1.1)
    queue_recentre(runtime)
    assert harness.present_next_frame().head[1, 3] == pytest.approx(1.6)


def test_recentring_is_reported_once_in_the_frame_where_it_takes_effect(runtime, harness):
    harness.open_display().present_next_frame()
    queue_recentre(runtime, frames_ahead=3)
    assert [harness.present_next_frame().recentred for _ in range(4)] == [False, False, True, False]


def test_a_user_far_from_the_runtime_origin_starts_at_the_tracking_origin(runtime, harness):
    runtime.head = [2.0, 0.0, -3.0]
    assert harness.open_display().present_next_frame().head[:3, 3] == pytest.approx((0, 1.2, 0))
    runtime.head[0] += 0.5
    assert harness.present_next_frame().head[0, 3] == pytest.approx(0.5)


@pytest.mark.parametrize("flags", [0b0000, 0b0101, 0b0011])
def test_a_hand_with_an_invalid_or_untracked_pose_has_no_pose(runtime, harness, flags):
    runtime.hand_flags = flags
    assert harness.open_display().present_next_frame().hands[RIGHT].pose is None


def test_losing_focus_clears_the_hands_and_suppresses_the_trigger_until_released(runtime, harness):
    runtime.inputs["trigger", "right"] = 1.0
    assert harness.open_display().present_next_frame().hands[RIGHT].trigger == 1
    runtime.focused = False
    assert harness.present_next_frame().hands == (Hand(), Hand())
    runtime.focused = True
    trigger_values = []
    for level in (1.0, 0.0, 1.0):
        runtime.inputs["trigger", "right"] = level
        trigger_values.append(harness.present_next_frame().hands[RIGHT].trigger)
    assert trigger_values == [0, 0, 1]


def test_a_pressed_trackpad_acts_as_a_stick_at_its_edge_and_as_b_at_its_centre(runtime, harness):
    harness.open_display()
    for pad, pressed, stick, b in [((0, 1), 0, (0, 0), False), ((0, 1), 1, (0, 1), False), ((0.1, 0), 1, (0, 0), True)]:
        runtime.inputs = {("pad", "left"): pad, ("pad_click", "left"): pressed}
        left, right = harness.present_next_frame().hands
        assert (left.stick, left.b, right.stick, right.b) == (stick, b, (0, 0), False)


def test_a_rejected_profile_leaves_the_others_bound(runtime, harness):
    runtime.rejected_profile = "valve/index_controller"
    harness.open_display().present_next_frame()
    assert list(runtime.bindings) == ["oculus/touch_controller", "htc/vive_controller", "khr/simple_controller"]
    assert {"/user/hand/left/input/x/click", "/user/hand/right/input/a/click"} < {
        *next(iter(runtime.bindings.values()))
    }


def test_an_unknown_profile_is_named_in_the_error(harness, monkeypatch):
    monkeypatch.setenv("STYLEVR_CONTROLLERS", "oculus/tuch")
    with pytest.raises(UserError, match="oculus/tuch"):
        harness.open_display("auto")


def test_haptic_feedback_is_sent_to_the_requested_hand(runtime, harness):
    harness.open_display().present_next_frame()
    harness.display.apply_haptic_feedback(LEFT, 0.5, 0.02)
    assert runtime.vibrations == [("left_haptic", 0.5, 20_000_000)]


def test_keyboard_input_is_read_during_a_headset_session(harness):
    harness.open_display().present_next_frame()
    harness.input_collector.on_key(glfw.KEY_SPACE, glfw.PRESS, 0)
    assert harness.present_next_frame().keyboard_mouse.actions == ("next",)


def test_actions_have_unique_localised_names(runtime, harness):
    harness.open_display().present_next_frame()
    assert (runtime.labels["left_b"], runtime.labels["right_b"]) == ("This help (left)", "Clear touched (right)")
    assert len(set(runtime.labels.values())) == len(runtime.labels)  # as OpenXR requires


def test_every_profile_binds_the_aim_pose_and_the_pointing_ray_follows_it(runtime, harness):
    ray = get_pointer_ray(harness.open_display().present_next_frame())
    assert ray.origin == pytest.approx((0.2, 0.9, -0.5))
    assert ray.direction == pytest.approx((0, 0, -1))
    assert len(runtime.bindings) == 4
    for paths in runtime.bindings.values():
        assert {"/user/hand/left/input/aim/pose", "/user/hand/right/input/aim/pose"} < set(paths)
