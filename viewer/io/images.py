"""Lists, decodes and encodes image files."""

import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pillow_heif
from PIL import ExifTags, Image, ImageOps

from viewer.core.errors import UnreadableMediaError, UserError
from viewer.io.colour_spaces import convert_to_srgb, read_cicp

log = logging.getLogger(__name__)

pillow_heif.register_heif_opener()

# HEIC and AVIF are only read: they take seconds to encode, and Windows needs an extension to show them.
_WRITABLE_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".jfif", ".webp", ".bmp", ".tif", ".tiff")
WRITABLE_SUFFIXES = (*_WRITABLE_PHOTO_SUFFIXES, ".gif")
IMAGE_SUFFIXES = (*_WRITABLE_PHOTO_SUFFIXES, ".heic", ".heif", ".hif", ".avif")
MAX_IMAGE_PIXELS = 80_000_000
MAX_PANORAMA_PIXELS = 540_000_000  # 32768 x 16384; for images that are downscaled on loading
_MAX_LISTED_PATHS = 20

# `open_image` enforces the limits, with a message that names the file.
Image.MAX_IMAGE_PIXELS = MAX_PANORAMA_PIXELS
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def list_images(directory: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Returns the sorted files in and below `directory` that have one of `suffixes`. Logs the skipped entries."""
    files: list[Path] = []
    skipped_directories: list[Path] = []
    walk = os.walk(directory, onerror=lambda error: skipped_directories.append(Path(error.filename)))
    for parent, directory_names, file_names in walk:
        files += [path for name in file_names if not is_appledouble(path := Path(parent, name))]
        skipped_directories.extend(path for name in directory_names if (path := Path(parent, name)).is_symlink())
    image_paths = {path for path in files if path.suffix.lower() in suffixes and path.is_file()}
    report_skipped([path for path in files if path not in image_paths], "file(s) in an unsupported format")
    report_skipped(skipped_directories, "linked or unreadable directories")
    return sorted(image_paths)


def is_appledouble(path: Path) -> bool:
    """Whether `path` is a `._NAME` metadata file, which macOS writes beside NAME on other file systems and in ZIPs."""
    if path.name.startswith("._") and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return file.read(4) == b"\x00\x05\x16\x07"
    return False


def report_skipped(paths: Sequence[Path], description: str) -> None:
    """Logs `paths` as one warning. Those after the first `_MAX_LISTED_PATHS` are logged at debug level."""
    names = sorted(map(str, paths))
    if names:
        overflow_note = (
            "\n  and others, which are listed in the log and by --verbose" if names[_MAX_LISTED_PATHS:] else ""
        )
        log.warning(
            "Skipped %d %s:\n  %s%s", len(names), description, "\n  ".join(names[:_MAX_LISTED_PATHS]), overflow_note
        )
    for name in names[_MAX_LISTED_PATHS:]:
        log.debug("Skipped %s", name)


def get_image_format(path: Path) -> str:
    """Returns Pillow's name for the output format that the suffix of `path` selects."""
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise UserError(f"{path} has an unsupported suffix for an output image. Use .png or .jpg.")
    return Image.registered_extensions()[path.suffix.lower()]


def encode_image(image: Image.Image, format: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


@contextmanager
def open_image(path: Path, max_pixels: int = MAX_PANORAMA_PIXELS) -> Iterator[Image.Image]:
    """Opens `path` and reads only its header.

    Raises UnreadableMediaError above `max_pixels`, and for decoding errors inside the `with` block.
    """
    try:
        with Image.open(path) as image_file:
            if image_file.width * image_file.height > max_pixels:
                raise Image.DecompressionBombError
            yield image_file
    except Image.DecompressionBombError:
        raise UnreadableMediaError(f"{path} has over {max_pixels // 10**6} million pixels. Scale it down.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadableMediaError(
            f"{path} cannot be read as an image ({str(error).strip()}). Save it as PNG or JPEG."
        ) from error


def read_artist(path: Path) -> str:
    """Returns the Author or EXIF Artist field ("Authors" in Windows), or "". Decodes no pixels."""
    with open_image(path) as image_file:
        # PNG's own `getexif` would decode the pixels.
        artist = str(image_file.info.get("Author") or Image.Image.getexif(image_file).get(ExifTags.Base.Artist) or "")
    with suppress(UnicodeError):  # Pillow reads EXIF as Latin-1, but programs write UTF-8
        artist = artist.encode("latin-1").decode()
    return artist.strip("\0 ")


def read_image(path: Path, max_size: tuple[int, int] | None = None) -> Image.Image:
    """Returns the image as a photo viewer shows it: upright, 8-bit sRGB, transparency over white.

    With `max_size` (width, height) it is scaled down to fit, and the file may have up to `MAX_PANORAMA_PIXELS`.
    """
    with open_image(path, MAX_PANORAMA_PIXELS if max_size else MAX_IMAGE_PIXELS) as image_file:
        if max_size:
            is_transposed = Image.Image.getexif(image_file).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            stored_max_size = (max_size[1], max_size[0]) if is_transposed else max_size
            if image_file.format in ("JPEG", "MPO"):  # decodes at 1/2, 1/4 or 1/8 size
                image_file.draft(None, _fit_size(image_file.size, stored_max_size))
        image = composite_over_white(decode_frame(image_file, path))
    if max_size:
        image.thumbnail(max_size, Image.Resampling.BICUBIC)
    return image


def _fit_size(size: tuple[int, int], max_size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, max_size[0] / size[0], max_size[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def decode_frame(image_file: Image.Image, path: Path) -> Image.Image:
    """Returns the current frame of `image_file`, upright and in 8-bit sRGB: RGBA if transparent, else RGB."""
    if image_file.mode in ("I", "F"):
        raise UnreadableMediaError(
            f"{path} has 32-bit samples, whose white level is undefined. Save it with 8 or 16 bits."
        )
    image_file.load()
    is_upright = image_file.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return convert_to_srgb(
        image_file if is_upright else ImageOps.exif_transpose(image_file), read_cicp(image_file, path)
    )


def composite_over_white(image: Image.Image) -> Image.Image:
    """Converts RGBA to RGB, and returns any other `image` unchanged."""
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
