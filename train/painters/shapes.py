"""Paths and outlines, as arrays of complex points."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from train.painters.fields import HEIGHT, Array, to_direction


def sample_spline(*points: complex, steps: int = 60) -> Array:
    """Returns a cubic spline through `points`, closed if the last point equals the first."""
    knots = np.r_[0, np.sqrt(np.abs(np.diff(points))).cumsum()]
    spline = CubicSpline(knots, np.c_[np.real(points), np.imag(points)], bc_type="natural")
    return spline(np.linspace(0, knots[-1], steps)) @ [1, 1j]


def create_polygon(*points: complex) -> Array:
    return np.array(points, complex)


def create_rectangle(corner: complex, size: complex) -> Array:
    return corner + create_polygon(0, size.real, size, 1j * size.imag)


def create_ellipse(centre: complex, size_x: float, size_y: float | None = None) -> Array:
    circle = to_direction(np.linspace(0, 2 * np.pi, 64))
    return centre + size_x * circle.real + 1j * (size_y or size_x) * circle.imag


def create_scalloped_ellipse(rng: Generator, centre: complex, size_x: float, size_y: float, lobes: int = 9) -> Array:
    """Returns an ellipse with a scalloped edge, for a cloud or foliage."""
    angle = np.linspace(0, 2 * np.pi, 12 * lobes)
    uneven = angle + 0.12 * np.sin(3 * angle + rng.uniform(0, 6)) + rng.uniform(0, 6)
    edge = to_direction(angle) * (0.82 + 0.22 * np.abs(np.sin(uneven * lobes / 2)))
    return centre + size_x * edge.real + 1j * size_y * edge.imag


def compute_tangents(path: Array) -> Array:
    """Returns the unit tangent at each point of `path`."""
    return to_direction(np.angle(np.gradient(path)))


def create_ribbon(path: Array, widths: ArrayLike) -> Array:
    """Returns the outline of a band along `path`, with its width interpolated through `widths`."""
    widths = np.asarray(widths, float)
    half = (
        0.5j * compute_tangents(path) * np.interp(np.linspace(0, 1, len(path)), np.linspace(0, 1, len(widths)), widths)
    )
    return np.r_[path + half, (path - half)[::-1]]


def create_leaf(base: complex, tip: complex, width: float, bend: float = 0.0) -> Array:
    """Returns the outline of a pointed leaf, petal or feather, bent sideways by `bend` times its length."""
    along = np.linspace(0, 1, 24)
    return create_ribbon(
        base + (tip - base) * (along + 4j * bend * along * (1 - along)), width * np.sin(np.pi * along) ** 0.8
    )


def create_region_below(skyline: Array) -> Array:
    """Returns the polygon between `skyline`, which runs from left to right, and the bottom of the image."""
    return np.r_[skyline, skyline[[-1, 0]].real + 1j * (HEIGHT + 9)]


def compute_depth_below(skyline: Array, points: Array) -> Array:
    return points.imag - np.interp(points.real, skyline.real, skyline.imag)


def compute_slope(skyline: Array, points: Array) -> Array:
    """Returns the tangent angle of `skyline` at the x coordinate of each of `points`."""
    return np.interp(points.real, skyline.real, np.angle(compute_tangents(skyline)))
