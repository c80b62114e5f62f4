"""The ONNX Runtime sessions that run one net at one size on one backend."""

import copy
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import ModelProto

from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.inference import graph
from viewer.inference.backends.base import Backend, Variant, create_run_options
from viewer.inference.model import Net
from viewer.inference.tensor_layout import TensorFormat, TensorLayout
from viewer.inference.weights import Weights, convert_initializers_to_inputs, pack_weights

log = logging.getLogger(__name__)

Palette = tuple[Sequence[float], Sequence[float]]  # a style's darkest and lightest colours, sRGB-encoded
_MAX_TIMED_RUNS = 6
_TIMING_BUDGET_S = 0.3


class _CapturedGraph(NamedTuple):
    addresses: Sequence[int]  # the only ones for which a replay is valid
    replay_options: ort.RunOptions


class _Stage:
    def __init__(self, backend: Backend, model: ModelProto, variant: Variant) -> None:
        if variant.half:
            from onnxruntime.transformers.float16 import convert_float_to_float16

            model = convert_float_to_float16(model)
        self.input_names = [value.name for value in model.graph.input]
        self.output_names = [value.name for value in model.graph.output]
        self.session, self.needs_graph_capture = backend.open_session(model.SerializeToString(), variant)
        self.binding = self.session.io_binding()
        self.graph: _CapturedGraph | None = None

    def run_session(self, options: ort.RunOptions) -> None:
        self.session.run_with_iobinding(self.binding, options)


