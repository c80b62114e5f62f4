"""Reads the library: the styles that were trained from images, each in a subdirectory of the data directory.

A subdirectory's name is the style's id, which is the digest of its image. Format 1 has only the files of training:
`style.onnx`, `style.toml`, `checkpoint.pt` and `lock`. Format 2 adds these, which make it a library entry:

    image.SUFFIX  a byte-identical copy of the image
    image.toml    its sidecar file, with the title and credit
    entry.json    the name, and the image's suffix and signature. It is written last; its mtime is the last use
"""

import hashlib
import itertools
import json
import logging
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from viewer.core.directories import get_data_directory
from viewer.core.errors import UserError
from viewer.io.image_similarity import (
    SIGNATURE_BYTE_COUNT,
    ImageSignature,
    are_signatures_similar,
    compute_signature,
    has_same_detail,
)
from viewer.io.images import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

ALL_STYLES = "all"  # the value of --style that selects every shipped and learnt style
MODEL_FILE_NAME = "style.onnx"
ENTRY_FILE_NAME = "entry.json"
STYLE_ID_LENGTH = 20
_FORMAT_VERSION = 2
_RESERVED_NAMES = (ALL_STYLES, "none", ".", "..")
_MAX_NAME_BYTES = 200  # exported files are named after the style
_UNPRINTABLE_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")  # control characters, undecodable bytes and line separators


@dataclass(frozen=True)
class LibraryEntry:
    directory: Path
    name: str
    image_suffix: str
    signature: ImageSignature
    last_used_ns: int = 0

    @property
    def model_path(self) -> Path:
        return self.directory / MODEL_FILE_NAME

    @property
    def image_path(self) -> Path:
        return self.directory / f"image{self.image_suffix}"

    @property
    def settings_path(self) -> Path:
        return self.directory / "image.toml"


def get_library_directory() -> Path:
    return get_data_directory() / "styles"


def compute_image_id(image_path: Path) -> str:
    with image_path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:STYLE_ID_LENGTH]


def serialise_entry(entry: LibraryEntry) -> bytes:
    record = {
        "format": _FORMAT_VERSION,
        "name": entry.name,
        "image_suffix": entry.image_suffix,
        "size": [entry.signature.width, entry.signature.height],
        "colours": entry.signature.colours.hex(),
    }
    return json.dumps(record).encode()


def read_entry(directory: Path) -> LibraryEntry | None:
    """Returns None for format 1 and for a damaged entry. Both become entries when their image is next used."""
    path = directory / ENTRY_FILE_NAME
    try:
        record = json.loads(path.read_bytes())
        width, height = map(int, record["size"])
        signature = ImageSignature(width, height, bytes.fromhex(record["colours"]))
        name = _sanitise_name(record["name"])
        entry = LibraryEntry(directory, name, record["image_suffix"], signature, path.stat().st_mtime_ns)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        log.debug("Ignoring %s: %r", path, error)
        return None
    is_signature_valid = min(width, height) > 0 and len(signature.colours) == SIGNATURE_BYTE_COUNT
    return entry if is_signature_valid and entry.image_suffix in IMAGE_SUFFIXES and entry.image_path.is_file() else None


def list_entries(shipped_names: Collection[str] = ()) -> list[LibraryEntry]:
    """Returns the entries sorted by name, and decodes no image.

    A stored name gets a numeric suffix if it collides: a later release may ship it, or two libraries may be merged.
    """
    directories = sorted(get_library_directory().glob("?" * STYLE_ID_LENGTH))
    entries = list(filter(None, map(read_entry, directories)))
    all_names = [*shipped_names, *(entry.name for entry in entries)]
    used_keys = set(map(get_name_key, [*shipped_names, *_RESERVED_NAMES]))
    for index, entry in enumerate(entries):
        if get_name_key(entry.name) in used_keys:
            entries[index] = replace(entry, name=choose_unique_name(entry.name, all_names))
            all_names.append(entries[index].name)
        used_keys.add(get_name_key(entries[index].name))
    return sorted(entries, key=lambda entry: get_name_key(entry.name))


def find_entry_by_name(name: str, shipped_names: Collection[str]) -> LibraryEntry | None:
    key = get_name_key(name)
    return next((entry for entry in list_entries(shipped_names) if get_name_key(entry.name) == key), None)


def find_style_directory(image_path: Path) -> Path:
    """Returns the directory of the style trained from this file or from another encoding of it, or else a new one."""
    directory = get_library_directory() / compute_image_id(image_path)
    if (directory / MODEL_FILE_NAME).exists() or read_entry(directory):
        return directory
    for entry in list_entries():
        try:
            signature = compute_signature(image_path)
        except UserError:  # loading the style reports it
            break
        with suppress(UserError):  # the stored image is damaged, or has just been deleted
            if are_signatures_similar(signature, entry.signature) and has_same_detail(image_path, entry.image_path):
                return entry.directory
    return directory


def get_name_key(name: str) -> str:
    """Names are compared regardless of case and Unicode normalisation form, like file names on macOS."""
    return unicodedata.normalize("NFC", name).casefold()


def choose_unique_name(stem: str, used_names: Collection[str]) -> str:
    """Returns `stem`, or else the first of `stem-2`, `stem-3`, ... that is neither used nor reserved."""
    name = _sanitise_name(stem)
    used_keys = set(map(get_name_key, [*used_names, *_RESERVED_NAMES]))
    candidates = itertools.chain([name], (f"{name}-{index}" for index in itertools.count(2)))
    return next(candidate for candidate in candidates if get_name_key(candidate) not in used_keys)


def _sanitise_name(text: str) -> str:
    """Replaces only the characters that cannot be printed on one line, or that separate the parts of a path."""
    name = "".join(
        "_" if character in "/\\" or unicodedata.category(character) in _UNPRINTABLE_CATEGORIES else character
        for character in text
    )
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip() or "style"
