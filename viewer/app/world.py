"""The scene on the GPU: rendering, picking, touch queries and brush strokes."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from viewer.app.assets import LoadedAssets
from viewer.brush.buffers import StyleBuffers
from viewer.brush.canvas_file import CanvasFile
from viewer.brush.strokes import Strokes
from viewer.brush.tool import Brush
from viewer.core.frame import LEFT, RIGHT, EyeUv, Frame, SceneSnapshot, State, Target
from viewer.core.geometry import Matrix, Ray, Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.spectator_camera import exclude_crop_triangles
from viewer.gl.task_queue import GlTaskQueue
from viewer.gl.timers import Timer
from viewer.render.eye_pass import EyePass, StyleComposite
from viewer.render.gbuffer import GBuffer
from viewer.render.mesh_source import MeshSource
from viewer.render.skinned_collision import SkinnedCollisionQuery
from viewer.stylize.pacing import Pacing
from viewer.stylize.scene_probe import draw_scene_probe
from viewer.stylize.style_assignment import StyleAssignment


class GpuScene(ResourceScope):
    """A scene's GL objects. `create_gl_objects` may run on a worker, while the render thread runs `gl_tasks`."""

    def __init__(self, assets: LoadedAssets, canvas_file: CanvasFile, eye_size: Size) -> None:
        self.assets = assets
        self.gl_tasks = self.own(GlTaskQueue())
        self._canvas_file = canvas_file
        self._eye_size = eye_size

    def create_gl_objects(self) -> None:
        scene = self.assets.scene
        self.strokes = Strokes(scene, self._canvas_file)
        self.style_buffers: StyleBuffers = self.gl_tasks.create_resource(StyleBuffers, self.strokes)
        self.eye_pass = EyePass(scene, self._eye_size, self.gl_tasks)
        skinning = self.eye_pass.source.skinning
        self.collision_query: SkinnedCollisionQuery | None = (
            self.gl_tasks.create_resource(SkinnedCollisionQuery, skinning, len(scene.objects)) if skinning else None
        )
        self.eye_pass.source.resolve_programs.compile_all()
        self.scene_probe = draw_scene_probe(self.eye_pass.source, self.gl_tasks)


