"""Input scripts: JSON Lines, one line per frame. docs/scripts.md has the format."""

import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from viewer.core.errors import UserError, format_key_suggestion
from viewer.core.frame import SCRIPT_HZ, Action, BrushMode, EyeUv, Frame, Hand, KeyboardMouseInput, ScriptFrame
from viewer.core.geometry import Matrix, create_pose_matrix, decompose_pose
from viewer.core.resource_scope import ResourceScope
from viewer.io.text_files import describe_typographic_character, read_text_file
from viewer.recording.saving import AppendOnlyFile

MAX_SCRIPT_BYTES = 300_000_000  # about an hour and a half of a headset and two controllers at 90 Hz
_MAX_MAGNITUDE = 1e6  # in metres or seconds

_FRAME_KEYS = (
    "time",
    "head",
    "left",
    "right",
    "actions",
    "walk",
    "wheel",
    "click",
    "cursor",
    "drag",
    "recentred",
    "put_down",
    "reload",
)
_PASSTHROUGH_ACTIONS = ("reload", "accept", "decline")  # keys that work while a script plays
_BUTTONS = {"left": ("x", "y"), "right": ("a", "b")}


def apply_script_frame(line: ScriptFrame, frame: Frame) -> Frame:
    """Returns `frame` with the input of `line`.

    A headset keeps its own head pose, since any other causes motion sickness. `_PASSTHROUGH_ACTIONS` and dropped files
    are kept too.
    """
    if not frame.capabilities.is_head_mounted:
        script_from_display = line.head @ np.linalg.inv(frame.head)
        frame = replace(
            frame,
            head=line.head,
            eyes=(frame.eyes[0].transform_by(script_from_display), frame.eyes[1].transform_by(script_from_display)),
        )
    actions = (
        *line.keyboard_mouse.actions,
        *(action for action in frame.keyboard_mouse.actions if action in _PASSTHROUGH_ACTIONS),
    )
    keyboard_mouse = replace(line.keyboard_mouse, actions=actions, dropped_paths=frame.keyboard_mouse.dropped_paths)
    recentred = line.recentred or frame.recentred
    return replace(
        frame,
        time_s=line.time_s,
        hands=line.hands,
        keyboard_mouse=keyboard_mouse,
        recentred=recentred,
        headset_removed=line.headset_removed,
    )


def play_script(frames: Iterator[Frame], script: Iterable[ScriptFrame]) -> Iterator[Frame]:
    """Applies one script line to each display frame, so that no press is skipped, until either sequence ends."""
    # The script comes first in the zip: a frame taken from a display must be presented.
    return (apply_script_frame(line, frame) for line, frame in zip(script, frames, strict=False))


def resize_script(script: Sequence[ScriptFrame], frame_count: int | None) -> Iterator[ScriptFrame]:
    """Truncates `script` to `frame_count`, or pads it by holding its last line. None keeps its length, at least 1."""
    *_, last = lines = script or [ScriptFrame()]
    padding = (ScriptFrame(last.time_s + step / SCRIPT_HZ, last.head, last.hands) for step in itertools.count(1))
    return itertools.islice(itertools.chain(lines, padding), frame_count or len(lines))


class ScriptWriter(ResourceScope):
    """Saves a run's input as a script."""

    def __init__(self, path: Path) -> None:
        self._file = self.own(AppendOnlyFile(Path(path)))
        self._hands = {side: _serialise_hand(side, Hand()) for side in _BUTTONS}

    def write_frame(self, frame: Frame) -> None:
        line: dict[str, object] = {"time": frame.time_s, "head": _serialise_pose(frame.head)}
        for side, hand in zip(_BUTTONS, frame.hands, strict=True):
            previous_fields = self._hands[side]
            self._hands[side] = _serialise_hand(side, hand)
            if changes := {key: value for key, value in self._hands[side].items() if value != previous_fields[key]}:
                line[side] = changes
        keyboard_mouse = frame.keyboard_mouse
        events: dict[str, object] = {
            "actions": keyboard_mouse.actions,
            "walk": keyboard_mouse.move_axes,
            "wheel": keyboard_mouse.strength_change,
            "click": keyboard_mouse.click,
            "cursor": keyboard_mouse.cursor,
            "drag": keyboard_mouse.drag,
            "recentred": frame.recentred,
            "put_down": frame.headset_removed,
        }
        line |= {key: value for key, value in events.items() if value}
        self._file.append_chunk(json.dumps(line).encode() + b"\n")


