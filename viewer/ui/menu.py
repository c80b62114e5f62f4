"""The menu, which is attached to the left hand and operated with the right hand's ray or the mouse."""

from typing import get_args

import numpy as np

from viewer.core.frame import LEFT, RIGHT, ExportKind, Frame, State, pack_surface_id
from viewer.core.geometry import Matrix, Ray, create_facing_pose, create_look_pose
from viewer.scene.data import HELP, RIGHT_HAND, STATIC_TRANSFORM
from viewer.ui.actions import FrameCommands
from viewer.ui.menu_layout import (
    MENU_TEXTURE_SIZE,
    STYLES_PER_PAGE,
    MenuItem,
    MenuStatus,
    build_adjust_items,
    build_menu_items,
    build_menu_sprites,
)
from viewer.ui.overlay_quads import OverlayQuad
from viewer.ui.text import TextRenderer, create_image_sprite
from viewer.ui.thumbnails import ThumbnailCache

_PIXEL_M = 1 / 2800
_ABOVE_HAND_M = 0.05
_BEHIND_HAND_M = 0.08
# When opened from the keyboard, the menu is placed in the part of the view that a window shows.
_HEAD_FROM_MENU = create_look_pose((-0.47, 0, -1.2))
_HEAD_RELATIVE_PIXEL_M = 1 / 930
_HIT_MARGIN_PX = 40  # a trigger press that misses the menu by less than this does not change the style
_CLOSING_ACTIONS = {*get_args(ExportKind), "help"}


