"""Finds styles, which are ONNX nets or images, and reads their TOML sidecar files."""

import logging
import math
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from PIL import Image

from viewer.core.errors import UserError, format_key_suggestion
from viewer.inference.library_index import (
    ALL_STYLES,
    MODEL_FILE_NAME,
    LibraryEntry,
    find_entry_by_name,
    find_style_directory,
    list_entries,
    read_entry,
)
from viewer.inference.tensor_layout import Range
from viewer.io.image_similarity import compute_signature
from viewer.io.images import IMAGE_SUFFIXES, encode_image, read_artist
from viewer.io.outputs import get_file_version
from viewer.io.text_files import describe_typographic_character, read_text_file

log = logging.getLogger(__name__)

SHIPPED_MODELS_DIRECTORY = Path(str(files("viewer.models")))
DEFAULT_STYLE_NAME = "stained-glass"
MAX_TOML_BYTES = 1 << 20
PREVIEW_IMAGE_SIDE = 1024
MAX_STYLE_IMAGES = 32  # per directory: each costs a session in memory and minutes of training


@dataclass(frozen=True)
class Style:
    path: Path  # the ONNX file
    title: str
    image_path: Path | None = None
    input_range: Range = (0.0, 255.0)
    output_range: Range = (0.0, 255.0)
    bgr: bool | None = None  # None defers to the net's metadata
    version: object = None  # of the ONNX file
    is_required: bool = True  # named by the user, so its failure stops the command
    has_explicit_range: bool = False
    credit: str = ""
    motif_strength: float = 0.0  # of the motifs that are taken from `image_path`
    is_image_style: bool = False  # trained from `image_path`; `path` is in the data directory once training starts
    is_training: bool = False  # its weights may still change
    is_in_cycle: bool = True  # if False, it is loaded only for the objects or strokes that reference it
    source_path: Path | None = None  # the image file that was requested; `image_path` may be the library's copy
    library_name: str = ""  # set if it was opened from the library, without an image file

    @property
    def name(self) -> str:
        return self.library_name or (self.source_path or self.path).stem

    @property
    def cache_key(self) -> object:
        """Everything that the style's output depends on."""
        return self.path, self.version, self.input_range, self.output_range, self.bgr, self.has_explicit_range


def get_unique_names(styles: Sequence[Style]) -> list[str]:
    """Returns each style's name, with a suffix for duplicates: a second `wave` is `wave (2)`."""
    names = [style.name for style in styles]
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [f"{name} ({count})" if count > 1 else name for name, count in zip(names, counts, strict=True)]


def list_shipped_names() -> list[str]:
    """Returns the default style cycle. Nets in subdirectories are shipped too, but load only by name."""
    return sorted(
        (path.stem for path in SHIPPED_MODELS_DIRECTORY.glob("*.onnx")),
        key=lambda name: (name != DEFAULT_STYLE_NAME, name),
    )


def find_styles(requested: Sequence[str], previous: Sequence[Style] = ()) -> list[Style]:
    """Resolves the names, files and directories in `requested`. If it is empty, returns the default cycle.

    An invalid style in a directory is skipped, unless `previous` has a valid version of it.
    """
    styles = []
    for name_or_path in requested or list_shipped_names():
        styles += _resolve_styles(name_or_path, previous, is_required=bool(requested))
    return remove_duplicate_styles(styles)


def remove_duplicate_styles(styles: Sequence[Style]) -> list[Style]:
    """Keeps the first of each net. An explicit request replaces a library style at its index, since it may train."""
    styles_by_path: dict[Path, Style] = {}
    for style in styles:
        earlier = styles_by_path.setdefault(style.path.resolve(), style)
        if earlier.library_name and (style.source_path or style.is_required):
            styles_by_path[style.path.resolve()] = style
    return list(styles_by_path.values())


def get_shipped_paths() -> dict[str, Path]:
    """Returns every shipped net and directory of nets, by name."""
    return {path.stem: path for path in SHIPPED_MODELS_DIRECTORY.rglob("*.onnx")} | {
        path.parent.name: path.parent for path in SHIPPED_MODELS_DIRECTORY.glob("*/*.onnx")
    }


