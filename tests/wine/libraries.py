"""Runs in Windows' Python: loads each GPU library as the viewer does, and prints those that fail. Needs no GPU."""

import ctypes
from contextlib import suppress

import onnxruntime as ort

from viewer.inference.backends.cuda_libraries import WHEEL_DIRECTORY, load_cuda_libraries
from viewer.inference.backends.webgpu import _register_webgpu
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY

kernel32 = ctypes.WinDLL("kernel32")
kernel32.LoadLibraryW.restype = kernel32.GetModuleHandleW.restype = ctypes.c_void_p

load_cuda_libraries()
nvidia_names = [path.name for path in WHEEL_DIRECTORY.rglob("*.dll")]
# By file name alone, as cuDNN loads its sublibraries.
failed_names = [name for name in nvidia_names if not kernel32.LoadLibraryW(name)]

with suppress(Exception):  # creating a session loads the provider, and then fails because there is no GPU
    ort.InferenceSession(SHIPPED_MODELS_DIRECTORY / "ink.onnx", providers=["CUDAExecutionProvider"], enable_fallback=0)
_register_webgpu()
provider_names = [f"onnxruntime_providers_{name}.dll" for name in ("shared", "cuda", "webgpu")]
failed_names += [name for name in provider_names if not kernel32.GetModuleHandleW(name)]
print(len(nvidia_names), "NVIDIA libraries; failed:", failed_names)
