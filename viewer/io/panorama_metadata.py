"""Parses and writes 360° and stereo metadata: Photo Sphere XMP keys, and Spherical Video boxes in MP4."""

import base64
import hashlib
import logging
import os
import re
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from viewer.io.videos import open_video

if TYPE_CHECKING:
    import av

log = logging.getLogger(__name__)

_XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" {}/></rdf:RDF></x:xmpmeta>'
)
_XMP_NAMESPACES = {
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "GImage": "http://ns.google.com/photos/1.0/image/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
}
EXTENDED_XMP_SIGNATURE = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENDED_XMP_CHUNK_BYTES = 65_400
_SPHERICAL_V1_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
_STEREO_MODES = {1: "sbs", 2: "tb"}  # by FFmpeg's AVStereo3DType
_ST3D_MODES = {"": 0, "tb": 1, "sbs": 2}
_SAMPLE_DESCRIPTION_PATH = (b"mdia", b"minf", b"stbl", b"stsd")
_FULL_BOX_HEADER = bytes(4)  # version and flags


class SphericalProjection(IntEnum):
    """FFmpeg's AVSphericalProjection. Higher values are fisheye projections."""

    EQUIRECTANGULAR = 0
    CUBE_MAP = 1
    EQUIRECTANGULAR_TILE = 2
    HALF_EQUIRECTANGULAR = 3
    RECTILINEAR = 4


EQUIRECTANGULAR_PROJECTIONS = (
    SphericalProjection.EQUIRECTANGULAR,
    SphericalProjection.EQUIRECTANGULAR_TILE,
    SphericalProjection.HALF_EQUIRECTANGULAR,
)


def parse_xmp_tags(xmp: bytes | str, prefix: str) -> dict[str, str]:
    """Returns the values of the attributes and elements that have the namespace `prefix`, by unprefixed name."""
    text = xmp if isinstance(xmp, str) else xmp.decode(errors="replace")
    matches = re.findall(rf"""(?<!/){prefix}:(\w+)\s*(?:=\s*["']|>)\s*([^"'<\s][^"'<]*)""", text)
    return {name: value.rstrip() for name, value in matches}


def parse_photo_sphere_keys(xmp: bytes | str) -> dict[str, str]:
    """Returns the GPano keys of `xmp` that `build_xmp` can write, with their prefix. Other keys may be GPS data."""
    tags = parse_xmp_tags(xmp, "GPano")
    return {f"GPano:{name}": value for name, value in tags.items() if re.fullmatch(r"[\w.:+-]+", value)}


def build_photo_sphere_keys(size: tuple[int, int], latitudes_deg: tuple[float, float]) -> dict[str, str]:
    """Returns the keys of a mono 360° image that spans `latitudes_deg` (bottom, top)."""
    width, height = size
    bottom_deg, top_deg = latitudes_deg
    pixels_per_deg = height / (top_deg - bottom_deg)
    keys = {
        "ProjectionType": "equirectangular",
        "FullPanoWidthPixels": width,
        "FullPanoHeightPixels": round(180 * pixels_per_deg),
        "CroppedAreaImageWidthPixels": width,
        "CroppedAreaImageHeightPixels": height,
        "CroppedAreaLeftPixels": 0,
        "CroppedAreaTopPixels": round((90 - top_deg) * pixels_per_deg),
    }
    return {f"GPano:{key}": str(value) for key, value in keys.items()}


def build_xmp(keys: dict[str, str]) -> bytes:
    """Returns an XMP packet. The values of `keys` must need no XML escaping."""
    prefixes = {key.partition(":")[0] for key in keys}
    attributes = {f"xmlns:{prefix}": _XMP_NAMESPACES[prefix] for prefix in sorted(prefixes)} | keys
    return _XMP_TEMPLATE.format(" ".join(f'{key}="{value}"' for key, value in attributes.items())).encode()


def embed_right_eye(keys: dict[str, str], right_eye_jpeg: bytes) -> tuple[bytes, bytes]:
    """Returns the standard XMP and the extended XMP segments of a VR180 or Cardboard Camera JPEG."""
    extended_xmp = build_xmp({"GImage:Data": base64.b64encode(right_eye_jpeg).decode()})
    guid = hashlib.md5(extended_xmp, usedforsecurity=False).hexdigest().upper()
    segments = []
    for offset in range(0, len(extended_xmp), _EXTENDED_XMP_CHUNK_BYTES):
        header = EXTENDED_XMP_SIGNATURE + struct.pack(">32s2I", guid.encode(), len(extended_xmp), offset)
        payload = header + extended_xmp[offset : offset + _EXTENDED_XMP_CHUNK_BYTES]
        segments.append(b"\xff\xe1" + (2 + len(payload)).to_bytes(2) + payload)
    return build_xmp(keys | {"GImage:Mime": "image/jpeg", "xmpNote:HasExtendedXMP": guid}), b"".join(segments)


