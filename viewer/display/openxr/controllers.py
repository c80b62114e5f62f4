"""OpenXR actions, their bindings for each interaction profile, and haptics."""

import ctypes
import logging
import math
import os

import xr
from xr import raw_functions as raw

from viewer.core.errors import UserError
from viewer.core.frame import Hand
from viewer.display.openxr.results import check_result, get_error_name
from viewer.display.openxr.tracking import Tracking
from viewer.ui.bindings import get_hand_bindings

log = logging.getLogger(__name__)

_HAND_PATHS = ("/user/hand/left", "/user/hand/right")
_ACTION_TYPES = {
    **dict.fromkeys(("pose", "aim"), xr.ActionType.POSE_INPUT),
    "haptic": xr.ActionType.VIBRATION_OUTPUT,
    **dict.fromkeys(("trigger", "grip"), xr.ActionType.FLOAT_INPUT),
    **dict.fromkeys(("a", "b", "pad_click"), xr.ActionType.BOOLEAN_INPUT),
    **dict.fromkeys(("stick", "pad"), xr.ActionType.VECTOR2F_INPUT),
}
# Shown in the runtime's rebinding UI, along with the bindings' own labels.
_LABELS = {
    "pose": "Pose",
    "aim": "Aim pose",
    "haptic": "Vibration",
    "pad": "Trackpad position",
    "pad_click": "Trackpad press",
}
_ANALOGUE_INPUTS = {"trigger": "trigger/value", "grip": "squeeze/value", "stick": "thumbstick"}
# Paths below /input/, as (left, right) where the hands differ. One unsupported path invalidates a whole profile.
PROFILES: dict[str, dict[str, str | tuple[str, str]]] = {
    "oculus/touch_controller": {**_ANALOGUE_INPUTS, "a": ("x/click", "a/click"), "b": ("y/click", "b/click")},
    "valve/index_controller": {**_ANALOGUE_INPUTS, "a": "a/click", "b": "b/click"},
    "htc/vive_controller": {
        "trigger": "trigger/value",
        "grip": "squeeze/click",
        "a": "menu/click",
        "pad": "trackpad",
        "pad_click": "trackpad/click",
    },
    "khr/simple_controller": {"trigger": "select/click", "grip": "menu/click"},
}
_PAD_CENTRE_RADIUS = 0.4
_TRIGGER_RELEASE_THRESHOLD = 0.2


def get_enabled_profiles() -> list[str]:
    """Returns the interaction profiles named in STYLEVR_CONTROLLERS, or all of them if it is unset."""
    names = os.environ.get("STYLEVR_CONTROLLERS", "").replace(",", " ").split()
    if unknown_names := [name for name in names if name not in PROFILES]:
        raise UserError(
            f"STYLEVR_CONTROLLERS contains the unknown profile {unknown_names[0]}.\nUse {', '.join(PROFILES)}."
        )
    return names or list(PROFILES)