class NetSession(ResourceScope):
    def __init__(self, backend: Backend, net: Net, size: Size, variant: Variant) -> None:
        """Builds the stages and warms them up on the test pattern. The result is kept in `warmup_output`."""
        self.net = net
        self.size = size
        self.variant = variant
        self._backend = backend
        self.weights: Weights | None = None  # set if the weights can change; they are then at a third address
        self.pending_weights: list[Weights] = []  # one for each of the next results
        models = self._build_stage_models()
        self._stages = [_Stage(backend, model, variant) for model in models]
        self._io_names = self._stages[0].input_names[0], self._stages[-1].output_names[0]
        self._uncaptured_options = create_run_options(synchronise=not backend.is_synchronous)
        self._addresses: Sequence[int] = ()
        self.used_graph_replay = False  # whether the last run replayed a CUDA graph
        self.warmup_output = self.output_format.decode_image(self._warm_up())
        colours = self.warmup_output.reshape(-1, 3)[::101, :: -1 if self.output_format.bgr else 1]
        colours = np.nan_to_num(colours[np.argsort(colours.sum(1))])
        deciles = np.array_split(colours, 10)
        dark = 0.6 * deciles[0].mean(0)  # both are pushed outwards, for contrast
        light = 0.5 + 0.5 * deciles[-1].mean(0)
        self.palette: Palette = dark.tolist(), light.tolist()

    def _build_stage_models(self) -> list[ModelProto]:
        variant = self.variant
        model, self.input_format, self.output_format = self._copy_with_folded_shuffles(self.net)
        if variant.half and self.input_format.size.width % 2:
            raise ValueError(f"float16 needs an even width, not {self.input_format.size.width}")
        models = self._backend.partition_model(model, math.prod(self.input_format.size))
        has_native_layout = self._use_native_layout(models)
        if self.net.style.is_training:
            self.weights = self.pack_weights_for(self.net)
            for stage_model in models:
                convert_initializers_to_inputs(stage_model)
        if variant.half or variant.channels_last:  # the shaders pack float16 only in NHWC
            io_names = {model.graph.input[0].name, model.graph.output[0].name}
            intermediate_names = (
                {value.name for stage_model in models for value in stage_model.graph.output}
                if variant.channels_last
                else set()
            )
            for stage_model in models:
                graph.use_channels_last(stage_model, io_names | intermediate_names)
        if variant.half or variant.channels_last or has_native_layout:
            self.input_format, self.output_format = (
                replace(tensor_format, layout=replace(tensor_format.layout, half=variant.half, channels_last=True))
                for tensor_format in (self.input_format, self.output_format)
            )
        return models

    def _copy_with_folded_shuffles(self, net: Net) -> tuple[ModelProto, TensorFormat, TensorFormat]:
        """Returns a fixed-size copy of the model after `Backend.fold_pixel_shuffles`, and its tensor formats."""
        model = copy.deepcopy(net.model)
        source, result = net.get_tensor_formats(self.size)
        input_block_size, output_block_size = self._backend.fold_pixel_shuffles(model, source.size)
        source = replace(source, layout=replace(source.layout, block_size=input_block_size))
        result = replace(result, layout=TensorLayout(block_size=output_block_size))
        graph.set_io_shapes(model, source.layout.get_shape(source.size), result.layout.get_shape(result.size))
        return model, source, result

    def _use_native_layout(self, models: Sequence[ModelProto]) -> bool:
        """A variant that names its own precision or layout keeps it."""
        return not (self.variant.half or self.variant.channels_last) and self._backend.use_native_layout(models)

    def pack_weights_for(self, net: Net) -> Weights:
        """Packs the weights of `net`, a newer version of this session's, in its layout. Runs on the worker."""
        model, _, _ = self._copy_with_folded_shuffles(net)
        self._use_native_layout([model])
        return pack_weights(model, np.float16 if self.variant.half else np.float32)

    def _warm_up(self) -> NDArray:
        """Runs every stage once and returns the output. This allocates the intermediate tensors, which never move."""
        self._tensors = {self._io_names[0]: ort.OrtValue.ortvalue_from_numpy(self.input_format.create_test_pattern())}
        if self.weights:
            for name, values in self.weights.tensors.items():
                self._tensors[name] = ort.OrtValue.ortvalue_from_numpy(values)
        for stage in self._stages:
            self._bind_inputs(stage)
            for name in stage.output_names:
                stage.binding.bind_output(name, *self._backend.interop.device)
            self._backend.wait_for_frame()
            stage.run_session(create_run_options())
            self._tensors |= zip(stage.output_names, stage.binding.get_outputs(), strict=True)
        return stage.binding.copy_outputs_to_cpu()[0]

    def close(self) -> None:
        """Frees the net's memory now. Dropping the last reference does too."""
        self._tensors.clear()
        self._stages.clear()

    @property
    def stage_count(self) -> int:
        return len(self._stages)

    @property
    def needs_graph_capture(self) -> bool:
        return any(stage.needs_graph_capture for stage in self._stages)

    def measure_time_ms(self) -> float:
        """Times one on-device inference. Sums each stage's minimum time, since rendering shares the GPU."""
        min_times_s = [math.inf] * len(self._stages)
        options = create_run_options()
        total_time_s = 0.0
        for _ in range(_MAX_TIMED_RUNS):
            for index, stage in enumerate(self._stages):
                self._backend.wait_for_frame()
                start_s = time.perf_counter()
                stage.run_session(options)
                elapsed_s = time.perf_counter() - start_s
                total_time_s += elapsed_s
                min_times_s[index] = min(min_times_s[index], elapsed_s)
            if total_time_s > _TIMING_BUDGET_S:
                break
        return 1000 * sum(min_times_s)

    def run_stages(self, stages: range, addresses: Sequence[int]) -> None:
        """Runs `stages`. `addresses` are those of the input tensor, the output tensor and, if any, the weights."""
        self._bind_addresses(addresses)
        for stage in self._stages[stages.start : stages.stop]:
            # A CUDA graph is tied to its addresses. If a mapping has moved, the stage runs without the graph.
            options = self._uncaptured_options
            if stage.graph and stage.graph.addresses == addresses:
                options = stage.graph.replay_options
            else:
                self._bind_inputs(stage)
            stage.run_session(options)
            self.used_graph_replay = options is not self._uncaptured_options

    def capture_next_graph(self, addresses: Sequence[int]) -> None:
        """Captures the next stage's CUDA graph for `addresses`. No other thread may be using CUDA."""
        self._bind_addresses(addresses)
        stage = next(stage for stage in self._stages if stage.needs_graph_capture)
        options = create_run_options(graph_id=1, synchronise=False)
        stage.needs_graph_capture = False
        try:
            self._bind_inputs(stage)
            stage.run_session(options)
            stage.graph = _CapturedGraph(addresses, options)
        except Exception as error:
            log.debug("No CUDA graph for %s: %s", self.net.style.name, error)

    def _bind_addresses(self, addresses: Sequence[int]) -> None:
        if addresses != self._addresses:
            self._addresses = addresses
            device = self._backend.interop.device
            source, target = (
                (name, *device, tensor_format.layout.dtype, tensor_format.layout.get_shape(tensor_format.size), address)
                for name, tensor_format, address in zip(
                    self._io_names, (self.input_format, self.output_format), addresses[:2], strict=True
                )
            )
            self._stages[-1].binding.bind_output(*target)
            self._shared_bindings: dict[str, tuple] = {self._io_names[0]: source}
            if weights := self.weights:
                for name, tensor in weights.tensors.items():
                    self._shared_bindings[name] = (
                        name,
                        *device,
                        tensor.dtype,
                        tensor.shape,
                        addresses[2] + weights.get_offset_bytes(name),
                    )
            for name in (*self._io_names, *self._shared_bindings):
                self._tensors.pop(name, None)

    def _bind_inputs(self, stage: _Stage) -> None:
        """Required before every run except a replay: an input on another device is copied only when it is bound."""
        for name in stage.input_names:
            if name in self._tensors:
                stage.binding.bind_ortvalue_input(name, self._tensors[name])
            else:
                stage.binding.bind_input(*self._shared_bindings[name])
