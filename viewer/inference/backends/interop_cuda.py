"""Shares GL buffers with CUDA. One stream orders all work, so the host neither copies nor waits."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver

from viewer.core.resource_scope import ResourceScope
from viewer.gl.context import get_gpu_selection_hint
from viewer.gl.objects import Buffer, OutOfVideoMemory
from viewer.inference.backends.interop import BackendUnusable

MIN_DRIVER_CUDA_VERSION = 13000
MIN_COMPUTE_CAPABILITY = (7, 5)


def call_driver(function: Callable[..., tuple], *arguments: Any) -> Any:
    """Calls a driver `function` and checks its status. Returns its result, or a list if there are several."""
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfVideoMemory("CUDA")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise BackendUnusable(f"{function.__name__} returned {status.name}. Update the NVIDIA driver and restart.")
    return results[0] if len(results) == 1 else results


def initialise_driver() -> str:
    """Initialises CUDA and returns a description of the driver."""
    try:
        call_driver(driver.cuInit, 0)
    except (RuntimeError, BackendUnusable) as error:
        raise BackendUnusable(
            "no NVIDIA GPU with a working driver was found. If there is one, install its driver."
        ) from error
    version = call_driver(driver.cuDriverGetVersion)
    version_text = f"CUDA {version // 1000}.{version % 1000 // 10}"
    if version < MIN_DRIVER_CUDA_VERSION:
        raise BackendUnusable(f"the NVIDIA driver supports only {version_text}. Install driver 580 or later.")
    return f"NVIDIA driver with {version_text}"


def get_gl_device() -> tuple[int, str]:
    """Returns the CUDA ordinal and the name of the GPU that runs the current GL context."""
    status, count, devices = driver.cuGLGetDevices(4, driver.CUGLDeviceList.CU_GL_DEVICE_LIST_ALL)
    if status != driver.CUresult.CUDA_SUCCESS or not count:
        raise BackendUnusable(f"OpenGL is not running on the NVIDIA GPU. {get_gpu_selection_hint()}")
    device = int(devices[0])
    attribute = driver.CUdevice_attribute
    name = call_driver(driver.cuDeviceGetName, 128, device).partition(b"\0")[0].decode().strip()
    capability = (
        call_driver(driver.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
        call_driver(driver.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
    )
    if capability < MIN_COMPUTE_CAPABILITY:
        raise BackendUnusable(f"the {name} is older than the GTX 16 series, which CUDA 13 needs. Use --backend webgpu.")
    return device, name


class CudaInterop(ResourceScope):
    def __init__(self, device: int) -> None:
        self.device = ("cuda", device)
        # ONNX Runtime uses the primary context, so addresses mapped in it are valid there.
        self._context = call_driver(driver.cuDevicePrimaryCtxRetain, device)
        self.on_close(driver.cuDevicePrimaryCtxRelease, device)
        call_driver(driver.cuCtxSetCurrent, self._context)
        self.stream = call_driver(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.on_close(driver.cuStreamDestroy, self.stream)
        self.on_close(driver.cuStreamSynchronize, self.stream)
        self._job_done_event = call_driver(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self.on_close(driver.cuEventDestroy, self._job_done_event)
        self._resources: dict[int, Any] = {}

    def get_free_memory_bytes(self) -> int:
        """Any thread may call this, except during graph capture."""
        call_driver(driver.cuCtxSetCurrent, self._context)
        free_bytes, _ = call_driver(driver.cuMemGetInfo)
        return free_bytes

    def allocate_buffer(self, nbytes: int) -> Buffer:
        buffer = Buffer(nbytes, 0)
        resource = self._resources[buffer.name] = call_driver(driver.cuGraphicsGLRegisterBuffer, buffer.name, 0)
        buffer.on_close(driver.cuGraphicsUnregisterResource, resource)
        return buffer

    def start_job(self, buffers: Sequence[Buffer], job: Callable[[list[int]], None]) -> None:
        resources = [self._resources[buffer.name] for buffer in buffers]
        # Each map switches the GPU from GL to CUDA, so all go in one call, which takes the address of an array.
        self._mapped_resources = (ctypes.c_void_p * len(resources))(*map(int, resources))
        call_driver(
            driver.cuGraphicsMapResources, len(resources), ctypes.addressof(self._mapped_resources), self.stream
        )
        try:
            job([int(call_driver(driver.cuGraphicsResourceGetMappedPointer, resource)[0]) for resource in resources])
            call_driver(driver.cuEventRecord, self._job_done_event, self.stream)
        except BaseException:
            self._unmap_resources()
            raise

    def finish_job(self, wait: bool) -> bool:
        if not wait and driver.cuEventQuery(self._job_done_event)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
            return False
        self._unmap_resources()
        return True

    def _unmap_resources(self) -> None:
        call_driver(
            driver.cuGraphicsUnmapResources,
            len(self._mapped_resources),
            ctypes.addressof(self._mapped_resources),
            self.stream,
        )
