"""Content ids for styles, and the archive in which a canvas (a file of brush strokes) finds a style by its id.

A canvas is untrusted input, so it holds no paths. An id can open only a shipped style, or a copy of a style that this
user has painted with.
"""

import hashlib
import logging
import re
import shutil
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from viewer.core.directories import get_data_directory
from viewer.core.errors import UserError
from viewer.inference.library_index import MODEL_FILE_NAME, compute_image_id, get_library_directory, read_entry
from viewer.inference.style_files import (
    SHIPPED_MODELS_DIRECTORY,
    Style,
    find_styles,
    list_sidecar_files,
    read_image_style,
)
from viewer.io.outputs import get_file_version

log = logging.getLogger(__name__)

_SHIPPED_PREFIX = "shipped:"  # followed by a name, which stays valid when a release retrains the net
_DIGEST_LENGTH = 20
_MAX_MODEL_BYTES = 1 << 28  # a larger model has no id, and is identified by its name


def get_style_id(style: Style) -> str | None:
    """None if the style's files are unreadable or too large. The result is cached for each version of a model."""
    if style.is_image_style:
        return style.path.parent.name  # the digest of its image
    if style.path.is_relative_to(SHIPPED_MODELS_DIRECTORY):
        return _SHIPPED_PREFIX + style.name
    return _digest_model(style)


def find_style_by_id(style_id: str) -> Style | None:
    for path in SHIPPED_MODELS_DIRECTORY.rglob("*.onnx"):
        if style_id == _SHIPPED_PREFIX + path.stem:
            return find_styles([path.stem])[0]
    if not re.fullmatch(f"[0-9a-f]{{{_DIGEST_LENGTH}}}", style_id):
        return None
    try:
        style = find_styles([str(_get_archive_directory(style_id))])[0]
        if style.source_path:
            style = read_image_style(style.source_path, _find_trained_model(style_id), style.is_required)
    except (UserError, OSError):
        return None
    # Opening a canvas never starts training, or adds a deleted style to the library again.
    return replace(style, is_training=False, source_path=None, library_name=style.name if style.is_image_style else "")


def _find_trained_model(style_id: str) -> Path:
    """Returns the library's net, unless only the archive has one. If neither has, the returned path does not exist."""
    library_path = get_library_directory() / style_id / MODEL_FILE_NAME
    archived_path = _get_archived_model_path(style_id)
    return archived_path if archived_path.exists() and not library_path.exists() else library_path


def archive_trained_model(model_path: Path) -> None:
    """Moves the library's net at `model_path` into the archive, if a canvas uses its style. Call before deletion."""
    style_id = model_path.parent.name
    if model_path.exists() and _get_archive_directory(style_id).exists():
        archived_path = _get_archived_model_path(style_id)
        archived_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(model_path, archived_path)


def archive_style(style: Style) -> None:
    """Copies the style's files into the archive, unless it is shipped or already there."""
    style_id = get_style_id(style)
    if not style_id or style_id.startswith(_SHIPPED_PREFIX) or _get_archive_directory(style_id).exists():
        return
    directory = _get_archive_directory(style_id)
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent) as temporary_directory:
            copy_directory = Path(temporary_directory, style_id)
            for path, relative_path in _map_archived_files(style).items():
                destination = copy_directory / relative_path
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, destination)
            copy = find_styles([str(copy_directory)])[0]
            if (compute_image_id(copy.source_path) if copy.source_path else get_style_id(copy)) != style_id:
                raise UserError(f"{style.source_path or style.path} has changed since it was loaded")
            copy_directory.rename(directory)
    except (OSError, UserError) as error:
        if not directory.exists():  # another viewer may have archived it meanwhile
            log.warning("The style %s was not archived, so its strokes will need --style: %s", style.name, error)


def _map_archived_files(style: Style) -> dict[Path, Path]:
    """Maps each file of `style` to its relative path in the archive. A learnt net stays in the library."""
    if not (style.is_image_style and style.image_path):
        paths = [*_list_model_files(style.path), *list_sidecar_files(style.path)]
        return {path: path.relative_to(style.path.parent) for path in paths}
    entry = read_entry(style.path.parent)
    image_path = entry.image_path if entry else style.image_path
    return {path: Path(style.name + path.suffix) for path in [image_path, *list_sidecar_files(image_path)]}


def _get_archived_model_path(style_id: str) -> Path:
    return get_data_directory() / "canvas-nets" / style_id / MODEL_FILE_NAME


def _get_archive_directory(style_id: str) -> Path:
    return get_data_directory() / "canvas-styles" / style_id


@lru_cache(256)
def _digest_model(style: Style) -> str | None:
    hasher = hashlib.sha256(repr(([*map(float, style.input_range + style.output_range)], style.bgr)).encode())
    try:
        for path in _list_model_files(style.path):
            hasher.update(path.read_bytes())
    except (OSError, UserError):
        return None
    return hasher.hexdigest()[:_DIGEST_LENGTH] if get_file_version(style.path) == style.version else None


def _list_model_files(path: Path) -> list[Path]:
    """The ONNX file and its external data files. Raises UserError if they are invalid or too large."""
    import onnx
    from google.protobuf.message import DecodeError

    paths = [path]
    if path.stat().st_size <= _MAX_MODEL_BYTES:
        try:
            tensors = onnx.load(path, format="protobuf", load_external_data=False).graph.initializer
        except DecodeError as error:
            raise UserError(f"{path} is not an ONNX model") from error
        locations = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
        paths += [path.parent / location for location in sorted(locations)]
    for data_path in paths[1:]:
        is_inside = data_path.is_relative_to(path.parent) and ".." not in data_path.relative_to(path.parent).parts
        if not (is_inside and data_path.resolve().is_relative_to(path.parent.resolve()) and data_path.is_file()):
            raise UserError(f"the external data of {path} is not a file in its directory")
    if sum(file_path.stat().st_size for file_path in paths) > _MAX_MODEL_BYTES:
        raise UserError(f"{path} exceeds {_MAX_MODEL_BYTES >> 20} MB")
    return paths
