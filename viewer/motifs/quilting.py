"""Quilts a painting into a sky dome and a tileable surface texture."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from viewer.motifs.analysis import Floats, Mask, PaintingAnalysis, analyse_painting, blur, get_normalised_coordinates
from viewer.motifs.stitching import Patch, stitch_patches
from viewer.motifs.textures import SKY_EXTENT, MotifTextures

SKY_SIDE_PX = 1920
SURFACE_SIDE_PX = 512

_PALETTE_SIZE = 64, 64
_BORDER_FRACTION = 0.035  # cropped, since it may show a frame or bare canvas
_SOURCE_PIXEL_COUNT = 800_000
_SKY_HEIGHT_RAD = 0.85  # of the painting's sky, unless that makes the painting wider than the next value
_MAX_PAINTING_WIDTH_RAD = 2.0
_LOWEST_SKY_RAD = -0.06  # the elevation of the painting's horizon
_MIN_MAIN_SUBJECT_AREA = 0.12
_FILL_PRIORITY = 0.04
_FEATHER_CELLS = 7.0  # of the analysis maps
_SURFACE_DEVIATION = 26.0  # in levels
_SURFACE_GRID = 5  # patches along each side
_SURFACE_SCALE = 0.7  # texels for each pixel of the source

Coordinates = tuple[NDArray, NDArray]
# From a stereographic point, as a complex number, and the height of the sky, to radians right and up in the painting.
Projection = Callable[[NDArray, float], Coordinates]


def build_motif_textures(painting: Image.Image) -> MotifTextures:
    """The same image always gives the same textures."""
    pixels = _prepare_source(painting)
    analysis = analyse_painting(pixels)
    sky = stitch_patches(pixels, _lay_out_sky(analysis, pixels.shape[0] / pixels.shape[1]), SKY_SIDE_PX)
    palette = np.asarray(painting.convert("RGB").resize(_PALETTE_SIZE, Image.Resampling.NEAREST))
    return MotifTextures(sky, _quilt_surface(pixels, analysis), palette, analysis.horizon)


def build_surface_texture(painting: Image.Image) -> NDArray[np.uint8]:
    """Returns only the `surface` of `build_motif_textures`, in a fraction of the time."""
    pixels = _prepare_source(painting)
    return _quilt_surface(pixels, analyse_painting(pixels))


def _quilt_surface(pixels: NDArray[np.uint8], analysis: PaintingAnalysis) -> NDArray[np.uint8]:
    return _extract_detail(stitch_patches(pixels, _lay_out_surface(analysis, *pixels.shape[1::-1]), SURFACE_SIDE_PX))


def _extract_detail(tile: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Removes the broad colours and most of the hue, so that a plain wall stays calm and keeps its own colour."""
    detail = tile - ndimage.gaussian_filter(tile.astype(np.float32), (24, 24, 0), mode="wrap")
    grey = detail.mean(2, keepdims=True)
    gain = np.clip(_SURFACE_DEVIATION / (grey.std() + 1e-3), 0.5, 2.0)
    return np.rint(128 + gain * (grey + 0.4 * (detail - grey))).clip(0, 255).astype(np.uint8)


def _prepare_source(painting: Image.Image) -> NDArray[np.uint8]:
    width, height = painting.size
    margin_x = _BORDER_FRACTION * width
    margin_y = _BORDER_FRACTION * height
    scale = math.sqrt(_SOURCE_PIXEL_COUNT / (width * height))
    size = [min(max(round(side * scale), 256), 2048) for side in painting.size]
    box = margin_x, margin_y, width - margin_x, height - margin_y
    return np.asarray(painting.resize((size[0], size[1]), Image.Resampling.LANCZOS, box, reducing_gap=2).convert("RGB"))


def _compute_priority(is_usable: NDArray[np.bool_], saliency: Floats) -> Floats:
    """High on motifs well inside the usable region, and 0 outside it."""
    distance = ndimage.distance_transform_edt(np.pad(is_usable, 1))[1:-1, 1:-1]
    return (np.tanh(distance / _FEATHER_CELLS) * (0.6 + 0.4 * blur(saliency, 2))).astype(np.float32)


