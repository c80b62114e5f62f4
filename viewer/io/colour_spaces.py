"""Converts images to sRGB from the colour space that their file declares, by ICC profile or by CICP (ITU-T H.273)."""

import io
import struct
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageFilter

TRANSFER_PQ = 16
TRANSFER_HLG = 18
_TRANSFER_LINEAR = 8
# The xy chromaticities of red, green and blue, by CICP code. Other primaries are close enough to sRGB's.
WIDE_GAMUT_PRIMARIES = {
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    11: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # DCI-P3, with its white adapted to D65
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
_SRGB_PRIMARIES = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060))
_D65_XYZ = (0.95046, 1.0, 1.08906)
_BT2020_LUMA = (0.2627, 0.6780, 0.0593)
_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_TONE_MAP_KNEE = 0.5  # Linear values below this fraction of reference white are unchanged.
_LUT_SIZE = 52  # one node every 5 levels
_HEADER_BYTES = 2**20


class Cicp(NamedTuple):
    primaries: int
    transfer: int


def read_cicp(image: Image.Image, path: Path) -> Cicp | None:
    """Returns the CICP codes of the opened file, unless it has none or its ICC profile takes precedence."""
    if image.format == "PNG":
        return _read_png_cicp(path)
    if image.info.get("icc_profile"):
        return None
    if nclx := image.info.get("nclx_profile"):
        return Cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    if image.format == "AVIF":  # Pillow does not expose the `colr` box.
        with path.open("rb") as file:
            _, is_found, payload = file.read(_HEADER_BYTES).partition(b"colrnclx")
        if is_found and len(payload) >= 4:
            return Cicp(*struct.unpack_from(">2H", payload))
    return None


def _read_png_cicp(path: Path) -> Cicp | None:
    """Parses the cICP chunk, which Pillow skips."""
    with path.open("rb") as file:
        file.seek(8)
        while len(header := file.read(10)) == 10:
            length, chunk_type, primaries, transfer = struct.unpack(">I4s2B", header)
            if chunk_type == b"cICP":
                return Cicp(primaries, transfer)
            if chunk_type == b"IDAT":
                break
            file.seek(length + 2, io.SEEK_CUR)
    return None


def convert_to_srgb(image: Image.Image, cicp: Cicp | None) -> Image.Image:
    """Returns a new 8-bit sRGB image: RGBA if `image` has transparency, else RGB. `cicp` overrides an ICC profile."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    alpha = None
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        alpha = rgba.getchannel("A")
        image = rgba.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    if image.mode in ("1", "P"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if cicp:
        if lut := _build_lut(cicp):
            image = image.convert("RGB").filter(lut)
    elif profile:
        with suppress(ImageCms.PyCMSError):  # Photo viewers also ignore an invalid profile.
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    image.info.clear()  # The source's profile and transparency key no longer apply.
    if alpha:
        image.putalpha(alpha)
    return image


@lru_cache(maxsize=4)
def _build_lut(cicp: Cicp) -> ImageFilter.Color3DLUT | None:
    """Returns None if no conversion is needed."""
    is_hdr = cicp.transfer in (TRANSFER_PQ, TRANSFER_HLG)
    if not (is_hdr or cicp.transfer == _TRANSFER_LINEAR or cicp.primaries in WIDE_GAMUT_PRIMARIES):
        return None
    signal = np.indices((_LUT_SIZE,) * 3).reshape(3, -1).T[:, ::-1] / (_LUT_SIZE - 1)  # Red varies fastest.
    xyz_from_source = _compute_xyz_matrix(WIDE_GAMUT_PRIMARIES.get(cicp.primaries, _SRGB_PRIMARIES))
    srgb_from_source = np.linalg.solve(_compute_xyz_matrix(_SRGB_PRIMARIES), xyz_from_source)
    linear = _decode_transfer(signal, cicp.transfer) @ srgb_from_source.T
    if is_hdr:
        linear = _compress_highlights(linear)
    # Out-of-gamut values keep their sign, so that they are clipped after interpolation and not before.
    magnitude = np.abs(linear)
    encoded = np.where(magnitude <= 0.0031308, 12.92 * magnitude, 1.055 * magnitude ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_LUT_SIZE, np.copysign(encoded, linear).astype(np.float32).ravel().tolist())


def _compute_xyz_matrix(primaries: tuple[tuple[float, float], ...]) -> NDArray:
    columns = np.array([(x, y, 1 - x - y) for x, y in primaries]).T
    return columns * np.linalg.solve(columns, _D65_XYZ)


def _decode_transfer(signal: NDArray, transfer: int) -> NDArray:
    """Returns linear light, with 1 as diffuse white. PQ and HLG (on a 1000-nit display) follow ITU-R BT.2100."""
    if transfer == TRANSFER_PQ:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
        return nits / _REFERENCE_WHITE_NITS
    if transfer == TRANSFER_HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene * (scene @ _BT2020_LUMA)[:, None] ** 0.2
        return nits / _REFERENCE_WHITE_NITS
    if transfer == _TRANSFER_LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _compress_highlights(linear: NDArray) -> NDArray:
    """Applies a Reinhard shoulder to each channel."""
    excess = np.maximum(linear - _TONE_MAP_KNEE, 0) / (1 - _TONE_MAP_KNEE)
    return np.minimum(linear, _TONE_MAP_KNEE) + (1 - _TONE_MAP_KNEE) * excess / (1 + excess)
