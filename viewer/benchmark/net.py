"""Times one inference on one CPU thread: each style as the viewer runs it, and the original method's net."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime as ort

from viewer.benchmark.baseline import UnoptimisedGraph
from viewer.benchmark.report import Row
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.inference.backends.base import Backend, Variant
from viewer.inference.backends.cpu import CpuBackend
from viewer.inference.model import load_net
from viewer.inference.session import NetSession
from viewer.inference.style_files import Style


class _SingleThreadBackend(CpuBackend):
    def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"]), False


class _SingleThreadBaseline(UnoptimisedGraph, _SingleThreadBackend):
    pass


def measure_nets(styles: Sequence[Style], baseline: Style, size: Size, run_count: int) -> list[Row]:
    """The nets run in turn, so that a change in the machine's load affects all of them. Needs a current GL context."""
    with ResourceScope() as scope:
        backend = scope.own(_SingleThreadBackend())
        timers = [_create_timer(scope.own(_SingleThreadBaseline()), baseline, size, scope)]
        timers += [_create_timer(backend, style, size, scope) for style in styles]
        times_ms = np.median([[measure_ms() for measure_ms in timers] for _ in range(run_count)], axis=0)
    return [
        {"net": style.name, "size": str(size), "CPU ms": time_ms, "speed-up": times_ms[0] / time_ms}
        for style, time_ms in zip([baseline, *styles], times_ms, strict=True)
    ]


def _create_timer(backend: Backend, style: Style, size: Size, scope: ResourceScope) -> Callable[[], float]:
    session = scope.own(NetSession(backend, load_net(style), size, Variant()))
    output_format = session.output_format
    tensors = [
        session.input_format.create_test_pattern(),
        np.empty(output_format.layout.get_shape(output_format.size), np.float32),
    ]
    if session.weights:
        tensors.append(session.weights.packed)

    def measure_ms() -> float:
        start_s = time.thread_time()
        session.run_stages(range(session.stage_count), [tensor.ctypes.data for tensor in tensors])
        return 1000 * (time.thread_time() - start_s)

    return measure_ms
