"""The view source for a scene of triangle meshes: rasterises them, the sky and the hands, with sun shadows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import get_args

import numpy as np
from OpenGL import GL

from viewer.core.frame import SceneSnapshot, Target
from viewer.core.geometry import NEAR_M, Eye, Matrix, Size
from viewer.gl.objects import Buffer, Framebuffer
from viewer.gl.program import Program
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.batches import VIEW_LAYOUT, SceneBatches
from viewer.render.gbuffer import GBuffer
from viewer.render.lighting import SceneLighting
from viewer.render.multisample_target import MultisampleTarget, ResolvePrograms
from viewer.render.selection_buffer import SelectionBuffer
from viewer.render.shadows import SHADOW_RANGES_M, ShadowMap, SkinnedShadowMap
from viewer.render.skinning import SkinningPass
from viewer.render.view_source import NO_MOTION, HistoryKey, LayerKind, Motion
from viewer.scene.data import LEFT_HAND, STATIC_TRANSFORM, Scene
from viewer.scene.hand import GRIP_FROM_HAND, build_hand_mesh
from viewer.scene.mesh_instances import MeshInstances
from viewer.scene.selection import TOUCH_TRANSITION_S

# From the (u, v, 1, 1 / depth) of `Eye.space_from_image`.
CLIP_FROM_IMAGE = np.array([[2, 0, -1, 0], [0, 2, -1, 0], [0, 0, 0, NEAR_M], [0, 0, 1, 0]])
_TARGETS = get_args(Target)
_FAR_DEPTH = (GL.GLfloat * 4)()


class MeshSource:
    """`gl_tasks` owns every GL object, and lets a worker thread construct this."""

    draws_in_slices = False

    def __init__(self, scene: Scene, gl_tasks: GlTaskQueue, defines: Mapping[str, float] | None = None) -> None:
        """`defines` are passed to the scene's and the sky's shaders."""
        defines = defines or {}
        self.scene = scene
        objects = list(scene.objects)
        for object_id, grip_from_hand in enumerate(GRIP_FROM_HAND, LEFT_HAND):
            objects[object_id] = replace(
                objects[object_id], rest_from_object=grip_from_hand, meshes=(build_hand_mesh(),)
            )
        instances = MeshInstances.from_objects(objects)
        self._lighting = SceneLighting(scene.lighting, gl_tasks)
        self._batches = SceneBatches(instances, {**self._lighting.defines, **defines}, gl_tasks)
        self.skinning = SkinningPass(scene, scene.rig, gl_tasks) if scene.rig else None
        self._sky_program = gl_tasks.create_resource(
            Program, "scene_sky.vert", "scene_sky.frag", layouts=[VIEW_LAYOUT], **defines
        )
        self._mask_program = gl_tasks.create_resource(Program, "mask.vert", "mask.frag")
        is_video = bool(scene.equirect and scene.equirect.video_source)
        self.resolve_programs = ResolvePrograms(bool(scene.rig) or is_video, gl_tasks)
        self.selection_buffer = SelectionBuffer(objects, instances, gl_tasks)

        towards_sun = np.divide(scene.lighting.towards_sun, np.linalg.norm(scene.lighting.towards_sun))
        caster_boxes = instances.boxes[(instances.transform_index == STATIC_TRANSFORM) & ~instances.is_backdrop]
        self._shadow_maps = [gl_tasks.create_resource(ShadowMap, caster_boxes, towards_sun, SHADOW_RANGES_M[0])]
        if self._shadow_maps[0].follows_head:
            self._shadow_maps.append(gl_tasks.create_resource(ShadowMap, caster_boxes, towards_sun, SHADOW_RANGES_M[1]))
        self._skinned_shadows: SkinnedShadowMap | None = (
            gl_tasks.create_resource(SkinnedShadowMap, towards_sun) if scene.rig else None
        )

        self._view = np.zeros(1, VIEW_LAYOUT.dtype)
        self._view["shadow_texel_m"] = [shadow_map.texel_m for shadow_map in self._shadow_maps]
        self._view["shadow_range_m"] = [shadow_map.fade_range_m for shadow_map in self._shadow_maps]
        self._view["towards_sun"] = towards_sun
        self._view["sun_intensity"] = scene.lighting.sun_intensity
        self._view["ambient"] = scene.lighting.ambient
        self._view["group_transforms"] = np.eye(4)
        self._view["exposure"] = 1
        self._view_buffer = gl_tasks.create_resource(Buffer, self._view)
        self._reads = {
            "View": self._view_buffer,
            "Coverages": self.selection_buffer.buffer,
            "fine_shadows": self._shadow_maps[0].texture,
            "coarse_shadows": self._shadow_maps[-1].texture,
            **self._lighting.reads,
        }

    def get_snapshot(
        self, time_s: float, eyes: tuple[Eye, ...], grips: tuple[Matrix | None, Matrix | None]
    ) -> SceneSnapshot:
        return SceneSnapshot(
            time_s,
            eyes,
            self.scene.compute_group_transforms(time_s, grips),
            grips,
            has_skinned_meshes=bool(self.skinning),
        )

    def evaluate_motion(self, snapshot: SceneSnapshot, earlier: Sequence[SceneSnapshot] = ()) -> Motion:
        if self.skinning and snapshot.has_skinned_meshes:
            return self.skinning.evaluate_motion(snapshot, earlier)
        return NO_MOTION

    def advance_playback(self, time_s: float, wait: bool, is_paused: bool) -> None:
        """Meshes need nothing here: their pose is a function of a snapshot's time."""

    def draw_view(
        self, snapshot: SceneSnapshot, key: HistoryKey, rows: range, samples: MultisampleTarget, image: GBuffer
    ) -> None:
        """For `LayerKind.SKINNED`, animated meshes are drawn in front of everything else, which gets no depth."""
        self.begin_snapshot(snapshot, "all", is_shaded=True)
        self.rasterise(samples, snapshot, snapshot.eyes[0], key, is_shaded=True, rows=rows)
        if rows.stop == samples.size.height:
            self.resolve_unstyled(samples, image)

    def prepare_shading(self, snapshot: SceneSnapshot, eye_size: Size) -> None:
        """Runs once before the eyes of `snapshot` are rasterised with shading. Meshes need nothing here."""

    def draw_depth_and_id(self, samples: MultisampleTarget, snapshot: SceneSnapshot, image: GBuffer) -> None:
        """Draws the single eye of `snapshot` without shading. That eye need not be near the head."""
        self._view["group_transforms"][0, : len(snapshot.group_transforms)] = snapshot.group_transforms
        self.rasterise(samples, snapshot, snapshot.eyes[0], HistoryKey(0), is_shaded=False)
        self.resolve_unstyled(samples, image)

    def resolve_unstyled(self, samples: MultisampleTarget, image: GBuffer) -> None:
        samples.resolve_into(self.resolve_programs.unstyled, image, reads={}, writes={})

    def set_exposure(self, exposure: float) -> None:
        self._view["exposure"] = exposure

    def set_hand_colours(self, dark: Sequence[float], light: Sequence[float], weight: float) -> None:
        """The colours are sRGB-encoded, and apply until the next `begin_snapshot`."""
        self._view["hand_dark"] = *dark, weight
        self._view["hand_light"] = *light, weight

    def begin_snapshot(self, snapshot: SceneSnapshot, target: Target, is_shaded: bool) -> None:
        """Updates what all views of `snapshot` share: transforms, the order of transparent batches and shadow maps."""
        head = (snapshot.eyes[0].pose[:3, 3] + snapshot.eyes[-1].pose[:3, 3]) / 2
        self._view["group_transforms"][0, : len(snapshot.group_transforms)] = snapshot.group_transforms
        self._view["target"] = _TARGETS.index(target)
        self._view["transition_time"] = snapshot.time_s / TOUCH_TRANSITION_S
        self._view["hand_dark"] = self._view["hand_light"] = 0
        self._view["head"] = head
        if is_shaded:
            self._batches.sort_transparent_batches(head, snapshot.group_transforms)
        self.update_shadow_maps(head.tolist())

    def update_shadow_maps(self, head: list[float]) -> None:
        """Redraws each static shadow map that is no longer centred near `head`."""
        for index, shadow_map in enumerate(self._shadow_maps):
            if shadow_map.needs_recentring(head):
                clip_from_world = shadow_map.centre_on(head)
                self._view["shadow_from_world"][0, index] = clip_from_world
                self._draw_shadow_casters(shadow_map, clip_from_world, NO_MOTION)

    def update_skinned_shadow_map(self, snapshot: SceneSnapshot) -> None:
        if self._skinned_shadows and snapshot.has_skinned_meshes:
            clip_from_world = self._skinned_shadows.centre_on(self._view["head"][0])
            self._draw_shadow_casters(self._skinned_shadows, clip_from_world, self.evaluate_motion(snapshot))

    def apply_skinned_shadows(self, snapshot: SceneSnapshot, eye: Eye, image: GBuffer) -> None:
        if self._skinned_shadows and snapshot.has_skinned_meshes:
            self._skinned_shadows.apply_shadows(image, eye, self._shadow_maps[0])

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
        """Draws into `samples`, after `begin_snapshot`. Without `is_shaded`, only the hands get a colour."""
        batches = self._batches
        motion = self.evaluate_motion(snapshot)
        reads = {**self._reads, **motion.skinning_reads}
        is_skinned_layer = key.kind is LayerKind.SKINNED
        self._view["pose_slot"] = motion.current_slot
        self._view["world_from_image"] = eye.get_space_from_image()
        self._view["clip_from_world"] = CLIP_FROM_IMAGE @ eye.image_from_space
        with self._begin_render_pass(samples.shaded_framebuffer, samples.size, rows or range(samples.size.height)):
            if visibility_mask:
                self._mask_program.use(reads={"Corners": visibility_mask}, tangents=eye.fov)
                GL.glDrawArrays(GL.GL_TRIANGLES, 0, visibility_mask.nbytes // 8)
            batches.bind_resources(reads)
            for hand_batches, grip in zip(batches.hand_batches, snapshot.grips, strict=True):
                if grip is not None:
                    batches.draw_batches(hand_batches)
            if not is_shaded:
                samples.depth_and_id_framebuffer.bind(samples.size)
            opaque_batches = batches.opaque_batches if is_shaded else batches.depth_and_id_batches
            batches.draw_batches(opaque_batches, include_skinned=snapshot.has_skinned_meshes and not is_skinned_layer)
            self._draw_background(key.eye, is_shaded)
            if is_skinned_layer:
                GL.glClearBufferfv(GL.GL_DEPTH, 0, _FAR_DEPTH)
                batches.bind_resources(reads)
                batches.draw_batches(batches.opaque_batches, include_rigid=False, include_skinned=True)
            if is_shaded and batches.transparent_batches:
                batches.bind_resources(reads)
                self._draw_transparent(snapshot.has_skinned_meshes)

    def _draw_background(self, eye_index: int, is_shaded: bool) -> None:
        """One triangle at infinity, which fills the pixels that no mesh covers."""
        if is_shaded:
            self._sky_program.use(reads={"View": self._view_buffer})
            GL.glDrawArrays(GL.GL_TRIANGLES, 0, 3)

    def _draw_transparent(self, include_skinned: bool) -> None:
        """Style coverage is written with the surface id, so a style shows through clear glass but not frosted glass."""
        GL.glEnable(GL.GL_FRAMEBUFFER_SRGB)  # blends in linear light; other draws encode in the shader
        GL.glEnablei(GL.GL_BLEND, 0)
        GL.glBlendFunc(GL.GL_SRC_ALPHA, GL.GL_ONE_MINUS_SRC_ALPHA)
        GL.glDepthMask(False)
        GL.glColorMaski(0, True, True, True, False)
        GL.glColorMaski(1, False, False, False, False)
        self._batches.draw_batches(self._batches.transparent_batches, include_skinned=include_skinned)
        GL.glDisable(GL.GL_BLEND)
        GL.glDisable(GL.GL_FRAMEBUFFER_SRGB)
        GL.glDepthMask(True)
        GL.glColorMaski(0, False, False, False, True)
        GL.glColorMaski(1, True, True, True, True)
        self._batches.draw_batches(self._batches.transparent_depth_batches, include_skinned=include_skinned)
        GL.glColorMask(True, True, True, True)

    def _draw_shadow_casters(
        self, target: ShadowMap | SkinnedShadowMap, clip_from_world: Matrix, motion: Motion
    ) -> None:
        """Draws the static meshes for `NO_MOTION`, and otherwise the animated ones."""
        is_static = motion is NO_MOTION
        size = target.texture.size
        self._view["pose_slot"] = motion.current_slot
        self._view["clip_from_world"] = clip_from_world
        with self._begin_render_pass(target.framebuffer, size, range(size.height)):
            self._batches.bind_resources({**self._reads, **motion.skinning_reads})
            self._batches.draw_batches(
                self._batches.shadow_batches, include_rigid=is_static, include_skinned=not is_static
            )

    @contextmanager
    def _begin_render_pass(self, framebuffer: Framebuffer, size: Size, rows: range) -> Iterator[None]:
        """Uses reversed Z: depth is 1 at the near plane and 0 at infinity, which suits a float buffer."""
        self._view_buffer.write_data(self._view)
        band = 2 * rows.start / size.height - 1, 2 * rows.stop / size.height - 1
        self._batches.cull_to_band(self._view_buffer, band)
        framebuffer.bind(size)
        GL.glClipControl(GL.GL_LOWER_LEFT, GL.GL_ZERO_TO_ONE)
        GL.glDepthFunc(GL.GL_GEQUAL)
        GL.glEnable(GL.GL_DEPTH_TEST)
        if not rows.start:
            GL.glClearBufferfv(GL.GL_DEPTH, 0, _FAR_DEPTH)
        if len(rows) < size.height:
            GL.glEnable(GL.GL_SCISSOR_TEST)
            GL.glScissor(0, rows.start, size.width, len(rows))
        try:
            yield
        finally:
            GL.glDisable(GL.GL_SCISSOR_TEST)
            GL.glDisable(GL.GL_DEPTH_TEST)
            GL.glDepthFunc(GL.GL_LESS)
            GL.glClipControl(GL.GL_LOWER_LEFT, GL.GL_NEGATIVE_ONE_TO_ONE)
            GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, 0)
