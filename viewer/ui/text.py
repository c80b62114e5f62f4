"""Draws text and boxes into textures on the GPU. Glyphs are rasterised once into an atlas, so updates are cheap."""

import importlib.util
import itertools
import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL
from PIL import Image, ImageDraw, ImageFont

from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer, Framebuffer, Texture, VertexArray
from viewer.gl.program import Program
from viewer.ui.overlay_quads import create_mipmapped_texture

Colour = tuple[float, float, float]  # sRGB-encoded
Sprites = NDArray[np.float32]  # shape (count, 12): the Sprite struct of shaders/text.vert

BACKGROUND: Colour = (0.09, 0.10, 0.13)
BUTTON_FILL: Colour = (0.22, 0.24, 0.30)
FOREGROUND: Colour = (0.96, 0.95, 0.93)
MUTED: Colour = (0.70, 0.73, 0.79)
ACCENT: Colour = (1.0, 0.76, 0.33)

# Latin, Greek and Cyrillic letters; dashes, quotes and the ellipsis; and a few signs.
_CODE_POINT_RANGES = [
    (0x20, 0x7E),
    (0xA1, 0x24F),
    (0x2B9, 0x2BC),
    (0x384, 0x3CE),
    (0x400, 0x4FF),
    (0x1E00, 0x1FFC),
    (0x2010, 0x2026),
]
_CHARACTERS = {chr(code) for low, high in _CODE_POINT_RANGES for code in range(low, high + 1)} | set("€№™")
_OMITTED = "\0"  # marks a character that the font lacks
_SEPARATORS = r"[ ,:;/|·\-\u2010-\u2015]*"
# Omitted text with the brackets or quotes that enclose it.
_OMITTED_RUN = re.compile(r"""[(\[“«"] ?\0[\0 ,·]*[)\]”»"]|\0[\0 ]*""")
_OMITTED_END = re.compile(rf"^(?:\0{_SEPARATORS})+|(?:{_SEPARATORS}\0)+$")
_EM_PX = 60
_CELL_PX = 80
_ATLAS_COLUMNS = 24
_ORIGIN_PX = (8, 62)  # the start of the baseline in a cell
_STROKE_WIDTH_PX = 0.3  # the regular weight is too thin for a headset
_HORIZONTAL_SCALE = 0.9  # DejaVu Sans is wide
_MAX_SPRITES = 1024


class _Glyph(NamedTuple):
    pixels: NDArray[np.uint8]
    cell: tuple[int, int]  # its column and row in the atlas, from the bottom left


# Each glyph is rasterised on first use.
_glyphs: dict[str, _Glyph] = {}


