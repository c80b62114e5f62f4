"""The input bindings, shared by the controllers, the keyboard, the help panel and the runtime's rebinding screen."""

from typing import NamedTuple

from viewer.core.frame import LEFT, RIGHT, Action


class Binding(NamedTuple):
    action: Action | None  # None for continuous input, such as a stick or a drag
    key: str
    key_label: str
    hand: int | None = None
    control: str = ""  # a field of `Hand`
    label: str = ""

    @property
    def button(self) -> str:
        """The control's name as printed on a Touch controller."""
        return ({"a": "x", "b": "y"} if self.hand == LEFT else {}).get(self.control, self.control).capitalize()


# In the help panel's order, by heading.
BINDING_GROUPS = {
    "Style": (
        Binding("next", "Space", "Next", RIGHT, "trigger", "Next style"),
        Binding("previous", "Backspace", "Previous", LEFT, "trigger", "Previous style"),
        Binding("toggle", "Tab", "On / off", RIGHT, "grip", "Style on / off"),
        Binding(None, "Wheel", "Strength", RIGHT, "stick", "Turn, strength"),
        Binding("stabiliser", "X", "Stabiliser", LEFT, "a", "Stabiliser off"),
        Binding("target", "T", "Target", RIGHT, "a", "Change target"),
    ),
    "Scene": (
        Binding(None, "WASD", "Move", LEFT, "stick", "Move"),
        Binding(None, "Right-drag", "Look"),
        Binding(None, "Click", "Touch"),
        Binding("clear", "C", "Clear", RIGHT, "b", "Clear touched"),
        Binding("home", "Home", "To the start"),
        Binding("reload", "F5", "Reload"),
    ),
    "More": (
        Binding("menu", "M", "Menu", LEFT, "grip", "Menu"),
        Binding("brush", "B", "Brush"),
        Binding("picture", "P", "Save a picture"),
        Binding("clip", "V", "Save a clip"),
        Binding("panorama", "O", "Save a 360°"),
        Binding("help", "H", "This help", LEFT, "b", "This help"),
    ),
}
BINDINGS = [binding for group in BINDING_GROUPS.values() for binding in group]
# While the target is the brush, these override other bindings of the same controls.
BRUSH_BINDINGS = (
    Binding(None, "Drag", "Paint", RIGHT, "a", "Hold to paint"),
    Binding(None, "Shift-drag", "Erase", RIGHT, "b", "Hold to erase"),
    Binding(None, "Wheel", "Brush size", RIGHT, "stick", "Turn, brush size"),
    Binding("undo", "U", "Undo", LEFT, "a", "Undo"),
)
# While the download prompt is open, these replace all others on the same controls.
PROMPT_BINDINGS = (
    Binding("accept", "Y", "Download", RIGHT, "a", "Download"),
    Binding("decline", "N", "Not now", RIGHT, "b", "Not now"),
)


def get_hand_bindings(hand: int, is_brush_active: bool = False) -> list[Binding]:
    """Returns the bindings of `hand` in the order trigger, grip, stick, A, B."""
    bindings = [*BINDINGS, *BRUSH_BINDINGS] if is_brush_active else BINDINGS
    by_control = {binding.control: binding for binding in bindings if binding.hand == hand}
    return [by_control[control] for control in ("trigger", "grip", "stick", "a", "b")]
