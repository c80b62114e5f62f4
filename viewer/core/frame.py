"""The plain data that passes between subsystems in each frame."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from viewer.core.geometry import Eye, Fov, Matrix, Size, create_look_pose

LEFT, RIGHT = 0, 1
SCRIPT_HZ = 90

Target = Literal["all", "marked", "touched", "brush"]
LocomotionMode = Literal["smooth", "teleport"]
BrushMode = Literal["paint", "erase"]
ExportKind = Literal["picture", "clip", "panorama"]
Action = Literal[
    "next", "previous", "toggle", "stabiliser", "target", "clear", "help", "reload", "left", "right",
    "menu", "brush", "undo", "home", "accept", "decline", ExportKind,
]  # fmt: skip
EyeUv = tuple[int, float, float]  # the eye index, then u and v in 0..1 from the bottom left

# Objects that move together share a transform index, so the matrix count is independent of the object count.
MAX_TRANSFORM_GROUPS = 16
MAX_STEREO_HISTORIES = 8  # one for each style, so also the maximum number of styles in one view


def pack_surface_id(object_id: Any, transform_index: Any) -> Any:
    """Takes integers or arrays. shaders/surface_id.glsl unpacks the same encoding."""
    return object_id * MAX_TRANSFORM_GROUPS + transform_index


def unpack_object_id(surface_id: Any) -> Any:
    return surface_id // MAX_TRANSFORM_GROUPS


@dataclass(frozen=True)
class Hand:
    """One controller. On the left hand `a` and `b` are the X and Y buttons."""

    pose: Matrix | None = None  # tracking-from-grip; None while not tracked
    trigger: float = 0.0
    grip: float = 0.0
    a: bool = False
    b: bool = False
    stick: tuple[float, float] = (0.0, 0.0)
    aim: Matrix | None = None  # tracking-from-aim, which points along -Z; None if only the grip pose is known


@dataclass(frozen=True)
class KeyboardMouseInput:
    """One frame's keyboard and mouse input."""

    actions: tuple[Action, ...] = ()
    move_axes: tuple[float, float] | None = None  # overrides the left stick
    strength_change: float = 0.0
    click: EyeUv | None = None
    dropped_paths: tuple[str, ...] = ()  # files and directories dropped on the window
    cursor: EyeUv | None = None
    drag: BrushMode | None = None  # while the button is held


class DisplayCapabilities(NamedTuple):
    """The properties of a display that per-frame code may depend on."""

    is_realtime: bool = False  # frames follow the wall clock, so none may block on a worker
    is_head_mounted: bool = False  # the head pose is tracked, and the application must not animate it
    is_desktop: bool = False  # shown on a monitor, with no tracked hands
    help_page: Literal["controllers", "keys"] | None = None


OFFSCREEN = DisplayCapabilities()
DESKTOP = DisplayCapabilities(is_realtime=True, is_desktop=True, help_page="keys")
HEADSET = DisplayCapabilities(is_realtime=True, is_head_mounted=True, help_page="controllers")


@dataclass(frozen=True)
class Frame:
    """All external input to one frame. Poses are in tracking space, whose origin is on the floor."""

    time_s: float  # the predicted display time; starts at 0 and never decreases
    head: Matrix
    eyes: tuple[Eye, Eye]
    eye_size: Size  # may change between frames, as when a headset takes over from the window
    hands: tuple[Hand, Hand] = (Hand(), Hand())
    capabilities: DisplayCapabilities = OFFSCREEN
    period_s: float = 1 / SCRIPT_HZ  # the current display period; a runtime doubles it while frames are late
    refresh_hz: float | None = None  # the panel's native rate, if the display reports it
    recentred: bool = False  # tracking space jumped since the last frame
    keyboard_mouse: KeyboardMouseInput = KeyboardMouseInput()
    visibility_mask: tuple[Matrix, Matrix] | None = None  # by eye: (n, 2) hidden-area triangle corners, as tangents
    crop_fov: Fov | None = None  # the region of the left eye that the monitor shows, if it is cropped
    headset_removed: bool = False  # True only in the frame in which the headset is taken off


@dataclass(frozen=True, eq=False)
class ScriptFrame:
    """The user-input fields of a `Frame`, which a script records and replays."""

    time_s: float = 0.0
    head: Matrix = field(default_factory=lambda: create_look_pose((0, 1.6, 0)))
    hands: tuple[Hand, Hand] = (Hand(), Hand())
    keyboard_mouse: KeyboardMouseInput = KeyboardMouseInput()
    recentred: bool = False
    headset_removed: bool = False


class StyleTransition(NamedTuple):
    """The animation in which a newly selected style expands from `origin` over the scene."""

    origin: tuple[float, float, float]
    start_s: float
    previous_style: int | None  # the index of the replaced style, if it covered the whole scene


STYLE_TRANSITION_S = 3.0


@dataclass(frozen=True, eq=False)
class State:
    """The options that the user can change at run time."""

    style_index: int = 0
    enabled: bool = True
    stabilised: bool = True
    target: Target = "all"
    strength: float = 1.0
    motif_strength: float | None = None  # None is each style's own
    stroke_size: int = 0  # the number of steps by which the net's resolution is reduced
    brush_radius_deg: float = 5.0  # the angular radius from the head
    locomotion_mode: LocomotionMode = "smooth"
    vignette: bool = True
    transition: StyleTransition | None = None
    stabiliser_resume_s: float = math.inf  # when the stabiliser is re-enabled automatically
    world_from_tracking: Matrix = field(default_factory=lambda: np.eye(4))
    time_s: float | None = None  # of the last frame applied


class TrainingProgress(NamedTuple):
    """The progress of training a style from an image."""

    step_count: int
    total_step_count: int
    is_running: bool = True
    status_message: str = ""  # the current activity, if it is not training; once stopped, the reason for the failure


@dataclass(frozen=True, eq=False)
class SceneSnapshot:
    """The time-dependent state of a scene that one frame shows, in world space."""

    time_s: float
    eyes: tuple[Eye, ...]
    group_transforms: Matrix  # world-from-rest matrices, by transform index
    grips: tuple[Matrix | None, Matrix | None] = (None, None)
    has_skinned_meshes: bool = False
    video_frame_index: int = 0  # of the displayed video frame; keeps increasing across loops
    lens_warp: float = 0.0  # of a net's source image; see viewer/stylize/lens_warp.py

    @cached_property
    def rest_from_world(self) -> Matrix:
        return np.linalg.inv(self.group_transforms)
