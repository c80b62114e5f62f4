"""The backends of the original method: each runs a net unchanged, in float32, with ONNX Runtime's default options."""

from collections.abc import Mapping, Sequence

import onnxruntime as ort
from onnx import ModelProto

from viewer.core.geometry import Size
from viewer.inference.backends.base import Backend, Variant
from viewer.inference.backends.cpu import CpuBackend
from viewer.inference.backends.cuda import CudaBackend
from viewer.inference.backends.webgpu import WebGpuBackend


class UnoptimisedGraph(Backend):
    variants: Sequence[Variant] = (Variant(),)

    def fold_pixel_shuffles(self, model: ModelProto, size: Size) -> tuple[int, int]:
        return 1, 1

    def use_native_layout(self, stages: Sequence[ModelProto]) -> bool:
        return False

    def partition_model(self, model: ModelProto, pixel_count: int) -> list[ModelProto]:
        return [model]


class _CpuBaseline(UnoptimisedGraph, CpuBackend):
    def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
        return ort.InferenceSession(model, providers=["CPUExecutionProvider"]), False


class _WebGpuBaseline(UnoptimisedGraph, WebGpuBackend):
    pass


class _CudaBaseline(UnoptimisedGraph, CudaBackend):
    _provider_options: Mapping[str, str] = {}

    def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
        return self._create_session(model, variant, use_cuda_graph=False), False


BASELINE_BACKENDS: dict[str, type[Backend]] = {"cuda": _CudaBaseline, "webgpu": _WebGpuBaseline, "cpu": _CpuBaseline}
