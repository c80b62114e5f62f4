"""Maps buttons to named actions, and actions to state. Uses no GL, XR or wall clock, so scripts replay exactly."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from viewer.core.frame import LEFT, RIGHT, SCRIPT_HZ, STYLE_TRANSITION_S, Action, BrushMode, Frame, Hand, State, Target
from viewer.core.geometry import Matrix, Ray, compute_heading_deg, create_look_pose
from viewer.scene.correction import PlacementEdit
from viewer.scene.hand import get_pointing_ray
from viewer.ui.bindings import PROMPT_BINDINGS, get_hand_bindings

# Hysteresis: with one threshold, a finger resting near it would fire on every frame.
PRESS_THRESHOLD = 0.7
RELEASE_THRESHOLD = 0.4
DEAD_ZONE = 0.2  # a worn stick rests this far from its centre
WALK_M_PER_S = 1.4
SNAP_TURN_DEG = 30.0
STRENGTH_PER_S = 1.0
# A longer gap between frames is a pause, as when the headset was off, and a held stick must not act for all of it.
MAX_FRAME_GAP_S = 1.0
# Trigger and grip form a fist if the second exceeds this level when the first is pressed, and follows within this time.
FIST_START_THRESHOLD = 0.05
FIST_WINDOW_S = 0.4
STABILISER_OFF_S = 10.0  # how long a controller button disables the stabiliser
BRUSH_RADIUS_RANGE_DEG = (1.0, 20.0)
_BRUSH_GROWTH = 6.0  # the radius is multiplied by this per unit of adjustment

_NEXT_TARGET: dict[Target, Target] = {"all": "marked", "marked": "touched", "touched": "all", "brush": "all"}
_BUTTON_ACTIONS = [
    {
        (hand, binding.control): binding.action
        for hand in (LEFT, RIGHT)
        for binding in get_hand_bindings(hand, is_brush_active)
        if binding.action
    }
    for is_brush_active in (False, True)
]
_PROMPT_ACTIONS = {binding.control: binding.action for binding in PROMPT_BINDINGS if binding.action}
_BRUSH_MODES: dict[str, BrushMode] = {"b": "erase", "a": "paint"}
_CLICK_BUTTONS = frozenset(("trigger", "a"))
_FIST_BUTTONS = frozenset(("trigger", "grip"))
_TURN_ACTIONS: tuple[Action, Action] = "left", "right"


class ButtonLatch(NamedTuple):
    """The buttons that one controller holds down."""

    held: frozenset[str] = frozenset()
    held_when_tracked: frozenset[str] = frozenset()
    is_tracked: bool = False  # at the controller's last non-empty report


class FrameCommands(NamedTuple):
    """The user's commands for one frame, from all input devices."""

    actions: list[Action]
    walk: tuple[float, float]
    stick_adjustment: float  # rate of change of the strength or the brush radius, from -1 to 1
    haptic_hands: list[int]  # the hands that receive a haptic pulse
    has_view_jumped: bool  # the view changes abruptly, by a snap turn or a recentre
    state_changes: dict[str, Any]  # new values of `State` fields, by field name
    tool: BrushMode | None = None  # None unless the brush is painting or erasing
    is_menu_click: bool = False  # a click on the menu began in this frame
    is_menu_held: bool = False  # a click that began on the menu is still held
    ray: Ray | None = None  # the pointer, in tracking space
    scene_index: int | None = None  # of a scene to open
    placement_edit: PlacementEdit | None = None
    resets_session: bool = False  # the headset was removed in tour mode


def get_pointer_ray(frame: Frame) -> Ray | None:
    """Returns the mouse's or the right hand's ray in tracking space. In a headset, an idle mouse is ignored."""
    keyboard_mouse = frame.keyboard_mouse
    if eye_uv := keyboard_mouse.click or (
        keyboard_mouse.cursor if keyboard_mouse.drag or not frame.capabilities.is_head_mounted else None
    ):
        return frame.eyes[eye_uv[0]].compute_ray(*eye_uv[1:])
    return None if frame.capabilities.is_desktop else get_pointing_ray(frame.hands[RIGHT])


