"""Loads a style image's motif textures from the cache, or builds them. They depend only on the image."""

import hashlib
import io
import logging
import zipfile
from pathlib import Path

import numpy as np

from viewer.core.directories import get_cache_directory
from viewer.core.errors import UserError
from viewer.io.images import read_image
from viewer.io.outputs import Outputs
from viewer.motifs.textures import MAX_SOURCE_SIZE, MotifTextures

log = logging.getLogger(__name__)

_CACHE_VERSION = 1  # raise it when the quilting changes


def load_motif_textures(image_path: Path) -> MotifTextures:
    """Takes 2 to 3 seconds the first time. Any thread may call it."""
    with image_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    cache_path = get_cache_directory() / "motifs" / f"{digest}-{_CACHE_VERSION}.npz"
    try:
        with np.load(cache_path) as arrays:
            return MotifTextures(arrays["sky"], arrays["surface"], arrays["palette"], float(arrays["horizon"]))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        log.debug("Building the motifs of %s", image_path)
    from viewer.motifs.quilting import build_motif_textures  # OpenCV is slow to import

    textures = build_motif_textures(read_image(image_path, MAX_SOURCE_SIZE))
    content = io.BytesIO()
    np.savez(content, **textures._asdict())
    try:
        Outputs([cache_path], overwrite=True).write_file(cache_path, content.getvalue())
    except UserError as error:
        log.debug("The motifs are not cached: %s", error)
    return textures
