import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewer.bootstrap import ROOT
from viewer.core.frame import Frame, Hand, KeyboardMouseInput, State
from viewer.core.geometry import Size, compute_heading_deg, create_look_pose
from viewer.display.optics import HEADSETS
from viewer.ui.actions import InputMapper, apply_commands
from viewer.ui.bindings import BINDINGS

HEAD = create_look_pose((0.4, 1.6, -0.3))
GRIP_POSE = create_look_pose((0.2, 1.2, -0.4))
DISCONNECTED = Hand()


def create_tracked_hand(**inputs):
    return Hand(GRIP_POSE, **inputs)


def simulate_input(left=(), right=(), state=None, head=HEAD, hz=90, style_count=100, **frame_fields):
    """Returns the final state and every frame's commands."""
    state = state or State(time_s=0.0)
    commands = []
    input_mapper = InputMapper()
    for index in range(max(len(left), len(right), 1)):
        hands = tuple(side[index] if index < len(side) else DISCONNECTED for side in (left, right))
        frame_index = Frame(
            (index + 1) / hz, head, HEADSETS["quest3"].compute_eyes(head), Size(8, 8), hands, **frame_fields
        )
        commands.append(input_mapper.read_commands(frame_index))
        state = apply_commands(state, commands[-1], frame_index, [True] * style_count)
    return state, commands


def create_presses(count, **inputs):
    return [create_tracked_hand(**inputs), create_tracked_hand(**inputs), create_tracked_hand()] * count


def get_world_from_head(state, head=HEAD):
    return state.world_from_tracking @ head


def test_triggers_cycle_both_ways_and_wrap():
    assert [
        simulate_input(right=create_presses(count, trigger=1), style_count=3)[0].style_index for count in range(5)
    ] == [0, 1, 2, 0, 1]
    assert simulate_input(left=create_presses(1, trigger=1), style_count=3)[0].style_index == 2


def test_a_press_acts_in_its_own_frame_even_with_no_pose():
    state, [commands] = simulate_input(right=[Hand(trigger=1, grip=1)], state=State(enabled=False))
    assert (state.style_index, state.enabled, commands.haptic_hands) == (1, True, [1])


def test_the_selection_changes_while_the_style_is_off():
    state, _ = simulate_input(right=create_presses(1, grip=1) + create_presses(2, trigger=1))
    assert (state.style_index, state.enabled) == (2, False)
    assert simulate_input(right=create_presses(2, grip=1))[0].enabled


