"""Keyboard and mouse input, collected on the event thread and consumed on the render thread."""

import math
import threading
from collections import deque

import glfw

from viewer.core.frame import Action, BrushMode, EyeUv, KeyboardMouseInput
from viewer.core.geometry import Size
from viewer.display.placement import map_cursor_through_crop, map_cursor_to_eye
from viewer.display.spectator_camera import Crop
from viewer.ui.bindings import BINDINGS, BRUSH_BINDINGS, PROMPT_BINDINGS

_ACTION_BY_KEY = {
    getattr(glfw, f"KEY_{binding.key.upper()}"): binding.action
    for binding in (*BINDINGS, *BRUSH_BINDINGS, *PROMPT_BINDINGS)
    if binding.action
}
_MOVE_AXES_BY_KEY = {glfw.KEY_W: (0, 1), glfw.KEY_A: (-1, 0), glfw.KEY_S: (0, -1), glfw.KEY_D: (1, 0)}
_SHORTCUT_MODIFIERS = glfw.MOD_ALT | glfw.MOD_CONTROL | glfw.MOD_SUPER  # system shortcuts such as Alt-Tab are ignored

_STRENGTH_PER_NOTCH = 0.1
_DEGREES_PER_PIXEL = 0.2
_MAX_PITCH_DEG = 89.0


class InputCollector:
    """Queues key presses and delivers one per frame, in order, so that none is lost at a low frame rate."""

    def __init__(self) -> None:
        self.yaw_deg = self.pitch_deg = 0.0
        self._lock = threading.Lock()
        self._pending_actions: deque[Action] = deque()
        self._pending_clicks: deque[tuple[Size, float, float]] = deque()
        self._drag_mode: BrushMode | None = None
        self._hovered_window_size: Size | None = None  # None while the cursor is outside the window
        self._held_keys: set[int] = set()
        self._pressed_keys: set[int] = set()  # movement keys pressed since the last frame, even if already released
        self._dropped_paths: list[str] = []
        self._wheel_notches = 0.0
        self._cursor = (0.0, 0.0)
        self._is_rotating = False
        self._click_mode: BrushMode = "paint"

    def on_key(self, key: int, action: int, modifiers: int) -> None:
        with self._lock:
            if action == glfw.RELEASE:
                self._held_keys.discard(key)
            elif action == glfw.PRESS and key == glfw.KEY_Z and modifiers & glfw.MOD_CONTROL:
                self._pending_actions.append("undo")
            elif action == glfw.PRESS and not modifiers & _SHORTCUT_MODIFIERS:
                if key in _MOVE_AXES_BY_KEY:
                    self._held_keys.add(key)
                    self._pressed_keys.add(key)
                elif key in _ACTION_BY_KEY:
                    self._pending_actions.append(_ACTION_BY_KEY[key])

    def on_button(self, button: int, action: int, window_size: Size, modifiers: int = 0) -> None:
        if button == glfw.MOUSE_BUTTON_RIGHT:
            self._is_rotating = action == glfw.PRESS
        elif button == glfw.MOUSE_BUTTON_LEFT:
            with self._lock:
                self._drag_mode = None if action != glfw.PRESS else "erase" if modifiers & glfw.MOD_SHIFT else "paint"
                if self._drag_mode:
                    self._pending_clicks.append((window_size, *self._cursor))
                    self._click_mode = self._drag_mode

    def on_leave(self) -> None:
        self._hovered_window_size = None

    def on_cursor(self, x: float, y: float, window_size: Size | None = None) -> None:
        self._hovered_window_size = window_size
        if self._is_rotating:
            self.yaw_deg -= (x - self._cursor[0]) * _DEGREES_PER_PIXEL
            pitch_deg = self.pitch_deg - (y - self._cursor[1]) * _DEGREES_PER_PIXEL
            self.pitch_deg = min(max(pitch_deg, -_MAX_PITCH_DEG), _MAX_PITCH_DEG)
        self._cursor = (x, y)

    def on_wheel(self, notches: float) -> None:
        with self._lock:
            self._wheel_notches += notches

    def on_drop(self, paths: list[str]) -> None:
        with self._lock:
            self._dropped_paths += paths

    def discard_input(self) -> None:
        """Discards input that arrived while no frames were displayed."""
        with self._lock:
            self._pending_actions.clear()
            self._pending_clicks.clear()
            self._pressed_keys.clear()
            self._wheel_notches = 0.0

    def take_input(self, eye_size: Size, crop: Crop | None = None) -> KeyboardMouseInput:
        """Consumes one frame's input. `crop` is what the window displays, or None if it displays both eyes."""

        def map_cursor(window_size: Size, x: float, y: float) -> EyeUv | None:
            return (
                map_cursor_through_crop(window_size, crop, x, y)
                if crop
                else map_cursor_to_eye(window_size, eye_size, x, y)
            )

        with self._lock:
            actions = (self._pending_actions.popleft(),) if self._pending_actions else ()
            click = self._pending_clicks.popleft() if self._pending_clicks else None
            drag_mode = self._click_mode if click else self._drag_mode
            window_size = self._hovered_window_size
            move_keys = self._held_keys | self._pressed_keys
            notches = self._wheel_notches
            dropped_paths = tuple(self._dropped_paths)
            self._dropped_paths = []
            self._pressed_keys = set()
            self._wheel_notches = 0.0
        x, y = (sum(_MOVE_AXES_BY_KEY[key][axis] for key in move_keys) for axis in (0, 1))
        move_axes = (x / length, y / length) if (length := math.hypot(x, y)) else None
        cursor = window_size and map_cursor(window_size, *self._cursor)
        return KeyboardMouseInput(
            actions,
            move_axes,
            notches * _STRENGTH_PER_NOTCH,
            click and map_cursor(*click),
            dropped_paths,
            cursor,
            drag_mode,
        )
