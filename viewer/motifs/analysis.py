"""Finds a painting's horizon, the regions that may be repeated, and the regions that a seam should avoid."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_ANALYSIS_PIXEL_COUNT = 128 * 96
_HORIZON_RANGE = (0.27, 0.72)  # as fractions of the height
_DEFAULT_HORIZON = 0.62
_MIN_HORIZON_CONTRAST = 0.5  # in standard deviations of colour
_PATCH_RADIUS = 3
_NEIGHBOUR_COUNT = 4
_UNIQUE_PERCENTILE = 86
_MIN_UNIQUENESS = 1.35  # relative to the median
_MAX_LEVEL_SKY_RATIO = 0.62
_SIGNATURE_HEIGHT = 0.1


class PaintingAnalysis(NamedTuple):
    """The maps are small, and cover the whole image."""

    horizon: float  # the fraction of the height that is sky
    is_subject: Mask  # stands in front of the sky: a tree, a figure, a wave
    is_unique: Mask  # must not be repeated: a face, lettering, the usual places of a signature
    saliency: Floats  # local contrast, from 0 to 1


def analyse_painting(pixels: NDArray[np.uint8]) -> PaintingAnalysis:
    """`pixels` is (height, width, 3) sRGB."""
    height, width = pixels.shape[:2]
    scale = (_ANALYSIS_PIXEL_COUNT / (width * height)) ** 0.5
    size = max(round(width * scale), 16), max(round(height * scale), 16)
    colours = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    lab = np.asarray(cv2.cvtColor(colours, cv2.COLOR_RGB2Lab), np.float32)
    horizon = _find_horizon(lab)
    is_unique = _find_unique_regions(lab)
    rows, columns = get_normalised_coordinates(is_unique)
    is_unique |= rows > 1 - _SIGNATURE_HEIGHT
    if height > width:  # the portrait format usually has a figure in the middle, unless that is open sky
        is_central = np.hypot((columns - 0.5) / 0.3, (rows - 0.42) / 0.42) < 1
        is_unique |= is_central & (rows > (horizon if horizon and _has_level_sky(lab, horizon) else 0))
    horizon = horizon or _DEFAULT_HORIZON
    contrast = blur(np.linalg.norm(blur(lab, 0.8) - blur(lab, 6), axis=2), 3)
    saliency = np.minimum(contrast / (np.percentile(contrast, 95) + 1e-3), 1)
    return PaintingAnalysis(horizon, _find_subjects(lab, horizon), is_unique, saliency.astype(np.float32))


def get_normalised_coordinates(image: NDArray) -> NDArray[np.floating]:
    """The row and the column of each pixel's centre, from 0 to 1."""
    return (np.indices(image.shape[:2]) + 0.5) / np.array(image.shape[:2])[:, None, None]


def _has_level_sky(lab: Floats, horizon: float) -> bool:
    """Whether the region above `horizon` changes much less along its rows than across them."""
    sky = blur(lab, 1.0)[: round(horizon * len(lab))]
    return bool(np.abs(np.diff(sky, axis=1)).mean() < _MAX_LEVEL_SKY_RATIO * np.abs(np.diff(sky, axis=0)).mean())


def blur(values: NDArray, sigma_px: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma_px), np.float32)


def _find_horizon(lab: Floats) -> float | None:
    """The row across which the median colour changes most, or None if it hardly changes anywhere."""
    row_colours = np.median(lab, axis=1)
    height = len(row_colours)
    window = max(height // 5, 1)
    rows = range(round(height * _HORIZON_RANGE[0]), round(height * _HORIZON_RANGE[1]))
    steps = [row_colours[row - window : row].mean(0) - row_colours[row : row + window].mean(0) for row in rows]
    contrasts = np.linalg.norm(steps, axis=1) / (np.linalg.norm(lab.std((0, 1))) + 1)
    return rows[contrasts.argmax()] / height if contrasts.max() > _MIN_HORIZON_CONTRAST else None


def _find_subjects(lab: Floats, horizon: float) -> NDArray[np.bool_]:
    """Regions that differ from the rest of their rows and rise from the ground."""
    smooth = blur(lab, 1.2)
    background = ndimage.median_filter(np.median(smooth, axis=1), (5, 1))
    deviation = np.linalg.norm(smooth - background[:, None], axis=2)
    is_outlier = deviation > max(2.0 * np.median(deviation), 10)
    is_outlier = ndimage.binary_closing(is_outlier, iterations=2) | is_outlier
    labels, _ = ndimage.label(is_outlier)
    horizon_row = round(horizon * len(lab))
    is_subject = np.zeros_like(is_outlier)
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        row_count = rows.stop - rows.start
        is_upright = row_count > 0.15 * len(lab) and row_count > 0.5 * (columns.stop - columns.start)
        if is_upright and rows.stop > 0.85 * horizon_row:
            is_subject |= labels == label
    # Outlines, foam and twigs belong to the subject that they touch.
    detail = blur(np.linalg.norm(lab - smooth, axis=2), 1.5)
    is_detailed = detail > 2.2 * np.percentile(detail[:horizon_row], 35)
    is_subject = ndimage.binary_propagation(is_subject, mask=is_subject | is_detailed)
    return ndimage.binary_dilation(ndimage.binary_fill_holes(is_subject), iterations=3)


def _find_unique_regions(lab: Floats) -> NDArray[np.bool_]:
    """Regions whose patches recur nowhere else in the image, such as faces and lettering."""
    stride = 2
    side = 2 * _PATCH_RADIUS + 1
    padded = np.pad(lab, [(_PATCH_RADIUS,) * 2, (_PATCH_RADIUS,) * 2, (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1))[::stride, ::stride]
    patches = windows.reshape(-1, 3 * side * side)
    positions = stride * np.indices(windows.shape[:2], np.float32).reshape(2, -1).T
    squared_distances = _compute_squared_distances(patches)
    squared_distances[_compute_squared_distances(positions) < (2 * side) ** 2] = 1e9
    nearest = np.partition(squared_distances, _NEIGHBOUR_COUNT, axis=1)[:, :_NEIGHBOUR_COUNT]
    uniqueness = blur(np.sqrt(nearest.mean(1).clip(0)).reshape(windows.shape[:2]), 1.2)
    uniqueness = np.asarray(cv2.resize(uniqueness, lab.shape[1::-1]), np.float32)
    threshold = max(np.percentile(uniqueness, _UNIQUE_PERCENTILE), _MIN_UNIQUENESS * np.median(uniqueness))
    return ndimage.binary_dilation(uniqueness > threshold, iterations=2)


def _compute_squared_distances(vectors: Floats) -> Floats:
    squared_norms = np.square(vectors).sum(1)
    return squared_norms[:, None] + squared_norms - 2 * vectors @ vectors.T
