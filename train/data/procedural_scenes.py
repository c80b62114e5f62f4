"""Procedural training scenes: pale, grey, dark and colourful rooms, and forests by day and at dusk."""

import colorsys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from viewer.core.geometry import create_look_pose
from viewer.scene.data import (
    BUILT_IN_OBJECTS,
    FIRST_SPIN_TRANSFORM,
    STATIC_TRANSFORM,
    Lighting,
    Material,
    Mesh,
    Scene,
    SceneObject,
    Spin,
    TextureData,
)
from viewer.scenes.test_room.bake import compute_normals
from viewer.scenes.test_room.colours import parse_colour
from viewer.scenes.test_room.export import merge_parts
from viewer.scenes.test_room.materials import MATERIALS
from viewer.scenes.test_room.plants import build_fig, build_rosette
from viewer.scenes.test_room.shapes import (
    Shape,
    create_box,
    create_cylinder,
    create_lathe,
    create_panel,
    create_pillow,
    create_sphere,
    create_surface,
    create_tube,
    join_shapes,
)

Random = np.random.Generator
_PATTERNS = ("floorboards", "wood", "brick", "tiles", "paving", "wallpaper", "weave", "stripes", "rug", "foliage")
_SPINNING_OBJECT_COUNT = 3


class ScenePreset(NamedTuple):
    is_outdoors: bool
    value_range: tuple[float, float]  # HSV value of the darkest and the lightest colour
    max_saturation: float
    hue_range: tuple[float, float] = (0.0, 1.0)


SCENE_PRESETS = (
    ScenePreset(False, (0.8, 0.97), 0.1),  # pale
    ScenePreset(True, (0.45, 0.9), 0.8),
    ScenePreset(False, (0.35, 0.8), 0.06),  # grey
    ScenePreset(True, (0.12, 0.4), 0.7, (0.15, 0.45)),  # a dark forest
    ScenePreset(False, (0.1, 0.4), 0.5),  # dark
    ScenePreset(False, (0.45, 0.95), 0.45, (0.03, 0.16)),  # beige and wood
    ScenePreset(True, (0.4, 0.85), 0.6, (0.1, 0.5)),
    ScenePreset(False, (0.3, 0.95), 0.9),
)


def generate_scene(scene_index: int, rng: Random) -> Scene:
    """`scene_index` cycles through SCENE_PRESETS. No object is within a metre of the origin."""
    preset = SCENE_PRESETS[scene_index % len(SCENE_PRESETS)]
    builder = _SceneBuilder(preset, rng)
    objects = [
        builder.build_object(shape, np.eye(4), 0.35)
        for shape in (builder.build_terrain() if preset.is_outdoors else builder.build_room())
    ]
    shape_factories = builder.get_outdoor_factories() if preset.is_outdoors else builder.get_indoor_factories()
    spins = []
    for index in range(44):
        distance_m = rng.uniform(2.0, 14.0 if preset.is_outdoors else 4.2)
        x, _, z = distance_m * create_look_pose((0, 0, 0), rng.uniform(0, 360))[:3, 2]
        pose = create_look_pose((x, 0, z), rng.uniform(0, 360) if rng.random() < 0.4 else 90 * int(rng.integers(4)))
        objects.append(
            builder.build_object(
                shape_factories[index % len(shape_factories)](),
                pose,
                0.15,
                FIRST_SPIN_TRANSFORM + index if index < _SPINNING_OBJECT_COUNT else STATIC_TRANSFORM,
            )
        )
        if index < _SPINNING_OBJECT_COUNT:
            spins.append(Spin(pose, rng.normal(0, 25)))
    sun_intensity = rng.uniform(0.1, 0.7) if preset.is_outdoors else 0.3
    lighting = Lighting((rng.normal(), 1.0, rng.normal()), sun_intensity, 1.15 - 0.7 * sun_intensity)
    return Scene(f"scene {scene_index}", (*BUILT_IN_OBJECTS, *objects), tuple(spins), lighting)