@cache
def _load_font() -> ImageFont.FreeTypeFont:
    """Loads DejaVu Sans from matplotlib's data directory, without the slow import of matplotlib."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    with (Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf").open("rb") as file:
        return ImageFont.truetype(file, _EM_PX)


@cache
def _get_advance(character: str) -> float:
    """Returns the horizontal advance of `character` in ems."""
    return _HORIZONTAL_SCALE * (_load_font().getlength(character) + 2 * _STROKE_WIDTH_PX) / _EM_PX


def _get_atlas_rect(character: str) -> tuple[float, float, float, float]:
    """Returns the (u, v, width, height) of `character` in the atlas, and rasterises it if it is new."""
    if character not in _glyphs and len(_glyphs) >= _ATLAS_COLUMNS**2 - 1:
        character = "?"
    if character not in _glyphs:
        image = Image.new("L", (_CELL_PX, _CELL_PX))
        ImageDraw.Draw(image).text(_ORIGIN_PX, character, 255, _load_font(), anchor="ls", stroke_width=_STROKE_WIDTH_PX)
        _glyphs[character] = _Glyph(np.asarray(image)[..., None], divmod(len(_glyphs), _ATLAS_COLUMNS))
    column, row = _glyphs[character].cell
    return column / _ATLAS_COLUMNS, (row + 1) / _ATLAS_COLUMNS, 1 / _ATLAS_COLUMNS, -1 / _ATLAS_COLUMNS


def sanitise_text(text: str) -> str:
    """Returns `text` on one line, without the characters that the font lacks or the punctuation that they leave.

    The result is empty if `text` has letters and the font has none of them.
    """
    normalised = unicodedata.normalize("NFC", text)
    decomposed = "".join(
        character if character in _CHARACTERS else unicodedata.normalize("NFKD", character) for character in normalised
    )
    visible = [
        character for character in " ".join(decomposed.split()) if unicodedata.category(character) not in ("Mn", "Cf")
    ]
    marked = "".join(character if character in _CHARACTERS else _OMITTED for character in visible)
    if any(map(str.isalpha, visible)) and not any(map(str.isalpha, marked)):
        return ""
    trimmed = _OMITTED_END.sub("", _OMITTED_RUN.sub(_OMITTED, marked))
    return " ".join(trimmed.replace(_OMITTED, " ").split())


def measure_text_width(text: str, size_px: float) -> float:
    return sum(map(_get_advance, text)) * size_px


def wrap_text(text: str, size_px: float, width_px: float, max_lines: int) -> list[str]:
    """Wraps sanitised `text` to `width_px`. If it exceeds `max_lines`, the last line ends in an ellipsis."""
    lines: list[str] = []
    remaining = text
    while remaining and len(lines) < max_lines:
        end_positions = np.cumsum(list(map(_get_advance, remaining))) * size_px
        if end_positions[-1] <= width_px:
            return [*lines, remaining]
        is_last_line = len(lines) + 1 == max_lines
        suffix = "…" if is_last_line else ""
        character_count = int(np.searchsorted(end_positions, width_px - measure_text_width(suffix, size_px)))
        if not is_last_line and " " in remaining[: character_count + 1]:
            character_count = remaining.rindex(" ", 0, character_count + 1)
        lines.append(remaining[:character_count].rstrip() + suffix)
        remaining = remaining[character_count:].lstrip()
    return lines


@lru_cache(maxsize=1024)
def create_text_sprites(
    text: str, x: float, baseline: float, size_px: float, colour: Colour = FOREGROUND, align: float = 0.0
) -> Sprites:
    """Returns the sprites of one line of sanitised `text`. `align` is the fraction of its width left of `x`."""
    scale = size_px / _EM_PX
    x -= align * measure_text_width(text, size_px) + _ORIGIN_PX[0] * scale * _HORIZONTAL_SCALE
    top = baseline - _ORIGIN_PX[1] * scale
    side = _CELL_PX * scale
    sprites = []
    for character in text:
        sprites.append((x, top, side * _HORIZONTAL_SCALE, side, *_get_atlas_rect(character), *colour, 0))
        x += _get_advance(character) * size_px
    return np.array(sprites, np.float32).reshape(-1, 12)


def create_box_sprite(x: float, y: float, width: float, height: float, radius: float, colour: Colour) -> Sprites:
    return np.array([(x, y, width, height, 0, 0, 0, 0, *colour, radius)], np.float32)


def create_image_sprite(x: float, y: float, side: float, aspect: float) -> Sprites:
    """Returns a square sprite that shows the centre of an image whose width over height is `aspect`."""
    width = min(1 / aspect, 1)
    height = min(aspect, 1)
    return np.array(
        [(x, y, side, side, (1 - width) / 2, (1 + height) / 2, width, -height, 0, 0, 0, side / 12)], np.float32
    )


@lru_cache(maxsize=256)
def wrap_user_text(text: str, size_px: float, width_px: float, max_lines: int) -> list[str]:
    """Sanitises and wraps arbitrary `text`. Returns no lines if the font has none of its letters or digits."""
    lines = wrap_text(sanitise_text(text[:300]), size_px, width_px, max_lines)
    return lines if any(letter.isalnum() for line in lines for letter in line) else []


class TextRenderer(ResourceScope):
    """Draws sprites into panel textures. Coordinates are in pixels from the texture's top left."""

    def __init__(self) -> None:
        self._program = self.own(Program("text.vert", "text.frag"))
        self._sprite_buffer = self.own(Buffer(_MAX_SPRITES * 12 * 4))
        self._vertices = self.own(VertexArray())
        self._framebuffers: dict[Texture, Framebuffer] = {}
        self._clear_colour = (GL.GLfloat * 4)(*BACKGROUND, 1)
        self._atlas = self.own(Texture(Size(_CELL_PX * _ATLAS_COLUMNS, _CELL_PX * _ATLAS_COLUMNS), GL.GL_R8, levels=4))
        GL.glClearTexImage(self._atlas.name, 0, GL.GL_RED, GL.GL_UNSIGNED_BYTE, None)
        self._glyph_count = 0

    def create_panel_texture(self, size: Size) -> Texture:
        target = self.own(create_mipmapped_texture(size))
        self._framebuffers[target] = self.own(Framebuffer([target.name]))
        if len(self._framebuffers) == 1:  # drivers finish compiling at the first draw
            self.draw_sprites(target, [create_box_sprite(0, 0, 1, 1, 0, BACKGROUND)])
        return target

    def draw_sprites(
        self, target: Texture, sprite_arrays: Sequence[Sprites], images: Sequence[tuple[Texture, Sprites]] = ()
    ) -> None:
        """Clears `target` and draws `sprite_arrays`, then `images`: textures with their `create_image_sprite`."""
        if self._glyph_count < len(_glyphs):
            for pixels, (column, row) in itertools.islice(_glyphs.values(), self._glyph_count, None):
                self._atlas.write_pixels(pixels, offset=(column * _CELL_PX, row * _CELL_PX))
            GL.glGenerateTextureMipmap(self._atlas.name)
            self._glyph_count = len(_glyphs)
        self._vertices.bind()
        self._framebuffers[target].bind(target.size)
        GL.glClearBufferfv(GL.GL_COLOR, 0, self._clear_colour)
        GL.glEnable(GL.GL_BLEND)
        GL.glBlendFunc(GL.GL_SRC_ALPHA, GL.GL_ONE_MINUS_SRC_ALPHA)
        for texture, sprites in [(self._atlas, np.concatenate(sprite_arrays)[:_MAX_SPRITES]), *images]:
            self._sprite_buffer.write_data(sprites)
            reads: Resources = {"Sprites": self._sprite_buffer, "atlas": texture}
            self._program.use(reads, target_size=target.size, is_image=texture is not self._atlas)
            GL.glDrawArraysInstanced(GL.GL_TRIANGLE_STRIP, 0, 4, len(sprites))
        GL.glDisable(GL.GL_BLEND)
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, 0)
        GL.glGenerateTextureMipmap(target.name)
