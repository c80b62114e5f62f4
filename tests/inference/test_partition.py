"""A partitioned net gives the same output as the whole net."""

import math
from itertools import pairwise

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from tests.inference.test_models import create_node
from tests.tiny_nets import run_reference, write_net
from viewer.core.geometry import Size
from viewer.inference import graph, partition
from viewer.inference.backends.base import Variant
from viewer.inference.backends.cpu import CpuBackend
from viewer.inference.model import Net
from viewer.inference.session import NetSession
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY, read_style
from viewer.inference.tensor_layout import TensorLayout

SIZE = Size(48, 32)
FLOAT32_VARIANTS = [Variant(), Variant(channels_last=True)]
FLOAT16_VARIANTS = [Variant(half=True), Variant(half=True, channels_last=True)]


@pytest.fixture
def backend(gl):
    with CpuBackend() as cpu_backend:
        yield cpu_backend


@pytest.fixture
def small_stages(monkeypatch):
    """Gives about one stage per `create_conv` node."""
    monkeypatch.setattr(partition, "STAGE_MACS_PER_PIXEL", 140)


def create_conv(source, target):
    return create_node("Conv", f"{source} w", target, pads=[1] * 4)


def write_conv_net(path, nodes, **weights):
    kernel = np.random.default_rng(0).dirichlet(np.full(27, 0.2), 3).reshape(3, 3, 3, 3)  # preserves the range
    return write_net(path, nodes, {"w": kernel.astype(np.float32), "half": np.float32(0.5)} | weights)


def verify_stages(backend, path, variant):
    """Runs two images one stage at a time, and compares them with the file's output. Returns the stage count."""
    with NetSession(backend, Net(read_style(path), onnx.load(path), bgr=False), SIZE, variant) as session:
        source = session.input_format.create_test_pattern()
        target = np.empty(session.output_format.layout.get_shape(SIZE), session.output_format.layout.dtype)
        for seed in range(2):
            source[:] = np.random.default_rng(seed).integers(0, 256, source.shape)
            for index in range(session.stage_count):
                session.run_stages(range(index, index + 1), [source.ctypes.data, target.ctypes.data])
            error = np.abs(
                255 * session.output_format.decode_image(target)
                - run_reference(path, 255 * session.input_format.decode_image(source))
            )
            assert error.mean() < 0.5 if variant.half else error.max() < 0.05
        return session.stage_count


@pytest.mark.parametrize("variant", FLOAT32_VARIANTS + FLOAT16_VARIANTS, ids=str)
@pytest.mark.parametrize(("name", "counts"), [("ink", [3]), ("stereo-0", range(8, partition.MAX_STAGES + 1))])
def test_a_shipped_net_gives_the_same_output_in_stages(backend, name, counts, variant):
    assert verify_stages(backend, next(SHIPPED_MODELS_DIRECTORY.rglob(f"{name}.onnx")), variant) in counts


def create_conv_chain(*names):
    return [create_conv(source, target) for source, target in pairwise(names)]


def create_mean_nodes(first, second, target):
    return [
        create_node("Add", f"{first} {second}", f"twice_{target}"),
        create_node("Mul", f"twice_{target} half", target),
    ]


def create_branch_graph(name):
    result = helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4)
    return helper.make_graph([create_node("Identity", "a", name)], name, [], [result])


