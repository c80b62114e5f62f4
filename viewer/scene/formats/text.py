"""Text decoding and number normalisation for all scene formats."""

import codecs
import re

# Scene files have few non-ASCII letters. With more candidate code pages, chardet detects `baño` as Polish.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
DECIMAL_COMMA = re.compile(r",(?<=\d,)(?=\d)")
# As in Windows, the five unassigned bytes map to control characters, so that decoding is reversible.
WINDOWS_1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def decode_text(data: bytes) -> str:
    """Returns `data` as text with Unix line endings, or "" if it is binary."""
    if not (encoding := _detect_encoding(data)):
        return ""
    if codecs.lookup(encoding).name == "cp1252":
        text = codecs.charmap_decode(data, "strict", WINDOWS_1252)[0]  # type: ignore[arg-type]
    else:
        text = data.decode(encoding, "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _detect_encoding(data: bytes) -> str | None:
    if data.isascii() and b"\0" not in data:  # most files; chardet takes 0.1 s to start, and 8 ms a megabyte
        return "ascii"
    import chardet

    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]


def encode_windows_1252(text: str) -> bytes:
    """Recovers the bytes that `decode_text` read as Windows-1252. Raises UnicodeError for other `text`."""
    return codecs.charmap_encode(text, "strict", codecs.charmap_build(WINDOWS_1252))[0]


def replace_decimal_commas(numbers: str) -> str:
    """Converts 1,5 to 1.5. Some exporters format numbers in the system locale."""
    return DECIMAL_COMMA.sub(".", numbers)
