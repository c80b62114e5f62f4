"""Infers a panorama's projection from its aspect ratio and its pixels."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from viewer.scene.equirect import EquirectLayout
from viewer.scene.formats import spherical_errors

ASPECT_TOLERANCE = 0.01
MIN_PARTIAL_ASPECT_RATIO = 2 * (1 + ASPECT_TOLERANCE)
_ANAMORPHIC_ASPECT_TOLERANCE = 0.13  # admits 16:9 for 2:1
_MIN_EDGE_DEVIATION = 5  # in 8-bit levels; an edge with less contrast matches the opposite edge of any image
_BLACK_LEVEL = 24
_MIN_SWEEP_ASPECT_RATIO = 3
_MIN_SWEEP_WIDTH = 1000
_SWEEP_HEIGHT_DEG = 50  # typical of a phone's panorama mode
_MAX_SWEEP_WIDTH_DEG = 350  # a sweep does not wrap around
# Each layout with its aspect ratio, in order of precedence.
_CANDIDATES = [
    (EquirectLayout(), 2),
    (EquirectLayout("tb"), 1),
    (EquirectLayout("sbs"), 4),
    (EquirectLayout("sbs"), 2),
    (EquirectLayout("sbs", -90, 90), 2),
    (EquirectLayout("tb"), 2),
    (EquirectLayout("tb", -90, 90), 0.5),
]


def detect_layout(pixels: NDArray, is_video: bool) -> EquirectLayout | None:
    """Returns None for a flat image. Two eyes' images correlate, and a 360° image wraps around."""
    grey = pixels[..., 1]
    aspect_ratio = grey.shape[1] / grey.shape[0]
    correlates = {stereo: _are_correlated(*EquirectLayout(stereo).split_eyes(grey)) for stereo in ("tb", "sbs")}
    for layout, expected_ratio in _CANDIDATES:
        if not (correlates[layout.stereo] if layout.stereo else not any(correlates.values())):
            continue
        eye = layout.split_eyes(grey)[0]
        is_360 = layout.right == 180
        # Without a visible wrap-around, an anamorphic panorama looks like a flat video or like a 180° pair.
        may_be_anamorphic = is_360 and _has_visible_wrap(eye) and (is_video or bool(layout.stereo))
        if abs(aspect_ratio / expected_ratio - 1) >= (
            _ANAMORPHIC_ASPECT_TOLERANCE if may_be_anamorphic else ASPECT_TOLERANCE
        ):
            continue
        could_be_180 = layout.stereo == "sbs" and expected_ratio == 2
        if not is_360 or (_has_seamless_wrap(eye) if could_be_180 else _has_matching_edges(eye)):
            return layout
    if aspect_ratio > MIN_PARTIAL_ASPECT_RATIO and _has_seamless_wrap(grey):
        return fit_partial_layout(pixels, 360)
    return None


def detect_sweep_layout(pixels: NDArray) -> EquirectLayout | None:
    """Returns the layout of a phone's sweep panorama, or None if the image is too narrow to be one."""
    height, width = pixels.shape[:2]
    if width < max(_MIN_SWEEP_WIDTH, _MIN_SWEEP_ASPECT_RATIO * height) or width > 20 * height:
        return None
    return fit_partial_layout(pixels, min(_SWEEP_HEIGHT_DEG * width / height, _MAX_SWEEP_WIDTH_DEG))


def fit_partial_layout(pixels: NDArray, width_deg: float) -> EquirectLayout:
    """Returns a mono layout with square pixels. It is centred on the horizon unless its bottom row is the nadir."""
    height, width = pixels.shape[:2]
    height_deg = width_deg * height / width
    bottom_deg = -90 if height_deg > 90 and _is_bottom_row_nadir(pixels[..., 1]) else -height_deg / 2
    return EquirectLayout("", -width_deg / 2, width_deg / 2, bottom_deg, bottom_deg + height_deg)


def detect_fisheye(pixels: NDArray) -> str | None:
    """Returns the error message for one or two fisheye views, and None for anything else."""
    brightness = _downsample_brightness(pixels)
    if pixels.shape[1] > 1.5 * pixels.shape[0] and all(map(_is_image_circle, np.hsplit(brightness, 2))):
        return spherical_errors.DUAL_FISHEYE
    return spherical_errors.FISHEYE if _is_image_circle(brightness) else None