class VideoMetadata(NamedTuple):
    stereo: str  # "tb", "sbs" or ""
    is_right_eye_first: bool  # The boxes below declare left eye first, so the caller must swap the eyes.
    video_entry_boxes: bytes  # Spherical Video V2: st3d and sv3d
    video_track_boxes: bytes  # Spherical Video V1: uuid
    audio_entry_boxes: list[bytes]  # for each audio track: SA3D, which marks it as ambisonic, or b""

    @property
    def has_projection(self) -> bool:
        return bool(self.video_track_boxes) or b"sv3d" in self.video_entry_boxes


def get_side_data(video: "av.VideoStream") -> dict[str, bytes]:
    """Returns the stream's side data by FFmpeg's type name."""
    return {str(name): bytes(data) for name, data in video.codec_context.coded_side_data.items()}


def read_video_metadata(path: Path) -> VideoMetadata:
    """Copies an MP4's boxes, of which FFmpeg parses only part. For other containers, builds them from side data."""
    with open_video(path) as (reader, video):
        side_data = get_side_data(video)
        if video.disposition & video.disposition.multilayer:
            log.warning("%s is a multi-layer (spatial) video. Only its base view is stylized.", path)
        tracks = _read_tracks(path) if "mov" in reader.format.name else []
    video_track = next((track for track in tracks if _get_handler_type(track) == b"vide"), b"")
    audio_boxes = [_find_entry_box(track, b"SA3D") for track in tracks if _get_handler_type(track) == b"soun"]
    v1_box = b"".join(
        _build_box(box_type, payload)
        for box_type, payload in _split_boxes(video_track)
        if box_type == b"uuid" and payload.startswith(_SPHERICAL_V1_UUID)
    )
    stereo_type, stereo_flags = struct.unpack_from("2i", side_data.get("stereo_3d", bytes(8)))
    stereo = _STEREO_MODES.get(stereo_type, "")
    st3d = _find_entry_box(video_track, b"st3d")
    sv3d = _find_entry_box(video_track, b"sv3d")
    if stereo and not v1_box:
        st3d = _build_st3d_box(stereo)
    if "spherical" in side_data and not (sv3d or v1_box):
        sv3d = _convert_spherical_mapping(side_data["spherical"], path)
    return VideoMetadata(stereo, bool(stereo and stereo_flags & 1), st3d + sv3d, v1_box, audio_boxes)


def write_video_metadata(file: BinaryIO, metadata: VideoMetadata) -> None:
    """Inserts the boxes into an MP4 written by `rewrite_video`. Its moov box is last, so no chunk offset changes."""
    offset, moov = _read_moov(file)
    boxes = list(_split_boxes(moov))
    handler_types = [_get_handler_type(payload) if box_type == b"trak" else b"" for box_type, payload in boxes]
    audio_boxes = (
        list(metadata.audio_entry_boxes) if len(metadata.audio_entry_boxes) == handler_types.count(b"soun") else []
    )
    edited_boxes = []
    for (box_type, payload), handler_type in zip(boxes, handler_types, strict=True):
        if handler_type == b"vide":
            payload = _append_to_sample_entry(payload, metadata.video_entry_boxes) + metadata.video_track_boxes
        elif handler_type == b"soun" and audio_boxes:
            payload = _append_to_sample_entry(payload, audio_boxes.pop(0))
        edited_boxes.append(_build_box(box_type, payload))
    file.seek(offset)
    file.write(_build_box(b"moov", *edited_boxes))


def build_360_boxes(stereo: str, latitudes_deg: tuple[float, float]) -> bytes:
    """Returns the st3d and sv3d boxes of a 360° video that spans `latitudes_deg` (bottom, top)."""
    bottom_deg, top_deg = latitudes_deg
    top, bottom = (round(2**32 * max(90 - angle_deg, 0) / 180) for angle_deg in (top_deg, -bottom_deg))
    projection_box = _build_box(b"equi", _FULL_BOX_HEADER, struct.pack(">4I", top, bottom, 0, 0))
    return _build_st3d_box(stereo) + _build_sv3d_box(projection_box, (0, 0, 0))


