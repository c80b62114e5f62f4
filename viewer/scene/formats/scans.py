"""Recognises the output of 3D scanning software, whose colours already contain the scene's lighting."""

import re

SCANNER_NAME = re.compile(
    r"\b(?:polycam|scaniverse|3d ?scanner ?app|kiri ?engine|matterport|agisoft|metashape|photoscan|meshroom|alicevision"
    r"|reality ?(?:capture|scan)|capturing ?reality|3df ?zephyr|pix4d\w*|contextcapture|openmvs)\b(?![-.]\w)",
    re.IGNORECASE,
)
HEADER_LENGTH = 4096


def is_scanner_name(generator: str) -> bool:
    """Whether `generator` names scanning software. A file name such as `polycam.blend` does not count."""
    return bool(SCANNER_NAME.search(generator))


def has_scanner_comment(text: str) -> bool:
    """Whether a comment in the first HEADER_LENGTH characters of OBJ, MTL or PLY `text` names scanning software."""
    comments = re.findall(r"(?m)^\s*(?:#|comment\s(?!\s*TextureFile))(.*)", text[:HEADER_LENGTH])
    return any(map(is_scanner_name, comments))
