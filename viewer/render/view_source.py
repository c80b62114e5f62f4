"""What the style pipeline needs from anything that it stylizes: a view's colour, depth and surface ids, and motion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Protocol

from viewer.core.frame import LEFT, RIGHT, SceneSnapshot
from viewer.core.geometry import Eye, Matrix
from viewer.gl.bindings import Resources
from viewer.gl.objects import Texture
from viewer.render.gbuffer import GBuffer
from viewer.render.multisample_target import MultisampleTarget


class LayerKind(IntEnum):
    """Animated meshes have their own history, so that the background behind them is never missing."""

    SCENE = 0
    SKINNED = 1


class HistoryKey(NamedTuple):
    """Identifies one of a style's history buffers."""

    eye: int
    kind: LayerKind = LayerKind.SCENE


SCENE_KEYS = (HistoryKey(LEFT), HistoryKey(RIGHT))
SCENE_AND_SKINNED_KEYS = (*SCENE_KEYS, HistoryKey(LEFT, LayerKind.SKINNED), HistoryKey(RIGHT, LayerKind.SKINNED))


class MotionKind(IntEnum):
    """Motion beyond the rigid transforms of a snapshot. shaders/sample_history.glsl has the same values."""

    NONE = 0
    SKINNED = 1
    EQUIRECT_FLOW = 2
    IMAGE_FLOW = 3  # needs a `Stabiliser` with `has_image_flow`


@dataclass(frozen=True)
class Motion:
    """Lets a shader find where a surface point was in other snapshots. It is valid until the next evaluation."""

    kind: MotionKind = MotionKind.NONE
    current_slot: int = 0
    earlier_slots: Mapping[SceneSnapshot, int] = field(default_factory=dict)
    skinning_reads: Resources = field(default_factory=dict)  # for shaders/skinned_vertices.glsl
    flow_field: Texture | None = None


NO_MOTION = Motion(skinning_reads={"skinned_vertices": None, "skinned_triangles": None})


class MotionProvider(Protocol):
    def evaluate_motion(self, snapshot: SceneSnapshot, earlier: Sequence[SceneSnapshot] = ()) -> Motion:
        """Runs any compute passes that the motion from `snapshot` back to each of `earlier` needs."""


class ViewSource(MotionProvider, Protocol):
    draws_in_slices: bool  # a view is too expensive for one frame, so `draw_view` is called for two ranges of rows

    def get_snapshot(
        self, time_s: float, eyes: tuple[Eye, ...], grips: tuple[Matrix | None, Matrix | None]
    ) -> SceneSnapshot:
        """The source's state at `time_s`, which may be in the future. `eyes` and `grips` are in world space."""

    def draw_view(
        self, snapshot: SceneSnapshot, key: HistoryKey, rows: range, samples: MultisampleTarget, image: GBuffer
    ) -> None:
        """Draws `rows` of the single eye of `snapshot`, shaded. `samples` is scratch memory of the size of `image`.

        Successive calls cover the rows from the bottom up, and `image` is complete after the top row.
        """
