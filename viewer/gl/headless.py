"""A GL context that needs no display server."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from viewer.core.errors import UserError
from viewer.gl.context import GL_VERSION, create_gl_version_error
from viewer.gl.window import create_hidden_context

_INSTALL_HINT = (
    "Install your GPU's driver, or software rendering: apt install libegl1 libgl1 libopengl0 libgl1-mesa-dri"
)


def create_headless_context() -> AbstractContextManager[None]:
    """Makes a context current on this thread: through EGL, or on Windows, which has none, a hidden window."""
    return create_hidden_context() if sys.platform == "win32" else _create_egl_context()


@contextmanager
def _create_egl_context() -> Iterator[None]:
    try:
        from OpenGL import EGL
        from OpenGL.EGL.EXT.device_enumeration import eglQueryDevicesEXT
        from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT
        from OpenGL.EGL.EXT.platform_device import EGL_PLATFORM_DEVICE_EXT
    except ImportError as error:
        raise UserError(f"No OpenGL driver was found (libEGL is missing).\n{_INSTALL_HINT}") from error
    from OpenGL.error import Error

    devices = (EGL.EGLDeviceEXT * 16)()
    device_count = EGL.EGLint()
    if eglQueryDevicesEXT:
        eglQueryDevicesEXT(len(devices), devices, ctypes.byref(device_count))
    if not device_count.value:
        raise UserError(f"No OpenGL driver was found (EGL lists no device).\n{_INSTALL_HINT}")
    attributes = (EGL.EGLint * 7)(
        *(EGL.EGL_CONTEXT_MAJOR_VERSION, GL_VERSION[0], EGL.EGL_CONTEXT_MINOR_VERSION, GL_VERSION[1]),
        *(EGL.EGL_CONTEXT_OPENGL_PROFILE_MASK, EGL.EGL_CONTEXT_OPENGL_CORE_PROFILE_BIT, EGL.EGL_NONE),
    )
    # The loader lists NVIDIA's devices before Mesa's, and Mesa lists its software renderer last.
    for device in devices[: device_count.value]:
        try:
            display = eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, device, None)
            is_initialised = EGL.eglInitialize(display, None, None) and EGL.eglBindAPI(EGL.EGL_OPENGL_API)
            context = is_initialised and EGL.eglCreateContext(display, None, EGL.EGL_NO_CONTEXT, attributes)
        except Error:
            continue
        if context:
            break
    else:
        raise create_gl_version_error("an older one")
    EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context)
    try:
        yield
    finally:
        EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, EGL.EGL_NO_CONTEXT)
        EGL.eglDestroyContext(display, context)
