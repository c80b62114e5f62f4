"""A head-locked message that is displayed for a few seconds."""

from viewer.core.frame import Frame, pack_surface_id
from viewer.core.geometry import Size, create_look_pose
from viewer.scene.data import HELP, STATIC_TRANSFORM
from viewer.ui.overlay_quads import OverlayQuad
from viewer.ui.text import FOREGROUND, TextRenderer, create_text_sprites, wrap_user_text

_DURATION_S = 4.0
_FADE_S = 0.3
_TEXTURE_SIZE = Size(1000, 220)
_TEXT_PX = 44
_LINE_PX = 56
_MARGIN_PX = 22
_DISTANCE_M = 1.3
_WIDTH_M = 0.75
# Vertical offsets that avoid the help panel.
_HEADSET_OFFSET_M = 0.4
_DESKTOP_OFFSET_M = -0.45


class Toast:
    def __init__(self, text_renderer: TextRenderer) -> None:
        self._text_renderer = text_renderer
        self._texture = text_renderer.create_panel_texture(_TEXTURE_SIZE)
        self._message = ""
        self._expiry_s = 0.0
        self._height_px = 0

    def show_message(self, message: str, frame: Frame) -> None:
        if message and frame.capabilities.help_page:
            self._expiry_s = frame.time_s + _DURATION_S
            if message != self._message and (
                lines := wrap_user_text(message, _TEXT_PX, _TEXTURE_SIZE.width - 2 * _MARGIN_PX, 3)
            ):
                self._message = message
                self._height_px = 2 * _MARGIN_PX + len(lines) * _LINE_PX
                rows = enumerate(lines, 1)
                sprites = [
                    create_text_sprites(line, _TEXTURE_SIZE.width / 2, 8 + row * _LINE_PX, _TEXT_PX, FOREGROUND, 0.5)
                    for row, line in rows
                ]
                self._text_renderer.draw_sprites(self._texture, sprites)

    def hide_message(self, message: str) -> None:
        if message == self._message:
            self._expiry_s = 0.0

    def get_quads(self, frame: Frame) -> list[OverlayQuad]:
        if (opacity := min((self._expiry_s - frame.time_s) / _FADE_S, 1)) <= 0:
            return []
        pose = frame.head @ create_look_pose(
            (0, _DESKTOP_OFFSET_M if frame.capabilities.is_desktop else _HEADSET_OFFSET_M, -_DISTANCE_M)
        )
        height_m = _WIDTH_M * self._height_px / _TEXTURE_SIZE.width
        height_fraction = self._height_px / _TEXTURE_SIZE.height
        return [
            OverlayQuad(
                self._texture,
                pose,
                _WIDTH_M,
                height_m,
                0.02,
                pack_surface_id(HELP, STATIC_TRANSFORM),
                0,
                opacity,
                height_fraction=height_fraction,
            )
        ]
