"""The backends by the name that --backend takes."""

from viewer.inference.backends.base import Backend
from viewer.inference.backends.cpu import CpuBackend
from viewer.inference.backends.cuda import CudaBackend
from viewer.inference.backends.webgpu import WebGpuBackend

# In the order that `auto` tries them.
BACKENDS: dict[str, type[Backend]] = {"cuda": CudaBackend, "webgpu": WebGpuBackend, "cpu": CpuBackend}
