"""Prepares the style image: scales it to a stroke size that a net can draw, denoises it, and samples detailed crops."""

import dataclasses
import itertools

import cv2
import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor
from torch.nn import functional

from train.losses.terms import compute_local_contrast, compute_orientations
from train.settings import STYLE_PIXELS, TrainingSettings

MAX_SIDE_PX = 3072
STYLE_CROP_COUNT = 96
_CELL_PX = 4
DENOISE_SIGMA_PX = 0.6
# Ratio of second to first differences, after blurring. A step edge reaches 1.1; noise exceeds that.
NOISE_RATIO_THRESHOLD = 1.25
_DIRECTIONAL_BLUR_RADIUS_PX = 6
_BAND_SIGMAS_PX = (0.7, 1.4, 2.8, 5.6, 11.2, 22.4)
# Keyed by the contrast-weighted mean octave of the image, counted from the finest band.
_STROKE_SIZE_BY_OCTAVE = {1.7: 1.4, 2.35: 1.15, 2.6: 0.85, 3.05: 0.55}
# Keyed by the mean local orientation coherence. Dabs stay below 0.35.
_FOLLOW_FORMS_BY_COHERENCE = {0.48: 0.0, 0.75: 1.6}
# Keyed by the mean local contrast, in levels.
_CONTENT_SCALE_BY_CONTRAST = {4.0: 2.5, 7.5: 1.0}


def scale_style_image(style_image: Image.Image, stroke_size: float, min_side_px: int) -> Image.Image:
    scale = stroke_size * (STYLE_PIXELS / (style_image.width * style_image.height)) ** 0.5
    width, height = (min(max(min_side_px, round(side * scale)), MAX_SIDE_PX) for side in style_image.size)
    return ImageOps.fit(style_image, (width, height), Image.Resampling.LANCZOS)


def choose_stroke_settings(style_image: Image.Image, settings: TrainingSettings) -> TrainingSettings:
    """Returns `settings` with `stroke_size`, `follow_forms` and `content_weight` adapted to `style_image`.

    Large shapes are scaled down, fine marks are scaled up, and long strokes follow the scene's contours. A smooth
    image gets a higher content weight, since matching it would erase the scene's edges.
    """
    scaled_image = scale_style_image(style_image, 1, settings.crop)
    blurred_images = [
        cv2.GaussianBlur(np.asarray(scaled_image.convert("L"), np.float32), (0, 0), sigma_px)
        for sigma_px in _BAND_SIGMAS_PX
    ]
    contrasts = [(finer - coarser).var() + 1e-3 for finer, coarser in itertools.pairwise(blurred_images)]
    octave = np.average(range(len(contrasts)), weights=contrasts)
    pixels = torch.from_numpy(np.array(denoise_style_image(scaled_image, 1))).permute(2, 0, 1)[None].float()
    coherence = compute_orientations(pixels, radius=2).norm(dim=1).mean().item()
    content_scale = _interpolate_table(_CONTENT_SCALE_BY_CONTRAST, compute_local_contrast(pixels).mean().item())
    return dataclasses.replace(
        settings,
        stroke_size=_interpolate_table(_STROKE_SIZE_BY_OCTAVE, octave),
        follow_forms=_interpolate_table(_FOLLOW_FORMS_BY_COHERENCE, coherence),
        content_weight=content_scale * settings.content_weight,
    )


def _interpolate_table(table: dict[float, float], key: float) -> float:
    return round(float(np.interp(key, list(table), list(table.values()))), 2)


def denoise_style_image(style_image: Image.Image, stroke_size: float) -> Image.Image:
    """Removes canvas texture and scanner noise.

    The net cannot reproduce them, and produces grid artefacts if trained to.
    """
    blur = ImageFilter.GaussianBlur(DENOISE_SIGMA_PX)
    # Upscaled noise would not be detected.
    width, height = (round(side / max(stroke_size, 1)) for side in style_image.size)
    pixels = np.asarray(style_image.resize((width, height), Image.Resampling.LANCZOS).filter(blur), np.float32)
    first_difference, second_difference = (
        sum(np.diff(pixels, order, axis).var() for axis in (0, 1)) ** 0.5 for order in (1, 2)
    )
    return (
        _blur_along_strokes(_blur_along_strokes(style_image))
        if second_difference > NOISE_RATIO_THRESHOLD * first_difference
        else style_image.filter(blur)
    )


def _blur_along_strokes(style_image: Image.Image) -> Image.Image:
    """Blurs along the local stroke direction only, which preserves the edges of strokes."""
    pixels = np.asarray(style_image)
    gradient_y, gradient_x = np.gradient(cv2.GaussianBlur(pixels.mean(2, dtype=np.float32), (0, 0), 1.8))
    gradient_angle = (
        np.arctan2(
            *(
                cv2.GaussianBlur(product, (0, 0), 5)
                for product in (2 * gradient_x * gradient_y, gradient_x**2 - gradient_y**2)
            )
        )
        / 2
    )
    (y, x) = np.indices(gradient_angle.shape, np.float32)
    (dy, dx) = (np.cos(gradient_angle), -np.sin(gradient_angle))
    offsets = np.arange(-_DIRECTIONAL_BLUR_RADIUS_PX, _DIRECTIONAL_BLUR_RADIUS_PX + 1, dtype=np.float32)
    weights = np.exp(-2 * (offsets / _DIRECTIONAL_BLUR_RADIUS_PX) ** 2)
    total = np.zeros(pixels.shape, np.float32)
    for offset, weight in zip(offsets, weights / weights.sum(), strict=True):
        total += weight * cv2.remap(
            pixels, x + offset * dx, y + offset * dy, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
        )
    return Image.fromarray(total.round().astype(np.uint8))


def sample_style_crops(style_image: Tensor, side: int) -> Tensor:
    """Samples square crops of a (3, H, W) image, with a probability that increases with their contrast.

    The detailed regions characterise a style. Half of The Great Wave is blank sky, and a net trained on uniformly
    sampled crops stylizes a bright room as blank sky.
    """
    cells = functional.avg_pool2d(style_image.cpu(), _CELL_PX)
    contrast = (cells[:, 1:, 1:] - cells[:, :-1, 1:]).square() + (cells[:, 1:, 1:] - cells[:, 1:, :-1]).square()
    row_means = functional.avg_pool2d(contrast.mean(0, keepdim=True), (1, cell_count := side // _CELL_PX - 1), stride=1)
    weights = (functional.avg_pool2d(row_means, (cell_count, 1), stride=1)[0] + 1) ** 1.5
    indices = torch.multinomial(
        weights.flatten(), STYLE_CROP_COUNT, replacement=True, generator=torch.Generator().manual_seed(0)
    )
    corners = _CELL_PX * torch.stack(torch.unravel_index(indices, weights.shape), 1)
    return torch.stack([style_image[:, top : top + side, left : left + side] for top, left in corners.tolist()])