@cache
def _get_material(material_name: str) -> Material:
    create_image = MATERIALS[material_name].generate_texture
    return Material(
        colour_texture=create_image and TextureData(np.array(create_image().convert("RGBA"))), double_sided=True
    )


class _SceneBuilder:
    def __init__(self, preset: ScenePreset, rng: Random) -> None:
        self._preset = preset
        self._rng = rng
        self._sample_uniform = rng.uniform

    def sample_colour(self) -> str:
        # Every scene has a few saturated objects.
        preset = self._preset if self._rng.random() < 0.88 else SCENE_PRESETS[-1]
        hsv = (
            self._sample_uniform(*preset.hue_range),
            preset.max_saturation * self._sample_uniform(0.2, 1),
            self._sample_uniform(*preset.value_range),
        )
        return "#" + bytes(round(255 * component) for component in colorsys.hsv_to_rgb(*hsv)).hex()

    def build_object(
        self, shape: Shape, pose: np.ndarray, pattern_probability: float, transform_index: int = STATIC_TRANSFORM
    ) -> SceneObject:
        part, normals = compute_normals(merge_parts(shape.parts))
        if self._rng.random() < 0.3:  # flat shading, as in many low-polygon scenes
            vertex_indices = part.faces.ravel()
            edges = np.diff(part.points[part.faces], axis=1)
            face_normals = np.cross(edges[:, 0], edges[:, 1]).repeat(3, 0)
            normals = face_normals / np.linalg.norm(face_normals, axis=1, keepdims=True)
            triangles = np.arange(len(vertex_indices))
        else:
            vertex_indices = np.arange(len(normals))
            triangles = part.faces
        material_name = self._rng.choice(_PATTERNS) if self._rng.random() < pattern_probability else "paint"
        colours = np.c_[part.colours[vertex_indices], np.ones(len(vertex_indices))]
        arrays = (part.points[vertex_indices], normals, np.tile(part.uvs[vertex_indices], 2), colours)
        points, unit_normals, uvs, vertex_colours = (array.astype(np.float32) for array in arrays)
        indices = triangles.reshape(-1, 3).astype(np.uint32)
        mesh = Mesh(points, unit_normals, uvs, vertex_colours, indices, _get_material(material_name))
        return SceneObject("object", pose, (mesh,), transform_index=transform_index)

    def build_room(self) -> Iterator[Shape]:
        half_width = self._sample_uniform(3.8, 5)
        height = self._sample_uniform(2.6, 3.6)
        for pitch_deg, y in ((-90, 0), (90, height)):
            yield (
                create_panel(2 * half_width, 2 * half_width, self.sample_colour())
                .scale_uvs(5, 5)
                .apply_rotation(x=pitch_deg)
                .apply_translation(y=y)
            )
        for yaw_deg in (0, 90, 180):
            wall = (
                create_panel(2 * half_width, height, self.sample_colour())
                .scale_uvs(8, 3)
                .apply_translation(y=height / 2)
            )
            yield (
                (wall + create_box(2 * half_width, 0.12, 0.05, self.sample_colour()))
                .apply_translation(z=-half_width)
                .apply_rotation(yaw_deg)
            )
            for x in self._sample_uniform(-3, 3, 3):
                yield (
                    self._build_picture_frame()
                    .apply_translation(x, self._sample_uniform(1, 1.8), -half_width)
                    .apply_rotation(yaw_deg)
                )
        window = self._build_railing(2 * half_width, height, self._sample_uniform(0.5, 1.5), 0.03)
        yield window.apply_translation(z=-half_width).apply_rotation(270)
        curtain_points = np.stack(
            np.broadcast_arrays(x := np.linspace(0, 2, 80), np.array([[0], [height]]), 0.05 * np.sin(40 * x)), -1
        )
        yield (
            create_surface(curtain_points, self.sample_colour())
            .apply_translation(z=0.2 - half_width)
            .apply_rotation(270)
        )

    def build_terrain(self) -> Iterator[Shape]:
        x, z = np.meshgrid(np.linspace(-60, 60, 31), np.linspace(60, -60, 31))
        hills = np.clip(np.hypot(x, z) - 14, 0, 20) * self._sample_uniform(0, 0.3, x.shape)
        yield create_surface(np.stack([x, hills, z], -1), self.sample_colour()).scale_uvs(40, 40)
        yield create_cylinder(self._sample_uniform(1, 3), 0.02, self.sample_colour()).apply_translation(3, 0, -3)

    def get_indoor_factories(self) -> list[Callable[[], Shape]]:
        return [
            self._build_table,
            self._build_plant,
            self._build_sofa,
            self._build_shelves,
            self._build_lamp,
            self._build_cabinet,
            self._build_fence,
        ]

    def get_outdoor_factories(self) -> list[Callable[[], Shape]]:
        return [
            self._build_rocks,
            self._build_plant,
            self._build_fence,
            self._build_tree,
            self._build_fir,
            self._build_tree,
            self._build_grass,
            self._build_table,
        ]

    def _build_picture_frame(self) -> Shape:
        width, height = self._sample_uniform(0.25, 1, 2)
        return create_box(width, height, 0.06, self.sample_colour()) + create_panel(
            0.8 * width, 0.8 * height, self.sample_colour()
        ).apply_translation(0, height / 2, 0.032)

    def _build_railing(self, length: float, height: float, gap: float, radius: float) -> Shape:
        colour = self.sample_colour()
        bars = join_shapes(
            create_cylinder(radius, height, colour, sides=5).apply_translation(x)
            for x in np.arange(-length / 2, length / 2, gap)
        )
        return bars + join_shapes(
            create_box(length, 3 * radius, 3 * radius, colour).apply_translation(y=y * height) for y in (0.25, 1)
        )

    def _build_fence(self) -> Shape:
        return self._build_railing(*self._sample_uniform((1, 0.7, 0.1, 0.005), (2, 1.2, 0.4, 0.03)))

    def _build_ornament(self) -> Shape:
        size = self._sample_uniform(0.08, 0.28)
        colour = self.sample_colour()
        vase = create_lathe(size * np.c_[self._sample_uniform(0.12, 0.45, 6), np.linspace(0, 1.3, 6)], colour)
        width, height, depth = size * self._sample_uniform(0.2, 1.2, 3)
        block = create_box(width, height, depth, colour).apply_rotation(self._sample_uniform(0, 90))
        return (vase, block, create_sphere(size / 2, colour).apply_translation(y=size / 2))[self._rng.integers(3)]

    def _build_table(self) -> Shape:
        (width, height, depth) = self._sample_uniform((0.4, 0.45, 0.4), (1.3, 0.9, 0.8))
        colour = self.sample_colour()
        legs = create_box(0.04, height, 0.04, colour).duplicate_along_x(0.45 * width)
        ornaments = join_shapes(
            self._build_ornament().apply_translation(x * width, height + 0.04, 0)
            for x in self._sample_uniform(-0.4, 0.4, 3)
        )
        return (
            legs.apply_translation(z=0.4 * depth)
            + legs.apply_translation(z=-0.4 * depth)
            + create_box(width, 0.04, depth, colour).apply_translation(y=height)
            + ornaments
        )

    def _build_sofa(self) -> Shape:
        width = self._sample_uniform(0.6, 1.6)
        colour = self.sample_colour()
        seat = create_box(width, 0.42, 0.7, colour, bevel=0.06) + create_box(
            width, 0.85, 0.18, colour, bevel=0.06
        ).apply_translation(z=-0.3)
        cushion = (
            create_pillow(0.4, 0.4, 0.15, self.sample_colour(), "paint")
            .apply_rotation(x=-20)
            .apply_translation(0, 0.62, -0.1)
        )
        return seat + create_box(0.15, 0.6, 0.7, colour, bevel=0.05).duplicate_along_x(width / 2) + cushion

    def _build_shelves(self) -> Shape:
        colour = self.sample_colour()
        heights = np.arange(0.1, self._sample_uniform(0.9, 2), 0.4)
        boards = join_shapes(create_box(0.9, 0.03, 0.3, colour).apply_translation(y=y) for y in heights)
        ornaments = join_shapes(
            self._build_ornament().apply_translation(x, y + 0.03)
            for y in heights
            for x in self._sample_uniform(-0.35, 0.35, 2)
        )
        return boards + create_box(0.03, heights[-1], 0.3, colour).duplicate_along_x(0.45) + ornaments

    def _build_cabinet(self) -> Shape:
        (width, height) = self._sample_uniform((0.5, 0.5), (1.2, 1.9))
        colour = self.sample_colour()
        door = create_box(0.46 * width, 0.9 * height, 0.03, colour) + create_sphere(
            0.02, self.sample_colour()
        ).apply_translation(0, height / 2, 0.03)
        return create_box(width, height, 0.45, colour) + door.duplicate_along_x(width / 4).apply_translation(
            0, 0.05 * height, 0.23
        )

    def _build_lamp(self) -> Shape:
        height = self._sample_uniform(1, 1.7)
        colour = self.sample_colour()
        shade = create_lathe([(0.2, 0), (0.1, 0.25)], self.sample_colour()).apply_translation(y=height)
        return create_cylinder(0.15, 0.03, colour) + create_cylinder(0.012, height, colour) + shade

    def _build_plant(self) -> Shape:
        shape = build_fig(self._sample_uniform(0.8, 1.6), int(self._rng.integers(1000)))
        tint = parse_colour(self.sample_colour())
        return Shape(tuple(replace(part, colours=(part.colours + tint) * tint**0.5 / 2) for part in shape.parts))

    def _build_grass(self) -> Shape:
        return build_rosette(
            int(self._sample_uniform(8, 24)), *self._sample_uniform((0.3, 0.02, 20, 20), (0.9, 0.12, 60, 90))
        )

    def _build_rocks(self) -> Shape:
        colour = (
            self.sample_colour()
            if self._rng.random() < 0.4
            else "#" + f"{int(255 * self._sample_uniform(*self._preset.value_range)):02x}" * 3
        )
        rocks = (
            create_sphere(self._sample_uniform(0.1, 0.5), colour, sides=5).apply_rotation(x=self._sample_uniform(0, 90))
            for _ in range(6)
        )
        return join_shapes(
            rock.apply_translation(self._sample_uniform(-0.7, 0.7), 0, self._sample_uniform(-0.7, 0.7))
            for rock in rocks
        )

    def _build_tree(self) -> Shape:
        height = self._sample_uniform(2.2, 4.5)
        bark = self.sample_colour()
        leaves = self.sample_colour()
        tips = self._rng.normal((0, height, 0), (0.6, 0.4, 0.6), (7, 3))
        boughs = join_shapes(create_tube([(0, 0.55 * height, 0), tip], 0.025, bark) for tip in tips)
        crown = join_shapes(
            create_sphere(self._sample_uniform(0.2, 0.55), leaves, sides=6).apply_translation(*tip) for tip in tips
        )
        return create_cylinder(self._sample_uniform(0.05, 0.18), 0.7 * height, bark, sides=7) + boughs + crown

    def _build_fir(self) -> Shape:
        height = self._sample_uniform(2, 5)
        colour = self.sample_colour()
        tiers = (
            create_lathe([(0.25 * height * (1 - y), 0), (0, 0.3 * height)], colour, sides=7).apply_translation(
                y=y * height
            )
            for y in np.arange(0.2, 0.9, 0.13)
        )
        return create_cylinder(0.1, 0.3 * height, self.sample_colour(), sides=6) + join_shapes(tiers)
