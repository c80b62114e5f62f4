"""The view source for Gaussian splats. A proxy mesh gives the depth, and images of the sorted splats the colour."""

import math

from OpenGL import GL

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Eye, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer, Framebuffer, Texture
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.gbuffer import GBuffer
from viewer.render.mesh_source import CLIP_FROM_IMAGE, MeshSource
from viewer.render.multisample_target import MultisampleTarget
from viewer.render.splat_pass import SplatPass, SplatTarget
from viewer.render.splat_sorter import SplatSorter, pack_sort_columns, sort_splats
from viewer.render.splat_view_schedule import FOV_MARGIN, SplatViewSchedule
from viewer.render.view_source import NO_MOTION, HistoryKey
from viewer.scene.data import Scene
from viewer.scene.equirect import VIEWPOINT
from viewer.scene.splats.data import SplatScan

EYE_VIEW_DENSITY = 0.6  # of the unstyled views' pixels, relative to the eye's
# For `SplatTarget.begin_view`. They are chosen for a GTX 1660 Ti at 90 Hz.
_JOB_FRAGMENT_BUDGET = 30e6
_EYE_VIEW_FRAGMENT_BUDGET = 110e6
_EXACT_VIEW_LAYER = -1  # see shaders/splat_views.glsl


class _EyeViews(SplatTarget):
    """The eyes' recent unstyled views, with the proxy mesh's depth."""

    def __init__(self, size: Size, splat_count: int) -> None:
        super().__init__(size, splat_count, layer_count=2)
        self.proxy_depth = self.own(Texture(size, GL.GL_DEPTH_COMPONENT32F))
        self.depth_framebuffer = self.own(Framebuffer(depth=self.proxy_depth.name))
        self.schedule = SplatViewSchedule()


class SplatSource(MeshSource):
    """A job's view is drawn exactly. The eyes reproject recent views, so no frame draws all of the splats."""

    draws_in_slices = True

    def __init__(self, scene: Scene, scan: SplatScan, gl_tasks: GlTaskQueue) -> None:
        super().__init__(scene, gl_tasks, defines={"HAS_SPLATS": True})
        self.splat_pass = SplatPass(scan, scene.lighting.towards_sun, gl_tasks)
        columns = pack_sort_columns(scan.splats)
        self._sorter = gl_tasks.create_resource(SplatSorter, columns, sort_splats(columns, VIEWPOINT.tolist()))
        self._is_blocking = True
        self._targets: dict[str, SplatTarget] = {}  # by purpose
        self._target_scope: ResourceScope = gl_tasks.create_resource(ResourceScope)
        self._schedule: SplatViewSchedule | None = None  # of the views that are bound, unless they are exact

    def advance_playback(self, time_s: float, wait: bool, is_paused: bool) -> None:
        self._is_blocking = wait

    def draw_view(
        self, snapshot: SceneSnapshot, key: HistoryKey, rows: range, samples: MultisampleTarget, image: GBuffer
    ) -> None:
        """Draws a slice of the sorted splats in place of `rows`, so that no splat is projected twice."""
        height = samples.size.height
        # The last call also composites the view and draws the proxy, so it gets fewer splats.
        start_fraction, stop_fraction = (1 - (1 - row / height) ** 1.5 for row in (rows.start, rows.stop))
        target = self._get_target("job", samples.size)
        self._draw_slice(target, snapshot.eyes[0], start_fraction, stop_fraction, _JOB_FRAGMENT_BUDGET)
        if rows.stop == height:
            self._finish_exact_view(target)
            super().draw_view(snapshot, key, range(height), samples, image)

    def prepare_shading(self, snapshot: SceneSnapshot, eye_size: Size) -> None:
        if len(snapshot.eyes) == 1:  # an exported view
            target = self._get_target("export", eye_size)
            self._draw_slice(target, snapshot.eyes[0], 0.0, 1.0, math.inf)
            self._finish_exact_view(target)
            return
        views = self._get_target("eyes", eye_size.scale_by(EYE_VIEW_DENSITY * (1 + 2 * FOV_MARGIN)), _EyeViews)
        assert isinstance(views, _EyeViews)
        for eye_index, view, start_fraction, stop_fraction in views.schedule.plan_frame(snapshot, self._is_blocking):
            self._draw_slice(views, view, start_fraction, stop_fraction, _EYE_VIEW_FRAGMENT_BUDGET)
            if stop_fraction == 1:
                self._draw_proxy_depth(views)
                self.splat_pass.composite_view(views, eye_index, views.proxy_depth)
                self._view["splat_image_from_world"][0, eye_index] = view.image_from_space
        self._reads["splat_views"] = views.views
        self._schedule = views.schedule

    def rasterise(
        self,
        samples: MultisampleTarget,
        snapshot: SceneSnapshot,
        eye: Eye,
        key: HistoryKey,
        is_shaded: bool,
        rows: range | None = None,
        visibility_mask: Buffer | None = None,
    ) -> None:
        self._view["splat_view_layer"] = self._schedule.find_nearest_view(eye) if self._schedule else _EXACT_VIEW_LAYER
        super().rasterise(samples, snapshot, eye, key, is_shaded, rows, visibility_mask)

    def update_shadow_maps(self, head: list[float]) -> None:
        """A scan's colours contain its lighting, and its scene has no sunlight."""

    def _draw_background(self, eye_index: int, is_shaded: bool) -> None:
        if is_shaded:
            self._sky_program.use(reads={"View": self._view_buffer, "splat_views": self._reads["splat_views"]})
            GL.glDrawArrays(GL.GL_TRIANGLES, 0, 3)

    def _get_target(self, purpose: str, size: Size, target_type: type[SplatTarget] = SplatTarget) -> SplatTarget:
        """Allocates only if the size for `purpose` has changed."""
        target = self._targets.get(purpose)
        if target and target.size == size:
            return target
        if target:
            target.close()
        self._reads.pop("splat_views", None)
        self._targets[purpose] = self._target_scope.own(target_type(size, self.splat_pass.splat_count))
        return self._targets[purpose]

    def _draw_slice(
        self, target: SplatTarget, eye: Eye, start_fraction: float, stop_fraction: float, fragment_budget: float
    ) -> None:
        if not start_fraction:
            target.begin_view(eye, self._sorter.get_order(eye.pose[:3, 3].tolist(), self._is_blocking), fragment_budget)
        self.splat_pass.draw_slice(target, start_fraction, stop_fraction)

    def _finish_exact_view(self, target: SplatTarget) -> None:
        self.splat_pass.composite_view(target)
        self._reads["splat_views"] = target.views
        self._schedule = None

    def _draw_proxy_depth(self, views: _EyeViews) -> None:
        self._view["clip_from_world"] = CLIP_FROM_IMAGE @ views.eye.image_from_space
        with self._begin_render_pass(views.depth_framebuffer, views.size, range(views.size.height)):
            self._batches.bind_resources({**self._reads, **NO_MOTION.skinning_reads})
            self._batches.draw_batches(self._batches.depth_and_id_batches)