def is_equi_angular_cube_map(pixels: NDArray) -> bool:
    """The top row of faces is left, front, right. The back face is below the front one, with its top to the right."""
    top_row, bottom_row = np.vsplit(_downsample_brightness(pixels).astype(int), 2)
    back_face = np.hsplit(bottom_row, 3)[1]
    positions = np.linspace(back_face.shape[1] - 1, 0, len(top_row)).round().astype(int)
    back_edges = back_face[[0, -1]][:, positions]
    side_edges = top_row[:, [-1, 0]].T
    # Either pairing counts, so that a mirrored back face is also recognised.
    shared_seam = min(np.abs(side_edges - edges).mean() for edges in (back_edges, back_edges[::-1]))
    row_seam = np.abs(top_row[-1] - bottom_row[0]).mean()
    deviation = side_edges.std(axis=1).mean()
    return bool(deviation > _MIN_EDGE_DEVIATION and shared_seam < 0.4 * min(row_seam, deviation))


def _downsample_brightness(pixels: NDArray) -> NDArray[np.uint8]:
    step = max(min(pixels.shape[:2]) // 256, 1)
    brightness = Image.fromarray(pixels[::step, ::step]).convert("L")
    return np.asarray(brightness.resize((384, 192), Image.Resampling.BOX))


def _has_visible_wrap(grey: NDArray) -> bool:
    return bool(grey[:, 0].std() > _MIN_EDGE_DEVIATION) and _has_matching_edges(grey)


def _has_seamless_wrap(grey: NDArray) -> bool:
    """A stricter test, for when another layout is as likely: the seam is no stronger than the detail beside it."""
    distance = max(grey.shape[1] // 256, 2)
    if grey.shape[1] <= distance or not _has_visible_wrap(grey):
        return False
    first, near_first, near_last, last = grey[:, [0, distance, -1 - distance, -1]].astype(int).T
    local_detail = max(np.abs(first - near_first).mean(), np.abs(last - near_last).mean())
    return bool(np.abs(first - last).mean() <= 1.25 * local_detail + 1)


def _is_bottom_row_nadir(grey: NDArray) -> bool:
    """At a pole a whole row shows one point, so it has far less detail than the rows above it."""
    step = max(grey.shape[1] // 256, 1)
    row_detail = np.abs(np.diff(grey[len(grey) // 2 :: step, ::step].astype(np.int16))).mean(axis=1)
    return bool(row_detail[-1] <= 0.5 * row_detail.mean())


def _is_image_circle(brightness: NDArray) -> bool:
    """Whether the pixels above `_BLACK_LEVEL` fill an ellipse. The frame may crop the ellipse."""
    import cv2

    foreground_mask = cv2.medianBlur((brightness > _BLACK_LEVEL).astype(np.uint8), 3)
    if not 0.3 < foreground_mask.mean() < 0.95:
        return False
    hull = cv2.fillConvexPoly(np.zeros_like(foreground_mask), cv2.convexHull(cv2.findNonZero(foreground_mask)), [1])
    outline = cv2.findContours(hull, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0]
    last_pixel = np.array(brightness.shape[::-1]) - 1
    points = outline[((outline > 0) & (outline < last_pixel)).all(axis=1)] / last_pixel * 2 - 1
    if len(points) < 0.4 * len(outline) or hull[[0, 0, -1, -1], [0, -1, 0, -1]].any():
        return False
    # Fits a x² + b y² + c x + d y = 1. An equirectangular lens boundary is squarer, and has a larger residual.
    terms = np.hstack([points**2, points])
    coefficients = np.linalg.lstsq(terms, np.ones(len(points)))[0]
    residual = math.sqrt(np.mean((terms @ coefficients - 1) ** 2))
    return residual < 0.03 and bool(coefficients[:2].min() > 0.5)


def _are_correlated(first: NDArray, second: NDArray) -> bool:
    """Whether two greyscale images have a normalised cross-correlation above 0.7."""
    a = _compute_residual(first)
    b = _compute_residual(second)
    return bool((a * b).sum() > 0.7 * np.sqrt((a * a).sum() * (b * b).sum()) + 1)


def _compute_residual(grey: NDArray) -> NDArray:
    """Returns a 32 x 32 thumbnail minus its row and column means, which removes gradients such as sky above ground."""
    thumbnail = np.asarray(Image.fromarray(grey).resize((32, 32), Image.Resampling.BOX), float)
    return thumbnail - thumbnail.mean(0) - thumbnail.mean(1, keepdims=True) + thumbnail.mean()


def _has_matching_edges(grey: NDArray) -> bool:
    """Whether the left and right edges differ no more than columns that are about one degree apart."""
    step = max(grey.shape[1] // 256, 1)
    typical_difference = np.abs(np.diff(grey[:, ::step].astype(np.int16), axis=1)).mean() if grey.shape[1] > 1 else 0
    insets = range(min(grey.shape[1] // 1024 + 1, 4))  # stitching may corrupt the outermost columns
    return any(
        np.abs(grey[:, inset].astype(int) - grey[:, -1 - inset]).mean() <= 1.5 * typical_difference + 1
        for inset in insets
    )