def _serialise_pose(pose: Matrix) -> list[float]:
    return [round(value, 8) for value in decompose_pose(pose)]


def _serialise_hand(side: str, hand: Hand) -> dict[str, object]:
    primary_button, secondary_button = _BUTTONS[side]
    return {
        "pose": None if hand.pose is None else _serialise_pose(hand.pose),
        "aim": None if hand.aim is None else _serialise_pose(hand.aim),
        # A driver's rounding can exceed the range that `read_script` accepts.
        "trigger": min(max(hand.trigger, 0), 1),
        "grip": min(max(hand.grip, 0), 1),
        primary_button: bool(hand.a),
        secondary_button: bool(hand.b),
        "stick": [min(max(axis, -1), 1) for axis in hand.stick],
    }


def read_script(path: Path) -> list[ScriptFrame]:
    """Returns the script's frames. Raises a UserError that names the line and key of any invalid value."""
    try:
        if Path(path).stat().st_size > MAX_SCRIPT_BYTES:
            raise UserError(f"{path} is over {MAX_SCRIPT_BYTES // 10**6} MB, the limit for a script. Split it.")
        text = read_text_file(Path(path))
    except OSError as error:
        raise UserError(f"The script {path} cannot be read: {error.strerror}. Check its path.") from error
    decoder = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys, parse_int=float)
    script: list[ScriptFrame] = []
    for line_number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                script.append(_parse_frame(decoder.decode(line), script[-1] if script else None))
        except (json.JSONDecodeError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, ValueError) else "nested too deeply"
            fix_hint = (
                describe_typographic_character(line)
                or 'Write each frame on one line, such as {"right": {"trigger": 1}}.'
            )
            raise UserError(f"{path}, line {line_number}: not JSON ({cause}).\n{fix_hint}") from None
        except ValueError as error:
            raise UserError(f"{path}, line {line_number}: {error}") from None
    return script


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f'"{key}" appears twice. Keep one.')
        fields[key] = value
    return fields


def _parse_frame(line: Any, previous: ScriptFrame | None) -> ScriptFrame:
    _check_keys(line, _FRAME_KEYS, "a frame")
    last = previous or ScriptFrame()
    time_s = last.time_s + 1 / SCRIPT_HZ if previous else 0.0
    if "time" in line:
        time_s = _parse_number("time", line["time"], 0, _MAX_MAGNITUDE)
        if time_s < last.time_s:
            raise _create_value_error("time", time_s, f"{last.time_s:g} or more, the previous frame's time")
    return ScriptFrame(
        time_s,
        _parse_pose("head", line["head"]) if "head" in line else last.head,
        (_parse_hand("left", line, last.hands[0]), _parse_hand("right", line, last.hands[1])),
        _parse_keyboard_mouse(line),
        _parse_bool("recentred", line.get("recentred", False)),
        _parse_bool("put_down", line.get("put_down", False)),
    )


