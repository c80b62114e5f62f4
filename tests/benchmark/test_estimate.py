import json

import numpy as np
import pytest
from OpenGL import GL

from tests.tiny_nets import write_recurrent_net
from tests.viewing import write_boxes
from viewer.benchmark.estimate.cost_model import OVERDRAW, SAMPLE_COMPRESSION, PassWork
from viewer.benchmark.estimate.gl_recorder import GlRecorder
from viewer.cli.bench import main
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl import program
from viewer.gl.objects import Texture

SHADER = """
uniform sampler2D source;
layout(r32f) writeonly uniform image2D result;
const float GAIN = 2.0 * 1.5;
#define TAP(x) texelFetch(image, ivec2(x, 0), 0)
vec4 read_twice(sampler2D image) { return TAP(0) + TAP(1); }  // 4 operations
void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    vec3 colour = texelFetch(source, pixel, 0).rgb * GAIN + 0.5;  // 3 multiply-adds
    if (pixel.x < 4)  // 1
        colour.r -= dot(read_twice(source), vec4(1.0));  // 4 + 1
    imageStore(result, pixel, vec4(mat3(1.0) * colour, 0.0));  // 9
}
"""


def test_a_dispatch_is_counted_along_its_branches_and_keeps_its_result(gl, monkeypatch):
    monkeypatch.setattr(program, "_read_source", lambda name: SHADER if name == "counted.comp" else "")
    size = Size(16, 8)
    with GlRecorder() as recorder, ResourceScope() as scope:
        source = scope.own(Texture(size, GL.GL_RGBA8))
        source.write_pixels(np.full((8, 16, 4), 255))
        result = scope.own(Texture(size, GL.GL_R32F))
        recorder.is_recording = True
        scope.own(program.Program("counted.comp")).dispatch(size, reads={"source": source}, writes={"result": result})
        assert result.read_pixels()[0, 3:5, 0].tolist() == [-4.5, 3.5]
        assert recorder.take_passes() == [PassWork("counted.comp", 128, 128 * 8, 128 + 32 * 2, 128 * 13 + 32 * 9)]


def test_a_shader_takes_its_longest_time_and_a_net_the_sum():
    counts = {"byte_count": 0.7 * 288e6, "operation_count": 0.7 * 2.7e9}
    assert PassWork("", **counts).estimate_time_ms() == pytest.approx(1.4)
    assert PassWork("", **counts, fetch_count=2 * 0.7 * 170e6).estimate_time_ms() == pytest.approx(2)
    assert PassWork("", **counts, is_inference=True).estimate_time_ms() == pytest.approx(3)


def test_the_estimate_lists_the_passes_of_real_frames(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("viewer.benchmark.estimate.frames._MIN_REPORTED_MS", 0.0)
    options = [*write_boxes(tmp_path / "room.glb"), "--style", write_recurrent_net(tmp_path / "net.onnx")]
    assert main(["estimate", "--json", "--eye-size", "32x32", *map(str, options)]) == 0
    tables = json.loads(capsys.readouterr().out)
    rows = {row["pass"]: row for row in tables["passes"]}
    eye_megapixels = 2 * 32 * 32 / 1e6
    assert rows["present: submit.frag"]["MB"] == pytest.approx(20 * eye_megapixels)
    assert rows["eyes: scene.frag"]["MB"] == pytest.approx(32 * SAMPLE_COMPRESSION * OVERDRAW * eye_megapixels)
    assert rows["net: inference"]["M operations"] > 0
    assert [row["frame"] for row in tables["frames"]] == ["steady", "after a snap turn", "fast turn"]
