"""The pond: its water, edging stones, lilies and reeds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import ndimage

from ..test_room.colours import Array, mix_colours, smooth_step
from ..test_room.export import merge_parts
from ..test_room.patterns import create_uv_grid, encode_texture, sample_noise
from ..test_room.shapes import MARKED, Prop, Shape, create_lathe, create_sphere, create_surface, join_shapes
from .flowers import create_blades, create_petals, create_stem
from .foliage import create_instances, create_polygons, sample_palette
from .layout import CENTRE, WATER_Y, compute_pond_distance, get_pond_outline, insert_height

# The (x, z) rectangle that the water texture covers.
_TEXTURE_ORIGIN = np.array([-6.5, -17.5])
_TEXTURE_EXTENT = np.array([12.0, 16.0])
_TEXTURE_SIZE = 512
_EYE_HEIGHT = 1.6


def _render_reflections(props: Sequence[Prop]) -> Array:
    """Returns the reflection of `props` as seen from the start position: premultiplied linear RGBA in texture space."""
    parts = [part for prop in props for part in prop.get_world_shape().parts]
    # The deck's vertex colours are white, and its reflection shows its shaded underside.
    part = merge_parts(
        [replace(part, colours=0.04 * part.colours) if part.material == "planks" else part for part in parts]
    )
    # A reflected ray meets the water at this fraction of the horizontal distance from the eye to the point.
    fractions = (_EYE_HEIGHT - WATER_Y) / (_EYE_HEIGHT - WATER_Y + np.maximum(part.points[:, 1] - WATER_Y, 0))
    pixels = (part.points[:, ::2] * fractions[:, None] - _TEXTURE_ORIGIN) / _TEXTURE_EXTENT * _TEXTURE_SIZE
    faces = part.faces[((pixels > 0) & (pixels < _TEXTURE_SIZE)).all(1)[part.faces].any(1)]
    faces = faces[np.argsort(part.points[faces, 2].mean(1), kind="stable")]
    image = Image.new("RGBA", (_TEXTURE_SIZE, _TEXTURE_SIZE))
    draw = ImageDraw.Draw(image)
    colours = (255 * part.colours[faces].mean(1).clip(0, 1)).astype(int)
    for corners, colour in zip(pixels[faces].reshape(-1, 6).tolist(), colours.tolist(), strict=True):
        draw.polygon(corners, (*colour, 255))
    return np.asarray(image) / 255


def generate_water_texture(reflected_props: Sequence[Prop]) -> Image.Image:
    """The renderer has no reflections, so they are baked for the start position and blurred by ripples."""
    points = _TEXTURE_ORIGIN + _TEXTURE_EXTENT * np.stack(create_uv_grid(_TEXTURE_SIZE, _TEXTURE_SIZE), -1)
    x, z = np.moveaxis(points, -1, 0)
    ripples = sample_noise(1.6 * x, 7 * z, 1, 2)
    colours = mix_colours("#1f6fae", "#6fbbe6", smooth_step(z, -2, -15) + 0.08 * ripples)
    clouds = smooth_step(sample_noise(0.5 * x, 0.6 * z, 2) + 0.25 * ripples, 0.1, 0.9)
    colours = mix_colours(colours, "#c6d8f6", 0.3 * clouds)
    colours = mix_colours(
        colours, "#14605e", 0.85 * smooth_step(compute_pond_distance(points) + 0.2 * ripples, -1.1, 0.1)
    )
    rows, columns = np.indices(x.shape)
    reflections = ndimage.gaussian_filter(_render_reflections(reflected_props), (1.5, 2, 0))
    reflections = reflections[rows, (columns + 4 * ripples).astype(int).clip(0, _TEXTURE_SIZE - 1)]
    # Reflections fade with distance, where they are stretched and look wrong from other positions.
    reflections *= (0.3 + 0.55 * smooth_step(z, -9, -5))[..., None]
    return encode_texture(colours * (1 - reflections[..., 3:]) + (0.5, 0.5, 0.4) * reflections[..., :3])


def build_water() -> Prop:
    outline = get_pond_outline(np.linspace(0, 2 * np.pi, 65), 0.2)
    grid = insert_height(np.stack([np.broadcast_to(CENTRE, outline.shape), outline]), WATER_Y)
    part = create_surface(grid, material="water").parts[0]
    return Prop("pond", Shape((replace(part, uvs=(part.points[:, ::2] - _TEXTURE_ORIGIN) / _TEXTURE_EXTENT),)))


def _build_stones(rng: Generator) -> Shape:
    outline = get_pond_outline(np.linspace(0, 2 * np.pi, 400))
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(outline, axis=0), axis=1).cumsum()]
    points = outline[np.searchsorted(arc_lengths, (np.arange(72) + rng.uniform(0.1, 0.9, 72)) / 72 * arc_lengths[-1])]
    stones = []
    for x, z in points[np.abs(points[:, 1] - CENTRE[1]) > 1.1]:
        stone = create_sphere(1, str(rng.choice(["#c4b8a0", "#aeaaa4", "#d0bf9e", "#a5ac88"])), sides=7)
        stone = stone.map_points(
            lambda vertices: vertices + 0.09 * np.sin(3 * vertices[:, ::-1] + rng.uniform(0, 6, 3))
        )
        stone = stone.apply_scale(*rng.uniform((0.28, 0.26, 0.24), (0.46, 0.36, 0.34)))
        stones.append(stone.apply_rotation(rng.uniform(0, 360)).apply_translation(x, -0.21, z))
    return join_shapes(stones)


def _build_lilies(rng: Generator) -> Shape:
    cluster_centres = np.array(
        [(-1.3, -4.1), (1.6, -4.5), (-2.4, -6), (0.4, -6.6), (1.2, -11.5), (-2.2, -13), (2, -14)]
    )
    points = np.empty((0, 2))
    for point in rng.normal(cluster_centres, (0.62, 0.42), (34, *cluster_centres.shape)).reshape(-1, 2):
        if np.linalg.norm(points - point, axis=1).min(initial=1) > 0.36:
            points = np.r_[points, [point]]
    positions = insert_height(points[compute_pond_distance(points) < -0.4], WATER_Y + 0.015)
    angles = np.linspace(0.2, 2 * np.pi - 0.2, 12)
    corners = np.r_[[(0, 0, 0)], np.c_[np.cos(angles), np.zeros(len(angles)), np.sin(angles)]]
    tones = np.r_[0, 0.6 + 0.4 * np.sin(angles)]
    pad = create_polygons(corners[None], sample_palette(("#4f9a48", "#b4d964"), tones))
    shape = create_instances(pad, positions, rng.uniform(0.14, 0.22, len(positions)), rng)
    for first_index, colours in enumerate([("#e0407e", "#ffd0e0"), ("#f7d774", "#ffffff")]):
        flower = create_petals(8, 0.13, 0.35, *colours) + create_petals(6, 0.08, 1.2, *colours)
        flower += create_lathe([(0.025, 0.03), (0, 0.06)], "#ffc61e", "plant", 4)
        flower_positions = positions[3 * first_index :: 7] + np.array([0, 0.01, 0])
        shape += create_instances(flower, flower_positions, rng.uniform(0.85, 1.2, len(flower_positions)), rng)
    return shape


def _build_reeds(rng: Generator) -> Shape:
    angles = np.radians(rng.normal((52, 128, 146, -58, -100, -122, -80), 3, (9, 7))).ravel()
    positions = insert_height(get_pond_outline(angles, rng.uniform(-0.6, -0.15, len(angles))), WATER_Y)
    head = create_lathe(
        [(0, 1.2), (0.022, 1.23), (0.022, 1.4), (0, 1.43)], ["#4a2c1c"] * 2 + ["#8a5630"] * 2, "plant", 4
    )
    shape = create_instances(
        create_blades(9, 1.25, 0.05, 0.36, rng), positions, rng.uniform(0.7, 1.15, len(angles)), rng
    )
    scales = rng.uniform(0.85, 1.15, len(positions[::2]))
    return shape + create_instances(create_stem(1.6) + head, positions[::2], scales, rng, 0.08)


def build_pond_props(rng: Generator) -> Iterator[Prop]:
    yield Prop("stones", _build_stones(rng))
    yield Prop("water_lilies", _build_lilies(rng), extras=MARKED)
    yield Prop("reeds", _build_reeds(rng))
