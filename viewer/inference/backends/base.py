"""The base class of inference backends: an ONNX Runtime provider, and its buffer interop with OpenGL."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, TensorProto, helper, numpy_helper

from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.context import describe_gl
from viewer.inference import graph
from viewer.inference.backends.interop import BackendUnusable, BufferInterop
from viewer.inference.backends.interop_host import HostInterop
from viewer.inference.model import summarise_error
from viewer.inference.partition import partition_graph

log = logging.getLogger(__name__)

ort.disable_telemetry_events()
ort.set_default_logger_severity(4)  # failures arrive as exceptions, and are reported once
_FRAME_WAIT_TIMEOUT_S = 0.05


@dataclass(frozen=True)
class Variant:
    """The precision, memory layout and cuDNN options with which a net runs."""

    half: bool = False
    channels_last: bool = False
    tensor_cores: bool = True  # cuDNN selects tensor-core engines even on a GTX 16, which has no tensor cores
    fused: bool = False  # each convolution adds its own bias, where cuDNN has an engine for that

    def __str__(self) -> str:
        text = f"{'float16' if self.half else 'float32'} {'NHWC' if self.channels_last else 'NCHW'}"
        if not self.tensor_cores:
            text += " without tensor cores"
        if self.fused:
            text += ", fused"
        return text


class Backend(ResourceScope):
    """Constructed quickly on the render thread. `run_smoke_test` and `open_session` are slow and run on a worker."""

    name: str
    fix_hint: str
    variants: Sequence[Variant] = (Variant(),)  # the first is the reference that the others are compared with
    uses_gpu = True
    is_synchronous = False  # whether a real-time frame waits for the result

    def __init__(self) -> None:
        self.driver_description = describe_gl()
        self.shutdown_requested = threading.Event()  # tells the worker to abandon long jobs
        self.interop = self._create_interop()
        self.is_paced = False
        self.frame_started = threading.Event()

    def _create_interop(self) -> BufferInterop:
        return self.own(HostInterop())

    def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
        """Returns (session, supports_cuda_graph)."""
        raise NotImplementedError

    def fold_pixel_shuffles(self, model: ModelProto, size: Size) -> tuple[int, int]:
        """Moves the pixel shuffles at the ends of `model` into the shaders where that is faster.

        Returns the block size of the input and of the output; 1 where `model` is unchanged.
        """
        return graph.fold_space_to_depth(model, size), graph.fold_depth_to_space(model)

    def use_native_layout(self, stages: Sequence[ModelProto]) -> bool:
        """Rewrites `stages` for the provider's own tensor layout, if it can. Their input and output are then NHWC."""
        return False

    def partition_model(self, model: ModelProto, pixel_count: int) -> list[ModelProto]:
        """Splits `model` into stages that can run in different frames."""
        return partition_graph(model, pixel_count)

    def is_low_on_memory(self) -> bool:
        """Whether the GPU is nearly full. Windows then pages into host memory, where Linux fails an allocation."""
        return False

    def wait_for_frame(self) -> None:
        """Called by the worker before each stage. While `is_paced`, one stage runs per frame, so no frame drops."""
        if self.is_paced and self.uses_gpu:
            self.frame_started.wait(_FRAME_WAIT_TIMEOUT_S)
            self.frame_started.clear()

    def run_smoke_test(self) -> None:
        """Runs one convolution, so that a broken installation is not reported as a fault of a style."""
        source, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 8, 8, 8]) for name in "xy")
        weights = numpy_helper.from_array(np.ones((8, 8, 1, 1), np.float32), "w")
        conv_graph = helper.make_graph(
            [helper.make_node("Conv", ["x", "w"], ["y"])], "check", [source], [result], [weights]
        )
        model = helper.make_model(conv_graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        try:
            session, _ = self.open_session(model.SerializeToString(), self.variants[0])
            session.run(None, {"x": np.ones((1, 8, 8, 8), np.float32)}, create_run_options())
        except BackendUnusable:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise BackendUnusable(f"{summarise_error(error)}\n{self.fix_hint}") from error


def create_run_options(graph_id: int = -1, synchronise: bool = True) -> ort.RunOptions:
    """A `graph_id` of -1 runs without a CUDA graph. Any other is captured on first use and then replayed."""
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    options.add_run_config_entry("disable_synchronize_execution_providers", "0" if synchronise else "1")
    return options


def require_provider(provider: str, session: ort.InferenceSession) -> ort.InferenceSession:
    if provider not in session.get_providers():  # ONNX Runtime silently falls back to the CPU
        raise RuntimeError(f"ONNX Runtime could not start its {provider}.")
    return session
