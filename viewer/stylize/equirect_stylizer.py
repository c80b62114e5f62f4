"""Stylizes a panorama or a stereo pair with a flat-image stylizer: each eye separately, and with no seam at ±180°."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from viewer.io.frame_transforms import Frames, FrameTransform, transform_with_metadata

_MARGIN_FRACTION = 1 / 32  # of an eye's width, added on each side
_SEARCH_WIDTH_PX = 64  # The overlap is downscaled to at most this width to find the cut.
_FEATHER_PX = 3  # at the search's resolution
_MASK_UPDATE_RATE = 0.1  # per video frame; a cut that jumped would flicker
_BLACK_LEVEL = 24


class FrameLayout(NamedTuple):
    stereo: str = ""  # "tb", "sbs" or ""
    wraps: bool = False  # Each eye spans 360°.
    swap_eyes: bool = False
    # (bottom, top) of a 360° image whose result needs metadata, since strokes hide the cues that detection uses.
    latitudes_deg: tuple[float, float] | None = None
    image_circle_count: int = 0  # of fisheye views, side by side


def create_layout_stylizer(layout: FrameLayout, stylize_frames: FrameTransform) -> FrameTransform:
    """Wraps `stylize_frames`, which sees only flat images.

    The eyes of a stereo pair pass through `stylize_frames` alternately. The stabiliser then moves the strokes from
    one eye to the other by their disparity, so they lie at the scene's depth.
    """
    if layout.image_circle_count:
        image_circle_count = 1 if layout.stereo == "sbs" else layout.image_circle_count
        stylize_frames = partial(_stylize_fisheye_frames, stylize_frames, image_circle_count)
    if layout.wraps:
        stylize_frames = partial(_stylize_wrapping_frames, stylize_frames)
    if layout.stereo:
        stylize_frames = partial(_stylize_stereo_frames, stylize_frames, layout)
    return stylize_frames


def _stylize_stereo_frames(stylize_frames: FrameTransform, layout: FrameLayout, images: Frames) -> Frames:
    axis = 1 if layout.stereo == "sbs" else 0

    def split_eyes() -> Iterator[tuple[Image.Image, int]]:
        for pixels in map(np.asarray, images):
            length = pixels.shape[axis]
            half = (length + 1) // 2  # The stabiliser needs equal sizes, so an odd length's middle line is in both.
            for start in (0, length - half):
                yield Image.fromarray(pixels.take(range(start, start + half), axis)), length

    stylized_eyes = transform_with_metadata(stylize_frames, split_eyes())
    for (first, length), (second, _) in zip(stylized_eyes, stylized_eyes, strict=True):
        eyes = [np.asarray(first).take(range(length // 2), axis), np.asarray(second)]
        yield Image.fromarray(np.concatenate(eyes[::-1] if layout.swap_eyes else eyes, axis))


def _stylize_wrapping_frames(stylize_frames: FrameTransform, images: Frames) -> Frames:
    """Pads each end with the other, so the strip around ±180° is stylized twice, and joins the two where they agree."""

    def pad_image(image: Image.Image) -> tuple[Image.Image, int]:
        margin = max(round(image.width * _MARGIN_FRACTION), 1)
        return Image.fromarray(np.pad(np.asarray(image), [(0, 0), (margin, margin), (0, 0)], "wrap")), margin

    mask: NDArray | None = None
    for image, margin in transform_with_metadata(stylize_frames, map(pad_image, images)):
        stylized = np.asarray(image)
        right_end = Image.fromarray(stylized[:, -2 * margin :])
        left_end = Image.fromarray(stylized[:, : 2 * margin])
        cut_mask = _compute_cut_mask(right_end, left_end)
        mask = cut_mask if mask is None else mask + _MASK_UPDATE_RATE * (cut_mask - mask)
        weights = Image.fromarray(np.rint(255 * mask).astype(np.uint8)).resize(left_end.size, Image.Resampling.BILINEAR)
        strip = np.asarray(Image.composite(left_end, right_end, weights))
        yield Image.fromarray(np.hstack([strip[:, margin:], stylized[:, 2 * margin : -2 * margin], strip[:, :margin]]))


def _stylize_fisheye_frames(stylize_frames: FrameTransform, image_circle_count: int, images: Frames) -> Frames:
    """Leaves the black area around the image circles unchanged, since the viewer detects a fisheye view by it."""
    union_mask: NDArray | None = None  # over all frames, so that dark content does not erode a circle
    for stylized, image in transform_with_metadata(stylize_frames, ((image, image) for image in images)):
        views = np.array_split(np.asarray(image.convert("L")), image_circle_count, axis=1)
        mask = np.hstack([_compute_image_circle_mask(view) for view in views])
        if union_mask is not None and union_mask.shape == mask.shape:
            mask |= union_mask
        union_mask = mask
        yield Image.composite(stylized, image, Image.fromarray(mask))


def _compute_image_circle_mask(brightness: NDArray) -> NDArray:
    """Returns 255 inside the convex hull of the pixels that are not black, and 0 outside it."""
    import cv2  # slow to load

    is_lit = cv2.medianBlur((brightness > _BLACK_LEVEL).astype(np.uint8), 3)
    mask = np.zeros_like(is_lit)
    contours, _ = cv2.findContours(is_lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if contours:
        cv2.fillConvexPoly(mask, cv2.convexHull(np.concatenate(contours)), [255])
    return mask


def _compute_cut_mask(first: Image.Image, second: Image.Image) -> NDArray:
    """Returns the weight of `second`: 0 left of the minimum-error cut (Efros and Freeman, 2001), 1 right of it."""
    width = min(first.width, _SEARCH_WIDTH_PX)
    size = (width, max(first.height * width // first.width, 1))
    first_pixels, second_pixels = (
        np.asarray(strip.resize(size, Image.Resampling.BOX), float) for strip in (first, second)
    )
    border = width // 4  # The cut avoids the net's border artefacts.
    cost = np.square(first_pixels - second_pixels).sum(axis=2)[:, border : width - border]
    for row in range(1, len(cost)):
        above = np.concatenate([[np.inf], cost[row - 1], [np.inf]])
        cost[row] += np.minimum(np.minimum(above[:-2], above[1:-1]), above[2:])
    columns = [int(cost[-1].argmin())]
    for row_cost in cost[-2::-1]:
        start = max(columns[-1] - 1, 0)
        columns.append(start + int(row_cost[start : columns[-1] + 2].argmin()))
    distance = np.arange(width) - border - np.array(columns[::-1])[:, None]
    return np.clip(0.5 + distance / _FEATHER_PX, 0, 1)
