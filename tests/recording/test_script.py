import math
from dataclasses import replace
from itertools import islice
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recording.saved import limit_file_size
from viewer.core.errors import UserError
from viewer.core.frame import DESKTOP, HEADSET, Action, Frame, Hand, KeyboardMouseInput, ScriptFrame
from viewer.core.geometry import Size, create_look_pose, create_pose_matrix
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.recording.script import (
    MAX_SCRIPT_BYTES,
    ScriptWriter,
    apply_script_frame,
    play_script,
    read_script,
    resize_script,
)

OPTICS = HEADSETS["index"]
LINES = [
    '{"head": [0,1.5,0, 0,0,0,1], "right": {"pose": [0.2,1.3,-0.4, 0,0,0,1], "trigger": 0, "stick": [0,1]}}',
    '{"right": {"trigger": 1}, "left": {"x": true}, "wheel": -0.1, "click": [1, 0.5, 0.25]}',
    '{"time": 2, "right": {"pose": null}}',
    '{"right": null}',
]


@pytest.fixture
def parse_script(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "run.jsonl").write_bytes(text.encode(encoding))
        return read_script(tmp_path / "run.jsonl")

    return write_and_read


def create_display_frame(capabilities=DESKTOP, **fields):
    head = create_look_pose((1, 1.7, 2), 40, 10)
    return replace(Frame(7.0, head, OPTICS.compute_eyes(head), Size(8, 8), capabilities=capabilities), **fields)


def flatten_input(frame):
    """Returns all of a frame's input as a flat array."""
    values = [
        frame.time_s,
        *frame.head.flat,
        frame.keyboard_mouse.strength_change,
        frame.recentred,
        *(frame.keyboard_mouse.move_axes or ()),
    ]
    for hand in frame.hands:
        values += [*([-9] if hand.pose is None else hand.pose.flat), hand.trigger, hand.grip, hand.a, hand.b]
        values += hand.stick
        values += [-9] if hand.aim is None else hand.aim.flatten().tolist()
    return np.array([*values, *(frame.keyboard_mouse.click or ())], float)


def test_an_omitted_key_keeps_its_value_but_an_event_does_not_repeat(parse_script):
    first, second, third, fourth = parse_script("\n".join(LINES))
    assert first.hands[0] == Hand()
    assert second.head[1, 3] == 1.5
    assert second.hands[1].pose[:3, 3] == pytest.approx([0.2, 1.3, -0.4])
    assert (second.hands[0].a, second.keyboard_mouse.strength_change, second.keyboard_mouse.click) == (
        True,
        -0.1,
        (1, 0.5, 0.25),
    )
    assert (third.hands[1], third.keyboard_mouse.strength_change, third.keyboard_mouse.click) == (
        Hand(trigger=1, stick=(0, 1)),
        0,
        None,
    )
    assert fourth.hands == (Hand(a=True), Hand())