@given(st.integers(-8, 8), st.integers(10, 30), st.booleans())
def test_a_fist_leaves_the_style_enabled(grip_lead, frame_count, enabled):
    def get_level(frame_index):
        return float(np.clip(frame_index / frame_count, 0, 1))

    fist = [
        create_tracked_hand(trigger=get_level(index), grip=get_level(index + grip_lead * frame_count // 15))
        for index in range(-20, 60)
    ]
    assert simulate_input(right=fist, state=State(enabled=enabled, time_s=0.0))[0].enabled


def test_a_grip_alone_still_switches_off_while_the_trigger_is_held_or_a_finger_rests_on_it():
    assert not simulate_input(right=[create_tracked_hand(trigger=1), create_tracked_hand(trigger=1, grip=1)])[0].enabled
    assert not simulate_input(right=[create_tracked_hand(trigger=0.2), create_tracked_hand(trigger=0.2, grip=1)])[
        0
    ].enabled


def test_a_controller_disables_the_stabiliser_for_ten_seconds_and_a_key_indefinitely():
    assert [
        simulate_input(left=create_presses(1, a=True) + [create_tracked_hand()] * idle_count, hz=1)[0].stabilised
        for idle_count in (7, 8)
    ] == [False, True]
    state, _ = simulate_input(keyboard_mouse=KeyboardMouseInput(actions=("stabiliser",)))
    assert not simulate_input(left=[create_tracked_hand()] * 30, hz=1, state=state)[0].stabilised


def test_x_switches_the_stabiliser():
    assert [simulate_input(left=create_presses(count, a=True))[0].stabilised for count in range(3)] == [
        True,
        False,
        True,
    ]


def test_a_cycles_the_target():
    assert [simulate_input(right=create_presses(count, a=True))[0].target for count in range(4)] == [
        "all",
        "marked",
        "touched",
        "all",
    ]


def test_b_clears_once_and_y_does_not():
    assert ["clear" in item.actions for item in simulate_input(right=create_presses(1, b=True))[1]] == [
        True,
        False,
        False,
    ]
    assert not any("clear" in item.actions for item in simulate_input(left=create_presses(1, b=True))[1])


@given(st.lists(st.lists(st.floats(0.4, 1), max_size=8), max_size=5), st.lists(st.floats(0, 0.7), max_size=8))
def test_a_noisy_trigger_fires_once_per_press(holds, resting):
    levels = [level for hold in holds for level in (*resting, 0.71, *hold, 0.39)]
    state, commands = simulate_input(right=[create_tracked_hand(trigger=level) for level in levels])
    assert state.style_index == sum(len(item.haptic_hands) for item in commands) == len(holds)


@pytest.mark.parametrize(
    "outage",
    [[DISCONNECTED] * 3, [Hand(trigger=1)], [DISCONNECTED, Hand(trigger=1)], [Hand(trigger=1), DISCONNECTED]],
    ids=["disconnects", "only the pose is lost", "buttons return first", "the pose goes first"],
)
def test_a_trigger_held_through_an_outage_fires_once(outage):
    assert (
        simulate_input(
            right=[
                create_tracked_hand(trigger=1),
                *outage,
                create_tracked_hand(trigger=1),
                create_tracked_hand(trigger=1),
            ]
        )[0].style_index
        == 1
    )
    assert (
        simulate_input(
            right=[create_tracked_hand(trigger=1), *outage, create_tracked_hand(), create_tracked_hand(trigger=1)]
        )[0].style_index
        == 2
    )


def test_an_untracked_controllers_buttons_still_work():
    assert (
        simulate_input(right=[create_tracked_hand(trigger=1), *[Hand(trigger=1), DISCONNECTED] * 3])[0].style_index == 3
    )


@pytest.mark.parametrize("hz", [5, 72, 120])
def test_walking_covers_1_4_metres_a_second_at_any_rate(hz):
    state, _ = simulate_input(left=[create_tracked_hand(stick=(0, 1))] * hz, hz=hz)
    assert state.world_from_tracking[:3, 3] == pytest.approx([0, 0, -1.4])


@given(st.floats(-180, 180), st.floats(-90, 90))
def test_walking_is_level_and_follows_the_head(yaw, pitch):
    head = create_look_pose((0, 1.6, 0), yaw, pitch)
    level = create_look_pose((0, 0, 0), yaw)
    for stick, direction in [((0, 1), -level[:3, 2]), ((1, 0), level[:3, 0])]:
        state, _ = simulate_input(left=[create_tracked_hand(stick=stick)], head=head, hz=1)
        assert state.world_from_tracking[:3, 3] == pytest.approx(1.4 * direction, abs=1e-9)


def test_a_diagonal_is_no_faster():
    state, _ = simulate_input(left=[create_tracked_hand(stick=(1, 1))], hz=1)
    assert np.linalg.norm(state.world_from_tracking[:3, 3]) == pytest.approx(1.4)


def test_a_long_frame_gap_does_not_move_the_user():
    state, _ = simulate_input(left=[create_tracked_hand(stick=(0, 1))], hz=1 / 60)
    assert np.linalg.norm(state.world_from_tracking[:3, 3]) < 0.02


@given(st.floats(-0.14, 0.14), st.floats(-0.14, 0.14))
def test_drifting_sticks_do_nothing(x, y):
    hands = [create_tracked_hand(stick=(x, y))] * 3
    state, _ = simulate_input(hands, hands, State(strength=0.5))
    assert state.strength == 0.5
    assert np.array_equal(state.world_from_tracking, np.eye(4))


def test_a_snap_turn_happens_once_about_the_head():
    state, commands = simulate_input(right=[create_tracked_hand(stick=(x, 0)) for x in (0.9, 0.6, 0.9, 1)])
    assert get_world_from_head(state) == pytest.approx(create_look_pose(HEAD[:3, 3], -30))
    assert [item.has_view_jumped for item in commands] == [True, False, False, False]


def test_walking_follows_snap_turns():
    state, _ = simulate_input(right=create_presses(3, stick=(-1, 0)))
    state, _ = simulate_input(left=[create_tracked_hand(stick=(0, 1))], state=replace(state, time_s=0.0), hz=1)
    assert get_world_from_head(state)[:3, 3] == pytest.approx(HEAD[:3, 3] - [1.4, 0, 0])


def test_only_the_right_sticks_dominant_axis_acts():
    turned, _ = simulate_input(right=[create_tracked_hand(stick=(0.8, -0.6))] * 9)
    assert (turned.strength, compute_heading_deg(get_world_from_head(turned))) == pytest.approx((1, -30))
    faded, _ = simulate_input(right=[create_tracked_hand(stick=(0.75, -1))] * 45)
    assert (faded.strength, compute_heading_deg(get_world_from_head(faded))) == pytest.approx((0.5, 0))


def test_the_wheel_changes_strength_within_bounds():
    assert [
        simulate_input(keyboard_mouse=KeyboardMouseInput(strength_change=change))[0].strength
        for change in (-0.25, -3, 0.5)
    ] == [0.75, 0, 1]


def test_a_recentre_is_a_view_jump_that_keeps_the_world_position():
    world_from_tracking = create_look_pose((3, 0, 2), 60)
    state, [commands] = simulate_input(state=State(world_from_tracking=world_from_tracking), recentred=True)
    assert commands.has_view_jumped and np.array_equal(state.world_from_tracking, world_from_tracking)


sticks = st.tuples(st.floats(-1, 1), st.floats(-1, 1))
any_hands = st.lists(
    st.builds(Hand, st.sampled_from([None, GRIP_POSE]), trigger=st.floats(0, 1), stick=sticks), max_size=20
)


@given(any_hands, any_hands)
def test_no_input_tilts_the_floor_or_leaves_the_ranges(left, right):
    state, _ = simulate_input(left, right, hz=4, style_count=3)
    assert state.style_index in range(3) and 0 <= state.strength <= 1
    assert state.world_from_tracking[1] == pytest.approx([0, 1, 0, 0])
    assert np.linalg.det(state.world_from_tracking) == pytest.approx(1)


def test_the_actions_module_imports_no_gl_or_xr():
    code = "import sys, viewer.ui.actions; sys.exit(bool({'OpenGL', 'xr'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("binding", [item for item in BINDINGS if item.action and item.control], ids=str)
def test_a_button_gives_its_action_once_and_the_manual_pairs_it_with_its_key(binding):
    side = ("left", "right")[binding.hand]
    assert [item.actions for item in simulate_input(**{side: create_presses(1, **{binding.control: 1})})[1]] == [
        [binding.action],
        [],
        [],
    ]
    assert (
        f"| {side} {binding.button} | {binding.key} |".lower() in (ROOT / "docs/controls.md").read_text("utf-8").lower()
    )
