"""The panel that asks the user before torch is downloaded."""

from viewer.core.frame import Frame, pack_surface_id
from viewer.core.geometry import Size, create_look_pose
from viewer.scene.data import HELP, STATIC_TRANSFORM
from viewer.ui.bindings import PROMPT_BINDINGS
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
)

_TEXTURE_SIZE = Size(1000, 350)
_TEXT_PX = 38
_DISTANCE_M = 1.3
_WIDTH_M = 0.85
_HEAD_FROM_PANEL = create_look_pose((0, 0.1, -_DISTANCE_M))
_CONTROLLER_DELAY_S = 1.0  # a button pressed sooner was not meant for the prompt


class DownloadPrompt:
    """A head-locked panel. It is displayed until `set_download_size` receives None."""

    def __init__(self, text_renderer: TextRenderer) -> None:
        self._text_renderer = text_renderer
        self._texture = text_renderer.create_panel_texture(_TEXTURE_SIZE)
        self._download_size: str | None = None
        self._opened_s = 0.0
        self._drawn_key: tuple[str, bool] | None = None

    @property
    def is_open(self) -> bool:
        return self._download_size is not None

    def set_download_size(self, download_size: str | None, time_s: float) -> None:
        """`download_size` is text such as "about 140 MB", or None to close the prompt."""
        if not self.is_open:
            self._opened_s = time_s
        self._download_size = download_size

    def accepts_buttons(self, time_s: float) -> bool:
        return self.is_open and time_s - self._opened_s >= _CONTROLLER_DELAY_S

    def get_quads(self, frame: Frame) -> list[OverlayQuad]:
        if self._download_size is None:
            return []
        key = self._download_size, frame.capabilities.help_page == "controllers"
        if key != self._drawn_key:
            self._text_renderer.draw_sprites(self._texture, _build_sprites(*key))
            self._drawn_key = key
        height_m = _WIDTH_M * _TEXTURE_SIZE.height / _TEXTURE_SIZE.width
        pose = frame.head @ _HEAD_FROM_PANEL
        return [
            OverlayQuad(
                self._texture, pose, _WIDTH_M, height_m, 0.02, pack_surface_id(HELP, STATIC_TRANSFORM), occluder_mask=0
            )
        ]


def _build_sprites(download_size: str, has_controllers: bool) -> list[Sprites]:
    centre_x = _TEXTURE_SIZE.width / 2
    sprites = [
        create_text_sprites(f"Download torch, {download_size}?", centre_x, 72, 48, ACCENT, align=0.5),
        create_text_sprites(
            "It is needed once, to learn pictures' strokes.", centre_x, 136, _TEXT_PX, FOREGROUND, align=0.5
        ),
        create_text_sprites("Without it, a picture gives only its colours.", centre_x, 186, _TEXT_PX, MUTED, align=0.5),
    ]
    for index, binding in enumerate(PROMPT_BINDINGS):
        left = 36 + 476 * index
        control = f"Right {binding.button}" if has_controllers else f"Press {binding.key}"
        sprites.append(create_box_sprite(left, 222, 452, 66, 14, BUTTON_FILL))
        sprites.append(
            create_text_sprites(f"{control}: {binding.label}", left + 226, 268, _TEXT_PX, FOREGROUND, align=0.5)
        )
        if has_controllers:
            sprites.append(create_text_sprites(f"or the {binding.key} key", left + 226, 328, 32, MUTED, align=0.5))
    return sprites