class Menu:
    def __init__(self, text_renderer: TextRenderer, thumbnails: ThumbnailCache) -> None:
        self._text_renderer = text_renderer
        self._texture = text_renderer.create_panel_texture(MENU_TEXTURE_SIZE)
        self._thumbnails = thumbnails
        self.is_open = False
        self._is_on_hand = False
        self.distance_m: float | None = None  # along the pointer ray; None unless it hits the menu
        self._page = 0
        self._is_adjusting = False  # the page that corrects the scene's placement is shown
        self._height_px = 0
        self._pose: Matrix | None = None
        self._pointer_px = (0.0, 0.0)
        self._items: list[MenuItem] = []
        self._hovered_index = -1  # in `_items`, or -1
        self._held_index = -1  # of the slider being dragged, or -1
        self._layout_key: object = None
        self._drawn_key: object = None

    def update_pointer(self, frame: Frame, ray: Ray | None) -> bool:
        """Updates the menu's pose, and returns whether `ray` hits the menu."""
        self.distance_m = None
        if self.is_open:
            self._update_pose(frame)
        if self.is_open and ray and self._pose is not None:
            (x, y, z), (dx, dy, dz) = (vector.tolist() for vector in ray.transform_by(np.linalg.inv(self._pose)))
            if dz < -1e-6:
                x = (x - dx * z / dz) / self._pixel_m
                y = (y - dy * z / dz) / self._pixel_m
                self._pointer_px = MENU_TEXTURE_SIZE.width / 2 + x, self._height_px / 2 - y
                if (
                    abs(x) < MENU_TEXTURE_SIZE.width / 2 + _HIT_MARGIN_PX
                    and abs(y) < self._height_px / 2 + _HIT_MARGIN_PX
                    and z > -0.05
                ):
                    self.distance_m = max(-z / dz, 0.0)
        return self.distance_m is not None

    def handle_input(self, frame: Frame, commands: FrameCommands, state: State) -> FrameCommands:
        """Returns `commands` with the menu's own added. The caller must pop its keys "scene" and "placement"."""
        actions = list(commands.actions)
        state_changes = dict(commands.state_changes)
        previous_hovered_index = self._hovered_index
        self._hovered_index = self._find_hovered_index()
        if commands.is_menu_click:
            self._held_index = self._hovered_index
        elif not (commands.is_menu_held and self.is_open):
            self._held_index = -1
        if self._held_index >= 0:
            item = self._items[self._held_index]
            if callable(item.command):
                x, _, width, height = item.rect
                state_changes |= item.command(
                    min(max((self._pointer_px[0] - x - height / 2) / (width - height), 0.0), 1.0)
                )
            else:
                self._held_index = -1
                if isinstance(item.command, dict) and commands.is_menu_click:
                    state_changes |= item.command
                    self.is_open &= item.command.get("target") != "brush"
                elif isinstance(item.command, str) and commands.is_menu_click:
                    actions.append(item.command)
                    self.is_open &= item.command not in _CLOSING_ACTIONS
        self._page = state_changes.pop("page", self._page)
        self._is_adjusting = state_changes.pop("adjust", self._is_adjusting)
        if "menu" in actions:
            self._toggle_open(frame, state.style_index)
        haptic_hands = list(commands.haptic_hands)
        if self._hovered_index >= 0 and (commands.is_menu_click or self._hovered_index != previous_hovered_index):
            haptic_hands.append(RIGHT)
        has_view_jumped = commands.has_view_jumped or "home" in actions
        return commands._replace(
            actions=actions, state_changes=state_changes, haptic_hands=haptic_hands, has_view_jumped=has_view_jumped
        )

    def _find_hovered_index(self) -> int:
        if self.distance_m is not None:
            for index, item in enumerate(self._items):
                if item.command and item.contains_point(*self._pointer_px):
                    return index
        return -1

    def _toggle_open(self, frame: Frame, style_index: int) -> None:
        self.is_open = not self.is_open
        self._is_adjusting = False
        self._pose = None
        self._is_on_hand = frame.hands[LEFT].pose is not None and (
            frame.capabilities.is_head_mounted or "menu" not in frame.keyboard_mouse.actions
        )
        cycled_indices = self._thumbnails.cycled_indices
        self._page = cycled_indices.index(style_index) // STYLES_PER_PAGE if style_index in cycled_indices else 0

    def get_quads(self, frame: Frame, state: State, status: MenuStatus) -> list[OverlayQuad]:
        if not self.is_open:
            return []
        self._update_layout(state, status)
        self._update_texture()
        quad = OverlayQuad(
            self._texture,
            self._update_pose(frame),
            width_m=MENU_TEXTURE_SIZE.width * self._pixel_m,
            height_m=self._height_px * self._pixel_m,
            radius_m=24 * self._pixel_m,
            surface_id=pack_surface_id(HELP, STATIC_TRANSFORM),
            occluder_mask=0 if frame.capabilities.is_desktop else 1 << RIGHT_HAND,
            height_fraction=self._height_px / MENU_TEXTURE_SIZE.height,
        )
        return [quad]

    def _update_layout(self, state: State, status: MenuStatus) -> None:
        self._page = min(self._page, (len(self._thumbnails.cycled_indices) - 1) // STYLES_PER_PAGE)
        layout_key = (
            (state.style_index, state.enabled, state.target, state.strength, state.motif_strength),
            (state.stroke_size, state.brush_radius_deg, state.locomotion_mode, state.vignette),
            (self._page, self._is_adjusting, status, id(self._thumbnails.styles)),
        )
        if layout_key != self._layout_key:
            if self._is_adjusting and status.scene_scale:
                self._items, self._height_px = build_adjust_items(status.scene_scale)
            else:
                self._items, self._height_px = build_menu_items(state, self._thumbnails, self._page, status)
            self._layout_key = layout_key
            if self._held_index >= len(self._items):
                self._held_index = -1

    def _update_texture(self) -> None:
        tiles = [item for item in self._items if item.style_index is not None]
        thumbnails = [self._thumbnails.get_thumbnail(tile.style_index or 0) for tile in tiles]
        drawn_key = self._layout_key, self._hovered_index, thumbnails
        if drawn_key != self._drawn_key:
            images = [
                (texture, create_image_sprite(*tile.rect[:3], aspect))
                for tile, (texture, aspect) in zip(tiles, thumbnails, strict=True)
            ]
            hovered = self._items[self._hovered_index] if 0 <= self._hovered_index < len(self._items) else None
            self._text_renderer.draw_sprites(self._texture, build_menu_sprites(self._items, hovered), images)
            self._drawn_key = drawn_key

    @property
    def _pixel_m(self) -> float:
        return _PIXEL_M if self._is_on_hand else _HEAD_RELATIVE_PIXEL_M

    def _update_pose(self, frame: Frame) -> Matrix:
        """Returns the menu's pose. It is frozen while the hand is untracked, and never head-locked in a headset."""
        grip = frame.hands[LEFT].pose
        if self._is_on_hand and grip is not None:
            centre = grip[:3, 3] + (0, _ABOVE_HAND_M + self._height_px * _PIXEL_M / 2, 0)
            self._pose = create_facing_pose(centre, centre - frame.head[:3, 3]) @ create_look_pose(
                (0, 0, -_BEHIND_HAND_M)
            )
        elif self._pose is None or not (self._is_on_hand or frame.capabilities.is_head_mounted):
            self._pose = frame.head @ _HEAD_FROM_MENU
        return self._pose