class Controllers:
    """The actions are destroyed with the instance, and the action spaces with the session."""

    def __init__(self, instance: xr.Instance, session: xr.Session) -> None:
        self._instance = instance
        self._session = session
        self._hand_paths = [xr.string_to_path(instance, side) for side in _HAND_PATHS]
        action_set = xr.create_action_set(instance, xr.ActionSetCreateInfo("viewer", "Viewer"))
        actions: list[dict[str, xr.Action]] = [{}, {}]
        for hand_index, side in enumerate(("left", "right")):
            labels = _LABELS | {binding.control: binding.label for binding in get_hand_bindings(hand_index)}
            for name, label in labels.items():
                info = xr.ActionCreateInfo(
                    f"{side}_{name}", _ACTION_TYPES[name], localized_action_name=f"{label} ({side})"
                )
                actions[hand_index][name] = xr.create_action(action_set, info)
        for profile in get_enabled_profiles():
            self._suggest_bindings(profile, actions)
        xr.attach_session_action_sets(session, xr.SessionActionSetsAttachInfo(action_sets=[action_set]))
        self._grip_spaces = [
            xr.create_action_space(session, xr.ActionSpaceCreateInfo(hand_actions["pose"])) for hand_actions in actions
        ]
        self._aim_spaces = [
            xr.create_action_space(session, xr.ActionSpaceCreateInfo(hand_actions["aim"])) for hand_actions in actions
        ]
        self._queries = [
            {name: xr.ActionStateGetInfo(hand_actions[name]) for name in hand_actions} for hand_actions in actions
        ]
        self._haptic_infos = [xr.HapticActionInfo(hand_actions["haptic"]) for hand_actions in actions]
        self._active_action_sets = (xr.ActiveActionSet * 1)(xr.ActiveActionSet(action_set))
        self._sync_info = xr.ActionsSyncInfo(active_action_sets=self._active_action_sets)
        self._float_state = xr.ActionStateFloat()
        self._bool_state = xr.ActionStateBoolean()
        self._vector_state = xr.ActionStateVector2f()
        self._vibration = xr.HapticVibration(frequency=xr.FREQUENCY_UNSPECIFIED)
        self._vibration_pointer = ctypes.cast(ctypes.pointer(self._vibration), ctypes.POINTER(xr.HapticBaseHeader))
        self._is_trigger_suppressed = [False, False]

    def _suggest_bindings(self, profile: str, actions: list[dict[str, xr.Action]]) -> None:
        bindings = []
        for hand_index, hand_path in enumerate(_HAND_PATHS):
            paths = {"pose": "input/grip/pose", "aim": "input/aim/pose", "haptic": "output/haptic"}
            paths |= {
                name: f"input/{path if isinstance(path, str) else path[hand_index]}"
                for name, path in PROFILES[profile].items()
            }
            bindings += [
                xr.ActionSuggestedBinding(action, xr.string_to_path(self._instance, f"{hand_path}/{paths[name]}"))
                for name, action in actions[hand_index].items()
                if name in paths
            ]
        suggestion = xr.InteractionProfileSuggestedBinding(
            xr.string_to_path(self._instance, f"/interaction_profiles/{profile}"), suggested_bindings=bindings
        )
        try:
            xr.suggest_interaction_profile_bindings(self._instance, suggestion)
        except xr.PathUnsupportedError as error:
            log.debug("The runtime rejected the bindings for %s: %s", profile, get_error_name(error))

    def describe_profiles(self) -> str:
        """Returns the interaction profile that the runtime has selected for each hand."""
        paths = [
            xr.get_current_interaction_profile(self._session, hand_path).interaction_profile
            for hand_path in self._hand_paths
        ]
        left, right = (xr.path_to_string(self._instance, path) if path else "none" for path in paths)
        return f"left {left}, right {right}".replace("/interaction_profiles/", "")

    def read_hands(self, tracking: Tracking, time_ns: int) -> tuple[Hand, Hand]:
        if check_result(raw.xrSyncActions(self._session, self._sync_info)) == xr.Result.SESSION_NOT_FOCUSED:
            self._is_trigger_suppressed = [True, True]
            return Hand(), Hand()
        return self._read_hand(0, tracking, time_ns), self._read_hand(1, tracking, time_ns)

    def _read_hand(self, hand_index: int, tracking: Tracking, time_ns: int) -> Hand:
        """An action that is unbound, or whose controller is inactive, reads as zero."""
        queries = self._queries[hand_index]
        trigger = self._read_float(queries["trigger"])
        stick = self._read_vector(queries["stick"])
        b = self._read_bool(queries["b"])
        # The trigger press that closed the runtime's menu must not also change the style.
        self._is_trigger_suppressed[hand_index] &= trigger > _TRIGGER_RELEASE_THRESHOLD
        # A thumb rests on the trackpad, so only a click counts: the centre acts as B and the edge as a stick.
        if self._read_bool(queries["pad_click"]):
            pad = self._read_vector(queries["pad"])
            if math.hypot(*pad) < _PAD_CENTRE_RADIUS:
                b = True
            else:
                stick = pad
        return Hand(
            pose=tracking.locate_hand(self._grip_spaces[hand_index], time_ns),
            trigger=0.0 if self._is_trigger_suppressed[hand_index] else trigger,
            grip=self._read_float(queries["grip"]),
            a=self._read_bool(queries["a"]),
            b=b,
            stick=stick,
            aim=tracking.locate_hand(self._aim_spaces[hand_index], time_ns),
        )

    def _read_float(self, query: xr.ActionStateGetInfo) -> float:
        check_result(raw.xrGetActionStateFloat(self._session, query, self._float_state))
        return self._float_state.current_state if self._float_state.is_active else 0.0

    def _read_bool(self, query: xr.ActionStateGetInfo) -> bool:
        check_result(raw.xrGetActionStateBoolean(self._session, query, self._bool_state))
        return bool(self._bool_state.is_active and self._bool_state.current_state)

    def _read_vector(self, query: xr.ActionStateGetInfo) -> tuple[float, float]:
        check_result(raw.xrGetActionStateVector2f(self._session, query, self._vector_state))
        axes = self._vector_state.current_state
        return (axes.x, axes.y) if self._vector_state.is_active else (0.0, 0.0)

    def apply_haptic_feedback(self, hand_index: int, strength: float, duration_s: float) -> None:
        """The result is ignored: a dropped vibration is harmless, and the next call reports a lost session."""
        self._vibration.amplitude = min(max(strength, 0.0), 1.0)
        self._vibration.duration = round(duration_s * 1e9)
        raw.xrApplyHapticFeedback(self._session, self._haptic_infos[hand_index], self._vibration_pointer)
