"""Stitches warped copies of a painting into one texture, with seams that avoid its motifs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from viewer.motifs.analysis import Floats, blur

_LAYOUT_STEP = 8  # texels for each cell of the grid on which seams are chosen
_SEAM_SIGMA_CELLS = 0.6
_COLOUR_BLEND_CELLS = 7.0


class Patch(NamedTuple):
    # Maps texture coordinates, each from 0 to 1, to coordinates in the painting, each from 0 to 1.
    warp: Callable[[Floats, Floats], tuple[Floats, Floats]]
    priority: Floats  # a small map over the painting; in each texel the patch with the highest priority wins


def stitch_patches(pixels: NDArray[np.uint8], patches: Sequence[Patch], side_px: int) -> NDArray[np.uint8]:
    """Returns a square RGB texture. Detail is cut at the seams, and broad colour is blended across them."""
    cell_count = side_px // _LAYOUT_STEP
    cell_centres = (np.indices((cell_count, cell_count), np.float32)[::-1] + 0.5) / cell_count
    warps = [patch.warp(*cell_centres) for patch in patches]
    priorities = [
        _sample_image(patch.priority, *warp, cv2.BORDER_CONSTANT) for patch, warp in zip(patches, warps, strict=True)
    ]
    labels = np.argmax([_blur_periodic(priority, 1.0) for priority in priorities], axis=0)
    broad_colours = cv2.blur(pixels, (_LAYOUT_STEP,) * 2).astype(np.float32)
    texture = np.zeros((side_px, side_px, 3), np.float32)
    seam_steps = np.zeros((2, cell_count, cell_count, 3), np.float32)
    colours = np.array([_sample_image(broad_colours, *warp) for warp in warps])
    for axis in (0, 1):
        seam_steps[axis] = _select_layers(colours, np.roll(labels, -1, axis)) - _select_layers(colours, labels)
    for label in np.unique(labels):
        _add_patch(texture, pixels, patches[label], _blur_periodic(labels == label, _SEAM_SIGMA_CELLS))
    correction = _solve_seam_correction(seam_steps)
    # The texture's seams are feathered, so the correction's steps must be too.
    texture += _upsample_cells(_blur_periodic(correction, _SEAM_SIGMA_CELLS), 0, 0, cell_count, cell_count)
    return np.rint(texture.clip(0, 255)).astype(np.uint8)


def _pad_periodic(cells: NDArray, margin: int) -> NDArray:
    return cv2.copyMakeBorder(cells.astype(np.float32), margin, margin, margin, margin, cv2.BORDER_WRAP)


def _blur_periodic(cells: NDArray, sigma_cells: float) -> Floats:
    margin = 4
    return blur(_pad_periodic(cells, margin), sigma_cells)[margin:-margin, margin:-margin]


def _upsample_cells(cells: Floats, left: int, top: int, width: int, height: int) -> NDArray:
    """Interpolates a rectangle of the periodic grid `cells` to texels."""
    padded = _pad_periodic(cells, 1)[top : top + height + 2, left : left + width + 2]
    texels = cv2.resize(padded, None, fx=_LAYOUT_STEP, fy=_LAYOUT_STEP)
    return texels[_LAYOUT_STEP:-_LAYOUT_STEP, _LAYOUT_STEP:-_LAYOUT_STEP]


def _select_layers(layers: Floats, labels: NDArray) -> Floats:
    return np.take_along_axis(layers, labels[None, ..., None], axis=0)[0]


def _solve_seam_correction(seam_steps: Floats) -> Floats:
    """The smooth offset that cancels `seam_steps`, the colour jumps down and to the right: a screened Poisson solve."""
    divergence = sum(steps - np.roll(steps, 1, axis) for axis, steps in enumerate(seam_steps))
    eigenvalues = 2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(seam_steps.shape[1]))
    denominator = eigenvalues[:, None] + eigenvalues + 1 / _COLOUR_BLEND_CELLS**2
    spectrum = np.fft.fft2(divergence, axes=(0, 1)) / denominator[..., None]
    return np.fft.ifft2(spectrum, axes=(0, 1)).real.astype(np.float32)


def _add_patch(texture: Floats, pixels: NDArray[np.uint8], patch: Patch, cell_weights: Floats) -> None:
    left, top, width, height = cv2.boundingRect(cv2.dilate((cell_weights > 0).astype(np.uint8), np.ones((3, 3))))
    weights = _upsample_cells(cell_weights, left, top, width, height)
    size = weights.shape[::-1]
    columns = np.arange(size[0], dtype=np.float32) + left * _LAYOUT_STEP
    rows = np.arange(size[1], dtype=np.float32) + top * _LAYOUT_STEP
    coordinates = np.meshgrid((columns + 0.5) / len(texture), (rows + 0.5) / len(texture))
    region = texture[int(rows[0]) :, int(columns[0]) :][: size[1], : size[0]]
    region += weights[..., None] * _sample_image(pixels, *patch.warp(*coordinates))


def _sample_image(image: NDArray, u: Floats, v: Floats, border: int = cv2.BORDER_REFLECT) -> NDArray:
    x = (u * image.shape[1] - 0.5).astype(np.float32)
    y = (v * image.shape[0] - 0.5).astype(np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=border)
