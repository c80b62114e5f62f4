"""A fake CUDA whose kernels run on the CPU. Unlike the stub libraries it produces images, and can inject faults.

It proves nothing about real hardware.
"""

import ctypes
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
from cuda.bindings import driver
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.gl.objects import Buffer
from viewer.inference import autotune, session
from viewer.inference.backends.base import Variant

SUCCESS = driver.CUresult.CUDA_SUCCESS
CpuSession = ort.InferenceSession
SINGLE_THREAD_OPTIONS = ort.SessionOptions()
SINGLE_THREAD_OPTIONS.intra_op_num_threads = 1
FIXED_RESULTS = {
    "cuInit": (),
    "cuDriverGetVersion": (13000,),
    "cuGLGetDevices": (1, [1, 0, 0, 0]),
    "cuDeviceGetName": (b"Fake\0  ",),
    "cuDeviceGetAttribute": (8,),
    "cuDevicePrimaryCtxRetain": (5,),
    "cuStreamCreate": (77,),
    "cuEventCreate": (9,),
} | dict.fromkeys(("cuDevicePrimaryCtxRelease", "cuCtxSetCurrent", "cuStreamSynchronize", "cuStreamDestroy"), ())
FIXED_RESULTS |= dict.fromkeys(("cuEventRecord", "cuEventDestroy"), ())


class FakeCuda:
    """Mapping copies a GL buffer to host memory. Unmapping copies it back, and overwrites the host memory."""

    def __init__(self, monkeypatch):
        self.buffers = {}
        self.mapped_names = set()
        self.retired_buffers = []
        self.moves_mappings = False
        self.corrupts_float16 = False
        self.falls_back_to_cpu = False
        self.skips_replays = False
        self.before_unmap = lambda buffer: None
        self.fastest_variant = Variant(half=True, channels_last=True)
        self.benchmarked_styles = set()  # by name; the others get their timings without building every variant
        self.timed_variants = []
        self.clock_s = 0.0
        self.free_bytes = 4 << 30
        self._measure_variants = autotune._measure_variants
        for name, results in FIXED_RESULTS.items():
            monkeypatch.setattr(driver, name, lambda *_, results=results: (SUCCESS, *results))
        for name in dir(self):
            if name.startswith("cu"):
                monkeypatch.setattr(driver, name, getattr(self, name))
        monkeypatch.setattr(ort, "InferenceSession", self._create_session)
        monkeypatch.setattr(ort, "preload_dlls", lambda directory: None)
        monkeypatch.setattr(session, "time", SimpleNamespace(perf_counter=self._read_and_reset_clock))
        monkeypatch.setattr(autotune, "BENCHMARK_SIZE", Size(32, 32))
        monkeypatch.setattr(autotune, "_measure_variants", self._get_timings)

    def get_stage_time_s(self, variant):
        if variant == self.fastest_variant:
            return 0.001
        return 0.010 if variant.half else 0.003

    def _get_timings(self, backend, net):
        if net.style.name in self.benchmarked_styles:
            return self._measure_variants(backend, net)
        return {variant: 1000 * self.get_stage_time_s(variant) for variant in backend.variants}, False

    def _read_and_reset_clock(self):
        """Resetting the clock at every read keeps equal durations from differing by rounding."""
        elapsed_s = self.clock_s
        self.clock_s = 0.0
        return elapsed_s

    def _create_session(self, model, options=None, providers=None, **keywords):
        if providers is None or providers == ["CPUExecutionProvider"]:
            return CpuSession(model, options, providers, **keywords)
        return FakeSession(self, model, providers[0][1])

    def cuMemGetInfo(self):
        return SUCCESS, self.free_bytes, 6 << 30

    def cuGraphicsGLRegisterBuffer(self, name, flags):
        size = ctypes.c_int()
        GL.glGetNamedBufferParameteriv(name, GL.GL_BUFFER_SIZE, ctypes.byref(size))
        self.buffers[name] = np.empty(size.value, np.uint8)
        return SUCCESS, name

    def cuGraphicsUnregisterResource(self, name):
        assert name not in self.mapped_names and GL.glIsBuffer(name)
        del self.buffers[name]

    def cuGraphicsMapResources(self, count, address, stream):
        assert not self.mapped_names
        self.mapped_names = set((ctypes.c_void_p * count).from_address(address))
        for name in self.mapped_names:
            if self.moves_mappings:
                self.retired_buffers.append(self.buffers[name])
                self.buffers[name] = self.buffers[name].copy()
            GL.glGetNamedBufferSubData(
                name, 0, len(self.buffers[name]), ctypes.c_void_p(self.buffers[name].ctypes.data)
            )
        return (SUCCESS,)

    def cuGraphicsResourceGetMappedPointer(self, name):
        assert name in self.mapped_names
        return SUCCESS, self.buffers[name].ctypes.data, len(self.buffers[name])

    def cuGraphicsUnmapResources(self, count, address, stream):
        assert set((ctypes.c_void_p * count).from_address(address)) == self.mapped_names
        mapped_names = self.mapped_names
        self.mapped_names = set()
        for name in mapped_names:
            self.before_unmap(self.buffers[name])
            with Buffer(self.buffers[name]) as staging:
                GL.glCopyNamedBufferSubData(staging.name, name, 0, 0, staging.nbytes)
            self.buffers[name][:] = 255
        return (SUCCESS,)


