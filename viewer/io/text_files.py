"""Reads hand-written text files (settings and scripts), whose encoding depends on the editor or shell."""

import json
import re
import unicodedata
from pathlib import Path

from viewer.core.errors import UserError

# Word processors, web pages and concatenated files introduce these. They are invisible or resemble ASCII.
_TYPOGRAPHIC_CHARACTER = re.compile("[\u2018-\u201f\u00ab\u00bb\u00a0\u202f\u200b\u2013\u2212\ufeff]")


def read_text_file(path: Path) -> str:
    """Decodes UTF-8 or UTF-16, with or without a byte order mark."""
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise UserError(f"{path} is not Unicode text. Save it again with the encoding UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{path} is not text, or mixes two encodings, as PowerShell's >> does. Rewrite it in UTF-8.")
    return text.removesuffix("\x1a")  # cmd's `copy` appends this to concatenated files


def describe_typographic_character(line: str) -> str | None:
    """Returns a fix hint if `line`, which failed to parse, contains a typographic character."""
    match = _TYPOGRAPHIC_CHARACTER.search(line)
    return match and f"It contains a {unicodedata.name(match[0]).lower()}: retype the line in plain characters."
