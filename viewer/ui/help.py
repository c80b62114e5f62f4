"""The help panel, which lists the controls."""

import math
from collections.abc import Sequence

import numpy as np

from viewer.core.frame import LEFT, Frame, State, pack_surface_id
from viewer.core.geometry import Matrix, Size, compute_heading_deg, create_look_pose
from viewer.gl.objects import Texture
from viewer.scene.data import HELP, LEFT_HAND, PALM, RIGHT_HAND, STATIC_TRANSFORM
from viewer.ui.bindings import BINDING_GROUPS, BRUSH_BINDINGS, get_hand_bindings
from viewer.ui.overlay_quads import OverlayQuad
from viewer.ui.text import (
    ACCENT,
    BUTTON_FILL,
    FOREGROUND,
    MUTED,
    Sprites,
    TextRenderer,
    create_box_sprite,
    create_text_sprites,
    measure_text_width,
)

DISPLAY_DURATION_S = 30.0
DURATION_AFTER_USE_S = 6.0
_FADE_S = 0.3
_MAX_DELTA_S = 0.5  # time with the headset off does not count

_HAND_HEADINGS = ("Left hand", "Right hand")
_HEADSET_FOOTERS = (
    ("Look at your right palm to see the style.", "The menu has the brush, the camera and more."),
    ("Point at anything, near or far, and hold A.", "The trigger loads the brush with another style."),
)
_KEYS = {heading: [(binding.key, binding.key_label) for binding in group] for heading, group in BINDING_GROUPS.items()}
_BRUSH_KEYS = {
    "Brush": [*((binding.key, binding.key_label) for binding in BRUSH_BINDINGS), ("C", "Clear"), ("B", "Put away")]
}
# Maps (help page, is the brush active) to columns of (control, description) by heading, and footer lines.
_PAGES = {
    ("keys", False): (_KEYS, ()),
    ("keys", True): (_BRUSH_KEYS | {"Style": _KEYS["Style"][:3], "More": _KEYS["More"][:1] + _KEYS["More"][2:]}, ()),
    **{
        ("controllers", is_brush_active): (
            {
                heading: [(binding.button, binding.label) for binding in get_hand_bindings(hand, is_brush_active)]
                for hand, heading in enumerate(_HAND_HEADINGS)
            },
            _HEADSET_FOOTERS[is_brush_active],
        )
        for is_brush_active in (False, True)
    },
}
_TEXT_PX = 40
_ROW_PX = 58
_MARGIN_PX = 36

# In a headset: near the lenses' focal distance, and wholly below the centre of view.
_DISTANCE_M = 1.3
_WIDTH_M = 0.85
_CENTRE_CLEARANCE_DEG = 8.0
# The panel is re-anchored once the head has been this far from the anchor for this long.
_REANCHOR_DEG = 60.0
_REANCHOR_M = 0.6
_REANCHOR_S = 1.0
# In a window it is fixed to the top of the view, since the hands are at the bottom.
_WINDOW_WIDTH = 1.3  # in tangent units
_WINDOW_TOP = 0.93  # as a fraction of the field of view's upper half
_CROP_WIDTH = 0.95  # in tangent units, for a window that shows a crop

_SURFACE_ID = pack_surface_id(HELP, STATIC_TRANSFORM)
_OCCLUDER_MASK = 1 << LEFT_HAND | 1 << RIGHT_HAND | 1 << PALM  # not the scene: a user may start facing a wall


