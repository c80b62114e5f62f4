"""How every command writes files: checked before the work, whole or not at all, and never over the user's own.

    outputs = Outputs([path], overwrite=arguments.overwrite)  # before the work
    outputs.write(path, content)

Pictures, repainted videos, nets, settings and checkpoints end in a mark, a digest of all that comes before it. So a
file tells by itself, wherever it is moved, that StyleVR wrote it and that nobody has changed it since.
"""

import hashlib
import io
import os
import secrets
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, TypeVar

from viewer.core.errors import UserError

_LABEL, _DIGITS, _PIECE = b"Written by StyleVR ", 32, 2**20
_RETRY_DELAYS_S = [0.01 * 2**attempt for attempt in range(10)]

T = TypeVar("T")
OutputContent = bytes | Callable[[BinaryIO], None]  # or what writes them


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


# By suffix: how many of a file's last bytes give way, and the ending that carries a mark where readers ignore it.
# Other kinds have no mark, and are replaced only when the user names them.
_ENDINGS: dict[str, tuple[int, Callable[[bytes], bytes]]] = {
    ".png": (12, lambda mark: _png_chunk(b"tEXt", b"Software\0" + mark) + _png_chunk(b"IEND", b"")),
    ".onnx": (0, lambda mark: bytes([0x32, len(mark)]) + mark),  # the model's doc_string
    ".pt": (2, lambda mark: len(mark).to_bytes(2, "little") + mark),  # the zip archive's comment
    ".mp4": (0, lambda mark: (8 + len(mark)).to_bytes(4) + b"free" + mark),  # a box that players skip
    ".toml": (0, lambda mark: b"\n# " + mark + b"\n"),
    **dict.fromkeys((".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"), (0, lambda mark: mark)),
}


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def append_checksum(path: Path, content: bytes) -> bytes:
    """`content` as it is stored at `path`."""
    file = io.BytesIO(content)
    _mark(path, file)
    return file.getvalue()


def _mark(path: Path, file: BinaryIO) -> None:
    if path.suffix.lower() in _ENDINGS:
        file.write(_ending(path, file, file.seek(0, os.SEEK_END) - _ENDINGS[path.suffix.lower()][0]))


def _ending(path: Path, file: BinaryIO, length: int) -> bytes:
    """What is to follow the first `length` bytes, after which it leaves the file. A video need not fit in memory."""
    sha = hashlib.sha256()
    for start in range(file.seek(0), length, _PIECE):
        sha.update(file.read(min(_PIECE, length - start)))
    return _ENDINGS[path.suffix.lower()][1](_LABEL + sha.hexdigest()[:_DIGITS].encode())


def has_valid_checksum(path: Path) -> bool:
    """Whether StyleVR wrote the file, and nothing has changed it since."""
    if path.suffix.lower() not in _ENDINGS:
        return False
    length, text = len(append_checksum(path, b"")), path.suffix.lower() == ".toml"  # git changes line ends on Windows
    with io.BytesIO(path.read_bytes().replace(b"\r\n", b"\n")) if text else path.open("rb") as file:
        body = file.seek(max(0, file.seek(0, os.SEEK_END) - length))
        found = file.read()
        return _LABEL in found and found == _ending(path, file, body)