class FakeBinding:
    def __init__(self, inner, is_corrupt):
        self.inner = inner
        self.is_corrupt = is_corrupt
        self.get_outputs = inner.get_outputs
        self.shared_addresses = {}  # by tensor name, in GL's buffers
        self.internal_addresses = {}  # by tensor name, in ONNX Runtime's own memory

    def bind_ortvalue_input(self, name, value):
        self.inner.bind_ortvalue_input(name, value)
        self.internal_addresses[name] = value.data_ptr()

    def bind_input(self, *arguments):
        self._bind_on_cpu(self.inner.bind_input, *arguments)

    def bind_output(self, *arguments):
        self._bind_on_cpu(self.inner.bind_output, *arguments)

    def copy_outputs_to_cpu(self):
        return [result * np.nan if self.is_corrupt else result for result in self.inner.copy_outputs_to_cpu()]

    def _bind_on_cpu(self, bind, name, device, device_id, *tensor_description):
        assert (device, device_id) == ("cuda", 1)
        bind(name, "cpu", 0, *tensor_description)
        if tensor_description:
            self.shared_addresses[name] = tensor_description[-1]


class FakeSession:
    """As with a CUDA graph, a replay is valid only for the addresses that it was captured with."""

    def __init__(self, cuda, model, options):
        self.cuda = cuda
        self.inner = CpuSession(model, SINGLE_THREAD_OPTIONS, ["CPUExecutionProvider"])
        self.graphs = {}
        half = self.inner.get_inputs()[0].type == "tensor(float16)"
        self.variant = Variant(half, *(options[name] == "1" for name in ("prefer_nhwc", "use_tf32", "fuse_conv_bias")))
        self.is_warm = False

    def get_providers(self):
        if self.cuda.falls_back_to_cpu:
            return ["CPUExecutionProvider"]
        return ["CUDAExecutionProvider", "CPUExecutionProvider"]

    def run(self, names, feed, options):
        return self.inner.run(names, feed)

    def io_binding(self):
        return FakeBinding(self.inner.io_binding(), self.cuda.corrupts_float16 and self.variant.half)

    def run_with_iobinding(self, binding, options):
        if self.is_warm and options.get_run_config_entry("disable_synchronize_execution_providers") == "0":
            self.cuda.timed_variants.append(self.variant)
            self.cuda.clock_s += self.cuda.get_stage_time_s(self.variant)
            return
        self.is_warm = True
        graph_id = options.get_run_config_entry("gpu_graph_id")
        if graph_id in self.graphs and self.cuda.skips_replays:
            return
        for address in binding.shared_addresses.values():
            buffers = (self.cuda.buffers[name] for name in self.cuda.mapped_names)
            assert any(address - buffer.ctypes.data in range(0, len(buffer), 256) for buffer in buffers)
        self.inner.run_with_iobinding(binding.inner)
        if graph_id != "-1":
            output_addresses = [value.data_ptr() for value in binding.get_outputs()]
            addresses = binding.shared_addresses | binding.internal_addresses, output_addresses
            assert self.graphs.setdefault(graph_id, addresses) == addresses
