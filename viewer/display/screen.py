"""The mirror window, shared by the event and render threads. It displays a crop of one eye, or both eyes."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import glfw
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.display.crop_pass import MAX_CROP_SIZE, CropPass
from viewer.display.keys import InputCollector
from viewer.display.placement import compute_crop_viewport, compute_eye_viewport
from viewer.display.spectator_camera import Crop
from viewer.gl.objects import Framebuffer, Texture, drain_gl_errors
from viewer.render.gbuffer import GBuffer


def reclaim_context(handle: Any) -> None:
    """Restores GL state after a call into the OpenXR runtime.

    SteamVR leaves GL errors pending, and treats the application's pending errors as its own. On Linux it also leaves
    its context current.
    """
    if sys.platform != "win32":
        glfw.make_context_current(handle)
    drain_gl_errors()


class MirrorWindow:
    """Created on the main thread, which calls `handle_events`. The other methods run on the render thread."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.close_requested = threading.Event()
        self.input_collector = InputCollector()
        self.crop: Crop | None = None  # displayed instead of both eyes
        self.size = Size(*glfw.get_framebuffer_size(handle))
        self.status = self._title_status = ""  # for the title bar
        self._is_iconified = False
        self._swap_interval: int | None = None
        monitor = glfw.get_primary_monitor()
        mode = glfw.get_video_mode(monitor) if monitor else None
        self.refresh_hz = float(mode.refresh_rate) if mode and mode.refresh_rate >= 24 else 60.0
        glfw.set_key_callback(handle, self._on_key)
        glfw.set_mouse_button_callback(handle, self._on_button)
        glfw.set_cursor_pos_callback(handle, lambda _, x, y: self.input_collector.on_cursor(x, y, self.size))
        glfw.set_cursor_enter_callback(handle, lambda _, entered: None if entered else self.input_collector.on_leave())
        glfw.set_scroll_callback(handle, lambda _, x_notches, notches: self.input_collector.on_wheel(notches))
        glfw.set_drop_callback(handle, self._on_drop)  # type: ignore[arg-type]  # its annotation is of the C callback

    def handle_events(self, timeout_s: float) -> None:
        glfw.wait_events_timeout(timeout_s)
        if glfw.window_should_close(self._handle):
            self.close_requested.set()
        self.size = Size(*glfw.get_framebuffer_size(self._handle))
        self._is_iconified = bool(glfw.get_window_attrib(self._handle, glfw.ICONIFIED))
        if (status := self.status) != self._title_status:
            glfw.set_window_title(self._handle, f"StyleVR - {status}")
            self._title_status = status

    def _on_key(self, _: Any, key: int, scancode: int, action: int, modifiers: int) -> None:
        if key == glfw.KEY_ESCAPE and action == glfw.PRESS:
            self.close_requested.set()
        self.input_collector.on_key(key, action, modifiers)

    def _on_button(self, _: Any, button: int, action: int, modifiers: int) -> None:
        self.input_collector.on_button(button, action, self.size, modifiers)

    def _on_drop(self, _: Any, paths: list[str]) -> None:
        self.input_collector.on_drop(paths)

    @property
    def is_visible(self) -> bool:
        return not self._is_iconified and min(self.size) > 1

    @contextmanager
    def create_gl_resources(self) -> Iterator[None]:
        with (
            Framebuffer() as self._read_framebuffer,
            CropPass() as self._crop_pass,
            Texture(MAX_CROP_SIZE, GL.GL_RGBA8) as self._crop_texture,
        ):
            yield

    def reclaim_context(self) -> None:
        reclaim_context(self._handle)

    def show_images(self, images: tuple[GBuffer, ...], *, vsync: bool) -> None:
        """Displays `images`, or clears the window if `images` is empty."""
        if not self.is_visible:  # swapping a hidden window can block indefinitely
            return
        if self._swap_interval != vsync:
            self._swap_interval = int(vsync)
            glfw.swap_interval(self._swap_interval)
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, 0)
        GL.glClearBufferfv(GL.GL_COLOR, 0, (0.0, 0.0, 0.0, 1.0))
        if images and self.crop:
            left, bottom, (width, height) = compute_crop_viewport(self.size, self.crop)
            size = min(self.crop.size, Size(width, height))
            self._crop_pass.draw_crop(images[0], self.crop, self._crop_texture, size)
            self._blit_texture(self._crop_texture, size, (left, bottom + height, left + width, bottom))
        else:
            for eye_index, image in enumerate(images):
                left, bottom, (width, height) = compute_eye_viewport(self.size, image.colour.size, eye_index)
                self._blit_texture(image.colour, image.colour.size, (left, bottom, left + width, bottom + height))
        glfw.swap_buffers(self._handle)

    def _blit_texture(self, texture: Texture, size: Size, corners: tuple[int, int, int, int]) -> None:
        GL.glNamedFramebufferTexture(self._read_framebuffer.name, GL.GL_COLOR_ATTACHMENT0, texture.name, 0)
        GL.glBlitNamedFramebuffer(
            self._read_framebuffer.name, 0, 0, 0, *size, *corners, GL.GL_COLOR_BUFFER_BIT, GL.GL_LINEAR
        )
