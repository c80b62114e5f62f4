"""Runs nets on any GPU, through ONNX Runtime's WebGPU plugin."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import onnxruntime as ort

from viewer.inference.backends.base import Backend, Variant, require_provider
from viewer.inference.backends.interop import BackendUnusable
from viewer.inference.model import summarise_error
from viewer.windows import get_ascii_path


class WebGpuBackend(Backend):
    """Tensors pass between stages in host memory, so each stage's run is synchronous and can be timed."""

    name = "WebGPU"
    fix_hint = "Update the GPU's driver; on Linux it must support Vulkan."
    variants: Sequence[Variant] = (Variant(channels_last=True), Variant(half=True, channels_last=True))

    def open_session(self, model: bytes, variant: Variant) -> tuple[ort.InferenceSession, bool]:
        provider = _register_webgpu()
        devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
        if not devices:
            raise RuntimeError("it found no GPU.")
        options = ort.SessionOptions()
        options.add_provider_for_devices(devices[:1], {"powerPreference": "high-performance"})
        return require_provider(provider, ort.InferenceSession(model, options, enable_fallback=0)), False


@cache
def _register_webgpu() -> str:
    import onnxruntime_ep_webgpu as plugin

    library = Path(plugin.get_library_path())
    directory = get_ascii_path(str(library.parent))
    try:
        ort.register_execution_provider_library("webgpu", str(Path(directory, library.name)))
    except Exception as error:
        fix_hint = (
            "Delete .venv and install again."
            if directory.isascii()
            else "Move StyleVR to a path with only ASCII characters."
        )
        raise BackendUnusable(
            f"its library does not load from {library.parent}: {summarise_error(error)}\n{fix_hint}"
        ) from error
    return plugin.get_ep_name()
