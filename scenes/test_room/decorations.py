"""Wall and ceiling decorations."""

from collections.abc import Iterator

import numpy as np

from .building import BACK, HEIGHT, LEFT, RIGHT
from .colours import BLUE, BRASS, CREAM, INK, ORANGE, RED, SATURATED_COLOURS, TEAL, WALNUT, WHITE, YELLOW
from .plants import build_hanging_plant
from .shapes import (
    Prop,
    Shape,
    create_extrusion,
    create_lathe,
    create_panel,
    create_sphere,
    create_surface,
    create_tube,
    join_shapes,
    sample_arc,
    sample_spline,
)

BEAM_UNDERSIDE = HEIGHT - 0.17
LANTERNS = [
    ((0.2, 2.55, 2.1), 0.26, "#ffa94d", "#ffdf9a"),
    ((0.75, 2.8, 2.1), 0.18, "#ff7f96", "#ffc2b8"),
    ((-0.3, 2.85, 2.1), 0.16, "#ffd94f", "#fff3b0"),
]
GALLERY = Prop("gallery", Shape(), (LEFT, 1.6, 2.35), 90, {"stylevr_gallery": [2.1, 1.4]})


def _build_framed_painting(width: float, height: float, material: str, colour: str) -> Shape:
    corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)])
    moulding = [(0.06, 0), (0.06, 0.045), (0.04, 0.045), (0.0, 0.02)]
    rings = np.array(
        [np.insert(corners * (width / 2 + margin, height / 2 + margin), 2, z, 1) for margin, z in moulding]
    )
    frame = join_shapes(create_surface(rings[:, side : side + 2][:, ::-1], colour) for side in range(4))
    return frame + create_panel(width, height, WHITE, material).apply_translation(z=0.02)


def _build_mobile() -> Shape:
    """The suspension point is the origin. Each arm is attached to one end of the arm above."""
    shape = Shape()
    hook = np.zeros(3)
    for index, colour in enumerate((RED, YELLOW, BLUE, ORANGE, TEAL)):
        drop = 0.42 if index == 0 else 0.11
        extent = 0.5 - 0.06 * index
        wire = sample_spline([(-0.4 * extent, -0.03, 0), (0, 0, 0), (extent, -0.05, 0)], 6)
        vane = (
            create_extrusion(sample_arc(0.11 - 0.01 * index, count=15) * (1.25, 0.85, 1), 0.004, colour)
            .apply_rotation(z=-25)
            .apply_translation(*wire[-1])
        )
        arm = (create_tube(wire, 0.004, INK, sides=3) + vane).apply_translation(y=-drop) + create_tube(
            [(0, 0, 0), (0, -drop, 0)], 0.003, INK, sides=3
        )
        yaw = 150 * index
        shape += arm.apply_rotation(yaw).apply_translation(*hook)
        hook = hook + np.array(
            [-0.4 * extent * np.cos(np.radians(yaw)), -drop - 0.03, 0.4 * extent * np.sin(np.radians(yaw))]
        )
    return shape + create_sphere(0.045, RED).apply_translation(*hook).apply_translation(y=-0.04)


def _build_bunting(start: tuple[float, float, float], end: tuple[float, float, float]) -> Shape:
    line = sample_spline(np.linspace(start, end, 3) - np.outer((0, 1, 0), (0, 0.4, 0)), 45)
    shape = create_tube(line[::2], 0.004, CREAM, sides=3)
    for index, (left, right) in enumerate(zip(line[1:-2:2], line[2:-1:2] * 0.5 + line[3::2] * 0.5, strict=True)):
        tip = (left + right) / 2 - (0, 0.22, 0.03 * np.sin(index * 2))
        shape += create_surface(
            np.array([[tip, tip], [left, right]]), SATURATED_COLOURS[index % len(SATURATED_COLOURS)], "thin"
        )
    return shape


def _build_lantern(radius: float, colour: str, glow_colour: str, drop: float) -> Shape:
    shades = [*[colour] * 4, *[glow_colour] * 3, *[colour] * 4]
    return create_sphere(radius, shades, "paper", 18) + create_tube([(0, radius, 0), (0, drop, 0)], 0.004, INK, sides=3)


def _build_plate(colour: str) -> Shape:
    rim = create_lathe([(0.1, 0), (0.16, 0.03), (0.15, 0.033), (0.11, 0.016)], colour, sides=20).apply_rotation(x=90)
    return rim + create_extrusion(sample_arc(0.115, count=21), 0.017, WHITE, "tiles")


def build_decorations() -> Iterator[Prop]:
    yield Prop("painting_poppies", _build_framed_painting(0.9, 1.05, "poppies", BRASS), (RIGHT, 2.15, 0), -90)
    yield Prop("painting_circles", _build_framed_painting(1.16, 0.87, "circles", CREAM), (0.55, 1.75, BACK), 180)
    yield Prop("painting_fronds", _build_framed_painting(0.44, 0.6, "fronds", WALNUT), (-0.5, 1.68, BACK), 180)
    yield Prop("painting_sunset", _build_framed_painting(0.56, 0.4, "sunset", BRASS), (1.68, 1.55, BACK), 180)
    yield Prop("wall_plate", _build_plate(ORANGE), (1.68, 2.1, BACK), 180)
    yield Prop("mobile", _build_mobile(), (1.0, BEAM_UNDERSIDE, -2.1), 0, {"stylevr_spin": -8})
    yield Prop(
        "bunting",
        _build_bunting((LEFT, 3.3, -1.4), (RIGHT, 3.3, -1.2)) + _build_bunting((LEFT, 3.3, 1.3), (RIGHT, 3.3, -1.0)),
    )
    yield Prop("hanging_plant", build_hanging_plant(0.95), (-2.45, BEAM_UNDERSIDE, 0.7))
    for index, (position, radius, colour, glow_colour) in enumerate(LANTERNS, 1):
        yield Prop(
            f"lantern_{index}", _build_lantern(radius, colour, glow_colour, BEAM_UNDERSIDE - position[1]), position
        )
