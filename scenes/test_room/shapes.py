"""Mesh primitives, in metres and degrees. Unless documented otherwise, a shape's base is at y = 0 and it faces +Z."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import make_interp_spline
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation
from trimesh.util import unitize

from .colours import WHITE, Array, parse_colour

Colour = str | Sequence[str]  # a single colour, or one per row of a surface
Vector = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Part:
    points: Array
    faces: NDArray[np.intp]
    uvs: Array
    colours: Array
    material: str = "paint"  # a key of materials.MATERIALS
    # If non-zero, the part is a rectangle that the baker tessellates adaptively, down to cells of this size.
    cell_m: float = 0.0
    holes: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Shape:
    """An immutable list of parts. Each method returns a new shape."""

    parts: tuple[Part, ...] = ()

    def __add__(self, other: "Shape") -> "Shape":
        return Shape(self.parts + other.parts)

    def map_points(self, transform: Callable[[Array], Array]) -> "Shape":
        return Shape(tuple(replace(part, points=transform(part.points)) for part in self.parts))

    def apply_translation(self, x: float = 0, y: float = 0, z: float = 0) -> "Shape":
        return self.map_points(lambda points: points + np.array([x, y, z]))

    def apply_rotation(self, y: float = 0, *, x: float = 0, z: float = 0) -> "Shape":
        """Rotates about Z, then X, then Y."""
        matrix = Rotation.from_euler("zxy", [z, x, y], degrees=True).as_matrix()
        return self.map_points(lambda points: points @ matrix.T)

    def apply_scale(self, *factors: float) -> "Shape":
        return self.map_points(lambda points: points * factors)

    def repeat_radially(self, count: int) -> "Shape":
        return join_shapes(self.apply_rotation(360 * index / count) for index in range(count))

    def duplicate_along_x(self, x: float) -> "Shape":
        return self.apply_translation(-x) + self.apply_translation(x)

    def scale_uvs(self, across: float, up: float) -> "Shape":
        return Shape(tuple(replace(part, uvs=part.uvs * (across, up)) for part in self.parts))


@dataclass(frozen=True, eq=False)
class Prop:
    """One glTF node."""

    name: str
    shape: Shape
    position: Vector = (0, 0, 0)
    yaw_deg: float = 0
    extras: dict[str, object] = field(default_factory=dict)

    def get_world_shape(self) -> Shape:
        return self.shape.apply_rotation(self.yaw_deg).apply_translation(*self.position)


MARKED: dict[str, object] = {"stylevr_marked": True}
BACKDROP: dict[str, object] = {"stylevr_backdrop": True}


def join_shapes(shapes: Iterable[Shape]) -> Shape:
    return Shape(tuple(part for shape in shapes for part in shape.parts))


def sample_spline(points: ArrayLike, count: int) -> Array:
    """Returns `count` points on a spline through `points`."""
    knots = np.asarray(points, float)
    spline = make_interp_spline(np.linspace(0, 1, len(knots)), knots, k=min(2, len(knots) - 1))
    return spline(np.linspace(0, 1, count))


def sample_arc(radius: float, start_deg: float = 0, end_deg: float = 360, count: int = 17) -> Array:
    """Returns `count` points in the XY plane. Angles run from +X towards +Y."""
    angles = np.radians(np.linspace(start_deg, end_deg, count))
    return radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], -1)


def create_surface(grid: Array, colour: Colour = WHITE, material: str = "paint") -> Shape:
    """`grid` is (rows, columns, 3). Seen from the front, rows rise and columns run to the right."""
    rows, columns, _ = grid.shape
    corner = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = (corner + np.array([0, 1, columns + 1, 0, columns + 1, columns])).reshape(-1, 3)
    uvs = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 1, rows)), -1).reshape(-1, 2)
    row_colours = (
        [parse_colour(colour)] * rows
        if isinstance(colour, str)
        else [parse_colour(row_colour) for row_colour in colour]
    )
    return Shape((Part(grid.reshape(-1, 3), faces, uvs, np.repeat(row_colours, columns, 0), material),))


def create_panel(width: float, height: float, colour: Colour = WHITE, material: str = "paint") -> Shape:
    """Centred on the origin."""
    return create_surface(
        np.array([[(x * width, y * height, 0) for x in (-0.5, 0.5)] for y in (-0.5, 0.5)]), colour, material
    )


def create_lathe(profile: ArrayLike, colour: Colour = WHITE, material: str = "paint", sides: int = 14) -> Shape:
    """Revolves `profile` about Y. It lists (radius, height) pairs, upwards along the outer surface."""
    radius, height = np.asarray(profile, float).T[..., None]
    angle = np.linspace(-np.pi, np.pi, sides + 1)
    grid = np.stack(np.broadcast_arrays(radius * np.sin(angle), height, radius * np.cos(angle)), -1)
    return create_surface(grid, colour, material)


def create_cylinder(radius: float, height: float, colour: str, material: str = "paint", sides: int = 12) -> Shape:
    return create_lathe([(0, 0), (radius, 0), (radius, height), (0, height)], colour, material, sides)


def create_sphere(radius: float, colour: Colour = WHITE, material: str = "paint", sides: int = 10) -> Shape:
    """Centred on the origin; it has `sides // 2 + 2` rows."""
    return create_lathe(sample_arc(radius, -90, 90, sides // 2 + 2)[:, :2], colour, material, sides)


def create_tube(path: ArrayLike, radius: ArrayLike, colour: Colour, material: str = "paint", sides: int = 5) -> Shape:
    """Open at its ends; `radius` may vary along the path."""
    centres = np.asarray(path, float)
    tangents = unitize(np.gradient(centres, axis=0))
    side = np.eye(3)[np.abs(tangents).max(0).argmin()]
    angle = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    rings = []
    for centre, tangent, size in zip(centres, tangents, np.broadcast_to(radius, len(centres)), strict=True):
        side = unitize(side - tangent * (side @ tangent))
        rings.append(centre + size * (np.cos(angle) * side + np.sin(angle) * np.cross(tangent, side)))
    return create_surface(np.array(rings), colour, material)


def create_box(
    width: float, height: float, depth: float, colour: str, material: str = "paint", bevel: float = 0
) -> Shape:
    """Long sides are subdivided for baked vertex lighting. A texture repeats every metre, along each side."""
    half = np.array([width, height, depth]) / 2
    inner = half - bevel
    stops = [np.linspace(-extent, extent, 2 + int(extent / 0.26)) for extent in inner]
    if bevel:
        stops = [np.r_[-extent, middle, extent] for extent, middle in zip(half, stops, strict=True)]
    parts = []
    for axis in range(3):
        for sign in (1, -1):
            across, up = ((axis + 1) % 3, (axis + 2) % 3)[::sign]
            grid = np.full((len(stops[up]), len(stops[across]), 3), sign * half[axis])
            grid[..., across], grid[..., up] = np.meshgrid(stops[across], stops[up])
            uvs = grid[..., sorted((across, up), key=lambda index: -half[index])].reshape(-1, 2)
            if bevel:
                core = np.clip(grid, -inner, inner)
                grid = core + bevel * (grid - core) / np.linalg.norm(grid - core, axis=-1, keepdims=True)
            parts.append(replace(create_surface(grid, colour, material).parts[0], uvs=uvs))
    return Shape(tuple(parts)).apply_translation(y=height / 2)


def create_extrusion(outline: ArrayLike, depth: float, colour: str, material: str = "paint") -> Shape:
    """Extrudes `outline` from z = 0 to `depth`. It must be closed, anticlockwise and star-shaped about the origin."""
    edge = np.asarray(outline, float)[:, :2]
    rings = [np.c_[edge * fraction, np.full(len(edge), z)] for fraction, z in [(0, 0), (1, 0), (1, depth), (0, depth)]]
    part = create_surface(np.array(rings), colour, material).parts[0]
    return Shape((replace(part, uvs=(part.points[:, :2] - edge.min(0)) / np.ptp(edge, axis=0)),))


def create_pillow(width: float, height: float, depth: float, colour: str, material: str) -> Shape:
    """Centred on the origin."""
    x, y = np.meshgrid(*[np.sin(np.linspace(-np.pi / 2, np.pi / 2, 8))] * 2)
    thickness = np.abs((1 - x**2) * (1 - y**2)) ** 0.4
    grid = np.stack([x * (0.92 + 0.08 * y**2), y * (0.92 + 0.08 * x**2), thickness], -1) * (width, height, depth) / 2
    front = create_surface(grid, colour, material)
    return front + front.apply_rotation(180)


def create_leaf(length: float, width: float, colour: str, droop_deg: float = 40, rows: int = 5) -> Shape:
    """Extends along +Y, is folded at its midrib, and bends towards +Z."""
    along = np.linspace(0, 1, rows)[:, None]
    bend = np.radians(droop_deg) * along
    side = np.array([-1, 0, 1])
    extent = np.abs(np.sin(np.pi * along**0.8)) ** 0.8 * width / 2
    radius = length / np.radians(droop_deg)
    arm = radius + 0.3 * extent * np.abs(side)
    part = create_surface(
        np.stack([extent * side, arm * np.sin(bend), radius - arm * np.cos(bend)], -1), colour, "thin"
    ).parts[0]
    return Shape((replace(part, colours=part.colours * np.tile([0.72, 1, 0.85], rows)[:, None]),))


def is_in_holes(holes: Sequence[Array], points: Array) -> NDArray[np.bool_]:
    if not holes:
        return np.zeros(len(points), bool)
    from matplotlib.path import Path  # slow to load, and few shapes have holes

    return np.any([Path(hole).contains_points(points) for hole in holes], axis=0)


def triangulate_points(points: Array, holes: Sequence[Array]) -> NDArray[np.intp]:
    faces = Delaunay(points).simplices
    return faces[~is_in_holes(holes, points[faces].mean(1))]


def create_plane(
    width: float, height: float, colour: str, material: str = "paint", cell_m: float = 0.04, holes: Sequence[Array] = ()
) -> Shape:
    """A rectangle centred on the origin. Its first four points are its corners; its texture covers it once."""
    size = np.array([width, height])
    points_2d = np.concatenate(
        [size * [(-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)], *(hole[:-1] for hole in holes)]
    )
    points = np.c_[points_2d, np.zeros(len(points_2d))]
    colours = np.tile(parse_colour(colour), (len(points_2d), 1))
    return Shape(
        (
            Part(
                points,
                triangulate_points(points_2d, holes),
                points_2d / size + 0.5,
                colours,
                material,
                cell_m,
                tuple(holes),
            ),
        )
    )