# (nodes, extra weights, expected stage count)
TOPOLOGIES = {
    "a skip from the input": ([*create_conv_chain("in", "a", "b", "c"), *create_mean_nodes("in", "c", "out")], {}, 3),
    "a skip over stages": ([*create_conv_chain("in", "a", "b", "c", "d"), *create_mean_nodes("a", "d", "out")], {}, 4),
    "two branches": (
        [*create_conv_chain("in", "a", "b"), *create_conv_chain("in", "c", "d"), *create_mean_nodes("b", "d", "out")],
        {},
        4,
    ),
    "a head that is not used": (create_conv_chain("in", "a", "out", "c", "d", "e"), {}, 2),
    "computed padding": (
        [
            create_node("Transpose", "margins", "transposed"),
            create_node("Reshape", "transposed flat", "pads"),
            create_node("Pad", "in pads", "padded", mode="reflect"),
            create_node("Conv", "padded w", "a"),
            *create_conv_chain("a", "b", "out"),
        ],
        {"margins": np.int64([[0, 0], [0, 0], [1, 1], [1, 1]]), "flat": np.int64([-1])},
        3,
    ),
    "a scalar that crosses every boundary": (
        [
            create_node("ReduceMin", "in", "minimum", keepdims=0),
            *create_conv_chain("in", "a", "b", "c"),
            create_node("Add", "c minimum"),
        ],
        {},
        1,
    ),
    "a condition": (
        [
            *create_conv_chain("in", "a", "b", "c"),
            create_node(
                "If", "condition", "d", then_branch=create_branch_graph("then"), else_branch=create_branch_graph("else")
            ),
            *create_mean_nodes("c", "d", "out"),
        ],
        {"condition": np.bool_(True)},
        1,
    ),
    "one convolution": (create_conv_chain("in", "out"), {}, 1),
}


@pytest.mark.parametrize("variant", FLOAT32_VARIANTS, ids=str)
@pytest.mark.parametrize(("nodes", "weights", "expected_stage_count"), TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_each_topology_gives_the_same_output_in_stages(
    backend, small_stages, tmp_path, nodes, weights, expected_stage_count, variant
):
    assert (
        verify_stages(backend, write_conv_net(tmp_path / "net.onnx", nodes, **weights), variant) == expected_stage_count
    )


def test_random_topologies_give_the_same_output_in_stages(backend, small_stages, tmp_path):
    counts = set()

    @given(
        st.lists(st.tuples(st.integers(1, 2), st.integers(0, 9)), min_size=2, max_size=9),
        st.sampled_from(FLOAT32_VARIANTS + FLOAT16_VARIANTS),
    )
    def check_topology(layers, variant):
        """Each layer reads a recent value, and some take the mean with any earlier one."""
        nodes = []
        names = ["in"]
        for index, (source_offset, skip_index) in enumerate(layers):
            source = names[max(len(names) - source_offset, 0)]
            if skip_index < len(names):
                nodes += create_mean_nodes(source, names[skip_index], f"mean{index}")
                source = f"mean{index}"
            names.append("out" if index == len(layers) - 1 else f"conv{index}")
            nodes.append(create_conv(source, names[-1]))
        counts.add(verify_stages(backend, write_conv_net(tmp_path / "net.onnx", nodes), variant))

    check_topology()
    assert len(counts) > 3


def count_macs(model):
    inferred_graph = onnx.shape_inference.infer_shapes(model).graph
    kernels = {tensor.name: tensor.dims for tensor in inferred_graph.initializer}
    shapes = {
        value.name: value.type.tensor_type.shape.dim for value in (*inferred_graph.value_info, *inferred_graph.output)
    }
    return sum(
        math.prod(kernels[node.input[1]]) * math.prod(side.dim_value for side in shapes[node.output[0]][2:])
        for node in inferred_graph.node
        if node.op_type == "Conv"
    )


@pytest.mark.parametrize(("name", "max_imbalance"), [("ink", 1.35), ("stereo-0", 1.6)])
def test_stages_repeat_no_work_and_are_balanced(name, max_imbalance):
    model = onnx.load(next(SHIPPED_MODELS_DIRECTORY.rglob(f"{name}.onnx")))
    size = Size(1024, 1024)
    graph.set_io_shapes(model, *[TensorLayout().get_shape(size)] * 2)
    stage_macs = [count_macs(stage) for stage in partition.partition_graph(model, math.prod(size))]
    assert sum(stage_macs) == count_macs(model)
    assert len(stage_macs) > 2 and max(stage_macs) < max_imbalance * np.mean(stage_macs)
