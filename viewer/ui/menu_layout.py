"""The menu's items and their layout in its texture."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

from viewer.core.frame import Action, LocomotionMode, State, Target
from viewer.core.geometry import Size
from viewer.scene.correction import PlacementEdit
from viewer.ui.actions import BRUSH_RADIUS_RANGE_DEG
from viewer.ui.text import (
    ACCENT,
    BACKGROUND,
    BUTTON_FILL,
    FOREGROUND,
    MUTED,
    Colour,
    Sprites,
    create_box_sprite,
    create_text_sprites,
    wrap_user_text,
)
from viewer.ui.thumbnails import ThumbnailCache

MENU_TEXTURE_SIZE = Size(960, 1160)
STYLES_PER_PAGE = 12
_MARGIN_PX = 24
_GAP_PX = 12
_LABEL_WIDTH_PX = 200
_TEXT_PX = 32
_BUTTON_PX = 66
_TILE_PX = 142
_COLUMN_COUNT = 6
_HOVER_FILL: Colour = (0.38, 0.42, 0.52)
_TARGET_LABELS: dict[Target, str] = {"all": "All", "marked": "Marked", "touched": "Touched", "brush": "Brush"}
_STROKE_SIZES = ("Fine", "Medium", "Bold")
_PLACEMENT_EDITS = {
    "Rotate": {
        "Turn over": PlacementEdit(roll_deg=180),
        "Tip 90°": PlacementEdit(pitch_deg=90),
        "Roll 90°": PlacementEdit(roll_deg=90),
    },
    "Tilt down": {
        "Left": PlacementEdit(roll_deg=2),
        "Right": PlacementEdit(roll_deg=-2),
        "Front": PlacementEdit(pitch_deg=-2),
        "Back": PlacementEdit(pitch_deg=2),
    },
    "Size": {
        "Half": PlacementEdit(scale_factor=0.5),
        "Smaller": PlacementEdit(scale_factor=1 / 1.1),
        "Larger": PlacementEdit(scale_factor=1.1),
        "Double": PlacementEdit(scale_factor=2),
    },
    "Height": {"Lower": PlacementEdit(lift_m=-0.1), "Raise": PlacementEdit(lift_m=0.1)},
    "": {"Reset": PlacementEdit(is_reset=True)},
}

# Values by `State` field name, or by the menu's own keys "page", "scene", "adjust" and "placement".
StateChanges = dict[str, Any]


class MenuItem(NamedTuple):
    label: str
    # A slider's command is called with the dragged position, from 0 to 1.
    command: Action | StateChanges | Callable[[float], StateChanges] | None
    is_selected: bool = False
    slider_value: float | None = None  # from 0 to 1
    relative_width: float = 1.0  # relative to the other items in the row
    rect: tuple[float, float, float, float] = (0, 0, 0, 0)  # x, y, width and height
    style_index: int | None = None  # set for a thumbnail tile

    def contains_point(self, x: float, y: float) -> bool:
        left, top, width, height = self.rect
        return (
            abs(x - left - width / 2) <= (width + _GAP_PX) / 2 and abs(y - top - height / 2) <= (height + _GAP_PX) / 2
        )


class MenuStatus(NamedTuple):
    """The values that the menu displays in addition to `State`."""

    scene_names: Sequence[str]
    scene_index: int
    is_recording_clip: bool
    scene_scale: float | None = None  # metres per unit; None if the scene has no placement to adjust


def build_menu_items(
    state: State, thumbnails: ThumbnailCache, page: int, status: MenuStatus
) -> tuple[list[MenuItem], int]:
    """Returns the items on `page` and the menu's height in pixels."""
    page_count = math.ceil(len(thumbnails.cycled_indices) / STYLES_PER_PAGE)
    top = _MARGIN_PX
    header = [MenuItem("", None)]
    if page_count > 1:
        for arrow, step in (("«", -1), ("»", 1)):
            header.append(MenuItem(arrow, {"page": (page + step) % page_count}, relative_width=0.14))
    header.append(MenuItem("Close", "menu", relative_width=0.24))
    items = _lay_out_row(header, _MARGIN_PX, top)
    top += _BUTTON_PX + _GAP_PX
    for tile_index, style_index in enumerate(thumbnails.cycled_indices[STYLES_PER_PAGE * page :][:STYLES_PER_PAGE]):
        x = (_TILE_PX + _GAP_PX) * (tile_index % _COLUMN_COUNT) + _MARGIN_PX
        y = (_TILE_PX + _GAP_PX) * (tile_index // _COLUMN_COUNT) + top
        title = "".join(wrap_user_text(thumbnails.styles[style_index].title, 40, 580, 1)) or f"Style {style_index + 1}"
        tile = MenuItem(
            title,
            {"style_index": style_index, "enabled": True},
            style_index == state.style_index,
            style_index=style_index,
        )
        items.append(tile._replace(rect=(x, y, _TILE_PX, _TILE_PX)))
    tile_row_count = math.ceil(min(len(thumbnails.cycled_indices), STYLES_PER_PAGE) / _COLUMN_COUNT)
    top += (_TILE_PX + _GAP_PX) * tile_row_count + _GAP_PX
    motif_strength = state.motif_strength
    if motif_strength is None:
        motif_strength = thumbnails.styles[state.style_index].motif_strength
    return _append_rows(items, _build_setting_rows(state, status, motif_strength), top)


def build_adjust_items(scene_scale: float) -> tuple[list[MenuItem], int]:
    """Returns the items of the page that corrects the scene's placement, and the menu's height in pixels."""
    header = [
        MenuItem(f"Adjust the scene: a unit is {scene_scale:.3g} m", None),
        MenuItem("Done", {"adjust": False}, relative_width=0.24),
    ]
    rows = {
        label: [MenuItem(name, {"placement": edit}) for name, edit in edits.items()]
        for label, edits in _PLACEMENT_EDITS.items()
    }
    return _append_rows(_lay_out_row(header, _MARGIN_PX, _MARGIN_PX), rows, _MARGIN_PX + _BUTTON_PX + _GAP_PX)


def _append_rows(items: list[MenuItem], rows: dict[str, list[MenuItem]], top: int) -> tuple[list[MenuItem], int]:
    for label, row in rows.items():
        items += [
            MenuItem(label, None, rect=(_MARGIN_PX, top, 0, _BUTTON_PX)),
            *_lay_out_row(row, _MARGIN_PX + _LABEL_WIDTH_PX, top),
        ]
        top += _BUTTON_PX + _GAP_PX
    return items, top + _MARGIN_PX - _GAP_PX


def _build_setting_rows(state: State, status: MenuStatus, motif_strength: float) -> dict[str, list[MenuItem]]:
    min_deg, max_deg = BRUSH_RADIUS_RANGE_DEG
    size_fraction = math.log(state.brush_radius_deg / min_deg, max_deg / min_deg)
    scene_name = (
        "".join(wrap_user_text(status.scene_names[status.scene_index], _TEXT_PX, 370, 1))
        or f"Scene {status.scene_index + 1}"
    )
    offsets = {"«": -1, "»": 1} if len(status.scene_names) > 1 else {}
    scene_buttons = [
        MenuItem(arrow, {"scene": (status.scene_index + step) % len(status.scene_names)}, relative_width=0.22)
        for arrow, step in offsets.items()
    ]
    if status.scene_scale:
        scene_buttons.insert(0, MenuItem("Adjust", {"adjust": True}, relative_width=0.36))
    return {
        "Paint": [
            MenuItem(name, {"target": key, "enabled": True}, key == state.target)
            for key, name in _TARGET_LABELS.items()
        ],
        "Brush size": [
            MenuItem(
                "",
                lambda fraction: {"brush_radius_deg": min_deg * (max_deg / min_deg) ** fraction},
                slider_value=round(size_fraction, 2),
                relative_width=2.07,
            ),
            MenuItem("Undo", "undo"),
            MenuItem("Clear", "clear"),
        ],
        "Strength": [
            MenuItem(
                "",
                lambda fraction: {"strength": round(20 * fraction) / 20},
                slider_value=round(state.strength, 2),
                relative_width=3.14,
            ),
            MenuItem("On" if state.enabled else "Off", "toggle", state.enabled),
        ],
        "Motifs": [
            MenuItem(
                "",
                lambda fraction: {"motif_strength": round(10 * fraction) / 10},
                slider_value=motif_strength,
                relative_width=3.14,
            ),
            MenuItem("Auto", {"motif_strength": None}, state.motif_strength is None),
        ],
        "Stroke size": [
            MenuItem(name, {"stroke_size": step}, step == state.stroke_size) for step, name in enumerate(_STROKE_SIZES)
        ],
        "Move": [
            *(
                MenuItem(name.capitalize(), {"locomotion_mode": name}, name == state.locomotion_mode)
                for name in get_args(LocomotionMode)
            ),
            MenuItem("Vignette", {"vignette": not state.vignette}, state.vignette),
        ],
        "Scene": [MenuItem(scene_name, None), *scene_buttons],
        "Save": [
            MenuItem("Picture", "picture"),
            MenuItem("Stop clip" if status.is_recording_clip else "Clip", "clip", status.is_recording_clip),
            MenuItem("360°", "panorama"),
        ],
        "": [MenuItem("Back to the start", "home", relative_width=2.05), MenuItem("Help", "help")],
    }


def _lay_out_row(row: list[MenuItem], left: float, top: float) -> list[MenuItem]:
    available_width = MENU_TEXTURE_SIZE.width - _MARGIN_PX - left - _GAP_PX * (len(row) - 1)
    unit_width = available_width / sum(item.relative_width for item in row)
    items = []
    for item in row:
        items.append(item._replace(rect=(left, top, unit_width * item.relative_width, _BUTTON_PX)))
        left += unit_width * item.relative_width + _GAP_PX
    return items


def build_menu_sprites(items: list[MenuItem], hovered: MenuItem | None) -> list[Sprites]:
    """Returns all of the menu's sprites except the thumbnails."""
    titled_item = hovered if hovered and hovered.style_index is not None else None
    titled_item = titled_item or next(
        (item for item in items if item.style_index is not None and item.is_selected), None
    )
    sprites = [create_text_sprites(titled_item.label, _MARGIN_PX, _MARGIN_PX + 48, 40)] if titled_item else []
    for item in items:
        x, y, width, height = item.rect
        fill = _HOVER_FILL if item is hovered else BUTTON_FILL
        if item.style_index is not None:
            border_colour = ACCENT if item.is_selected else FOREGROUND if item is hovered else BACKGROUND
            sprites.append(create_box_sprite(x - 6, y - 6, width + 12, height + 12, 17, border_colour))
        elif item.command is None:
            sprites.append(create_text_sprites(item.label, x, y + 44, _TEXT_PX, FOREGROUND if width else MUTED))
        elif item.slider_value is not None:
            sprites += [
                create_box_sprite(x, y, width, height, 14, fill),
                create_box_sprite(x + height / 2, y + 28, width - height, 10, 5, BACKGROUND),
                create_box_sprite(x + height / 2, y + 28, (width - height) * item.slider_value, 10, 5, ACCENT),
                create_box_sprite(x + 13 + (width - height) * item.slider_value, y + 13, 40, 40, 20, FOREGROUND),
            ]
        else:
            sprites.append(create_box_sprite(x, y, width, height, 14, ACCENT if item.is_selected else fill))
            sprites.append(
                create_text_sprites(
                    item.label, x + width / 2, y + 44, _TEXT_PX, BACKGROUND if item.is_selected else FOREGROUND, 0.5
                )
            )
    return sprites
