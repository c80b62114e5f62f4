"""Partitions a net into stages of similar cost, so that one inference can be spread over several frames."""

import logging
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, shape_inference
from onnx.utils import Extractor

log = logging.getLogger(__name__)

STAGE_MACS_PER_PIXEL = 1700  # multiply-accumulates; this gives a shipped net three stages
MAX_STAGES = 12
_MACS_PER_VALUE = 20  # on a consumer GPU, writing a value and reading it back costs about this many MACs
_STAGE_START_OPERATORS = ("Conv", "ConvTranspose", "Pad", "Resize", "Upsample")

Shapes = dict[str, list[int]]


def partition_graph(model: ModelProto, pixel_count: int) -> list[ModelProto]:
    """Returns models to run in order. Each takes its inputs, by name, from the net's input and earlier outputs.

    `model` must have a fixed size. It stays in one piece if there is no boundary that only image tensors cross.
    """
    subgraph_types = AttributeProto.GRAPH, AttributeProto.GRAPHS
    if any(attribute.type in subgraph_types for node in model.graph.node for attribute in node.attribute):
        return [model]  # a subgraph captures outer values without listing them as inputs
    try:
        return _split_stages(_infer_shapes(model), pixel_count) or [model]
    except Exception as error:  # ONNX's tools reject some nets that ONNX Runtime runs
        log.debug("The net is not partitioned: %s", error)
        return [model]


def _infer_shapes(model: ModelProto) -> ModelProto:
    """Returns `model` with inferred shapes, and without the nodes that its output does not depend on."""
    pruned = Extractor(model).extract_model([model.graph.input[0].name], [model.graph.output[0].name])
    inferred = shape_inference.infer_shapes(pruned, data_prop=True)
    image_names = {
        value.name for value in (*inferred.graph.value_info, *inferred.graph.output) if _is_image_tensor(value)
    }
    if all(node.output[0] in image_names for node in inferred.graph.node if node.op_type == "Conv"):
        return inferred
    # PyTorch exports padding as a computation, which hides all later shapes until it is folded into a constant.
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as directory:
        folded_path = Path(directory, "folded.onnx")
        options.optimized_model_filepath = str(folded_path)
        ort.InferenceSession(pruned.SerializeToString(), options, ["CPUExecutionProvider"])
        return shape_inference.infer_shapes(onnx.load(folded_path), data_prop=True)


def _split_stages(model: ModelProto, pixel_count: int) -> list[ModelProto]:
    """`model` must have inferred shapes. Returns [] if it is too cheap to split, or has no valid boundary."""
    graph = model.graph
    nodes = graph.node
    values = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    shapes = get_tensor_shapes(graph)
    producer_indices = {graph.input[0].name: -1}
    last_use_indices = {graph.output[0].name: len(nodes)}
    for index, node in enumerate(nodes):
        last_use_indices |= {name: max(index, last_use_indices.get(name, 0)) for name in node.input}
        if not producer_indices.keys().isdisjoint(node.input):
            producer_indices |= dict.fromkeys(node.output, index)

    def list_live_values(boundary: int) -> list[str]:
        return [name for name, index in producer_indices.items() if index < boundary <= last_use_indices.get(name, -1)]

    cost_before = np.cumsum([0, *(_estimate_cost(node, shapes) for node in nodes)])
    stage_count = min(round(cost_before[-1] / pixel_count / STAGE_MACS_PER_PIXEL), MAX_STAGES)
    candidates = [
        index
        for index, node in enumerate(nodes)
        if index and node.op_type in _STAGE_START_OPERATORS and nodes[index - 1].op_type != "Pad" and cost_before[index]
        if all(_is_image_tensor(values.get(name)) for name in list_live_values(index))
    ]
    if stage_count < 2 or not candidates:
        return []
    target_costs = [cost_before[-1] * stage_index / stage_count for stage_index in range(1, stage_count)]
    boundaries = sorted({min(candidates, key=lambda index: abs(cost_before[index] - cost)) for cost in target_costs})
    extractor = Extractor(model)
    stages = []
    for start, stop in zip([0, *boundaries], [*boundaries, len(nodes)], strict=True):
        used_names = {name for node in nodes[start:stop] for name in node.input}
        inputs = [name for name in list_live_values(start) if name in used_names]
        outputs = [name for name in list_live_values(stop) if producer_indices[name] >= start]
        stages.append(extractor.extract_model(inputs, outputs))
    return stages


def _get_shape(value: ValueInfoProto) -> list[int]:
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]


def _is_image_tensor(value: ValueInfoProto | None) -> bool:
    shape = _get_shape(value) if value else []
    return bool(value and value.type.tensor_type.elem_type == TensorProto.FLOAT and len(shape) == 4 and all(shape))


def get_tensor_shapes(graph: GraphProto) -> Shapes:
    """Returns the shapes that `graph` declares, by name. An unknown dimension is 0."""
    shapes = {value.name: _get_shape(value) for value in (*graph.input, *graph.value_info, *graph.output)}
    return shapes | {tensor.name: list(tensor.dims) for tensor in graph.initializer}


def count_multiply_adds(node: NodeProto, shapes: Shapes) -> int:
    """Returns 0 for any node but a convolution."""
    if node.op_type not in ("Conv", "ConvTranspose"):
        return 0
    position_count = math.prod(shapes.get(node.output[0] if node.op_type == "Conv" else node.input[0], [0]))
    return position_count * math.prod(shapes.get(node.input[1], [0, 0])[1:])


def _estimate_cost(node: NodeProto, shapes: Shapes) -> int:
    return count_multiply_adds(node, shapes) + math.prod(shapes.get(node.output[0], [0])) * _MACS_PER_VALUE