def _resolve_styles(name_or_path: str, previous: Sequence[Style], is_required: bool) -> list[Style]:
    """The order of precedence is `ALL_STYLES`, a shipped name, an existing path, a learnt name."""
    shipped = get_shipped_paths()
    if name_or_path == ALL_STYLES:
        return find_styles(()) + read_library_styles(list_entries(shipped))
    path = shipped.get(name_or_path, Path(name_or_path))
    if path.is_dir():
        return _read_directory(path, previous)
    if path.exists():
        return [_read_style_file(path, is_required)]
    if entry := find_entry_by_name(name_or_path, shipped):
        return [_read_library_style(entry, is_required)]
    raise UserError(
        f"There is no style '{name_or_path}'.\n"
        f"Pass an image, an .onnx file, a directory, a name from --list-styles or one of: "
        f"{', '.join(list_shipped_names())}."
    )


def read_library_styles(entries: Sequence[LibraryEntry]) -> list[Style]:
    """Skips an invalid entry with a warning."""
    styles = []
    for entry in entries:
        try:
            styles.append(_read_library_style(entry, is_required=False))
        except (UserError, OSError) as error:
            log.warning("Skipping the learnt style %s. %s", entry.name, error)
    return styles


def _read_library_style(entry: LibraryEntry, is_required: bool) -> Style:
    """An unfinished style is returned with `is_training` false, so that opening it starts no training or download."""
    style = read_image_style(entry.image_path, entry.model_path, is_required)
    return replace(style, is_training=False, source_path=None, library_name=entry.name)


def _list_style_files(directory: Path) -> list[Path]:
    """Returns the nets in `directory`, and the images that are not a net's preview image."""
    files = sorted(path for path in directory.iterdir() if not path.name.startswith("._"))  # AppleDouble files
    nets = [path for path in files if path.suffix.lower() == ".onnx"]
    net_stems = {net.stem.lower() for net in nets}
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and path.stem.lower() not in net_stems]
    if len(images) > MAX_STYLE_IMAGES:
        raise UserError(
            f"{directory} contains {len(images)} images, and at most {MAX_STYLE_IMAGES} can be styles at once.\n"
            "Move the ones to use into a separate directory."
        )
    return sorted(nets + images)


def _read_directory(directory: Path, previous: Sequence[Style]) -> list[Style]:
    styles = []
    for path in _list_style_files(directory):
        try:
            styles.append(_read_style_file(path, is_required=False))
        except UserError as error:
            previous_versions = [style for style in previous if path == (style.source_path or style.path)]
            log.warning(
                "%s %s", "Keeping the previous version of a style." if previous_versions else "Skipping a style.", error
            )
            styles += previous_versions
    if not styles:
        raise UserError(f"{directory} contains no usable image or .onnx file. Pass a directory that does.")
    return styles


def _read_style_file(path: Path, is_required: bool) -> Style:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return read_style(path, is_required)
    siblings = _find_sibling_files(path)
    if ".onnx" in siblings:
        log.info("%s is the style image of %s, so that net is used.", path.name, siblings[".onnx"])
        return read_style(siblings[".onnx"], is_required)
    return read_image_style(path, get_trained_model_path(path), is_required)


def read_image_settings(path: Path, entry: LibraryEntry | None) -> dict[str, Any]:
    """Returns the sidecar settings of the image at `path`, or else those of `entry`, with a title and a credit."""
    stored = _read_settings(entry.settings_path) if entry and entry.settings_path.exists() else {}
    artist = read_artist(path)
    defaults = {"title": stored.get("title", path.stem), "credit": stored.get("credit") or artist}
    return defaults | (_read_sidecar_settings(path, _find_sibling_files(path)) or stored | defaults)


def read_image_style(path: Path, model_path: Path, is_required: bool) -> Style:
    """Returns the style of the image at `path`. If the library has it at a higher resolution, that copy is used."""
    entry = read_entry(model_path.parent)
    settings = read_image_settings(path, entry)
    image_path = path
    if entry and path != entry.image_path and compute_signature(path).width < entry.signature.width:
        image_path = entry.image_path
    style = Style(
        model_path,
        title=settings["title"],
        image_path=image_path,
        source_path=path,
        is_required=is_required,
        credit=settings["credit"],
        motif_strength=settings.get("motifs", 1.0),
        is_image_style=True,
    )
    return refresh_training_state(style)


def get_trained_model_path(image_path: Path) -> Path:
    """Returns the path of the model trained from an image. A re-encoded or resized copy has the same path."""
    return find_style_directory(image_path) / MODEL_FILE_NAME


def refresh_training_state(style: Style) -> Style:
    """Returns `style` with its current version. Training writes the TOML file last, so that file marks completion."""
    is_training = not (style.path.with_suffix(".toml").exists() and style.path.exists())
    return replace(style, is_training=is_training, version=get_file_version(style.path))


