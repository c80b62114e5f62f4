"""Builds test_room.glb. The output is deterministic for given library versions."""

from functools import partial

import numpy as np

from .bake import LightBaker, PointLight
from .building import BACK, FRONT, HEIGHT, LEFT, RIGHT, TOWARDS_SUN, build_building, build_outer_shell
from .command import run_build_command
from .decorations import GALLERY, LANTERNS, build_decorations
from .export import bake_parts, export_glb
from .furniture import FIRE_POSITION, FLOOR_LAMP_POSITION, build_furniture
from .materials import MATERIALS
from .outdoors import build_backdrop, build_terrace
from .tabletop import build_tabletop

SCENE_EXTRAS = {
    "stylevr_start": [0, 0, 0],
    "stylevr_lighting": {"towards_sun": TOWARDS_SUN, "sun": 2.6, "ambient": 1.05},
}
DAYLIGHT = (0.17, 0.22, 0.29)
BOUNCE = (0.2, 0.17, 0.12)
LAMPLIGHT = (0.7, 0.45, 0.16)
POINT_LIGHTS = [
    PointLight((0, 1.7, FRONT + 0.1), DAYLIGHT, 3.5),
    PointLight((LEFT + 0.1, 1.9, -1), DAYLIGHT, 3.5),
    PointLight((0, 0.9, -0.3), BOUNCE, 3.5),
    PointLight((FLOOR_LAMP_POSITION[0], 1.6, FLOOR_LAMP_POSITION[2]), LAMPLIGHT, 0.8),
    PointLight((FIRE_POSITION[0] - 0.1, 0.35, FIRE_POSITION[2]), (1.0, 0.45, 0.1), 0.6),
    PointLight(LANTERNS[0][0], LAMPLIGHT, 0.7),
]


def build_room() -> bytes:
    nearby = [*build_building(), *build_tabletop(), *build_furniture(), *build_decorations(), *build_terrace()]
    occluders = [part for prop in nearby if "stylevr_spin" not in prop.extras for part in prop.get_world_shape().parts]
    baker = LightBaker(occluders, POINT_LIGHTS, np.array([(LEFT, 0, FRONT), (RIGHT, HEIGHT, BACK)]))
    props = [*nearby, build_outer_shell(), *build_backdrop()]
    return export_glb("test_room", props, MATERIALS, partial(bake_parts, baker=baker), SCENE_EXTRAS, [GALLERY])


if __name__ == "__main__":
    run_build_command("test_room", build_room)
