"""Style images as textures. They are decoded on a worker thread, so that large ones do not delay the first frame."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL
from PIL import Image, ImageDraw, ImageOps

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.inference.style_files import Style
from viewer.io.images import read_image
from viewer.io.outputs import get_file_version
from viewer.ui.overlay_quads import create_mipmapped_texture

log = logging.getLogger(__name__)

# Every image is resized to this, and drawn at its own aspect. It matches a headset's resolution for a palm at 30 cm.
_SIZE = Size(512, 512)
# An image outside this range would not fit a hand, so it is centre-cropped.
_MIN_ASPECT = 1 / 3
_MAX_ASPECT = 4.0


class Thumbnail(NamedTuple):
    texture: Texture
    aspect: float  # width over height


class ThumbnailLoader(ResourceScope):
    def __init__(self, image_paths: Sequence[Path | None]) -> None:
        self._pending_paths = {style_index: path for style_index, path in enumerate(image_paths) if path}
        self._textures = {style_index: self.own(create_mipmapped_texture(_SIZE)) for style_index in self._pending_paths}
        self._loaded: dict[int, Thumbnail] = {}
        self._placeholder = _upload_thumbnail(self.own(create_mipmapped_texture(_SIZE)), _draw_placeholder(), 1.0)
        self._worker = self.own(ThreadPoolExecutor(1, "thumbnails"))
        self._job: tuple[int, Future[tuple[NDArray[np.uint8], float]]] | None = None
        self._start_next_job(0)

    def get_thumbnail(self, style_index: int, wait: bool) -> Thumbnail:
        """Returns the thumbnail or a placeholder. Without `wait`, uploads at most one decoded image per call."""
        if self._job and self._job[1].done():
            self._finish_job(style_index)
        while wait and style_index in self._pending_paths:
            self._finish_job(style_index)
        return self._loaded.get(style_index, self._placeholder)

    def _start_next_job(self, priority_index: int) -> None:
        self._job = None
        if self._pending_paths:
            style_index = priority_index if priority_index in self._pending_paths else next(iter(self._pending_paths))
            self._job = style_index, self._worker.submit(_decode_thumbnail, self._pending_paths[style_index])

    def _finish_job(self, priority_index: int) -> None:
        assert self._job
        style_index, future = self._job
        try:
            self._loaded[style_index] = _upload_thumbnail(self._textures[style_index], *future.result())
        except UserError as error:
            log.warning("%s Its style gets a placeholder thumbnail.", error)
        del self._pending_paths[style_index]
        self._start_next_job(priority_index)


class ThumbnailCache(ResourceScope):
    """The styles and their thumbnails, shared by the palm display, the menu and the gallery."""

    def __init__(self) -> None:
        self._loader_scope = self.own(ResourceScope())
        self._file_versions: object = None
        self.is_blocking = True  # follows the current `Pacing`

    def get_thumbnail(self, style_index: int, is_visible: bool = True) -> Thumbnail:
        """Returns a placeholder until the image is decoded, unless `is_blocking` and the thumbnail `is_visible`."""
        return self.loader.get_thumbnail(style_index, wait=self.is_blocking and is_visible)

    def set_styles(self, styles: Sequence[Style]) -> None:
        self.styles = styles
        image_paths = [item.image_path for item in styles]
        self.cycled_indices = [index for index, item in enumerate(styles) if item.is_in_cycle]
        if (versions := [(path, path and get_file_version(path)) for path in image_paths]) != self._file_versions:
            self._loader_scope.close()
            self.loader = self._loader_scope.own(ThumbnailLoader(image_paths))
            self._file_versions = versions


def _decode_thumbnail(path: Path) -> tuple[NDArray[np.uint8], float]:
    image = read_image(path)
    aspect = min(max(image.width / image.height, _MIN_ASPECT), _MAX_ASPECT)
    width = min(image.width, image.height * aspect)
    height = min(image.height, image.width / aspect)
    left = (image.width - width) / 2
    top = (image.height - height) / 2
    crop_box = (left, top, left + width, top + height)
    return _convert_to_rgba(image.resize(_SIZE, Image.Resampling.LANCZOS, crop_box, reducing_gap=2)), aspect


def _convert_to_rgba(image: Image.Image) -> NDArray[np.uint8]:
    """Returns a top-down view of bottom-up storage, so that the upload needs no copy on the render thread."""
    return np.asarray(ImageOps.flip(image).convert("RGBA"))[::-1]


def _upload_thumbnail(texture: Texture, pixels: NDArray[np.uint8], aspect: float) -> Thumbnail:
    texture.write_pixels(pixels)
    GL.glGenerateTextureMipmap(texture.name)
    return Thumbnail(texture, aspect)


def _draw_placeholder() -> NDArray[np.uint8]:
    """Returns a generic image icon: a sun over two hills."""
    image = Image.new("RGB", _SIZE, (44, 49, 63))
    draw = ImageDraw.Draw(image)
    draw.circle((356, 160), 52, (196, 156, 84))
    draw.polygon([(200, 512), (390, 290), (512, 410), (512, 512)], (68, 76, 97))
    draw.polygon([(0, 512), (0, 400), (160, 220), (420, 512)], (92, 102, 128))
    return _convert_to_rgba(image)
