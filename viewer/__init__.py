"""StyleVR: stylizes a VR scene with a neural style net, in real time, in both eyes."""

import os
import sys
import time
import types

STARTED_S = time.perf_counter()  # the origin of start-up times

# Each library reads its environment variable once, on import, so these are set before any submodule is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("PYOPENGL_ERROR_CHECKING", "0")  # checking nearly triples the cost of a call
os.environ.setdefault("PYOPENGL_ERROR_DEBUG_OUTPUT", "0")  # synchronous debug output serialises the driver
if sys.platform == "win32":
    os.environ.setdefault("SHIM_MCCOMPAT", "0x800000001")  # selects the NVIDIA GPU on a dual-GPU laptop
    # This module of pyopenxr, which we never use, loads a debug build that needs Visual Studio's own DLLs.
    _stub_module = sys.modules["xr.api_layer.raw_functions"] = types.ModuleType("xr.api_layer.raw_functions")
    vars(_stub_module)["insertXrApiLayer"] = None
else:
    os.environ.setdefault("PYGLFW_LIBRARY_VARIANT", "x11")  # no OpenXR runtime binds a Wayland GL context
