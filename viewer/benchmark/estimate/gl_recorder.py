"""Intercepts the GL calls that do work on the GPU, and records what each one does."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from OpenGL import GL

from viewer.benchmark.estimate import gl_state
from viewer.benchmark.estimate.cost_model import OVERDRAW, PassWork
from viewer.benchmark.estimate.glsl_counters import (
    BUCKET_COUNT,
    COUNTER_BINDING,
    FIRST_ACCESS_INDEX,
    INVOCATIONS_INDEX,
    MAX_COUNTER_COUNT,
    OPERATIONS_INDEX,
    Access,
    ResourceKind,
    instrument_shader,
)
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer
from viewer.gl.program_cache import ProgramCacheEntry

_DRAW_FUNCTION = re.compile(r"gl(Multi)?Draw(Arrays|Elements|RangeElements)\w*")
_NO_COUNTS = np.zeros((BUCKET_COUNT, MAX_COUNTER_COUNT), np.uint32)


@dataclass
class _ShaderRun:
    """The counts of one dispatch, or of the consecutive draws of a render pass."""

    work: PassWork  # its bytes are those of the attachments
    pixel_count: int = 0  # set if it draws meshes
    # By resource and direction: the bytes accessed, and the limit that caching puts on their transfer.
    traffic: dict[object, tuple[float, float]] = field(default_factory=dict)

    def compute_work(self) -> PassWork:
        """A mesh pass is scaled to the assumed overdraw, since counting disables the early depth test."""
        factor = OVERDRAW * self.pixel_count / self.work.invocation_count if self.pixel_count else 1.0
        byte_count = sum(min(factor * accessed, limit) for accessed, limit in self.traffic.values())
        return self.work.scale_by(factor) + PassWork("", byte_count=byte_count)


class GlRecorder(ResourceScope):
    """While it is open, every new program counts its work. It must outlive them."""

    def __init__(self) -> None:
        self.is_recording = False
        self._passes: list[PassWork] = []
        self._render_pass: _ShaderRun | None = None
        self._accesses_by_shader: dict[int, list[Access]] = {}
        self._counters = self.own(Buffer(_NO_COUNTS))
        GL.glBindBufferBase(GL.GL_SHADER_STORAGE_BUFFER, COUNTER_BINDING, self._counters.name)
        for name in ("load_program", "store_program"):  # the cache must hold only uninstrumented programs
            self.own(patch.object(ProgramCacheEntry, name, lambda *_: False))
        self.own(patch.object(GL, "glShaderSource", partial(self._set_shader_source, GL.glShaderSource)))
        recorders: dict[str, Callable[..., None]] = {
            name: partial(self._record_draw, "Elements" in name) for name in dir(GL) if _DRAW_FUNCTION.fullmatch(name)
        }
        recorders |= dict.fromkeys(("glDispatchCompute", "glDispatchComputeIndirect"), self._record_dispatch)
        recorders |= {name: partial(self._record_transfer, name, count) for name, count in _TRANSFER_BYTES.items()}
        for name, record in recorders.items():
            self.own(patch.object(GL, name, partial(self._intercept_call, getattr(GL, name), record)))

    def add_pass(self, work: PassWork) -> None:
        self._end_render_pass()
        if self.is_recording:
            self._passes.append(work)

    def take_passes(self) -> list[PassWork]:
        """Returns the passes since the last call."""
        self._end_render_pass()
        passes = self._passes
        self._passes = []
        return passes

    def _set_shader_source(self, set_source: Callable[[int, str], None], shader: int, source: str) -> None:
        shader_type = GL.glGetShaderiv(shader, GL.GL_SHADER_TYPE)
        self._accesses_by_shader.pop(shader, None)  # GL reuses names
        if shader_type != GL.GL_VERTEX_SHADER:
            source, self._accesses_by_shader[shader] = instrument_shader(source, shader_type == GL.GL_FRAGMENT_SHADER)
        set_source(shader, source)

    def _intercept_call(self, function: Callable[..., None], record: Callable[..., None], *arguments: Any) -> None:
        if self.is_recording:
            self._counters.write_data(_NO_COUNTS)
        function(*arguments)
        if self.is_recording:
            record(*arguments)

    def _record_transfer(self, name: str, count_bytes: Callable[..., float], *arguments: Any) -> None:
        self.add_pass(PassWork(name, byte_count=count_bytes(*arguments)))

    def _record_dispatch(self, *_: Any) -> None:
        run = _ShaderRun(PassWork(_get_program_label()))
        self._add_counts(run, attachment_bytes=0.0)
        self.add_pass(run.compute_work())

    def _record_draw(self, draws_meshes: bool, *_: Any) -> None:
        run = self._render_pass = self._render_pass or _ShaderRun(PassWork(_get_program_label()))
        access_count = 2 if GL.glIsEnabled(GL.GL_BLEND) else 1  # blending also reads the attachments
        self._add_counts(run, access_count * gl_state.get_attachment_pixel_bytes())
        if draws_meshes and run.work.invocation_count:
            run.pixel_count = gl_state.get_drawn_pixel_count()

    def _end_render_pass(self) -> None:
        if self._render_pass:
            self._passes.append(self._render_pass.compute_work())
        self._render_pass = None

    def _add_counts(self, run: _ShaderRun, attachment_bytes: float) -> None:
        """Adds the counts of the current program's last call to `run`."""
        counts = self._counters.read_data(np.uint32).reshape(_NO_COUNTS.shape).sum(0, dtype=np.int64).tolist()
        shaders = GL.glGetAttachedShaders(GL.glGetInteger(GL.GL_CURRENT_PROGRAM))
        accesses = [access for shader in shaders for access in self._accesses_by_shader.get(shader, ())]
        fetch_count = 0
        for access, count in zip(accesses, counts[FIRST_ACCESS_INDEX:], strict=False):
            if not count:
                continue
            name, element_bytes, limit_bytes = _get_bound_resource(access)
            key = access.kind is ResourceKind.BUFFER, name, access.is_write
            run.traffic[key] = run.traffic.get(key, (0, 0))[0] + count * element_bytes, limit_bytes
            if access.kind is not ResourceKind.BUFFER and not access.is_write:
                fetch_count += count
        invocation_count = counts[INVOCATIONS_INDEX]
        run.work += PassWork(
            "", invocation_count, invocation_count * attachment_bytes, fetch_count, counts[OPERATIONS_INDEX]
        )


