"""The palm display: the style's thumbnail on the right palm, and a status panel beside it."""

import math
import time

from viewer.core.frame import RIGHT, Frame, State, TrainingProgress, pack_surface_id
from viewer.core.geometry import Matrix, Size, create_pose_from_axes
from viewer.scene.data import PALM, RIGHT_HAND, RIGHT_HAND_TRANSFORM
from viewer.ui.overlay_quads import OverlayQuad
from viewer.ui.text import (
    ACCENT,
    BUTTON_FILL,
    FOREGROUND,
    MUTED,
    Colour,
    Sprites,
    TextRenderer,
    create_box_sprite,
    create_text_sprites,
    wrap_user_text,
)
from viewer.ui.thumbnails import ThumbnailCache

THUMBNAIL_SIDE_M = 0.12
MIN_THUMBNAIL_WIDTH_M = 0.105
DISABLED_BRIGHTNESS = 0.35
_ABOVE_PALM_M = 0.01  # along grip space's -X, where the right palm faces: just clear of the fingertips
_GAP_M = 0.01
_BORDER_M = 0.0015
# Ranges of the viewing angle's cosine over which each quad fades in. The panel needs a more direct view,
# so that it stays hidden while the hand merely holds its controller.
_THUMBNAIL_FADE = (0.08, 0.2)
_PANEL_FADE = (0.45, 0.6)
_BRUSH_FADE_OFFSET = 0.25  # raises the panel's range, since a pointing hand is half turned to the face
_SURFACE_ID = pack_surface_id(PALM, RIGHT_HAND_TRANSFORM)
_OCCLUDER_MASK = ~(1 << RIGHT_HAND | 1 << PALM)

# At 55 cm the smallest capitals subtend 0.85 degrees: 15 pixels on a Quest 2.
_TEXTURE_SIZE = Size(512, 960)
_PIXEL_M = 1 / 3000
_WINDOW_PIXEL_M = 1 / 2200  # a window has a third of a headset's pixels
_MARGIN_PX = 30
_TITLE_PX = 48
_TEXT_PX = 35
_LINE_PX = 46
_LEFT_PX = _MARGIN_PX
_RIGHT_PX = _TEXTURE_SIZE.width - _MARGIN_PX
_TARGET_LABELS = {"all": "Everything", "marked": "Marked objects", "touched": "Touched objects", "brush": "Brush"}
_RATE_WINDOW_S = 0.5


class PalmDisplay:
    def __init__(self, text_renderer: TextRenderer, thumbnails: ThumbnailCache) -> None:
        self._text_renderer = text_renderer
        self._texture = text_renderer.create_panel_texture(_TEXTURE_SIZE)
        self._thumbnails = thumbnails
        self._drawn_key: object = None
        self._height_px = 0
        self._fps_text = ""
        self._rate_window = (time.perf_counter(), 0)

    def get_quads(
        self, frame: Frame, state: State, message: str, progress: TrainingProgress | None
    ) -> list[OverlayQuad]:
        """Returns the thumbnail's quad and then the panel's, as far as they are visible."""
        grip = frame.hands[RIGHT].pose
        if frame.capabilities.is_realtime:
            self._count_frame()
        # Blocks offscreen, so that a script renders the same frames however long an image takes to decode.
        texture, aspect = self._thumbnails.get_thumbnail(state.style_index, is_visible=grip is not None)
        if grip is None or not (placement := _compute_upright_pose(grip, frame.head)):
            return []
        pose, facing_cosine = placement
        pixel_m = _PIXEL_M
        occluder_mask = _OCCLUDER_MASK
        if frame.capabilities.is_desktop:  # the hands are fixed, so align the quads with the screen
            pose[:3, :3] = frame.head[:3, :3]
            pixel_m = _WINDOW_PIXEL_M
            occluder_mask = 0
        width_m = max(THUMBNAIL_SIDE_M * math.sqrt(aspect), MIN_THUMBNAIL_WIDTH_M)
        opacity = _compute_fade(facing_cosine, *_THUMBNAIL_FADE)
        brightness = 1.0 if state.enabled else DISABLED_BRIGHTNESS
        quads = [
            OverlayQuad(
                texture,
                pose,
                width_m,
                width_m / aspect,
                0.004,
                _SURFACE_ID,
                occluder_mask,
                opacity,
                brightness,
                _BORDER_M,
            )
        ]
        if state.target == "brush" and not frame.capabilities.is_desktop:
            facing_cosine -= _BRUSH_FADE_OFFSET
        if opacity := _compute_fade(facing_cosine, *_PANEL_FADE):
            self._update_texture(state, message, progress)
            panel_width = _TEXTURE_SIZE.width * pixel_m
            panel_height = self._height_px * pixel_m
            panel_pose = pose.copy()
            panel_pose[:, 3] -= pose[:, 0] * (width_m / 2 + _GAP_M + panel_width / 2)
            height_fraction = self._height_px / _TEXTURE_SIZE.height
            quads.append(
                OverlayQuad(
                    self._texture,
                    panel_pose,
                    panel_width,
                    panel_height,
                    0.007,
                    _SURFACE_ID,
                    occluder_mask,
                    opacity,
                    height_fraction=height_fraction,
                )
            )
        return quads

    def _count_frame(self) -> None:
        now_s = time.perf_counter()
        start_s, frame_count = self._rate_window
        self._rate_window = start_s, frame_count + 1
        if now_s - start_s >= _RATE_WINDOW_S:
            self._fps_text = f"{frame_count / (now_s - start_s):.0f} fps"
            self._rate_window = (now_s, 1)

    def _update_texture(self, state: State, message: str, progress: TrainingProgress | None) -> None:
        style = self._thumbnails.styles[state.style_index]
        values = style.title, style.credit, message, self._fps_text, round(state.strength * 100), progress
        if (drawn_key := (values, state.style_index, state.enabled, state.stabilised, state.target)) != self._drawn_key:
            sprites, self._height_px = _build_panel_sprites(state, *values)
            self._text_renderer.draw_sprites(self._texture, sprites)
            self._drawn_key = drawn_key


