"""The file's materials. Each is multiplied by vertex colours."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from . import paintings, patterns, terrain


@dataclass(frozen=True)
class MaterialSpec:
    generate_texture: Callable[[], Image.Image] | None = None
    double_sided: bool = False
    unlit: bool = False


MATERIALS = {
    "paint": MaterialSpec(),
    "thin": MaterialSpec(double_sided=True),
    "glow": MaterialSpec(double_sided=True, unlit=True),
    "distant": MaterialSpec(unlit=True),
    "land": MaterialSpec(terrain.generate_land_texture, unlit=True),
    "facade": MaterialSpec(patterns.generate_facade_texture, unlit=True),
    "foliage": MaterialSpec(patterns.generate_foliage_texture, unlit=True),
    "paper": MaterialSpec(patterns.generate_paper_texture, double_sided=True, unlit=True),
    "floorboards": MaterialSpec(patterns.generate_floorboards_texture),
    "wood": MaterialSpec(patterns.generate_wood_texture),
    "brick": MaterialSpec(patterns.generate_brick_texture),
    "tiles": MaterialSpec(patterns.generate_tiles_texture),
    "paving": MaterialSpec(patterns.generate_paving_texture),
    "wallpaper": MaterialSpec(patterns.generate_wallpaper_texture),
    "stars": MaterialSpec(patterns.generate_stars_texture),
    "weave": MaterialSpec(patterns.generate_weave_texture),
    "stripes": MaterialSpec(patterns.generate_stripes_texture, double_sided=True),
    "zigzag": MaterialSpec(patterns.generate_zigzag_texture, double_sided=True),
    "dots": MaterialSpec(patterns.generate_dots_texture),
    "rug": MaterialSpec(patterns.generate_rug_texture),
    "globe": MaterialSpec(patterns.generate_globe_texture),
    "spine": MaterialSpec(patterns.generate_spine_texture),
    "sunset": MaterialSpec(paintings.generate_sunset_texture),
    "poppies": MaterialSpec(paintings.generate_poppies_texture),
    "circles": MaterialSpec(paintings.generate_circles_texture),
    "fronds": MaterialSpec(paintings.generate_fronds_texture),
    "dial": MaterialSpec(paintings.generate_dial_texture),
}
