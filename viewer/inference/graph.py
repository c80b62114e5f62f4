"""Value-preserving rewrites of a net's ONNX graph. Each modifies its model in place."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from viewer.core.geometry import Size

TO_CHANNELS_LAST = (0, 2, 3, 1)
TO_CHANNELS_FIRST = (0, 3, 1, 2)
_BLOCK_SIZES = (2, 4, 8)
MEMORY_INPUT = "memory"


def set_io_shapes(model: ModelProto, input_shape: Sequence[int | str], output_shape: Sequence[int | str]) -> None:
    """Sets the input and output shapes, and discards the intermediate shapes inferred from the old ones."""
    graph = model.graph
    for value, shape in ((graph.input[0], input_shape), (graph.output[0], output_shape)):
        value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
    del graph.value_info[:]


def merge_memory_input(model: ModelProto) -> bool:
    """If the net begins by concatenating its image and its `memory` input, makes the result its only input.

    Returns whether the model was changed.
    """
    graph = model.graph
    image_name = graph.input[0].name
    nodes = [*_find_consumers(graph, image_name), *_find_consumers(graph, MEMORY_INPUT)]
    if MEMORY_INPUT not in [value.name for value in graph.input[1:]]:
        return False
    op_types = [node.op_type for node in nodes]
    if op_types != ["Shape", "Concat", "Expand"] or nodes[1].input != [image_name, *nodes[2].output]:
        return False
    graph.input[0].name = nodes[1].output[0]
    for node in nodes:
        graph.node.remove(node)
    for values in (graph.input, graph.initializer):
        for index in [index for index, value in enumerate(values) if value.name == MEMORY_INPUT]:
            del values[index]
    return True


def prepend_node(model: ModelProto, operator: str, new_type: int = 0, **attributes: Any) -> None:
    """Inserts a node between the graph's input and its consumers. A non-zero `new_type` retypes the input."""
    value = model.graph.input[0]
    boundary_name = f"{value.name}/before {operator}"
    model.graph.node.insert(0, helper.make_node(operator, [boundary_name], [value.name], boundary_name, **attributes))
    value.name = boundary_name
    value.type.tensor_type.elem_type = new_type or value.type.tensor_type.elem_type


def append_node(model: ModelProto, operator: str, new_type: int = 0, input_count: int = 1, **attributes: Any) -> None:
    """Appends a node that takes the graph's output `input_count` times. A non-zero `new_type` retypes the output."""
    value = model.graph.output[0]
    boundary_name = f"{value.name}/after {operator}"
    model.graph.node.append(
        helper.make_node(operator, [value.name] * input_count, [boundary_name], boundary_name, **attributes)
    )
    value.name = boundary_name
    value.type.tensor_type.elem_type = new_type or value.type.tensor_type.elem_type


def use_channels_last(model: ModelProto, names: Collection[str]) -> None:
    """Converts the graph's inputs and outputs that are in `names` to NHWC, and appends "/NHWC" to their names.

    A provider that prefers NHWC cancels these transposes against its own.
    """
    graph = model.graph
    for value in graph.input:
        if value.name in names:
            node = helper.make_node("Transpose", [f"{value.name}/NHWC"], [value.name], perm=TO_CHANNELS_FIRST)
            graph.node.insert(0, node)
            redeclare_channels_last(value)
    for value in graph.output:
        if value.name in names:
            node = helper.make_node("Transpose", [value.name], [f"{value.name}/NHWC"], perm=TO_CHANNELS_LAST)
            graph.node.append(node)
            redeclare_channels_last(value)


def redeclare_channels_last(value: ValueInfoProto) -> None:
    tensor_type = value.type.tensor_type
    shape = [tensor_type.shape.dim[axis].dim_value or None for axis in TO_CHANNELS_LAST]
    value.CopyFrom(helper.make_tensor_value_info(f"{value.name}/NHWC", tensor_type.elem_type, shape))