class World(ResourceScope):
    def __init__(self, assets: LoadedAssets, timer: Timer) -> None:
        self._timer = timer
        self._eye_size = Size(8, 8)
        self._canvas_files: dict[Path | None, CanvasFile] = {}
        self._display_visibility_mask: tuple[Matrix, Matrix] | None = None
        self._visibility_mask: tuple[Matrix, Matrix] | None = None
        self._file_scope = self.own(ResourceScope())
        self._scene_scope = self.own(ResourceScope())
        self._target_scope = self.own(ResourceScope())
        self.brush = self.own(Brush())
        gpu_scene = self.create_gpu_scene(assets)
        try:
            gpu_scene.create_gl_objects()
        except BaseException:
            gpu_scene.close()
            raise
        self.set_scene(gpu_scene)
        self.on_close(self.deactivate_brush)

    @property
    def source(self) -> MeshSource:
        return self.eye_pass.source

    def create_gpu_scene(self, assets: LoadedAssets) -> GpuScene:
        """The caller calls its `create_gl_objects`, and then closes it or passes it to `set_scene`."""
        if assets.canvas_path not in self._canvas_files:
            self._canvas_files[assets.canvas_path] = self._file_scope.own(CanvasFile(assets.canvas_path))
        return GpuScene(assets, self._canvas_files[assets.canvas_path], self._eye_size)

    def set_scene(self, gpu_scene: GpuScene) -> None:
        self._scene_scope.close()
        self._gpu_scene = self._scene_scope.own(gpu_scene)
        self._scene = gpu_scene.assets.scene
        self._selection = gpu_scene.assets.selection
        self.eye_pass = gpu_scene.eye_pass
        self.strokes = gpu_scene.strokes
        self.scene_probe = gpu_scene.scene_probe
        self.assign_styles(gpu_scene.assets)

    def assign_styles(self, assets: LoadedAssets) -> None:
        self.style_assignment = StyleAssignment(
            assets.scene, assets.selection, assets.styles, self.strokes, self._gpu_scene.style_buffers
        )

    def resize(self, eye_size: Size, pacing: Pacing) -> None:
        self._pacing = pacing
        self._target_scope.close()
        self.eye_pass.resize(eye_size)
        self._eye_size = eye_size
        self._images = GBuffer.allocate(self._target_scope, eye_size), GBuffer.allocate(self._target_scope, eye_size)

    def get_snapshot(self, frame: Frame, state: State, paused: bool) -> SceneSnapshot:
        """Returns the scene's state at `frame`. Advances a video scene's playback unless `paused`."""
        left, right = (None if hand.pose is None else state.world_from_tracking @ hand.pose for hand in frame.hands)
        eyes = tuple(eye.transform_by(state.world_from_tracking) for eye in frame.eyes)
        self.source.advance_playback(frame.time_s, self._pacing.is_blocking, paused)
        return self.source.get_snapshot(frame.time_s, eyes, (left, right))

    def read_object_transforms(self, snapshot: SceneSnapshot) -> Matrix:
        """Returns each object's world-from-object matrix, at rest for a skinned mesh. Waits for the GPU."""
        transforms = self._scene.compute_object_transforms(snapshot.group_transforms)
        if skinning := self.source.skinning:
            for object_id, transform in skinning.read_object_transforms(snapshot.time_s).items():
                transforms[object_id] = transform
        return transforms

    def update_touches(self, snapshot: SceneSnapshot) -> list[int]:
        """Returns the indices of the hands that have touched a new object."""
        wait = self._pacing.is_blocking
        selection = self._selection
        if wait:
            selection.wait_for_collision_index()
        skinned_contact_hands: set[int] = set()
        if collision_query := self._gpu_scene.collision_query:
            contacts = collision_query.find_contacts(snapshot, selection.ignored_mask, wait)
            skinned_contact_hands = selection.apply_contacts(contacts, snapshot.time_s)
        has_touched = selection.touch_with_hands(snapshot.time_s, snapshot.grips, snapshot.group_transforms)
        return [hand for hand in (LEFT, RIGHT) if has_touched[hand] or hand in skinned_contact_hands]

    def apply_brush(self, snapshot: SceneSnapshot, ray: Ray, style: str | None, radius_deg: float) -> bool:
        """`ray` is in world space; with no `style` the brush only points. Returns whether a dab was added."""
        reference = None if style is None else self.style_assignment.use_style(style)
        self.brush.cast_ray(self.source, snapshot, ray, reference, radius_deg)
        self._timer.end_stage("brush")
        return self.brush.apply_hits(self.strokes, self._pacing.is_blocking)

    def deactivate_brush(self) -> None:
        self.brush.finish_painting(self.strokes)

    def save_canvases(self) -> None:
        """Do not call this while a worker builds a scene, since it may be reading a canvas file."""
        for file in self._canvas_files.values():
            file.save_pending_rows()

    def draw_eyes(
        self, frame: Frame, snapshot: SceneSnapshot, target: Target, composite: StyleComposite | None
    ) -> tuple[GBuffer, GBuffer]:
        if frame.visibility_mask is not self._display_visibility_mask:
            self._display_visibility_mask = frame.visibility_mask
            self._visibility_mask = frame.visibility_mask
            if frame.visibility_mask and frame.capabilities.is_head_mounted:
                self._visibility_mask = (
                    exclude_crop_triangles(frame.visibility_mask[LEFT], frame.eyes[LEFT].fov),
                    frame.visibility_mask[RIGHT],
                )
        self.eye_pass.set_visibility_mask(self._visibility_mask)
        self.eye_pass.draw_eyes(self._images, snapshot, self._selection, target, composite)
        if composite and target == "brush":
            self.style_assignment.buffers.update_coverage(snapshot, wait=self._pacing.is_blocking)
        self._timer.end_stage("eyes")
        return self._images

    def pick_object(self, snapshot: SceneSnapshot, position: EyeUv) -> tuple[int, NDArray] | None:
        """Returns the id of the object at `position` in the last eye images and the point on it, or None for the sky.

        On a skinned mesh, the point is in the rest pose.
        """
        eye_index, u, v = position
        eye = snapshot.eyes[eye_index]
        image = self._images[eye_index]
        inverse_depth, surface_id = image.read_depth_id_at(u, v)
        if inverse_depth <= 0:
            return None
        point = eye.get_space_from_image() @ (u, v, 1.0, inverse_depth) / inverse_depth
        if surface_id < 0 and (skinning := self.source.skinning):
            points = skinning.read_moved_points(image.depth_id, eye, snapshot.time_s, None)[::-1]
            height, width = points.shape[:2]
            point = points[min(int(v * height), height - 1), min(int(u * width), width - 1)]
        return int(self._scene.get_object_ids(np.array([surface_id]))[0]), point
