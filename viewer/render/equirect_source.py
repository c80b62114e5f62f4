"""The view source for a 360° or 180° photo or video. Its only meshes are the hands."""

from collections.abc import Sequence
from dataclasses import replace

from OpenGL import GL

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Eye, Matrix
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.equirect_pass import EquirectPass
from viewer.render.mesh_source import MeshSource
from viewer.render.view_source import NO_MOTION, Motion
from viewer.scene.data import Scene
from viewer.scene.equirect import EquirectMedia


class EquirectSource(MeshSource):
    def __init__(self, scene: Scene, media: EquirectMedia, gl_tasks: GlTaskQueue) -> None:
        self._is_stereo = bool(media.layout.stereo)
        self._pass = EquirectPass(media, gl_tasks)
        super().__init__(scene, gl_tasks)

    def get_snapshot(
        self, time_s: float, eyes: tuple[Eye, ...], grips: tuple[Matrix | None, Matrix | None]
    ) -> SceneSnapshot:
        snapshot = super().get_snapshot(time_s, eyes, grips)
        return replace(snapshot, video_frame_index=self._pass.video_frame_index)

    def evaluate_motion(self, snapshot: SceneSnapshot, earlier: Sequence[SceneSnapshot] = ()) -> Motion:
        return (
            self._pass.flow_accumulator.evaluate_motion(snapshot, earlier)
            if self._pass.flow_accumulator and earlier
            else NO_MOTION
        )

    def advance_playback(self, time_s: float, wait: bool, is_paused: bool) -> None:
        self._pass.advance_playback(time_s, wait, is_paused)

    def _draw_background(self, eye_index: int, is_shaded: bool) -> None:
        if is_shaded or self._is_stereo:  # a stereo pair also has depth
            self._pass.use_program(self._view_buffer, eye_index)
            GL.glDrawArrays(GL.GL_TRIANGLES, 0, 3)
