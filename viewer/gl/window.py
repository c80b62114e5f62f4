"""A window and its GL context. glfw is imported lazily, so that a headless machine can import this module."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.gl.context import GL_VERSION, create_gl_version_error, describe_gl

_MONITOR_FRACTION = 0.8


class NoDisplayError(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"No window can be opened ({cause}).\nRun from a desktop session, or use --display offscreen.")


@contextmanager
def create_hidden_context() -> Iterator[None]:
    """Creates a hidden window, and makes its context current on this thread."""
    with create_window(aspect=1) as handle, make_context_current(handle):
        yield


@contextmanager
def create_window(aspect: float) -> Iterator[Any]:
    """Yields a hidden window. glfw is never terminated: that would destroy other windows, and crashes some runtimes."""
    try:
        import glfw
    except ImportError as error:
        raise NoDisplayError("the glfw library does not load") from error

    glfw.ERROR_REPORTING = "log"
    if not glfw.init():
        raise NoDisplayError(_get_glfw_error(glfw)[1])
    glfw.default_window_hints()
    glfw.window_hint(glfw.VISIBLE, False)
    glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, GL_VERSION[0])
    glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, GL_VERSION[1])
    glfw.window_hint(glfw.OPENGL_PROFILE, glfw.OPENGL_CORE_PROFILE)
    monitor = glfw.get_primary_monitor()
    work_area = Size(*glfw.get_monitor_workarea(monitor)[2:]) if monitor else Size(1280, 720)
    height = max(64, min(work_area.height, work_area.width / aspect) * _MONITOR_FRACTION)
    handle = glfw.create_window(round(height * aspect), round(height), "StyleVR", None, None)
    if not handle:
        raise _diagnose_window_failure(glfw)
    try:
        yield handle
    finally:
        glfw.destroy_window(handle)


def _diagnose_window_failure(glfw: Any) -> UserError:
    code, cause = _get_glfw_error(glfw)
    glfw.default_window_hints()
    glfw.window_hint(glfw.VISIBLE, False)
    if fallback_window := glfw.create_window(64, 64, "StyleVR", None, None):
        with make_context_current(fallback_window):
            available_version = describe_gl()
        glfw.destroy_window(fallback_window)
        return create_gl_version_error(available_version)
    if os.name == "nt" and code == glfw.API_UNAVAILABLE:  # Windows with no GPU driver
        return create_gl_version_error("only Windows' own OpenGL 1.1")
    return NoDisplayError(cause)


def _get_glfw_error(glfw: Any) -> tuple[int, str]:
    code, text = glfw.get_error()
    return code, os.fsdecode(text) if text else "no reason given"


@contextmanager
def make_context_current(handle: Any) -> Iterator[None]:
    import glfw

    glfw.make_context_current(handle)
    try:
        yield
    finally:
        glfw.make_context_current(None)  # type: ignore[arg-type]
