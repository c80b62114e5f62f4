"""Generates a std140 uniform block's GLSL declaration and its numpy dtype from one list of fields."""

import re

import numpy as np

# GLSL type: numpy type, shape and std140 alignment in bytes. Matrices are row-major, as numpy stores them.
_GLSL_TYPES: dict[str, tuple[str, tuple[int, ...], int]] = {
    "float": ("f4", (), 4),
    "int": ("i4", (), 4),
    "bool": ("i4", (), 4),
    "vec2": ("f4", (2,), 8),
    "vec3": ("f4", (3,), 16),
    "vec4": ("f4", (4,), 16),
    "ivec4": ("i4", (4,), 16),
    "mat4": ("f4", (4, 4), 16),
    "mat4x3": ("f4", (3, 4), 16),
    "mat4x2": ("f4", (2, 4), 16),
}
_VEC4_BYTES = 16


class UniformLayout:
    """`fields` maps each name to a GLSL type, such as "vec3" or "mat4[2]". A shader includes it as `<block_name>`."""

    def __init__(self, block_name: str, **fields: str) -> None:
        self.block_name = block_name
        formats = []
        offsets = []
        end_offset = 0
        for name, declared_type in fields.items():
            element_type, *lengths = re.findall(r"\w+", declared_type)
            scalar_type, shape, alignment = _GLSL_TYPES[element_type]
            if lengths and np.dtype((scalar_type, shape)).itemsize % _VEC4_BYTES:
                raise ValueError(f"{name} is {declared_type}, whose elements std140 would pad to {_VEC4_BYTES} bytes.")
            formats.append(np.dtype((scalar_type, (*map(int, lengths), *shape))))
            offsets.append(end_offset + -end_offset % alignment)
            end_offset = offsets[-1] + formats[-1].itemsize
        item_size = end_offset + -end_offset % _VEC4_BYTES
        self.dtype = np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": item_size})
        members = " ".join(f"{declared_type} {name};" for name, declared_type in fields.items())
        self.glsl = f"layout(std140, row_major) uniform {block_name} {{ {members} }};"
