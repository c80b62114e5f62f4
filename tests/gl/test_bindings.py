import numpy as np
import pytest
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.gl import program as program_module
from viewer.gl.bindings import ResourceBindings
from viewer.gl.objects import Buffer, Texture
from viewer.gl.program import Program
from viewer.gl.uniform_layout import UniformLayout

SUM_LAYOUT = UniformLayout("Sum", offset="float")
SUM_SHADER = """
#include <Sum>
uniform sampler2D unused_texture;
uniform sampler2D input_texture;
layout(std430) readonly buffer Inputs { float inputs[]; };
layout(std430) buffer Outputs { float outputs[]; };
layout(r32f) writeonly uniform image2DArray output_image;

void main() {
    if (gl_LocalInvocationIndex > 0u) return;
    outputs[0] = offset + inputs[0] + texelFetch(input_texture, ivec2(0), 0).r;
    imageStore(output_image, ivec3(0, 0, 1), vec4(-outputs[0]));
}
"""


def test_each_resource_type_is_numbered_in_order_of_declaration():
    bindings = ResourceBindings([SUM_SHADER])
    expected_units = {"unused_texture": 0, "input_texture": 1, "Inputs": 0, "Outputs": 1, "output_image": 0}
    assert {name: bindings.get_unit(name) for name in expected_units} == expected_units


def test_a_resource_that_two_stages_declare_has_one_unit():
    stages = ["uniform sampler2D first;\nuniform isampler2D second;", "uniform isampler2D second;"]
    assert ResourceBindings(stages).sources[1] == "layout(binding = 1) uniform isampler2D second;"


def test_units_are_independent_of_preprocessor_conditions():
    bindings = ResourceBindings(["#if 0\nuniform sampler2D first;\n#endif\nuniform sampler2D second;"])
    assert bindings.get_unit("second") == 1


@pytest.mark.parametrize(
    ("reads", "writes", "error_type", "message"),
    [
        ({"misspelt": None}, {}, KeyError, "misspelt"),
        ({}, {"misspelt": None}, KeyError, "misspelt"),
        ({"output_image": None}, {}, ValueError, "output_image is in `reads`"),
        ({}, {"Inputs": None}, ValueError, "Inputs is in `writes`"),
        ({}, {"input_texture": None}, ValueError, "input_texture is in `writes`"),
    ],
)
def test_an_undeclared_name_or_forbidden_access_is_an_error(reads, writes, error_type, message):
    with pytest.raises(error_type, match=message):
        ResourceBindings([SUM_SHADER]).bind_resources(reads, writes)


def test_a_dispatch_accesses_every_resource_type_by_name(gl, monkeypatch):
    monkeypatch.setattr(program_module, "_read_source", lambda name: SUM_SHADER if name == "sum.comp" else "")
    size = Size(1, 1)
    with (
        Program("sum.comp", layouts=[SUM_LAYOUT]) as program,
        Buffer(np.array([(1,)], SUM_LAYOUT.dtype)) as block,
        Buffer(np.float32([20])) as inputs,
        Buffer(4) as outputs,
        Texture(size, GL.GL_R32F) as input_texture,
        Texture(size, GL.GL_R32F, layers=2) as output_image,
    ):
        input_texture.write_pixels(np.float32([[[300]]]))
        program.dispatch(
            size,
            reads={"Sum": block, "Inputs": inputs, "input_texture": input_texture, "unused_texture": None},
            writes={"Outputs": outputs, "output_image": output_image},
        )
        assert outputs.read_data(np.float32).item() == 321
        assert output_image.read_pixels(layer=1).item() == -321
