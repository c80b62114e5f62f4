"""Renders the styles' weights in a view, from brush strokes or a style transition, in cells of a few pixels."""

import math

from OpenGL import GL

from viewer.brush.buffers import StyleBuffers
from viewer.brush.dab_grid import GRID_DEFINES, SKY_RADIUS_M, DabGrid
from viewer.core.frame import STYLE_TRANSITION_S, SceneSnapshot, StyleTransition
from viewer.core.geometry import NEAR_M, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.render.multisample_target import MultisampleTarget
from viewer.render.view_source import Motion
from viewer.scene.equirect import VIEWPOINT

_CELL_DEG = 0.3
_TRANSITION_SCALE_M = 0.25  # the radius grows exponentially from this scale, so it leaves its gallery frame slowly


class StyleMaskPass(ResourceScope):
    def __init__(self) -> None:
        self._program = self.own(
            Program("style_mask.comp", layouts=(), NEAR_M=NEAR_M, PANORAMA_EYE_HEIGHT_M=VIEWPOINT[1], **GRID_DEFINES)
        )
        self._size_scope = self.own(ResourceScope())

    def resize(self, eye_size: Size, focal_px: float) -> None:
        self._size_scope.close()
        size = eye_size.scale_by(1 / max(1, round(math.radians(_CELL_DEG) * focal_px)))
        self._size = size
        self.outputs: Resources = {
            "style_mask": self._size_scope.own(Texture(size, GL.GL_RGBA8, layers=2)),
            "mask_inverse_depth": self._size_scope.own(Texture(size, GL.GL_R32F)),
        }

    def draw_strokes(
        self,
        samples: MultisampleTarget,
        snapshot: SceneSnapshot,
        eye_index: int,
        motion: Motion,
        buffers: StyleBuffers,
        grid: DabGrid,
    ) -> None:
        """Call `StyleBuffers.upload_strokes` first."""
        self._draw_mask(
            samples,
            snapshot,
            eye_index,
            motion,
            buffers,
            use_strokes=True,
            first_link=grid.first_link,
            level_mask=grid.level_mask,
        )

    def draw_transition(
        self,
        samples: MultisampleTarget,
        snapshot: SceneSnapshot,
        eye_index: int,
        motion: Motion,
        buffers: StyleBuffers,
        transition: StyleTransition,
        history_indices: tuple[int, int],
    ) -> None:
        """`history_indices` are those of the styles inside and outside the transition's sphere."""
        phase = (snapshot.time_s - transition.start_s) / STYLE_TRANSITION_S
        radius_m = _TRANSITION_SCALE_M * ((1.4 * SKY_RADIUS_M / _TRANSITION_SCALE_M) ** phase - 1)
        self._draw_mask(
            samples,
            snapshot,
            eye_index,
            motion,
            buffers,
            use_strokes=False,
            transition_sphere=(*transition.origin, radius_m),
            transition_history_indices=history_indices,
        )

    def _draw_mask(
        self,
        samples: MultisampleTarget,
        snapshot: SceneSnapshot,
        eye_index: int,
        motion: Motion,
        buffers: StyleBuffers,
        **uniforms: object,
    ) -> None:
        self._program.dispatch(
            self._size,
            reads={**samples.reads, **buffers.get_stroke_reads(), **motion.skinning_reads},
            writes={**self.outputs, "visible_styles": buffers.visibility},
            pose_slot=motion.current_slot,
            rest_from_image=snapshot.rest_from_world @ snapshot.eyes[eye_index].get_space_from_image(),
            **uniforms,
        )
