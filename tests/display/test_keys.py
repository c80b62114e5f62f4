from dataclasses import replace

import glfw
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewer.core.frame import Frame, Hand, KeyboardMouseInput, State
from viewer.core.geometry import Size, create_look_pose
from viewer.display.keys import InputCollector
from viewer.display.optics import HEADSETS
from viewer.display.placement import compute_eye_viewport, map_cursor_to_eye
from viewer.ui import actions

HEAD = create_look_pose((0, 1.6, 0))
FRAME = Frame(0.0, HEAD, HEADSETS["quest3"].compute_eyes(HEAD), Size(100, 100), (Hand(HEAD), Hand(HEAD)))
SIZES = st.builds(Size, st.integers(64, 4000), st.integers(64, 4000))


def tap_key(collector, key, modifiers=0):
    collector.on_key(key, glfw.PRESS, modifiers)
    collector.on_key(key, glfw.REPEAT, modifiers)
    collector.on_key(key, glfw.RELEASE, modifiers)


@given(st.lists(st.sampled_from([glfw.KEY_SPACE, glfw.KEY_BACKSPACE, glfw.KEY_TAB, "frame"])))
def test_every_tap_counts_once_however_taps_and_frames_interleave(events):
    collector = InputCollector()
    state = State()
    for event in [*events, *["frame"] * 2 * len(events)]:
        if event == "frame":
            frame = replace(FRAME, keyboard_mouse=collector.take_input(FRAME.eye_size))
            state = actions.apply_commands(state, actions.InputMapper().read_commands(frame), frame, [True] * 1000)
        else:
            tap_key(collector, event)
    assert state.style_index == (events.count(glfw.KEY_SPACE) - events.count(glfw.KEY_BACKSPACE)) % 1000
    assert state.enabled == (events.count(glfw.KEY_TAB) % 2 == 0)


def test_alt_tab_leaves_the_style_on():
    collector = InputCollector()
    tap_key(collector, glfw.KEY_TAB, glfw.MOD_ALT)
    assert collector.take_input(FRAME.eye_size) == KeyboardMouseInput()


def test_a_tapped_movement_key_acts_for_one_frame_and_diagonals_are_normalised():
    collector = InputCollector()
    collector.on_key(glfw.KEY_W, glfw.PRESS, 0)
    tap_key(collector, glfw.KEY_A)
    assert collector.take_input(FRAME.eye_size).move_axes == pytest.approx((-(0.5**0.5), 0.5**0.5))
    assert collector.take_input(FRAME.eye_size).move_axes == (0, 1)


@given(SIZES, st.sampled_from([optics.eye_size for optics in HEADSETS.values()]), st.integers(0, 1))
def test_an_eye_viewport_fits_any_window_and_its_corner_maps_to_the_eye_corner(window_size, eye_size, eye_index):
    left, bottom, viewport_size = compute_eye_viewport(window_size, eye_size, eye_index)
    assert (
        left >= 0
        and left + viewport_size.width <= window_size.width
        and 0 <= bottom <= window_size.height - viewport_size.height
    )
    top = window_size.height - bottom - viewport_size.height
    assert map_cursor_to_eye(window_size, eye_size, left, top) == pytest.approx((eye_index, 0, 1), abs=0.02)
    assert map_cursor_to_eye(window_size, eye_size, left, top - 1) is None