def _get_program_label() -> str:
    """Returns the file name of the current program's last stage."""
    label, length = GL.glGetObjectLabel(GL.GL_PROGRAM, GL.glGetInteger(GL.GL_CURRENT_PROGRAM), 256)
    return bytes(label)[:length].decode().split()[-1]


def _get_bound_resource(access: Access) -> tuple[int, float, float]:
    """Returns the GL name, the bytes of one access and the working set's bytes."""
    if access.kind is ResourceKind.BUFFER:
        buffer = gl_state.get_indexed_binding(GL.GL_SHADER_STORAGE_BUFFER_BINDING, access.unit)
        return buffer, access.element_bytes, gl_state.get_buffer_bytes(buffer) if buffer else 0
    if access.kind is ResourceKind.IMAGE:
        texture = gl_state.get_indexed_binding(GL.GL_IMAGE_BINDING_NAME, access.unit)
    else:
        texture = gl_state.get_sampler_texture(access.unit, access.dimensions)
    if not texture:
        return 0, 0, 0
    info = gl_state.get_texture_info(texture)
    return texture, info.texel_bytes, info.working_set_bytes


def _count_image_copy_bytes(source: int, *arguments: int) -> float:
    width, height, depth = arguments[-3:]
    return 2 * gl_state.get_texture_info(source).pixel_bytes * width * height * depth


def _count_blit_bytes(source: int, destination: int, *arguments: int) -> float:
    """Assumes RGBA8 on both sides."""
    corners = arguments[:4], arguments[4:8]
    return sum(4 * abs((right - left) * (top - bottom)) for left, bottom, right, top in corners)


_TRANSFER_BYTES: dict[str, Callable[..., float]] = {
    "glClearBufferfv": lambda *_: 0.0,  # a fast clear writes only compression metadata
    "glClearTexImage": lambda texture, *_: gl_state.get_texture_info(texture).working_set_bytes,
    "glGenerateTextureMipmap": lambda texture, *_: 5 / 3 * gl_state.get_texture_info(texture).working_set_bytes,
    "glCopyImageSubData": _count_image_copy_bytes,
    "glCopyNamedBufferSubData": lambda *arguments: 2 * arguments[-1],
    "glBlitNamedFramebuffer": _count_blit_bytes,
}