def _convert_spherical_mapping(mapping: bytes, path: Path) -> bytes:
    """Returns the sv3d box for FFmpeg's AVSphericalMapping, which uses the box's fixed-point units."""
    projection, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", mapping)
    if projection == SphericalProjection.HALF_EQUIRECTANGULAR:
        left = right = 2**30  # a quarter of the width
    if projection in EQUIRECTANGULAR_PROJECTIONS:
        projection_box = _build_box(b"equi", _FULL_BOX_HEADER, struct.pack(">4I", top, bottom, left, right))
    elif projection == SphericalProjection.CUBE_MAP:
        projection_box = _build_box(b"cbmp", _FULL_BOX_HEADER, struct.pack(">2I", 0, padding))
    else:
        if projection != SphericalProjection.RECTILINEAR:
            log.warning("%s: its lens projection cannot be copied. Export it as equirectangular to keep it.", path)
        return b""
    return _build_sv3d_box(projection_box, (yaw, pitch, roll))


def _build_st3d_box(stereo: str) -> bytes:
    return _build_box(b"st3d", _FULL_BOX_HEADER, bytes([_ST3D_MODES[stereo]]))


def _build_sv3d_box(projection_box: bytes, pose: tuple[int, int, int]) -> bytes:
    """`pose` is (yaw, pitch, roll) in 16.16 fixed-point degrees."""
    pose_box = _build_box(b"prhd", _FULL_BOX_HEADER, struct.pack(">3i", *pose))
    header_box = _build_box(b"svhd", _FULL_BOX_HEADER, b"StyleVR\0")
    return _build_box(b"sv3d", header_box, _build_box(b"proj", pose_box, projection_box))


def _build_box(box_type: bytes, *parts: bytes) -> bytes:
    payload = b"".join(parts)
    return (8 + len(payload)).to_bytes(4) + box_type + payload


def _split_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields (type, payload) for each box in `data`."""
    offset = 0
    while (size := int.from_bytes(data[offset : offset + 4])) >= 8:
        yield data[offset + 4 : offset + 8], data[offset + 8 : offset + size]
        offset += size


def _read_moov(file: BinaryIO) -> tuple[int, bytes]:
    """Returns the offset and the payload of the moov box. The payload is empty if there is none."""
    file_size = file.seek(0, os.SEEK_END)
    offset = 0
    while offset + 16 <= file_size:
        file.seek(offset)
        size, box_type = struct.unpack(">I4s", file.read(8))
        if size == 1:
            size = int.from_bytes(file.read(8))
        if size < 8:
            break
        if box_type == b"moov":
            return offset, file.read(min(offset + size, file_size) - file.tell())
        offset += size
    return offset, b""


def _read_tracks(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        return [payload for box_type, payload in _split_boxes(_read_moov(file)[1]) if box_type == b"trak"]


def _get_payload(data: bytes, box_path: tuple[bytes, ...]) -> bytes:
    for name in box_path:
        data = dict(_split_boxes(data)).get(name, b"")
    return data


def _get_handler_type(track: bytes) -> bytes:
    return _get_payload(track, (b"mdia", b"hdlr"))[8:12]


def _find_entry_box(track: bytes, box_type: bytes) -> bytes:
    """Returns the `box_type` box of the sample entry, or b"". Searches, since the preceding fields vary in length."""
    description = _get_payload(track, _SAMPLE_DESCRIPTION_PATH)
    start = description.find(box_type) - 4
    return description[start : start + int.from_bytes(description[start : start + 4])] if start >= 0 else b""


def _append_to_sample_entry(track: bytes, boxes: bytes) -> bytes:
    def append_boxes(description: bytes) -> bytes:
        entry_type, entry = next(_split_boxes(description[8:]))
        return description[:8] + _build_box(entry_type, entry, boxes)

    return _edit_payload(track, _SAMPLE_DESCRIPTION_PATH, append_boxes)


def _edit_payload(data: bytes, box_path: tuple[bytes, ...], edit: Callable[[bytes], bytes]) -> bytes:
    if not box_path:
        return edit(data)
    return b"".join(
        _build_box(box_type, _edit_payload(payload, box_path[1:], edit) if box_type == box_path[0] else payload)
        for box_type, payload in _split_boxes(data)
    )
