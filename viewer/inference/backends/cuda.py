"""Runs nets on an NVIDIA GPU, as replayed CUDA graphs."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache

import onnxruntime as ort

from viewer.gl.video_memory import LOW_VIDEO_MEMORY_BYTES
from viewer.inference.backends.base import Backend, Variant, require_provider
from viewer.inference.backends.cuda_libraries import load_cuda_libraries
from viewer.inference.backends.interop import BufferInterop

log = logging.getLogger(__name__)


class CudaBackend(Backend):
    fix_hint = (
        'Install the CUDA libraries with `pip install ".[cuda]"` in the StyleVR directory, then run stylevr-doctor.'
    )
    variants: Sequence[Variant] = tuple(
        Variant(half, channels_last, tensor_cores)
        for half, tensor_cores in ((False, True), (True, True), (True, False))
        for channels_last in (False, True)
    ) + tuple(Variant(half, channels_last=True, fused=True) for half in (False, True))
    is_synchronous = True
    _PROVIDER = "CUDAExecutionProvider"
    _provider_options: Mapping[str, str] = {
        "cudnn_conv_algo_search": "HEURISTIC",
        "arena_extend_strategy": "kSameAsRequested",
    }

    def _create_interop(self) -> BufferInterop:
        from viewer.inference.backends import interop_cuda

        log.debug(interop_cuda.initialise_driver())
        device, device_name = interop_cuda.get_gl_device()
        self.name = f"CUDA ({device_name})"
        interop = self.own(interop_cuda.CudaInterop(device))
        self._get_free_memory_bytes = interop.get_free_memory_bytes
        interop.allocate_buffer(256).close()  # fails here, not in a frame, if GL and CUDA cannot share memory
        self._options = {"device_id": str(device), "user_compute_stream": str(int(interop.stream))}
        self._options |= self._provider_options
        return interop

    def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
        try:
            return self._create_session(model, variant, use_cuda_graph=True), True
        except Exception as error:
            log.debug("No CUDA graph for this net: %s", error)
        return self._create_session(model, variant, use_cuda_graph=False), False

    def is_low_on_memory(self) -> bool:
        return self._get_free_memory_bytes() < LOW_VIDEO_MEMORY_BYTES

    def _create_session(self, model: bytes, variant: Variant, use_cuda_graph: bool) -> ort.InferenceSession:
        _load_cuda_libraries_once()
        options = ort.SessionOptions()
        if use_cuda_graph:  # a node left on the CPU would not be replayed
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            options.intra_op_num_threads = 1
        flags = {
            "enable_cuda_graph": use_cuda_graph,
            "prefer_nhwc": variant.channels_last,
            "use_tf32": variant.tensor_cores,
        }
        flags["fuse_conv_bias"] = variant.fused
        provider = (self._PROVIDER, self._options | {name: str(int(is_enabled)) for name, is_enabled in flags.items()})
        return require_provider(self._PROVIDER, ort.InferenceSession(model, options, [provider], enable_fallback=0))


_load_cuda_libraries_once = cache(load_cuda_libraries)
