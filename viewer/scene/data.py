"""A loaded scene. World space has its origin on the floor where the user starts, facing -Z."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from viewer.core.frame import unpack_object_id
from viewer.core.geometry import Matrix
from viewer.scene.animation import Rig, Skin, SkinningVertexData
from viewer.scene.correction import Correction
from viewer.scene.equirect import EquirectMedia
from viewer.scene.splats.data import SplatScan

# Object ids that every scene has; a file's nodes follow them.
SKY, LEFT_HAND, RIGHT_HAND, PALM, HELP = range(5)

# Indices into the group transforms. Each maps its objects from rest space to their current world pose. A hand's rest
# space is its grip space.
STATIC_TRANSFORM, LEFT_HAND_TRANSFORM, RIGHT_HAND_TRANSFORM, FIRST_SPIN_TRANSFORM = range(4)
SKINNED_TRANSFORM = FIRST_SPIN_TRANSFORM  # animated meshes; the identity. A scene with a rig has no spins

NO_STYLE = "none"  # the style name of an object that is never stylized

Wrap = Literal["repeat", "clamp", "mirror"]


@dataclass(frozen=True, eq=False)
class TextureData:
    pixels: NDArray[np.uint8]  # (height, width, 4) sRGB, top row first; uv (0, 0) is its bottom left
    wrap: tuple[Wrap, Wrap] = ("repeat", "repeat")
    use_nearest_filter: bool = False  # for magnification


@dataclass(frozen=True, eq=False)
class Material:
    colour: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)  # linear
    colour_texture: TextureData | None = None
    emissive: tuple[float, float, float] = (0.0, 0.0, 0.0)  # linear
    emissive_texture: TextureData | None = None
    alpha_mode: Literal["OPAQUE", "MASK", "BLEND"] = "OPAQUE"
    alpha_cutoff: float = 0.5
    double_sided: bool = False
    unlit: bool = False
    occlusion_texture: TextureData | None = None  # its red channel is linear
    occlusion_strength: float = 1.0
    occlusion_uv_set: int = 0  # index of one of a mesh's two uv sets


@dataclass(frozen=True, eq=False)
class Mesh:
    positions: NDArray[np.float32]  # (V, 3)
    normals: NDArray[np.float32]  # (V, 3)
    uvs: NDArray[np.float32]  # (V, 4): for the colour texture, then the emissive or occlusion texture
    colours: NDArray[np.float32]  # (V, 4) linear
    triangles: NDArray[np.uint32]  # (T, 3), anticlockwise from the front before any mirroring transform
    material: Material
    skinning: SkinningVertexData | None = None  # for an animated mesh, whose other fields hold its rest pose
    cluster_index: int = 0  # among the consecutive meshes into which a large mesh was split


@dataclass(frozen=True, eq=False)
class SceneObject:
    name: str
    rest_from_object: Matrix
    meshes: tuple[Mesh, ...] = ()  # instances share Mesh objects
    ancestors: tuple[str, ...] = ()  # names of the nodes above it
    transform_index: int = STATIC_TRANSFORM
    marked: bool = False  # by the file, on the node or an ancestor
    is_backdrop: bool = False  # far scenery: casts no shadow and cannot be touched
    style: str | None = None  # a style override's name, or NO_STYLE
    gallery_size: tuple[float, float] | None = None  # width and height of a gallery wall that faces +Z
    skin: Skin | None = None  # set if the rig animates it
    is_sky: bool = False  # a sky dome or sky box. These objects have consecutive ids


@dataclass(frozen=True, eq=False)
class Spin:
    """A constant rotation about the Y axis of the rigid transform `rest_from_pivot`."""

    rest_from_pivot: Matrix
    degrees_per_s: float


Vector = tuple[float, float, float]


@dataclass(frozen=True)
class PunctualLight:
    position: Vector | None  # None for a directional light
    direction: Vector  # of the emitted light
    colour: Vector  # linear, times its intensity
    cone_cosines: tuple[float, float] = (-2.0, -1.0)  # of the outer and inner cone angles
    range: float = 1e9


@dataclass(frozen=True, eq=False)
class OcclusionVolume:
    """A blurred voxel grid of surface density, for ambient occlusion."""

    cells: NDArray[np.uint8]  # (z, y, x); PLANE_DENSITY on an infinite plane
    min_corner: Vector
    cell_m: float

    PLANE_DENSITY = 100


@dataclass(frozen=True)
class Lighting:
    towards_sun: Vector = (0.45, 0.75, 0.48)
    sun_intensity: float = 0.7  # on a surface that faces the sun, added to `ambient`
    ambient: float = 0.6
    sun_colour: Vector = (1.08, 0.99, 0.84)
    lights: tuple[PunctualLight, ...] = ()
    occlusion_volumes: tuple[OcclusionVolume, ...] = ()  # from fine to coarse; none where occlusion is baked
    auto_exposure: bool = False  # brightens the scene if the view from the start position is dark


BUILT_IN_OBJECTS = tuple(
    SceneObject(name, np.eye(4), transform_index=transform_index)
    for name, transform_index in [
        ("sky", STATIC_TRANSFORM),
        ("left hand", LEFT_HAND_TRANSFORM),
        ("right hand", RIGHT_HAND_TRANSFORM),
        ("palm display", RIGHT_HAND_TRANSFORM),
        ("help display", STATIC_TRANSFORM),
    ]
)


@dataclass(frozen=True)
class FileSearch:
    """How a reference in a scene file was resolved."""

    reference: str
    directory: Path
    path: Path | None  # None if no file matches
    relocated_reference: str = ""  # the relative path that matched, if its directory differs from the reference's


@dataclass(frozen=True, eq=False)
class Scene:
    name: str
    objects: tuple[SceneObject, ...]  # by object id, beginning with BUILT_IN_OBJECTS
    spins: tuple[Spin, ...] = ()  # spin n has transform index FIRST_SPIN_TRANSFORM + n
    lighting: Lighting = Lighting()
    rest_from_file: Matrix = field(default_factory=lambda: np.eye(4))  # the placement, already applied to `objects`
    files: dict[Path, object] = field(default_factory=dict)  # the source files, each with its version
    is_shipped: bool = False
    rig: Rig | None = None
    equirect: EquirectMedia | None = None  # a photo or video in place of the sky
    has_generated_ground: bool = False  # if true, the last of `objects` is not from the file
    splat_scan: SplatScan | None = None  # if set, `objects` are its proxy mesh
    correction: Correction | None = None  # the user's, which `rest_from_file` includes
    file_searches: tuple[FileSearch, ...] = ()  # the scene is stale if one of them now gives another result
    load_messages: tuple[tuple[int, str], ...] = ()  # the level and text of each message logged while reading it

    def compute_group_transforms(self, time_s: float, world_from_grips: tuple[Matrix | None, Matrix | None]) -> Matrix:
        """Returns (groups, 4, 4) world-from-rest matrices. An untracked hand gets the identity."""
        group_count = FIRST_SPIN_TRANSFORM + len(self.spins) + (1 if self.rig else 0)
        group_transforms = np.tile(np.eye(4), (group_count, 1, 1))
        for transform_index, grip in enumerate(world_from_grips, LEFT_HAND_TRANSFORM):
            if grip is not None:
                group_transforms[transform_index] = grip
        for transform_index, (spin, pivot_from_rest) in enumerate(self._pivots, FIRST_SPIN_TRANSFORM):
            angle = np.radians(spin.degrees_per_s * time_s)
            cos = np.cos(angle)
            sin = np.sin(angle)
            rotation = np.array([[cos, 0, sin, 0], [0, 1, 0, 0], [-sin, 0, cos, 0], [0, 0, 0, 1]])
            group_transforms[transform_index] = spin.rest_from_pivot @ rotation @ pivot_from_rest
        return group_transforms

    def compute_object_transforms(self, group_transforms: Matrix) -> Matrix:
        """Returns (objects, 4, 4) world-from-object matrices by object id. Animated meshes are in rest pose."""
        return group_transforms[[scene_object.transform_index for scene_object in self.objects]] @ [
            scene_object.rest_from_object for scene_object in self.objects
        ]

    def get_object_ids(self, surface_ids: NDArray) -> NDArray[np.int32]:
        """Converts surface ids to object ids. On an animated mesh, the surface id is -1 - triangle index."""
        surface_ids = surface_ids.astype(np.int32)
        object_ids = unpack_object_id(surface_ids)
        object_ids[surface_ids < 0] = self.skinned_triangle_object_ids[-1 - surface_ids[surface_ids < 0]]
        return object_ids

    @cached_property
    def skinned_triangle_object_ids(self) -> NDArray[np.int32]:
        counts = [
            sum(len(mesh.triangles) for mesh in scene_object.meshes) if scene_object.skin else 0
            for scene_object in self.objects
        ]
        return np.arange(len(counts), dtype=np.int32).repeat(counts)

    @cached_property
    def _pivots(self) -> list[tuple[Spin, Matrix]]:
        return [(spin, np.linalg.inv(spin.rest_from_pivot)) for spin in self.spins]