def fold_space_to_depth(model: ModelProto, size: Size) -> int:
    """Rewrites a leading strided convolution as an unstrided one over blocks of pixels.

    Returns the block size, or 1 if `model` is unchanged. Three channels underuse a GPU's matrix units; the 48 of a
    4x4 block use them well.
    """
    graph = model.graph
    consumers = _find_consumers(graph, graph.input[0].name)
    weights = get_exclusive_weights(graph, consumers[0]) if len(consumers) == 1 else None
    if not weights:
        return 1
    conv = consumers[0]
    kernel = numpy_helper.to_array(weights[0])
    attributes = get_attributes(conv)
    kernel_size = kernel.shape[2]
    block_size = attributes.get("strides", [1])[0]
    pad = attributes.get("pads", [0])[0]
    supported: dict[str, Any] = {
        "strides": [block_size] * 2,
        "pads": [pad] * 4,
        "kernel_shape": [kernel_size] * 2,
        "dilations": [1, 1],
        "group": 1,
        "auto_pad": b"NOTSET",
    }
    if (
        block_size not in _BLOCK_SIZES
        or kernel.shape[3] != kernel_size
        or any(supported[key] != attributes[key] for key in attributes)
    ):
        return 1
    if size.width % block_size or size.height % block_size:
        return 1
    # Padding becomes `block_pad` whole blocks on each side. Zeros in the kernel keep every output in position.
    extra_outputs = (2 * pad - kernel_size) // block_size + 1
    block_pad = max(-(-pad // block_size), -(-(kernel_size - pad) // block_size) + extra_outputs - 1)
    block_kernel_size = 2 * block_pad + 1 - extra_outputs
    leading_zeros = block_pad * block_size - pad
    padded_kernel = np.pad(
        kernel, [(0, 0), (0, 0), *[(leading_zeros, block_kernel_size * block_size - kernel_size - leading_zeros)] * 2]
    )
    block_kernel = padded_kernel.reshape(
        *kernel.shape[:2], block_kernel_size, block_size, block_kernel_size, block_size
    ).transpose(0, 3, 5, 1, 2, 4)
    replace_values(weights[0], block_kernel.reshape(len(kernel), -1, block_kernel_size, block_kernel_size))
    del conv.attribute[:]
    conv.attribute.extend(
        [helper.make_attribute("pads", [block_pad] * 4), helper.make_attribute("kernel_shape", [block_kernel_size] * 2)]
    )
    return block_size


def fold_depth_to_space(model: ModelProto) -> int:
    """Removes a final DepthToSpace, which the unscale pass performs at no cost. Returns its block size, or 1."""
    graph = model.graph
    last_node = find_producer(graph, graph.output[0].name)
    if (
        last_node is None
        or last_node.op_type != "DepthToSpace"
        or get_attributes(last_node)["blocksize"] not in _BLOCK_SIZES
    ):
        return 1
    block_size = get_attributes(last_node)["blocksize"]
    if (
        get_attributes(last_node).get("mode") == b"CRD"
    ):  # channel-major: reorder the outputs of the convolution that feeds it
        conv = find_producer(graph, last_node.input[0])
        weights = conv and len(_find_consumers(graph, last_node.input[0])) == 1 and get_exclusive_weights(graph, conv)
        if not conv or not weights or get_attributes(conv).get("group", 1) != 1:
            return 1
        order = np.arange(3 * block_size**2).reshape(3, -1).T.ravel()
        for tensor in weights:
            replace_values(tensor, numpy_helper.to_array(tensor)[order])
    graph.output[0].name = last_node.input[0]
    graph.node.remove(last_node)
    return block_size


def get_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _find_consumers(graph: GraphProto, name: str) -> list[NodeProto]:
    return [node for node in graph.node if name in node.input]


def find_producer(graph: GraphProto, name: str) -> NodeProto | None:
    return next((node for node in graph.node if name in node.output), None)


def get_exclusive_weights(graph: GraphProto, node: NodeProto) -> list[TensorProto]:
    """Returns a convolution's kernel and bias if they are initializers that no other node uses; otherwise []."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    names = node.input[1:]
    is_exclusive = node.op_type == "Conv" and all(
        name in initializers and len(_find_consumers(graph, name)) == 1 for name in names
    )
    return [initializers[name] for name in names] if is_exclusive else []


def replace_values(tensor: TensorProto, values: NDArray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(np.ascontiguousarray(values), tensor.name))
