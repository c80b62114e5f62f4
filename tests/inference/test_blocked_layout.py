import copy

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from tests.tiny_nets import write_pixel_shuffle_net
from viewer.core.geometry import Size
from viewer.inference import blocked_layout, graph
from viewer.inference.model import load_net
from viewer.inference.partition import partition_graph
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY, read_style

SIZE = Size(48, 32)

pytestmark = pytest.mark.skipif(not blocked_layout.get_channel_block_size(), reason="this CPU has no NCHWc kernels")


def fold_to_fixed_size(model, channel_count):
    assert (graph.fold_space_to_depth(model, SIZE), graph.fold_depth_to_space(model)) == (4, 4)
    graph.set_io_shapes(model, (1, 16 * channel_count, 8, 12), (1, 48, 8, 12))
    return model


def run_stages(stages, source):
    tensors = {stages[0].graph.input[0].name: source}
    for stage in stages:
        session = ort.InferenceSession(stage.SerializeToString(), providers=["CPUExecutionProvider"])
        outputs = session.run(None, {value.name: tensors[value.name] for value in stage.graph.input})
        tensors |= zip([value.name for value in stage.graph.output], outputs, strict=True)
    return outputs[0]


def test_a_recurrent_net_keeps_its_output_and_converts_its_layout_only_at_the_end():
    model = fold_to_fixed_size(load_net(read_style(SHIPPED_MODELS_DIRECTORY / "ink.onnx")).model, 7)
    source = np.random.default_rng(0).uniform(0, 255, (1, 112, 8, 12)).astype(np.float32)
    expected = run_stages([model], source).transpose(0, 2, 3, 1)
    stages = partition_graph(model, SIZE.width * SIZE.height)
    assert len(stages) > 1 and blocked_layout.use_blocked_layout(stages)
    assert run_stages(stages, source.transpose(0, 2, 3, 1).copy()) == pytest.approx(expected, abs=0.01)
    operators = [node.op_type for stage in stages for node in stage.graph.node]
    assert operators.count("ReorderOutput") == 1 and not {"Relu", "DepthToSpace", "ReorderInput"} & set(operators)


@pytest.mark.parametrize("channel_count", [12, 16], ids=["a partial block", "no bias"])
def test_an_unsupported_net_is_unchanged(tmp_path, channel_count):
    model = fold_to_fixed_size(onnx.load(write_pixel_shuffle_net(tmp_path / "net.onnx", channels=channel_count)), 3)
    original = copy.deepcopy(model)
    assert not blocked_layout.use_blocked_layout([model]) and model == original
