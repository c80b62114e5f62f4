"""Describes the current GL context to OpenXR. pyopenxr's own helpers import EGL, which Windows does not have."""

import ctypes
import sys
from typing import Any

import xr

_GLX_SCREEN = 0x800C
_GLX_FBCONFIG_ID = 0x8013
_GLX_VISUAL_ID = 0x800B


def create_graphics_binding() -> Any:
    if sys.platform == "win32":
        wgl = ctypes.WinDLL("opengl32")
        return xr.GraphicsBindingOpenGLWin32KHR(
            h_dc=_call_for_pointer(wgl.wglGetCurrentDC).value, h_glrc=_call_for_pointer(wgl.wglGetCurrentContext).value
        )
    return _create_glx_binding(ctypes.CDLL("libGL.so.1"))


def _call_for_pointer(function: Any, *arguments: object) -> ctypes.c_void_p:
    function.restype = ctypes.c_void_p  # ctypes would otherwise truncate the pointer to 32 bits
    return ctypes.c_void_p(function(*arguments))


def _create_glx_binding(glx: ctypes.CDLL) -> Any:
    display = _call_for_pointer(glx.glXGetCurrentDisplay)
    context = _call_for_pointer(glx.glXGetCurrentContext)

    def query_attribute(query: Any, handle: ctypes.c_void_p, name: int) -> int:
        value = ctypes.c_int()
        query(display, handle, name, ctypes.byref(value))
        return value.value

    config_attributes = (ctypes.c_int * 3)(
        _GLX_FBCONFIG_ID, query_attribute(glx.glXQueryContext, context, _GLX_FBCONFIG_ID), 0
    )
    screen = query_attribute(glx.glXQueryContext, context, _GLX_SCREEN)
    configs = _call_for_pointer(glx.glXChooseFBConfig, display, screen, config_attributes, ctypes.byref(ctypes.c_int()))
    config = ctypes.c_void_p(ctypes.cast(configs, ctypes.POINTER(ctypes.c_void_p))[0] if configs else None)
    field_types = dict(xr.GraphicsBindingOpenGLXlibKHR._fields_)
    return xr.GraphicsBindingOpenGLXlibKHR(
        x_display=ctypes.cast(display, field_types["x_display"]),
        visualid=query_attribute(glx.glXGetFBConfigAttrib, config, _GLX_VISUAL_ID) if config else 0,
        glx_fbconfig=ctypes.cast(config, field_types["glx_fbconfig"]),
        glx_drawable=_call_for_pointer(glx.glXGetCurrentDrawable).value or 0,
        glx_context=ctypes.cast(context, field_types["glx_context"]),
    )
