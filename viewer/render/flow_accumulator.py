"""Accumulates a video's optical flow over several frames, so that stylized colour can follow moving content."""

from collections import OrderedDict
from collections.abc import Sequence

from OpenGL import GL

from viewer.core.frame import MAX_STEREO_HISTORIES, SceneSnapshot
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.render.view_source import Motion, MotionKind

_MOTION_FRAME_COUNT = 32
_SLOT_COUNT = 2 * MAX_STEREO_HISTORIES + 2
_FLOW_FIELD_SIZE = Size(768, 384)


class FlowAccumulator(ResourceScope):
    def __init__(self, motion_size: Size, **sphere_uniforms: object) -> None:
        """`sphere_uniforms` has the `angles` and `image_from_world` of shaders/accumulate_flow.comp."""
        self._program = self.own(Program("accumulate_flow.comp", MOTION_FRAME_COUNT=_MOTION_FRAME_COUNT))
        self._sphere_uniforms = sphere_uniforms
        self._flow_field = self.own(Texture(_FLOW_FIELD_SIZE, GL.GL_RGBA16F, layers=_SLOT_COUNT))
        self._flow_field.set_parameter(GL.GL_TEXTURE_WRAP_S, GL.GL_REPEAT)
        # A ring buffer: layer `frame_index % layers` has the motion from that frame back to the previous one.
        self.frame_motion = self.own(Texture(motion_size, GL.GL_RGBA16F, layers=_MOTION_FRAME_COUNT))
        self._slots = OrderedDict[tuple[int, int], int]()

    def evaluate_motion(self, snapshot: SceneSnapshot, earlier: Sequence[SceneSnapshot] = ()) -> Motion:
        slots = {other: self._cache_flow(snapshot.video_frame_index, other.video_frame_index) for other in earlier}
        return Motion(MotionKind.EQUIRECT_FLOW, earlier_slots=slots, flow_field=self._flow_field)

    def _cache_flow(self, frame_index: int, earlier_frame_index: int) -> int:
        """Returns the slot of the flow between two video frames, and accumulates it if it is not cached."""
        key = frame_index, earlier_frame_index
        if key not in self._slots:
            self._slots[key] = len(self._slots) if len(self._slots) < _SLOT_COUNT else self._slots.popitem(False)[1]
            self._program.dispatch(
                _FLOW_FIELD_SIZE,
                reads={"frame_motion": self.frame_motion},
                writes={"flow_field": self._flow_field},
                frame_indices=key,
                slot=self._slots[key],
                **self._sphere_uniforms,
            )
        self._slots.move_to_end(key)
        return self._slots[key]
