"""The format-independent result of a scene file reader."""

from dataclasses import dataclass, field

from viewer.core.geometry import Axis
from viewer.scene.animation import Rig
from viewer.scene.data import Lighting, PunctualLight, SceneObject, Spin
from viewer.scene.splats.data import Splats

Point = tuple[float, float, float]


@dataclass(frozen=True)
class Model:
    objects: list[SceneObject]
    spins: list[Spin] = field(default_factory=list)
    start_position: Point | None = None
    lighting: Lighting | None = None  # None selects automatic lighting
    spawn_point: Point | None = None  # the player start position defined for another application
    up_axis: Axis = "y"  # the convention of the format or the exporter
    is_up_axis_specified: bool = False  # True if the format mandates it, so that few files deviate
    is_always_object: bool = False  # True if the format stores single objects and never environments
    galleries: list[SceneObject] = field(default_factory=list)  # at most one, without meshes
    rig: Rig | None = None
    lights: list[PunctualLight] = field(default_factory=list)
    splats: Splats | None = None  # a model with splats has no objects
