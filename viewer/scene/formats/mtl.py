"""Reads an OBJ file's materials from its MTL files."""

import re
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from viewer.core.errors import UserError
from viewer.scene.data import Material, TextureData, Wrap
from viewer.scene.formats.meshes import decode_srgb, detect_colour_scale
from viewer.scene.formats.scans import has_scanner_comment
from viewer.scene.formats.source import MissingFile, Source
from viewer.scene.formats.text import replace_decimal_commas
from viewer.scene.formats.textures import Reader, TextureLoader

OPTION_PATTERN = re.compile(
    r"-([a-z]+)((?:\s+(?:[-+]?[\d.,]+(?:e[-+]?\d+)?|on|off|[rgbmlz])(?=\s))+)\s+", re.IGNORECASE
)
IGNORED_MAPS = {"bump": "normal maps", "map_bump": "normal maps", "norm": "normal maps", "disp": "displacement maps"}


class MaterialLibrary:
    def __init__(self, source: Source, textures: TextureLoader, references: list[str], is_scan: bool) -> None:
        self._source = source
        self._textures = textures
        # By material name: its statements, the directory of its MTL file, and whether its colours are linear.
        self._entries: dict[str, tuple[dict[str, str], Path, bool]] = {}
        self.is_complete = True
        self.is_scan = is_scan  # also set by a comment in any of the MTL files
        for reference in dict.fromkeys(references):
            # One line may list several files, or name one with spaces in it.
            for name in re.split(r'(?<=\.mtl)"?\s+', reference, flags=re.IGNORECASE):
                try:
                    self._parse_file(source.resolve_reference(name.strip('"')))
                except MissingFile as error:
                    self.is_complete = False
                    source.log_warning(f"materials are skipped: {error}")

    def build_material(self, name: str) -> tuple[Material, np.ndarray] | None:
        """Returns the material and its UV scale and offset (2, 2), or None if `name` is not defined."""
        if name not in self._entries:
            return None
        entry, directory, is_linear = self._entries[name]
        self._source.ignored_features |= {feature for key, feature in IGNORED_MAPS.items() if key in entry}
        colour_texture = self._read_texture(directory, entry.get("map_kd"), entry.get("map_d"))
        emissive_texture = self._read_texture(directory, entry.get("map_ke"))
        # A texture replaces the colour factor, which exporters set to arbitrary values, including black.
        diffuse = np.ones(3) if colour_texture else _parse_numbers(name, entry, "kd", 0.8)
        scale = detect_colour_scale(diffuse)
        colour = _convert_colour(diffuse, scale, is_linear).clip(0, 1)
        emissive = (
            np.ones(3) if emissive_texture else _convert_colour(_parse_numbers(name, entry, "ke", 0), scale, is_linear)
        )
        if "map_ke" in entry and not emissive_texture:
            emissive = np.zeros(3)
        # Exporters disagree on whether Tr is transparency or opacity, but none uses `Tr 1` for an invisible surface.
        alpha = (
            _parse_numbers(name, entry, "d", 1)[0] if "d" in entry else 1 - _parse_numbers(name, entry, "tr", 0)[0] % 1
        )
        alpha_mode: Literal["OPAQUE", "MASK", "BLEND"] = (
            "BLEND" if alpha < 1 else "MASK" if "map_d" in entry else "OPAQUE"
        )
        if "map_d" in entry and "map_kd" not in entry:
            self._source.ignored_features.add("opacity maps without a colour map")
        options, _ = _split_options(entry.get("map_kd") or entry.get("map_ke", ""))
        uv_transform = [
            [*_parse_numbers(name, options, key, default), default][:2] for key, default in (("s", 1), ("o", 0))
        ]
        rgba = tuple(np.append(colour, np.clip(alpha, 0, 1)).tolist())
        red, green, blue = emissive.tolist()
        unlit = (self.is_scan or bool(re.match(r"0+\b", entry.get("illum", "")))) and not emissive.any()
        material = Material(
            rgba, colour_texture, (red, green, blue), emissive_texture, alpha_mode, double_sided=True, unlit=unlit
        )
        return material, np.array(uv_transform)

    def _parse_file(self, path: Path) -> None:
        text = self._source.read_text(path)
        self.is_scan |= has_scanner_comment(text)
        entry: dict[str, str] = {}
        is_linear = text.startswith("# Blender")  # Blender writes linear colours, and other exporters write sRGB.
        for key, value in re.findall(r"^[^\S\n]*(\w+)[^\S\n]+(.*\S)", text, re.MULTILINE):
            if key.lower() == "newmtl":
                entry = {}
                self._entries[value] = entry, path.parent, is_linear
            else:
                entry[key.lower()] = value

    def _read_texture(self, directory: Path, line: str | None, alpha_line: str | None = None) -> TextureData | None:
        if not line:
            return None
        options, name = _split_options(line)
        alpha_name = _split_options(alpha_line or "")[1]
        if alpha_name == name:  # the colour texture's own alpha channel is used
            alpha_name = ""
        read_alpha = self._create_reader(alpha_name, directory) if alpha_name else None
        pixels = self._textures.reserve_pixels(
            (directory, name, alpha_name), name, self._create_reader(name, directory), read_alpha
        )
        wrap: Wrap = "clamp" if options.get("clamp") == "on" else "repeat"
        return self._textures.get_texture(pixels, (wrap, wrap))

    def _create_reader(self, name: str, directory: Path) -> Reader:
        return partial(self._source.read_reference, name, directory)


def _split_options(line: str) -> tuple[dict[str, str], str]:
    options = {}
    while option := OPTION_PATTERN.match(line):
        options[option[1].lower()] = option[2].strip()
        line = line[option.end() :]
    return options, line.strip('"')


def _parse_numbers(material_name: str, entry: dict[str, str], key: str, default: float) -> np.ndarray:
    try:
        values = np.array(replace_decimal_commas(entry.get(key, str(default))).partition("#")[0].split(), float)
    except ValueError:
        values = np.array([])
    if not (values.size and (np.abs(values) < 1e9).all()):
        raise UserError(
            f"the material {material_name} has `{key} {entry[key]}`, which must be plain numbers such as 0.5."
        )
    return values


def _convert_colour(values: np.ndarray, scale: int, is_linear: bool) -> np.ndarray:
    colour = np.resize(values, 3).clip(0) / scale
    return colour if is_linear and scale == 1 else decode_srgb(colour)