def test_lines_without_a_time_follow_at_90_hz(parse_script):
    assert [line.time_s for line in parse_script("\n".join(LINES))] == pytest.approx([0, 1 / 90, 2, 2 + 1 / 90])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_parse_identically(parse_script, encoding):
    windows = parse_script("\r\n" + "\r\n \t\r\n".join(LINES) + "\r\n\r\n", encoding)
    expected = parse_script("\n".join(LINES))
    assert [list(flatten_input(line)) for line in windows] == [list(flatten_input(line)) for line in expected]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('{"haed": [0,1,0,0,0,0,1]}', 'no key "haed". Did you mean "head"?'),
        ('{"right": {"Triger": 1}}', '"right" has no key "Triger". Did you mean "trigger"?'),
        ('{"left": {"a": true}}', "Its keys are pose, aim, trigger, grip, x, y, stick"),
        ('{"right": {"grip": 100}}', '"right.grip" must be a number from 0 to 1, not 100'),
        ('{"right": {"trigger": "1"}}', '"right.trigger" must be a number'),
        ('{"right": {"a": "false"}}', '"right.a" must be true or false'),
        ('{"left": {"stick": [0, NaN]}}', '"left.stick" must be [x, y]'),
        ('{"head": [0, 1.6, 0]}', '"head" must be seven numbers'),
        ('{"head": [0,1.6,0, 0,0,0,0]}', "unit quaternion"),
        ('{"head": [0,1.6,0, 0,90,0,1]}', "unit quaternion"),
        ('{"time": 0.5}', '"time" must be 1 or more'),
        ('{"click": [0.5, 0, 0]}', '"click" must be [eye, u, v]'),
        ('{"right": {"a": true}, "right": {"b": true}}', '"right" appears twice'),
        ('{"right": 1}', '"right" must be an object'),
        ("[{}]", "a frame must be an object"),
        ("{'time': 2}", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_an_error_names_its_file_line_and_key(parse_script, line, expected_message):
    with pytest.raises(UserError) as error:
        parse_script('{"time": 1}\n\n' + line)
    assert "run.jsonl, line 3: " in str(error.value)
    assert expected_message in str(error.value)


def test_curly_quotes_are_named_as_the_cause(parse_script):
    with pytest.raises(UserError, match=r"(?s)line 2.*left double quotation mark"):
        parse_script("{}\r\n{\u201ctime\u201d: 1}", "utf-16")


def test_missing_binary_and_oversized_files_are_rejected(tmp_path):
    path = tmp_path / "run.jsonl"
    with pytest.raises(UserError, match="cannot be read"):
        read_script(path)
    path.write_bytes(b"\x89PNG\r\n")
    with pytest.raises(UserError, match="not Unicode text"):
        read_script(path)
    with path.open("wb") as file:
        file.truncate(MAX_SCRIPT_BYTES + 1)
    with pytest.raises(UserError, match="300 MB"):
        read_script(path)


def test_an_empty_script_is_one_frame_of_a_standing_head(parse_script):
    [line] = resize_script(parse_script(""), None)
    assert line.head == pytest.approx(create_look_pose((0, 1.6, 0)))


def test_a_script_is_truncated_or_padded_with_its_last_line(parse_script):
    script = parse_script("\n".join(LINES[:2]))
    assert list(resize_script(script, None)) == script
    assert list(resize_script(script, 1)) == script[:1]
    last = next(islice(resize_script(script, 9 * 10**9), 900, None))
    assert (last.time_s, last.hands[1].trigger, last.keyboard_mouse.click) == (pytest.approx(10), 1, None)


def test_the_desktop_takes_a_scripts_head_and_a_headset_keeps_its_own():
    line = ScriptFrame(0.5, create_look_pose((0, 1, 0), -90), (Hand(), Hand(trigger=1)))
    desktop, headset = play_script(iter([create_display_frame(DESKTOP), create_display_frame(HEADSET)]), [line, line])
    for frame, head in [(desktop, line.head), (headset, create_display_frame().head)]:
        assert (frame.hands, frame.time_s) == (line.hands, 0.5)
        assert frame.head == pytest.approx(head)
        assert frame.eyes[1].pose == pytest.approx(OPTICS.compute_eyes(head)[1].pose)


def test_a_finished_script_takes_no_further_frame_from_the_display():
    frames = iter([create_display_frame()] * 3)
    assert len(list(play_script(frames, [ScriptFrame()] * 2))) == 2
    assert len(list(frames)) == 1


unit = st.floats(0, 1)
axis = st.floats(-1, 1)
quaternions = st.tuples(axis, axis, axis, axis).filter(lambda components: math.hypot(*components) > 0.1)
poses = st.builds(
    lambda position, rotation: create_pose_matrix([*position, *rotation]), st.tuples(axis, axis, axis), quaternions
)
optional_poses = st.none() | poses
hands = st.builds(Hand, optional_poses, unit, unit, st.booleans(), st.booleans(), st.tuples(axis, axis), optional_poses)
clicks = st.none() | st.tuples(st.integers(0, 1), unit, unit)
actions = st.lists(st.sampled_from(get_args(Action)), max_size=2).map(tuple)
keyboard_mouse_inputs = st.builds(KeyboardMouseInput, actions, st.none() | st.tuples(axis, axis), axis, clicks)
lines = st.builds(ScriptFrame, unit, poses, st.tuples(hands, hands), keyboard_mouse_inputs, st.booleans())


@given(st.lists(lines, min_size=1, max_size=4))
def test_a_saved_script_replays_the_same_input(tmp_path_factory, lines):
    path = tmp_path_factory.mktemp("saved") / "run.jsonl"
    frames = [apply_script_frame(line, create_display_frame()) for line in sorted(lines, key=lambda line: line.time_s)]
    with ScriptWriter(path) as writer:
        for frame in frames:
            writer.write_frame(frame)
    replay = OffscreenDisplay(OPTICS, Size(8, 8), read_script(path)).iter_frames()
    for original, replayed in zip(frames, replay, strict=True):
        assert flatten_input(replayed) == pytest.approx(flatten_input(original), abs=1e-7)
        assert replayed.keyboard_mouse.actions == original.keyboard_mouse.actions
        assert replayed.eyes[0].pose == pytest.approx(original.eyes[0].pose, abs=1e-7)


def test_an_existing_script_is_not_overwritten(parse_script, tmp_path):
    parse_script(LINES[0])
    with pytest.raises(UserError, match="already exists"):
        ScriptWriter(tmp_path / "run.jsonl")
    assert (tmp_path / "run.jsonl").read_text() == LINES[0]


def test_a_full_disk_raises_a_user_error_and_leaves_only_complete_lines(tmp_path):
    line_count = 0
    with ScriptWriter(tmp_path / "run.jsonl") as writer, pytest.raises(UserError, match="disk"), limit_file_size(999):
        while line_count < 100:
            writer.write_frame(create_display_frame())
            line_count += 1
    assert len(read_script(tmp_path / "run.jsonl")) == line_count > 0
