"""Runs nets on the CPU."""

from collections.abc import Sequence
from functools import cache

import onnxruntime as ort
from onnx import ModelProto

from viewer.inference.backends.base import Backend, Variant
from viewer.inference.blocked_layout import use_blocked_layout


class CpuBackend(Backend):
    name = "the CPU"
    fix_hint = "Reinstall onnxruntime-gpu."
    uses_gpu = False

    def use_native_layout(self, stages: Sequence[ModelProto]) -> bool:
        return use_blocked_layout(stages)

    def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
        options = ort.SessionOptions()
        _register_shared_allocator()
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Spinning threads would take the render thread's core.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"]), False


@cache
def _register_shared_allocator() -> None:
    memory_info = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory_info, ort.OrtArenaCfg({"arena_extend_strategy": 1}))