class HelpPanel:
    """Appears when a real-time display starts, at the brush's first use, and on request. Times out after input."""

    def __init__(self, text_renderer: TextRenderer) -> None:
        self._text_renderer = text_renderer
        # Every texture is allocated here, since allocation can stall a frame. Each is drawn on first use.
        self._textures: dict[tuple[str, bool], Texture] = {}
        self._pending_sprites: dict[tuple[str, bool], list[Sprites]] = {}
        for page_key, (columns, footer) in _PAGES.items():
            self._pending_sprites[page_key], size = _build_page_sprites(columns, footer)
            self._textures[page_key] = text_renderer.create_panel_texture(size)
        self.reset_for_new_user()
        self._time_s = 0.0
        self._remaining_s = 0.0
        self._opacity = 0.0
        self._out_of_view_s = 0.0
        self._initial_style_state: object = None  # (style_index, enabled) when help opened automatically
        self._world_from_anchor: Matrix | None = None  # the head's pose when the panel was anchored

    def reset_for_new_user(self) -> None:
        """Makes the panel open automatically again."""
        self._help_page: str | None = None
        self._has_shown_brush_help = False

    def get_quads(self, frame: Frame, state: State, is_toggled: bool, is_suppressed: bool = False) -> list[OverlayQuad]:
        """`is_toggled` is true on the help action. `is_suppressed` closes the panel, as when the menu is open."""
        if not frame.capabilities.help_page:
            return []
        delta_s = min(max(frame.time_s - self._time_s, 0.0), _MAX_DELTA_S)
        is_brush_active = state.target == "brush"
        if is_brush_active and not self._has_shown_brush_help and not is_suppressed:
            self._help_page = None
            self._has_shown_brush_help = True
        self._update_timer(frame, delta_s, (state.style_index, state.enabled), is_toggled)
        if is_suppressed:
            self._remaining_s = 0.0
        is_visible = self._remaining_s > 0 and self._out_of_view_s < _REANCHOR_S
        self._opacity = min(max(self._opacity + (delta_s if is_visible else -delta_s) / _FADE_S, 0.0), 1.0)
        if not self._opacity:
            self._world_from_anchor = None
            self._out_of_view_s = 0.0
            return []
        texture = self._get_page_texture((frame.capabilities.help_page, is_brush_active))
        height_ratio = texture.size.height / texture.size.width
        if not frame.capabilities.is_desktop:
            width_m = _WIDTH_M
            pose = self._compute_world_locked_pose(frame, state.world_from_tracking, _WIDTH_M * height_ratio, delta_s)
        else:
            width_m = (_CROP_WIDTH if frame.crop_fov else _WINDOW_WIDTH) * _DISTANCE_M
            top_m = _WINDOW_TOP * (frame.crop_fov or frame.eyes[LEFT].fov).top * _DISTANCE_M
            pose = frame.head @ create_look_pose((0, top_m - width_m * height_ratio / 2, -_DISTANCE_M))
        return [
            OverlayQuad(
                texture, pose, width_m, width_m * height_ratio, width_m / 40, _SURFACE_ID, _OCCLUDER_MASK, self._opacity
            )
        ]

    def _get_page_texture(self, page_key: tuple[str, bool]) -> Texture:
        if sprites := self._pending_sprites.pop(page_key, None):
            self._text_renderer.draw_sprites(self._textures[page_key], sprites)
        return self._textures[page_key]

    def _update_timer(self, frame: Frame, delta_s: float, style_state: object, is_toggled: bool) -> None:
        self._remaining_s -= delta_s
        if frame.capabilities.help_page != self._help_page:
            self._remaining_s = DISPLAY_DURATION_S
            self._initial_style_state = style_state
            self._opacity = 1.0
            self._world_from_anchor = None
        elif is_toggled:
            self._remaining_s = 0.0 if self._remaining_s > 0 else DISPLAY_DURATION_S
            self._initial_style_state = None
        elif self._initial_style_state not in (None, style_state):
            self._remaining_s = min(self._remaining_s, DURATION_AFTER_USE_S)
        self._help_page = frame.capabilities.help_page
        self._time_s = frame.time_s

    def _compute_world_locked_pose(
        self, frame: Frame, world_from_tracking: Matrix, height_m: float, delta_s: float
    ) -> Matrix:
        head = world_from_tracking @ frame.head
        if self._world_from_anchor is None or frame.recentred:
            pitch_deg = math.degrees(math.asin(min(max(-head[1, 2], -0.6), 0.0)))
            below_deg = _CENTRE_CLEARANCE_DEG + math.degrees(math.atan(height_m / 2 / _DISTANCE_M))
            self._world_from_anchor = create_look_pose(
                head[:3, 3].tolist(), compute_heading_deg(head), pitch_deg - below_deg
            )
        anchor = self._world_from_anchor
        turned_deg = abs((compute_heading_deg(head) - compute_heading_deg(anchor) + 180) % 360 - 180)
        is_out_of_view = turned_deg > _REANCHOR_DEG or math.dist(head[:3, 3], anchor[:3, 3]) > _REANCHOR_M
        self._out_of_view_s = self._out_of_view_s + delta_s if is_out_of_view else 0.0
        return np.linalg.inv(world_from_tracking) @ anchor @ create_look_pose((0, 0, -_DISTANCE_M))


def _build_page_sprites(columns: dict[str, list[tuple[str, str]]], footer: Sequence[str]) -> tuple[list[Sprites], Size]:
    """Returns the sprites and the size of a page. Each control is drawn as a key cap beside its description."""
    sprites = []
    x = float(_MARGIN_PX)
    y = 0
    for heading, rows in columns.items():
        cap_width = max(measure_text_width(key, _TEXT_PX) for key, _ in rows) + 32
        y = _MARGIN_PX + 30
        sprites.append(create_text_sprites(heading, x, y, _TEXT_PX, ACCENT))
        y += 4
        for key, action in rows:
            y += _ROW_PX
            sprites += [
                create_box_sprite(x, y - 39, cap_width, 52, 12, BUTTON_FILL),
                create_text_sprites(key, x + cap_width / 2, y, _TEXT_PX, FOREGROUND, align=0.5),
                create_text_sprites(action, x + cap_width + 18, y, _TEXT_PX, FOREGROUND),
            ]
        x += cap_width + 18 + max(measure_text_width(action, _TEXT_PX) for _, action in rows) + _MARGIN_PX
    for index, line in enumerate(footer):
        y += 46 if index else 70
        sprites.append(create_text_sprites(line, x / 2, y, _TEXT_PX - 4, MUTED, align=0.5))
    return sprites, Size(round(x), y + _MARGIN_PX + 6)