def _compute_fade(value: float, start: float, end: float) -> float:
    return min(max((value - start) / (end - start), 0.0), 1.0)


def _compute_upright_pose(grip: Matrix, head: Matrix) -> tuple[Matrix, float] | None:
    """Returns the quad's pose and the cosine of the viewing angle, or None if seen from the side or behind.

    Users turn a palm to their face with the fingers up, forward or to the left, so no axis of the hand is "up". The
    quad is rotated in the palm's plane until it appears upright.
    """
    normal = -grip[:3, 0]
    centre = grip[:3, 3] + _ABOVE_PALM_M * normal
    to_head = head[:3, 3] - centre
    facing_cosine = float(normal @ to_head) / max(math.hypot(*to_head), 1e-6)
    # The direction in the palm's plane that projects onto the head's up axis.
    up = head[:3, 1] * (normal @ to_head) - to_head * (normal @ head[:3, 1])
    length = math.hypot(*up)
    if facing_cosine <= _THUMBNAIL_FADE[0] or length < 1e-6:
        return None
    return create_pose_from_axes(centre, up / length, normal), facing_cosine


def _wrap_to_panel(text: str, size_px: float, max_lines: int) -> list[str]:
    return wrap_user_text(text, size_px, _RIGHT_PX - _LEFT_PX, max_lines)


def _build_panel_sprites(
    state: State, title: str, credit: str, message: str, fps_text: str, percent: int, progress: TrainingProgress | None
) -> tuple[list[Sprites], int]:
    """Returns the panel's sprites and its height in pixels."""
    sprites = []
    y = 14
    for line in _wrap_to_panel(title, _TITLE_PX, 2) or [f"Style {state.style_index + 1}"]:
        y += 56
        sprites.append(create_text_sprites(line, _LEFT_PX, y, _TITLE_PX, FOREGROUND if state.enabled else MUTED))
    for line in _wrap_to_panel(credit, _TEXT_PX, 2):
        y += _LINE_PX
        sprites.append(create_text_sprites(line, _LEFT_PX, y, _TEXT_PX, MUTED))
    y += 12
    if progress:
        trained_percent = min(100 * progress.step_count // progress.total_step_count, 99)
        y += _LINE_PX
        sprites += _build_row_sprites(
            "Learning" if progress.is_running else "Stopped at", f"{trained_percent}%", FOREGROUND, y
        )
        y += 32
        sprites += _build_bar_sprites(trained_percent, ACCENT if progress.is_running else MUTED, y - 12)
        message = message or progress.status_message.partition("\n")[0]
    rows = [("Target", _TARGET_LABELS[state.target], FOREGROUND)]
    if fps_text:
        rows.append(("Frame rate", fps_text, FOREGROUND))
    if not state.stabilised:
        rows.append(("Stabiliser", "Off", ACCENT))
    rows.append(("Strength", f"{percent}%", FOREGROUND))
    for row in rows:
        y += _LINE_PX
        sprites += _build_row_sprites(*row, y)
    y += 32
    sprites += _build_bar_sprites(percent, ACCENT if state.enabled else MUTED, y - 12)
    for index, line in enumerate(_wrap_to_panel(message, _TEXT_PX, 7)):
        y += _LINE_PX - 3 if index else _LINE_PX + 6
        sprites.append(create_text_sprites(line, _LEFT_PX, y, _TEXT_PX, ACCENT))
    return sprites, y + _MARGIN_PX


def _build_row_sprites(label: str, value: str, colour: Colour, baseline: int) -> list[Sprites]:
    return [
        create_text_sprites(label, _LEFT_PX, baseline, _TEXT_PX, MUTED),
        create_text_sprites(value, _RIGHT_PX, baseline, _TEXT_PX, colour, align=1),
    ]


def _build_bar_sprites(percent: int, colour: Colour, top: int) -> list[Sprites]:
    sprites = [create_box_sprite(_LEFT_PX, top, _RIGHT_PX - _LEFT_PX, 12, 6, BUTTON_FILL)]
    if percent:
        sprites.append(create_box_sprite(_LEFT_PX, top, max((_RIGHT_PX - _LEFT_PX) * percent / 100, 12), 12, 6, colour))
    return sprites
