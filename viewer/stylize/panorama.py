"""Renders a stylized 360° panorama one view at a time, with the earlier views as each view's history."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial

import numpy as np
from OpenGL import GL

from viewer.core.frame import MAX_STEREO_HISTORIES, SceneSnapshot, State
from viewer.core.geometry import Eye, Fov, Size, compute_heading_deg, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.render.eye_pass import EyePass
from viewer.render.gbuffer import GBuffer
from viewer.stylize.compositor import CompositeInputs
from viewer.stylize.history import StereoHistory
from viewer.stylize.lens_warp import get_lens_uniforms
from viewer.stylize.pipeline import StylePipeline, ViewRequest
from viewer.stylize.style_assignment import StyleAssignment
from viewer.stylize.targets import StyleResult, StyleTargets

_MAX_WIDTH_PX = 4096
# Yaw and pitch of an icosahedron's vertices. Every direction is within 37.4° of one. The forward view is last.
_TILT_DEG = math.degrees(math.atan(0.5))
_VIEW_ANGLES_DEG = [
    (0, 90),
    (0, -90),
    *((36 * step, _TILT_DEG * (-1) ** (step + 1)) for step in (5, 4, 6, 3, 7, 2, 8, 1, 9, 0)),
]
# A view's weight falls from 1 to 0 between these angles from its axis.
_FADE_START_DEG = 37.5
_FADE_END_DEG = 43.0
_FADE_COSINES = math.cos(math.radians(_FADE_END_DEG)), math.cos(math.radians(_FADE_START_DEG))
_PASS_COUNT = 2  # in the second pass, a recurrent net completes the strokes that the first left unfinished

ProgressSteps = Generator[float, None, None]  # yields the completed fraction after each frame's work


class PanoramaRenderer(ResourceScope):
    def __init__(self, pipeline: StylePipeline) -> None:
        self._pipeline = pipeline
        self._accumulate = self.own(Program("accumulate_panorama.comp"))
        self._reproject = self.own(Program("reproject_panorama.comp"))

    @staticmethod
    def allocate_texture(eye_size: Size) -> Texture:
        width = min(max(eye_size.width // 8 * 16, 256), _MAX_WIDTH_PX)
        panorama = Texture(Size(width, width // 2), GL.GL_RGBA8)
        panorama.set_parameter(GL.GL_TEXTURE_WRAP_S, GL.GL_REPEAT)
        GL.glClearTexImage(panorama.name, 0, GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, None)
        return panorama

    def render_panorama(
        self,
        panorama: Texture,
        eye_pass: EyePass,
        snapshot: SceneSnapshot,
        state: State,
        assignment: StyleAssignment,
        draw_overlays: Callable[[list[GBuffer], SceneSnapshot], None],
    ) -> ProgressSteps:
        """Renders `snapshot` into `panorama`, without the hands. `draw_overlays` adds unstyled content to each view."""
        head = np.mean([eye.pose for eye in snapshot.eyes], 0)
        centre = create_look_pose(head[:3, 3].tolist(), compute_heading_deg(head))
        size = eye_pass.eye_size
        half_width, half_height = (side / min(size) for side in size)
        fov = Fov(-half_width, half_width, -half_height, half_height)
        state = replace(state, transition=None)
        is_styled = bool(state.enabled and state.strength)
        view_angles = _VIEW_ANGLES_DEG * (_PASS_COUNT if is_styled else 1)
        with ResourceScope() as scope:
            image = GBuffer.allocate(scope, size)
            targets_by_key: dict[tuple[Size, int], StyleTargets] = {}

            def get_targets(history_index: int, net_size: Size, lens_warp: float) -> StyleTargets:
                if (net_size, history_index) not in targets_by_key:
                    targets_by_key[net_size, history_index] = scope.own(StyleTargets(net_size, 1, lens_warp))
                return targets_by_key[net_size, history_index]

            for view_index, angles in enumerate(view_angles):
                eye = Eye(centre @ create_look_pose((0, 0, 0), *angles), fov)
                view = replace(snapshot, eyes=(eye,), grips=(None, None))
                panorama_from_image = np.linalg.inv(centre) @ eye.get_space_from_image()
                reproject = partial(self._reproject_panorama, panorama, panorama_from_image)
                visible = assignment.find_visible_styles(view, state, bypass_cache=True)
                styles = visible.styles[:MAX_STEREO_HISTORIES] if is_styled else []
                histories: dict[int, StereoHistory] = {}
                for history_index, style in enumerate(styles):
                    style_path = self._pipeline.styles[style].path
                    request = ViewRequest(
                        eye_pass.source, style_path, view, partial(get_targets, history_index), reproject
                    )
                    self._pipeline.submit_view(request)
                    try:
                        while not (request.history or style_path in self._pipeline.session_cache.failed_paths):
                            yield view_index / len(view_angles)
                    finally:
                        self._pipeline.cancel_view(request)
                    if request.history:
                        histories[style] = request.history
                composite = None
                if histories:
                    composite = CompositeInputs(
                        self._pipeline.compositor, histories, state.style_index, visible, state, assignment
                    )
                eye_pass.draw_eyes([image], view, assignment.selection, state.target, composite, use_mask=False)
                draw_overlays([image], view)
                self._accumulate.dispatch(
                    panorama.size,
                    reads={"view_colour": image.colour},
                    writes={"panorama": panorama},
                    image_from_panorama=np.linalg.inv(panorama_from_image),
                    fade_cosines=_FADE_COSINES,
                )
                yield (view_index + 1) / len(view_angles)

    def _reproject_panorama(
        self, panorama: Texture, panorama_from_image: np.ndarray, result: StyleResult, _: SceneSnapshot
    ) -> Texture | None:
        if not result.used_history:
            return None
        self._reproject.dispatch(
            result.targets.size,
            reads={"panorama": panorama},
            writes={"reprojected_history": result.targets.reprojected_history},
            panorama_from_image=panorama_from_image,
            **get_lens_uniforms(result.snapshot),
        )
        return result.targets.reprojected_history