def _lay_out_sky(analysis: PaintingAnalysis, aspect: float) -> list[Patch]:
    """The painting's sky stands once, whole, straight ahead. Copies without its subjects fill the rest of the dome.

    The lowest ring keeps the rows in order from the horizon up. Higher rings use only the upper rows.
    """
    width_rad = min(_SKY_HEIGHT_RAD / analysis.horizon / aspect, _MAX_PAINTING_WIDTH_RAD)
    size_rad = width_rad, width_rad * aspect
    sky_height_rad = size_rad[1] * analysis.horizon
    rows, _ = get_normalised_coordinates(analysis.saliency)
    is_repeatable = ~(analysis.is_subject | analysis.is_unique)
    random = np.random.RandomState(0)

    def create_patch(priority: Floats, azimuth_rad: float, base_rad: float, is_mirrored: bool) -> Patch:
        project: Projection = (
            _project_horizon if base_rad == _LOWEST_SKY_RAD else partial(_project_dome, base_rad=base_rad)
        )
        return Patch(partial(_warp_sky, project, azimuth_rad, size_rad, analysis.horizon, is_mirrored), priority)

    whole = _compute_priority(
        ~_find_cropped_subjects(analysis.is_subject & (rows < analysis.horizon)), 0.5 + 0.5 * analysis.saliency
    )
    patches = [create_patch(1.6 * whole, 0.0, _LOWEST_SKY_RAD, is_mirrored=False)]
    is_ground = ~analysis.is_unique & (rows > analysis.horizon + 0.08)
    lowest = _compute_priority(is_repeatable | is_ground, analysis.saliency)
    count = math.ceil(math.tau / (0.3 * width_rad))
    for index in range(count):
        azimuth_rad = math.tau * (index + random.uniform(0.2, 0.8)) / count
        weight = 1.0 if index % 2 else 0.7  # the weaker copies fill the gaps that subjects leave
        patches.append(create_patch(weight * lowest, azimuth_rad, _LOWEST_SKY_RAD, is_mirrored=index % 4 > 1))
    upper = _compute_priority(is_repeatable & (rows < 0.8 * analysis.horizon), analysis.saliency)
    for base_rad in np.arange(0.3 * sky_height_rad, math.pi / 2, 0.3 * sky_height_rad):
        count = math.ceil(math.tau * abs(math.cos(base_rad + 0.4 * sky_height_rad)) / (0.55 * width_rad)) + 1
        offset = random.uniform()
        for index in range(count):
            weight = random.uniform(0.45, 0.9)
            azimuth_rad = math.tau * (index + offset) / count
            patches.append(create_patch(weight * upper, azimuth_rad, float(base_rad), random.uniform() < 0.5))
    for is_below, region in enumerate((rows < analysis.horizon, rows > analysis.horizon)):
        patches.append(_create_fill_patch(is_repeatable & region, size_rad[0], bool(is_below)))
    return patches


def _create_fill_patch(is_usable: Mask, width_rad: float, is_below_horizon: bool) -> Patch:
    """Covers one side of the horizon at the lowest priority, by mirroring the largest usable square."""
    distance = ndimage.distance_transform_cdt(np.pad(is_usable, 1), "chessboard")[1:-1, 1:-1]
    row, column = np.unravel_index(distance.argmax(), distance.shape)
    height, width = distance.shape
    half_side = max(float(distance.max()) - 1, 1.0)

    def warp_point(u: Floats, v: Floats) -> Coordinates:
        point = _get_stereographic_point(u, v)
        across, down = (
            half_side * _fold_coordinate(part * width / width_rad / half_side) for part in (point.real, point.imag)
        )
        is_covered = np.abs(point) > 0.97 if is_below_horizon else np.abs(point) < 1.03
        return (column + 0.5 + across) / width + np.where(is_covered, 0, 2), (row + 0.5 + down) / height

    return Patch(warp_point, np.full(distance.shape, _FILL_PRIORITY, np.float32))


def _fold_coordinate(values: NDArray) -> NDArray:
    """A triangle wave from -1 to 1, with a slope of 1."""
    return np.abs((values - 1) % 4 - 2) - 1


