"""The passes before and after a net that add a painting's motifs and its colour grade."""

from typing import Any, NamedTuple

import numpy as np
from OpenGL import GL

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.motifs.grade import Grade, SceneProbe
from viewer.motifs.textures import SKY_EXTENT
from viewer.render.gbuffer import GBuffer
from viewer.stylize.lens_warp import compute_source_focal_px, get_lens_uniforms

_CELL_PX = 4
_FULL_GRADE_STRENGTH = 0.5  # below this motif strength, the grade fades out too


class Motifs(NamedTuple):
    """One style's motifs for one scene."""

    sky: Texture
    surface: Texture
    grade: Grade
    probe: SceneProbe
    strength: float = 1.0


class MotifTargets(ResourceScope):
    """The intermediate textures for one net resolution."""

    def __init__(self, size: Size) -> None:
        self.guided_colour = self.own(Texture(size, GL.GL_RGBA8))
        self.ungraded_history = self.own(Texture(size, GL.GL_RGBA8))
        self.graded_output = self.ungraded_history  # the net has read the history by then
        self.cell_statistics = self.own(Texture(size.scale_by(1 / _CELL_PX), GL.GL_RG16F))
        self.local_statistics = self.own(Texture(self.cell_statistics.size, GL.GL_RG16F))


class MotifPass(ResourceScope):
    def __init__(self, is_grade_only: bool = False) -> None:
        """With `is_grade_only`, the passes are compiled for `SkyDetection.NONE`, which adds no motifs."""
        defines = {"SKY_EXTENT": SKY_EXTENT, "GRADE_ONLY": is_grade_only}
        self._measure_detail = self.own(Program("measure_detail.comp", layouts=(), **defines))
        self._blur_detail = self.own(Program("blur_detail.comp"))
        self._add_motifs = self.own(Program("add_motifs.comp", layouts=(), **defines))
        self._grade_output = self.own(Program("grade_output.comp", layouts=(), **defines))

    def guide_input(
        self, motifs: Motifs, source: GBuffer, history: Texture | None, snapshot: SceneSnapshot, targets: MotifTargets
    ) -> tuple[GBuffer, Texture | None]:
        """Returns the source and the history that the net is to be given in place of `source` and `history`."""
        (eye,) = snapshot.eyes
        reads, uniforms = _get_shared_inputs(motifs, source, snapshot)
        grade = _get_grade(motifs)
        cell_grid = targets.cell_statistics.size
        self._measure_detail.dispatch(
            cell_grid, reads=reads, writes={"cell_statistics": targets.cell_statistics}, **uniforms
        )
        self._blur_detail.dispatch(
            cell_grid,
            reads={"cell_statistics": targets.cell_statistics},
            writes={"local_statistics": targets.local_statistics},
        )
        self._add_motifs.dispatch(
            source.colour.size,
            reads={
                **reads,
                "local_statistics": targets.local_statistics,
                "surface_motifs": motifs.surface,
                "reprojected_history": history or source.colour,
            },
            writes={"guided_colour": targets.guided_colour, "ungraded_history": targets.ungraded_history},
            rest_from_image=snapshot.rest_from_world @ eye.get_space_from_image(),
            inverse_grade=np.linalg.inv(grade.matrix),
            **_get_curve_uniforms(grade),
            **uniforms,
        )
        return GBuffer(targets.guided_colour, source.depth_id), history and targets.ungraded_history

    def grade_output(
        self, motifs: Motifs, source: GBuffer, net_output: Texture, snapshot: SceneSnapshot, targets: MotifTargets
    ) -> Texture:
        """Call this after `guide_input` with the same arguments. Returns the replacement for `net_output`."""
        reads, uniforms = _get_shared_inputs(motifs, source, snapshot)
        grade = _get_grade(motifs)
        self._grade_output.dispatch(
            net_output.size,
            reads={
                **reads,
                "net_output": net_output,
                "guided_colour": targets.guided_colour,
                "local_statistics": targets.local_statistics,
            },
            writes={"graded_output": targets.graded_output},
            grade=grade.matrix,
            **_get_curve_uniforms(grade),
            **uniforms,
        )
        return targets.graded_output


def _get_shared_inputs(motifs: Motifs, source: GBuffer, snapshot: SceneSnapshot) -> tuple[Resources, dict[str, Any]]:
    """The resources and uniforms of shaders/motif_sky.glsl."""
    reads = {"colour": source.colour, "depth_id": source.depth_id, "sky_motifs": motifs.sky}
    return reads, {
        "world_from_image": snapshot.eyes[0].get_space_from_image(),
        "sky_mesh_ids": motifs.probe.sky_mesh_ids,
        "sky_detection": int(motifs.probe.sky_detection),
        "image_horizon": motifs.probe.image_horizon,
        "focal_px": compute_source_focal_px(snapshot, source.colour.size),
        "motif_strength": motifs.strength,
        **get_lens_uniforms(snapshot),
    }


def _get_grade(motifs: Motifs) -> Grade:
    weight = motifs.strength / _FULL_GRADE_STRENGTH
    return motifs.grade.scale_strength(weight) if weight < 1 else motifs.grade


def _get_curve_uniforms(grade: Grade) -> dict[str, Any]:
    """The uniforms of shaders/colour_grade.glsl."""
    return {"knot_inputs": grade.knot_inputs, "knot_outputs": grade.knot_outputs, "end_slope": grade.end_slope}
