"""A lower bound on each stage's time: its memory traffic divided by the bandwidth of a buffer copy."""

import math

import numpy as np
from onnx import shape_inference
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.gl.objects import Buffer
from viewer.gl.timers import Timer
from viewer.inference import graph
from viewer.inference.session import NetSession

_COPY_BYTES = 256 << 20  # several times any cache
# Bytes per pixel.
_COLOUR_BYTES = 4
_DEPTH_ID_BYTES = 8
_OCCLUDER_BYTES = 8


def measure_copy_bandwidth(timer: Timer) -> float:
    """Returns bytes read plus bytes written per second."""
    times_ms = []
    with timer, Buffer(np.ones(_COPY_BYTES, np.uint8), 0) as source, Buffer(_COPY_BYTES, 0) as target:
        for _ in range(5):
            timer.begin_frame()
            GL.glCopyNamedBufferSubData(source.name, target.name, 0, 0, _COPY_BYTES)
            timer.end_stage("copy")
            GL.glFinish()
            times_ms += [stages["copy"] for stages in timer.poll_stage_times()]
    return 2 * _COPY_BYTES / (min(times_ms) / 1000)


def estimate_stage_bytes(session: NetSession, eye_size: Size, jobs_per_frame: float) -> dict[str, float]:
    """Returns each stage's bytes per frame, if each input is read once and each output is written once."""
    eye_pixels = math.prod(eye_size)
    net_pixels = math.prod(session.size)
    value_bytes = np.dtype(session.input_format.layout.dtype).itemsize
    bytes_per_job = {
        "canvas": net_pixels * (_COLOUR_BYTES + _DEPTH_ID_BYTES),
        "recall": net_pixels * (2 * _COLOUR_BYTES + _DEPTH_ID_BYTES + _OCCLUDER_BYTES)
        if session.net.is_recurrent
        else 0,
        "scale": net_pixels * (_COLOUR_BYTES + _DEPTH_ID_BYTES + session.net.input_layout.channels * value_bytes),
        "net": _count_convolution_values(session) * value_bytes,
        "unscale": net_pixels * (3 * value_bytes + _COLOUR_BYTES),
        "merge": net_pixels * (4 * _COLOUR_BYTES + _DEPTH_ID_BYTES + 2 * _OCCLUDER_BYTES),
    }
    bytes_per_eye = {
        "fade": net_pixels * 3 * _COLOUR_BYTES,
        "eyes": eye_pixels * (_COLOUR_BYTES + _DEPTH_ID_BYTES) + net_pixels * (_COLOUR_BYTES + _OCCLUDER_BYTES),
    }
    job_bytes = {stage: jobs_per_frame * byte_count for stage, byte_count in bytes_per_job.items()}
    return job_bytes | {stage: 2 * byte_count for stage, byte_count in bytes_per_eye.items()}


def _count_convolution_values(session: NetSession) -> int:
    """Counts the elements that convolutions read and write, as if every other operator were fused into them."""
    model = type(session.net.model)()
    model.CopyFrom(session.net.model)
    graph.set_io_shapes(
        model,
        *(
            tensor_format.layout.get_shape(tensor_format.size)
            for tensor_format in session.net.get_tensor_formats(session.size)
        ),
    )
    inferred_graph = shape_inference.infer_shapes(model).graph
    element_counts = {
        tensor.name: math.prod(dimension.dim_value for dimension in tensor.type.tensor_type.shape.dim)
        for tensor in (*inferred_graph.input, *inferred_graph.value_info, *inferred_graph.output)
    }
    convolutions = [node for node in inferred_graph.node if node.op_type.startswith("Conv")]
    return sum(element_counts.get(node.input[0], 0) + element_counts.get(node.output[0], 0) for node in convolutions)
