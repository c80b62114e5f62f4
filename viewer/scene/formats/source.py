"""Reads a scene file and the files that it references. Opens only local, regular files."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from viewer.core.errors import UserError
from viewer.io.outputs import get_file_version
from viewer.scene.data import FileSearch
from viewer.scene.formats import limits
from viewer.scene.formats.code_pages import list_spellings
from viewer.scene.formats.text import decode_text

log = logging.getLogger(__name__)

# A URL, or a Windows UNC or device path, for which even an existence check opens a connection.
REMOTE_PATH = re.compile(r"[a-z][a-z0-9+.-]+://|//|/\?\?/", re.IGNORECASE)
# Searched for textures that are referenced without a directory, relative to the referencing file.
TEXTURE_DIRECTORIES = ("textures", "texture", "tex", "maps", "images", "../textures")


class MissingFile(UserError):
    pass


class Source:
    def __init__(self, path: Path, animation: str | None = None) -> None:
        self.path = path
        self.animation = animation  # None selects the file's first animation
        self.ignored_features: set[str] = set()  # features that the file uses and the viewer does not show
        self.file_versions = {path: get_file_version(path)}  # of every file that was read
        self.file_searches: set[FileSearch] = set()
        self.messages: list[tuple[int, str]] = []  # the level and text of each logged message
        self._bytes_read = 0

    def log_info(self, message: str) -> None:
        self._log_message(logging.INFO, message)

    def log_warning(self, message: str) -> None:
        self._log_message(logging.WARNING, message)

    def _log_message(self, level: int, message: str) -> None:
        text = f"{self.path.name}: {message}"
        self.messages.append((level, text))
        log.log(level, "%s", text)

    def read_header(self, size: int = 65_536) -> bytes:
        """Returns the first `size` bytes of the scene file. The default is enough for any header."""
        limits.check_limit(self.path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
        with self.path.open("rb") as file:
            return file.read(size)

    def read_reference(self, reference: str, directory: Path | None = None) -> bytes:
        return self.read_bytes(self.resolve_reference(reference, directory))

    def read_bytes(self, path: Path) -> bytes:
        self.file_versions.setdefault(path, get_file_version(path))
        self.count_bytes(path.stat().st_size)
        return path.read_bytes()

    def count_bytes(self, size: int) -> None:
        """Adds `size` bytes, about to be read or decompressed, to the total, and checks `MAX_FILE_BYTES`."""
        self._bytes_read += size
        limits.check_limit(self._bytes_read, limits.MAX_FILE_BYTES, "bytes")

    def read_text(self, path: Path) -> str:
        self.file_versions.setdefault(path, get_file_version(path))
        limits.check_text_size(path.stat().st_size)
        data = path.read_bytes()
        if not (text := decode_text(data)) and len(data) > 4:  # more than a byte order mark
            raise UserError(f"{path.name} is not text. Export it again.")
        return text

    def has_local_file(self, reference: str) -> bool:
        """Whether `reference`, exactly as written, names a local file."""
        self.file_searches.add(search_file(reference, self.path.parent))
        return not REMOTE_PATH.match(reference.replace("\\", "/")) and (self.path.parent / reference).is_file()

    def resolve_reference(self, reference: str, directory: Path | None = None) -> Path:
        """Returns the result of `search_file`. `directory` defaults to that of the scene file."""
        search = search_file(reference, directory or self.path.parent)
        self.file_searches.add(search)
        if search.path:
            if search.relocated_reference:
                self.log_info(f"using {search.relocated_reference} for {reference}.")
            return search.path
        if REMOTE_PATH.match(_normalise_reference(reference)):
            raise UserError(
                f"it references {reference}, and the viewer never uses the network. Put that file beside it."
            )
        raise MissingFile(f"{reference} is missing. Put it beside the scene file, or export one GLB file.")


def search_file(reference: str, directory: Path) -> FileSearch:
    """Finds the file at `reference` relative to `directory`, or else the one that matches its longest suffix.

    The fallback ignores case: exporters often write an absolute path from the author's case-insensitive file system.
    """
    normalised_reference = _normalise_reference(reference)
    if not REMOTE_PATH.match(normalised_reference) and (directory / normalised_reference).is_file():
        return FileSearch(reference, directory, directory / normalised_reference)
    for components, is_relocated in _list_candidates(reference):
        if path := _find_file(directory, components):
            return FileSearch(reference, directory, path, "/".join(components) if is_relocated else "")
    return FileSearch(reference, directory, None)


def are_files_unchanged(files: Mapping[Path, object], searches: Iterable[FileSearch]) -> bool:
    """Whether each of `files` still has its version, and each of `searches` still gives its result."""
    return all(get_file_version(path) == version for path, version in files.items()) and all(
        search_file(search.reference, search.directory) == search for search in searches
    )


def _normalise_reference(reference: str) -> str:
    return reference.replace("\\", "/").removeprefix("file:///")


def _list_candidates(reference: str) -> Iterator[tuple[list[str], bool]]:
    """Yields relative paths as components, best match first, each with whether its directory differs."""
    spellings = map(_normalise_reference, list_spellings(reference))
    paths = [[component for component in spelling.split("/") if component not in ("", ".")] for spelling in spellings]
    for dropped_count in range(max(map(len, paths))):
        yield from ((path[dropped_count:], dropped_count > 0) for path in paths if dropped_count < len(path))
    for directory in TEXTURE_DIRECTORIES:
        yield from (([*directory.split("/"), path[-1]], True) for path in paths if path)


def _find_file(path: Path, components: list[str]) -> Path | None:
    """Returns the file at `components` below `path`, ignoring case and Unicode normalisation, or None."""
    if not components:
        return path if path.is_file() else None
    entries = sorted(path.iterdir(), key=lambda entry: entry.name != components[0]) if path.is_dir() else []
    matches = (
        entry for entry in [*entries, path / ".."] if _normalise_name(entry.name) == _normalise_name(components[0])
    )
    return next(filter(None, (_find_file(entry, components[1:]) for entry in matches)), None)


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
