"""Loads a panoramic photo or video. Its layout comes from `--projection`, its metadata or its pixels, in that order."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from viewer.core.errors import UserError
from viewer.io.images import MAX_IMAGE_PIXELS, open_image, read_image
from viewer.io.videos import VIDEO_SUFFIXES
from viewer.scene.equirect import (
    EquirectImage,
    EquirectLayout,
    EquirectMedia,
    Pixels,
    downsample_eyes,
    downsample_video_eyes,
    estimate_inverse_depth,
)
from viewer.scene.formats import limits, spherical_errors
from viewer.scene.formats.hdr_images import HDR_SUFFIXES, read_hdr_image
from viewer.scene.formats.spherical_detection import (
    ASPECT_TOLERANCE,
    MIN_PARTIAL_ASPECT_RATIO,
    detect_fisheye,
    detect_layout,
    detect_sweep_layout,
    fit_partial_layout,
    is_equi_angular_cube_map,
)
from viewer.scene.formats.spherical_errors import UnsupportedProjection
from viewer.scene.formats.spherical_metadata import (
    SphericalMetadata,
    read_embedded_right_eye,
    read_photo_metadata,
    read_video_metadata,
)
from viewer.scene.video_source import VideoSource


def read_equirect_media(
    path: Path, projection: str | None, heading_deg: float, use_embedded_eye: bool = False
) -> tuple[EquirectMedia, str]:
    """Returns the media, and a note on how its layout was chosen, which is empty if `projection` is given.

    With `use_embedded_eye`, a VR180 photo's right eye is appended, so the layout is not that of the stored image.
    """
    video_source = None
    if path.suffix.lower() in VIDEO_SUFFIXES:
        metadata = read_video_metadata(path)
        video_source = VideoSource(path)
        pixels = video_source.first_frame.to_rgba()
    elif path.suffix.lower() in HDR_SUFFIXES:
        metadata = SphericalMetadata()
        pixels = read_hdr_image(path)
        limits.check_limit(max(pixels.shape), limits.MAX_TEXTURE_SIDE, "pixels along a side", "Scale it down.")
    else:
        metadata = read_photo_metadata(path)
        pixels = _read_photo(path)
    if min(pixels.shape[:2]) < 4:
        raise UserError(spherical_errors.FLAT_VIDEO if video_source else spherical_errors.FLAT_IMAGE)
    if projection:
        layout = _parse_projection(projection, pixels)
    elif metadata.layout:
        layout = metadata.layout
        is_mono_photo = not video_source and not layout.stereo
        if use_embedded_eye and is_mono_photo and (right_eye := read_embedded_right_eye(path)):
            layout, pixels = _append_right_eye(layout, pixels, right_eye)
    elif video_source:
        layout = _infer_layout(video_source.read_representative_frame().to_rgba(), metadata, is_video=True)
    else:
        layout = _infer_layout(pixels, metadata, is_video=False)
    layout = layout._replace(pose_deg=metadata.pose_deg)
    if not layout.stereo:
        eyes = []
    elif video_source:
        eyes = downsample_video_eyes(video_source.first_frame, layout)
    else:
        eyes = downsample_eyes(pixels, layout, is_video=False)
    first_frame = EquirectImage(pixels, estimate_inverse_depth(eyes, layout, is_video=video_source is not None))
    note = "" if projection else _describe_layout(layout, "metadata" if metadata.layout else "shape")
    return EquirectMedia(layout, first_frame, video_source, heading_deg), note


def may_be_panorama(path: Path, allow_texture_ratios: bool = True) -> bool:
    """Reads only the header. Without `allow_texture_ratios`, aspect ratios typical of textures are rejected."""
    try:
        with open_image(path) as image:
            aspect_ratio = image.width / image.height
            is_large = max(image.size) >= 2048
        if read_photo_metadata(path).is_equirectangular:
            return True
    except UserError:
        return False
    ratios = [2.0, 4.0]
    if allow_texture_ratios and is_large:
        ratios += [1.0, 0.5]
    if allow_texture_ratios and aspect_ratio > 2:
        return True
    return any(abs(aspect_ratio / ratio - 1) < ASPECT_TOLERANCE for ratio in ratios)


def is_panoramic_photo(path: Path) -> bool:
    """Distinguishes a dropped panorama, supported or not, from a style image. A sweep needs camera EXIF data."""
    if not may_be_panorama(path):
        return False
    try:
        layout = read_equirect_media(path, None, 0)[0].layout
        with open_image(path) as image:
            is_from_camera = ExifTags.Base.Make in Image.Image.getexif(image)
    except UserError as error:
        return isinstance(error, UnsupportedProjection)
    return layout.right == 180 or bool(layout.stereo) or is_from_camera or read_photo_metadata(path).is_equirectangular


def _read_photo(path: Path) -> Pixels:
    """Scales the photo down to the limits of a texture."""
    with open_image(path) as image:
        long_side = max(image.size)
        scale = math.sqrt(MAX_IMAGE_PIXELS / (image.width * image.height))
    max_side = min(int(long_side * scale), limits.MAX_TEXTURE_SIDE)
    return np.asarray(read_image(path, (max_side, max_side)).convert("RGBA"))


def _append_right_eye(layout: EquirectLayout, pixels: Pixels, right_eye: Image.Image) -> tuple[EquirectLayout, Pixels]:
    """Stacks the eyes along the shorter side, which keeps the result within the texture size limit."""
    height, width = pixels.shape[:2]
    right_pixels = np.asarray(right_eye.resize((width, height)).convert("RGBA"))
    if width < height:
        return layout._replace(stereo="sbs"), np.hstack([pixels, right_pixels])
    return layout._replace(stereo="tb"), np.vstack([pixels, right_pixels])


def _parse_projection(projection: str, pixels: NDArray) -> EquirectLayout:
    """A mono image wider than 2:1 keeps square pixels. Any other is stretched from pole to pole."""
    span, _, stereo = projection.partition("-")
    if not stereo and pixels.shape[1] > MIN_PARTIAL_ASPECT_RATIO * pixels.shape[0]:
        return fit_partial_layout(pixels, int(span))
    return EquirectLayout(stereo, -int(span) / 2, int(span) / 2)


def _infer_layout(pixels: NDArray, metadata: SphericalMetadata, is_video: bool) -> EquirectLayout:
    """Raises UserError if the image is flat or not equirectangular."""
    if metadata.error and not isinstance(metadata.error, UnsupportedProjection):
        raise metadata.error
    if not metadata.is_equirectangular and (message := detect_fisheye(pixels)):
        raise UnsupportedProjection(message)
    layout = None if metadata.error else detect_layout(pixels, is_video)
    if not layout and not metadata.is_equirectangular and is_equi_angular_cube_map(pixels):
        raise UnsupportedProjection(spherical_errors.EQUI_ANGULAR_CUBE_MAP)
    if metadata.error:
        raise metadata.error
    if not layout and not is_video:
        layout = detect_sweep_layout(pixels)
    if not layout and metadata.is_equirectangular:
        layout = EquirectLayout("tb") if pixels.shape[0] == pixels.shape[1] else _parse_projection("360", pixels)
    if not layout:
        raise UserError(spherical_errors.FLAT_VIDEO if is_video else spherical_errors.FLAT_IMAGE)
    return layout


def _describe_layout(layout: EquirectLayout, layout_source: str) -> str:
    extent = f"{layout.right - layout.left:.0f}°"
    if layout.top - layout.bottom < 179:
        extent += f" x {layout.top - layout.bottom:.0f}°"
    note = f"{extent}, {'stereo' if layout.stereo else 'mono'}, by its {layout_source} (--projection changes that)."
    _, pitch_deg, roll_deg = layout.pose_deg
    if max(abs(pitch_deg), abs(roll_deg)) >= 0.5:
        note += f" Levelled for a camera pitch of {pitch_deg:.0f}° and roll of {roll_deg:.0f}°."
    return note
