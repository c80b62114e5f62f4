"""Composites the styles' histories onto a view, by object overrides, brush strokes or a style transition."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from viewer.core.frame import LEFT, SceneSnapshot, State
from viewer.core.geometry import Eye, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer
from viewer.gl.program import WORKGROUP_SIZE, Program
from viewer.inference.session import Palette
from viewer.render.gbuffer import GBuffer
from viewer.render.multisample_target import MultisampleTarget, ResolvePrograms
from viewer.render.view_source import NO_MOTION, HistoryKey, LayerKind, Motion, MotionKind, MotionProvider
from viewer.stylize.history import HistoryUniforms, StereoHistory
from viewer.stylize.lens_warp import warp_fov
from viewer.stylize.style_assignment import NO_STYLE_INDEX, SELECTED_STYLE_INDEX, StyleAssignment, VisibleStyles
from viewer.stylize.style_mask import StyleMaskPass

_EDGE_BLUR_SCALE = 0.75  # silhouettes are blurred if the net's resolution is below this fraction of the eye's
_EMPTY_LIST = np.array([0, 1, 1, 0], np.uint32)  # the header of the lists in shaders/edges.glsl and quads.glsl
_MAX_LIST_PIXEL_COUNT = 65535 * math.prod(WORKGROUP_SIZE)  # OpenGL's guaranteed dispatch limit
_MAX_QUAD_COUNT = _MAX_LIST_PIXEL_COUNT // 4


class _MixMode(IntEnum):
    """The values of MIXED in shaders/resolve.comp."""

    SINGLE = 0
    BY_OBJECT = 1
    MASKED = 2


@dataclass(frozen=True)
class CompositeInputs:
    """One frame's histories and their assignment to surfaces. Implements the eye pass's `StyleComposite`."""

    compositor: "Compositor"
    histories: dict[int, StereoHistory]  # by style index; each has displayed buffers
    selected_style: int  # the index of the selected style, or of its fallback until it has a history
    visible: VisibleStyles
    state: State
    assignment: StyleAssignment

    @property
    def strength(self) -> float:
        return self.state.strength

    @property
    def is_opaque(self) -> bool:
        state = self.state
        styles = {self.selected_style if style == state.style_index else style for style in self.visible.styles}
        has_all_histories = styles <= self.histories.keys()
        has_unstyled = self.visible.has_unstyled or (state.transition and state.transition.previous_style is None)
        return state.target == "all" and state.strength == 1 and has_all_histories and not has_unstyled

    @property
    def needs_mask(self) -> bool:
        return self.state.target == "brush" or bool(self.state.transition)

    @property
    def is_mixed(self) -> bool:
        has_visible_overrides = self.assignment.has_overrides and self.visible.styles != [self.state.style_index]
        return self.needs_mask or has_visible_overrides or list(self.histories) != [self.selected_style]

    @property
    def hand_colours(self) -> Palette | None:
        history = self.histories.get(self.selected_style) or next(iter(self.histories.values()))
        result = history.displayed[HistoryKey(LEFT)].result
        return result.palette if result.is_stabilised else None

    def get_history_index(self, style: int | None) -> int:
        """Returns the position of `style` in `histories`, or NO_STYLE_INDEX if it has no history."""
        style = self.selected_style if style == SELECTED_STYLE_INDEX else style
        return list(self.histories).index(style) if style is not None and style in self.histories else NO_STYLE_INDEX

    def resolve_samples(
        self,
        samples: MultisampleTarget,
        programs: ResolvePrograms,
        motion_provider: MotionProvider,
        image: GBuffer,
        snapshot: SceneSnapshot,
        eye_index: int,
    ) -> None:
        self.compositor.composite_view(self, samples, programs, motion_provider, image, snapshot, eye_index)

    def copy_history(self, image: GBuffer, snapshot: SceneSnapshot, eye_index: int) -> bool:
        if self.is_mixed or len(self.histories[self.selected_style].displayed) > 2:
            return False
        result = self.histories[self.selected_style].displayed[HistoryKey(eye_index)].result
        if result.snapshot.eyes[0] is not snapshot.eyes[eye_index] or result.targets.size != image.colour.size:
            return False
        result.targets.current_colour.copy_to(image.colour, result.slot)
        result.targets.sources[eye_index].depth_id.copy_to(image.depth_id)
        return True


class Compositor(ResourceScope):
    def __init__(self) -> None:
        self._edge_blur = self.own(Program("edge_blur.comp"))
        self._mask_pass = self.own(StyleMaskPass())
        self.history_uniforms = self.own(HistoryUniforms())
        self._size_scope = self.own(ResourceScope())
        self._object_table_key: object = None

    def resize(self, eye_size: Size, focal_px: float) -> None:
        self._size_scope.close()
        self._edges = self._size_scope.own(
            Buffer(_EMPTY_LIST.nbytes + 8 * min(math.prod(eye_size), _MAX_LIST_PIXEL_COUNT))
        )
        self._quads = self._size_scope.own(Buffer(_EMPTY_LIST.nbytes + 4 * math.prod(_get_quad_grid(eye_size))))
        self._mask_pass.resize(eye_size, focal_px)

    def composite_view(
        self,
        inputs: CompositeInputs,
        samples: MultisampleTarget,
        programs: ResolvePrograms,
        motion_provider: MotionProvider,
        image: GBuffer,
        snapshot: SceneSnapshot,
        eye_index: int,
    ) -> None:
        """Resolves `samples` into `image`. Nets of different resolutions have their own targets, and so a pass each."""
        histories = list(inputs.histories.values())
        buffers = [
            (history.get_stereo_buffers(), history.get_stereo_buffers(LayerKind.SKINNED)) for history in histories
        ]
        result = histories[0].displayed[HistoryKey(eye_index)].result
        view = snapshot.eyes[eye_index]
        motion = motion_provider.evaluate_motion(
            snapshot, [buffer.result.snapshot for _, pair in buffers for buffer in pair]
        )
        if motion.kind is MotionKind.EQUIRECT_FLOW and not all(pair[LEFT].result.is_stabilised for pair, _ in buffers):
            motion = NO_MOTION
        net_focal_px = warp_fov(view.fov, result.snapshot.lens_warp).compute_focal_px(result.targets.size)
        blurs_edges = result.is_stabilised and net_focal_px < _EDGE_BLUR_SCALE * view.fov.compute_focal_px(samples.size)
        is_mixed = inputs.is_mixed
        style_reads: Resources = {}
        style_uniforms: dict[str, float] = {}
        if is_mixed:
            style_reads, style_uniforms = self._prepare_style_weights(inputs, samples, snapshot, eye_index, motion)
        mix_mode = _MixMode.MASKED if inputs.needs_mask else _MixMode.BY_OBJECT if is_mixed else _MixMode.SINGLE
        is_foveated = (
            blurs_edges
            and result.snapshot.lens_warp > 0
            and inputs.is_opaque
            and not is_mixed
            and motion.kind is not MotionKind.EQUIRECT_FLOW
            and math.prod(_get_quad_grid(samples.size)) <= _MAX_QUAD_COUNT
        )
        eye_positions = [snapshot.eyes[index].pose[:3, 3] for index in (0, -1)]
        self._edges.write_data(_EMPTY_LIST)
        for pass_index, targets in enumerate(dict.fromkeys(history.targets for history in histories)):
            styles = {index: buffers[index] for index, history in enumerate(histories) if history.targets is targets}
            history_reads = self.history_uniforms.upload_view(styles, eye_index, view, snapshot, eye_positions, motion)
            writes: Resources = {"Edges": self._edges, "Quads": self._quads, **self.history_uniforms.writes}
            if is_foveated:
                periphery_program, program = programs.get_foveated_programs()
                self._resolve_periphery(periphery_program, samples, image, history_reads, view)
            else:
                program = programs.get_styled_program(not inputs.is_opaque, blurs_edges, mix_mode.value)
            samples.resolve_into(
                program,
                image,
                reads={**history_reads, **style_reads},
                writes=writes,
                quad_list=self._quads if is_foveated else None,
                strength=inputs.strength,
                has_unstyled_hands=result.is_stabilised,
                bound_low=[float(index in styles) for index in range(4)],
                bound_high=[float(index in styles) for index in range(4, 8)],
                is_additive=pass_index > 0,
                **style_uniforms,
            )
        if blurs_edges:
            writes = {"output_colour": image.colour, "Edges": self._edges}
            for is_write_pass in (False, True):
                self._edge_blur.dispatch(
                    self._edges, reads={"input_colour": image.colour}, writes=writes, is_write_pass=is_write_pass
                )

    def _resolve_periphery(
        self, program: Program, samples: MultisampleTarget, image: GBuffer, history_reads: Resources, view: Eye
    ) -> None:
        self._quads.write_data(_EMPTY_LIST)
        program.dispatch(
            _get_quad_grid(samples.size),
            reads={**samples.reads, **history_reads},
            writes={
                "colour": image.colour,
                "depth_id": image.depth_id,
                "Quads": self._quads,
                **self.history_uniforms.writes,
            },
            tangents=view.fov,
        )

    def _prepare_style_weights(
        self,
        inputs: CompositeInputs,
        samples: MultisampleTarget,
        snapshot: SceneSnapshot,
        eye_index: int,
        motion: Motion,
    ) -> tuple[Resources, dict[str, float]]:
        """Returns the resources and the uniforms of shaders/style_weights.glsl."""
        assignment = inputs.assignment
        transition = inputs.state.transition
        selected_index = inputs.get_history_index(SELECTED_STYLE_INDEX)
        if transition:
            history_indices = selected_index, inputs.get_history_index(transition.previous_style)
            self._mask_pass.draw_transition(
                samples, snapshot, eye_index, motion, assignment.buffers, transition, history_indices
            )
        elif inputs.needs_mask:
            assignment.buffers.upload_strokes(
                [inputs.get_history_index(style) for style in assignment.get_stroke_styles().tolist()]
            )
            self._mask_pass.draw_strokes(
                samples, snapshot, eye_index, motion, assignment.buffers, assignment.strokes.grid
            )
        table_key = assignment, list(inputs.histories)
        if table_key != self._object_table_key:
            table = np.full(len(assignment.object_styles), NO_STYLE_INDEX, np.int32)
            table[assignment.object_styles == SELECTED_STYLE_INDEX] = SELECTED_STYLE_INDEX
            for history_index, style in enumerate(inputs.histories):
                table[assignment.object_styles == style] = history_index
            self._object_table_key = table_key
            assignment.buffers.object_history_indices.write_data(table)
        reads: Resources = {"ObjectHistories": assignment.buffers.object_history_indices, **self._mask_pass.outputs}
        uniforms: dict[str, float] = {
            "has_overrides": assignment.has_overrides,
            "has_high_weights": len(inputs.histories) > 4,
            "selected_history_index": selected_index,
        }
        return reads, uniforms


def _get_quad_grid(size: Size) -> Size:
    return Size((size.width + 1) // 2, (size.height + 1) // 2)