class Outputs:
    """The files that a command is about to write. Raises UserError unless all of them can and may be written.

    `named` are paths that the user gave, and `derived` those that the command made up. `overwrite` lets it replace
    the first, and those of the second that are StyleVR's own; None is for a command with no such option. Files whose
    `digest` is in `agreed` need no `overwrite`. `inputs` are never replaced.
    """

    def __init__(
        self,
        explicit_paths: Collection[Path] = (),
        derived_paths: Collection[Path] = (),
        *,
        overwrite: bool | None = None,
        inputs: Iterable[Path] = (),
        replaceable_digests: Collection[str] = (),
    ) -> None:
        self._seen = _survey([*explicit_paths, *derived_paths])
        sources = {_identity(path) for path in inputs} if self._seen else set()
        refused: dict[Path, str] = {}
        mend = "Choose another output, or add --overwrite."
        for path in self._seen:
            with translate_write_errors(path):
                if _identity(path) in sources:
                    refused[path], mend = "is an input, and is never replaced", "Choose another output."
                elif replaceable_digests and compute_digest(path.read_bytes()) in replaceable_digests:
                    continue
                elif overwrite is None:
                    refused[path], mend = "already exists", "Choose another name, or delete it first."
                elif path not in explicit_paths and not has_valid_checksum(path):
                    refused[path] = "is not StyleVR's, or has been changed since, so even --overwrite spares it"
                    mend = "Choose another output, or move these files away."
                elif not overwrite:
                    refused[path] = "already exists"
        if refused:
            raise UserError("".join(f"{path} {reason}.\n" for path, reason in refused.items()) + mend)
        for path in self._seen:
            with translate_write_errors(path):  # fails if it is read-only, or on Windows held by another program
                _open_for_update(path).close()

    def write_file(self, path: Path, content: OutputContent) -> None:
        """Replaces only the very file that was checked, or the one that this wrote last."""
        self.write_files({path: content})

    def write_files(self, files: Mapping[Path, OutputContent]) -> None:
        """None is put in place until all are on the disk, and may be."""
        with ExitStack() as stack:
            ready = {}
            for path, content in files.items():
                with translate_write_errors(path):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    ready[path] = stack.enter_context(_scratch(path.parent))
                    with _open_for_update(ready[path]) as file:
                        file.write(content) if isinstance(content, bytes) else content(file)
                        _mark(path, file)
                        file.flush()
                        os.fsync(file.fileno())
                    if get_file_version(path) not in (None, self._seen.get(path)):
                        raise UserError(f"{path} appeared or changed while StyleVR worked, and was kept. Move it away.")
            for path, scratch in ready.items():
                with translate_write_errors(path):
                    retry_while_locked(partial(scratch.replace, path))
                    self._seen[path] = get_file_version(path)


def retry_while_locked(operation: Callable[[], T]) -> T:
    """Retries `operation` on PermissionError for about 10 s: antivirus and sync programs briefly lock new files."""
    for delay_s in _RETRY_DELAYS_S:
        try:
            return operation()
        except PermissionError:
            time.sleep(delay_s)
    return operation()


def _open_for_update(path: Path) -> BinaryIO:
    """A read-only file fails at once, and a locked one is retried."""
    if not os.access(path, os.W_OK):
        return path.open("r+b")
    return retry_while_locked(lambda: path.open("r+b"))


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into a message with the mend."""
    try:
        yield
    except OSError as error:
        held = isinstance(error, PermissionError)
        mend = "Close any program that has it open" if held else "Free some disk space, check the name"
        raise UserError(
            f"{path} cannot be written: {error.strerror or error}.\n{mend}, or choose another place."
        ) from error


def _survey(paths: Iterable[Path]) -> dict[Path, object]:
    """The version of each that exists. Missing folders are not made yet, but it must be possible to."""
    found: dict[Path, object] = {}
    places: set[Path] = set()
    folders: dict[Path, Path] = {}
    for path in paths:
        with translate_write_errors(path):
            if path.parent not in folders:
                nearest = next((folder for folder in path.absolute().parents if folder.exists()), path.parent)
                if nearest.is_file():
                    raise UserError(f"{path} cannot be written: {nearest} is not a folder. Choose another output.")
                with _scratch(nearest):
                    folders[path.parent] = path.parent.resolve()
            if version := get_file_version(path):
                if not path.is_file():
                    raise UserError(f"{path} is a folder or a device, not a file. Choose another output.")
                found[path] = version
        if (place := folders[path.parent] / path.name) in places:
            raise UserError(f"Two outputs would both be {path}. Give one of them another name.")
        places.add(place)
    for place in places & {above for folder in folders.values() for above in (folder, *folder.parents)}:
        raise UserError(f"{place} would be both a file and a folder. Give one of them another name.")
    return found


def get_file_version(path: Path) -> object:
    """Changes whenever the file does; None if there is none."""
    with suppress(OSError):
        return attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")(path.stat())
    return None


def _identity(path: Path) -> tuple[int, int] | Path:
    """The same for every name of a file. Some network drives do not number theirs."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Not from `tempfile`, whose files only their owner may read, and which on Windows retries a refusal for ever."""
    path = folder / f".stylevr-{secrets.token_hex(8)}.partial"
    path.open("xb").close()
    try:
        yield path
    finally:
        retry_while_locked(partial(path.unlink, missing_ok=True))