def _find_sibling_files(path: Path) -> dict[str, Path]:
    """Returns the files whose names begin with the stem of `path`, keyed by the rest of the name in lower case."""
    # Windows ignores case in names. If two differ only in case, the exact match sorts last and takes precedence.
    files = sorted(path.parent.iterdir(), key=lambda file: (file.stem == path.stem, file))
    stem = path.stem.lower()
    return {file.name.lower().removeprefix(stem): file for file in files if file.name.lower().startswith(stem)}


def list_sidecar_files(path: Path) -> list[Path]:
    """The TOML file that belongs to the model or image at `path`, and a model's preview image."""
    suffixes = (".toml",) if path.suffix.lower() in IMAGE_SUFFIXES else (".toml", *IMAGE_SUFFIXES)
    return [file for suffix, file in _find_sibling_files(path).items() if suffix in suffixes]


def _read_sidecar_settings(path: Path, siblings: dict[str, Path]) -> dict[str, Any]:
    if (text_path := siblings.get(".toml.txt")) and ".toml" not in siblings:
        raise UserError(f"{text_path} ends in .txt, which Notepad adds. Rename it to {path.stem}.toml.")
    return _read_settings(siblings[".toml"]) if ".toml" in siblings else {}


def read_style(path: Path, is_required: bool = True) -> Style:
    """Returns the style for the ONNX file at `path`."""
    if path.suffix.lower() != ".onnx":
        raise UserError(f"{path} is not an .onnx file.\nExport a net to ONNX, or save an image as PNG or JPEG.")
    siblings = _find_sibling_files(path)
    settings = _read_sidecar_settings(path, siblings)
    input_range = tuple(settings.get("range", Style.input_range))
    return Style(
        path,
        title=settings.get("title", path.stem),
        image_path=next((siblings[suffix] for suffix in IMAGE_SUFFIXES if suffix in siblings), None),
        input_range=input_range,
        output_range=tuple(settings.get("output_range", input_range)),
        bgr=settings["channels"].lower() == "bgr" if "channels" in settings else None,
        version=get_file_version(path),
        is_required=is_required,
        has_explicit_range="range" in settings,
        credit=settings.get("credit", ""),
        motif_strength=settings.get("motifs", 0.0),
    )


def _is_valid_range(value: Any) -> bool:
    is_numeric_list = isinstance(value, list) and all(
        type(bound) in (int, float) and math.isfinite(bound) for bound in value
    )
    return is_numeric_list and len(value) == 2 and value[0] < value[1]


_STRING_RULE = (lambda value: isinstance(value, str), "text in quotes")
_RANGE_RULE = (_is_valid_range, "two increasing numbers, such as [0, 255], [0, 1] or [-1, 1]")
_VALIDATION_RULES = {
    "title": _STRING_RULE,
    "credit": _STRING_RULE,
    "range": _RANGE_RULE,
    "output_range": _RANGE_RULE,
    "channels": (lambda value: str(value).lower() in ("rgb", "bgr"), '"rgb" or "bgr"'),
    "motifs": (lambda value: type(value) in (int, float) and 0 <= value <= 1, "a number from 0 to 1"),
    "training": (lambda value: isinstance(value, dict), "a table"),
}


def _read_settings(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_TOML_BYTES:
        raise UserError(f"{path} is over {MAX_TOML_BYTES >> 20} MB, so it is not a style's settings.")
    text = read_text_file(path)
    try:
        settings = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        match = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(match[1]) - 1 if match else -1]
        backslash_hint = "Write each backslash twice." if "\\" in line else ""
        raise UserError(
            f"{path} is not valid TOML: {error}.\n{describe_typographic_character(line) or backslash_hint}".strip()
        ) from None
    for key, value in settings.items():
        if key not in _VALIDATION_RULES:
            raise UserError(f"{path}: unknown key '{key}'. {format_key_suggestion(key, _VALIDATION_RULES)}")
        is_valid, expected = _VALIDATION_RULES[key]
        if not is_valid(value):
            raise UserError(f"{path}: '{key}' must be {expected}, not {value!r}.")
    # A line appended to the file belongs to the last table, where it would have no effect.
    for key in {"range", "output_range", "channels", "motifs"} & settings.get("training", {}).keys():
        raise UserError(f"{path}: '{key}' is inside [training]. Move it to the top of the file.")
    return settings


def encode_preview_image(image: Image.Image) -> bytes:
    """Returns the JPEG preview that is stored beside a net."""
    thumbnail = image.copy()
    thumbnail.thumbnail((PREVIEW_IMAGE_SIDE, PREVIEW_IMAGE_SIDE))
    return encode_image(thumbnail, "JPEG", quality=90)
