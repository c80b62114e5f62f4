"""The two drawing targets: a map of flat regions, and a supersampled surface for antialiased marks."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from scipy import ndimage

from train.painters.fields import HEIGHT, WIDTH, Array, parse_colours
from train.painters.shapes import create_rectangle, create_ribbon

# One value for a whole shape, or a function of the points inside it. A function is called immediately.
Field = float | Array | Callable[..., Array]

FULL_IMAGE = create_rectangle(-9 - 9j, WIDTH + 18 + (HEIGHT + 18) * 1j)


def _flatten_points(points: Array) -> list[float]:
    return np.ascontiguousarray(points, complex).view(float).tolist()


class Composition:
    """Per-pixel colours and region ids, filled from back to front, that a generator then renders in its own medium."""

    def __init__(self) -> None:
        self.colour = np.zeros((HEIGHT, WIDTH, 3))
        self.region = np.zeros((HEIGHT, WIDTH), int)  # nearer shapes have higher ids
        self.mark_layout = np.zeros((HEIGHT, WIDTH))  # the marks' angle, or the index of their pane or row
        self._shape_count = 0

    def fill_polygon(self, outline: Array, colour: str | Field, mark_layout: Field = 0.0) -> None:
        stencil = Image.new("1", (WIDTH, HEIGHT))
        ImageDraw.Draw(stencil).polygon(_flatten_points(outline), fill=1)
        self.fill_mask(np.asarray(stencil), colour, mark_layout)

    def fill_mask(self, mask: Array, colour: str | Field, mark_layout: Field = 0.0) -> None:
        inside = np.divmod(np.flatnonzero(mask), WIDTH)
        points = inside[1] + 1j * inside[0]
        self._shape_count += 1
        self.region[inside] = self._shape_count
        for layer, field in (
            (self.colour, parse_colours(colour) if isinstance(colour, str) else colour),
            (self.mark_layout, mark_layout),
        ):
            layer[inside] = field(points) if callable(field) else field


class DrawingSurface:
    """Draws at SCALE times the resolution, for antialiasing."""

    SCALE = 3

    def __init__(self, background: Array) -> None:
        pixels = np.broadcast_to(255 * background.clip(0, 1), (HEIGHT, WIDTH, 3)).astype(np.uint8)
        self._image = Image.fromarray(pixels).resize(
            (WIDTH * self.SCALE, HEIGHT * self.SCALE), Image.Resampling.NEAREST
        )
        self._draw = ImageDraw.Draw(self._image)

    def fill_polygon(self, outline: Array, colour: Array) -> None:
        self._draw.polygon(
            _flatten_points(outline * self.SCALE), fill=tuple(int(255 * value) for value in colour.ravel())
        )

    def draw_stroke(self, path: Array, widths: ArrayLike, colour: Array) -> None:
        self.fill_polygon(create_ribbon(path, widths), colour)

    def draw_outlined_polygon(self, outline: Array, colour: Array, line: Array, width: float) -> None:
        self.fill_polygon(outline, colour)
        points = _flatten_points(np.r_[outline, outline[:1]] * self.SCALE)
        self._draw.line(points, tuple(int(255 * value) for value in line.ravel()), round(width * self.SCALE))

    def resolve_colours(self) -> Array:
        return np.asarray(self._image.reduce(self.SCALE)) / 255


def compute_edge_distance(labels: Array) -> Array:
    """Returns the distance in pixels to the nearest border between two labels."""
    border = (np.diff(labels, axis=0, append=labels[-1:]) != 0) | (np.diff(labels, axis=1, append=labels[:, -1:]) != 0)
    return ndimage.distance_transform_edt(~border)


def remove_slivers(labels: Array, min_radius: float) -> Array:
    """Renumbers `labels` from 0, and merges each region whose inradius is below `min_radius` into its neighbours."""
    labels = np.unique(labels, return_inverse=True)[1]
    radius = np.zeros(labels.max() + 1)
    np.maximum.at(radius, labels, compute_edge_distance(labels))
    nearest = ndimage.distance_transform_edt(radius[labels] < min_radius, return_distances=False, return_indices=True)
    return labels[tuple(nearest)]


def compute_mean_colours(colour: Array, labels: Array) -> Array:
    """Returns one RGB row per label."""
    sums = [np.bincount(labels.ravel(), colour[..., channel].ravel()) for channel in range(3)]
    return np.stack(sums, axis=-1) / np.bincount(labels.ravel()).clip(1)[:, None]
