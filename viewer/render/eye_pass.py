"""Draws each eye at full resolution: rasterises a scene's view source, and resolves it with or without a style."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from viewer.core.frame import SceneSnapshot, Target
from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.equirect_source import EquirectSource
from viewer.render.gbuffer import GBuffer
from viewer.render.lighting import compute_auto_exposure
from viewer.render.mesh_source import MeshSource
from viewer.render.multisample_target import MultisampleTarget, ResolvePrograms
from viewer.render.splat_source import SplatSource
from viewer.render.view_source import HistoryKey, MotionProvider
from viewer.scene.data import Scene
from viewer.scene.selection import Selection

_WARM_UP_SIZE = Size(24, 24)
_WARM_UP_HEAD = [0.0, 1.6, 0.0]
_WARM_UP_FOV = Fov(-0.01, 0.01, -0.01, 0.01)  # narrow, so that most of the scene is culled


class StyleComposite(Protocol):
    """One frame's stylized colour, for the surfaces in view."""

    @property
    def strength(self) -> float: ...

    @property
    def is_opaque(self) -> bool:
        """Whether it covers every surface in view, so that the scene need not be shaded."""

    @property
    def hand_colours(self) -> tuple[Sequence[float], Sequence[float]] | None:
        """A dark and a light sRGB-encoded colour for the hands, or None if they are stylized like the scene."""

    def resolve_samples(
        self,
        samples: MultisampleTarget,
        programs: ResolvePrograms,
        motion_provider: MotionProvider,
        image: GBuffer,
        snapshot: SceneSnapshot,
        eye_index: int,
    ) -> None: ...

    def copy_history(self, image: GBuffer, snapshot: SceneSnapshot, eye_index: int) -> bool:
        """Fills `image` and returns True if the history was drawn from exactly this view, at this size."""


def _create_source(scene: Scene, gl_tasks: GlTaskQueue) -> MeshSource:
    if scene.splat_scan:
        return SplatSource(scene, scene.splat_scan, gl_tasks)
    return EquirectSource(scene, scene.equirect, gl_tasks) if scene.equirect else MeshSource(scene, gl_tasks)


class EyePass(ResourceScope):
    def __init__(self, scene: Scene, eye_size: Size, gl_tasks: GlTaskQueue | None = None) -> None:
        """With `gl_tasks`, which then owns every GL object, a worker thread may construct this."""
        gl_tasks = gl_tasks or self.own(GlTaskQueue())
        self.source = _create_source(scene, gl_tasks)
        self._target_scope = gl_tasks.create_resource(ResourceScope)
        self._mask_scope = gl_tasks.create_resource(ResourceScope)
        self._mask_buffers: list[Buffer | None] = []
        self._mask_triangles: Sequence[NDArray] | None = None
        gl_tasks.wait_for_programs()
        self._warm_up(gl_tasks)
        gl_tasks.run_task(self.resize, eye_size)

    def resize(self, eye_size: Size) -> None:
        """Reallocates the multisample target, which both eyes use in turn."""
        self._target_scope.close()
        self.eye_size = eye_size
        self._samples = self._target_scope.own(MultisampleTarget(eye_size))

    def set_visibility_mask(self, triangles: Sequence[NDArray] | None) -> None:
        """`triangles` has, for each eye, the (n, 2) corners of the area that the lens hides, as tangents."""
        if triangles is not self._mask_triangles:
            self._mask_scope.close()
            self._mask_triangles = triangles
            self._mask_buffers = []
            if triangles:
                self._mask_buffers = [
                    self._mask_scope.own(Buffer(corners, 0)) if len(corners) else None for corners in triangles
                ]

    def draw_eyes(
        self,
        images: Sequence[GBuffer],
        snapshot: SceneSnapshot,
        selection: Selection | None = None,
        target: Target = "all",
        composite: StyleComposite | None = None,
        use_mask: bool = True,
    ) -> None:
        """Draws one of `images` for each eye of `snapshot`. With no `composite` they are unstyled."""
        source = self.source
        is_shaded = not (composite and composite.is_opaque)
        source.selection_buffer.upload_selection(selection)
        if is_shaded:
            source.prepare_shading(snapshot, self.eye_size)
        source.begin_snapshot(snapshot, target, is_shaded)
        if composite and target == "all" and (hand_colours := composite.hand_colours):
            source.set_hand_colours(*hand_colours, composite.strength)
        source.update_skinned_shadow_map(snapshot)
        for eye_index, image in enumerate(images):
            eye = snapshot.eyes[eye_index]
            if not (composite and not is_shaded and composite.copy_history(image, snapshot, eye_index)):
                mask = self._mask_buffers[eye_index] if use_mask and self._mask_buffers else None
                source.rasterise(self._samples, snapshot, eye, HistoryKey(eye_index), is_shaded, visibility_mask=mask)
                if composite:
                    composite.resolve_samples(
                        self._samples, source.resolve_programs, source, image, snapshot, eye_index
                    )
                else:
                    source.resolve_unstyled(self._samples, image)
            source.apply_skinned_shadows(snapshot, eye, image)

    def _warm_up(self, gl_tasks: GlTaskQueue) -> None:
        """Draws with every program, since drivers finish compiling at the first draw, and sets the exposure."""
        source = self.source
        gl_tasks.run_task(self.resize, _WARM_UP_SIZE)
        image = gl_tasks.run_task(GBuffer.allocate, self._target_scope, _WARM_UP_SIZE)
        eyes = [Eye(create_look_pose(_WARM_UP_HEAD, yaw_deg), Fov(-1, 1, -1, 1)) for yaw_deg in (0, 90, 180, 270)]
        snapshot = source.get_snapshot(0.0, (Eye(eyes[0].pose, _WARM_UP_FOV),), (np.eye(4), np.eye(4)))
        gl_tasks.run_task(source.update_shadow_maps, _WARM_UP_HEAD)
        gl_tasks.run_task(self.draw_eyes, [image], snapshot)
        gl_tasks.run_task(source.draw_depth_and_id, self._samples, snapshot, image)
        if not source.scene.lighting.auto_exposure:
            return
        views = []
        for eye in eyes:
            gl_tasks.run_task(self.draw_eyes, [image], source.get_snapshot(0.0, (eye,), (None, None)))
            views.append(
                (
                    gl_tasks.run_task(image.read_colour),
                    gl_tasks.run_task(image.read_depth_and_object_ids, source.scene)[0],
                )
            )
        source.set_exposure(compute_auto_exposure(views))
