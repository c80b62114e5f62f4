"""The required OpenGL version, and queries of the current context."""

import sys

from viewer.core.errors import UserError

GL_VERSION = (4, 5)


def create_gl_version_error(available_version: str) -> UserError:
    return UserError(
        f"StyleVR needs OpenGL {GL_VERSION[0]}.{GL_VERSION[1]}, and this machine offers {available_version}.\n"
        "Install the newest driver from the GPU's maker, and run outside Remote Desktop."
    )


def get_gpu_selection_hint() -> str:
    """How to make OpenGL use the discrete GPU of a laptop that has two."""
    if sys.platform != "win32":
        return "On NVIDIA, set __NV_PRIME_RENDER_OFFLOAD=1 and __GLX_VENDOR_LIBRARY_NAME=nvidia; else DRI_PRIME=1."
    executable = getattr(sys, "_base_executable", sys.executable)  # a venv's python.exe only launches this one
    return f"In Windows' Settings > Display > Graphics, set {executable} to High performance."


def has_extension(name: str) -> bool:
    """Whether the current context offers the extension `name`, such as "GL_NVX_gpu_memory_info"."""
    from OpenGL.extensions import hasGLExtension

    return bool(hasGLExtension(name))


def describe_gl() -> str:
    """The current context's GPU and version."""
    from OpenGL import GL

    return f"{GL.glGetString(GL.GL_RENDERER).decode()}, OpenGL {GL.glGetString(GL.GL_VERSION).decode()}"


def is_software_renderer() -> bool:
    """Whether the current context draws on the CPU."""
    return any(name in describe_gl().lower() for name in ("llvmpipe", "softpipe", "swiftshader", "basic render"))
