"""Shader programs built from the files in `shaders/`."""

import ctypes
import re
import threading
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from OpenGL import GL
from OpenGL.raw.GL.ARB.parallel_shader_compile import GL_COMPLETION_STATUS_ARB, glMaxShaderCompilerThreadsARB
from OpenGL.raw.GL.VERSION import GL_2_0 as raw

from viewer.core.frame import MAX_STEREO_HISTORIES, MAX_TRANSFORM_GROUPS
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import ResourceBindings, Resources
from viewer.gl.context import has_extension
from viewer.gl.objects import Buffer
from viewer.gl.program_cache import ProgramCacheEntry
from viewer.gl.uniform_layout import UniformLayout

WORKGROUP_SIZE = Size(16, 8)

_STAGES = {"comp": GL.GL_COMPUTE_SHADER, "vert": GL.GL_VERTEX_SHADER, "frag": GL.GL_FRAGMENT_SHADER}
_SCALAR_SETTERS = {
    GL.GL_FLOAT: GL.glProgramUniform1f,
    GL.GL_INT: GL.glProgramUniform1i,
    GL.GL_UNSIGNED_INT: GL.glProgramUniform1ui,
    GL.GL_BOOL: GL.glProgramUniform1i,
}
_VECTOR_SETTERS = {
    GL.GL_FLOAT_VEC2: GL.glProgramUniform2f,
    GL.GL_FLOAT_VEC3: GL.glProgramUniform3f,
    GL.GL_FLOAT_VEC4: GL.glProgramUniform4f,
    GL.GL_INT_VEC2: GL.glProgramUniform2i,
}
_COMPUTE_BARRIER_BITS = (
    GL.GL_TEXTURE_FETCH_BARRIER_BIT
    | GL.GL_SHADER_IMAGE_ACCESS_BARRIER_BIT
    | GL.GL_SHADER_STORAGE_BARRIER_BIT
    | GL.GL_FRAMEBUFFER_BARRIER_BIT
    | GL.GL_COMMAND_BARRIER_BIT
    | GL.GL_BUFFER_UPDATE_BARRIER_BIT
)
_NO_RESOURCES: Resources = {}
_PARALLEL_COMPILE = "GL_ARB_parallel_shader_compile"

_unlinked_programs: dict["Program", threading.Thread] = {}  # with the thread whose context owns each


@cache
def _read_source(name: str) -> str:
    text = files("viewer.shaders").joinpath(name).read_text("utf-8")
    return re.sub(r'^#include "(.+)"$', lambda match: _read_source(match[1]), text, flags=re.MULTILINE)


def _assemble_source(file: str, layouts: Sequence[UniformLayout], defines: dict[str, float]) -> str:
    defines = defines | {"MAX_TRANSFORM_GROUPS": MAX_TRANSFORM_GROUPS, "MAX_STEREO_HISTORIES": MAX_STEREO_HISTORIES}
    lines = [
        "#version 450 core",
        *(f"#define {key} {+value}" for key, value in defines.items()),
        _read_source("surface_id.glsl"),
    ]
    if file.endswith(".comp"):
        lines.append(f"layout(local_size_x = {WORKGROUP_SIZE.width}, local_size_y = {WORKGROUP_SIZE.height}) in;")
    source = _read_source(file)
    for layout in layouts:
        source = source.replace(f"#include <{layout.block_name}>", layout.glsl)
    return "\n".join([*lines, "#line 1", source])


