"""The terrace and the backdrop: a village, trees, boats and balloons."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from . import plants, terrain
from .bake import compute_normals
from .building import FRONT, THICKNESS, WIDTH
from .colours import BLUE, CREAM, ORANGE, PINK, RED, TEAL, WALNUT, WHITE, YELLOW
from .shapes import (
    BACKDROP,
    Prop,
    Shape,
    create_box,
    create_lathe,
    create_panel,
    create_plane,
    create_sphere,
    create_surface,
    create_tube,
    join_shapes,
    sample_arc,
)

TERRACE_WIDTH = WIDTH + 2 * THICKNESS
TERRACE_DEPTH = 2.4


def _build_railing(length: float) -> Shape:
    iron = "#2f4a55"
    shape = join_shapes(
        create_tube([(-length / 2, y, 0), (length / 2, y, 0)], size, iron)
        for y, size in [(0.92, 0.02), (0.74, 0.01), (0.1, 0.01)]
    )
    for x in np.arange(-length / 2 + 0.27, length / 2 - 0.1, 0.3):
        shape += create_tube([(x, 0, 0), (x, 0.74, 0)], 0.008, iron, sides=3) + create_tube(
            sample_arc(0.085, count=11), 0.006, iron, sides=3
        ).apply_translation(x, 0.83)
    return shape


def build_terrace() -> Iterator[Prop]:
    middle = FRONT - THICKNESS - TERRACE_DEPTH / 2
    paving = create_plane(TERRACE_WIDTH, TERRACE_DEPTH, WHITE, "paving", 0.08).scale_uvs(
        TERRACE_WIDTH / 1.4, TERRACE_DEPTH / 1.4
    )
    footing = create_box(1, 1, 1, "#c9603c").apply_scale(TERRACE_WIDTH, 1, TERRACE_DEPTH).apply_translation(y=-1.02)
    yield Prop("terrace", paving.apply_rotation(x=-90) + footing, (0, 0, middle))
    post = create_box(0.2, 1.0, 0.2, CREAM) + create_sphere(0.1, CREAM, sides=8).apply_translation(y=1.09)
    edge = (_build_railing(TERRACE_WIDTH - 0.2) + post.duplicate_along_x(TERRACE_WIDTH / 2 - 0.1)).apply_translation(
        z=0.1 - TERRACE_DEPTH / 2
    )
    yield Prop(
        "railing",
        edge + _build_railing(TERRACE_DEPTH - 0.1).apply_rotation(90).duplicate_along_x(TERRACE_WIDTH / 2 - 0.1),
        (0, 0, middle),
    )
    yield Prop("lemon_tree", plants.build_lemon_tree(1), (2.6, 0, -5.45))
    yield Prop("terrace_flowers_1", plants.build_flowering_plant(0.17, PINK, 3), (-1.15, 0, -5.65))
    yield Prop("terrace_flowers_2", plants.build_flowering_plant(0.15, RED, 4), (1.2, 0, -5.7))


def _bake_backdrop_lighting(shape: Shape) -> Shape:
    """Bakes the terrain's lighting and haze into the vertex colours of `shape`."""
    parts = []
    for part, normals in map(compute_normals, shape.parts):
        material = "distant" if part.material == "paint" else part.material
        parts.append(
            replace(part, colours=terrain.apply_lighting(part.colours, part.points, normals), material=material)
        )
    return Shape(tuple(parts))


def _move_to_ground(shape: Shape, x: float, z: float) -> Shape:
    y = float(terrain.compute_height(np.array([x]), np.array([z]))[0])
    return shape.apply_translation(x, y, z) if y > terrain.LAKE_Y + 0.7 else Shape()


def _build_house(width: float, height: float, colour: str, roof_rise: float) -> Shape:
    """Its walls extend 3 m below y = 0, so that a slope leaves no gap."""
    wall = create_panel(width, height + 3, colour, "facade").scale_uvs(round(width / 2.8), round(height / 3) + 1)
    eaves = create_lathe([(width * 0.8, height), (0, height + roof_rise)], "#d2603a", sides=4).apply_rotation(45)
    return wall.apply_translation(0, (height - 3) / 2, width / 2).repeat_radially(4) + eaves


def _build_village() -> Shape:
    rng = np.random.default_rng(1)
    shape = _move_to_ground(_build_house(4.5, 21, CREAM, 8), -62, -190)
    walls = ("#fff0d2", "#ffd27a", "#f7a889", "#ffffff", "#f9c2b0", "#ffe3a1")
    for centre_x, centre_z, columns, rows in [(-62, -178, 7, 5), (128, -225, 4, 3)]:
        for column, row in np.ndindex(columns, rows):
            x, z = 11 * np.array([column - columns / 2, row - rows / 2]) + rng.uniform(-3, 3, 2)
            house = _build_house(rng.uniform(5.5, 8), rng.uniform(4.5, 8.5), str(rng.choice(walls)), 2.6)
            shape += _move_to_ground(house.apply_rotation(rng.uniform(-30, 10)), centre_x + x, centre_z + z)
    return shape + _move_to_ground(_build_house(6, 13, "#fff0d2", 6).apply_rotation(-20), 38, -290)