def _get_stereographic_point(u: Floats, v: Floats) -> NDArray:
    return SKY_EXTENT * ((2 * u - 1) + 1j * (2 * v - 1))


def _find_cropped_subjects(is_subject: Mask) -> Mask:
    """The subjects that the painting's left or right edge cuts, unless they are most of the image."""
    labels, _ = ndimage.label(is_subject)
    areas = np.bincount(labels.ravel()) / labels.size
    edge_labels = [label for label in np.unique(labels[:, [0, -1]]) if label and areas[label] < _MIN_MAIN_SUBJECT_AREA]
    return np.isin(labels, edge_labels)


def _warp_sky(
    project: Projection,
    azimuth_rad: float,
    size_rad: tuple[float, float],
    horizon: float,
    is_mirrored: bool,
    u: Floats,
    v: Floats,
) -> Coordinates:
    point = _get_stereographic_point(u, v) * np.complex64(np.exp(-1j * azimuth_rad))
    across_rad, up_rad = project(point, size_rad[1] * horizon)
    return 0.5 + (-across_rad if is_mirrored else across_rad) / size_rad[0], horizon - up_rad / size_rad[1]


def _project_horizon(point: NDArray, sky_height_rad: float) -> Coordinates:
    """The Mercator projection, which keeps the horizon straight."""
    return np.arctan2(point.real, -point.imag), -np.log(np.abs(point) + 1e-6) - _LOWEST_SKY_RAD


def _project_dome(point: NDArray, sky_height_rad: float, base_rad: float) -> Coordinates:
    """A stereographic projection about the patch's centre, which has no pole at the zenith."""
    centre = np.complex64(-1j * math.tan((math.pi / 2 - base_rad - 0.6 * sky_height_rad) / 2))
    local = 2 * (point - centre) / (1 + centre.conjugate() * point + 1e-6)
    return local.real.clip(-9, 9), local.imag.clip(-9, 9) + 0.6 * sky_height_rad


def _lay_out_surface(analysis: PaintingAnalysis, width_px: int, height_px: int) -> list[Patch]:
    """A periodic grid of small patches from the lower part of the painting, with high contrast and no subject."""
    map_height, map_width = analysis.saliency.shape
    is_repeatable = (~analysis.is_unique).astype(np.float32)
    patch_size = np.divide(2 * SURFACE_SIDE_PX / _SURFACE_GRID / _SURFACE_SCALE, (width_px, height_px))
    window = tuple(max(round(0.6 * side), 1) for side in patch_size * (map_width, map_height))
    rows, columns = get_normalised_coordinates(is_repeatable)
    coverage = cv2.blur(is_repeatable, window, borderType=cv2.BORDER_CONSTANT)
    scores = coverage**4 * (0.3 + cv2.blur(analysis.saliency, window)) * np.where(rows > analysis.horizon, 1, 0.4)
    odds = (scores / (scores.max() + 1e-9) + 1e-3).ravel() ** 4
    random = np.random.RandomState(0)
    patches = []
    for cell in np.ndindex(_SURFACE_GRID, _SURFACE_GRID):
        index = random.choice(odds.size, p=odds / odds.sum())
        source_centre = float(columns.flat[index]), float(rows.flat[index])
        is_inside = (
            np.hypot((columns - source_centre[0]) / patch_size[0], (rows - source_centre[1]) / patch_size[1]) < 0.55
        )
        priority = _compute_priority(is_inside, analysis.saliency) * (0.2 + 0.8 * is_repeatable)
        centre = (np.add(cell, random.uniform(-0.2, 0.2, 2)) / _SURFACE_GRID).tolist()
        scale = (patch_size * _SURFACE_GRID / 2).tolist()
        patches.append(Patch(partial(_warp_surface, centre, source_centre, scale), priority))
    return patches


def _warp_surface(
    centre: Sequence[float], source_centre: Sequence[float], scale: Sequence[float], u: Floats, v: Floats
) -> Coordinates:
    offset_u = (u - centre[0] + 0.5) % 1 - 0.5
    offset_v = (v - centre[1] + 0.5) % 1 - 0.5
    return source_centre[0] + offset_u * scale[0], source_centre[1] + offset_v * scale[1]
