"""Detects a truncated video file from the sizes that its container declares. FFmpeg treats one as a shorter video."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from viewer.core.errors import UnreadableMediaError

if TYPE_CHECKING:
    import av

_EBML_SEGMENT_ID = b"\x18\x53\x80\x67"
_UNKNOWN_RIFF_SIZE = 2**32 - 1


def check_not_truncated(path: Path, reader: "av.container.InputContainer") -> None:
    """Raises UnreadableMediaError if the file is shorter than declared. A stream of unknown size passes."""
    with path.open("rb") as file:
        if "matroska" in reader.format.name:
            declared_size = _read_matroska_size(file)
        elif "avi" in reader.format.name:
            declared_size = _read_avi_size(file)
        else:
            ends = (entry.pos + entry.size for stream in reader.streams for entry in stream.index_entries)
            declared_size = max(ends, default=0)
        file_size = file.seek(0, os.SEEK_END)
    if file_size < declared_size:
        raise UnreadableMediaError(
            f"{path} cannot be read as a video (it is truncated: {file_size:,} of {declared_size:,} bytes). "
            "Copy or download it again, or export the part that plays from a video editor."
        )


def _read_matroska_size(file: BinaryIO) -> int:
    """Returns the offset of the end of the Segment, which follows the EBML header, or 0 if it is unknown."""
    file.seek(4)
    file.seek(_read_ebml_size(file) or 0, os.SEEK_CUR)
    if file.read(4) != _EBML_SEGMENT_ID:
        return 0
    size = _read_ebml_size(file)
    return 0 if size is None else file.tell() + size


def _read_ebml_size(file: BinaryIO) -> int | None:
    """Reads a variable-length integer. Returns None for the value with all bits set, which means "unknown"."""
    first_byte = file.read(1)
    byte_count = 9 - int.from_bytes(first_byte).bit_length()
    mask = 2 ** (7 * byte_count) - 1
    size = int.from_bytes(first_byte + file.read(byte_count - 1)) & mask
    return None if size == mask else size


def _read_avi_size(file: BinaryIO) -> int:
    """Returns the offset of the end of the last RIFF chunk. A file over 1 GB has several."""
    end = 0
    while file.read(4) == b"RIFF":
        size = int.from_bytes(file.read(4), "little")
        if size == _UNKNOWN_RIFF_SIZE:
            break
        end = file.tell() + size
        file.seek(end + size % 2)
    return end
