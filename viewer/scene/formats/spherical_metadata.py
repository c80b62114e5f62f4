"""Reads a panorama's layout from Photo Sphere XMP, and from Spherical Video V1 and V2 metadata."""

import base64
import io
import math
import re
import struct
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from viewer.core.errors import UserError
from viewer.io import panorama_metadata
from viewer.io.colour_spaces import convert_to_srgb
from viewer.io.images import MAX_IMAGE_PIXELS, open_image
from viewer.io.panorama_metadata import (
    EQUIRECTANGULAR_PROJECTIONS,
    EXTENDED_XMP_SIGNATURE,
    SphericalProjection,
    get_side_data,
    parse_xmp_tags,
)
from viewer.io.videos import open_video
from viewer.scene.equirect import EquirectLayout
from viewer.scene.formats import spherical_errors


class SphericalMetadata(NamedTuple):
    layout: EquirectLayout | None = None
    pose_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)  # as `EquirectLayout.pose_deg`
    is_equirectangular: bool = False  # may be true with no `layout`, if the bounds are missing or stale
    error: UserError | None = None  # for a projection that cannot be displayed


def read_photo_metadata(path: Path) -> SphericalMetadata:
    """Decodes no pixels. The compass heading is ignored, so that the image's centre is ahead."""
    with open_image(path) as image:
        tags = parse_xmp_tags(image.info.get("xmp") or b"", "GPano")
        aspect_ratio = image.width / image.height
    pose_deg = (0.0, _get_number(tags, "PosePitchDegrees"), _get_number(tags, "PoseRollDegrees"))
    # Cardboard Camera and VR180 photos omit ProjectionType.
    default_projection = "equirectangular" if "FullPanoWidthPixels" in tags else None
    if tags.get("ProjectionType", default_projection) != "equirectangular":
        return SphericalMetadata()
    if layout := _parse_crop(tags):
        # A scaled copy keeps the original's tags, so only their ratios count.
        stretch = aspect_ratio * (layout.top - layout.bottom) / (layout.right - layout.left)
        for stereo, expected_stretch in (("", 1), ("tb", 0.5), ("sbs", 2)):
            if math.isclose(stretch, expected_stretch, rel_tol=0.03):
                return SphericalMetadata(layout._replace(stereo=stereo), pose_deg, is_equirectangular=True)
    return SphericalMetadata(None, pose_deg, is_equirectangular=True)


def read_embedded_right_eye(path: Path) -> Image.Image | None:
    """Returns the right eye's image that a VR180 or Cardboard Camera JPEG stores in its extended XMP."""
    with open_image(path) as image:
        segments = [data for _, data in getattr(image, "applist", ()) if data.startswith(EXTENDED_XMP_SIGNATURE)]
        # Each segment's header has a 32-byte GUID, the total length and the chunk's offset.
        xmp = b"".join(data[len(EXTENDED_XMP_SIGNATURE) + 40 :] for data in sorted(segments))
        if not (match := re.search(rb"""GImage:Data\s*(?:=\s*["']|>)([^"'<]+)""", xmp)):
            return None
        right_eye = Image.open(io.BytesIO(base64.b64decode(match[1] + b"==")))
        if right_eye.size != image.size or 2 * image.width * image.height > MAX_IMAGE_PIXELS:
            return None
        return convert_to_srgb(right_eye, cicp=None)


def read_video_metadata(path: Path) -> SphericalMetadata:
    with open_video(path) as (_, stream):
        side_data = get_side_data(stream)
        is_square = stream.codec_context.width == stream.codec_context.height
    # FFmpeg reports neither a mesh projection nor V1's crop, so those come from the MP4 boxes.
    boxes = panorama_metadata.read_video_metadata(path)
    if b"mshp" in boxes.video_entry_boxes:
        return SphericalMetadata(error=spherical_errors.UnsupportedProjection(spherical_errors.MESH))
    is_v1 = bool(boxes.video_track_boxes) and b"sv3d" not in boxes.video_entry_boxes
    v1_crop = _parse_crop(parse_xmp_tags(boxes.video_track_boxes, "GSpherical")) if is_v1 else None
    if "spherical" not in side_data:
        return SphericalMetadata()
    projection, yaw, pitch, roll, *bounds = struct.unpack_from("4i4I", side_data["spherical"])
    if projection == SphericalProjection.RECTILINEAR:
        return SphericalMetadata(error=UserError(spherical_errors.SPATIAL_VIDEO))
    if projection not in EQUIRECTANGULAR_PROJECTIONS:
        message = spherical_errors.CUBE_MAP if projection == SphericalProjection.CUBE_MAP else spherical_errors.FISHEYE
        return SphericalMetadata(error=spherical_errors.UnsupportedProjection(message))
    # For V1, FFmpeg reports the initial view in place of a pose. Applying it would tilt the horizon.
    pose_deg = (0.0, 0.0, 0.0) if is_v1 else (yaw / 2**16, pitch / 2**16, roll / 2**16)
    left, top, right, bottom = (bound / 2**32 for bound in bounds)
    layout = v1_crop or EquirectLayout("", 360 * left - 180, 180 - 360 * right, 180 * bottom - 90, 90 - 180 * top)
    if projection == SphericalProjection.HALF_EQUIRECTANGULAR:
        layout = EquirectLayout("", -90, 90)
    if layout.left >= layout.right or layout.bottom >= layout.top:
        return SphericalMetadata(None, pose_deg, is_equirectangular=True)
    stereo = boxes.stereo
    if "stereo_3d" not in side_data and is_square and layout.right - layout.left == 360:
        stereo = "tb"
    layout = layout._replace(stereo=stereo, is_swapped=boxes.is_right_eye_first)
    return SphericalMetadata(layout, pose_deg, is_equirectangular=True)


def _get_number(tags: dict[str, str], name: str) -> float:
    """Returns 0 for a tag that is missing or not a finite number."""
    try:
        value = float(tags.get(name, "0").partition(",")[0])  # drops the digits after a decimal comma
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0


def _parse_crop(tags: dict[str, str]) -> EquirectLayout | None:
    """Returns the cropped area, centred ahead, or None if its tags are missing or inconsistent."""
    full_width = _get_number(tags, "FullPanoWidthPixels")
    full_height = _get_number(tags, "FullPanoHeightPixels") or full_width / 2
    width = _get_number(tags, "CroppedAreaImageWidthPixels")
    height = _get_number(tags, "CroppedAreaImageHeightPixels")
    top = _get_number(tags, "CroppedAreaTopPixels")
    if not (1 <= width <= full_width and 1 <= height <= full_height and 0 <= top < full_height):
        return None
    half_span_deg = 180 * width / full_width
    top_deg = 90 - 180 * top / full_height
    return EquirectLayout("", -half_span_deg, half_span_deg, top_deg - 180 * height / full_height, top_deg)
