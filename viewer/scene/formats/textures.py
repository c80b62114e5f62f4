"""Loads a scene's textures. Every header is checked against the limits before any image is decoded."""

import io
import math
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from viewer.core.errors import UserError
from viewer.scene.data import TextureData, Wrap
from viewer.scene.formats import limits
from viewer.scene.formats.source import MissingFile, Source
from viewer.scene.formats.texture_baking import BakeInput, Combiner, bake_texture

# An allowlist, because Pillow runs external programs for some other formats.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "DDS", "AVIF", "TGA")
KTX2_SIGNATURE = b"\xabKTX 20\xbb"
_SIZE_FIX_HINT = "Scale the textures down."

Pixels = NDArray[np.uint8]
Reader = Callable[[], bytes | memoryview]


class _Ktx2ImageFile(ImageFile.ImageFile):
    """A Basis Universal KTX2 file as a Pillow image. It is transcoded by `convert`."""

    format = "KTX2"

    def _open(self) -> None:
        import opengl_basisu

        try:
            self._texture = opengl_basisu.open(self.fp.getvalue())  # type: ignore[union-attr]
        except ValueError as error:
            raise Image.UnidentifiedImageError from error
        self._mode = "RGBA"
        self._size = self._texture.width, self._texture.height

    def convert(self, *_: object) -> Image.Image:  # type: ignore[override]
        return Image.fromarray(self._texture.transcode("rgba8").data)


class TextureLoader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._reserved: dict[Hashable, Pixels | None] = {}
        self._decode_jobs: list[tuple[str, Pixels, Image.Image, Image.Image | None]] = []
        self._textures: dict[Hashable, TextureData] = {}
        self._total_pixel_count = 0
        self._bake_jobs: dict[Hashable, tuple[Pixels, Sequence[BakeInput], Combiner]] = {}
        self._baked_pixel_count = 0

    def reserve_pixels(
        self, key: Hashable, name: str, read_data: Reader, read_alpha: Reader | None = None
    ) -> Pixels | None:
        """Returns the array that `decode_all` will fill. Warns and returns None for a missing or unreadable image."""
        if key not in self._reserved:
            self._reserved[key] = None
            try:
                image = self._open_image(name, read_data)
                alpha = self._open_image(name, read_alpha) if read_alpha else None
            except MissingFile as error:
                self._source.log_warning(f"a texture is skipped: {error}")
            except Image.UnidentifiedImageError:
                self._source.log_warning(f"the texture {name} is skipped: it cannot be read. Save it as PNG or JPEG.")
            else:
                pixels = self._reserved[key] = np.empty((image.height, image.width, 4), np.uint8)
                self._decode_jobs.append((name, pixels, image, alpha))
        return self._reserved[key]

    def reserve_baked(self, key: Hashable, inputs: Sequence[BakeInput], combine: Combiner) -> Pixels:
        """Returns the array that `decode_all` will compute from `inputs`. `key` identifies `combine`."""
        parameters = [bake_input._replace(pixels=None) for bake_input in inputs]
        key = key, *parameters, *(id(bake_input.pixels) for bake_input in inputs)
        if key not in self._bake_jobs:
            sizes = [
                bake_input.pixels.shape[:2]
                for bake_input in inputs
                if bake_input.pixels is not None and bake_input.is_aligned
            ]
            height, width = max(sizes, key=math.prod)
            self._baked_pixel_count += height * width
            description = "texture pixels or more in specular, sheen and glass materials"
            limits.check_limit(self._baked_pixel_count, limits.MAX_TOTAL_TEXTURE_PIXELS, description, _SIZE_FIX_HINT)
            self._bake_jobs[key] = np.empty((height, width, 4), np.uint8), inputs, combine
        return self._bake_jobs[key][0]

    def get_texture(
        self, pixels: Pixels | None, wrap: tuple[Wrap, Wrap] = ("repeat", "repeat"), use_nearest_filter: bool = False
    ) -> TextureData | None:
        """Returns one TextureData for each combination of `pixels` and sampler, so materials share it on the GPU."""
        if pixels is None:
            return None
        return self._textures.setdefault(
            (id(pixels), wrap, use_nearest_filter), TextureData(pixels, wrap, use_nearest_filter)
        )

    def decode_all(self) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda job: _decode_into(*job), self._decode_jobs))
            list(pool.map(lambda job: bake_texture(*job), self._bake_jobs.values()))

    def _open_image(self, name: str, read_data: Reader) -> Image.Image:
        try:
            file = io.BytesIO(data := read_data())
            image = (
                _Ktx2ImageFile(file)
                if data[: len(KTX2_SIGNATURE)] == KTX2_SIGNATURE
                else Image.open(file, formats=FORMATS)
            )
        except Image.DecompressionBombError:
            raise UserError(
                f"{name} is over the limit of {limits.MAX_TEXTURE_PIXELS:,} pixels. {_SIZE_FIX_HINT}"
            ) from None
        self._total_pixel_count += image.width * image.height
        limits.check_limit(max(image.size), limits.MAX_TEXTURE_SIDE, f"pixels along a side of {name}", _SIZE_FIX_HINT)
        limits.check_limit(image.width * image.height, limits.MAX_TEXTURE_PIXELS, f"pixels in {name}", _SIZE_FIX_HINT)
        limits.check_limit(
            self._total_pixel_count, limits.MAX_TOTAL_TEXTURE_PIXELS, "texture pixels or more", _SIZE_FIX_HINT
        )
        return image


def _decode_into(name: str, pixels: Pixels, image: Image.Image, alpha: Image.Image | None) -> None:
    try:
        pixels[:] = np.asarray(convert_to_8_bit(image).convert("RGBA"))
        if alpha:
            mask = alpha.convert("RGBA").getchannel("A") if alpha.has_transparency_data else convert_to_8_bit(alpha)
            pixels[..., 3] = np.asarray(mask.convert("L").resize(image.size))
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"the texture {name} is damaged ({error}). Save it again as PNG or JPEG.") from error
    image.close()


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Scales 16-bit greyscale to 8 bits. Pillow's own conversion clips it to white."""
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I") else image