class InputMapper:
    def __init__(self, stabilise_by_default: bool = True) -> None:
        """With `stabilise_by_default`, a controller disables the stabiliser only for STABILISER_OFF_S."""
        self._latches = [ButtonLatch(), ButtonLatch()]
        self._stabilise_by_default = stabilise_by_default
        # The buttons held on the right hand and the mouse, by where the pointer was when they were pressed.
        self._held_on_menu = frozenset[str]()
        self._held_off_menu = frozenset[str]()
        self._fist_start_s = -math.inf

    def read_commands(
        self, frame: Frame, is_brush_active: bool = False, is_pointer_on_menu: bool = False, is_prompting: bool = False
    ) -> FrameCommands:
        keyboard_mouse = frame.keyboard_mouse
        bindings = _BUTTON_ACTIONS[is_brush_active]
        state_changes = dict[str, Any]()
        actions = list(keyboard_mouse.actions)
        haptic_hands = []
        for hand in (LEFT, RIGHT):
            self._latches[hand], pressed = _detect_presses(self._latches[hand], frame.hands[hand])
            if hand == RIGHT:
                clicks = (
                    (pressed & _CLICK_BUTTONS).union(["mouse"] if keyboard_mouse.click else [])
                    if is_pointer_on_menu
                    else frozenset()
                )
                pressed -= clicks
                if is_prompting and (answers := pressed.intersection(_PROMPT_ACTIONS)):
                    actions += [_PROMPT_ACTIONS[name] for name in answers]
                    haptic_hands.append(hand)
                    pressed -= answers
                self._update_held_buttons(frame, pressed, clicks)
            if bound_actions := [bindings[hand, name] for name in pressed if (hand, name) in bindings]:
                haptic_hands.append(hand)
            actions += bound_actions + [turn for turn in _TURN_ACTIONS if turn in pressed and hand == RIGHT]
        if "stabiliser" in actions:
            is_temporary = self._stabilise_by_default and "stabiliser" not in keyboard_mouse.actions
            state_changes["stabiliser_resume_s"] = frame.time_s + STABILISER_OFF_S if is_temporary else math.inf
        if self._detect_fist(frame, pressed):
            state_changes["enabled"] = True
        stick_x, stick_y = frame.hands[RIGHT].stick
        stick_adjustment = (
            math.copysign(_apply_dead_zone(abs(stick_y)), stick_y) if abs(stick_y) >= abs(stick_x) else 0.0
        )
        has_view_jumped = frame.recentred or any(action in actions for action in (*_TURN_ACTIONS, "home"))
        tool = next((tool for name, tool in _BRUSH_MODES.items() if name in self._held_off_menu), None)
        if "mouse" not in self._held_on_menu:
            tool = keyboard_mouse.drag or ("paint" if keyboard_mouse.click else tool)
        return FrameCommands(
            actions=actions,
            walk=keyboard_mouse.move_axes or frame.hands[LEFT].stick,
            stick_adjustment=stick_adjustment,
            haptic_hands=haptic_hands,
            has_view_jumped=has_view_jumped,
            state_changes=state_changes,
            tool=tool if is_brush_active else None,
            is_menu_click=bool(clicks),
            is_menu_held=bool(self._held_on_menu),
        )

    def _update_held_buttons(self, frame: Frame, pressed: frozenset[str], clicks: frozenset[str]) -> None:
        held = self._latches[RIGHT].held
        self._held_off_menu = self._held_off_menu & held | pressed
        self._held_on_menu = self._held_on_menu & held.union(["mouse"] if frame.keyboard_mouse.drag else []) | clicks

    def _detect_fist(self, frame: Frame, pressed: frozenset[str]) -> bool:
        hand = frame.hands[RIGHT]
        held_fist_buttons = self._held_off_menu & _FIST_BUTTONS
        if (
            pressed & _FIST_BUTTONS
            and held_fist_buttons <= pressed
            and min(hand.trigger, hand.grip) > FIST_START_THRESHOLD
        ):
            self._fist_start_s = frame.time_s
        return (
            bool(pressed & _FIST_BUTTONS)
            and held_fist_buttons == _FIST_BUTTONS
            and frame.time_s - self._fist_start_s <= FIST_WINDOW_S
        )


