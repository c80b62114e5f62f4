"""Assigns binding points to a program's textures, images and buffers, so that passes refer to them by name."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from OpenGL import GL

from viewer.gl.objects import Buffer, BufferTexture, Texture

# By GLSL name: a variable's, or a block's. None is for a resource that this dispatch does not access.
Resources = Mapping[str, Texture | BufferTexture | Buffer | None]

_DECLARATION = re.compile(
    r"^(?:layout\((?P<layout>[^)]*)\) )?"
    r"(?P<declaration>(?P<access>readonly |writeonly )?"
    r"(?:uniform [iu]?(?P<opaque_type>sampler|image)\w+ (?P<variable>\w+);"
    r"|(?P<block_type>uniform|buffer) (?P<block>\w+) \{))",
    re.MULTILINE,
)


class _Binding(NamedTuple):
    unit: int
    is_readable: bool
    is_writable: bool
    bind: Callable[[Any], None]


class ResourceBindings:
    """The binding points of one program. `sources` are its stages' sources, with a `binding` qualifier added to each.

    Units follow the order of declaration and ignore `#if`, so all variants of the same shader files agree.
    """

    def __init__(self, sources: Sequence[str]) -> None:
        self._bindings: dict[str, _Binding] = {}
        self._unit_counts = Counter[str]()
        self.sources = [_DECLARATION.sub(self._add_binding, source) for source in sources]

    def get_unit(self, name: str) -> int:
        return self._bindings[name].unit

    def bind_resources(self, reads: Resources, writes: Resources) -> None:
        """Raises KeyError for a name that is not declared, and ValueError if its declaration forbids that access."""
        for name, resource in reads.items():
            binding = self._bindings[name]
            if not binding.is_readable:
                raise ValueError(f"{name} is in `reads`, but the shader declares it writeonly.")
            if resource is not None:
                binding.bind(resource)
        for name, resource in writes.items():
            binding = self._bindings[name]
            if not binding.is_writable:
                raise ValueError(f"{name} is in `writes`, but the shader can only read it.")
            if resource is not None:
                binding.bind(resource)

    def _add_binding(self, match: re.Match[str]) -> str:
        name = match["variable"] or match["block"]
        if name not in self._bindings:
            resource_type = match["opaque_type"] or match["block_type"]
            self._bindings[name] = _create_binding(
                resource_type, self._unit_counts[resource_type], (match["access"] or "").strip()
            )
            self._unit_counts[resource_type] += 1
        qualifiers = filter(None, [match["layout"], f"binding = {self.get_unit(name)}"])
        return f"layout({', '.join(qualifiers)}) {match['declaration']}"


def _create_binding(resource_type: str, unit: int, access: str) -> _Binding:
    image_access = GL.GL_WRITE_ONLY if access == "writeonly" else GL.GL_READ_WRITE
    bind_functions: dict[str, Callable[[Any], None]] = {
        "sampler": lambda texture: GL.glBindTextureUnit(unit, texture.name),
        "image": lambda texture: GL.glBindImageTexture(
            unit, texture.name, 0, texture.layers > 0, 0, image_access, texture.format
        ),
        "buffer": lambda buffer: GL.glBindBufferBase(GL.GL_SHADER_STORAGE_BUFFER, unit, buffer.name),
        "uniform": lambda buffer: GL.glBindBufferBase(GL.GL_UNIFORM_BUFFER, unit, buffer.name),
    }
    is_writable = resource_type in ("image", "buffer") and access != "readonly"
    return _Binding(unit, access != "writeonly", is_writable, bind_functions[resource_type])
