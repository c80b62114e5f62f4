import ctypes

import numpy as np
import pytest
from OpenGL import GL
from OpenGL.raw.GL.VERSION import GL_4_3 as raw

from viewer.gl import program as program_module
from viewer.gl.program import Program
from viewer.gl.uniform_layout import UniformLayout
from viewer.render.batches import VIEW_LAYOUT
from viewer.render.history_layout import HISTORY_LAYOUT
from viewer.render.lighting import LIGHT_LAYOUT

PADDED_LAYOUT = UniformLayout(
    "Padded", a="float", b="vec2", c="bool", d="vec3", e="int", f="vec3", g="mat4x3[2]", h="ivec4", i="float"
)


def query_resource_property(program, interface, name, gl_property):
    index = GL.glGetProgramResourceIndex(program.name, interface, name)
    assert index != GL.GL_INVALID_INDEX, name
    value = (ctypes.c_int * 1)()
    raw.glGetProgramResourceiv(program.name, interface, index, 1, (ctypes.c_uint * 1)(gl_property), 1, None, value)
    return value[0]


@pytest.mark.parametrize(
    "layout", [VIEW_LAYOUT, LIGHT_LAYOUT, HISTORY_LAYOUT, PADDED_LAYOUT], ids=lambda layout: layout.block_name
)
def test_the_dtype_matches_the_drivers_layout(gl, monkeypatch, layout):
    source = f"#include <{layout.block_name}>\nvoid main() {{}}\n"  # every member of a std140 block is active
    monkeypatch.setattr(program_module, "_read_source", lambda name: source if name == "layout.comp" else "")
    with Program("layout.comp", layouts=[layout]) as program:
        program.finish_linking()
        block_bytes = query_resource_property(program, GL.GL_UNIFORM_BLOCK, layout.block_name, GL.GL_BUFFER_DATA_SIZE)
        assert block_bytes <= layout.dtype.itemsize < block_bytes + 16
        for name, (field_dtype, offset) in layout.dtype.fields.items():
            assert query_resource_property(program, GL.GL_UNIFORM, name, GL.GL_OFFSET) == offset, name
            strides = np.zeros((), layout.dtype)[name].strides
            if array_stride := query_resource_property(program, GL.GL_UNIFORM, name, GL.GL_ARRAY_STRIDE):
                assert array_stride == strides[0], name
                assert query_resource_property(program, GL.GL_UNIFORM, name, GL.GL_ARRAY_SIZE) == field_dtype.shape[0]
            if matrix_stride := query_resource_property(program, GL.GL_UNIFORM, name, GL.GL_MATRIX_STRIDE):
                assert matrix_stride == strides[-2], name
                assert query_resource_property(program, GL.GL_UNIFORM, name, GL.GL_IS_ROW_MAJOR), name


@pytest.mark.parametrize("glsl_type", ["float[4]", "vec2[2]", "vec3[4]"])
def test_an_array_whose_elements_need_padding_is_rejected(glsl_type):
    with pytest.raises(ValueError, match="values is"):
        UniformLayout("Block", values=glsl_type)
