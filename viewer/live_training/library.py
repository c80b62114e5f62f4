"""Adds image styles to the library, and deletes them. `viewer/inference/library_index.py` describes its files."""

import logging
import os
import secrets
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout

from viewer.core.errors import UserError
from viewer.inference.library_index import (
    ENTRY_FILE_NAME,
    LibraryEntry,
    choose_unique_name,
    compute_image_id,
    find_entry_by_name,
    get_library_directory,
    list_entries,
    read_entry,
    serialise_entry,
)
from viewer.inference.style_archive import archive_trained_model
from viewer.inference.style_files import (
    Style,
    get_shipped_paths,
    read_image_settings,
    read_library_styles,
    refresh_training_state,
)
from viewer.io.image_similarity import compute_signature
from viewer.io.outputs import retry_while_locked

log = logging.getLogger(__name__)

MAX_RECENT_STYLES = 8  # in the default cycle: each costs an inference session and a thumbnail
_LOCK_TIMEOUT_S = 10.0


def prepare_image_styles(styles: Sequence[Style], steps: int | None) -> list[Style]:
    """Records the use of the requested image styles in the library, and returns `styles` ready for training.

    `steps` is the value of --style-steps. With 0, an image that has no net is not stored. An unfinished style that was
    requested by name resumes training only if `steps` is positive.
    """
    prepared_styles = []
    for style in styles:
        is_named = bool(style.library_name) and style.is_required
        if style.source_path and (steps != 0 or style.path.exists()):
            try:
                _store_style(style, style.source_path)
            except (UserError, OSError) as error:
                log.warning("%s was not added to the library. %s", style.name, error)
        if is_named or style.source_path:
            with suppress(OSError):
                os.utime(style.path.with_name(ENTRY_FILE_NAME))
        prepared_styles.append(refresh_training_state(style) if is_named and steps else style)
    return prepared_styles


def find_recent_styles(previous: Sequence[Style] = ()) -> list[Style]:
    """Returns the most recently used learnt styles, and those in the cycle of `previous`, sorted by name."""
    entries = list_entries(get_shipped_paths())
    recent_entries = sorted(entries, key=lambda entry: -entry.last_used_ns)[:MAX_RECENT_STYLES]
    model_paths = {entry.model_path for entry in recent_entries}
    model_paths |= {style.path for style in previous if style.is_in_cycle}
    return read_library_styles([entry for entry in entries if entry.model_path in model_paths])


def delete_style(name: str) -> str:
    """Deletes the library's files for the learnt style `name`, and returns its listed name.

    If a canvas uses the style, the canvas archive keeps its net. Raises UserError while it is being trained.
    """
    if name in get_shipped_paths():
        raise UserError(f"'{name}' is a shipped style. --delete-style deletes only learnt styles.")
    entry = find_entry_by_name(name, get_shipped_paths())
    if entry is None:
        raise UserError(f"There is no learnt style '{name}'.\nPass a name that --list-styles prints.")
    training_lock_path = entry.directory / "lock"
    with _create_library_lock():
        try:
            with FileLock(training_lock_path, timeout=0):
                archive_trained_model(entry.model_path)
                for path in _list_entry_files(entry):
                    retry_while_locked(partial(path.unlink, missing_ok=True))
        except Timeout:
            raise UserError(f"'{entry.name}' is being trained.\nClose the program that trains it first.") from None
        with suppress(OSError):  # the directory stays if it contains any other file
            training_lock_path.unlink(missing_ok=True)
            entry.directory.rmdir()
    return entry.name


def _list_entry_files(entry: LibraryEntry) -> list[Path]:
    """The image and the entry file are last, so that an interrupted deletion can be repeated."""
    return [
        *entry.directory.glob(".*.partial"),
        entry.directory / "checkpoint.pt",
        entry.model_path.with_suffix(".toml"),
        entry.model_path,
        entry.settings_path,
        entry.image_path,
        entry.directory / ENTRY_FILE_NAME,
    ]


def _create_library_lock() -> FileLock:
    """Serialises the changes of concurrent processes, so that names are unique. Readers need no lock."""
    return FileLock(get_library_directory() / "library.lock", timeout=_LOCK_TIMEOUT_S)


def _store_style(style: Style, source_path: Path) -> None:
    directory = style.path.parent
    if entry := read_entry(directory):
        _write_settings(entry, source_path)
        return
    try:
        signature = compute_signature(source_path)
    except UserError:  # loading the style reports it
        return
    directory.mkdir(parents=True, exist_ok=True)
    with _create_library_lock():
        if read_entry(directory):  # another process has stored it meanwhile
            return
        shipped_names = get_shipped_paths()
        used_names = [*shipped_names, *(entry.name for entry in list_entries(shipped_names))]
        name = choose_unique_name(source_path.stem, used_names)
        entry = LibraryEntry(directory, name, source_path.suffix.lower(), signature)
        _replace_file(entry.image_path, source_path.read_bytes())
        if compute_image_id(entry.image_path) != directory.name:
            entry.image_path.unlink()
            raise UserError(f"{source_path} has changed since it was loaded.")
        _write_settings(entry, source_path)
        _replace_file(directory / ENTRY_FILE_NAME, serialise_entry(entry))
    log.info("Added %r to the library as %r.", source_path.name, name)


def _write_settings(entry: LibraryEntry, source_path: Path) -> None:
    """Leaves the file unmodified if its values are current, which preserves a user's comments in it."""
    settings = read_image_settings(source_path, entry)
    with suppress(OSError, ValueError):
        if tomllib.loads(entry.settings_path.read_text("utf-8-sig")) == settings:
            return
    _replace_file(entry.settings_path, tomli_w.dumps(settings).encode(errors="replace"))


def _replace_file(path: Path, content: bytes) -> None:
    """Writes atomically. `Outputs` is unsuitable: its checksum trailer would change an image's digest."""
    temporary_path = path.with_name(f".library-{secrets.token_hex(8)}.partial")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        retry_while_locked(partial(temporary_path.replace, path))
    finally:
        temporary_path.unlink(missing_ok=True)
