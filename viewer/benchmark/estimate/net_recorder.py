"""A backend that is scheduled like CUDA's and has its graphs, but runs on the CPU and records each stage's work."""

import math
from collections.abc import Callable, Sequence

import onnx
import onnxruntime as ort

from viewer.benchmark.estimate.cost_model import PassWork
from viewer.inference.backends.base import Backend, Variant
from viewer.inference.backends.cpu import CpuBackend
from viewer.inference.partition import count_multiply_adds, get_tensor_shapes

_VALUE_BYTES = 4


def count_stage_work(model: onnx.ModelProto) -> PassWork:
    """Each node reads its inputs and writes its output in float32, except a Relu that is fused into a convolution."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = get_tensor_shapes(graph)
    convolution_outputs = {node.output[0] for node in graph.node if node.op_type.startswith("Conv")}
    nodes = [node for node in graph.node if not (node.op_type == "Relu" and node.input[0] in convolution_outputs)]
    value_count = sum(math.prod(shapes.get(name, [0])) for node in nodes for name in (*node.input, *node.output))
    multiply_add_count = sum(count_multiply_adds(node, shapes) for node in nodes)
    return PassWork(
        "inference", byte_count=_VALUE_BYTES * value_count, operation_count=multiply_add_count, is_inference=True
    )


def create_recording_backend(add_pass: Callable[[PassWork], None]) -> type[Backend]:
    class RecordingBackend(CpuBackend):
        name = "a simulated GPU"
        uses_gpu = True
        is_synchronous = True

        def use_native_layout(self, stages: Sequence[onnx.ModelProto]) -> bool:
            return False

        def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
            session, _ = super().open_session(model, variant)
            work = count_stage_work(onnx.load_from_string(model))
            run_session = session.run_with_iobinding

            def run_and_record(binding: ort.IOBinding, options: ort.RunOptions) -> None:
                add_pass(work)
                run_session(binding, options)

            session.run_with_iobinding = run_and_record
            return session, False

    return RecordingBackend