def _parse_keyboard_mouse(line: dict[str, Any]) -> KeyboardMouseInput:
    actions = line.get("actions", [])
    if not isinstance(actions, list) or any(action not in get_args(Action) for action in actions):
        raise _create_value_error("actions", actions, f"a list of some of {', '.join(get_args(Action))}")
    if line.get("drag") not in (None, *get_args(BrushMode)):
        raise _create_value_error("drag", line["drag"], '"paint" or "erase"')
    return KeyboardMouseInput(
        (*actions, "reload") if _parse_bool("reload", line.get("reload", False)) else tuple(actions),
        _parse_stick("walk", line["walk"]) if "walk" in line else None,
        _parse_number("wheel", line.get("wheel", 0.0), -_MAX_MAGNITUDE, _MAX_MAGNITUDE),
        _parse_eye_uv("click", line.get("click")),
        cursor=_parse_eye_uv("cursor", line.get("cursor")),
        drag=line.get("drag"),
    )


def _parse_stick(name: str, value: Any) -> tuple[float, float]:
    x, y = _parse_numbers(name, value, 2, 1, "[x, y], each from -1 to 1")
    return x, y


def _parse_hand(side: str, line: dict[str, Any], last: Hand) -> Hand:
    if side not in line:
        return last
    if (fields := line[side]) is None:
        return Hand()
    primary_button, secondary_button = _BUTTONS[side]
    _check_keys(fields, ("pose", "aim", "trigger", "grip", primary_button, secondary_button, "stick"), f'"{side}"')
    changes: dict[str, Any] = {}
    for key, value in fields.items():
        name = f"{side}.{key}"
        if key in ("pose", "aim"):
            changes[key] = None if value is None else _parse_pose(name, value)
        elif key == "stick":
            changes[key] = _parse_stick(name, value)
        elif key in ("trigger", "grip"):
            changes[key] = _parse_number(name, float(value) if isinstance(value, bool) else value, 0, 1)
        else:
            changes["a" if key == primary_button else "b"] = _parse_bool(name, value)
    return replace(last, **changes)


def _check_keys(fields: Any, valid_keys: Collection[str], description: str) -> None:
    if not isinstance(fields, dict):
        raise ValueError(f"{description} must be an object in braces, not {_format_value(fields)}.")
    for key in fields:
        if key not in valid_keys:
            raise ValueError(f"{description} has no key {_format_value(key)}. {format_key_suggestion(key, valid_keys)}")


def _parse_pose(name: str, value: Any) -> Matrix:
    values = _parse_numbers(name, value, 7, _MAX_MAGNITUDE, "seven numbers, [x, y, z, qx, qy, qz, qw]")
    # Rounded quaternions are accepted. One far from unit length is probably Euler angles or a typo.
    if not 0.5 <= math.hypot(*values[3:]) <= 2:
        raise _create_value_error(name, value, "a pose that ends in a unit quaternion (0, 0, 0, 1 for no rotation)")
    return create_pose_matrix(values)


def _parse_eye_uv(name: str, value: Any) -> EyeUv | None:
    if value is None:
        return None
    expected = "[eye, u, v], with eye 0 or 1 and u and v from 0 to 1"
    eye, u, v = _parse_numbers(name, value, 3, 1, expected)
    if eye not in (0, 1) or min(u, v) < 0:
        raise _create_value_error(name, value, expected)
    return int(eye), u, v


def _parse_numbers(name: str, value: Any, count: int, limit: float, expected: str) -> list[float]:
    if (
        isinstance(value, list)
        and len(value) == count
        and all(type(element) is float and abs(element) <= limit for element in value)
    ):
        return value
    raise _create_value_error(name, value, expected)


def _parse_number(name: str, value: Any, low: float, high: float) -> float:
    if type(value) is float and low <= value <= high:
        return value
    raise _create_value_error(name, value, f"a number from {low:,.0f} to {high:,.0f}")


def _parse_bool(name: str, value: Any) -> bool:
    if value in (0, 1):
        return bool(value)
    raise _create_value_error(name, value, "true or false")


def _create_value_error(name: str, value: Any, expected: str) -> ValueError:
    return ValueError(f'"{name}" must be {expected}, not {_format_value(value)}.')


def _format_value(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else text[:77] + "..."
