"""Builds garden.glb. The output is deterministic for given library versions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..test_room.bake import compute_normals
from ..test_room.colours import Array
from ..test_room.command import run_build_command
from ..test_room.export import export_glb, merge_parts
from ..test_room.materials import MATERIALS, MaterialSpec
from ..test_room.shapes import Part, Prop
from . import textures
from .compression import compress_glb
from .flowers import build_flower_beds, build_grass, build_wildflowers
from .layout import TOWARDS_SUN
from .pond import build_pond_props, build_water, generate_water_texture
from .structures import GALLERY, build_structures
from .terrain import build_backdrop, build_lawn, build_paths, generate_fields_texture
from .trees import build_hedge, build_trees

SCENE_EXTRAS = {
    "stylevr_start": [0, 0, 0],
    "stylevr_lighting": {"towards_sun": TOWARDS_SUN.round(3).tolist(), "sun": 1.0, "ambient": 0.62},
}
# The other materials are unlit or lit like level ground, so their normals point up.
_MATERIALS_WITH_NORMALS = ("paint", "brick", "bark", "planks")


def _prepare_primitive(parts: Sequence[Part]) -> tuple[Part, Array]:
    part = merge_parts(parts)
    if part.material in _MATERIALS_WITH_NORMALS:
        return compute_normals(part)
    return part, np.tile([0.0, 1.0, 0.0], (len(part.points), 1))


def build_garden() -> bytes:
    # Separate generators keep an edit to one group from changing the others.
    rngs = np.random.default_rng(1).spawn(7)
    trees = list(build_trees(rngs[0]))
    reflected_props = [*trees, *build_structures(rngs[1]), *build_pond_props(rngs[2])]
    props = [
        build_lawn(trees),
        build_paths(),
        build_water(),
        *reflected_props,
        *build_flower_beds(rngs[3]),
        Prop("grass", build_grass(rngs[4])),
        Prop("wildflowers", build_wildflowers(rngs[4])),
        Prop("hedge", build_hedge(rngs[5])),
        *build_backdrop(rngs[6]),
    ]
    materials = {
        "paint": MATERIALS["paint"],
        "brick": MATERIALS["brick"],
        "grass": MaterialSpec(),
        "plant": MaterialSpec(double_sided=True, unlit=True),
        "bark": MaterialSpec(textures.generate_bark_texture),
        "planks": MaterialSpec(textures.generate_plank_texture),
        "lawn": MaterialSpec(textures.generate_lawn_texture),
        "flagstones": MaterialSpec(textures.generate_flagstone_texture),
        "water": MaterialSpec(partial(generate_water_texture, reflected_props), unlit=True),
        "fields": MaterialSpec(generate_fields_texture, unlit=True),
    }
    return compress_glb(export_glb("garden", props, materials, _prepare_primitive, SCENE_EXTRAS, [GALLERY]))


if __name__ == "__main__":
    run_build_command("garden", build_garden)