def apply_commands(state: State, commands: FrameCommands, frame: Frame, is_style_usable: Sequence[bool]) -> State:
    """Returns the next state. `is_style_usable` has one flag per style, and at least one must be true."""
    actions = commands.actions
    gap_s = math.inf if state.time_s is None else frame.time_s - state.time_s
    delta_s = gap_s if gap_s <= MAX_FRAME_GAP_S else 1 / SCRIPT_HZ

    style_offset = actions.count("next") - actions.count("previous")
    style_index = (commands.state_changes.get("style_index", state.style_index) + style_offset) % len(is_style_usable)
    while not is_style_usable[style_index]:
        style_index = (style_index + (-1 if style_offset < 0 else 1)) % len(is_style_usable)

    target = _NEXT_TARGET[state.target] if "target" in actions else state.target
    if "brush" in actions:
        target = "all" if target == "brush" else "brush"

    if "stabiliser" in actions:
        is_stabilised = not state.stabilised
    else:
        is_stabilised = state.stabilised or frame.time_s >= state.stabiliser_resume_s

    adjustment = frame.keyboard_mouse.strength_change + commands.stick_adjustment * STRENGTH_PER_S * delta_s
    strength = state.strength
    radius_deg = state.brush_radius_deg
    if state.target == "brush":
        radius_deg *= _BRUSH_GROWTH ** min(adjustment, 9)
    else:
        strength += adjustment

    world_from_tracking = np.eye(4) if "home" in actions else state.world_from_tracking
    left_deg = (actions.count("left") - actions.count("right")) * SNAP_TURN_DEG
    world_from_tracking = _apply_snap_turn(world_from_tracking, frame.head, left_deg)

    changes: dict[str, Any] = {
        "enabled": state.enabled != ("toggle" in actions) or bool(commands.tool),
        "stabilised": is_stabilised,
        "target": target,
        "strength": min(max(strength, 0.0), 1.0),
        "brush_radius_deg": min(max(radius_deg, BRUSH_RADIUS_RANGE_DEG[0]), BRUSH_RADIUS_RANGE_DEG[1]),
        "world_from_tracking": _apply_walk(world_from_tracking, frame.head, commands.walk, delta_s),
    }
    changes |= {**commands.state_changes, "style_index": style_index, "time_s": frame.time_s}
    next_state = replace(state, **changes)
    is_in_transition = next_state.transition and frame.time_s < next_state.transition.start_s + STYLE_TRANSITION_S
    if is_in_transition and (next_state.style_index, next_state.target) == (state.style_index, state.target):
        return next_state
    return replace(next_state, transition=None)


def _detect_presses(latch: ButtonLatch, hand: Hand) -> tuple[ButtonLatch, frozenset[str]]:
    """Returns the new latch and the buttons pressed in this frame. A stick's left and right count as buttons."""
    stick_x, stick_y = hand.stick
    levels = {"trigger": hand.trigger, "grip": hand.grip, "a": hand.a, "b": hand.b, "left": -stick_x, "right": stick_x}
    is_tracked = hand.pose is not None
    # A disconnected controller reports all zeros. That is not a release: it may reconnect with a button held.
    if latch.is_tracked and not is_tracked and not any(levels.values()):
        return latch, frozenset()
    previously_held = latch.held | latch.held_when_tracked if is_tracked else latch.held
    pressed = frozenset(name for name, level in levels.items() if level > PRESS_THRESHOLD) - previously_held
    if abs(stick_y) >= abs(stick_x):
        pressed -= {"left", "right"}
    held = pressed.union(name for name in previously_held if levels[name] >= RELEASE_THRESHOLD)
    return ButtonLatch(held, held if is_tracked else latch.held_when_tracked, is_tracked), pressed


def _apply_dead_zone(deflection: float) -> float:
    """Maps `deflection` to 0 at the edge of the dead zone and 1 at full deflection, so motion starts smoothly."""
    return min(max((deflection - DEAD_ZONE) / (1 - DEAD_ZONE), 0.0), 1.0)


def _apply_snap_turn(world_from_tracking: Matrix, head: Matrix, left_deg: float) -> Matrix:
    """Returns `world_from_tracking` rotated left by `left_deg` about the vertical axis through the head."""
    if not left_deg:
        return world_from_tracking
    position = head[:3, 3]
    return world_from_tracking @ create_look_pose(position.tolist(), left_deg) @ create_look_pose((-position).tolist())


def _apply_walk(world_from_tracking: Matrix, head: Matrix, stick: tuple[float, float], delta_s: float) -> Matrix:
    """Returns `world_from_tracking` translated horizontally. The stick's +Y is the head's heading."""
    deflection = math.hypot(*stick)
    if deflection <= DEAD_ZONE:
        return world_from_tracking
    scale_m = _apply_dead_zone(deflection) * WALK_M_PER_S * delta_s / deflection
    heading_pose = create_look_pose((0, 0, 0), compute_heading_deg(world_from_tracking @ head))
    moved = world_from_tracking.copy()
    moved[:, 3] += heading_pose @ (stick[0] * scale_m, 0, -stick[1] * scale_m, 0)
    return moved