class Program(ResourceScope):
    """Links the named shader files, with keywords as `#define`s. Supplies `#version`, `#include` and surface ids.

    `layouts` are the uniform blocks that the files include as `<BlockName>`.
    The constructor only starts the build, so a driver with compiler threads builds several programs in parallel.
    `finish_linking` or the first `use` waits for it.
    """

    def __init__(self, *shader_files: str, layouts: Sequence[UniformLayout] = (), **defines: float) -> None:
        self.name = GL.glCreateProgram()
        self.on_close(GL.glDeleteProgram, self.name)
        self._shader_files = shader_files
        self._uniforms: dict[str, tuple[int, int]] | None = None  # location and GL type by name, once linked
        self._shaders: list[int] = []  # empty for a program loaded from the cache
        self.bindings = ResourceBindings([_assemble_source(file, layouts, defines) for file in shader_files])
        sources = self.bindings.sources
        GL.glObjectLabel(GL.GL_PROGRAM, self.name, -1, " ".join(shader_files))  # for RenderDoc and Nsight
        self._cache_entry = ProgramCacheEntry(repr((shader_files, defines)), "".join(sources))
        if not self._cache_entry.load_program(self.name):
            self._start_linking(sources)
        _unlinked_programs[self] = threading.current_thread()
        self.on_close(_unlinked_programs.pop, self, None)

    def _start_linking(self, sources: list[str]) -> None:
        if has_extension(_PARALLEL_COMPILE):
            glMaxShaderCompilerThreadsARB(0xFFFFFFFF)  # as many as the driver allows
        for file, source in zip(self._shader_files, sources, strict=True):
            shader = GL.glCreateShader(_STAGES[file.rpartition(".")[2]])
            GL.glShaderSource(shader, source)
            GL.glCompileShader(shader)
            GL.glAttachShader(self.name, shader)
            GL.glDeleteShader(shader)  # deferred by GL until the program is deleted
            self._shaders.append(shader)
        GL.glProgramParameteri(self.name, GL.GL_PROGRAM_BINARY_RETRIEVABLE_HINT, True)
        GL.glLinkProgram(self.name)

    def is_build_complete(self) -> bool:
        """Whether `finish_linking` would return without waiting for the driver's compiler threads."""
        if not has_extension(_PARALLEL_COMPILE):
            return True
        is_complete = ctypes.c_int()
        raw.glGetProgramiv(self.name, GL_COMPLETION_STATUS_ARB, ctypes.byref(is_complete))
        return bool(is_complete.value)

    def finish_linking(self) -> dict[str, tuple[int, int]]:
        """Returns each uniform's location and GL type. Raises RuntimeError with the log if the build failed."""
        _unlinked_programs.pop(self, None)
        if not GL.glGetProgramiv(self.name, GL.GL_LINK_STATUS):
            logs = [*map(GL.glGetShaderInfoLog, self._shaders), GL.glGetProgramInfoLog(self.name)]
            text = "\n".join(log.decode() for log in logs if log)
            raise RuntimeError(f"Cannot build {', '.join(self._shader_files)}:\n{text}")
        if self._shaders:
            self._cache_entry.store_program(self.name)
        # Drivers differ in which unused uniforms they remove, so any declared uniform may be set.
        declared_names = re.findall(r"\buniform \w+ (\w+)", "".join(map(_read_source, self._shader_files)))
        self._uniforms = dict.fromkeys(declared_names, (-1, 0))
        for index in range(GL.glGetProgramiv(self.name, GL.GL_ACTIVE_UNIFORMS)):
            uniform_name, _, gl_type = GL.glGetActiveUniform(self.name, index)
            uniform_name = bytes(uniform_name).partition(b"\0")[0].decode().removesuffix("[0]")
            self._uniforms[uniform_name] = (GL.glGetUniformLocation(self.name, uniform_name), int(gl_type))
        return self._uniforms

    def use(self, reads: Resources = _NO_RESOURCES, writes: Resources = _NO_RESOURCES, **uniforms: Any) -> None:
        """Makes the program current, binds `reads` and `writes` by name, and sets scalars, vectors and 4x4 matrices."""
        self.bindings.bind_resources(reads, writes)
        locations = self.finish_linking() if self._uniforms is None else self._uniforms
        GL.glUseProgram(self.name)
        for uniform_name, value in uniforms.items():
            location, gl_type = locations[uniform_name]
            if not gl_type:
                continue
            if gl_type == GL.GL_FLOAT_MAT4:
                GL.glProgramUniformMatrix4fv(self.name, location, value.size // 16, True, value.astype(np.float32))
            elif gl_type in _VECTOR_SETTERS:
                _VECTOR_SETTERS[gl_type](self.name, location, *value)
            else:
                _SCALAR_SETTERS[gl_type](self.name, location, value)

    def dispatch(self, size: Size | Buffer, *, reads: Resources, writes: Resources, **uniforms: Any) -> None:
        """Runs one invocation for each element of `size`, and then a memory barrier.

        If `size` is a buffer, it holds the workgroup counts of an indirect dispatch.
        """
        self.use(reads, writes, **uniforms)
        if isinstance(size, Buffer):
            GL.glBindBuffer(GL.GL_DISPATCH_INDIRECT_BUFFER, size.name)
            GL.glDispatchComputeIndirect(0)
        else:
            GL.glDispatchCompute(-(-size.width // WORKGROUP_SIZE.width), -(-size.height // WORKGROUP_SIZE.height), 1)
        GL.glMemoryBarrier(_COMPUTE_BARRIER_BITS)


def compute_linear_dispatch_size(count: int) -> Size:
    """Returns a dispatch size of at least `count` invocations that is one workgroup wide."""
    return Size(WORKGROUP_SIZE.width, -(-count // WORKGROUP_SIZE.width))


def finish_next_program(wait: bool) -> bool:
    """Finishes this thread's oldest unlinked program, if it is built or `wait` is set. False if there is none."""
    thread = threading.current_thread()
    program = next((program for program, owner in list(_unlinked_programs.items()) if owner is thread), None)
    if program and (wait or program.is_build_complete()):
        program.finish_linking()
    return program is not None


def finish_all_programs() -> None:
    while finish_next_program(wait=True):
        pass
