"""The spellings that a file name acquires when it is stored in one Windows code page and read in another."""

from collections.abc import Iterator
from contextlib import suppress

from viewer.scene.formats.text import encode_windows_1252

# For each Windows locale: the ANSI code page of its text files, and the OEM code page of its ZIP member names.
CODE_PAGES = (
    ("cp1252", "cp850"),
    ("cp1250", "cp852"),
    ("cp1251", "cp866"),
    ("cp1253", "cp737"),
    ("cp1254", "cp857"),
    ("cp1255", "cp862"),
    ("cp1256", "cp720"),
    ("cp1257", "cp775"),
    *((name, name) for name in ("cp874", "cp932", "cp936", "cp949", "cp950", "cp1258", "utf-8")),
)


def list_spellings(reference: str) -> list[str]:
    """Returns `reference`, followed by the other names that its file may have on disk.

    Neither a scene's text nor a ZIP archive declares its code page. The former is read as Windows-1252, and the
    latter as UTF-8 or code page 437.
    """
    return list(dict.fromkeys([reference, *_generate_spellings(reference)]))


def _generate_spellings(reference: str) -> Iterator[str]:
    for ansi_code_page, oem_code_page in CODE_PAGES:
        names = [reference]
        with suppress(UnicodeError):
            names.append(encode_windows_1252(reference).decode(ansi_code_page))
        for name in names:
            yield name
            with suppress(UnicodeError):
                member_name = name.encode(oem_code_page)
                yield member_name.decode("cp437")
                yield member_name.decode("utf-8")
