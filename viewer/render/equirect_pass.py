"""Draws a 360° or 180° photo or video in place of the sky."""

import math
from typing import Any

from OpenGL import GL

from viewer.core.geometry import NEAR_M, Size
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer, Texture
from viewer.gl.program import Program
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.batches import VIEW_LAYOUT
from viewer.render.flow_accumulator import FlowAccumulator
from viewer.render.video_player import FrameTextures, VideoPlayer, pack_planes
from viewer.scene.equirect import EquirectMedia, get_flow_size


class EquirectPass:
    """`gl_tasks` owns every GL object. All of them are allocated at construction."""

    def __init__(self, media: EquirectMedia, gl_tasks: GlTaskQueue) -> None:
        self._layout = layout = media.layout
        self._image_size = Size(*media.first_frame.pixels.shape[1::-1])
        self._sphere_uniforms: dict[str, Any] = {
            "angles": [math.radians(angle) for angle in (layout.left, layout.right, layout.bottom, layout.top)],
            "image_from_world": media.world_from_image.T.copy(),
        }
        is_video = media.video_source is not None
        self._program = gl_tasks.create_resource(
            Program, "scene_sky.vert", "scene_equirect.frag", layouts=[VIEW_LAYOUT], NEAR_M=NEAR_M, IS_VIDEO=is_video
        )
        self._first_textures = _upload_first_frame(media, gl_tasks)
        self._player: VideoPlayer | None = None
        self.flow_accumulator: FlowAccumulator | None = None
        if is_video:
            flow_accumulator = gl_tasks.create_resource(
                FlowAccumulator, get_flow_size(layout, is_video=True), **self._sphere_uniforms
            )
            back_textures = [
                gl_tasks.create_resource(Texture, texture.size, texture.format, layers=texture.layers)
                for texture in self._first_textures
            ]
            self._player = gl_tasks.create_resource(
                VideoPlayer, media, self._first_textures, FrameTextures(*back_textures), flow_accumulator.frame_motion
            )
            self.flow_accumulator = flow_accumulator
        self._time_s = 0.0
        self._paused_s = 0.0

    @property
    def video_frame_index(self) -> int:
        """The index of the displayed video frame. It keeps increasing across loops."""
        return self._player.frame_index if self._player else 0

    def advance_playback(self, time_s: float, wait: bool, is_paused: bool) -> None:
        if is_paused:
            self._paused_s += time_s - self._time_s
        elif self._player:
            self._player.advance_playback(time_s - self._paused_s, wait)
        self._time_s = time_s

    def use_program(self, view_buffer: Buffer, eye_index: int) -> None:
        layout = self._layout
        eye_index = eye_index if layout.stereo else 0
        offset = 0.5 if eye_index != layout.is_swapped else 0.0
        eye_rect = {"": (0, 0, 1, 1), "tb": (0, offset, 1, 0.5), "sbs": (offset, 0, 0.5, 1)}[layout.stereo]
        textures = self._player.front if self._player else self._first_textures
        reads: Resources = {
            "View": view_buffer,
            "colour_texture": textures.colour,
            "inverse_depth": textures.inverse_depth,
        }
        self._program.use(
            reads, eye_rect=eye_rect, eye_index=eye_index, image_size=self._image_size, **self._sphere_uniforms
        )


def _upload_first_frame(media: EquirectMedia, gl_tasks: GlTaskQueue) -> FrameTextures:
    pixels, inverse_depth = media.first_frame
    if media.video_source:
        pixels = pack_planes(media.video_source.first_frame)
        colour = gl_tasks.create_resource(Texture, Size(*pixels.shape[::-1]), GL.GL_R8)
    else:
        size = Size(*pixels.shape[1::-1])
        colour = gl_tasks.create_resource(Texture, size, GL.GL_SRGB8_ALPHA8, levels=min(min(size).bit_length(), 6))
    gl_tasks.upload_texture(colour, pixels[::-1])
    gl_tasks.run_task(GL.glGenerateTextureMipmap, colour.name)
    depth_texture = gl_tasks.create_resource(
        Texture, Size(*inverse_depth.shape[:0:-1]), GL.GL_R32F, layers=len(inverse_depth)
    )
    for eye_index, eye_inverse_depth in enumerate(inverse_depth):
        gl_tasks.upload_texture(depth_texture, eye_inverse_depth, eye_index)
    return FrameTextures(colour, depth_texture)
