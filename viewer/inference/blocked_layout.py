"""Rewrites a net so that it stays in ONNX Runtime's blocked CPU layout, NCHWc, from its input to its output.

An NCHWc tensor is declared as NCHW, and stored as (channel block, row, column, channel in block). ONNX Runtime's own
optimiser converts to it and back around every pixel shuffle and stage boundary, and does not use it at all for weights
that are graph inputs.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference

from viewer.inference.graph import (
    find_producer,
    get_attributes,
    get_exclusive_weights,
    redeclare_channels_last,
    replace_values,
)
from viewer.inference.partition import Shapes, get_tensor_shapes

_DOMAIN = "com.microsoft.nchwc"
_PROBE_CHANNEL_COUNT = 64
_CONVERTIBLE_OPERATORS = {"Conv", "Relu", "Add", "DepthToSpace"}
_CONV_ATTRIBUTES = {"kernel_shape", "pads", "strides"}


@cache
def get_channel_block_size() -> int:
    """Returns the channels per block on this CPU: 16 with AVX-512, else 8; or 0 if it has no NCHWc kernels."""
    source, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("ReorderInput", ["x"], ["y"], domain=_DOMAIN)], "probe", [source], [result]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_DOMAIN, 1)]
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    column_indices = np.tile(np.arange(2, dtype=np.float32), (1, _PROBE_CHANNEL_COUNT, 1, 1))
    try:
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
        (blocked,) = ort.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, {"x": column_indices})
    except Exception:  # ONNX Runtime's errors share no base class
        return 0
    return int(blocked.argmax())  # the second column starts after one block


def use_blocked_layout(stages: Sequence[ModelProto]) -> bool:
    """Converts the `stages` of a net of fixed size, whose input and output then are NHWC.

    Returns False, and changes nothing, unless every node can be converted.
    """
    block_size = get_channel_block_size()
    if block_size < 2 or any(
        node.op_type not in _CONVERTIBLE_OPERATORS for stage in stages for node in stage.graph.node
    ):
        return False
    shapes: Shapes = {}
    for stage in stages:
        shapes |= get_tensor_shapes(shape_inference.infer_shapes(stage).graph)
    net_input = stages[0].graph.input[0]
    net_output = stages[-1].graph.output[0]
    input_consumers = [node for stage in stages for node in stage.graph.node if net_input.name in node.input]
    if [node.op_type for node in input_consumers] != ["Conv"] or not all(
        _is_convertible(stage, node, shapes, block_size) for stage in stages for node in stage.graph.node
    ):
        return False
    for stage in stages:
        _convert_stage(stage, shapes, block_size, net_input.name)
    channel_count = shapes[net_output.name][1]
    reorder_output = helper.make_node(
        "ReorderOutput",
        [net_output.name],
        [f"{net_output.name}/NHWC"],
        domain=_DOMAIN,
        channels=channel_count,
        channels_last=1,
    )
    stages[-1].graph.node.append(reorder_output)
    redeclare_channels_last(net_input)
    redeclare_channels_last(net_output)
    return True


def _is_convertible(stage: ModelProto, node: NodeProto, shapes: Shapes, block_size: int) -> bool:
    image_names = [*node.output, *(node.input[:1] if node.op_type == "Conv" else node.input)]
    image_shapes = [shapes.get(name, []) for name in image_names]
    if any(tensor.name in image_names for tensor in stage.graph.initializer) or not all(
        len(shape) == 4 and all(shape) and shape[0] == 1 and shape[1] % block_size == 0 for shape in image_shapes
    ):
        return False
    if node.op_type == "Conv":
        has_kernel_and_bias = len(get_exclusive_weights(stage.graph, node)) == 2
        return has_kernel_and_bias and get_attributes(node).keys() <= _CONV_ATTRIBUTES
    if node.op_type == "DepthToSpace":
        return get_attributes(node).get("mode") == b"CRD" and _find_private_convolution(stage, node) is not None
    return all(shape == image_shapes[0] for shape in image_shapes)  # no broadcasting


def _count_uses(stage: ModelProto) -> Counter[str]:
    graph = stage.graph
    return Counter([*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)])


def _find_private_convolution(stage: ModelProto, node: NodeProto) -> NodeProto | None:
    """Returns the convolution whose result, after any Relu, only `node` reads."""
    producer = find_producer(stage.graph, node.input[0])
    if producer is None or _count_uses(stage)[node.input[0]] > 1:
        return None
    if producer.op_type == "Relu":
        return _find_private_convolution(stage, producer)
    return producer if producer.op_type == "Conv" else None


def _convert_stage(stage: ModelProto, shapes: Shapes, block_size: int, net_input_name: str) -> None:
    graph = stage.graph
    for node in graph.node:
        if node.op_type == "DepthToSpace":
            convolution = _find_private_convolution(stage, node)
            assert convolution
            # Sub-pixel-major order keeps each block of channels together through the shuffle.
            order = np.arange(shapes[node.input[0]][1]).reshape(shapes[node.output[0]][1], -1).T.ravel()
            for tensor in get_exclusive_weights(graph, convolution):
                replace_values(tensor, numpy_helper.to_array(tensor)[order])
    use_counts = _count_uses(stage)
    nodes: list[NodeProto] = []
    for node in graph.node:
        if node.op_type == "DepthToSpace":
            nodes += _build_pixel_shuffle(node, shapes[node.input[0]], block_size)
        elif node.op_type == "Conv":
            kernel = get_exclusive_weights(graph, node)[0]
            convolution = helper.make_node("Conv", node.input, node.output, domain=_DOMAIN, **get_attributes(node))
            if node.input[0] == net_input_name:
                nodes += _read_channels_last(convolution, kernel, shapes[net_input_name], block_size)
            _block_kernel(kernel, block_size)
            nodes.append(convolution)
        elif not _fuse_into_convolution(node, nodes, use_counts):
            nodes.append(helper.make_node(node.op_type, node.input, node.output))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    stage.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


def _block_kernel(kernel: TensorProto, block_size: int) -> None:
    """Stores it as (output block, input block, row, column, input in block, output in block), with its shape kept."""
    values = numpy_helper.to_array(kernel)
    blocks = values.reshape(len(values) // block_size, block_size, -1, block_size, *values.shape[2:])
    replace_values(kernel, blocks.transpose(0, 2, 4, 5, 3, 1).reshape(values.shape))


def _fuse_into_convolution(node: NodeProto, earlier_nodes: list[NodeProto], use_counts: Counter[str]) -> bool:
    """Fuses an Add or a Relu into the last of `earlier_nodes`, if that is a convolution that only `node` reads."""
    if not earlier_nodes:
        return False
    convolution = earlier_nodes[-1]
    name = convolution.output[0]
    is_private = convolution.op_type == "Conv" and name in node.input and use_counts[name] == 1
    if not is_private or "activation" in get_attributes(convolution):
        return False
    if node.op_type == "Relu":
        convolution.attribute.append(helper.make_attribute("activation", "Relu"))
    elif len(convolution.input) == 3:
        convolution.input.extend(addend for addend in node.input if addend != name)
    else:
        return False
    convolution.output[0] = node.output[0]
    return True


def _read_channels_last(
    convolution: NodeProto, kernel: TensorProto, shape: list[int], block_size: int
) -> list[NodeProto]:
    """Makes `convolution` read an NHWC tensor without a copy. Returns the nodes that must precede it.

    That tensor is an NCHWc one with a single block of channels, in which each pixel spans several columns.
    """
    _, channel_count, height, width = shape
    column_count = channel_count // block_size
    values = numpy_helper.to_array(kernel)
    blocks = values.reshape(len(values), column_count, block_size, *values.shape[2:]).transpose(0, 2, 3, 4, 1)
    replace_values(kernel, blocks.reshape(*blocks.shape[:3], -1))
    attributes = {"strides": [1, 1], "pads": [0] * 4} | get_attributes(convolution)
    del convolution.attribute[:]
    for name in ("strides", "pads"):  # each lists the vertical value, then the horizontal one
        widened = np.reshape(attributes[name], (-1, 2)) * [1, column_count]
        convolution.attribute.append(helper.make_attribute(name, widened.ravel().tolist()))
    name = convolution.input[0]
    return _build_reshape(f"{name}/NHWC", name, [1, block_size, height, width * column_count])


def _build_pixel_shuffle(node: NodeProto, shape: list[int], block_size: int) -> list[NodeProto]:
    _, channel_count, height, width = shape
    factor = get_attributes(node)["blocksize"]
    output_channel_count = channel_count // factor**2
    name = node.output[0]
    split_shape = [factor, factor, output_channel_count // block_size, height, width, block_size]
    return [
        *_build_reshape(node.input[0], f"{name}/split", split_shape),
        helper.make_node("Transpose", [f"{name}/split"], [f"{name}/shuffled"], perm=[2, 3, 0, 4, 1, 5]),
        *_build_reshape(f"{name}/shuffled", name, [1, output_channel_count, factor * height, factor * width]),
    ]


def _build_reshape(source_name: str, result_name: str, shape: list[int]) -> list[NodeProto]:
    """The shape is a node, since a net in training has all its initializers turned into inputs."""
    shape_name = f"{result_name}/shape"
    return [
        helper.make_node("Constant", [], [shape_name], value=numpy_helper.from_array(np.array(shape, np.int64))),
        helper.make_node("Reshape", [source_name, shape_name], [result_name]),
    ]