def _build_cypress(height: float, sides: int) -> Shape:
    profile = np.array([(0.05, -0.1), (0.105, 0.2), (0.09, 0.5), (0.05, 0.8), (0, 1)]) * height
    return create_lathe(profile, ["#2a6340", "#38804a", "#479451", "#58a356", "#70b25c"], "foliage", sides).scale_uvs(
        2, 5
    )


def _build_tree(height: float, colour: str, clumps: int, rng: np.random.Generator) -> Shape:
    shape = create_tube([(0, -2, 0), (0, 0.5 * height, 0)], 0.035 * height, WALNUT, sides=3)
    for index in range(clumps):
        clump = create_sphere(height * (0.2 if index else 0.34), colour, "foliage", 6).scale_uvs(2, 1)
        shape += (
            clump.apply_translation(y=0.27 * height if index else 0)
            .apply_rotation(137.5 * index, x=rng.uniform(30, 115))
            .apply_translation(y=0.62 * height)
        )
    return shape


def _build_trees() -> Shape:
    rng = np.random.default_rng(2)
    shape = Shape()
    colours = ("#62b34c", "#8ac851", "#4da055", "#b3d455")
    for x, z, height in [(-15.5, -25, 16), (-20, -29, 15), (12, -26, 15), (-24, -2, 14), (-28, -5, 17), (21, -52, 15)]:
        shape += _move_to_ground(_build_cypress(height, 8), x, z)
    for x, z, size, colour in [
        (15, -22, 8.5, "#ffb3cd"),
        (-30, -14, 8, colours[1]),
        (-22, 4, 9, "#ffb3cd"),
        (-13, -44, 8, colours[0]),
    ]:
        shape += _move_to_ground(_build_tree(size, colour, 8, rng), x, z)
    for index in range(110):
        bearing = rng.uniform(-2.1, 0.9)
        distance = rng.uniform(50, 300)
        tree = (
            _build_tree(rng.uniform(6, 10), colours[index % 4], 1, rng)
            if index % 3
            else _build_cypress(rng.uniform(10, 15), 5)
        )
        shape += _move_to_ground(tree, distance * np.sin(bearing), -distance * np.cos(bearing))
    return shape


def _build_boat(colour: str) -> Shape:
    sails = [[(0, 1.2, 0), (3.8, 1.2, 0)], [(0, 9, 0)] * 2], [[(-3.3, 1.2, 0), (-0.3, 1.2, 0)], [(-0.3, 7.5, 0)] * 2]
    shape = create_surface(np.array(sails[0], float), WHITE) + create_surface(np.array(sails[1], float), colour)
    return shape + create_lathe([(0.75, 0), (1, 0.9), (0, 0.9)], [WALNUT, WALNUT, CREAM], sides=6).apply_rotation(
        90
    ).apply_scale(3.8, 1, 1.2)


def _build_balloon(colours: tuple[str, ...]) -> Shape:
    profile = np.r_[[(1.2, -9.5), (3.6, -6.2)], sample_arc(6.5, -25, 90, 6)[:, :2]]
    grid = create_lathe(profile, sides=16).parts[0].points.reshape(len(profile), -1, 3)
    shape = join_shapes(create_surface(grid[:, gore : gore + 2], colours[gore % len(colours)]) for gore in range(16))
    return (
        shape
        + create_box(1.5, 1.2, 1.5, WALNUT).apply_translation(y=-12.5)
        + create_tube([(0.7, -11.4, 0), (1.2, -9.5, 0)], 0.08, WALNUT, sides=3).repeat_radially(4)
    )


def build_backdrop() -> Iterator[Prop]:
    boat_placements = [(2, -150, RED), (28, -200, YELLOW), (-4, -330, ORANGE), (60, -150, WHITE), (-130, -75, RED)]
    boats = join_shapes(
        _build_boat(colour).apply_rotation(-15).apply_translation(x, terrain.LAKE_Y, z)
        for x, z, colour in boat_placements
    )
    balloons = _build_balloon((RED, YELLOW, CREAM, ORANGE)).apply_translation(-17, 17, -150) + _build_balloon(
        (BLUE, CREAM, TEAL, CREAM)
    ).apply_translation(-210, 42, -10)
    yield Prop("landscape", terrain.build_terrain(), extras=BACKDROP)
    for name, shape in [
        ("village", _build_village()),
        ("trees", _build_trees()),
        ("boats", boats),
        ("balloons", balloons),
    ]:
        yield Prop(name, _bake_backdrop_lighting(shape), extras=BACKDROP)
