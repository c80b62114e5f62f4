"""Rewrites an image file frame by frame, keeping its animation or pages, transparency and Photo Sphere keys."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, PngImagePlugin, TiffImagePlugin

from viewer.core.errors import UnreadableMediaError
from viewer.io import images
from viewer.io.frame_transforms import FrameTransform, transform_with_metadata
from viewer.io.panorama_metadata import build_xmp, embed_right_eye, parse_photo_sphere_keys

log = logging.getLogger(__name__)

MAX_TOTAL_FRAME_PIXELS = 500_000_000  # Pillow's encoders hold every frame in memory.
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_ALPHA_FORMATS = ("GIF", "PNG", "WEBP", "TIFF")
_TIFF_SUBFILE_TYPE = 254
_TIFF_THUMBNAIL_OR_MASK = 0b101


class ImageHeader(NamedTuple):
    frame_indices: list[int]  # the frames that an image viewer displays
    is_animated: bool  # If not, several frames are pages.
    play_count: int  # 0 repeats forever
    photo_sphere_keys: dict[str, str]
    size: tuple[int, int]

    @property
    def required_suffixes(self) -> tuple[str, ...]:
        """The output suffixes that can hold every frame, the default first. Empty if any can."""
        if len(self.frame_indices) == 1:
            return ()
        return (".webp", ".png", ".gif") if self.is_animated else (".tif", ".tiff")


def read_image_header(path: Path) -> ImageHeader:
    with images.open_image(path, images.MAX_IMAGE_PIXELS) as image_file:
        photo_sphere_keys = parse_photo_sphere_keys(image_file.info.get("xmp") or b"")
        play_count = image_file.info.get("loop", 0)
        if image_file.format == "GIF" and image_file.info.get("loop") != 0:
            play_count += 1  # GIF counts the repeats after the first play.
        frame_indices = _list_frame_indices(image_file)
        if len(frame_indices) * image_file.width * image_file.height > MAX_TOTAL_FRAME_PIXELS:
            raise UnreadableMediaError(
                f"{path} has over {MAX_TOTAL_FRAME_PIXELS // 10**6} million pixels in its {len(frame_indices)} frames. "
                "Scale it down, or save it as a video."
            )
        is_animated = image_file.format != "TIFF" and len(frame_indices) > 1
        return ImageHeader(frame_indices, is_animated, play_count, photo_sphere_keys, image_file.size)


def _list_frame_indices(image_file: Any) -> list[int]:
    """Returns the displayed frames. The other images of a JPEG or HEIC are previews, depth maps or gain maps."""
    indices = []
    if image_file.format in _ANIMATED_FORMATS:
        indices = list(range(1 if image_file.info.get("default_image") else 0, image_file.n_frames))
    elif image_file.format == "TIFF":
        for index in range(image_file.n_frames):
            image_file.seek(index)
            if not image_file.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & _TIFF_THUMBNAIL_OR_MASK:
                indices.append(index)
    return indices or [image_file.tell()]


def rewrite_image(
    source: Path,
    header: ImageHeader,
    target: Path,
    transform_frames: FrameTransform,
    right_eye: Image.Image | None = None,
) -> bytes:
    """Returns the content for `target`: every frame of `source`, passed through `transform_frames` as RGB in order.

    `right_eye` is the image embedded in a VR180 photo. It is transformed last, and embedded again.
    """
    output_format = images.get_image_format(target)
    source_frames = _decode_frames(source, header.frame_indices)
    embeds_right_eye = right_eye is not None and output_format == "JPEG"
    if right_eye and embeds_right_eye:
        source_frames = itertools.chain(source_frames, [(right_eye, (None, 0))])
    frames = []
    durations_ms = []
    for frame, (alpha, duration_ms) in transform_with_metadata(transform_frames, source_frames):
        if alpha and output_format in _ALPHA_FORMATS:
            frame.putalpha(alpha)
        frames.append(frame)
        durations_ms.append(duration_ms)
    stylized_right_eye = frames.pop() if embeds_right_eye else None
    options: dict[str, Any] = {"quality": 95, "compress_level": 3}
    if len(frames) > 1:
        options.update(save_all=True, append_images=frames[1:])
    if header.is_animated:
        options.update(_get_animation_options(output_format, header.play_count), duration=durations_ms)
    if header.photo_sphere_keys:
        options.update(_get_xmp_options(output_format, build_xmp(header.photo_sphere_keys), target))
    if stylized_right_eye:
        right_eye_jpeg = images.encode_image(stylized_right_eye, "JPEG", quality=options["quality"])
        options["xmp"], options["extra"] = embed_right_eye(header.photo_sphere_keys, right_eye_jpeg)
    elif right_eye:
        log.warning("%s: %s cannot store the right eye's image. Write a .jpg to keep it.", target, output_format)
    return images.encode_image(frames[0], output_format, **options)


def _decode_frames(path: Path, indices: list[int]) -> Iterator[tuple[Image.Image, tuple[Image.Image | None, float]]]:
    """Yields each frame as RGB, with its alpha channel if it has one, and its duration in milliseconds."""
    with images.open_image(path, images.MAX_IMAGE_PIXELS) as image_file:
        for index in indices:
            image_file.seek(index)
            if image_file.width * image_file.height > images.MAX_IMAGE_PIXELS:  # Pages differ in size.
                raise Image.DecompressionBombError
            image = images.decode_frame(image_file, path)
            alpha = image.getchannel("A") if image.mode == "RGBA" else None
            yield images.composite_over_white(image), (alpha, image_file.info.get("duration", 0))


def _get_animation_options(output_format: str, play_count: int) -> dict[str, Any]:
    if output_format != "GIF":
        return {"loop": play_count}
    options = {"disposal": 2}  # Clear each frame, so that it does not show through the next one's transparency.
    if play_count != 1:
        options["loop"] = max(play_count - 1, 0)
    return options


def _get_xmp_options(output_format: str, xmp: bytes, target: Path) -> dict[str, Any]:
    if output_format == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add_itxt("XML:com.adobe.xmp", xmp)
        return {"pnginfo": chunks}
    if output_format == "TIFF":
        return {"tiffinfo": {TiffImagePlugin.XMP: xmp}}
    if output_format in ("BMP", "GIF"):
        log.warning("%s: %s cannot store the Photo Sphere keys. Write a .jpg to keep them.", target, output_format)
    return {"xmp": xmp}
